//! The record of every batch, kept so that a run reads only the part that concerns it.
//!
//! Ended batches are cut into *volumes*, which are files of their own. A snapshot holds only the latest batches, and
//! for each volume the hashes of the [`Topic`]s that occur in it.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{BatchKind, BatchRecord, BatchStatus, DeliveryRecord, Undo, log};
use crate::error::Result;
use crate::model::Fill;
use crate::storage::Store;

/// A volume is closed once it has this many batches and deliveries.
const VOLUME_ITEMS: usize = 256;

/// Something that batches can be looked up by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic<'a> {
    /// The batches of an entity, and others that changed its tables.
    Entity(&'a str),
    /// The batches that replaced all of an entity's rows.
    Replacing(&'a str),
    Step(&'a str),
    Kind(BatchKind),
    /// The batches with a delivery from this path.
    Path(&'a str),
    /// The batches with a delivery of these bytes.
    Fingerprint(&'a str),
}

impl<'a> Topic<'a> {
    fn all_of(batch: &'a BatchRecord) -> impl Iterator<Item = Self> {
        let of_delivery =
            |delivery: &'a DeliveryRecord| [Self::Path(&delivery.path), Self::Fingerprint(&delivery.fingerprint)];
        [Self::Entity(&batch.entity), Self::Step(&batch.step), Self::Kind(batch.kind)]
            .into_iter()
            .chain((batch.fill == Some(Fill::Replace)).then_some(Self::Replacing(&batch.entity)))
            .chain(batch.changed.iter().map(|entity| Self::Entity(entity)))
            .chain(batch.deliveries.iter().flat_map(of_delivery))
    }

    /// Part of the lake's format.
    fn hash(self) -> [u8; 4] {
        let of = |seed, text: &str| twox_hash::XxHash3_64::oneshot_with_seed(seed, text.as_bytes()) as u32;
        let hash = match self {
            Self::Entity(name) => of(1, name),
            Self::Replacing(name) => of(2, name),
            Self::Step(name) => of(3, name),
            Self::Kind(kind) => of(4, &format!("{kind:?}")),
            Self::Path(path) => of(5, path),
            Self::Fingerprint(fingerprint) => of(6, fingerprint),
        };
        hash.to_be_bytes()
    }
}

/// The batches that ended in a run of log entries. Every writer cuts the same volumes.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Volume {
    first_entry: u64,
    last_entry: u64,
    batch_ids: (u64, u64),
    delivery_ids: (u64, u64),
    /// The sorted hashes of its topics, in Base64.
    topics: String,
    #[serde(skip)]
    hashes: OnceLock<Vec<u8>>,
    /// With their rollbacks noted.
    #[serde(skip)]
    batches: OnceLock<Vec<BatchRecord>>,
    /// The batches as they ended, until they are in a file.
    #[serde(skip)]
    unsaved: Option<Arc<(Vec<BatchRecord>, AtomicBool)>>,
}

impl Volume {
    fn of(batches: Vec<BatchRecord>) -> Self {
        let mut hashes: Vec<_> = batches.iter().flat_map(Topic::all_of).map(Topic::hash).collect();
        hashes.sort_unstable();
        hashes.dedup();
        let span = |(least, most): (u64, u64), id: u64| (least.min(id), most.max(id));
        let (first_entry, last_entry) = batches.iter().map(|batch| batch.ended_at).fold((u64::MAX, 0), span);
        let deliveries = batches.iter().flat_map(|batch| &batch.deliveries);
        Self {
            first_entry,
            last_entry,
            batch_ids: batches.iter().map(|batch| batch.id).fold((u64::MAX, 0), span),
            delivery_ids: deliveries.map(|delivery| delivery.id).fold((u64::MAX, 0), span),
            topics: BASE64_STANDARD.encode(hashes.concat()),
            hashes: OnceLock::new(),
            batches: OnceLock::new(),
            unsaved: Some(Arc::new((batches, AtomicBool::new(false)))),
        }
    }

    fn key(&self) -> String {
        format!("_store/ledger/{:020}-{:020}.json", self.first_entry, self.last_entry)
    }

    fn may_hold(&self, hash: [u8; 4]) -> bool {
        let hashes = self.hashes.get_or_init(|| BASE64_STANDARD.decode(&self.topics).unwrap_or_default());
        hashes.is_empty() || hashes.as_chunks().0.binary_search(&hash).is_ok()
    }

    fn read(&self, store: &Store) -> Result<Vec<BatchRecord>> {
        if let Some(unsaved) = &self.unsaved {
            return Ok(unsaved.0.clone());
        }
        if let Ok(Some(batches)) = log::read_versioned(store, &self.key()) {
            return Ok(batches);
        }
        // The file only saves time. The log has it all.
        let entries = log::read_all(store, self.first_entry..=self.last_entry)?;
        Ok(entries.into_iter().map(|entry| entry.batch).filter(|batch| batch.status != BatchStatus::Running).collect())
    }
}

/// The part of the ledger that a snapshot holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Index {
    pub last_batch: u64,
    pub last_delivery: u64,
    pub running: BTreeMap<u64, BatchRecord>,
    volumes: Vec<Volume>,
    /// The batches that ended after the last volume, as they ended.
    latest: Vec<BatchRecord>,
    /// By the batch that was taken out: each rollback's id, and what it took.
    rollbacks: BTreeMap<u64, Vec<(u64, Undo)>>,
    /// `latest` with its rollbacks noted, if it has any.
    #[serde(skip)]
    amended: OnceLock<Option<Vec<BatchRecord>>>,
}

impl Index {
    /// Takes in the batch of log entry `number`.
    pub(super) fn add(&mut self, batch: BatchRecord, number: u64) {
        self.last_batch = self.last_batch.max(batch.id);
        self.last_delivery = batch.deliveries.iter().map(|delivery| delivery.id).fold(self.last_delivery, u64::max);
        if batch.status == BatchStatus::Running {
            self.running.insert(batch.id, batch);
            return;
        }
        self.running.remove(&batch.id);
        for undo in batch.undoes.iter().filter(|_| batch.status == BatchStatus::Succeeded) {
            self.rollbacks.entry(undo.batch).or_default().push((batch.id, undo.clone()));
            self.volumes.iter_mut().for_each(|volume| drop(volume.batches.take()));
        }
        self.amended.take();
        self.latest.push(BatchRecord { ended_at: number, ..batch });
        if self.latest.iter().map(|batch| 1 + batch.deliveries.len()).sum::<usize>() >= VOLUME_ITEMS {
            self.volumes.push(Volume::of(std::mem::take(&mut self.latest)));
        }
    }

    /// Writes the volumes that this process has cut.
    pub(super) fn save(&self, store: &Store) -> Result<()> {
        for volume in &self.volumes {
            if let Some((batches, is_saved)) = volume.unsaved.as_deref()
                && !is_saved.load(Ordering::Relaxed)
            {
                store.put(&volume.key(), log::encode(store, &volume.key(), batches)?)?;
                is_saved.store(true, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    fn amend(&self, mut batches: Vec<BatchRecord>) -> Vec<BatchRecord> {
        for batch in &mut batches {
            self.rollbacks.get(&batch.id).into_iter().flatten().for_each(|(by, undo)| batch.roll_back(*by, undo));
        }
        batches
    }

    fn latest(&self) -> &[BatchRecord] {
        let has_rollbacks = || self.latest.iter().any(|batch| self.rollbacks.contains_key(&batch.id));
        let amended = self.amended.get_or_init(|| has_rollbacks().then(|| self.amend(self.latest.clone())));
        amended.as_deref().unwrap_or(&self.latest)
    }
}

/// Every batch of one snapshot. Old ones are read when they are first asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ledger<'a> {
    pub(super) store: &'a Store,
    pub(super) index: &'a Index,
}

impl<'a> Ledger<'a> {
    /// Every batch, in order of id. This reads the whole ledger, so a load does not call it.
    pub(crate) fn batches(self) -> Result<Vec<&'a BatchRecord>> {
        let mut batches = self.ended_after(0)?;
        batches.extend(self.running());
        batches.sort_by_key(|batch| batch.id);
        Ok(batches)
    }

    /// The batches that have begun and not ended, alive or not.
    pub(crate) fn running(self) -> impl Iterator<Item = &'a BatchRecord> {
        self.index.running.values()
    }

    /// The batches that ended after a snapshot version, in the order in which they did.
    pub(crate) fn ended_after(self, version: u64) -> Result<Vec<&'a BatchRecord>> {
        let volumes = self.index.volumes.par_iter().filter(|volume| volume.last_entry > version);
        let volumes = volumes.map(|volume| self.open(volume)).collect::<Result<Vec<_>>>()?;
        let batches = volumes.into_iter().flatten().chain(self.index.latest());
        Ok(batches.filter(|batch| batch.ended_at > version).collect())
    }

    /// The ended batches on a topic, whatever their status, the last to end first.
    pub(crate) fn newest_first(self, topic: Topic<'_>) -> impl Iterator<Item = Result<&'a BatchRecord>> {
        let hash = topic.hash();
        self.search(move |volume| volume.may_hold(hash), move |batch| Topic::all_of(batch).any(|own| own == topic))
    }

    /// The last batch to end, of those on a topic that `is_wanted`.
    pub(crate) fn last(
        self,
        topic: Topic<'_>,
        is_wanted: impl Fn(&BatchRecord) -> bool,
    ) -> Result<Option<&'a BatchRecord>> {
        self.newest_first(topic).find(|batch| batch.as_ref().map_or(true, |batch| is_wanted(batch))).transpose()
    }

    pub(crate) fn batch(self, id: u64) -> Result<Option<&'a BatchRecord>> {
        let within = |volume: &Volume| (volume.batch_ids.0..=volume.batch_ids.1).contains(&id);
        let running = self.index.running.get(&id).map(Ok);
        running.or_else(|| self.search(within, |batch| batch.id == id).next()).transpose()
    }

    /// A delivery, with the ended batch that read it.
    pub(crate) fn delivery(self, id: u64) -> Result<Option<(&'a BatchRecord, &'a DeliveryRecord)>> {
        let within = |volume: &Volume| (volume.delivery_ids.0..=volume.delivery_ids.1).contains(&id);
        let own = |batch: &'a BatchRecord| Some((batch, batch.deliveries.iter().find(|delivery| delivery.id == id)?));
        Ok(self.search(within, |batch| own(batch).is_some()).next().transpose()?.and_then(own))
    }

    /// The batches of other entities that a batch was computed from, in order of id: those whose work was in its
    /// inputs when it read them.
    pub(crate) fn inputs_of(self, batch: &BatchRecord) -> Result<Vec<&'a BatchRecord>> {
        let mut inputs = BTreeMap::new();
        for entity in &batch.inputs {
            let mut undone = HashSet::new();
            for input in self.newest_first(Topic::Entity(entity)) {
                let input = input?;
                if input.ended_at > batch.based_on || !input.has_committed() || !input.kind.changes_rows() {
                    continue;
                }
                if input.kind == BatchKind::Rollback {
                    undone.insert(input.id);
                } else if input.rolled_back.is_none_or(|mark| !undone.contains(&mark.by)) {
                    inputs.insert(input.id, input);
                    if input.fill == Some(Fill::Replace) && input.entity == *entity {
                        break;
                    }
                }
            }
        }
        Ok(inputs.into_values().collect())
    }

    /// The ended batches that `is_wanted`, the last first. Only volumes that `may_hold` one are read, and only
    /// when the search gets to them.
    fn search(
        self,
        may_hold: impl Fn(&Volume) -> bool,
        is_wanted: impl Fn(&'a BatchRecord) -> bool,
    ) -> impl Iterator<Item = Result<&'a BatchRecord>> {
        let volumes = self.index.volumes.iter().rev().filter(move |volume| may_hold(volume));
        let older = volumes.flat_map(move |volume| {
            let (batches, error) = self.open(volume).map_or_else(|error| (&[][..], Some(error)), |all| (all, None));
            batches.iter().rev().map(Ok).chain(error.map(Err))
        });
        let all = self.index.latest().iter().rev().map(Ok).chain(older);
        all.filter(move |batch| batch.as_ref().map_or(true, |batch| is_wanted(batch)))
    }

    fn open(self, volume: &'a Volume) -> Result<&'a [BatchRecord]> {
        if let Some(batches) = volume.batches.get() {
            return Ok(batches);
        }
        let batches = self.index.amend(volume.read(self.store)?);
        Ok(volume.batches.get_or_init(|| batches))
    }
}
