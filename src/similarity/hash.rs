//! A 64-bit hash that can ignore case without copying the text.
//!
//! Lakes store these hashes, so they are the same on every machine, and are never 0, which stands for no value.

const BYTES: u64 = u64::from_le_bytes([1; 8]);
const HIGH_BITS: u64 = BYTES << 7;
/// Digits of pi.
const SALTS: [u64; 3] = [0x243f_6a88_85a3_08d3, 0x1319_8a2e_0370_7344, 0xa409_3822_299f_31d1];

#[inline]
pub(crate) fn hash(bytes: &[u8]) -> u64 {
    hash_words(bytes, |word| word)
}

/// The [`hash`] of a text in Unicode upper case.
#[inline]
pub(crate) fn hash_in_upper_case(text: &str) -> u64 {
    let mut seen = 0;
    let of_ascii = hash_words(text.as_bytes(), |word| {
        seen |= word;
        // A byte's high bit is set by the first sum from `a` up, and by the second beyond `z`.
        let from = |first: u8| word.wrapping_add(BYTES * u64::from(0x80 - first));
        word ^ (from(b'a') & !from(b'z' + 1) & HIGH_BITS) >> 2
    });
    if seen & HIGH_BITS == 0 { of_ascii } else { hash(text.to_uppercase().as_bytes()) }
}

/// Hashes bytes two words at a time, each word as `read` makes it. The last reads overlap, so that none is partial.
#[inline(always)]
fn hash_words(bytes: &[u8], mut read: impl FnMut(u64) -> u64) -> u64 {
    let mut state = SALTS[0];
    let mut absorb = |low: u64, high: u64| state = mix(read(low) ^ SALTS[1], read(high) ^ state);
    let halves = |block: &[u8; 16]| (u128::from_le_bytes(*block) as u64, (u128::from_le_bytes(*block) >> 64) as u64);
    let (low, high) = if let Some(last) = bytes.last_chunk() {
        bytes[..bytes.len() - 1].as_chunks().0.iter().map(halves).for_each(|(low, high)| absorb(low, high));
        halves(last)
    } else if let Some((first, last)) = bytes.first_chunk().zip(bytes.last_chunk()) {
        (u64::from_le_bytes(*first), u64::from_le_bytes(*last))
    } else if let Some((first, last)) = bytes.first_chunk().zip(bytes.last_chunk()) {
        (u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into())
    } else {
        (bytes.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)), 0)
    };
    absorb(low, high);
    mix(state ^ SALTS[1], bytes.len() as u64 ^ SALTS[2]).max(1)
}

/// Folds the two halves of a full product together.
#[inline(always)]
fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}
