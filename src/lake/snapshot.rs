//! The state of a lake after some number of log entries.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::log::Entry;
use super::{BatchRecord, BatchStatus, Changes, DataFile, Table, TableId};
use crate::error::{Problem, Result};
use crate::model::Model;

/// One consistent view of all tables, models and batches.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// How many log entries it holds.
    pub version: u64,
    #[serde(with = "pairs")]
    tables: BTreeMap<TableId, Table>,
    /// Each entity's versions, oldest first.
    models: BTreeMap<String, Vec<serde_json::Value>>,
    counters: BTreeMap<String, u64>,
    /// Batch `n` is at index `n - 1`.
    batches: Vec<BatchRecord>,
    pub(super) last_delivery: u64,
}

impl Snapshot {
    pub(crate) fn table(&self, id: &TableId) -> Option<&Table> {
        self.tables.get(id)
    }

    /// The table's files, or none if there is no such table.
    pub(crate) fn files(&self, id: &TableId) -> &[DataFile] {
        self.table(id).map_or(&[], |table| &table.files)
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = (&TableId, &Table)> {
        self.tables.iter()
    }

    /// A counter that was never set is 0.
    pub(crate) fn counter(&self, name: &str) -> u64 {
        self.counters.get(name).copied().unwrap_or_default()
    }

    pub(crate) fn batches(&self) -> &[BatchRecord] {
        &self.batches
    }

    /// The latest batch of a step, which is named alone or as `<pipeline>.<step>`.
    pub(crate) fn last_batch_of(&self, step: &str) -> Option<&BatchRecord> {
        self.batches
            .iter()
            .rfind(|batch| batch.step == step || step.split_once('.') == Some((&batch.pipeline, &batch.step)))
    }

    pub(crate) fn entities(&self) -> impl Iterator<Item = &str> {
        self.models.keys().map(String::as_str)
    }

    /// The versions of an entity's model, oldest first. Version numbers start at 1.
    pub(crate) fn model_versions(&self, entity: &str) -> &[serde_json::Value] {
        self.models.get(entity).map_or(&[], Vec::as_slice)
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
        let Entry { mut batch, model, changes, .. } = entry;
        self.version += 1;
        self.change(changes);
        if let Some(model) = model {
            self.models.entry(batch.entity.clone()).or_default().push(model);
        }
        self.last_delivery = batch.deliveries.iter().map(|delivery| delivery.id).fold(self.last_delivery, u64::max);
        if batch.status != BatchStatus::Running {
            batch.ended_at = self.version;
        }
        match self.batches.get_mut((batch.id as usize).wrapping_sub(1)) {
            Some(begun) => *begun = batch,
            None => self.batches.push(batch),
        }
    }

    fn change(&mut self, changes: Changes) {
        self.counters.extend(changes.counters);
        for change in changes.tables {
            let new = Table { schema: change.schema.clone(), files: Vec::new(), changed_at: self.version };
            let table = self.tables.entry(change.table).or_insert(new);
            if table.schema != change.schema || !change.added.is_empty() || !change.removed.is_empty() {
                table.changed_at = self.version;
            }
            table.schema = change.schema;
            table.files.extend(change.added);
            if !change.removed.is_empty() {
                let removed: HashSet<_> = change.removed.iter().collect();
                table.files.retain(|file| !removed.contains(&file.path));
            }
        }
    }
}

/// JSON keys are text, so a map with other keys is stored as a list of pairs.
mod pairs {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Table, TableId};

    pub(super) fn serialize<S: Serializer>(map: &BTreeMap<TableId, Table>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<BTreeMap<TableId, Table>, D::Error> {
        Ok(Vec::<(TableId, Table)>::deserialize(deserializer)?.into_iter().collect())
    }
}
