//! Imputation that needs more than the row: pending rows, and the stand-in for a missing parent.

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Request;
use super::statistic::statistic;
use crate::compile::{Compiled, imputation};
use crate::error::Result;
use crate::exec::Nesting;
use crate::exec::judge::{Imputation, fill_nulls};
use crate::fill::for_files;
use crate::lake::{Area, DataFile, Staging, row_groups};
use crate::model::{Impute, Model};
use crate::task::Job;
use crate::task::wire::Values;
use crate::text;

impl Request<'_> {
    /// Fills the pending rows with statistics of all the accepted ones, and returns their new files.
    pub(super) fn impute(&self, complete: &[DataFile], pending: &[DataFile]) -> Result<Vec<DataFile>> {
        if pending.is_empty() {
            return Ok(Vec::new());
        }
        let (store, schema, judge) = (self.staging.store(), &self.compiled.table, &self.compiled.judge);
        let all = [complete, pending].concat();
        let null_counts = row_groups(store, pending, |group| {
            Ok(group
                .metadata
                .columns()
                .iter()
                .map(|chunk| chunk.statistics().and_then(|s| s.null_count_opt()))
                .collect::<Vec<_>>())
        })?;
        let mut fillings = Vec::new();
        for attribute in &judge.attributes {
            let Ok(index) = schema.index_of(&attribute.name) else { continue };
            let awaited = attribute.imputation.as_ref().filter(|imputation| imputation.method != Impute::Default);
            if let Some(imputation) = awaited.filter(|_| null_counts.iter().any(|nulls| nulls[index] != Some(0))) {
                fillings.push((index, Values(self.filling(imputation, &attribute.name, &all)?)));
            }
        }
        let imputing = Imputing { compiled: self.compiled.clone(), staging: self.staging.clone(), fillings };
        Ok(for_files(store, &imputing, pending)?.concat())
    }

    /// The value that fills a column's nulls, going by some files.
    fn filling(&self, imputation: &Imputation, column: &str, files: &[DataFile]) -> Result<ArrayRef> {
        let field = arrow::datatypes::Field::new(column, imputation.default.data_type().clone(), true);
        let found = statistic(self.engine, self.staging.store(), files, field, imputation.method)?;
        Ok(found.unwrap_or_else(|| imputation.default.clone()))
    }

    /// What an orphan gets for each nested column: what the parent's own rules would put in place of a null.
    pub(super) fn stand_in(&self, nesting: &Nesting) -> Result<Vec<ArrayRef>> {
        let files = self.snapshot.files(&Area::Data.table(&nesting.entity));
        let value = |field: &arrow::datatypes::FieldRef| match self.parents_rule(&nesting.entity, field.name())? {
            Some(rule) if rule.default.data_type() == field.data_type() => self.filling(&rule, field.name(), files),
            _ => Ok(new_null_array(field.data_type(), 1)),
        };
        nesting.parent_columns.fields()[nesting.child_keys.len()..].iter().map(value).collect()
    }

    /// The rule for a column of an entity, which may itself have been nested from further up.
    fn parents_rule(&self, entity: &str, column: &str) -> Result<Option<Imputation>> {
        let model: Model = self.snapshot.model(entity)?.unwrap_or_default();
        if let Some(attribute) = model.attribute(column) {
            return Ok(imputation(&model, attribute).ok());
        }
        for parent in &model.parents {
            let Some(inherited) = column.strip_prefix(parent.prefix()).and_then(|rest| rest.strip_prefix('_')) else {
                continue;
            };
            if let Some(rule) = self.parents_rule(&parent.entity, inherited)? {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }
}

/// Writes pending rows again, with their nulls filled.
#[derive(Serialize, Deserialize)]
pub(crate) struct Imputing {
    compiled: Compiled,
    staging: Staging,
    /// The table's columns, each with its one value.
    fillings: Vec<(usize, Values)>,
}

impl Job for Imputing {
    type Share = Vec<DataFile>;
    type Output = Vec<DataFile>;

    fn run(&self, pending: Vec<DataFile>) -> Result<Vec<DataFile>> {
        let (store, schema, judge) = (self.staging.store(), &self.compiled.table, &self.compiled.judge);
        let fill_file = |file: &DataFile| {
            let mut writer = self.staging.writer(schema.clone());
            for batch in crate::lake::FileReader::open(store, file)?.read(schema)? {
                let mut columns = batch?.columns().to_vec();
                for (index, Values(filling)) in &self.fillings {
                    let Some(nulls) = columns[*index].nulls().map(|nulls| !nulls.inner()) else { continue };
                    let is_text = columns[*index].as_string_view_opt().is_some();
                    let column = if is_text {
                        std::sync::Arc::new(text::dictionary(&columns[*index])?)
                    } else {
                        columns[*index].clone()
                    };
                    columns[*index] = fill_nulls(&column, &nulls, filling)?;
                    let is_key = |attribute: usize| judge.attributes[attribute].name == *schema.field(*index).name();
                    for calendar in judge.calendar.iter().filter(|calendar| is_key(calendar.attribute)) {
                        for (field, column) in calendar.fields().zip(calendar.columns(&columns[*index])) {
                            columns[schema.index_of(field.name())?] = column;
                        }
                    }
                }
                writer.write(&columns, None)?;
            }
            writer.finish()
        };
        Ok(pending.par_iter().map(fill_file).collect::<Result<Vec<_>>>()?.concat())
    }
}
