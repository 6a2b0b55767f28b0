//! Adding to dates and times, their differences, and arithmetic on intervals.

use arrow::array::Int64Array;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::Datelike;

use super::arithmetic::{checked, divisor};
use super::array::{WRONG_STEP, check_count};
use super::date::clock_unit;
use super::{Function, function};
use crate::rules::RuleError;
use crate::rules::batch::Outcome;
use crate::rules::call::Call;
use crate::rules::cast::cast;
use crate::rules::decimal::{self, Rounding, Shape};
use crate::rules::node::{Bound, Node};
use crate::rules::time::*;
use crate::rules::types::*;

pub(super) const FUNCTIONS: &[Function] = &[
    function("date_add,dateadd", "date, integral", |call| move_days(call, 1)),
    function("date_sub", "date, integral", |call| move_days(call, -1)),
    function("add_months", "date, int", |call| call.returns_same(|batch| batch.zip(add_months))),
    function("datediff,date_diff", "date, date", |call| {
        call.returns(DataType::Int32, |batch| batch.zip(|end: i32, start: i32| Ok(end.wrapping_sub(start))))
    }),
    function("months_between", "timestamp, timestamp, boolean = true", months_between),
    function("timestampadd", "string, bigint, datetime", timestamp_add),
    function("timestampdiff,timediff", "string, timestamp, timestamp", timestamp_difference),
    function("time_diff", "string, time, time", |call| {
        let unit = call.prepare(0, clock_unit)?;
        call.returns(DataType::Int64, move |batch| {
            let (mut unit, start, end) = (unit.read(batch), batch.values::<i64>(1), batch.values::<i64>(2));
            batch.fill(|row| Ok(end.at(row).wrapping_sub(start.at(row)) / unit.at(row)?))
        })
    }),
];

fn move_days(call: Call, sign: i64) -> Bound {
    call.coerce(1, &DataType::Int64)?.returns_same(move |batch| {
        batch.zip(|date: i32, days: i64| {
            checked(i32::try_from(days.saturating_mul(sign).saturating_add(date.into())).ok())
        })
    })
}

/// The zone in which a type's values are wall-clock readings.
fn zone_of(call: &Call, index: usize) -> Zone {
    if *call.type_of(index) == LOCAL_TIMESTAMP { Zone::UTC } else { call.zone }
}

/// Adds months and days by the calendar, and then `micros` by the clock, as Spark does.
fn shift(instant: i64, months: i32, days: i64, micros: i64, zone: Zone) -> Outcome<i64> {
    let add_days =
        |local: i64, days: i64| checked(days.checked_mul(MICROS_PER_DAY).and_then(|by| local.checked_add(by)));
    let moved = match months {
        0 => instant,
        _ => {
            zone.adjust(instant, |local| add_days(local, (add_months(day_of(local), months)? - day_of(local)).into()))?
        }
    };
    let moved = zone.adjust(moved, |local| add_days(local, days))?;
    checked(moved.checked_add(micros))
}

fn plus(instant: i64, interval: Interval, zone: Zone) -> Outcome<i64> {
    match interval {
        Interval::Months(months) => shift(instant, months, 0, 0, zone),
        Interval::Micros(micros) => shift(instant, 0, micros / MICROS_PER_DAY, micros % MICROS_PER_DAY, zone),
    }
}

/// Dates or timestamps from a start to an end, by default a day apart. Each is counted from the start.
pub(super) fn sequence(call: Call) -> Bound {
    let mut call = call.unify(0..2)?.days_as_time()?;
    let (result, is_date) = (array_of(call.type_of(0).clone()), *call.type_of(0) == DataType::Date32);
    if is_date {
        call = call.coerce(0, &LOCAL_TIMESTAMP)?.coerce(1, &LOCAL_TIMESTAMP)?;
    }
    if !is_datetime(call.type_of(0)) || call.count() > 2 && ![YEAR_MONTH, DAY_TIME].contains(call.type_of(2)) {
        return Err(call.mismatch());
    }
    let (instant, zone) = (call.type_of(0).clone(), zone_of(&call, 0));
    let instants = call.returns(array_of(instant.clone()), move |batch| {
        let (starts, ends) = (batch.values::<i64>(0), batch.values::<i64>(1));
        let push = |row, out: &mut Vec<i64>| {
            let (start, end) = (starts.at(row), ends.at(row));
            let (months, micros) = match batch.arguments.get(2).map(|step| step.data_type()) {
                None => (0, if end < start { -MICROS_PER_DAY } else { MICROS_PER_DAY }),
                Some(&YEAR_MONTH) => (batch.values::<i32>(2).at(row), 0),
                Some(_) => (0, batch.values::<i64>(2).at(row)),
            };
            let direction = (i64::from(months) + micros).cmp(&0);
            if direction.is_eq() || start != end && end.cmp(&start) != direction {
                return Err(WRONG_STEP.into());
            }
            if is_date && micros % MICROS_PER_DAY != 0 {
                return Err("dates are whole days apart".into());
            }
            for count in 0_i32.. {
                let times = |amount: i64| checked(amount.checked_mul(count.into()));
                let (days, rest) = (times(micros / MICROS_PER_DAY)?, times(micros % MICROS_PER_DAY)?);
                let next = shift(start, checked(months.checked_mul(count))?, days, rest, zone)?;
                if next.cmp(&end) == direction {
                    break;
                }
                check_count(i64::from(count) + 1)?;
                out.push(next);
            }
            Ok(())
        };
        batch.lists(push, |instants| arrow::compute::cast(&Int64Array::from(instants), &instant))
    })?;
    cast(instants, &result, zone)
}

/// `+` where an operand is a date, time or interval.
pub(super) fn add(mut call: Call) -> Bound {
    use DataType::{Date32, Null, Time64, Timestamp, Utf8View};
    // The point in time goes on the left, and the amount on the right.
    let (left, right) = (call.type_of(0), call.type_of(1));
    if !is_interval(right) && (is_interval(left) || !left.is_temporal()) {
        call.arguments.swap(0, 1);
    }
    let zone = zone_of(&call, 0);
    match (call.type_of(0), call.type_of(1)) {
        (Null, interval) if is_interval(interval) => Ok(Node::null(interval)),
        (known, Null) => Ok(Node::null(known)),
        (Date32, days) if days.is_integer() => move_days(call, 1),
        (Date32, &YEAR_MONTH) => call.returns_same(|batch| batch.zip(add_months)),
        (Date32, &DAYS) => call.apply("date_add", [call.argument(0), cast(call.argument(1), &DataType::Int32, zone)?]),
        (&DAYS, &DAYS) => {
            let days = |index| cast(call.argument(index), &DataType::Int32, zone);
            cast(call.apply("+", [days(0)?, days(1)?])?, &DAYS, zone)
        }
        (&DAYS, _) | (_, &DAYS) => add(call.days_as_time()?),
        (Date32, &DAY_TIME) => add(call.coerce(0, &timestamp())?),
        (Date32, &CALENDAR_INTERVAL) => call.returns_same(|batch| {
            batch.zip(|date: i32, interval: IntervalMonthDayNano| match interval.nanoseconds {
                0 => checked(add_months(date, interval.months)?.checked_add(interval.days)),
                _ => Err("hours, minutes and seconds cannot be added to a date".into()),
            })
        }),
        (Utf8View, &DAY_TIME | &CALENDAR_INTERVAL) => cast(add(call.coerce(0, &timestamp())?)?, &TEXT, zone),
        (Timestamp(..), &YEAR_MONTH) => {
            call.returns_same(move |batch| batch.zip(|instant, months| plus(instant, Interval::Months(months), zone)))
        }
        (Timestamp(..), &DAY_TIME) => {
            call.returns_same(move |batch| batch.zip(|instant, micros| plus(instant, Interval::Micros(micros), zone)))
        }
        (Timestamp(..), &CALENDAR_INTERVAL) => call.returns_same(move |batch| {
            batch.zip(|instant, by: IntervalMonthDayNano| {
                shift(instant, by.months, by.days.into(), by.nanoseconds / 1000, zone)
            })
        }),
        (Time64(_), &DAY_TIME) => call.returns_same(|batch| {
            batch.zip(|time: i64, micros| {
                checked(time.checked_add(micros).filter(|sum| (0..MICROS_PER_DAY).contains(sum)))
            })
        }),
        (&YEAR_MONTH, &YEAR_MONTH) => call.returns_same(|batch| batch.zip(|a: i32, b: i32| checked(a.checked_add(b)))),
        (&DAY_TIME, &DAY_TIME) => call.returns_same(|batch| batch.zip(|a: i64, b: i64| checked(a.checked_add(b)))),
        _ => Err(call.mismatch()),
    }
}

/// `-` where an operand is a date, time or interval.
pub(super) fn subtract(mut call: Call) -> Bound {
    match call.type_of(1) {
        &CALENDAR_INTERVAL => {
            let negate = |by: IntervalMonthDayNano| checked(by.checked_neg());
            call.arguments[1] = call.argument(1).map(CALENDAR_INTERVAL, move |batch| batch.map(negate));
            return add(call);
        }
        amount if is_interval(amount) || amount.is_integer() => {
            call.arguments[1] = call.apply("negative", [call.argument(1)])?;
            return add(call);
        }
        _ => {}
    }
    let call = call.unify_all()?;
    let zone = if *call.type_of(0) == timestamp() { call.zone } else { Zone::UTC };
    match call.type_of(0) {
        DataType::Date32 => cast(call.apply("datediff", call.arguments.clone())?, &DAYS, zone),
        DataType::Timestamp(..) | DataType::Time64(_) => {
            call.returns(DAY_TIME, move |batch| batch.zip(|a, b| checked(zone.local(a)?.checked_sub(zone.local(b)?))))
        }
        other => Ok(Node::null(other)),
    }
}

/// An interval as its number of months or microseconds.
pub(super) fn count(interval: Node) -> Node {
    interval.map(DataType::Int64, |batch| match batch.arguments[0].data_type() {
        &YEAR_MONTH => batch.map(|months: i32| Ok(i64::from(months))),
        _ => batch.map(|micros: i64| Ok(micros)),
    })
}

/// Two intervals of one kind as their counts.
pub(super) fn counts(call: Call) -> Result<Call, RuleError> {
    let mut call = call.days_as_time()?;
    if call.type_of(0) != call.type_of(1) || *call.type_of(0) == CALENDAR_INTERVAL {
        return Err(call.mismatch());
    }
    call.arguments = call.arguments.into_iter().map(count).collect();
    Ok(call)
}

/// `*` where an operand is an interval.
pub(super) fn multiply(mut call: Call) -> Bound {
    if is_interval(call.type_of(1)) {
        call.arguments.swap(0, 1);
    }
    scale(
        call,
        |count, factor, unit| Ok((checked(count.checked_mul(factor))?, unit)),
        |count, factor| Ok(count * factor),
    )
}

/// `/` where an operand is an interval.
pub(super) fn divide(call: Call) -> Bound {
    scale(
        call,
        |count, by, unit| Ok((checked(count.checked_mul(unit))?, divisor(by)?)),
        |count, by| Ok(count / divisor(by)?),
    )
}

/// Scales an interval and rounds half up. `exact` gives a fraction from the count and a decimal's digits and unit.
fn scale(
    call: Call,
    exact: fn(i128, i128, i128) -> Outcome<(i128, i128)>,
    approximate: fn(f64, f64) -> Outcome<f64>,
) -> Bound {
    let mut call = call.days_as_time()?;
    let (interval, shape) = (call.type_of(0).clone(), Shape::of(call.type_of(1)));
    if !matches!(interval, YEAR_MONTH | DAY_TIME) {
        return Err(call.mismatch());
    }
    call.arguments[0] = count(call.argument(0));
    let call = call.coerce(1, &shape.map_or(DataType::Float64, DataType::from))?;
    let scaled = call.returns(DataType::Int64, move |batch| match shape {
        Some(shape) => batch.zip(|count: i64, number| {
            let (dividend, by) = exact(count.into(), number, decimal::power_of_ten(shape.scale))?;
            checked(i64::try_from(decimal::divide(dividend, by, Rounding::HalfUp)).ok())
        }),
        None => batch.zip(|count: i64, number| {
            let scaled = approximate(count as f64, number)?.round();
            checked((scaled.abs() < i64::MAX as f64).then_some(scaled as i64))
        }),
    })?;
    Ok(scaled.map(interval, |batch| match batch.output {
        &YEAR_MONTH => batch.map(|months: i64| checked(i32::try_from(months).ok())),
        _ => batch.map(|micros: i64| Ok(micros)),
    }))
}

fn months_between(call: Call) -> Bound {
    let zone = call.zone;
    call.returns(DataType::Float64, move |batch| {
        let (ends, starts) = (batch.values::<i64>(0), batch.values::<i64>(1));
        let parts = |instant: i64| -> Outcome<_> {
            let day = day_of(zone.local(instant)?);
            let (date, midnight) = (date_of(day)?, zone.instant(start_of(day)?)?);
            let is_last = date.day() == u32::from(date.num_days_in_month());
            Ok((
                date.year() * 12 + date.month() as i32,
                date.day() as i64,
                is_last,
                (instant - midnight) / MICROS_PER_SECOND,
            ))
        };
        batch.fill(|row| {
            let ((end_month, end_day, end_is_last, end_seconds), (month, day, is_last, seconds)) =
                (parts(ends.at(row))?, parts(starts.at(row))?);
            let months = f64::from(end_month - month);
            if end_day == day || (end_is_last && is_last) {
                return Ok(months);
            }
            let exact = months + ((end_day - day) * 86_400 + end_seconds - seconds) as f64 / (31.0 * 86_400.0);
            Ok(if batch.flag(2, row) { (exact * 1e8 + 0.5).floor() / 1e8 } else { exact })
        })
    })
}

fn calendar_unit(call: &Call) -> Result<Unit, RuleError> {
    match call.constant_text(0)?.to_ascii_lowercase().as_str() {
        "quarter" => Ok(Unit::Months(3)),
        "dayofyear" => Ok(Unit::Micros(MICROS_PER_DAY)),
        name => interval_unit(name).ok_or_else(|| call.error(format_args!("does not know the unit `{name}`"))),
    }
}

fn timestamp_add(call: Call) -> Bound {
    let call = if *call.type_of(2) == DataType::Date32 { call.coerce(2, &timestamp())? } else { call };
    let (unit, zone, result) = (calendar_unit(&call)?, zone_of(&call, 2), call.type_of(2).clone());
    call.returns(result, move |batch| {
        let (amounts, instants) = (batch.values::<i64>(1), batch.values::<i64>(2));
        batch.fill(|row| match (unit, checked(unit.times(amounts.at(row)))?) {
            (Unit::Micros(..MICROS_PER_DAY), Interval::Micros(elapsed)) => {
                checked(instants.at(row).checked_add(elapsed))
            }
            (_, interval) => plus(instants.at(row), interval, zone),
        })
    })
}

/// The whole units between two wall-clock readings.
fn timestamp_difference(call: Call) -> Bound {
    let (unit, zone) = (calendar_unit(&call)?, call.zone);
    call.returns(DataType::Int64, move |batch| {
        let (starts, ends) = (batch.values::<i64>(1), batch.values::<i64>(2));
        batch.fill(|row| {
            let (start, end) = (zone.local(starts.at(row))?, zone.local(ends.at(row))?);
            match unit {
                Unit::Micros(micros) => Ok(checked(end.checked_sub(start))? / micros),
                Unit::Months(months) => Ok(whole_months(start, end)? / i64::from(months)),
            }
        })
    })
}

/// As Java counts them: the end's date first gives up a day that is not complete.
fn whole_months(start: i64, end: i64) -> Outcome<i64> {
    let last_day = day_of(start) + (checked(end.checked_sub(start))? / MICROS_PER_DAY) as i32;
    let packed = |days| {
        date_of(days).map(|date| (i64::from(date.year()) * 12 + i64::from(date.month())) * 32 + i64::from(date.day()))
    };
    Ok((packed(last_day)? - packed(day_of(start))?) / 32)
}
