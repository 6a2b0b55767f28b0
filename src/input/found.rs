//! A file or object that a pattern matched, before any of it is read.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use chrono::{DateTime, TimeDelta, Utc};
use object_store::ObjectMeta;
use rayon::prelude::*;

use super::pass::survey_on;
use super::source::Source;
use super::{Survey, Wanted, tidy};
use crate::error::{Error, Result};
use crate::storage::Store;
use crate::task::Cluster;

/// A file can change twice within one tick of its file system's clock, and the coarsest has two seconds.
const CLOCK_TICK: TimeDelta = TimeDelta::seconds(2);

/// A file or object that a pattern matched.
#[derive(Clone, Debug)]
pub(crate) struct Found {
    /// As the user would write it.
    pub name: String,
    /// The absolute path or the URL, by which the ledger knows it.
    pub path: String,
    pub bytes: u64,
    pub modified: DateTime<Utc>,
    /// Differs whenever the bytes do.
    pub stamp: String,
    /// Whether any change from now on is sure to change the stamp.
    pub is_settled: bool,
    pub place: Whereabouts,
}

#[derive(Clone, Debug)]
pub(crate) enum Whereabouts {
    File(PathBuf),
    /// A bucket, and one of its objects.
    Object(Store, ObjectMeta),
}

impl Found {
    pub(crate) fn file(path: &Path) -> Result<Self> {
        let name = tidy(path).display().to_string();
        let look = || io::Result::Ok((super::delivery::identity(path)?, path.metadata()?));
        let (path, file) = look().map_err(|error| Error::io(format!("read {name}"), error))?;
        let time =
            |seconds, nanoseconds: i64| DateTime::from_timestamp(seconds, nanoseconds as u32).unwrap_or_default();
        // A program can set the time of modification back, but not the time of change.
        let (modified, changed) = (time(file.mtime(), file.mtime_nsec()), time(file.ctime(), file.ctime_nsec()));
        Ok(Self {
            name,
            path: path.display().to_string(),
            bytes: file.size(),
            modified,
            stamp: format!("{} {} {modified:?} {changed:?}", file.ino(), file.size()),
            is_settled: Utc::now() - changed > CLOCK_TICK,
            place: Whereabouts::File(path),
        })
    }

    pub(super) fn object(bucket: &Store, object: ObjectMeta) -> Self {
        let path = bucket.display(object.location.as_ref());
        Self {
            name: path.clone(),
            path,
            bytes: object.size,
            modified: object.last_modified,
            stamp: format!("{} {}", object.e_tag.as_deref().unwrap_or_default().trim_matches('"'), object.size),
            is_settled: object.e_tag.is_some(),
            place: Whereabouts::Object(bucket.clone(), object),
        }
    }

    /// The last part of its path.
    pub(crate) fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether it is still there, and has not been written to. A new link to it does not count.
    pub(crate) fn is_unchanged(&self) -> Result<bool> {
        Ok(match &self.place {
            Whereabouts::File(path) => {
                Self::file(path).is_ok_and(|now| (now.bytes, now.modified) == (self.bytes, self.modified))
            }
            Whereabouts::Object(bucket, object) => {
                bucket.head(object.location.as_ref())?.is_some_and(|now| Self::object(bucket, now).stamp == self.stamp)
            }
        })
    }

    /// Reads it once. An object is copied to a temporary file, so that it crosses the network only once.
    pub(crate) fn survey(&self, wanted: &Wanted) -> Result<Survey> {
        match &self.place {
            Whereabouts::File(path) => Survey::named(&self.name, path, None, wanted),
            Whereabouts::Object(bucket, object) => {
                let copy = bucket.download(object)?;
                let path = copy.to_path_buf();
                Survey::named(&self.name, &path, Some(copy), wanted)
            }
        }
    }

    /// Surveys files side by side. A cluster reads them where they are.
    pub(crate) fn survey_all(files: &[&Self], wanted: &Wanted, cluster: Option<&Cluster>) -> Result<Vec<Survey>> {
        let Some(cluster) = cluster else { return files.par_iter().map(|file| file.survey(wanted)).collect() };
        let source = |file: &&Self| match &file.place {
            Whereabouts::File(path) => Source::file(&file.name, path, None),
            Whereabouts::Object(bucket, object) => Ok(Source::object(&file.name, bucket, object)),
        };
        survey_on(cluster, files.iter().map(source).collect::<Result<_>>()?, wanted)
    }
}

/// Whether a file at or under `place` starts with `bytes` bytes of this fingerprint. An object is not fetched, so
/// only its size is known.
pub(crate) fn is_still_there(place: &str, bytes: u64, fingerprint: &str) -> bool {
    let has_them = |found: &Found| match &found.place {
        Whereabouts::File(file) if found.bytes == bytes || found.path == place => {
            let now = crate::storage::Blob::open(file).and_then(|blob| super::fingerprint::fingerprint(&blob, bytes));
            now.is_ok_and(|now| now == fingerprint)
        }
        _ => found.bytes == bytes,
    };
    super::find(Path::new(""), place).is_ok_and(|files| files.iter().any(has_them))
}
