//! The load verb: deliveries in, staged changes to an entity's tables out.

mod again;
mod arrivals;
mod bi;
mod evolve;
mod expect;
mod extract;
mod guard;
mod hierarchy;
mod history;
mod in_order;
mod judging;
mod keyed;
mod late;
mod order;
mod own_rows;
mod plan;
mod recall;
mod repeats;
mod select;
mod stand_in;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use again::{Again, Entries};
pub(crate) use arrivals::{Inbox, Seen};
pub(crate) use evolve::check_compatible;
pub(crate) use expect::{Expectations, Trailer};
pub(crate) use extract::{Extraction, extract_all};
pub(crate) use guard::check_outcome;
pub(crate) use history::History;
pub(crate) use in_order::in_order;
pub(crate) use judging::Judging;
pub(crate) use keyed::check_mode;
pub(crate) use order::Order;
use own_rows::Records;
pub(crate) use plan::{Loading, sample_plan};
pub(crate) use repeats::Quarantining;
pub(crate) use select::{Pending, Selection};

use crate::compile::Compiled;
use crate::engine::Engine;
use crate::error::Result;
use crate::exec::{OnRecords, Tally, Written};
use crate::fill::{as_deletes, holds_deletes};
use crate::impute::Fillings;
use crate::input::Delivery;
use crate::lake::{Area, Changes, Journal, Lake, Snapshot, Staging};
use crate::model::{Fill, Model};
use crate::profile::{Audit, partitioned};
use crate::timeline::{self, target_of};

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
    pub staging: &'a Staging,
    pub engine: &'a Engine,
    pub on_records: OnRecords,
}

/// A batch's records, after every row stage.
struct Judgement {
    journal: Journal,
    tally: Tally,
    /// What its audit measured.
    measured: Changes,
}

/// Loads an entity that is not a hub.
pub(crate) fn load(request: &Request<'_>) -> Result<(Changes, Tally)> {
    let Request { model, lake, engine, staging, mode, .. } = *request;
    let Judgement { mut journal, mut tally, measured: mut changes } =
        request.judge(Records::Deliveries(request.deliveries), request.journal())?;
    // Rows that will all be kept are partitioned now, so that the journal's files are the table's own.
    let is_first = lake.snapshot().files(&Area::Data.table(&model.entity)).is_empty();
    if is_first || matches!(mode, Fill::Append | Fill::Replace) {
        let rows = journal.rows.extract_if(.., |file| !holds_deletes(file)).collect();
        journal.rows.splice(..0, partitioned(model, &journal.table, staging, engine.working_memory(), rows)?);
    }
    changes.extend(timeline::add(journal, &model.entity, (lake, engine, staging), &mut tally.counts.rows)?);
    Ok((changes, tally))
}

impl<'a> Request<'a> {
    /// A request with no deliveries.
    pub(crate) fn new(
        model: &'a Model,
        compiled: &'a Compiled,
        mode: Fill,
        (lake, engine, staging): (&'a Lake, &'a Engine, &'a Staging),
    ) -> Self {
        static NOTHING_REPLACED: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
        static NOTHING_LATE: BTreeMap<u64, u64> = BTreeMap::new();
        let (replaced, precedes, on_records) = (&NOTHING_REPLACED, &NOTHING_LATE, Arc::new(drop));
        Self { model, compiled, mode, deliveries: &[], replaced, precedes, lake, staging, engine, on_records }
    }

    pub(crate) fn snapshot(&self) -> &'a Snapshot {
        self.lake.snapshot()
    }

    /// The journal that the deliveries would have. It goes into no table.
    pub(crate) fn rehearse(&self) -> Result<Journal> {
        Ok(self.judge(Records::Deliveries(self.deliveries), self.journal())?.journal)
    }

    /// Takes records through every row stage, and adds the files that come of them to a journal.
    fn judge(&self, records: Records<'_>, blank: Journal) -> Result<Judgement> {
        let Self { model, compiled, engine, staging, .. } = *self;
        let (mut fillings, mut is_first_try) = (Fillings::unknown(model, &compiled.table), true);
        loop {
            let mut journal = blank.clone();
            let mut written = self.write_records(records, &mut journal, &fillings)?;
            let mut audit = Audit::of(model, &compiled.table, staging, &written)?;
            let mut sample = Vec::new();
            if let Records::Entries(_, tables) = records {
                // A few late rows are no sample, so the table's rows count towards a statistic too.
                (audit, sample) = (audit.of_retry(), tables.files(&tables.id(Area::Data)).to_vec());
            } else if journal.is_key && journal.feed.sequence_by.is_none() && !journal.is_distinct {
                let target = target_of(engine, staging, &journal, &compiled.table)?;
                journal.is_distinct = self.quarantine_repeats(&target, &mut written)?;
                audit.deduplicated(&written)?;
            }
            let Written { mut accepted, pending, deletes, quarantined, entry_keys, tally } = written;
            sample.extend_from_slice(&accepted);
            let filled = fillings.impute(engine, staging, &pending, &sample)?;
            // Where a later stage reads the statistics, the records are judged again, now that those are known.
            if std::mem::take(&mut is_first_try)
                && !filled.is_empty()
                && (self.nests_own_statistic() || bi::fails_in(compiled, staging.store(), &filled)?)
            {
                continue;
            }
            accepted.extend(filled);
            let measured = audit.record(&accepted)?;
            accepted.extend(deletes.into_iter().map(as_deletes));
            let imputed = fillings.record(pending);
            let journal = Journal { rows: accepted, imputed, entries: quarantined, entry_keys, ..journal };
            return Ok(Judgement { journal, tally, measured });
        }
    }
}
