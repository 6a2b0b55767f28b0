//! What a step has loaded so far, according to the ledger.

use std::collections::{HashMap, HashSet};

use chrono::NaiveDate;

use super::order::Standing;
use crate::error::Result;
use crate::lake::{BatchKind, BatchRecord, BatchStatus, DeliveryRecord, Lake, Ledger, Topic};
use crate::model::{Fill, Step};

/// From this many files on, reading all of a step's batches is quicker than looking each file up.
const MANY_FILES: usize = 16;

/// The deliveries that a step does not load again: those in its table, and those that a rollback named.
///
/// A step is known by its entity and its name, whichever pipeline or command runs it.
pub(crate) struct History<'a> {
    lake: &'a Lake,
    pub(super) ledger: Ledger<'a>,
    entity: &'a str,
    name: &'a str,
    step: &'a Step,
    mode: Fill,
    /// The log entry of the step's last `replace`. What came before it is no longer in the table.
    floor: u64,
}

/// The deliveries that bear on some files, newest first.
#[derive(Default)]
pub(super) struct Earlier<'a> {
    pub by_path: HashMap<&'a str, Vec<Loaded<'a>>>,
    pub by_fingerprint: HashMap<&'a str, Vec<Loaded<'a>>>,
}

/// A delivery, as far as it can be compared with the files that are there now.
#[derive(Clone, Copy)]
pub(super) struct Loaded<'a> {
    pub delivery: &'a DeliveryRecord,
    /// `None` if the step was ordered in another way then.
    pub standing: Option<Standing<'a>>,
}

impl<'a> History<'a> {
    pub(crate) fn of(lake: &'a Lake, entity: &'a str, name: &'a str, step: &'a Step, mode: Fill) -> Result<Self> {
        // Another step's `replace` does not make this step's files new: they would overwrite a newer snapshot.
        let clears =
            |batch: &BatchRecord| batch.status == BatchStatus::Succeeded && mode != Fill::None && batch.step == name;
        let ledger = lake.ledger();
        let floor = ledger.last(Topic::Replacing(entity), clears)?.map_or(0, |batch| batch.ended_at);
        Ok(Self { lake, ledger, entity, name, step, mode, floor })
    }

    /// The executors that read the step's files, if this process does not.
    pub(super) fn cluster(&self) -> Option<&'a crate::task::Cluster> {
        self.lake.store().cluster()
    }

    fn is_own(&self, batch: &BatchRecord) -> bool {
        (batch.kind, &*batch.entity, &*batch.step) == (BatchKind::Load, self.entity, self.name)
            && batch.has_committed()
            && (batch.fill == Some(Fill::None)) == (self.mode == Fill::None)
    }

    /// The step's batches on a topic, newest first.
    fn on(&self, topic: Topic<'_>) -> impl Iterator<Item = Result<&'a BatchRecord>> {
        let recent = self
            .ledger
            .newest_first(topic)
            .take_while(|batch| !batch.as_ref().is_ok_and(|batch| batch.ended_at < self.floor));
        let counts = |batch: &BatchRecord| self.is_own(batch) && batch.rolled_back.is_none_or(|mark| !mark.redo);
        recent.filter(move |batch| batch.as_ref().map_or(true, |batch| counts(batch) && !batch.deliveries.is_empty()))
    }

    /// The step's batches, newest first.
    pub(crate) fn batches(&self) -> impl Iterator<Item = Result<&'a BatchRecord>> {
        self.on(Topic::Step(self.name))
    }

    /// Whether the step has ever loaded anything, whatever became of it.
    pub(crate) fn has_loaded(&self, is_wanted: impl Fn(&DeliveryRecord) -> bool) -> Result<bool> {
        let has = |batch: &BatchRecord| self.is_own(batch) && batch.deliveries.iter().any(&is_wanted);
        Ok(self.ledger.last(Topic::Step(self.name), has)?.is_some())
    }

    /// The deliveries of one of its batches that are not to be redone, in load order.
    pub(super) fn loaded_by(&self, batch: &'a BatchRecord) -> impl DoubleEndedIterator<Item = Loaded<'a>> + use<'a> {
        let is_comparable = batch.definition["order_by"] == self.step.definition["order_by"];
        let stays = |delivery: &&DeliveryRecord| delivery.rolled_back.is_none_or(|mark| !mark.redo);
        batch
            .deliveries
            .iter()
            .filter(stays)
            .map(move |delivery| Loaded { delivery, standing: is_comparable.then(|| Standing::of(delivery)) })
    }

    /// What is known of these paths and fingerprints.
    pub(super) fn earlier(&self, files: &[(&str, &str)]) -> Result<Earlier<'a>> {
        let mut batches = Vec::new();
        if files.len() >= MANY_FILES {
            batches = self.batches().collect::<Result<_>>()?;
        }
        for (path, fingerprint) in files.iter().filter(|_| files.len() < MANY_FILES) {
            // A path may have had a new file each night, and only the last that is still in the table matters.
            for batch in self.on(Topic::Path(path)) {
                let batch = batch?;
                batches.push(batch);
                if batch.deliveries.iter().any(|delivery| delivery.path == *path && delivery.rolled_back.is_none()) {
                    break;
                }
            }
            batches.extend(self.on(Topic::Fingerprint(fingerprint)).collect::<Result<Vec<_>>>()?);
        }
        batches.sort_by_key(|batch| std::cmp::Reverse(batch.ended_at));
        batches.dedup_by_key(|batch| batch.id);
        let mut earlier = Earlier::default();
        for loaded in batches.into_iter().flat_map(|batch| self.loaded_by(batch).rev()) {
            earlier.by_path.entry(&loaded.delivery.path).or_default().push(loaded);
            earlier.by_fingerprint.entry(&loaded.delivery.fingerprint).or_default().push(loaded);
        }
        Ok(earlier)
    }

    /// The deliveries whose rows leave when this one's file is loaded again: itself, and the parts that it extends.
    pub(super) fn parts_of(&self, last: &DeliveryRecord) -> Result<Vec<u64>> {
        let (mut parts, mut waiting) = (Vec::new(), vec![last.id]);
        while let Some(id) = waiting.pop() {
            let Some((_, part)) = self.ledger.delivery(id)? else { continue };
            waiting.extend(part.extends);
            match part.rolled_back {
                // Its rollback brought back what it had replaced.
                Some(_) => waiting.extend(&part.replaces),
                None if !parts.contains(&id) => parts.push(id),
                None => {}
            }
        }
        Ok(parts)
    }

    /// The rollback that named a file on its own, if the step has not loaded those bytes from that path since.
    pub(super) fn taken_from_its_set(&self, path: &str, fingerprint: &str) -> Result<Option<u64>> {
        let is_same = |old: &&DeliveryRecord| old.path == path && old.fingerprint == fingerprint;
        let has_it = |batch: &BatchRecord| self.is_own(batch) && batch.deliveries.iter().any(|old| is_same(&old));
        let Some(batch) = self.ledger.last(Topic::Fingerprint(fingerprint), has_it)? else { return Ok(None) };
        let named = batch.deliveries.iter().find(is_same).filter(|old| is_taken_from_its_set(batch, old));
        Ok(named.and_then(|old| old.rolled_back).map(|mark| mark.by))
    }

    /// The last delivery from each path, even if a rollback has named it.
    pub(super) fn last_of_each_path(&self) -> Result<Vec<&'a DeliveryRecord>> {
        let (mut paths, mut last) = (HashSet::new(), Vec::new());
        for batch in self.batches() {
            last.extend(self.loaded_by(batch?).rev().map(|old| old.delivery).filter(|old| paths.insert(&old.path)));
        }
        Ok(last)
    }

    /// The latest day that a delivery was for.
    pub(super) fn last_day(&self) -> Result<Option<NaiveDate>> {
        self.batches().try_fold(None, |last, batch| {
            Ok(self.loaded_by(batch?).map(|old| Standing::of(old.delivery).date()).fold(last, Option::max))
        })
    }

    /// The deliveries that a rollback cascaded to, and that have not been loaded since.
    pub(super) fn awaiting_redo(&self) -> Result<Vec<&'a DeliveryRecord>> {
        let mut waiting = Vec::new();
        for rollback in self.ledger.newest_first(Topic::Kind(BatchKind::Rollback)) {
            for undo in rollback?.undoes.iter().filter(|undo| undo.redo) {
                let batch =
                    self.ledger.batch(undo.batch)?.filter(|batch| self.is_own(batch) && batch.ended_at >= self.floor);
                let Some(batch) = batch else { continue };
                for delivery in
                    batch.deliveries.iter().filter(|delivery| delivery.rolled_back.is_some_and(|mark| mark.redo))
                {
                    let again = self.on(Topic::Fingerprint(&delivery.fingerprint)).next().transpose()?;
                    waiting.extend(again.is_none_or(|again| again.ended_at < batch.ended_at).then_some(delivery));
                }
            }
        }
        // A file that grew, or was loaded again, is redone once, as it was last.
        let outgrown: HashSet<_> =
            waiting.iter().flat_map(|later| later.extends.iter().chain(&later.replaces)).collect();
        waiting.retain(|delivery| !outgrown.contains(&delivery.id));
        waiting.sort_by_key(|delivery| delivery.id);
        waiting.dedup_by_key(|delivery| delivery.id);
        Ok(waiting)
    }
}

/// Whether a rollback named this delivery and left others of its batch. One that names a whole batch says nothing
/// about any one of its files, so those that were good are read again beside those that are corrected.
pub(super) fn is_taken_from_its_set(batch: &BatchRecord, delivery: &DeliveryRecord) -> bool {
    let is_named = |by: u64| batch.rolled_back.is_none_or(|whole| whole.by != by || whole.redo);
    delivery.rolled_back.is_some_and(|mark| !mark.redo && is_named(mark.by))
}
