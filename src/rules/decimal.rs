//! Decimal arithmetic on unscaled integers, with Spark's precision rules.
//!
//! Most values fit 64 bits, where multiplying and dividing are single instructions. Each operation tries that first,
//! and goes to 256 bits only when 128 do not hold an intermediate.

use arrow::datatypes::{DataType, i256};

use super::batch::Outcome;

pub(super) const MAX_PRECISION: i32 = 38;
/// The scale that Spark keeps when a result needs more than [`MAX_PRECISION`] digits.
const MIN_ADJUSTED_SCALE: i32 = 6;

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Ten to the power of `exponent`, which is clamped to 0..=38.
#[inline]
pub(super) fn power_of_ten(exponent: i32) -> i128 {
    POWERS_OF_TEN[exponent.clamp(0, MAX_PRECISION) as usize]
}

/// A decimal type's precision and scale.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) precision: i32,
    pub(super) scale: i32,
}

impl Shape {
    /// The shape of a decimal type, or the one that holds every value of an integer type.
    pub(super) fn of(data_type: &DataType) -> Option<Self> {
        let (precision, scale) = match data_type {
            DataType::Int8 => (3, 0),
            DataType::Int16 => (5, 0),
            DataType::Int32 => (10, 0),
            DataType::Int64 => (20, 0),
            DataType::Decimal128(precision, scale) => (i32::from(*precision), i32::from(*scale)),
            _ => return None,
        };
        Some(Self { precision, scale })
    }

    /// The shape to which Spark casts a value for a function that takes only decimals.
    pub(super) fn nearest(data_type: &DataType) -> Self {
        Self::of(data_type).unwrap_or(match data_type {
            DataType::Float32 => Self { precision: 14, scale: 7 },
            DataType::Float64 => Self { precision: 30, scale: 15 },
            _ => Self { precision: MAX_PRECISION, scale: 18 },
        })
    }

    /// The nearest shape within the limit: it gives up fraction digits, but not the last six.
    pub(super) fn adjusted(precision: i32, scale: i32) -> Self {
        if precision <= MAX_PRECISION {
            return Self { precision, scale };
        }
        let scale = (MAX_PRECISION - (precision - scale)).max(scale.min(MIN_ADJUSTED_SCALE));
        Self { precision: MAX_PRECISION, scale }
    }

    /// The digits before the point.
    pub(super) fn whole_digits(self) -> i32 {
        self.precision - self.scale
    }

    /// The shape that holds both, giving up fraction digits if it must.
    pub(super) fn wider(self, other: Self) -> Self {
        let whole = self.whole_digits().max(other.whole_digits());
        let scale = self.scale.max(other.scale).min(MAX_PRECISION - whole);
        Self { precision: whole + scale, scale }
    }

    /// Passes on a value that has no more digits than the precision.
    #[inline]
    pub(super) fn check(self, value: Option<i128>) -> Outcome<i128> {
        match value {
            Some(value) if value.unsigned_abs() < power_of_ten(self.precision).unsigned_abs() => Ok(value),
            _ => Err(self.overflow().into()),
        }
    }

    #[cold]
    fn overflow(self) -> String {
        format!("the value does not fit decimal({},{})", self.precision, self.scale)
    }
}

impl From<Shape> for DataType {
    fn from(shape: Shape) -> Self {
        DataType::Decimal128(shape.precision as u8, shape.scale as i8)
    }
}

/// What happens to the digits that do not fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rounding {
    HalfUp,
    HalfEven,
    Floor,
    Ceiling,
    TowardZero,
}

#[inline]
pub(super) fn multiply(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

/// The rounded quotient of two values of at most 38 digits. `divisor` is not zero.
#[inline]
pub(super) fn divide(dividend: i128, divisor: i128, rounding: Rounding) -> i128 {
    let (magnitude, by) = (dividend.unsigned_abs(), divisor.unsigned_abs());
    let (quotient, remainder) = match (u64::try_from(magnitude), u64::try_from(by)) {
        (Ok(magnitude), Ok(by)) => (u128::from(magnitude / by), u128::from(magnitude % by)),
        _ => (magnitude / by, magnitude % by),
    };
    let negative = (dividend < 0) != (divisor < 0);
    let away_from_zero = match rounding {
        Rounding::HalfUp => remainder >= by - remainder,
        Rounding::HalfEven => remainder + quotient % 2 > by - remainder,
        Rounding::Floor => negative && remainder != 0,
        Rounding::Ceiling => !negative && remainder != 0,
        Rounding::TowardZero => false,
    };
    let rounded = (quotient + u128::from(away_from_zero)) as i128;
    if negative { rounded.wrapping_neg() } else { rounded }
}

/// `value` times ten to the power of `digits`, which may be negative. `None` is an overflow.
#[inline]
pub(super) fn shift(value: i128, digits: i32, rounding: Rounding) -> Option<i128> {
    match digits {
        0 => Some(value),
        1..=MAX_PRECISION => multiply(value, power_of_ten(digits)),
        -38..0 => Some(divide(value, power_of_ten(-digits), rounding)),
        // Every digit goes, so only the sign can matter.
        ..-38 => Some(divide(value.signum(), 10, rounding)),
        _ => (value == 0).then_some(0),
    }
}

/// `value` times ten to the power of `digits`, in 256 bits.
pub(super) fn widen(value: i128, digits: i32) -> Option<i256> {
    i256::from_i128(10).checked_pow(digits.try_into().ok()?)?.checked_mul(i256::from_i128(value))
}

/// The quotient of two wide values, rounded half up, if it fits 128 bits.
pub(super) fn divide_wide(dividend: i256, divisor: i256) -> Option<i128> {
    let (quotient, remainder) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?.wrapping_abs());
    let away_from_zero = remainder >= divisor.wrapping_abs() - remainder;
    quotient.checked_add(if away_from_zero { dividend.signum() * divisor.signum() } else { i256::ZERO })?.to_i128()
}

/// Reads a number such as `-12.5` or `1.2e3` at `scale`. `None` is not a number, and `Some(None)` is too large.
pub(super) fn parse(text: &str, scale: i32, rounding: Rounding) -> Option<Option<i128>> {
    let (mantissa, exponent) = match text.bytes().position(|byte| byte | 0x20 == b'e') {
        Some(at) => (&text[..at], text[at + 1..].parse::<i32>().ok()?),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let count = (whole.len() + fraction.len()) as i64;
    let wanted = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let kept = wanted.clamp(0, count) as usize;
    let sign = if mantissa.starts_with('-') { -1 } else { 1 };
    let push = |value: i128, digit: u8| multiply(value, 10)?.checked_add(sign * i128::from(digit - b'0'));
    Some(digits().take(kept).try_fold(0, push).and_then(|value| {
        if wanted >= count {
            return shift(value, (wanted - count).min(99) as i32, rounding);
        }
        // The kept value's parity, the first dropped digit and whether any follows decide every way of rounding.
        let mut dropped = digits().skip(kept).map(|digit| i128::from(digit - b'0'));
        let first = if wanted < 0 { 0 } else { dropped.next().unwrap_or(0) };
        let tail = first * 10 + i128::from(dropped.any(|digit| digit != 0));
        (value - value % 2).checked_add(divide(value % 2 * 100 + sign * tail, 100, rounding))
    }))
}

/// A double at `scale`, rounded from its shortest decimal spelling as Spark does. `None` is too large or not finite.
pub(super) fn from_double(value: f64, scale: i32, rounding: Rounding) -> Option<i128> {
    if matches!(rounding, Rounding::HalfUp | Rounding::HalfEven) && (0..=18).contains(&scale) {
        // Away from a tie, the error of one multiplication cannot change the result.
        let scaled = value * power_of_ten(scale) as i64 as f64;
        let nearest = (scaled + 0.5_f64.copysign(scaled)) as i64;
        if scaled.abs() < 1e13 && (scaled - nearest as f64).abs() < 0.49 {
            return Some(nearest.into());
        }
    }
    parse(ryu::Buffer::new().format(value), scale, rounding)?
}

/// The double nearest to a decimal.
#[inline]
pub(super) fn to_double(value: i128, scale: i32) -> f64 {
    if value.unsigned_abs() < 1 << 53 && (0..=18).contains(&scale) {
        // Both operands are exact, so the quotient is correctly rounded.
        return value as i64 as f64 / power_of_ten(scale) as i64 as f64;
    }
    format!("{value}e{}", -scale).parse().unwrap_or(f64::NAN)
}

/// Writes a decimal with all the digits of its scale.
pub(super) fn write(value: i128, scale: i32, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let (digits, scale) = (buffer.format(value.unsigned_abs()), scale.max(0) as usize);
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.push_str(if value < 0 { "-" } else { "" });
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', scale - fraction.len()));
        out.push_str(fraction);
    }
}
