//! `preserve_format`: a value is ranked among all those of its shape, and the rank is permuted.

use std::ops::{Range, RangeInclusive};

use super::Run;
use super::ff1::FF1_LEAST;
use super::permutation::{Permutations, Ranked};

/// Text with more possibilities than this is permuted a piece at a time.
const PIECE: u128 = 1 << 80;

/// Characters that are kept beyond ASCII: punctuation, spaces and signs.
const KEPT: [RangeInclusive<u32>; 5] = [0x80..=0xBF, 0xD7..=0xD7, 0xF7..=0xF7, 0x2000..=0x206F, 0x3000..=0x303F];

/// Where each alphabet beyond ASCII starts. It ends where the next starts. The table is our own, since masks must not
/// change with the version of Unicode.
#[rustfmt::skip]
const ALPHABETS: [u32; 42] = [
    0xC0, 0xD7, 0xD8, 0xDF, 0xF7, 0xF8,                 // Latin-1 capitals and small letters, around × and ÷
    0x100, 0x180, 0x250, 0x300, 0x370,                  // Extended Latin, phonetic letters, accents
    0x391, 0x3A2, 0x3A3, 0x3AA, 0x3AC, 0x3CF,           // Greek
    0x400, 0x410, 0x430, 0x450, 0x460,                  // Cyrillic
    0x5D0, 0x5EB, 0x621, 0x64B, 0x660, 0x66A,           // Hebrew, Arabic and its digits
    0x2000, 0x2070, 0x3000, 0x3040,
    0x3041, 0x3097, 0x30A1, 0x30FB,                     // Kana
    0x4E00, 0xA000, 0xAC00, 0xD7A4, 0xFF10, 0xFF1A,     // Han, Hangul, wide digits
];

/// The first character and the size of the alphabet that a character is masked within, unless it is kept.
#[inline(always)]
fn alphabet(character: char) -> Option<(u32, u32)> {
    let code = u32::from(character);
    let (first, end) = match character {
        '0'..='9' => return Some((b'0'.into(), 10)),
        'a'..='z' => return Some((b'a'.into(), 26)),
        'A'..='Z' => return Some((b'A'.into(), 26)),
        _ if character.is_ascii() || KEPT.iter().any(|kept| kept.contains(&code)) => return None,
        '\u{4E00}'..='\u{9FFF}' => (0x4E00, 0xA000),
        '\u{AC00}'..='\u{D7A3}' => (0xAC00, 0xD7A4),
        // Other scripts have blocks of 128, and surrogates fill theirs.
        _ => {
            let (next, block) = (ALPHABETS.partition_point(|start| *start <= code), code & !127);
            (ALPHABETS[next - 1].max(block), ALPHABETS.get(next).map_or(block + 128, |end| (block + 128).min(*end)))
        }
    };
    Some((first, end - first))
}

/// A number among those with the same sign and as many digits, that fit 16, 32 or 64 bits if it does.
pub(super) fn rank_of_number(value: i128) -> (Ranked, Run) {
    let (magnitude, is_negative) = (value.unsigned_abs(), value < 0);
    let power = 10_u128.pow(magnitude.checked_ilog10().unwrap_or(0));
    let (mut least, mut end) = (if power == 1 { is_negative.into() } else { power }, power.saturating_mul(10));
    for limit in [1 << 15, 1 << 31, 1 << 63].map(|limit: u128| limit + u128::from(is_negative)) {
        if magnitude < limit { end = end.min(limit) } else { least = least.max(limit) }
    }
    let step = if is_negative { -1 } else { 1 };
    let ranked = Ranked { rank: magnitude - least, size: end - least, tweak: is_negative.into() };
    (ranked, Run { first: least as i128 * step, step })
}

/// Consecutive masked characters as one number.
#[derive(Clone, Copy)]
struct Piece {
    rank: u128,
    size: u128,
    characters: usize,
}

impl Piece {
    const EMPTY: Self = Self { rank: 0, size: 1, characters: 0 };

    fn append(&mut self, next: Self) {
        self.rank = self.rank * next.size + next.rank;
        self.size *= next.size;
        self.characters += next.characters;
    }
}

/// Some texts with other digits and letters of the same alphabets and case, and the same punctuation.
pub(super) struct Scrambled {
    pieces: Vec<Piece>,
    /// Each text's pieces.
    texts: std::vec::IntoIter<Range<usize>>,
    /// For one text, the first character and the size of each masked character's alphabet, and then the character.
    characters: Vec<(u32, u32)>,
}

impl Scrambled {
    pub(super) fn of<'a>(permutations: &Permutations, values: impl Iterator<Item = &'a str>) -> Self {
        let mut pieces = Vec::new();
        let texts: Vec<_> = values.map(|value| rank(value, &mut pieces)).collect();
        // Each piece is tweaked by its neighbour, there and back, so that every character decides every other.
        for is_forwards in [true, false] {
            let (mut waiting, mut done) = (texts.clone(), usize::from(!is_forwards));
            loop {
                waiting.retain(|text| text.len() > done);
                if waiting.is_empty() {
                    break;
                }
                let next = |text: &Range<usize>| if is_forwards { text.start + done } else { text.end - 1 - done };
                let tweaked = |at: usize| {
                    let tweak = if done == 0 { 0 } else { pieces[if is_forwards { at - 1 } else { at + 1 }].rank };
                    Ranked { rank: pieces[at].rank, size: pieces[at].size, tweak }
                };
                let mut ranks: Vec<_> = waiting.iter().map(next).map(tweaked).collect();
                permutations.permute(&mut ranks);
                waiting.iter().map(next).zip(ranks).for_each(|(at, ranked)| pieces[at].rank = ranked.rank);
                done += 1;
            }
        }
        Self { pieces, texts: texts.into_iter(), characters: Vec::new() }
    }

    /// Writes the mask of the next text, which is `value`.
    pub(super) fn write_next(&mut self, value: &str, masked: &mut String) {
        self.characters.clear();
        self.characters.extend(value.chars().filter_map(alphabet));
        let mut characters = self.characters.iter_mut().rev();
        for piece in self.pieces[self.texts.next().unwrap_or_default()].iter().rev() {
            let mut rank = piece.rank;
            for (character, size) in characters.by_ref().take(piece.characters) {
                let quotient = match (u64::try_from(rank), *size) {
                    // A constant divisor is a multiplication.
                    (Ok(rank), 10) => u128::from(rank / 10),
                    (Ok(rank), 26) => u128::from(rank / 26),
                    (_, size) => rank / u128::from(size),
                };
                *character += (rank - quotient * u128::from(*size)) as u32;
                rank = quotient;
            }
        }
        let mut characters = self.characters.iter();
        masked.extend(value.chars().map(|kept| match alphabet(kept).and_then(|_| characters.next()) {
            Some((character, _)) => char::from_u32(*character).unwrap_or(char::REPLACEMENT_CHARACTER),
            None => kept,
        }));
    }
}

/// Appends a text's pieces, and returns where they are.
fn rank(value: &str, pieces: &mut Vec<Piece>) -> Range<usize> {
    let (start, mut piece) = (pieces.len(), Piece::EMPTY);
    for (code, (first, size)) in value.chars().filter_map(|c| Some((u32::from(c), alphabet(c)?))) {
        if piece.size >= PIECE {
            pieces.push(std::mem::replace(&mut piece, Piece::EMPTY));
        }
        piece.append(Piece { rank: (code - first).into(), size: size.into(), characters: 1 });
    }
    match pieces[start..].last_mut() {
        Some(last) if piece.size < FF1_LEAST => last.append(piece),
        _ => pieces.push(piece),
    }
    start..pieces.len()
}
