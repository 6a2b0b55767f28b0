//! Joining a table's small files into large ones.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::error::{Problem, Result};
use crate::fill::{join, joinable};
use crate::lake::{Area, BatchKind, BatchRecord, Changes, Lake, TableId};
use crate::timeline::Tables;

/// A file of this size is left alone.
const LARGE_BYTES: u64 = 32 << 20;

/// One table whose files were joined.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CompactedTable {
    /// The batch that did it, unless it was a dry run.
    pub batch_id: Option<u64>,
    /// Its name in `sql`.
    pub table: String,
    /// How many files it had.
    pub files_before: usize,
    /// How many it has now.
    pub files: usize,
}

/// Compacts some entities, or all, each in a batch of its own.
pub(crate) fn compact(lake: &mut Lake, entities: &[String]) -> Result<Vec<CompactedTable>> {
    lake.refresh()?;
    let known: BTreeSet<String> =
        lake.snapshot().tables().filter_map(|(id, _)| Tables::entity_of(id)).map(String::from).collect();
    if let Some(unknown) = entities.iter().find(|entity| !known.contains(*entity)) {
        return Err(Problem::new(format!("the lake has no entity `{unknown}`")).suggest(unknown, &known).invalid());
    }
    let mut compacted = Vec::new();
    for entity in known.iter().filter(|entity| entities.is_empty() || entities.contains(entity)) {
        compacted.extend(lake.retrying(|lake| compact_entity(lake, entity))?);
    }
    Ok(compacted)
}

fn compact_entity(lake: &mut Lake, entity: &str) -> Result<Option<Vec<CompactedTable>>> {
    let before = lake.snapshot().clone();
    let tables = Tables::of(&before, entity);
    // A hub sizes the files of its records itself.
    let ids = [Area::Data, Area::Quarantine, Area::Resolved].map(|area| tables.id(area));
    let joins = ids.into_iter().chain([tables.deletes(), tables.entry_keys()]).filter_map(|id| {
        let groups = Some(joinable(tables.files(&id), LARGE_BYTES, 2)).filter(|groups| !groups.is_empty())?;
        Some((tables.schema(&id)?, id, groups))
    });
    let joins: Vec<_> = joins.collect();
    if joins.is_empty() {
        return Ok(Some(Vec::new()));
    }
    let record = BatchRecord { step: "compact".into(), ..BatchRecord::new(BatchKind::Compact, entity) };
    let ended = lake.transact(record, |_, _, staging| {
        let mut changes = Changes::default();
        for (schema, id, groups) in &joins {
            let joined = join(staging, schema, groups)?;
            changes.table(id.clone(), schema).add(joined.added).remove(&joined.removed);
        }
        Ok(changes)
    })?;
    let Some(batch) = ended.committed()? else { return Ok(None) };
    let describe = |id: &TableId| CompactedTable {
        batch_id: (!lake.store().is_rehearsal()).then_some(batch.id),
        table: format!("{}.{}", id.area.name(), id.name),
        files_before: before.files(id).len(),
        files: lake.snapshot().files(id).len(),
    };
    Ok(Some(joins.iter().map(|(_, id, _)| id).filter(|id| id.area != Area::Private).map(describe).collect()))
}
