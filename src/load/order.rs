//! Where a file stands among a step's others.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use chrono::{Month, NaiveDate, TimeDelta};
use regex::Regex;

use crate::error::{Place, Problem, Result};
use crate::input::{Found, Survey};
use crate::lake::DeliveryRecord;
use crate::model::{OrderBy, Step};
use crate::rules::{DatePattern, compile_regex};
use crate::text::sort_key;

/// Such as 2026-01-31, 20260131 or 2026_01, with the year first so that it has one meaning.
static DATE: LazyLock<Regex> = LazyLock::new(|| {
    let date = "((?:19|20)[0-9]{2})[-_./]?(0[1-9]|1[0-2])(?:[-_./]?([0-3][0-9])(?:[0-9]{2}){0,3})?";
    // It ends a word, so that a run of hexadecimal digits does not pass for one.
    Regex::new(&format!("(?:^|[^0-9]){date}(?:[^0-9a-f]|$)")).expect("the pattern is valid")
});

/// Such as 31012026, 1_31_2026 or 31-01-26.
static YEAR_LAST: LazyLock<Regex> = LazyLock::new(|| {
    let (two, short, year) = ("([0-3][0-9])", "([0-3]?[0-9])[-_.]", "((?:19|20)[0-9]{2})");
    let date = format!("{two}{two}{year}|{short}{short}{year}|{two}[-_.]{two}[-_.]([0-9]{{2}})");
    Regex::new(&format!("(?:^|[^0-9])(?:{date})(?:[^0-9a-f]|$)")).expect("the pattern is valid")
});

/// A step's `order_by`, ready for use.
pub(crate) struct Order<'a> {
    by: &'a OrderBy,
    pattern: Option<Regex>,
    format: Option<(&'a str, DatePattern)>,
}

impl<'a> Order<'a> {
    pub(crate) fn of(step: &'a Step) -> Result<Self> {
        let (pattern, format) = match &step.order_by {
            OrderBy::NamePattern { pattern, format } => (Some(pattern), format.as_deref()),
            OrderBy::HeaderField { format, .. } => (None, format.as_deref()),
            OrderBy::Name | OrderBy::Modified => (None, None),
        };
        let invalid = |key| move |error| step.origin.invalid(key, Problem::from(error));
        let format = format.map(|text| DatePattern::for_source(text).map(|format| (text, format)));
        Ok(Self {
            by: &step.order_by,
            pattern: pattern
                .map(|pattern| compile_regex(pattern))
                .transpose()
                .map_err(invalid("order_by/name_pattern"))?,
            format: format.transpose().map_err(invalid("order_by/format"))?,
        })
    }

    /// The text that a file is ordered by, or `None` where that is its path. A date is in ISO 8601.
    pub(super) fn position<'s>(
        &self,
        file: &Found,
        survey: impl FnOnce() -> Result<&'s Survey>,
    ) -> Result<Option<String>> {
        let refuse = |message: String| Problem::new(message).at(Place::file(&file.name)).refused();
        let text = match self.by {
            OrderBy::Name => return Ok(None),
            OrderBy::Modified => return Ok(Some(file.modified.format("%FT%T%.9f").to_string())),
            OrderBy::NamePattern { pattern, .. } => {
                let found = self.pattern.as_ref().and_then(|pattern| pattern.captures(file.file_name()));
                let part = found.and_then(|groups| groups.get(1).or(groups.get(0)));
                let missing =
                    || refuse(format!("its name does not match `{pattern}`, so it has no place in the order"));
                part.ok_or_else(missing)?.as_str().to_owned()
            }
            OrderBy::HeaderField { field, .. } => {
                let value = survey()?.header_field(field)?.filter(|value| !value.is_empty());
                value.ok_or_else(|| refuse(format!("it has no header field `{field}` to be ordered by")))?
            }
        };
        let Some((written, format)) = &self.format else { return Ok(Some(text)) };
        let parsed =
            format.parse(&text).ok_or_else(|| refuse(format!("`{text}` is not a date of the form `{written}`")))?;
        let local = parsed.date.unwrap_or_default().and_time(parsed.time.unwrap_or_default());
        let offset = TimeDelta::seconds(parsed.offset_seconds.unwrap_or(0).into());
        Ok(Some(local.checked_sub_signed(offset).unwrap_or(local).format("%FT%T%.6f").to_string()))
    }
}

/// A file's place in the order.
#[derive(Clone, Copy)]
pub(super) struct Standing<'a> {
    pub path: &'a str,
    pub position: Option<&'a str>,
}

impl<'a> Standing<'a> {
    pub(super) fn of(delivery: &'a DeliveryRecord) -> Self {
        Self { path: &delivery.path, position: delivery.position.as_deref() }
    }

    /// The day that it is for: the one in its position, or else the last one in its path.
    pub(super) fn date(self) -> Option<NaiveDate> {
        let within = |text: &str| {
            let found = DATE.captures_iter(text).last()?;
            let number = |group| found.get(group).map_or(Some(1), |digits| digits.as_str().parse::<u32>().ok());
            NaiveDate::from_ymd_opt(number(1)? as i32, number(2)?, number(3)?)
        };
        let name = self.path.rsplit('/').next();
        self.position.and_then(within).or_else(|| name.and_then(within)).or_else(|| within(self.path))
    }

    pub(super) fn key(self) -> (Option<Vec<u8>>, Vec<u8>) {
        (self.position.map(sort_key), sort_key(self.path))
    }

    /// Whether it is known to hold newer data than `other`. Names say so only if they differ in their dates.
    pub(super) fn is_newer_than(self, other: Self) -> bool {
        let series = |path: &str| path.replace(|c: char| c.is_ascii_digit(), "");
        match (self.position, other.position) {
            (Some(own), Some(others)) => sort_key(own) > sort_key(others),
            (None, None) => {
                series(self.path) == series(other.path)
                    && sort_key(self.path) > sort_key(other.path)
                    && other.date().is_some_and(|date| self.date() > Some(date))
            }
            _ => false,
        }
    }
}

/// Refuses files that are in order of name, if their names hold dates which say otherwise.
pub(super) fn check_name_order(files: &[&Found]) -> Result<()> {
    let dates: Vec<_> = files.iter().map(|file| unsortable_dates(file.file_name())).collect();
    // A reading counts if every such name has it.
    let is_possible = |reading: &usize| dates.iter().all(|own| own[*reading].is_some() || *own == [None; 2]);
    let possible: Vec<_> = (0..2).filter(is_possible).collect();
    let is_backwards = |at: &usize| {
        let mut readings = possible.iter().map(|reading| (dates[at - 1][*reading], dates[*at][*reading]));
        readings.any(|(first, second)| second.is_some() && first > second)
    };
    let series =
        |file: &Found| words(file.file_name()).filter(|word| word.parse::<Month>().is_err()).collect::<String>();
    let Some(at) = (1..files.len()).filter(|at| series(files[at - 1]) == series(files[*at])).find(is_backwards) else {
        return Ok(());
    };
    let (first, second) = (files[at - 1].file_name(), files[at].file_name());
    let problem = Problem::new(format!("{first} comes before {second} by name, and may be for a later day"));
    let hint = r"say which is newer, with `order_by: modified` or such as `order_by: {name_pattern: '_(\d+)', format: ddMMyyyy}`";
    Err(problem.hint(hint).refused())
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_alphabetic())
}

/// The date in a name that has its year last or its month in letters: read with the day first, and with the month first.
fn unsortable_dates(name: &str) -> [Option<NaiveDate>; 2] {
    if (Standing { path: name, position: None }).date().is_some() {
        return [None; 2];
    }
    if let Some(found) = YEAR_LAST.captures(name) {
        let [first, second, year] = found.extract().1.map(|digits| digits.parse().unwrap_or_default());
        return [(second, first), (first, second)].map(|(month, day)| NaiveDate::from_ymd_opt(year as i32, month, day));
    }
    let number = |digits: RangeInclusive<usize>| {
        name.split(|c: char| !c.is_ascii_digit()).find(|run| digits.contains(&run.len()))?.parse().ok()
    };
    let month = words(name).find_map(|word| word.parse::<Month>().ok());
    let (year, day) = (number(4..=4).unwrap_or(2000), number(1..=2).unwrap_or(1));
    [month.and_then(|month| NaiveDate::from_ymd_opt(year as i32, month.number_from_month(), day)); 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_found_in_paths() {
        for (path, date) in [
            ("/in/orders_2026-01-31.csv", Some("2026-01-31")),
            ("/in/2020-01-01/orders20260131235959.csv", Some("2026-01-31")),
            ("/in/orders_2026-02.csv", Some("2026-02-01")),
            ("/in/2026/03/04/orders.csv", Some("2026-03-04")),
            ("/in/orders_2026.csv", None),
            ("/in/orders_31-01-2026.csv", None),
            ("/in/9f202601ab.csv", None),
        ] {
            let found = Standing { path, position: None }.date().map(|date| date.to_string());
            assert_eq!(found.as_deref(), date, "{path}");
        }
    }

    #[test]
    fn digits_sort_as_numbers() {
        let names = ["a", "a2", "a2b", "a010", "a11", "ab", "b1"];
        assert!(names.map(sort_key).is_sorted());
    }
}
