//! `preserve_format`: a value is ranked among all those of its shape, and the rank is permuted.

use std::ops::RangeInclusive;

use super::permutation::{FF1_LEAST, Permutations};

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

/// Another number with the same sign and as many digits. One that fits 16, 32 or 64 bits still does.
pub(super) fn number(permutations: &Permutations, value: i128) -> i128 {
    let (magnitude, is_negative) = (value.unsigned_abs(), value < 0);
    let power = 10_u128.pow(magnitude.checked_ilog10().unwrap_or(0));
    let (mut least, mut end) = (if power == 1 { is_negative.into() } else { power }, power.saturating_mul(10));
    for limit in [1 << 15, 1 << 31, 1 << 63].map(|limit: u128| limit + u128::from(is_negative)) {
        if magnitude < limit { end = end.min(limit) } else { least = least.max(limit) }
    }
    let masked = || least + permutations.permute(magnitude - least, end - least, is_negative.into());
    match magnitude {
        _ if is_negative => (masked() as i128).wrapping_neg(),
        0..FF1_LEAST => permutations.remembered(magnitude as usize, || masked() as u32).into(),
        _ => masked() as i128,
    }
}

/// Masks texts, and keeps its buffers between them.
pub(super) struct Scrambler<'a> {
    permutations: &'a Permutations,
    pieces: Vec<Piece>,
    /// Each masked character's alphabet, and then its place in it.
    places: Vec<(u32, u32)>,
}

/// Consecutive masked characters as one number.
#[derive(Clone, Copy)]
struct Piece {
    rank: u128,
    size: u128,
    characters: usize,
}

impl<'a> Scrambler<'a> {
    pub(super) fn new(permutations: &'a Permutations) -> Self {
        Self { permutations, pieces: Vec::new(), places: Vec::new() }
    }

    /// Writes a text with other digits and letters of the same alphabets and case, and the same punctuation.
    pub(super) fn text(&mut self, value: &str, masked: &mut String) {
        self.rank(value);
        let permutations = self.permutations;
        let chain = |tweak, piece: &mut Piece| {
            piece.rank = permutations.permute(piece.rank, piece.size, tweak);
            piece.rank
        };
        // Each piece is tweaked by its neighbour, there and back, so that every character decides every other.
        self.pieces.iter_mut().fold(0, chain);
        if let Some((last, earlier)) = self.pieces.split_last_mut() {
            earlier.iter_mut().rev().fold(last.rank, chain);
        }

        let mut places = self.places.iter_mut().rev();
        for Piece { mut rank, characters, .. } in self.pieces.iter().rev().copied() {
            for (_, size_then_place) in places.by_ref().take(characters) {
                let size = *size_then_place;
                let quotient = u64::try_from(rank)
                    .map_or_else(|_| rank / u128::from(size), |rank| (rank / u64::from(size)).into());
                *size_then_place = (rank - quotient * u128::from(size)) as u32;
                rank = quotient;
            }
        }
        let mut places = self.places.iter();
        masked.extend(value.chars().map(|character| match alphabet(character).and_then(|_| places.next()) {
            Some((first, place)) => char::from_u32(first + place).unwrap_or(char::REPLACEMENT_CHARACTER),
            None => character,
        }));
    }

    fn rank(&mut self, value: &str) {
        const EMPTY: Piece = Piece { rank: 0, size: 1, characters: 0 };
        self.pieces.clear();
        self.places.clear();
        let mut piece = EMPTY;
        for (code, (first, size)) in value.chars().filter_map(|c| Some((u32::from(c), alphabet(c)?))) {
            if piece.size >= PIECE {
                self.pieces.push(std::mem::replace(&mut piece, EMPTY));
            }
            piece.append(Piece { rank: (code - first).into(), size: size.into(), characters: 1 });
            self.places.push((first, size));
        }
        match self.pieces.last_mut() {
            Some(last) if piece.size < FF1_LEAST => last.append(piece),
            _ => self.pieces.push(piece),
        }
    }
}

impl Piece {
    fn append(&mut self, next: Self) {
        self.rank = self.rank * next.size + next.rank;
        self.size *= next.size;
        self.characters += next.characters;
    }
}
