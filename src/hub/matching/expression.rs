//! The sides of comparisons that are expressions. To the rules, each is one more field, after the real ones.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, NullArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;

use crate::hub::column::Part;
use crate::hub::plan::Plan;
use crate::rules::Rule;
use crate::text;

/// An expression's values, given a part for each field that it reads. A placeholder is read as null. The value is null
/// where it cannot be evaluated, is empty text, or comes from nothing but nulls.
pub(in crate::hub) fn evaluate(plan: &Plan, rule: &Rule, inputs: &[&Part]) -> ArrayRef {
    let rows = inputs.first().map_or(0, |part| part.array.len());
    let evaluate = || {
        let mut columns = vec![Arc::new(NullArray::new(rows)) as ArrayRef; plan.fields.len()];
        let mut is_empty = BooleanBuffer::new_set(rows);
        for (number, part) in rule.columns().iter().zip(inputs) {
            let field = &plan.fields[*number];
            let lacks = |row| part.array.is_null(row) || field.has_placeholders() && field.is_placeholder(part, row);
            let lacking = BooleanBuffer::collect_bool(rows, lacks);
            is_empty = &is_empty & &lacking;
            columns[*number] = if field.has_placeholders() {
                nullif(&part.array, &BooleanArray::from(lacking))?
            } else {
                part.array.clone()
            };
        }
        let values = text::at_rest(&rule.evaluate(&columns, rows).values)?;
        if let Some(texts) = values.as_string_view_opt() {
            is_empty = &is_empty | &texts.lengths().map(|bytes| bytes == 0).collect();
        }
        nullif(&values, &is_empty.into())
    };
    evaluate().unwrap_or_else(|_| new_null_array(rule.data_type(), rows))
}
