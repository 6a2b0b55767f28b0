//! In which order a step's files load, and what it expects of them.

use std::fmt;

use chrono::{Datelike, Days, Months, NaiveDate, Weekday};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use crate::error::Problem;

/// The order in which a step's files load.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum OrderBy {
    /// As `from` lists them, and by path within each pattern. A run of digits counts as a number.
    #[default]
    Name,
    /// By their times of modification.
    Modified,
    /// By a part of their names.
    NamePattern {
        /// A regular expression. Its first group, or else all that it matches, is the part.
        pattern: String,
        /// A datetime pattern, if the part is a date.
        format: Option<String>,
    },
    /// By a field at the top of each.
    HeaderField {
        /// Its number in the first line, its label, or a column of the first record.
        field: String,
        /// A datetime pattern, if the field is a date.
        format: Option<String>,
    },
}

impl<'de> Deserialize<'de> for OrderBy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OrderForms)
    }
}

impl JsonSchema for OrderBy {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "OrderBy".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let keys = json_schema!({"name_pattern": {"type": "string"}, "header_field": {"type": ["string", "integer"]}, "format": {"type": "string"}});
        json_schema!({"anyOf": [{"enum": ["name", "modified"]}, {"type": "object", "properties": keys, "additionalProperties": false}]})
    }
}

struct OrderForms;

impl<'de> Visitor<'de> for OrderForms {
    type Value = OrderBy;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("`name`, `modified`, or a map with `name_pattern` or `header_field`")
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<OrderBy, E> {
        match word {
            "name" => Ok(OrderBy::Name),
            "modified" => Ok(OrderBy::Modified),
            _ => Err(E::invalid_type(de::Unexpected::Str(word), &self)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<OrderBy, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Keys {
            name_pattern: Option<String>,
            header_field: Option<String>,
            format: Option<String>,
        }
        let Keys { name_pattern, header_field, format } =
            Keys::deserialize(de::value::MapAccessDeserializer::new(entries))?;
        match (name_pattern, header_field) {
            (Some(pattern), None) => Ok(OrderBy::NamePattern { pattern, format }),
            (None, Some(field)) => Ok(OrderBy::HeaderField { field, format }),
            _ => Err(de::Error::custom("give either `name_pattern` or `header_field`")),
        }
    }
}

/// What a step expects of each delivery, and when it expects one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Expect {
    /// How many records each has.
    pub rows: Option<Bounds>,
    /// A regular expression for its last line, which is not loaded. A group named `rows` states its records.
    pub trailer: Option<String>,
    /// The load calendar: how often one is due.
    pub every: Option<Period>,
    /// Days on which none is due.
    #[schemars(with = "Vec<String>")]
    pub holidays: Vec<NaiveDate>,
}

/// The least and the most that a count may be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Bounds {
    /// The least.
    pub min: Option<u64>,
    /// The most.
    pub max: Option<u64>,
}

impl Bounds {
    /// Whether a count is within them.
    pub(crate) fn contains(self, count: u64) -> bool {
        (self.min.unwrap_or(0)..=self.max.unwrap_or(u64::MAX)).contains(&count)
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.min, self.max) {
            (Some(min), Some(max)) => write!(f, "from {min} to {max}"),
            (None, Some(max)) => write!(f, "at most {max}"),
            (min, None) => write!(f, "at least {}", min.unwrap_or(0)),
        }
    }
}

/// How often a delivery is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Period {
    /// Every day.
    Day,
    /// Monday to Friday.
    Weekday,
    /// Once from each Monday to Sunday.
    Week,
    /// Once in each calendar month.
    Month,
}

impl Period {
    /// The first day of the period that `date` is in.
    pub(crate) fn start(self, date: NaiveDate) -> NaiveDate {
        match self {
            Self::Day | Self::Weekday => date,
            Self::Week => date.week(Weekday::Mon).checked_first_day().unwrap_or(date),
            Self::Month => date.with_day(1).unwrap_or(date),
        }
    }

    /// The first day of the next period that is due after that of `date`. A holiday excuses its whole period.
    pub(crate) fn next_due(self, date: NaiveDate, holidays: &[NaiveDate]) -> Option<NaiveDate> {
        let next = |start: &NaiveDate| match self {
            Self::Day | Self::Weekday => start.succ_opt(),
            Self::Week => start.checked_add_days(Days::new(7)),
            Self::Month => start.checked_add_months(Months::new(1)),
        };
        let is_off = |start: NaiveDate| {
            self == Self::Weekday && start.weekday().number_from_monday() > 5
                || holidays.iter().any(|holiday| self.start(*holiday) == start)
        };
        std::iter::successors(next(&self.start(date)), next).find(|start| !is_off(*start))
    }
}

impl Expect {
    /// A mistake, with the key that it is at.
    pub(super) fn mistake(&self) -> Option<(&'static str, Problem)> {
        if self.rows.is_some_and(|rows| rows.min.zip(rows.max).is_some_and(|(min, max)| min > max)) {
            return Some(("expect/rows", Problem::new("`min` is greater than `max`")));
        }
        let is_idle = self.every.is_none() && !self.holidays.is_empty();
        is_idle.then(|| ("expect/holidays", Problem::new("`holidays` need `every`").hint("add `every: day`")))
    }
}
