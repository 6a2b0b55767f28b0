//! How alike two texts are, whatever their case.
//!
//! [`score`] is the definition. A [`Threshold`] rejects most unlike pairs far more cheaply, from one word per text.

mod hash;
mod sketch;
#[cfg(test)]
mod tests;

use rapidfuzz::HashableChar;
use rapidfuzz::distance::{jaro_winkler, levenshtein};

use crate::model::Method;
pub(crate) use hash::{hash, hash_in_upper_case};
pub(crate) use sketch::{Threshold, sketch};

/// The likeness of two texts in upper case, from 0 to 1.
pub(crate) fn score(method: Method, a: &str, b: &str) -> f64 {
    if a == b {
        1.0
    } else if a.is_ascii() && b.is_ascii() {
        let upper = |byte: u8| byte.to_ascii_uppercase();
        score_characters(method, a.bytes().map(upper), b.bytes().map(upper))
    } else {
        score_characters(method, upper_characters(a), upper_characters(b))
    }
}

/// Whether two texts are equal in upper case.
pub(crate) fn equal_in_upper_case(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || !(a.is_ascii() && b.is_ascii()) && upper_characters(a).eq(upper_characters(b))
}

fn upper_characters(text: &str) -> impl DoubleEndedIterator<Item = char> + Clone {
    text.chars().flat_map(char::to_uppercase)
}

fn score_characters<C, I>(method: Method, a: I, b: I) -> f64
where
    C: HashableChar + Copy + PartialEq + Into<char>,
    I: DoubleEndedIterator<Item = C> + Clone,
{
    let characters = |text: I| text.map(C::into).collect::<Vec<char>>();
    match method {
        Method::JaroWinkler => jaro_winkler::similarity(a, b),
        Method::Levenshtein => levenshtein::normalized_similarity(a, b),
        Method::Bigram => dice(&characters(a), &characters(b), 2),
        Method::Trigram => dice(&characters(a), &characters(b), 3),
        Method::Soundex => {
            let codes = (soundex(a.clone().map(C::into)), soundex(b.clone().map(C::into)));
            f64::from(codes.0 == codes.1 && (codes.0.is_some() || a.eq(b)))
        }
    }
}

/// The runs of `width` characters. A shorter text is its own only run.
fn grams(text: &[char], width: usize) -> impl Iterator<Item = &[char]> {
    text.windows(width.min(text.len()).max(1))
}

/// Twice the runs in common over all the runs, counting repeats.
fn dice(a: &[char], b: &[char], width: usize) -> f64 {
    let [a, b] = [a, b].map(|text| {
        let mut runs: Vec<_> = grams(text, width).collect();
        runs.sort_unstable();
        runs
    });
    let (mut i, mut j, mut common) = (0, 0, 0);
    while let (Some(ours), Some(theirs)) = (a.get(i), b.get(j)) {
        common += usize::from(ours == theirs);
        i += usize::from(ours <= theirs);
        j += usize::from(ours >= theirs);
    }
    2.0 * common as f64 / (a.len() + b.len()).max(1) as f64
}

/// The American Soundex code of the letters A to Z in a text, if it has any.
fn soundex(upper: impl Iterator<Item = char>) -> Option<[u8; 4]> {
    // A vowel (0) separates two consonants of one group; H and W (-) do not.
    const GROUPS: &[u8; 26] = b"0123012-02245501262301-202";
    let group = |letter: u8| GROUPS[usize::from(letter - b'A')];
    let mut letters = upper.filter(char::is_ascii_uppercase).map(|letter| letter as u8);
    let first = letters.next()?;
    let mut previous = group(first);
    let sounds = letters.map(group).filter(|sound| *sound != b'-');
    let digits = sounds.filter(|sound| std::mem::replace(&mut previous, *sound) != *sound && *sound != b'0');
    let mut code = [first, b'0', b'0', b'0'];
    code[1..].iter_mut().zip(digits).for_each(|(place, digit)| *place = digit);
    Some(code)
}
