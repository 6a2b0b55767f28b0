//! Looking for one word in a column.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use regex::bytes::{Regex, RegexBuilder};

use crate::error::{Problem, Result};
use crate::text;

pub(super) struct Word {
    pattern: Regex,
    /// The id that it spells.
    pub number: Option<i64>,
    /// Whether it could be part of a number, a date or a time.
    is_figure: bool,
}

impl Word {
    pub(super) fn new(word: &str) -> Result<Self> {
        let pattern = RegexBuilder::new(&regex::escape(word)).case_insensitive(true).build();
        Ok(Self {
            pattern: pattern.map_err(|error| Problem::new(error.to_string()).invalid())?,
            number: word.parse().ok(),
            is_figure: word.bytes().all(|byte| byte.is_ascii_digit() || b".:-T".contains(&byte)),
        })
    }

    /// Those of `rows` whose value does not hold the word.
    pub(super) fn absent_from(&self, column: &ArrayRef, rows: BooleanBuffer) -> Result<BooleanBuffer> {
        let kind = column.data_type();
        let could_hold = *kind == DataType::Utf8View || kind.is_nested() || self.is_figure;
        if !could_hold || rows.count_set_bits() == 0 {
            return Ok(rows);
        }
        let values = text::views(column)?;
        // Each value lies whole in its view or in a buffer, and one sweep of those is far quicker than one for each.
        let mut stored = values.data_buffers().iter().chain([values.views().inner()]);
        if !stored.any(|bytes| self.pattern.is_match(bytes)) {
            return Ok(rows);
        }
        let holds = |row| values.is_valid(row) && self.pattern.is_match(values.value(row).as_bytes());
        Ok(BooleanBuffer::collect_bool(rows.len(), |row| rows.value(row) && !holds(row)))
    }
}
