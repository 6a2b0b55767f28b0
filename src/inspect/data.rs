//! How a file would fare under a model.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use indexmap::IndexMap;
use serde::Serialize;

use crate::compile::Compiled;
use crate::engine::Engine;
use crate::error::{Result, nearest};
use crate::exec::Cause;
use crate::fill::columns;
use crate::input::{Delivery, Found};
use crate::lake::{Area, DELIVERY_ID, Journal, Lake, ROW, Staging, places};
use crate::load::{Request, check_compatible, in_order};
use crate::mask::KEY_VARIABLE;
use crate::model::{Fill, Model, Orphans};
use crate::profile::check_key;
use crate::quarantine::{CAUSE, Open, REASON};

const EXAMPLES: usize = 3;
/// Those of an entity that is no hub.
const CAUSES: [Cause; 7] = [
    Cause::ParseFailure,
    Cause::FieldFormatError,
    Cause::RuleError,
    Cause::RequiredField,
    Cause::ValidationRule,
    Cause::ReferenceUnknown,
    Cause::DuplicateKey,
];

/// How a file would fare under a model.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct FileCheck {
    /// The file, as the user named it.
    pub file: String,
    /// How many records it has.
    pub records: u64,
    /// Columns that it lacks, each with the extra column that may be meant for it.
    pub missing_columns: IndexMap<String, Option<String>>,
    /// Its columns that the model lacks.
    pub extra_columns: Vec<String>,
    /// The values that would be quarantined.
    pub failures: Vec<FailureGroup>,
    /// What could not be looked at, and why.
    pub unchecked: Vec<String>,
}

/// The values of one attribute that fail for one cause.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct FailureGroup {
    /// `None` for records that would not split into fields.
    pub attribute: Option<String>,
    /// The `_cause` that they would get.
    pub cause: &'static str,
    /// How many there are.
    pub count: u64,
    /// The first few: their record numbers and reasons.
    pub examples: Vec<(i64, String)>,
}

impl FileCheck {
    /// Whether the file has every column that it needs, and no value that would fail.
    pub(crate) fn is_compatible(&self) -> bool {
        self.missing_columns.is_empty() && self.failures.is_empty()
    }

    fn add(&mut self, (attribute, cause, record, reason): Failure) {
        let known = self.failures.iter().position(|group| group.cause == cause.name() && group.attribute == attribute);
        let at = known.unwrap_or_else(|| {
            self.failures.push(FailureGroup { attribute, cause: cause.name(), count: 0, examples: Vec::new() });
            self.failures.len() - 1
        });
        let FailureGroup { count, examples, .. } = &mut self.failures[at];
        *count += 1;
        examples.insert(examples.partition_point(|(earlier, _)| *earlier <= record), (record, reason));
        examples.truncate(EXAMPLES);
    }
}

/// One reason to quarantine one record: the attribute, the cause, the record's number and the reason in words.
type Failure = (Option<String>, Cause, i64, String);

/// A model that files are held against. Its parents' rows are the lake's.
pub(crate) struct Trial<'a> {
    pub model: &'a Model,
    pub compiled: &'a Compiled,
    pub lake: &'a Lake,
    pub engine: &'a Engine,
}

impl Trial<'_> {
    pub(crate) fn check(&self, file: &Found) -> Result<FileCheck> {
        let (compiled, lenient) = (self.compiled, self.compiled.wanted.clone().all_optional());
        // The strict reading finds the header more surely, so it goes first.
        let open = |wanted| file.survey(wanted)?.into_delivery(0, 0, wanted);
        let delivery = open(&compiled.wanted).or_else(|_| open(&lenient))?;
        let mut check = FileCheck { file: delivery.name().into(), ..FileCheck::default() };
        let judge = |records: RecordBatch| {
            let (place, failures) = (places(&records), compiled.judge.failures(&records)?.into_iter());
            let failures = failures
                .filter_map(|f| Some((f.attribute.map(String::from), f.verdict.cause()?, place(f.row).1, f.reason)));
            Ok((records.num_rows() as u64, failures.collect::<Vec<Failure>>()))
        };
        for run in in_order(&self.engine.pool, delivery.parts(u64::MAX), judge) {
            let (records, failures) = run?;
            check.records += records;
            failures.into_iter().for_each(|failure| check.add(failure));
        }
        check.extra_columns = delivery.extra_columns();
        let meant = |name: &str| nearest(name, check.extra_columns.iter().map(String::as_str)).map(String::from);
        let missing = delivery.absent.iter().filter(|name| compiled.wanted.needs(name));
        let missing: IndexMap<_, _> = missing.map(|name| (name.clone(), meant(name))).collect();
        check.failures.retain(|group| group.attribute.as_ref().is_none_or(|name| !missing.contains_key(name)));
        if missing.is_empty() {
            self.check_later_stages(delivery, &mut check)?;
        }
        Ok(FileCheck { missing_columns: missing, ..check })
    }

    /// What takes more than the record to tell is found by a load into a temporary folder.
    fn check_later_stages(&self, delivery: Arc<Delivery>, check: &mut FileCheck) -> Result<()> {
        let (&Self { model, lake, engine, .. }, mut compiled) = (self, self.compiled.clone());
        if model.hub.is_some() || model.key.is_empty() && compiled.nestings.is_empty() && compiled.late_bi.is_empty() {
            return Ok(());
        }
        if check_key(model, lake.snapshot()).is_err() {
            check
                .unchecked
                .push(format!("repeated keys and orphans, for which ${KEY_VARIABLE} must be the lake's key"));
            return Ok(());
        }
        for nesting in compiled.nestings.iter_mut().filter(|nesting| nesting.entity != model.entity) {
            if nesting.orphans == Orphans::Quarantine
                && lake.snapshot().files(&Area::Data.table(&nesting.entity)).is_empty()
            {
                check.unchecked.push(format!("orphans, because the lake has no rows of `{}` yet", nesting.entity));
                nesting.orphans = Orphans::Keep;
            }
        }
        let fits = check_compatible(model, &compiled, model.usual_fill(), lake.snapshot()).is_ok();
        let mode = if fits { model.usual_fill() } else { Fill::Replace };
        let staging = Staging::new(lake.store().rehearsal()?, 0);
        let request =
            Request { deliveries: &[delivery], ..Request::new(model, &compiled, mode, (lake, engine, &staging)) };
        let wanted = columns(&compiled.quarantine, [CAUSE, REASON, DELIVERY_ID, ROW])?;
        let Journal { entries, recalls, .. } = request.rehearse()?;
        if recalls {
            // The rules have read stored values, so what they made of the records alone does not hold.
            check.failures.clear();
        }
        for entries in Open::in_files(staging.store(), &wanted, entries).read(&wanted) {
            let entries = entries?;
            let ([causes, reasons], place) =
                ([CAUSE, REASON].map(|name| entries[name].as_string_view()), places(&entries));
            for row in 0..entries.num_rows() {
                let Some(cause) = CAUSES.into_iter().find(|own| own.name() == causes.value(row)) else { continue };
                let (reason, late) = (reasons.value(row), self.blamed_late(cause, reasons.value(row)));
                if late.is_some() || recalls {
                    let first_word = reason.split(' ').next().filter(|name| model.attribute(name).is_some());
                    check.add((late.or(first_word.map(String::from)), cause, place(row).1, reason.into()));
                }
            }
        }
        Ok(())
    }

    /// The columns that an entry is about, if a stage after the judge opened it.
    fn blamed_late(&self, cause: Cause, reason: &str) -> Option<String> {
        let Compiled { nestings, late_bi, .. } = self.compiled;
        match cause {
            Cause::DuplicateKey => Some(self.model.key.join(", ")),
            Cause::ReferenceUnknown => {
                let named = nestings.iter().filter(|nesting| reason.starts_with(&nesting.child_keys[0]));
                Some(named.max_by_key(|nesting| nesting.child_keys[0].len())?.child_keys.join(", "))
            }
            _ => Some(late_bi.iter().find(|column| column.has_given(reason))?.name.clone()),
        }
    }
}
