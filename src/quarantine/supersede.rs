//! Which open entries of a keyed entity a newer row or delete has overtaken.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::{Ids, QUARANTINE_ID};
use crate::error::Result;
use crate::exec::entries::IS_ORPHAN;
use crate::exec::keys::Slice;
use crate::fill::{Rank, SentTarget, Target, by_core, columns};
use crate::lake::{DELIVERY_ID, DataFile, ROW, by_names, places, row_groups};
use crate::task::Job;

/// An entry takes about this much to remember.
const ENTRY_BYTES: u64 = 160;

/// A batch's rows, and the entries that they may overtake.
pub(crate) struct Contest<'a> {
    pub target: &'a Target<'a>,
    /// The columns of the entries' keys.
    pub key_columns: &'a SchemaRef,
    /// The keys of the entries that were open before the batch, and of those that it opens.
    pub earlier: &'a [DataFile],
    pub opened: &'a [DataFile],
    /// Its accepted rows and deletes.
    pub rows: &'a [DataFile],
    /// Whether the rows come from quarantine, and so need not be newer than the earlier entries.
    pub is_retry: bool,
    pub has_one_delivery: bool,
}

struct Entry {
    key: u128,
    id: i64,
    rank: Rank,
    /// Its delivery and record, or nothing if it came before all the batch's rows.
    place: (i64, i64),
    is_orphan: bool,
}

impl Entry {
    fn is_overtaken_by(&self, rank: &Rank, place: (i64, i64), has_sequence: bool) -> bool {
        if has_sequence && (*rank == Rank::None || self.rank != Rank::None) {
            return *rank != Rank::None && (rank, place) > (&self.rank, self.place);
        }
        // A delivery should name a key once, so a steward gets to see its other rows. An orphan cannot wait for one.
        place > self.place && (place.0 != self.place.0 || self.is_orphan)
    }
}

impl Contest<'_> {
    /// The ids of the overtaken entries. A newer row counts even if it is quarantined itself.
    pub(crate) fn superseded(&self) -> Result<Ids> {
        let (identifier, store) = (&self.target.identifier, self.target.staging.store());
        let bytes = self.earlier.iter().chain(self.opened).map(|file| file.rows * ENTRY_BYTES).sum();
        if let Some(cluster) = store.cluster().filter(|_| bytes > 0 && !self.rows.is_empty()) {
            let job = Superseding {
                target: self.target.for_tasks(cluster),
                key_columns: self.key_columns.clone(),
                earlier: self.earlier.to_vec(),
                opened: self.opened.to_vec(),
                is_retry: self.is_retry,
                has_one_delivery: self.has_one_delivery,
            };
            return Ok(cluster.run(&job, by_core(cluster, self.rows))?.into_iter().flatten().collect());
        }
        let mut superseded = Ids::default();
        for slice in Slice::enough_for(bytes, self.target.memory) {
            let mut entries = self.entries(self.earlier, !self.is_retry, slice)?;
            let is_in_reach =
                |entry: &Entry| !self.has_one_delivery || identifier.sequence.is_some() || entry.is_orphan;
            entries.extend(self.entries(self.opened, false, slice)?.into_iter().filter(is_in_reach));
            if entries.is_empty() {
                continue;
            }
            entries.sort_unstable_by_key(|entry| entry.key);
            let mut by_key = foldhash::HashMap::<u128, Range<usize>>::default();
            for (at, entry) in entries.iter().enumerate() {
                by_key.entry(entry.key).or_insert(at..at).end += 1;
            }
            let overtaken = row_groups(store, &[self.rows, self.opened].concat(), |group| {
                // Few rows meet an entry, so only the row groups that have one are read beyond their keys.
                let mut met = false;
                for batch in group.reader.clone().read(&identifier.columns)? {
                    let keys = identifier.keys(batch?.columns())?;
                    met = (0..keys.len()).any(|row| !keys.is_null(row) && by_key.contains_key(&keys.digest(row)));
                    if met {
                        break;
                    }
                }
                let mut overtaken = Vec::new();
                for batch in group.reader.read(&self.read_columns(&[])?)?.take_while(|_| met) {
                    let batch = batch?;
                    let (keys, rank, place) = (identifier.keys(batch.columns())?, self.ranks(&batch)?, places(&batch));
                    for row in (0..keys.len()).filter(|row| !keys.is_null(*row)) {
                        let Some(rivals) = by_key.get(&keys.digest(row)) else { continue };
                        let is_overtaken = |entry: &&Entry| {
                            entry.is_overtaken_by(&rank(row), place(row), identifier.sequence.is_some())
                        };
                        overtaken.extend(entries[rivals.clone()].iter().filter(is_overtaken).map(|entry| entry.id));
                    }
                }
                Ok(overtaken)
            })?;
            superseded.extend(overtaken.into_iter().flatten());
        }
        Ok(superseded)
    }

    fn entries(&self, files: &[DataFile], are_older: bool, slice: Slice) -> Result<Vec<Entry>> {
        let schema = self.read_columns(&[QUARANTINE_ID, IS_ORPHAN])?;
        let groups = row_groups(self.target.staging.store(), files, |group| {
            let mut entries = Vec::new();
            for batch in group.reader.read(&schema)? {
                let batch = batch?;
                let (keys, rank, place) =
                    (self.target.identifier.keys(batch.columns())?, self.ranks(&batch)?, places(&batch));
                let (ids, orphans) = (batch[QUARANTINE_ID].as_primitive::<Int64Type>(), batch[IS_ORPHAN].as_boolean());
                let rows = (0..keys.len()).filter(|row| !keys.is_null(*row) && slice.holds(keys.hash(*row)));
                entries.extend(rows.map(|row| Entry {
                    key: keys.digest(row),
                    id: ids.value(row),
                    rank: rank(row),
                    place: if are_older { (0, 0) } else { place(row) },
                    is_orphan: orphans.value(row),
                }));
            }
            Ok(entries)
        })?;
        Ok(groups.into_iter().flatten().collect())
    }

    /// The key, the sequence, the place, and some `more` of the entries' columns.
    fn read_columns(&self, more: &[&str]) -> Result<SchemaRef> {
        let identifier = &self.target.identifier;
        let rest = columns(self.key_columns, [DELIVERY_ID, ROW].iter().chain(more))?;
        let fields = identifier.columns.fields().iter().chain(&identifier.sequence).chain(rest.fields());
        Ok(Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>())))
    }

    fn ranks(&self, batch: &RecordBatch) -> Result<Box<dyn Fn(usize) -> Rank>> {
        Rank::of(self.target.identifier.sequence.as_ref().map(|field| &batch[field.name()]))
    }
}

/// A [`Contest`] for each share of the rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct Superseding {
    target: SentTarget,
    #[serde(with = "by_names")]
    key_columns: SchemaRef,
    earlier: Vec<DataFile>,
    opened: Vec<DataFile>,
    is_retry: bool,
    has_one_delivery: bool,
}

impl Job for Superseding {
    type Share = Vec<DataFile>;
    type Output = Ids;

    fn run(&self, rows: Vec<DataFile>) -> Result<Ids> {
        let Self { ref key_columns, ref earlier, ref opened, is_retry, has_one_delivery, .. } = *self;
        let target = &self.target.target()?;
        Contest { target, key_columns, earlier, opened, rows: &rows, is_retry, has_one_delivery }.superseded()
    }
}
