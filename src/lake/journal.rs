//! What the log keeps so that an entity's past can be told again: each batch's input to the fill, and revisions.

use std::collections::BTreeMap;

use arrow::datatypes::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::table::columns;
use super::{DataFile, TableChange};
use crate::model::{Feed, Fill, Model};

/// What one batch gave to an entity's tables, before any of it was compared with what they held. So it includes the
/// rows that changed nothing at the time. Its files stay until a vacuum; those of new rows are the table's own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Journal {
    pub mode: Fill,
    #[serde(flatten)]
    pub feed: Feed,
    #[serde(with = "columns")]
    pub table: SchemaRef,
    #[serde(with = "columns")]
    pub quarantine: SchemaRef,
    /// For a keyed entity, the columns of `entry_keys`; otherwise none.
    #[serde(with = "columns")]
    pub entry_key_columns: SchemaRef,
    /// The columns that tell rows apart.
    pub identifier: Vec<String>,
    pub is_key: bool,
    /// Under `append`, the key column that is numbered afresh.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<String>,
    /// In load order.
    pub deliveries: Vec<u64>,
    /// Accepted rows and deletes.
    pub rows: Vec<DataFile>,
    /// Whether it is known that no two of `rows` share an identifier.
    pub is_distinct: bool,
    /// The table's columns that a delivery says nothing about.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub absent: BTreeMap<u64, Vec<String>>,
    /// Whether its rules read the stored values of such columns, so that its rows hold only in their own place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recalls: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imputed: Option<Imputed>,
    /// The quarantine entries that it opened, and their keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<DataFile>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entry_keys: Vec<DataFile>,
    /// Set when it works on open entries. Its deliveries are then those that the entries came in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closing: Option<Closing>,
    /// For each reloaded delivery, the earlier ones that no longer count.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub replaces: BTreeMap<u64, Vec<u64>>,
    /// Whether reloaded deliveries take their turns where the earlier ones did, ahead of later batches.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_place: bool,
    /// For each late delivery, the newer one that it takes its turn before.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub precedes: BTreeMap<u64, u64>,
    /// Replaced deliveries from before a vacuum. Their turns cannot be undone, so their rows are just removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub purges: Vec<u64>,
}

/// The rows of a journal that a mean, median or mode has filled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Imputed {
    /// As much of the model as says how.
    pub model: Model,
    /// The rows, with their nulls.
    pub pending: Vec<DataFile>,
}

/// Open entries that a batch closes by their ids.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Closing {
    pub resolution: Resolution,
    /// Files of `_quarantine_id`.
    pub ids: Vec<DataFile>,
    /// The entries as a steward resubmitted them, for a reload to do the same.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub corrected: Vec<DataFile>,
}

/// Why a quarantine entry is no longer open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Resolution {
    /// A newer row or delete came for the same key.
    Superseded,
    /// An orphan's parents arrived, and it was loaded.
    Retried,
    /// A steward sent it through the row stages again.
    Resubmitted,
    /// A steward gave it up.
    Rejected,
    /// A steward approved what it would do to a hub.
    Approved,
    /// A steward chose its golden record.
    Matched,
    /// A steward gave it a golden record of its own.
    Created,
}

impl Resolution {
    /// As `resolved.<entity>` spells it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Superseded => "SUPERSEDED",
            Self::Retried => "RETRIED",
            Self::Resubmitted => "RESUBMITTED",
            Self::Rejected => "REJECTED",
            Self::Approved => "APPROVED",
            Self::Matched => "MATCHED",
            Self::Created => "CREATED",
        }
    }
}

impl Journal {
    /// One that gives nothing to tables that have no columns.
    pub(crate) fn empty() -> Self {
        let no_columns = SchemaRef::new(Schema::empty());
        Self {
            mode: Fill::None,
            feed: Feed::default(),
            table: no_columns.clone(),
            quarantine: no_columns.clone(),
            entry_key_columns: no_columns,
            identifier: Vec::new(),
            is_key: false,
            generated: None,
            deliveries: Vec::new(),
            rows: Vec::new(),
            is_distinct: true,
            absent: BTreeMap::new(),
            recalls: false,
            imputed: None,
            entries: Vec::new(),
            entry_keys: Vec::new(),
            closing: None,
            replaces: BTreeMap::new(),
            is_in_place: false,
            precedes: BTreeMap::new(),
            purges: Vec::new(),
        }
    }

    /// Whether it changes the past: it has reloaded or late deliveries.
    pub(crate) fn revises(&self) -> bool {
        !self.replaces.is_empty() || !self.precedes.is_empty()
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &DataFile> {
        let closed = self.closing.iter().flat_map(|closing| closing.ids.iter().chain(&closing.corrected));
        let pending = self.imputed.iter().flat_map(|imputed| &imputed.pending);
        self.rows.iter().chain(pending).chain(&self.entries).chain(&self.entry_keys).chain(closed)
    }
}

/// One batch's journals, or part of them, at one point in an entity's past.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub batch: u64,
    /// Its deliveries that have no part in this turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub without: Vec<u64>,
    /// The batch in whose place it stands: itself, unless it is a reload.
    pub place: u64,
    /// The batch whose columns the tables have: the newest that has had a turn so far.
    pub shape: u64,
}

impl Turn {
    /// The turn of a whole batch, in its own time.
    pub(crate) fn of(batch: u64) -> Self {
        Self { batch, without: Vec::new(), place: batch, shape: batch }
    }
}

/// A turn, and what it did to the entity's tables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub turn: Turn,
    pub tables: Vec<TableChange>,
}

/// A new reading of an entity's past: its first `kept` turns, and then these.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub entity: String,
    pub kept: usize,
    pub turns: Vec<Applied>,
    /// How the commit then rearranged the files that the last turn left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rearranged: Vec<TableChange>,
}
