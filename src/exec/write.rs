//! The end of a load's plan: each partition writes its own files, and describes them for the driver to commit.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::entries::{Rejection, entries, keys};
use super::stage::{Batches, Stage};
use super::{Judged, Layout, Tally, Verdict};
use crate::error::{Error, Result};
use crate::lake::{BATCH_ID, DataFile, Staging, TableWriter, lineage_fields};

/// Sends each judged row to its file.
#[derive(Debug)]
pub(crate) struct Write {
    pub staging: Staging,
    pub table: SchemaRef,
    pub quarantine: SchemaRef,
    /// The attributes whose nulls wait for a statistic of the whole batch.
    pub awaited: Vec<String>,
    pub entry_keys: Option<SchemaRef>,
    /// The attributes that are kept of a change feed's deletes.
    pub kept_of_deletes: Vec<String>,
}

/// What a plan, or one partition of it, wrote.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Written {
    pub accepted: Vec<DataFile>,
    /// Accepted rows that have a null in an awaited attribute.
    pub pending: Vec<DataFile>,
    /// A change feed's deletes, as rows that have only their key, sequence and lineage.
    pub deletes: Vec<DataFile>,
    pub quarantined: Vec<DataFile>,
    pub entry_keys: Vec<DataFile>,
    pub tally: Tally,
}

impl Written {
    /// Adds what a plan returned.
    pub(crate) fn add(&mut self, output: &[RecordBatch]) -> Result<()> {
        for json in output.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).flatten() {
            self.absorb(serde_json::from_str(json).map_err(|error| Error::io("read a writer's report", error))?);
        }
        Ok(())
    }

    pub(crate) fn absorb(&mut self, more: Self) {
        self.accepted.extend(more.accepted);
        self.pending.extend(more.pending);
        self.deletes.extend(more.deletes);
        self.quarantined.extend(more.quarantined);
        self.entry_keys.extend(more.entry_keys);
        self.tally.add(more.tally);
    }
}

/// Writes quarantine entries, and counts them.
pub(crate) struct QuarantineWriter {
    schema: SchemaRef,
    batch_id: u64,
    files: TableWriter,
    keys: Option<(SchemaRef, TableWriter)>,
}

impl QuarantineWriter {
    pub(crate) fn new(staging: &Staging, schema: &SchemaRef, keys: Option<&SchemaRef>) -> Self {
        let keys = keys.map(|keys| (keys.clone(), staging.writer(keys.clone())));
        Self { schema: schema.clone(), batch_id: staging.batch_id(), files: staging.writer(schema.clone()), keys }
    }

    pub(crate) fn write(&mut self, judged: &Judged, rejections: &[Rejection<'_>], tally: &mut Tally) -> Result<()> {
        if rejections.is_empty() {
            return Ok(());
        }
        let (deliveries, numbers) = (judged.delivery_ids(), judged.row_numbers());
        for Rejection { row, cause, reason, .. } in rejections {
            tally.count_quarantined(*cause, (deliveries[*row as usize], numbers[*row as usize]), reason);
        }
        let entries = entries(&self.schema, self.batch_id, None, judged, rejections)?;
        if let Some((schema, writer)) = &mut self.keys {
            writer.write(&keys(schema, &entries[0], judged, rejections)?, None)?;
        }
        self.files.write(&entries, None)
    }

    pub(crate) fn finish(self, written: &mut Written) -> Result<()> {
        written.quarantined.extend(self.files.finish()?);
        written.entry_keys.extend(self.keys.map_or(Ok(Vec::new()), |(_, writer)| writer.finish())?);
        Ok(())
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
    deletes: TableWriter,
    /// Which of the table's columns a delete keeps. Empty if there can be no deletes.
    kept_of_deletes: Vec<bool>,
    quarantined: QuarantineWriter,
    tally: Tally,
}

impl Partition {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let judged = Judged::new(batch, self.layout.clone());
        let (batch, verdicts) = (&judged.batch, judged.verdict_codes());
        self.tally.count_stages(&judged);
        self.tally.count_late_rejections(&judged)?;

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
        if !self.kept_of_deletes.is_empty() {
            let rows: Vec<u32> =
                (0..).zip(verdicts).filter(|(_, v)| **v == Verdict::Delete as u8).map(|(row, _)| row).collect();
            let bare = |(column, is_kept): (&ArrayRef, &bool)| {
                if *is_kept { column.clone() } else { new_null_array(column.data_type(), column.len()) }
            };
            self.tally.counts.rows.accepted += rows.len() as u64;
            self.deletes
                .write(&columns.iter().zip(&self.kept_of_deletes).map(bare).collect::<Vec<_>>(), Some(&rows))?;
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
        let Self { accepted, pending, deletes, quarantined, tally, .. } = self;
        let (accepted, pending, deletes) = (accepted.finish()?, pending.finish()?, deletes.finish()?);
        let mut written = Written { accepted, pending, deletes, tally, ..Written::default() };
        quarantined.finish(&mut written)?;
        Ok(written)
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
        let is_kept =
            |field: &Arc<Field>| self.kept_of_deletes.contains(field.name()) || lineage_fields().contains(field);
        let mut partition = Partition {
            batch_id: self.staging.batch_id(),
            layout: Layout::of(&input)?,
            columns: self.table.fields().iter().map(position).collect::<Result<_, _>>()?,
            awaited: self.awaited.iter().map(|name| input.index_of(name)).collect::<Result<_, _>>()?,
            accepted: self.staging.writer(self.table.clone()),
            pending: self.staging.writer(self.table.clone()),
            deletes: self.staging.writer(self.table.clone()),
            kept_of_deletes: self
                .table
                .fields()
                .iter()
                .filter(|_| !self.kept_of_deletes.is_empty())
                .map(is_kept)
                .collect(),
            quarantined: QuarantineWriter::new(&self.staging, &self.quarantine, self.entry_keys.as_ref()),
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
