//! Sharing the lake's files out among a cluster's tasks.

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::{Identifier, Target, columns};
use crate::error::Result;
use crate::lake::{DataFile, Position, Staging, by_names};
use crate::storage::Store;
use crate::task::{Cluster, Job};

/// What a task reads of Parquet, which holds several times as much as text.
const TASK_FILE_BYTES: u64 = 256 << 20;

/// Does a job for some files: all at once here, or share by share on the store's cluster.
pub(crate) fn for_files<J: Job<Share = Vec<DataFile>>>(
    store: &Store,
    job: &J,
    files: &[DataFile],
) -> Result<Vec<J::Output>> {
    match store.cluster() {
        None => Ok(vec![job.run(files.to_vec())?]),
        Some(cluster) => cluster.run(job, by_size(cluster, files.to_vec(), |file| file)),
    }
}

/// Shares of some items, each of which stands for a file.
pub(crate) fn by_size<T>(cluster: &Cluster, items: Vec<T>, file: impl Fn(&T) -> &DataFile) -> Vec<Vec<T>> {
    cluster.shares(items, |item| file(item).bytes, TASK_FILE_BYTES)
}

/// Shares of files whose rows fit a task's memory at `row_bytes` each.
pub(crate) fn by_rows(cluster: &Cluster, files: &[DataFile], row_bytes: u64) -> Vec<Vec<DataFile>> {
    cluster.shares(files.to_vec(), |file| file.rows * row_bytes, cluster.task_memory() as u64)
}

/// A share for each core, for tasks that each begin with the same work.
pub(crate) fn by_core(cluster: &Cluster, files: &[DataFile]) -> Vec<Vec<DataFile>> {
    cluster.shares(files.to_vec(), |file| file.bytes, u64::MAX)
}

/// Consecutive files of a list.
#[derive(Serialize, Deserialize)]
pub(crate) struct Span {
    first: u32,
    pub(super) files: Vec<DataFile>,
}

impl Span {
    pub(super) fn each_of(shares: Vec<Vec<DataFile>>) -> Vec<Self> {
        let mut next = 0;
        let span = |files: Vec<DataFile>| {
            next += files.len() as u32;
            Self { first: next - files.len() as u32, files }
        };
        shares.into_iter().map(span).collect()
    }

    /// Where a row of these files is in the whole list.
    pub(super) fn in_list(&self, position: Position) -> Position {
        Position { file: self.first + position.file, ..position }
    }
}

/// A [`Target`] as a task is told of it.
#[derive(Serialize, Deserialize)]
pub(crate) struct SentTarget {
    staging: Staging,
    #[serde(with = "by_names")]
    schema: SchemaRef,
    identifier: Vec<String>,
    is_key: bool,
    sequence: Option<String>,
    memory: usize,
}

impl Target<'_> {
    pub(crate) fn for_tasks(&self, cluster: &Cluster) -> SentTarget {
        let Identifier { columns, is_key, sequence } = &self.identifier;
        SentTarget {
            staging: self.staging.clone(),
            schema: self.schema.clone(),
            identifier: columns.fields().iter().map(|field| field.name().clone()).collect(),
            is_key: *is_key,
            sequence: sequence.as_ref().map(|field| field.name().clone()),
            memory: cluster.task_memory(),
        }
    }
}

impl SentTarget {
    pub(crate) fn target(&self) -> Result<Target<'_>> {
        let Self { staging, schema, identifier, is_key, sequence, memory } = self;
        let sequence = columns(schema, sequence)?.fields().first().cloned();
        let identifier = Identifier { columns: columns(schema, identifier)?, is_key: *is_key, sequence };
        Ok(Target { staging, schema, identifier, memory: *memory })
    }
}
