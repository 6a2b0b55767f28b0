//! Comparing what is stored with what the log says.

use std::collections::HashSet;
use std::hash::Hasher;
use std::os::unix::fs::MetadataExt;

use rayon::prelude::*;

use super::publish::{COMPLETE, clear_drafts, publish_table, published_files};
use super::{Area, DataFile, Lake, Snapshot, Table, TableId, log};
use crate::error::Result;
use crate::storage::Store;

/// A key, and what is wrong there.
type Finding = (String, String);

const BLOCK: u64 = 2 << 20;

impl DataFile {
    /// How the object at `key` differs from this file, if it does.
    pub(crate) fn damage_at(&self, store: &Store, key: &str) -> Result<Option<String>> {
        match store.head(key)?.map(|object| object.size) {
            None => return Ok(Some("it is missing".into())),
            Some(size) if size != self.bytes => {
                return Ok(Some(format!("it has {size} bytes, and not {}", self.bytes)));
            }
            Some(_) => {}
        }
        let (blob, mut hasher, mut block) = (store.blob(key, self.bytes)?, twox_hash::XxHash3_64::new(), Vec::new());
        for start in (0..self.bytes).step_by(BLOCK as usize) {
            blob.read_into(start..self.bytes.min(start + BLOCK), &mut block).map_err(store.failed("read", key))?;
            hasher.write(&block);
        }
        Ok((hasher.finish() != self.checksum).then(|| "its bytes have changed".into()))
    }
}

impl Lake {
    /// The first entry that is missing although a later one is there.
    pub(crate) fn find_gap_in_log(&mut self) -> Result<Option<Finding>> {
        let numbers = log::numbers(self.store())?;
        self.refresh()?;
        // A listing may miss an entry that is written while it is made, but not one from before the snapshot.
        let last = numbers.last().copied().unwrap_or(0).max(self.snapshot().version);
        for number in (1..=last).filter(|number| !numbers.contains(number)) {
            if self.store().head(&log::key(number))?.is_none() {
                return Ok(Some((
                    log::key(number),
                    "this entry of the log is missing: restore it from a backup".into(),
                )));
            }
        }
        Ok(None)
    }

    /// Reads the whole log, and compares it with the checkpoint and the ledger's volumes.
    pub(crate) fn audit_checkpoints(&mut self, repair: bool) -> Result<Vec<Finding>> {
        let replayed = self.replay(Snapshot::default(), self.snapshot().version, |_, _| Ok(()))?;
        let truth = self.with_snapshot(replayed);
        let state = |lake: &Self| log::encode(lake.store(), "", &(lake.snapshot(), lake.ledger().batches()?));
        if state(self)? == state(&truth)? {
            return Ok(Vec::new());
        }
        if repair {
            log::write_checkpoint(truth.store(), truth.snapshot())?;
        }
        *self = truth;
        Ok(vec![(log::CHECKPOINT.into(), "it, or a volume of the ledger, differs from the log".into())])
    }

    /// Compares the published folders and current models with the snapshot. A table that has a `lost` file is left
    /// alone, since its folder may hold the only good copy.
    pub(crate) fn audit_published(&mut self, repair: bool, lost: &HashSet<&str>) -> Result<Vec<Finding>> {
        let _lock = repair.then(|| self.lock_publishing(true)).transpose()?;
        self.refresh()?;
        let (store, snapshot, mut findings) = (self.store(), self.snapshot(), Vec::new());
        for (id, table) in snapshot.tables().filter(|(id, _)| Area::PUBLISHED.contains(&id.area)) {
            if table.files.iter().any(|file| lost.contains(&*file.path)) {
                continue;
            }
            let found = audit_folder(store, id, table, repair)?;
            if repair && !found.is_empty() {
                publish_table(store, id, table)?;
                clear_drafts(store);
            }
            findings.extend(found);
        }
        for entity in snapshot.entities() {
            let (key, text) = snapshot.current_model_file(entity);
            if store.get(&key)?.is_none_or(|found| found != text) {
                findings.push((key.clone(), "it is not the model in force".into()));
                if repair {
                    store.put(&key, text)?;
                }
            }
        }
        Ok(findings)
    }
}

/// With `repair`, a damaged copy is removed, so that publishing makes it again.
fn audit_folder(store: &Store, id: &TableId, table: &Table, repair: bool) -> Result<Vec<Finding>> {
    let (wanted, key) = (published_files(table)?, |name: &str| format!("{id}/{name}"));
    let check = |(name, file): (&String, &DataFile)| {
        let inode = |key: &str| store.local(key)?.metadata().ok().map(|file| (file.dev(), file.ino()));
        let is_link = table.rows() > 0 && inode(&key(name)).is_some_and(|own| Some(own) == inode(&file.path));
        let damage = if is_link { None } else { file.damage_at(store, &key(name))? };
        if repair && damage.is_some() {
            store.delete_all([key(name)].into_iter().chain(table.files.is_empty().then(|| file.path.clone())))?;
        }
        Ok(damage.map(|problem| (key(name), problem)))
    };
    let mut findings: Vec<_> = wanted.par_iter().filter_map(|file| check(file).transpose()).collect::<Result<_>>()?;
    let present = store.list(&id.to_string())?;
    let strays = present.iter().filter(|name| !wanted.contains_key(*name) && *name != COMPLETE);
    findings.extend(strays.map(|name| (key(name), "it is not one of the table's files".into())));
    if store.local("").is_none() && present.iter().all(|name| name != COMPLETE) {
        findings.push((key(COMPLETE), "it is missing".into()));
    }
    Ok(findings)
}
