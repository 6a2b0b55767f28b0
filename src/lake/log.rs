//! The files of the commit log: numbered entries, and checkpoints that spare reading them all.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{BatchRecord, Changes, Snapshot};
use crate::error::{Place, Problem, Result};
use crate::storage::Store;

/// The version of everything under `_store/`.
const FORMAT: u32 = 1;
const CHECKPOINT_EVERY: u64 = 64;
pub(super) const LOG: &str = "_store/log";
const CHECKPOINT: &str = "_store/checkpoint.json";

/// One step in the history of a lake.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    /// Tells our own entry from a rival's, when a store retries a write that had in fact arrived.
    pub id: String,
    /// The batch as of this entry: just begun, succeeded or failed.
    pub batch: BatchRecord,
    /// A new version of the batch's model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<serde_json::Value>,
    #[serde(default)]
    pub changes: Changes,
}

impl Entry {
    pub(super) fn new(batch: BatchRecord) -> Self {
        Self { id: uuid::Uuid::new_v4().simple().to_string(), batch, model: None, changes: Changes::default() }
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

fn key(number: u64) -> String {
    format!("{LOG}/{number:020}.json")
}

pub(super) fn read(store: &Store, number: u64) -> Result<Option<Entry>> {
    read_versioned(store, &key(number))
}

/// Writes entry `number`, unless another writer has. Returns whether it is ours.
pub(super) fn append(store: &Store, number: u64, entry: &Entry) -> Result<bool> {
    let key = key(number);
    let bytes =
        serde_json::to_vec(&Versioned { format: FORMAT, content: entry }).map_err(store.failed("write", &key))?;
    let is_ours = || Ok(read(store, number)?.is_some_and(|found| found.id == entry.id));
    match store.create(&key, bytes.into()) {
        Ok(true) => Ok(true),
        Ok(false) => is_ours(),
        // An entry that is there counts for every reader, whatever went wrong after it arrived.
        Err(error) => is_ours().ok().filter(|ours| *ours).ok_or(error),
    }
}

/// The latest checkpoint. It only saves time, so a damaged one is passed over.
pub(super) fn checkpoint(store: &Store) -> Snapshot {
    read_versioned(store, CHECKPOINT).ok().flatten().unwrap_or_default()
}

pub(super) fn checkpoint_if_due(store: &Store, snapshot: &Snapshot) {
    if snapshot.version % CHECKPOINT_EVERY < 2
        && snapshot.version >= CHECKPOINT_EVERY
        && let Ok(bytes) = serde_json::to_vec(&Versioned { format: FORMAT, content: snapshot })
    {
        // The commit stands without it.
        let _ = store.put(CHECKPOINT, bytes);
    }
}

fn read_versioned<T: DeserializeOwned>(store: &Store, key: &str) -> Result<Option<T>> {
    let Some(bytes) = store.get(key)? else { return Ok(None) };
    let refuse = |problem: Problem| problem.at(Place::file(store.display(key))).refused();
    let damaged =
        |error| refuse(Problem::new(format!("the lake's log is damaged: {error}")).hint("restore it from a backup"));
    let Versioned::<&serde_json::value::RawValue> { format, content } =
        serde_json::from_slice(&bytes).map_err(damaged)?;
    if format > FORMAT {
        let message = format!("the lake has format {format}, and this version of Sluicebox reads up to {FORMAT}");
        return Err(refuse(Problem::new(message).hint("upgrade Sluicebox")));
    }
    serde_json::from_str(content.get()).map(Some).map_err(damaged)
}
