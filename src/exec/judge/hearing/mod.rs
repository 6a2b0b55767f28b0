//! One run of records going through the stages.

mod conclusion;
mod held;
mod hub;
mod recalled;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Int64Type};

use super::{BiTrial, Check, Condition, Conversion, Deletion, Judge, JudgedAttribute};
use crate::convert::{Spellings, Unreadable};
use crate::error::Result;
use crate::exec::Verdict;
use crate::exec::judged::WARNING_SEPARATOR;
use crate::exec::tally::Findings;
use crate::input::{DATE_CELLS, FAULT, OPERATION};
use crate::lake::ROW;
use crate::model::Type;
use crate::rules::{Evaluated, RowError, Rule};
use crate::text::{self, Text};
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

    fn read(&mut self) {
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

    fn convert(&mut self) -> Result<()> {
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
    fn compute(&mut self, amendments: &[Amendment]) -> Result<()> {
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

    fn filter(&mut self, drops: bool) {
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

    fn validate(&mut self) -> Result<()> {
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

    fn try_bi(&mut self) {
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
    fn grade_quality(&mut self) {
        for quality in self.attributes().flat_map(|(_, attribute)| &attribute.qualities) {
            let evaluated = quality.rule.evaluate(&self.columns, self.rows);
            let broken = false_rows(evaluated.values.as_boolean());
            let rows = broken.set_indices().chain(evaluated.errors.iter().map(|error| error.row));
            let rows: Vec<usize> = rows.filter(|row| !self.is_exempt(*row, &quality.rule)).collect();
            self.warn(rows.into_iter(), &quality.label);
        }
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

fn false_rows(truth: &BooleanArray) -> BooleanBuffer {
    &!truth.values() & &valid(truth)
}

fn cited(condition: &Condition) -> String {
    let sql = condition.rule.sql().trim();
    if condition.label == sql { format!("`{sql}`") } else { format!("{} (`{sql}`)", condition.label) }
}

fn empty_as_null(texts: &Text) -> Text {
    text::with_values(
        texts.keys(),
        text::values(texts).iter().map(|value| value.filter(|value| !value.is_empty())).collect(),
    )
}
