//! Casts from text.

use std::str::FromStr;

use arrow::datatypes::{ArrowNativeType, DataType};

use crate::rules::batch::{Batch, Computed, Fault};
use crate::rules::decimal::{self, Rounding, Shape};
use crate::rules::node::Node;
use crate::rules::time::{Interval, Zone, day_of, parse_clock, parse_date, parse_time, parse_timestamp, start_of};
use crate::rules::types::{DAY_TIME, YEAR_MONTH, type_name};

/// The cast of a text to `to`, if there is one.
pub(super) fn cast(text: Node, to: &DataType, zone: Zone) -> Option<Node> {
    use DataType::*;
    Some(match to {
        Int8 => parsing(text, to, integer::<i8>),
        Int16 => parsing(text, to, integer::<i16>),
        Int32 => parsing(text, to, integer::<i32>),
        Int64 => parsing(text, to, integer::<i64>),
        Float32 => parsing(text, to, parse_double::<f32>),
        Float64 => parsing(text, to, parse_double::<f64>),
        Date32 => parsing(text, to, parse_date),
        Time64(_) => parsing(text, to, parse_time),
        Timestamp(_, None) => parsing(text, to, |text| Some(parse_timestamp(text)?.0)),
        Timestamp(_, Some(_)) => {
            // A time alone is that time today.
            let today = start_of(day_of(zone.local(crate::rules::clock::now()).ok()?)).ok()?;
            parsing(text, to, move |text| {
                let (local, own_zone) = parse_timestamp(text).or_else(|| Some((today + parse_clock(text)?, None)))?;
                own_zone.unwrap_or(zone).instant(local).ok()
            })
        }
        &YEAR_MONTH => parsing(text, to, |text| match interval(text, "YEAR TO MONTH")? {
            self::Interval::Months(months) => Some(months),
            self::Interval::Micros(_) => None,
        }),
        &DAY_TIME => parsing(text, to, |text| match interval(text, "DAY TO SECOND")? {
            self::Interval::Micros(micros) => Some(micros),
            self::Interval::Months(_) => None,
        }),
        Decimal128(..) => {
            let shape = Shape::of(to)?;
            text.map(to.clone(), move |batch| {
                let text = batch.text(0);
                batch.fill(|row| {
                    let parsed = decimal::parse(trim_blanks(text.at(row)), shape.scale, Rounding::HalfUp);
                    shape.check(parsed.ok_or_else(|| invalid(batch))?)
                })
            })
        }
        Boolean => text.map(Boolean, boolean),
        _ => return None,
    })
}

fn parsing<T: ArrowNativeType>(
    text: Node,
    to: &DataType,
    parse: impl Fn(&str) -> Option<T> + Send + Sync + 'static,
) -> Node {
    text.map(to.clone(), move |batch| {
        let text = batch.text(0);
        batch.fill(|row| parse(trim_blanks(text.at(row))).ok_or_else(|| invalid(batch)))
    })
}

#[cold]
fn invalid(batch: &Batch) -> Fault {
    if batch.errors.is_none() {
        Fault::Null
    } else {
        format!("the text is not a valid {}", type_name(batch.output)).into()
    }
}

/// Drops the spaces and control characters that a cast ignores.
#[inline]
pub(in crate::rules) fn trim_blanks(text: &str) -> &str {
    text.trim_matches(|character| character <= ' ' || character == '\u{7f}')
}

fn integer<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

/// Reads a floating-point number, which Java lets end in `d` or `f`.
pub(in crate::rules) fn parse_double<T: FromStr>(text: &str) -> Option<T> {
    let unsuffixed =
        text.strip_suffix(['d', 'D', 'f', 'F']).filter(|rest| rest.ends_with(|c: char| !c.is_alphabetic()));
    unsuffixed.unwrap_or(text).parse().ok()
}

fn interval(text: &str, units: &str) -> Option<Interval> {
    if text.contains('\'') {
        Interval::parse(&text.replace('\'', " "))
    } else {
        Interval::parse(&format!("{text} {units}"))
    }
}

fn boolean(batch: &Batch) -> Computed {
    let text = batch.text(0);
    batch.test(|row| {
        let word = trim_blanks(text.at(row));
        let among = |words: [&str; 5]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
        match among(["true", "t", "yes", "y", "1"]) {
            false if !among(["false", "f", "no", "n", "0"]) => Err(invalid(batch)),
            truth => Ok(truth),
        }
    })
}
