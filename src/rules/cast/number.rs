//! Casts between numeric types. The narrow ones go through `bigint` and `double`.

use arrow::datatypes::{ArrowNativeType, DataType};

use super::{Fractions, arrow_cast};
use crate::rules::batch::{Batch, Computed, Fault, Outcome};
use crate::rules::decimal::{self, Rounding, Shape};
use crate::rules::node::Node;
use crate::rules::types::type_name;

pub(in crate::rules) const OVERFLOW: &str = "arithmetic overflow";
const HAS_FRACTION: &str = "the value has a fraction, so it is not an integer";

pub(super) fn cast(node: Node, to: &DataType, fractions: Fractions) -> Node {
    use DataType::*;
    let (from, target) = (node.data_type().clone(), to.clone());
    let via = |node: Node, step: &DataType| cast(cast(node, step, fractions), to, fractions);
    match (&from, to, Shape::of(&from), Shape::of(to)) {
        _ if from == *to => node,
        (Int8 | Int16 | Int32, Int64, ..) | (_, Float32 | Float64, ..) if !from.is_decimal() => {
            node.map(target, arrow_cast)
        }
        (Int8 | Int16 | Int32, ..) => via(node, &Int64),
        (Float32, ..) | (_, Float32, ..) => via(node, &Float64),
        (Int64, Int8, ..) => node.map(target, narrow::<i8>),
        (Int64, Int16, ..) => node.map(target, narrow::<i16>),
        (Int64, Int32, ..) => node.map(target, narrow::<i32>),
        (_, Int8 | Int16 | Int32, ..) => via(node, &Int64),

        (Int64, _, _, Some(Shape { precision: 19.., scale: 0 })) => {
            node.map(target, |batch| batch.map(|value: i64| Ok(i128::from(value))))
        }
        (Int64, _, _, Some(shape)) => node.map(target, move |batch| {
            batch.map(|value: i64| shape.check(decimal::multiply(value.into(), decimal::power_of_ten(shape.scale))))
        }),
        (Float64, Int64, ..) => node.map(target, move |batch| batch.map(|value| double_to_integer(value, fractions))),
        (Float64, _, _, Some(shape)) => {
            node.map(target, move |batch| batch.map(|value| double_to_decimal(value, shape, fractions)))
        }
        (_, Int64, Some(shape), _) => {
            node.map(target, move |batch| batch.map(|value| decimal_to_integer(value, shape.scale, fractions)))
        }
        (_, _, Some(from), Some(to)) if from.scale == to.scale => {
            node.map(target, move |batch| batch.map(|value| to.check(Some(value))))
        }
        (_, _, Some(from), Some(to)) => node.map(target, move |batch| {
            batch.map(|value| to.check(decimal::shift(value, to.scale - from.scale, Rounding::HalfUp)))
        }),
        (_, _, shape, _) => {
            let scale = shape.map_or(0, |shape| shape.scale);
            node.map(target, move |batch| batch.map(|value| Ok(decimal::to_double(value, scale))))
        }
    }
}

fn narrow<T: ArrowNativeType + TryFrom<i64>>(batch: &Batch) -> Computed {
    batch.map(|value: i64| {
        T::try_from(value).map_err(|_| format!("{OVERFLOW}: the value does not fit {}", type_name(batch.output)).into())
    })
}

pub(super) fn double_to_integer(value: f64, fractions: Fractions) -> Outcome<i64> {
    if !(i64::MIN as f64..=i64::MAX as f64).contains(&value) {
        return Err(format!("{OVERFLOW}: the value does not fit an integer").into());
    }
    let whole = value as i64;
    if fractions == Fractions::Refuse && whole as f64 != value { Err(HAS_FRACTION.into()) } else { Ok(whole) }
}

/// Spark makes NaN and the infinities null. An attribute's value is never lost silently.
fn double_to_decimal(value: f64, shape: Shape, fractions: Fractions) -> Outcome<i128> {
    if !value.is_finite() && fractions == Fractions::Cut {
        return Err(Fault::Null);
    }
    shape.check(decimal::from_double(value, shape.scale, Rounding::HalfUp))
}

fn decimal_to_integer(value: i128, scale: i32, fractions: Fractions) -> Outcome<i64> {
    let unit = decimal::power_of_ten(scale);
    let whole = decimal::divide(value, unit, Rounding::TowardZero);
    if fractions == Fractions::Refuse && whole * unit != value {
        return Err(HAS_FRACTION.into());
    }
    i64::try_from(whole).map_err(|_| format!("{OVERFLOW}: the value does not fit an integer").into())
}
