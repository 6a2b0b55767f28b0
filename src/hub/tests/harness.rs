//! The real hub in a lake of its own, fed with entities that need no file.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringViewArray, UInt8Array};
use arrow::compute::cast;
use arrow::util::display::array_value_to_string;
use object_store::memory::InMemory;

use super::actions::Action;
use super::history::{Entity, FIELDS};
use crate::exec::{Judged, Layout, Verdict};
use crate::hub::plan::{Limits, Plan, Tuning};
use crate::hub::{Desk, HubStore, Request, Ruling, execute};
use crate::lake::{Area, BatchKind, BatchRecord, Counts, FileReader, Lake, Staging};
use crate::model::Model;
use crate::storage::Store;
use crate::text;

/// How one batch is run.
#[derive(Debug)]
pub(super) struct Settings {
    pub tuning: Tuning,
    pub limits: Limits,
    pub memory: usize,
    pub threads: usize,
    pub run_rows: usize,
    pub ruling: Ruling,
}

/// The rows of a hub's tables, with `|` between columns.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Contents {
    pub golden: Vec<String>,
    pub links: Vec<String>,
    pub open: Vec<String>,
    pub resolved: Vec<String>,
}

impl Contents {
    pub(super) fn sorted(mut self) -> Self {
        [&mut self.golden, &mut self.links, &mut self.open, &mut self.resolved]
            .into_iter()
            .for_each(|rows| rows.sort());
        self
    }
}

pub(super) struct Hub {
    lake: Lake,
}

impl Hub {
    pub(super) fn new() -> Self {
        Self { lake: Lake::open(Store::over(Arc::new(InMemory::new()))).unwrap() }
    }

    pub(super) fn load(&mut self, model: &Model, source: &str, entities: &[Entity], settings: &Settings) -> Counts {
        self.load_judged(model, source, entities, settings, |delivery, first, run| judged(model, run, delivery, first))
    }

    /// Commits one batch, which is also one delivery. `judge` is given that, a run's first record number, and the run.
    pub(super) fn load_judged<T: Sync>(
        &mut self,
        model: &Model,
        source: &str,
        entities: &[T],
        settings: &Settings,
        judge: impl Fn(i64, i64, &[T]) -> Judged + Sync,
    ) -> Counts {
        let ended = self.lake.transact(BatchRecord::new(BatchKind::Load, &model.entity), |lake, batch, staging| {
            let request = Request {
                model,
                source,
                snapshot: lake.snapshot(),
                staging,
                memory: settings.memory,
                ruling: &settings.ruling,
            };
            let plan = Plan { tuning: settings.tuning, limits: settings.limits, ..Plan::new(&request).unwrap() };
            let runs = (1..).step_by(settings.run_rows).zip(entities.chunks(settings.run_rows));
            let runs = runs.map(|(first_row, entities)| Ok(judge(batch.id as i64, first_row, entities)));
            let pool = rayon::ThreadPoolBuilder::new().num_threads(settings.threads).build().unwrap();
            let mut outcome = pool.install(|| execute(&plan, &request, runs)).unwrap();
            batch.counts = outcome.tally.counts;
            outcome.changes.push_model(model)?;
            Ok(outcome.changes)
        });
        ended.unwrap().committed().unwrap().unwrap().counts
    }

    /// Commits one steward's action, and returns the pairs that are then kept apart.
    pub(super) fn act(&mut self, model: &Model, action: &Action, settings: &Settings) -> Vec<(i64, i64)> {
        let mut separated = Vec::new();
        let ended = self.lake.transact(BatchRecord::new(BatchKind::Steward, &model.entity), |lake, _, staging| {
            let (source, snapshot, memory) = (action.source(), lake.snapshot(), settings.memory);
            let request = Request { model, source, snapshot, staging, memory, ruling: Ruling::none() };
            let plan = Plan { tuning: settings.tuning, ..Plan::new(&request).unwrap() };
            let mut store = HubStore::open(&plan, &request).unwrap();
            action.take(&mut store);
            separated = store.separated_pairs().unwrap();
            Ok(store.into_changes())
        });
        ended.unwrap().committed().unwrap().unwrap();
        separated
    }

    /// Whether a batch that follows references would find anything to do.
    pub(super) fn has_loose_ends(&self, model: &Model, source: &str) -> bool {
        let staging = &Staging::new(self.lake.store().clone(), 0);
        let desk = Desk { model, source: Some(source), snapshot: self.lake.snapshot(), staging, memory: 1 << 30 };
        let look = |store: &HubStore| {
            let can_tell = !model.steps_may_set_references();
            Ok(!store.stale_references()?.is_empty() || can_tell && !store.entries_done_waiting(|_| true)?.is_empty())
        };
        desk.read(look).unwrap()
    }

    pub(super) fn contents(&self) -> Contents {
        self.rows_with(&["_batch_id"], &[])
    }

    /// With the entries' reasons, and no lineage.
    pub(super) fn contents_in_words(&self) -> Contents {
        self.rows_with(&[], &["_reason"])
    }

    fn rows_with(&self, lineage: &[&str], of_entries: &[&str]) -> Contents {
        let values = [&FIELDS.map(|(name, _)| name), lineage].concat();
        let entry = [&["_source", "id", "_cause", "_candidates"], of_entries].concat();
        let contents = Contents {
            golden: self.rows(Area::Golden, &[&["_golden_id"], &values[..]].concat()),
            links: self.rows(Area::Links, &[&["_source", "id", "_golden_id", "_rule"], &values[..]].concat()),
            open: self.rows(Area::Quarantine, &entry),
            resolved: self.rows(Area::Resolved, &entry),
        };
        contents.sorted()
    }

    pub(super) fn rows(&self, area: Area, columns: &[&str]) -> Vec<String> {
        let table = self.lake.snapshot().table(&area.table("thing")).unwrap();
        let mut rows = Vec::new();
        for file in &table.files {
            for batch in FileReader::open(self.lake.store(), file).unwrap().read(&table.schema).unwrap() {
                let batch = batch.unwrap();
                let cell = |name: &str, row| array_value_to_string(&batch[name], row).unwrap();
                let line = |row| columns.iter().map(|name| cell(name, row)).collect::<Vec<_>>().join("|");
                rows.extend((0..batch.num_rows()).map(line));
            }
        }
        rows
    }
}

/// The columns that the judge would give.
fn judged(model: &Model, entities: &[Entity], delivery: i64, first_row: i64) -> Judged {
    let texts = |text: &dyn Fn(&Entity) -> Option<String>| -> ArrayRef {
        Arc::new(entities.iter().map(text).collect::<StringViewArray>())
    };
    let in_flight = |column: ArrayRef| -> ArrayRef { Arc::new(text::dictionary(&column).unwrap()) };
    let (mut values, mut others) = (Vec::new(), Vec::new());
    for (position, attribute) in model.attributes.iter().enumerate() {
        let sent = |entity: &Entity| match position.checked_sub(1) {
            None => Some(entity.id.map(|id| id.to_string())),
            Some(field) => entity.fields[field].clone(),
        };
        let typed = cast(&texts(&|entity| sent(entity).flatten()), &attribute.kind.data_type()).unwrap();
        let present: BooleanArray = entities.iter().map(|entity| Some(sent(entity).is_some())).collect();
        let name = &attribute.name;
        values.push((name.clone(), if attribute.kind.is_text() { in_flight(typed) } else { typed }));
        others.push((format!("_source.{name}"), texts(&|entity| sent(entity).map(Option::unwrap_or_default))));
        others.push((format!("_present.{name}"), Arc::new(present)));
    }
    let failure = |entity: &Entity| (entity.verdict != Verdict::Accepted).then(|| format!("{:?}.", entity.verdict));
    let bookkeeping: [(&str, ArrayRef); 6] = [
        ("_source._op", texts(&|entity| Some(entity.operation.to_owned()))),
        ("_verdict", Arc::new(UInt8Array::from_iter_values(entities.iter().map(|entity| entity.verdict as u8)))),
        ("_reason", in_flight(texts(&failure))),
        ("_findings", in_flight(texts(&|_| None))),
        ("_delivery_id", Arc::new(Int64Array::from_value(delivery, entities.len()))),
        ("_row", Arc::new(Int64Array::from_iter_values(first_row..first_row + entities.len() as i64))),
    ];
    let columns = values.into_iter().chain(others).chain(bookkeeping.map(|(name, column)| (name.to_owned(), column)));
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let layout = Layout::of(batch.schema_ref()).unwrap();
    Judged::new(batch, layout)
}
