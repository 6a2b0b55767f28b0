//! Dates and times in any spelling that has one meaning, or in an attribute's own formats.

use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, Month, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone, Timelike, Weekday};
use chrono_tz::Tz;

use super::{Fault, Spellings, wrong};
use crate::error::quoted_list;

/// As much of a point in time as a text states.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moment {
    pub date: Option<NaiveDate>,
    pub time: Option<NaiveTime>,
    pub offset_seconds: Option<i32>,
}

/// One of an attribute's `format` patterns. It displays as written.
pub(crate) trait Format: fmt::Debug + fmt::Display + Send + Sync {
    fn read(&self, text: &str) -> Option<Moment>;

    /// Whether the text is spelled this way, be it a real date or not.
    fn fits(&self, text: &str) -> bool;
}

pub(super) fn date(text: &str, formats: &[Arc<dyn Format>], spellings: &mut Spellings) -> Result<i32, Fault> {
    match moment(text, formats, spellings)? {
        // A format that has a time of day says that it is expected, and not wanted.
        Some(Moment { time: Some(time), .. }) if time != NaiveTime::MIN && formats.is_empty() => {
            wrong("has a time of day, which a date would lose")
        }
        Some(Moment { date: Some(date), .. }) => Ok(date.to_epoch_days()),
        _ => unreadable(text, "is not a date"),
    }
}

pub(super) fn time(text: &str, formats: &[Arc<dyn Format>]) -> Result<i64, Fault> {
    let moment = if formats.is_empty() { clock(text) } else { moment(text, formats, &mut Spellings::default())? };
    match moment {
        Some(Moment { time: Some(time), offset_seconds: None, .. }) => microseconds(time),
        _ => wrong("is not a time of day"),
    }
}

pub(super) fn timestamp(
    text: &str,
    formats: &[Arc<dyn Format>],
    zone: Tz,
    spellings: &mut Spellings,
) -> Result<i64, Fault> {
    let Some(Moment { date: Some(date), time, offset_seconds }) = moment(text, formats, spellings)? else {
        return unreadable(text, "is not a timestamp");
    };
    let time = time.unwrap_or(NaiveTime::MIN);
    let offset = offset_seconds.unwrap_or_else(|| offset_at(date.and_time(time), zone));
    Ok((i64::from(date.to_epoch_days()) * 86_400 - i64::from(offset)) * 1_000_000 + microseconds(time)?)
}

/// A spreadsheet that has lost a date's format saves its count of days, from 1900 or from 1904.
fn unreadable<T>(text: &str, why: &'static str) -> Result<T, Fault> {
    if text.parse().is_ok_and(|days: f64| (10_000.0..100_000.0).contains(&days)) {
        return wrong(format!(
            "{why}: if it is a spreadsheet's day number, format the column as dates, or load the workbook"
        ));
    }
    wrong(why)
}

/// The date in `zone` at an instant, as days since 1970.
pub(crate) fn local_date(microseconds: i64, zone: Tz) -> Option<i32> {
    if zone == Tz::UTC {
        return i32::try_from(microseconds.div_euclid(86_400_000_000)).ok();
    }
    let instant = DateTime::from_timestamp_micros(microseconds)?.naive_utc();
    Some(instant.checked_add_offset(zone.offset_from_utc_datetime(&instant).fix())?.date().to_epoch_days())
}

/// As in Spark, a local time that a clock change skips or repeats takes the offset from before the change.
pub(super) fn offset_at(local: NaiveDateTime, zone: Tz) -> i32 {
    let day_before = || zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1)).unwrap_or(local));
    zone.offset_from_local_datetime(&local).earliest().unwrap_or_else(day_before).fix().local_minus_utc()
}

fn microseconds(time: NaiveTime) -> Result<i64, Fault> {
    if !time.nanosecond().is_multiple_of(1000) {
        return wrong("is finer than a microsecond: cut it with a transform that casts `raw.<name>`");
    }
    Ok(i64::from(time.num_seconds_from_midnight()) * 1_000_000 + i64::from(time.nanosecond() / 1000))
}

fn moment(text: &str, formats: &[Arc<dyn Format>], spellings: &mut Spellings) -> Result<Option<Moment>, Fault> {
    if !formats.is_empty() {
        return match formats.iter().find_map(|format| format.read(text)) {
            None if formats.iter().any(|format| format.fits(text)) => {
                let formats = quoted_list(formats.iter().map(|format| format.to_string()));
                wrong(format!("is no real date or time in the format {formats}"))
            }
            None => wrong(format!("does not match the format {}", quoted_list(formats.iter().map(|f| f.to_string())))),
            found => Ok(found),
        };
    }
    let (day, rest) = match text.find(':') {
        Some(colon) => text.split_at(text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len()),
        None => (text, ""),
    };
    let Some(moment) = (if rest.is_empty() { Some(Moment::default()) } else { clock(rest) }) else { return Ok(None) };
    let day = if rest.is_empty() { day } else { day.trim_end_matches(['T', 't', ' ', ',']).trim_end_matches(" a") };
    Ok(calendar_day(day, spellings)?.map(|date| Moment { date: Some(date), ..moment }))
}

#[derive(Clone, Copy)]
enum Word {
    /// With its count of digits.
    Number(u32, usize),
    Month(u32),
}

fn word(text: &str) -> Option<Word> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &text[digits.len()..];
    if digits.is_empty() {
        let month = if text.eq_ignore_ascii_case("sept") { Month::September } else { text.parse().ok()? };
        return Some(Word::Month(month.number_from_month()));
    }
    let ordinal = ["", "st", "nd", "rd", "th"].iter().any(|known| known.eq_ignore_ascii_case(suffix));
    Some(Word::Number(digits.parse().ok().filter(|_| ordinal && !digits.starts_with('+'))?, digits.len()))
}

fn calendar_day(text: &str, spellings: &mut Spellings) -> Result<Option<NaiveDate>, Fault> {
    use Word::{Month, Number};
    let words = text.split(['-', '/', '.', ',', ' ', '\u{A0}']).filter(|word| !word.is_empty());
    let words: Option<Vec<Word>> = words.skip_while(|word| word.parse::<Weekday>().is_ok()).take(4).map(word).collect();
    let (year, month, day) = match words.as_deref().filter(|_| !text.starts_with('-')).unwrap_or_default() {
        &[Number(all, 8)] => (all / 10_000, all / 100 % 100, all % 100),
        &[Number(year, 4), Number(month, ..=2) | Month(month), Number(day, ..=2)]
        | &[Number(day, ..=2), Month(month), Number(year, 4)]
        | &[Month(month), Number(day, ..=2), Number(year, 4)] => (year, month, day),
        &[Number(first @ 1..=12, ..=2), Number(second @ 1..=12, ..=2), Number(_, 4)] if first != second => {
            return Err(Fault::Ambiguous("could have the day or the month first: set the attribute's `format`"));
        }
        &[Number(first, ..=2), Number(second, ..=2), Number(year, 4)] => {
            spellings.alike += 1;
            (year, first.min(second), first.max(second))
        }
        &[Number(_, ..=2) | Month(_), Number(_, ..=2) | Month(_), Number(_, 2)] => {
            return Err(Fault::Ambiguous("has a two-digit year: set the attribute's `format`"));
        }
        _ => return Ok(None),
    };
    Ok(NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| year > 0))
}

/// `9:05`, `09:05:30.25 pm`, `21:05:30+01:00` and their like.
fn clock(text: &str) -> Option<Moment> {
    let number = |text: &str, lengths: std::ops::RangeInclusive<usize>| {
        text.parse::<u32>().ok().filter(|_| lengths.contains(&text.len()) && !text.starts_with('+'))
    };
    let end = text.find(|c: char| !matches!(c, '0'..='9' | ':' | '.' | ',')).unwrap_or(text.len());
    let (digits, fraction) = text[..end].split_once(['.', ',']).unwrap_or((&text[..end], "0"));
    let (hour, rest) = digits.split_once(':')?;
    let (minute, second) = rest.split_once(':').or_else(|| (fraction == "0").then_some((rest, "00")))?;
    let nanosecond = number(fraction, 1..=9)? * 10_u32.pow(9 - fraction.len() as u32);

    let rest = text[end..].trim_start().to_ascii_uppercase();
    let half_day = [("AM", 0), ("A.M.", 0), ("PM", 12), ("P.M.", 12)];
    let (hour, zone) = match half_day.iter().find_map(|(name, hours)| Some((rest.strip_prefix(name)?, hours))) {
        Some((zone, hours)) => {
            (number(hour, 1..=2).filter(|hour| (1..=12).contains(hour))? % 12 + hours, zone.trim_start())
        }
        None => (number(hour, 1..=2)?, rest.as_str()),
    };
    let offset_seconds = match zone.strip_prefix("UTC").or(zone.strip_prefix("GMT")).unwrap_or(zone) {
        "" if zone.is_empty() => None,
        "" | "Z" => Some(0),
        offset => {
            let unsigned = offset.strip_prefix(['+', '-'])?;
            let (hours, minutes) = (unsigned.split_once(':'))
                .or_else(|| unsigned.split_at_checked(2).filter(|_| unsigned.len() == 4))
                .unwrap_or((unsigned, "00"));
            let seconds = number(hours, 1..=2)? * 3600 + number(minutes, 2..=2).filter(|minutes| *minutes < 60)? * 60;
            let seconds = (seconds <= 18 * 3600).then_some(seconds as i32)?;
            Some(if offset.starts_with('-') { -seconds } else { seconds })
        }
    };
    let time = NaiveTime::from_hms_nano_opt(hour, number(minute, 2..=2)?, number(second, 2..=2)?, nanosecond)?;
    Some(Moment { date: None, time: Some(time), offset_seconds })
}
