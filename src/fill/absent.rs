//! An optional column that a delivery lacks: an update leaves it as it is.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::kernels::zip::zip;
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use parquet::file::metadata::ColumnChunkMetaData;
use serde::{Deserialize, Serialize};

use super::{Target, for_files};
use crate::error::Result;
use crate::exec::keys::Slice;
use crate::exec::{Nest, Nesting};
use crate::lake::{DataFile, RowGroup, Staging, by_names, row_groups};
use crate::storage::Store;
use crate::task::Job;
use crate::text;

impl Target<'_> {
    /// Gives each incoming row the table's value of the columns that are `absent` from its delivery.
    pub(crate) fn keep_absent_columns(
        &self,
        absent: &BTreeMap<u64, Vec<String>>,
        existing: &[DataFile],
        mut incoming: Vec<DataFile>,
    ) -> Result<Vec<DataFile>> {
        let ranges = self.note_ranges(&mut incoming)?;
        let stored: Vec<_> = existing.iter().filter(|file| ranges.may_meet_file(file)).cloned().collect();
        // A column that no delivery has ever had is null on both sides.
        let lacking: Vec<_> = absent.values().flatten().cloned().collect::<BTreeSet<_>>().into_iter().collect();
        if stored.is_empty()
            || with_values(self.staging.store(), &[&stored[..], &incoming].concat(), &lacking)?.is_empty()
        {
            return Ok(incoming);
        }
        let completing = Completing {
            staging: self.staging.clone(),
            schema: self.schema.clone(),
            key: self.identifier.columns.fields().iter().map(|field| field.name().clone()).collect(),
            absent: absent.clone(),
            stored,
            memory: self.staging.cluster().map_or(self.memory, |cluster| cluster.task_memory()),
        };
        Ok(for_files(self.staging.store(), &completing, &incoming)?.concat())
    }
}

/// Writes rows again, with the stored values of their absent columns.
#[derive(Serialize, Deserialize)]
pub(crate) struct Completing {
    staging: Staging,
    #[serde(with = "by_names")]
    schema: SchemaRef,
    key: Vec<String>,
    absent: BTreeMap<u64, Vec<String>>,
    stored: Vec<DataFile>,
    memory: usize,
}

impl Completing {
    fn complete(&self, table: &Nest, group: RowGroup<'_>) -> Result<Vec<DataFile>> {
        let mut writer = self.staging.writer(self.schema.clone());
        for rows in group.reader.read(&self.schema)? {
            let mut rows: RecordBatch = rows?;
            if let Some(in_slice) = table.rows_in_slice(&rows)? {
                rows = take_record_batch(&rows, &in_slice)?;
            }
            let mut columns = rows.columns().to_vec();
            for (field, values, is_kept) in table.stored_values(&rows, &self.absent)? {
                let column = &mut columns[self.schema.index_of(field.name())?];
                *column = zip(&BooleanArray::new(is_kept, None), &text::at_rest(&values)?, column)?;
            }
            writer.write(&columns, None)?;
        }
        writer.finish()
    }
}

impl Job for Completing {
    type Share = Vec<DataFile>;
    type Output = Vec<DataFile>;

    fn run(&self, incoming: Vec<DataFile>) -> Result<Vec<DataFile>> {
        let (store, mut completed) = (self.staging.store(), Vec::new());
        let nesting = Nesting::of_own_table(&self.schema, &self.key, &self.absent)?;
        for slice in Slice::enough_for(nesting.memory(store, &self.stored)?, self.memory) {
            let table = Nest::collect(nesting.clone(), store, &self.stored, None, slice)?;
            completed.extend(row_groups(store, &incoming, |group| self.complete(&table, group))?.concat());
        }
        Ok(completed)
    }
}

/// Those of some columns that are not null throughout some files, going by their statistics.
pub(crate) fn with_values(store: &Store, files: &[DataFile], columns: &[String]) -> Result<Vec<String>> {
    let groups = row_groups(store, files, |group| {
        let has_values = |chunk: &&ColumnChunkMetaData| {
            chunk.statistics().and_then(|own| own.null_count_opt()) != Some(group.metadata.num_rows() as u64)
        };
        let names = group.metadata.columns().iter().filter(has_values).map(|chunk| chunk.column_descr().name());
        Ok(names.filter_map(|name| columns.iter().find(|own| *own == name)).collect::<Vec<_>>())
    })?;
    Ok(columns.iter().filter(|name| groups.iter().any(|found| found.contains(name))).cloned().collect())
}
