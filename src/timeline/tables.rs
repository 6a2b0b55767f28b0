//! One entity's tables at some point in its past, and the changes staged on top of them.

use std::collections::{BTreeMap, HashSet};

use arrow::datatypes::SchemaRef;

use crate::error::Result;
use crate::fill::{Filled, Reshaping, for_files, forget_range, join, joinable, keep_rows};
use crate::lake::{Area, Changes, DataFile, Resolution, Snapshot, Staging, TableChange, TableId};
use crate::quarantine::{self, QUARANTINE_ID, resolved_schema};

/// Below this size, opening a file costs more than reading its keys.
const TINY_BYTES: u64 = 256 << 10;
/// How many such files are joined at once.
const TINY_FILES: usize = 16;

/// The tables that an entity's batches change together.
#[derive(Clone)]
pub(crate) struct Tables {
    pub entity: String,
    tables: BTreeMap<TableId, (SchemaRef, Vec<DataFile>)>,
    staged: Changes,
}

impl Tables {
    pub(super) fn empty(entity: &str) -> Self {
        Self { entity: entity.into(), tables: BTreeMap::new(), staged: Changes::default() }
    }

    pub(crate) fn of(snapshot: &Snapshot, entity: &str) -> Self {
        let own = snapshot.tables().filter(|(id, _)| Self::entity_of(id) == Some(entity));
        let tables = own.map(|(id, table)| (id.clone(), (table.schema.clone(), table.files.to_vec()))).collect();
        Self { tables, ..Self::empty(entity) }
    }

    /// The entity that a table is one of, unless it is only derived from them.
    pub(crate) fn entity_of(id: &TableId) -> Option<&str> {
        Some(id.entity()).filter(|_| !id.area.is_derived())
    }

    pub(crate) fn id(&self, area: Area) -> TableId {
        area.table(&self.entity)
    }

    /// The deletes that a sequence must remember, in the columns of the data.
    pub(crate) fn deletes(&self) -> TableId {
        Area::Private.table(format!("{}/deletes", self.entity))
    }

    /// The typed key of each open quarantine entry.
    pub(crate) fn entry_keys(&self) -> TableId {
        Area::Private.table(format!("{}/entry_ids", self.entity))
    }

    pub(crate) fn files(&self, id: &TableId) -> &[DataFile] {
        self.tables.get(id).map_or(&[], |(_, files)| files)
    }

    pub(crate) fn schema(&self, id: &TableId) -> Option<&SchemaRef> {
        self.tables.get(id).map(|(schema, _)| schema)
    }

    /// Takes in a change that is already in the log.
    pub(super) fn follow(&mut self, change: &TableChange) {
        let (schema, files) = self.tables.entry(change.table.clone()).or_insert((change.schema.clone(), Vec::new()));
        schema.clone_from(&change.schema);
        files.extend(change.added.iter().cloned());
        if !change.removed.is_empty() {
            let removed: HashSet<_> = change.removed.iter().collect();
            files.retain(|file| !removed.contains(&file.path));
        }
    }

    /// Stages a change. A private table comes to be only when it has rows.
    pub(crate) fn change(&mut self, id: TableId, schema: &SchemaRef, filled: Filled) {
        let is_needed = self.schema(&id).map_or(Area::PUBLISHED.contains(&id.area), |stored| stored != schema);
        if is_needed || !filled.added.is_empty() || !filled.removed.is_empty() {
            let mut changes = Changes::default();
            self.follow(changes.table(id, schema).add(filled.added).remove(&filled.removed));
            self.staged.extend(changes);
        }
    }

    /// What was staged since this was last called.
    pub(crate) fn take_changes(&mut self) -> Changes {
        self.staged.drop_transient_files();
        std::mem::take(&mut self.staged)
    }

    /// What turns `now` into these tables. One that they lack is left with no rows.
    pub(super) fn changes_from(&self, now: &Self) -> Changes {
        let mut changes = Changes::default();
        for (id, (schema, _)) in now.tables.iter().chain(&self.tables) {
            let only_in = |these: &Self, those: &Self| {
                let others: HashSet<_> = those.files(id).iter().map(|file| &file.path).collect();
                these.files(id).iter().filter(|file| !others.contains(&file.path)).cloned().collect::<Vec<_>>()
            };
            let change = changes.table(id.clone(), schema);
            change.added = only_in(self, now);
            change.removed = only_in(now, self).into_iter().map(|file| file.path).collect();
        }
        changes
    }

    /// Rewrites a table in a compatible schema, unless it has it.
    pub(crate) fn conform(&mut self, staging: &Staging, id: TableId, schema: &SchemaRef) -> Result<()> {
        if self.schema(&id).is_some_and(|stored| stored != schema) {
            let removed = self.files(&id).to_vec();
            self.change(id, schema, Filled { added: reshaped(staging, &removed, schema)?, removed });
        }
        Ok(())
    }

    /// Joins the tiny files of the tables in which a batch looks for keys, or each would take longer than the last.
    pub(super) fn join_tiny_files(&mut self, staging: &Staging) -> Result<()> {
        for id in [self.id(Area::Data), self.deletes(), self.id(Area::Quarantine), self.entry_keys()] {
            if let Some(schema) = self.schema(&id).cloned() {
                let joined = join(staging, &schema, &joinable(self.files(&id), TINY_BYTES, TINY_FILES))?;
                self.change(id, &schema, joined);
            }
        }
        Ok(())
    }

    /// Gives the open and closed quarantine entries the columns of `open`.
    pub(crate) fn conform_entries(&mut self, staging: &Staging, open: &SchemaRef) -> Result<()> {
        self.conform(staging, self.id(Area::Quarantine), open)?;
        self.conform(staging, self.id(Area::Resolved), &resolved_schema(open))
    }

    /// Removes a table's rows that fail a test of one integer column, and returns the files that had any.
    pub(super) fn keep(
        &mut self,
        staging: &Staging,
        id: TableId,
        column: &str,
        is_kept: impl Fn(i64) -> bool + Sync,
    ) -> Result<Vec<DataFile>> {
        let Some(schema) = self.schema(&id).cloned() else { return Ok(Vec::new()) };
        let filled = keep_rows(staging, &schema, self.files(&id), column, is_kept)?;
        let losing = filled.removed.clone();
        self.change(id, &schema, filled);
        Ok(losing)
    }

    /// Moves the chosen open entries to the closed ones, as closed by a batch.
    pub(crate) fn close_entries(
        &mut self,
        staging: &Staging,
        is_chosen: impl Fn(i64) -> bool + Sync,
        closing: (Resolution, u64),
    ) -> Result<()> {
        let Some(open) = self.schema(&self.id(Area::Quarantine)).cloned() else { return Ok(()) };
        let losing = self.keep(staging, self.id(Area::Quarantine), QUARANTINE_ID, |id| !is_chosen(id))?;
        self.keep(staging, self.entry_keys(), QUARANTINE_ID, |id| !is_chosen(id))?;
        let added = quarantine::write_closed(staging, &losing, &open, is_chosen, closing)?;
        self.change(self.id(Area::Resolved), &resolved_schema(&open), Filled { added, removed: Vec::new() });
        Ok(())
    }
}

/// Copies of some files in a compatible schema.
pub(super) fn reshaped(staging: &Staging, files: &[DataFile], schema: &SchemaRef) -> Result<Vec<DataFile>> {
    let reshaping = Reshaping { staging: staging.clone(), schema: schema.clone() };
    let mut copies = for_files(staging.store(), &reshaping, files)?.concat();
    copies.iter_mut().for_each(forget_range);
    Ok(copies)
}
