//! The files of the commit log: numbered entries, and checkpoints that spare reading them all.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::{BatchRecord, Changes, Snapshot};
use crate::error::{Error, Place, Problem, Result};
use crate::storage::Store;

/// The version of everything under `_store/`.
const FORMAT: u32 = 1;
/// A lake is opened from its latest checkpoint, which is at most this many entries old.
const CHECKPOINT_EVERY: u64 = 32;
/// A checkpoint is kept for good at each multiple of this, for reading the past.
pub(super) const MILESTONE_EVERY: u64 = 1024;
pub(crate) const LOG: &str = "_store/log";
pub(super) const CHECKPOINT: &str = "_store/checkpoint.json";

/// One step in the history of a lake.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Tells our own entry from a rival's, when a store retries a write that had in fact arrived.
    pub id: String,
    /// The batch as of this entry: just begun, or ended.
    pub batch: BatchRecord,
    #[serde(default)]
    pub changes: Changes,
}

impl Entry {
    pub(super) fn new(batch: BatchRecord) -> Self {
        Self { id: uuid::Uuid::new_v4().simple().to_string(), batch, changes: Changes::default() }
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

pub(super) fn key(number: u64) -> String {
    format!("{LOG}/{number:020}.json")
}

pub(super) fn read(store: &Store, number: u64) -> Result<Option<Entry>> {
    read_versioned(store, &key(number))
}

/// Writes entry `number`, unless another writer has. Returns whether it is ours.
pub(super) fn append(store: &Store, number: u64, entry: &Entry) -> Result<bool> {
    let key = key(number);
    let is_ours = || Ok(read(store, number)?.is_some_and(|found| found.id == entry.id));
    match store.create(&key, encode(store, &key, entry)?) {
        Ok(true) => Ok(true),
        Ok(false) => is_ours(),
        // An entry that is there counts for every reader, whatever went wrong after it arrived.
        Err(error) => is_ours().ok().filter(|ours| *ours).ok_or(error),
    }
}

/// The numbers of the entries that are there.
pub(super) fn numbers(store: &Store) -> Result<BTreeSet<u64>> {
    Ok(store.list(LOG)?.iter().filter_map(|name| name.strip_suffix(".json")?.parse().ok()).collect())
}

/// Up to `most` entries from number `first` on, as far as the log goes.
pub(super) fn read_from(store: &Store, first: u64, most: usize) -> Result<Vec<Entry>> {
    let keys: Vec<_> = (first..).take(most).map(key).collect();
    keys.iter().zip(store.get_all(&keys)?).map_while(|(key, bytes)| Some(decode(store, key, &bytes?))).collect()
}

/// Entries that are known to exist, in order.
pub(super) fn read_all(store: &Store, numbers: RangeInclusive<u64>) -> Result<Vec<Entry>> {
    let keys: Vec<_> = numbers.map(key).collect();
    let decode = |(key, bytes): (&String, Option<Bytes>)| {
        decode(store, key, &bytes.ok_or_else(|| damaged(store, key, "this entry is missing"))?)
    };
    keys.iter().zip(store.get_all(&keys)?).map(decode).collect()
}

/// The latest checkpoint. It only saves time, so a damaged one is passed over.
pub(super) fn checkpoint(store: &Store) -> Result<Snapshot> {
    Ok(store.get(CHECKPOINT)?.and_then(|bytes| decode(store, CHECKPOINT, &bytes).ok()).unwrap_or_default())
}

/// The checkpoint that was kept at this version, if it is there and whole.
pub(super) fn milestone(store: &Store, version: u64) -> Option<Snapshot> {
    read_versioned(store, &milestone_key(version)).ok().flatten()
}

fn milestone_key(version: u64) -> String {
    format!("_store/checkpoints/{version:020}.json")
}

/// For the writer of the snapshot's last entry. The entry stands whatever happens here.
pub(super) fn checkpoint_if_due(store: &Store, snapshot: &Snapshot) {
    if snapshot.version.is_multiple_of(CHECKPOINT_EVERY) {
        let _ = write_checkpoint(store, snapshot);
    }
}

pub(super) fn write_checkpoint(store: &Store, snapshot: &Snapshot) -> Result<()> {
    snapshot.ledger.save(store)?;
    let bytes = encode(store, CHECKPOINT, snapshot)?;
    if snapshot.version.is_multiple_of(MILESTONE_EVERY) {
        store.put(&milestone_key(snapshot.version), bytes.clone())?;
    }
    store.put(CHECKPOINT, bytes)
}

pub(super) fn encode(store: &Store, key: &str, content: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(&Versioned { format: FORMAT, content }).map(Bytes::from).map_err(store.failed("write", key))
}

pub(super) fn read_versioned<T: DeserializeOwned>(store: &Store, key: &str) -> Result<Option<T>> {
    store.get(key)?.map(|bytes| decode(store, key, &bytes)).transpose()
}

fn decode<T: DeserializeOwned>(store: &Store, key: &str, bytes: &[u8]) -> Result<T> {
    let format = match serde_json::from_slice::<Versioned<T>>(bytes) {
        Ok(Versioned { format: ..=FORMAT, content }) => return Ok(content),
        Ok(newer) => newer.format,
        Err(error) => match serde_json::from_slice::<Versioned<IgnoredAny>>(bytes) {
            Ok(newer) if newer.format > FORMAT => newer.format,
            _ => return Err(damaged(store, key, error)),
        },
    };
    let message = format!("the lake has format {format}, and this version of Sluicebox reads up to {FORMAT}");
    Err(Problem::new(message).hint("upgrade Sluicebox").at(Place::file(store.display(key))).refused())
}

fn damaged(store: &Store, key: &str, cause: impl std::fmt::Display) -> Error {
    let problem = Problem::new(format!("the lake's log is damaged: {cause}")).hint("restore it from a backup");
    problem.at(Place::file(store.display(key))).refused()
}
