//! The lake as a whole.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::{batches, pipeline, select};
use crate::api::Sluicebox;
use crate::error::Result;
use crate::lake::{Area, Lake};
use crate::quarantine::staged::{self, STAGED};

const RECENT_BATCHES: usize = 6;

/// An entity or an aggregate, with the sizes of its tables.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Entity {
    pub name: String,
    pub description: Option<String>,
    /// Of its model. An aggregate has none.
    pub version: Option<usize>,
    pub is_hub: bool,
    /// By area, and for a hub also those that are `staged`.
    pub rows: BTreeMap<&'static str, u64>,
    pub bytes: u64,
}

impl Entity {
    pub(crate) fn rows_in(&self, area: Area) -> u64 {
        self.rows.get(area.name()).copied().unwrap_or(0)
    }
}

/// In order of name. This reads no file.
pub(crate) fn entities(lake: &Lake) -> Vec<Entity> {
    let (snapshot, mut entities) = (lake.snapshot(), BTreeMap::<&str, Entity>::new());
    for (id, table) in snapshot.tables().filter(|(id, _)| !matches!(id.area, Area::Private | Area::Measured)) {
        let entity = entities.entry(id.entity()).or_insert_with(|| {
            let versions = snapshot.model_versions(id.entity());
            Entity {
                name: id.entity().into(),
                description: versions.last().and_then(|model| model["description"].as_str()).map(String::from),
                version: versions.last().map(|_| versions.len()),
                ..Entity::default()
            }
        });
        entity.is_hub |= id.area == Area::Golden;
        entity.rows.insert(id.area.name(), table.rows());
        entity.bytes += table.files.iter().map(|file| file.bytes).sum::<u64>();
    }
    for (name, entity) in &mut entities {
        entity.rows.extend(snapshot.table(&staged::table(name)).map(|table| (STAGED, table.rows())));
    }
    entities.into_values().collect()
}

/// A stored review queue may hold pairs that are settled by now. `waiting` counts the others of a hub.
pub(crate) fn count_reviews(entities: &mut [Entity], mut waiting: impl FnMut(&str) -> Result<u64>) -> Result<()> {
    for entity in entities.iter_mut().filter(|entity| entity.rows_in(Area::Review) > 0) {
        entity.rows.insert(Area::Review.name(), waiting(&entity.name)?);
    }
    Ok(())
}

pub(crate) fn lake_name(lake: &Lake) -> String {
    crate::secret::redact(&lake.store().display(""))
}

pub(crate) fn overview(sluicebox: &mut Sluicebox) -> Result<Value> {
    let stuck = "SELECT pipeline, step, status, note, last_batch_id FROM ledger.processes \
                 WHERE status IN ('failed', 'held', 'interrupted') ORDER BY last_batch_id DESC LIMIT 20";
    let stuck = select(sluicebox, stuck)?;
    let mut entities = entities(sluicebox.current()?);
    count_reviews(&mut entities, |name| sluicebox.review_count(name))?;
    let lake = sluicebox.current()?;
    let total = |area: Area| entities.iter().map(|entity| entity.rows_in(area)).sum::<u64>();
    Ok(json!({
        "rows": total(Area::Data),
        "golden": total(Area::Golden),
        "links": total(Area::Links),
        "quarantined": total(Area::Quarantine),
        "stuck": stuck,
        "graph": pipeline::graph(lake, &entities)?,
        "entities": entities,
        "recent": batches(lake, |_| true, 0..RECENT_BATCHES)?,
    }))
}
