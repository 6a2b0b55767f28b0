//! Batches that load quarantine entries: a steward's, and the retries of orphans.
//!
//! They use the entity's model in force, and take each entry as its own delivery was taken: with that fill mode,
//! `sequence_by` and `delete_when`, or for a hub as its source writes it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, SchemaRef};

use super::BatchReport;
use super::batch::add_ancestors;
use super::prepare::Prepared;
use super::run::StepRun;
use crate::compile::reading_with;
use crate::engine::{Engine, Runs};
use crate::error::{Problem, Result};
use crate::exec::sealed::{SEALED, seal};
use crate::exec::{Cause, Tally};
use crate::fill::columns;
use crate::hub::Ruling;
use crate::lake::{
    Area, BATCH_ID, BatchKind, BatchRecord, Changes, DataFile, Ended, Journal, Lake, Resolution, Staging,
};
use crate::load::{Again, Entries, Request};
use crate::model::{Feed, Fill, Model, Step};
use crate::quarantine::{self, CAUSE, Ids, Open, Overtaken, QUARANTINE_ID};
use crate::timeline::Tables;

/// Changes the source text of some entries, which are unsealed.
pub(crate) type Edit = Arc<dyn Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync>;

/// Some open entries of an entity.
pub(crate) struct Resubmission<'a> {
    pub engine: &'a Engine,
    pub model: &'a Model,
    pub ids: Ids,
    pub edit: Edit,
    /// For a hub, what a steward has decided about them.
    pub ruling: &'a Ruling,
}

/// The entries whose deliveries were taken in one way.
struct Group {
    mode: Fill,
    feed: Feed,
    ids: Ids,
    absent: BTreeMap<u64, Vec<String>>,
}

impl Resubmission<'_> {
    /// Runs the batch that `record` describes.
    pub(crate) fn run(&self, lake: &mut Lake, record: BatchRecord, resolution: Resolution) -> Result<Ended> {
        let inputs = self.model.entities_read().cloned().collect();
        lake.transact(BatchRecord { inputs, ..record }, |lake, record, staging| {
            add_ancestors(self.model, lake.snapshot(), &mut record.models)?;
            if self.model.hub.is_some() {
                return self.through_hub(lake, staging, resolution, record);
            }
            let (mut tables, mut journals, mut tally) =
                (Tables::of(lake.snapshot(), &self.model.entity), Vec::new(), Tally::default());
            self.for_each_group(lake, staging, |request, again| {
                let (mut journal, counted) = request.load_again(again, resolution, &mut tables)?;
                record.inputs.extend(journal.recalls.then(|| self.model.entity.clone()));
                if let Some(closing) = journal.closing.as_mut().filter(|_| resolution == Resolution::Resubmitted) {
                    closing.corrected =
                        write_sealed(staging, &Open::of(lake, &self.model.entity)?.schema, (again.entries)())?;
                }
                journals.push(journal);
                tally.add(counted);
                Ok(())
            })?;
            record.counts = tally.counts;
            let mut changes = Changes { journals, ..tables.take_changes() };
            changes.push_model(self.model)?;
            Ok(changes)
        })
    }

    fn for_each_group(
        &self,
        lake: &Lake,
        staging: &Staging,
        mut visit: impl FnMut(&Request<'_>, &Again) -> Result<()>,
    ) -> Result<()> {
        if self.ids.is_empty() {
            return Ok(());
        }
        let (open, step) = (Open::of(lake, &self.model.entity)?, Step::default());
        for Group { mode, feed, ids, mut absent } in self.groups(lake)? {
            let mut prepared = Prepared::alone(&step, self.model, mode);
            prepared.reading = reading_with(prepared.reading, feed);
            let (ids, open, edit) = (Arc::new(ids), open.clone(), self.edit.clone());
            let chosen = ids.clone();
            let entries: Entries = Arc::new(move || {
                let edit = edit.clone();
                Box::new(open.chosen(&chosen).map(move |entries| edit(readable(entries?)?)))
            });
            forget_given_columns(&mut absent, &entries)?;
            let compiled = prepared.compile(lake.snapshot())?;
            visit(
                &Request::new(self.model, &compiled, mode, (lake, self.engine, staging)),
                &Again { entries, ids, absent },
            )?;
        }
        Ok(())
    }

    fn groups(&self, lake: &Lake) -> Result<Vec<Group>> {
        let (mut groups, mut group_of, mut journals) = (Vec::<Group>::new(), BTreeMap::new(), BTreeMap::new());
        for delivery in quarantine::deliveries_of(&self.ids) {
            let unknown = || Problem::new(format!("the ledger has no delivery {delivery}")).refused();
            let (batch, _) = lake.ledger().delivery(delivery)?.ok_or_else(unknown)?;
            if let Entry::Vacant(unread) = journals.entry(batch.id) {
                unread.insert(lake.changes_of(batch)?.journals.pop());
            }
            let journal = journals[&batch.id].as_ref();
            // The rows that a `replace` cleared are gone already.
            let mode = batch.fill.filter(|mode| *mode != Fill::Replace).unwrap_or(self.model.usual_fill());
            let feed = journal.map(|journal| journal.feed.clone()).unwrap_or_default();
            let at = groups.iter().position(|group| group.mode == mode && group.feed == feed).unwrap_or_else(|| {
                groups.push(Group { mode, feed, ids: Ids::default(), absent: BTreeMap::new() });
                groups.len() - 1
            });
            groups[at]
                .absent
                .extend(journal.and_then(|journal| Some((delivery, journal.absent.get(&delivery)?.clone()))));
            group_of.insert(delivery, at);
        }
        self.ids.iter().for_each(|id| _ = groups[group_of[&quarantine::delivery_of(*id)]].ids.insert(*id));
        Ok(groups)
    }
}

/// Runs the batch that `record` describes, which closes some entries as `REJECTED`.
pub(crate) fn reject(lake: &mut Lake, engine: &Engine, record: BatchRecord, ids: &Ids) -> Result<Ended> {
    close(lake, engine, record, ids, Resolution::Rejected)
}

/// Runs the batch that `record` describes, which closes some entries and loads none of them.
pub(super) fn close(
    lake: &mut Lake,
    engine: &Engine,
    record: BatchRecord,
    ids: &Ids,
    resolution: Resolution,
) -> Result<Ended> {
    lake.transact(record, |lake, record, staging| {
        let mut tables = Tables::of(lake.snapshot(), &record.entity);
        let Some(table) = tables.schema(&tables.id(Area::Data)).cloned() else {
            // A hub's batches have no journals.
            tables.close_entries(staging, |id| ids.contains(&id), (resolution, record.id))?;
            let mut changes = tables.take_changes();
            changes.extend(Overtaken::of(lake, &record.entity, ids)?.forget(lake, staging, &record.entity)?);
            return Ok(changes);
        };
        let journal = &Journal {
            table,
            quarantine: Open::of(lake, &record.entity)?.schema,
            deliveries: quarantine::deliveries_of(ids),
            closing: Some(quarantine::closing(staging, ids, resolution)?),
            ..Journal::empty()
        };
        tables.take(engine, staging, journal, &mut record.counts.rows)?;
        let mut changes = Changes { journals: vec![journal.clone()], ..tables.take_changes() };
        // The journal has this model's columns, so the ledger must know it as the batch's own.
        lake.snapshot().model(&record.entity)?.iter().try_for_each(|model| changes.push_model(model))?;
        Ok(changes)
    })
}

/// Writes some unsealed entries as they would be stored.
fn write_sealed(staging: &Staging, schema: &SchemaRef, entries: Runs) -> Result<Vec<DataFile>> {
    let mut writer = staging.writer(schema.clone());
    for entries in entries {
        writer.write(&seal(schema, entries?.into_parts().1)?, None)?;
    }
    writer.finish()
}

/// The entries with their source text.
pub(super) fn readable(entries: RecordBatch) -> Result<RecordBatch> {
    if entries.column_by_name(SEALED).is_some_and(|sealed| sealed.null_count() > 0) {
        let problem = Problem::new("these entries were written with no mask key, so their text was not kept");
        return Err(problem.hint("correct the file, and load it again with `--reload`").refused());
    }
    quarantine::unseal(entries)
}

/// A column that a delivery lacked counts after all once a steward has given it a value.
fn forget_given_columns(absent: &mut BTreeMap<u64, Vec<String>>, entries: &Entries) -> Result<()> {
    for entries in entries().take(if absent.is_empty() { 0 } else { usize::MAX }) {
        let entries = entries?;
        for (row, id) in quarantine::ids_of(&entries).iter().enumerate() {
            let is_given = |name: &String| entries.column_by_name(name).is_some_and(|column| column.is_valid(row));
            absent.entry(quarantine::delivery_of(*id)).and_modify(|columns| columns.retain(|name| !is_given(name)));
        }
    }
    Ok(())
}

impl StepRun<'_> {
    /// Loads the open orphans of a step's entity whose parents have arrived. There is a batch only if some have.
    pub(super) fn retry_orphans(&self, lake: &mut Lake, load: &Prepared<'_>) -> Option<BatchReport> {
        if load.model.hub.is_some() || load.mode == Fill::None || load.model.joined_entities().next().is_none() {
            return None;
        }
        let attempt = |lake: &mut Lake| {
            let Some(model) = &lake.snapshot().model(&load.model.entity)? else { return Ok(Some(None)) };
            let mut orphans = Resubmission {
                engine: self.engine,
                model,
                ids: hopeful_orphans(lake, model)?,
                edit: Arc::new(Ok),
                ruling: Ruling::none(),
            };
            let mut adopted = Ids::default();
            // This look writes nothing to the lake, so it needs no batch of its own.
            let needs_room = model.is_own_parent() && !lake.store().is_rehearsal();
            let store = if needs_room { lake.store().rehearsal()? } else { lake.store().clone() };
            orphans.for_each_group(lake, &Staging::new(store, 0), |request, again| {
                request.passing(again).map(|ids| adopted.extend(ids))
            })?;
            if adopted.is_empty() {
                return Ok(Some(None));
            }
            orphans.ids = adopted;
            Ok(self.report(orphans.run(lake, self.record(BatchKind::Retry), Resolution::Retried)?).map(Some))
        };
        let mut report = lake.retrying(attempt).unwrap_or_else(|error| Some(self.planned.failed(error)))?;
        report.notes.push("retried the orphans whose parents have arrived".into());
        Some(report)
    }
}

/// The open orphans that were judged before a parent last changed.
fn hopeful_orphans(lake: &Lake, model: &Model) -> Result<Ids> {
    let snapshot = lake.snapshot();
    if snapshot.files(&Area::Quarantine.table(&model.entity)).is_empty() {
        return Ok(Ids::default());
    }
    let parents = model.joined_entities().filter_map(|parent| snapshot.table(&Area::Data.table(parent)));
    let changed_at = parents.map(|table| table.changed_at).max().unwrap_or_default();
    let recent: BTreeSet<_> = lake.ledger().ended_after(changed_at)?.iter().map(|batch| batch.id as i64).collect();
    let (open, mut ids) = (Open::of(lake, &model.entity)?, Ids::default());
    let sealed = open.schema.index_of(SEALED).ok().map(|_| SEALED);
    for entries in open.read(&columns(&open.schema, [QUARANTINE_ID, CAUSE, BATCH_ID].into_iter().chain(sealed))?) {
        let entries = entries?;
        let (causes, batches) = (entries[CAUSE].as_string_view(), entries[BATCH_ID].as_primitive::<Int64Type>());
        let is_hopeful = |row: &usize| {
            !recent.contains(&batches.value(*row))
                && causes.value(*row) == Cause::ReferenceUnknown.name()
                && sealed.is_none_or(|name| entries[name].is_valid(*row))
        };
        ids.extend((0..entries.num_rows()).filter(is_hopeful).map(|row| quarantine::ids_of(&entries)[row]));
    }
    Ok(ids)
}
