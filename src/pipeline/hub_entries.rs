//! A hub's entries going through the hub again, in the order in which they first arrived.
//!
//! An entry has null for a field that its entity omitted, and so omits it again. It is read as its source writes it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use arrow::compute::partition;
use arrow::datatypes::SchemaRef;

use super::prepare::Prepared;
use super::resubmit::{Resubmission, readable};
use crate::compile::Compiled;
use crate::error::{Problem, Result};
use crate::exec::judge::Judge;
use crate::exec::{Judged, Layout, Stage, Tally};
use crate::hub;
use crate::input::RECORD;
use crate::lake::{BatchRecord, Changes, DELIVERY_ID, Lake, ROW, Resolution, Snapshot, Staging};
use crate::model::{Fill, Model, Step};
use crate::quarantine::{Open, Overtaken, REASON, SOURCE, as_records, record_schema};
use crate::timeline::Tables;

/// The row stages of a hub, for text that is in the columns of entries.
pub(crate) struct EntryJudge {
    compiled: Compiled,
    records: SchemaRef,
}

impl EntryJudge {
    /// It reads as `source` writes, or with none as the model itself says.
    pub(crate) fn new(model: &Model, source: Option<&str>, snapshot: &Snapshot) -> Result<Self> {
        let step = Step::default();
        let mut prepared = Prepared::alone(&step, model, Fill::Merge);
        if let Some(name) = source {
            let gone = || Problem::new(format!("`{}` no longer has the source `{name}`", model.entity));
            let settings = model.hub.as_ref().and_then(|hub| hub.sources.get(name));
            let settings = settings.ok_or_else(|| gone().hint("reject its entries, or add it again").refused())?;
            prepared.reading = model.for_source(settings);
        }
        let compiled = prepared.compile(snapshot)?;
        Ok(Self { records: record_schema(&compiled), compiled })
    }

    /// For judging what it has judged again, with the values that a hub holds.
    pub(crate) fn stages(&self) -> &Judge {
        &self.compiled.judge
    }

    /// Judges one entity that has these texts, by attribute, and omits every other.
    pub(crate) fn judge_texts<'a>(&self, texts: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Judged> {
        let text = |text: Option<&str>| -> ArrayRef { Arc::new(StringViewArray::from_iter([text])) };
        let given = texts.into_iter().map(|(name, own)| (name, text(Some(own))));
        let numbers = [DELIVERY_ID, ROW].map(|name| (name, Arc::new(Int64Array::from(vec![0])) as ArrayRef));
        self.judge(&RecordBatch::try_from_iter(
            given.chain([RECORD, REASON].map(|name| (name, text(None)))).chain(numbers),
        )?)
    }

    /// Judges unsealed entries of one delivery.
    pub(crate) fn judge(&self, entries: &RecordBatch) -> Result<Judged> {
        let (judge, records) = (&self.compiled.judge, as_records(entries, &self.records)?);
        let schema = judge.output_schema(&self.records);
        Ok(Judged::new(judge.judge(&records, &schema)?, Layout::of(&schema)?))
    }
}

impl Resubmission<'_> {
    /// Closes the entries, and stages what the hub makes of them. One that fails again is opened again, under its id.
    pub(super) fn through_hub(
        &self,
        lake: &Lake,
        staging: &Staging,
        resolution: Resolution,
        record: &mut BatchRecord,
    ) -> Result<Changes> {
        let mut tables = Tables::of(lake.snapshot(), &self.model.entity);
        tables.close_entries(staging, |id| self.ids.contains(&id), (resolution, record.id))?;
        let (mut changes, overtaken) = (tables.take_changes(), Overtaken::of(lake, &self.model.entity, &self.ids)?);
        changes.extend(overtaken.forget(lake, staging, &self.model.entity)?);
        let entries = Open::of(lake, &self.model.entity)?.sorted(self.engine, self.ids.clone(), None)?;
        let entries = entries.map(|entries| (self.edit)(overtaken.omit(readable(entries?)?)?));
        self.incorporate(lake, staging, entries, changes, record)
    }

    /// Takes some unsealed rows that have the columns of entries into the hub, on top of `changes`.
    pub(super) fn incorporate(
        &self,
        lake: &Lake,
        staging: &Staging,
        entries: impl Iterator<Item = Result<RecordBatch>> + Send,
        mut changes: Changes,
        record: &mut BatchRecord,
    ) -> Result<Changes> {
        let (Self { engine, model, ruling, .. }, mut tally) = (self, Tally::default());
        for_each_source(model, lake.snapshot(), entries, |source, entities| {
            let snapshot = &lake.snapshot().with(&changes);
            let request = hub::Request { model, source, snapshot, staging, memory: engine.resources.memory, ruling };
            let outcome = hub::incorporate(request, entities)?;
            changes.extend(outcome.changes);
            tally.add(outcome.tally);
            Ok(())
        })?;
        record.counts = tally.counts;
        changes.push_model(model)?;
        Ok(changes)
    }
}

/// Judges unsealed entries, and hands each stretch of them that has one source to `take`.
pub(super) fn for_each_source(
    model: &Model,
    snapshot: &Snapshot,
    entries: impl Iterator<Item = Result<RecordBatch>> + Send,
    mut take: impl FnMut(&str, &mut (dyn Iterator<Item = Result<Judged>> + Send)) -> Result<()>,
) -> Result<()> {
    let runs = entries.flat_map(|entries| {
        let runs = entries.and_then(|entries| by_delivery(&entries));
        runs.map_or_else(|error| vec![Err(error)], |runs| runs.into_iter().map(Ok).collect())
    });
    let mut runs = runs.peekable();
    let source_of = |run: &RecordBatch| run[SOURCE].as_string_view().value(0).to_owned();
    while let Some(first) = runs.next().transpose()? {
        let source = &source_of(&first);
        let judge = EntryJudge::new(model, Some(source), snapshot)?;
        let rest = std::iter::from_fn(|| runs.next_if(|run| run.as_ref().is_ok_and(|run| source_of(run) == *source)));
        take(source, &mut [Ok(first)].into_iter().chain(rest).map(|run| judge.judge(&run?)))?;
    }
    Ok(())
}

fn by_delivery(entries: &RecordBatch) -> Result<Vec<RecordBatch>> {
    let runs = partition(std::slice::from_ref(&entries[DELIVERY_ID]))?.ranges();
    Ok(runs.into_iter().map(|rows| entries.slice(rows.start, rows.len())).collect())
}
