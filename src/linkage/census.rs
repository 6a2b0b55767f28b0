//! How common each value is among all the records, kept so that a few can be weighed later without reading the rest.

use hashbrown::HashMap;

use super::column::{Column, EMPTY};
use super::keys::mix;
use super::vocabulary::Vocabulary;
use super::{Matcher, Records};

/// Up to this many records make no difference to a weight, so such values are left out.
const RARE: u32 = 2;

fn value_key(column: usize, hash: u64) -> u64 {
    mix(2 * column as u64, hash)
}

fn run_key(column: usize, run: usize) -> u64 {
    mix(2 * column as u64 + 1, run as u64)
}

impl Records {
    /// Counts by a hash of what they count. That of a placeholder is 0.
    pub(crate) fn census(&self, matcher: &Matcher) -> Vec<(u64, u32)> {
        let mut census = Vec::new();
        for (number, column) in self.columns.iter().enumerate() {
            let values = column.values.iter().filter(|value| !(1..=RARE).contains(&value.count));
            census.extend(values.map(|value| (value_key(number, value.hash), value.count)));
        }
        for column in matcher.texts() {
            let runs = self.columns[column].vocabulary().run_counts().enumerate().filter(|(_, count)| *count > 0);
            census.extend(runs.map(|(run, count)| (run_key(column, run), count)));
        }
        census
    }

    /// Some of the records of which a census was taken. They compare as they would among all.
    pub(crate) fn within(census: &HashMap<u64, u32>, mut columns: Vec<Column>, sources: Vec<u16>) -> Self {
        for (number, column) in columns.iter_mut().enumerate() {
            let Column { cells, values, .. } = column;
            values.iter_mut().for_each(|own| own.count = *census.get(&value_key(number, own.hash)).unwrap_or(&RARE));
            let is_placeholder = |cell: &&mut u32| values.get(**cell as usize).is_some_and(|value| value.count == 0);
            cells.iter_mut().filter(is_placeholder).for_each(|cell| *cell = EMPTY);
            column.vocabulary = Vocabulary::of_runs(|run| *census.get(&run_key(number, run)).unwrap_or(&0)).into();
        }
        Self { columns, is_spare: vec![false; sources.len()], sources }
    }
}
