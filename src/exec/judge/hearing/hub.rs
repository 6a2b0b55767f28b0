//! The parts of a hearing that only a hub has: collections, and the values that data quality steps give.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, StringViewArray};
use arrow::compute::interleave;

use super::{Failure, Hearing, valid};
use crate::error::Result;
use crate::exec::Verdict;
use crate::exec::judge::{Collection, Conversion};
use crate::text;

/// Values that a data quality step gives one attribute, in place of those that were read and transformed.
#[derive(Clone, Debug)]
pub(crate) struct Amendment {
    pub attribute: usize,
    /// For each row: null to leave it alone, and empty text to empty it.
    pub texts: StringViewArray,
}

impl<'a> Hearing<'a> {
    pub(super) fn convert_items(&mut self, index: usize, collection: &Collection, cells: &ArrayRef) -> Result<()> {
        let lists = collection.judge(&collection.sent, cells)?;
        let name = &self.judge.attributes[index].name;
        let strays = lists.strays.iter().filter(|_| !self.judge.hides_values);
        self.findings.strays.extend(strays.map(|stray| format!("{name}.{stray}")));
        self.columns[index] = lists.values;
        self.edits.push((index, lists.edits));
        self.hold_item_failures(index, lists.failures);
        Ok(())
    }

    fn hold_item_failures(&mut self, index: usize, failures: Vec<(usize, Verdict, String)>) {
        let attribute = &self.judge.attributes[index];
        // A collection that the source excludes is never stored.
        for (row, verdict, reason) in failures.into_iter().filter(|_| attribute.conversion != Conversion::Warn) {
            self.spoiled[index].extend((verdict == Verdict::Unconverted).then_some(row));
            let reason = format!("{} {reason}", attribute.name);
            self.item_failures.push(Failure { row, attribute: Some(&attribute.name), verdict, reason });
        }
        self.spoiled[index].sort_unstable();
    }

    /// Rejects the rows whose items have failed in these ways.
    pub(super) fn report_items(&mut self, verdicts: &[Verdict]) {
        for verdict in verdicts {
            let due: Vec<_> = self.item_failures.extract_if(.., |failure| failure.verdict == *verdict).collect();
            for Failure { row, attribute, verdict, reason } in due {
                let attribute = self.judge.attributes.iter().find(|own| Some(own.name.as_str()) == attribute);
                self.reject(row, attribute, verdict, |_| reason);
            }
        }
    }

    pub(super) fn amend(&mut self, Amendment { attribute: index, texts }: &Amendment) -> Result<()> {
        let (attribute, given) = (&self.judge.attributes[*index], BooleanArray::new(valid(texts), None));
        let picks: Vec<_> = given.values().iter().map(usize::from).zip(0..).collect();
        let mix = |old: &ArrayRef, new: &ArrayRef| interleave(&[&text::at_rest(old)?, &text::at_rest(new)?], &picks);
        let is_replaced = |failure: &Failure| failure.attribute == Some(&attribute.name) && given.value(failure.row);
        let texts: ArrayRef = Arc::new(texts.clone());
        self.present[*index] = &self.present[*index] | given.values();

        if let Some(collection) = &attribute.collection {
            // The step never saw what could not be read, so it cannot have put that right.
            let is_unseen = |failure: &Failure| matches!(failure.verdict, Verdict::Unconverted | Verdict::RuleError);
            self.item_failures.retain(|failure| !is_replaced(failure) || is_unseen(failure));
            let lists = collection.judge(&collection.given, &texts)?;
            self.columns[*index] = mix(&self.columns[*index], &lists.values)?;
            for (_, edits) in self.edits.iter_mut().filter(|(own, _)| own == index) {
                *edits = mix(edits, &lists.edits)?;
            }
            self.hold_item_failures(*index, lists.failures);
            return Ok(());
        }
        self.forgive(|_, failure| is_replaced(failure));
        self.spoiled[*index].retain(|row| !given.value(*row));

        let converted = attribute.converter.for_steps().convert(&texts)?;
        let values = mix(&self.columns[*index], &converted.values)?;
        self.columns[*index] = if attribute.kind.is_text() { Arc::new(text::dictionary(&values)?) } else { values };
        for fault in converted.faults.into_iter().filter(|_| attribute.conversion != Conversion::Warn) {
            self.spoiled[*index].push(fault.row);
            self.reject(fault.row, Some(attribute), Verdict::Unconverted, |_| {
                format!("{}, as a step gave it: {}", attribute.name, fault.message)
            });
        }
        self.spoiled[*index].sort_unstable();
        Ok(())
    }
}
