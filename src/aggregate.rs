//! The query verbs: a query's rows become a table, or fail a check.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::error::{Problem, Result, quoted_list};
use crate::exact::cast_exactly;
use crate::lake::{
    Area, BatchRecord, Changes, CheckRecord, DataFile, Journal, Lake, Staging, by_names, lineage_fields,
};
use crate::model::{Fill, Type};
use crate::task::Sink;
use crate::timeline;

/// How many of a failed check's rows are shown, and how much of each value.
const EXAMPLES: usize = 3;
const EXAMPLE_CHARACTERS: usize = 40;

/// The columns of the table that a query fills: its own in the lake's types, and then the aggregate's lineage.
pub(crate) fn table_schema(query: &Schema) -> Result<SchemaRef, Problem> {
    let lineage = lineage_fields();
    let column = |field: &Arc<Field>| {
        let name = field.name();
        let is_lineage = lineage.iter().any(|own| own.name() == name);
        Field::new(
            if is_lineage { format!("_input{name}") } else { name.clone() },
            stored_type(field.data_type()),
            true,
        )
    };
    let fields: Vec<_> = query.fields().iter().map(column).chain(lineage.clone()).collect();
    let mut names = HashSet::new();
    match fields.iter().find(|field| !names.insert(field.name().to_lowercase())) {
        Some(twin) => {
            Err(Problem::new(format!("the query has two columns named `{}`", twin.name())).hint("rename one with `AS`"))
        }
        None => Ok(Schema::new(fields).into()),
    }
}

fn stored_type(found: &DataType) -> DataType {
    match found {
        DataType::Null | DataType::Utf8 | DataType::LargeUtf8 => Type::Character.data_type(),
        DataType::Dictionary(_, values) => stored_type(values),
        DataType::Timestamp(..) => Type::Timestamp.data_type(),
        DataType::List(item) => DataType::new_list(stored_type(item.data_type()), true),
        other if other.is_integer() => Type::Integer.data_type(),
        other if other.is_floating() => Type::Numeric.data_type(),
        other => other.clone(),
    }
}

/// An aggregate's `key` as its table spells it, or else all the query's columns.
pub(crate) fn identifier(key: &[String], table: &Schema) -> Result<Vec<String>, Problem> {
    let own = &table.fields()[..table.fields().len() - lineage_fields().len()];
    let names = || own.iter().map(|field| field.name());
    let find = |wanted: &String| {
        let unknown = || Problem::new(format!("the query has no column `{wanted}`")).suggest(wanted, names());
        names().find(|name| name.eq_ignore_ascii_case(wanted)).cloned().ok_or_else(unknown)
    };
    if key.is_empty() { Ok(names().cloned().collect()) } else { key.iter().map(find).collect() }
}

/// Puts the files of a query's rows into the table of `batch`, whose one delivery they are.
pub(crate) fn fill(
    (schema, rows): (&SchemaRef, Vec<DataFile>),
    key: &[String],
    batch: &mut BatchRecord,
    (lake, engine, staging): (&Lake, &Engine, &Staging),
) -> Result<Changes> {
    let (entity, delivery, mode) = (&batch.entity, &batch.deliveries[0], batch.fill.unwrap_or(Fill::Replace));
    let stored = lake.snapshot().table(&Area::Data.table(entity));
    if mode != Fill::Replace && stored.is_some_and(|table| table.schema != *schema) {
        let problem = Problem::new(format!("the query's columns are no longer those of `{entity}`"));
        return Err(problem.hint("run it once with `fill: replace`, or give the aggregate a new name").refused());
    }
    let journal = Journal {
        mode,
        table: schema.clone(),
        identifier: identifier(key, schema).map_err(Problem::refused)?,
        deliveries: vec![delivery.id],
        rows,
        is_distinct: key.is_empty() && mode != Fill::Insert,
        replaces: Some((delivery.id, delivery.replaces.clone()))
            .filter(|(_, old)| !old.is_empty())
            .into_iter()
            .collect(),
        ..Journal::empty()
    };
    let changes = timeline::add(journal, entity, (lake, engine, staging), &mut batch.counts.rows)?;
    match batch.counts.rows.superseded {
        repeats if repeats > 0 && !key.is_empty() => {
            let problem = Problem::new(format!("{repeats} of the query's rows repeat the key {}", quoted_list(key)));
            Err(problem.hint("group by the key, or add the other grouping columns to it").refused())
        }
        _ => Ok(changes),
    }
}

/// Writes a query's rows, as the one delivery of `batch`.
pub(crate) fn write(
    (engine, session, query): (&Engine, &SessionContext, LogicalPlan),
    schema: &SchemaRef,
    batch: &mut BatchRecord,
    staging: &Staging,
) -> Result<Vec<DataFile>> {
    let aggregating =
        Aggregating { staging: staging.clone(), schema: schema.clone(), delivery: batch.deliveries[0].id };
    let files = engine.pour(session, query, &aggregating)?.concat();
    let (totals, count) = (&mut batch.counts.rows, files.iter().map(|file| file.rows).sum());
    (totals.read, totals.accepted, batch.deliveries[0].records) = (count, count, count);
    Ok(files)
}

/// Writes a query's rows with their lineage, numbered in order.
#[derive(Serialize, Deserialize)]
pub(crate) struct Aggregating {
    staging: Staging,
    #[serde(with = "by_names")]
    schema: SchemaRef,
    delivery: u64,
}

impl Sink for Aggregating {
    const IS_WHOLE: bool = true;
    type Output = Vec<DataFile>;

    fn take(&self, rows: &mut dyn Iterator<Item = Result<RecordBatch>>) -> Result<Vec<DataFile>> {
        let (mut writer, mut count) = (self.staging.writer(self.schema.clone()), 0);
        for rows in rows {
            let rows = rows?;
            let cast = |(column, field): (&ArrayRef, &Arc<Field>)| cast_exactly(column, field.data_type());
            let mut columns =
                rows.columns().iter().zip(self.schema.fields()).map(cast).collect::<Result<Vec<_>, _>>()?;
            let (len, ids) = (rows.num_rows(), [self.staging.batch_id(), self.delivery]);
            columns.extend(ids.map(|id| Arc::new(Int64Array::from_value(id as i64, len)) as ArrayRef));
            columns.push(Arc::new(Int64Array::from_iter_values(count + 1..=count + len as i64)));
            writer.write(&columns, None)?;
            count += len as i64;
        }
        writer.finish()
    }
}

/// Records how many rows a check's query returns, and fails if there are any.
pub(crate) fn check(rows: impl Iterator<Item = Result<RecordBatch>>, batch: &mut BatchRecord) -> Result<()> {
    let (mut count, mut examples) = (0, Vec::new());
    for rows in rows {
        let rows = rows?;
        count += rows.num_rows() as u64;
        for row in 0..rows.num_rows().min(EXAMPLES - examples.len()) {
            examples.push(describe(&rows, row)?);
        }
    }
    let detail = match count {
        0 => "the query returned no row".into(),
        1 => format!("the query returned a row: {}", examples.concat()),
        _ => format!("the query returned {count} rows, such as {}", examples.join(", ")),
    };
    let failure = (count > 0).then(|| Problem::new(&detail).refused());
    batch.checks.push(CheckRecord {
        name: batch.step.clone(),
        delivery: None,
        passed: count == 0,
        rows: count,
        detail,
    });
    failure.map_or(Ok(()), Err)
}

/// A row's first few values, and its lineage.
fn describe(rows: &RecordBatch, row: usize) -> Result<String> {
    let (options, lineage, mut values) = (FormatOptions::new().with_null("NULL"), lineage_fields(), Vec::new());
    for (place, (field, column)) in rows.schema_ref().fields().iter().zip(rows.columns()).enumerate() {
        if place < 6 || lineage.iter().any(|own| own.name() == field.name()) {
            let value = ArrayFormatter::try_new(column, &options)?.value(row).try_to_string()?;
            values.push(format!("{}: {}", field.name(), value.chars().take(EXAMPLE_CHARACTERS).collect::<String>()));
        }
    }
    Ok(format!("({})", values.join(", ")))
}
