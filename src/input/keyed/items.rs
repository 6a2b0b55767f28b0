//! A hub's collections. Whatever the format of the file, one arrives as the text of a JSON array.

use arrow::array::{ArrayRef, StringViewArray};
use serde_json::value::RawValue;

use super::json_record;
use super::table::{PADDING, Table};
use crate::error::{Problem, Result};
use crate::input::Wanted;
use crate::input::wanted::Finder;
use crate::model::MAX_COLUMNS;

/// Reads the items of one collection.
#[derive(Debug)]
pub(crate) struct ItemReader {
    finder: Finder,
    /// The items' attribute, if they have only one. They may then be bare values.
    only: Option<String>,
}

/// The items of a run of collections, end to end.
pub(crate) struct ReadItems {
    /// Where each row's items start, and then where the last one's end.
    pub offsets: Vec<i32>,
    /// For each of [`Wanted::columns`], null where an item omits it.
    pub columns: Vec<ArrayRef>,
    /// The rows that are not lists of items, and why.
    pub faults: Vec<(usize, String)>,
    /// The names that the model lacks.
    pub strays: Vec<String>,
}

impl ItemReader {
    /// `wanted` are the items' columns, the last of which is `_op`.
    pub(crate) fn new(wanted: &Wanted) -> Self {
        let only = wanted.columns().next().filter(|_| wanted.columns().count() == 2).map(String::from);
        Self { finder: wanted.finder(), only }
    }

    pub(crate) fn read(&self, cells: &StringViewArray) -> Result<ReadItems> {
        let mut text =
            String::with_capacity(cells.lengths().map(|bytes| bytes as usize).sum::<usize>() + PADDING.len());
        let mut place = |cell: Option<&str>| {
            let start = text.len();
            match cell.unwrap_or_default().trim() {
                "" | "null" => {}
                usual if usual.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', ']'])) => {
                    text.push_str(usual)
                }
                other => text.push_str(&self.as_objects(other).unwrap_or_else(|| other.into())),
            }
            start..text.len()
        };
        let spans: Vec<_> = cells.iter().map(&mut place).collect();
        text.push_str(PADDING);

        let most_items = memchr::memchr_iter(b'{', text.as_bytes()).count();
        let mut table = Table::new(&text, most_items, &self.finder);
        let (offsets, mut faults) = json_record::parse_lists(&mut table, &spans);
        if table.is_full() {
            return Err(Problem::new(format!("a collection's items may have at most {MAX_COLUMNS} names")).refused());
        }
        let strays = table.strays(0).map(|(name, _)| name).collect();
        let records = table.finish().into_records(text.into_bytes(), 0);
        let row_of = |item: usize| offsets.partition_point(|start| *start as usize <= item) - 1;
        let twice =
            records.unsplit.into_iter().map(|item| (row_of(item.row), item.fault.replacen("the record", "an item", 1)));
        faults.extend(twice);
        let items = offsets.last().map_or(0, |end| *end as usize);
        let columns = records.columns.iter().map(|column| column.slice(0, items)).collect();
        Ok(ReadItems { offsets, columns, faults, strays })
    }

    /// The other shapes that XML and JSON give a list: one item alone, items inside a wrapper, and bare values.
    fn as_objects(&self, cell: &str) -> Option<String> {
        let bare = |value: &str| Some(format!("{{{}:{value}}}", serde_json::json!(self.only.as_ref()?)));
        let items = match cell.as_bytes().first() {
            Some(b'[') => {
                let values: Vec<&RawValue> = serde_json::from_str(cell).ok()?;
                values.into_iter().map(|value| bare(value.get())).collect::<Option<Vec<_>>>()?.join(",")
            }
            Some(b'{') => {
                let members: indexmap::IndexMap<String, &RawValue> = serde_json::from_str(cell).ok()?;
                let is_ours = |name: &str| self.finder.find(name).is_some() || self.finder.may_be_inside(name);
                match members.first().map(|(name, value)| (name, value.get())) {
                    Some((name, inner)) if members.len() == 1 && !is_ours(name) => match inner.as_bytes() {
                        [b'{', ..] => inner.to_owned(),
                        [b'[', ..] => {
                            return self.as_objects(inner).filter(|_| !inner.contains('{')).or(Some(inner.into()));
                        }
                        _ => bare(inner).unwrap_or_else(|| cell.into()),
                    },
                    _ => cell.into(),
                }
            }
            _ => bare(&serde_json::json!(cell).to_string())?,
        };
        Some(format!("[{items}]"))
    }
}
