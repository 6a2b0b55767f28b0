//! The load verb: deliveries in, staged changes to an entity's tables out.

mod evolve;
mod guard;
mod impute;
mod in_order;
mod keyed;
mod plan;
mod select;
mod statistic;

use std::sync::Arc;

use rayon::prelude::*;

pub(crate) use evolve::check_compatible;
pub(crate) use guard::check_outcome;
pub(crate) use in_order::in_order;
pub(crate) use plan::plan;
pub(crate) use select::{History, Pending, Selection};

use crate::compile::Compiled;
use crate::engine::Engine;
use crate::error::Result;
use crate::exec::{OnRecords, Tally, Written};
use crate::input::Delivery;
use crate::lake::{Area, Changes, Snapshot, Staging};
use crate::model::{Fill, Model};
use crate::quarantine::{self, Resolution};

/// One batch of one step.
pub(crate) struct Request<'a> {
    pub model: &'a Model,
    pub compiled: &'a Compiled,
    pub mode: Fill,
    /// In load order, which is the order of their ids.
    pub deliveries: &'a [Arc<Delivery>],
    /// Earlier deliveries whose rows these take the place of.
    pub replaced: &'a [u64],
    pub snapshot: &'a Snapshot,
    pub staging: &'a Staging,
    pub engine: &'a Engine,
    pub on_records: OnRecords,
}

/// Loads an entity that is not a hub.
pub(crate) fn load(request: &Request<'_>) -> Result<(Changes, Tally)> {
    let Request { model, compiled, mode, staging, .. } = *request;
    let (data, open) = (Area::Data.table(&model.entity), Area::Quarantine.table(&model.entity));
    let mut changes = request.prepare_tables()?;
    let before = request.snapshot.with(&changes);

    let mut written = Written::default();
    for plan in request.plans()? {
        written.add(&request.engine.run(plan)?)?;
    }
    let target = request.target()?;
    if target.identifier.is_key || matches!(mode, Fill::Insert | Fill::Update | Fill::Merge) {
        request.deduplicate(&target, &mut written)?;
    }
    let Written { mut accepted, pending, quarantined, mut tally } = written;
    accepted.extend(request.impute(&accepted, &pending)?);
    if matches!(mode, Fill::Update | Fill::Merge) {
        accepted = request.keep_absent_columns(before.files(&data), accepted)?;
    }

    let filled = target.fill(mode, before.files(&data), accepted, &mut tally.counts.rows)?;
    changes.table(data, &compiled.table).remove(&filled.removed).add(filled.added);
    if mode == Fill::Replace && !before.files(&open).is_empty() {
        // The old entries belong to rows that are gone.
        let close = |file| quarantine::close_file(staging, file, &compiled.quarantine, Resolution::Superseded);
        let closed = before.files(&open).par_iter().map(close).collect::<Result<Vec<_>>>()?;
        changes
            .table(Area::Resolved.table(&model.entity), &quarantine::resolved_schema(&compiled.quarantine))
            .add(closed.concat());
        changes.table(open.clone(), &compiled.quarantine).remove(before.files(&open));
    }
    changes.table(open, &compiled.quarantine).add(quarantined);
    Ok((changes, tally))
}
