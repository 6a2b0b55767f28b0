//! What a database would enforce, and Parquet does not: that rows are told apart, and that keys hold.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use foldhash::{HashMap, HashSet};

use crate::copy::environment::ambiguous_rows;
use crate::error::Result;
use crate::exec::keys::Keys;
use crate::lake::{DataFile, FileReader, Rows};
use crate::model::Fill;
use crate::storage::Store;

/// Some of a table's files.
#[derive(Clone, Copy)]
pub(super) struct Files<'a> {
    pub store: &'a Store,
    pub fields: &'a SchemaRef,
    pub files: &'a [DataFile],
}

impl Files<'_> {
    pub(super) fn visit(self, columns: &[usize], mut visit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let columns = self.fields.project(columns)?.into();
        let read = |file| FileReader::open(self.store, file)?.read(&columns)?.try_for_each(|batch| visit(batch?));
        self.files.iter().try_for_each(read)
    }

    /// Shows the digest of each key that has no null, with its columns in the types of `like`.
    fn keys(self, columns: &[usize], like: &SchemaRef, mut visit: impl FnMut(u128)) -> Result<()> {
        self.visit(columns, |batch| {
            let columns =
                batch.columns().iter().zip(like.fields()).map(|(values, like)| cast(values, like.data_type()));
            let keys = Keys::of(&columns.collect::<Result<Vec<_>, _>>()?)?;
            (0..keys.len()).filter(|row| !keys.is_null(*row)).for_each(|row| visit(keys.digest(row)));
            Ok(())
        })
    }

    /// Whether a key of these files comes twice, or is in the `others` too.
    pub(super) fn repeat(self, key: &[usize], others: Self) -> Result<bool> {
        let (like, mut seen, mut repeats) = (self.fields.project(key)?.into(), HashSet::default(), false);
        self.keys(key, &like, |key| repeats |= !seen.insert(key))?;
        if !seen.is_empty() {
            others.keys(key, &like, |key| repeats |= seen.contains(&key))?;
        }
        Ok(repeats)
    }

    /// Whether a row of these files refers to a key that the parent lacks.
    pub(super) fn dangle(self, columns: &[usize], parent: Self, key: &[usize]) -> Result<bool> {
        let (like, mut wanted) = (parent.fields.project(key)?.into(), HashSet::default());
        self.keys(columns, &like, |key| _ = wanted.insert(key))?;
        if !wanted.is_empty() {
            parent.keys(key, &like, |key| _ = wanted.remove(&key))?;
        }
        Ok(!wanted.is_empty())
    }
}

/// The fill pairs rows one to one by their identifiers. Where those may repeat, as nulls and whole rows may, this
/// first takes out the incoming rows that the table has already.
pub(super) struct Sieve<'a> {
    table: &'a str,
    mode: Fill,
    /// The identifier's columns, and all that are compared.
    columns: [&'a [usize]; 2],
    /// For each identifier in the table: how many rows have it there and so far in the shipment, and whether one of
    /// the latter is an update.
    held: HashMap<u128, (u32, bool)>,
    rows: HashSet<u128>,
}

impl<'a> Sieve<'a> {
    pub(super) fn of(table: &'a str, mode: Fill, columns: [&'a [usize]; 2], stored: Files<'_>) -> Result<Self> {
        let mut sieve = Self { table, mode, columns, held: HashMap::default(), rows: HashSet::default() };
        stored.visit(columns[0], |batch| {
            digests(batch.columns()).map(|keys| keys.for_each(|key| sieve.held.entry(key).or_default().0 += 1))
        })?;
        if mode != Fill::Insert {
            stored.visit(columns[1], |batch| digests(batch.columns()).map(|rows| sieve.rows.extend(rows)))?;
        }
        Ok(sieve)
    }

    /// The rows of a run that go on to the fill.
    pub(super) fn pass(&mut self, run: &[ArrayRef], counts: &mut Rows) -> Result<Vec<u32>> {
        let of = |columns: &[usize]| digests(&Vec::from_iter(columns.iter().map(|at| run[*at].clone())));
        let rows: Vec<_> = if self.mode == Fill::Insert { Vec::new() } else { of(self.columns[1])?.collect() };
        let mut passed = Vec::new();
        for (row, key) in of(self.columns[0])?.enumerate() {
            match self.held.get_mut(&key) {
                None => passed.push(row as u32),
                Some(_) if self.mode == Fill::Insert => {}
                Some((count, is_updated)) => {
                    let is_held = self.rows.contains(&rows[row]);
                    (*count, *is_updated) = (*count + 1, *is_updated || !is_held);
                    if *count > 2 && *is_updated {
                        return Err(ambiguous_rows(self.table).refused());
                    }
                    counts.unchanged += u64::from(is_held);
                    passed.extend((!is_held).then_some(row as u32));
                }
            }
        }
        Ok(passed)
    }
}

fn digests(columns: &[ArrayRef]) -> Result<impl Iterator<Item = u128> + use<>> {
    let keys = Keys::with_nulls(columns)?;
    Ok((0..keys.len()).map(move |row| keys.digest(row)))
}
