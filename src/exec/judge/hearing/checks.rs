//! The stages that judge the values: filters, validation, BI columns and quality.

use arrow::array::{Array, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;

use super::{Hearing, cited, valid};
use crate::error::Result;
use crate::exec::Verdict;
use crate::exec::judge::{BiTrial, Check};
use crate::model::Type;
use crate::text;

impl Hearing<'_> {
    pub(super) fn filter(&mut self, drops: bool) {
        for (_, attribute) in self.attributes() {
            for filter in &attribute.filters {
                let truth = self.test(attribute, filter, filter.rule.evaluate(&self.columns, self.rows));
                if !drops {
                    continue;
                }
                let mut dropped = 0;
                for row in (!&(truth.values() & &valid(&truth))).set_indices() {
                    let unknown =
                        truth.is_null(row) && self.inputs_present(&filter.rule).iter().any(|input| !input.value(row));
                    if self.verdicts[row] == Verdict::Accepted as u8 && !unknown && !self.is_exempt(row, &filter.rule) {
                        self.verdicts[row] = Verdict::Filtered as u8;
                        dropped += 1;
                    }
                }
                self.findings.filters.push((filter.label.clone(), dropped));
            }
        }
    }

    pub(super) fn validate(&mut self) -> Result<()> {
        for (index, attribute) in self.attributes().filter(|(_, attribute)| attribute.required) {
            for row in (!&valid(&self.columns[index])).set_indices() {
                if self.spoiled[index].binary_search(&row).is_err() {
                    self.reject(row, Some(attribute), Verdict::Missing, |_| {
                        format!("{} is required, and is empty", attribute.name)
                    });
                }
            }
        }
        for (index, attribute) in self.attributes() {
            let raw = attribute.needs_raw.then(|| self.columns[self.spoiled.len() + index].clone());
            let values = self.columns[index].clone();
            for check in &attribute.checks {
                let judged =
                    raw.as_ref().filter(|_| check.reads_text() && !attribute.kind.is_text()).unwrap_or(&values);
                for row in check.failing(judged)?.into_iter().filter(|row| values.is_valid(*row)) {
                    let is_long =
                        self.judge.is_hub && attribute.kind == Type::LongText && matches!(check, Check::MaxLength(_));
                    let verdict = if is_long { Verdict::Oversized } else { Verdict::Malformed };
                    self.reject(row, Some(attribute), verdict, |hearing| {
                        let value =
                            if hearing.judge.hides_values { text::HIDDEN.into() } else { text::shown(judged, row) };
                        format!("{} {value} {check}", attribute.name)
                    });
                }
            }
        }
        self.report_items(&[Verdict::Malformed, Verdict::Missing, Verdict::Invalid]);
        for (_, attribute) in self.attributes() {
            for validation in &attribute.validations {
                self.legible_rows(attribute, &validation.rule, BooleanBuffer::new_set(self.rows));
                let evaluated = self.evaluate_with_held(&validation.rule)?;
                for row in false_rows(&self.test(attribute, validation, evaluated)).set_indices() {
                    self.fail_rule(row, attribute, &validation.rule, Verdict::Invalid, |inputs| {
                        format!("{} breaks the rule {}{inputs}", attribute.name, cited(validation))
                    });
                }
            }
        }
        Ok(())
    }

    pub(super) fn try_bi(&mut self) {
        for BiTrial { column, attributes } in &self.judge.bi {
            let table: Vec<_> = attributes.iter().map(|at| self.columns[*at].clone()).collect();
            let inputs = || column.value.columns().iter().map(|input| attributes[*input]);
            for error in column.evaluate(&table, self.rows).errors {
                let row = error.row;
                let is_unknown = |at: usize| {
                    self.columns[at].is_null(row) && self.judge.is_hub || self.spoiled[at].binary_search(&row).is_ok()
                };
                if !inputs().any(is_unknown) && !self.deletes.as_ref().is_some_and(|deletes| deletes.value(row)) {
                    // It is held against an input that the record brought, if there is one.
                    let attribute =
                        inputs().map(|at| &self.judge.attributes[at]).min_by_key(|own| self.is_stored(row, own));
                    let reason = column.reason(error, self.judge.hides_values);
                    self.reject(row, attribute, Verdict::RuleError, |_| reason);
                }
            }
        }
    }

    /// Quality never rejects, so a rule that cannot be evaluated is a warning too.
    pub(super) fn grade_quality(&mut self) {
        for quality in self.attributes().flat_map(|(_, attribute)| &attribute.qualities) {
            let evaluated = quality.rule.evaluate(&self.columns, self.rows);
            let broken = false_rows(evaluated.values.as_boolean());
            let rows = broken.set_indices().chain(evaluated.errors.iter().map(|error| error.row));
            let rows: Vec<usize> = rows.filter(|row| !self.is_exempt(*row, &quality.rule)).collect();
            self.warn(rows.into_iter(), &quality.label);
        }
    }
}

fn false_rows(truth: &BooleanArray) -> BooleanBuffer {
    &!truth.values() & &valid(truth)
}
