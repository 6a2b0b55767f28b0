//! `copy` and `delete` steps.
//!
//! A database or a folder commits before the ledger does. So a receipt is kept from just before the one until just
//! after the other, and a run that finds one asks the target what became of it.

use serde::{Deserialize, Serialize};

use super::order::{Planned, Work};
use super::run::StepRun;
use super::{BatchReport, Status};
use crate::copy::{CopyReport, DETAILS, Job, LAKE, Request, Subset, Why};
use crate::engine::Engine;
use crate::error::{Error, Problem, Result};
use crate::lake::{BatchKind, BatchRecord, Changes, Counts, Lake, Staging, Topic};
use crate::model::{Pipeline, Step, Verb};

const RECEIPTS: &str = "_store/receipts";

#[derive(Serialize, Deserialize)]
struct Receipt {
    batch: u64,
    /// Tells whether the step still asks for the same rows.
    settings: String,
    /// What the target knows the work by.
    token: String,
    report: CopyReport,
}

/// How one attempt went, besides what its batch records.
#[derive(Default)]
struct Attempt {
    report: Option<CopyReport>,
    notes: Vec<String>,
    has_changed_the_target: bool,
    details: Option<(String, serde_json::Value)>,
}

impl StepRun<'_> {
    /// One attempt at a copy or a delete. `None` if it was overtaken.
    pub(super) fn copy(&self, lake: &mut Lake) -> Result<Option<BatchReport>> {
        let (step, is_dry_run) = (self.planned.step, self.options.dry_run);
        let request = Request { step, folder: &self.pipeline.folder, engine: self.engine, rehearsal: self.rehearsal };
        let job = match Job::open(request, lake) {
            Err(mistake @ Error::Invalid(_)) => return Err(mistake),
            opened => opened,
        };
        if step.delete.is_some() && !self.options.yes && !is_dry_run {
            return self.only_report(&job?, lake).map(Some);
        }
        let mut record =
            BatchRecord { fill: step.copy.as_ref().map(|_| step.copy_fill()), ..self.record(BatchKind::Copy) };
        if let Some(job) = job.as_ref().ok().filter(|_| step.selects_in() == LAKE) {
            record.inputs = job.subset.tables().cloned().collect();
        }
        let mut attempt = Attempt::default();
        let ended = lake.transact(record, |lake, record, staging| {
            let outcome = self.transfer(job?, lake, staging, &mut attempt);
            if let Some(report) = &mut attempt.report {
                if outcome.is_err() {
                    report.only_selected();
                }
                record.counts.rows = report.totals();
                let report = serde_json::to_value(report).map_err(|error| Error::io("record the copy", error))?;
                record.details.insert(DETAILS.into(), report);
            }
            record.details.extend(attempt.details.take());
            outcome
        })?;
        let Some(report) = self.report(ended) else { return Ok(None) };
        if report.status == Status::Succeeded && !is_dry_run {
            // One that stays is known to be stale by the ledger.
            let _ = lake.store().delete(&self.receipt_key());
        } else if attempt.has_changed_the_target {
            attempt.notes.push("the target has committed, and only the ledger has not: the next run records it".into());
        }
        Ok(Some(BatchReport { copy: attempt.report, notes: attempt.notes, ..report }))
    }

    fn only_report(&self, job: &Job<'_>, lake: &Lake) -> Result<BatchReport> {
        let selected = job.select(self.last_report(lake)?.as_ref())?;
        let error = job.check_delete(&selected).err().map(|error| error.problems()).unwrap_or_default();
        Ok(BatchReport {
            status: if error.is_empty() { Status::Skipped } else { Status::Failed },
            counts: Counts { rows: selected.report.totals(), ..Counts::default() },
            copy: Some(selected.report),
            notes: vec!["nothing was deleted: `--yes` deletes the selected rows".into()],
            error,
            ..self.planned.report()
        })
    }

    fn transfer(&self, mut job: Job<'_>, lake: &Lake, staging: &Staging, attempt: &mut Attempt) -> Result<Changes> {
        if let Some(Receipt { batch, report, .. }) = self.unrecorded(&job, lake)? {
            attempt
                .notes
                .push(format!("batch {batch} had committed to the target, so it is recorded and not applied again"));
            attempt.report = Some(report);
            return Ok(Changes::default());
        }
        let (mut selected, progress) = (job.select(self.last_report(lake)?.as_ref())?, &self.options.progress);
        progress.reading(Some(selected.report.totals().read));
        let checked = if self.planned.step.delete.is_some() { job.check_delete(&selected) } else { Ok(()) };
        let applied = checked.and_then(|()| job.apply(&mut selected, staging, &|rows| progress.advance(rows)));
        let report = attempt.report.insert(selected.report).clone();
        applied?;
        attempt.details = job.details()?;
        let token = job.receipt()?.filter(|_| !self.options.dry_run);
        if let Some(token) = token.clone() {
            let receipt = Receipt { batch: staging.batch_id(), settings: settings(self.planned.step), token, report };
            let json = serde_json::to_vec(&receipt).map_err(|error| Error::io("record the copy", error))?;
            lake.store().delete(&self.receipt_key())?;
            lake.store().create(&self.receipt_key(), json.into())?;
        }
        crate::interrupt::check()?;
        job.commit().inspect(|_| attempt.has_changed_the_target = token.is_some())
    }

    fn receipt_key(&self) -> String {
        let step = format!("{}\0{}", self.pipeline.name, self.planned.name);
        format!("{RECEIPTS}/{:016x}.json", twox_hash::XxHash3_64::oneshot(step.as_bytes()))
    }

    fn last_batch<'l>(&self, lake: &'l Lake) -> Result<Option<&'l BatchRecord>> {
        let is_own = |batch: &BatchRecord| batch.kind == BatchKind::Copy && batch.pipeline == self.pipeline.name;
        lake.ledger().last(Topic::Step(&self.planned.name), |batch| is_own(batch) && batch.has_committed())
    }

    fn last_report(&self, lake: &Lake) -> Result<Option<CopyReport>> {
        Ok(self.last_batch(lake)?.and_then(CopyReport::of_batch))
    }

    /// The receipt of this very work, if an earlier run committed it to the target and died before the ledger knew.
    fn unrecorded(&self, job: &Job<'_>, lake: &Lake) -> Result<Option<Receipt>> {
        let key = self.receipt_key();
        let Some(json) = lake.store().get(&key)?.filter(|_| !self.options.reload) else { return Ok(None) };
        let receipt: Receipt = serde_json::from_slice(&json).map_err(lake.store().failed("read", &key))?;
        let is_recorded = self.last_batch(lake)?.is_some_and(|batch| batch.id >= receipt.batch);
        if is_recorded || receipt.settings != settings(self.planned.step) {
            return Ok(None);
        }
        let unknown = || {
            let problem = Problem::new(format!("the target no longer knows whether batch {} committed", receipt.batch));
            problem.hint("look there, and if its rows are missing run with `--reload`").refused()
        };
        Ok(job.has_committed(&receipt.token)?.ok_or_else(unknown)?.then_some(receipt))
    }
}

/// A digest of what a step selects and does to it, with its variables expanded.
fn settings(step: &Step) -> String {
    let Step { start, foreign_keys, relations, reduce, exclude, fill, fill_for, modify, .. } = step;
    let from = crate::secret::without_logins(step.selects_in());
    let settings = format!("{:?}", (from, start, foreign_keys, relations, reduce, exclude, fill, fill_for, modify));
    format!("{:032x}", twox_hash::XxHash3_128::oneshot(settings.as_bytes()))
}

impl Planned<'_> {
    pub(super) fn is_copy(&self) -> bool {
        matches!(self.work, Work::Copy)
    }

    pub(super) fn writes_unknown_tables(&self) -> bool {
        self.is_copy() && self.step.applies_to() == LAKE
    }

    /// Whether one of two steps is a copy, and this one must come after the other. Which tables a copy touches is not
    /// known before it runs, so one that reads the lake waits for all that fills it, and steps that change a place
    /// keep their order in the file with those that use it.
    pub(super) fn shares_a_place_with(&self, other: &Self) -> bool {
        let is_earlier = other.place < self.place;
        let places = |step: &Self| match step.is_copy() {
            true => (step.step.selects_in().to_owned(), step.step.applies_to().to_owned()),
            false => (LAKE.into(), if step.entity.is_empty() { String::new() } else { LAKE.into() }),
        };
        let ((reads, writes), (their_reads, their_writes)) = (places(self), places(other));
        let meet = reads == their_writes || writes == their_reads || writes == their_writes;
        match (self.is_copy(), other.is_copy()) {
            (false, false) => false,
            (true, false) if writes != LAKE && !other.entity.is_empty() => {
                reads == LAKE && !other.step.after.contains(&self.name)
            }
            (false, true) => is_earlier && their_writes == LAKE,
            _ => is_earlier && meet && (other.is_copy() || !other.entity.is_empty()),
        }
    }
}

/// Opens the source of each copy and delete in a pipeline, and asks it something.
fn ask_each<T>(
    (lake, engine, pipeline): (&Lake, &Engine, &Pipeline),
    ask: impl Fn(&Subset<'_>) -> Result<Option<T>>,
) -> Result<Vec<(String, T)>> {
    let (mut answers, mut has_copy) = (Vec::new(), false);
    for step in &pipeline.steps {
        if let Verb::Copy(name) = step.verb()? {
            let subset = Subset::open(Request { step, folder: &pipeline.folder, engine, rehearsal: None }, lake)?;
            answers.extend(ask(&subset)?.map(|answer| (step.name.clone().unwrap_or_else(|| name.into()), answer)));
            has_copy = true;
        }
    }
    if has_copy { Ok(answers) } else { Err(Problem::new("the pipeline has no `copy` or `delete` step").invalid()) }
}

/// For each step whose source has the row `TABLE:KEY`, why it is selected or is not.
pub(crate) fn why(lake: &Lake, engine: &Engine, pipeline: &Pipeline, row: &str) -> Result<Vec<(String, Why)>> {
    let answers = ask_each((lake, engine, pipeline), |subset| subset.why(row))?;
    if answers.is_empty() {
        let table = row.split(':').next().unwrap_or(row);
        return Err(Problem::new(format!("no step's source has a table `{table}`")).invalid());
    }
    Ok(answers)
}

/// Each step's tables and rules.
pub(crate) fn outlines(lake: &Lake, engine: &Engine, pipeline: &Pipeline) -> Result<Vec<(String, CopyReport)>> {
    ask_each((lake, engine, pipeline), |subset| Ok(Some(subset.outline())))
}
