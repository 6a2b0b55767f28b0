//! Numbers in any spelling that has one meaning.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};

use super::{Fault, Spellings, wrong};
use crate::vector::vectorised;

const TWO_MEANINGS: &str = "could have a decimal mark or a thousands separator: set `input.decimal` to \".\" or \",\"";

/// A number with its spelling taken away: `whole.fraction` times ten to the `exponent`.
struct Number<'a> {
    negative: bool,
    /// Digits, and the separators between their groups.
    whole: &'a str,
    fraction: &'a str,
    exponent: i32,
}

impl<'a> Number<'a> {
    /// `Ok(None)` if the text is no number.
    fn parse(text: &'a str, mark: Option<u8>, spellings: &mut Spellings) -> Result<Option<Self>, Fault> {
        let negated = (text.strip_prefix(['-', '−']).or_else(|| text.strip_suffix('-')))
            .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
        let unsigned = negated.or_else(|| text.strip_prefix('+')).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()),
            None => (unsigned, Some(0)),
        };
        let last = mantissa.bytes().rfind(|byte| matches!(byte, b'.' | b','));
        let only = last.filter(|last| mantissa.bytes().filter(|byte| byte == last).count() == 1);
        let found = mark.or(only).map(char::from);
        let (whole, fraction) = found.and_then(|mark| mantissa.split_once(mark)).unwrap_or((mantissa, ""));
        let Some(exponent) = exponent else { return Ok(None) };
        if !all_digits(fraction) || !(all_digits(whole) || is_grouped(whole)) || whole.len() + fraction.len() == 0 {
            return Ok(None);
        }
        let like_thousands = mantissa == unsigned && all_digits(whole) && is_grouped(mantissa);
        match found.filter(|_| mark.is_none() && !fraction.is_empty()) {
            Some(',') if like_thousands => return Err(Fault::Ambiguous(TWO_MEANINGS)),
            Some(',') => spellings.commas += 1,
            Some(_) => {
                spellings.points += 1;
                spellings.points_like_thousands += u64::from(like_thousands);
            }
            None => {}
        }
        spellings.alike += u64::from(mantissa.contains(','));
        Ok(Some(Self {
            negative: negated.is_some(),
            whole,
            fraction,
            exponent: exponent.clamp(-100_000_000, 100_000_000),
        }))
    }

    fn digits(&self) -> impl Iterator<Item = u8> + Clone {
        self.whole.bytes().filter(u8::is_ascii_digit).chain(self.fraction.bytes())
    }

    /// The number times ten to the `scale`, rounded half up, and whether that is exact. `None` if it is too large.
    fn scaled(&self, scale: u8) -> Option<(i128, bool)> {
        let count = self.digits().count() as i64;
        let kept = count - self.fraction.len() as i64 + i64::from(self.exponent) + i64::from(scale);
        let mut digits = self.digits().map(|digit| i128::from(digit - b'0'));
        let mut value = (digits.by_ref().take(kept.max(0) as usize))
            .try_fold(0_i128, |value, digit| value.checked_mul(10)?.checked_add(digit))?;
        if kept > count && value != 0 {
            value = value.checked_mul(10_i128.checked_pow((kept - count) as u32)?)?;
        }
        let next = if kept < 0 { 0 } else { digits.next().unwrap_or(0) };
        let value = value.checked_add(i128::from(next >= 5))?;
        Some((if self.negative { -value } else { value }, next == 0 && digits.all(|digit| digit == 0)))
    }
}

fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether digits are set in thousands, or in lakhs and crores, by one kind of separator.
fn is_grouped(text: &str) -> bool {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    let (first, mut rest) = text.split_at(digits(text));
    let is_separator = |c: &char| matches!(c, ',' | '.' | ' ' | '\'' | '’' | '\u{A0}' | '\u{202F}' | '\u{2009}');
    let Some(separator) = rest.chars().next().filter(is_separator) else { return false };
    let (mut last, mut are_thousands, mut are_lakhs) = (None, true, first.len() < 3);
    while let Some(group) = rest.strip_prefix(separator) {
        if let Some(middle) = last.replace(digits(group)) {
            (are_thousands, are_lakhs) = (are_thousands && middle == 3, are_lakhs && middle == 2);
        }
        rest = &group[digits(group)..];
    }
    rest.is_empty()
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last == Some(3)
        && (are_thousands || are_lakhs)
}

pub(super) fn integer(text: &str, mark: Option<u8>, spellings: &mut Spellings) -> Result<i64, Fault> {
    let mut own = Spellings::default();
    let Some(number) = Number::parse(text, mark, &mut own)? else { return wrong("is not an integer") };
    spellings.alike += own.alike;
    if own.points_like_thousands > 0 {
        return Err(Fault::Ambiguous(TWO_MEANINGS));
    }
    // From twelve digits on, a spreadsheet saves only the first six, and different ids would become one.
    if text.contains("E+") && number.exponent >= 11 && (1..number.exponent as usize).contains(&number.fraction.len()) {
        return wrong("has lost its last digits, as long numbers do in a spreadsheet: export the column as text");
    }
    match number.scaled(0).map(|(value, exact)| (i64::try_from(value), exact)) {
        Some((_, false)) => wrong("is not an integer"),
        Some((Ok(value), true)) => Ok(value),
        _ => wrong("does not fit a 64-bit integer"),
    }
}

pub(super) fn decimal(
    text: &str,
    mark: Option<u8>,
    precision: u8,
    scale: u8,
    spellings: &mut Spellings,
) -> Result<i128, Fault> {
    let Some(number) = Number::parse(text, mark, spellings)? else { return wrong("is not a number") };
    match number.scaled(scale) {
        Some((value, _)) if value.unsigned_abs() < 10_u128.pow(precision.into()) => Ok(value),
        _ => wrong(format!("does not fit decimal({precision},{scale})")),
    }
}

pub(super) fn double(text: &str, mark: Option<u8>, spellings: &mut Spellings) -> Result<f64, Fault> {
    let Some(number) = Number::parse(text, mark, spellings)? else {
        let is_word = !text.contains(|c: char| c.is_ascii_digit());
        return text.parse().ok().filter(|_| is_word).map_or(wrong("is not a number"), Ok);
    };
    // Both operands are exact, so the quotient is correctly rounded.
    if number.exponent == 0 && number.whole.len() + number.fraction.len() <= 15 {
        let digits = number.digits().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
        let value = digits as f64 / 10_i64.pow(number.fraction.len() as u32) as f64;
        return Ok(if number.negative { -value } else { value });
    }
    let digits: String = number.digits().map(char::from).collect();
    let exponent = i64::from(number.exponent) - number.fraction.len() as i64;
    match format!("{digits}e{exponent}").parse::<f64>() {
        Ok(value) if value.is_finite() && (value != 0.0 || number.digits().all(|digit| digit == b'0')) => {
            Ok(if number.negative { -value } else { value })
        }
        _ => wrong("does not fit a double"),
    }
}

/// How many of a column's values are numbers with at most three digits before the mark.
pub(super) fn count_below_a_thousand(column: &ArrayRef) -> u64 {
    let zeros_and_small = vectorised(
        #[inline(always)]
        || match column.data_type() {
            DataType::Int64 => {
                column.as_primitive::<Int64Type>().values().iter().filter(|n| n.unsigned_abs() < 1000).count()
            }
            DataType::Float64 => {
                column.as_primitive::<Float64Type>().values().iter().filter(|n| n.abs() < 1000.0).count()
            }
            DataType::Decimal128(_, scale) => {
                let thousand = 10_u128.saturating_pow(*scale as u32 + 3);
                column.as_primitive::<Decimal128Type>().values().iter().filter(|n| n.unsigned_abs() < thousand).count()
            }
            _ => 0,
        },
    );
    // A null's place holds a zero.
    zeros_and_small.saturating_sub(column.null_count()) as u64
}
