//! One run of records going through the stages.

mod checks;
mod conclusion;
mod held;
mod hub;
mod recalled;
mod values;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Int64Type};

use super::{Condition, Deletion, Judge, JudgedAttribute};
use crate::error::Result;
use crate::exec::Verdict;
use crate::exec::judged::WARNING_SEPARATOR;
use crate::exec::tally::Findings;
use crate::rules::{Evaluated, RowError, Rule};
pub(crate) use held::Held;
pub(crate) use hub::Amendment;

pub(super) struct Hearing<'a> {
    judge: &'a Judge,
    records: &'a RecordBatch,
    rows: usize,
    /// What rules read: each attribute's values, and then each one's raw text.
    columns: Vec<ArrayRef>,
    /// For each attribute, the rows whose value is null only because of a failure that has its own reason.
    spoiled: Vec<Vec<usize>>,
    /// For each attribute of a hub, the rows that did not omit it.
    present: Vec<BooleanBuffer>,
    held: &'a [Held],
    /// By attribute, the stored values that stand in for a column which the delivery lacks.
    recalled: Vec<(usize, &'a StructArray)>,
    deletes: Option<BooleanBuffer>,
    verdicts: Vec<u8>,
    failures: Vec<Failure<'a>>,
    /// Each row's index into `warning_texts`, whose first is empty.
    warnings: Vec<u32>,
    warning_texts: Vec<String>,
    findings: Findings,
    /// For each collection, by attribute: what its items ask for.
    edits: Vec<(usize, ArrayRef)>,
    /// What is wrong with items, waiting for the stage that reports it.
    item_failures: Vec<Failure<'a>>,
}

/// What a hub knows of some entities when it has them judged again.
#[derive(Clone, Copy, Default)]
pub(super) struct Review<'a> {
    pub amendments: &'a [Amendment],
    pub held: &'a [Held],
}

/// What the stages made of a run of records.
pub(super) struct Heard<'a> {
    pub values: Vec<ArrayRef>,
    pub present: Vec<BooleanBuffer>,
    pub failures: Vec<Failure<'a>>,
}

/// One reason to quarantine one row.
#[derive(Debug)]
pub(crate) struct Failure<'a> {
    pub row: usize,
    /// `None` for a record that would not split.
    pub attribute: Option<&'a str>,
    pub verdict: Verdict,
    pub reason: String,
}

/// Takes a run of records through every stage that can reject or warn.
pub(super) fn hear<'a>(judge: &'a Judge, records: &'a RecordBatch, review: Option<Review<'a>>) -> Result<Hearing<'a>> {
    let Review { amendments, held } = review.unwrap_or_default();
    let (rows, count) = (records.num_rows(), judge.attributes.len());
    let mut hearing = Hearing {
        judge,
        records,
        rows,
        columns: vec![new_null_array(&DataType::Null, rows); 2 * count],
        spoiled: vec![Vec::new(); count],
        present: Vec::new(),
        held,
        recalled: recalled::among(judge, records),
        deletes: None,
        verdicts: vec![Verdict::Accepted as u8; rows],
        failures: Vec::new(),
        warnings: vec![0; if judge.warns { rows } else { 0 }],
        warning_texts: vec![String::new()],
        findings: Findings::default(),
        edits: Vec::new(),
        item_failures: Vec::new(),
    };
    hearing.read();
    hearing.convert()?;
    hearing.recall(|_| true)?;
    hearing.compute(amendments)?;
    judge.deletion.iter().for_each(|deletion| hearing.find_deletes(deletion));
    // What a step or a link gives an entity cannot filter it out after all.
    hearing.filter(review.is_none());
    hearing.validate()?;
    hearing.report_items(&[Verdict::RepeatedKey]);
    hearing.try_bi();
    hearing.grade_quality();
    Ok(hearing)
}

impl<'a> Hearing<'a> {
    fn attributes(&self) -> impl Iterator<Item = (usize, &'a JudgedAttribute)> + use<'a> {
        self.judge.attributes.iter().enumerate()
    }

    /// Notes a change feed's deletes, and forgives them what was wrong with attributes that are not checked.
    fn find_deletes(&mut self, Deletion { rule, .. }: &Deletion) {
        let evaluated = rule.evaluate(&self.columns, self.rows);
        for error in evaluated.errors {
            self.reject(error.row, None, Verdict::RuleError, |hearing| {
                format!(
                    "`delete_when` (`{}`) cannot be evaluated: {}",
                    rule.sql().trim(),
                    told(error, hearing.judge.hides_values)
                )
            });
        }
        let truth = evaluated.values.as_boolean();
        let is_delete = |row| truth.is_valid(row) && truth.value(row) && !self.is_exempt(row, rule);
        self.deletes = Some(BooleanBuffer::collect_bool(self.rows, is_delete));
        self.forgive(|hearing, failure| hearing.is_forgiven(failure.row, failure.attribute));
    }

    /// Takes back some failures. A row's verdict is then that of the first one that it has left.
    fn forgive(&mut self, is_forgiven: impl Fn(&Self, &Failure) -> bool) {
        let mut failures = std::mem::take(&mut self.failures);
        failures.iter().for_each(|failure| self.verdicts[failure.row] = Verdict::Accepted as u8);
        failures.retain(|failure| !is_forgiven(self, failure));
        failures.iter().rev().for_each(|failure| self.verdicts[failure.row] = failure.verdict as u8);
        self.failures = failures;
    }

    /// Whether the row is a delete, and the attribute none of those that say what it deletes.
    fn is_forgiven(&self, row: usize, attribute: Option<&str>) -> bool {
        let is_checked = |deletion: &Deletion| attribute.is_none_or(|name| deletion.checked.iter().any(|c| c == name));
        self.deletes.as_ref().is_some_and(|deletes| deletes.value(row))
            && !self.judge.deletion.as_ref().is_some_and(is_checked)
    }

    pub(super) fn into_heard(mut self) -> Heard<'a> {
        self.columns.truncate(self.spoiled.len());
        Heard { values: self.columns, present: self.present, failures: self.failures }
    }

    fn lineage(&self, column: &str, row: usize) -> i64 {
        self.records[column].as_primitive::<Int64Type>().value(row)
    }

    /// A condition's values. Rejects the rows for which it could not be evaluated.
    fn test(&mut self, attribute: &'a JudgedAttribute, condition: &Condition, evaluated: Evaluated) -> BooleanArray {
        for error in evaluated.errors {
            let (row, error) = (error.row, told(error, self.judge.hides_values));
            self.fail_rule(row, attribute, &condition.rule, Verdict::RuleError, |inputs| {
                format!("{} cannot be checked by {}{inputs}: {error}", attribute.name, cited(condition))
            });
        }
        evaluated.values.as_boolean().clone()
    }

    /// For a hub, which rows did not omit each attribute that a rule reads.
    fn inputs_present(&self, rule: &Rule) -> Vec<&BooleanBuffer> {
        rule.columns().iter().filter_map(|column| self.present.get(column % self.spoiled.len())).collect()
    }

    /// Whether a rule has no say: the row is a delete, omits all that the rule reads, or has a spoiled or an
    /// illegible input.
    fn is_exempt(&self, row: usize, rule: &Rule) -> bool {
        let inputs = self.inputs_present(rule);
        self.deletes.as_ref().is_some_and(|deletes| deletes.value(row))
            || !inputs.is_empty() && inputs.iter().all(|input| !input.value(row))
            || !self.held.is_empty() && self.illegible_input(row, rule).is_some()
            || self.reads_only_stored(row, rule)
            || rule
                .columns()
                .iter()
                .any(|column| self.spoiled.get(*column).is_some_and(|rows| rows.binary_search(&row).is_ok()))
    }

    /// Rejects a row because of a rule. `reason` is given the values that the rule read.
    fn fail_rule(
        &mut self,
        row: usize,
        attribute: &'a JudgedAttribute,
        rule: &Rule,
        verdict: Verdict,
        reason: impl FnOnce(&str) -> String,
    ) {
        if self.is_exempt(row, rule) {
            return;
        }
        self.reject(row, Some(attribute), verdict, |hearing| {
            let attributes = &hearing.judge.attributes;
            let input = |column: &usize| {
                format!("{} is {}", attributes[column % attributes.len()].name, hearing.shown(*column, row))
            };
            let inputs = rule
                .columns()
                .iter()
                .filter(|_| !hearing.judge.hides_values)
                .map(input)
                .collect::<Vec<_>>()
                .join(" and ");
            reason(&if inputs.is_empty() { inputs } else { format!(" when {inputs}") })
        });
    }

    /// The first failure gives the verdict, and each adds its reason.
    fn reject(
        &mut self,
        row: usize,
        attribute: Option<&'a JudgedAttribute>,
        verdict: Verdict,
        reason: impl FnOnce(&Self) -> String,
    ) {
        match Verdict::from_code(self.verdicts[row]) {
            Verdict::Filtered | Verdict::Unparsed => return,
            _ if self.is_forgiven(row, attribute.map(|attribute| attribute.name.as_str())) => return,
            // A stored value has been checked. Only a rule that also reads other columns can object to it now.
            _ if verdict != Verdict::Invalid && attribute.is_some_and(|own| self.is_stored(row, own)) => return,
            Verdict::Accepted => self.verdicts[row] = verdict as u8,
            // These two end an entity's way through a hub before any other is looked at.
            _ if matches!(verdict, Verdict::Unparsed | Verdict::Oversized) => self.verdicts[row] = verdict as u8,
            _ => {}
        }
        let reason = reason(self);
        self.failures.push(Failure {
            row,
            attribute: attribute.map(|attribute| attribute.name.as_str()),
            verdict,
            reason,
        });
    }

    /// Adds a label to some rows. Each combination of labels is spelled out once.
    fn warn(&mut self, rows: impl Iterator<Item = usize>, label: &str) {
        let label = label.replace(WARNING_SEPARATOR, ", ");
        let mut successors = vec![0; self.warning_texts.len()];
        for row in rows {
            let earlier = self.warnings[row] as usize;
            if successors[earlier] == 0 {
                successors[earlier] = self.warning_texts.len() as u32;
                let separator = if earlier == 0 { "" } else { WARNING_SEPARATOR };
                self.warning_texts.push(format!("{}{separator}{label}", self.warning_texts[earlier]));
            }
            self.warnings[row] = successors[earlier];
        }
    }
}

/// What a reason may say of a rule's error.
pub(super) fn told(error: RowError, hides_values: bool) -> String {
    if hides_values { "its error is hidden, since it may quote a value".into() } else { error.message }
}

/// The rows that are not null.
pub(crate) fn valid(column: &dyn Array) -> BooleanBuffer {
    column.nulls().map_or_else(|| BooleanBuffer::new_set(column.len()), |nulls| nulls.inner().clone())
}

fn cited(condition: &Condition) -> String {
    let sql = condition.rule.sql().trim();
    if condition.label == sql { format!("`{sql}`") } else { format!("{} (`{sql}`)", condition.label) }
}
