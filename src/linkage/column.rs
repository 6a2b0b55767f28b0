//! One field of every record: its values normalised and interned, and what they are like.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::level::{BANDS, Level, Likeness};
use super::vocabulary::Vocabulary;
use crate::vector::prefetch;

/// In place of the number of a value, for a record that has none.
pub(super) const EMPTY: u32 = u32::MAX;
/// How many records a profile reads.
const PROFILED: usize = 2000;

/// What a field's values are like, which decides how they are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Shape {
    /// One word, such as a surname.
    Name,
    /// Several words.
    Text,
    /// Largely digits, such as a telephone number or a postcode.
    Code,
    Date,
    /// A number with a fraction, such as a price.
    Amount,
}

/// A distinct value.
#[derive(Clone, Copy)]
pub(super) struct Value {
    /// Of its letters and digits alone, so it is the same in every column.
    pub hash: u64,
    pub sketch: u64,
    /// Where its text ends.
    pub end: usize,
    /// How many records hold it.
    pub count: u32,
    /// The number that it spelled, or NaN.
    pub amount: f32,
}

/// Values that differ only in case, accents, spaces and punctuation are one value.
#[derive(Default)]
pub(crate) struct Column {
    /// The number of each record's value.
    pub(super) cells: Vec<u32>,
    pub(super) values: Vec<Value>,
    /// Lower-case words, with one space between those of a value.
    pub(super) text: String,
    pub(super) vocabulary: OnceLock<Vocabulary>,
}

/// What a sample of a column shows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Profile {
    pub shape: Shape,
    /// The share of records that have a value.
    pub filled: f64,
    /// How many do.
    pub holders: f64,
    /// The share of those whose value is in each band.
    pub bands: [f64; BANDS],
    /// How much a value says about which record holds it, on average.
    pub bits: f64,
    /// Of a value, in bytes.
    pub length: f64,
    /// The share of those bytes that are digits.
    pub digits: f64,
    /// The share of values that are several words, of which the first or the last is a number.
    pub numbered: f64,
    /// Of dates, the years that the middle half span.
    pub years: u32,
}

impl Profile {
    /// How much the field says of a record, on average.
    pub(super) fn says(&self) -> f64 {
        self.bits * self.filled
    }

    /// Whether a value is typically held by fewer than three records.
    pub(super) fn is_nearly_unique(&self) -> bool {
        self.bits > self.holders.log2() - 1.5
    }
}

impl Column {
    pub(super) fn value(&self, record: u32) -> Option<&Value> {
        self.values.get(self.cells[record as usize] as usize)
    }

    pub(super) fn text(&self, number: u32) -> &str {
        let start = (number as usize).checked_sub(1).map_or(0, |previous| self.values[previous].end);
        &self.text[start..self.values[number as usize].end]
    }

    /// Starts loading the values of some records, and then their texts.
    pub(super) fn prefetch(&self, records: impl Iterator<Item = u32> + Clone) {
        let numbers =
            records.map(|record| self.cells[record as usize] as usize).filter(|number| *number < self.values.len());
        for number in numbers.clone() {
            prefetch(&self.values, number);
            prefetch(&self.values, number.saturating_sub(1));
        }
        for end in numbers.map(|number| self.values[number].end) {
            prefetch(self.text.as_bytes(), end);
            prefetch(self.text.as_bytes(), end.saturating_sub(32));
        }
    }

    /// How common its words and runs of characters are.
    pub(super) fn vocabulary(&self) -> &Vocabulary {
        self.vocabulary.get_or_init(|| Vocabulary::of(self))
    }

    /// The values of up to `most` records, spread evenly over those that have one.
    pub(super) fn spread(&self, most: usize) -> impl Iterator<Item = u32> {
        self.cells.iter().copied().filter(|cell| *cell != EMPTY).step_by(self.filled().div_ceil(most).max(1))
    }

    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| **cell != EMPTY).count()
    }

    fn bands(&self) -> [f64; BANDS] {
        let mut records = [0; BANDS];
        self.values
            .iter()
            .for_each(|value| records[Level::new(Likeness::Equal, false, value.count).band()] += value.count);
        let filled = f64::from(records.iter().sum::<u32>().max(1));
        records.map(|records| f64::from(records) / filled)
    }

    pub(super) fn profile(&self) -> Profile {
        let (sample, filled): (Vec<u32>, _) = (self.spread(PROFILED).collect(), self.filled() as f64);
        let mean = |measure: &dyn Fn(&str, &Value) -> f64| {
            let each = sample.iter().map(|number| measure(self.text(*number), &self.values[*number as usize]));
            each.sum::<f64>() / sample.len().max(1) as f64
        };
        let length = mean(&|text, _| text.len() as f64);
        let digits = mean(&|text, _| text.bytes().filter(u8::is_ascii_digit).count() as f64) / length.max(1.0);
        let words = mean(&|text, _| text.split(' ').count() as f64);
        let shape = if mean(&|_, value| f64::from(value.amount.fract().abs() > 0.0)) > 0.3
            && mean(&|_, value| f64::from(value.amount.is_nan())) < 0.2
        {
            Shape::Amount
        } else if mean(&|text, _| f64::from(is_date(text))) > 0.7 {
            Shape::Date
        } else if digits > 0.25 && length < 16.0 && (words < 2.5 || digits > 0.6) {
            Shape::Code
        } else if words < 1.5 && length < 16.0 {
            Shape::Name
        } else {
            Shape::Text
        };
        let bits = mean(&|_, value| (filled / f64::from(value.count)).log2());
        let is_number = |word: &str| word.starts_with(|first: char| first.is_ascii_digit());
        let ends = |text: &str| Some(is_number(text.split_once(' ')?.0) || is_number(text.rsplit_once(' ')?.1));
        let numbered = mean(&|text, _| f64::from(ends(text) == Some(true)));
        let (holders, filled) = (filled, filled / self.cells.len().max(1) as f64);
        let year = |number: &u32| self.text(*number).split(' ').find(|part| part.len() == 4)?.parse::<u32>().ok();
        let mut years: Vec<u32> = sample.iter().filter(|_| shape == Shape::Date).filter_map(year).collect();
        years.sort_unstable();
        let years = years
            .get(3 * years.len() / 4)
            .filter(|_| 2 * years.len() > sample.len())
            .map_or(0, |late| late - years[years.len() / 4]);
        Profile { shape, filled, holders, bands: self.bands(), bits, length, digits, numbered, years }
    }
}

/// Whether a text is three numbers with the lengths of a year, a month and a day.
fn is_date(text: &str) -> bool {
    let lengths: Vec<usize> = text.split(' ').map(str::len).collect();
    let is_numeric = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b' ');
    is_numeric && matches!(lengths[..], [4, 1..=2, 1..=2] | [1..=2, 1..=2, 2 | 4])
}
