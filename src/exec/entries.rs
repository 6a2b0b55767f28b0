//! Rejected rows as quarantine entries.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, Int64Builder, ListBuilder, StringViewArray, UInt32Array, new_null_array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::sealed::{SEALED, seal};
use super::{Cause, Judged};
use crate::error::Result;
use crate::input::{MAX_RECORDS, OPERATION, RECORD};
use crate::lake::{BATCH_ID, DELIVERY_ID, ROW, lineage_fields};
use crate::model::Model;
use crate::text;

pub(crate) const QUARANTINE_ID: &str = "_quarantine_id";
pub(crate) const CAUSE: &str = "_cause";
pub(crate) const SOURCE: &str = "_source";
pub(crate) const CATEGORY: &str = "_category";
pub(crate) const REASON: &str = "_reason";
pub(crate) const CANDIDATES: &str = "_candidates";
/// Beside an entry's key: whether it is an orphan, and so is retried with nobody looking.
pub(crate) const IS_ORPHAN: &str = "_is_orphan";

/// Why one row of a [`Judged`] goes to quarantine.
#[derive(Clone, Debug)]
pub(crate) struct Rejection<'a> {
    pub row: u32,
    pub cause: Cause,
    pub reason: Cow<'a, str>,
    /// For a hub, the golden ids that the entity matched.
    pub candidates: Vec<i64>,
}

/// The columns of `quarantine/<entity>`.
pub(crate) fn schema(model: &Model) -> SchemaRef {
    let text = |name: &str| Field::new(name, DataType::Utf8View, true);
    let mut fields = vec![Field::new(QUARANTINE_ID, DataType::Int64, true), text(CAUSE), text(CATEGORY), text(REASON)];
    if model.hub.is_some() {
        fields.extend([
            text(SOURCE),
            Field::new(CANDIDATES, DataType::new_list(DataType::Int64, true), true),
            text(OPERATION),
        ]);
    }
    fields.extend(
        model.attributes_in_use().filter(|attribute| attribute.derive.is_none()).map(|attribute| text(&attribute.name)),
    );
    fields.push(text(RECORD));
    fields.extend(model.has_masks().then(|| text(SEALED)));
    fields.extend(lineage_fields());
    Arc::new(Schema::new(fields))
}

/// An entry has only its source's text. For a keyed entity, these columns hold its key and sequence in their types.
pub(crate) fn key_schema(model: &Model) -> Option<SchemaRef> {
    if model.key.is_empty() || model.hub.is_some() {
        return None;
    }
    let typed = model.key.iter().chain(&model.feed.sequence_by).filter_map(|name| model.attribute(name));
    let mut fields =
        vec![Field::new(QUARANTINE_ID, DataType::Int64, true), Field::new(IS_ORPHAN, DataType::Boolean, true)];
    fields.extend(typed.map(|attribute| Field::new(&attribute.name, attribute.kind.data_type(), true)));
    fields.extend(lineage_fields().into_iter().skip(1));
    Some(Arc::new(Schema::new(fields)))
}

/// The columns of [`key_schema`] for the entries with these `ids`.
pub(super) fn keys(
    schema: &Schema,
    ids: &ArrayRef,
    judged: &Judged,
    rejections: &[Rejection<'_>],
) -> Result<Vec<ArrayRef>> {
    let rows = UInt32Array::from_iter_values(rejections.iter().map(|rejection| rejection.row));
    let is_orphan = |rejection: &Rejection<'_>| Some(rejection.cause == Cause::ReferenceUnknown);
    let column = |field: &Arc<Field>| match field.name().as_str() {
        QUARANTINE_ID => Ok(ids.clone()),
        IS_ORPHAN => Ok(Arc::new(BooleanArray::from_iter(rejections.iter().map(is_orphan))) as ArrayRef),
        name => Ok(take(&judged.batch[name], &rows, None)?),
    };
    schema.fields().iter().map(column).collect()
}

/// The entries for some rows, as the columns of `schema`. `source` is a hub's source.
pub(crate) fn entries(
    schema: &Schema,
    batch_id: u64,
    source: Option<&str>,
    judged: &Judged,
    rejections: &[Rejection<'_>],
) -> Result<Vec<ArrayRef>> {
    let rows = UInt32Array::from_iter_values(rejections.iter().map(|rejection| rejection.row));
    let (deliveries, numbers) = (judged.delivery_ids(), judged.row_numbers());
    let integers = |value: &dyn Fn(usize) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(rows.values().iter().map(|row| value(*row as usize))))
    };
    let texts =
        |values: &mut dyn Iterator<Item = Option<&str>>| -> ArrayRef { Arc::new(StringViewArray::from_iter(values)) };
    let each = || rejections.iter();
    let column = |field: &Arc<Field>| {
        Ok(match field.name().as_str() {
            // The digits read as the delivery and then the record, and no two writers need to agree on anything.
            QUARANTINE_ID => integers(&|row| deliveries[row] * MAX_RECORDS + numbers[row]),
            CAUSE => texts(&mut each().map(|rejection| Some(rejection.cause.name()))),
            CATEGORY => texts(&mut each().map(|rejection| Some(rejection.cause.category()))),
            REASON => texts(&mut each().map(|rejection| Some(&*rejection.reason))),
            SOURCE => texts(&mut each().map(|_| source)),
            CANDIDATES => {
                let mut lists = ListBuilder::new(Int64Builder::new());
                lists
                    .extend(each().map(|r| (!r.candidates.is_empty()).then(|| r.candidates.iter().copied().map(Some))));
                Arc::new(lists.finish())
            }
            BATCH_ID => integers(&|_| batch_id as i64),
            DELIVERY_ID => integers(&|row| deliveries[row]),
            ROW => integers(&|row| numbers[row]),
            name => match judged.source(name) {
                // For a hub, null says that a field was omitted, and a typed column omits none.
                Some(column)
                    if source.is_some()
                        && (column.data_type().is_primitive() || column.data_type() == &DataType::Boolean) =>
                {
                    Arc::new(text::nulls_as_empty(&text::views(&take(column, &rows, None)?)?))
                }
                Some(column) => Arc::new(text::views(&take(column, &rows, None)?)?),
                None => new_null_array(field.data_type(), rows.len()),
            },
        })
    };
    seal(schema, schema.fields().iter().map(column).collect::<Result<_>>()?)
}
