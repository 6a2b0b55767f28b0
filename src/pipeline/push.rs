//! Making a model current without loading anything.

use super::prepare::Prepared;
use super::report::silent;
use crate::engine::Engine;
use crate::error::Result;
use crate::lake::{Area, BatchKind, BatchRecord, Lake};
use crate::model::{Change, Fill, Model, Step, diff};

/// What a push did.
#[derive(Clone, Debug, serde::Serialize)]
pub(crate) struct Pushed {
    /// The model's entity.
    pub entity: String,
    /// The version that is now current, from 1.
    pub version: usize,
    /// `None` if the model was current already.
    pub batch_id: Option<u64>,
    /// How it differs from the version before.
    pub changes: Vec<Change>,
}

/// A push is a load of no files, so every table takes the model's shape exactly as a load would leave it.
pub(crate) fn push(lake: &mut Lake, engine: &Engine, model: &Model) -> Result<Pushed> {
    let entity = &model.entity;
    let source = model.hub.as_ref().and_then(|hub| hub.sources.keys().next().cloned());
    let step = Step { source, ..Step::default() };
    lake.retrying(|lake| {
        let snapshot = lake.snapshot();
        let changes = snapshot.model(entity)?.map(|old| diff(&old, model)).unwrap_or_default();
        let mut batch_id = None;
        if snapshot.model_versions(entity).last() != Some(&model.to_json()) {
            // No change breaks an entity that has no rows.
            let has_rows = |area: Area| snapshot.table(&area.table(entity)).is_some_and(|table| table.rows() > 0);
            let is_breaking = changes.iter().any(|change| change.breaking);
            let starts_afresh = is_breaking && !has_rows(Area::Data) && !has_rows(Area::Quarantine);
            let mode = if starts_afresh { Fill::Replace } else { Fill::None };
            let step = Prepared::alone(&step, model, mode);
            step.compile(snapshot)?;
            let inputs = model.joined_entities().cloned().collect();
            let record =
                BatchRecord { step: "model push".into(), inputs, ..BatchRecord::new(BatchKind::ModelPush, entity) };
            let ended = lake.transact(record, |lake, record, staging| {
                step.stage(lake, engine, &silent(), staging, Vec::new(), record)
            })?;
            let Some(record) = ended.committed()? else { return Ok(None) };
            batch_id = Some(record.id);
        }
        lake.publish()?;
        Ok(Some(Pushed {
            entity: entity.clone(),
            version: lake.snapshot().model_versions(entity).len(),
            batch_id,
            changes,
        }))
    })
}
