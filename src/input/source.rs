//! Where a delivery's bytes are, and whether they are still the ones that were surveyed.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use crate::error::{Error, Place, Problem, Result};
use crate::storage::{Blob, Store};
use crate::task::Cluster;

/// A file or object, as it was when it was surveyed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Source {
    /// As the user named it.
    pub name: String,
    pub bytes: u64,
    home: Home,
    /// The executors that read it, if this process does not.
    #[serde(skip)]
    pub cluster: Option<Cluster>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Home {
    File {
        path: PathBuf,
        modified: (i64, i64),
        /// Known only where it was surveyed: machines that share a folder may number its files differently.
        #[serde(skip)]
        inode: Option<u64>,
        /// Keeps the temporary copy of an object.
        #[serde(skip)]
        _copy: Option<Arc<TempPath>>,
    },
    Object {
        bucket: Store,
        key: String,
        e_tag: Option<String>,
    },
}

fn regular_file(path: &Path) -> io::Result<std::fs::Metadata> {
    let file = path.metadata()?;
    if !file.is_file() {
        return Err(io::Error::other("it is not a regular file; a delivery is read twice, so save it to one first"));
    }
    Ok(file)
}

impl Source {
    pub(super) fn file(name: &str, path: &Path, copy: Option<TempPath>) -> Result<Self> {
        let file = regular_file(path).map_err(|error| Error::io(format!("read {name}"), error))?;
        let (modified, inode) = ((file.mtime(), file.mtime_nsec()), Some(file.ino()));
        let home = Home::File { path: path.into(), modified, inode, _copy: copy.map(Arc::new) };
        Ok(Self { name: name.into(), bytes: file.size(), home, cluster: None })
    }

    /// An object that is read where it is. Every request names its version.
    pub(super) fn object(name: &str, bucket: &Store, object: &ObjectMeta) -> Self {
        let home =
            Home::Object { bucket: bucket.clone(), key: object.location.to_string(), e_tag: object.e_tag.clone() };
        Self { name: name.into(), bytes: object.size, home, cluster: None }
    }

    /// Files are opened anew for each part, since a batch may have more of them than a process may hold open.
    pub(super) fn open(&self) -> Result<Blob> {
        match &self.home {
            Home::Object { bucket, key, e_tag } => Ok(bucket.version(key, self.bytes, e_tag.clone())),
            Home::File { path, modified, inode, .. } => {
                let blob = Blob::open(path).map_err(|error| match error.kind() {
                    io::ErrorKind::NotFound if inode.is_none() => self
                        .refuse(Problem::new(format!("an executor finds no file at {}", path.display())).hint(
                            "every executor must see the inputs at the driver's paths, or they must be in an object store",
                        )),
                    _ => self.unreadable()(error),
                })?;
                let now = regular_file(path).map_err(self.unreadable())?;
                let is_same = (now.size(), (now.mtime(), now.mtime_nsec())) == (self.bytes, *modified);
                if is_same && inode.is_none_or(|inode| inode == now.ino()) { Ok(blob) } else { Err(self.changed()) }
            }
        }
    }

    /// The same file, as messages name one of its members or sheets.
    pub(super) fn member(&self, name: &str) -> Self {
        Self { name: format!("{}[{name}]", self.name), ..self.clone() }
    }

    pub(super) fn unreadable(&self) -> impl Fn(io::Error) -> Error {
        |error| Error::io(format!("read {}", self.name), error)
    }

    pub(super) fn refuse(&self, problem: Problem) -> Error {
        problem.at(Place::file(&self.name)).refused()
    }

    pub(super) fn changed(&self) -> Error {
        self.refuse(Problem::new("the file changed while it was being read").hint("run again once it is complete"))
    }
}
