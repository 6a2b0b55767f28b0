//! Collections as Arrow lists of structs, and the operations on their items.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::interleave;
use arrow::datatypes::{Field, UInt64Type};

use super::column::Part;
use crate::error::Result;
use crate::exec::Cause;
use crate::exec::judge::DELETES_ITEM;
use crate::model::Attribute;

/// A row's items.
pub(super) fn range(lists: &ListArray, row: usize) -> Range<usize> {
    let offsets = lists.value_offsets();
    if lists.is_valid(row) { offsets[row] as usize..offsets[row + 1] as usize } else { 0..0 }
}

/// A column for each of the items' attributes.
pub(super) fn columns(lists: &ListArray) -> &[ArrayRef] {
    lists.values().as_struct().columns()
}

/// The same lists, with other values in their items.
pub(super) fn with_columns(lists: &ListArray, columns: Vec<ArrayRef>) -> Result<ArrayRef> {
    build(lists, columns, lists.offsets().clone(), lists.nulls().cloned())
}

fn build(
    like: &ListArray,
    columns: Vec<ArrayRef>,
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let named = like.values().as_struct().fields().iter().zip(&columns);
    let fields = named.map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true)).collect();
    let items = StructArray::try_new(fields, columns, None)?;
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, Arc::new(items), nulls)?))
}

/// The edits of a row's items, or none if they have no operations.
pub(super) fn edits_of(edits: &ListArray, row: usize) -> &[u64] {
    &edits.values().as_primitive::<UInt64Type>().values()[range(edits, row)]
}

/// A row's items, each with its edit. One with no operation omits nothing.
pub(super) fn with_edits<'a>(
    lists: &ListArray,
    edits: &'a ListArray,
    row: usize,
) -> impl Iterator<Item = (usize, u64)> + use<'a> {
    range(lists, row).zip(edits_of(edits, row).iter().copied().chain(std::iter::repeat(0)))
}

/// An item after the operations: the one that was held, the one that was sent with its edit, or both.
#[derive(Clone, Copy)]
struct Merged {
    held: Option<usize>,
    sent: Option<(usize, u64)>,
}

/// A row, and why its collection cannot be stored.
type Wrong = (usize, Cause, String);

/// Carries out the operations of the `sent` collections on those that their links hold, row by row. A changed item keeps
/// its place, and a new one goes last. Also returns what is wrong with the results.
pub(super) fn merge(
    collection: &Attribute,
    sent: &ListArray,
    edits: &ListArray,
    held: Option<&ListArray>,
) -> Result<(ArrayRef, Vec<Wrong>)> {
    let is_key = |at: &usize| collection.items().nth(*at).is_some_and(|item| collection.key.contains(&item.name));
    let key: Vec<usize> = (0..columns(sent).len()).filter(is_key).collect();
    let [sent_keys, held_keys] = [sent, held.unwrap_or(sent)]
        .map(|lists| key.iter().map(|at| Part::new(columns(lists)[*at].clone())).collect::<Vec<_>>());
    let (mut all, mut lengths, mut faults) = (Vec::<Merged>::new(), Vec::new(), Vec::new());
    for row in 0..sent.len() {
        let first = all.len();
        let old = held.filter(|_| edits.is_valid(row)).map_or(0..0, |held| range(held, row));
        let mut items: Vec<_> = old.clone().map(|item| Some(Merged { held: Some(item), sent: None })).collect();
        for (item, edit) in with_edits(sent, edits, row) {
            let is_same = |other: usize| sent_keys.iter().zip(&held_keys).all(|(a, b)| a.equals(item, b, other));
            let found = old.clone().position(is_same);
            let merged = Merged { held: found.map(|at| old.start + at), sent: Some((item, edit)) };
            let merged = (edit & DELETES_ITEM == 0).then_some(merged);
            match found {
                Some(at) => items[at] = merged,
                None => items.push(merged),
            }
        }
        all.extend(items.into_iter().flatten());
        lengths.push(all.len() - first);
        faults.extend(fault(collection, sent, &all[first..]).map(|(cause, reason)| (row, cause, reason)));
    }
    let column = |at: usize| {
        let pick = |merged: &Merged| match (merged.held, merged.sent) {
            (Some(held), sent) if sent.is_none_or(|(_, edit)| edit >> at & 1 == 1) => (1, held),
            (_, sent) => (0, sent.map_or(0, |(item, _)| item)),
        };
        interleave(&[&columns(sent)[at], &columns(held.unwrap_or(sent))[at]], &all.iter().map(pick).collect::<Vec<_>>())
    };
    let merged = (0..columns(sent).len()).map(column).collect::<Result<_, _>>()?;
    let nulls = lengths.iter().map(|length| *length > 0).collect();
    Ok((build(sent, merged, OffsetBuffer::from_lengths(lengths), Some(nulls))?, faults))
}

fn fault(collection: &Attribute, sent: &ListArray, items: &[Merged]) -> Option<(Cause, String)> {
    let (name, most) = (&collection.name, collection.most_items());
    let new = || items.iter().filter(|merged| merged.held.is_none()).filter_map(|merged| merged.sent);
    for (at, attribute) in collection.items().enumerate().filter(|(_, attribute)| attribute.required) {
        if new().any(|(item, edit)| edit >> at & 1 == 1 && columns(sent)[at].is_null(item)) {
            return Some((
                Cause::RequiredField,
                format!("{name} gains an item without {}, which is required", attribute.name),
            ));
        }
    }
    (items.len() > most).then(|| {
        let count = items.len();
        (
            Cause::IncorporateError,
            format!("{name} would have {count} items, and its `max_items` is {most}: delete some, or raise it"),
        )
    })
}
