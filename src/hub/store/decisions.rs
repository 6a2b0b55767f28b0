//! What has been decided about whole records: which were merged, and which must stay apart.
//!
//! | Private table | A row for each |
//! |---|---|
//! | `merged` | record that was merged away, with its survivor |
//! | `separated` | link that a steward took from a record, with both records; or pair that a steward keeps apart |
//!
//! A merge brings both up to date, so neither ever names a record that has since been merged away as a survivor.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field};
use hashbrown::HashMap;

use super::files::GOLDEN_ID;
use super::segment::integers;
use super::{HubStore, Table, combined};
use crate::error::Result;
use crate::hub::column::Column;
use crate::hub::incoming::Incoming;
use crate::lake::{BATCH_ID, Changes};
use crate::quarantine::SOURCE;

/// The part of a private table's name that follows its entity's.
pub(crate) const MERGED: &str = "merged";
pub(super) const SURVIVOR_ID: &str = "_survivor_id";
/// A file of merges with fewer rows is joined to the next batch's.
const FEW_ROWS: u64 = 1 << 15;

/// By identity: the golden ids that a steward has unlinked it from.
pub(crate) type Barred = HashMap<u32, Vec<i64>>;

pub(super) fn int64(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

impl HubStore<'_> {
    fn merged_table(&self) -> Table {
        let columns = [GOLDEN_ID, SURVIVOR_ID, BATCH_ID];
        self.private_table(MERGED, columns.map(|name| Field::new(name, DataType::Int64, true)))
    }

    fn separated_table(&self) -> Table {
        let numbers = [GOLDEN_ID, "_other_id", BATCH_ID].map(|name| Field::new(name, DataType::Int64, true));
        let link = [Field::new(SOURCE, DataType::Utf8View, true), Field::new("_id", self.plan.id.data_type(), true)];
        self.private_table("separated", numbers.into_iter().chain(link))
    }

    fn read_whole(&self, table: &Table) -> Result<RecordBatch> {
        table.read(&self.staging, self.snapshot.files(&table.id))
    }

    /// Each record that was merged away, with its survivor.
    pub(crate) fn merges(&self) -> Result<Vec<(i64, i64)>> {
        Ok(pairs(&self.read_whole(&self.merged_table().project(&[0, 1])?)?).collect())
    }

    /// The pairs of golden ids, neither of them merged away, that only a steward may join. The lesser comes first.
    pub(crate) fn separated_pairs(&self) -> Result<Vec<(i64, i64)>> {
        let rows = self.read_whole(&self.separated_table().project(&[0, 1])?)?;
        let mut pairs: Vec<_> = pairs(&rows).map(|(a, b)| (a.min(b), a.max(b))).collect();
        pairs.sort_unstable();
        pairs.dedup();
        Ok(pairs)
    }

    /// Keeps pairs of records apart from now on. `link` has the source and id of the link that the first of each took.
    pub(crate) fn separate(&mut self, pairs: &[(i64, i64)], link: Option<[ArrayRef; 2]>) -> Result<()> {
        let table = self.separated_table();
        let batch_ids = std::iter::repeat_n(self.staging.batch_id() as i64, pairs.len());
        let numbers =
            [int64(pairs.iter().map(|pair| pair.0)), int64(pairs.iter().map(|pair| pair.1)), int64(batch_ids)];
        let link = link.unwrap_or([3, 4].map(|at| new_null_array(table.schema.field(at).data_type(), pairs.len())));
        let new = RecordBatch::try_new(table.schema.clone(), numbers.into_iter().chain(link).collect())?;
        let all = concat_batches(&table.schema, &[self.read_whole(&table)?, new])?;
        self.advance(table.replace(&self.staging, self.snapshot.files(&table.id), (all.columns(), None), &[])?)
    }

    /// The records that the entities may not be matched to.
    pub(in crate::hub) fn barred(&self, incoming: &Incoming) -> Result<Barred> {
        let (rows, mut barred) = (self.read_whole(&self.separated_table())?, Barred::new());
        let (others, sources) = (integers(rows.column(1)), rows[SOURCE].as_string_view());
        let ids = Column::from(rows.column(4).clone());
        for (row, identity) in incoming.identities.find_all(&ids) {
            if sources.value(row) == self.plan.source_name {
                barred.entry(identity).or_default().push(others[row]);
            }
        }
        Ok(barred)
    }

    /// Notes that some records are merged into others, which stay.
    pub(super) fn record_merges(&self, survivors: &HashMap<i64, i64>) -> Result<Changes> {
        let now = |ids: &ArrayRef| int64(integers(ids).iter().map(|id| *survivors.get(id).unwrap_or(id)));
        let (table, mut replaced) = (self.merged_table(), Vec::new());
        let mut writer = self.staging.writer(table.schema.clone());
        for file in self.snapshot.files(&table.id) {
            let rows = table.read(&self.staging, std::slice::from_ref(file))?;
            if file.rows < FEW_ROWS || pairs(&rows).any(|(_, survivor)| survivors.contains_key(&survivor)) {
                writer.write(&[rows.column(0).clone(), now(rows.column(1)), rows.column(2).clone()], None)?;
                replaced.push(file.clone());
            }
        }
        let mut ids: Vec<_> = survivors.keys().copied().collect();
        ids.sort_unstable();
        let (batch_ids, ids) = (int64(ids.iter().map(|_| self.staging.batch_id() as i64)), int64(ids));
        writer.write(&[ids.clone(), now(&ids), batch_ids], None)?;
        let merged = table.change(&replaced, writer.finish()?, &[]);

        let table = self.separated_table();
        let rows = self.read_whole(&table)?;
        if !pairs(&rows).any(|(a, b)| survivors.contains_key(&a) || survivors.contains_key(&b)) {
            return Ok(merged);
        }
        let mut columns = rows.columns().to_vec();
        (columns[0], columns[1]) = (now(&columns[0]), now(&columns[1]));
        // Merging a separated pair takes the separation back.
        let is_apart = |row: &u32| integers(&columns[0])[*row as usize] != integers(&columns[1])[*row as usize];
        let kept: Vec<u32> = (0..rows.num_rows() as u32).filter(is_apart).collect();
        let separated = table.replace(&self.staging, self.snapshot.files(&table.id), (&columns, Some(&kept)), &[])?;
        Ok(combined([merged, separated]))
    }
}

fn pairs(rows: &RecordBatch) -> impl Iterator<Item = (i64, i64)> {
    integers(rows.column(0)).iter().copied().zip(integers(rows.column(1)).iter().copied())
}
