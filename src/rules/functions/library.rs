//! Runs a DataFusion function as a kernel. Such a function fails a whole batch, so a failure is bisected.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::{cast, concat, nullif};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF};

use crate::rules::batch::{Batch, Computed};
use crate::rules::call::Call;
use crate::rules::node::Bound;
use crate::rules::types::canonical;

struct Library {
    name: &'static str,
    function: Arc<ScalarUDF>,
    parameters: Vec<FieldRef>,
    result: FieldRef,
    options: Arc<ConfigOptions>,
}

pub(super) fn bind(call: Call, function: Arc<ScalarUDF>) -> Bound {
    let given = call.arguments.iter().map(|argument| Arc::new(Field::new("", argument.data_type().clone(), true)));
    let parameters = fields_with_udf(&given.collect::<Vec<_>>(), function.as_ref()).map_err(|_| call.mismatch())?;
    let scalar_arguments = &vec![None; parameters.len()];
    let result = function.return_field_from_args(ReturnFieldArgs { arg_fields: &parameters, scalar_arguments })?;
    let data_type = canonical(result.data_type()).ok_or_else(|| call.mismatch())?;
    let library = Library { name: call.name, function, parameters, result, options: Arc::default() };
    call.returns(data_type, move |batch| library.run(batch))
}

impl Library {
    fn run(&self, batch: &Batch) -> Computed {
        let arguments =
            batch.arguments.iter().zip(&self.parameters).map(|(values, field)| cast(values, field.data_type()));
        let mut pieces = Vec::new();
        self.bisect(batch, &arguments.collect::<Result<Vec<_>, _>>()?, 0..batch.rows, &mut pieces);
        let values = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        match &batch.live {
            Some(live) => nullif(&values, &(!live.inner()).into()),
            None => Ok(values),
        }
    }

    fn bisect(&self, batch: &Batch, arguments: &[ArrayRef], rows: std::ops::Range<usize>, pieces: &mut Vec<ArrayRef>) {
        if !rows.clone().any(|row| batch.is_live(row)) {
            return pieces.push(new_null_array(batch.output, rows.len()));
        }
        match self.invoke(arguments, &rows, batch.output) {
            Ok(values) => pieces.push(values),
            Err(_) if rows.len() == 1 => {
                // The library's own message may quote the value.
                batch.report(rows.start, format!("`{}` cannot take this value", self.name).into());
                pieces.push(new_null_array(batch.output, 1));
            }
            Err(_) => {
                let middle = rows.start + rows.len() / 2;
                self.bisect(batch, arguments, rows.start..middle, pieces);
                self.bisect(batch, arguments, middle..rows.end, pieces);
            }
        }
    }

    fn invoke(&self, arguments: &[ArrayRef], rows: &std::ops::Range<usize>, output: &DataType) -> Result<ArrayRef> {
        let args = arguments.iter().map(|values| match values.len() {
            1 => ScalarValue::try_from_array(values, 0).map(ColumnarValue::Scalar),
            _ => Ok(ColumnarValue::Array(values.slice(rows.start, rows.len()))),
        });
        let values = self.function.invoke_with_args(ScalarFunctionArgs {
            args: args.collect::<Result<_>>()?,
            arg_fields: self.parameters.clone(),
            number_rows: rows.len(),
            return_field: Arc::clone(&self.result),
            config_options: Arc::clone(&self.options),
        })?;
        Ok(cast(&values.into_array(rows.len())?, output)?)
    }
}
