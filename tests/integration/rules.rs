//! Rules and queries through the library's interface.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType;
use chrono_tz::Tz;
use datafusion::dataframe::DataFrame;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use sluicebox::rules::{Evaluated, Rule, Scope, function_reference, plan_query, session};

/// One row's result as a cast to string spells it: an error, a null or a text.
pub(crate) type Cell = Result<Option<String>, String>;

pub(crate) fn scope_of(batch: &RecordBatch, zone: Tz) -> Scope {
    let mut scope = Scope::new().with_time_zone(zone);
    for field in batch.schema().fields() {
        scope.add(None, field.name(), field.data_type().clone());
    }
    scope
}

pub(crate) fn cells(rule: &Rule, columns: &[ArrayRef], rows: usize) -> Vec<Cell> {
    let Evaluated { values, errors } = rule.clone().cast_to(&DataType::Utf8View).unwrap().evaluate(columns, rows);
    let values = cast(&values, &DataType::Utf8View).unwrap();
    let mut cells: Vec<Cell> = values.as_string_view().iter().map(|text| Ok(text.map(str::to_owned))).collect();
    for error in errors {
        assert_eq!(std::mem::replace(&mut cells[error.row], Err(error.message)), Ok(None));
    }
    cells
}

pub(crate) fn context(zone: Tz) -> SessionContext {
    let config = SessionConfig::new().set_str("datafusion.execution.time_zone", zone.name());
    SessionContext::new_with_state(session(SessionStateBuilder::new().with_config(config)).build())
}

pub(crate) async fn query(context: &SessionContext, sql: &str) -> Result<RecordBatch, String> {
    let plan = plan_query(&context.state(), sql).await.map_err(|error| error.message)?;
    let schema = Arc::clone(plan.schema().inner());
    let batches = DataFrame::new(context.state(), plan).collect().await.map_err(|error| error.to_string())?;
    Ok(concat_batches(&batches.first().map_or(schema, RecordBatch::schema), &batches).unwrap())
}

/// A result's rows, with each value as a cast to string spells it.
pub(crate) fn rows(batch: &RecordBatch, zone: Tz) -> Vec<Vec<Option<String>>> {
    let spell = |column: &ArrayRef| {
        let mut scope = Scope::new().with_time_zone(zone);
        scope.add(None, "value", column.data_type().clone());
        cells(&Rule::parse("value", &scope).unwrap(), std::slice::from_ref(column), column.len())
    };
    let columns: Vec<_> = batch.columns().iter().map(spell).collect();
    (0..batch.num_rows()).map(|row| columns.iter().map(|column| column[row].clone().unwrap()).collect()).collect()
}

/// Whether two spellings are the same, or are doubles that differ only as two maths libraries may.
pub(crate) fn same_double(left: &str, right: &str) -> bool {
    let near = |(a, b): (f64, f64)| a != 0.0 && (a - b).abs() <= a.abs() * 4.0 * f64::EPSILON;
    left == right || left.parse().ok().zip(right.parse().ok()).is_some_and(near)
}

pub(crate) fn listed_functions() -> Vec<String> {
    function_reference().lines().filter_map(|line| Some(line.split_once('(')?.0.to_owned())).collect()
}
