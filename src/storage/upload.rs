//! Writing one new file or object, durably.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, PutResult, WriteMultipart};
use twox_hash::XxHash3_64;

use super::wait_remote;

/// Less than this is left to the final sync.
const WRITE_BACK_BYTES: u64 = 2 << 20;
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 4;

/// A new file or object. It is complete, durable and read-only once `finish` returns.
///
/// `flush` starts sending what has been written, without waiting, so that the disk works while we compute.
pub(crate) struct Upload {
    target: Target,
    written: u64,
    hasher: XxHash3_64,
}

enum Target {
    File { file: BufWriter<File>, sent: u64, write_back: Option<JoinHandle<io::Result<()>>> },
    Object(Object),
}

/// An object goes in one request, unless it outgrows one part.
struct Object {
    store: Arc<dyn ObjectStore>,
    key: Key,
    first_part: Vec<u8>,
    parts: Option<WriteMultipart>,
}

impl Object {
    async fn write(&mut self, bytes: &[u8]) -> object_store::Result<()> {
        if let Some(parts) = &mut self.parts {
            parts.write(bytes);
            return parts.wait_for_capacity(PARTS_IN_FLIGHT).await;
        }
        self.first_part.extend_from_slice(bytes);
        if self.first_part.len() > PART_BYTES {
            let parts = WriteMultipart::new_with_chunk_size(self.store.put_multipart(&self.key).await?, PART_BYTES);
            self.parts.insert(parts).put(std::mem::take(&mut self.first_part).into());
        }
        Ok(())
    }

    async fn finish(mut self) -> object_store::Result<PutResult> {
        match self.parts.take() {
            Some(parts) => parts.finish().await,
            None => self.store.put(&self.key, std::mem::take(&mut self.first_part).into()).await,
        }
    }
}

impl Drop for Object {
    /// A store keeps, and charges for, the parts of an upload that is neither completed nor aborted.
    fn drop(&mut self) {
        self.parts.take().map(|parts| wait_remote(parts.abort()));
    }
}

impl Upload {
    pub(super) fn file(path: &Path) -> io::Result<Self> {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let file = BufWriter::with_capacity(64 << 10, File::create_new(path)?);
        Ok(Self { target: Target::File { file, sent: 0, write_back: None }, written: 0, hasher: XxHash3_64::new() })
    }

    pub(super) fn object(store: Arc<dyn ObjectStore>, key: Key) -> Self {
        let object = Object { store, key, first_part: Vec::new(), parts: None };
        Self { target: Target::Object(object), written: 0, hasher: XxHash3_64::new() }
    }

    /// The XXH3 hash of the bytes written so far.
    pub(crate) fn checksum(&self) -> u64 {
        self.hasher.finish()
    }

    /// The bytes written so far.
    pub(crate) fn size(&self) -> u64 {
        self.written
    }

    /// Returns the size in bytes.
    pub(crate) fn finish(self) -> io::Result<u64> {
        match self.target {
            Target::File { file, write_back, .. } => {
                let file = file.into_inner()?;
                let mut permissions = file.metadata()?.permissions();
                permissions.set_readonly(true);
                // Some file systems have no permissions, and the file is as good without.
                let _ = file.set_permissions(permissions);
                file.sync_all()?;
                join(write_back)?;
            }
            Target::Object(object) => drop(wait_remote(object.finish())?),
        }
        Ok(self.written)
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.target {
            Target::File { file, .. } => file.write_all(bytes)?,
            Target::Object(object) => wait_remote(object.write(bytes))?,
        }
        self.hasher.write(bytes);
        self.written += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Target::File { file, sent, write_back } = &mut self.target
            && self.written - *sent >= WRITE_BACK_BYTES
            && write_back.as_ref().is_none_or(JoinHandle::is_finished)
        {
            join(write_back.take())?;
            file.flush()?;
            let file = file.get_ref().try_clone()?;
            *write_back = Some(std::thread::Builder::new().spawn(move || file.sync_data())?);
            *sent = self.written;
        }
        Ok(())
    }
}

/// The kernel reports a failed write-back once, so no result may be dropped.
fn join(write_back: Option<JoinHandle<io::Result<()>>>) -> io::Result<()> {
    write_back.map_or(Ok(()), |thread| thread.join().unwrap_or_else(|_| Err(io::Error::other("the sync was lost"))))
}
