//! `explain`.

use console::style;

use super::arguments::{Global, PipelineFile};
use super::terminal::{columns, plain};
use super::{Ending, print, print_json};
use crate::pipeline::StepExplanation;
use crate::{Resources, Result};

pub(super) fn explain(global: &Global, file: &PipelineFile) -> Result<Ending> {
    let pipeline = file.read()?;
    let steps = global.open(Resources::default())?.explain(&pipeline)?;
    if global.json {
        print_json(&serde_json::json!({"pipeline": pipeline.name, "steps": steps}))?;
    } else {
        print(&steps.iter().map(describe).collect::<Vec<_>>().join("\n"))?;
    }
    Ok(Ending::Done)
}

fn describe(step: &StepExplanation) -> String {
    let stages =
        step.stages.iter().map(|stage| (stage.stage, stage.actions.iter().map(String::as_str).collect::<Vec<_>>()));
    let rows = stages.chain([("plan", step.plan.lines().collect())]).flat_map(|(name, lines)| {
        let labels = std::iter::once(name).chain(std::iter::repeat(""));
        labels.zip(lines).map(|(label, line)| vec![style(label).dim().to_string(), plain(line)])
    });
    let after =
        if step.after.is_empty() { String::new() } else { format!(", after {}", plain(&step.after.join(", "))) };
    format!("{}{after}\n{}", style(plain(&step.step)).bold(), columns(&rows.collect::<Vec<_>>(), "  ", &[]))
}
