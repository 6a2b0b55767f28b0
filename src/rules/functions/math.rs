//! Functions of doubles.

use std::f64::consts::{E, LN_2, PI};
use std::sync::Arc;

use arrow::array::Float64Array;
use arrow::datatypes::DataType;

use super::arithmetic::checked;
use super::{Function, date_arithmetic, function};
use crate::rules::RuleError;
use crate::rules::batch::{Fault, Outcome};
use crate::rules::call::Call;
use crate::rules::node::{Bound, Node};
use crate::rules::types::{DAY_TIME, YEAR_MONTH};

pub(super) const FUNCTIONS: &[Function] = &[
    function("pi", "", |_| constant(PI)),
    function("e", "", |_| constant(E)),
    function("sqrt", "double", |call| total(call, f64::sqrt)),
    function("cbrt", "double", |call| total(call, f64::cbrt)),
    function("exp", "double", |call| total(call, f64::exp)),
    function("expm1", "double", |call| total(call, f64::exp_m1)),
    function("ln", "double", |call| logarithm(call, 0.0, f64::ln)),
    function("log10", "double", |call| logarithm(call, 0.0, f64::log10)),
    function("log2", "double", |call| logarithm(call, 0.0, |value| value.ln() / LN_2)),
    function("log1p", "double", |call| logarithm(call, -1.0, f64::ln_1p)),
    function("log", "double, double?", |call| match call.count() {
        1 => logarithm(call, 0.0, f64::ln),
        _ => binary(call, |base, value| Ok(above(0.0, value)?.ln() / above(0.0, base)?.ln())),
    }),
    // C gives 1 for any power of 1; Java does not.
    function("pow,power", "double, double", |call| {
        binary(call, |base, power| {
            Ok(if base.abs() == 1.0 && !power.is_finite() { f64::NAN } else { base.powf(power) })
        })
    }),
    function("hypot", "double, double", |call| binary(call, |a, b| Ok(a.hypot(b)))),
    function("sin", "double", |call| total(call, f64::sin)),
    function("cos", "double", |call| total(call, f64::cos)),
    function("tan", "double", |call| total(call, f64::tan)),
    function("cot", "double", |call| total(call, |angle| angle.tan().recip())),
    function("sec", "double", |call| total(call, |angle| angle.cos().recip())),
    function("csc", "double", |call| total(call, |angle| angle.sin().recip())),
    function("asin", "double", |call| total(call, f64::asin)),
    function("acos", "double", |call| total(call, f64::acos)),
    function("atan", "double", |call| total(call, f64::atan)),
    function("atan2", "double, double", |call| binary(call, |y, x| Ok((y + 0.0).atan2(x + 0.0)))),
    function("sinh", "double", |call| total(call, f64::sinh)),
    function("cosh", "double", |call| total(call, f64::cosh)),
    function("tanh", "double", |call| total(call, f64::tanh)),
    function("asinh", "double", |call| total(call, f64::asinh)),
    function("acosh", "double", |call| total(call, f64::acosh)),
    function("atanh", "double", |call| total(call, |value| 0.5 * (value.ln_1p() - (-value).ln_1p()))),
    function("degrees", "double", |call| total(call, f64::to_degrees)),
    function("radians", "double", |call| total(call, f64::to_radians)),
    function("rint", "double", |call| total(call, f64::round_ties_even)),
    function("sign,signum", "any", |call| {
        total(as_doubles(call, 1)?, |value| if value == 0.0 { value } else { value.signum() })
    }),
    function("factorial", "int", |call| {
        let factorial =
            |n: i32| if (0..=20).contains(&n) { Ok((1..=i64::from(n)).product::<i64>()) } else { Err(Fault::Null) };
        call.returns(DataType::Int64, move |batch| batch.map(factorial))
    }),
    function("width_bucket", "any, any, any, bigint", width_bucket),
];

fn constant(value: f64) -> Bound {
    Ok(Node::constant(Arc::new(Float64Array::from(vec![value]))))
}

/// A function that has a value, if only NaN, for every argument.
fn total(call: Call, compute: fn(f64) -> f64) -> Bound {
    call.returns(DataType::Float64, move |batch| batch.map(|value| Ok(compute(value))))
}

fn binary(call: Call, compute: fn(f64, f64) -> Outcome<f64>) -> Bound {
    call.returns(DataType::Float64, move |batch| batch.zip(compute))
}

/// Outside its domain, a logarithm is null.
fn above(asymptote: f64, value: f64) -> Outcome<f64> {
    if value <= asymptote { Err(Fault::Null) } else { Ok(value) }
}

fn logarithm(call: Call, asymptote: f64, compute: fn(f64) -> f64) -> Bound {
    call.returns(DataType::Float64, move |batch| batch.map(|value| above(asymptote, value).map(compute)))
}

/// Casts the first `count` arguments to doubles, and takes intervals as their months or microseconds.
fn as_doubles(call: Call, count: usize) -> Result<Call, RuleError> {
    (0..count).try_fold(call.days_as_time()?, |mut call, index| {
        if matches!(*call.type_of(index), YEAR_MONTH | DAY_TIME) {
            call.arguments[index] = date_arithmetic::count(call.argument(index));
        }
        call.coerce(index, &DataType::Float64)
    })
}

fn width_bucket(call: Call) -> Bound {
    as_doubles(call, 3)?.returns(DataType::Int64, |batch| {
        let (bounds, buckets) = ([0, 1, 2].map(|index| batch.values::<f64>(index)), batch.values::<i64>(3));
        batch.fill(|row| {
            let ([value, first, last], buckets) = (bounds.each_ref().map(|values| values.at(row)), buckets.at(row));
            if buckets <= 0
                || buckets == i64::MAX
                || value.is_nan()
                || first == last
                || !first.is_finite()
                || !last.is_finite()
            {
                return Err(Fault::Null);
            }
            // With the bounds in descending order, the buckets count downwards.
            let [value, first, last] = [value, first, last].map(|number| if first < last { number } else { -number });
            match value {
                _ if value < first => Ok(0),
                _ if value >= last => Ok(buckets + 1),
                _ => checked(((buckets as f64 * (value - first) / (last - first)) as i64).checked_add(1)),
            }
        })
    })
}
