//! Time zones, with Java's treatment of clock changes.

use chrono::{MappedLocalTime, Offset, TimeZone};
use chrono_tz::Tz;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{MICROS_PER_DAY, MICROS_PER_SECOND, OUT_OF_RANGE, datetime_of};
use crate::rules::RuleError;
use crate::rules::batch::Outcome;

/// The three-letter names that Java accepts and the zone database lacks.
const SHORT_NAMES: [(&str, Tz); 12] = [
    ("AET", Tz::Australia__Sydney),
    ("ART", Tz::Africa__Cairo),
    ("AST", Tz::America__Anchorage),
    ("BET", Tz::America__Sao_Paulo),
    ("BST", Tz::Asia__Dhaka),
    ("CST", Tz::America__Chicago),
    ("CTT", Tz::Asia__Shanghai),
    ("ECT", Tz::Europe__Paris),
    ("IST", Tz::Asia__Kolkata),
    ("JST", Tz::Asia__Tokyo),
    ("NST", Tz::Pacific__Auckland),
    ("PST", Tz::America__Los_Angeles),
];

/// A region, or a fixed offset in seconds east of Greenwich.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(in crate::rules) enum Zone {
    Fixed(i32),
    Region(#[serde(serialize_with = "write_name", deserialize_with = "read_name")] Tz),
}

fn write_name<S: Serializer>(region: &Tz, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(region.name())
}

fn read_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Tz, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

impl Default for Zone {
    fn default() -> Self {
        Self::UTC
    }
}

impl std::fmt::Display for Zone {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Region(region) => region.fmt(formatter),
            Self::Fixed(seconds) => match chrono::FixedOffset::east_opt(seconds).filter(|_| seconds != 0) {
                Some(offset) => offset.fmt(formatter),
                None => formatter.write_str("UTC"),
            },
        }
    }
}

impl From<Tz> for Zone {
    fn from(zone: Tz) -> Self {
        if zone == Tz::UTC { Self::UTC } else { Self::Region(zone) }
    }
}

impl Zone {
    pub(in crate::rules) const UTC: Self = Self::Fixed(0);

    /// Reads `Europe/Paris`, `Z`, `+01:00` or `UTC-8`.
    pub(in crate::rules) fn parse(name: &str) -> Option<Self> {
        let offset = ["UTC", "GMT", "UT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        if name == "Z" || (offset.is_empty() && !name.is_empty()) {
            return Some(Self::UTC);
        }
        if offset.starts_with(['+', '-']) {
            return parse_offset(offset).map(Self::Fixed);
        }
        let short = SHORT_NAMES.iter().find(|(short, _)| *short == name).map(|(_, zone)| *zone);
        short.or_else(|| name.parse().ok()).map(Self::from)
    }

    pub(in crate::rules) fn named(name: &str) -> Result<Self, RuleError> {
        let known = chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name());
        Self::parse(name).ok_or_else(|| RuleError::unknown("time zone", name, known))
    }

    /// The offset in seconds at an instant.
    #[inline]
    pub(in crate::rules) fn offset_at(self, instant: i64) -> Outcome<i32> {
        match self {
            Self::Fixed(offset) => Ok(offset),
            Self::Region(zone) => Ok(zone.offset_from_utc_datetime(&datetime_of(instant)?).fix().local_minus_utc()),
        }
    }

    /// The offset of a wall-clock reading. One that a clock change skips or repeats has the offset from before it.
    #[inline]
    pub(in crate::rules) fn offset_of(self, local: i64) -> Outcome<i32> {
        let Self::Region(zone) = self else { return self.offset_at(local) };
        match zone.offset_from_local_datetime(&datetime_of(local)?) {
            MappedLocalTime::Single(offset) | MappedLocalTime::Ambiguous(offset, _) => {
                Ok(offset.fix().local_minus_utc())
            }
            MappedLocalTime::None => self.offset_at(local - MICROS_PER_DAY),
        }
    }

    /// The wall-clock reading at an instant.
    #[inline]
    pub(in crate::rules) fn local(self, instant: i64) -> Outcome<i64> {
        moved(instant, self.offset_at(instant)?)
    }

    /// The instant of a wall-clock reading.
    #[inline]
    pub(in crate::rules) fn instant(self, local: i64) -> Outcome<i64> {
        moved(local, -self.offset_of(local)?)
    }

    /// Changes the wall-clock reading of an instant, keeping its offset where the new reading allows it.
    pub(in crate::rules) fn adjust(self, instant: i64, change: impl FnOnce(i64) -> Outcome<i64>) -> Outcome<i64> {
        let offset = self.offset_at(instant)?;
        let local = change(moved(instant, offset)?)?;
        let kept = moved(local, -offset)?;
        if self.offset_at(kept)? == offset { Ok(kept) } else { self.instant(local) }
    }
}

fn moved(micros: i64, seconds: i32) -> Outcome<i64> {
    micros.checked_add(i64::from(seconds) * MICROS_PER_SECOND).ok_or_else(|| OUT_OF_RANGE.into())
}

/// Reads `+h`, `+hh`, `+hhmm`, `+hhmmss`, `+h:m` or `+hh:mm:ss`.
fn parse_offset(text: &str) -> Option<i32> {
    let (sign, digits) = text.split_at_checked(1)?;
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
        return None;
    }
    let mut parts = [0; 3];
    if digits.contains(':') || digits.len() <= 2 {
        for (index, part) in digits.split(':').enumerate() {
            *parts.get_mut(index)? = part.parse().ok().filter(|_| part.len() <= 2)?;
        }
    } else {
        for start in (0..digits.len()).step_by(2) {
            *parts.get_mut(start / 2)? = digits.get(start..start + 2)?.parse().ok()?;
        }
    }
    offset_seconds(sign == "-", parts)
}

/// An offset from its hours, minutes and seconds, if it is within Java's 18 hours.
pub(super) fn offset_seconds(negative: bool, [hours, minutes, seconds]: [i32; 3]) -> Option<i32> {
    let total = hours * 3600 + minutes * 60 + seconds;
    (minutes < 60 && seconds < 60 && total <= 18 * 3600).then_some(if negative { -total } else { total })
}
