//! Intervals and their text.

use std::fmt::Write;

use super::iso::{digits, fraction, skip, write_fraction, write_time};
use super::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};

/// A length of time: months vary in length, so they are counted apart from the rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::rules) enum Interval {
    Months(i32),
    Micros(i64),
}

/// A unit of time, as the number of months or of microseconds in it.
pub(in crate::rules) type Unit = Interval;

/// The unit that a word such as `DAY` or `months` names.
pub(in crate::rules) fn interval_unit(word: &str) -> Option<Unit> {
    let word = word.to_ascii_lowercase();
    Some(match word.strip_suffix('s').unwrap_or(&word) {
        "year" => Unit::Months(12),
        "month" => Unit::Months(1),
        "week" => Unit::Micros(7 * MICROS_PER_DAY),
        "day" => Unit::Micros(MICROS_PER_DAY),
        "hour" => Unit::Micros(MICROS_PER_HOUR),
        "minute" => Unit::Micros(MICROS_PER_MINUTE),
        "second" => Unit::Micros(MICROS_PER_SECOND),
        "millisecond" => Unit::Micros(1000),
        "microsecond" => Unit::Micros(1),
        _ => return None,
    })
}

impl Interval {
    /// Reads `1 year 2 months`, `1-2 YEAR TO MONTH` or `3 04:05:06.7 DAY TO SECOND`. The two kinds do not mix.
    pub(in crate::rules) fn parse(text: &str) -> Option<Self> {
        let words: Vec<_> = text.split_whitespace().filter(|word| !word.eq_ignore_ascii_case("interval")).collect();
        if let [amount @ .., first, to, last] = words.as_slice()
            && to.eq_ignore_ascii_case("to")
        {
            return Self::parse_range(&amount.join(" "), interval_unit(first)?, interval_unit(last)?);
        }
        let mut terms = words.chunks(2).map(|term| {
            let unit = interval_unit(term.get(1)?)?;
            Self::parse_range(term[0], unit, unit)
        });
        let first = terms.next()??;
        terms.try_fold(first, |sum, term| sum.plus(term?))
    }

    /// Reads a signed amount with a field for each unit from `first` to `last`.
    fn parse_range(mut text: &str, first: Unit, last: Unit) -> Option<Self> {
        let sign = if !skip(&mut text, '+') && skip(&mut text, '-') { -1 } else { 1 };
        let mut unit = first;
        let mut total = unit.times(sign * digits(&mut text, 1, 18)?)?;
        while unit != last {
            let (separator, next, limit) = match unit {
                Unit::Months(12) => ('-', Unit::Months(1), 12),
                Unit::Micros(MICROS_PER_DAY) => (' ', Unit::Micros(MICROS_PER_HOUR), 24),
                Unit::Micros(micros @ (MICROS_PER_HOUR | MICROS_PER_MINUTE)) => (':', Unit::Micros(micros / 60), 60),
                _ => return None,
            };
            let amount =
                skip(&mut text, separator).then(|| digits(&mut text, 1, 2))?.filter(|amount| *amount < limit)?;
            (unit, total) = (next, total.plus(next.times(sign * amount)?)?);
        }
        if unit == Unit::Micros(MICROS_PER_SECOND) && skip(&mut text, '.') {
            total = total.plus(Self::Micros(sign * fraction(&mut text)))?;
        }
        text.is_empty().then_some(total)
    }

    pub(in crate::rules) fn times(self, factor: i64) -> Option<Self> {
        match self {
            Self::Months(months) => months.checked_mul(factor.try_into().ok()?).map(Self::Months),
            Self::Micros(micros) => micros.checked_mul(factor).map(Self::Micros),
        }
    }

    fn plus(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Months(left), Self::Months(right)) => left.checked_add(right).map(Self::Months),
            (Self::Micros(left), Self::Micros(right)) => left.checked_add(right).map(Self::Micros),
            _ => None,
        }
    }
}

fn sign(amount: i64) -> &'static str {
    if amount < 0 { "-" } else { "" }
}

pub(in crate::rules) fn write_year_month(months: i32, out: &mut String) -> std::fmt::Result {
    let count = months.unsigned_abs();
    write!(out, "INTERVAL '{}{}-{}' YEAR TO MONTH", sign(months.into()), count / 12, count % 12)
}

pub(in crate::rules) fn write_day_time(micros: i64, out: &mut String) -> std::fmt::Result {
    write!(out, "INTERVAL '{}{} ", sign(micros), (micros / MICROS_PER_DAY).abs())?;
    write_time((micros % MICROS_PER_DAY).abs(), out);
    out.write_str("' DAY TO SECOND")
}

/// Writes `1 years 2 months 3 days 4.5 seconds`, leaving out the parts that are zero.
pub(in crate::rules) fn write_calendar(months: i32, days: i32, micros: i64, out: &mut String) -> std::fmt::Result {
    let start = out.len();
    let parts = [
        (i64::from(months / 12), "years"),
        (i64::from(months % 12), "months"),
        (i64::from(days), "days"),
        (micros / MICROS_PER_HOUR, "hours"),
        (micros / MICROS_PER_MINUTE % 60, "minutes"),
    ];
    for (amount, unit) in parts.into_iter().filter(|(amount, _)| *amount != 0) {
        write!(out, "{amount} {unit} ")?;
    }
    let rest = micros % MICROS_PER_MINUTE;
    if rest == 0 && out.len() > start {
        out.pop();
        return Ok(());
    }
    write!(out, "{}{}", sign(rest), rest.abs() / MICROS_PER_SECOND)?;
    write_fraction(rest.abs() % MICROS_PER_SECOND, out);
    out.write_str(" seconds")
}
