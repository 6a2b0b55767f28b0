//! One side of a comparison: a field, read in one way.

use rayon::prelude::*;
use serde::Serialize;

use crate::hub::column::{Column, Part};
use crate::hub::plan::{Field, Plan};
use crate::model::Method;
use crate::similarity::{hash, hash_in_upper_case, sketch};

/// Indexes store digests. Raise this with any change to how they are made, and every hub rebuilds its index.
pub(super) const DIGEST_VERSION: u32 = 1;

/// A field as a rule reads it. Each row gets a *digest*, which stands for the value until a match looks likely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Term {
    /// Beyond the last field, an expression.
    pub field: usize,
    /// For a collection, the attribute of its items.
    pub item: Option<usize>,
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
    /// The digest of one value of a field, or of an item's attribute.
    pub(super) fn digest(self, field: Option<&Field>, part: &Part, row: usize) -> u64 {
        match self.reading {
            _ if part.array.is_null(row) => 0,
            _ if field.is_some_and(|field| field.has_placeholders() && field.is_placeholder(part, row)) => 0,
            Reading::Strict => hash(part.bytes(row)),
            Reading::Caseless => hash_in_upper_case(part.text(row)),
            Reading::Fuzzy(method) => sketch(method, part.text(row)),
        }
    }

    /// A collection's digest only says whether some item has a value that can match.
    pub(in crate::hub) fn digest_of_row(self, plan: &Plan, part: &Part, row: usize) -> u64 {
        let field = plan.fields.get(self.field);
        let Some((values, field)) = self.item.and_then(|at| Some((part.item_attribute(at)?, field?.items.get(at))))
        else {
            return self.digest(field, part, row);
        };
        u64::from(part.array.is_valid(row) && part.items(row).any(|item| self.digest(field, values, item) != 0))
    }

    /// The digest of each row: 0 for an empty value or a placeholder.
    pub(in crate::hub) fn digests(self, plan: &Plan, column: &Column) -> Vec<u64> {
        let mut digests = vec![0; column.len()];
        let mut rest = &mut digests[..];
        let shares: Vec<_> = column.parts.iter().filter_map(|part| rest.split_off_mut(..part.array.len())).collect();
        column.parts.par_iter().zip(shares).for_each(|(part, digests)| {
            match self.reading {
                _ if self.item.is_some() => fill(digests, part, |row| self.digest_of_row(plan, part, row)),
                Reading::Strict => fill(digests, part, |row| hash(part.bytes(row))),
                Reading::Caseless => fill(digests, part, |row| hash_in_upper_case(part.text(row))),
                Reading::Fuzzy(method) => fill(digests, part, |row| sketch(method, part.text(row))),
            }
            if let Some(field) = plan.fields.get(self.field).filter(|field| field.has_placeholders()) {
                drop_placeholders(digests, field, part);
            }
        });
        digests
    }
}

#[inline]
fn fill(digests: &mut [u64], part: &Part, digest: impl Fn(usize) -> u64) {
    match part.array.nulls() {
        Some(nulls) => nulls.valid_indices().for_each(|row| digests[row] = digest(row)),
        None => digests.iter_mut().enumerate().for_each(|(row, place)| *place = digest(row)),
    }
}

fn drop_placeholders(digests: &mut [u64], field: &Field, part: &Part) {
    for (row, digest) in digests.iter_mut().enumerate().filter(|(_, digest)| **digest != 0) {
        if field.is_placeholder(part, row) {
            *digest = 0;
        }
    }
}
