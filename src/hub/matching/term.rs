//! One side of a comparison: a field, read in one way.

use rayon::prelude::*;
use serde::Serialize;
use twox_hash::XxHash3_64;

use crate::hub::plan::Field;
use crate::hub::values::Column;
use crate::model::Method;
use crate::similarity::{sketch, upper_case};

const ROWS_PER_TASK: usize = 1 << 15;

/// A field as a rule reads it. Each row gets a *digest*, which stands for the value until a match looks likely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Term {
    pub field: usize,
    pub reading: Reading,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum Reading {
    /// The digest is a hash of the value as it is.
    Strict,
    /// The digest is a hash of the text in upper case.
    Caseless,
    /// The digest is the text's sketch.
    Fuzzy(Method),
}

impl Term {
    /// The digest of each row: 0 for an empty value or a placeholder. Indexes store these, so they must never change.
    pub(in crate::hub) fn digests(self, field: &Field, column: &Column) -> Vec<u64> {
        let mut digests = vec![0; column.len()];
        digests.par_chunks_mut(ROWS_PER_TASK).enumerate().for_each(|(task, digests)| {
            let mut buffer = String::new();
            for (row, digest) in (task * ROWS_PER_TASK..).zip(digests) {
                *digest = self.digest(field, column, row, &mut buffer).unwrap_or(0);
            }
        });
        digests
    }

    #[inline]
    fn digest(self, field: &Field, column: &Column, row: usize, buffer: &mut String) -> Option<u64> {
        if !field.placeholders.is_empty() {
            let value = match field.attribute.kind.is_text() {
                true => upper_case(column.text(row)?, buffer).as_bytes(),
                false => column.bytes(row)?,
            };
            if field.placeholders.contains(value) {
                return None;
            }
        }
        let hash = |bytes: &[u8]| XxHash3_64::oneshot(bytes).max(1);
        Some(match self.reading {
            Reading::Strict => hash(column.bytes(row)?),
            Reading::Caseless => hash(upper_case(column.text(row)?, buffer).as_bytes()),
            Reading::Fuzzy(method) => sketch(method, upper_case(column.text(row)?, buffer)),
        })
    }
}
