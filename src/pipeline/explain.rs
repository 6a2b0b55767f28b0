//! What a pipeline would do.

use datafusion::physical_plan::displayable;
use serde::Serialize;

use super::order::{self, Planned, Rehearsed, Work};
use super::prepare::Prepared;
use crate::compile::{Compiled, StageDescription, describe};
use crate::engine::Engine;
use crate::error::Result;
use crate::input::find;
use crate::lake::{Lake, Staging};
use crate::load::sample_plan;
use crate::model::{Fill, Pipeline, Step};

/// What one step would do.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct StepExplanation {
    /// The step's name.
    pub step: String,
    /// The entity that it loads.
    pub entity: String,
    /// The steps that must succeed first.
    pub after: Vec<String>,
    /// The row stages that have anything to do, and then where the rows go.
    pub stages: Vec<StageDescription>,
    /// The DataFusion plan, for the first file that matches now.
    pub plan: String,
}

/// The steps, in the order in which they would run.
pub(crate) fn explain(lake: &Lake, engine: &Engine, pipeline: &Pipeline) -> Result<Vec<StepExplanation>> {
    let steps = order::plan(pipeline, lake, engine)?;
    let explanations = steps.iter().map(|(step, rehearsed)| {
        let (stages, plan) = match (&step.work, rehearsed) {
            (Work::Load(load), Rehearsed::Load(compiled)) => explain_load(load, compiled, pipeline, lake, engine)?,
            (Work::Copy, _) => (copy_stages(step.step), "Its relations are shown by `--graph`.\n".into()),
            (Work::Resolve(hub), _) => (super::resolving::stages(&hub.model), "It runs no query.\n".into()),
            (_, Rehearsed::Query(Some(plan))) => (query_stages(step), format!("{}\n", plan.display_indent())),
            _ => (query_stages(step), "It is planned once the tables that it reads exist.\n".into()),
        };
        let after =
            steps.iter().filter(|(other, _)| step.needs.contains(&other.place)).map(|(other, _)| other.name.clone());
        let elsewhere = step.needs_elsewhere.iter().map(|(pipeline, step)| format!("{pipeline}.{step}"));
        Ok(StepExplanation {
            step: step.name.clone(),
            entity: step.entity.clone(),
            after: after.chain(elsewhere).collect(),
            stages,
            plan,
        })
    });
    explanations.collect()
}

fn copy_stages(step: &Step) -> Vec<StageDescription> {
    let [from, to] = [step.selects_in(), step.applies_to()].map(crate::secret::redact);
    let starts = step.start.0.iter().map(|start| format!("from {} in {from}", start.table)).collect();
    let last = if step.delete.is_some() { format!("delete in {to}") } else { format!("{} to {to}", step.copy_fill()) };
    let stages = [("select", starts), ("modify", step.modify.keys().cloned().collect()), ("apply", vec![last])];
    let stages = stages.into_iter().map(|(stage, actions)| StageDescription { stage, actions });
    stages.filter(|stage| !stage.actions.is_empty()).collect()
}

fn query_stages(planned: &Planned<'_>) -> Vec<StageDescription> {
    let last = match &*planned.entity {
        "" => ("check", "fail if there is any row".into()),
        table => ("fill", format!("{} to data/{table}", planned.step.fill.unwrap_or(Fill::Replace))),
    };
    let query = ("query", planned.step.query.as_deref().unwrap_or_default().trim().to_owned());
    [query, last].map(|(stage, action)| StageDescription { stage, actions: vec![action] }).into()
}

fn explain_load(
    step: &Prepared<'_>,
    compiled: &Compiled,
    pipeline: &Pipeline,
    lake: &Lake,
    engine: &Engine,
) -> Result<(Vec<StageDescription>, String)> {
    let store = lake.store();
    let first = step.step.from.iter().filter_map(|pattern| find(&pipeline.folder, pattern).ok()).flatten().next();
    let sample = first.and_then(|file| file.survey(&compiled.wanted).ok()?.into_delivery(0, 0, &compiled.wanted).ok());
    let parts = sample.map(|delivery| delivery.parts(u64::MAX)).unwrap_or_default();
    let written = sample_plan(compiled, parts, &Staging::new(store.clone(), 0), engine.resources.threads)?;

    let (mut stages, entity) = (describe(compiled), &step.model.entity);
    let (plan, last) = match &step.step.source {
        // The hub takes the judged rows in place of a writer.
        Some(source) => (
            written.children()[0].clone(),
            ("hub", format!("match entities from {source} into golden/{entity} and links/{entity}")),
        ),
        None if step.model.key.is_empty() => (written, ("fill", format!("{} to data/{entity}", step.mode))),
        None => (written, ("fill", format!("{} to data/{entity} by {}", step.mode, step.model.key.join(", ")))),
    };
    stages.push(StageDescription { stage: last.0, actions: vec![last.1] });
    Ok((stages, displayable(plan.as_ref()).indent(false).to_string()))
}
