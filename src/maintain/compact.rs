//! Joining a table's small files into large ones.

use std::collections::BTreeSet;

use arrow::datatypes::SchemaRef;
use indexmap::IndexMap;
use rayon::prelude::*;
use serde::Serialize;

use crate::error::{Problem, Result};
use crate::fill::{forget_range, note_joined_range};
use crate::lake::{Area, BatchKind, BatchRecord, Changes, DataFile, FileReader, Lake, Snapshot, Staging, TableId};
use crate::timeline::Tables;

/// A file of this size is left alone, and a joined one is about twice it at most.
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
    let ids: Vec<_> = ids.into_iter().chain([tables.deletes(), tables.entry_keys()]).collect();
    let joins: Vec<_> = ids.iter().flat_map(|id| joins(&before, id)).collect();
    if joins.is_empty() {
        return Ok(Some(Vec::new()));
    }
    let record = BatchRecord { step: "compact".into(), ..BatchRecord::new(BatchKind::Compact, entity) };
    let ended = lake.transact(record, |_, _, staging| {
        let joined = joins.par_iter().map(|join| join.write(staging)).collect::<Result<Vec<_>>>()?;
        let mut changes = Changes::default();
        for (join, files) in joins.iter().zip(joined) {
            changes.table(join.table.clone(), join.schema).add(files).remove(join.files.iter().copied());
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
    Ok(Some(
        ids.iter()
            .filter(|id| id.area != Area::Private && joins.iter().any(|join| join.table == *id))
            .map(describe)
            .collect(),
    ))
}

/// Files that become one.
struct Join<'a> {
    table: &'a TableId,
    schema: &'a SchemaRef,
    files: Vec<&'a DataFile>,
}

/// Small files are joined in the order in which they were added, and only with those that have the same notes.
fn joins<'a>(snapshot: &'a Snapshot, id: &'a TableId) -> Vec<Join<'a>> {
    let Some(table) = snapshot.table(id) else { return Vec::new() };
    let mut kinds = IndexMap::<_, Vec<(u64, Vec<&DataFile>)>>::new();
    for file in table.files.iter().filter(|file| file.bytes < LARGE_BYTES) {
        let mut kind = file.clone();
        forget_range(&mut kind);
        let runs = kinds.entry(kind.notes).or_default();
        match runs.last_mut().filter(|(bytes, _)| bytes + file.bytes <= 2 * LARGE_BYTES) {
            Some((bytes, files)) => {
                *bytes += file.bytes;
                files.push(file);
            }
            None => runs.push((file.bytes, vec![file])),
        }
    }
    let runs = kinds.into_values().flatten().filter(|(_, files)| files.len() > 1);
    runs.map(|(_, files)| Join { table: id, schema: &table.schema, files }).collect()
}

impl Join<'_> {
    fn write(&self, staging: &Staging) -> Result<Vec<DataFile>> {
        let mut writer = staging.writer(self.schema.clone());
        for file in &self.files {
            for batch in FileReader::open(staging.store(), file)?.read(self.schema)? {
                writer.write(batch?.columns(), None)?;
            }
        }
        let mut joined = writer.finish()?;
        for file in &mut joined {
            file.notes.merge(&self.files[0].notes);
            note_joined_range(file, &self.files);
        }
        Ok(joined)
    }
}
