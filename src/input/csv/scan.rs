//! The grammar, 64 bytes at a time: which separators and line breaks are outside quotes.

use std::ops::ControlFlow;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

/// Bit masks over 64 bytes.
#[derive(Clone, Copy)]
pub(super) struct Marks {
    /// The bytes that end a field, which includes those that end a record.
    pub field_ends: u64,
    pub record_ends: u64,
    /// Quotes in fields that may need more than their first and last byte removed.
    pub irregular: u64,
}

/// Scans text that starts at the start of a line, `inside` a quoted field or not. `visit` gets each offset and its
/// marks. Returns whether the scan ended inside quotes.
///
/// It is compiled for several generations of processor. Mark `visit` `#[inline(always)]`, so that it is too.
#[inline(always)]
pub(super) fn scan(
    text: &[u8],
    separator: u8,
    inside: bool,
    visit: impl FnMut(usize, Marks) -> ControlFlow<()>,
) -> bool {
    dispatch!(Level::new(), simd => scan_with(simd, text, separator, inside, visit))
}

#[inline(always)]
fn scan_with<S: Simd>(
    simd: S,
    text: &[u8],
    separator: u8,
    inside: bool,
    mut visit: impl FnMut(usize, Marks) -> ControlFlow<()>,
) -> bool {
    let (blocks, rest) = text.as_chunks::<64>();
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    let (mut carried_inside, mut carried_may_open) = (if inside { u64::MAX } else { 0 }, 1);
    for index in 0..text.len().div_ceil(64) {
        let (base, block) = (index * 64, blocks.get(index).unwrap_or(&last));
        let mut quotes = find_with(simd, block, [b'"']);
        let breaks = find_with(simd, block, [b'\n', b'\r']);
        let delimiters = find_with(simd, block, [separator]) | breaks;

        // Take every quote for a real one; then strike out, first to last, those that would open in mid-field.
        let mut after_spaces = 0;
        let (inside, closing) = loop {
            let inside = prefix_xor(quotes) ^ carried_inside;
            let closing = quotes & !inside;
            let doubtful = quotes & inside & !((delimiters | closing) << 1 | carried_may_open | after_spaces);
            if doubtful == 0 {
                break (inside, closing);
            }
            let first = doubtful & doubtful.wrapping_neg();
            if follows_only_spaces(&text[..base + first.trailing_zeros() as usize], separator) {
                after_spaces |= first;
            } else {
                quotes ^= first;
            }
        };
        carried_inside = ((inside as i64) >> 63) as u64;
        carried_may_open = (delimiters | closing) >> 63;
        let irregular = closing & !(delimiters >> 1) | after_spaces;
        if visit(base, Marks { field_ends: delimiters & !inside, record_ends: breaks & !inside, irregular }).is_break()
        {
            break;
        }
    }
    carried_inside != 0
}

/// A bit for each byte of the block that is one of `bytes`.
#[inline(always)]
pub(in crate::input) fn find<const N: usize>(block: &[u8; 64], bytes: [u8; N]) -> u64 {
    dispatch!(Level::baseline(), simd => find_with(simd, block, bytes))
}

#[inline(always)]
fn find_with<S: Simd, const N: usize>(simd: S, block: &[u8; 64], bytes: [u8; N]) -> u64 {
    let (block, mut found) = (u8x64::from_slice(simd, block), 0);
    for byte in bytes {
        found |= block.simd_eq(byte).to_bitmask();
    }
    found
}

/// Each bit becomes the parity of the bits up to and including it.
#[inline(always)]
pub(in crate::input) fn prefix_xor(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].iter().fold(bits, |bits, shift| bits ^ bits << shift)
}

#[cold]
fn follows_only_spaces(before: &[u8], separator: u8) -> bool {
    before.iter().rfind(|byte| **byte != b' ').is_none_or(|byte| [separator, b'\n', b'\r'].contains(byte))
}

/// The positions of the set bits, from `base`.
#[inline(always)]
pub(in crate::input) fn positions(base: usize, mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then(|| base + bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        position
    })
}

/// Whether a record has nothing in any field.
#[inline(always)]
pub(super) fn is_blank(mut record: &[u8], separator: u8) -> bool {
    loop {
        record = match record {
            [] => return true,
            [b'"', b'"', b'"', ..] => return false,
            [b'"', b'"', rest @ ..] | [b' ' | b'\t', rest @ ..] => rest,
            [byte, rest @ ..] if *byte == separator => rest,
            _ => return false,
        }
    }
}

/// Where a field's opening quote is, and the end of its closing one.
///
/// Text after the closing quote means that the quotes were not there to quote, so such a field has none.
pub(super) fn quoted_part(field: &[u8]) -> Option<(usize, usize)> {
    let start = field.iter().take_while(|byte| **byte == b' ').count();
    let end = field.trim_ascii_end().len();
    let [b'"', inner @ .., b'"'] = field.get(start..end)? else { return None };
    let mut quotes = memchr::memchr_iter(b'"', inner);
    while let Some(first) = quotes.next() {
        quotes.next().filter(|second| *second == first + 1)?;
    }
    Some((start, end))
}

/// Rewrites a field as its value, and returns that value's length.
pub(super) fn unquote(field: &mut [u8], (start, end): (usize, usize)) -> usize {
    let (mut from, mut to) = (start + 1, 0);
    while from < end - 1 {
        let run = memchr::memchr(b'"', &field[from..end - 1]).map_or(end - 1 - from, |quote| quote + 1);
        field.copy_within(from..from + run, to);
        (from, to) = (from + run + 1, to + run);
    }
    to
}
