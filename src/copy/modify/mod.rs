//! `modify`: the values that the target gets in place of the source's, and how they follow keys to other tables.
//!
//! A mask depends on the value alone, so a column that refers to a masked one is simply masked alike. Any other change
//! is worked out first for all of its table's selected rows, and the columns that follow it look their values up.

mod masking;
mod resolve;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, StringViewArray, UInt32Array, new_empty_array, new_null_array,
};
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

/// A link, and for each row of a run the key of its base row, as that spells it.
type Spelled<'a> = (&'a Link, Vec<ArrayRef>);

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
        let changes = wanted.iter().filter_map(|column| self.changes.get(&(table, *column)));
        let links = changes.flat_map(|change| &change.follows).map(|(link, _)| link);
        let base_keys: Vec<_> = links.filter(|link| link.has_spellings(&self.schema)).collect();
        source.read(table, Columns { passed, decoded: &inputs, base_keys: &base_keys }, rows, &mut |mut run| {
            let (mut row, mut columns) =
                (vec![new_null_array(&DataType::Null, run.len); width], run.columns.into_iter());
            inputs.iter().zip(&mut columns).for_each(|(column, values)| row[*column] = values);
            row.push(Arc::new(Int64Array::from_iter_values((first..first + run.len).map(|at| at as i64 + 1))));
            let spelled: Vec<_> =
                base_keys.iter().map(|link| (*link, Vec::from_iter(columns.by_ref().take(link.pairs.len())))).collect();
            let values = |column: &usize| self.values((table, *column), (&row, &spelled), first);
            run.columns = wanted.iter().map(values).collect::<Result<_>>()?;
            first += run.len;
            take(run)
        })
    }

    /// A column's new values for a run that starts at the table's `first` selected row.
    fn values(&self, place: Place, (row, spelled): (&[ArrayRef], &[Spelled<'_>]), first: usize) -> Result<ArrayRef> {
        let old = &row[place.1];
        let Some(Change { own, follows }) = self.changes.get(&place) else { return Ok(old.clone()) };
        if let Some(settled) = self.settled.get(&place) {
            return Ok(settled.slice(first, old.len()));
        }
        let mut values = match own {
            Own::Masked(masking) => self.fitted(place, &masking.apply(self.key.as_ref(), old)?)?,
            Own::Computed(rule) => {
                let table = &self.schema.tables[place.0];
                let failed = |reason: String| self.failure(place, "its expression fails on a row", &reason);
                let values = self.fitted(place, &table.evaluate(rule, row, old.len()).map_err(failed)?)?;
                if table.columns[place.1].is_number_as_text() { without_trailing_zeros(&values) } else { values }
            }
            Own::Unchanged | Own::Renewed | Own::Omitted => old.clone(),
        };
        // The first link has the last word.
        for (link, followed) in follows.iter().rev() {
            let keys = match spelled.iter().find(|(own, _)| *own == link) {
                Some((_, keys)) => self.keys(link, keys.iter())?,
                None => self.keys(link, link.pairs.iter().map(|pair| &row[pair.1]))?,
            };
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
        let unfit = format!("a new value, its own or its parent's, does not fit {kind}");
        cast_exactly(values, kind).map_err(|error| self.failure(place, &unfit, &error.to_string()))
    }

    fn failure(&self, place: Place, reason: &str, details: &str) -> crate::Error {
        let details = if self.has_secrets { String::new() } else { format!(": {details}") };
        Problem::new(format!("{} cannot be modified: {reason}{details}", self.name(place))).refused()
    }

    /// An error of the source without the values that it may quote, if the step has secrets.
    pub(super) fn discreet(&self, error: crate::Error) -> crate::Error {
        if !self.has_secrets || matches!(error, crate::Error::Io { .. }) || crate::interrupt::is_requested() {
            return error;
        }
        let message = error.to_string();
        let start = message.split([':', '"']).next().unwrap_or_default().trim_end();
        Problem::new(format!("the selection fails: {start}"))
            .hint("the rest may quote a value, and this step masks")
            .refused()
    }

    fn name(&self, (table, column): Place) -> String {
        let table = &self.schema.tables[table];
        format!("`{}.{}`", table.name, table.columns[column].name)
    }
}

fn base_columns(link: &Link) -> Vec<usize> {
    link.pairs.iter().map(|pair| pair.0).collect()
}

/// Numbers as text, without the zeros that a decimal's scale adds.
fn without_trailing_zeros(numbers: &ArrayRef) -> ArrayRef {
    fn trimmed(number: &str) -> &str {
        let has_fraction = number.contains('.') && !number.contains(['e', 'E']);
        if has_fraction { number.trim_end_matches('0').trim_end_matches('.') } else { number }
    }
    Arc::new(numbers.as_string_view().iter().map(|number| number.map(trimmed)).collect::<StringViewArray>())
}
