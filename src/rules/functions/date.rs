//! The parts of dates and times, and cutting them down to a unit.

use arrow::datatypes::DataType;
use chrono::{Datelike, NaiveDate};

use super::{Function, function};
use crate::rules::RuleError;
use crate::rules::batch::{Fault, Outcome};
use crate::rules::call::Call;
use crate::rules::cast::cast;
use crate::rules::node::{Bound, Node};
use crate::rules::time::*;
use crate::rules::types::{DAY_TIME, LOCAL_TIMESTAMP, TIME, YEAR_MONTH, timestamp};

pub(super) const FUNCTIONS: &[Function] = &[
    function("year", "date", |call| of_date(call, |date| date.year())),
    function("quarter", "date", |call| of_date(call, |date| date.quarter() as i32)),
    function("month", "date", |call| of_date(call, |date| date.month() as i32)),
    function("day,dayofmonth", "date", |call| of_date(call, |date| date.day() as i32)),
    function("dayofyear", "date", |call| of_date(call, |date| date.ordinal() as i32)),
    function("dayofweek", "date", |call| of_date(call, |date| date.weekday().number_from_sunday() as i32)),
    function("weekday", "date", |call| of_date(call, |date| date.weekday().num_days_from_monday() as i32)),
    function("weekofyear", "date", |call| of_date(call, |date| date.iso_week().week() as i32)),
    function("dayname", "date", |call| call.apply("date_format", [call.argument(0), Node::text("E")])),
    function("monthname", "date", |call| call.apply("date_format", [call.argument(0), Node::text("MMM")])),
    function("hour", "any", |call| of_clock::<MICROS_PER_HOUR, 24>(&call)),
    function("minute", "any", |call| of_clock::<MICROS_PER_MINUTE, 60>(&call)),
    function("second", "any", |call| of_clock::<MICROS_PER_SECOND, 60>(&call)),
    function("extract,date_part,datepart", "string, any", extract),
    function("last_day", "date", |call| {
        call.returns_same(|batch| {
            batch.map(|days| date_of(days).map(|date| days + i32::from(date.num_days_in_month()) - date.day() as i32))
        })
    }),
    function("next_day", "date, string", next_day),
    function("trunc", "date, string", trunc),
    function("date_trunc", "string, timestamp", date_trunc),
    function("time_trunc", "string, time", time_trunc),
];

fn of_date(call: Call, part: impl Fn(NaiveDate) -> i32 + Send + Sync + 'static) -> Bound {
    call.returns(DataType::Int32, move |batch| batch.map(|days| date_of(days).map(&part)))
}

/// A time of day as it is, and anything else as a wall-clock reading.
fn clock(call: &Call) -> Bound {
    match call.type_of(0) {
        &TIME | &LOCAL_TIMESTAMP => Ok(call.argument(0)),
        _ => cast(call.clone().coerce(0, &timestamp())?.argument(0), &LOCAL_TIMESTAMP, call.zone),
    }
}

fn of_clock<const UNIT: i64, const CYCLE: i64>(call: &Call) -> Bound {
    let part = |micros: i64| Ok(micros.div_euclid(UNIT).rem_euclid(CYCLE) as i32);
    Ok(clock(call)?.map(DataType::Int32, move |batch| batch.map(part)))
}

/// The function that gives the field called `name`.
fn field_function(name: &str) -> Option<&'static str> {
    Some(match name.to_ascii_lowercase().as_str() {
        "year" | "y" | "years" | "yr" | "yrs" => "year",
        "yearofweek" => "yearofweek",
        "quarter" | "qtr" => "quarter",
        "month" | "mon" | "mons" | "months" => "month",
        "week" | "w" | "weeks" => "weekofyear",
        "day" | "d" | "days" => "day",
        "dayofweek" | "dow" => "dayofweek",
        "dayofweek_iso" | "dow_iso" => "dayofweek_iso",
        "doy" => "dayofyear",
        "hour" | "h" | "hours" | "hr" | "hrs" => "hour",
        "minute" | "m" | "min" | "mins" | "minutes" => "minute",
        "second" | "s" | "sec" | "seconds" | "secs" => "second",
        _ => return None,
    })
}

fn extract(call: Call) -> Bound {
    const SECONDS: DataType = DataType::Decimal128(8, 6);
    let mut call = call.days_as_time()?;
    let name = call.constant_text(0)?.to_owned();
    call.arguments.remove(0);
    let unknown = call.error(format_args!("cannot take `{name}` from this type"));
    let of_interval = |call: Call, unit: i64, cycle: i64| {
        call.returns(DataType::Int8, move |batch| batch.map(|micros: i64| Ok((micros / unit % cycle) as i8)))
    };
    match (field_function(&name).ok_or_else(|| unknown.clone())?, call.type_of(0)) {
        ("year", &YEAR_MONTH) => call.returns(DataType::Int32, |batch| batch.map(|months: i32| Ok(months / 12))),
        ("month", &YEAR_MONTH) => {
            call.returns(DataType::Int8, |batch| batch.map(|months: i32| Ok((months % 12) as i8)))
        }
        ("day", &DAY_TIME) => {
            call.returns(DataType::Int32, |batch| batch.map(|micros: i64| Ok((micros / MICROS_PER_DAY) as i32)))
        }
        ("hour", &DAY_TIME) => of_interval(call, MICROS_PER_HOUR, 24),
        ("minute", &DAY_TIME) => of_interval(call, MICROS_PER_MINUTE, 60),
        ("second", &DAY_TIME) => {
            call.returns(SECONDS, |batch| batch.map(|micros: i64| Ok(i128::from(micros % MICROS_PER_MINUTE))))
        }
        (_, &YEAR_MONTH | &DAY_TIME) => Err(unknown),
        ("second", _) => Ok(clock(&call)?
            .map(SECONDS, |batch| batch.map(|micros: i64| Ok(i128::from(micros.rem_euclid(MICROS_PER_MINUTE)))))),
        ("yearofweek", _) => of_date(call.coerce(0, &DataType::Date32)?, |date| date.iso_week().year()),
        ("dayofweek_iso", _) => call.apply("+", [call.apply("weekday", [call.argument(0)])?, Node::int(1)]),
        (function, _) => call.apply(function, [call.argument(0)]),
    }
}

fn next_day(call: Call) -> Bound {
    let weekday = call.prepare(1, |name| {
        let spells = |day: &&str| [&day[..2], &day[..3], day].iter().any(|form| form.eq_ignore_ascii_case(name));
        DAY_NAMES.iter().position(spells).ok_or_else(|| RuleError::unknown("day", name, DAY_NAMES))
    })?;
    call.returns_same(move |batch| {
        let (days, mut weekday) = (batch.values::<i32>(0), weekday.read(batch));
        batch.fill(|row| {
            let current = date_of(days.at(row))?.weekday().num_days_from_monday() as i32;
            Ok(days.at(row) + 1 + (*weekday.at(row)? as i32 - current - 1).rem_euclid(7))
        })
    })
}

const WEEK: i64 = 7 * MICROS_PER_DAY;

/// The unit that `trunc` and `date_trunc` know as `name`. An unknown one gives null.
fn truncation_unit(name: &str) -> Result<Option<Unit>, RuleError> {
    Ok(match name.to_ascii_lowercase().as_str() {
        "yyyy" | "yy" => Some(Unit::Months(12)),
        "quarter" => Some(Unit::Months(3)),
        "mm" | "mon" => Some(Unit::Months(1)),
        "dd" => Some(Unit::Micros(MICROS_PER_DAY)),
        plural if plural.ends_with('s') => None,
        singular => interval_unit(singular),
    })
}

fn truncate_day(days: i32, unit: Unit) -> Outcome<i32> {
    let date = date_of(days)?;
    match unit {
        Unit::Months(months) => {
            let first = NaiveDate::from_ymd_opt(date.year(), date.month() - date.month0() % months as u32, 1);
            Ok(first.ok_or(OUT_OF_RANGE)?.to_epoch_days())
        }
        Unit::Micros(WEEK) => Ok(days - date.weekday().num_days_from_monday() as i32),
        Unit::Micros(_) => Err(Fault::Null),
    }
}

fn floor_to(micros: i64, unit: i64) -> i64 {
    micros.saturating_sub(micros.rem_euclid(unit))
}

fn trunc(call: Call) -> Bound {
    let unit = call.prepare(1, truncation_unit)?;
    call.returns_same(move |batch| {
        let (days, mut unit) = (batch.values::<i32>(0), unit.read(batch));
        batch.fill(|row| truncate_day(days.at(row), unit.at(row)?.ok_or(Fault::Null)?))
    })
}

fn date_trunc(call: Call) -> Bound {
    let (unit, zone) = (call.prepare(0, truncation_unit)?, call.zone);
    call.returns(timestamp(), move |batch| {
        let (instants, mut unit) = (batch.values::<i64>(1), unit.read(batch));
        batch.fill(|row| match unit.at(row)?.ok_or(Fault::Null)? {
            Unit::Micros(unit @ ..WEEK) => zone.adjust(instants.at(row), |local| Ok(floor_to(local, unit))),
            unit => zone.instant(start_of(truncate_day(day_of(zone.local(instants.at(row))?), unit)?)?),
        })
    })
}

/// The microseconds in a unit that is shorter than a day.
pub(super) fn clock_unit(name: &str) -> Result<i64, RuleError> {
    match truncation_unit(name)? {
        Some(Unit::Micros(micros @ ..MICROS_PER_DAY)) => Ok(micros),
        _ => Err(RuleError::unknown("unit", name, ["HOUR", "MINUTE", "SECOND", "MILLISECOND", "MICROSECOND"])),
    }
}

fn time_trunc(call: Call) -> Bound {
    let unit = call.prepare(0, clock_unit)?;
    call.returns(TIME, move |batch| {
        let (times, mut unit) = (batch.values::<i64>(1), unit.read(batch));
        batch.fill(|row| Ok(floor_to(times.at(row), *unit.at(row)?)))
    })
}
