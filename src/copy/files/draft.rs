//! A target folder's next state, built beside it from hard links and put in its place in one step.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::folder::{Rearrangement, WORKING};
use super::manifest::{MANIFEST, Manifest};
use crate::error::{Error, Result};
use crate::lake::exchange;
use crate::storage::{Store, sync_path};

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
    pub(super) fn of(target: &Path) -> Result<Self> {
        let path = target.with_file_name(format!(".{}.sluicebox", target.file_name().unwrap_or_default().display()));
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

    /// Makes the draft complete and durable.
    pub(super) fn seal(&self, files: &Rearrangement, manifest: &Manifest) -> Result<()> {
        let rearrange = || {
            for (from, to) in files.moved.iter().map(|(from, to)| (self.path.join(from), self.path.join(to))) {
                to.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::rename(from, to)?;
            }
            files.removed.iter().try_for_each(|old| fs::remove_file(self.path.join(old)))
        };
        rearrange().map_err(self.failed())?;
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
