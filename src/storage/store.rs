//! The objects under one root, with the durability that `object_store` leaves out on a local disk.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};

use super::blocks::Blocks;
use super::overlay::Overlay;
use super::remote::Remote;
use super::{Blob, Upload, is_url, wait, wait_remote};
use crate::error::{Error, Problem, Result};
use crate::task::Cluster;

/// Where a rehearsal's files go.
pub(crate) const SCRATCH: &str = "_scratch";
const PROBE: &str = "_store/probe";
const DOWNLOAD_BYTES: u64 = 8 << 20;
const REQUESTS_IN_FLIGHT: usize = 32;

/// The objects under one folder or URL. Keys are relative to it, with `/` between their parts.
#[derive(Clone, Debug)]
pub(crate) struct Store {
    objects: Arc<dyn ObjectStore>,
    prefix: Key,
    /// Set when the objects are files on this machine.
    folder: Option<PathBuf>,
    name: String,
    /// In a rehearsal, the temporary folder that holds the keys under [`SCRATCH`], and its own key.
    scratch: Option<Arc<(tempfile::TempDir, Key)>>,
    /// The executors that reach it too, and do the heavy work on it.
    cluster: Option<Cluster>,
}

impl Store {
    /// Opens a folder, which need not exist yet, or a URL.
    pub(crate) fn open(location: &str) -> Result<Self> {
        let location = location.strip_prefix("file://").unwrap_or(location);
        if is_url(location) {
            let (bucket, path) = Self::bucket(location)?;
            return Ok(Self { prefix: bucket.key(&path), name: bucket.display(&path), ..bucket });
        }
        let unusable = |error| Error::io(format!("use {location} as a lake"), error);
        let folder = resolve(Path::new(location)).map_err(unusable)?;
        let prefix = Key::from_absolute_path(&folder).map_err(|error| unusable(std::io::Error::other(error)))?;
        let name = location.trim_end_matches('/').to_owned();
        Ok(Self {
            objects: Arc::new(LocalFileSystem::new()),
            prefix,
            folder: Some(folder),
            name,
            scratch: None,
            cluster: None,
        })
    }

    /// Opens the whole bucket or container of a URL, and returns the URL's path in it.
    pub(crate) fn bucket(url: &str) -> Result<(Self, String)> {
        let Remote { objects, bucket, path } = Remote::connect(url)?;
        Ok((Self { objects, prefix: Key::default(), folder: None, name: bucket, scratch: None, cluster: None }, path))
    }

    /// Any object store, as a remote one is used.
    #[cfg(test)]
    pub(crate) fn over(objects: Arc<dyn ObjectStore>) -> Self {
        Self { objects, prefix: Key::default(), folder: None, name: "memory".into(), scratch: None, cluster: None }
    }

    /// The same objects, with the keys under [`SCRATCH`] in a temporary folder. A dry run writes only those.
    pub(crate) fn rehearsal(&self) -> Result<Self> {
        let failed = |error| Error::io("make a temporary folder", error);
        let folder = tempfile::Builder::new().prefix("sluicebox-").tempdir().map_err(failed)?;
        let key = Key::from_filesystem_path(folder.path()).map_err(|error| failed(std::io::Error::other(error)))?;
        let objects = Arc::new(Overlay::new(self.objects.clone(), key.clone()));
        Ok(Self { objects, scratch: Some(Arc::new((folder, key))), cluster: None, ..self.clone() })
    }

    pub(crate) fn shared_with(self, cluster: Cluster) -> Self {
        Self { cluster: Some(cluster), ..self }
    }

    /// There is none on an executor, nor in a rehearsal, whose files only this machine can see.
    pub(crate) fn cluster(&self) -> Option<&Cluster> {
        self.cluster.as_ref()
    }

    pub(crate) fn is_rehearsal(&self) -> bool {
        self.scratch.is_some()
    }

    fn scratch_of(&self, key: &str) -> Option<&(tempfile::TempDir, Key)> {
        self.scratch.as_deref().filter(|_| key.starts_with(SCRATCH))
    }

    /// Where `key` is, for people.
    pub(crate) fn display(&self, key: &str) -> String {
        if key.is_empty() { self.name.clone() } else { format!("{}/{key}", self.name) }
    }

    /// Where `key` is on this machine, if it is.
    pub(crate) fn local(&self, key: &str) -> Option<PathBuf> {
        self.scratch_of(key).map(|(folder, _)| folder.path()).or(self.folder.as_deref()).map(|folder| folder.join(key))
    }

    pub(crate) fn objects(&self) -> &Arc<dyn ObjectStore> {
        &self.objects
    }

    /// The full name of `key` in [`Self::objects`].
    pub(crate) fn key(&self, key: &str) -> Key {
        let own = Key::parse(key).unwrap_or_else(|_| key.into());
        self.scratch_of(key).map_or(&self.prefix, |(_, prefix)| prefix).parts().chain(own.parts()).collect()
    }

    fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        if self.folder.is_some() { wait(call) } else { wait_remote(call) }
    }

    pub(crate) fn failed<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        &self,
        verb: &str,
        key: &str,
    ) -> impl FnOnce(E) -> Error {
        move |error| Error::io(format!("{verb} {}", self.display(key)), error)
    }

    /// The object's bytes, or `None` if there is none.
    pub(crate) fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.wait(self.fetch(key))
    }

    /// Several objects, asked for side by side.
    pub(crate) fn get_all(&self, keys: &[String]) -> Result<Vec<Option<Bytes>>> {
        self.wait(stream::iter(keys).map(|key| self.fetch(key)).buffered(REQUESTS_IN_FLIGHT).try_collect())
    }

    async fn fetch(&self, key: &str) -> Result<Option<Bytes>> {
        match async { self.objects.get(&self.key(key)).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(self.failed("read", key)),
        }
    }

    /// Opens an object whose size is known.
    pub(crate) fn blob(&self, key: &str, size: u64) -> Result<Blob> {
        match self.local(key) {
            Some(path) => Blob::open(&path).map_err(self.failed("read", key)),
            None => Ok(Blob::object(Blocks::new(self.objects.clone(), self.key(key), size))),
        }
    }

    /// Opens one version of somebody else's object. Reading fails once it has been replaced.
    pub(crate) fn version(&self, key: &str, size: u64, e_tag: Option<String>) -> Blob {
        Blob::object(Blocks::new(self.objects.clone(), self.key(key), size).of_version(e_tag))
    }

    /// What the store says of an object, or `None` if there is none.
    pub(crate) fn head(&self, key: &str) -> Result<Option<ObjectMeta>> {
        match self.wait(self.objects.head(&self.key(key))) {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(self.failed("read", key)),
        }
    }

    /// Copies exactly this version of an object to a temporary file, several ranges at a time.
    pub(crate) fn download(&self, object: &ObjectMeta) -> Result<tempfile::TempPath> {
        let failed = || self.failed::<std::io::Error>("download", object.location.as_ref());
        let (file, path) = tempfile::NamedTempFile::with_prefix("sluicebox-").map_err(failed())?.into_parts();
        let copy = async |start: u64| {
            crate::interrupt::check().map_err(std::io::Error::other)?;
            let range = Some((start..object.size.min(start + DOWNLOAD_BYTES)).into());
            let options = GetOptions { range, if_match: object.e_tag.clone(), ..GetOptions::default() };
            match async { self.objects.get_opts(&object.location, options).await?.bytes().await }.await {
                Err(object_store::Error::Precondition { .. }) => {
                    Err(std::io::Error::other("it changed while it was being read"))
                }
                bytes => file.write_all_at(&bytes?, start),
            }
        };
        let ranges = stream::iter((0..object.size).step_by(DOWNLOAD_BYTES as usize));
        self.wait(ranges.map(copy).buffer_unordered(8).try_collect::<()>()).map_err(failed())?;
        Ok(path)
    }

    /// The keys under a folder, relative to it and in order.
    pub(crate) fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.list_objects(folder)?.into_keys().collect())
    }

    /// The objects under a folder, by their keys relative to it.
    pub(crate) fn list_objects(&self, folder: &str) -> Result<BTreeMap<String, ObjectMeta>> {
        let prefix = self.key(folder);
        let found = self.wait(async { self.objects.list(Some(&prefix)).try_collect::<Vec<_>>().await });
        let relative = |key: &Key| Some(key.prefix_match(&prefix)?.collect::<Key>().to_string());
        let found = found.map_err(self.failed("list", folder))?;
        Ok(found.into_iter().filter_map(|object| Some((relative(&object.location)?, object))).collect())
    }

    /// Writes or replaces an object atomically, but not durably: for what can be made again from the log.
    pub(crate) fn put(&self, key: &str, bytes: impl Into<Bytes>) -> Result<()> {
        let written = self.wait(self.objects.put(&self.key(key), bytes.into().into()));
        written.map(drop).map_err(self.failed("write", key))
    }

    /// Writes an object atomically and durably, unless the key is taken. Returns whether it was free.
    pub(crate) fn create(&self, key: &str, bytes: Bytes) -> Result<bool> {
        let created = match self.local(key) {
            None => self.wait(self.objects.put_opts(&self.key(key), bytes.into(), PutMode::Create.into())).map(drop),
            Some(path) => {
                // Synced under another name first, so that a power cut cannot leave the key with half its bytes.
                let draft = format!("{key}.{}.draft", uuid::Uuid::new_v4().simple());
                let linked = self
                    .write_synced(&draft, &bytes)
                    .map(|()| wait(self.objects.copy_if_not_exists(&self.key(&draft), &self.key(key))));
                let _ = self.delete(&draft);
                let linked = linked?;
                path.parent().map_or(Ok(()), sync_path).map_err(self.failed("sync", key))?;
                linked
            }
        };
        match created {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            other => other.map(|()| true).map_err(self.failed("write", key)),
        }
    }

    fn write_synced(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let mut upload = self.upload(key)?;
        let written = std::io::Write::write_all(&mut upload, bytes).and_then(|()| upload.finish());
        written.map(drop).map_err(self.failed("write", key))
    }

    /// Starts a new object under a key that nobody else uses.
    pub(crate) fn upload(&self, key: &str) -> Result<Upload> {
        match self.local(key) {
            Some(path) => Upload::file(&path).map_err(self.failed("write", key)),
            None => Ok(Upload::object(self.objects.clone(), self.key(key))),
        }
    }

    /// Copies objects side by side, within the store.
    pub(crate) fn copy_all(&self, pairs: impl IntoIterator<Item = (String, String)>) -> Result<()> {
        let copy = async |(from, to): (String, String)| {
            self.objects.copy(&self.key(&from), &self.key(&to)).await.map_err(self.failed("write", &to))
        };
        self.wait(stream::iter(pairs).map(copy).buffer_unordered(REQUESTS_IN_FLIGHT).try_collect())
    }

    /// Writes or replaces objects side by side, each as [`Self::put`] does.
    pub(crate) fn put_all(&self, objects: impl IntoIterator<Item = (String, String)>) -> Result<()> {
        let put = async |(key, text): (String, String)| {
            self.objects.put(&self.key(&key), text.into()).await.map(drop).map_err(self.failed("write", &key))
        };
        self.wait(stream::iter(objects).map(put).buffer_unordered(REQUESTS_IN_FLIGHT).try_collect())
    }

    /// Fails unless the store refuses to create an object twice. Two writers would otherwise overwrite each other's
    /// log entries.
    pub(crate) fn check_conditional_puts(&self) -> Result<()> {
        let is_free = || self.create(PROBE, Bytes::from_static(b"Sluicebox\n"));
        if self.folder.is_none() && is_free()? && is_free()? {
            let _ = self.delete(PROBE);
            let message = format!("the store of {} ignores conditional puts, so it cannot hold a lake", self.name);
            return Err(Problem::new(message).hint("use a version of it that honours `If-None-Match: *`").refused());
        }
        Ok(())
    }

    /// Removes an object, if it is there.
    pub(crate) fn delete(&self, key: &str) -> Result<()> {
        self.delete_all([key.to_owned()])
    }

    /// Removes objects, in as few requests as the store allows.
    pub(crate) fn delete_all(&self, keys: impl IntoIterator<Item = String>) -> Result<()> {
        let keys: Vec<_> = keys.into_iter().collect();
        let Some(first) = keys.first() else { return Ok(()) };
        let full = stream::iter(keys.iter().map(|key| Ok(self.key(key))).collect::<Vec<_>>());
        let outcomes: Vec<_> = self.wait(async { self.objects.delete_stream(full.boxed()).collect().await });
        let mut errors = outcomes.into_iter().filter_map(Result::err);
        let error = errors.find(|error| !matches!(error, object_store::Error::NotFound { .. }));
        error.map_or(Ok(()), Err).map_err(self.failed("remove", first))
    }

    /// Makes the names in a folder durable, if it exists. An object store has no folders to sync.
    pub(crate) fn sync_folder(&self, folder: &str) -> Result<()> {
        self.local(folder)
            .filter(|path| path.exists())
            .map_or(Ok(()), |path| sync_path(&path))
            .map_err(self.failed("sync", folder))
    }
}

pub(crate) fn sync_path(path: &Path) -> std::io::Result<()> {
    std::fs::File::open(path)?.sync_all()
}

/// An absolute path without links or dots, whose last parts need not exist.
fn resolve(path: &Path) -> std::io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == std::io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (Ok(found), ..) if !found.is_dir() => Err(std::io::ErrorKind::NotADirectory.into()),
        (other, ..) => other,
    }
}
