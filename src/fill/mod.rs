//! The fill modes: how a batch's accepted rows go into a table.
//!
//! Rows are already in files when they get here. Only key columns are read back to decide, and only the files that
//! lose a row are rewritten.

mod duplicates;
mod files;
mod matching;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;

pub(crate) use duplicates::Repeat;
pub(crate) use files::{RowGroup, columns, row_groups};

use crate::error::Result;
use crate::exec::keys::Keys;
use crate::lake::{DataFile, Rows, Staging};
use crate::model::Fill;

/// A table, and how its rows are told apart.
pub(crate) struct Target<'a> {
    pub staging: &'a Staging,
    pub schema: &'a SchemaRef,
    pub identifier: Identifier,
    pub memory: usize,
}

/// The columns that identify a row.
pub(crate) struct Identifier {
    pub columns: SchemaRef,
    /// A key is never null. Without one, whole rows are compared, with null equal to null.
    pub is_key: bool,
}

impl Identifier {
    fn keys(&self, columns: &[ArrayRef]) -> Result<Keys> {
        let columns = &columns[..self.columns.fields().len()];
        if self.is_key { Keys::of(columns) } else { Keys::with_nulls(columns) }
    }
}

/// The files that join and leave a table.
#[derive(Default)]
pub(crate) struct Filled {
    pub added: Vec<DataFile>,
    pub removed: Vec<DataFile>,
}

impl Target<'_> {
    /// Puts `incoming` rows, whose identifiers differ, into a table that has `existing` files.
    pub(crate) fn fill(
        &self,
        mode: Fill,
        existing: &[DataFile],
        incoming: Vec<DataFile>,
        rows: &mut Rows,
    ) -> Result<Filled> {
        let total: u64 = incoming.iter().map(|file| file.rows).sum();
        if mode == Fill::None || mode == Fill::Update && existing.is_empty() {
            rows.discarded += total;
            return Ok(Filled::default());
        }
        if matches!(mode, Fill::Replace | Fill::Append) || existing.is_empty() {
            rows.inserted += total;
            return Ok(Filled {
                added: incoming,
                removed: if mode == Fill::Replace { existing.to_vec() } else { Vec::new() },
            });
        }
        let found = self.match_rows(existing, &incoming, mode != Fill::Insert)?;
        let (matched, changing) = (found.matched.count(), found.changing.count());
        let (inserted, discarded, unwanted) = match mode {
            Fill::Insert => (total - matched, matched, found.matched),
            Fill::Update => (0, total - matched, found.changing.complement()),
            _ => (total - matched, 0, found.matched.without(&found.changing)),
        };
        rows.inserted += inserted;
        rows.discarded += discarded;
        rows.updated += changing;
        rows.unchanged += total - inserted - discarded - changing;
        let (kept, rest) =
            rayon::join(|| self.drop_rows(&incoming, &unwanted), || self.drop_rows(existing, &found.outdated));
        let mut filled = rest?;
        filled.added.extend(kept?.applied_to(incoming));
        Ok(filled)
    }
}

impl Filled {
    /// The files after this change.
    pub(crate) fn applied_to(self, mut files: Vec<DataFile>) -> Vec<DataFile> {
        let removed: std::collections::HashSet<_> = self.removed.iter().map(|file| &file.path).collect();
        files.retain(|file| !removed.contains(&file.path));
        files.extend(self.added);
        files
    }
}
