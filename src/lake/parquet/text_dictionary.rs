//! Gives each distinct text of a column chunk a key, in order of first appearance.

use std::hash::{BuildHasher, Hasher};

use arrow::array::{MAX_INLINE_VIEW_LEN, StringViewArray};
use foldhash::quality::RandomState;

use super::key_table::{BATCH, KeyTable, MOST_ENTRIES};
use crate::vector::prefetch;

pub(super) const LENGTH_PREFIX: usize = size_of::<u32>();
const VIEW: usize = size_of::<u128>();

/// The bytes of a view that an inline text of each length uses.
const VIEW_MASKS: [u128; MAX_INLINE_VIEW_LEN as usize + 1] = {
    let mut masks = [0; _];
    let mut length = 0;
    while length < masks.len() {
        masks[length] = u128::MAX >> (8 * (VIEW - LENGTH_PREFIX - length));
        length += 1;
    }
    masks
};

#[derive(Default)]
pub(super) struct TextDictionary {
    /// The entries as a dictionary page holds them, each after its length, which is also how an Arrow view holds a
    /// short text. Padding follows the last, so that any entry can be read as a view.
    plain: Vec<u8>,
    /// Where each entry starts in `plain`.
    starts: Vec<u32>,
    table: KeyTable,
    hasher: RandomState,
}

impl TextDictionary {
    /// What an entry takes besides its place in `plain`.
    const OVERHEAD_PER_ENTRY: usize = 24;

    pub(super) fn len(&self) -> usize {
        self.starts.len()
    }

    pub(super) fn memory(&self) -> usize {
        self.plain.capacity() + self.starts.capacity() * size_of::<u32>() + self.table.memory()
    }

    /// How many entries like those so far would fill `bytes`.
    pub(super) fn entries_within(&self, bytes: usize) -> usize {
        (bytes / (self.plain.len() / self.len().max(1) + Self::OVERHEAD_PER_ENTRY)).min(MOST_ENTRIES)
    }

    pub(super) fn text(&self, key: u32) -> &[u8] {
        text_at(&self.plain, self.starts[key as usize]).unwrap_or_default()
    }

    /// Appends the keys of the texts at `indexes`.
    pub(super) fn intern(&mut self, texts: &StringViewArray, indexes: &[u32], keys: &mut Vec<u32>) {
        let views: &[u128] = texts.views();
        let text_of = |index: u32| texts.value(index as usize).as_bytes();
        let (mut hashes, mut starts) = ([0; BATCH], [0; BATCH]);
        // Each step that can miss the cache has a loop of its own, with no branch that depends on what it loads.
        for indexes in indexes.chunks(BATCH) {
            for (hash, &index) in hashes.iter_mut().zip(indexes) {
                let view = views[index as usize];
                let is_inline = view as u32 <= MAX_INLINE_VIEW_LEN;
                *hash = if is_inline { self.hasher.hash_one(view) } else { self.hash_long(text_of(index)) } as u32;
                self.table.prefetch(*hash);
            }
            let (first, last_key) = (keys.len(), self.starts.len().saturating_sub(1) as u32);
            keys.extend(hashes[..indexes.len()].iter().map(|&hash| {
                let key = self.table.guess(hash).min(last_key);
                prefetch(&self.starts, key as usize);
                key
            }));
            let keys = &mut keys[first..];
            for ((start, &key), &index) in starts.iter_mut().zip(&*keys).zip(indexes) {
                *start = self.starts.get(key as usize).copied().unwrap_or(u32::MAX);
                prefetch(&self.plain, *start as usize);
                prefetch(&self.plain, *start as usize + LENGTH_PREFIX + views[index as usize] as u32 as usize);
            }
            for (((key, &index), &start), &hash) in keys.iter_mut().zip(indexes).zip(&starts).zip(&hashes) {
                let view = views[index as usize];
                let is_right = match VIEW_MASKS.get(view as u32 as usize) {
                    Some(mask) => self.view_at(start).is_some_and(|entry| entry & mask == view),
                    None => text_at(&self.plain, start).is_some_and(|entry| are_equal(entry, text_of(index))),
                };
                if !is_right {
                    *key = self.find_or_add(text_of(index), hash);
                }
            }
        }
    }

    /// Keeps the first `entries` texts, and frees the means to find them.
    pub(super) fn freeze(&mut self, entries: usize) {
        let end = self.starts.get(entries).map_or(self.plain.len(), |&start| start as usize + VIEW);
        *self = Self { plain: self.plain[..end].to_vec(), starts: self.starts[..entries].to_vec(), ..Self::default() };
    }

    pub(super) fn into_plain(mut self) -> Vec<u8> {
        self.drop_padding();
        self.plain
    }

    fn drop_padding(&mut self) {
        self.plain.truncate(self.plain.len().saturating_sub(VIEW));
    }

    #[inline]
    fn view_at(&self, start: u32) -> Option<u128> {
        self.plain.get(start as usize..)?.first_chunk().copied().map(u128::from_le_bytes)
    }

    #[inline]
    fn hash_long(&self, text: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        match blocks(text) {
            Some(blocks) => blocks.into_iter().for_each(|block| hasher.write_u128(block)),
            None => hasher.write(text),
        }
        hasher.finish().wrapping_add(text.len() as u64)
    }

    #[inline(never)]
    fn find_or_add(&mut self, text: &[u8], hash: u32) -> u32 {
        let key = self.table.find_or_add(hash, |key| text_at(&self.plain, self.starts[key as usize]) == Some(text));
        if key as usize == self.len() {
            self.drop_padding();
            self.starts.push(self.plain.len() as u32);
            self.plain.extend_from_slice(&(text.len() as u32).to_le_bytes());
            self.plain.extend_from_slice(text);
            self.plain.extend_from_slice(&[0; VIEW]);
        }
        key
    }
}

#[inline]
fn text_at(plain: &[u8], start: u32) -> Option<&[u8]> {
    let (length, rest) = plain.get(start as usize..)?.split_first_chunk::<LENGTH_PREFIX>()?;
    rest.get(..u32::from_le_bytes(*length) as usize)
}

/// A text of 16 to 48 bytes as three blocks that may overlap. Most texts are that long, and a loop over them would
/// end at an unpredictable time.
#[inline]
fn blocks(text: &[u8]) -> Option<[u128; 3]> {
    let last = text.len().checked_sub(VIEW).filter(|&last| last <= 2 * VIEW)?;
    let block = |start: usize| text[start..].first_chunk().copied().map(u128::from_le_bytes);
    Some([block(0)?, block(last / 2)?, block(last)?])
}

#[inline]
fn are_equal(a: &[u8], b: &[u8]) -> bool {
    match (blocks(a), blocks(b)) {
        (Some(x), Some(y)) => a.len() == b.len() && (x[0] ^ y[0]) | (x[1] ^ y[1]) | (x[2] ^ y[2]) == 0,
        _ => a == b,
    }
}
