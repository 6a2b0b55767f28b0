//! The record of what was loaded: batches and deliveries.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::model::Fill;

/// What became of a batch's rows. Always `read = filtered + quarantined + accepted`; the other counts divide up the
/// accepted rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rows {
    /// Records in the deliveries.
    pub read: u64,
    /// Rows that a filter dropped.
    pub filtered: u64,
    /// Rows put in quarantine.
    pub quarantined: u64,
    /// Rows that passed every stage.
    pub accepted: u64,
    /// Rows added to the table.
    pub inserted: u64,
    /// Rows that changed a row of the table, or a link of a hub.
    pub updated: u64,
    /// Rows that changed nothing.
    pub unchanged: u64,
    /// Rows that the fill mode had no use for.
    pub discarded: u64,
    /// Rows whose key came again in a later delivery of the batch.
    pub superseded: u64,
    /// Entities that made a new golden record.
    pub created: u64,
    /// Entities that joined an existing golden record.
    pub linked: u64,
    /// Entities that removed a link or end-dated a record.
    pub deleted: u64,
}

impl Rows {
    /// The counts of a batch that was judged, and then changed no table.
    pub(crate) fn only_judged(&self) -> Self {
        let Self { read, filtered, quarantined, accepted, .. } = *self;
        Self { read, filtered, quarantined, accepted, ..Self::default() }
    }
}

/// A batch's row counts, and what lies behind them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// The totals.
    pub rows: Rows,
    /// Quarantined rows by `_cause`.
    pub causes: BTreeMap<String, u64>,
    /// One `_reason` for each cause: that of its first row.
    pub examples: BTreeMap<String, String>,
    /// Filtered rows by the first rule that dropped them.
    pub filters: BTreeMap<String, u64>,
    /// Accepted rows by the warnings that they carry.
    pub warnings: BTreeMap<String, u64>,
    /// Filled nulls by attribute.
    pub imputed: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BatchStatus {
    /// Begun and not ended: still at work, or interrupted.
    #[default]
    Running,
    Succeeded,
    Failed,
}

/// One run of one step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct BatchRecord {
    pub id: u64,
    pub pipeline: String,
    pub step: String,
    pub entity: String,
    /// A hub's batch has a source, and any other a fill mode.
    pub fill: Option<Fill>,
    pub source: Option<String>,
    pub status: BatchStatus,
    pub started_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    pub deliveries: Vec<DeliveryRecord>,
    /// The versions of the entity's model and of its ancestors' models.
    pub models: BTreeMap<String, usize>,
    pub counts: Counts,
    pub error: Option<String>,
    /// The number of the log entry that ended it.
    #[serde(default)]
    pub ended_at: u64,
}

/// One file, as it was when a batch read it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct DeliveryRecord {
    pub id: u64,
    /// Absolute.
    pub path: String,
    pub bytes: u64,
    pub fingerprint: String,
    /// The number of its last record.
    pub records: u64,
    /// The earlier delivery whose records it starts with, and which were not loaded again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extends: Option<u64>,
    /// Columns that the model lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extra_columns: Vec<String>,
}
