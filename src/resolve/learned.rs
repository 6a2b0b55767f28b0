//! What a resolve learned, which is stored with its batch and used again while the records stay much the same.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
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

impl Learned {
    /// `None` if no resolve is in force, or another version of the program stored it in another form.
    pub(super) fn read(store: &Store, snapshot: &Snapshot, entity: &str) -> Result<Option<Self>> {
        let (id, schema) = table(entity);
        let Some(file) = snapshot.files(&id).first() else { return Ok(None) };
        let row = FileReader::open(store, file)?.read(&schema)?.next().transpose()?;
        Ok(row.and_then(|row| serde_json::from_str(row.column(0).as_string_view().value(0)).ok()))
    }

    pub(super) fn write(&self, staging: &Staging, snapshot: &Snapshot, entity: &str) -> Result<Changes> {
        let (id, schema) = table(entity);
        let json = serde_json::to_string(self).map_err(|error| Error::io("store the learned weights", error))?;
        let mut writer = staging.writer(schema.clone());
        writer.write(&[Arc::new(StringViewArray::from_iter_values([json])) as ArrayRef], None)?;
        let mut changes = Changes::default();
        changes.table(id.clone(), &schema).add(writer.finish()?).remove(snapshot.files(&id));
        Ok(changes)
    }

    /// Whether it still describes the records, once so many more have changed.
    pub(super) fn outlasts(&self, changed: usize) -> bool {
        (self.changed + changed) as f64 <= MOST_CHANGED * self.records as f64
    }
}
