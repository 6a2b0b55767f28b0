//! The `calendar:` section of a model.

use std::fmt;

use chrono::{Month, NaiveDate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::check::Checker;
use super::{Attribute, List, Model, Orphans, is_default};
use crate::error::Problem;

/// What the names of calendar columns start with, before a `_`.
pub(crate) const CALENDAR_PREFIX: &str = "calendar";

/// Calendar columns for one date.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Calendar {
    /// The date or timestamp attribute.
    pub key: String,
    /// The columns to add. The default is year, quarter, month, day and day of the week, with the fiscal year and
    /// quarter if there is a `fiscal_start`; or else all those of `table`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes: List,
    /// When the fiscal year starts: a month's number or name, or a day such as `April 6`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fiscal_start: Option<FiscalStart>,
    /// An entity with one row for each date, whose columns are added.
    #[serde(default, skip_serializing_if = "is_default")]
    pub table: Option<String>,
    /// What becomes of a row whose date is not in `table`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub orphans: Orphans,
    /// Publishes the rows in a Hive-style folder for each day, month or year.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partition: Option<Partition>,
}

/// The span of one published folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Partition {
    /// `year=2026/month=1/day=5`
    Day,
    /// `year=2026/month=1`
    Month,
    /// `year=2026`
    Year,
}

/// The first day of every fiscal year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub(crate) struct FiscalStart {
    /// From 1 to 12.
    pub month: u8,
    /// From 1 to 28, so that every quarter can start on it.
    pub day: u8,
}

/// A calendar column that is computed from the date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CalendarAttribute {
    /// The year.
    Year,
    /// 1 to 4.
    Quarter,
    /// 1 to 12.
    Month,
    /// The day of the month.
    Day,
    /// Monday is 1.
    DayOfWeek,
    /// The ISO 8601 week.
    IsoWeek,
    /// Saturday or Sunday.
    IsWeekend,
    /// The year in which the fiscal year ends.
    FiscalYear,
    /// 1 to 4, counted from `fiscal_start`.
    FiscalQuarter,
    /// 1 to 12, counted from `fiscal_start`.
    FiscalMonth,
}

impl CalendarAttribute {
    /// Each one, with what a model calls it.
    pub(crate) const NAMED: [(&str, Self); 10] = [
        ("year", Self::Year),
        ("quarter", Self::Quarter),
        ("month", Self::Month),
        ("day", Self::Day),
        ("day_of_week", Self::DayOfWeek),
        ("iso_week", Self::IsoWeek),
        ("is_weekend", Self::IsWeekend),
        ("fiscal_year", Self::FiscalYear),
        ("fiscal_quarter", Self::FiscalQuarter),
        ("fiscal_month", Self::FiscalMonth),
    ];

    /// The one that a model calls `name`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, part)| *part)
    }

    /// The column's name in the lake.
    pub(crate) fn column(self) -> String {
        let name = Self::NAMED.iter().find(|(_, part)| *part == self).map_or("", |(name, _)| name);
        format!("{CALENDAR_PREFIX}_{name}")
    }
}

impl Calendar {
    /// The columns to compute. `in_table` says which names the user's own calendar has, and so supplies.
    pub(crate) fn computed(&self, in_table: impl Fn(&str) -> bool) -> Vec<CalendarAttribute> {
        let usual = ["year", "quarter", "month", "day", "day_of_week"].into_iter().filter(|_| self.table.is_none());
        let fiscal = ["fiscal_year", "fiscal_quarter"].into_iter().filter(|_| self.fiscal_start.is_some());
        let default = usual.chain(fiscal).filter(|_| self.attributes.is_empty());
        let names = self.attributes.iter().map(String::as_str).chain(default);
        names.filter(|name| !in_table(name)).filter_map(CalendarAttribute::named).collect()
    }
}

impl Model {
    /// The entities whose rows are joined to this one's: its parents, and its own calendar.
    pub(crate) fn joined_entities(&self) -> impl Iterator<Item = &String> {
        let calendar = self.calendar.iter().filter_map(|calendar| calendar.table.as_ref());
        self.parents.iter().map(|parent| &parent.entity).chain(calendar)
    }

    /// Those of them that are not the entity itself.
    pub(crate) fn other_joined_entities(&self) -> impl Iterator<Item = &String> {
        self.joined_entities().filter(|entity| **entity != self.entity)
    }
}

impl FiscalStart {
    fn parse(text: &str) -> Option<Self> {
        let words: Vec<&str> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let number = |word: &str| word.trim_end_matches(['s', 't', 'n', 'd', 'r', 'h']).parse::<u8>().ok();
        let named = |word: &str| word.parse::<Month>().ok().map(|month| month.number_from_month() as u8);
        let (month, day) = match words[..] {
            [month] if month == text.trim() => (named(month).or(month.parse().ok())?, 1),
            [month, day] | [day, month] if named(month).is_some() => (named(month)?, number(day)?),
            // In digits alone, 01-04 and 04-06 mean different days in different countries.
            [month, day] if text.contains('-') => (number(month)?, number(day).filter(|day| *day == 1 || *day > 12)?),
            [_, month, day] if text.parse::<NaiveDate>().is_ok() => (number(month)?, number(day)?),
            _ => return None,
        };
        ((1..=12).contains(&month) && (1..=28).contains(&day)).then_some(Self { month, day })
    }
}

impl Default for FiscalStart {
    fn default() -> Self {
        Self { month: 1, day: 1 }
    }
}

impl TryFrom<serde_json::Value> for FiscalStart {
    type Error = String;

    fn try_from(written: serde_json::Value) -> Result<Self, String> {
        let text = written.as_str().map_or_else(|| written.to_string(), String::from);
        Self::parse(&text).ok_or_else(|| {
            format!("`fiscal_start` is a month, such as 4 or April, or a day up to the 28th, such as April 6; `{text}` is not")
        })
    }
}

impl fmt::Display for FiscalStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", Month::try_from(self.month).map_or("", |month| month.name()), self.day)
    }
}

impl Serialize for FiscalStart {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.day == 1 { serializer.serialize_u8(self.month) } else { serializer.collect_str(self) }
    }
}

impl Checker<'_> {
    pub(super) fn calendar(&mut self, calendar: &Calendar) {
        if let Some(attribute @ Attribute { name, kind, .. }) = self.attribute_named("calendar/key", &calendar.key) {
            let message = format!("a calendar needs a date or timestamp, and `{name}` is {kind}");
            self.forbid(!kind.is_dated(), "calendar/key", message);
            let message = format!("`{name}` is joined to a calendar, so it cannot be imputed by a mode");
            self.forbid(calendar.table.is_some() && attribute.statistic().is_some(), "calendar/key", message);
        }
        let in_hub = self.model.hub.is_some();
        self.forbid(in_hub && calendar.partition.is_some(), "calendar/partition", "a hub cannot be partitioned");
        if let Some(table) = &calendar.table {
            self.identifier("calendar/table", "an entity", table);
            self.forbid(in_hub, "calendar/table", "a hub cannot join a calendar");
            return self.forbid(*table == self.model.entity, "calendar/table", "an entity cannot be its own calendar");
        }
        let message = "`orphans` applies only to a calendar with a `table`";
        self.forbid(calendar.orphans != Orphans::default(), "calendar/orphans", message);
        for (index, name) in calendar.attributes.iter().enumerate() {
            if CalendarAttribute::named(name).is_none() {
                let known = CalendarAttribute::NAMED.map(|(name, _)| name);
                let problem = Problem::new(format!("unknown value `{name}`")).suggest(name, known);
                self.report(&format!("calendar/attributes/{index}"), problem);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::FiscalStart;

    #[test]
    fn a_fiscal_start_is_read_in_any_spelling_that_has_one_meaning() {
        let read = |text| FiscalStart::parse(text).map(|start| (start.month, start.day));
        for text in ["4", "04", "April", "apr", "APRIL 1", "1 April", "1st Apr", "04-01", "--04-01", "2025-04-01"] {
            assert_eq!(read(text), Some((4, 1)), "{text}");
        }
        for text in ["April 6", "6th April", "6-Apr", "2025-04-06"] {
            assert_eq!(read(text), Some((4, 6)), "{text}");
        }
        for text in ["0", "13", "-4", "01-04", "04-06", "04/01", "1.4", "April 31", "spring", ""] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
