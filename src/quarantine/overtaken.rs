//! The fields of a hub's open entries that a later entity of their source has sent again, and that the hub has taken.
//!
//! Such an entry stays open for the sake of its other fields, and keeps its text. When it is resubmitted it omits
//! these, so that no retry brings back a stale value. Staged entities are overtaken in the same way.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringViewArray};
use arrow::compute::{filter_record_batch, nullif};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::{Ids, Open, QUARANTINE_ID, ids_of, text_at};
use crate::error::Result;
use crate::exec::sealed::is_source_column;
use crate::fill::keep_rows;
use crate::input::{OPERATION, RECORD};
use crate::lake::{Area, Changes, Lake, Snapshot, Staging, TableId};
use crate::storage::Store;

/// By entry, the names of its overtaken fields.
pub(crate) struct Overtaken(foldhash::HashMap<i64, Vec<String>>);

fn table(entity: &str) -> (TableId, SchemaRef) {
    let columns = vec![Field::new(QUARANTINE_ID, DataType::Int64, true), Field::new("field", DataType::Utf8View, true)];
    (Area::Private.table(format!("{entity}/overtaken")), Arc::new(Schema::new(columns)))
}

impl Overtaken {
    /// In place of a field of a staged entity: its source has since deleted it, or has sent it at all.
    pub(crate) const DELETED: &'static str = "(deleted)";
    pub(crate) const SENT: &'static str = "(sent)";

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

    /// What is left to commit of some unsealed staged entities, whose id is in the column `id`, and how many of them
    /// have lost anything. One goes altogether if it has no field left, or if it or the later one is a delete.
    pub(crate) fn still_current(&self, staged: RecordBatch, id: &str) -> Result<(RecordBatch, u64)> {
        if self.0.is_empty() {
            return Ok((staged, 0));
        }
        let names = staged.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(staged.columns());
        let is_field = |name: &str| is_source_column(name) && ![id, OPERATION, RECORD].contains(&name);
        let (fields, mut overtaken) = (Vec::from_iter(names.filter(|(name, _)| is_field(name))), 0);
        let is_kept = |(row, entry): (usize, &i64)| {
            let is_delete = text_at(&staged[OPERATION], row).is_some_and(|op| op.trim().eq_ignore_ascii_case("delete"));
            let is_void = self.has(*entry, Self::DELETED) || is_delete && self.has(*entry, Self::SENT);
            let sent = || fields.iter().filter(|(_, column)| column.is_valid(row));
            let lost = sent().filter(|(name, _)| self.has(*entry, name)).count();
            overtaken += u64::from(is_void || lost > 0);
            Some(!is_void && (lost == 0 || lost < sent().count()))
        };
        let kept = BooleanArray::from_iter(ids_of(&staged).iter().enumerate().map(is_kept));
        Ok((self.omit(filter_record_batch(&staged, &kept)?)?, overtaken))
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
