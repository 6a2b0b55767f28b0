//! Entries as records again, for the row stages.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::REASON;
use crate::compile::Compiled;
use crate::error::Result;
use crate::input::{DATE_CELLS, Delivery, FAULT, RECORD};
use crate::text;

/// The columns of entries once they are records again.
pub(crate) fn record_schema(compiled: &Compiled) -> SchemaRef {
    let schema = Delivery::schema_of(compiled.wanted.columns().map(|name| (name, DataType::Utf8View)));
    // An entry from a typed source has its dates in ISO 8601, whatever the model's `format`.
    let marked = |field: &Arc<Field>| Field::clone(field).with_metadata([(DATE_CELLS.into(), String::new())].into());
    Arc::new(Schema::new(schema.fields().iter().map(marked).collect::<Vec<_>>()))
}

/// Entries as a delivery's records. One that would not split stays so until somebody gives it a value.
pub(crate) fn as_records(entries: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let rows = entries.num_rows();
    let stored =
        |name: &str| entries.column_by_name(name).cloned().unwrap_or_else(|| new_null_array(&DataType::Utf8View, rows));
    let values: Vec<_> = schema.fields()[..schema.index_of(RECORD)?].iter().map(|field| stored(field.name())).collect();
    let is_unsplit = |row: &usize| entries[RECORD].is_valid(*row) && values.iter().all(|column| column.is_null(*row));
    let of_unsplit = |name: &str| -> ArrayRef {
        Arc::new(text::sparse(
            rows,
            (0..rows).filter(is_unsplit).map(|row| (row, entries[name].as_string_view().value(row))),
        ))
    };
    let column = |field: &Arc<Field>| match field.name().as_str() {
        RECORD => of_unsplit(RECORD),
        FAULT => of_unsplit(REASON),
        name => stored(name),
    };
    Ok(RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect())?)
}
