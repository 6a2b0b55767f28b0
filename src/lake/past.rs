//! The lake as it was: old snapshots, and what each batch changed.

use super::log::{self, Entry, MILESTONE_EVERY};
use super::{BatchRecord, Changes, Lake, Snapshot};
use crate::error::Result;

/// How many log entries are fetched at a time.
const WAVE: u64 = 256;

impl Lake {
    /// The files that an ended batch added and removed, and the models that it pushed.
    pub(crate) fn changes_of(&self, batch: &BatchRecord) -> Result<Changes> {
        let mut entries = log::read_all(self.store(), batch.ended_at..=batch.ended_at)?;
        Ok(entries.pop().map(|entry| entry.changes).unwrap_or_default())
    }

    /// The lake after `version` log entries: `batch.ended_at` is just after a batch, and one less just before it.
    /// A vacuum may since have removed files that it names.
    pub(crate) fn snapshot_at(&self, version: u64) -> Result<Snapshot> {
        if version >= self.snapshot().version {
            return Ok(self.snapshot().clone());
        }
        let mut milestones = (1..=version / MILESTONE_EVERY).rev().map(|count| count * MILESTONE_EVERY);
        let start = milestones.find_map(|version| log::milestone(self.store(), version)).unwrap_or_default();
        self.replay(start, version, |_, _| Ok(()))
    }

    /// Takes an old snapshot forward to `version`. `visit` sees each log entry, with the snapshot just before it.
    pub(crate) fn replay(
        &self,
        mut snapshot: Snapshot,
        version: u64,
        mut visit: impl FnMut(&Snapshot, &Entry) -> Result<()>,
    ) -> Result<Snapshot> {
        while snapshot.version < version {
            for entry in log::read_all(self.store(), snapshot.version + 1..=version.min(snapshot.version + WAVE))? {
                visit(&snapshot, &entry)?;
                snapshot.apply(entry);
            }
        }
        Ok(snapshot)
    }
}
