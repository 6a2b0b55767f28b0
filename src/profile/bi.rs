//! `bi/<entity>`: each file of the entity's rows has its own files there, which come and go with it.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::{Subject, digest, made_from, noting};
use crate::compile::bi_columns;
use crate::error::{Error, Problem, Result};
use crate::exec::judge::BiColumn;
use crate::fill::for_files;
use crate::lake::{Area, Changes, DELIVERY_ID, DataFile, ROW, RowGroup, Staging, by_names, row_groups};
use crate::model::Model;
use crate::rules::clock;
use crate::task::Job;
use crate::text;

pub(super) fn update(subject: &Subject<'_>) -> Result<Changes> {
    let model = subject.model;
    let shown: Vec<_> = model.attributes_in_use().filter_map(|a| Some((&a.name, a.bi.as_ref()?))).collect();
    let Some(table) = subject.rows_in(&subject.after).filter(|_| !shown.is_empty()) else {
        return Ok(subject.emptied(Area::Bi));
    };
    let view = View::of_table(model, &table.schema)?;
    let settings = serde_json::json!([shown, model.input.time_zone]).to_string();
    let wanted: HashSet<u64> = table.files.iter().map(|file| digest(&settings, [file])).collect();
    let is_current = |file: &&DataFile| made_from(file).is_some_and(|source| wanted.contains(&source));
    let (current, stale): (Vec<_>, Vec<_>) = subject.files(Area::Bi).iter().partition(is_current);
    let done: HashSet<u64> = current.into_iter().filter_map(made_from).collect();

    let undone: Vec<_> =
        table.files.iter().filter(|file| !done.contains(&digest(&settings, [*file]))).cloned().collect();
    let (staging, source) = (subject.staging.clone(), table.schema.clone());
    let deriving = Deriving { staging, model: model.clone(), source, settings, now: clock::now() };
    let made = for_files(subject.staging.store(), &deriving, &undone)?;
    let mut changes = Changes::default();
    changes.table(Area::Bi.table(&model.entity), &view.schema).remove(stale).add(made.concat());
    Ok(changes)
}

/// Writes the analysts' files for some of a table's.
#[derive(Serialize, Deserialize)]
pub(crate) struct Deriving {
    staging: Staging,
    model: Model,
    #[serde(with = "by_names")]
    source: SchemaRef,
    settings: String,
    now: i64,
}

impl Job for Deriving {
    type Share = Vec<DataFile>;
    type Output = Vec<DataFile>;

    fn run(&self, files: Vec<DataFile>) -> Result<Vec<DataFile>> {
        let view = clock::stopped_at(self.now, || View::of_table(&self.model, &self.source))?;
        let staging = self.staging.writing_behind();
        let made = row_groups(staging.store(), &files, |group| {
            let mut writer = staging.writer(view.schema.clone());
            view.of(&group, |columns| writer.write(columns, None))?;
            let source = digest(&self.settings, [&files[group.file()]]);
            Ok(writer.finish()?.into_iter().map(noting(source)).collect::<Vec<_>>())
        });
        staging.catch_up()?;
        Ok(made?.concat())
    }
}

struct View<'a> {
    source: &'a SchemaRef,
    schema: SchemaRef,
    columns: Vec<BiColumn>,
}

impl<'a> View<'a> {
    fn of_table(model: &Model, source: &'a SchemaRef) -> Result<Self> {
        let mut problems = Vec::new();
        let columns = bi_columns(model, source, &mut problems);
        if !problems.is_empty() {
            return Err(Error::Invalid(problems));
        }
        let fields = columns.iter().map(|column| Field::new(&column.name, column.data_type().clone(), true));
        Ok(Self { schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), source, columns })
    }

    /// Gives `write` the analysts' columns for each run of a row group's rows.
    fn of(&self, group: &RowGroup<'_>, mut write: impl FnMut(&[ArrayRef]) -> Result<()>) -> Result<()> {
        let mut read: Vec<usize> = self.columns.iter().flat_map(|column| column.value.columns()).copied().collect();
        read.sort_unstable();
        read.dedup();
        let mut first = 0;
        for batch in group.reader.clone().read(&Arc::new(self.source.project(&read)?))? {
            let batch = batch?;
            let rows = batch.num_rows();
            let mut inputs = vec![new_null_array(&DataType::Null, rows); self.source.fields().len()];
            read.iter().zip(batch.columns()).for_each(|(at, column)| inputs[*at] = column.clone());
            let evaluate = |column: &BiColumn| {
                let result = column.evaluate(&inputs, rows);
                let Some(error) = result.errors.first() else { return Ok(result.values) };
                let place = self.place(group, first + error.row)?;
                let problem = Problem::new(format!("the BI column `{}` fails{place}: {}", column.name, error.message));
                Err(problem.hint("make its `transform` allow for such rows, or reject them with `validate`").refused())
            };
            write(&self.columns.iter().map(evaluate).collect::<Result<Vec<_>>>()?)?;
            first += rows;
        }
        Ok(())
    }

    /// Where a row came from, as words for a message. A golden record has no one place.
    fn place(&self, group: &RowGroup<'_>, row: usize) -> Result<String> {
        let Ok(lineage) = crate::fill::columns(self.source, [ROW, DELIVERY_ID]) else { return Ok(String::new()) };
        let words = |batch: RecordBatch| {
            let [record, delivery] = [0, 1].map(|at| text::shown(batch.column(at), row));
            format!(" for record {record} of delivery {delivery}")
        };
        Ok(group.reader.clone().whole().read(&lineage)?.next().transpose()?.map(words).unwrap_or_default())
    }
}
