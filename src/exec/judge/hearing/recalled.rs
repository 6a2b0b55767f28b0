//! Stored values standing in for the columns that a delivery lacks.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::DataType;

use super::{Hearing, valid};
use crate::error::Result;
use crate::exec::judge::{Judge, JudgedAttribute};
use crate::exec::recall::STORED;
use crate::rules::Rule;
use crate::text;

/// What [`Recall`](crate::exec::Recall) has added to some records, by attribute.
pub(super) fn among<'a>(judge: &Judge, records: &'a RecordBatch) -> Vec<(usize, &'a StructArray)> {
    let columns = records.schema_ref().fields().iter().zip(records.columns()).rev();
    let recalled = columns.map_while(|(field, column)| {
        let name = field.name().strip_prefix(STORED)?;
        Some((judge.attributes.iter().position(|attribute| attribute.name == name)?, column.as_struct()))
    });
    recalled.collect()
}

impl Hearing<'_> {
    /// Puts the stored values of some attributes in place of those that the stages have made so far.
    pub(super) fn recall(&mut self, is_due: impl Fn(usize) -> bool) -> Result<()> {
        for (index, stored) in self.recalled.iter().filter(|(index, _)| is_due(*index)) {
            let (attribute, rows) = (&self.judge.attributes[*index], BooleanArray::new(valid(stored), None));
            let values = text::at_rest(stored.column(0))?;
            self.columns[*index] = overlaid(&self.columns[*index], &values, &rows)?;
            if attribute.needs_raw {
                let raw = &mut self.columns[self.spoiled.len() + index];
                *raw = overlaid(raw, &(Arc::new(text::views(&values)?) as ArrayRef), &rows)?;
            }
            self.spoiled[*index].retain(|row| !rows.value(*row));
        }
        Ok(())
    }

    pub(super) fn is_stored(&self, row: usize, attribute: &JudgedAttribute) -> bool {
        let is_it = |index: usize| self.judge.attributes[index].name == attribute.name;
        self.recalled.iter().any(|(index, stored)| stored.is_valid(row) && is_it(*index))
    }

    pub(super) fn reads_only_stored(&self, row: usize, rule: &Rule) -> bool {
        let attributes = &self.judge.attributes;
        let is_stored = |column: &usize| self.is_stored(row, &attributes[column % attributes.len()]);
        !rule.columns().is_empty() && rule.columns().iter().all(is_stored)
    }
}

/// A column with the `stored` values in some rows. One that has not been made yet takes them all.
fn overlaid(column: &ArrayRef, stored: &ArrayRef, rows: &BooleanArray) -> Result<ArrayRef> {
    let mixed = if *column.data_type() == DataType::Null {
        stored.clone()
    } else {
        zip(rows, stored, &text::at_rest(column)?)?
    };
    Ok(if *mixed.data_type() == DataType::Utf8View { Arc::new(text::dictionary(&mixed)?) } else { mixed })
}
