//! Stewards' corrections of entries, and making them again when their files are loaded again.
//!
//! A reload takes a delivery's rows and entries out, and with them whatever stewards did about those entries. So their
//! decisions are read first. Each record that comes back to quarantine with the same text then gets the same one.
//!
//! A hub's reload takes nothing out, so a link keeps what a steward let in, and its new entry only has to be closed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringViewArray};
use arrow::datatypes::Int64Type;
use foldhash::HashMap;

use super::resubmit::close;
use super::run::StepRun;
use super::{BatchReport, Edit, Resubmission};
use crate::error::Result;
use crate::exec::Cause;
use crate::exec::sealed::{SEALED, is_source_column};
use crate::fill::columns;
use crate::hub::{Desk, Ruling};
use crate::lake::{Area, BatchKind, BatchRecord, Lake, Resolution, Staging};
use crate::model::Model;
use crate::quarantine::{self, CAUSE, Ids, Open, QUARANTINE_ID, RESOLUTION, RESOLVED_BATCH_ID, text_at};

/// By entry: the places of some of its columns, and their new text.
pub(crate) type Corrections = HashMap<i64, Vec<(usize, String)>>;

/// The edit that makes some corrections.
pub(crate) fn correcting(corrections: Corrections) -> Edit {
    Arc::new(move |entries: RecordBatch| {
        let own: Vec<_> = quarantine::ids_of(&entries).iter().map(|id| corrections.get(id)).collect();
        let mut columns = entries.columns().to_vec();
        for (at, column) in entries.columns().iter().enumerate() {
            let Some(stored) = column.as_string_view_opt() else { continue };
            let corrected = own.iter().map(|cells| (*cells)?.iter().find(|(place, _)| *place == at));
            let texts = corrected.zip(stored).map(|(cell, stored)| cell.map(|(_, text)| text.as_str()).or(stored));
            columns[at] = Arc::new(StringViewArray::from_iter(texts));
        }
        Ok(RecordBatch::try_new(entries.schema(), columns)?)
    })
}

/// The ways in which stewards close entries. The last three are for hubs.
const DECISIONS: [Resolution; 5] =
    [Resolution::Rejected, Resolution::Resubmitted, Resolution::Approved, Resolution::Matched, Resolution::Created];

/// What an entry had in some source columns.
type Texts = Vec<Option<Box<str>>>;

/// An entry as it first arrived, and whether it repeated a key: a decision on one that did is about another row too.
type Arrived = (Texts, bool);

enum Decision {
    Reject,
    /// With the text that some columns were given, by name.
    Resubmit(Vec<(String, String)>),
}

/// What stewards decided about the entries of some deliveries.
#[derive(Default)]
pub(super) struct Decided {
    /// The source columns that all those deliveries were read with.
    compared: Vec<String>,
    decisions: HashMap<Arrived, Vec<Decision>>,
    /// With those that cannot be made again, but for what a hub has taken: that stays, whatever the reload finds.
    count: usize,
}

impl Decided {
    pub(super) fn of(lake: &Lake, model: &Model, deliveries: &[u64]) -> Result<Self> {
        let table = lake.snapshot().table(&Area::Resolved.table(&model.entity)).filter(|_| !deliveries.is_empty());
        let Some(table) = table else { return Ok(Self::default()) };
        let resolved = Open::in_files(lake.store(), &table.schema, table.files.to_vec());
        let mut closings = Closings::of(&resolved, &deliveries.iter().copied().collect())?;
        let is_hub = model.hub.is_some();
        if is_hub {
            let open =
                quarantine::read_ids(lake.store(), lake.snapshot().files(&Area::Quarantine.table(&model.entity)))?;
            closings.keep_settled(&open);
        }
        let can_lapse = |(_, resolution): &&(i64, Resolution)| !is_hub || *resolution == Resolution::Rejected;
        let count = closings.last_decision.values().filter(can_lapse).count();
        let ids = Arc::new(Ids::from_iter(closings.last_decision.keys().copied()));
        let compared = columns_read(lake, &resolved, &quarantine::deliveries_of(&ids))?;
        let mut decided = Self { compared, decisions: HashMap::default(), count };
        if ids.is_empty() {
            return Ok(decided);
        }
        let mut corrected = closings.corrected_texts(lake, &resolved)?;
        for entries in resolved.chosen(&ids) {
            let entries = quarantine::unseal(entries?)?;
            let batches = entries[RESOLVED_BATCH_ID].as_primitive::<Int64Type>();
            for (row, id) in quarantine::ids_of(&entries).iter().enumerate() {
                if closings.first_batch[id] != batches.value(row) {
                    continue;
                }
                let is_changed = |(name, text): &(String, String)| text_at(&entries[name], row) != Some(text);
                let decision = match closings.last_decision[id] {
                    (_, Resolution::Rejected) => Some(Decision::Reject),
                    _ if is_hub => Some(Decision::Resubmit(Vec::new())),
                    _ => {
                        corrected.remove(id).map(|all| Decision::Resubmit(all.into_iter().filter(is_changed).collect()))
                    }
                };
                if let Some((arrived, decision)) = decided.arrived(&entries, row).zip(decision) {
                    decided.decisions.entry(arrived).or_default().push(decision);
                }
            }
        }
        Ok(decided)
    }

    /// `None` if its text was not kept, or the model no longer has one of the columns.
    fn arrived(&self, entries: &RecordBatch, row: usize) -> Option<Arrived> {
        let text = |name: &String| Some(text_at(entries.column_by_name(name)?, row).map(Box::from));
        let texts = self.compared.iter().map(text).collect::<Option<_>>()?;
        let is_kept = entries.column_by_name(SEALED).is_none_or(|sealed| sealed.is_valid(row));
        is_kept.then(|| (texts, text_at(&entries[CAUSE], row) == Some(Cause::DuplicateKey.name())))
    }

    /// Which open entries of some deliveries are to be rejected, and which resubmitted. A decision serves one entry.
    fn recurring(&self, open: &Open, deliveries: &BTreeSet<u64>) -> Result<(Ids, Corrections)> {
        let (mut rejected, mut corrections) = (Ids::default(), Corrections::default());
        let mut unused: HashMap<_, _> = self.decisions.iter().map(|(arrived, own)| (arrived, own.iter())).collect();
        let place = |(name, text): &(String, String)| Some((open.schema.index_of(name).ok()?, text.clone()));
        for entries in open.read(&open.schema) {
            let entries = quarantine::unseal(entries?)?;
            let ids = quarantine::ids_of(&entries).iter().enumerate();
            for (row, id) in ids.filter(|(_, id)| deliveries.contains(&quarantine::delivery_of(**id))) {
                match self.arrived(&entries, row).and_then(|arrived| unused.get_mut(&arrived)?.next()) {
                    Some(Decision::Reject) => _ = rejected.insert(*id),
                    Some(Decision::Resubmit(cells)) => {
                        _ = corrections.insert(*id, cells.iter().filter_map(place).collect())
                    }
                    None => {}
                }
            }
        }
        Ok((rejected, corrections))
    }
}

/// When and how some deliveries' entries were closed. One that fails again is closed more than once.
#[derive(Default)]
struct Closings {
    first_batch: HashMap<i64, i64>,
    /// For each that a steward decided on: the last batch to do so, and what it did.
    last_decision: HashMap<i64, (i64, Resolution)>,
    superseded: Ids,
}

impl Closings {
    fn of(resolved: &Open, deliveries: &BTreeSet<u64>) -> Result<Self> {
        let mut closings = Self::default();
        for entries in resolved.read(&columns(&resolved.schema, [QUARANTINE_ID, RESOLUTION, RESOLVED_BATCH_ID])?) {
            let entries = entries?;
            let ids = quarantine::ids_of(&entries).iter().enumerate();
            for (row, id) in ids.filter(|(_, id)| deliveries.contains(&quarantine::delivery_of(**id))) {
                let batch = entries[RESOLVED_BATCH_ID].as_primitive::<Int64Type>().value(row);
                closings.first_batch.entry(*id).and_modify(|first| *first = batch.min(*first)).or_insert(batch);
                let is_own = |resolution: &Resolution| text_at(&entries[RESOLUTION], row) == Some(resolution.name());
                closings.superseded.extend(is_own(&Resolution::Superseded).then_some(*id));
                if let Some(resolution) = DECISIONS.into_iter().find(is_own)
                    && closings.last_decision.get(id).is_none_or(|(last, _)| *last < batch)
                {
                    closings.last_decision.insert(*id, (batch, resolution));
                }
            }
        }
        Ok(closings)
    }

    /// Forgets the decisions on entries that failed again, and are still `open` or have been superseded.
    fn keep_settled(&mut self, open: &Ids) {
        self.last_decision.retain(|id, _| !open.contains(id) && !self.superseded.contains(id));
    }

    /// By entry, each source column that had text when it was last resubmitted. A vacuum removes those.
    fn corrected_texts(&self, lake: &Lake, resolved: &Open) -> Result<HashMap<i64, Vec<(String, String)>>> {
        let mut by_batch = BTreeMap::<i64, Ids>::new();
        self.last_decision.iter().for_each(|(id, (batch, _))| _ = by_batch.entry(*batch).or_default().insert(*id));
        let mut texts = HashMap::default();
        for (batch, ids) in by_batch {
            let batch = lake.ledger().batch(batch as u64)?.filter(|batch| batch.ended_at > lake.snapshot().horizon());
            let journals = batch.map(|batch| lake.changes_of(batch)).transpose()?.unwrap_or_default().journals;
            let files =
                journals.into_iter().filter_map(|journal| journal.closing).flat_map(|closing| closing.corrected);
            for entries in Open::in_files(lake.store(), &resolved.schema, files.collect()).chosen(&Arc::new(ids)) {
                let entries = quarantine::unseal(entries?)?;
                for (row, id) in quarantine::ids_of(&entries).iter().enumerate() {
                    let cell = |name: &String| Some((name.clone(), text_at(&entries[name], row)?.to_owned()));
                    texts.insert(*id, source_columns(resolved).filter_map(cell).collect());
                }
            }
        }
        Ok(texts)
    }
}

fn source_columns(entries: &Open) -> impl Iterator<Item = &String> {
    entries.schema.fields().iter().map(|field| field.name()).filter(|name| is_source_column(name))
}

/// The source columns of some entries, but for those that the model has gained since one of their deliveries.
fn columns_read(lake: &Lake, entries: &Open, deliveries: &[u64]) -> Result<Vec<String>> {
    let (mut names, mut seen) = (Vec::from_iter(source_columns(entries).cloned()), BTreeSet::new());
    for delivery in deliveries {
        let Some((batch, _)) = lake.ledger().delivery(*delivery)?.filter(|(batch, _)| seen.insert(batch.id)) else {
            continue;
        };
        for journal in lake.changes_of(batch)?.journals {
            names.retain(|name| journal.quarantine.index_of(name).is_ok());
        }
    }
    Ok(names)
}

/// Those of a hub's entries whose links keep what a steward let in. A reload that changed one may have undone that.
fn still_corrected(lake: &Lake, desk: Desk, entries: &Ids) -> Result<Ids> {
    let mut kept = Ids::default();
    for (entry, changed_by) in desk.read(|store| store.linked_entries(entries))? {
        let is_reload = |batch: &BatchRecord| batch.deliveries.iter().any(|delivery| !delivery.replaces.is_empty());
        kept.extend((!lake.ledger().batch(changed_by)?.is_some_and(is_reload)).then_some(entry));
    }
    Ok(kept)
}

impl StepRun<'_> {
    /// Makes decisions again for the entries that the batch `reload` opened, and says in its report how many are lost.
    pub(super) fn decide_again(
        &self,
        lake: &mut Lake,
        decided: &Decided,
        reload: &mut BatchReport,
    ) -> Result<Vec<BatchReport>> {
        let batch = reload
            .batch_id
            .filter(|_| decided.count > 0 || !decided.decisions.is_empty())
            .map(|id| lake.ledger().batch(id))
            .transpose()?
            .flatten();
        let Some(batch) = batch else { return Ok(Vec::new()) };
        let (entity, deliveries) = (&self.planned.entity, batch.deliveries.iter().map(|own| own.id).collect());
        let source = batch.source.clone();
        let (mut reports, mut lost) = (Vec::new(), decided.count);
        // One look serves both batches, unless another writer overtakes one of them.
        lake.retrying(|lake| {
            let (rejected, corrections) = decided.recurring(&Open::of(lake, entity)?, &deliveries)?;
            let mut corrected = Ids::from_iter(corrections.keys().copied());
            let (model, edit) = (&lake.snapshot().model(entity)?.unwrap_or_default(), correcting(corrections));
            if model.hub.is_some() && !corrected.is_empty() {
                let (staging, memory) = (&Staging::new(lake.store().clone(), 0), self.engine.resources.memory);
                let desk = Desk { model, source: source.as_deref(), snapshot: lake.snapshot(), staging, memory };
                corrected = still_corrected(lake, desk, &corrected)?;
            }
            for (ids, resolution) in [(rejected, Resolution::Rejected), (corrected, Resolution::Resubmitted)] {
                let count = ids.len();
                let record =
                    BatchRecord { details: [("entries".into(), count.into())].into(), ..self.record(BatchKind::Retry) };
                let is_in_links = model.hub.is_some() && resolution != Resolution::Rejected;
                let ended = match resolution {
                    _ if count == 0 => continue,
                    _ if is_in_links || resolution == Resolution::Rejected => {
                        close(lake, self.engine, record, &ids, resolution)?
                    }
                    _ => Resubmission { engine: self.engine, model, ids, edit: edit.clone(), ruling: Ruling::none() }
                        .run(lake, record, resolution)?,
                };
                let Some(mut report) = self.report(ended) else { return Ok(None) };
                let verb = resolution.name().to_lowercase();
                report.notes.push(match is_in_links {
                    true => format!("closed {count} of the new entries, whose links keep what a steward let in"),
                    false => format!("{verb} {count} of the new entries, as a steward had before the reload"),
                });
                reports.push(report);
                lost = lost.saturating_sub(if is_in_links { 0 } else { count });
            }
            Ok(Some(()))
        })?;
        reload.notes.extend((lost > 0).then(|| {
            format!("{lost} of the stewards' decisions on earlier entries found no such entry now, and have lapsed")
        }));
        Ok(reports)
    }
}
