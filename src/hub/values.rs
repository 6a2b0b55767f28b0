//! The values that a sub-batch works with, and the cells that name them.
//!
//! Nothing copies a value until the outputs are built: links and golden records hold [`Cell`]s.

use super::NONE;
use super::column::Column;
use super::plan::Plan;

/// A column for each field, and what the match rules make of them.
pub(super) struct Values {
    pub columns: Vec<Column>,
    /// For each of the rules' terms, a word for each row. It is 0 for a value that cannot match.
    pub digests: Vec<Vec<u64>>,
}

impl Values {
    pub(super) fn new(plan: &Plan, columns: Vec<Column>) -> Self {
        let digests = plan.rules.terms.iter().map(|term| term.digests(&plan.fields[term.field], &columns[term.field]));
        Self { digests: digests.collect(), columns }
    }
}

/// Names a value of a known field: the row of an incoming entity or, after those, of a stored link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cell(pub u32);

impl Cell {
    pub(super) const EMPTY: Self = Self(NONE);
}

/// Every value that a sub-batch can give to a link or a golden record.
pub(super) struct Pool<'a> {
    pub incoming: &'a Values,
    pub stored: Values,
    /// The first cell that is not an incoming entity's.
    pub entities: u32,
}

impl Pool<'_> {
    #[inline]
    fn locate(&self, cell: Cell) -> Option<(&Values, usize)> {
        match cell.0.checked_sub(self.entities) {
            None => Some((self.incoming, cell.0 as usize)),
            Some(row) => (cell != Cell::EMPTY).then_some((&self.stored, row as usize)),
        }
    }

    /// The column and row of a value, unless it is empty.
    #[inline]
    pub(super) fn place(&self, field: usize, cell: Cell) -> Option<(&Column, usize)> {
        self.locate(cell).map(|(values, row)| (&values.columns[field], row)).filter(|(column, row)| column.has(*row))
    }

    #[inline]
    pub(super) fn has(&self, field: usize, cell: Cell) -> bool {
        self.locate(cell).is_some_and(|(values, row)| values.columns[field].has(row))
    }

    #[inline]
    pub(super) fn bytes(&self, field: usize, cell: Cell) -> Option<&[u8]> {
        self.locate(cell).and_then(|(values, row)| values.columns[field].bytes(row))
    }

    #[inline]
    pub(super) fn text(&self, field: usize, cell: Cell) -> Option<&str> {
        self.locate(cell).and_then(|(values, row)| values.columns[field].text(row))
    }

    #[inline]
    pub(super) fn digest(&self, term: usize, cell: Cell) -> u64 {
        self.locate(cell).map_or(0, |(values, row)| values.digests[term][row])
    }

    /// Starts loading some values, each named by its field and its cell.
    #[inline]
    pub(super) fn prefetch(&self, values: impl Iterator<Item = (usize, Cell)> + Clone) {
        let places =
            values.filter_map(|(field, cell)| self.locate(cell).map(|(values, row)| (&values.columns[field], row)));
        places.clone().for_each(|(column, row)| column.prefetch(row));
        places.for_each(|(column, row)| column.prefetch_text(row));
    }

    /// Whether two cells hold the very same value, or both hold none.
    #[inline]
    pub(super) fn same(&self, field: usize, a: Cell, b: Cell) -> bool {
        a == b
            || match (self.place(field, a), self.place(field, b)) {
                (Some((ours, row)), Some((theirs, other_row))) => ours.equals(row, theirs, other_row),
                (ours, theirs) => ours.is_none() && theirs.is_none(),
            }
    }
}
