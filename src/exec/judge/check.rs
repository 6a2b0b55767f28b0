//! `length`, `min_length`, `pattern` and `values`.

use std::fmt;

use arrow::array::{Array, ArrayRef};

use super::Pattern;
use crate::error::Result;
use crate::exec::keys::{ABSENT, KeyIndex, Keys};
use crate::text;

/// A check of one value's form. It displays as what is wrong with a value that fails it.
#[derive(Debug)]
pub(crate) enum Check {
    MaxLength(usize),
    MinLength(usize),
    Pattern(Box<Pattern>),
    /// The values, and a list of them for people.
    OneOf(Box<KeyIndex>, String),
}

impl Check {
    /// Whether it looks at how a value is written.
    pub(crate) fn reads_text(&self) -> bool {
        !matches!(self, Self::OneOf(..))
    }

    /// The rows that fail, in order. Nulls never do.
    pub(super) fn failing(&self, column: &ArrayRef) -> Result<Vec<usize>> {
        let texts = || text::dictionary(column);
        Ok(match self {
            Self::MaxLength(most) => {
                let texts = texts()?;
                // A view starts with its length in bytes, and no text has more characters than bytes.
                let longest = text::values(&texts).views().iter().map(|view| *view as u32).max().unwrap_or(0);
                if longest as usize <= *most {
                    Vec::new()
                } else {
                    text::failing(&texts, |v| v.len() <= *most || v.chars().count() <= *most)
                }
            }
            Self::MinLength(least) => text::failing(&texts()?, |value| value.chars().count() >= *least),
            Self::Pattern(pattern) => pattern.failing(&texts()?),
            Self::OneOf(values, _) => {
                let found = values.find(&Keys::of(std::slice::from_ref(column))?);
                (0..found.len()).filter(|row| found[*row] == ABSENT && column.is_valid(*row)).collect()
            }
        })
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MaxLength(most) => write!(f, "is longer than {most} characters"),
            Self::MinLength(least) => write!(f, "is shorter than {least} characters"),
            Self::Pattern(pattern) => write!(f, "does not match the pattern `{pattern}`"),
            Self::OneOf(_, list) => write!(f, "is not one of {list}"),
        }
    }
}
