//! How a file would fare under a model.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use indexmap::IndexMap;
use serde::Serialize;

use crate::compile::Compiled;
use crate::engine::Engine;
use crate::error::{Result, nearest};
use crate::exec::Cause;
use crate::input::Found;
use crate::lake::ROW;
use crate::load::in_order;

const EXAMPLES: usize = 3;

/// How a file would fare under a model. Parents and repeated keys are not looked at.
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
}

pub(crate) fn check_file(engine: &Engine, compiled: &Compiled, file: &Found) -> Result<FileCheck> {
    let lenient = compiled.wanted.clone().all_optional();
    // The strict reading finds the header more surely, so it goes first.
    let open = |wanted| file.survey(wanted)?.into_delivery(0, 0, wanted);
    let delivery = open(&compiled.wanted).or_else(|_| open(&lenient))?;
    let mut check = FileCheck { file: delivery.name().into(), ..FileCheck::default() };
    let judge = |records: RecordBatch| {
        let numbers = records[ROW].as_primitive::<Int64Type>();
        let failures = compiled.judge.failures(&records)?.into_iter();
        let failures = failures
            .filter_map(|f| Some((f.attribute.map(String::from), f.verdict.cause()?, numbers.value(f.row), f.reason)));
        Ok((records.num_rows() as u64, failures.collect::<Vec<_>>()))
    };
    let mut groups = IndexMap::<(Option<String>, Cause), FailureGroup>::new();
    for run in in_order(&engine.pool, delivery.parts(u64::MAX), judge) {
        let (records, failures) = run?;
        check.records += records;
        for (attribute, cause, record, reason) in failures {
            let new =
                || FailureGroup { attribute: attribute.clone(), cause: cause.name(), count: 0, examples: Vec::new() };
            let group = groups.entry((attribute.clone(), cause)).or_insert_with(new);
            group.count += 1;
            group.examples.extend((group.examples.len() < EXAMPLES).then_some((record, reason)));
        }
    }
    check.extra_columns = delivery.extra_columns();
    let meant = |name: &str| nearest(name, check.extra_columns.iter().map(String::as_str)).map(String::from);
    let missing = delivery.absent.iter().filter(|name| compiled.wanted.needs(name));
    check.missing_columns = missing.map(|name| (name.clone(), meant(name))).collect();
    let is_reported =
        |group: &FailureGroup| group.attribute.as_ref().is_some_and(|name| check.missing_columns.contains_key(name));
    check.failures = groups.into_values().filter(|group| !is_reported(group)).collect();
    Ok(check)
}
