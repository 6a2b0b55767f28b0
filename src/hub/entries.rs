//! A hub's quarantine: opening entries for refused entities, and closing those that later entities supersede.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::Int64Type;
use hashbrown::{HashMap, HashSet};

use super::NONE;
use super::column::Column;
use super::dormant::Entry;
use super::incoming::{Incoming, Operation};
use super::order::Applied;
use super::plan::Plan;
use super::reasons::Refusal;
use super::store::{HubStore, SOURCE_NOTE, Table, integers};
use crate::error::Result;
use crate::exec::Tally;
use crate::lake::{Changes, DataFile, FileReader, TableWriter};
use crate::quarantine::{self, Overtaken, Rejection, Resolution};

/// Stages a sub-batch's changes to the quarantine, and counts its `refusals`.
pub(super) fn update(
    plan: &Plan,
    store: &HubStore,
    incoming: &Incoming,
    Applied { refusals, woken, .. }: &Applied,
    tally: &mut Tally,
) -> Result<Changes> {
    let is_own = |entry: &Entry| entry.batch_id == store.staging.batch_id();
    for entry in woken {
        // One that this batch opened is counted as if it had waited within one sub-batch.
        if is_own(entry) { tally.uncount_quarantined(entry.cause) } else { tally.counts.rows.read += 1 }
    }
    for Refusal { entity, cause, reason, hot_key, .. } in refusals {
        hot_key.iter().for_each(|key| *tally.counts.hot_keys.entry(key.clone()).or_default() += 1);
        tally.count_quarantined(*cause, incoming.lineage(*entity), reason);
    }
    let stored = StoredEntries::find(store, &store.tables.entry_ids, incoming)?;
    let staged = StoredEntries::find(store, &store.tables.staged_ids, incoming)?.identities;
    let refused = refusals.iter().map(|refusal| incoming.identities.of_entity[refusal.entity as usize]);
    let mut update = Update {
        plan,
        store,
        incoming,
        successors: successors(
            incoming,
            woken,
            refused.chain(stored.identities.values().chain(staged.values()).copied()),
        ),
        woken: woken.iter().map(|entry| (entry.id, !is_own(entry))).collect(),
        resolved: store.staging.writer(store.tables.resolved.schema.clone()),
        changes: Changes::default(),
    };
    let closed = update.close(&stored)?;
    update.open(refusals)?;
    let staying = stored.identities.iter().filter(|(entry, _)| !closed.contains(*entry));
    update.note_overtaken(staying.map(|(entry, identity)| (*entry, *identity)), refusals)?;
    update.note_overtaken_staged(&staged, refusals)?;
    let Update { resolved, mut changes, .. } = update;
    changes.extend(store.tables.resolved.change(&[], resolved.finish()?, &[]));
    Ok(changes)
}

/// Keeps the ids of a sub-batch that is being staged.
pub(super) fn note_staged(store: &HubStore, incoming: &Incoming) -> Result<Changes> {
    let (table, ids) = (&store.tables.staged_ids, &incoming.identities.ids);
    let mut writer = store.staging.writer(table.schema.clone());
    for (number, run) in incoming.runs.iter().enumerate() {
        let (start, rows) = (ids.numbering.start(number), 0..run.len() as u32);
        let entries = Int64Array::from_iter_values(rows.clone().map(|row| incoming.entry_id(start + row)));
        let is_staged = |row: &u32| {
            let entity = (start + row) as usize;
            entity >= incoming.dormant.len() && incoming.operations[entity] != Operation::Filtered && ids.has(entity)
        };
        let rows = Vec::from_iter(rows.filter(is_staged));
        writer.write(&[Arc::new(entries), ids.parts[number].array.clone()], Some(&rows))?;
    }
    Ok(table.change(&[], writer.finish()?, &[(SOURCE_NOTE, store.source)]))
}

/// The open entries, or the staged entities, whose ids are in the sub-batch.
struct StoredEntries<'a> {
    /// By quarantine id.
    identities: HashMap<i64, u32>,
    /// The files of entry ids that they are in.
    id_files: Vec<&'a DataFile>,
}

impl<'a> StoredEntries<'a> {
    fn find(store: &'a HubStore, table: &Table, incoming: &Incoming) -> Result<Self> {
        let mut found = Self { identities: HashMap::new(), id_files: Vec::new() };
        for file in own_files(store, store.snapshot.files(&table.id)) {
            let batch = table.read(&store.staging, std::slice::from_ref(file))?;
            let (entries, ids, before) =
                (entry_ids(&batch), Column::from(batch.column(1).clone()), found.identities.len());
            found.identities.extend(incoming.identities.find_all(&ids).map(|(row, identity)| (entries[row], identity)));
            found.id_files.extend((found.identities.len() > before).then_some(file));
        }
        Ok(found)
    }
}

/// The files that may hold entries of the batch's source.
fn own_files<'a>(store: &HubStore, files: &'a [DataFile]) -> impl Iterator<Item = &'a DataFile> {
    let own = store.source;
    files.iter().filter(move |file| file.notes.get(SOURCE_NOTE).is_none_or(|source| *source == own))
}

/// The quarantine id comes first, among an entry's columns and beside its entity's id.
fn entry_ids(batch: &RecordBatch) -> &[i64] {
    batch.column(0).as_primitive::<Int64Type>().values()
}

/// For each of some identities, the entities that can supersede its entries, in order.
fn successors(incoming: &Incoming, woken: &[Entry], identities: impl Iterator<Item = u32>) -> HashMap<u32, Vec<u32>> {
    let mut successors: HashMap<_, _> = identities.map(|identity| (identity, Vec::new())).collect();
    let is_woken = |entry: &Entry| woken.binary_search_by_key(&entry.id, |woken| woken.id).is_ok();
    if !successors.is_empty() {
        for ((entity, identity), operation) in (0..).zip(&incoming.identities.of_entity).zip(&incoming.operations) {
            if let Some(list) = successors.get_mut(identity)
                && incoming.dormant.get(entity as usize).is_none_or(is_woken)
                && (operation.contributes() || *operation == Operation::Delete)
            {
                list.push(entity);
            }
        }
    }
    if !woken.is_empty() {
        // Entities that are resubmitted may be older than the dormant ones before them.
        successors.values_mut().for_each(|list| list.sort_by_key(|entity| incoming.lineage(*entity)));
    }
    successors
}

struct Update<'a> {
    plan: &'a Plan<'a>,
    store: &'a HubStore<'a>,
    incoming: &'a Incoming<'a>,
    successors: HashMap<u32, Vec<u32>>,
    /// The entries that were taken again, and whether each was open before this batch.
    woken: HashMap<i64, bool>,
    resolved: TableWriter,
    changes: Changes,
}

impl Update<'_> {
    /// The entities that arrived after an entry, and have its identity. A resubmitted one arrived when its own entry did.
    fn later(&self, identity: u32, entry: i64) -> &[u32] {
        let is_earlier = |entity: &u32| self.incoming.entry_id(*entity) <= entry;
        self.successors.get(&identity).map_or(&[], |all| &all[all.partition_point(is_earlier)..])
    }

    /// Whether a later entity covers every field that an entry `has`.
    fn is_superseded(&self, identity: u32, entry: i64, has: impl Fn(usize) -> bool) -> bool {
        self.later(identity, entry).iter().any(|entity| self.incoming.covers(self.plan, *entity, &has))
    }

    /// Notes the fields that accepted entities have sent again, for the `stored` entries that stay open, each with its
    /// identity, and for the new ones.
    fn note_overtaken(&mut self, stored: impl Iterator<Item = (i64, u32)>, refusals: &[Refusal]) -> Result<()> {
        let incoming = self.incoming;
        let new = refusals.iter().filter_map(|Refusal { entity, .. }| {
            let (entry, identity) = (incoming.entry_id(*entity), incoming.identities.of_entity[*entity as usize]);
            let has = |field: usize| incoming.present[field].value(*entity as usize);
            (!self.is_superseded(identity, entry, has)).then_some((entry, identity))
        });
        let is_accepted = |entity: &&u32| refusals.binary_search_by_key(*entity, |refusal| refusal.entity).is_err();
        let mut overtaken = Vec::new();
        for (entry, identity) in stored.chain(new) {
            let later = || self.later(identity, entry).iter().filter(is_accepted);
            let fields = (0..self.plan.fields.len())
                .filter(|field| later().any(|entity| incoming.replaces(self.plan, *entity, *field)));
            overtaken.extend(fields.map(|field| (entry, self.plan.fields[field].name())));
        }
        overtaken.sort_unstable();
        self.changes.extend(Overtaken::add(&self.store.staging, &self.plan.model.entity, &overtaken)?);
        Ok(())
    }

    /// Notes what accepted entities have sent since some others were `staged`, each with its identity.
    fn note_overtaken_staged(&mut self, staged: &HashMap<i64, u32>, refusals: &[Refusal]) -> Result<()> {
        let (incoming, mut overtaken) = (self.incoming, Vec::new());
        let is_accepted = |entity: &&u32| refusals.binary_search_by_key(*entity, |refusal| refusal.entity).is_err();
        for (entry, identity) in staged {
            for entity in self.later(*identity, *entry).iter().filter(is_accepted).map(|entity| *entity as usize) {
                if incoming.operations[entity] == Operation::Delete {
                    overtaken.push((*entry, Overtaken::DELETED));
                    continue;
                }
                let sent = self.plan.fields.iter().zip(&incoming.present).filter(|(_, sent)| sent.value(entity));
                overtaken.extend(sent.map(|(field, _)| field.name()).chain([Overtaken::SENT]).map(|own| (*entry, own)));
            }
        }
        overtaken.sort_unstable();
        overtaken.dedup();
        self.changes.extend(Overtaken::add(&self.store.staging, &self.plan.model.entity, &overtaken)?);
        Ok(())
    }

    fn resolve(&mut self, entries: &[ArrayRef], rows: &[u32], resolution: Resolution) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let closed = quarantine::resolve(entries, resolution, self.store.staging.batch_id());
        self.resolved.write(&closed, Some(rows))
    }

    /// Closes the entries of earlier sub-batches that this one supersedes, and returns their ids.
    fn close(&mut self, stored: &StoredEntries) -> Result<HashSet<i64>> {
        if stored.identities.is_empty() {
            return Ok(HashSet::new());
        }
        let HubStore { staging, tables, snapshot, .. } = self.store;
        let mut closed = HashSet::new();
        for file in own_files(self.store, snapshot.files(&tables.quarantine.id)) {
            let ids = tables.quarantine.project(&[0])?.read(staging, std::slice::from_ref(file))?;
            if entry_ids(&ids).iter().any(|id| stored.identities.contains_key(id))
                && self.resolve_in(file, stored, &mut closed)?
            {
                self.drop_closed(&tables.quarantine, file, &closed)?;
            }
        }
        if !closed.is_empty() {
            stored.id_files.iter().try_for_each(|file| self.drop_closed(&tables.entry_ids, file, &closed))?;
        }
        Ok(closed)
    }

    /// Resolves a file's superseded entries, and adds their ids to `closed`. Returns whether there were any.
    fn resolve_in(&mut self, file: &DataFile, stored: &StoredEntries, closed: &mut HashSet<i64>) -> Result<bool> {
        let before = closed.len();
        for batch in FileReader::open(self.store.staging.store(), file)?.read(&self.store.tables.quarantine.schema)? {
            let batch = batch?;
            // An entry has null for a field that its entity omitted.
            let sent: Vec<_> = self.plan.fields.iter().map(|field| batch.column_by_name(field.name())).collect();
            let superseded = (0..).zip(entry_ids(&batch)).filter(|(row, id)| {
                let has = |field: usize| sent[field].is_some_and(|column| column.is_valid(*row as usize));
                !self.woken.contains_key(*id)
                    && stored.identities.get(*id).is_some_and(|identity| self.is_superseded(*identity, **id, has))
            });
            let (rows, ids): (Vec<u32>, Vec<i64>) = superseded.unzip();
            closed.extend(ids);
            self.resolve(batch.columns(), &rows, Resolution::Superseded)?;
            closed.extend(entry_ids(&batch).iter().filter(|id| self.woken.contains_key(*id)));
            let retried = (0..).zip(entry_ids(&batch)).filter(|(_, id)| self.woken.get(*id) == Some(&true));
            self.resolve(batch.columns(), &retried.map(|(row, _)| row).collect::<Vec<_>>(), Resolution::Retried)?;
        }
        Ok(closed.len() > before)
    }

    fn drop_closed(&mut self, table: &Table, file: &DataFile, closed: &HashSet<i64>) -> Result<()> {
        let kept = self.store.staging.rewrite(file, &table.schema, |batch| {
            Ok(Some((0..).zip(entry_ids(batch)).filter(|(_, id)| !closed.contains(*id)).map(|(row, _)| row).collect()))
        })?;
        self.changes.extend(table.change(std::slice::from_ref(file), kept, &[]));
        Ok(())
    }

    /// Opens an entry for each refusal. One that a later entity of the sub-batch supersedes is closed at once.
    fn open(&mut self, mut refusals: &[Refusal]) -> Result<()> {
        let (HubStore { staging, tables, source, .. }, incoming) = (self.store, self.incoming);
        let [mut open, mut ids] =
            [&tables.quarantine, &tables.entry_ids].map(|table| staging.writer(table.schema.clone()));
        for (number, run) in incoming.runs.iter().enumerate() {
            let (run_ids, start) =
                (&incoming.identities.ids.parts[number].array, incoming.identities.ids.numbering.start(number));
            let of_run;
            (of_run, refusals) = refusals.split_at(refusals.partition_point(|r| r.entity < start + run.len() as u32));
            if of_run.is_empty() {
                continue;
            }
            let rejections: Vec<_> = of_run.iter().map(|refusal| refusal.in_run(start)).collect();
            let (schema, name) = (&tables.quarantine.schema, Some(self.plan.source_name));
            let entries = quarantine::entries(schema, staging.batch_id(), name, run, &rejections)?;
            let identity = |row: &u32| incoming.identities.of_entity[of_run[*row as usize].entity as usize];
            let (closed, kept): (Vec<u32>, Vec<u32>) = (0..of_run.len() as u32).partition(|row| {
                let entity = of_run[*row as usize].entity;
                let entry = integers(&entries[0])[*row as usize];
                self.is_superseded(identity(row), entry, |field| incoming.present[field].value(entity as usize))
            });
            self.resolve(&entries, &closed, Resolution::Superseded)?;
            open.write(&entries, Some(&kept))?;
            let identified: Vec<u32> = kept.into_iter().filter(|row| identity(row) != NONE).collect();
            let rows = UInt32Array::from_iter_values(rejections.iter().map(|rejection| rejection.row));
            ids.write(&[entries[0].clone(), take(run_ids, &rows, None)?], Some(&identified))?;
        }
        for (table, writer) in [(&tables.quarantine, open), (&tables.entry_ids, ids)] {
            self.changes.extend(table.change(&[], writer.finish()?, &[(SOURCE_NOTE, *source)]));
        }
        Ok(())
    }
}

impl Refusal<'_> {
    /// The refusal, for the run whose first entity is `start`.
    fn in_run(&self, start: u32) -> Rejection<'_> {
        let (reason, candidates) = (Cow::Borrowed(&*self.reason), self.candidates.clone());
        Rejection { row: self.entity - start, cause: self.cause, reason, candidates }
    }
}
