//! Beginning, committing and failing batches.

use std::collections::HashSet;

use chrono::Utc;

use super::log::{self, Entry};
use super::{Area, BatchRecord, BatchStatus, Changes, Snapshot, Staging};
use crate::error::{Error, Problem, Result};
use crate::model::Model;
use crate::storage::Store;

/// A lake, as of the last time that its log was read.
#[derive(Debug)]
pub(crate) struct Lake {
    store: Store,
    snapshot: Snapshot,
}

/// Everything that a batch adds to the lake.
pub(crate) struct Commit<'a> {
    pub batch: BatchRecord,
    pub model: &'a Model,
    pub changes: Changes,
    /// The version of the snapshot that the batch was computed from.
    pub based_on: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Committed {
    Yes,
    /// Another writer changed something that the batch read, so it must be done again.
    Conflict,
}

impl Lake {
    /// Reads the log. A lake that does not exist is empty, and nothing is created.
    pub(crate) fn open(store: Store) -> Result<Self> {
        let mut lake = Self { snapshot: log::checkpoint(&store), store };
        lake.refresh()?;
        Ok(lake)
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Takes in what other writers have committed.
    pub(crate) fn refresh(&mut self) -> Result<()> {
        while let Some(entry) = log::read(&self.store, self.snapshot.version + 1)? {
            self.snapshot.apply(entry);
        }
        Ok(())
    }

    /// Reserves ids for a batch and its deliveries, and fills them in.
    pub(crate) fn begin(&mut self, batch: &mut BatchRecord) -> Result<Staging> {
        if self.snapshot.version == 0 {
            self.found()?;
        }
        batch.started_at = Utc::now();
        loop {
            batch.id = self.snapshot.batches().len() as u64 + 1;
            (self.snapshot.last_delivery + 1..).zip(&mut batch.deliveries).for_each(|(id, delivery)| delivery.id = id);
            if self.append(Entry::new(batch.clone()))? {
                return Ok(Staging::new(self.store.clone(), batch.id));
            }
        }
    }

    /// Makes the batch part of the lake, wholly or not at all.
    pub(crate) fn commit(&mut self, commit: Commit<'_>, staging: &Staging) -> Result<Committed> {
        let Commit { mut batch, model, mut changes, based_on } = commit;
        let json = serde_json::to_value(model).map_err(|error| Error::io("store the model", error))?;
        let kept = drop_transient_files(&mut changes);
        staging.seal(&kept)?;
        let versions = self.snapshot.model_versions(&batch.entity);
        let is_new = versions.last() != Some(&json);
        batch.models.insert(batch.entity.clone(), versions.len() + usize::from(is_new));
        batch.status = BatchStatus::Succeeded;
        batch.finished_at = Some(Utc::now());
        let entry = Entry { model: is_new.then_some(json), changes, ..Entry::new(batch) };
        loop {
            let mut rivals = self.snapshot.batches().iter().filter(|other| other.ended_at > based_on);
            if rivals
                .any(|other| other.status == BatchStatus::Succeeded && entry.batch.models.contains_key(&other.entity))
            {
                return Ok(Committed::Conflict);
            }
            if self.append(entry.clone())? {
                log::checkpoint_if_due(&self.store, &self.snapshot);
                return Ok(Committed::Yes);
            }
        }
    }

    /// Records that a batch changed nothing, and removes its files.
    pub(crate) fn fail(&mut self, mut batch: BatchRecord, error: String, staging: &Staging) -> Result<()> {
        self.refresh()?;
        if self.snapshot.batches().iter().any(|found| found.id == batch.id && found.status == BatchStatus::Succeeded) {
            // The commit arrived although the store reported an error. Its files are in use.
            return Ok(());
        }
        if staging.store().local("").is_some() {
            // On a full disk this makes room for the entry. A remote commit may yet arrive, so there the entry goes first.
            staging.discard()?;
        }
        (batch.status, batch.error, batch.finished_at) = (BatchStatus::Failed, Some(error), Some(Utc::now()));
        let is_running = |lake: &Self| lake.snapshot.batches()[batch.id as usize - 1].status == BatchStatus::Running;
        while is_running(self) {
            if self.append(Entry::new(batch.clone()))? {
                return staging.discard();
            }
        }
        Ok(())
    }

    /// Tries to write the next entry. If another writer was quicker, catches up and returns `false`.
    fn append(&mut self, entry: Entry) -> Result<bool> {
        let ours = log::append(&self.store, self.snapshot.version + 1, &entry)?;
        if ours {
            self.snapshot.apply(entry);
        } else {
            self.refresh()?;
        }
        Ok(ours)
    }

    /// Prepares the place for a new lake. Publishing replaces whole folders, so they must not be somebody else's.
    fn found(&mut self) -> Result<()> {
        for area in Area::PUBLISHED.map(Area::name).into_iter().chain(["meta"]) {
            if !self.store.list(area)?.is_empty() && log::read(&self.store, 1)?.is_none() {
                let message = format!("{} holds files, and is not part of a lake", self.store.display(area));
                return Err(Problem::new(message).hint("give `--lake` a new or empty folder").invalid());
            }
        }
        if let Some(folder) = self.store.local(log::LOG) {
            std::fs::create_dir_all(folder).map_err(self.store.failed("create", ""))?;
            ["_store", "", ".."].into_iter().try_for_each(|folder| self.store.sync_folder(folder))?;
        }
        Ok(())
    }
}

/// Forgets files that the batch both added and removed, and returns the paths that it leaves in the lake.
fn drop_transient_files(changes: &mut Changes) -> HashSet<String> {
    for change in &mut changes.tables {
        let added: HashSet<_> = change.added.iter().map(|file| file.path.clone()).collect();
        let removed: HashSet<_> = change.removed.iter().cloned().collect();
        change.added.retain(|file| !removed.contains(&file.path));
        change.removed.retain(|path| !added.contains(path));
    }
    changes.tables.iter().flat_map(|change| &change.added).map(|file| file.path.clone()).collect()
}
