//! One entity: its loads, its quarantine, its profile and its matches.

use serde_json::{Value, json};

use super::overview::Entity;
use super::pipeline::Standing;
use super::{entities, profile, select, table};
use crate::api::Sluicebox;
use crate::error::{Problem, Result};
use crate::lake::{Area, BatchKind};

/// Records with this many links or more are counted together.
const LARGEST_CLUSTER: usize = 10;

pub(crate) fn entity(sluicebox: &mut Sluicebox, name: &str) -> Result<Value> {
    let lake = sluicebox.current()?;
    let all = entities(lake);
    let unknown =
        || Problem::new(format!("the lake has no entity `{name}`")).suggest(name, all.iter().map(|e| &e.name));
    let entity = all.iter().find(|entity| entity.name == name).ok_or_else(|| unknown().invalid())?;
    let mut loads = lake.ledger().batches()?;
    loads.retain(|batch| batch.entity == name && batch.kind == BatchKind::Load);
    let loads = Standing::of(&loads);
    let mut view = json!(entity);
    view["loads"] = loads.batches.into();
    view["counts"] = loads.counts;
    if entity.rows_in(Area::Quarantine) > 0 {
        view["causes"] = json!(sluicebox.quarantine_causes(name, None)?);
    }
    if entity.rows_in(Area::Review) > 0 {
        view["rows"][Area::Review.name()] = sluicebox.review_count(name)?.into();
    }
    view["eda"] = profile::eda(sluicebox, entity)?;
    view["iqm"] = profile::iqm(sluicebox, entity, None)?;
    view["matching"] = matching(sluicebox, entity, None)?;
    Ok(view)
}

/// A hub's links by source and rule, and its records by how many links they have. With a batch, the links are those
/// that it wrote last.
pub(super) fn matching(sluicebox: &mut Sluicebox, entity: &Entity, batch: Option<u64>) -> Result<Value> {
    if entity.rows_in(Area::Links) == 0 {
        return Ok(Value::Null);
    }
    let (links, only) = (table("links", &entity.name), batch.map(|id| format!("WHERE _batch_id = {id}")));
    let rules = format!(
        "SELECT _source AS source, _rule AS rule, count(*) AS links FROM {links} {} GROUP BY 1, 2 ORDER BY 1, 3 DESC, 2",
        only.unwrap_or_default()
    );
    let sizes = format!(
        "SELECT least(size, {LARGEST_CLUSTER}) AS size, sum(records) AS records FROM (SELECT size, count(*) AS records \
         FROM (SELECT count(*) AS size FROM {links} GROUP BY _golden_id) GROUP BY 1) GROUP BY 1 ORDER BY 1"
    );
    Ok(json!({"rules": select(sluicebox, &rules)?, "sizes": select(sluicebox, &sizes)?, "largest": LARGEST_CLUSTER}))
}
