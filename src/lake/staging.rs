//! The new files of one batch. Nobody sees them until it commits.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::parquet::{ParquetWriter, WriterOptions};
use super::{DataFile, FileReader};
use crate::error::{Error, Problem, Result};
use crate::storage::{SCRATCH, Store, Upload};
use crate::task::{Cluster, PROCESS_MARK};

/// Each batch has a folder here, named by its id.
pub(crate) const FILES: &str = "_store/files";
/// Large enough for analysts' scans, and small enough that a merge rewrites little.
const FILE_BYTES: u64 = 128 << 20;
/// The most files that may be on their way to the disk behind their writers.
const FILES_BEHIND: usize = 16;

/// A thread for each finished file that is not yet durable, oldest first.
type Syncing = VecDeque<JoinHandle<Result<()>>>;

/// Where one batch writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Claim")]
pub(crate) struct Staging {
    store: Store,
    batch_id: u64,
    lease: Arc<str>,
    /// Whether this is an executor, which may outlive the batch.
    #[serde(skip)]
    is_claimed: bool,
    #[serde(skip)]
    behind: Option<Arc<Mutex<Syncing>>>,
}

/// A [`Staging`] as an executor is told of it.
#[derive(Deserialize)]
struct Claim {
    store: Store,
    batch_id: u64,
    lease: String,
}

impl TryFrom<Claim> for Staging {
    type Error = Error;

    fn try_from(Claim { store, batch_id, lease }: Claim) -> Result<Self> {
        let staging = Self { is_claimed: true, ..Self::new(store, batch_id).under(&lease) };
        staging.check_claim().map(|()| staging)
    }
}

impl Staging {
    pub(crate) fn new(store: Store, batch_id: u64) -> Self {
        Self { store, batch_id, lease: Arc::default(), is_claimed: false, behind: None }
    }

    /// The batch's lease shows an executor that this is the driver's lake, and not another place with the same
    /// address, and that the batch has not ended. It looks again whenever a file is about to appear.
    fn check_claim(&self) -> Result<()> {
        if !self.is_claimed || self.store.head(&super::lease::key(&self.lease))?.is_some() {
            return Ok(());
        }
        let problem =
            Problem::new(format!("an executor finds no batch {} at work in {}", self.batch_id, self.store.display("")));
        Err(problem.hint("the lake must be one folder at one path on every machine, or in one object store").refused())
    }

    pub(super) fn under(self, lease: &str) -> Self {
        Self { lease: lease.into(), ..self }
    }

    /// The executors that write for the batch, if this process does not.
    pub(crate) fn cluster(&self) -> Option<&Cluster> {
        self.store.cluster()
    }

    /// A new file and its key. It goes when the batch ends, unless that commits it.
    pub(crate) fn begin_file(&self, extension: &str) -> Result<(String, Upload)> {
        let path = self.fresh_path(extension);
        // A file appears when it is begun, and an object when it is complete.
        self.store.local(&path).map_or(Ok(()), |_| self.check_claim())?;
        self.store.upload(&path).map(|upload| (path, upload))
    }

    /// The same place, for a verb that writes many small files: its writers finish without waiting for the disk.
    /// Their files may be read or committed only after [`Self::catch_up`].
    pub(crate) fn writing_behind(&self) -> Self {
        Self { behind: Some(Arc::default()), ..self.clone() }
    }

    /// Waits until every finished file is durable.
    pub(crate) fn catch_up(&self) -> Result<()> {
        self.wait_until_behind(0)
    }

    fn wait_until_behind(&self, most: usize) -> Result<()> {
        let Some(behind) = &self.behind else { return Ok(()) };
        let mut behind = behind.lock().unwrap_or_else(PoisonError::into_inner);
        let excess = behind.len().saturating_sub(most);
        let lost = |_| Err(Error::io("write to the lake", "the sync was lost"));
        behind.drain(..excess).try_for_each(|thread| thread.join().unwrap_or_else(lost))
    }

    /// Makes a file durable, now or behind its writer.
    pub(crate) fn complete(&self, upload: Upload, path: &str) -> Result<()> {
        self.check_claim()?;
        let (store, owned_path) = (self.store.clone(), path.to_owned());
        let finish = move || upload.finish().map(drop).map_err(store.failed("write", &owned_path));
        let Some(behind) = &self.behind else { return finish() };
        let thread = std::thread::Builder::new().spawn(finish).map_err(self.store.failed("write", path))?;
        behind.lock().unwrap_or_else(PoisonError::into_inner).push_back(thread);
        self.wait_until_behind(FILES_BEHIND)
    }

    pub(crate) fn batch_id(&self) -> u64 {
        self.batch_id
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// A writer of Parquet files. It makes none until it is given a row.
    pub(crate) fn writer(&self, schema: SchemaRef) -> TableWriter {
        TableWriter { staging: self.clone(), schema, options: WriterOptions::default(), open: None, files: Vec::new() }
    }

    /// Copies a file into `schema`, keeping the rows that `keep` lists for each run of rows that it is shown.
    pub(crate) fn rewrite(
        &self,
        file: &DataFile,
        schema: &SchemaRef,
        keep: impl FnMut(&RecordBatch) -> Result<Option<Vec<u32>>>,
    ) -> Result<Vec<DataFile>> {
        self.copy(file, FileReader::open(&self.store, file)?, schema, keep)
    }

    /// As [`Self::rewrite`], for the part of the file that `reader` reads.
    pub(crate) fn copy(
        &self,
        file: &DataFile,
        reader: FileReader,
        schema: &SchemaRef,
        mut keep: impl FnMut(&RecordBatch) -> Result<Option<Vec<u32>>>,
    ) -> Result<Vec<DataFile>> {
        let mut writer = self.writer(schema.clone());
        for batch in reader.read(schema)? {
            let batch = batch?;
            writer.write(batch.columns(), keep(&batch)?.as_deref())?;
        }
        let with_notes = |copy| DataFile { notes: file.notes.clone(), ..copy };
        Ok(writer.finish()?.into_iter().map(with_notes).collect())
    }

    fn folder(&self) -> String {
        format!("{}/{}", if self.store.is_rehearsal() { SCRATCH } else { FILES }, self.batch_id)
    }

    /// A name that no other attempt, on any machine, will choose. Names sort by batch, and then by time.
    fn fresh_path(&self, extension: &str) -> String {
        static LAST_TIME: AtomicI64 = AtomicI64::new(0);
        LAST_TIME.fetch_max(chrono::Utc::now().timestamp_micros(), Ordering::Relaxed);
        let time = LAST_TIME.fetch_add(1, Ordering::Relaxed);
        format!("{}/{:08}-{time:x}-{:08x}.{extension}", self.folder(), self.batch_id, *PROCESS_MARK)
    }

    /// Removes the batch's working files, and makes the names of the `kept` ones durable.
    pub(super) fn seal(&self, kept: &HashSet<String>) -> Result<()> {
        self.remove(|path| !kept.contains(path))?;
        [&self.folder(), FILES, "_store"].into_iter().try_for_each(|folder| self.store.sync_folder(folder))
    }

    pub(crate) fn discard(&self) -> Result<()> {
        self.remove(|_| true)?;
        self.store.local(&self.folder()).map(std::fs::remove_dir);
        Ok(())
    }

    fn remove(&self, unwanted: impl Fn(&str) -> bool) -> Result<()> {
        let folder = self.folder();
        let paths = self.store.list(&folder)?.into_iter().map(|name| format!("{folder}/{name}"));
        self.store.delete_all(paths.filter(|path| unwanted(path)))
    }
}

/// Writes rows as one or more Parquet files of bounded size.
pub(crate) struct TableWriter {
    staging: Staging,
    schema: SchemaRef,
    options: WriterOptions,
    open: Option<(String, ParquetWriter<Upload>)>,
    files: Vec<DataFile>,
}

impl TableWriter {
    /// Says how many rows are coming. With few, the writer gives up sooner on a dictionary that will not pay.
    pub(crate) fn expecting(mut self, rows: usize) -> Self {
        self.options.row_group_rows = rows.min(self.options.row_group_rows);
        self
    }

    /// Appends `rows` of `columns`, or every row for `None`.
    pub(crate) fn write(&mut self, columns: &[ArrayRef], rows: Option<&[u32]>) -> Result<()> {
        if rows.map_or(columns.first().map_or(0, |column| column.len()), <[u32]>::len) == 0 {
            return Ok(());
        }
        crate::interrupt::check()?;
        let store = &self.staging.store;
        let (path, writer) = match &mut self.open {
            Some(open) => open,
            none => {
                let (path, upload) = self.staging.begin_file("parquet")?;
                let writer = ParquetWriter::new(upload, self.schema.clone(), self.options.clone());
                let writer = writer.map_err(write_error(store, &path))?;
                none.insert((path, writer))
            }
        };
        writer.write(columns, rows).map_err(write_error(store, path))?;
        if writer.flushed_bytes() >= FILE_BYTES {
            self.end_file()?;
        }
        Ok(())
    }

    /// Completes the open file, if there is one. Later rows start another.
    pub(crate) fn end_file(&mut self) -> Result<()> {
        let Some((path, writer)) = self.open.take() else { return Ok(()) };
        let (store, rows) = (&self.staging.store, writer.rows());
        let (upload, _) = writer.finish().map_err(write_error(store, &path))?;
        let (bytes, checksum) = (upload.size(), upload.checksum());
        self.staging.complete(upload, &path)?;
        self.files.push(DataFile { path, rows, bytes, checksum, notes: Default::default() });
        Ok(())
    }

    /// The files, in order, all durable.
    pub(crate) fn finish(mut self) -> Result<Vec<DataFile>> {
        self.end_file()?;
        Ok(self.files)
    }
}

fn write_error(store: &Store, path: &str) -> impl FnOnce(parquet::errors::ParquetError) -> Error {
    move |error| match error {
        parquet::errors::ParquetError::External(cause) => store.failed("write", path)(cause),
        other => store.failed("write", path)(other),
    }
}
