//! Trying the BI columns on rows as they will be stored, so that a row on which one fails is quarantined alone.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use futures::StreamExt;

use crate::compile::Compiled;
use crate::error::Result;
use crate::exec::judge::BiColumn;
use crate::exec::{Batches, Judged, Layout, Stage, Verdict};
use crate::impute::Fillings;
use crate::lake::{DataFile, row_groups};
use crate::storage::Store;

/// The operator that follows the parents, for the columns that the judge could not try.
#[derive(Debug)]
pub(super) struct TryBi {
    pub compiled: Compiled,
    pub batch_id: u64,
    /// A row that still waits for a statistic is passed over.
    pub fillings: Fillings,
}

impl TryBi {
    fn try_on(&self, batch: RecordBatch, layout: &Arc<Layout>) -> Result<RecordBatch> {
        let (Compiled { table, late_bi, judge, .. }, rows) = (&self.compiled, batch.num_rows());
        let batch_id: ArrayRef = Arc::new(Int64Array::from_value(self.batch_id as i64, rows));
        let column = |field: &FieldRef| batch.column_by_name(field.name()).unwrap_or(&batch_id).clone();
        let mut stored: Vec<_> = table.fields().iter().map(column).collect();
        self.fillings.apply(&mut stored)?;
        let (schema, judged) = (batch.schema(), Judged::new(batch, layout.clone()));
        let is_final = |row| {
            judged.verdict(row) == Verdict::Accepted && self.fillings.awaited().all(|at| stored[at].is_valid(row))
        };
        let mut failures = Vec::new();
        for column in late_bi {
            let errors = column.evaluate(&stored, rows).errors.into_iter().filter(|error| is_final(error.row));
            failures.extend(errors.map(|error| (error.row, column.reason(error, judge.hides_values))));
        }
        Ok(RecordBatch::try_new(schema, judged.rejecting(Verdict::Unshown, failures.into_iter()))?)
    }
}

/// Whether one of those columns fails on a row of some files.
pub(super) fn fails_in(compiled: &Compiled, store: &Store, files: &[DataFile]) -> Result<bool> {
    if compiled.late_bi.is_empty() {
        return Ok(false);
    }
    let groups = row_groups(store, files, |group| {
        group.reader.read(&compiled.table)?.try_fold(false, |has_failed, rows| {
            let rows = rows?;
            let fails = |column: &BiColumn| !column.evaluate(rows.columns(), rows.num_rows()).errors.is_empty();
            Ok(has_failed || compiled.late_bi.iter().any(fails))
        })
    })?;
    Ok(groups.contains(&true))
}

impl Stage for TryBi {
    fn name(&self) -> &'static str {
        "TryBiExec"
    }

    fn output_schema(&self, input: &Schema) -> SchemaRef {
        Arc::new(input.clone())
    }

    fn run(self: Arc<Self>, batches: Batches, input: SchemaRef, _: SchemaRef) -> Result<Batches> {
        let layout = Layout::of(&input)?;
        Ok(batches.map(move |batch| self.try_on(batch?, &layout)).boxed())
    }
}

impl fmt::Display for TryBi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "columns={}", self.compiled.late_bi.len())
    }
}
