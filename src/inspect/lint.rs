//! What a valid model probably does not mean.

use arrow::array::{Array, AsArray, new_null_array};
use arrow::datatypes::DataType;

use crate::compile::Compiled;
use crate::error::Problem;
use crate::model::Model;

pub(crate) fn lint(model: &Model, compiled: &Compiled) -> Vec<Problem> {
    let judged = &compiled.judge.attributes;
    let kinds = judged.iter().map(|attribute| attribute.data_type()).chain(judged.iter().map(|_| DataType::Utf8View));
    let nulls: Vec<_> = kinds.map(|kind| new_null_array(&kind, 1)).collect();
    let mut problems = super::practice::lint(model);
    for (attribute, compiled) in model.attributes_in_use().zip(judged) {
        let name = &attribute.name;
        let mut warn = |key, message: String, hint: &str| {
            problems.push(model.origin_of(attribute).locate(key, Problem::new(message).hint(hint)))
        };
        if !name.chars().all(|c| c.is_lowercase() || c.is_ascii_digit() || c == '_') {
            warn(
                "name",
                format!("`{name}` is not a plain lower-case name"),
                "other tools will need it quoted; `column` can hold the source's header",
            );
        }
        if compiled.required && attribute.imputation().is_some() {
            warn(
                "impute",
                format!("`{name}` is required, so a null is quarantined before it can be imputed"),
                "keep one of the two",
            );
        }
        if compiled.required && attribute.optional {
            warn(
                "optional",
                format!("`{name}` is required, so every row of a file without its column is quarantined"),
                "keep one of the two",
            );
        }
        if let Some(format) = attribute.format.iter().find(|format| format.contains("yy") && !format.contains("yyy")) {
            warn(
                "format",
                format!("`{format}` puts every year from 2000 to 2099"),
                &format!(
                    "if some are earlier, add a `transform` such as `if({name} > DATE '2050-01-01', add_months({name}, -1200), {name})`"
                ),
            );
        }
        for filter in &compiled.filters {
            let on_nulls = filter.rule.evaluate(&nulls, 1).values;
            if on_nulls.is_null(0)
                || !on_nulls.as_boolean().value(0) && !filter.rule.sql().to_lowercase().contains("null")
            {
                let hint = format!(
                    "to keep them, write `{name} IS NULL OR ...`; to drop them on purpose, `{name} IS NOT NULL AND ...`"
                );
                warn(
                    "filter",
                    format!("the filter `{}` also drops the rows where it reads a null", filter.label),
                    &hint,
                );
            }
        }
    }
    problems
}
