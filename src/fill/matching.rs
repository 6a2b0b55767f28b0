//! Finding which incoming rows a table already has, and which of those would change it.

use parquet::arrow::arrow_reader::RowSelection;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;

use super::Target;
use super::files::{Marks, Position, RowGroup, columns, row_groups};
use crate::error::Result;
use crate::exec::keys::{Keys, Slice};
use crate::lake::{DataFile, lineage_fields};

/// An incoming row takes about this much to remember, at the peak.
const ROW_BYTES: u64 = 160;

pub(super) struct Matches {
    /// Incoming rows whose identifier is in the table.
    pub matched: Marks,
    /// Those of them with other values than the table's.
    pub changing: Marks,
    /// The table's rows that these replace.
    pub outdated: Marks,
}

/// The least and greatest value of a column, as Parquet stores them.
#[derive(PartialEq, PartialOrd)]
enum Bound {
    Integer(i64),
    Text(Vec<u8>),
}

impl Target<'_> {
    /// Unless `compare`, no row counts as changing.
    pub(super) fn match_rows(&self, existing: &[DataFile], incoming: &[DataFile], compare: bool) -> Result<Matches> {
        let store = self.staging.store();
        let mut found = Matches {
            matched: Marks::none(incoming),
            changing: Marks::none(incoming),
            outdated: Marks::none(existing),
        };
        let ranges = row_groups(store, incoming, |group| Ok(self.key_range(group.metadata)))?;
        let may_match = |group: &RowGroupMetaData| {
            let Some((least, greatest)) = self.key_range(group) else { return true };
            ranges.iter().any(|range| range.as_ref().is_none_or(|(low, high)| *low <= greatest && least <= *high))
        };
        let rows: u64 = incoming.iter().map(|file| file.rows).sum();
        for slice in Slice::enough_for(rows * ROW_BYTES, self.memory) {
            let arrivals = row_groups(store, incoming, |group| {
                self.digests(&group, compare, |keys, row| slice.holds(keys.hash(row)))
            })?;
            let arrivals: foldhash::HashMap<u128, (Position, u128)> =
                arrivals.into_iter().flatten().map(|(key, position, values)| (key, (position, values))).collect();
            let met = row_groups(store, existing, |group| {
                let has_arrived = |keys: &Keys, row| arrivals.contains_key(&keys.digest(row));
                if may_match(group.metadata) { self.digests(&group, compare, has_arrived) } else { Ok(Vec::new()) }
            })?;
            for (key, old, old_values) in met.into_iter().flatten() {
                let (new, new_values) = arrivals[&key];
                found.matched.mark(new);
                if old_values != new_values {
                    found.changing.mark(new);
                    found.outdated.mark(old);
                }
            }
        }
        Ok(found)
    }

    /// For the chosen rows: the identifier's digest, the position, and if asked the digest of all but the lineage.
    fn digests(
        &self,
        group: &RowGroup<'_>,
        of_values: bool,
        is_chosen: impl Fn(&Keys, usize) -> bool,
    ) -> Result<Vec<(u128, Position, u128)>> {
        let (mut chosen, mut rows, mut first) = (Vec::new(), Vec::new(), 0);
        for batch in group.reader.clone().read(&self.identifier.columns)? {
            let keys = self.identifier.keys(batch?.columns())?;
            for row in (0..keys.len()).filter(|row| is_chosen(&keys, *row)) {
                chosen.push((keys.digest(row), group.position(first + row), 0));
                rows.push(first + row);
            }
            first += keys.len();
        }
        if of_values && !rows.is_empty() {
            let (names, lineage) = (self.schema.fields().iter().map(|field| field.name()), lineage_fields());
            let values = columns(self.schema, names.filter(|name| lineage.iter().all(|field| field.name() != *name)))?;
            let selection = RowSelection::from_consecutive_ranges(rows.iter().map(|row| *row..row + 1), first);
            let mut chosen = chosen.iter_mut();
            for batch in group.reader.clone().rows(selection).read(&values)? {
                let values = Keys::with_nulls(batch?.columns())?;
                (0..values.len()).zip(&mut chosen).for_each(|(row, (.., digest))| *digest = values.digest(row));
            }
        }
        Ok(chosen)
    }

    /// The range of a key's first column in a row group, if its statistics tell.
    fn key_range(&self, group: &RowGroupMetaData) -> Option<(Bound, Bound)> {
        let name = self.identifier.columns.fields().first().filter(|_| self.identifier.is_key)?.name();
        match group.columns().iter().find(|chunk| chunk.column_descr().name() == name)?.statistics()? {
            Statistics::Int32(range) => {
                Some((Bound::Integer((*range.min_opt()?).into()), Bound::Integer((*range.max_opt()?).into())))
            }
            Statistics::Int64(range) => Some((Bound::Integer(*range.min_opt()?), Bound::Integer(*range.max_opt()?))),
            Statistics::ByteArray(range) => {
                Some((Bound::Text(range.min_bytes_opt()?.into()), Bound::Text(range.max_bytes_opt()?.into())))
            }
            _ => None,
        }
    }
}
