//! The state of a lake after some number of log entries.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ledger::Index;
use super::log::Entry;
use super::{BatchStatus, Changes, DataFile, Table, TableId};
use crate::error::{Problem, Result};
use crate::model::Model;

/// The counter behind [`Snapshot::horizon`]. It belongs to no entity.
pub(crate) const HORIZON: &str = "/horizon";
/// The fingerprint of the key that the lake's masks were made with.
pub(crate) const MASK_KEY_COUNTER: &str = "/mask_key";

/// One consistent view of all tables, models and batches.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// How many log entries it holds.
    pub version: u64,
    #[serde(with = "pairs")]
    tables: BTreeMap<TableId, Arc<Table>>,
    /// Each entity's versions, oldest first.
    models: BTreeMap<String, Arc<Vec<serde_json::Value>>>,
    pub(super) counters: BTreeMap<String, u64>,
    /// For each entity, the number of the last log entry that committed a batch of it or changed its tables.
    pub(super) written_at: BTreeMap<String, u64>,
    pub(super) ledger: Index,
}

impl Snapshot {
    pub(crate) fn table(&self, id: &TableId) -> Option<&Table> {
        self.tables.get(id).map(Arc::as_ref)
    }

    /// The table's files, or none if there is no such table.
    pub(crate) fn files(&self, id: &TableId) -> &[DataFile] {
        self.table(id).map_or(&[], |table| &table.files)
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = (&TableId, &Table)> {
        self.tables.iter().map(|(id, table)| (id, table.as_ref()))
    }

    /// Whether an entity has any row, entry or other state, leaving aside what is only derived from them.
    pub(crate) fn has_rows_of(&self, entity: &str) -> bool {
        self.tables().any(|(id, table)| id.entity() == entity && !id.area.is_derived() && !table.files.is_empty())
    }

    /// A counter that was never set is 0.
    pub(crate) fn counter(&self, name: &str) -> u64 {
        self.counters.get(name).copied().unwrap_or_default()
    }

    /// The last log entry whose history a vacuum has dropped. The tables are known from just after it.
    pub(crate) fn horizon(&self) -> u64 {
        self.counter(HORIZON)
    }

    pub(crate) fn entities(&self) -> impl Iterator<Item = &str> {
        self.models.keys().map(String::as_str)
    }

    /// The versions of an entity's model, oldest first. Version numbers start at 1.
    pub(crate) fn model_versions(&self, entity: &str) -> &[serde_json::Value] {
        self.models.get(entity).map_or(&[], |versions| versions.as_slice())
    }

    /// The model in force.
    pub(crate) fn model(&self, entity: &str) -> Result<Option<Model>> {
        let unreadable =
            |error| Problem::new(format!("the lake's model of `{entity}` cannot be read: {error}")).refused();
        self.model_versions(entity).last().map(|json| Model::deserialize(json).map_err(unreadable)).transpose()
    }

    /// The tables as they would be after `changes`, without the history.
    pub(crate) fn with(&self, changes: &Changes) -> Self {
        let mut after = Self {
            version: self.version,
            tables: self.tables.clone(),
            models: self.models.clone(),
            counters: self.counters.clone(),
            ..Self::default()
        };
        after.change(changes.clone());
        after
    }

    pub(super) fn apply(&mut self, entry: Entry) {
        let Entry { batch, changes, .. } = entry;
        self.version += 1;
        self.change(changes);
        if batch.status == BatchStatus::Succeeded {
            let written = batch.changed.iter().chain([&batch.entity]);
            self.written_at.extend(written.map(|entity| (entity.clone(), self.version)));
        }
        self.ledger.add(batch, self.version);
    }

    fn change(&mut self, changes: Changes) {
        self.counters.extend(changes.counters);
        for (entity, model) in changes.models {
            Arc::make_mut(self.models.entry(entity).or_default()).push(model);
        }
        for change in changes.tables {
            let new =
                Table { schema: change.schema.clone(), files: Vec::new(), changed_at: self.version, lost_files_at: 0 };
            let table = self.tables.entry(change.table).or_insert(new.into());
            if table.schema == change.schema && change.added.is_empty() && change.removed.is_empty() {
                continue;
            }
            let table = Arc::make_mut(table);
            table.changed_at = self.version;
            table.schema = change.schema;
            table.files.extend(change.added);
            if !change.removed.is_empty() {
                table.lost_files_at = self.version;
                let removed: HashSet<_> = change.removed.iter().collect();
                table.files.retain(|file| !removed.contains(&file.path));
            }
        }
    }
}

/// JSON keys are text, so a map with other keys is stored as a list of pairs.
mod pairs {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Table, TableId};

    pub(super) fn serialize<S: Serializer>(
        map: &BTreeMap<TableId, Arc<Table>>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<BTreeMap<TableId, Arc<Table>>, D::Error> {
        Ok(Vec::<(TableId, Arc<Table>)>::deserialize(deserializer)?.into_iter().collect())
    }
}
