//! The columns of `bi/<entity>`, as rules over a stored row.

use arrow::datatypes::{DataType, Schema};
use serde::Deserialize;

use crate::error::Problem;
use crate::model::{Attribute, Bi, Model, Type};
use crate::rules::{Rule, Scope};

/// One column for analysts.
#[derive(Debug)]
pub(crate) struct BiColumn {
    pub name: String,
    /// Reads the table's columns.
    pub value: Rule,
    /// Each reads one column: the result of the rule before it.
    pub finishes: Vec<Rule>,
}

impl BiColumn {
    pub(crate) fn data_type(&self) -> &DataType {
        self.finishes.last().unwrap_or(&self.value).data_type()
    }
}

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

fn column(model: &Model, attribute: &Attribute, bi: &Bi, scope: &Scope) -> Result<BiColumn, Problem> {
    let itself = format!("`{}`", attribute.name.replace('`', "``"));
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
        let literal = pattern.replace('\\', "\\\\").replace('\'', "\\'");
        finish(&mut column, format!("{function}(value, '{literal}')"))?;
    }
    if let Some(length) = bi.length.filter(|_| *column.data_type() == DataType::Utf8View) {
        finish(&mut column, format!("substring(value, 1, {})", length.min(i32::MAX as usize)))?;
    }
    Ok(column)
}
