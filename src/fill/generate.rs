//! New keys for appended rows: the numbers after the table's greatest, in load order.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::{cast, max};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use serde::{Deserialize, Serialize};

use super::files::columns;
use super::ranges::forget_range;
use super::{Target, for_files};
use crate::error::{Error, Problem, Result};
use crate::exact::cast_exactly;
use crate::lake::{DataFile, FileReader, Staging, by_names, place_columns, places, row_groups};
use crate::storage::Store;
use crate::task::Job;
use crate::task::wire::Packed;

/// The records that are among some rows: a bit for each, by their delivery and their number divided by 64.
type Records = BTreeMap<i64, Words>;

/// Consecutive words of bits.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Words {
    first: usize,
    bits: Vec<u64>,
}

impl Words {
    fn set(&mut self, word: usize, bits: u64) {
        if self.bits.is_empty() {
            self.first = word;
        } else if word < self.first {
            // Twice as far as it takes, so that rows in falling order cost no more than rising ones.
            let first = word.saturating_sub(self.bits.len());
            self.bits.splice(..0, std::iter::repeat_n(0, self.first - first));
            self.first = first;
        }
        self.bits.resize(self.bits.len().max(word - self.first + 1), 0);
        self.bits[word - self.first] |= bits;
    }
}

fn no_room(column: &str) -> Error {
    Problem::new(format!("`{column}` has no room for another generated key")).refused()
}

impl Target<'_> {
    /// The `incoming` rows, with a new value in `column` that no row of `existing` has.
    pub(crate) fn generate_keys(
        &self,
        column: &str,
        existing: &[DataFile],
        incoming: &[DataFile],
    ) -> Result<Vec<DataFile>> {
        let store = self.staging.store();
        let searching = FindingGreatest { store: store.clone(), column: columns(self.schema, [column])? };
        let greatest = for_files(store, &searching, existing)?.into_iter().fold(0, i64::max);
        greatest.checked_add(incoming.iter().map(|file| file.rows as i64).sum()).ok_or_else(|| no_room(column))?;

        let mut records = Records::new();
        let listing = ListingRecords { store: store.clone() };
        for (delivery, more) in for_files(store, &listing, incoming)?.into_iter().flat_map(|Packed(more)| more) {
            let words = records.entry(delivery).or_default();
            (more.first..).zip(more.bits).for_each(|(word, bits)| words.set(word, bits));
        }
        let (staging, schema, records) = (self.staging.clone(), self.schema.clone(), Packed(records));
        let numbering =
            Numbering { staging, schema, column: column.into(), greatest, records, before: OnceLock::new() };
        Ok(for_files(store, &numbering, incoming)?.concat())
    }
}

/// Finds the greatest number in one column, or 0.
#[derive(Serialize, Deserialize)]
pub(crate) struct FindingGreatest {
    store: Store,
    #[serde(with = "by_names")]
    column: SchemaRef,
}

impl Job for FindingGreatest {
    type Share = Vec<DataFile>;
    type Output = i64;

    fn run(&self, files: Vec<DataFile>) -> Result<i64> {
        // Text that is no number cannot equal one that is.
        let greatest =
            |batch: RecordBatch| Ok(max(cast(batch.column(0), &DataType::Int64)?.as_primitive::<Int64Type>()));
        let groups = row_groups(&self.store, &files, |group| {
            let mut batches = group.reader.read(&self.column)?;
            batches.try_fold(None, |so_far, batch| -> Result<_> { Ok(so_far.max(batch.and_then(greatest)?)) })
        })?;
        Ok(groups.into_iter().flatten().fold(0, i64::max))
    }
}

/// Finds which records are among the rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct ListingRecords {
    store: Store,
}

impl Job for ListingRecords {
    type Share = Vec<DataFile>;
    type Output = Packed<Records>;

    fn run(&self, files: Vec<DataFile>) -> Result<Self::Output> {
        let mut records = Records::new();
        for file in &files {
            for batch in FileReader::open(&self.store, file)?.read(&place_columns())? {
                let batch = batch?;
                for (delivery, record) in (0..batch.num_rows()).map(places(&batch)) {
                    records.entry(delivery).or_default().set(record as usize / 64, 1 << (record % 64));
                }
            }
        }
        Ok(Packed(records))
    }
}

/// Writes rows again, with their keys.
#[derive(Serialize, Deserialize)]
pub(crate) struct Numbering {
    staging: Staging,
    #[serde(with = "by_names")]
    schema: SchemaRef,
    column: String,
    greatest: i64,
    records: Packed<Records>,
    /// For each word of `records`, the last key before it.
    #[serde(skip)]
    before: OnceLock<BTreeMap<i64, Vec<i64>>>,
}

impl Job for Numbering {
    type Share = Vec<DataFile>;
    type Output = Vec<DataFile>;

    fn run(&self, incoming: Vec<DataFile>) -> Result<Vec<DataFile>> {
        let (Packed(records), index) = (&self.records, self.schema.index_of(&self.column)?);
        let before = self.before.get_or_init(|| {
            let mut last = self.greatest;
            let mut pass = |bits: &u64| {
                last += i64::from(bits.count_ones());
                last - i64::from(bits.count_ones())
            };
            records.iter().map(|(delivery, words)| (*delivery, words.bits.iter().map(&mut pass).collect())).collect()
        });
        let key = |(delivery, record): (i64, i64)| {
            let words = &records[&delivery];
            let word = record as usize / 64 - words.first;
            before[&delivery][word] + i64::from((words.bits[word] << (63 - record % 64)).count_ones())
        };
        let renumbered = row_groups(self.staging.store(), &incoming, |group| {
            let mut writer = self.staging.writer(self.schema.clone());
            for batch in group.reader.read(&self.schema)? {
                let batch = batch?;
                let keys: ArrayRef =
                    Arc::new(Int64Array::from_iter_values((0..batch.num_rows()).map(places(&batch)).map(key)));
                let mut columns = batch.columns().to_vec();
                columns[index] = cast_exactly(&keys, columns[index].data_type()).map_err(|_| no_room(&self.column))?;
                writer.write(&columns, None)?;
            }
            let mut files = writer.finish()?;
            for file in &mut files {
                file.notes.clone_from(&incoming[group.first.file as usize].notes);
                forget_range(file);
            }
            Ok(files)
        })?;
        Ok(renumbered.concat())
    }
}
