//! A page of rows, in the forms that templates take.

use std::time::Duration;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::api::Sluicebox;
use crate::error::Result;
use crate::exec::sealed::SEALED;
use crate::rules::quoted_name;

/// No view waits longer than this for one of its own queries.
const PATIENCE: Duration = Duration::from_secs(600);

/// Rows as the text of their values. Columns may share a name.
#[derive(Serialize)]
pub(crate) struct Grid {
    columns: Vec<Column>,
    rows: Vec<Vec<Option<String>>>,
}

#[derive(Serialize)]
struct Column {
    name: String,
    is_number: bool,
}

impl Grid {
    pub(crate) fn of(rows: &RecordBatch) -> Result<Self> {
        let fields = rows.schema_ref().fields().iter();
        let columns =
            fields.map(|field| Column { name: field.name().clone(), is_number: field.data_type().is_numeric() });
        let row = |row| rows.columns().iter().map(|column| text(column, row)).collect();
        Ok(Self { columns: columns.collect(), rows: (0..rows.num_rows()).map(row).collect::<Result<_>>()? })
    }
}

fn text(column: &dyn Array, row: usize) -> Result<Option<String>> {
    if *column.data_type() == DataType::Null || column.is_null(row) {
        return Ok(None);
    }
    Ok(Some(ArrayFormatter::try_new(column, &FormatOptions::new())?.value(row).try_to_string()?))
}

/// Each row by its columns' names, without any sealed text. Integers and doubles stay numbers, and lists of
/// integers lists; all else becomes text.
pub(crate) fn records(rows: &RecordBatch) -> Result<Vec<Map<String, Value>>> {
    let columns = || rows.schema_ref().fields().iter().zip(rows.columns()).filter(|(field, _)| field.name() != SEALED);
    let record = |row| columns().map(|(field, column)| Ok((field.name().clone(), value(column, row)?))).collect();
    (0..rows.num_rows()).map(record).collect()
}

fn value(column: &dyn Array, row: usize) -> Result<Value> {
    Ok(match column.data_type() {
        _ if column.is_null(row) => Value::Null,
        DataType::Int64 => column.as_primitive::<Int64Type>().value(row).into(),
        DataType::Float64 if column.as_primitive::<Float64Type>().value(row).is_finite() => {
            column.as_primitive::<Float64Type>().value(row).into()
        }
        DataType::List(item) if *item.data_type() == DataType::Int64 => {
            column.as_list::<i32>().value(row).as_primitive::<Int64Type>().iter().collect()
        }
        _ => text(column, row)?.into(),
    })
}

/// The answer to one of a view's own queries. Only numbers and [`table`]s may be written into it.
pub(crate) fn select(sluicebox: &mut Sluicebox, sql: &str) -> Result<Vec<Map<String, Value>>> {
    records(&sluicebox.first_rows(sql, None, usize::MAX, PATIENCE)?)
}

/// A table's name in a query, whatever characters it has.
pub(crate) fn table(area: &'static str, name: &str) -> String {
    format!("{area}.{}", quoted_name(name))
}
