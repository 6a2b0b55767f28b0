//! Named fields gathered into columns, as views into their own text where they need no unescaping.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray, make_view};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use foldhash::HashMap;

use crate::input::csv::view;
use crate::input::delivery::{Records, Unsplit};
use crate::input::reader::Stray;
use crate::input::wanted::{Finder, Target};
use crate::model::MAX_COLUMNS;

/// What must follow the text, so that 16 bytes can be loaded at any offset in it.
pub(super) const PADDING: &str = "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
/// The key of the record itself.
pub(super) const RECORD: usize = 0;

/// A name at one place in the records.
#[derive(Default)]
pub(super) struct Key {
    /// Such as `address.city`.
    path: String,
    /// The columns that it fills, or `None` if the model does not know it.
    targets: Option<Vec<Target>>,
    /// Whether the fields inside it are looked at.
    pub is_entered: bool,
    inner: HashMap<Box<str>, usize>,
    first_row: usize,
    has_value: bool,
    was_entered: bool,
    /// Whether a better spelled key took its column in some record.
    has_lost: bool,
}

struct Column {
    views: Vec<u128>,
    valid: Vec<u64>,
    /// The key that last filled it, and how well that fits.
    holder: (usize, u32),
}

pub(super) struct Table<'a> {
    pub text: &'a str,
    pub keys: Vec<Key>,
    finder: &'a Finder,
    cells: Cells,
    row: usize,
    /// What is wrong with the current record, though it parses.
    fault: Option<String>,
}

/// A table that no longer borrows its text.
pub(super) struct Cells {
    columns: Vec<Column>,
    /// The values that differ from their text.
    copied: Vec<u8>,
    unsplit: Vec<Unsplit>,
    rows: usize,
}

impl<'a> Table<'a> {
    pub(super) fn new(text: &'a str, rows: usize, finder: &'a Finder) -> Self {
        let column = |_| Column { views: vec![0; rows], valid: vec![0; rows.div_ceil(64)], holder: (0, 0) };
        let columns = (0..finder.width()).map(column).collect();
        let record = Key { targets: Some(Vec::new()), is_entered: true, ..Key::default() };
        let cells = Cells { columns, copied: Vec::new(), unsplit: Vec::new(), rows };
        Self { text, keys: vec![record], finder, cells, row: 0, fault: None }
    }

    /// The key called `name` inside another. `joint` is what the path has between them.
    pub(super) fn key(&mut self, outer: usize, joint: char, name: &str) -> usize {
        if let Some(key) = self.keys[outer].inner.get(name) {
            return *key;
        }
        if self.is_full() {
            return self.keys.len() - 1;
        }
        let path = if outer == RECORD { name.into() } else { format!("{}{joint}{name}", self.keys[outer].path) };
        let (key, is_entered) = (self.keys.len(), self.finder.may_be_inside(&path));
        // What is inside a value that the model takes whole is no stray.
        let is_covered = outer != RECORD && self.keys[outer].targets.is_some();
        let targets = self.finder.find(&path).map(<[_]>::to_vec).or(is_covered.then(Vec::new));
        self.keys.push(Key { path, targets, is_entered, first_row: self.row, ..Key::default() });
        self.keys[outer].inner.insert(name.into(), key);
        key
    }

    pub(super) fn is_full(&self) -> bool {
        self.keys.len() > 2 * MAX_COLUMNS
    }

    pub(super) fn is_hub(&self) -> bool {
        self.finder.is_hub
    }

    /// Whether the key fills any column.
    #[inline(always)]
    pub(super) fn is_wanted(&self, key: usize) -> bool {
        self.keys[key].targets.as_ref().is_some_and(|targets| !targets.is_empty())
    }

    /// Notes a value that has no column.
    pub(super) fn pass(&mut self, key: usize) {
        self.keys[key].has_value = true;
    }

    /// Notes a value whose own fields were read.
    pub(super) fn entered(&mut self, key: usize) {
        self.keys[key].was_entered = true;
    }

    /// A value that is this range of the text.
    #[inline(always)]
    pub(super) fn set(&mut self, key: usize, start: usize, end: usize) {
        self.set_view(key, view(self.text.as_bytes(), start, end - start), false);
    }

    /// A number, which has a decimal point whatever the model says of the source's text.
    #[inline(always)]
    pub(super) fn set_number(&mut self, key: usize, start: usize, end: usize) {
        if self.finder.has_decimal_commas {
            self.set_number_with_comma(key, &self.text[start..end]);
        } else {
            self.set(key, start, end);
        }
    }

    #[cold]
    fn set_number_with_comma(&mut self, key: usize, number: &str) {
        if self.keys[key].targets.iter().flatten().any(|target| target.is_number) {
            self.set_copy(key, &number.replace('.', ","), false);
        } else {
            self.set_copy(key, number, false);
        }
    }

    /// A stated null. In a hub it withdraws the value, which an omitted field does not.
    pub(super) fn set_null(&mut self, key: usize) {
        if self.finder.is_hub && self.is_wanted(key) {
            self.set_view(key, 0, false);
        }
    }

    /// A value that is not in the text as it is. With `again`, it takes the place of the key's earlier one.
    pub(super) fn set_copy(&mut self, key: usize, value: &str, again: bool) {
        let copied = &mut self.cells.copied;
        let view = make_view(value.as_bytes(), 1, copied.len() as u32);
        if value.len() > crate::text::INLINE {
            copied.extend(value.as_bytes());
        }
        self.set_view(key, view, again);
    }

    #[inline(always)]
    fn set_view(&mut self, key: usize, view: u128, again: bool) {
        let (word, bit) = (self.row / 64, 1 << (self.row % 64));
        self.keys[key].has_value = true;
        for index in 0..self.keys[key].targets.as_ref().map_or(0, Vec::len) {
            let Some(&Target { column: at, rank, .. }) = self.keys[key].targets.as_ref().map(|all| &all[index]) else {
                return;
            };
            if self.cells.columns[at].valid[word] & bit != 0 && !self.wins(key, at, rank, again) {
                continue;
            }
            let column = &mut self.cells.columns[at];
            column.valid[word] |= bit;
            (column.views[self.row], column.holder) = (view, (key, rank));
        }
    }

    /// Settles two fields of one record that answer to the same column.
    #[cold]
    fn wins(&mut self, key: usize, column: usize, rank: u32, again: bool) -> bool {
        let (holder, held) = self.cells.columns[column].holder;
        let (ours, theirs) = (&self.keys[key].path, &self.keys[holder].path);
        if holder == key && !again {
            self.fault = Some(format!("the record has `{ours}` twice"));
        } else if holder != key && rank == held {
            self.fault = Some(format!("the record has both `{theirs}` and `{ours}` for one attribute"));
        } else if holder != key {
            self.keys[if rank < held { holder } else { key }].has_lost = true;
        }
        rank <= held
    }

    /// Ends a record, which is kept whole if it has a fault.
    pub(super) fn end_record(&mut self, span: std::ops::Range<usize>, parsed: Result<(), String>) {
        if let Some(fault) = parsed.err().or(self.fault.take()) {
            for column in &mut self.cells.columns {
                column.valid[self.row / 64] &= !(1 << (self.row % 64));
                column.views[self.row] = 0;
            }
            self.cells.unsplit.push(Unsplit { row: self.row, record: self.text[span].trim().into(), fault });
        }
        self.row += 1;
    }

    /// Which columns some record names.
    pub(super) fn seen(&self) -> Vec<bool> {
        let mut seen = vec![false; self.cells.columns.len()];
        self.keys.iter().flat_map(|key| key.targets.iter().flatten()).for_each(|target| seen[target.column] = true);
        seen
    }

    /// How many fields with a value the records have, not counting those inside others.
    pub(super) fn own_fields(&self) -> usize {
        self.keys[RECORD].inner.values().filter(|key| self.keys[**key].has_value).count()
    }

    /// The keys that the model lacks. `first` is the number of the first record.
    pub(super) fn strays(&self, first: u64) -> impl Iterator<Item = (String, Stray)> {
        // A null in the place of an object that holds columns is no column of its own.
        let is_holder = |key: &Key| key.was_entered || key.is_entered && self.finder.width() > 0;
        let is_stray = move |key: &Key| key.has_lost || key.targets.is_none() && (key.has_value || !is_holder(key));
        self.keys.iter().enumerate().filter(move |(_, key)| is_stray(key)).map(move |(index, key)| {
            (key.path.clone(), Stray { order: (first + key.first_row as u64, index), has_value: key.has_value })
        })
    }

    pub(super) fn finish(self) -> Cells {
        self.cells
    }
}

impl Cells {
    /// `text` is the one that the table was made from.
    pub(super) fn into_records(self, text: Vec<u8>, first: u64) -> Records {
        let (buffers, len) = (vec![Buffer::from_vec(text), Buffer::from_vec(self.copied)], self.rows);
        let into_array = |column: Column| -> ArrayRef {
            let nulls = NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(column.valid), 0, len));
            let nulls = Some(nulls).filter(|nulls| nulls.null_count() > 0);
            // SAFETY: each view is empty, or was made from a whole `str` in buffer 1, or from a range of buffer 0,
            // which is UTF-8 and was cut only beside ASCII bytes.
            Arc::new(unsafe { StringViewArray::new_unchecked(column.views.into(), buffers.clone(), nulls) })
        };
        Records { columns: self.columns.into_iter().map(into_array).collect(), unsplit: self.unsplit, first, len }
    }
}
