//! Running a verb as a batch: begun, and then wholly committed or not at all.
//!
//! A batch commits if no entity that it reads or writes has been written since the snapshot that it was computed
//! from, and is otherwise done again. That alone keeps the lake right. To waste no work, a batch also waits for the
//! running ones that it would be in conflict with.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;

use super::lease::Lease;
use super::log::{self, Entry};
use super::{Area, BatchRecord, BatchStatus, Changes, Ledger, MASK_KEY_COUNTER, Snapshot, Staging};
use crate::error::{Error, Problem, Result};
use crate::interrupt;
use crate::storage::Store;

/// How often work is done again because other writers got in first.
const ATTEMPTS: usize = 50;

/// A lake, as of the last time that its log was read.
#[derive(Clone, Debug)]
pub(crate) struct Lake {
    store: Store,
    snapshot: Snapshot,
    /// Whether the store has been found fit to write to.
    is_checked: bool,
    follower: Option<Arc<dyn Follower>>,
    /// In a dry run, the changes of the log entries that it has made and not written, by their numbers.
    pub(super) rehearsed: BTreeMap<u64, Arc<Changes>>,
}

/// Adds to each batch's changes whatever must be committed with them.
pub(crate) trait Follower: std::fmt::Debug + Send + Sync {
    fn follow(&self, lake: &Lake, batch: &BatchRecord, staging: &Staging, changes: &mut Changes) -> Result<()>;
}

/// How a batch ended.
#[derive(Debug)]
pub(crate) enum Ended {
    Committed(BatchRecord),
    /// It changed nothing.
    Failed(BatchRecord, Error),
    /// Another writer changed something that it read. It changed nothing, and must be done again.
    Overtaken,
}

impl Ended {
    /// A failure as an error, in the shape that [`Lake::retrying`] takes.
    pub(crate) fn committed(self) -> Result<Option<BatchRecord>> {
        match self {
            Self::Committed(batch) => Ok(Some(batch)),
            Self::Failed(_, error) => Err(error),
            Self::Overtaken => Ok(None),
        }
    }
}

impl Lake {
    /// Reads the log. A lake that does not exist is empty, and nothing is created.
    pub(crate) fn open(store: Store) -> Result<Self> {
        let snapshot = log::checkpoint(&store)?;
        let mut lake = Self { snapshot, store, is_checked: false, follower: None, rehearsed: BTreeMap::new() };
        lake.refresh()?;
        Ok(lake)
    }

    /// Has `follower` complete the changes of every batch, whatever its verb.
    pub(crate) fn followed_by(self, follower: impl Follower + 'static) -> Self {
        Self { follower: Some(Arc::new(follower)), ..self }
    }

    /// Has a cluster do the heavy work of every batch and query.
    pub(crate) fn shared_with(self, cluster: crate::task::Cluster) -> Self {
        Self { store: self.store.shared_with(cluster), ..self }
    }

    /// A copy for a dry run. Its batches do all their work and see each other's, in memory and a temporary folder.
    pub(crate) fn rehearsal(&self) -> Result<Self> {
        Ok(Self { store: self.store.rehearsal()?, is_checked: true, ..self.clone() })
    }

    /// The lake as it was just after a batch, for reading.
    pub(crate) fn as_of(&self, id: u64) -> Result<Self> {
        let batch = self.ledger().batch(id)?.filter(|batch| batch.status != BatchStatus::Running);
        let batch = batch.ok_or_else(|| Problem::new(format!("no batch {id} has ended in this lake")).invalid())?;
        let horizon = self.snapshot.horizon();
        if batch.ended_at < horizon {
            return Err(Problem::new(format!("a vacuum has dropped the tables as they were at batch {id}")).refused());
        }
        let mut snapshot = self.snapshot_at(batch.ended_at)?;
        snapshot.counters.insert(super::HORIZON.into(), horizon);
        Ok(self.with_snapshot(snapshot))
    }

    /// The same lake, seen through another snapshot.
    pub(super) fn with_snapshot(&self, snapshot: Snapshot) -> Self {
        Self { snapshot, ..self.clone() }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// For work that a mistyped `--lake` would let succeed with nothing done.
    pub(crate) fn expect_to_exist(&self) -> Result<()> {
        let missing =
            || Problem::new(format!("{} holds no lake", self.store.display(""))).hint("name one with `--lake`");
        if self.snapshot.version == 0 { Err(missing().invalid()) } else { Ok(()) }
    }

    pub(crate) fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub(crate) fn ledger(&self) -> Ledger<'_> {
        Ledger { store: &self.store, index: &self.snapshot.ledger }
    }

    /// Takes in what other writers have committed.
    pub(crate) fn refresh(&mut self) -> Result<()> {
        // Usually there is nothing new. If there is, an object store is asked for ever more entries at a time.
        let mut wanted = 1;
        while !self.store.is_rehearsal() {
            let entries = log::read_from(&self.store, self.snapshot.version + 1, wanted)?;
            let is_end = entries.len() < wanted;
            entries.into_iter().for_each(|entry| self.snapshot.apply(entry));
            if is_end {
                break;
            }
            wanted = if self.store.local("").is_some() { 1 } else { (wanted * 6).min(36) };
        }
        Ok(())
    }

    /// Whether a batch is running, and its process is still at work.
    pub(crate) fn is_alive(&self, batch: &BatchRecord) -> Result<bool> {
        Ok(batch.status == BatchStatus::Running && Lease::is_held(&self.store, &batch.lease, batch.started_at)?)
    }

    /// A batch's status, with a running one whose process has died as interrupted.
    pub(crate) fn status_of(&self, batch: &BatchRecord) -> Result<BatchStatus> {
        let is_dead = batch.status == BatchStatus::Running && !self.is_alive(batch)?;
        Ok(if is_dead { BatchStatus::Interrupted } else { batch.status })
    }

    /// Calls `attempt` on the latest snapshot until it gives a value. `None` says that its batch was overtaken.
    pub(crate) fn retrying<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<Option<T>>) -> Result<T> {
        for _ in 0..ATTEMPTS {
            self.refresh()?;
            if let Some(done) = attempt(self)? {
                return Ok(done);
            }
        }
        Err(Problem::new("other writers kept changing the same tables").hint("run again").refused())
    }

    /// Runs one batch, which is computed from the snapshot as it is now. It is not published.
    ///
    /// `work` gets the record with the ids of the batch and its deliveries filled in, adds what it learns, and writes
    /// through the staging. An error here means that the batch could not even begin.
    pub(crate) fn transact(
        &mut self,
        mut batch: BatchRecord,
        work: impl FnOnce(&Self, &mut BatchRecord, &Staging) -> Result<Changes>,
    ) -> Result<Ended> {
        batch.based_on = self.snapshot.version;
        self.queue(&batch)?;
        if self.is_overtaken(&batch) {
            return Ok(Ended::Overtaken);
        }
        let lease = self.begin(&mut batch)?;
        let staging = Staging::new(self.store.clone(), batch.id).under(&lease.name);
        let mut committed = Ok(false);
        if !self.is_overtaken(&batch) {
            let staged = catch_unwind(AssertUnwindSafe(|| {
                let mut changes = work(self, &mut batch, &staging)?;
                self.follower.iter().try_for_each(|follower| follower.follow(self, &batch, &staging, &mut changes))?;
                Ok(changes)
            }));
            let staged = staged.unwrap_or_else(|panic| Err(Error::bug(&*panic)));
            committed = staged.and_then(|changes| self.commit(&mut batch, changes, &staging));
        }
        if matches!(committed, Ok(true)) {
            return Ok(Ended::Committed(batch));
        }

        if committed.is_err() && self.refresh().is_ok() && self.is_overtaken(&batch) {
            // What it tripped over may be the other writer's doing.
            committed = Ok(false);
        }
        let mut ending = BatchRecord { changed: Default::default(), pushed: Default::default(), ..batch.clone() };
        ending.counts.rows = ending.counts.rows.only_judged();
        ending.status = if committed.is_ok() { BatchStatus::Overtaken } else { BatchStatus::Failed };
        if committed.is_err() && interrupt::is_requested() {
            (ending.status, committed) = (BatchStatus::Interrupted, Err(interrupt::error()));
        }
        ending.error = committed.as_ref().err().map(Error::to_string);
        // If even this cannot be written, the next writer finds the lease gone and records an interruption.
        let _ = self.abandon(ending.clone(), true);
        Ok(match committed {
            // The commit arrived, although the store reported an error.
            _ if self.ledger().batch(batch.id)?.is_some_and(BatchRecord::has_committed) => Ended::Committed(batch),
            Ok(_) => Ended::Overtaken,
            Err(error) => Ended::Failed(ending, error),
        })
    }

    /// Ends the running batches whose processes have died, and removes their files.
    pub(crate) fn end_dead_batches(&mut self) -> Result<()> {
        for batch in self.ledger().running().cloned().collect::<Vec<_>>() {
            if !self.store.is_rehearsal() && !self.is_alive(&batch)? {
                let (lease, error) = (batch.lease.clone(), Some("its process died".into()));
                self.abandon(BatchRecord { status: BatchStatus::Interrupted, error, ..batch }, false)?;
                Lease::clear(&self.store, &lease)?;
            }
        }
        Ok(())
    }

    /// Waits until no other process runs a batch that would overtake this one, or be overtaken by it.
    fn queue(&mut self, batch: &BatchRecord) -> Result<()> {
        let minds = |one: &BatchRecord, other: &BatchRecord| {
            one.minds_everything() || !other.entity.is_empty() && one.entities().any(|entity| *entity == other.entity)
        };
        let mut pause = Duration::from_millis(2);
        loop {
            interrupt::check()?;
            let rivals = self.ledger().running().filter(|other| minds(batch, other) || minds(other, batch));
            let rivals = rivals.filter(|other| !self.store.is_rehearsal() && !Lease::is_ours(&other.lease));
            if !rivals.map(|other| self.is_alive(other)).collect::<Result<Vec<_>>>()?.contains(&true) {
                return Ok(());
            }
            std::thread::sleep(pause);
            pause = (pause * 3 / 2).min(Duration::from_millis(500));
            self.refresh()?;
        }
    }

    /// Reserves ids for a batch and its deliveries, and fills them in.
    fn begin(&mut self, batch: &mut BatchRecord) -> Result<Lease> {
        if !self.is_checked {
            if self.snapshot.version == 0 {
                self.found()?;
            }
            self.store.check_conditional_puts()?;
            self.is_checked = true;
        }
        self.end_dead_batches()?;
        if batch.actor.is_empty() {
            let named = ["SLUICEBOX_USER", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
            batch.actor = named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
        }
        let lease = Lease::take(&self.store)?;
        (batch.started_at, batch.lease) = (Utc::now(), lease.name.clone());
        loop {
            let ledger = &self.snapshot.ledger;
            batch.id = ledger.last_batch + 1;
            (ledger.last_delivery + 1..).zip(&mut batch.deliveries).for_each(|(id, delivery)| delivery.id = id);
            if self.append(Entry::new(batch.clone()))? {
                batch.lease.clear();
                return Ok(lease);
            }
        }
    }

    /// Whether another writer has committed something that the batch should have seen.
    fn is_overtaken(&self, batch: &BatchRecord) -> bool {
        let (written_at, is_later) = (&self.snapshot.written_at, |entry: &u64| *entry > batch.based_on);
        if batch.minds_everything() {
            return written_at.values().any(is_later);
        }
        // A vacuum, which belongs to no entity, may have removed files that a reload brings back.
        batch.rewrites_the_past() && written_at.get("").is_some_and(is_later)
            || batch.entities().filter_map(|entity| written_at.get(entity)).any(is_later)
    }

    /// Makes the batch part of the lake. Returns `false` if it was overtaken.
    fn commit(&mut self, batch: &mut BatchRecord, mut changes: Changes, staging: &Staging) -> Result<bool> {
        interrupt::check()?;
        changes.drop_transient_files();
        staging.seal(&changes.files().map(|file| file.path.clone()).collect())?;
        let snapshot = &self.snapshot;
        changes.models.retain(|entity, model| {
            let versions = snapshot.model_versions(entity);
            let is_new = versions.last() != Some(model);
            batch.models.insert(entity.clone(), versions.len() + usize::from(is_new));
            is_new
        });
        changes.tables.retain(|change| {
            let is_same = snapshot.table(&change.table).is_some_and(|table| table.schema == change.schema);
            !(is_same && change.added.is_empty() && change.removed.is_empty())
        });
        batch.pushed = changes.models.keys().cloned().collect();
        batch.changed.extend(changes.tables.iter().map(|change| change.table.entity().to_owned()));
        batch.changed.extend(batch.pushed.iter().cloned());
        for undo in &batch.undoes {
            let undone = self.ledger().batch(undo.batch)?.map(|undone| undone.entity.clone());
            batch.changed.extend(undone.filter(|entity| !entity.is_empty()));
        }
        (batch.status, batch.finished_at) = (BatchStatus::Succeeded, Some(Utc::now()));
        // Of two writers with different mask keys, the second must see the other's.
        let known = self.snapshot.counter(MASK_KEY_COUNTER);
        let brings_a_rival_key = |lake: &Self| {
            let theirs = lake.snapshot.counter(MASK_KEY_COUNTER);
            changes.counters.get(MASK_KEY_COUNTER).is_some_and(|ours| theirs != known && theirs != *ours)
        };
        while self.snapshot.ledger.running.contains_key(&batch.id)
            && !self.is_overtaken(batch)
            && !brings_a_rival_key(self)
        {
            batch.ended_at = self.snapshot.version + 1;
            if self.append(Entry { changes: changes.clone(), ..Entry::new(batch.clone()) })? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Records that a running batch changed nothing, and removes its files.
    fn abandon(&mut self, mut batch: BatchRecord, is_ours: bool) -> Result<()> {
        self.refresh()?;
        let staging = Staging::new(self.store.clone(), batch.id);
        let is_running = |lake: &Self, id| lake.snapshot.ledger.running.contains_key(&id);
        if is_ours && is_running(self, batch.id) && self.store.local("").is_some() {
            // On a full disk this makes room for the entry. Otherwise a commit may yet arrive, so the entry goes first.
            let _ = staging.discard();
        }
        (batch.finished_at, batch.lease) = (Some(Utc::now()), String::new());
        while is_running(self, batch.id) {
            batch.ended_at = self.snapshot.version + 1;
            self.append(Entry::new(batch.clone()))?;
        }
        if self.ledger().batch(batch.id)?.is_some_and(BatchRecord::has_committed) { Ok(()) } else { staging.discard() }
    }

    /// Tries to write the next entry. If another writer was quicker, catches up and returns `false`.
    fn append(&mut self, entry: Entry) -> Result<bool> {
        if self.store.is_rehearsal() {
            self.rehearsed.insert(self.snapshot.version + 1, Arc::new(entry.changes.clone()));
            self.snapshot.apply(entry);
        } else if log::append(&self.store, self.snapshot.version + 1, &entry)? {
            self.snapshot.apply(entry);
            log::checkpoint_if_due(&self.store, &self.snapshot);
        } else {
            self.refresh()?;
            return Ok(false);
        }
        Ok(true)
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
