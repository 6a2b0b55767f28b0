//! Finding the row that has a key.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::compute::{max, min};
use rayon::prelude::*;

use super::{Form, Keys};
use crate::text;

/// The row of a key that an index lacks.
pub(crate) const ABSENT: u32 = u32::MAX;
const EMPTY: u64 = u64::MAX;
/// Rows are hashed and their slots loaded this many at a time, so that the cache misses overlap.
const GROUP: usize = 64;

/// A map from some keys to their rows.
#[derive(Debug)]
pub(crate) struct KeyIndex {
    keys: Keys,
    table: Table,
}

#[derive(Debug)]
enum Table {
    /// For integers that lie close together: the least, and a row for each from there.
    Dense(i64, Vec<u32>),
    /// Open addressing. A slot has the high half of a hash above a row.
    Hashed(Vec<u64>),
}

impl KeyIndex {
    /// Indexes the keys that are not null. Also returns the first row whose key is not its alone, if there is one.
    pub(crate) fn of(keys: Keys) -> (Self, Option<usize>) {
        let (table, repeated) = dense(&keys).unwrap_or_else(|| hashed(&keys));
        (Self { keys, table }, repeated)
    }

    /// The row that has each key: [`ABSENT`] if the key is null or unknown.
    pub(crate) fn find(&self, keys: &Keys) -> Vec<u32> {
        let mut rows: Vec<u32> = match (&keys.form, &self.table) {
            (Form::Integers(keys), Table::Dense(least, rows)) => {
                let row = |key: &i64| rows.get(key.wrapping_sub(*least) as usize).copied().unwrap_or(ABSENT);
                keys.values().iter().map(row).collect()
            }
            (_, Table::Dense(..)) => vec![ABSENT; keys.len],
            (Form::Text(texts), Table::Hashed(slots)) if texts.values().len() < keys.len => {
                let values = text::identity(text::values(texts).clone());
                let rows = self.probe(slots, &Keys { len: values.keys().len(), form: Form::Text(values), nulls: None });
                texts.keys().values().iter().map(|key| rows.get(*key as usize).copied().unwrap_or(ABSENT)).collect()
            }
            (_, Table::Hashed(slots)) => self.probe(slots, keys),
        };
        if let Some(nulls) = &keys.nulls {
            (!nulls.inner()).set_indices().for_each(|row| rows[row] = ABSENT);
        }
        rows
    }

    fn probe(&self, slots: &[u64], keys: &Keys) -> Vec<u32> {
        // The rows in the run of slots from a hash's own, as far as their half of the hash agrees.
        let candidates = |hash: u64| {
            let run =
                (hash as u32 as usize..).map(|at| slots[at & (slots.len() - 1)]).take_while(|slot| *slot != EMPTY);
            run.filter(move |slot| slot >> 32 == hash >> 32).map(|slot| slot as u32)
        };
        let mut rows = Vec::with_capacity(keys.len);
        for first in (0..keys.len).step_by(GROUP) {
            let hashes = hash_group(keys, first, |hash| slots[hash as usize & (slots.len() - 1)]);
            rows.extend(hashes.iter().map(|hash| candidates(*hash).next().unwrap_or(ABSENT)));
            let guesses = rows[first..].iter().filter(|row| **row != ABSENT);
            std::hint::black_box(guesses.fold(0, |sum, row| sum ^ self.keys.key(*row as usize).first_byte()));
            for (row, hash) in (first..).zip(hashes) {
                let is_it = |found: &u32| self.keys.key(*found as usize) == keys.key(row);
                if rows[row] != ABSENT && !is_it(&rows[row]) {
                    rows[row] = candidates(hash).find(is_it).unwrap_or(ABSENT);
                }
            }
        }
        rows
    }
}

/// The hashes of a group of rows, with the slot of each brought into the cache by `load`.
fn hash_group(keys: &Keys, first: usize, load: impl Fn(u64) -> u64) -> Vec<u64> {
    let hashes: Vec<u64> = (first..keys.len.min(first + GROUP)).map(|row| keys.hash(row)).collect();
    std::hint::black_box(hashes.iter().fold(0, |sum, hash| sum ^ load(*hash)));
    hashes
}

fn dense(keys: &Keys) -> Option<(Table, Option<usize>)> {
    let Form::Integers(values) = &keys.form else { return None };
    let (least, greatest) = (min(values)?, max(values)?);
    let span = Some(greatest.abs_diff(least)).filter(|span| *span < 4 * keys.len as u64 + 1024)?;
    let (mut rows, mut repeated) = (vec![ABSENT; span as usize + 1], ABSENT);
    for (row, key) in (0..).zip(values).filter_map(|(row, key)| Some((row, key?))) {
        repeated = repeated.min(std::mem::replace(&mut rows[key.abs_diff(least) as usize], row));
    }
    Some((Table::Dense(least, rows), (repeated != ABSENT).then_some(repeated as usize)))
}

fn hashed(keys: &Keys) -> (Table, Option<usize>) {
    let size = (keys.len + keys.len / 2 + 1).next_power_of_two();
    let slots: Vec<AtomicU64> = (0..size).map(|_| AtomicU64::new(EMPTY)).collect();
    let slot = |at: usize| &slots[at & (size - 1)];
    // Returns the lesser of the two rows, if the key is there already.
    let insert = |(row, hash): (usize, u64)| {
        let taken = (hash as u32 as usize..)
            .map_while(|at| slot(at).compare_exchange(EMPTY, hash >> 32 << 32 | row as u64, Relaxed, Relaxed).err());
        let mut rivals = taken.filter(|other| other >> 32 == hash >> 32).map(|other| other as u32 as usize);
        rivals.find(|other| keys.key(*other) == keys.key(row)).map(|other| other.min(row))
    };
    let insert_group = |first: usize| {
        let hashes = hash_group(keys, first, |hash| slot(hash as usize).load(Relaxed));
        (first..).zip(hashes).filter(|(row, _)| !keys.is_null(*row)).filter_map(insert).min()
    };
    let repeated = (0..keys.len).into_par_iter().step_by(GROUP).with_min_len(256).filter_map(insert_group).min();
    (Table::Hashed(slots.into_iter().map(AtomicU64::into_inner).collect()), repeated)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringViewArray};
    use rand::prelude::*;

    use super::*;

    #[test]
    fn every_form_of_key_is_found_as_a_search_finds_it() {
        let mut random = StdRng::seed_from_u64(1);
        for round in 0..200 {
            let (spread, distinct) = ([1, i64::MAX / 400][round % 2], random.random_range(1..400));
            let mut draw = |most: usize| -> Vec<Option<i64>> {
                let count = random.random_range(0..most);
                (0..count)
                    .map(|_| random.random_bool(0.9).then(|| random.random_range(-distinct..distinct) * spread))
                    .collect()
            };
            let (stored, sought) = (draw(150), draw(300));
            let keys = |values: &[Option<i64>]| {
                let numbers: ArrayRef = Arc::new(Int64Array::from(values.to_vec()));
                let texts: StringViewArray = values.iter().map(|value| value.map(|value| value.to_string())).collect();
                let interned = text::intern(&texts, 200).map(|(keys, values)| text::with_values(&keys, values));
                let texts: ArrayRef = Arc::new(interned.unwrap_or(text::identity(texts)));
                Keys::of(&[vec![numbers.clone()], vec![texts.clone()], vec![texts, numbers]][round % 3]).unwrap()
            };
            let (index, repeated) = KeyIndex::of(keys(&stored));
            assert_eq!(
                repeated,
                (0..stored.len()).find(|row| stored[*row].is_some() && stored[row + 1..].contains(&stored[*row]))
            );
            for (row, key) in index.find(&keys(&sought)).into_iter().zip(&sought) {
                assert_eq!(stored.get(row as usize), Some(key).filter(|key| key.is_some() && stored.contains(key)));
            }
        }
    }
}
