//! Writing one new file or object, durably.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::thread::JoinHandle;

use object_store::WriteMultipart;

use super::wait_remote;

/// Less than this is left to the final sync.
const WRITE_BACK_BYTES: u64 = 2 << 20;
const PARTS_IN_FLIGHT: usize = 4;

/// A new file or object. It is complete, durable and read-only once `finish` returns.
///
/// `flush` starts sending what has been written, without waiting, so that the disk works while we compute.
pub(crate) struct Upload {
    target: Target,
    written: u64,
}

enum Target {
    File { file: BufWriter<File>, sent: u64, write_back: Option<JoinHandle<io::Result<()>>> },
    Object(WriteMultipart),
}

impl Upload {
    pub(super) fn file(path: &Path) -> io::Result<Self> {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let file = BufWriter::with_capacity(64 << 10, File::create_new(path)?);
        Ok(Self { target: Target::File { file, sent: 0, write_back: None }, written: 0 })
    }

    pub(super) fn object(parts: WriteMultipart) -> Self {
        Self { target: Target::Object(parts), written: 0 }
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
            Target::Object(parts) => drop(wait_remote(parts.finish())?),
        }
        Ok(self.written)
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.target {
            Target::File { file, .. } => file.write_all(bytes)?,
            Target::Object(parts) => wait_remote(async {
                parts.write(bytes);
                parts.wait_for_capacity(PARTS_IN_FLIGHT).await
            })?,
        }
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
