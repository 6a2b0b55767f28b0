//! The fill modes: how a batch's accepted rows go into a table.
//!
//! Rows are already in files when they get here. Only key columns are read back to decide, and only the files that
//! lose a row are rewritten.
//!
//! A change feed's deletes are rows too, in files that are [marked](as_deletes). Under `sequence_by` they stay beside
//! the table, so that a late row cannot bring back what a newer delete removed.

mod absent;
mod compare;
mod duplicates;
mod files;
mod generate;
mod join;
mod matching;
mod meetings;
mod places;
mod ranges;
mod rank;
mod spread;

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, SchemaRef};

pub(crate) use absent::{Completing, with_values};
pub(crate) use duplicates::{FindingLosers, FindingRepeats, Repeat};
pub(crate) use files::{Dropping, Reshaping, columns, keep_rows};
pub(crate) use generate::{FindingGreatest, ListingRecords, Numbering};
pub(crate) use join::{join, joinable};
pub(crate) use meetings::{Matching, Meeting};
pub(crate) use places::{read_places, without_places};
pub(crate) use ranges::forget_range;
pub(crate) use rank::Rank;
pub(crate) use spread::{SentTarget, by_core, by_rows, by_size, for_files};

use crate::error::Result;
use crate::exec::keys::Keys;
use crate::lake::{DataFile, Rows, Staging};
use crate::model::Fill;
use files::Marks;
use matching::Fate;

/// The note on a file of deletes.
const DELETES: &str = "deletes";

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
    /// The column whose greatest value wins among the rows of a key.
    pub sequence: Option<FieldRef>,
}

impl Identifier {
    /// The keys of a run of rows whose first columns are the identifier's.
    pub(crate) fn keys(&self, columns: &[ArrayRef]) -> Result<Keys> {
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

/// Marks a file as one whose rows remove their keys.
pub(crate) fn as_deletes(mut file: DataFile) -> DataFile {
    file.notes.insert(DELETES, 1);
    file
}

pub(crate) fn holds_deletes(file: &DataFile) -> bool {
    file.notes.contains_key(DELETES)
}

impl Target<'_> {
    /// Puts `incoming` rows, whose identifiers differ, into a table that has `existing` files.
    pub(crate) fn fill(
        &self,
        mode: Fill,
        existing: &[DataFile],
        mut incoming: Vec<DataFile>,
        rows: &mut Rows,
    ) -> Result<Filled> {
        if mode == Fill::None {
            rows.discarded += incoming.iter().map(|file| file.rows).sum::<u64>();
            return Ok(Filled::default());
        }
        let ranges = self.note_ranges(&mut incoming)?;
        let rivals: Vec<_> = match mode {
            Fill::Replace | Fill::Append => Vec::new(),
            _ => existing.iter().filter(|file| ranges.may_meet_file(file)).cloned().collect(),
        };
        let (fates, outdated) = self.match_rows(mode, &rivals, &incoming, &ranges)?;

        let mut unwanted = Marks::none(&incoming);
        for (number, (file, fates)) in incoming.iter().zip(&fates).enumerate() {
            let is_deletes = holds_deletes(file);
            let alone = match mode {
                _ if is_deletes => Fate::DeletesNothing,
                Fill::Update => Fate::Discarded,
                _ => Fate::Inserted,
            };
            let settled = |fate: Fate| if fate == Fate::Alone { alone } else { fate };
            let is_wanted =
                |fate: Fate| settled(fate).is_stored() && (!is_deletes || self.identifier.sequence.is_some());
            if fates.is_empty() {
                *alone.count_in(rows) += file.rows;
                if !is_wanted(alone) {
                    unwanted.mark_where(number, |_| true);
                }
            } else {
                fates.iter().for_each(|fate| *settled(*fate).count_in(rows) += 1);
                unwanted.mark_where(number, |row| !is_wanted(fates[row]));
            }
        }
        let (kept, rest) = rayon::join(|| self.drop_rows(&incoming, &unwanted), || self.drop_rows(&rivals, &outdated));
        let mut filled = rest?;
        filled.added.extend(kept?.applied_to(incoming));
        if mode == Fill::Replace {
            filled.removed = existing.to_vec();
        }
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
