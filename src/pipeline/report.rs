//! What a run tells its caller.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::copy::CopyReport;
use crate::error::Problem;
use crate::lake::{Counts, Ended};

/// What a run did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RunReport {
    /// `Failed` if any step failed or was held, and otherwise `Succeeded`.
    pub status: Status,
    /// The pipeline's name.
    pub pipeline: String,
    /// Each batch, and each step that ran none, in the order in which they were taken.
    pub batches: Vec<BatchReport>,
    /// The published tables of the steps' entities, as they are now.
    pub tables: Vec<TableReport>,
    /// Whether it was only a dry run, which changed nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// What went wrong after its batches, in publishing or archiving. The next run finishes that.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_text")]
    pub error: Vec<Problem>,
    /// How long the run took.
    pub seconds: f64,
}

/// How a step ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Its batch is committed.
    Succeeded,
    /// It changed no table.
    Failed,
    /// It had nothing new to load.
    #[default]
    Skipped,
    /// It waits for a step that failed, or for a delivery that is due.
    Held,
}

/// One batch, or a step that ran none.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct BatchReport {
    /// `None` if no batch was begun.
    pub batch_id: Option<u64>,
    /// The step's name.
    pub step: String,
    /// The entity that it loads.
    pub entity: String,
    /// How it ended.
    pub status: Status,
    /// What became of the rows.
    #[serde(flatten)]
    pub counts: Counts,
    /// For a copy or a delete, its tables and rules.
    #[serde(flatten)]
    pub copy: Option<CopyReport>,
    /// For a `resolve` step, what it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolve: Option<crate::resolve::ResolveReport>,
    /// The files that it read.
    pub files: Vec<String>,
    /// Source columns that the model lacks, and that were left out.
    pub extra_columns: Vec<String>,
    /// Anything else that the user should know.
    pub notes: Vec<String>,
    /// The staging area that its entities went to, in place of their hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staged_in: Option<String>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_text")]
    pub error: Vec<Problem>,
    /// How long it took.
    pub seconds: f64,
}

impl BatchReport {
    /// `None` for a batch that was overtaken.
    pub(super) fn of(ended: Ended) -> Option<Self> {
        let (batch, status, error) = match ended {
            Ended::Committed(batch) => (batch, Status::Succeeded, Vec::new()),
            Ended::Failed(batch, error) => (batch, Status::Failed, error.problems()),
            Ended::Overtaken => return None,
        };
        let extra_columns: indexmap::IndexSet<_> =
            batch.deliveries.into_iter().flat_map(|delivery| delivery.extra_columns).collect();
        Some(Self {
            batch_id: Some(batch.id),
            status,
            error,
            counts: batch.counts,
            extra_columns: extra_columns.into_iter().collect(),
            step: batch.step,
            entity: batch.entity,
            ..Self::default()
        })
    }
}

fn as_text<S: Serializer>(problems: &[Problem], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
}

/// One published table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TableReport {
    /// Its name in `sql`.
    pub table: String,
    /// Its folder.
    pub path: String,
    /// How many rows it has.
    pub rows: u64,
}

/// Follows a run while it works. The methods may be called from any thread.
pub trait Progress: Send + Sync {
    /// A step is looking at its files.
    fn surveying(&self, _step: &str) {}

    /// It has begun to read this many records, if that is known.
    fn reading(&self, _records: Option<u64>) {}

    /// It has read some more.
    fn advance(&self, _records: u64) {}
}

impl Progress for () {}

pub(super) fn silent() -> Arc<dyn Progress> {
    Arc::new(())
}
