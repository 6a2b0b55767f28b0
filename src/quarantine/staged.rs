//! A hub's staging areas: entities that are kept as entries are, each with what it would do, until they are committed.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::{Ids, Open, QUARANTINE_ID};
use crate::error::Result;
use crate::fill::keep_rows;
use crate::lake::{Area, Changes, DataFile, Lake, Staging, TableId};

/// The part of the private table's name that follows its entity's, and its schema in `sql`.
pub(crate) const STAGED: &str = "staged";
pub(crate) const AREA: &str = "_area";
pub(crate) const RESULT: &str = "_result";
pub(crate) const GOLDEN_ID: &str = "_golden_id";
pub(crate) const RULE: &str = "_rule";
/// The id of the earlier staged entity that it matches.
pub(crate) const DUPLICATE_OF: &str = "_duplicate_of";
/// Among the details of a commit: how many of its entities a later load had overtaken.
pub(crate) const OVERTAKEN: &str = "overtaken";

/// One staging area of one hub.
#[derive(Clone, Copy)]
pub(crate) struct StagingArea<'a> {
    pub entity: &'a str,
    pub name: &'a str,
}

/// All the areas of a hub share one table.
pub(crate) fn table(entity: &str) -> TableId {
    Area::Private.table(format!("{entity}/{STAGED}"))
}

/// The ids of a hub's staged entities, in their type, so that a load can tell which of them it overtakes.
pub(crate) fn id_table(entity: &str) -> TableId {
    Area::Private.table(format!("{entity}/staged_ids"))
}

/// The change that takes some entities out of that table.
pub(crate) fn forget_ids(lake: &Lake, staging: &Staging, entity: &str, ids: &Ids) -> Result<Changes> {
    let (id, mut changes) = (id_table(entity), Changes::default());
    if let Some(table) = lake.snapshot().table(&id) {
        let kept = keep_rows(staging, &table.schema, &table.files, QUARANTINE_ID, |own| !ids.contains(&own))?;
        changes.table(id, &table.schema).add(kept.added).remove(&kept.removed);
    }
    Ok(changes)
}

/// The columns of staged entities, given those of entries.
pub(crate) fn schema(entries: &Schema) -> SchemaRef {
    let (text, integer) = (|name| (name, DataType::Utf8View), |name| (name, DataType::Int64));
    let own = [text(AREA), text(RESULT), integer(GOLDEN_ID), text(RULE), integer(DUPLICATE_OF)];
    let own = own.map(|(name, kind)| Arc::new(Field::new(name, kind, true)));
    Arc::new(Schema::new(own.into_iter().chain(entries.fields().iter().cloned()).collect::<Vec<_>>()))
}

impl StagingArea<'_> {
    fn key(&self) -> u64 {
        // Any JSON reader of the log holds 53 bits exactly.
        twox_hash::XxHash3_64::oneshot(self.name.as_bytes()) >> 11
    }

    /// Marks a file as the area's.
    pub(crate) fn claim(&self, mut file: DataFile) -> DataFile {
        file.notes.insert(AREA, self.key());
        file
    }

    /// Its files, in the order in which they were staged.
    pub(crate) fn files(&self, lake: &Lake) -> Vec<DataFile> {
        let all = lake.snapshot().files(&table(self.entity)).iter();
        all.filter(|file| file.notes.get(AREA) == Some(&self.key())).cloned().collect()
    }

    /// Its entities, given the columns that entries now have.
    pub(crate) fn rows(&self, lake: &Lake, entries: &Schema) -> Open {
        Open::in_files(lake.store(), &schema(entries), self.files(lake))
    }
}
