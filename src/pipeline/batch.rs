//! One batch: begin it, stage it, and commit or fail it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::prepare::Prepared;
use super::{BatchReport, Progress, Status};
use crate::engine::Engine;
use crate::error::{Place, Problem, Result, quoted_list};
use crate::exec::{Judged, Layout, Stage, Tally};
use crate::hub;
use crate::input::Delivery;
use crate::lake::{BatchKind, BatchRecord, Changes, DeliveryRecord, Ended, Lake, Snapshot, Staging};
use crate::load::{self, Pending, Request};
use crate::model::{ExtraColumns, Model, Step};

pub(super) struct Batch<'a> {
    pub engine: &'a Engine,
    pub pipeline: &'a str,
    pub step: &'a Prepared<'a>,
    pub progress: &'a Arc<dyn Progress>,
}

pub(super) enum Outcome {
    Ended(Box<BatchReport>),
    /// Another writer changed what the batch had read. Its files must be chosen again.
    Overtaken,
}

impl Batch<'_> {
    pub(super) fn run(&self, lake: &mut Lake, files: Vec<Pending>) -> Result<Outcome> {
        let step = self.step;
        let names = files.iter().map(|file| file.survey.name().to_owned()).collect();
        let delivery = |Pending { path, survey, extends, replaces }: &Pending| DeliveryRecord {
            path: path.clone(),
            bytes: survey.bytes(),
            fingerprint: survey.fingerprint.clone(),
            extends: extends.map(|(id, _)| id),
            records: extends.map_or(0, |(_, records)| records),
            replaces: replaces.clone(),
            ..DeliveryRecord::default()
        };
        let record = BatchRecord {
            pipeline: self.pipeline.into(),
            step: step.name.clone(),
            inputs: step.model.joined_entities().cloned().collect(),
            fill: step.model.hub.is_none().then_some(step.mode),
            source: step.step.source.clone(),
            deliveries: files.iter().map(delivery).collect(),
            ..BatchRecord::new(BatchKind::Load, &step.model.entity)
        };
        let (record, error) =
            match lake.transact(record, |lake, record, staging| self.stage(lake, staging, files, record))? {
                Ended::Committed(record) => (record, None),
                Ended::Failed(record, error) => (record, Some(error)),
                Ended::Overtaken => return Ok(Outcome::Overtaken),
            };
        let extra_columns: indexmap::IndexSet<_> =
            record.deliveries.iter().flat_map(|delivery| delivery.extra_columns.clone()).collect();
        let report = BatchReport {
            batch_id: Some(record.id),
            status: if error.is_some() { Status::Failed } else { Status::Succeeded },
            error: error.map(|error| error.problems()).unwrap_or_default(),
            counts: record.counts.clone(),
            files: names,
            extra_columns: extra_columns.into_iter().collect(),
            ..step.report()
        };
        Ok(Outcome::Ended(report.into()))
    }

    /// Does the batch's work, and fills in `record` as far as it gets.
    pub(super) fn stage(
        &self,
        lake: &Lake,
        staging: &Staging,
        files: Vec<Pending>,
        record: &mut BatchRecord,
    ) -> Result<Changes> {
        let Prepared { step, model, mode, .. } = self.step;
        let snapshot = lake.snapshot();
        let compiled = self.step.compile(snapshot)?;
        add_ancestors(model, snapshot, &mut record.models)?;
        let (mut deliveries, mut replaced) = (Vec::new(), BTreeMap::new());
        for (file, recorded) in files.into_iter().zip(&mut record.deliveries) {
            let delivery = file.survey.into_delivery(recorded.id, recorded.records, &compiled.wanted)?;
            note_extra_columns(&delivery, step, recorded)?;
            step.source.iter().try_for_each(|source| delivery.check_source(source))?;
            deliveries.push(delivery);
            replaced.extend((!file.replaces.is_empty()).then_some((recorded.id, file.replaces)));
        }

        let progress = self.progress.clone();
        let request = Request {
            model,
            compiled: &compiled,
            mode: *mode,
            deliveries: &deliveries,
            replaced: &replaced,
            lake,
            snapshot,
            staging,
            engine: self.engine,
            on_records: Arc::new(move |records| progress.advance(records)),
        };
        let known = |records: std::ops::Range<u64>| (records.end < u64::MAX).then_some(records.end - records.start);
        self.progress.reading(request.parts().into_iter().map(|part| known(part.records)).sum());
        let (mut changes, tally) = match &step.source {
            Some(source) => incorporate(&request, source)?,
            None => load::load(&request)?,
        };
        for (delivery, recorded) in deliveries.iter().zip(&mut record.deliveries) {
            note_extra_columns(delivery, step, recorded)?;
        }
        for delivery in &mut record.deliveries {
            delivery.records = tally.last_records.get(&delivery.id).copied().unwrap_or(delivery.records);
        }
        record.counts = tally.counts.clone();
        load::check_outcome(&request, step, &tally)?;
        changes.push_model(model)?;
        Ok(changes)
    }
}

/// Records the columns that the model lacks, as far as the delivery has been read, and fails if the step forbids them.
fn note_extra_columns(delivery: &Delivery, step: &Step, recorded: &mut DeliveryRecord) -> Result<()> {
    recorded.extra_columns = delivery.extra_columns();
    if step.extra_columns == ExtraColumns::Warn || recorded.extra_columns.is_empty() {
        return Ok(());
    }
    let problem = Problem::new(format!("the model lacks the columns {}", quoted_list(&recorded.extra_columns)));
    Err(problem
        .at(Place::file(delivery.name()))
        .hint("add them to it, with `in_use: false` to leave them out")
        .refused())
}

/// Judges a hub's deliveries in parallel, and hands the entities to the hub in load order.
fn incorporate(request: &Request<'_>, source: &str) -> Result<(Changes, Tally)> {
    let Request { model, compiled, staging, engine, .. } = *request;
    if let Some(hub) = model.hub.as_ref().filter(|hub| !hub.sources.contains_key(source)) {
        return Err(Problem::new(format!("`{}` has no source `{source}`", model.entity))
            .suggest(source, hub.sources.keys())
            .refused());
    }
    let judge = |records: RecordBatch| {
        (request.on_records)(records.num_rows() as u64);
        let schema = compiled.judge.output_schema(records.schema_ref());
        Ok(Judged::new(compiled.judge.judge(&records, &schema)?, Layout::of(&schema)?))
    };
    let mut changes = request.prepare_tables()?;
    let snapshot = &request.snapshot.with(&changes);
    let entities = load::in_order(&engine.pool, request.parts(), judge);
    let outcome =
        hub::incorporate(hub::Request { model, source, snapshot, staging, memory: engine.resources.memory }, entities)?;
    changes.extend(outcome.changes);
    Ok((changes, outcome.tally))
}

/// Notes the version in force of each of a model's ancestors.
fn add_ancestors(model: &Model, snapshot: &Snapshot, versions: &mut BTreeMap<String, usize>) -> Result<()> {
    for parent in model.joined_entities() {
        if versions.insert(parent.clone(), snapshot.model_versions(parent).len()).is_none() {
            add_ancestors(&snapshot.model(parent)?.unwrap_or_default(), snapshot, versions)?;
        }
    }
    Ok(())
}
