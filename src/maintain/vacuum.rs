//! Removing the files of old history, and those of runs that died.
//!
//! The log is told first: a batch moves the *horizon*, before which nothing can be read or rolled back. Only then are
//! files removed, so a vacuum that is cut short is finished by the next.

use std::collections::HashSet;

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use super::redact::redact_log;
use crate::error::Result;
use crate::lake::{BatchKind, BatchRecord, Changes, FILES, HORIZON, Lake};

/// What a vacuum removed.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct VacuumReport {
    /// Its batch, if it dropped any history and was no dry run.
    pub batch_id: Option<u64>,
    /// The last batch that can no longer be rolled back. It is the first that `--as-of` still reads.
    pub horizon_batch_id: Option<u64>,
    /// How many files it removed.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
}

/// Without an age, it keeps all history.
pub(crate) fn vacuum(lake: &mut Lake, older_than: Option<TimeDelta>, dry_run: bool) -> Result<VacuumReport> {
    // Whatever is listed now belongs to a batch that the log, read afterwards, knows of.
    let stored = lake.store().list_objects(FILES)?;
    lake.refresh()?;
    if !dry_run {
        lake.end_dead_batches()?;
    }
    let limit = older_than.and_then(|age| Utc::now().checked_sub_signed(age));
    let mut report = VacuumReport::default();
    let horizon = lake.retrying(|lake| {
        let horizon = next_horizon(lake, limit)?;
        if dry_run || horizon == lake.snapshot().horizon() {
            return Ok(Some(horizon));
        }
        let record = BatchRecord { step: "vacuum".into(), ..BatchRecord::new(BatchKind::Vacuum, "") };
        let changes = Changes { counters: [(HORIZON.into(), horizon)].into(), ..Changes::default() };
        report.batch_id = lake.transact(record, |_, _, _| Ok(changes))?.committed()?.map(|batch| batch.id);
        Ok(report.batch_id.map(|_| horizon))
    })?;
    let ended = lake.ledger().ended_after(horizon.saturating_sub(1))?;
    report.horizon_batch_id = ended.iter().find(|batch| batch.ended_at == horizon).map(|batch| batch.id);

    let (needed, mut at_work) = (needed_since(lake, horizon)?, HashSet::new());
    for batch in lake.ledger().running() {
        at_work.extend((!dry_run || lake.is_alive(batch)?).then(|| batch.id.to_string()));
    }
    let (mut unneeded, mut folders) = (Vec::new(), HashSet::new());
    for (name, object) in stored {
        let (path, batch) = (format!("{FILES}/{name}"), name.split('/').next().unwrap_or_default());
        if !needed.contains(&path) && !at_work.contains(batch) {
            (report.files, report.bytes) = (report.files + 1, report.bytes + object.size);
            folders.extend(lake.store().local(&format!("{FILES}/{batch}")));
            unneeded.push(path);
        }
    }
    if !dry_run {
        // An object store publishes by copying, from files that a later batch may since have replaced.
        lake.publish()?;
        lake.store().delete_all(unneeded)?;
        folders.iter().for_each(|folder| drop(std::fs::remove_dir(folder)));
        redact_log(lake)?;
    }
    Ok(report)
}

/// The log entry of the last batch that ended before `limit`, short of what a batch at work may still read.
fn next_horizon(lake: &Lake, limit: Option<DateTime<Utc>>) -> Result<u64> {
    let (old, mut most) = (lake.snapshot().horizon(), u64::MAX);
    for batch in lake.ledger().running() {
        if lake.is_alive(batch)? {
            most = most.min(if batch.rewrites_the_past() { old } else { batch.based_on });
        }
    }
    let ended =
        lake.ledger().ended_after(old)?.into_iter().filter(|b| b.has_committed() && b.kind != BatchKind::Vacuum);
    let is_old = |batch: &&BatchRecord| batch.ended_at <= most && limit.is_some() && batch.finished_at <= limit;
    Ok(ended.take_while(is_old).last().map_or(old, |batch| batch.ended_at))
}

/// The files of the tables at the horizon, and every file that a later log entry names.
fn needed_since(lake: &Lake, horizon: u64) -> Result<HashSet<String>> {
    let then = lake.snapshot_at(horizon)?;
    let files = then.tables().flat_map(|(_, table)| table.files.iter());
    let mut needed: HashSet<_> = files.map(|file| file.path.clone()).collect();
    lake.replay(then, lake.snapshot().version, |_, entry| {
        needed.extend(entry.changes.files().map(|file| file.path.clone()));
        needed.extend(entry.changes.with_revised().flat_map(|change| change.removed.iter().cloned()));
        Ok(())
    })?;
    Ok(needed)
}
