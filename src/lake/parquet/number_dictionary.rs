//! Gives each distinct number of a column chunk a key, in order of first appearance.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use super::key_table::{BATCH, KeyTable};
use super::statistics::Bounds;
use crate::vector::prefetch;

const ABSENT: u32 = u32::MAX;

/// A wider table would fall out of cache, and lose to hashing.
const WIDEST_DIRECT_SPAN: usize = 1 << 16;

#[derive(Default)]
pub(super) struct NumberDictionary {
    values: Vec<i64>,
    /// The key of `base + index`. In use until the values first lie too far apart, when `hashed` takes over.
    direct: Vec<u32>,
    base: i64,
    hashed: KeyTable,
    hasher: RandomState,
}

impl NumberDictionary {
    /// An entry in `values` and in a hash table that has just grown.
    pub(super) const BYTES_PER_ENTRY: usize = 32;

    pub(super) fn values(&self) -> &[i64] {
        &self.values
    }

    pub(super) fn memory(&self) -> usize {
        self.values.capacity() * size_of::<i64>() + self.direct.len() * size_of::<u32>() + self.hashed.memory()
    }

    /// Appends the key of each of `numbers`. `bounds`, if known, hold them and all earlier ones.
    pub(super) fn intern(&mut self, numbers: &[i64], bounds: Option<Bounds<i64>>, keys: &mut Vec<u32>) {
        let start = keys.len();
        keys.resize(start + numbers.len(), 0);
        let keys = &mut keys[start..];
        // Clearing a table must not cost more than the lookups that it speeds up.
        let widest = (numbers.len() * 16).min(WIDEST_DIRECT_SPAN).max(self.direct.len());
        match bounds {
            Some(bounds) if self.hashed.is_empty() && bounds.max.abs_diff(bounds.min) < widest as u64 => {
                self.cover(bounds);
                self.intern_directly(numbers, keys);
            }
            _ => self.intern_by_hash(numbers, keys),
        }
    }

    /// Keeps the first `entries` values, and frees the means to find them.
    pub(super) fn freeze(&mut self, entries: usize) {
        *self = Self { values: self.values[..entries].to_vec(), ..Self::default() };
    }

    fn cover(&mut self, Bounds { min, max }: Bounds<i64>) {
        if min >= self.base && max.abs_diff(self.base) < self.direct.len() as u64 {
            return;
        }
        let span = max.abs_diff(min) as usize + 1;
        let margin = span / 4;
        self.base = min.saturating_sub(margin as i64);
        self.direct.clear();
        self.direct.resize(span + 2 * margin, ABSENT);
        for (&value, key) in self.values.iter().zip(0..) {
            self.direct[value.wrapping_sub(self.base) as usize] = key;
        }
    }

    fn intern_directly(&mut self, numbers: &[i64], keys: &mut [u32]) {
        let (table, base) = (self.direct.as_mut_slice(), self.base);
        for (key, &number) in keys.iter_mut().zip(numbers) {
            let slot = &mut table[number.wrapping_sub(base) as usize];
            if *slot == ABSENT {
                *slot = add(&mut self.values, number);
            }
            *key = *slot;
        }
    }

    fn intern_by_hash(&mut self, numbers: &[i64], keys: &mut [u32]) {
        let hash = |number: i64| self.hasher.hash_one(number) as u32;
        if self.hashed.is_empty() {
            self.direct = Vec::new();
            for &value in &self.values {
                self.hashed.find_or_add(hash(value), |_| false);
            }
        }
        for (keys, numbers) in keys.chunks_mut(BATCH).zip(numbers.chunks(BATCH)) {
            for (key, &number) in keys.iter_mut().zip(numbers) {
                *key = hash(number);
                self.hashed.prefetch(*key);
            }
            for key in keys.iter_mut() {
                *key = self.hashed.guess(*key);
                prefetch(&self.values, *key as usize);
            }
            for (key, &number) in keys.iter_mut().zip(numbers) {
                if self.values.get(*key as usize) != Some(&number) {
                    *key = self.hashed.find_or_add(hash(number), |key| self.values[key as usize] == number);
                    if *key as usize == self.values.len() {
                        self.values.push(number);
                    }
                }
            }
        }
    }
}

#[cold]
fn add(values: &mut Vec<i64>, number: i64) -> u32 {
    values.push(number);
    values.len() as u32 - 1
}
