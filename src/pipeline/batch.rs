//! One batch of a load.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::prepare::Prepared;
use super::run::StepRun;
use super::staged::Stager;
use super::{BatchReport, Progress};
use crate::engine::Engine;
use crate::error::{Place, Problem, Result, quoted_list};
use crate::exec::Tally;
use crate::hub;
use crate::input::Delivery;
use crate::lake::{BatchKind, BatchRecord, Changes, DeliveryRecord, Ended, Lake, Snapshot, Staging};
use crate::load::{self, Pending, Request, Trailer};
use crate::model::{ExtraColumns, Model, Step};
use crate::quarantine::staged::StagingArea;

impl StepRun<'_> {
    /// Loads some files. `None` if another writer changed what the batch had read, so they must be chosen again.
    pub(super) fn load_batch(
        &self,
        lake: &mut Lake,
        load: &Prepared<'_>,
        files: Vec<Pending>,
    ) -> Result<Option<BatchReport>> {
        let names = files.iter().map(|file| file.arrival.file.name.clone()).collect();
        let delivery = |Pending { arrival, extends, replaces, precedes }: &Pending| DeliveryRecord {
            path: arrival.file.path.clone(),
            bytes: arrival.file.bytes,
            fingerprint: arrival.fingerprint.clone(),
            position: arrival.position.clone(),
            extends: extends.map(|(id, _)| id),
            records: extends.map_or(0, |(_, records)| records),
            replaces: replaces.clone(),
            precedes: *precedes,
            ..DeliveryRecord::default()
        };
        let archive = load.step.archive.as_ref().map(|archive| crate::input::locate(&self.pipeline.folder, archive));
        let details = [(crate::lake::ARCHIVE, archive), ("area", load.step.stage.clone())];
        let record = BatchRecord {
            inputs: load.model.entities_read().cloned().collect(),
            fill: load.model.hub.is_none().then_some(load.mode),
            source: load.step.source.clone(),
            deliveries: files.iter().map(delivery).collect(),
            details: details.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect(),
            ..self.record(if load.step.stage.is_some() { BatchKind::Stage } else { BatchKind::Load })
        };
        let ended = lake.transact(record, |lake, record, staging| {
            load.stage(lake, self.engine, &self.options.progress, staging, files, record)
        })?;
        let staged_in = load.step.stage.clone().filter(|_| matches!(ended, Ended::Committed(_)));
        Ok(self.report(ended).map(|report| BatchReport { files: names, staged_in, ..report }))
    }
}

impl Prepared<'_> {
    /// Does a batch's work, and fills in `record` as far as it gets.
    pub(super) fn stage(
        &self,
        lake: &Lake,
        engine: &Engine,
        progress: &Arc<dyn Progress>,
        staging: &Staging,
        files: Vec<Pending>,
        record: &mut BatchRecord,
    ) -> Result<Changes> {
        let Prepared { step, model, mode, expectations, .. } = self;
        let snapshot = lake.snapshot();
        let compiled = self.compile(snapshot)?;
        add_ancestors(model, snapshot, &mut record.models)?;
        let (mut deliveries, mut replaced) = (Vec::new(), BTreeMap::new());
        let (mut trailers, mut precedes) = (Vec::new(), BTreeMap::new());
        for (mut file, recorded) in files.into_iter().zip(&mut record.deliveries) {
            let mut survey = file.arrival.take_survey(&compiled.wanted)?;
            recorded.bytes = survey.bytes();
            let trailer = expectations.take_trailer(&mut survey)?;
            if matches!(trailer, Trailer::Missing) {
                expectations.judge(survey.name(), recorded, &trailer, &mut record.checks)?;
            }
            trailers.push(trailer);
            let delivery = survey.into_delivery(recorded.id, recorded.records, &compiled.wanted)?;
            note_extra_columns(&delivery, None, step, recorded)?;
            step.source.iter().try_for_each(|source| delivery.check_source(source))?;
            deliveries.push(delivery);
            precedes.extend(file.precedes.map(|newer| (recorded.id, newer)));
            replaced.extend((!file.replaces.is_empty()).then_some((recorded.id, file.replaces)));
        }

        let watcher = progress.clone();
        let request = Request {
            deliveries: &deliveries,
            replaced: &replaced,
            precedes: &precedes,
            on_records: Arc::new(move |records| watcher.advance(records)),
            ..Request::new(model, &compiled, *mode, (lake, engine, staging))
        };
        let known = |records: std::ops::Range<u64>| (records.end < u64::MAX).then_some(records.end - records.start);
        progress.reading(request.parts().into_iter().map(|part| known(part.records)).sum());
        let (mut changes, tally) = match &step.source {
            Some(source) => incorporate(&request, source, step.stage.as_deref())?,
            None => load::load(&request)?,
        };
        for (delivery, recorded) in deliveries.iter().zip(&mut record.deliveries) {
            note_extra_columns(delivery, tally.strays.get(&delivery.id), step, recorded)?;
        }
        for delivery in &mut record.deliveries {
            delivery.records = tally.last_records.get(&delivery.id).copied().unwrap_or(delivery.records);
        }
        record.counts = tally.counts.clone();
        record.inputs.extend(changes.journals.iter().any(|journal| journal.recalls).then(|| model.entity.clone()));
        for ((delivery, recorded), trailer) in deliveries.iter().zip(&record.deliveries).zip(&trailers) {
            expectations.judge(delivery.name(), recorded, trailer, &mut record.checks)?;
        }
        load::check_outcome(&request, step, &tally)?;
        changes.push_model(model)?;
        Ok(changes)
    }
}

/// Records the columns that the model lacks, as far as the delivery has been read, and fails if the step forbids them.
fn note_extra_columns(
    delivery: &Delivery,
    in_items: Option<&BTreeSet<String>>,
    step: &Step,
    recorded: &mut DeliveryRecord,
) -> Result<()> {
    recorded.extra_columns = delivery.extra_columns();
    recorded.extra_columns.extend(in_items.into_iter().flatten().cloned());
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
fn incorporate(request: &Request<'_>, source: &str, area: Option<&str>) -> Result<(Changes, Tally)> {
    let Request { model, staging, engine, .. } = *request;
    if let Some(hub) = model.hub.as_ref().filter(|hub| !hub.sources.contains_key(source)) {
        return Err(Problem::new(format!("`{}` has no source `{source}`", model.entity))
            .suggest(source, hub.sources.keys())
            .refused());
    }
    let mut changes = request.prepare_tables()?;
    let snapshot = &request.snapshot().with(&changes);
    let entities = request.judged()?;
    let hub =
        hub::Request { model, source, snapshot, staging, memory: engine.resources.memory, ruling: hub::Ruling::none() };
    let (more, tally) = match area {
        Some(name) => Stager { request, hub, area: StagingArea { entity: &model.entity, name } }.stage(entities)?,
        None => hub::incorporate(hub, entities).map(|outcome| (outcome.changes, outcome.tally))?,
    };
    changes.extend(more);
    Ok((changes, tally))
}

/// Notes the version in force of each of a model's ancestors.
pub(super) fn add_ancestors(model: &Model, snapshot: &Snapshot, versions: &mut BTreeMap<String, usize>) -> Result<()> {
    for parent in model.other_joined_entities() {
        if versions.insert(parent.clone(), snapshot.model_versions(parent).len()).is_none() {
            add_ancestors(&snapshot.model(parent)?.unwrap_or_default(), snapshot, versions)?;
        }
    }
    Ok(())
}
