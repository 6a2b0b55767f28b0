//! The columns of `bi/<entity>`, as rules over a stored row.

use arrow::datatypes::{DataType, FieldRef, Schema};
use serde::Deserialize;

use crate::error::Problem;
use crate::exec::judge::{BiColumn, BiTrial, JudgedAttribute};
use crate::model::{Attribute, Bi, Mask, Model, Type};
use crate::rules::{Rule, Scope, quoted_name, string_literal};

/// The columns for a table of the model's rows.
pub(crate) fn bi_columns(model: &Model, table: &Schema, problems: &mut Vec<Problem>) -> Vec<BiColumn> {
    let mut scope = Scope::new().with_time_zone(model.input.time_zone());
    table.fields().iter().for_each(|field| _ = scope.add(None, field.name(), field.data_type().clone()));
    let compile = |attribute: &Attribute| {
        let locate = |problem: Problem| {
            let message = format!("in `bi` of `{}`: {}", attribute.name, problem.message);
            problems.push(model.origin_of(attribute).locate("bi", Problem { message, ..problem }));
        };
        column(model, attribute, attribute.bi.as_ref()?, &scope).map_err(locate).ok()
    };
    model.attributes_in_use().filter_map(compile).collect()
}

/// The columns that can fail: those whose inputs the judge knows, and the rest. A golden record's values may come from
/// several entities, so for a hub only a column with one input can be tried.
pub(super) fn trials(
    model: &Model,
    table: &Schema,
    judged: &[JudgedAttribute],
    columns: Vec<BiColumn>,
) -> (Vec<BiTrial>, Vec<BiColumn>) {
    let place = |field: &FieldRef| judged.iter().position(|attribute| attribute.name == *field.name());
    let (attributes, is_hub) = (Vec::from_iter(table.fields().iter().map_while(place)), model.hub.is_some());
    let is_final = |attribute: &JudgedAttribute| {
        matches!(attribute.mask, None | Some(Mask::None)) && (is_hub || attribute.imputation.is_none())
    };
    let is_known = |column: &BiColumn| {
        let inputs = column.value.columns();
        inputs.iter().all(|input| attributes.get(*input).is_some_and(|at| is_final(&judged[*at])))
            && (inputs.len() == 1 || !inputs.is_empty() && !is_hub)
    };
    let can_fail =
        |(bi, column): &(&Bi, BiColumn)| bi.transform.is_some() || bi.format.is_some() && column.finishes.is_empty();
    let settings = model.attributes_in_use().filter_map(|attribute| attribute.bi.as_ref());
    let (known, late): (Vec<_>, _) =
        settings.zip(columns).filter(can_fail).map(|(_, column)| column).partition(is_known);
    let trials = known.into_iter().map(|column| BiTrial { column, attributes: attributes.clone() });
    (trials.collect(), if is_hub { Vec::new() } else { late })
}

fn column(model: &Model, attribute: &Attribute, bi: &Bi, scope: &Scope) -> Result<BiColumn, Problem> {
    let itself = quoted_name(&attribute.name);
    let mut value = Rule::parse(bi.transform.as_ref().unwrap_or(&itself), scope)?;
    let mut pattern = bi.format.as_deref();
    if let Some(kind) = pattern.and_then(|format| Type::deserialize(serde_json::Value::from(format)).ok()) {
        (value, pattern) = (value.cast_to(&kind.data_type())?, None);
    }
    if value.data_type().is_nested()
        || matches!(value.data_type(), DataType::Null | DataType::Interval(_) | DataType::Duration(_))
    {
        return Err(
            Problem::new("the transform must give text, a number, a boolean, a date or a time").hint("add a cast")
        );
    }
    let name = attribute.bi_name().unwrap_or_default().into();
    let mut column = BiColumn { name, value, finishes: Vec::new() };
    let finish = |column: &mut BiColumn, sql: String| {
        let mut scope = Scope::new().with_time_zone(model.input.time_zone());
        scope.add(None, "value", column.data_type().clone());
        Rule::parse(&sql, &scope).map(|rule| column.finishes.push(rule))
    };
    if let Some(pattern) = pattern {
        let function = match column.data_type() {
            kind if kind.is_temporal() => "date_format",
            kind if kind.is_numeric() => "format_number",
            _ => return Err(Problem::new("`format` is the name of a type, or a pattern for a date or a number")),
        };
        finish(&mut column, format!("{function}(value, {})", string_literal(pattern)))?;
    }
    if let Some(length) = bi.length.filter(|_| *column.data_type() == DataType::Utf8View) {
        finish(&mut column, format!("substring(value, 1, {})", length.min(i32::MAX as usize)))?;
    }
    Ok(column)
}
