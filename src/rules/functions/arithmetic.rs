//! Arithmetic operators. Overflow and division by zero are errors.
//!
//! Integers are computed as `bigint` and floats as `double`, and then cast back, which checks the narrower range.

use arrow::datatypes::{DataType, i256};

use super::compare::narrow_literals;
use super::{Function, date_arithmetic, function};
use crate::rules::RuleError;
use crate::rules::batch::Outcome;
use crate::rules::call::Call;
use crate::rules::cast::{OVERFLOW, cast};
use crate::rules::decimal::{self, MAX_PRECISION, Rounding, Shape};
use crate::rules::node::Bound;
use crate::rules::types::{DAY_TIME, DAYS, TEXT, YEAR_MONTH, is_interval};

pub(super) const FUNCTIONS: &[Function] = &[
    function("+", "any, any", add),
    function("-", "any, any", subtract),
    function("*", "any, any", multiply),
    function("/", "any, any", divide),
    function("div", "any, any", integer_divide),
    function("%,mod", "any, any", |call| remainder(call, false)),
    function("pmod", "any, any", |call| remainder(call, true)),
    function("try_add", "any, any", |call| attempt(call, add)),
    function("try_subtract", "any, any", |call| attempt(call, subtract)),
    function("try_multiply", "any, any", |call| attempt(call, multiply)),
    function("try_divide", "any, any", |call| attempt(call, divide)),
    function("try_mod", "any, any", |call| attempt(call, |call| remainder(call, false))),
    function("negative", "any", |call| unary(call, i64::checked_neg, i128::wrapping_neg, |value| -value)),
    function("abs", "any", |call| unary(call, i64::checked_abs, i128::wrapping_abs, f64::abs)),
    function("positive", "any", |call| unary(call, Some, |value| value, |value| value)),
];

pub(super) const DIVISION_BY_ZERO: &str = "division by zero";

fn is_temporal(call: &Call) -> bool {
    call.arguments.iter().any(|argument| argument.data_type().is_temporal())
}

/// A `try_` function forgives the arithmetic, but not a text that is no number.
fn attempt(call: Call, operator: fn(Call) -> Bound) -> Bound {
    let reads_text = !is_temporal(&call) && call.arguments.iter().any(|argument| *argument.data_type() == TEXT);
    if reads_text { numeric_operands(call)? } else { call }.leniently(operator)
}

/// Casts both operands to one type, or both to decimals, each of its own shape.
fn numeric_operands(call: Call) -> Result<Call, RuleError> {
    let mut call = narrow_literals(call)?;
    let any_decimal = call.type_of(0).is_decimal() || call.type_of(1).is_decimal();
    if let (true, Some(left), Some(right)) = (any_decimal, Shape::of(call.type_of(0)), Shape::of(call.type_of(1))) {
        return call.coerce(0, &left.into())?.coerce(1, &right.into());
    }
    let mismatch = call.mismatch();
    let both_text = *call.type_of(0) == TEXT && *call.type_of(1) == TEXT;
    call = call.unify_all()?;
    match call.type_of(0) {
        numeric if numeric.is_numeric() => Ok(call),
        DataType::Null | DataType::Utf8View if !both_text => call.coerce_all(&DataType::Float64),
        _ => Err(mismatch),
    }
}

/// Applies an operator to numbers of any type.
fn numeric(
    call: Call,
    integers: impl Fn(i64, i64) -> Outcome<i64> + Send + Sync + 'static,
    doubles: impl Fn(f64, f64) -> Outcome<f64> + Send + Sync + 'static,
    decimals: impl FnOnce(Call, Shape, Shape) -> Bound,
) -> Bound {
    let call = numeric_operands(call)?;
    let (result, zone) = (call.type_of(0).clone(), call.zone);
    let wide = match (Shape::of(&result), Shape::of(call.type_of(1))) {
        (Some(left), Some(right)) if result.is_decimal() => return decimals(call, left, right),
        (Some(_), _) => call.coerce_all(&DataType::Int64)?.returns_same(move |batch| batch.zip(&integers))?,
        _ => call.coerce_all(&DataType::Float64)?.returns_same(move |batch| batch.zip(&doubles))?,
    };
    cast(wide, &result, zone)
}

#[inline]
pub(super) fn checked<T>(value: Option<T>) -> Outcome<T> {
    value.ok_or_else(|| OVERFLOW.into())
}

#[inline]
pub(super) fn divisor<T: Default + PartialEq>(value: T) -> Outcome<T> {
    if value == T::default() { Err(DIVISION_BY_ZERO.into()) } else { Ok(value) }
}

fn add(call: Call) -> Bound {
    if is_temporal(&call) {
        return date_arithmetic::add(call);
    }
    numeric(call, |a, b| checked(a.checked_add(b)), |a, b| Ok(a + b), |call, a, b| decimal_sum(call, a, b, false))
}

fn subtract(call: Call) -> Bound {
    if is_temporal(&call) {
        return date_arithmetic::subtract(call);
    }
    numeric(call, |a, b| checked(a.checked_sub(b)), |a, b| Ok(a - b), |call, a, b| decimal_sum(call, a, b, true))
}

fn multiply(call: Call) -> Bound {
    if is_temporal(&call) {
        return date_arithmetic::multiply(call);
    }
    numeric(call, |a, b| checked(a.checked_mul(b)), |a, b| Ok(a * b), decimal_product)
}

/// Spark evaluates a divisor first, so a null one spares the dividend.
fn divisor_first(mut call: Call) -> Call {
    call.traits.right_to_left = true;
    call
}

fn divide(call: Call) -> Bound {
    if is_temporal(&call) {
        return date_arithmetic::divide(call);
    }
    let call = numeric_operands(divisor_first(call))?;
    match (Shape::of(call.type_of(0)), Shape::of(call.type_of(1))) {
        (Some(left), Some(right)) if call.type_of(0).is_decimal() => decimal_quotient(call, left, right),
        _ => call.coerce_all(&DataType::Float64)?.returns_same(|batch| batch.zip(|a: f64, b: f64| Ok(a / divisor(b)?))),
    }
}

fn integer_divide(call: Call) -> Bound {
    let call = divisor_first(call);
    let call = if is_interval(call.type_of(0)) { date_arithmetic::counts(call)? } else { numeric_operands(call)? };
    let (Some(left), Some(right)) = (Shape::of(call.type_of(0)), Shape::of(call.type_of(1))) else {
        return Err(call.mismatch());
    };
    if call.type_of(0).is_integer() {
        let call = call.coerce_all(&DataType::Int64)?;
        return call.returns_same(|batch| batch.zip(|a: i64, b: i64| checked(a.checked_div(divisor(b)?))));
    }
    call.returns(DataType::Int64, move |batch| {
        batch.zip(|a, b| {
            let quotient = aligned(a, left, divisor(b)?, right).and_then(|(a, b)| a.checked_div(b)?.to_i128());
            checked(quotient.and_then(|quotient| i64::try_from(quotient).ok()))
        })
    })
}

/// The remainder has the sign of the dividend. For `pmod`, a negative one is moved up by the divisor.
fn remainder(call: Call, positive: bool) -> Bound {
    let integers = move |a: i64, b: i64| match a.wrapping_rem(divisor(b)?) {
        rest if positive && rest < 0 => Ok(rest.wrapping_add(b).wrapping_rem(b)),
        rest => Ok(rest),
    };
    let doubles = move |a: f64, b: f64| match a % divisor(b)? {
        rest if positive && rest < 0.0 => Ok((rest + b) % b),
        rest => Ok(rest),
    };
    numeric(divisor_first(call), integers, doubles, |call, left, right| {
        let scale = left.scale.max(right.scale);
        let result = Shape::adjusted(left.whole_digits().min(right.whole_digits()) + scale, scale);
        call.returns(result.into(), move |batch| {
            batch.zip(|a, b| {
                result.check(aligned(a, left, divisor(b)?, right).and_then(|(a, b)| match a.checked_rem(b)? {
                    rest if positive && rest.is_negative() => rest.checked_add(b)?.checked_rem(b)?.to_i128(),
                    rest => rest.to_i128(),
                }))
            })
        })
    })
}

/// Two decimals at the larger of their scales.
fn aligned(a: i128, left: Shape, b: i128, right: Shape) -> Option<(i256, i256)> {
    let scale = left.scale.max(right.scale);
    Some((decimal::widen(a, scale - left.scale)?, decimal::widen(b, scale - right.scale)?))
}

/// Drops `digits` fraction digits of an exact result, which `wide` computes if `narrow` overflowed.
#[inline]
fn rounded(narrow: Option<i128>, wide: impl FnOnce() -> Option<i256>, digits: i32) -> Option<i128> {
    match narrow {
        Some(exact) if digits <= MAX_PRECISION => decimal::shift(exact, -digits, Rounding::HalfUp),
        _ => decimal::divide_wide(wide()?, decimal::widen(1, digits)?),
    }
}

fn decimal_sum(call: Call, left: Shape, right: Shape, subtract: bool) -> Bound {
    let scale = left.scale.max(right.scale);
    let result = Shape::adjusted(left.whole_digits().max(right.whole_digits()) + scale + 1, scale);
    let raise = |value, digits| decimal::shift(value, digits, Rounding::HalfUp);
    call.returns(result.into(), move |batch| {
        batch.zip(|a: i128, b: i128| {
            let b = if subtract { b.wrapping_neg() } else { b };
            let narrow =
                raise(a, scale - left.scale).zip(raise(b, scale - right.scale)).and_then(|(a, b)| a.checked_add(b));
            let wide = || aligned(a, left, b, right).and_then(|(a, b)| a.checked_add(b));
            result.check(rounded(narrow, wide, scale - result.scale))
        })
    })
}

fn decimal_product(call: Call, left: Shape, right: Shape) -> Bound {
    let scale = left.scale + right.scale;
    let result = Shape::adjusted(left.precision + right.precision + 1, scale);
    if result.precision < MAX_PRECISION {
        // The type has room for any product.
        return call.returns(result.into(), |batch| batch.zip(|a: i128, b: i128| Ok(a.wrapping_mul(b))));
    }
    call.returns(result.into(), move |batch| {
        batch.zip(|a, b| {
            let wide = || i256::from_i128(a).checked_mul(i256::from_i128(b));
            result.check(rounded(decimal::multiply(a, b), wide, scale - result.scale))
        })
    })
}

fn decimal_quotient(call: Call, left: Shape, right: Shape) -> Bound {
    let scale = (left.scale + right.precision + 1).max(6);
    let result = Shape::adjusted(left.whole_digits() + right.scale + scale, scale);
    let digits = result.scale - left.scale + right.scale;
    call.returns(result.into(), move |batch| {
        batch.zip(|a, b| {
            let b = divisor(b)?;
            result.check(match decimal::shift(a, digits, Rounding::HalfUp) {
                Some(a) if digits >= 0 => Some(decimal::divide(a, b, Rounding::HalfUp)),
                _ => (decimal::widen(a, digits.max(0)).zip(decimal::widen(b, (-digits).max(0))))
                    .and_then(|(a, b)| decimal::divide_wide(a, b)),
            })
        })
    })
}

/// Applies a change of sign to a number or an interval.
fn unary(
    call: Call,
    integer: impl Fn(i64) -> Option<i64> + Send + Sync + 'static,
    decimal: impl Fn(i128) -> i128 + Send + Sync + 'static,
    double: impl Fn(f64) -> f64 + Send + Sync + 'static,
) -> Bound {
    let (result, zone) = (call.type_of(0).clone(), call.zone);
    let wide = match result {
        DataType::Decimal128(..) => return call.returns_same(move |batch| batch.map(|value| Ok(decimal(value)))),
        DAYS => return cast(call.apply(call.name, [cast(call.argument(0), &DataType::Int32, zone)?])?, &DAYS, zone),
        DAY_TIME => return call.returns_same(move |batch| batch.map(|micros| checked(integer(micros)))),
        YEAR_MONTH => {
            let months =
                move |months: i32| checked(integer(months.into()).and_then(|months| i32::try_from(months).ok()));
            return call.returns_same(move |batch| batch.map(&months));
        }
        _ if result.is_integer() => {
            call.coerce(0, &DataType::Int64)?.returns_same(move |batch| batch.map(|value| checked(integer(value))))?
        }
        _ => call.coerce(0, &DataType::Float64)?.returns_same(move |batch| batch.map(|value| Ok(double(value))))?,
    };
    if result.is_numeric() { cast(wide, &result, zone) } else { Ok(wide) }
}
