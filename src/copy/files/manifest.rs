//! `_keys.json`: what Parquet does not say about a folder's tables. A copy writes it, and so may a person.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::copy::schema::Schema;
use crate::error::{Error, Result};
use crate::model::is_default;
use crate::storage::Store;

pub(super) const MANIFEST: &str = "_keys.json";
/// In the lake, the batch that makes a table has its [`Entry`] under this name among its details.
pub(super) const KEYS: &str = "keys";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Manifest {
    pub tables: BTreeMap<String, Entry>,
    /// For each step that has written the folder, the receipt of its last run.
    pub receipts: BTreeMap<String, String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Entry {
    /// The primary key.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub unique: Vec<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<Parent>,
    /// Each column's type in PostgreSQL.
    #[serde(skip_serializing_if = "is_default")]
    pub types: IndexMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Parent {
    pub table: String,
    /// Each of the child's columns, with the parent's that it equals.
    pub keys: IndexMap<String, String>,
}

impl Manifest {
    pub(super) fn read(store: &Store) -> Result<Self> {
        let Some(json) = store.get(MANIFEST)? else { return Ok(Self::default()) };
        serde_json::from_str(&encoding_rs::UTF_8.decode(&json).0).map_err(store.failed("read", MANIFEST))
    }

    pub(super) fn to_json(&self) -> Result<Vec<u8>> {
        serde_json::to_vec_pretty(self).map_err(|error| Error::io(format!("write {MANIFEST}"), error))
    }
}

impl Entry {
    /// What is known of a table of which only some columns are copied.
    pub(super) fn of(schema: &Schema, index: usize, copied: &[usize]) -> Self {
        let table = &schema.tables[index];
        let name = |column: &usize| table.columns[*column].name.clone();
        let mut keys: Vec<_> =
            table.keys.iter().filter(|key| key.iter().all(|column| copied.contains(column))).collect();
        let is_primary = keys.first().is_some_and(|key| key.iter().all(|column| !table.columns[*column].is_nullable));
        let own = schema.foreign_keys.iter().filter(|key| key.referenced == index && key.holds_for_all());
        let parents = own.filter(|key| key.pairs.iter().all(|pair| copied.contains(&pair.1))).map(|key| {
            let parent = &schema.tables[key.base];
            let keys = key.pairs.iter().map(|(theirs, ours)| (name(ours), parent.columns[*theirs].name.clone()));
            Parent { table: parent.name.clone(), keys: keys.collect() }
        });
        Self {
            key: keys.drain(..usize::from(is_primary)).flatten().map(name).collect(),
            unique: keys.into_iter().map(|key| key.iter().map(name).collect()).collect(),
            parents: parents.collect(),
            types: copied.iter().filter_map(|at| Some((name(at), table.columns[*at].declared.clone()?))).collect(),
        }
    }
}
