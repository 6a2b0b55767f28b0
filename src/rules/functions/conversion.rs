//! Literals and casts.

use std::sync::Arc;

use arrow::array::{BinaryViewArray, DurationMicrosecondArray, IntervalYearMonthArray};
use arrow::datatypes::DataType;

use super::{Function, function};
use crate::rules::call::Call;
use crate::rules::cast::{cast, trim_blanks};
use crate::rules::decimal::{MAX_PRECISION, Shape};
use crate::rules::node::{Bound, Node};
use crate::rules::time::{Interval, MICROS_PER_DAY, interval_unit};
use crate::rules::types::{DAYS, type_name};
use crate::rules::{RuleError, syntax};

pub(super) const FUNCTIONS: &[Function] = &[
    function(syntax::NUMBER, "string", number),
    function(
        "date literal,time literal,timestamp literal,timestamp_ltz literal,timestamp_ntz literal",
        "string",
        typed,
    ),
    function("interval literal", "string", interval),
    function("x literal", "string", bytes),
    function("cast", "any, string", explicit),
    function("try_cast", "any, string", |call| call.leniently(explicit)),
    function("boolean,tinyint,smallint,int,bigint,float,double,decimal,date,timestamp,binary,string", "any", |call| {
        cast(call.argument(0), &syntax::parse_type(call.name)?, call.zone)
    }),
    function("typeof", "any", |call| Ok(Node::text(&type_name(call.type_of(0))))),
];

fn explicit(call: Call) -> Bound {
    cast(call.argument(0), &syntax::parse_type(call.constant_text(1)?)?, call.zone)
}

/// A literal of a type, from text that a cast to that type reads.
fn literal(call: &Call, text: &str, data_type: &DataType) -> Bound {
    let value = cast(Node::text(text), data_type, call.zone)?;
    match value.value() {
        Some(_) => Ok(value),
        None => Err(RuleError::new(format!("`{text}` is not a valid {}", type_name(data_type)))),
    }
}

fn typed(call: Call) -> Bound {
    literal(&call, call.constant_text(0)?, &syntax::parse_type(call.name.trim_end_matches(" literal"))?)
}

fn number(call: Call) -> Bound {
    let text = call.constant_text(0)?;
    let digits = text.trim_end_matches(char::is_alphabetic);
    let data_type = match &text[digits.len()..] {
        "Y" => DataType::Int8,
        "S" => DataType::Int16,
        "L" => DataType::Int64,
        "F" => DataType::Float32,
        "D" => DataType::Float64,
        "" if digits.contains('E') => DataType::Float64,
        "" if digits.parse::<i32>().is_ok() => DataType::Int32,
        "" if digits.parse::<i64>().is_ok() => DataType::Int64,
        _ => decimal_shape(digits).ok_or_else(|| RuleError::new(format!("`{text}` has more than 38 digits")))?.into(),
    };
    literal(&call, digits, &data_type)
}

/// The smallest decimal type that holds a literal as it is written.
fn decimal_shape(literal: &str) -> Option<Shape> {
    let (mantissa, exponent) = literal.split_once('E').unwrap_or((literal, "0"));
    let fraction = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len()) as i32;
    let significant = mantissa.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count() as i32;
    let scale = fraction - i32::from(exponent.parse::<i16>().ok()?);
    let precision = (significant.max(1) - scale.min(0)).max(scale);
    (precision <= MAX_PRECISION).then_some(Shape { precision, scale: scale.max(0) })
}

fn interval(call: Call) -> Bound {
    let text = call.constant_text(0)?;
    let mut units = text.split_whitespace().filter_map(interval_unit);
    let in_days = units.all(|unit| matches!(unit, Interval::Micros(MICROS_PER_DAY..)));
    match Interval::parse(trim_blanks(text)) {
        Some(Interval::Months(months)) => Ok(Node::constant(Arc::new(IntervalYearMonthArray::from(vec![months])))),
        Some(Interval::Micros(micros)) if in_days => {
            cast(Node::int((micros / MICROS_PER_DAY) as i32), &DAYS, call.zone)
        }
        Some(Interval::Micros(micros)) => Ok(Node::constant(Arc::new(DurationMicrosecondArray::from(vec![micros])))),
        None => Err(RuleError::new(format!("`{text}` is not a valid interval"))
            .with_hint("write INTERVAL 3 DAYS or INTERVAL '1-6' YEAR TO MONTH; months and days do not mix")),
    }
}

fn bytes(call: Call) -> Bound {
    let (digits, mut bytes) = (call.constant_text(0)?, Vec::new());
    super::encoding::from_hex(digits, &mut bytes)
        .map_err(|_| RuleError::new(format!("`{digits}` is not hexadecimal")))?;
    Ok(Node::constant(Arc::new(BinaryViewArray::from_iter_values([bytes]))))
}
