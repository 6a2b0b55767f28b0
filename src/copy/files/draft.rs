//! A target folder's next state, built beside it from hard links and put in its place in one step.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use arrow::datatypes::SchemaRef;

use super::manifest::{MANIFEST, Manifest};
use crate::error::{Error, Result};
use crate::lake::parquet::{ParquetWriter, WriterOptions};
use crate::lake::{DataFile, FileReader, exchange};
use crate::storage::{Store, sync_path};

/// Where a [`crate::lake::Staging`] puts its files.
const WORKING: &str = "_store";

pub(super) struct Draft {
    target: PathBuf,
    path: PathBuf,
    /// Has the target's files under their own keys.
    pub store: Store,
}

/// Keeps other copies out of the folders in `target`'s parent, if that exists, for as long as the file is open.
pub(super) fn lock(target: &Path) -> Result<Option<File>> {
    let Some(parent) = target.parent().and_then(|parent| File::open(parent).ok()) else { return Ok(None) };
    // A file system that has no locks goes without.
    while matches!(parent.try_lock(), Err(fs::TryLockError::WouldBlock)) {
        crate::interrupt::check()?;
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    Ok(Some(parent))
}

impl Draft {
    pub(super) fn of(target: &Path, is_dry_run: bool) -> Result<Self> {
        let name = format!(".{}.sluicebox", target.file_name().unwrap_or_default().display());
        let path = match target.parent().filter(|parent| !is_dry_run || parent.exists()) {
            Some(parent) => parent.join(name),
            None => std::env::temp_dir().join(format!("{name}-{}", uuid::Uuid::new_v4().simple())),
        };
        // One that is there was left by a run that died.
        let _ = fs::remove_dir_all(&path);
        let draft = Self { target: target.into(), store: Store::open(&path.to_string_lossy())?, path };
        if target.exists() { link_tree(target, &draft.path) } else { fs::create_dir_all(&draft.path) }
            .map_err(draft.failed())?;
        Ok(draft)
    }

    fn failed(&self) -> impl FnOnce(io::Error) -> Error {
        |error| Error::io(format!("write {}", self.target.display()), error)
    }

    /// Makes `files` a table's in place of its `old` ones. A table that was the one file `NAME.parquet` stays that.
    pub(super) fn put(&self, table: &str, schema: &SchemaRef, old: &[DataFile], files: &[DataFile]) -> Result<()> {
        if !old.is_empty() && old.iter().map(|file| &file.path).eq(files.iter().map(|file| &file.path)) {
            return Ok(());
        }
        let name = || format!("{table}/part-{}.parquet", uuid::Uuid::new_v4().simple());
        let alone = old.iter().find(|file| !file.path.contains('/')).filter(|_| old.len() == 1);
        let mut moves = Vec::new();
        if alone.is_some() || files.is_empty() {
            moves.push((self.join(schema, files)?, alone.map_or_else(name, |file| file.path.clone())));
        } else {
            moves.extend(
                files.iter().filter(|file| file.path.starts_with(WORKING)).map(|file| (file.path.clone(), name())),
            );
        }
        let is_kept = |old: &&DataFile| alone.is_none() && files.iter().any(|file| file.path == old.path);
        let rearrange = || {
            old.iter().filter(|old| !is_kept(old)).try_for_each(|old| fs::remove_file(self.path.join(&old.path)))?;
            for (from, to) in moves.iter().map(|(from, to)| (self.path.join(from), self.path.join(to))) {
                to.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::rename(from, to)?;
            }
            Ok(())
        };
        rearrange().map_err(self.failed())
    }

    /// Writes the rows of some files as one, which has its columns even with no row. Returns its key.
    fn join(&self, schema: &SchemaRef, files: &[DataFile]) -> Result<String> {
        let key = format!("{WORKING}/{}.parquet", uuid::Uuid::new_v4().simple());
        let mut writer = ParquetWriter::new(self.store.upload(&key)?, schema.clone(), WriterOptions::default())?;
        for file in files {
            FileReader::open(&self.store, file)?
                .read(schema)?
                .try_for_each(|batch| Result::<()>::Ok(writer.write(batch?.columns(), None)?))?;
        }
        writer.finish()?.0.finish().map_err(self.failed())?;
        Ok(key)
    }

    /// Makes the draft complete and durable.
    pub(super) fn seal(&self, manifest: &Manifest) -> Result<()> {
        let (json, path) = (manifest.to_json()?, self.path.join(MANIFEST));
        let _ = fs::remove_dir_all(self.path.join(WORKING));
        // The old one is a link to the target's, and must not be written through.
        let _ = fs::remove_file(&path);
        let write =
            || File::create_new(&path).and_then(|mut file| file.write_all(&json).and_then(|()| file.sync_all()));
        write().and_then(|()| sync_tree(&self.path)).map_err(self.failed())
    }

    pub(super) fn commit(&self) -> Result<()> {
        let switched = if self.target.exists() {
            exchange(&self.path, &self.target)
        } else {
            fs::rename(&self.path, &self.target)
        };
        switched.and_then(|()| self.target.parent().map_or(Ok(()), sync_path)).map_err(self.failed())
    }
}

impl Drop for Draft {
    /// After a commit, this is what the target was.
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        match entry.file_type()? {
            kind if kind.is_dir() => link_tree(&from, &to)?,
            // Files would be changed through it at once, and not when the draft is committed.
            kind if kind.is_symlink() && from.is_dir() => {
                return Err(io::Error::other(format!("{} is a link to a folder", from.display())));
            }
            _ => fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?,
        }
    }
    fs::set_permissions(to, fs::metadata(from)?.permissions())
}

fn sync_tree(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            sync_tree(&entry.path())?;
        }
    }
    sync_path(folder)
}
