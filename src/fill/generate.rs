//! New keys for appended rows: the numbers after the table's greatest, in load order.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::{cast, max};
use arrow::datatypes::{DataType, Int64Type};

use super::Target;
use super::files::{columns, row_groups};
use super::ranges::forget_range;
use crate::error::{Problem, Result};
use crate::exact::cast_exactly;
use crate::lake::{DELIVERY_ID, DataFile, ROW};

/// The records of one delivery that are among the rows: for each 64, a bit each and how many rows come before them.
type Records = Vec<(u64, i64)>;

impl Target<'_> {
    /// The `incoming` rows, with a new value in `column` that no row of `existing` has.
    pub(crate) fn generate_keys(
        &self,
        column: &str,
        existing: &[DataFile],
        incoming: &[DataFile],
    ) -> Result<Vec<DataFile>> {
        let (store, index) = (self.staging.store(), self.schema.index_of(column)?);
        let too_large = || Problem::new(format!("`{column}` has no room for another generated key")).refused();
        // Text that is no number cannot equal one that is.
        let greatest = row_groups(store, existing, |group| {
            let greatest =
                |batch: RecordBatch| Ok(max(cast(batch.column(0), &DataType::Int64)?.as_primitive::<Int64Type>()));
            group
                .reader
                .read(&columns(self.schema, [column])?)?
                .try_fold(None, |so_far, batch| -> Result<_> { Ok(so_far.max(batch.and_then(greatest)?)) })
        })?;
        let greatest = greatest.into_iter().flatten().fold(0, i64::max);
        greatest.checked_add(incoming.iter().map(|file| file.rows as i64).sum()).ok_or_else(too_large)?;

        let mut deliveries = BTreeMap::<i64, Records>::new();
        for file in incoming {
            for batch in crate::lake::FileReader::open(store, file)?.read(&columns(self.schema, [DELIVERY_ID, ROW])?)? {
                for (delivery, record) in places(&batch?) {
                    let records = deliveries.entry(delivery).or_default();
                    records.resize(records.len().max(record / 64 + 1), (0, 0));
                    records[record / 64].0 |= 1 << (record % 64);
                }
            }
        }
        let mut last = greatest;
        for (bits, before) in deliveries.values_mut().flatten() {
            *before = last;
            last += i64::from(bits.count_ones());
        }

        let renumbered = row_groups(store, incoming, |group| {
            let mut writer = self.staging.writer(self.schema.clone());
            for batch in group.reader.read(self.schema)? {
                let batch = batch?;
                let key = |(delivery, record): (i64, usize)| {
                    let (bits, before) = deliveries[&delivery][record / 64];
                    before + i64::from((bits << (63 - record % 64)).count_ones())
                };
                let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(places(&batch).map(key)));
                let mut columns = batch.columns().to_vec();
                columns[index] = cast_exactly(&keys, columns[index].data_type()).map_err(|_| too_large())?;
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

/// Each row's delivery and record number.
fn places(batch: &RecordBatch) -> impl Iterator<Item = (i64, usize)> {
    let [deliveries, records] = [DELIVERY_ID, ROW].map(|name| batch[name].as_primitive::<Int64Type>().values());
    deliveries.iter().zip(records).map(|(delivery, record)| (*delivery, *record as usize))
}
