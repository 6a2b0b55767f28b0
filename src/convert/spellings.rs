//! Telling a stray ambiguous value from a column that is written that way throughout.

use serde::{Deserialize, Serialize};

/// How the values of one column were spelled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spellings {
    /// Values that are not null.
    pub values: u64,
    /// Values with two meanings, such as `01/02/2025` or `1,234`.
    pub ambiguous: u64,
    /// Values in the same style that happen to have one, such as `31/01/2025` or `1,234,567`.
    pub alike: u64,
    /// Numbers too small to have a thousands separator, which say nothing about the style.
    pub small: u64,
    /// Values with a decimal comma.
    pub commas: u64,
    /// Values with a decimal point, and those of them that could be thousands, such as `1.234`.
    pub points: u64,
    pub points_like_thousands: u64,
    /// The first ambiguous value's record number, and what is wrong with it.
    pub example: Option<(i64, String)>,
}

impl Spellings {
    pub(crate) fn add(&mut self, other: Self) {
        self.values += other.values;
        self.ambiguous += other.ambiguous;
        self.alike += other.alike;
        self.small += other.small;
        self.commas += other.commas;
        self.points += other.points;
        self.points_like_thousands += other.points_like_thousands;
        self.example = self.example.take().into_iter().chain(other.example).min();
    }

    /// Why the column as a whole cannot be read without a setting, if that is so.
    pub(crate) fn objection(&self) -> Option<String> {
        let in_style = self.ambiguous + self.alike;
        let is_more_than_stray = self.ambiguous >= 3 && in_style * 100 >= self.values;
        let telling = if is_more_than_stray { self.values.saturating_sub(self.small) } else { self.values };
        if let Some((record, fault)) = self.example.as_ref().filter(|_| in_style * 2 > telling) {
            return Some(format!("is written in an ambiguous way throughout: in record {record}, {fault}"));
        }
        let points_may_group = self.points > 0 && self.points == self.points_like_thousands;
        (points_may_group && self.commas * 4 >= self.points).then(|| {
            "has decimal commas, and also values like 1.234 whose point may mark thousands: set `input.decimal`".into()
        })
    }
}
