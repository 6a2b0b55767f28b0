//! What follows from an entity's rows: their partitions, and the `bi`, `eda` and `iqm` tables.
//!
//! No verb has to remember any of it. [`Outputs`] sees every batch's changes just before they are committed, and adds
//! its own. Each derived file notes what it was made from, so only what is out of date is made again.

mod bi;
mod days;
mod eda;
mod iqm;
mod partition;
mod secrets;

use std::collections::BTreeSet;

use serde::Deserialize;

pub(crate) use bi::Deriving;
pub(crate) use eda::{Describing, FindingDays};
pub(crate) use iqm::{Audit, Measuring};
pub(crate) use partition::{Partitioning, partitioned};
pub(crate) use secrets::{check_key, still_clear};

use crate::error::{Error, Result};
use crate::lake::{Area, BatchRecord, Changes, DataFile, Follower, Lake, Snapshot, Staging, Table};
use crate::model::Model;

/// The note on a derived file: a digest of the files and the settings that it was made from.
const MADE_FROM: &str = "made_from";

/// Keeps everything that is derived from a table in step with it.
#[derive(Debug)]
pub(crate) struct Outputs {
    /// The bytes that one large structure may take.
    pub memory: usize,
}

/// One entity that a batch changes.
struct Subject<'a> {
    lake: &'a Lake,
    batch: &'a BatchRecord,
    staging: &'a Staging,
    /// As the batch leaves it.
    model: &'a Model,
    /// The tables as the batch leaves them so far.
    after: Snapshot,
    memory: usize,
}

impl Follower for Outputs {
    fn follow(&self, lake: &Lake, batch: &BatchRecord, staging: &Staging, changes: &mut Changes) -> Result<()> {
        let changed = changes.tables.iter().map(|change| change.table.entity().to_owned());
        let mut entities: BTreeSet<String> = changed.chain(changes.models.keys().cloned()).collect();
        // A rollback of a batch that changed no row still takes its measurements out.
        for undo in &batch.undoes {
            entities.extend(lake.ledger().batch(undo.batch)?.map(|undone| undone.entity.clone()));
        }
        for entity in &entities {
            let Some(model) = changes.models.get(entity).or(lake.snapshot().model_versions(entity).last()) else {
                continue;
            };
            let model = &Model::deserialize(model).map_err(|error| Error::io("read the lake's model", error))?;
            let after = lake.snapshot().with(changes);
            let mut subject = Subject { lake, batch, staging, model, after, memory: self.memory };
            secrets::hold_to_one_key(&subject, changes)?;
            let mut rearranged = partition::arrange(&subject, changes)?;
            rearranged.extend(secrets::conceal_closed_entries(&subject, changes)?);
            if !rearranged.tables.is_empty() {
                for revision in changes.revisions.iter_mut().filter(|revision| revision.entity == *entity) {
                    revision.rearranged.clone_from(&rearranged.tables);
                }
                changes.extend(rearranged);
                subject.after = lake.snapshot().with(changes);
            }
            let (bi, eda) = rayon::join(|| bi::update(&subject), || eda::update(&subject));
            [bi?, eda?, iqm::update(&subject)?].into_iter().for_each(|more| changes.extend(more));
        }
        Ok(())
    }
}

impl Subject<'_> {
    /// The table of the entity's rows in a snapshot.
    fn rows_in<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Table> {
        let area = if self.model.hub.is_some() { Area::Golden } else { Area::Data };
        snapshot.table(&area.table(&self.model.entity))
    }

    fn files(&self, area: Area) -> &[DataFile] {
        self.after.files(&area.table(&self.model.entity))
    }

    /// Empties an output that the model no longer asks for, so that nobody reads stale rows.
    fn emptied(&self, area: Area) -> Changes {
        let (id, mut changes) = (area.table(&self.model.entity), Changes::default());
        if let Some(table) = self.after.table(&id) {
            changes.table(id, &table.schema).remove(&table.files);
        }
        changes
    }
}

/// A digest of some settings and of a set of files, in any order.
fn digest<'a>(settings: &str, files: impl IntoIterator<Item = &'a DataFile>) -> u64 {
    let seed = twox_hash::XxHash3_64::oneshot(settings.as_bytes());
    let hashes = files.into_iter().map(|file| twox_hash::XxHash3_64::oneshot_with_seed(seed, file.path.as_bytes()));
    hashes.fold(seed, u64::wrapping_add)
}

fn made_from(file: &DataFile) -> Option<u64> {
    file.notes.get(MADE_FROM).copied()
}

fn noting(digest: u64) -> impl Fn(DataFile) -> DataFile {
    move |mut file| {
        file.notes.insert(MADE_FROM, digest);
        file
    }
}
