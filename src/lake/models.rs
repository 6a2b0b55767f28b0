//! The models of a lake as the files under `meta/`. The log holds every version, so these are only its reflection.

use serde_json::{Value, json};

use super::{BatchRecord, Lake, Snapshot};
use crate::error::{Problem, Result};

/// Holds what [`Lake::consolidate`] took out of the archive and track folders.
pub(crate) const CONSOLIDATED: &str = "meta/consolidated.jsonl";

impl Snapshot {
    /// A version of an entity's model, counted from 1.
    pub(crate) fn model_version(&self, entity: &str, number: usize) -> Option<&Value> {
        self.model_versions(entity).get(number.wrapping_sub(1))
    }

    /// The version of an entity's model that a batch used.
    pub(crate) fn model_used(&self, batch: &BatchRecord, entity: &str) -> Option<&Value> {
        self.model_version(entity, *batch.models.get(entity)?)
    }

    /// A version for a user's request, which says what there is instead. With no number, the current one.
    pub(crate) fn known_model(&self, entity: &str, number: Option<usize>) -> Result<&Value, Problem> {
        let last = self.model_versions(entity).len();
        self.model_version(entity, number.unwrap_or(last)).ok_or_else(|| match (last, number) {
            (1.., Some(number)) => Problem::new(format!("`{entity}` has no version {number}"))
                .hint(format!("its versions run from 1 to {last}")),
            _ => Problem::new(format!("the lake has no model of `{entity}`")).suggest(entity, self.entities()),
        })
    }

    /// The path and the text of the file that shows an entity's model in force.
    pub(super) fn current_model_file(&self, entity: &str) -> (String, String) {
        (
            format!("meta/current/{entity}.json"),
            format!("{:#}\n", self.model_versions(entity).last().unwrap_or_default()),
        )
    }

    /// The model of an entity as a batch used it, coalesced with those of its ancestors, which are unchanged.
    pub(crate) fn tracked_model(&self, batch: &BatchRecord, entity: &str) -> Option<Value> {
        let used = |entity: &str| self.model_used(batch, entity);
        let mut tracked = used(entity)?.as_object()?.clone();
        let others = batch.models.keys().filter(|other| entity == batch.entity && *other != entity);
        tracked.insert("version".into(), batch.models[entity].into());
        tracked.insert("ancestors".into(), others.filter_map(|other| used(other)).cloned().collect());
        Some(tracked.into())
    }
}

fn archive_path(entity: &str, version: usize) -> String {
    format!("meta/archive/{entity}/{version}.json")
}

fn track_path(batch: &BatchRecord) -> String {
    format!("meta/track/{}/{}.json", batch.id, batch.entity)
}

impl Lake {
    /// Writes the model files of the batches that ended after a snapshot version.
    pub(super) fn publish_models(&self, since: u64) -> Result<()> {
        let (snapshot, mut files) = (self.snapshot(), std::collections::BTreeMap::new());
        let file = |key: String, model: Option<&Value>| model.map(|model| (key, format!("{model:#}\n")));
        for batch in self.ledger().ended_after(since)?.into_iter().filter(|batch| batch.has_committed()) {
            for entity in &batch.pushed {
                let earlier = batch.models.get(entity).map_or(0, |number| number - 1);
                files.extend(file(archive_path(entity, earlier), snapshot.model_version(entity, earlier)));
                files.extend([snapshot.current_model_file(entity)]);
            }
            files.extend(file(track_path(batch), snapshot.tracked_model(batch, &batch.entity).as_ref()));
        }
        self.store().put_all(files)
    }

    /// Writes every archived and tracked model to one file, and removes their own. Returns how many models that file
    /// holds, and how many files went.
    pub(crate) fn consolidate(&self) -> Result<(usize, usize)> {
        let (snapshot, store, mut lines) = (self.snapshot(), self.store(), indexmap::IndexMap::new());
        let mut add = |path: String, entity: &str, version: usize, batch: Option<u64>, model: &Value| {
            let line = json!({"path": path, "entity": entity, "version": version, "batch_id": batch, "model": model});
            lines.insert(path, format!("{line}\n"));
        };
        for entity in snapshot.entities() {
            let archived = snapshot.model_versions(entity).split_last().map_or(&[][..], |(_, earlier)| earlier);
            (1..)
                .zip(archived)
                .for_each(|(version, model)| add(archive_path(entity, version), entity, version, None, model));
        }
        for batch in self.ledger().batches()?.into_iter().filter(|batch| batch.has_committed()) {
            if let Some(model) = snapshot.tracked_model(batch, &batch.entity) {
                add(track_path(batch), &batch.entity, batch.models[&batch.entity], Some(batch.id), &model);
            }
        }
        if lines.is_empty() {
            return Ok((0, 0));
        }
        store.put(CONSOLIDATED, lines.values().map(String::as_str).collect::<String>())?;
        let mut removed = 0;
        for folder in ["meta/archive", "meta/track"] {
            let paths = store.list(folder)?.into_iter().map(|name| format!("{folder}/{name}"));
            for path in paths.filter(|path| lines.contains_key(path)) {
                store.delete(&path)?;
                removed += 1;
                // This fails, rightly, while the folder holds anything else.
                let _ = store.local(&path).and_then(|file| Some(std::fs::remove_dir(file.parent()?)));
            }
        }
        Ok((lines.len(), removed))
    }
}
