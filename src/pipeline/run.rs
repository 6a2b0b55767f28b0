//! Taking a pipeline's steps in order.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use super::archive::archive;
use super::order::{Planned, Work, plan};
use super::report::silent;
use super::stated_source::with_stated_source;
use super::{BatchReport, Following, Progress, RunReport, Status, TableReport};
use crate::copy::Rehearsal;
use crate::engine::Engine;
use crate::error::{Error, Problem, Result};
use crate::input::{Found, find};
use crate::interrupt;
use crate::lake::{Area, BatchKind, BatchRecord, Ended, Lake, Memo, Outcome};
use crate::model::Pipeline;

/// How to run a pipeline.
#[derive(Clone)]
pub struct RunOptions {
    /// The steps to run, or none for all. A `+` after a name adds the steps that depend on it.
    pub steps: Vec<String>,
    /// Whether to load deliveries again, in place of their earlier rows.
    pub reload: bool,
    /// Whether to do all the work and then throw it away, for its counts.
    pub dry_run: bool,
    /// Whether `delete` steps may delete. Otherwise they only report.
    pub yes: bool,
    /// A name for this run, which its batches carry in the ledger.
    pub name: Option<String>,
    /// Told how the work goes.
    pub progress: Arc<dyn Progress>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self { steps: Vec::new(), reload: false, dry_run: false, yes: false, name: None, progress: silent() }
    }
}

pub(crate) fn run(lake: &mut Lake, engine: &Engine, pipeline: &Pipeline, options: &RunOptions) -> Result<RunReport> {
    let started = Instant::now();
    lake.refresh()?;
    let mut rehearsal = options.dry_run.then(|| lake.rehearsal()).transpose()?;
    let lake = rehearsal.as_mut().unwrap_or(lake);
    let pipeline = &*with_stated_source(pipeline, lake.snapshot())?;
    let steps: Vec<_> = plan(pipeline, lake, engine)?.into_iter().map(|(step, _)| step).collect();
    let chosen = chosen(&steps, &options.steps)?;
    for planned in steps.iter().filter(|step| chosen.contains(&step.place)) {
        if let Work::Load(load) = &planned.work {
            crate::profile::check_key(&load.model, lake.snapshot())?;
        }
    }
    let outside = options.dry_run.then(Rehearsal::default);
    let mut taken = Vec::<(&Planned<'_>, StepDone)>::new();
    for planned in steps.iter().filter(|step| chosen.contains(&step.place)) {
        let stopped = taken.iter().find(|(other, done)| planned.needs.contains(&other.place) && done.has_stopped());
        let blocker = stopped.map(|(other, _)| other.name.as_str());
        let is_first = taken.iter().flat_map(|(_, done)| &done.reports).all(|report| report.status == Status::Skipped);
        taken.push((
            planned,
            StepRun { engine, pipeline, planned, options, rehearsal: outside.as_ref() }.run(lake, blocker, is_first)?,
        ));
    }
    let archived = || if options.dry_run { Ok(()) } else { archive_loaded(pipeline, &steps, &taken) };
    let failures = [lake.publish(), archived()].into_iter().filter_map(Result::err);
    let error: Vec<_> = failures.flat_map(|error| error.problems()).collect();
    let has_failed = !error.is_empty()
        || taken
            .iter()
            .any(|(_, done)| done.has_stopped() || done.followed.iter().any(|report| report.status == Status::Failed));

    let batches: Vec<_> =
        taken.into_iter().flat_map(|(_, done)| done.reports.into_iter().chain(done.followed)).collect();
    let entities: indexmap::IndexSet<_> = batches.iter().map(|batch| &batch.entity).collect();
    let ids = entities.into_iter().flat_map(|entity| Area::PUBLISHED.map(|area| area.table(entity)));
    let tables = ids.filter_map(|id| {
        let rows = lake.snapshot().table(&id)?.rows();
        Some(TableReport {
            table: format!("{}.{}", id.area.name(), id.name),
            path: lake.store().display(&id.to_string()),
            rows,
        })
    });
    Ok(RunReport {
        status: if has_failed { Status::Failed } else { Status::Succeeded },
        pipeline: pipeline.name.clone(),
        tables: tables.collect(),
        batches,
        dry_run: options.dry_run,
        error,
        seconds: started.elapsed().as_secs_f64(),
    })
}

/// The places of the steps that `names` asks for. `steps` are in dependency order.
fn chosen(steps: &[Planned<'_>], names: &[String]) -> Result<HashSet<usize>> {
    let mut chosen: HashSet<usize> = steps.iter().map(|step| step.place).filter(|_| names.is_empty()).collect();
    for name in names {
        let (name, with_dependents) = name.strip_suffix('+').map_or((name.as_str(), false), |name| (name, true));
        let mut reached = HashSet::new();
        for step in steps {
            if step.name == name || with_dependents && step.needs.iter().any(|place| reached.contains(place)) {
                reached.insert(step.place);
            }
        }
        if reached.is_empty() {
            return Err(Problem::new(format!("there is no step `{name}`"))
                .suggest(name, steps.iter().map(|step| &step.name))
                .invalid());
        }
        chosen.extend(reached);
    }
    Ok(chosen)
}

/// Moves the loaded files of each step that has an `archive`, but not those that another step has yet to load.
fn archive_loaded(pipeline: &Pipeline, steps: &[Planned<'_>], taken: &[(&Planned<'_>, StepDone)]) -> Result<()> {
    for (planned, done) in taken.iter().filter(|(_, done)| !done.loaded.is_empty()) {
        let Some(target) = &planned.step.archive else { continue };
        let has_finished =
            |step: &Planned<'_>| taken.iter().any(|(own, done)| own.place == step.place && !done.has_stopped());
        let waiting =
            steps.iter().filter(|other| other.place != planned.place && !other.is_copy() && !has_finished(other));
        let awaited = waiting.flat_map(|other| other.step.from.iter()).map(|pattern| find(&pipeline.folder, pattern));
        let awaited: HashSet<_> = awaited.flatten().flatten().map(|file| file.path).collect();
        let mut free = done.loaded.iter().filter(|file| !awaited.contains(&file.path));
        free.try_for_each(|file| archive(file, &pipeline.folder, target))?;
    }
    Ok(())
}

/// One step of a run.
pub(super) struct StepRun<'a> {
    pub engine: &'a Engine,
    pub pipeline: &'a Pipeline,
    pub planned: &'a Planned<'a>,
    pub options: &'a RunOptions,
    pub rehearsal: Option<&'a Rehearsal>,
}

/// What a step has done so far.
pub(super) struct StepDone {
    /// One for each batch, and one for whatever ended the step without a batch.
    pub reports: Vec<BatchReport>,
    /// The files whose rows are in its table.
    pub loaded: Vec<Found>,
    /// What followed from it in the hubs that refer to its own. A failure there holds no other step.
    followed: Vec<BatchReport>,
    since: Instant,
}

impl StepDone {
    pub(super) fn add(&mut self, report: BatchReport) {
        let seconds = std::mem::replace(&mut self.since, Instant::now()).elapsed().as_secs_f64();
        self.reports.push(BatchReport { seconds, ..report });
    }

    fn has_stopped(&self) -> bool {
        self.reports.iter().any(|report| matches!(report.status, Status::Failed | Status::Held))
    }
}

impl StepRun<'_> {
    /// `blocker` is a step of this run that it needs, and that did not succeed. A wrong call is an error only if the
    /// step `is_first` to do anything. Later it is the step's failure, so that the others' work is still reported.
    fn run(&self, lake: &mut Lake, blocker: Option<&str>, is_first: bool) -> Result<StepDone> {
        let mut done =
            StepDone { reports: Vec::new(), loaded: Vec::new(), followed: Vec::new(), since: Instant::now() };
        let stored = lake.memo(&self.pipeline.name, &self.planned.name);
        let mut memo = stored.clone();
        let outcome = lake.retrying(|lake| {
            if let Some(note) = self.reason_to_wait(lake, blocker)? {
                done.add(BatchReport { status: Status::Held, notes: vec![note], ..self.planned.report() });
                return Ok(Some(()));
            }
            self.options.progress.surveying(&self.planned.name);
            match &self.planned.work {
                Work::Load(load) => self.load(lake, load, &mut memo.seen, &mut done),
                Work::Copy => Ok(self.copy(lake)?.map(|report| done.add(report))),
                Work::Resolve(hub) => Ok(self.resolve(lake, hub)?.map(|report| done.add(report))),
                Work::Query(query) => Ok(self.query(lake, query)?.map(|report| done.add(report))),
            }
        });
        if let Err(error) = outcome {
            if is_first && done.reports.is_empty() && matches!(error, Error::Invalid(_)) {
                return Err(error);
            }
            done.add(self.planned.failed(interrupt::check().err().unwrap_or(error)));
        }
        if done.reports.iter().any(|report| report.status == Status::Failed) {
            // Whatever went wrong, the next run reads every file afresh.
            memo.seen.clear();
        }
        // The memo only saves time and explains a wait, so the step stands whatever becomes of it.
        if let Some(last) = done.reports.last()
            && note_outcome(lake, &mut memo, last).is_ok()
            && memo != stored
        {
            let _ = lake.save_memo(&memo);
        }
        if !done.reports.iter().all(|report| report.status == Status::Held) && !interrupt::is_requested() {
            let (record, variables) = (self.record(BatchKind::Retry), self.planned.step.origin.variables.clone());
            let followed = Following { engine: self.engine, record, variables }.run(lake, &self.planned.entity);
            done.followed = followed.unwrap_or_else(|error| vec![self.planned.failed(error)]);
        }
        if self.options.dry_run {
            done.reports.iter_mut().chain(&mut done.followed).for_each(|report| report.batch_id = None);
        }
        Ok(done)
    }

    fn reason_to_wait(&self, lake: &Lake, blocker: Option<&str>) -> Result<Option<String>> {
        if let Some(blocker) = blocker {
            return Ok(Some(format!("waits for `{blocker}`")));
        }
        if interrupt::is_requested() {
            return Ok(Some("the run was interrupted before it".into()));
        }
        for (pipeline, step) in &self.planned.needs_elsewhere {
            match lake.outcome_of(&lake.memo(pipeline, step))? {
                Some(outcome) if outcome.is_done() => {}
                Some(Outcome { status, .. }) => return Ok(Some(format!("waits for `{pipeline}.{step}` ({status})"))),
                None => return Ok(Some(format!("waits for `{pipeline}.{step}`, which has never run"))),
            }
        }
        Ok(None)
    }

    /// The record that each of its batches begins with.
    pub(super) fn record(&self, kind: BatchKind) -> BatchRecord {
        BatchRecord {
            pipeline: self.pipeline.name.clone(),
            step: self.planned.name.clone(),
            run_name: self.options.name.clone(),
            definition: self.planned.step.definition.clone(),
            ..BatchRecord::new(kind, &self.planned.entity)
        }
    }

    /// `None` for a batch that was overtaken.
    pub(super) fn report(&self, ended: Ended) -> Option<BatchReport> {
        let BatchReport { step, entity, .. } = self.planned.report();
        Some(BatchReport { step, entity, ..BatchReport::of(ended)? })
    }
}

/// Keeps how a step ended in its memo, unless its last batch says as much.
fn note_outcome(lake: &Lake, memo: &mut Memo, last: &BatchReport) -> Result<()> {
    memo.outcome = None;
    let status = match last.status {
        _ if last.batch_id.is_some() => return Ok(()),
        Status::Held => "held",
        Status::Failed => "failed",
        _ if lake.outcome_of(memo)?.is_some_and(|outcome| outcome.is_done()) => return Ok(()),
        _ => "skipped",
    };
    let note = last.error.first().map(Problem::to_string).or_else(|| last.notes.first().cloned());
    memo.outcome =
        Some(Outcome { status: status.into(), note, after_batch: lake.last_batch_of(memo)?.map(|batch| batch.id) });
    Ok(())
}
