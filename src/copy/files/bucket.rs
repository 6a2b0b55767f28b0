//! A target folder on an object store, which cannot change several objects at once.
//!
//! New files wait under hidden keys. Creating the journal commits them, and whoever finds a journal carries it out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::folder::{Rearrangement, WORKING};
use super::manifest::{MANIFEST, Manifest};
use crate::error::{Error, Problem, Result};
use crate::lake::Staging;
use crate::storage::Store;

pub(super) const JOURNAL: &str = "_commit.json";

#[derive(Serialize, Deserialize)]
struct Journal {
    /// The receipts that the folder had when the copy looked at it. Every copy changes one.
    before: BTreeMap<String, String>,
    files: Rearrangement,
    after: Manifest,
}

pub(super) struct Bucket {
    pub staging: Staging,
    /// Whether a journal may name its files.
    is_journaled: bool,
}

impl Bucket {
    /// Completes the work of a copy that died after its commit.
    pub(super) fn open(store: Store) -> Result<Self> {
        carry_out(&store)?;
        // Runs with different lakes may have the same batch id.
        Ok(Self { staging: Staging::new(store, uuid::Uuid::new_v4().as_u64_pair().1), is_journaled: false })
    }

    pub(super) fn commit(&mut self, before: &Manifest, files: Rearrangement, after: &Manifest) -> Result<()> {
        let store = self.staging.store();
        let journal = Journal { before: before.receipts.clone(), files, after: after.clone() };
        let json = serde_json::to_vec(&journal).map_err(|error| Error::io(format!("write {JOURNAL}"), error))?;
        // Any other copy that has begun by now is overtaken if this one commits, so its files can go too.
        let working = store.list(WORKING)?;
        self.is_journaled = true;
        if store.create(JOURNAL, json.into())? {
            carry_out(store)?;
        }
        self.is_journaled = false;
        if Manifest::read(store)?.receipts != after.receipts {
            let problem = Problem::new(format!("another copy has changed {} meanwhile", store.display("")));
            return Err(problem.hint("run this one again").refused());
        }
        // What stays is hidden, and the next copy removes it.
        let _ = store.delete_all(working.into_iter().map(|key| format!("{WORKING}/{key}")));
        Ok(())
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        if !self.is_journaled {
            let _ = self.staging.discard();
        }
    }
}

/// Every step may be taken twice, and the manifest tells whether the last has been.
fn carry_out(store: &Store) -> Result<()> {
    let Some(json) = store.get(JOURNAL)? else { return Ok(()) };
    let Journal { before, files, after } = serde_json::from_slice(&json).map_err(store.failed("read", JOURNAL))?;
    if Manifest::read(store)?.receipts == before {
        store.copy_all(files.moved)?;
        store.delete_all(files.removed)?;
        store.put(MANIFEST, after.to_json()?)?;
    }
    store.delete(JOURNAL)
}
