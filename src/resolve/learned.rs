//! What a resolve learned, which is stored with its batch and used again while the records stay much the same.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::hub::integers;
use crate::lake::{Area, Changes, FileReader, Snapshot, Staging, TableId};
use crate::linkage::Matcher;
use crate::storage::Store;

/// The weights are learned again once more than this share of the records are new or changed.
const MOST_CHANGED: f64 = 0.1;

#[derive(Serialize, Deserialize)]
pub(super) struct Learned {
    pub matcher: Matcher,
    /// What the matcher's columns and sources are called.
    pub attributes: Vec<String>,
    pub sources: Vec<String>,
    /// A fingerprint of the model's settings.
    pub settings: String,
    /// The batch that learned it, from how many records, and how many have changed since.
    pub batch: u64,
    pub records: usize,
    pub changed: usize,
    /// The last batch that used it. Links that changed before then have been scored.
    pub used_by: u64,
}

fn table(entity: &str) -> (TableId, SchemaRef) {
    (
        Area::Private.table(format!("{entity}/learned")),
        Schema::new(vec![Field::new("json", DataType::Utf8View, true)]).into(),
    )
}

/// How common the values were.
fn census_table(entity: &str) -> (TableId, SchemaRef) {
    let fields = ["hash", "count"].map(|name| Field::new(name, DataType::Int64, true));
    (Area::Private.table(format!("{entity}/census")), Schema::new(fields.to_vec()).into())
}

/// The census of the last resolve.
pub(super) fn census(store: &Store, snapshot: &Snapshot, entity: &str) -> Result<HashMap<u64, u32>> {
    let (id, schema) = census_table(entity);
    let mut census = HashMap::with_capacity(snapshot.files(&id).iter().map(|file| file.rows as usize).sum());
    for file in snapshot.files(&id) {
        for rows in FileReader::open(store, file)?.read(&schema)? {
            let rows = rows?;
            let counts = integers(rows.column(0)).iter().zip(integers(rows.column(1)));
            census.extend(counts.map(|(hash, count)| (*hash as u64, *count as u32)));
        }
    }
    Ok(census)
}

impl Learned {
    /// `None` if no resolve is in force, or another version of the program stored it in another form.
    pub(super) fn read(store: &Store, snapshot: &Snapshot, entity: &str) -> Result<Option<Self>> {
        let (id, schema) = table(entity);
        let Some(file) = snapshot.files(&id).first() else { return Ok(None) };
        let row = FileReader::open(store, file)?.read(&schema)?.next().transpose()?;
        Ok(row.and_then(|row| serde_json::from_str(row.column(0).as_string_view().value(0)).ok()))
    }

    pub(super) fn write(
        &self,
        census: &[(u64, u32)],
        staging: &Staging,
        snapshot: &Snapshot,
        entity: &str,
    ) -> Result<Changes> {
        let json = serde_json::to_string(self).map_err(|error| Error::io("store the learned weights", error))?;
        let json: ArrayRef = Arc::new(StringViewArray::from_iter_values([json]));
        let hashes: ArrayRef = Arc::new(Int64Array::from_iter_values(census.iter().map(|(hash, _)| *hash as i64)));
        let counts = Arc::new(Int64Array::from_iter_values(census.iter().map(|(_, count)| i64::from(*count))));
        let mut changes = Changes::default();
        for ((id, schema), columns) in [(table(entity), vec![json]), (census_table(entity), vec![hashes, counts])] {
            let mut writer = staging.writer(schema.clone());
            writer.write(&columns, None)?;
            changes.table(id.clone(), &schema).add(writer.finish()?).remove(snapshot.files(&id));
        }
        Ok(changes)
    }

    /// Whether it still describes the records, once so many more have changed.
    pub(super) fn outlasts(&self, changed: usize) -> bool {
        (self.changed + changed) as f64 <= MOST_CHANGED * self.records as f64
    }
}
