//! A hub's partial updates: where an entity omits a value, a rule reads the one that its link holds.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast, interleave};

use super::Hearing;
use crate::error::Result;
use crate::exec::Verdict;
use crate::exec::judge::JudgedAttribute;
use crate::rules::{Evaluated, Rule};
use crate::text;

/// One attribute's values in the links of a run's entities. For operations on items, it is what they result in.
#[derive(Clone, Debug)]
pub(crate) struct Held {
    pub attribute: usize,
    pub values: ArrayRef,
    /// False if they are no longer what the source sent: they are masked, or golden ids.
    pub is_legible: bool,
}

impl<'a> Hearing<'a> {
    fn held(&self, attribute: usize) -> Option<&'a Held> {
        self.held.iter().find(|held| held.attribute == attribute)
    }

    /// Whether a row's value of an attribute is that of its link, and not the one that it sent.
    fn is_recalled(&self, attribute: usize, row: usize) -> bool {
        !self.present[attribute].value(row)
            || self.edits.iter().any(|(own, edits)| *own == attribute && edits.is_valid(row))
    }

    /// The rows whose links have a value of an attribute.
    fn holders(&self, attribute: usize) -> BooleanBuffer {
        self.held(attribute).map_or_else(|| BooleanBuffer::new_unset(self.rows), |held| super::valid(&held.values))
    }

    /// The rows for which a derivation is made. An input that was never sent is not an empty one, so nothing is
    /// derived from it. A value that was derived before is always brought up to date.
    pub(super) fn derived_rows(&self, derived: usize, rule: &Rule) -> BooleanBuffer {
        let Some(sends_input) = self.inputs_present(rule).into_iter().cloned().reduce(|a, b| &a | &b) else {
            return BooleanBuffer::new_set(self.rows);
        };
        let inputs = rule.columns().iter().map(|column| column % self.present.len());
        let known = inputs
            .filter(|input| !self.judge.attributes[*input].optional)
            .fold(sends_input.clone(), |all, input| &all & &(&self.present[input] | &self.holders(input)));
        &known | &(&sends_input & &self.holders(derived))
    }

    /// Evaluates a rule on the rows as their links would become.
    pub(super) fn evaluate_with_held(&self, rule: &Rule) -> Result<Evaluated> {
        let mut columns = Cow::Borrowed(&self.columns);
        for held in self.held.iter().filter(|held| held.is_legible && rule.columns().contains(&held.attribute)) {
            let sent = text::at_rest(&self.columns[held.attribute])?;
            let pick = |row| (usize::from(self.is_recalled(held.attribute, row)), row);
            let picks: Vec<_> = (0..self.rows).map(pick).collect();
            columns.to_mut()[held.attribute] = interleave(&[&sent, &cast(&held.values, sent.data_type())?], &picks)?;
        }
        Ok(rule.evaluate(&columns, self.rows))
    }

    /// Rejects the rows that omit a transformed value and change what else its transform reads. The link has only the
    /// result, so it cannot be transformed again.
    pub(super) fn check_transform_stands(&mut self, index: usize, rule: &Rule) -> Result<()> {
        let (attribute, omitted) = (&self.judge.attributes[index], &self.holders(index) & &!&self.present[index]);
        let inputs = rule.columns().iter().map(|column| column % self.spoiled.len());
        let mut changed = BooleanBuffer::new_unset(self.rows);
        for (input, held) in inputs.filter_map(|input| Some((input, self.held(input)?))) {
            let sent = text::at_rest(&self.columns[input])?;
            let is_comparable = held.is_legible && !sent.data_type().is_nested();
            let differs = is_comparable.then(|| distinct(&sent, &held.values)).transpose()?;
            let sent = &self.present[input];
            changed = &changed | &differs.map_or_else(|| sent.clone(), |differs| differs.values() & sent);
        }
        for row in (&omitted & &changed).set_indices() {
            self.reject(row, Some(attribute), Verdict::RuleError, |_| {
                let (name, sql) = (&attribute.name, rule.sql().trim());
                format!("{name} is omitted, and what its transform `{sql}` reads has changed: send it again")
            });
        }
        Ok(())
    }

    /// What a rule read in one of its columns, as a reason shows it.
    pub(super) fn shown(&self, column: usize, row: usize) -> String {
        let held = self.held(column).filter(|held| held.is_legible && self.is_recalled(column, row));
        text::shown(held.map_or(&self.columns[column], |held| &held.values), row)
    }

    /// An input of a rule that a row's link holds in a form that the rule cannot read. No link has `raw` text.
    pub(super) fn illegible_input(&self, row: usize, rule: &Rule) -> Option<usize> {
        let is_illegible = |column: &usize| {
            self.held(column % self.spoiled.len()).filter(|held| {
                (!held.is_legible || held.attribute != *column)
                    && held.values.is_valid(row)
                    && self.is_recalled(held.attribute, row)
            })
        };
        rule.columns().iter().find_map(is_illegible).map(|held| held.attribute)
    }

    /// Of the rows for which a rule is `due`, returns those for which it can be evaluated. Each other is rejected,
    /// unless it sends nothing that the rule reads but its id, so that what the rule gave before still stands.
    pub(super) fn legible_rows(
        &mut self,
        attribute: &'a JudgedAttribute,
        rule: &Rule,
        due: BooleanBuffer,
    ) -> BooleanBuffer {
        if self.held.is_empty() {
            return due;
        }
        BooleanBuffer::collect_bool(self.rows, |row| {
            let Some(input) = self.illegible_input(row, rule).filter(|_| due.value(row)) else { return due.value(row) };
            let mut inputs = rule.columns().iter().map(|column| column % self.spoiled.len());
            if inputs.any(|input| Some(input) != self.judge.id && self.present[input].value(row)) {
                self.reject(row, Some(attribute), Verdict::RuleError, |hearing| {
                    let (name, sql, input) =
                        (&attribute.name, rule.sql().trim(), &hearing.judge.attributes[input].name);
                    format!(
                        "`{sql}` of {name} needs {input} as it was sent, which its link does not keep: send it again"
                    )
                });
            }
            false
        })
    }
}
