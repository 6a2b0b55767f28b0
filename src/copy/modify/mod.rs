//! `modify`: the values that the target gets in place of the source's, and how they follow keys to other tables.
//!
//! A mask depends on the value alone, so a column that refers to a masked one is simply masked alike. Any other change
//! is worked out first for all of its table's selected rows, and the columns that follow it look their values up.

mod masking;
mod resolve;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, StringViewArray, UInt32Array, new_empty_array, new_null_array};
use arrow::compute::{cast, concat, interleave};
use arrow::datatypes::DataType;
use indexmap::IndexMap;

use super::environment::{Columns, NewKeys, Source};
use super::rows::RowSet;
use super::schema::{Link, Schema};
use super::select::Selection;
use crate::error::{Problem, Result};
use crate::exact::cast_exactly;
use crate::exec::keys::{ABSENT, KeyIndex, Keys};
use crate::mask::MaskKey;
use crate::postgres::Run;
use crate::rules::Rule;
use masking::Masking;

/// A table, and one of its columns.
type Place = (usize, usize);

pub(super) struct Modifier {
    schema: Arc<Schema>,
    /// Each comes after those that it follows.
    changes: IndexMap<Place, Change>,
    key: Option<MaskKey>,
    /// Whether the step masks anything, so that no message may quote a value.
    has_secrets: bool,
    /// The new values of the columns that are followed or numbered, for all selected rows in order.
    settled: HashMap<Place, ArrayRef>,
    /// For the base columns of links that are followed, the selected row that has each old value.
    indexes: HashMap<(usize, Vec<usize>), KeyIndex>,
}

#[derive(Clone, Default)]
struct Change {
    own: Own,
    /// Where a row meets a base row by one of these, it takes that row's new value of this column instead.
    follows: Vec<(Link, usize)>,
}

#[derive(Clone, Default)]
enum Own {
    #[default]
    Unchanged,
    Masked(Masking),
    Computed(Rule),
    /// A key that `append` makes afresh.
    Renewed,
    Omitted,
}

impl Modifier {
    pub(super) fn changes(&self, table: usize, column: usize) -> bool {
        self.changes.contains_key(&(table, column))
    }

    pub(super) fn omits(&self, table: usize, column: usize) -> bool {
        self.changes.get(&(table, column)).is_some_and(|change| matches!(change.own, Own::Omitted))
    }

    /// Works out the values that other rows depend on.
    pub(super) fn settle(
        &mut self,
        source: &dyn Source,
        selection: &Selection,
        new_keys: &dyn Fn(usize, usize) -> Result<Option<NewKeys>>,
    ) -> Result<()> {
        for ((table, column), change) in self.changes.clone() {
            let rows = &selection.tables[table].selected;
            if matches!(change.own, Own::Renewed)
                && let Some(keys) = new_keys(table, column)?
            {
                self.settled.insert((table, column), self.renewed((table, column), keys, rows.len())?);
            }
            for (link, followed) in change.follows.iter().filter(|_| !rows.is_empty()) {
                let (base, key) = (link.base, base_columns(link));
                let rows = &selection.tables[base].selected;
                if !self.indexes.contains_key(&(base, key.clone())) {
                    let old = self.whole(base, &key, |take| source.read(base, Columns::decoded(&key), rows, take))?;
                    self.indexes.insert((base, key), KeyIndex::of(self.keys(link, old.iter())?).0);
                }
                if !self.settled.contains_key(&(base, *followed)) {
                    let wanted = [*followed];
                    let new = self.whole(base, &wanted, |take| self.read(source, base, (&[], &wanted), rows, take))?;
                    self.settled.extend(new.into_iter().map(|values| ((base, *followed), values)));
                }
            }
        }
        Ok(())
    }

    /// Some columns of all the runs that `read` gives.
    fn whole(
        &self,
        table: usize,
        columns: &[usize],
        read: impl FnOnce(&mut dyn FnMut(Run) -> Result<()>) -> Result<()>,
    ) -> Result<Vec<ArrayRef>> {
        let empty = |column: &usize| vec![new_empty_array(&self.schema.tables[table].columns[*column].kind)];
        let mut parts: Vec<_> = columns.iter().map(empty).collect();
        read(&mut |run| {
            parts.iter_mut().zip(run.columns).for_each(|(parts, part)| parts.push(crate::text::compact(part)));
            Ok(())
        })?;
        parts.iter().map(|parts| Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)).collect()
    }

    fn renewed(&self, place: Place, keys: NewKeys, count: u64) -> Result<ArrayRef> {
        let values: ArrayRef = match keys {
            NewKeys::Drawn(values) => values,
            NewKeys::After(_) if self.schema.tables[place.0].columns[place.1].is_uuid() => {
                Arc::new(StringViewArray::from_iter_values((0..count).map(|_| uuid::Uuid::new_v4().to_string())))
            }
            NewKeys::After(greatest) => {
                let full =
                    || Problem::new(format!("{} has no room for more generated keys", self.name(place))).refused();
                let last = greatest.checked_add_unsigned(count).ok_or_else(full)?;
                Arc::new(Int64Array::from_iter_values((greatest..last).map(|key| key + 1)))
            }
        };
        self.fitted(place, &values)
    }

    /// Values of either end of a link, in a form in which the two compare.
    fn keys<'a>(&self, link: &Link, values: impl Iterator<Item = &'a ArrayRef>) -> Result<Keys> {
        let comparable = |(values, (column, _)): (&ArrayRef, &(usize, usize))| {
            let kind = &self.schema.tables[link.base].columns[*column].kind;
            cast(values, if kind.is_integer() { &DataType::Int64 } else { kind })
        };
        Keys::of(&values.zip(&link.pairs).map(comparable).collect::<Result<Vec<_>, _>>()?)
    }

    /// Reads rows as [`Source::read`] does, with the new values of the decoded columns.
    pub(super) fn read(
        &self,
        source: &dyn Source,
        table: usize,
        (passed, wanted): (&[usize], &[usize]),
        rows: &RowSet,
        take: &mut dyn FnMut(Run) -> Result<()>,
    ) -> Result<()> {
        let width = self.schema.tables[table].columns.len();
        let mut inputs = BTreeSet::from_iter(wanted.iter().copied());
        for change in wanted.iter().filter_map(|column| self.changes.get(&(table, *column))) {
            inputs.extend(change.follows.iter().flat_map(|(link, _)| link.pairs.iter().map(|pair| pair.1)));
            if let Own::Computed(rule) = &change.own {
                inputs.extend(rule.columns().iter().filter(|column| **column < width));
            }
        }
        let (inputs, mut first) = (Vec::from_iter(inputs), 0);
        source.read(table, Columns { passed, decoded: &inputs }, rows, &mut |mut run| {
            let mut row = vec![new_null_array(&DataType::Null, run.len); width];
            inputs.iter().zip(run.columns.drain(..)).for_each(|(column, values)| row[*column] = values);
            row.push(Arc::new(Int64Array::from_iter_values((first..first + run.len).map(|at| at as i64 + 1))));
            run.columns =
                wanted.iter().map(|column| self.values((table, *column), &row, first)).collect::<Result<_>>()?;
            first += run.len;
            take(run)
        })
    }

    /// A column's new values for a run that starts at the table's `first` selected row.
    fn values(&self, place: Place, row: &[ArrayRef], first: usize) -> Result<ArrayRef> {
        let old = &row[place.1];
        let Some(Change { own, follows }) = self.changes.get(&place) else { return Ok(old.clone()) };
        if let Some(settled) = self.settled.get(&place) {
            return Ok(settled.slice(first, old.len()));
        }
        let mut values = match own {
            Own::Masked(masking) => self.fitted(place, &masking.apply(self.key.as_ref(), old)?)?,
            Own::Computed(rule) => {
                let computed = rule.evaluate(row, old.len());
                if let Some(error) = computed.errors.first() {
                    return Err(self.failure(place, &error.message));
                }
                self.fitted(place, &computed.values)?
            }
            Own::Unchanged | Own::Renewed | Own::Omitted => old.clone(),
        };
        // The first link has the last word.
        for (link, followed) in follows.iter().rev() {
            let keys = self.keys(link, link.pairs.iter().map(|pair| &row[pair.1]))?;
            let bases = self.indexes[&(link.base, base_columns(link))].find(&keys);
            let met = UInt32Array::from_iter(bases.iter().map(|base| (*base != ABSENT).then_some(*base)));
            let theirs = arrow::compute::take(&self.settled[&(link.base, *followed)], &met, None)?;
            let picks: Vec<_> = bases.iter().enumerate().map(|(at, base)| (usize::from(*base != ABSENT), at)).collect();
            values = interleave(&[&values, &self.fitted(place, &theirs)?], &picks)?;
        }
        Ok(values)
    }

    /// Values in a column's own type.
    fn fitted(&self, place: Place, values: &dyn Array) -> Result<ArrayRef> {
        let kind = &self.schema.tables[place.0].columns[place.1].kind;
        cast_exactly(values, kind).map_err(|error| self.failure(place, &error.to_string()))
    }

    fn failure(&self, place: Place, reason: &str) -> crate::Error {
        let reason = if self.has_secrets { "its expression fails, or a value does not fit its type" } else { reason };
        Problem::new(format!("{} cannot be modified: {reason}", self.name(place))).refused()
    }

    fn name(&self, (table, column): Place) -> String {
        let table = &self.schema.tables[table];
        format!("`{}.{}`", table.name, table.columns[column].name)
    }
}

fn base_columns(link: &Link) -> Vec<usize> {
    link.pairs.iter().map(|pair| pair.0).collect()
}
