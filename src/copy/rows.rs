//! Sets of rows, by their places in a table.

use std::collections::BTreeMap;

/// A bit for each row, in words of 64 that exist only where there is one. Neighbours share a word, so a selected row
/// takes a few bytes, and the others none.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct RowSet(BTreeMap<u64, u64>);

impl RowSet {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn len(&self) -> u64 {
        self.0.values().map(|bits| u64::from(bits.count_ones())).sum()
    }

    pub(super) fn contains(&self, row: u64) -> bool {
        self.word(row / 64) >> (row % 64) & 1 == 1
    }

    fn word(&self, at: u64) -> u64 {
        self.0.get(&at).copied().unwrap_or(0)
    }

    pub(super) fn insert(&mut self, row: u64) {
        *self.0.entry(row / 64).or_default() |= 1 << (row % 64);
    }

    /// The rows in ascending order.
    pub(super) fn iter(&self) -> impl Iterator<Item = u64> {
        self.from(0)
    }

    /// The rows from `first` on, in ascending order.
    pub(super) fn from(&self, first: u64) -> impl Iterator<Item = u64> {
        let rows = self.0.range(first / 64..).flat_map(|(at, bits)| {
            let rest = std::iter::successors(Some(*bits), |bits| Some(bits & (bits - 1)).filter(|bits| *bits != 0));
            rest.map(move |bits| at * 64 + u64::from(bits.trailing_zeros()))
        });
        rows.skip_while(move |row| *row < first)
    }

    pub(super) fn add(&mut self, other: &Self) {
        if self.is_empty() {
            return self.clone_from(other);
        }
        other.0.iter().for_each(|(at, bits)| *self.0.entry(*at).or_default() |= bits);
    }

    /// Takes time by its own size, not the other's.
    pub(super) fn without(&self, other: &Self) -> Self {
        if other.is_empty() { self.clone() } else { self.masked(|at| !other.word(at)) }
    }

    /// Takes time by its own size, not the other's.
    pub(super) fn within(&self, other: &Self) -> Self {
        if other.is_empty() { Self::default() } else { self.masked(|at| other.word(at)) }
    }

    fn masked(&self, mask: impl Fn(u64) -> u64) -> Self {
        Self(self.0.iter().map(|(at, bits)| (*at, bits & mask(*at))).filter(|(_, bits)| *bits != 0).collect())
    }
}

impl FromIterator<u64> for RowSet {
    fn from_iter<I: IntoIterator<Item = u64>>(rows: I) -> Self {
        let mut set = Self::default();
        rows.into_iter().for_each(|row| set.insert(row));
        set
    }
}

impl FromIterator<Self> for RowSet {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        let union = |mut all: Self, set: Self| {
            all.add(&set);
            all
        };
        sets.into_iter().reduce(union).unwrap_or_default()
    }
}
