//! `resolve` steps.

use std::path::Path;

use serde_json::json;

use super::prepare::{Prepared, read_model};
use super::run::StepRun;
use super::{BatchReport, Status};
use crate::compile::StageDescription;
use crate::error::{Problem, Result};
use crate::hub::Desk;
use crate::lake::{BatchKind, BatchRecord, Lake, Snapshot, Topic};
use crate::model::{Fill, Model, Step};
use crate::resolve::{self, ResolveReport};

/// Among a batch's details, the fingerprints of what it read and of what it left.
const BEFORE: &str = "before";
const AFTER: &str = "after";

/// Reads a step's model, as a load that has no files.
pub(super) fn prepare<'a>(step: &'a Step, name: &str, folder: &Path, snapshot: &Snapshot) -> Result<Prepared<'a>> {
    let model = read_model(name, folder, snapshot)?.map_err(|problem| step.origin.invalid("resolve", problem))?;
    if model.hub.is_none() {
        let problem =
            Problem::new(format!("`{}` has no `hub` section, so it has no golden records to resolve", model.entity));
        return Err(step.origin.invalid("resolve", problem));
    }
    Ok(Prepared { name: format!("{}_resolve", model.entity), ..Prepared::alone(step, &model, Fill::Merge) })
}

pub(super) fn stages(model: &Model) -> Vec<StageDescription> {
    let resolve = model.hub.as_ref().and_then(|hub| hub.resolve.clone()).unwrap_or_default();
    let (entity, [review_above, merge_above]) = (&model.entity, resolve.thresholds());
    let attributes =
        if resolve.attributes.is_empty() { "every attribute".into() } else { resolve.attributes.join(", ") };
    let stages = [
        ("learn", format!("weights for {attributes} from links/{entity}, unless few have changed")),
        ("merge", format!("records of golden/{entity} that are one thing with a probability above {merge_above}")),
        ("review", format!("other pairs above {review_above} go to review.{entity}")),
    ];
    stages.map(|(stage, action)| StageDescription { stage, actions: vec![action] }).into()
}

impl StepRun<'_> {
    /// One attempt. `None` if it was overtaken.
    pub(super) fn resolve(&self, lake: &mut Lake, prepared: &Prepared<'_>) -> Result<Option<BatchReport>> {
        let (model, anew) = (&prepared.model, self.options.reload);
        let skipped =
            |notes: Vec<String>| Ok(Some(BatchReport { status: Status::Skipped, notes, ..self.planned.report() }));
        let Some(before) = resolve::fingerprint(model, lake.snapshot())?.map(serde_json::Value::from) else {
            return skipped(vec![format!("`{}` has no golden records yet", model.entity)]);
        };
        let counts = |batch: &BatchRecord| {
            batch.kind == BatchKind::Resolve && batch.has_committed() && batch.rolled_back.is_none_or(|mark| !mark.redo)
        };
        match lake.ledger().last(Topic::Entity(&model.entity), counts)?.filter(|_| !anew) {
            Some(last) if last.rolled_back.is_none() && last.details.get(AFTER) == Some(&before) => {
                return skipped(Vec::new());
            }
            Some(last) if last.rolled_back.is_some() && last.details.get(BEFORE) == Some(&before) => {
                let note =
                    "it was rolled back, and stays out until the records or the model change, or `--reload` is given";
                return skipped(vec![note.into()]);
            }
            _ => {}
        }
        let mut done = None;
        let ended = lake.transact(self.record(BatchKind::Resolve), |lake, record, staging| {
            let snapshot = lake.snapshot();
            prepared.compile(snapshot)?;
            let desk = Desk { model, source: None, snapshot, staging, memory: self.engine.resources.memory };
            let (mut changes, report) = resolve::resolve(desk, anew)?;
            changes.push_model(model)?;
            let after = json!(resolve::fingerprint(model, &snapshot.with(&changes))?);
            record.details =
                [(BEFORE.into(), before), (AFTER.into(), after), (resolve::REPORT.into(), json!(report))].into();
            done = Some(report);
            Ok(changes)
        })?;
        Ok(self.report(ended).map(|report| {
            let resolve = done.filter(|_| report.status == Status::Succeeded);
            BatchReport { notes: resolve.iter().flat_map(|report| advice(report, model)).collect(), resolve, ..report }
        }))
    }
}

/// What the user should change, if this is not what they wanted.
fn advice(report: &ResolveReport, model: &Model) -> Vec<String> {
    // A source is taken to have one record for each thing, so by default its own duplicates are found and not merged.
    let unmerged = report.multiple_links.iter().flat_map(|(source, pairs)| {
        let pairs =
            if *pairs == 1 { "1 pair of duplicates was".into() } else { format!("{pairs} pairs of duplicates were") };
        [
            format!("{pairs} not merged, because a golden record may hold only one record from `{source}`"),
            format!("to merge them, set `multiple_links: true` under `hub.sources.{source}`, and run again"),
        ]
    });
    let has_own_keys = model.hub.iter().flat_map(|hub| &hub.resolve).any(|resolve| !resolve.blocking.is_empty());
    let capped = (has_own_keys && report.capped_blocks > 0).then(|| {
        format!(
            "`blocking` makes blocks too large to compare in full ({}): add attributes to its keys, or leave it out",
            report.capped_blocks
        )
    });
    unmerged.chain(capped).collect()
}
