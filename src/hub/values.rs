//! The values that a sub-batch works with, and the cells that name them.
//!
//! Nothing copies a value until the outputs are built: links and golden records hold [`Cell`]s.

use std::borrow::Cow;

use arrow::array::{ArrayRef, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use rayon::prelude::*;

use super::NONE;
use super::bits::Bits;
use super::column::{Column, Part};
use super::matching::evaluate;
use super::plan::Plan;
use crate::error::Result;

/// A column for each field, and what the match rules make of them.
#[derive(Clone, Default)]
pub(super) struct Values {
    /// The fields, and then the match rules' expressions.
    pub columns: Vec<Column>,
    /// For entities, by field: those that set or withdraw it.
    pub stated: Vec<Bits>,
    /// For each of the rules' terms, a word for each row. It is 0 for a value that cannot match.
    pub digests: Vec<Vec<u64>>,
}

impl Values {
    /// The fields' columns must be cut into the same parts.
    pub(super) fn new(plan: &Plan, mut columns: Vec<Column>) -> Self {
        for rule in &plan.expressions.sides {
            let inputs =
                |part: usize| rule.columns().iter().map(|field| &columns[*field].parts[part]).collect::<Vec<_>>();
            let parts = (0..columns[0].parts.len()).into_par_iter().map(|part| evaluate(plan, rule, &inputs(part)));
            columns.push(Column::new(parts.collect::<Vec<_>>()));
        }
        let digests = plan.rules.terms.iter().map(|term| term.digests(plan, &columns[term.field]));
        Self { digests: digests.collect(), columns, stated: Vec::new() }
    }

    pub(super) fn stating(self, stated: &[BooleanBuffer]) -> Self {
        Self { stated: stated.iter().map(Bits::from).collect(), ..self }
    }

    /// Adds rows to one of the expressions.
    pub(super) fn push(&mut self, plan: &Plan, field: usize, values: ArrayRef) {
        let added = Column::from(crate::text::compact(values));
        for (term, digests) in plan.rules.terms.iter().zip(&mut self.digests).filter(|(term, _)| term.field == field) {
            digests.extend(term.digests(plan, &added));
        }
        added.parts.into_iter().for_each(|part| self.columns[field].push(part));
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
    /// Copied only once an entity's turn revises one of them.
    pub incoming: Cow<'a, Values>,
    /// The entities for which that changed what a match rule reads.
    pub revised: hashbrown::HashSet<u32>,
    pub stored: Values,
    /// The first cell that is not an incoming entity's.
    pub entities: u32,
}

impl Pool<'_> {
    #[inline]
    pub(super) fn locate(&self, cell: Cell) -> Option<(&Values, usize)> {
        match cell.0.checked_sub(self.entities) {
            None => Some((&*self.incoming, cell.0 as usize)),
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

    /// The values of some cells, as an array of the field's type.
    pub(super) fn gather(
        &self,
        field: usize,
        data_type: &DataType,
        cells: impl Iterator<Item = Cell>,
    ) -> Result<ArrayRef> {
        Column::gather(data_type, cells.map(|cell| self.place(field, cell)))
    }

    /// Gives an entity that has not been incorporated the values of one row of `others`.
    pub(super) fn revise(&mut self, plan: &Plan, entity: u32, others: &Values, row: usize) {
        let own = entity as usize;
        for (field, column) in others.columns.iter().enumerate() {
            let ours = &self.incoming.columns[field];
            if ours.has(own) != column.has(row) || column.has(row) && !ours.equals(own, column, row) {
                self.revise_field(plan, Cell(entity), field, Some(column.locate(row)));
            }
        }
        for (field, stated) in others.stated.iter().enumerate() {
            if self.incoming.stated[field].get(own) != stated.get(row) {
                self.incoming.to_mut().stated[field].set(own, stated.get(row));
            }
        }
    }

    /// Gives a cell that nothing has read as a golden value another value, from a row of some part, or else none.
    pub(super) fn revise_field(&mut self, plan: &Plan, cell: Cell, field: usize, value: Option<(&Part, usize)>) {
        let (Values { columns, digests, .. }, at) = match cell.0.checked_sub(self.entities) {
            None => (self.incoming.to_mut(), cell.0 as usize),
            Some(row) => (&mut self.stored, row as usize),
        };
        let terms = plan.rules.terms.iter().zip(digests).filter(|(term, _)| term.field == field);
        let Some((part, row)) = value else {
            terms.for_each(|(_, digests)| digests[at] = 0);
            return columns[field].revise(at, &Part::new(new_null_array(&plan.fields[field].data_type(), 1)), 0);
        };
        columns[field].revise(at, part, row);
        for (term, digests) in terms {
            digests[at] = term.digest_of_row(plan, part, row);
            self.revised.insert(cell.0);
        }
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
