//! The fields of a hub's open entries that a later entity of their source has sent again, and that the hub has taken.
//!
//! Such an entry stays open for the sake of its other fields, and keeps its text. When it is resubmitted it omits
//! these, so that no retry brings back a stale value.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringViewArray};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::{Ids, Open, QUARANTINE_ID, ids_of};
use crate::error::Result;
use crate::fill::keep_rows;
use crate::lake::{Area, Changes, Lake, Snapshot, Staging, TableId};
use crate::storage::Store;

/// By entry, the names of its overtaken fields.
pub(crate) struct Overtaken(foldhash::HashMap<i64, Vec<String>>);

fn table(entity: &str) -> (TableId, SchemaRef) {
    let columns = vec![Field::new(QUARANTINE_ID, DataType::Int64, true), Field::new("field", DataType::Utf8View, true)];
    (Area::Private.table(format!("{entity}/overtaken")), Arc::new(Schema::new(columns)))
}

impl Overtaken {
    /// Notes some more, each as an entry and a field.
    pub(crate) fn add(staging: &Staging, entity: &str, fields: &[(i64, &str)]) -> Result<Changes> {
        let ((id, schema), mut changes) = (table(entity), Changes::default());
        if !fields.is_empty() {
            let entries: ArrayRef = Arc::new(Int64Array::from_iter_values(fields.iter().map(|(entry, _)| *entry)));
            let names = Arc::new(StringViewArray::from_iter_values(fields.iter().map(|(_, name)| name)));
            let mut writer = staging.writer(schema.clone());
            writer.write(&[entries, names], None)?;
            changes.table(id, &schema).add(writer.finish()?);
        }
        Ok(changes)
    }

    /// Those of some entries.
    pub(crate) fn of(lake: &Lake, entity: &str, entries: &Ids) -> Result<Self> {
        Self::in_snapshot(lake.store(), lake.snapshot(), entity, entries)
    }

    pub(crate) fn in_snapshot(store: &Store, snapshot: &Snapshot, entity: &str, entries: &Ids) -> Result<Self> {
        let ((id, schema), mut found) = (table(entity), foldhash::HashMap::<_, Vec<_>>::default());
        for rows in Open::in_files(store, &schema, snapshot.files(&id).to_vec()).read(&schema) {
            let rows = rows?;
            let names = ids_of(&rows).iter().zip(rows.column(1).as_string_view().iter().flatten());
            for (entry, name) in names.filter(|(entry, _)| entries.contains(*entry)) {
                found.entry(*entry).or_default().push(name.to_owned());
            }
        }
        Ok(Self(found))
    }

    pub(crate) fn has(&self, entry: i64, field: &str) -> bool {
        self.0.get(&entry).is_some_and(|names| names.iter().any(|name| name == field))
    }

    /// Some unsealed entries without their overtaken fields.
    pub(crate) fn omit(&self, entries: RecordBatch) -> Result<RecordBatch> {
        if self.0.is_empty() {
            return Ok(entries);
        }
        let omit = |(field, column): (&Arc<Field>, &ArrayRef)| {
            let is_overtaken = ids_of(&entries).iter().map(|entry| Some(self.has(*entry, field.name())));
            nullif(column, &BooleanArray::from_iter(is_overtaken))
        };
        let columns = entries.schema_ref().fields().iter().zip(entries.columns()).map(omit);
        Ok(RecordBatch::try_new(entries.schema(), columns.collect::<Result<_, _>>()?)?)
    }

    /// The change that forgets these, once their entries are closed.
    pub(crate) fn forget(&self, lake: &Lake, staging: &Staging, entity: &str) -> Result<Changes> {
        let ((id, schema), mut changes) = (table(entity), Changes::default());
        if !self.0.is_empty() {
            let kept = keep_rows(staging, &schema, lake.snapshot().files(&id), QUARANTINE_ID, |own| {
                !self.0.contains_key(&own)
            })?;
            changes.table(id, &schema).add(kept.added).remove(&kept.removed);
        }
        Ok(changes)
    }
}
