//! A safe bound on a score, from one word per text.
//!
//! Every method's score is limited by how many *tokens* (characters, runs of characters, or a code) two texts have in
//! common. A sketch holds a text's number of tokens and a bit for each token. A bit that only one sketch has stands
//! for a token that the other text lacks, so two population counts limit the tokens in common.

use super::{grams, score, soundex, upper_characters};
use crate::model::Method;

/// From the lowest bit: the tokens' marks, a hash of the first character, and the number of tokens.
const MARK_BITS: u32 = 53;
const MARKS: u64 = (1 << MARK_BITS) - 1;
const INITIAL: u64 = 0x1f << MARK_BITS;
const COUNT_SHIFT: u32 = 58;
/// Stands for this many tokens or more. Such texts are never ruled out.
const MANY: usize = 63;
/// Letters and digits have a mark each. The rest of the marks are for characters that come twice.
const CLASSES: u32 = 36;
/// Forgives rounding in a score that is exactly at its threshold.
const TOLERANCE: f64 = 1e-9;

/// Outside [`MARKS`].
const NOT_ASCII: u64 = 1 << 63;

const fn character_mark(upper: u32) -> u64 {
    1 << match upper {
        0x41..=0x5a => upper - 0x41,
        0x30..=0x39 => upper - 0x30 + 26,
        _ => upper % CLASSES,
    }
}

/// The mark of each byte's character in upper case.
const BYTE_MARKS: [u64; 256] = {
    let mut marks = [NOT_ASCII; 256];
    let mut byte = 0u8;
    while byte.is_ascii() {
        marks[byte as usize] = character_mark(byte.to_ascii_uppercase() as u32);
        byte += 1;
    }
    marks
};

/// Summarises a text in upper case. The result is 0 only for an empty text.
#[inline]
pub(crate) fn sketch(method: Method, text: &str) -> u64 {
    if let (Method::JaroWinkler | Method::Levenshtein, Some(initial)) = (method, text.bytes().next()) {
        let marks = mark_characters(text.bytes().map(|byte| BYTE_MARKS[usize::from(byte)]));
        if marks & NOT_ASCII == 0 {
            return pack(marks, initial.to_ascii_uppercase().into(), text.len());
        }
    }
    sketch_characters(method, &upper_characters(text).collect::<Vec<_>>())
}

pub(super) fn sketch_characters(method: Method, upper: &[char]) -> u64 {
    let Some(initial) = upper.first() else { return 0 };
    let (marks, tokens) = match method {
        Method::JaroWinkler | Method::Levenshtein => {
            (mark_characters(upper.iter().map(|character| character_mark(u32::from(*character)))), upper.len())
        }
        Method::Bigram => mark_grams(upper, 2),
        Method::Trigram => mark_grams(upper, 3),
        Method::Soundex => (soundex(upper.iter().copied()).map_or(0, u32::from_le_bytes).into(), 1),
    };
    pack(marks, *initial, tokens)
}

fn pack(marks: u64, initial: char, tokens: usize) -> u64 {
    marks | u64::from(initial) << MARK_BITS & INITIAL | (tokens.min(MANY) as u64) << COUNT_SHIFT
}

#[inline]
fn mark_characters(marks: impl Iterator<Item = u64>) -> u64 {
    const SPARE: u32 = MARK_BITS - CLASSES;
    let (once, twice) = marks.fold((0, 0), |(once, twice), mark| (once | mark, twice | once & mark));
    once | (twice | twice >> SPARE | twice >> (2 * SPARE)) << CLASSES & MARKS
}

fn mark_grams(upper: &[char], width: usize) -> (u64, usize) {
    let hash = |gram: &[char]| gram.iter().fold(0u32, |hash, c| (hash ^ u32::from(*c)).wrapping_mul(0x9e37_79b1));
    grams(upper, width).fold((0, 0), |(marks, count), gram| (marks | 1 << ((hash(gram) >> 8) % MARK_BITS), count + 1))
}

/// A method and the least score that it accepts.
#[derive(Clone, Debug)]
pub(crate) struct Threshold {
    method: Method,
    least: f64,
    /// The fewest common tokens that can reach it, by one text's count and then by the other's count and initial.
    needed: Box<[[i8; 128]; MANY + 1]>,
}

impl Threshold {
    pub(crate) fn new(method: Method, at_least: f64) -> Self {
        let least = at_least - TOLERANCE;
        let fewest = |a: usize, b: usize, same_initial: bool| match (a.min(b), a.max(b)) {
            (0, _) => i8::MAX,
            (_, MANY) => i8::MIN,
            (most, _) => {
                let counts = (0..=most).rev();
                let enough =
                    counts.take_while(|common| best_score(method, a, b, *common, same_initial) >= least - TOLERANCE);
                enough.last().map_or(i8::MAX, |common| common as i8)
            }
        };
        let needed = std::array::from_fn(|a| std::array::from_fn(|b| fewest(a, b & MANY, b > MANY)));
        Self { method, least, needed: Box::new(needed) }
    }

    /// Whether two texts are alike enough.
    pub(crate) fn passes(&self, a: &str, b: &str) -> bool {
        score(self.method, a, b) >= self.least
    }

    /// Whether the texts of two sketches might pass. It is never false for a pair that does, and always for a 0.
    #[inline(always)]
    pub(crate) fn admits(&self, a: u64, b: u64) -> bool {
        let (a_count, b_count) = (a >> COUNT_SHIFT, b >> COUNT_SHIFT);
        let shared = |count: u64, own: u64| count as i32 - (own & MARKS).count_ones() as i32;
        let common = shared(a_count, a & !b).min(shared(b_count, b & !a));
        let column = b_count as usize | usize::from((a ^ b) & INITIAL == 0) << 6;
        common >= i32::from(self.needed[a_count as usize][column])
    }

    /// Makes `admitted` the positions in `others` of the sketches that [`Self::admits`] with `sketch`.
    pub(crate) fn sift(&self, sketch: u64, others: &[u64], admitted: &mut Vec<u32>) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("popcnt") {
            // SAFETY: the processor has the one feature that the function is compiled for.
            return unsafe { self.sift_with_popcnt(sketch, others, admitted) };
        }
        self.sift_portably(sketch, others, admitted);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "popcnt")]
    fn sift_with_popcnt(&self, sketch: u64, others: &[u64], admitted: &mut Vec<u32>) {
        self.sift_portably(sketch, others, admitted);
    }

    #[inline(always)]
    fn sift_portably(&self, sketch: u64, others: &[u64], admitted: &mut Vec<u32>) {
        admitted.clear();
        for (start, word) in (0..).step_by(64).zip(others.chunks(64)) {
            // Collecting bits first keeps an unpredictable branch out of the hot loop.
            let mut bits = 0u64;
            for other in word.iter().rev() {
                bits = bits << 1 | u64::from(self.admits(sketch, *other));
            }
            while bits != 0 {
                admitted.push(start + bits.trailing_zeros());
                bits &= bits - 1;
            }
        }
    }
}

/// The highest score of two texts with `a` and `b` tokens, of which `common` are in both.
fn best_score(method: Method, a: usize, b: usize, common: usize, same_initial: bool) -> f64 {
    let (a, b, common) = (a as f64, b as f64, common as f64);
    match method {
        Method::JaroWinkler => {
            let jaro = (common / a + common / b + 1.0) / 3.0;
            let prefix = if same_initial { common.min(4.0) } else { 0.0 };
            jaro + prefix * 0.1 * (1.0 - jaro)
        }
        Method::Levenshtein => common / a.max(b),
        Method::Bigram | Method::Trigram | Method::Soundex => 2.0 * common / (a + b),
    }
}
