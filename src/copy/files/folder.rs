//! A target folder: where its new files wait, and how they take the old ones' place.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use arrow::datatypes::SchemaRef;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use super::catalog::{Catalog, Stored};
use super::draft::{Draft, lock};
use super::manifest::Manifest;
use crate::copy::Request;
use crate::error::{Error, Problem, Result};
use crate::input::locate;
use crate::lake::parquet::{ParquetWriter, WriterOptions};
use crate::lake::{DataFile, FileReader, LOG, Lake, Staging};
use crate::storage::{Store, is_url};

/// Where a [`Staging`] puts its files.
pub(super) const WORKING: &str = "_store";

/// The folders that a dry run has changed, by their identities, as they would be.
#[derive(Default)]
pub(in crate::copy) struct RehearsedFolders(Mutex<HashMap<String, Catalog>>);

impl RehearsedFolders {
    pub(super) fn get(&self, identity: &str) -> Option<Catalog> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(identity).cloned()
    }
}

pub(super) enum Folder<'a> {
    Disk {
        path: PathBuf,
        draft: Option<Draft>,
        _lock: Option<File>,
    },
    Bucket {
        bucket: Bucket,
        files: Rearrangement,
    },
    /// New files go to a temporary folder, which the catalog's store lays over the real one.
    Rehearsed {
        folders: &'a RehearsedFolders,
        next: Option<Box<Catalog>>,
    },
}

/// A table's files before a shipment, and after it.
pub(super) struct Outcome {
    pub fields: SchemaRef,
    pub old: Vec<DataFile>,
    pub kept: Vec<DataFile>,
    pub added: Vec<DataFile>,
}

impl Outcome {
    pub(super) fn files(&self) -> Vec<DataFile> {
        [&self.kept[..], &self.added].concat()
    }

    pub(super) fn removed(&self) -> impl Iterator<Item = &DataFile> {
        self.old.iter().filter(|file| self.kept.iter().all(|other| other.path != file.path))
    }
}

/// What puts a copy's new files in place.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Rearrangement {
    /// Each new file's key, and the one that it is to have.
    pub moved: Vec<(String, String)>,
    pub removed: Vec<String>,
}

impl<'a> Folder<'a> {
    /// Opens the step's target, and reads what it holds.
    pub(super) fn open(request: Request<'a>, lake: &Lake) -> Result<(Self, Catalog)> {
        let (step, place) = (request.step, request.step.applies_to());
        let location = locate(request.folder, place);
        let (path, bucket) = (Path::new(&location), is_url(&location).then(|| Store::open(place)).transpose()?);
        let overlaps = |lake: &Path| lake.starts_with(path) || path.starts_with(lake);
        let is_a_lake = match &bucket {
            Some(store) => !store.list(LOG)?.is_empty(),
            None => path.join(WORKING).exists(),
        };
        let is_current = std::env::current_dir().is_ok_and(|current| current.starts_with(path));
        if is_a_lake || is_current || overlaps(Path::new(&lake.store().address())) {
            let problem = Problem::new(
                "a target folder is switched whole, so it can overlap neither a lake nor the current folder",
            );
            let problem = problem.hint("name a folder of its own, or write `lake` for this run's lake");
            return Err(step.origin.invalid(if step.within.is_some() { "in" } else { "to" }, problem));
        }
        let folder = match (request.rehearsal, bucket) {
            (Some(rehearsal), _) => Self::Rehearsed { folders: &rehearsal.folders, next: None },
            (_, Some(store)) => Self::Bucket { bucket: Bucket::open(store)?, files: Rearrangement::default() },
            _ => Self::Disk { path: path.into(), draft: None, _lock: lock(path)? },
        };
        Ok((folder, Catalog::of_folder(place, request)?))
    }

    /// Where new files go. Its store has the folder's own files too.
    pub(super) fn begin(&mut self, Catalog { store, .. }: &Catalog, batch_id: u64) -> Result<Staging> {
        Ok(match self {
            Self::Disk { path, draft, .. } => Staging::new(draft.insert(Draft::of(path)?).store.clone(), batch_id),
            Self::Bucket { bucket, .. } => bucket.staging.clone(),
            Self::Rehearsed { .. } if store.is_rehearsal() => Staging::new(store.clone(), batch_id),
            Self::Rehearsed { .. } => Staging::new(store.rehearsal()?, batch_id),
        })
    }

    /// Does all that can be done before the commit.
    pub(super) fn seal(
        &mut self,
        (catalog, staging): (&Catalog, &Staging),
        outcomes: &IndexMap<String, Outcome>,
        manifest: &Manifest,
    ) -> Result<()> {
        match self {
            Self::Disk { draft, .. } => {
                let files = Rearrangement::of(staging, outcomes)?;
                draft.iter().try_for_each(|draft| draft.seal(&files, manifest))?;
            }
            Self::Bucket { files, .. } => *files = Rearrangement::of(staging, outcomes)?,
            Self::Rehearsed { next, .. } => {
                let stored = |outcome: &Outcome| Stored {
                    fields: outcome.fields.clone(),
                    files: outcome.files(),
                    partitions: Vec::new(),
                };
                let changed = outcomes.iter().map(|(name, outcome)| (name.clone(), stored(outcome)));
                *next = Some(catalog.with(staging.store().clone(), changed, manifest.clone())?.into());
            }
        }
        Ok(())
    }

    pub(super) fn commit(&mut self, before: &Manifest, after: &Manifest) -> Result<()> {
        match self {
            Self::Disk { draft, .. } => draft.iter().try_for_each(Draft::commit),
            Self::Bucket { bucket, files } => bucket.commit(before, std::mem::take(files), after),
            Self::Rehearsed { folders, next } => {
                let next = next.take().map(|catalog| (catalog.identity.clone(), *catalog));
                folders.0.lock().unwrap_or_else(PoisonError::into_inner).extend(next);
                Ok(())
            }
        }
    }
}

impl Rearrangement {
    /// A table that was the one file `NAME.parquet` stays that, and one with no rows still gets a file.
    fn of(staging: &Staging, outcomes: &IndexMap<String, Outcome>) -> Result<Self> {
        let mut all = Self::default();
        for (table, outcome @ Outcome { fields, old, kept, added }) in outcomes {
            let name = || format!("{table}/part-{}.parquet", uuid::Uuid::new_v4().simple());
            match &old[..] {
                [_, ..] if added.is_empty() && kept.len() == old.len() => {}
                [alone] if !alone.path.contains('/') => {
                    all.moved.push((joined(staging, fields, &outcome.files())?, alone.path.clone()));
                }
                _ => {
                    all.moved.extend(added.iter().map(|file| (file.path.clone(), name())));
                    if kept.is_empty() && added.is_empty() {
                        all.moved.push((joined(staging, fields, &[])?, name()));
                    }
                    all.removed.extend(outcome.removed().map(|file| file.path.clone()));
                }
            }
        }
        staging.catch_up().map(|()| all)
    }
}

/// Writes the rows of some files as one, and returns its key.
fn joined(staging: &Staging, schema: &SchemaRef, files: &[DataFile]) -> Result<String> {
    let (key, upload) = staging.begin_file("parquet")?;
    let mut writer = ParquetWriter::new(upload, schema.clone(), WriterOptions::default())?;
    for file in files {
        let mut batches = FileReader::open(staging.store(), file)?.read(schema)?;
        batches.try_for_each(|batch| Ok::<_, Error>(writer.write(batch?.columns(), None)?))?;
    }
    staging.complete(writer.finish()?.0, &key).map(|()| key)
}
