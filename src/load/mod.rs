//! The load verb: deliveries in, staged changes to an entity's tables out.

mod again;
mod arrivals;
mod evolve;
mod expect;
mod extract;
mod guard;
mod history;
mod impute;
mod in_order;
mod judging;
mod keyed;
mod order;
mod plan;
mod repeats;
mod select;
mod statistic;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use again::{Again, Entries};
pub(crate) use arrivals::{Inbox, Seen};
pub(crate) use evolve::check_compatible;
pub(crate) use expect::{Expectations, Trailer};
pub(crate) use extract::{Extraction, extract_all};
pub(crate) use guard::check_outcome;
pub(crate) use history::History;
pub(crate) use impute::Imputing;
pub(crate) use in_order::in_order;
pub(crate) use judging::Judging;
pub(crate) use keyed::check_mode;
pub(crate) use order::Order;
pub(crate) use plan::{Loading, plan};
pub(crate) use repeats::Quarantining;
pub(crate) use select::{Pending, Selection};
pub(crate) use statistic::{Ranking, Summing};

use crate::compile::Compiled;
use crate::engine::Engine;
use crate::error::Result;
use crate::exec::{OnRecords, Tally, Written};
use crate::fill::as_deletes;
use crate::input::Delivery;
use crate::lake::{Area, Changes, Journal, Lake, Snapshot, Staging, Turn};
use crate::model::{Fill, Model};
use crate::profile::{Audit, partitioned};
use crate::timeline::{self, Taking};

/// One batch of one step.
pub(crate) struct Request<'a> {
    pub model: &'a Model,
    pub compiled: &'a Compiled,
    pub mode: Fill,
    /// In load order, which is the order of their ids.
    pub deliveries: &'a [Arc<Delivery>],
    /// For each of them that is reloaded, the earlier deliveries whose rows it takes the place of.
    pub replaced: &'a BTreeMap<u64, Vec<u64>>,
    /// For each of them that is late, the newer delivery that it takes its turn before.
    pub precedes: &'a BTreeMap<u64, u64>,
    pub lake: &'a Lake,
    pub snapshot: &'a Snapshot,
    pub staging: &'a Staging,
    pub engine: &'a Engine,
    pub on_records: OnRecords,
}

/// Loads an entity that is not a hub.
pub(crate) fn load(request: &Request<'_>) -> Result<(Changes, Tally)> {
    let Request { lake, engine, staging, .. } = *request;
    request.check_absent_inputs()?;
    let (mut journal, mut written) = (request.journal(), request.write_records()?);
    let mut audit = Audit::of(request.model, &request.compiled.table, staging, &written)?;
    let turn = Turn::of(staging.batch_id());
    if journal.is_key && journal.feed.sequence_by.is_none() && !journal.is_distinct {
        let target = Taking { engine, staging, journal: &journal, turn: &turn, shape: &journal }.target()?;
        journal.is_distinct = request.quarantine_repeats(&target, &mut written)?;
        audit.deduplicated(&written)?;
    }
    let (mut tally, mut changes) = request.complete(&mut journal, written, audit)?;

    (journal.replaces, journal.precedes) = (request.replaced.clone(), request.precedes.clone());
    changes.extend(timeline::add(journal, &request.model.entity, (lake, engine, staging), &mut tally.counts.rows)?);
    Ok((changes, tally))
}

impl Request<'_> {
    /// Imputes the pending rows, and puts everything that was written in the journal. Returns the audit's changes.
    fn complete(&self, journal: &mut Journal, written: Written, audit: Audit<'_>) -> Result<(Tally, Changes)> {
        let Written { mut accepted, pending, deletes, quarantined, entry_keys, tally } = written;
        accepted.extend(self.impute(&accepted, &pending)?);
        let measured = audit.record(&accepted)?;
        // Rows that will all be kept are partitioned now, so that the journal's files are the table's own.
        let is_first = self.snapshot.files(&Area::Data.table(&self.model.entity)).is_empty();
        if is_first || matches!(self.mode, Fill::Append | Fill::Replace) {
            let memory = self.engine.working_memory();
            accepted = partitioned(self.model, &self.compiled.table, self.staging, memory, accepted)?;
        }
        accepted.extend(deletes.into_iter().map(as_deletes));
        (journal.rows, journal.entries, journal.entry_keys) = (accepted, quarantined, entry_keys);
        Ok((tally, measured))
    }
}
