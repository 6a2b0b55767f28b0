//! Trimming text, and finding its nulls, without copying it.

use arrow::array::{Array, StringViewArray, make_view};
use arrow::buffer::{BooleanBuffer, NullBuffer};

use super::Converter;
use super::plain::Cell;
use crate::text::{self, INLINE, Text};

/// Interning stops at this many distinct values, having cost little if there are more.
const MOST_INTERNED: usize = 250;

impl Converter {
    pub(super) fn clean(&self, column: &StringViewArray) -> Text {
        match text::intern(column, MOST_INTERNED.min(column.len() / 8)) {
            Some((keys, values)) => text::with_values(&keys, self.clean_each(&values)),
            None => text::identity(self.clean_each(column)),
        }
    }

    fn clean_each(&self, column: &StringViewArray) -> StringViewArray {
        let mut views = column.views().clone();
        let has_null_words = !self.nulls.is_empty() || !self.kind.is_text();
        // Only a value that starts or ends outside printable ASCII can have white space there.
        let is_suspect = |view: &u128| {
            let [first, last] = Cell::new(column, view).ends().map(|byte| byte as i8 <= b' ' as i8);
            (first | last) & (*view as u32 > 0)
        };
        let suspects =
            BooleanBuffer::collect_bool(if self.trim { views.len() } else { 0 }, |row| is_suspect(&views[row]));
        let mut edited = None;
        for row in suspects.set_indices() {
            let (whole, view) = (column.value(row), views[row]);
            let trimmed = whole.trim();
            if trimmed.len() < whole.len() {
                let lead = whole.len() - whole.trim_start().len();
                let offset = if trimmed.len() > INLINE { (view >> 96) as u32 + lead as u32 } else { 0 };
                edited.get_or_insert_with(|| views.to_vec())[row] =
                    make_view(trimmed.as_bytes(), (view >> 64) as u32, offset);
            }
        }
        views = edited.map_or(views, Into::into);
        // SAFETY: each view is one of `column`'s, or a part of one that was cut between characters.
        let cut = unsafe { StringViewArray::new_unchecked(views, column.data_buffers().to_vec(), None) };
        let views = cut.views();
        let valid = if has_null_words {
            BooleanBuffer::collect_bool(views.len(), |row| !self.is_null(cut.value(row)))
        } else {
            BooleanBuffer::collect_bool(views.len(), |row| views[row] as u32 != 0)
        };
        let nulls = NullBuffer::union(Some(&valid.into()), column.nulls()).filter(|nulls| nulls.null_count() > 0);
        // SAFETY: the same views, with as many null flags.
        unsafe { StringViewArray::new_unchecked(views.clone(), column.data_buffers().to_vec(), nulls) }
    }
}
