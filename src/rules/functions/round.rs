//! Rounding to a number of places. Doubles round as their shortest decimal spelling does.

use arrow::datatypes::DataType;

use super::arithmetic::checked;
use super::{Function, function};
use crate::rules::call::Call;
use crate::rules::cast::cast;
use crate::rules::decimal::{self, MAX_PRECISION, Rounding, Shape};
use crate::rules::node::{Bound, Node};

pub(super) const FUNCTIONS: &[Function] = &[
    function("round", "numeric, int = 0", |call| round(call, Rounding::HalfUp)),
    function("bround", "numeric, int = 0", |call| round(call, Rounding::HalfEven)),
    function("ceil,ceiling", "numeric, int?", |call| directed(call, Rounding::Ceiling, f64::ceil)),
    function("floor", "numeric, int?", |call| directed(call, Rounding::Floor, f64::floor)),
];

fn round(call: Call, rounding: Rounding) -> Bound {
    let (value, result) = (call.argument(0), call.type_of(0).clone());
    if call.arguments[1].is_null() {
        return Ok(Node::null(&result));
    }
    let places = call.constant_integer(1)?.clamp(-400, 400) as i32;
    let wide = match Shape::of(&result) {
        Some(shape) if result.is_decimal() => return Ok(round_decimal(value, shape, places, rounding)),
        Some(_) if places >= 0 => return Ok(value),
        Some(_) => cast(value, &DataType::Int64, call.zone)?.map(DataType::Int64, move |batch| {
            batch.map(|value: i64| {
                checked(to_places(value.into(), 0, places, rounding).and_then(|value| i64::try_from(value).ok()))
            })
        }),
        None => cast(value, &DataType::Float64, call.zone)?
            .map(DataType::Float64, move |batch| batch.map(|value| Ok(round_double(value, places, rounding)))),
    };
    cast(wide, &result, call.zone)
}

/// A decimal rounded to `places`, at a scale of that many places or of none.
#[inline]
fn to_places(value: i128, scale: i32, places: i32, rounding: Rounding) -> Option<i128> {
    decimal::shift(decimal::shift(value, places - scale, rounding)?, -places.min(0), rounding)
}

fn round_decimal(value: Node, shape: Shape, places: i32, rounding: Rounding) -> Node {
    let places = places.min(shape.scale);
    let whole = (shape.whole_digits() + 1).max(1 - places);
    let result = Shape { precision: (whole + places.max(0)).min(MAX_PRECISION), scale: places.max(0) };
    value.map(result.into(), move |batch| {
        batch.map(|value| result.check(to_places(value, shape.scale, places, rounding)))
    })
}

#[inline]
fn round_double(value: f64, places: i32, rounding: Rounding) -> f64 {
    // What overflows has no digits so far to the right.
    decimal::from_double(value, places, rounding).map_or(value, |rounded| decimal::to_double(rounded, places))
}

/// `ceil` and `floor`, which give a decimal if they are told the places.
fn directed(call: Call, rounding: Rounding, of_double: fn(f64) -> f64) -> Bound {
    let given = call.type_of(0).clone();
    if call.count() == 2 {
        return round(call.coerce(0, &Shape::nearest(&given).into())?, rounding);
    }
    match Shape::of(&given) {
        Some(shape) if given.is_decimal() && shape.scale == 0 => Ok(call.argument(0)),
        Some(shape) if given.is_decimal() => Ok(round_decimal(call.argument(0), shape, 0, rounding)),
        Some(_) => cast(call.argument(0), &DataType::Int64, call.zone),
        None => {
            let value = cast(call.argument(0), &DataType::Float64, call.zone)?;
            let whole = value.map(DataType::Float64, move |batch| batch.map(|value| Ok(of_double(value))));
            // Spark makes NaN zero here, though not in a cast.
            cast(call.apply("nanvl", [whole, Node::int(0)])?, &DataType::Int64, call.zone)
        }
    }
}
