//! Writes an instant by a datetime pattern.

use std::fmt::Write;

use chrono::{Datelike, NaiveDateTime, TimeZone, Timelike};

use super::iso::{write_padded, write_year};
use super::pattern::{DatePattern, Item};
use super::{DAY_NAMES, MONTH_NAMES, Zone, datetime_of};
use crate::rules::batch::Outcome;

/// An instant as it is seen in a zone.
struct Moment {
    instant: i64,
    local: NaiveDateTime,
    zone: Zone,
    /// Whether the pattern names the era, so that years before 1 count backwards.
    has_era: bool,
}

impl DatePattern {
    /// Writes `instant` as the clocks of `zone` show it.
    pub(in crate::rules) fn format(&self, instant: i64, zone: Zone, out: &mut String) -> Outcome<()> {
        let local = datetime_of(zone.local(instant)?)?;
        let has_era =
            local.year() < 1 && self.items.iter().any(|item| matches!(item, Item::Field { letter: b'G', .. }));
        Moment { instant, local, zone, has_era }.write(&self.items, out)
    }
}

impl Moment {
    fn write(&self, items: &[Item], out: &mut String) -> Outcome<()> {
        for item in items {
            match item {
                Item::Literal(character) => out.push(*character),
                Item::Field { letter, count, .. } => self.field(*letter, *count, out)?,
                Item::Optional(items) => self.write(items, out)?,
            }
        }
        Ok(())
    }

    fn field(&self, letter: u8, count: usize, out: &mut String) -> Outcome<()> {
        let local = self.local;
        let name = |name: &'static str| if count < 4 { &name[..3] } else { name };
        let (common_era, year_of_era) = local.year_ce();
        let year = if self.has_era { year_of_era as i32 } else { local.year() };
        match (letter, count) {
            (b'y', 2) => write_padded(year.unsigned_abs() % 100, 2, out),
            (b'y', _) => write_year(year, count, out),
            (b'M' | b'L', 3..) => out.push_str(name(MONTH_NAMES[local.month0() as usize])),
            (b'M' | b'L', _) => write_padded(local.month(), count, out),
            (b'd', _) => write_padded(local.day(), count, out),
            (b'D', _) => write_padded(local.ordinal(), count, out),
            (b'F', _) => write_padded(local.day0() % 7 + 1, count, out),
            (b'E', _) => out.push_str(name(DAY_NAMES[local.weekday().num_days_from_monday() as usize])),
            (b'Q' | b'q', 3) => write!(out, "Q{}", local.quarter())?,
            (b'Q' | b'q', 4) => write!(out, "{} quarter", ["1st", "2nd", "3rd", "4th"][local.month0() as usize / 3])?,
            (b'Q' | b'q', _) => write_padded(local.quarter(), count, out),
            (b'G', 4) => out.push_str(if common_era { "Anno Domini" } else { "Before Christ" }),
            (b'G', _) => out.push_str(if common_era { "AD" } else { "BC" }),
            (b'a', _) => out.push_str(if local.hour() < 12 { "AM" } else { "PM" }),
            (b'H', _) => write_padded(local.hour(), count, out),
            (b'k', _) => write_padded((local.hour() + 23) % 24 + 1, count, out),
            (b'h', _) => write_padded(local.hour12().1, count, out),
            (b'K', _) => write_padded(local.hour() % 12, count, out),
            (b'm', _) => write_padded(local.minute(), count, out),
            (b's', _) => write_padded(local.second(), count, out),
            (b'S', _) => write_padded(local.nanosecond() / 10_u32.pow(9 - count as u32), count, out),
            _ => self.zone_field(letter, count, out)?,
        }
        Ok(())
    }

    fn zone_field(&self, letter: u8, count: usize, out: &mut String) -> Outcome<()> {
        let offset = self.zone.offset_at(self.instant)?;
        match (letter, count, self.zone) {
            (b'V', _, Zone::Region(region)) => out.push_str(region.name()),
            (b'z', _, Zone::Region(region)) => {
                write!(out, "{}", region.offset_from_utc_datetime(&datetime_of(self.instant)?))?;
            }
            (b'V' | b'z', ..) if offset == 0 => out.push_str("UTC"),
            (b'O', ..) | (b'Z', 4, _) if offset == 0 => out.push_str("GMT"),
            (b'O', 1, _) if offset % 3600 == 0 => write!(out, "GMT{:+}", offset / 3600)?,
            (b'O', 1, _) => write!(out, "GMT{:+}:{:02}", offset / 3600, offset.abs() / 60 % 60)?,
            (b'O', ..) | (b'Z', 4, _) => {
                out.push_str("GMT");
                write_offset(offset, 5, out);
            }
            (b'X', ..) | (b'Z', 5, _) if offset == 0 => out.push('Z'),
            (b'Z', ..=3, _) => write_offset(offset, 2, out),
            (b'V' | b'z', ..) => write_offset(offset, 5, out),
            _ => write_offset(offset, count, out),
        }
        Ok(())
    }
}

/// Writes an offset in the style of `count` letters `x`.
fn write_offset(offset: i32, count: usize, out: &mut String) {
    let (minutes, seconds) = (offset.abs() / 60 % 60, offset.abs() % 60);
    out.push(if offset < 0 { '-' } else { '+' });
    write_padded(offset.abs() / 3600, 2, out);
    for (part, shown) in [(minutes, count > 1 || minutes != 0), (seconds, count > 3 && seconds != 0)] {
        if shown {
            out.push_str(if count == 3 || count == 5 { ":" } else { "" });
            write_padded(part, 2, out);
        }
    }
}
