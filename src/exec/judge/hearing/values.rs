//! The stages that make each attribute's values: read, convert, transform and derive.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;

use super::{Amendment, Hearing, told, valid};
use crate::convert::{Spellings, Unreadable};
use crate::error::Result;
use crate::exec::Verdict;
use crate::exec::judge::{Conversion, JudgedAttribute};
use crate::input::{DATE_CELLS, FAULT, OPERATION};
use crate::lake::ROW;
use crate::rules::Rule;
use crate::text::{self, Text};

impl<'a> Hearing<'a> {
    pub(super) fn read(&mut self) {
        let faults: &Text = self.records[FAULT].as_dictionary();
        if faults.null_count() < self.rows {
            for (row, fault) in (0..self.rows).filter_map(|row| Some((row, text::get(faults, row)?))) {
                // A parser quotes what it met, but a count of fields is safe.
                let is_safe = !self.judge.hides_values || fault.starts_with("the record has ");
                let fault = if is_safe { fault } else { "the record cannot be split into fields" };
                self.reject(row, None, Verdict::Unparsed, |_| fault.into());
            }
        }
        if self.judge.is_hub {
            let present = |attribute: &JudgedAttribute| match attribute.source.map(|source| self.records.column(source))
            {
                Some(column) if *column.data_type() == DataType::Null => BooleanBuffer::new_unset(self.rows),
                Some(column) if *column.data_type() == DataType::Utf8View => valid(column),
                _ => BooleanBuffer::new_set(self.rows),
            };
            self.present = self.judge.attributes.iter().map(present).collect();
        }
    }

    pub(super) fn convert(&mut self) -> Result<()> {
        for (index, attribute) in self.attributes() {
            let Some(column) = attribute.source.map(|source| self.records.column(source)) else { continue };
            if attribute.needs_raw {
                self.columns[self.spoiled.len() + index] = attribute.converter.trimmed(column)?;
            }
            if let Some(collection) = &attribute.collection {
                self.convert_items(index, collection, column)?;
                continue;
            }
            if attribute.conversion == Conversion::Skip {
                continue;
            }
            let has_cells = |source| self.records.schema_ref().field(source).metadata().contains_key(DATE_CELLS);
            let for_cells = attribute.source.is_some_and(has_cells).then(|| attribute.converter.for_date_cells());
            let converted = for_cells.as_ref().unwrap_or(&attribute.converter).convert(column)?;
            self.columns[index] = converted.values;
            if attribute.conversion == Conversion::Ignore {
                continue;
            }
            self.note_spellings(attribute, converted.spellings, &converted.faults);
            let rows = converted.faults.iter().map(|fault| fault.row);
            if attribute.conversion == Conversion::Warn {
                self.warn(rows, &format!("{} is unreadable", attribute.name));
                continue;
            }
            self.spoiled[index].extend(rows);
            for fault in converted.faults {
                self.reject(fault.row, Some(attribute), Verdict::Unconverted, |_| {
                    format!("{} {}", attribute.name, fault.message)
                });
            }
        }
        // A delete names its entity and no more, so no later stage has anything to say about it.
        let operations = self.records.column_by_name(OPERATION).and_then(|column| column.as_string_view_opt());
        self.deletes = operations.filter(|operations| operations.null_count() < self.rows).map(|operations| {
            BooleanBuffer::collect_bool(self.rows, |row| operations.value(row).trim().eq_ignore_ascii_case("delete"))
        });
        Ok(())
    }

    fn note_spellings(&mut self, attribute: &JudgedAttribute, spellings: Spellings, faults: &[Unreadable]) {
        let first_ambiguous = faults.iter().find(|fault| fault.is_ambiguous);
        let example = first_ambiguous.map(|fault| (self.lineage(ROW, fault.row), fault.message.clone()));
        if spellings.values > 0 {
            self.findings.spellings.push((attribute.name.clone(), Spellings { example, ..spellings }));
        }
    }

    /// Transforms all see the values as read. Derivations then see the transformed and earlier derived ones.
    pub(super) fn compute(&mut self, amendments: &[Amendment]) -> Result<()> {
        let computed =
            |is_derived| self.attributes().filter(move |(_, attribute)| attribute.source.is_none() == is_derived);
        let (transformed, derived) = (computed(false), computed(true));
        let mut results = Vec::new();
        for (index, attribute) in transformed {
            if let Some(rule) = &attribute.expression {
                results.push((index, self.evaluate(index, rule, "transformed")?));
            }
        }
        for (index, (values, spoiled)) in results {
            self.columns[index] = values;
            self.spoiled[index] = spoiled;
        }
        self.recall(|_| true)?;
        amendments.iter().try_for_each(|amendment| self.amend(amendment))?;
        let has_links = !self.held.is_empty();
        for (index, attribute) in self.attributes().filter(|(_, own)| has_links && own.source.is_some()) {
            attribute.expression.iter().try_for_each(|rule| self.check_transform_stands(index, rule))?;
        }
        self.report_items(&[Verdict::Unparsed, Verdict::Oversized, Verdict::Unconverted, Verdict::RuleError]);
        for (index, attribute) in derived {
            let Some(rule) = &attribute.expression else { continue };
            if self.judge.is_hub {
                self.present[index] = self.derived_rows(index, rule);
            }
            (self.columns[index], self.spoiled[index]) = self.evaluate(index, rule, "derived")?;
            self.recall(|own| own == index)?;
        }
        Ok(())
    }

    /// An attribute's new values, and the rows where they are spoiled.
    fn evaluate(&mut self, index: usize, rule: &Rule, verb: &str) -> Result<(ArrayRef, Vec<usize>)> {
        let (attribute, evaluated) = (&self.judge.attributes[index], self.evaluate_with_held(rule)?);
        let (mut values, mut errors) = (evaluated.values, Vec::new());
        errors.extend(evaluated.errors.into_iter().map(|error| (error.row, told(error, self.judge.hides_values))));
        if attribute.kind.is_text() {
            let texts = text::dictionary(&values)?;
            values = Arc::new(if self.judge.is_hub { empty_as_null(&texts) } else { texts });
        } else if *rule.data_type() == DataType::Utf8View {
            let converted = attribute.converter.convert(&values)?;
            self.note_spellings(attribute, converted.spellings, &converted.faults);
            errors.extend(converted.faults.into_iter().map(|fault| (fault.row, fault.message)));
            values = converted.values;
        }
        if self.judge.id.is_some() {
            let due = self.legible_rows(attribute, rule, self.present[index].clone());
            errors.retain(|(row, _)| due.value(*row));
            if attribute.source.is_none() {
                self.present[index] = due;
            }
        }
        let inherited = rule.columns().iter().filter_map(|column| self.spoiled.get(*column)).flatten().copied();
        let mut spoiled: Vec<usize> = inherited.chain(errors.iter().map(|(row, _)| *row)).collect();
        spoiled.sort_unstable();
        for (row, error) in errors {
            self.fail_rule(row, attribute, rule, Verdict::RuleError, |inputs| {
                format!("{} cannot be {verb} by `{}`{inputs}: {error}", attribute.name, rule.sql().trim())
            });
        }
        Ok((values, spoiled))
    }
}

fn empty_as_null(texts: &Text) -> Text {
    text::with_values(
        texts.keys(),
        text::values(texts).iter().map(|value| value.filter(|value| !value.is_empty())).collect(),
    )
}
