//! The minimum and maximum of a column chunk, by Parquet's rules.

use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

/// Longer texts are cut to a bound, so that the footer stays small.
const LONGEST_BOUND: usize = 64;

/// The least and greatest of some numbers. Before the first, `min` is above `max`.
#[derive(Clone, Copy)]
pub(super) struct Bounds<T> {
    pub(super) min: T,
    pub(super) max: T,
}

impl<T: Copy + PartialOrd> Bounds<T> {
    /// Widens the bounds to hold `values`. A NaN compares as neither less nor greater, and so is left out.
    #[inline(always)]
    pub(super) fn include(&mut self, values: &[i64], read: impl Fn(i64) -> T) {
        // Independent lanes, so that one comparison need not wait for the one before.
        let mut lanes = [*self; 4];
        let (groups, rest) = values.as_chunks::<4>();
        for group in groups {
            for (lane, &value) in lanes.iter_mut().zip(group) {
                lane.merge(Self { min: read(value), max: read(value) });
            }
        }
        lanes.into_iter().for_each(|lane| self.merge(lane));
        rest.iter().for_each(|&value| self.merge(Self { min: read(value), max: read(value) }));
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.min = if other.min < self.min { other.min } else { self.min };
        self.max = if other.max > self.max { other.max } else { self.max };
    }

    pub(super) fn statistics<U>(self, nulls: u64, convert: impl Fn(T) -> U) -> ValueStatistics<U> {
        let (min, max) = (self.min <= self.max).then(|| (convert(self.min), convert(self.max))).unzip();
        ValueStatistics::new(min, max, None, Some(nulls), false).with_backwards_compatible_min_max(true)
    }
}

impl Bounds<i64> {
    pub(super) const NO_INTEGERS: Self = Self { min: i64::MAX, max: i64::MIN };
}

impl Bounds<f64> {
    pub(super) const NO_DOUBLES: Self = Self { min: f64::INFINITY, max: f64::NEG_INFINITY };

    /// The two zeros are equal, so a bound of zero must cover both.
    pub(super) fn covering_both_zeros(self) -> Self {
        Self { min: if self.min == 0.0 { -0.0 } else { self.min }, max: if self.max == 0.0 { 0.0 } else { self.max } }
    }
}

/// The least and greatest text so far, in byte order.
#[derive(Default)]
pub(super) struct TextBounds(Option<(Vec<u8>, Vec<u8>)>);

impl TextBounds {
    pub(super) fn include<'a>(&mut self, mut texts: impl Iterator<Item = &'a [u8]>) {
        let Some(first) = texts.next() else { return };
        let (mut min, mut max) = ((head(first), first), (head(first), first));
        for text in texts {
            let candidate = (head(text), text);
            if candidate.0 >= max.0 && candidate > max {
                max = candidate;
            } else if candidate.0 <= min.0 && candidate < min {
                min = candidate;
            }
        }
        let (least, greatest) = self.0.get_or_insert_with(|| (min.1.to_vec(), max.1.to_vec()));
        if min.1 < least.as_slice() {
            min.1.clone_into(least);
        }
        if max.1 > greatest.as_slice() {
            max.1.clone_into(greatest);
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.0.as_ref().map_or(0, |(min, max)| min.capacity() + max.capacity())
    }

    pub(super) fn statistics(self, nulls: u64) -> Statistics {
        let Some((min, max)) = self.0 else {
            return Statistics::byte_array(None, None, None, Some(nulls), false);
        };
        let below = shortened(&min).map(|prefix| prefix.as_bytes().to_vec());
        let above = shortened(&max).and_then(successor);
        let (is_min_exact, is_max_exact) = (below.is_none(), above.is_none());
        let (min, max) = (ByteArray::from(below.unwrap_or(min)), ByteArray::from(above.unwrap_or(max)));
        let statistics = ValueStatistics::new(Some(min), Some(max), None, Some(nulls), false);
        statistics.with_min_is_exact(is_min_exact).with_max_is_exact(is_max_exact).into()
    }
}

/// The first eight bytes as a number that sorts as they do, and settles most comparisons.
fn head(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(&bytes) => u64::from_be_bytes(bytes),
        None => text.iter().enumerate().fold(0, |head, (index, &byte)| head | u64::from(byte) << (56 - 8 * index)),
    }
}

/// The whole characters that fit a bound, if `text` is too long to be one.
fn shortened(text: &[u8]) -> Option<&str> {
    (text.len() > LONGEST_BOUND).then(|| text[..LONGEST_BOUND].utf8_chunks().next())?.map(|chunk| chunk.valid())
}

/// A text that is no longer than `prefix` and sorts after everything that starts with it.
fn successor(prefix: &str) -> Option<Vec<u8>> {
    prefix.char_indices().rev().find_map(|(index, character)| {
        let next = char::from_u32(character as u32 + 1).filter(|next| next.len_utf8() == character.len_utf8())?;
        Some(format!("{}{next}", &prefix[..index]).into_bytes())
    })
}
