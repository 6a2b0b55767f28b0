//! The batch history, and one batch.

use std::ops::Range;

use serde_json::{Value, json};

use super::{entities, pipeline, profile};
use crate::api::Sluicebox;
use crate::catalog::BatchRow;
use crate::error::Result;
use crate::lake::{Area, BatchKind, BatchStatus, Lake};

/// One page of the batches that `is_wanted`, the latest first, and how many there are in all.
pub(crate) fn batches(lake: &Lake, is_wanted: impl Fn(&BatchRow) -> bool, page: Range<usize>) -> Result<Value> {
    let all = lake.ledger().batches()?.into_iter().rev().map(|batch| BatchRow::of(lake, batch));
    let mut all = all.collect::<Result<Vec<_>>>()?;
    all.retain(is_wanted);
    Ok(json!({"total": all.len(), "batches": Vec::from_iter(all.iter().skip(page.start).take(page.len()))}))
}

pub(crate) fn batch(sluicebox: &mut Sluicebox, id: u64) -> Result<Value> {
    let mut view = json!(sluicebox.batch(id)?);
    let lake = sluicebox.current()?;
    let Some(record) = lake.ledger().batch(id)? else { return Ok(view) };
    let (is_in_place, entities) = (record.status == BatchStatus::Succeeded, entities(lake));
    view["counts"] = json!(record.counts);
    ["entries", "golden_ids", "area"].into_iter().for_each(|name| view[name] = json!(record.details.get(name)));
    view["copy"] = super::copy::copy(record);
    view["graph"] = pipeline::graph_of_batch(record, &entities);
    // What a copy wrote outside the lake stays there.
    let did_work = record.kind.changes_rows() && !(record.kind == BatchKind::Copy && record.changed.is_empty());
    view["can_roll_back"] = (is_in_place && did_work && record.kind != BatchKind::Rollback).into();
    if let Some(entity) = entities.into_iter().find(|entity| is_in_place && entity.name == record.entity) {
        if record.counts.rows.quarantined > 0 && entity.rows_in(Area::Quarantine) > 0 {
            view["causes"] = json!(sluicebox.quarantine_causes(&entity.name, Some(id))?);
        }
        view["iqm"] = profile::iqm(sluicebox, &entity, Some(id))?;
        view["matching"] = super::entity::matching(sluicebox, &entity, Some(id))?;
        view["eda"] = profile::eda(sluicebox, &entity)?;
    }
    Ok(view)
}
