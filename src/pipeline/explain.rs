//! What a pipeline would do.

use std::sync::Arc;

use datafusion::physical_plan::displayable;
use serde::Serialize;

use super::prepare::prepare;
use crate::compile::{StageDescription, describe};
use crate::engine::Engine;
use crate::error::Result;
use crate::exec::Nest;
use crate::exec::keys::Slice;
use crate::input::find;
use crate::lake::{Lake, Staging};
use crate::load::plan;
use crate::model::Pipeline;

/// What one step would do.
#[derive(Clone, Debug, Serialize)]
pub struct StepExplanation {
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
    let (steps, store) = (prepare(pipeline, lake)?, lake.store());
    let explanations = steps.iter().map(|(step, compiled)| {
        let first = step.step.from.iter().filter_map(|pattern| find(&pipeline.folder, pattern).ok()).flatten().next();
        let sample =
            first.and_then(|file| file.survey(&compiled.wanted).ok()?.into_delivery(0, 0, &compiled.wanted).ok());
        let parts = sample.map(|delivery| delivery.parts(u64::MAX)).unwrap_or_default();
        let nests = compiled
            .nestings
            .iter()
            .map(|nesting| Nest::new(nesting.clone(), store.clone(), Vec::new(), None, Slice::WHOLE));
        let staging = Staging::new(store.clone(), 0);
        let written = plan(compiled, parts, nests.collect(), &staging, engine.resources.threads, Arc::new(drop));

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
        let after =
            steps.iter().filter(|(other, _)| step.needs.contains(&other.place)).map(|(other, _)| other.name.as_str());
        StepExplanation {
            step: step.name.clone(),
            entity: entity.clone(),
            after: after.chain(step.needs_elsewhere.iter().copied()).map(String::from).collect(),
            stages,
            plan: displayable(plan.as_ref()).indent(false).to_string(),
        }
    });
    Ok(explanations.collect())
}
