//! The Parquet writer.

use std::io::Write;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{TakeOptions, cast, take};
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::errors::Result;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataBuilder};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

/// When a row group ends: at whichever limit it reaches first.
#[derive(Clone, Debug)]
pub struct WriterOptions {
    /// The most rows in a row group.
    pub row_group_rows: usize,
    /// The memory that a row group may fill before it is written.
    pub row_group_bytes: usize,
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self { row_group_rows: 1 << 20, row_group_bytes: 48 << 20 }
    }
}

/// Writes one Parquet file.
pub struct ParquetWriter<W: Write + Send> {
    inner: ArrowWriter<W>,
    schema: SchemaRef,
    rows: u64,
}

impl<W: Write + Send> ParquetWriter<W> {
    /// Starts a file with the columns of `schema`.
    pub fn new(sink: W, schema: SchemaRef, options: WriterOptions) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_max_row_group_row_count(Some(options.row_group_rows.max(1)))
            .set_max_row_group_bytes(Some(options.row_group_bytes.max(1)))
            .build();
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        Ok(Self { inner: ArrowWriter::try_new_with_options(sink, schema.clone(), options)?, schema, rows: 0 })
    }

    /// Appends `rows` of `columns` (any order, repeats allowed), or every row for `None`.
    pub fn write(&mut self, columns: &[ArrayRef], rows: Option<&[u32]>) -> Result<()> {
        let rows = rows.map(|rows| UInt32Array::from(rows.to_vec()));
        let gathered = columns.iter().zip(self.schema.fields()).map(|(column, field)| match &rows {
            Some(rows) => cast(&take(column, rows, Some(TakeOptions { check_bounds: true }))?, field.data_type()),
            None => cast(column, field.data_type()),
        });
        let batch = RecordBatch::try_new(self.schema.clone(), gathered.collect::<Result<_, _>>()?)?;
        self.rows += batch.num_rows() as u64;
        self.inner.write(&batch)
    }

    /// Ends the current row group, if it has rows, and flushes the sink.
    pub fn flush_row_group(&mut self) -> Result<()> {
        self.inner.flush()?;
        Ok(self.inner.sync()?)
    }

    /// The rows appended so far.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The bytes handed to the sink so far.
    pub fn flushed_bytes(&self) -> u64 {
        self.inner.bytes_written() as u64
    }

    /// Writes the last row group and the footer.
    pub fn finish(mut self) -> Result<(W, ParquetMetaData)> {
        self.flush_row_group()?;
        let (file, _) = self.inner.into_serialized_writer()?;
        let schema = std::sync::Arc::new(file.schema_descr().clone());
        let footer = parquet::file::metadata::FileMetaData::new(1, self.rows as i64, None, None, schema, None);
        let metadata = ParquetMetaDataBuilder::new(footer).set_row_groups(file.flushed_row_groups().to_vec()).build();
        Ok((file.into_inner()?, metadata))
    }
}
