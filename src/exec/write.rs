//! The end of a load's plan: each partition writes its own files, and describes them for the driver to commit.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::entries::{Rejection, entries};
use super::stage::{Batches, Stage};
use super::{Judged, Layout, Tally, Verdict};
use crate::error::{Error, Result};
use crate::lake::{BATCH_ID, DataFile, Staging, TableWriter};

/// Sends each judged row to its file.
#[derive(Debug)]
pub(crate) struct Write {
    pub staging: Staging,
    pub table: SchemaRef,
    pub quarantine: SchemaRef,
    /// The attributes whose nulls wait for a statistic of the whole batch.
    pub awaited: Vec<String>,
}

/// What a plan, or one partition of it, wrote.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Written {
    pub accepted: Vec<DataFile>,
    /// Accepted rows that have a null in an awaited attribute.
    pub pending: Vec<DataFile>,
    pub quarantined: Vec<DataFile>,
    pub tally: Tally,
}

impl Written {
    /// Adds what a plan returned.
    pub(crate) fn add(&mut self, output: &[RecordBatch]) -> Result<()> {
        for json in output.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).flatten() {
            let more: Self = serde_json::from_str(json).map_err(|error| Error::io("read a writer's report", error))?;
            self.accepted.extend(more.accepted);
            self.pending.extend(more.pending);
            self.quarantined.extend(more.quarantined);
            self.tally.add(more.tally);
        }
        Ok(())
    }
}

/// Writes quarantine entries, and counts them.
pub(crate) struct QuarantineWriter {
    schema: SchemaRef,
    batch_id: u64,
    files: TableWriter,
}

impl QuarantineWriter {
    pub(crate) fn new(staging: &Staging, schema: &SchemaRef) -> Self {
        Self { schema: schema.clone(), batch_id: staging.batch_id(), files: staging.writer(schema.clone()) }
    }

    pub(crate) fn write(&mut self, judged: &Judged, rejections: &[Rejection<'_>], tally: &mut Tally) -> Result<()> {
        if rejections.is_empty() {
            return Ok(());
        }
        let (deliveries, numbers) = (judged.delivery_ids(), judged.row_numbers());
        for Rejection { row, cause, reason, .. } in rejections {
            tally.count_quarantined(*cause, (deliveries[*row as usize], numbers[*row as usize]), reason);
        }
        self.files.write(&entries(&self.schema, self.batch_id, None, judged, rejections)?, None)
    }

    pub(crate) fn finish(self) -> Result<Vec<DataFile>> {
        self.files.finish()
    }
}

struct Partition {
    batch_id: u64,
    layout: Arc<Layout>,
    /// Where each of the table's columns is among the judged ones. `_batch_id` is not.
    columns: Vec<Option<usize>>,
    awaited: Vec<usize>,
    accepted: TableWriter,
    pending: TableWriter,
    quarantined: QuarantineWriter,
    tally: Tally,
}

impl Partition {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let judged = Judged::new(batch, self.layout.clone());
        let (batch, verdicts) = (&judged.batch, judged.verdict_codes());
        self.tally.count_stages(&judged);

        let accepted = BooleanBuffer::collect_bool(judged.len(), |row| verdicts[row] == Verdict::Accepted as u8);
        let filled = self.awaited.iter().filter_map(|column| batch.column(*column).nulls());
        let complete = filled.fold(accepted.clone(), |complete, filled| &complete & filled.inner());
        self.tally.counts.rows.accepted += accepted.count_set_bits() as u64;
        let batch_id: ArrayRef = Arc::new(Int64Array::from_value(self.batch_id as i64, judged.len()));
        let columns: Vec<_> =
            self.columns.iter().map(|at| at.map_or(&batch_id, |at| batch.column(at)).clone()).collect();
        for (writer, rows) in [(&mut self.pending, &accepted ^ &complete), (&mut self.accepted, complete)] {
            let count = rows.count_set_bits();
            let listed = (count < rows.len()).then(|| {
                let mut listed = Vec::with_capacity(count);
                listed.extend(rows.set_indices_u32());
                listed
            });
            writer.write(&columns, listed.as_deref())?;
        }

        let rejection = |row: usize| {
            let cause = judged.verdict(row).cause()?;
            Some(Rejection { row: row as u32, cause, reason: judged.reason(row).into(), candidates: Vec::new() })
        };
        self.quarantined.write(
            &judged,
            &judged.rejected_rows().filter_map(rejection).collect::<Vec<_>>(),
            &mut self.tally,
        )
    }

    fn finish(self) -> Result<Written> {
        let Self { accepted, pending, quarantined, tally, .. } = self;
        Ok(Written {
            accepted: accepted.finish()?,
            pending: pending.finish()?,
            quarantined: quarantined.finish()?,
            tally,
        })
    }
}

impl Stage for Write {
    fn name(&self) -> &'static str {
        "WriteExec"
    }

    fn output_schema(&self, _: &Schema) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("written", DataType::Utf8, false)]))
    }

    fn run(self: Arc<Self>, mut batches: Batches, input: SchemaRef, output: SchemaRef) -> Result<Batches> {
        let position =
            |field: &Arc<Field>| (field.name() != BATCH_ID).then(|| input.index_of(field.name())).transpose();
        let mut partition = Partition {
            batch_id: self.staging.batch_id(),
            layout: Layout::of(&input)?,
            columns: self.table.fields().iter().map(position).collect::<Result<_, _>>()?,
            awaited: self.awaited.iter().map(|name| input.index_of(name)).collect::<Result<_, _>>()?,
            accepted: self.staging.writer(self.table.clone()),
            pending: self.staging.writer(self.table.clone()),
            quarantined: QuarantineWriter::new(&self.staging, &self.quarantine),
            tally: Tally::default(),
        };
        let report = async move {
            while let Some(batch) = batches.try_next().await? {
                partition.write(batch)?;
            }
            let json = serde_json::to_string(&partition.finish()?)
                .map_err(|error| Error::io("report what was written", error))?;
            Ok(RecordBatch::try_new(output, vec![Arc::new(StringArray::from(vec![json]))])?)
        };
        Ok(futures::stream::once(report).boxed())
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "columns={}, pending=[{}]", self.table.fields().len(), self.awaited.join(", "))
    }
}
