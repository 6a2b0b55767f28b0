//! Filling nulls with a mean, median or mode, which is known only once all of a batch's rows are.
//!
//! The rows that wait for one are *pending*. A journal keeps them as they were, so that a rollback which changes the
//! sample can fill them again.

mod statistic;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{Field, SchemaRef};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub(crate) use statistic::{Ranking, Summing};

use crate::compile::{computed_calendar, imputation};
use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::exec::judge::{Imputation, fill_nulls};
use crate::fill::{for_files, holds_deletes, read_places, without_places};
use crate::lake::{DataFile, FileReader, Imputed, Staging, by_names, row_groups};
use crate::model::Model;
use crate::storage::Store;
use crate::task::Job;
use crate::task::wire::Values;
use crate::text;

/// The value that fills a column's nulls, going by a `sample` of files.
pub(crate) fn filling(
    engine: &Engine,
    store: &Store,
    imputation: &Imputation,
    column: &str,
    sample: &[DataFile],
) -> Result<ArrayRef> {
    let field = Field::new(column, imputation.default.data_type().clone(), true);
    let found = statistic::statistic(engine, store, sample, field, imputation.method)?;
    Ok(found.unwrap_or_else(|| imputation.default.clone()))
}

/// The statistics of one batch, as far as they have been found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fillings {
    /// Only the attributes that take a statistic, and the calendar of one.
    model: Model,
    #[serde(with = "by_names")]
    table: SchemaRef,
    /// Columns of the table, each with its one value.
    values: Vec<(usize, Values)>,
}

impl Fillings {
    pub(crate) fn unknown(model: &Model, table: &SchemaRef) -> Self {
        let attributes: Vec<_> = model.attributes_in_use().filter(|a| a.statistic().is_some()).cloned().collect();
        let calendar = model.calendar.clone().filter(|calendar| attributes.iter().any(|a| a.name == calendar.key));
        let (entity, input) = (model.entity.clone(), model.input.clone());
        let model = Model { entity, input, calendar, attributes, ..Model::default() };
        Self { model, table: table.clone(), values: Vec::new() }
    }

    /// The columns of the table whose statistic is not known.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = usize> {
        let columns = self.model.attributes.iter().filter_map(|attribute| self.table.index_of(&attribute.name).ok());
        columns.filter(|column| self.values.iter().all(|(known, _)| known != column))
    }

    /// Finds what the `pending` rows still wait for, over them and some `others`. Returns them with their nulls filled.
    pub(crate) fn impute(
        &mut self,
        engine: &Engine,
        staging: &Staging,
        pending: &[DataFile],
        others: &[DataFile],
    ) -> Result<Vec<DataFile>> {
        if pending.is_empty() {
            return Ok(Vec::new());
        }
        let (store, sample) = (staging.store(), [others, pending].concat());
        let null_counts = row_groups(store, pending, |group| {
            Ok(Vec::from_iter(group.metadata.columns().iter().map(|chunk| chunk.statistics()?.null_count_opt())))
        })?;
        let has_nulls = |column: &usize| null_counts.iter().any(|counts| counts[*column] != Some(0));
        for column in self.awaited().filter(has_nulls).collect::<Vec<_>>() {
            let name = self.table.field(column).name();
            let Some(attribute) = self.model.attribute(name) else { continue };
            let rule = imputation(&self.model, attribute).map_err(Problem::invalid)?;
            self.values.push((column, Values(filling(engine, store, &rule, name, &sample)?)));
        }
        Ok(for_files(store, &Imputing { fillings: self.clone(), staging: staging.clone() }, pending)?.concat())
    }

    /// Fills the nulls of the table's columns, with what is known.
    pub(crate) fn apply(&self, columns: &mut [ArrayRef]) -> Result<()> {
        for (index, Values(filling)) in &self.values {
            let column = &mut columns[*index];
            let Some(nulls) = column.nulls().map(|nulls| !nulls.inner()) else { continue };
            if column.as_string_view_opt().is_some() {
                *column = Arc::new(text::dictionary(column)?);
            }
            *column = fill_nulls(column, &nulls, filling)?;
        }
        if let Some(calendar) = computed_calendar(&self.model, |_| false) {
            let key = &columns[self.table.index_of(&self.model.attributes[calendar.attribute].name)?];
            for (field, column) in calendar.fields().zip(calendar.columns(key)) {
                columns[self.table.index_of(field.name())?] = column;
            }
        }
        Ok(())
    }

    /// What a journal keeps, if any rows were pending.
    pub(crate) fn record(self, pending: Vec<DataFile>) -> Option<Imputed> {
        (!pending.is_empty()).then_some(Imputed { model: self.model, pending })
    }
}

/// A journal's `rows`, with those that were pending filled afresh. Some `others` count towards the statistics too.
pub(crate) fn impute_again(
    engine: &Engine,
    staging: &Staging,
    table: &SchemaRef,
    Imputed { model, pending }: &Imputed,
    rows: &[DataFile],
    others: &[DataFile],
) -> Result<Vec<DataFile>> {
    let filled = read_places(staging.store(), pending)?.into_iter().collect();
    let complete = without_places(staging, table, rows, &filled)?;
    let sample: Vec<_> = complete.iter().filter(|file| !holds_deletes(file)).chain(others).cloned().collect();
    Ok([Fillings::unknown(model, table).impute(engine, staging, pending, &sample)?, complete].concat())
}

/// Writes pending rows again, with their nulls filled.
#[derive(Serialize, Deserialize)]
pub(crate) struct Imputing {
    fillings: Fillings,
    staging: Staging,
}

impl Job for Imputing {
    type Share = Vec<DataFile>;
    type Output = Vec<DataFile>;

    fn run(&self, pending: Vec<DataFile>) -> Result<Vec<DataFile>> {
        let table = &self.fillings.table;
        let fill_file = |file: &DataFile| {
            let mut writer = self.staging.writer(table.clone());
            for batch in FileReader::open(self.staging.store(), file)?.read(table)? {
                let mut columns = batch?.columns().to_vec();
                self.fillings.apply(&mut columns)?;
                writer.write(&columns, None)?;
            }
            writer.finish()
        };
        Ok(pending.par_iter().map(fill_file).collect::<Result<Vec<_>>>()?.concat())
    }
}
