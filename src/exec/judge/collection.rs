//! A hub's collections. Their items go through the row stages as the rows of a table of their own.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray, UInt64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Fields};

use super::hearing::{Heard, hear};
use super::{Judge, fill_nulls};
use crate::error::Result;
use crate::exec::Verdict;
use crate::exec::keys::{Keys, describe};
use crate::input::{Delivery, ItemReader, OPERATION, ReadItems};
use crate::text;

/// An item's *edit* has this bit if it asks to be deleted, and bit `n` if it omits its `n`th attribute.
pub(crate) const DELETES_ITEM: u64 = 1 << 63;

/// How one collection's items are read and judged.
#[derive(Debug)]
pub(crate) struct Collection {
    /// As a source writes them.
    pub sent: Items,
    /// As a data quality step gives them: in plain spelling, and transformed already.
    pub given: Items,
    /// Among the items' attributes.
    pub key: Vec<usize>,
    pub required: Vec<usize>,
    pub max_items: usize,
}

#[derive(Debug)]
pub(crate) struct Items {
    pub reader: ItemReader,
    pub judge: Judge,
}

/// A run of collections, judged.
pub(super) struct Lists {
    /// Null where there is no item.
    pub values: ArrayRef,
    /// An edit for each item, and null where the items have no operations.
    pub edits: ArrayRef,
    /// Each as its row, its verdict, and the rest of a sentence that starts with the collection's name.
    pub failures: Vec<(usize, Verdict, String)>,
    pub strays: Vec<String>,
}

impl Collection {
    fn fields(&self) -> Fields {
        self.sent.judge.attributes.iter().map(|item| Field::new(&item.name, item.data_type(), true)).collect()
    }

    pub(super) fn data_type(&self) -> DataType {
        DataType::new_list(DataType::Struct(self.fields()), true)
    }

    pub(super) fn edits_type() -> DataType {
        DataType::new_list(DataType::UInt64, true)
    }

    /// Reads and judges a column of JSON text.
    pub(super) fn judge(&self, items: &Items, cells: &ArrayRef) -> Result<Lists> {
        let ReadItems { offsets, columns, faults, strays } = items.reader.read(&text::views(cells)?)?;
        let words = columns[columns.len() - 1].as_string_view().clone();
        let records = as_records(&items.judge, columns)?;
        let Heard { values, present, failures } = hear(&items.judge, &records, None)?.into_heard();
        let offsets = OffsetBuffer::new(offsets.into());
        let mut run = Run { collection: self, judge: &items.judge, offsets, values, present, failures: Vec::new() };

        let mut is_sound = vec![true; cells.len()];
        faults.iter().for_each(|(row, _)| is_sound[*row] = false);
        let mut failed = vec![false; words.len()];
        for failure in failures {
            failed[failure.row] = true;
            run.fail_item(failure.row, failure.verdict, &failure.reason);
        }
        let word = |item: usize| if words.is_valid(item) { words.value(item).trim() } else { "" };
        let has_words = words.null_count() < words.len();
        let is_edited = BooleanBuffer::collect_bool(cells.len(), |row| has_words && run.check_operations(row, word));
        let edits = run.edits(&is_edited, word);
        run.fill_defaults()?;
        run.check_items(&edits, &failed)?;

        let Run { offsets, values, mut failures, .. } = run;
        failures.retain(|(row, ..)| is_sound[*row]);
        let unreadable = |(row, fault)| (row, Verdict::Unconverted, format!("is not a list of items: {fault}"));
        failures.extend(faults.into_iter().map(unreadable));
        let filled = BooleanBuffer::collect_bool(cells.len(), |row| is_sound[row] && offsets[row] < offsets[row + 1]);
        let values = values.iter().map(text::at_rest).collect::<Result<_, _>>()?;
        let list = |items: ArrayRef, valid: BooleanBuffer| -> Result<ArrayRef> {
            let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
            Ok(Arc::new(ListArray::try_new(field, offsets.clone(), items, Some(NullBuffer::new(valid)))?))
        };
        let edits = list(Arc::new(UInt64Array::from(edits)), &is_edited & &filled)?;
        Ok(Lists {
            values: list(Arc::new(StructArray::try_new(self.fields(), values, None)?), filled)?,
            edits,
            failures,
            strays,
        })
    }
}

fn as_records(judge: &Judge, mut columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let rows = columns[0].len();
    let names = judge.attributes.iter().filter(|item| item.source.is_some()).map(|item| item.name.as_str());
    let schema = Delivery::schema_of(names.chain([OPERATION]).map(|name| (name, DataType::Utf8View)));
    let bookkeeping = &schema.fields()[columns.len()..];
    columns.extend(bookkeeping.iter().map(|field| arrow::array::new_null_array(field.data_type(), rows)));
    Ok(RecordBatch::try_new(schema, columns)?)
}

/// The items of a run of rows, after their own stages.
struct Run<'a> {
    collection: &'a Collection,
    judge: &'a Judge,
    offsets: OffsetBuffer<i32>,
    values: Vec<ArrayRef>,
    present: Vec<BooleanBuffer>,
    failures: Vec<(usize, Verdict, String)>,
}

impl Run<'_> {
    fn items(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    fn fail_item(&mut self, item: usize, verdict: Verdict, reason: &str) {
        let row = self.offsets.partition_point(|start| *start as usize <= item) - 1;
        self.failures.push((row, verdict, format!("item {}: {reason}", item - self.items(row).start + 1)));
    }

    /// Whether a row's items have operations that can be carried out.
    fn check_operations<'w>(&mut self, row: usize, word: impl Fn(usize) -> &'w str) -> bool {
        let words = || self.items(row).map(&word);
        let is_known = |word: &str| ["upsert", "create", "delete"].iter().any(|known| known.eq_ignore_ascii_case(word));
        let fault = match words().filter(|word| !word.is_empty()).count() {
            0 => return false,
            _ if self.collection.key.is_empty() => {
                "has operations on its items, and no `key` to find them by: send the whole collection without them"
            }
            some if some < self.items(row).len() => {
                "has an operation on some items and not on others: give each one, or none to replace them all"
            }
            _ if !words().all(is_known) => "has an item whose operation is not UPSERT, CREATE or DELETE",
            _ => return true,
        };
        self.failures.push((row, Verdict::Unparsed, fault.into()));
        false
    }

    fn edits<'w>(&self, is_edited: &BooleanBuffer, word: impl Fn(usize) -> &'w str) -> Vec<u64> {
        let mut edits = vec![0; self.values[0].len()];
        for item in is_edited.set_indices().flat_map(|row| self.items(row)) {
            let omitted = self.present.iter().enumerate().map(|(at, present)| u64::from(!present.value(item)) << at);
            edits[item] =
                omitted.sum::<u64>() | if word(item).eq_ignore_ascii_case("delete") { DELETES_ITEM } else { 0 };
        }
        edits
    }

    /// A default that an operation omits serves only if the item turns out to be new.
    fn fill_defaults(&mut self) -> Result<()> {
        for (attribute, column) in self.judge.attributes.iter().zip(&mut self.values) {
            if let Some(imputation) = &attribute.imputation {
                let empty = BooleanBuffer::collect_bool(column.len(), |item| column.is_null(item));
                *column = fill_nulls(column, &empty, &imputation.default)?;
            }
        }
        Ok(())
    }

    /// Checks each row's count, required values and keys. An item that has `failed` already may lack a value for that.
    fn check_items(&mut self, edits: &[u64], failed: &[bool]) -> Result<()> {
        let Collection { key, required, max_items, .. } = self.collection;
        for at in key.iter().chain(required.iter().filter(|at| !key.contains(at))) {
            let Some(nulls) = self.values[*at].nulls().map(|nulls| !nulls.inner()) else { continue };
            let is_due = |item: &usize| key.contains(at) || edits[*item] & (DELETES_ITEM | 1 << at) == 0;
            let role = if key.contains(at) { "its key" } else { "required" };
            let reason = format!("{} is {role}, and is empty", self.judge.attributes[*at].name);
            for item in nulls.set_indices().filter(|item| is_due(item) && !failed[*item]) {
                self.fail_item(item, Verdict::Missing, &reason);
            }
        }
        let columns: Vec<_> = key.iter().map(|at| self.values[*at].clone()).collect();
        let keys = (!key.is_empty()).then(|| Keys::of(&columns)).transpose()?;
        let mut digests = Vec::new();
        for row in (0..self.offsets.len() - 1).filter(|row| self.offsets[row + 1] - self.offsets[*row] > 1) {
            let count = self.items(row).filter(|item| edits[*item] & DELETES_ITEM == 0).count();
            if count > *max_items {
                let reason = format!("has {count} items, and its `max_items` is {max_items}");
                self.failures.push((row, Verdict::Oversized, reason));
            }
            let Some(keys) = &keys else { continue };
            digests.clear();
            digests.extend(self.items(row).filter(|item| !keys.is_null(*item)).map(|item| (keys.digest(item), item)));
            digests.sort_unstable();
            if let Some(item) = digests.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| pair[1].1).min() {
                let names: Vec<_> = key.iter().map(|at| self.judge.attributes[*at].name.clone()).collect();
                let key = describe(&names, &columns, item, self.judge.hides_values);
                self.failures.push((row, Verdict::RepeatedKey, format!("has more than one item with {key}")));
            }
        }
        Ok(())
    }
}
