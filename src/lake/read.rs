//! Reading one of the lake's Parquet files.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, RecordBatchOptions, StructArray, new_null_array};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use arrow::error::ArrowError;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::file::metadata::ParquetMetaData;

use super::DataFile;
use crate::error::{Error, Result};
use crate::exact::cast_exactly;
use crate::storage::{Blob, Store};

const BATCH_ROWS: usize = 8192;
/// Bounds a run of long rows.
const BATCH_BYTES: i64 = 16 << 20;

/// How many of a file's rows to decode at a time.
pub(crate) fn batch_rows(file: &ParquetMetaData) -> usize {
    let row_bytes = file.row_groups().iter().map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
    ((BATCH_BYTES / row_bytes.unwrap_or(1).max(1)) as usize).clamp(1, BATCH_ROWS)
}

/// A file's schema as it is decoded: text as views into its pages, so that none is copied.
pub(crate) fn with_text_as_views(stored: &Schema) -> SchemaRef {
    fn as_views(field: &Arc<Field>) -> Arc<Field> {
        Arc::new(Field::clone(field).with_data_type(match field.data_type() {
            DataType::Utf8 => DataType::Utf8View,
            DataType::List(item) => DataType::List(as_views(item)),
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(as_views).collect()),
            _ => return field.clone(),
        }))
    }
    Arc::new(Schema::new(stored.fields().iter().map(as_views).collect::<Vec<_>>()))
}

/// One Parquet file with its footer read. Clone it to read parts of the file side by side.
#[derive(Clone, Debug)]
pub(crate) struct FileReader {
    name: String,
    blob: Blob,
    footer: ArrowReaderMetadata,
    row_groups: Option<Vec<usize>>,
    rows: Option<RowSelection>,
    batch_rows: Option<usize>,
}

impl FileReader {
    pub(crate) fn open(store: &Store, file: &DataFile) -> Result<Self> {
        let blob = store.blob(&file.path, file.bytes)?;
        let footer =
            ArrowReaderMetadata::load(&blob, ArrowReaderOptions::new()).map_err(store.failed("read", &file.path))?;
        Ok(Self { name: store.display(&file.path), blob, footer, row_groups: None, rows: None, batch_rows: None })
    }

    pub(crate) fn metadata(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        self.footer.schema()
    }

    /// Reads only these row groups.
    pub(crate) fn row_groups(self, row_groups: Vec<usize>) -> Self {
        Self { row_groups: Some(row_groups), ..self }
    }

    /// Reads only these rows, counted through the chosen row groups.
    pub(crate) fn rows(self, rows: RowSelection) -> Self {
        Self { rows: Some(rows), ..self }
    }

    /// Reads every row in one batch.
    pub(crate) fn whole(self) -> Self {
        self.in_runs_of(usize::MAX)
    }

    /// Reads this many rows at a time.
    pub(crate) fn in_runs_of(self, rows: usize) -> Self {
        Self { batch_rows: Some(rows), ..self }
    }

    /// The columns of `wanted`, by name and in its types. A column that the file lacks is null.
    pub(crate) fn read(self, wanted: &SchemaRef) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let Self { name, blob, footer, row_groups, rows, batch_rows: run } = self;
        let failed = move |error: Box<dyn std::error::Error + Send + Sync>| Error::io(format!("read {name}"), error);
        let stored = footer.schema().fields();
        let views = ArrowReaderOptions::new().with_schema(with_text_as_views(footer.schema()));
        let position: std::collections::HashMap<_, _> = stored.iter().enumerate().map(|(i, f)| (f.name(), i)).collect();
        let sources: Vec<_> = wanted.fields().iter().map(|field| position.get(field.name()).copied()).collect();
        let mut projected: Vec<_> = sources.iter().flatten().copied().collect();
        projected.sort_unstable();
        projected.dedup();

        let batch_rows = run.unwrap_or_else(|| batch_rows(footer.metadata()));
        let footer = ArrowReaderMetadata::try_new(footer.metadata().clone(), views).map_err(|e| failed(e.into()))?;
        let mask = ProjectionMask::roots(footer.parquet_schema(), projected.iter().copied());
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(blob, footer)
            .with_projection(mask)
            .with_batch_size(batch_rows);
        if let Some(row_groups) = row_groups {
            builder = builder.with_row_groups(row_groups);
        }
        if let Some(rows) = rows {
            builder = builder.with_row_selection(rows);
        }
        let wanted = wanted.clone();
        let conform = move |batch: RecordBatch| {
            let column = |(field, source): (&Arc<Field>, &Option<usize>)| match source {
                None => Ok(new_null_array(field.data_type(), batch.num_rows())),
                Some(source) => widen(batch.column(projected.partition_point(|other| other < source)), field),
            };
            let columns = wanted.fields().iter().zip(&sources).map(column).collect::<Result<_, _>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            RecordBatch::try_new_with_options(wanted.clone(), columns, &options)
        };
        let reader = builder.build().map_err(|error| failed(error.into()))?;
        Ok(reader.map(move |batch| batch.and_then(&conform).map_err(|error| failed(error.into()))))
    }
}

/// A stored column in a field's type. Fails if that would change a value.
fn widen(column: &ArrayRef, field: &Field) -> Result<ArrayRef, ArrowError> {
    match (column.as_list_opt::<i32>(), column.as_struct_opt(), field.data_type()) {
        (Some(lists), _, DataType::List(item)) => {
            let (offsets, items) = (lists.offsets().clone(), widen(lists.values(), item)?);
            return Ok(Arc::new(ListArray::try_new(item.clone(), offsets, items, lists.nulls().cloned())?));
        }
        // A collection's items may have gained attributes, or changed their order.
        (_, Some(items), DataType::Struct(fields)) => {
            let inner = |field: &Arc<Field>| match items.column_by_name(field.name()) {
                Some(column) => widen(column, field),
                None => Ok(new_null_array(field.data_type(), items.len())),
            };
            let columns = fields.iter().map(inner).collect::<Result<_, _>>()?;
            return Ok(Arc::new(StructArray::try_new(fields.clone(), columns, items.nulls().cloned())?));
        }
        _ => {}
    }
    let integers = column.as_primitive_opt::<Int64Type>().filter(|_| *field.data_type() == DataType::Float64);
    if integers.is_some_and(|integers| integers.iter().flatten().any(|value| value as f64 as i128 != i128::from(value)))
    {
        return Err(ArrowError::CastError(format!(
            "`{}` has an integer that `numeric` cannot hold exactly",
            field.name()
        )));
    }
    cast_exactly(column, field.data_type())
}
