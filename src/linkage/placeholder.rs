//! Finding the values that stand for "unknown", such as a default birth date, so that they count as empty.

use hashbrown::HashSet;
use rayon::prelude::*;

use super::column::{Column, EMPTY};
use super::keys::mix;

/// A placeholder is in at least this share of the records that have a value, and in this many.
const LEAST_SHARE: f64 = 0.02;
const LEAST_RECORDS: u32 = 10;
/// It is this many times commoner than the column's next value that is not one.
const LEAST_LEAD: u32 = 8;
/// And the rest of the column is so varied that its commonest value has at most this share.
const MOST_OF_THE_REST: f64 = 0.02;
/// More such values than this are a column's usual ones.
const MOST_PLACEHOLDERS: usize = 3;
/// How many of its records are read, to see that they are not all copies of one.
const LOOKED_AT: usize = 200;

/// A hash of all a record's values.
pub(super) fn row_hash(columns: &[Column], record: usize) -> u64 {
    columns.iter().fold(0, |row, column| mix(row, column.cells[record].into()))
}

pub(super) fn drop_placeholders(columns: &mut [Column]) {
    let found: Vec<Vec<u32>> = columns.par_iter().map(|column| placeholders(column, columns)).collect();
    for (column, found) in columns.iter_mut().zip(found).filter(|(_, found)| !found.is_empty()) {
        column.cells.iter_mut().filter(|cell| found.contains(cell)).for_each(|cell| *cell = EMPTY);
        found.iter().for_each(|number| column.values[*number as usize].count = 0);
    }
}

fn placeholders(column: &Column, columns: &[Column]) -> Vec<u32> {
    let filled: u32 = column.values.iter().map(|value| value.count).sum();
    let least = LEAST_RECORDS.max((LEAST_SHARE * f64::from(filled)) as u32);
    let count = |number: &u32| column.values[*number as usize].count;
    let numbers = || 0..column.values.len() as u32;
    let mut common: Vec<u32> = numbers().filter(|number| count(number) >= least).collect();
    let next = numbers().map(|number| count(&number)).filter(|count| *count < least).max().unwrap_or(0);
    let rest = filled - common.iter().map(count).sum::<u32>();
    let is_varied =
        next > 0 && f64::from(next.saturating_sub(3)) <= MOST_OF_THE_REST * f64::from(rest) && rest >= LEAST_RECORDS;
    if !is_varied || common.iter().any(|number| count(number) < LEAST_LEAD * next) || common.len() > MOST_PLACEHOLDERS {
        return Vec::new();
    }
    common.retain(|number| {
        let holders = || column.cells.iter().enumerate().filter(|(_, cell)| *cell == number).take(LOOKED_AT);
        let rows: HashSet<u64> = holders().map(|(record, _)| row_hash(columns, record)).collect();
        2 * rows.len() > holders().count()
    });
    common
}
