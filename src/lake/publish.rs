//! Making the plain folders equal to the snapshot.
//!
//! This is idempotent: a marker names the last log entry that was published in full, and whoever comes next does
//! the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::lease::Lock;
use super::parquet::{ParquetWriter, WriterOptions};
use super::{Area, DataFile, Lake, Table, TableId};
use crate::error::Result;
use crate::storage::{Store, sync_path};

const MARKER: &str = "_store/published";
const LOCK: &str = "_store/publish.lock";
const DRAFTS: &str = "_store/publishing";
pub(super) const COMPLETE: &str = "_SUCCESS";

impl Lake {
    /// Brings every published folder and model file up to date.
    pub(crate) fn publish(&mut self) -> Result<()> {
        self.publish_when_free(true)
    }

    /// Finishes what a writer left unpublished, unless one is at it now. A reader may lack the right to, and the next
    /// writer then does.
    pub(crate) fn finish_publishing(&mut self) {
        let _ = self.publish_when_free(false);
    }

    /// Keeps other publishers out. Without `wait`, `None` if one is at work.
    pub(super) fn lock_publishing(&self, wait: bool) -> Result<Option<Lock>> {
        Lock::take(self.store(), LOCK, wait)
    }

    fn publish_when_free(&mut self, wait: bool) -> Result<()> {
        let last_commit = self.snapshot().written_at.values().copied().max().unwrap_or(0);
        if self.store().is_rehearsal() || last_commit == 0 || published_version(self.store())? >= last_commit {
            return Ok(());
        }
        let Some(_lock) = self.lock_publishing(wait)? else { return Ok(()) };
        self.refresh()?;
        let (store, snapshot) = (self.store(), self.snapshot());
        let since = published_version(store)?;
        let is_due = |(id, table): &(&TableId, &Table)| table.changed_at > since && Area::PUBLISHED.contains(&id.area);
        let publish = |(id, table): (&TableId, &Table)| {
            let is_linked = table.lost_files_at <= since && link_last_file(store, id, table)?;
            if is_linked { Ok(()) } else { publish_table(store, id, table) }
        };
        let due: Vec<_> = snapshot.tables().filter(is_due).collect();
        // Each waits for a disk or a store far longer than it computes.
        let (tables, models) = rayon::join(|| due.into_par_iter().try_for_each(publish), || self.publish_models(since));
        tables.and(models)?;
        clear_drafts(store);
        store.put(MARKER, snapshot.version.to_string())
    }
}

fn published_version(store: &Store) -> Result<u64> {
    Ok(store.get(MARKER)?.and_then(|bytes| std::str::from_utf8(&bytes).ok()?.parse().ok()).unwrap_or(0))
}

/// Publishes a table that has only gained files, if the last is the only new one. That takes the same time however
/// many it has, and one more link is atomic by itself.
fn link_last_file(store: &Store, id: &TableId, table: &Table) -> Result<bool> {
    let (Some(root), [.., before, last]) = (store.local(""), &table.files[..]) else { return Ok(false) };
    let (folder, name) = (root.join(id.to_string()), last.published_name(&table.schema));
    if !folder.join(before.published_name(&table.schema)).exists() || folder.join(&name).exists() {
        return Ok(false);
    }
    link_all(&root, &folder, [(&&*name, &&*last.path)].into_iter())
        .map_err(store.failed("publish", &id.to_string()))?;
    Ok(true)
}

/// The files of a table's folder, by their names there.
pub(super) fn published_files(table: &Table) -> Result<BTreeMap<String, DataFile>> {
    let placeholder = table.files.is_empty().then(|| empty_file(table)).transpose()?.map(|(file, _)| file);
    Ok(table.files.iter().cloned().chain(placeholder).map(|file| (file.published_name(&table.schema), file)).collect())
}

pub(super) fn publish_table(store: &Store, id: &TableId, table: &Table) -> Result<()> {
    if table.files.is_empty() {
        let (file, bytes) = empty_file(table)?;
        store.create(&file.path, bytes.into())?;
    }
    let (files, folder) = (published_files(table)?, id.to_string());
    let wanted = files.iter().map(|(name, file)| (name.as_str(), file.path.as_str())).collect();
    match store.local("") {
        Some(root) => swap_folder(&root, &folder, &wanted).map_err(store.failed("publish", &folder)),
        None => copy_objects(store, &folder, &wanted),
    }
}

/// A file with the table's schema and no rows, so that a glob over an empty table still works.
fn empty_file(table: &Table) -> Result<(DataFile, Vec<u8>)> {
    let (bytes, _) = ParquetWriter::new(Vec::new(), table.schema.clone(), WriterOptions::default())?.finish()?;
    let checksum = twox_hash::XxHash3_64::oneshot(&bytes);
    let path = format!("_store/empty/empty-{checksum:016x}.parquet");
    Ok((DataFile { path, rows: 0, bytes: bytes.len() as u64, checksum, notes: Default::default() }, bytes))
}

/// Whether we gave a file its name. Any other is somebody else's, and is moved under [`DRAFTS`] but never removed.
fn is_ours(name: &str) -> bool {
    let stem = name.rsplit('/').next().and_then(|name| name.strip_suffix(".parquet")).unwrap_or_default();
    let is_hex = |part: &str, least| part.len() >= least && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    match stem.split('-').collect::<Vec<_>>()[..] {
        ["empty", checksum] => is_hex(checksum, 16),
        [batch, time, random] => is_hex(batch, 8) && is_hex(time, 13) && is_hex(random, 8),
        _ => false,
    }
}

/// Removes our own links from the folders that were switched out, or that a dead publisher left.
pub(super) fn clear_drafts(store: &Store) {
    fn clear(folder: &Path) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                clear(&entry.path());
                let _ = fs::remove_dir(entry.path());
            } else if is_ours(&entry.file_name().to_string_lossy()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
    store.local(DRAFTS).iter().for_each(|drafts| clear(drafts));
}

/// Builds the folder aside from hard links, and exchanges the two in one step.
fn swap_folder(root: &Path, folder: &str, wanted: &BTreeMap<&str, &str>) -> io::Result<()> {
    let target = root.join(folder);
    let area = target.parent().unwrap_or(root);
    fs::create_dir_all(area)?;
    let draft = root.join(DRAFTS).join(uuid::Uuid::new_v4().simple().to_string());
    fs::create_dir_all(&draft)?;
    link_all(root, &draft, wanted.iter())?;
    if target.exists() { exchange(&draft, &target) } else { fs::rename(&draft, &target) }?;
    sync_path(area)
}

/// Durably gives some of the lake's files their names in a folder. A name may start with partitions' folders.
fn link_all<'a>(
    root: &Path,
    folder: &Path,
    mut files: impl Iterator<Item = (&'a &'a str, &'a &'a str)> + Clone,
) -> io::Result<()> {
    let folders = folders_of(folder, files.clone().map(|(name, _)| *name));
    folders.iter().try_for_each(fs::create_dir_all)?;
    files.try_for_each(|(name, path)| fs::hard_link(root.join(path), folder.join(name)))?;
    folders.par_iter().try_for_each(|folder| sync_path(folder))
}

/// A folder, and those in it that hold the named files. Each comes before what it holds.
fn folders_of<'a>(folder: &Path, names: impl Iterator<Item = &'a str>) -> BTreeSet<PathBuf> {
    let inner = names.flat_map(|name| name.match_indices('/').map(|(end, _)| &name[..end]));
    inner.map(|inner| folder.join(inner)).chain([folder.to_owned()]).collect()
}

/// Swaps two folders in one step.
pub(crate) fn exchange(draft: &Path, target: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    renameat_with(CWD, draft, CWD, target, RenameFlags::EXCHANGE).or_else(|_| {
        // NFS, for one, cannot exchange. There the folder is absent for an instant.
        let aside = draft.with_extension("old");
        fs::rename(target, &aside)?;
        fs::rename(draft, target)?;
        fs::rename(aside, draft)
    })
}

/// An object store cannot switch a folder in one step, so `_SUCCESS` is absent while it changes.
fn copy_objects(store: &Store, folder: &str, wanted: &BTreeMap<&str, &str>) -> Result<()> {
    let key = |name: &str| format!("{folder}/{name}");
    let (cleared, present) = rayon::join(|| store.delete(&key(COMPLETE)), || store.list(folder));
    let present = cleared.and(present)?;
    let missing = wanted.iter().filter(|(name, _)| present.binary_search(&name.to_string()).is_err());
    let unwanted = || present.iter().filter(|name| !wanted.contains_key(name.as_str()) && *name != COMPLETE);
    let draft = format!("{DRAFTS}/{}", uuid::Uuid::new_v4().simple());
    let foreign = unwanted().filter(|name| !is_ours(name)).map(|name| (key(name), format!("{draft}/{name}")));
    store.copy_all(missing.map(|(name, path)| (path.to_string(), key(name))).chain(foreign))?;
    store.delete_all(unwanted().map(|name| key(name)))?;
    store.put(&key(COMPLETE), "")
}
