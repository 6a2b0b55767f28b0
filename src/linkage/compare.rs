//! Comparing two records, field by field.

use std::sync::LazyLock;

use hashbrown::HashSet;
use rapidfuzz::distance::osa;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::character::{is_identifier, vouches};
use super::column::{Column, EMPTY, Profile, Shape, Value};
use super::level::{Level, Likeness};
use super::vocabulary::Vocabulary;
use crate::model::Method;
use crate::similarity::{Threshold, score};

/// Learning takes time with the square of the fields, so of very many only those that say most are compared.
const MOST_FIELDS: usize = 48;
/// Edit distance is tried on texts up to this long.
const LONGEST_EDITED: usize = 64;
/// The most words of a value that are matched one by one.
const MOST_WORDS: usize = 12;
/// In a text of up to this many words, such as a full name, no word is a mere detail.
const FEW_WORDS: usize = 3;
const GRADED: [Likeness; 6] =
    [Likeness::Highest, Likeness::Higher, Likeness::High, Likeness::Low, Likeness::Lower, Likeness::Lowest];

/// How one column is compared.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Field {
    pub column: usize,
    pub shape: Shape,
    /// The columns that hold many of the same values, and so may be swapped with it.
    pub swaps: Vec<usize>,
    /// Whether no other column could tell a thing from its variants, so that every word counts.
    #[serde(default)]
    pub is_title: bool,
}

/// The columns that tell records apart at all, and their profiles.
pub(super) fn choose_fields(columns: &[Column]) -> (Vec<Field>, Vec<Profile>) {
    let varies = |column: &usize| columns[*column].values.iter().filter(|value| value.count > 0).nth(1).is_some();
    let mut useful: Vec<_> =
        (0..columns.len()).into_par_iter().filter(varies).map(|column| (column, columns[column].profile())).collect();
    useful.sort_by(|a, b| b.1.says().total_cmp(&a.1.says()));
    useful.truncate(MOST_FIELDS);
    useful.sort_by_key(|(column, _)| *column);
    let (useful, profiles): (Vec<usize>, Vec<Profile>) = useful.into_iter().unzip();
    let hashes = |column: &usize| -> HashSet<u64> {
        columns[*column].spread(20_000).map(|number| columns[*column].values[number as usize].hash).collect()
    };
    let hashes: Vec<_> = useful.par_iter().map(hashes).collect();
    let tells_apart = |profile: &Profile| vouches(profile) || is_identifier(profile);
    let field = |field: usize| {
        let shared = |other: usize| (hashes[field].intersection(&hashes[other]).count(), other);
        let is_varied = |field: usize| profiles[field].bits > 2.5;
        let others = (0..useful.len()).filter(|other| *other != field && is_varied(field) && is_varied(*other));
        let mut others: Vec<_> = others.map(shared).filter(|(shared, _)| 200 * shared > hashes[field].len()).collect();
        others.sort_unstable_by(|a, b| b.cmp(a));
        let swaps = others.iter().take(2).map(|(_, other)| useful[*other]).collect();
        let is_title = (0..useful.len()).all(|other| other == field || !tells_apart(&profiles[other]));
        Field { column: useful[field], shape: profiles[field].shape, swaps, is_title }
    };
    ((0..useful.len()).into_par_iter().map(field).collect(), profiles)
}

impl Field {
    pub(super) fn compare(&self, columns: &[Column], a: u32, b: u32) -> Level {
        let column = &columns[self.column];
        let numbers = [a, b].map(|record| column.cells[record as usize]);
        if numbers.contains(&EMPTY) {
            return Level::MISSING;
        }
        let [ours, theirs] = numbers.map(|number| &column.values[number as usize]);
        if numbers[0] == numbers[1] {
            return Level::new(Likeness::Equal, false, ours.count);
        }
        let texts = || numbers.map(|number| column.text(number));
        let mut likeness = match self.shape {
            Shape::Amount => compare_amounts(ours.amount, theirs.amount),
            Shape::Name => compare_names(texts, [ours, theirs]),
            Shape::Code | Shape::Date => compare_codes(texts(), self.shape),
            Shape::Text => compare_texts(texts(), column),
        };
        let mut count = ours.count.max(theirs.count);
        if let Some(moved) = self
            .swaps
            .iter()
            .filter(|_| likeness > Likeness::Swapped)
            .find_map(|other| self.moved(columns, *other, [a, b]))
        {
            (likeness, count) = (Likeness::Swapped, count.max(moved));
        }
        let conflicts = || {
            likeness < Likeness::Lowest && numbers_conflict(texts())
                || (Likeness::Highest..=Likeness::High).contains(&likeness)
                    && (words_conflict(texts()) || self.is_title && is_word_exchanged(texts(), column.vocabulary()))
        };
        Level::new(likeness, self.shape == Shape::Text && conflicts(), count)
    }

    /// If one record has in `other` what the other has here, how many records have it there.
    fn moved(&self, columns: &[Column], other: usize, records: [u32; 2]) -> Option<u32> {
        let [here, there] = [self.column, other].map(|column| records.map(|record| columns[column].value(record)));
        let found =
            [0, 1].map(|side| there[side].filter(|value| here[1 - side].is_some_and(|here| here.hash == value.hash)));
        // One value that moved is one piece of evidence, which goes to the first field that can take it.
        let is_ours = match there {
            [Some(a), Some(b)] => a.hash != b.hash && (self.column < other || found.iter().all(Option::is_some)),
            _ => true,
        };
        found.into_iter().flatten().map(|value| value.count).max().filter(|_| is_ours)
    }
}

/// The likeness of the first of `bounds`, which descend, that `score` reaches.
fn graded(score: f32, bounds: [f32; 6]) -> Likeness {
    bounds.iter().position(|bound| score >= *bound).map_or(Likeness::Unlike, |place| GRADED[place])
}

fn compare_amounts(a: f32, b: f32) -> Likeness {
    let ratio = if a == b { 1.0 } else { 1.0 - (a - b).abs() / a.abs().max(b.abs()) };
    graded(ratio, [0.99999, 0.999, 0.99, 0.95, 0.85, 0.7])
}

fn compare_names<'a>(texts: impl Fn() -> [&'a str; 2], [ours, theirs]: [&Value; 2]) -> Likeness {
    static ALIKE: LazyLock<Threshold> = LazyLock::new(|| Threshold::new(Method::JaroWinkler, 0.72));
    let [a, b] = texts();
    let same_initial = a.chars().next() == b.chars().next();
    if !same_initial && !ALIKE.admits(ours.sketch, theirs.sketch) && !a.contains(' ') && !b.contains(' ') {
        return Likeness::Unlike;
    }
    edited(a, b).unwrap_or_else(|| {
        let score = score(Method::JaroWinkler, a, b) as f32;
        graded(score, [0.92, 0.86, 0.8, 0.72, 0.72, if same_initial { 0.0 } else { 1.0 }])
    })
}

fn compare_codes([a, b]: [&str; 2], shape: Shape) -> Likeness {
    let (shorter, longer) = if a.len() <= b.len() { (a, b) } else { (b, a) };
    let slips = slips(a, b);
    if slips <= 1 && longer.len() > 2 || shape == Shape::Date && same_date(a, b) {
        Likeness::Slip
    } else if shorter.len() >= 4 && longer.len() > shorter.len() && is_either_end(shorter, longer) {
        Likeness::Shortened
    } else if slips == 2 && longer.len() > 4 {
        Likeness::TwoSlips
    } else if slips == 3 && longer.len() > 7 {
        Likeness::Low
    } else {
        let common = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
        if common >= 3 && 2 * common >= longer.len() { Likeness::Lower } else { Likeness::Unlike }
    }
}

fn compare_texts([a, b]: [&str; 2], column: &Column) -> Likeness {
    let cosine = column.vocabulary().cosine(a, b);
    let may_be_edited = cosine > 0.25 || cosine > 0.0 && a.len().min(b.len()) < 12;
    let edited = if may_be_edited { edited(a, b) } else { None };
    edited.unwrap_or_else(|| graded(cosine, [0.85, 0.7, 0.55, 0.4, 0.27, 0.15]))
}

/// The likeness of texts that are a slip or two apart, or of which one shortens the other.
fn edited(a: &str, b: &str) -> Option<Likeness> {
    let (slips, length) = (slips(a, b), a.chars().count().max(b.chars().count()));
    if slips <= 1 && length > 2 {
        return Some(Likeness::Slip);
    }
    by_words(a, b).or((slips == 2 && length > 4).then_some(Likeness::TwoSlips))
}

/// The insertions, deletions, substitutions and transpositions between two texts, or 4 if there are more than 3.
fn slips(a: &str, b: &str) -> usize {
    const MANY: usize = 4;
    if a.len().max(b.len()) > LONGEST_EDITED {
        return MANY;
    }
    let most = osa::Args::default().score_cutoff(MANY - 1);
    if !a.is_ascii() || !b.is_ascii() {
        return osa::distance_with_args(a.chars(), b.chars(), &most).unwrap_or(MANY);
    }
    if a.len().abs_diff(b.len()) >= MANY {
        return MANY;
    }
    osa::distance_with_args(a.bytes(), b.bytes(), &most).unwrap_or(MANY)
}

/// Pairs each word of the text with fewer with a word of the other that it equals, begins or is begun by.
fn by_words(a: &str, b: &str) -> Option<Likeness> {
    let counts = [a, b].map(|text| 1 + text.bytes().filter(|byte| *byte == b' ').count());
    let (fewer, more) = if counts[0] <= counts[1] { (a, b) } else { (b, a) };
    let (least, most) = (counts[0].min(counts[1]), counts[0].max(counts[1]));
    if most > MOST_WORDS || 3 * least < most {
        return None;
    }
    let (mut taken, mut equal) = ([false; MOST_WORDS], 0);
    for word in fewer.split(' ') {
        let free = || more.split(' ').enumerate().filter(|(place, _)| !taken[*place]);
        let abbreviates = |other: &str| {
            (other.starts_with(word) || word.starts_with(other))
                && !word.starts_with(|first: char| first.is_ascii_digit())
        };
        let (place, other) =
            free().find(|(_, other)| *other == word).or_else(|| free().find(|(_, other)| abbreviates(other)))?;
        taken[place] = true;
        equal += usize::from(other == word);
    }
    match equal {
        0 if most > 1 && least > 1 => None,
        _ if equal == most => Some(Likeness::Slip),
        _ => Some(Likeness::Shortened),
    }
}

/// Whether one code is the start or the end of a longer one, spaces aside.
fn is_either_end(shorter: &str, longer: &str) -> bool {
    let [shorter, longer] = [shorter, longer].map(|code| code.bytes().filter(|byte| *byte != b' '));
    shorter.clone().zip(longer.clone()).all(|(a, b)| a == b) || shorter.rev().zip(longer.rev()).all(|(a, b)| a == b)
}

/// Whether two dates have the same numbers, in any order and with or without the century.
fn same_date(a: &str, b: &str) -> bool {
    let numbers = |date: &str| {
        let mut parts = date.split(' ').map(|part| part.parse::<u32>().ok().map(|number| number % 100));
        let mut numbers = [parts.next()??, parts.next()??, parts.next()??];
        numbers.sort_unstable();
        Some(numbers)
    };
    numbers(a).is_some_and(|ours| Some(ours) == numbers(b))
}

/// Whether each text has a number that the other lacks, as two houses of a street or two models of a product do, or only
/// one has any, as a sequel does.
fn numbers_conflict(texts: [&str; 2]) -> bool {
    let [a, b] = texts.map(|text| {
        let numbers = text.as_bytes().split(|byte| !byte.is_ascii_digit()).filter(|digits| !digits.is_empty());
        numbers.fold(0u128, |marks, digits| marks | 1 << (crate::similarity::hash(digits) % 128))
    });
    a & !b != 0 && b & !a != 0 || (a == 0) != (b == 0)
}

/// Whether each of two short texts has a word like none of the other's, as the full names of two siblings do.
fn words_conflict([a, b]: [&str; 2]) -> bool {
    let has_own =
        |ours: &str, theirs: &str| ours.split(' ').any(|word| !theirs.split(' ').any(|other| are_alike(word, other)));
    [a, b].iter().all(|text| text.split(' ').count() <= FEW_WORDS) && has_own(a, b) && has_own(b, a)
}

/// Whether two texts are the same but for one common word in place of another, as a product's titles in two colours are.
fn is_word_exchanged([a, b]: [&str; 2], vocabulary: &Vocabulary) -> bool {
    let mut differing = a.split(' ').zip(b.split(' ')).filter(|(a, b)| a != b);
    let are_two = |(a, b)| vocabulary.is_common(a) && vocabulary.is_common(b) && !are_alike(a, b);
    differing.next().is_some_and(are_two) && differing.next().is_none() && a.split(' ').count() == b.split(' ').count()
}

/// Whether one word may be another, shortened or misspelt.
fn are_alike(a: &str, b: &str) -> bool {
    a.contains(b) || b.contains(a) || score(Method::JaroWinkler, a, b) > 0.75
}
