//! Dates, times and intervals from their parts, from counts since 1970, from other zones and from the clock.

use std::sync::Arc;

use arrow::array::TimestampMicrosecondArray;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::NaiveDate;

use super::arithmetic::checked;
use super::{Function, function};
use crate::rules::batch::{Batch, Computed, Fault, Outcome};
use crate::rules::call::Call;
use crate::rules::cast::cast;
use crate::rules::decimal::{self, Rounding, Shape};
use crate::rules::node::{Bound, Node};
use crate::rules::time::*;
use crate::rules::types::*;

const TIMESTAMP_PARTS: &str = "any, any?, any?, int?, int?, decimal(16,6)?, string?";
const INTERVAL_PARTS: &str = "int = 0, int = 0, int = 0, int = 0, int = 0, int = 0, decimal(18,6) = 0";

pub(super) const FUNCTIONS: &[Function] = &[
    function("make_date", "int, int, int", make_date),
    function("make_time", "int, int, decimal(16,6)", |call| time_of_day(call, false)),
    function("make_timestamp,make_timestamp_ltz", TIMESTAMP_PARTS, make_timestamp),
    function("try_make_timestamp,try_make_timestamp_ltz", TIMESTAMP_PARTS, |call| call.leniently(make_timestamp)),
    function("make_timestamp_ntz", "any, any, int?, int?, int?, decimal(16,6)?", make_local),
    function("try_make_timestamp_ntz", "any, any, int?, int?, int?, decimal(16,6)?", |call| call.leniently(make_local)),
    function("make_ym_interval", "int = 0, int = 0", |call| call.returns(YEAR_MONTH, |batch| batch.zip(months))),
    function("make_dt_interval", "int = 0, int = 0, int = 0, decimal(18,6) = 0", |call| {
        call.returns(DAY_TIME, |batch| {
            let (days, time) = (batch.values::<i32>(0), duration(batch, 1));
            batch.fill(|row| checked(start_of(days.at(row))?.checked_add(time(row)?)))
        })
    }),
    function("make_interval", INTERVAL_PARTS, |call| call.returns(CALENDAR_INTERVAL, make_interval)),
    function("try_make_interval", INTERVAL_PARTS, |call| {
        call.leniently(|call| call.returns(CALENDAR_INTERVAL, make_interval))
    }),
    function("unix_date", "date", |call| call.returns(DataType::Int32, |batch| batch.map(Ok::<i32, _>))),
    function("date_from_unix_date", "int", |call| call.returns(DataType::Date32, |batch| batch.map(Ok::<i32, _>))),
    function("unix_seconds", "timestamp", count_of::<MICROS_PER_SECOND>),
    function("unix_millis", "timestamp", count_of::<1000>),
    function("unix_micros", "timestamp", count_of::<1>),
    function("timestamp_seconds", "numeric", |call| from_seconds(call, true)),
    function("timestamp_millis", "integral", |call| from_count(call, 1000)),
    function("timestamp_micros", "integral", |call| from_count(call, 1)),
    function("time_to_seconds", "time", |call| {
        call.returns(DataType::Decimal128(14, 6), |batch| batch.map(|micros: i64| Ok(i128::from(micros))))
    }),
    function("time_to_millis", "time", count_of::<1000>),
    function("time_to_micros", "time", count_of::<1>),
    function("time_from_seconds", "numeric", |call| within_day(from_seconds(call, false)?)),
    function("time_from_millis", "integral", |call| within_day(from_count(call, 1000)?)),
    function("time_from_micros", "integral", |call| within_day(from_count(call, 1)?)),
    function("from_utc_timestamp", "timestamp, string", |call| in_zone(call, timestamp(), Zone::local)),
    function("to_utc_timestamp", "timestamp, string", |call| in_zone(call, timestamp(), Zone::instant)),
    function("convert_timezone", "string, any, timestamp_ntz?", convert_zone),
    function("now,current_timestamp", "", |call| clock(&call, &timestamp())),
    function("localtimestamp", "", |call| clock(&call, &LOCAL_TIMESTAMP)),
    function("current_date,curdate", "", |call| clock(&call, &DataType::Date32)),
    function("current_timezone", "", |call| Ok(Node::text(&call.zone.to_string()))),
    function("current_time", "", |call| clock(&call, &TIME)),
];

fn make_date(call: Call) -> Bound {
    call.returns(DataType::Date32, |batch| {
        let [year, month, day] = [0, 1, 2].map(|index| batch.values::<i32>(index));
        batch.fill(|row| {
            let date = NaiveDate::from_ymd_opt(year.at(row), month.at(row) as u32, day.at(row) as u32);
            Ok(date.ok_or("there is no such date")?.to_epoch_days())
        })
    })
}

/// Reads hours, minutes and decimal seconds from three arguments, as microseconds.
fn duration(batch: &Batch, first: usize) -> impl Fn(usize) -> Outcome<i64> {
    let (hours, minutes, micros) =
        (batch.values::<i32>(first), batch.values::<i32>(first + 1), batch.values::<i128>(first + 2));
    move |row| {
        let minutes = i128::from(hours.at(row)) * 60 + i128::from(minutes.at(row));
        checked(i64::try_from(minutes * i128::from(MICROS_PER_MINUTE) + micros.at(row)).ok())
    }
}

/// With `leap_second`, exactly 60 seconds is the start of the next minute.
fn time_of_day(call: Call, leap_second: bool) -> Bound {
    call.returns(TIME, move |batch| {
        let (hours, minutes, micros) = (batch.values::<i32>(0), batch.values::<i32>(1), batch.values::<i128>(2));
        let (total, seconds) = (duration(batch, 0), 0..i128::from(MICROS_PER_MINUTE) + i128::from(leap_second));
        batch.fill(|row| {
            let exists = (0..24).contains(&hours.at(row))
                && (0..60).contains(&minutes.at(row))
                && seconds.contains(&micros.at(row));
            if exists { total(row) } else { Err("there is no such time".into()) }
        })
    })
}

/// A wall-clock reading from a date and perhaps a time, or from six numbers.
fn make_local(call: Call) -> Bound {
    let parts = |range: std::ops::Range<usize>| Call { arguments: call.arguments[range].to_vec(), ..call.clone() };
    let (date, time) = match call.count() {
        1 => return cast(parts(0..1).coerce(0, &DataType::Date32)?.argument(0), &LOCAL_TIMESTAMP, call.zone),
        2 => (parts(0..1).coerce(0, &DataType::Date32)?.argument(0), parts(1..2).coerce(0, &TIME)?.argument(0)),
        6 => (make_date(parts(0..3).coerce_all(&DataType::Int32)?)?, time_of_day(parts(3..6), true)?),
        _ => return Err(call.error("takes a date and a time, or six numbers from the year to the second")),
    };
    let any_null =
        call.arguments.iter().map(|part| call.apply("isnull", [part.clone()])).collect::<Result<Vec<_>, _>>()?;
    let local = Node::kernel(vec![date, time], LOCAL_TIMESTAMP, |batch| {
        batch.zip(|days, micros: i64| checked(start_of(days)?.checked_add(micros)))
    });
    // A null part gives null even beside an impossible one.
    call.apply("if", [call.apply("or", any_null)?, Node::null(&DataType::Null), local])
}

fn make_timestamp(mut call: Call) -> Bound {
    let (zone, session) = (if matches!(call.count(), 3 | 7) { call.arguments.pop() } else { None }, call.zone);
    let local = make_local(call.clone())?;
    match zone {
        Some(zone) => {
            in_zone(Call { arguments: vec![local, zone], ..call }.coerce(1, &TEXT)?, timestamp(), Zone::instant)
        }
        None => cast(local, &timestamp(), session),
    }
}

fn months(years: i32, months: i32) -> Outcome<i32> {
    checked(years.checked_mul(12).and_then(|whole| whole.checked_add(months)))
}

fn make_interval(batch: &Batch) -> Computed {
    let ([years, extra_months, weeks, days], time) =
        ([0, 1, 2, 3].map(|index| batch.values::<i32>(index)), duration(batch, 4));
    batch.fill(|row| {
        let days = checked(weeks.at(row).checked_mul(7).and_then(|whole| whole.checked_add(days.at(row))))?;
        Ok(IntervalMonthDayNano::new(
            months(years.at(row), extra_months.at(row))?,
            days,
            checked(time(row)?.checked_mul(1000))?,
        ))
    })
}

fn count_of<const UNIT: i64>(call: Call) -> Bound {
    call.returns(DataType::Int64, |batch| batch.map(|micros: i64| Ok(micros.div_euclid(UNIT))))
}

fn from_count(call: Call, unit: i64) -> Bound {
    call.coerce(0, &DataType::Int64)?
        .returns(timestamp(), move |batch| batch.map(|count: i64| checked(count.checked_mul(unit))))
}

/// With `exact`, a decimal with more than six fraction digits is an error.
fn from_seconds(call: Call, exact: bool) -> Bound {
    let Some(shape) = Shape::of(call.type_of(0)) else {
        return call.coerce(0, &DataType::Float64)?.returns(timestamp(), |batch| {
            batch.map(|seconds: f64| if seconds.is_finite() { Ok((seconds * 1e6) as i64) } else { Err(Fault::Null) })
        });
    };
    call.coerce(0, &shape.into())?.returns(timestamp(), move |batch| {
        batch.map(|seconds| {
            let micros = |rounding| decimal::shift(seconds, 6 - shape.scale, rounding);
            if exact && micros(Rounding::Floor) != micros(Rounding::Ceiling) {
                return Err("a timestamp has no more than six fraction digits".into());
            }
            checked(micros(Rounding::TowardZero).and_then(|micros| i64::try_from(micros).ok()))
        })
    })
}

fn within_day(since_midnight: Node) -> Bound {
    Ok(since_midnight.map(TIME, |batch| {
        batch.map(
            |micros: i64| {
                if (0..MICROS_PER_DAY).contains(&micros) { Ok(micros) } else { Err("there is no such time".into()) }
            },
        )
    }))
}

/// Converts the first argument by the zone that the second names.
fn in_zone(call: Call, result: DataType, convert: fn(Zone, i64) -> Outcome<i64>) -> Bound {
    let zone = call.prepare(1, Zone::named)?;
    call.returns(result, move |batch| {
        let (values, mut zone) = (batch.values::<i64>(0), zone.read(batch));
        batch.fill(|row| convert(*zone.at(row)?, values.at(row)))
    })
}

fn convert_zone(call: Call) -> Bound {
    let last = call.count() - 1;
    let call = call.coerce(last, &LOCAL_TIMESTAMP)?.coerce(last - 1, &TEXT)?;
    let with = |value: Node, zone: usize| Call { arguments: vec![value, call.argument(zone)], ..call.clone() };
    let instant = match last {
        1 => cast(call.argument(1), &timestamp(), call.zone)?,
        _ => in_zone(with(call.argument(2), 0), timestamp(), Zone::instant)?,
    };
    in_zone(with(instant, last - 1), LOCAL_TIMESTAMP, Zone::local)
}

/// The clock is read once, when the rule is.
fn clock(call: &Call, data_type: &DataType) -> Bound {
    let now = TimestampMicrosecondArray::from(vec![crate::rules::clock::now()]).with_data_type(timestamp());
    cast(Node::constant(Arc::new(now)), data_type, call.zone)
}
