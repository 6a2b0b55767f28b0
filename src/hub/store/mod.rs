//! A hub's state in the lake.
//!
//! Golden ids are cut into consecutive *segments*. A segment has its own files in each of four tables:
//!
//! | Table | Files per segment | Rows |
//! |---|---|---|
//! | `links` | one for each source | in order of golden id |
//! | private `clocks` | one for each source | one for each link: when each of its values last changed |
//! | private `records` | one | one for each golden id, end-dated or not, with its block keys and sketches |
//! | `golden` | one | the live records |
//!
//! The links and their clocks are the truth. Golden values are derived from them whenever a segment is read or written.

mod agreement;
mod decisions;
mod edit;
mod fetch;
mod files;
mod index;
mod lookup;
mod outbox;
mod pending;
mod refresh;
mod regroup;
mod required;
mod rewrite;
mod segment;
mod select;
mod settings;
mod show;
mod unresolved;

use arrow::datatypes::Field;
use rayon::prelude::*;

use super::Request;
use super::plan::{Plan, source_key};
use super::records::Counters;
use crate::error::Result;
use crate::lake::{Area, Changes, Snapshot, Staging};
pub(crate) use agreement::agreement_schema;
pub(super) use decisions::Barred;
pub(crate) use decisions::MERGED;
pub(crate) use files::GOLDEN_ID;
use files::SegmentFiles;
pub(super) use files::{LIVE, SOURCE_NOTE, Table, Tables};
pub(crate) use lookup::LinkPlace;
pub use outbox::Sent;
pub(super) use pending::BaseVersions;
pub(crate) use segment::integers;
pub(super) use select::KnownLink;
pub(crate) use show::printed;
pub(super) use unresolved::{Awaiting, Unresolved};

/// The hub's files as one batch has left them so far.
pub(crate) struct HubStore<'a> {
    plan: &'a Plan<'a>,
    pub staging: Staging,
    pub tables: Tables,
    pub snapshot: Snapshot,
    /// The [`source_key`] of the batch's source.
    pub source: u64,
    entity: &'a str,
    layout: u64,
    segments: Vec<SegmentFiles>,
    changes: Changes,
}

impl<'a> HubStore<'a> {
    /// Finds the hub's files, and brings any that an earlier model wrote up to date.
    pub(super) fn open(plan: &'a Plan, request: &Request<'a>) -> Result<Self> {
        let mut store = Self::new(plan, request)?;
        store.advance(store.refresh()?)?;
        Ok(store)
    }

    /// Finds the hub's files, for reading.
    pub(super) fn new(plan: &'a Plan, request: &Request<'a>) -> Result<Self> {
        let tables = Tables::new(plan, request.model);
        Ok(Self {
            plan,
            staging: request.staging.writing_behind(),
            snapshot: request.snapshot.with(&Changes::default()),
            source: source_key(plan.source_name),
            entity: &request.model.entity,
            layout: plan.layout()?,
            segments: tables.segments(request.snapshot),
            tables,
            changes: Changes::default(),
        })
    }

    pub(super) fn plan(&self) -> &'a Plan<'a> {
        self.plan
    }

    /// A table that only some hubs come to have.
    fn private_table(&self, part: &str, fields: impl IntoIterator<Item = Field>) -> Table {
        Table { id: Area::Private.table(format!("{}/{part}", self.entity)), schema: files::schema(fields) }
    }

    /// Takes in changes that were staged on top of the current files.
    pub(super) fn advance(&mut self, changes: Changes) -> Result<()> {
        self.snapshot = self.snapshot.with(&changes);
        self.segments = self.tables.segments(&self.snapshot);
        self.changes.extend(changes);
        self.staging.catch_up()
    }

    pub(super) fn into_changes(self) -> Changes {
        self.changes
    }

    pub(super) fn counters(&self) -> Counters {
        let [last_golden_id, clock] = self.counter_names().map(|name| self.snapshot.counter(&name) as i64);
        Counters { last_golden_id, clock }
    }

    fn record_counters(&self, counters: Counters, changes: &mut Changes) {
        let values = [counters.last_golden_id as u64, counters.clock as u64];
        changes.counters.extend(self.counter_names().into_iter().zip(values));
    }

    fn counter_names(&self) -> [String; 2] {
        ["golden_id", "clock"].map(|counter| format!("{}/{counter}", self.entity))
    }

    /// Maps items that each hold a segment of `bytes` in memory, with no more at once than the budget allows.
    pub(super) fn in_lanes<T: Send, U: Send>(
        &self,
        items: Vec<T>,
        bytes: usize,
        work: impl Fn(T) -> Result<U> + Sync + Send,
    ) -> Result<Vec<U>> {
        let lanes = (self.plan.budget.segments / bytes.max(1)).max(1);
        let per_lane = if lanes >= rayon::current_num_threads() { 1 } else { items.len().div_ceil(lanes) };
        items.into_par_iter().with_min_len(per_lane).with_max_len(per_lane).map(work).collect()
    }

    /// About how much memory the largest segment takes once it is read.
    fn largest_segment(&self) -> usize {
        self.segments.iter().map(|files| files.memory_size(self.plan)).max().unwrap_or(0)
    }
}

/// Puts together changes that were staged side by side.
fn combined(parts: impl IntoIterator<Item = Changes>) -> Changes {
    let mut all = Changes::default();
    parts.into_iter().for_each(|part| all.extend(part));
    all
}
