//! Dates, times, zones and intervals: their arithmetic, and their text.

pub(crate) mod clock;
mod format;
mod interval;
mod iso;
mod parse;
mod pattern;
mod zone;

use chrono::{DateTime, Months, NaiveDate, NaiveDateTime};

pub(super) use interval::{Interval, Unit, interval_unit, write_calendar, write_day_time, write_year_month};
pub(super) use iso::{parse_clock, parse_date, parse_time, parse_timestamp, write_date, write_time};
pub use parse::ParsedDateTime;
pub use pattern::DatePattern;
pub(super) use zone::Zone;

use super::batch::Outcome;

pub(super) const MICROS_PER_SECOND: i64 = 1_000_000;
pub(super) const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub(super) const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub(super) const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;

pub(super) const OUT_OF_RANGE: &str = "the date is out of range";

pub(super) const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const DAY_NAMES: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// The date that is `days` after 1970-01-01.
#[inline]
pub(super) fn date_of(days: i32) -> Outcome<NaiveDate> {
    NaiveDate::from_epoch_days(days).ok_or_else(|| OUT_OF_RANGE.into())
}

/// The wall-clock reading that is `micros` after 1970-01-01 00:00.
#[inline]
pub(super) fn datetime_of(micros: i64) -> Outcome<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|instant| instant.naive_utc()).ok_or_else(|| OUT_OF_RANGE.into())
}

/// The inverse of [`datetime_of`].
pub(super) fn micros_of(datetime: NaiveDateTime) -> i64 {
    datetime.and_utc().timestamp_micros()
}

/// The day on which a wall-clock reading falls.
pub(super) fn day_of(micros: i64) -> i32 {
    micros.div_euclid(MICROS_PER_DAY) as i32
}

/// The wall-clock reading at which a day starts.
pub(super) fn start_of(days: i32) -> Outcome<i64> {
    i64::from(days).checked_mul(MICROS_PER_DAY).ok_or_else(|| OUT_OF_RANGE.into())
}

/// Adds months to a day. Past the end of a shorter month, the result is its last day.
pub(super) fn add_months(days: i32, months: i32) -> Outcome<i32> {
    let (date, count) = (date_of(days)?, Months::new(months.unsigned_abs()));
    let moved = if months < 0 { date.checked_sub_months(count) } else { date.checked_add_months(count) };
    Ok(moved.ok_or(OUT_OF_RANGE)?.to_epoch_days())
}
