//! `run` and `load`.

use std::sync::Arc;

use super::arguments::{Global, How, Load, Master, PipelineFile, Run};
use super::conf::Settings;
use super::progress::Bar;
use super::{Ending, print, print_json, summary, terminal};
use crate::mask::MaskKey;
use crate::model::{List, Pipeline, Step};
use crate::pipeline::Status;
use crate::{Problem, Result, RunOptions};

impl PipelineFile {
    pub(super) fn read(&self) -> Result<Pipeline> {
        Pipeline::read(&self.pipeline, &Vec::from_iter(self.variables.iter().map(|(name, value)| (&**name, &**value))))
    }
}

pub(super) fn run(global: &Global, arguments: Run) -> Result<Ending> {
    execute(
        global,
        &arguments.file.read()?,
        (arguments.steps, arguments.yes),
        &arguments.how,
        arguments.how.settings()?,
    )
}

pub(super) fn load(global: &Global, arguments: Load) -> Result<Ending> {
    let Load {
        model,
        files,
        fill,
        sequence_by,
        delete_when,
        source,
        stage,
        max_quarantined,
        allow_empty,
        variables,
        how,
    } = arguments;
    let settings = how.settings()?;
    files.iter().try_for_each(|file| crate::input::find_some(file).map(drop))?;
    let written: Vec<_> = files.iter().map(|file| crate::secret::without_logins(file)).collect();
    // A shell may have expanded a pattern into thousands, and the deliveries name them all.
    let definition = serde_json::json!({"load": model, "from": written[..written.len().min(10)]});
    let mut step = Step {
        load: model,
        from: List(files).into(),
        fill,
        sequence_by,
        delete_when,
        source,
        name: stage.as_ref().map(|area| format!("stage_{area}")),
        stage,
        max_quarantined,
        allow_empty,
        definition,
        ..Step::default()
    };
    step.origin.variables = variables.values().into();
    execute(global, &Pipeline::of_step("load", step), (Vec::new(), false), &how, settings)
}

pub(super) fn execute(
    global: &Global,
    pipeline: &Pipeline,
    (steps, yes): (Vec<String>, bool),
    how: &How,
    settings: Settings,
) -> Result<Ending> {
    let Settings { machine, name } = settings;
    let mut sluicebox = global.open_on(&machine)?;
    if how.dry_run && matches!(machine.master, Some(Master::Cluster(_))) {
        let problem =
            Problem::new("a dry run works on this machine alone, since executors could write only to the lake");
        terminal::show_problems("warning", &[problem]);
    }
    terminal::show_problems("warning", MaskKey::warning().as_slice());
    let bar = Arc::new(Bar::new());
    let report = sluicebox.run(
        pipeline,
        &RunOptions { steps, yes, reload: how.reload, dry_run: how.dry_run, name, progress: bar.clone() },
    );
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
    terminal::show_problems("error", &report.error);
    Ok(if report.status == Status::Succeeded { Ending::Done } else { Ending::Failed })
}
