//! Reads text by a datetime pattern, as strictly as Spark does.

use chrono::{Datelike, NaiveDate, NaiveTime};

use super::iso::{digits, skip};
use super::pattern::{DatePattern, Item};
use super::zone::offset_seconds;
use super::{DAY_NAMES, MONTH_NAMES, Zone, micros_of};

/// What a text gave for a pattern. Within a date or a time, missing fields are those of 1970-01-01 00:00:00.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct ParsedDateTime {
    /// The date, if the text held any part of one.
    pub date: Option<NaiveDate>,
    /// The time, to the microsecond, if the text held any part of one.
    pub time: Option<NaiveTime>,
    /// The seconds east of Greenwich, if the text held an offset or a zone.
    pub offset_seconds: Option<i32>,
}

impl ParsedDateTime {
    /// The wall-clock reading, in microseconds since 1970.
    pub(in crate::rules) fn local(&self) -> i64 {
        micros_of(self.date.unwrap_or_default().and_time(self.time.unwrap_or_default()))
    }
}

impl DatePattern {
    /// Reads all of `text`, or returns `None` if it does not match or names no real date or time.
    pub fn parse(&self, mut text: &str) -> Option<ParsedDateTime> {
        let mut fields = Fields::default();
        fields.read(&self.items, &mut text).filter(|()| text.is_empty())?;
        let mut parsed = ParsedDateTime { date: fields.date()?, time: fields.time()?, offset_seconds: None };
        parsed.offset_seconds = fields.zone.map(|zone| zone.offset_of(parsed.local())).transpose().ok()?;
        Some(parsed)
    }

    /// Whether `text` is spelled as the pattern says, be it a real date or not.
    pub(crate) fn fits(&self, mut text: &str) -> bool {
        Fields::default().read(&self.items, &mut text).is_some() && text.is_empty()
    }
}

#[derive(Clone, Copy, Default)]
struct Fields {
    era: Option<u32>,
    year: Option<i32>,
    month: Option<u32>,
    day: Option<u32>,
    day_of_year: Option<u32>,
    weekday: Option<u32>,
    half_day: Option<u32>,
    hour: Option<u32>,
    hour_of_half_day: Option<u32>,
    minute: Option<u32>,
    second: Option<u32>,
    micros: Option<u32>,
    zone: Option<Zone>,
}

/// Sets a field, which may be given twice if both agree.
fn set<T: PartialEq + Copy>(field: &mut Option<T>, value: T) -> Option<()> {
    (*field.get_or_insert(value) == value).then_some(())
}

impl Fields {
    fn read(&mut self, items: &[Item], text: &mut &str) -> Option<()> {
        for item in items {
            match item {
                Item::Literal(expected) => {
                    *text = text.strip_prefix(|found: char| found.eq_ignore_ascii_case(expected))?
                }
                Item::Field { letter, count, reserved } => self.field(*letter, *count, *reserved, text)?,
                Item::Optional(items) => {
                    let before = (*self, *text);
                    if self.read(items, text).is_none() {
                        (*self, *text) = before;
                    }
                }
            }
        }
        Some(())
    }

    #[inline]
    fn field(&mut self, letter: u8, count: usize, reserved: usize, text: &mut &str) -> Option<()> {
        let number = |text: &mut &str, widest: usize| {
            let width = if count == widest { count } else { available_digits(text, reserved).min(widest) };
            digits(text, count, width).map(|value| value as u32)
        };
        let small = |text: &mut &str| number(text, if count == 1 { 9 } else { count });
        match letter {
            b'y' if count == 2 => set(&mut self.year, 2000 + small(text)? as i32),
            b'y' => {
                let sign = if skip(text, '-') { -1 } else { 1 };
                // From four letters on, only a sign allows more digits than letters.
                let longer = count < 4 || sign < 0 || skip(text, '+');
                set(&mut self.year, sign * number(text, if longer { 9 } else { count })? as i32)
            }
            b'M' | b'L' if count > 2 => set(&mut self.month, 1 + name(text, &MONTH_NAMES, count)?),
            b'M' | b'L' => set(&mut self.month, small(text)?),
            b'd' => set(&mut self.day, small(text)?),
            b'D' => set(&mut self.day_of_year, number(text, 3)?),
            b'E' => set(&mut self.weekday, name(text, &DAY_NAMES, count)?),
            b'G' if count == 4 => set(&mut self.era, name(text, &["Before Christ", "Anno Domini"], 4)?),
            b'G' => set(&mut self.era, name(text, &["BC", "AD"], 4)?),
            b'a' => set(&mut self.half_day, name(text, &["AM", "PM"], 4)?),
            b'H' => set(&mut self.hour, small(text)?),
            b'k' => set(&mut self.hour, small(text).filter(|hour| (1..=24).contains(hour))? % 24),
            b'h' => set(&mut self.hour_of_half_day, small(text).filter(|hour| (1..=12).contains(hour))? % 12),
            b'K' => set(&mut self.hour_of_half_day, small(text).filter(|hour| *hour < 12)?),
            b'm' => set(&mut self.minute, small(text)?),
            b's' => set(&mut self.second, small(text)?),
            b'S' => {
                let width = available_digits(text, 0).min(count);
                set(&mut self.micros, (digits(text, 1, width)? * 10_i64.pow(9 - width as u32) / 1000) as u32)
            }
            b'X' | b'x' | b'Z' if (letter, count) != (b'Z', 4) => set(&mut self.zone, offset(text, letter, count)?),
            b'V' | b'z' | b'O' | b'Z' => set(&mut self.zone, zone_name(text, letter == b'z')?),
            _ => None,
        }
    }

    /// The outer `None` is an impossible date; the inner one is no date.
    fn date(&self) -> Option<Option<NaiveDate>> {
        if self.year.is_none() && self.month.or(self.day).or(self.day_of_year).is_none() {
            return Some(None);
        }
        let year = self.year.map_or(1970, |year| if self.era == Some(0) { 1 - year } else { year });
        let date = match self.day_of_year {
            Some(day) => NaiveDate::from_yo_opt(year, day)?,
            None => NaiveDate::from_ymd_opt(year, self.month.unwrap_or(1), self.day.unwrap_or(1))?,
        };
        let agrees = self.month.is_none_or(|month| month == date.month())
            && self.day.is_none_or(|day| day == date.day())
            && self.weekday.is_none_or(|weekday| weekday == date.weekday().num_days_from_monday());
        agrees.then_some(Some(date))
    }

    /// The outer `None` is an impossible time; the inner one is no time.
    fn time(&self) -> Option<Option<NaiveTime>> {
        if self
            .hour
            .or(self.hour_of_half_day)
            .or(self.half_day)
            .or(self.minute)
            .or(self.second)
            .or(self.micros)
            .is_none()
        {
            return Some(None);
        }
        let hour = self.hour.unwrap_or(self.hour_of_half_day.unwrap_or(0) + 12 * self.half_day.unwrap_or(0));
        let agrees = self.half_day.is_none_or(|half| half == hour / 12)
            && self.hour_of_half_day.is_none_or(|of_half| of_half == hour % 12);
        let (minute, second, micros) = (self.minute.unwrap_or(0), self.second.unwrap_or(0), self.micros.unwrap_or(0));
        NaiveTime::from_hms_micro_opt(hour, minute, second, micros).filter(|_| agrees).map(Some)
    }
}

fn available_digits(text: &str, reserved: usize) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count().saturating_sub(reserved)
}

/// Takes one of `names`, whole for four pattern letters and otherwise its first three, and returns its position.
fn name(text: &mut &str, names: &[&str], count: usize) -> Option<u32> {
    names.iter().zip(0..).find_map(|(name, position)| {
        let name = if count < 4 { &name[..3] } else { name };
        let (found, rest) = text.split_at_checked(name.len())?;
        found.eq_ignore_ascii_case(name).then(|| {
            *text = rest;
            position
        })
    })
}

fn offset(text: &mut &str, letter: u8, count: usize) -> Option<Zone> {
    if (letter == b'X' || (letter, count) == (b'Z', 5)) && (skip(text, 'Z') || skip(text, 'z')) {
        return Some(Zone::UTC);
    }
    let count = if letter == b'Z' && count < 4 { 2 } else { count };
    let negative = skip(text, '-');
    let hours = (negative || skip(text, '+')).then(|| digits(text, 2, 2))??;
    let mut part = || {
        let mut rest = *text;
        let value = (count != 3 && count != 5 || skip(&mut rest, ':')).then(|| digits(&mut rest, 2, 2))??;
        *text = rest;
        Some(value as i32)
    };
    let minutes = part().or((count == 1).then_some(0))?;
    let seconds = if count > 3 { part().unwrap_or(0) } else { 0 };
    offset_seconds(negative, [hours as i32, minutes, seconds]).map(Zone::Fixed)
}

/// The abbreviations that `z` reads, each as the region that Java takes it for.
const ABBREVIATIONS: [(&[&str], &str); 6] = [
    (&["EST", "EDT"], "America/New_York"),
    (&["CST", "CDT"], "America/Chicago"),
    (&["MST", "MDT"], "America/Denver"),
    (&["PST", "PDT"], "America/Los_Angeles"),
    (&["CET", "CEST"], "Europe/Paris"),
    (&["BST"], "Europe/London"),
];

fn zone_name(text: &mut &str, abbreviated: bool) -> Option<Zone> {
    let length = text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"/_+-:".contains(byte)).count();
    let (name, rest) = text.split_at(length);
    *text = rest;
    let region = ABBREVIATIONS.iter().find(|(names, _)| abbreviated && names.contains(&name));
    Zone::parse(region.map_or(name, |(_, region)| region))
}
