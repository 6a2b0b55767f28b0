//! The batches that follow a change to a hub in the hubs that refer to it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::{BatchReport, Resubmission};
use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::hub::{Desk, Ruling};
use crate::lake::{Area, BatchKind, BatchRecord, Ended, Lake, Resolution, Staging};
use crate::model::{Model, Variables};
use crate::quarantine::Ids;

/// Brings references up to date, and resubmits the entities that were waiting for records that now exist.
pub(crate) struct Following<'a> {
    pub engine: &'a Engine,
    /// What the ledger is told of the run that this is part of.
    pub record: BatchRecord,
    /// For the hubs' data quality steps.
    pub variables: Arc<Variables>,
}

impl Following<'_> {
    /// Follows an entity that has `changed`, if it is a hub. There is a batch, and a report, only where there is something to do.
    pub(crate) fn run(&self, lake: &mut Lake, changed: &str) -> Result<Vec<BatchReport>> {
        let is_hub = |entity: &&str| {
            lake.snapshot().model_versions(entity).last().is_some_and(|model| model.get("hub").is_some())
        };
        let hubs: Vec<String> = lake.snapshot().entities().filter(is_hub).map(String::from).collect();
        let mut due: VecDeque<String> = hubs.iter().filter(|hub| changed == *hub).cloned().collect();
        let mut reports = Vec::new();
        while let Some(changed) = due.pop_front() {
            for entity in &hubs {
                let Some(mut model) = lake.snapshot().model(entity)? else { continue };
                if !model.referenced().any(|other| *other == changed || *entity == changed) {
                    continue;
                }
                model.origin.variables = self.variables.clone();
                reports.extend(lake.retrying(|lake| self.repoint(lake, &model))?);
                let retried = lake.retrying(|lake| self.retry(lake, &model))?;
                let has_new_links = |report: &BatchReport| report.counts.rows.created + report.counts.rows.linked > 0;
                due.extend(retried.iter().any(has_new_links).then(|| entity.clone()));
                reports.extend(retried);
            }
        }
        Ok(reports)
    }

    fn desk<'a>(&self, lake: &'a Lake, model: &'a Model, staging: &'a Staging) -> Desk<'a> {
        Desk { model, source: None, snapshot: lake.snapshot(), staging, memory: self.engine.resources.memory }
    }

    fn record(&self, model: &Model) -> BatchRecord {
        let BatchRecord { pipeline, run_name, .. } = self.record.clone();
        let (step, inputs) = (format!("{}_references", model.entity), model.entities_read().cloned().collect());
        BatchRecord { pipeline, run_name, step, inputs, ..BatchRecord::new(BatchKind::Retry, &model.entity) }
    }

    fn repoint(&self, lake: &mut Lake, model: &Model) -> Result<Option<Option<BatchReport>>> {
        // This look writes nothing, so it needs no batch of its own.
        let stale =
            self.desk(lake, model, &Staging::new(lake.store().clone(), 0)).read(|store| store.stale_references())?;
        if stale.is_empty() {
            return Ok(Some(None));
        }
        let ended = lake.transact(self.record(model), |lake, record, staging| {
            let (changes, links) = self.desk(lake, model, staging).change(|store| store.follow(&stale))?;
            let rows = &mut record.counts.rows;
            (rows.read, rows.accepted, rows.updated) = (links, links, links);
            Ok(changes)
        })?;
        Ok(report(ended, "updated the references to records that have arrived or been merged").map(Some))
    }

    fn retry(&self, lake: &mut Lake, model: &Model) -> Result<Option<Option<BatchReport>>> {
        let snapshot = lake.snapshot();
        if snapshot.files(&Area::Quarantine.table(&model.entity)).is_empty() {
            return Ok(Some(None));
        }
        // An entry that was judged since the hubs that it refers to last changed would fare no better now.
        let tables = model.referenced().flat_map(|entity| [Area::Links, Area::Golden].map(|area| area.table(entity)));
        let changed_at = tables.filter_map(|id| Some(snapshot.table(&id)?.changed_at)).max().unwrap_or_default();
        let since: BTreeSet<u64> = lake.ledger().ended_after(changed_at)?.iter().map(|batch| batch.id).collect();
        let (staging, mut ids) = (Staging::new(lake.store().clone(), 0), Ids::default());
        for source in model.hub.iter().flat_map(|hub| hub.sources.keys()) {
            let desk = Desk { source: Some(source), ..self.desk(lake, model, &staging) };
            ids.extend(desk.read(|store| store.entries_done_waiting(|batch| !since.contains(&batch)))?);
        }
        if ids.is_empty() {
            return Ok(Some(None));
        }
        let entries = Resubmission { engine: self.engine, model, ids, edit: Arc::new(Ok), ruling: Ruling::none() };
        let ended = entries.run(lake, self.record(model), Resolution::Retried)?;
        Ok(report(ended, "resubmitted the entities whose referenced records have arrived").map(Some))
    }
}

/// Follows what stewards have done to hubs since the log had this `version`.
pub(crate) fn follow_stewards(lake: &mut Lake, engine: &Engine, version: u64, variables: &Variables) -> Result<()> {
    let is_action = |batch: &&BatchRecord| batch.kind == BatchKind::Steward && batch.has_committed();
    let actions: Vec<BatchRecord> =
        lake.ledger().ended_after(version)?.into_iter().filter(is_action).cloned().collect();
    for action in actions {
        let (id, entity) = (action.id, action.entity.clone());
        let reports =
            Following { engine, record: action, variables: Arc::new(variables.clone()) }.run(lake, &entity)?;
        if let Some((step, problem)) = reports.iter().find_map(|report| Some((&report.step, report.error.first()?))) {
            let problem =
                Problem::new(format!("batch {id} is committed, but `{step}` failed after it: {}", problem.message));
            return Err(problem.hint("the next load of either hub tries that again").refused());
        }
    }
    Ok(())
}

/// `None` for a batch that was overtaken.
fn report(ended: Ended, note: &str) -> Option<BatchReport> {
    let report = BatchReport::of(ended)?;
    Some(BatchReport { notes: Vec::from_iter(report.error.is_empty().then(|| note.into())), ..report })
}
