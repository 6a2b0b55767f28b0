//! Taking a pipeline's steps in order.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use rayon::prelude::*;

use super::batch::{Batch, Outcome};
use super::prepare::{Prepared, prepare};
use super::report::silent;
use super::{BatchReport, Progress, RunReport, Status, TableReport};
use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::input::{Found, WILDCARDS, Wanted, find, tidy};
use crate::lake::{Area, BatchStatus, Lake};
use crate::load::{History, Selection};
use crate::model::{Batching, Fill, Pipeline};

/// How often a step is done again because another writer got in first.
const ATTEMPTS: usize = 20;

/// How to run a pipeline.
#[derive(Clone)]
pub struct RunOptions {
    /// The steps to run, or none for all. A `+` after a name adds the steps that depend on it.
    pub steps: Vec<String>,
    /// Whether to load deliveries again, in place of their earlier rows.
    pub reload: bool,
    /// Told how the work goes.
    pub progress: Arc<dyn Progress>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self { steps: Vec::new(), reload: false, progress: silent() }
    }
}

pub(crate) fn run(lake: &mut Lake, engine: &Engine, pipeline: &Pipeline, options: &RunOptions) -> Result<RunReport> {
    let started = Instant::now();
    lake.refresh()?;
    let steps: Vec<_> = prepare(pipeline, lake)?.into_iter().map(|(step, _)| step).collect();
    let chosen = chosen(&steps, &options.steps)?;
    let (mut batches, mut stopped) = (Vec::new(), Vec::<&Prepared<'_>>::new());
    for step in steps.iter().filter(|step| chosen.contains(&step.place)) {
        let has_failed = |name: &&str| {
            lake.ledger().last_of_step(name).ok().flatten().is_none_or(|batch| batch.status != BatchStatus::Succeeded)
        };
        let blocker = stopped.iter().find(|other| step.needs.contains(&other.place)).map(|other| other.name.as_str());
        let reports = match blocker.or_else(|| step.needs_elsewhere.iter().copied().find(has_failed)) {
            Some(blocker) => vec![BatchReport {
                status: Status::Held,
                notes: vec![format!("waits for `{blocker}`")],
                ..step.report()
            }],
            None => StepRun { lake, engine, pipeline, step, options }.run()?,
        };
        if reports.iter().any(|report| matches!(report.status, Status::Failed | Status::Held)) {
            stopped.push(step);
        }
        batches.extend(reports);
    }
    lake.publish()?;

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
        status: if stopped.is_empty() { Status::Succeeded } else { Status::Failed },
        pipeline: pipeline.name.clone(),
        tables: tables.collect(),
        batches,
        seconds: started.elapsed().as_secs_f64(),
    })
}

/// The places of the steps that `names` asks for. `steps` are in dependency order.
fn chosen(steps: &[Prepared<'_>], names: &[String]) -> Result<HashSet<usize>> {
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

impl Prepared<'_> {
    pub(super) fn report(&self) -> BatchReport {
        BatchReport { step: self.name.clone(), entity: self.model.entity.clone(), ..BatchReport::default() }
    }
}

struct StepRun<'a> {
    lake: &'a mut Lake,
    engine: &'a Engine,
    pipeline: &'a Pipeline,
    step: &'a Prepared<'a>,
    options: &'a RunOptions,
}

impl StepRun<'_> {
    /// A report for each batch. Only a lake that cannot be used at all is an error.
    fn run(&mut self) -> Result<Vec<BatchReport>> {
        let (step, mut reports, mut done) = (self.step, Vec::new(), HashSet::new());
        let failed = |error| BatchReport { status: Status::Failed, error, ..step.report() };
        'attempt: for _ in 0..ATTEMPTS {
            self.options.progress.surveying(&step.name);
            let mut started = Instant::now();
            let Selection { mut pending, mut notes } = match self.select() {
                Ok(selection) => selection,
                Err(error) => return Ok([reports, vec![failed(error.problems())]].concat()),
            };
            pending.retain(|pending| !done.contains(&pending.path));
            if pending.is_empty() && reports.is_empty() {
                notes.extend(self.model_has_changed()?.then(|| {
                    "the model has changed since these files were loaded: `--reload` applies it to them".into()
                }));
                return Ok(vec![BatchReport { notes, ..step.report() }]);
            }
            let per_file = step.step.batch == Batching::PerFile && step.mode != Fill::Replace;
            while !pending.is_empty() {
                let files: Vec<_> = pending.drain(..if per_file { 1 } else { pending.len() }).collect();
                let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
                let batch = Batch {
                    engine: self.engine,
                    pipeline: &self.pipeline.name,
                    step,
                    progress: &self.options.progress,
                };
                let Outcome::Ended(mut report) = batch.run(self.lake, files)? else { continue 'attempt };
                report.notes.append(&mut notes);
                report.seconds = std::mem::replace(&mut started, Instant::now()).elapsed().as_secs_f64();
                if report.status == Status::Failed && !pending.is_empty() {
                    report.notes.push(format!(
                        "{} later files are held until this one loads",
                        std::mem::take(&mut pending).len()
                    ));
                }
                reports.push(*report);
                done.extend(paths);
            }
            return Ok(reports);
        }
        reports.push(failed(vec![
            Problem::new(format!("other writers kept changing `{}`", step.model.entity)).hint("run again"),
        ]));
        Ok(reports)
    }

    fn history(&self) -> Result<History<'_>> {
        History::of(self.lake.ledger(), &self.step.model.entity, &self.step.name, self.step.mode)
    }

    fn select(&mut self) -> Result<Selection> {
        self.lake.refresh()?;
        let wanted = Wanted::new(&self.step.reading);
        let surveys = self
            .files()?
            .par_iter()
            .map(|file| Ok((file.path.clone(), file.survey(&wanted)?)))
            .collect::<Result<Vec<_>>>()?;
        let mut paths = HashSet::new();
        let surveys: Vec<_> = surveys.into_iter().filter(|(path, _)| paths.insert(path.clone())).collect();
        if surveys.is_empty() {
            return Ok(Selection { pending: Vec::new(), notes: vec!["no file matches".into()] });
        }
        self.history()?.select(surveys, self.step.mode, self.options.reload)
    }

    /// In load order: as listed, and by name within each pattern.
    fn files(&self) -> Result<Vec<Found>> {
        let (step, folder, history) = (self.step.step, &self.pipeline.folder, self.history()?);
        let (mut files, mut missing) = (Vec::new(), None);
        for (index, pattern) in step.from.iter().enumerate() {
            let path = folder.join(pattern);
            let found = find(folder, pattern)?;
            // A file that was named, and has never been loaded, is missed even if others are there.
            let was_loaded =
                || history.deliveries().any(|old| std::path::Path::new(&old.path).file_name() == path.file_name());
            let is_named = !pattern.contains(WILDCARDS) && !path.is_dir();
            if found.is_empty() && missing.as_ref().is_none_or(|(_, _, is_needed)| !is_needed) {
                missing = Some((index, path.clone(), is_named && !was_loaded()));
            }
            files.extend(found);
        }
        let is_partial_replace = self.step.mode == Fill::Replace && !files.is_empty();
        match missing {
            Some((index, path, is_needed))
                if is_needed || is_partial_replace || files.is_empty() && history.last().is_none() =>
            {
                let problem = Problem::new(format!("no file matches {}", tidy(&path).display()));
                Err(step.origin.locate(&format!("from/{index}"), problem).refused())
            }
            _ => Ok(files),
        }
    }

    fn model_has_changed(&self) -> Result<bool> {
        let (entity, snapshot) = (&self.step.model.entity, self.lake.snapshot());
        let version = self.history()?.last().and_then(|batch| batch.models.get(entity).copied());
        let used = version.and_then(|version| snapshot.model_versions(entity).get(version - 1));
        Ok(used.is_some_and(|used| serde_json::to_value(&self.step.model).is_ok_and(|now| now != *used)))
    }
}
