//! Making the plain folders equal to the snapshot.
//!
//! This is idempotent: a marker names the last log entry that was published in full, and whoever comes next does
//! the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::parquet::{ParquetWriter, WriterOptions};
use super::{Area, Lake, Table, TableId};
use crate::error::Result;
use crate::storage::{Store, sync_path};

const MARKER: &str = "_store/published";
const LOCK: &str = "_store/publish.lock";
const DRAFTS: &str = "_store/publishing";
const COMPLETE: &str = "_SUCCESS";

impl Lake {
    /// Brings every published folder and model file up to date.
    pub(crate) fn publish(&mut self) -> Result<()> {
        if self.store().is_rehearsal() || published_version(self.store())? == self.snapshot().version {
            return Ok(());
        }
        let lock = self.store().local(LOCK).map(|path| File::create(path).and_then(|file| file.lock().map(|()| file)));
        let _lock = lock.transpose().map_err(self.store().failed("lock", LOCK))?;
        self.refresh()?;
        let (store, snapshot) = (self.store(), self.snapshot());
        let since = published_version(store)?;
        for (id, table) in snapshot.tables() {
            if table.changed_at > since && Area::PUBLISHED.contains(&id.area) {
                publish_table(store, id, table)?;
            }
        }
        self.publish_models(since)?;
        store.put(MARKER, snapshot.version.to_string())
    }
}

fn published_version(store: &Store) -> Result<u64> {
    Ok(store.get(MARKER)?.and_then(|bytes| std::str::from_utf8(&bytes).ok()?.parse().ok()).unwrap_or(0))
}

fn publish_table(store: &Store, id: &TableId, table: &Table) -> Result<()> {
    let mut files: Vec<_> =
        table.files.iter().map(|file| (file.published_name(&table.schema), file.path.clone())).collect();
    if files.is_empty() {
        let path = empty_file(store, table)?;
        files.push((path.rsplit('/').next().unwrap_or(&path).into(), path));
    }
    let wanted = files.iter().map(|(name, path)| (name.as_str(), path.as_str())).collect();
    let folder = id.to_string();
    match store.local("") {
        Some(root) => swap_folder(&root, &folder, &wanted).map_err(store.failed("publish", &folder)),
        None => copy_objects(store, &folder, &wanted),
    }
}

/// A file with the table's schema and no rows, so that a glob over an empty table still works.
fn empty_file(store: &Store, table: &Table) -> Result<String> {
    let (bytes, _) = ParquetWriter::new(Vec::new(), table.schema.clone(), WriterOptions::default())?.finish()?;
    let path = format!("_store/empty/empty-{:016x}.parquet", twox_hash::XxHash3_64::oneshot(&bytes));
    store.create(&path, bytes.into())?;
    Ok(path)
}

/// Builds the folder aside from hard links, and exchanges the two in one step.
fn swap_folder(root: &Path, folder: &str, wanted: &BTreeMap<&str, &str>) -> io::Result<()> {
    let target = root.join(folder);
    let area = target.parent().unwrap_or(root);
    fs::create_dir_all(area)?;
    let present = file_names(&target)?;
    let missing = wanted.iter().filter(|(name, _)| present.binary_search(&name.to_string()).is_err());
    if !present.is_empty() && present.len() + missing.clone().count() == wanted.len() && missing.clone().count() <= 1 {
        // One more link is atomic by itself, and costs the same however many files the table has.
        return link_all(root, &target, missing);
    }
    let draft = root.join(DRAFTS).join(uuid::Uuid::new_v4().simple().to_string());
    fs::create_dir_all(&draft)?;
    link_all(root, &draft, wanted.iter())?;
    if !target.exists() {
        fs::rename(&draft, &target)?;
        return sync_path(area);
    }
    exchange(&draft, &target)?;
    sync_path(area)?;
    // Only our own links go. What somebody else put in the folder stays in the draft, and is not lost.
    let is_ours = |name: &&String| {
        let link = fs::metadata(draft.join(name));
        name.ends_with(".parquet")
            && link.is_ok_and(|file| file.permissions().readonly() || wanted.contains_key(name.as_str()))
    };
    present.iter().filter(is_ours).try_for_each(|name| fs::remove_file(draft.join(name)))?;
    folders_of(&draft, present.iter().map(String::as_str)).iter().rev().for_each(|folder| _ = fs::remove_dir(folder));
    Ok(())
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

/// The sorted names in a folder that may not exist. A partition's folder stands for the names in it.
fn file_names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut names = Vec::new();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.contains('=') && entry.file_type()?.is_dir() {
            names.extend(file_names(&entry.path())?.into_iter().map(|inner| format!("{name}/{inner}")));
        } else {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}

fn exchange(draft: &Path, target: &Path) -> io::Result<()> {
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
    store.delete(&key(COMPLETE))?;
    let present = store.list(folder)?;
    let missing = wanted.iter().filter(|(name, _)| present.binary_search(&name.to_string()).is_err());
    store.copy_all(missing.map(|(name, path)| (path.to_string(), key(name))))?;
    store.delete_all(present.iter().filter(|name| !wanted.contains_key(name.as_str())).map(|name| key(name)))?;
    store.put(&key(COMPLETE), "")
}
