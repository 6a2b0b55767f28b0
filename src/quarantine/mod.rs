//! Quarantine entries: opening them, and closing them.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::error::Result;
pub(crate) use crate::exec::entries::{QUARANTINE_ID, Rejection, SOURCE, entries, schema};
pub(crate) use crate::exec::sealed::unseal;
use crate::lake::{DataFile, FileReader, Staging};

/// Why an entry is no longer open.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Resolution {
    /// A newer row or delete came for the same key.
    Superseded,
}

/// The columns of `resolved.<entity>`, given those of its quarantine.
pub(crate) fn resolved_schema(open: &Schema) -> SchemaRef {
    let closing =
        [Field::new("_resolution", DataType::Utf8View, true), Field::new("_resolved_batch_id", DataType::Int64, true)];
    Arc::new(Schema::new(open.fields().iter().cloned().chain(closing.map(Arc::new)).collect::<Vec<_>>()))
}

/// The columns of open entries, as rows of `resolved.<entity>`.
pub(crate) fn resolve(open: &[ArrayRef], resolution: Resolution, batch_id: u64) -> Vec<ArrayRef> {
    let rows = open.first().map_or(0, |column| column.len());
    let name = match resolution {
        Resolution::Superseded => "SUPERSEDED",
    };
    let mut columns = open.to_vec();
    columns.push(Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(name, rows))));
    columns.push(Arc::new(arrow::array::Int64Array::from_value(batch_id as i64, rows)));
    columns
}

/// Writes every entry of a file of open ones as closed.
pub(crate) fn close_file(
    staging: &Staging,
    file: &DataFile,
    open: &SchemaRef,
    resolution: Resolution,
) -> Result<Vec<DataFile>> {
    let mut closed = staging.writer(resolved_schema(open));
    for entries in FileReader::open(staging.store(), file)?.read(open)? {
        closed.write(&resolve(entries?.columns(), resolution, staging.batch_id()), None)?;
    }
    closed.finish()
}
