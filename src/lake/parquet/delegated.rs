//! Fields with no fast path, written by the `parquet` crate's own column writers.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{FieldRef, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::SchemaDescPtr;

use super::column::{Column, Output, Workspace, average_weight, gather_as};
use super::flat::check_nulls_allowed;

/// To the crate, the field is a file of its own whose row groups happen to land in our output.
pub(super) struct Delegated {
    field: FieldRef,
    descriptor: SchemaDescPtr,
    properties: WriterPropertiesPtr,
    factory: ArrowRowGroupWriterFactory,
    /// One for each leaf of the field; none before a row group's first row.
    leaves: Vec<ArrowColumnWriter>,
}

impl Delegated {
    pub(super) fn new(field: FieldRef) -> Result<Self> {
        let schema = Arc::new(Schema::new([field.clone()]));
        let descriptor = Arc::new(ArrowSchemaConverter::new().convert(&schema)?);
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        let properties = Arc::new(properties.build());
        let file = SerializedFileWriter::new(std::io::sink(), descriptor.root_schema_ptr(), properties.clone())?;
        let factory = ArrowRowGroupWriterFactory::new(&file, schema);
        Ok(Self { field, descriptor, properties, factory, leaves: Vec::new() })
    }
}

impl<W: Write + Send> Column<W> for Delegated {
    fn weigh(&self, array: &dyn Array, rows: &[u32]) -> usize {
        average_weight(array, rows.len())
    }

    fn append(&mut self, array: &ArrayRef, rows: &[u32], _: usize, _: &mut Workspace) -> Result<()> {
        let array = gather_as(array, rows, self.field.data_type())?;
        check_nulls_allowed(&self.field, array.null_count())?;
        if self.leaves.is_empty() {
            self.leaves = self.factory.create_column_writers(0)?;
        }
        let values = compute_leaves(&self.field, &array)?;
        self.leaves.iter_mut().zip(&values).try_for_each(|(leaf, values)| leaf.write(values))
    }

    fn memory(&self) -> usize {
        self.leaves.iter().map(ArrowColumnWriter::memory_size).sum()
    }

    fn write_chunks(&mut self, _: &mut Workspace, output: &mut Output<W>) -> Result<Vec<ColumnChunkMetaData>> {
        let mut group =
            SerializedRowGroupWriter::new(self.descriptor.clone(), self.properties.clone(), output, 0, None);
        for leaf in self.leaves.drain(..) {
            leaf.close()?.append_to_row_group(&mut group)?;
        }
        Ok(group.close()?.columns().to_vec())
    }
}
