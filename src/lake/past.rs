//! The lake as it was: old snapshots, and what each batch changed.

use std::collections::BTreeSet;

use super::log::{self, Entry, MILESTONE_EVERY};
use super::{BatchRecord, Changes, Lake, Snapshot};
use crate::error::Result;

/// How many log entries are fetched at a time.
const WAVE: u64 = 256;

impl Lake {
    /// The files that an ended batch added and removed, and the models that it pushed.
    pub(crate) fn changes_of(&self, batch: &BatchRecord) -> Result<Changes> {
        if let Some(changes) = self.rehearsed.get(&batch.ended_at) {
            return Ok(Changes::clone(changes));
        }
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

    /// Writes some log entries again, and then all that is made from them. `amend` must change no table.
    pub(crate) fn amend_log(
        &mut self,
        numbers: &BTreeSet<u64>,
        amend: impl Fn(&mut BatchRecord, &mut Changes),
    ) -> Result<()> {
        let (store, mut amended) = (self.store().clone(), Vec::new());
        for number in numbers {
            let (key, mut entry) = (log::key(*number), log::read_all(&store, *number..=*number)?.remove(0));
            let before = log::encode(&store, &key, &entry)?;
            amend(&mut entry.batch, &mut entry.changes);
            let after = log::encode(&store, &key, &entry)?;
            amended.extend((after != before).then_some((key, after)));
        }
        // The last goes only once the checkpoints are right, so that an amendment which is cut short is taken up again.
        let Some((last_key, last)) = amended.pop() else { return Ok(()) };
        amended.into_iter().try_for_each(|(key, bytes)| store.put(&key, bytes))?;
        let mut snapshot = Snapshot::default();
        while snapshot.version < self.snapshot().version {
            let end = self.snapshot().version.min(snapshot.version + MILESTONE_EVERY);
            for mut entry in log::read_all(&store, snapshot.version + 1..=end)? {
                if numbers.contains(&(snapshot.version + 1)) {
                    amend(&mut entry.batch, &mut entry.changes);
                }
                snapshot.apply(entry);
            }
            log::write_checkpoint(&store, &snapshot)?;
        }
        *self = self.with_snapshot(snapshot);
        store.put(&last_key, last)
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
