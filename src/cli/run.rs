//! `run` and `load`.

use std::path::Path;
use std::sync::Arc;

use super::arguments::{Global, How, Load, PipelineFile, Run};
use super::progress::Bar;
use super::{Ending, print, print_json, summary, terminal};
use crate::model::{List, Pipeline, Step};
use crate::{Problem, Result, RunOptions, Status};

impl PipelineFile {
    pub(super) fn read(&self) -> Result<Pipeline> {
        Pipeline::read(&self.pipeline, &self.variables.iter().cloned().collect())
    }
}

pub(super) fn run(global: &Global, arguments: Run) -> Result<Ending> {
    execute(global, &arguments.file.read()?, arguments.steps, &arguments.how)
}

pub(super) fn load(global: &Global, arguments: Load) -> Result<Ending> {
    let Load { model, files, fill, sequence_by, delete_when, source, max_quarantined, allow_empty, how } = arguments;
    // A pipeline waits for a file that it has loaded before. Someone who names one now expects it to be there.
    for file in &files {
        if crate::input::find(Path::new(""), file)?.is_empty() {
            return Err(Problem::new(format!("no file matches {file}")).refused());
        }
    }
    let step = Step {
        load: model,
        from: List(files),
        fill,
        sequence_by,
        delete_when,
        source,
        max_quarantined,
        allow_empty,
        ..Step::default()
    };
    execute(global, &Pipeline { name: "load".into(), steps: vec![step], ..Pipeline::default() }, Vec::new(), &how)
}

fn execute(global: &Global, pipeline: &Pipeline, steps: Vec<String>, how: &How) -> Result<Ending> {
    let mut sluicebox = global.open(how.machine.resources())?;
    let bar = Arc::new(Bar::new());
    let report = sluicebox.run(pipeline, &RunOptions { steps, reload: how.reload, progress: bar.clone() });
    bar.clear();
    let report = report?;
    if global.json { print_json(&report) } else { print(&summary::summary(&report, &global.lake)) }?;
    for batch in &report.batches {
        let in_step = |problem: &Problem| Problem {
            message: format!("step `{}`: {}", batch.step, problem.message),
            ..problem.clone()
        };
        terminal::show_problems("error", &batch.error.iter().map(in_step).collect::<Vec<_>>());
    }
    Ok(if report.status == Status::Succeeded { Ending::Done } else { Ending::Failed })
}
