//! Blocking keys: records are compared only if they share one.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::GROUP;
use super::column::{Column, EMPTY, Profile, Shape};
use super::compare::Field;
use crate::similarity::hash;

/// A block of up to this many records is always compared in full.
pub(super) const SMALL_BLOCK: usize = 64;

/// Something that is taken from a record's values. A record has any number of hashes for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    /// A column's value.
    Whole(usize),
    /// The value, if few enough records hold it to make a block.
    Rare(usize),
    /// So many of its first bytes.
    Start(usize, usize),
    End(usize, usize),
    /// Each of its rarest words.
    Word(usize),
    /// Those of them that few enough records hold to make a block.
    RareWord(usize),
    /// Each pair of its rarest words.
    TwoWords(usize),
    /// The values of two columns, whichever holds which.
    Either(usize, usize),
}

/// Records share a key if they share a hash for each of its parts.
pub(crate) type Key = Vec<Part>;

/// A well-mixed hash of two numbers. It also stands in for random numbers, so that every run draws the same.
pub(super) fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a ^ 0x243f_6a88_85a3_08d3) * u128::from(b ^ 0x1319_8a2e_0370_7344);
    (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
}

/// The parts worth trying for a field.
pub(super) fn parts(field: &Field, profile: &Profile) -> Vec<Part> {
    let column = field.column;
    let mut parts = vec![Part::Whole(column)];
    if profile.bits < 3.0 {
        return parts;
    }
    parts.push(Part::Rare(column));
    if field.shape != Shape::Amount && profile.length >= 4.0 {
        // A slip leaves one half or the other whole.
        let half = (profile.length / 2.0).round().clamp(3.0, 12.0) as usize;
        parts.extend([Part::Start(column, half), Part::End(column, half)]);
    }
    if field.shape == Shape::Text {
        parts.extend([Part::Word(column), Part::RareWord(column), Part::TwoWords(column)]);
    }
    parts.extend(field.swaps.iter().filter(|other| **other > column).map(|other| Part::Either(column, *other)));
    parts
}

impl Part {
    pub(super) fn column(self) -> usize {
        match self {
            Self::Whole(column) | Self::Rare(column) | Self::Start(column, _) | Self::End(column, _) => column,
            Self::Word(column) | Self::RareWord(column) | Self::TwoWords(column) | Self::Either(column, _) => column,
        }
    }

    /// Whether a record may have several hashes.
    pub(super) fn is_plural(self) -> bool {
        matches!(self, Self::Word(_) | Self::RareWord(_) | Self::TwoWords(_))
    }

    pub(crate) fn describe(self, names: &[String]) -> String {
        let name = &names[self.column()];
        match self {
            Self::Whole(_) => name.clone(),
            Self::Rare(_) => format!("a rare {name}"),
            Self::Start(..) => format!("the start of {name}"),
            Self::End(..) => format!("the end of {name}"),
            Self::Word(_) => format!("a word of {name}"),
            Self::RareWord(_) => format!("a rare word of {name}"),
            Self::TwoWords(_) => format!("two words of {name}"),
            Self::Either(_, other) => format!("{name} and {} in either order", names[other]),
        }
    }

    fn append(self, columns: &[Column], record: u32, words: &mut Vec<(u16, u32)>, hashes: &mut Vec<u32>) {
        let column = &columns[self.column()];
        let number = column.cells[record as usize];
        if number == EMPTY {
            return;
        }
        let bytes = || column.text(number).as_bytes();
        if self.is_plural() {
            column.vocabulary().rarest_words(column.text(number), words);
        }
        match self {
            Self::Whole(_) => hashes.push(number),
            Self::Rare(_) => {
                let count = column.values[number as usize].count as usize;
                hashes.extend((2..=SMALL_BLOCK).contains(&count).then_some(number));
            }
            Self::Start(_, length) => hashes.push(hash(&bytes()[..length.min(bytes().len())]) as u32),
            Self::End(_, length) => hashes.push(hash(&bytes()[bytes().len().saturating_sub(length)..]) as u32),
            Self::Word(_) => hashes.extend(words.iter().map(|(_, word)| word)),
            Self::RareWord(_) => {
                let most = column.vocabulary().count_for(SMALL_BLOCK);
                hashes.extend(words.iter().filter(|(count, _)| *count <= most).map(|(_, word)| word));
            }
            Self::TwoWords(_) => {
                for (place, (_, first)) in words.iter().enumerate() {
                    hashes.extend(words[..place].iter().map(|(_, second)| first.wrapping_add(*second)));
                }
            }
            Self::Either(_, other) => {
                let ours = column.values[number as usize].hash;
                hashes.extend(columns[other].value(record).map(|theirs| ours.wrapping_add(theirs.hash) as u32));
            }
        }
    }
}

/// A part's hashes for each of some records.
pub(super) struct Hashes {
    starts: Vec<usize>,
    all: Vec<u32>,
}

impl Hashes {
    pub(super) fn new(part: Part, columns: &[Column], records: &[u32]) -> Self {
        let mut hashes = Self { starts: Vec::with_capacity(records.len() + 1), all: Vec::with_capacity(records.len()) };
        let mut words = Vec::new();
        for group in records.chunks(GROUP) {
            if !matches!(part, Part::Whole(_)) {
                columns[part.column()].prefetch(group.iter().copied());
            }
            for record in group {
                hashes.starts.push(hashes.all.len());
                part.append(columns, *record, &mut words, &mut hashes.all);
            }
        }
        hashes.starts.push(hashes.all.len());
        hashes
    }

    /// Those of the record at a place in the list.
    pub(super) fn of(&self, place: usize) -> &[u32] {
        &self.all[self.starts[place]..self.starts[place + 1]]
    }

    pub(super) fn are_shared(&self, a: usize, b: usize) -> bool {
        let theirs = self.of(b);
        self.of(a).iter().any(|hash| theirs.contains(hash))
    }
}

/// Calls `found` with each hash that a record has for a key with these parts.
pub(super) fn key_hashes(parts: &[&Hashes], place: usize, seed: u64, found: &mut impl FnMut(u32)) {
    let (mut seed, mut rest) = (seed, parts);
    while let Some((first, others)) = rest.split_first() {
        match first.of(place) {
            [only] => (seed, rest) = (mix(seed, u64::from(*only)), others),
            several => {
                return several.iter().for_each(|hash| key_hashes(others, place, mix(seed, u64::from(*hash)), found));
            }
        }
    }
    found(seed as u32);
}

/// Records in order of their hashes for one key.
pub(super) struct Blocks(Vec<u64>);

/// The hash and the record of a member of a block.
pub(super) fn split(member: u64) -> (u32, u32) {
    ((member >> 32) as u32, member as u32)
}

impl Blocks {
    /// The members of the places `0..count` of some hashes, as records numbered from `first`.
    pub(super) fn members(parts: &[&Hashes], count: usize, first: usize) -> Vec<u64> {
        let mut members = Vec::with_capacity(count);
        for place in 0..count {
            key_hashes(parts, place, 0, &mut |hash| members.push(u64::from(hash) << 32 | (first + place) as u64));
        }
        members
    }

    pub(super) fn new(mut members: Vec<u64>) -> Self {
        members.par_sort_unstable();
        members.dedup();
        Self(members)
    }

    /// The blocks of two records or more.
    pub(super) fn iter(&self) -> impl Iterator<Item = &[u64]> {
        self.0.chunk_by(|a, b| a >> 32 == b >> 32).filter(|block| block.len() > 1)
    }
}
