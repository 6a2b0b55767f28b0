//! Dates and times to and from text, by Java patterns.

use arrow::datatypes::DataType;

use super::{Function, function};
use crate::rules::DatePattern;
use crate::rules::batch::Outcome;
use crate::rules::call::Call;
use crate::rules::cast::cast;
use crate::rules::node::Bound;
use crate::rules::time::{MICROS_PER_DAY, MICROS_PER_SECOND, ParsedDateTime, Zone};
use crate::rules::types::{LOCAL_TIMESTAMP, TEXT, TIME, is_datetime, timestamp};

pub(super) const FUNCTIONS: &[Function] = &[
    function("date_format", "any, string", format),
    function("to_date", "any, string?", to_date),
    function("try_to_date", "any, string?", |call| call.leniently(to_date)),
    function("to_timestamp,to_timestamp_ltz", "any, string?", to_timestamp),
    function("try_to_timestamp", "any, string?", |call| call.leniently(to_timestamp)),
    function("to_timestamp_ntz", "any, string?", |call| read(call, LOCAL_TIMESTAMP, |parsed, _| Ok(parsed.local()))),
    function("to_time", "string, string?", to_time),
    function("try_to_time", "string, string?", |call| call.leniently(to_time)),
    function("to_unix_timestamp", "any, string = 'yyyy-MM-dd HH:mm:ss'", to_seconds),
    function("unix_timestamp", "any = now(), string = 'yyyy-MM-dd HH:mm:ss'", to_seconds),
    function("from_unixtime", "bigint, string = 'yyyy-MM-dd HH:mm:ss'", |call| {
        call.apply("date_format", [cast(call.argument(0), &timestamp(), call.zone)?, call.argument(1)])
    }),
];

fn format(call: Call) -> Bound {
    let (pattern, zone) = (call.prepare(1, DatePattern::new)?, call.zone);
    let (call, zone) = if *call.type_of(0) == TIME { (call, Zone::UTC) } else { (call.coerce(0, &timestamp())?, zone) };
    call.returns(TEXT, move |batch| {
        let (instants, mut pattern) = (batch.values::<i64>(0), pattern.read(batch));
        batch.write(|row, out| pattern.at(row)?.format(instants.at(row), zone, out))
    })
}

/// Reads text by its pattern. With no pattern, or no text to read, this is a cast.
fn read(call: Call, result: DataType, finish: fn(ParsedDateTime, Zone) -> Outcome<i64>) -> Bound {
    let zone = call.zone;
    if call.count() == 1 || is_datetime(call.type_of(0)) {
        return cast(call.argument(0), &result, zone);
    }
    let pattern = call.prepare(1, DatePattern::new)?;
    call.coerce(0, &TEXT)?.returns(result, move |batch| {
        let (text, mut pattern) = (batch.text(0), pattern.read(batch));
        batch.fill(|row| {
            finish(pattern.at(row)?.parse(text.at(row)).ok_or("the text does not match the pattern")?, zone)
        })
    })
}

fn to_timestamp(call: Call) -> Bound {
    read(call, timestamp(), |parsed, zone| parsed.offset_seconds.map_or(zone, Zone::Fixed).instant(parsed.local()))
}

fn to_date(call: Call) -> Bound {
    let zone = call.zone;
    let call = if is_datetime(call.type_of(0)) { call } else { call.coerce(0, &TEXT)? };
    cast(if call.count() == 1 { call.argument(0) } else { to_timestamp(call)? }, &DataType::Date32, zone)
}

fn to_time(call: Call) -> Bound {
    read(call, TIME, |parsed, _| Ok(parsed.local().rem_euclid(MICROS_PER_DAY)))
}

fn to_seconds(call: Call) -> Bound {
    Ok(to_timestamp(call)?.map(DataType::Int64, |batch| batch.map(|micros: i64| Ok(micros / MICROS_PER_SECOND))))
}
