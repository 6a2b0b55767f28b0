//! The spellings of dates and times that a cast reads and writes.

use chrono::{Datelike, NaiveDate};

use super::{MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, Zone, start_of};

/// Takes from `fewest` to `most` digits off the front of `text`.
#[inline]
pub(super) fn digits(text: &mut &str, fewest: usize, most: usize) -> Option<i64> {
    let count = text.bytes().take(most).take_while(u8::is_ascii_digit).count();
    if count < fewest {
        return None;
    }
    let value = text.as_bytes()[..count].iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0'));
    *text = &text[count..];
    Some(value)
}

/// Takes `symbol` off the front of `text`, if it is there.
#[inline]
pub(super) fn skip(text: &mut &str, symbol: char) -> bool {
    text.strip_prefix(symbol).map(|rest| *text = rest).is_some()
}

/// Takes the digits of a fraction of a second, as microseconds.
pub(super) fn fraction(text: &mut &str) -> i64 {
    let length = text.len();
    let micros = digits(text, 0, 6).unwrap_or(0) * 10_i64.pow((6 - (length - text.len())) as u32);
    *text = text.trim_start_matches(|character: char| character.is_ascii_digit());
    micros
}

/// Takes `yyyy`, `yyyy-m` or `yyyy-m-d`. Only the last may be followed by anything.
fn date(text: &mut &str) -> Option<i32> {
    let sign = if !skip(text, '+') && skip(text, '-') { -1 } else { 1 };
    let year = sign * digits(text, 4, 7)?;
    let mut next = || if text.is_empty() { Some(1) } else { skip(text, '-').then(|| digits(text, 1, 2))? };
    Some(NaiveDate::from_ymd_opt(year as i32, next()? as u32, next()? as u32)?.to_epoch_days())
}

/// Takes `h`, `h:m` or `h:m:s.f`. Only the last may be followed by anything.
fn time(text: &mut &str) -> Option<i64> {
    let hour = digits(text, 1, 2)?;
    let mut next = || if text.is_empty() { Some(0) } else { skip(text, ':').then(|| digits(text, 1, 2))? };
    let (minute, second) = (next()?, next()?);
    let micros = if skip(text, '.') { fraction(text) } else { 0 };
    (hour < 24 && minute < 60 && second < 60)
        .then_some(hour * MICROS_PER_HOUR + minute * MICROS_PER_MINUTE + second * MICROS_PER_SECOND + micros)
}

/// Reads a date, ignoring a time after it.
pub(in crate::rules) fn parse_date(mut text: &str) -> Option<i32> {
    date(&mut text).filter(|_| text.is_empty() || text.starts_with([' ', 'T']))
}

/// Reads a time of day, perhaps with `AM` or `PM`.
pub(in crate::rules) fn parse_time(text: &str) -> Option<i64> {
    const HALF_DAY: i64 = 12 * MICROS_PER_HOUR;
    let (clock, suffix) = text.split_at_checked(text.len().saturating_sub(2))?;
    match ["AM", "PM"].iter().position(|half| half.eq_ignore_ascii_case(suffix)) {
        Some(half) => {
            let micros =
                parse_clock(clock.trim_end()).filter(|micros| (1..=12).contains(&(micros / MICROS_PER_HOUR)))?;
            Some(micros % HALF_DAY + half as i64 * HALF_DAY)
        }
        None => parse_clock(text),
    }
}

/// Reads a time on the 24-hour clock.
pub(in crate::rules) fn parse_clock(mut text: &str) -> Option<i64> {
    let complete = skip(&mut text, 'T') || text.contains(':');
    time(&mut text).filter(|_| complete && text.is_empty())
}

/// Reads a wall-clock reading, and the zone after it if there is one.
pub(in crate::rules) fn parse_timestamp(mut text: &str) -> Option<(i64, Option<Zone>)> {
    let midnight = start_of(date(&mut text)?).ok()?;
    if text.is_empty() {
        return Some((midnight, None));
    }
    let local = midnight + (skip(&mut text, ' ') || skip(&mut text, 'T')).then(|| time(&mut text))??;
    Some((local, if text.is_empty() { None } else { Some(Zone::parse(text.trim_start())?) }))
}

/// Writes a number with leading zeros up to `width` digits.
pub(super) fn write_padded(value: impl itoa::Integer, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}

pub(super) fn write_year(year: i32, width: usize, out: &mut String) {
    if year < 0 {
        out.push('-');
    } else if width >= 4 && i64::from(year) >= 10_i64.pow(width as u32) {
        out.push('+');
    }
    write_padded(year.unsigned_abs(), width, out);
}

/// Writes `2024-01-31`.
pub(in crate::rules) fn write_date(date: NaiveDate, out: &mut String) {
    write_year(date.year(), 4, out);
    for part in [date.month(), date.day()] {
        out.push('-');
        write_padded(part, 2, out);
    }
}

/// Writes `09:05:00`, and the fraction of a second if there is one.
pub(in crate::rules) fn write_time(micros: i64, out: &mut String) {
    write_padded(micros / MICROS_PER_HOUR, 2, out);
    for part in [micros / MICROS_PER_MINUTE % 60, micros / MICROS_PER_SECOND % 60] {
        out.push(':');
        write_padded(part, 2, out);
    }
    write_fraction(micros % MICROS_PER_SECOND, out);
}

/// Writes microseconds as a fraction with no trailing zeros, and nothing for none.
pub(super) fn write_fraction(micros: i64, out: &mut String) {
    if micros != 0 {
        out.push('.');
        write_padded(micros, 6, out);
        out.truncate(out.trim_end_matches('0').len());
    }
}
