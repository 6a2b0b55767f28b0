//! What the ledger says of one batch and its deliveries.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::model::{Fill, is_default};

/// What became of a batch's rows. Always `read = filtered + quarantined + accepted`; the other counts divide up the
/// accepted rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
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
#[non_exhaustive]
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
    /// A hub's ambiguous entities, by the values that too many golden records share. Only the commonest are kept.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub hot_keys: BTreeMap<String, u64>,
}

/// Among a load's details, the folder or URL that its files are moved to.
pub(crate) const ARCHIVE: &str = "archive";

/// The verb that a batch ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BatchKind {
    #[default]
    Load,
    Aggregate,
    Check,
    Resolve,
    Copy,
    ModelPush,
    Steward,
    /// A load into a staging area.
    Stage,
    /// Orphans whose parents have arrived.
    Retry,
    Rollback,
    Compact,
    Vacuum,
}

impl BatchKind {
    /// Whether it can change what a query returns.
    pub(crate) fn changes_rows(self) -> bool {
        !matches!(self, Self::Check | Self::Compact | Self::Vacuum)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BatchStatus {
    /// Begun and not ended. [`super::Lake::is_alive`] tells whether its process is still there.
    #[default]
    Running,
    Succeeded,
    Failed,
    /// Its process was stopped, or died.
    Interrupted,
    /// Another writer changed what it had read, so it changed nothing and was done again.
    Overtaken,
    /// It succeeded, and a later batch took all of it out again.
    RolledBack,
}

impl fmt::Display for BatchKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for BatchStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One run of one verb.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct BatchRecord {
    pub id: u64,
    pub kind: BatchKind,
    pub pipeline: String,
    pub step: String,
    /// The entity or aggregate that it writes. Empty if there is none, or several.
    pub entity: String,
    /// A hub's batch has a source, and any other load a fill mode.
    #[serde(skip_serializing_if = "is_default")]
    pub fill: Option<Fill>,
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// Who ran it. Left empty, it becomes `$SLUICEBOX_USER` or else the login name.
    pub actor: String,
    /// Why, in their words.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// The name that `--name` gave its run.
    #[serde(skip_serializing_if = "is_default")]
    pub run_name: Option<String>,
    /// Its step as it was written, with no variable expanded.
    #[serde(skip_serializing_if = "is_default")]
    pub definition: serde_json::Value,
    pub status: BatchStatus,
    pub started_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deliveries: Vec<DeliveryRecord>,
    /// The other entities whose rows it read: parents, or the tables of a query. With `based_on` they give the
    /// batches that it was computed from, as [`super::Ledger::inputs_of`] lists them.
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: BTreeSet<String>,
    /// The entities whose tables or models it changed. The commit fills this in.
    #[serde(skip_serializing_if = "is_default")]
    pub changed: BTreeSet<String>,
    /// Those of them whose models it gave a new version.
    #[serde(skip_serializing_if = "is_default")]
    pub pushed: BTreeSet<String>,
    /// The versions of the entity's model and of its ancestors' models.
    pub models: BTreeMap<String, usize>,
    pub counts: Counts,
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<CheckRecord>,
    /// What a rollback takes out.
    #[serde(skip_serializing_if = "is_default")]
    pub undoes: Vec<Undo>,
    /// Whatever else its verb wants to find again.
    #[serde(skip_serializing_if = "is_default")]
    pub details: BTreeMap<String, serde_json::Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// Set, with the status, once all of it is rolled back.
    #[serde(skip)]
    pub rolled_back: Option<RolledBack>,
    /// Names the lease that its process holds while it runs.
    #[serde(skip_serializing_if = "is_default")]
    pub lease: String,
    /// The version of the snapshot that it was computed from.
    pub based_on: u64,
    /// The number of the log entry that ended it.
    pub ended_at: u64,
}

impl BatchRecord {
    pub(crate) fn new(kind: BatchKind, entity: impl Into<String>) -> Self {
        Self { kind, entity: entity.into(), ..Self::default() }
    }

    /// Whether it committed, even if it was rolled back later.
    pub(crate) fn has_committed(&self) -> bool {
        matches!(self.status, BatchStatus::Succeeded | BatchStatus::RolledBack)
    }

    /// Whether it is a batch of this entity, or changed its tables.
    pub(crate) fn writes(&self, entity: &str) -> bool {
        self.entity == entity || self.changed.contains(entity)
    }

    /// The entities that it reads or writes.
    pub(super) fn entities(&self) -> impl Iterator<Item = &String> {
        self.inputs.iter().chain(&self.changed).chain([&self.entity]).filter(|entity| !entity.is_empty())
    }

    /// Whether it reasons about the whole history, so that any other commit outdates it.
    pub(super) fn minds_everything(&self) -> bool {
        matches!(self.kind, BatchKind::Rollback | BatchKind::Vacuum)
    }

    /// Whether it reads files that have left the tables, as a rollback and a reload do.
    pub(crate) fn rewrites_the_past(&self) -> bool {
        self.kind == BatchKind::Rollback || self.deliveries.iter().any(|delivery| !delivery.replaces.is_empty())
    }

    /// Notes that batch `by` took out this batch, or some of its deliveries.
    pub(super) fn roll_back(&mut self, by: u64, undo: &Undo) {
        let mark = RolledBack { by, redo: undo.redo };
        for delivery in &mut self.deliveries {
            if undo.deliveries.is_empty() || undo.deliveries.contains(&delivery.id) {
                delivery.rolled_back.get_or_insert(mark);
            }
        }
        if self.deliveries.iter().all(|delivery| delivery.rolled_back.is_some()) {
            self.status = BatchStatus::RolledBack;
            self.rolled_back.get_or_insert(mark);
        }
    }
}

/// One file or extract, as it was when a batch read it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DeliveryRecord {
    pub id: u64,
    /// Absolute, or a URL without credentials.
    pub path: String,
    pub bytes: u64,
    pub fingerprint: String,
    /// The number of its last record.
    pub records: u64,
    /// What `order_by` made of it, unless that is its path.
    #[serde(skip_serializing_if = "is_default")]
    pub position: Option<String>,
    /// The earlier delivery whose records it starts with, and which were not loaded again.
    #[serde(skip_serializing_if = "is_default")]
    pub extends: Option<u64>,
    /// Earlier deliveries whose rows it took the place of.
    #[serde(skip_serializing_if = "is_default")]
    pub replaces: Vec<u64>,
    /// If it came late, the newer delivery that it takes its turn before.
    #[serde(skip_serializing_if = "is_default")]
    pub precedes: Option<u64>,
    /// Columns that the model lacks.
    #[serde(skip_serializing_if = "is_default")]
    pub extra_columns: Vec<String>,
    #[serde(skip)]
    pub rolled_back: Option<RolledBack>,
}

/// One batch that a rollback takes out, wholly or in part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Undo {
    pub batch: u64,
    /// Only these of its deliveries, or all of it if there are none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deliveries: Vec<u64>,
    /// Work that was cascaded is done again by the next run. What was named stays out until its content changes.
    pub redo: bool,
}

/// How a batch or a delivery left the tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RolledBack {
    /// The rollback's own batch.
    pub by: u64,
    /// As in [`Undo`].
    pub redo: bool,
}

/// The result of one `expect` condition or `check` query.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CheckRecord {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub delivery: Option<u64>,
    pub passed: bool,
    /// The rows that it counted.
    pub rows: u64,
    pub detail: String,
}
