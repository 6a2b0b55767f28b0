//! Tables, their files, and changes to them.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::notes::Notes;
use super::{Journal, Revision};
use crate::error::{Error, Result};
use crate::model::Model;

/// The batch that wrote a row.
pub(crate) const BATCH_ID: &str = "_batch_id";
/// The delivery that a row came in.
pub(crate) const DELIVERY_ID: &str = "_delivery_id";
/// A row's record number in its delivery, from 1.
pub(crate) const ROW: &str = "_row";

/// The three columns that every loaded row carries.
pub(crate) fn lineage_fields() -> [Field; 3] {
    [BATCH_ID, DELIVERY_ID, ROW].map(|name| Field::new(name, DataType::Int64, true))
}

/// A row's delivery, and its record number there.
pub(crate) type RowPlace = (i64, i64);

/// The columns that [`places`] reads.
pub(crate) fn place_columns() -> SchemaRef {
    Schema::new(lineage_fields()[1..].to_vec()).into()
}

/// The place of each of some rows.
pub(crate) fn places(rows: &RecordBatch) -> impl Fn(usize) -> RowPlace {
    let [deliveries, records] = [DELIVERY_ID, ROW].map(|name| rows[name].as_primitive::<Int64Type>().values());
    move |row| (deliveries[row], records[row])
}

/// A kind of table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Area {
    Data,
    Golden,
    Links,
    Quarantine,
    Bi,
    Eda,
    Iqm,
    /// What each load measured, from which `iqm` is made. It is neither published nor served.
    Measured,
    /// Closed quarantine entries: served by `sql`, but not published.
    Resolved,
    /// Pairs that a resolve left for review: served by `sql`, but not published.
    Review,
    /// A verb's own state, in any file format.
    Private,
}

impl Area {
    pub(crate) const PUBLISHED: [Self; 7] =
        [Self::Data, Self::Golden, Self::Links, Self::Quarantine, Self::Bi, Self::Eda, Self::Iqm];

    /// Whether its files are made from other tables at each commit, so that no verb may change them itself.
    pub(crate) fn is_derived(self) -> bool {
        matches!(self, Self::Bi | Self::Eda | Self::Iqm | Self::Measured)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Golden => "golden",
            Self::Links => "links",
            Self::Quarantine => "quarantine",
            Self::Bi => "bi",
            Self::Eda => "eda",
            Self::Iqm => "iqm",
            Self::Measured => "measured",
            Self::Resolved => "resolved",
            Self::Review => "review",
            Self::Private => "private",
        }
    }

    pub(crate) fn table(self, name: impl Into<String>) -> TableId {
        TableId { area: self, name: name.into() }
    }
}

/// Names a table. A private table's name is `<entity>/<part>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TableId {
    pub area: Area,
    pub name: String,
}

impl TableId {
    /// The entity or aggregate that the table belongs to.
    pub(crate) fn entity(&self) -> &str {
        self.name.split_once('/').map_or(&self.name, |(entity, _)| entity)
    }
}

impl fmt::Display for TableId {
    /// The table's published folder.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.area.name(), self.name)
    }
}

/// One immutable file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DataFile {
    /// Its key in the lake's store.
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
    /// The XXH3 hash of its bytes, which `verify` checks.
    pub checksum: u64,
    /// What the verb that wrote it wants to know without opening it.
    #[serde(default, skip_serializing_if = "Notes::is_empty")]
    pub notes: Notes,
}

/// A table as of one snapshot. Every file has exactly this schema.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Table {
    #[serde(with = "columns")]
    pub schema: SchemaRef,
    /// In the order in which they were added.
    #[serde(with = "super::packed")]
    pub files: Vec<DataFile>,
    /// The number of the log entry that last changed it.
    pub changed_at: u64,
    /// And of the last that took a file out of it.
    pub lost_files_at: u64,
}

impl Table {
    pub(crate) fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TableChange {
    #[serde(flatten)]
    pub table: TableId,
    #[serde(with = "columns")]
    pub schema: SchemaRef,
    pub added: Vec<DataFile>,
    /// Paths. They leave after the added files have joined, so a batch may take back one of its own.
    pub removed: Vec<String>,
}

/// What a verb wants committed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Changes {
    pub tables: Vec<TableChange>,
    /// New values of numbers that outlive a batch, each named `<entity>/<counter>`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, u64>,
    /// Models by entity. Each becomes a new version, unless it is the one in force.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub models: BTreeMap<String, serde_json::Value>,
    /// What the batch gave to its entity's fill, in order, so that it can be given again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub journals: Vec<Journal>,
    /// For each entity whose past the batch rewrote, how it now reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<Revision>,
}

impl Changes {
    /// Puts a model in force.
    pub(crate) fn push_model(&mut self, model: &Model) -> Result<()> {
        let json = serde_json::to_value(model).map_err(|error| Error::io("store the model", error))?;
        self.models.insert(model.entity.clone(), json);
        Ok(())
    }

    /// The change to a table, which this creates or gives the schema if need be.
    pub(crate) fn table(&mut self, table: TableId, schema: &SchemaRef) -> &mut TableChange {
        let index = self.tables.iter().position(|change| change.table == table).unwrap_or_else(|| {
            self.tables.push(TableChange { table, schema: schema.clone(), added: Vec::new(), removed: Vec::new() });
            self.tables.len() - 1
        });
        self.tables[index].schema = schema.clone();
        &mut self.tables[index]
    }

    /// Adds changes that were made on top of these.
    pub(crate) fn extend(&mut self, later: Changes) {
        for change in later.tables {
            self.table(change.table, &change.schema).add(change.added).removed.extend(change.removed);
        }
        self.counters.extend(later.counters);
        self.models.extend(later.models);
        self.journals.extend(later.journals);
        self.revisions.extend(later.revisions);
    }

    /// Forgets files that were both added and removed.
    pub(crate) fn drop_transient_files(&mut self) {
        for change in &mut self.tables {
            let added: HashSet<_> = change.added.iter().map(|file| file.path.clone()).collect();
            let removed: HashSet<_> = change.removed.iter().cloned().collect();
            change.added.retain(|file| !removed.contains(&file.path));
            change.removed.retain(|path| !added.contains(path));
        }
    }

    /// The changes to tables, and those of the turns that were taken again.
    pub(crate) fn with_revised(&self) -> impl Iterator<Item = &TableChange> {
        let turns = self.revisions.iter().flat_map(|revision| &revision.turns);
        self.tables.iter().chain(turns.flat_map(|turn| &turn.tables))
    }

    /// Every file that these changes bring to the lake: for its tables, or for their history.
    pub(crate) fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.with_revised().flat_map(|change| &change.added).chain(self.journals.iter().flat_map(Journal::files))
    }
}

impl TableChange {
    pub(crate) fn add(&mut self, files: impl IntoIterator<Item = DataFile>) -> &mut Self {
        self.added.extend(files);
        self
    }

    pub(crate) fn remove<'a>(&mut self, files: impl IntoIterator<Item = &'a DataFile>) -> &mut Self {
        self.removed.extend(files.into_iter().map(|file| file.path.clone()));
        self
    }
}

/// A schema in the log: names and Arrow type names. Every column may be null.
pub(crate) mod columns {
    use arrow::datatypes::{Field, Schema, SchemaRef};
    use indexmap::IndexMap;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(crate) fn serialize<S: Serializer>(schema: &SchemaRef, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(schema.fields().iter().map(|field| (field.name(), field.data_type().to_string())))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SchemaRef, D::Error> {
        let field = |(name, kind): (String, String)| Ok(Field::new(name, kind.parse().map_err(Error::custom)?, true));
        let fields = IndexMap::<String, String>::deserialize(deserializer)?.into_iter().map(field);
        Ok(Schema::new(fields.collect::<Result<Vec<_>, _>>()?).into())
    }
}
