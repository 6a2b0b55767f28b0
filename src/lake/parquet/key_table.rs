//! A hash table from a dictionary's entries to their keys, made for looking up many at once.
//!
//! A large dictionary lives outside the cache, and an ordinary lookup waits for each miss in turn. [`KeyTable::guess`]
//! has no branch, so a loop of guesses keeps dozens of misses in flight. The caller checks each guess against its
//! entries afterwards, and turns to [`KeyTable::find_or_add`] for the few that are wrong.

use crate::vector::prefetch;

/// A slot holds a key in its low bits, and the top of the entry's hash in the rest.
const KEY_BITS: u32 = 22;
const KEY_MASK: u32 = (1 << KEY_BITS) - 1;
const EMPTY: u32 = u32::MAX;

/// The slots that a guess looks at.
const WINDOW: usize = 4;

/// Values are looked up this many at a time: enough to overlap their cache misses, few enough to stay in cache.
pub(super) const BATCH: usize = 128;

/// Dictionaries are given up beyond this, which leaves room for the keys of the page that passes it.
pub(super) const MOST_ENTRIES: usize = 1 << (KEY_BITS - 2);

/// Open addressing with linear probing, at most half full.
#[derive(Default)]
pub(super) struct KeyTable {
    /// A power of two, and a window more so that no window wraps.
    slots: Vec<u32>,
    mask: usize,
    /// By key, so that growing need not read the entries.
    hashes: Vec<u32>,
}

impl KeyTable {
    pub(super) fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    pub(super) fn memory(&self) -> usize {
        (self.slots.len() + self.hashes.capacity()) * size_of::<u32>()
    }

    /// Starts to load what a guess at `hash` will read.
    #[inline]
    pub(super) fn prefetch(&self, hash: u32) {
        prefetch(&self.slots, hash as usize & self.mask);
    }

    /// Most likely the key of the entry with `hash`, if there is one. Otherwise any number.
    #[inline]
    pub(super) fn guess(&self, hash: u32) -> u32 {
        let home = hash as usize & self.mask;
        let window = self.slots.get(home..home + WINDOW).unwrap_or_default();
        // Only where the hashes agree do the high bits cancel.
        window.iter().fold(EMPTY, |best, slot| best.min(slot ^ (hash & !KEY_MASK)))
    }

    /// The key of the entry with `hash` that `is_match` accepts, or else a new key: the number of entries so far.
    pub(super) fn find_or_add(&mut self, hash: u32, is_match: impl Fn(u32) -> bool) -> u32 {
        if self.hashes.len() * 2 >= self.mask {
            self.grow();
        }
        let position = self.probe(hash, |slot| (slot ^ hash) & !KEY_MASK == 0 && is_match(slot & KEY_MASK));
        if self.slots[position] == EMPTY {
            self.slots[position] = hash & !KEY_MASK | self.hashes.len() as u32;
            self.hashes.push(hash);
        }
        self.slots[position] & KEY_MASK
    }

    /// The first slot from the home of `hash` that is empty or that `accepts`.
    #[inline]
    fn probe(&self, hash: u32, accepts: impl Fn(u32) -> bool) -> usize {
        let mut position = hash as usize & self.mask;
        while self.slots[position] != EMPTY && !accepts(self.slots[position]) {
            position = if position + 1 == self.slots.len() { 0 } else { position + 1 };
        }
        position
    }

    #[cold]
    fn grow(&mut self) {
        // A small table can afford to be sparse, and is rebuilt less often.
        let factor = if self.mask < 1 << 16 { 4 } else { 2 };
        self.mask = ((self.mask + 1) * factor).max(32) - 1;
        self.slots = vec![EMPTY; self.mask + WINDOW];
        for (&hash, key) in self.hashes.iter().zip(0..) {
            let position = self.probe(hash, |_| false);
            self.slots[position] = hash & !KEY_MASK | key;
        }
    }
}
