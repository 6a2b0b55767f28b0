//! Quick readers for the usual spelling of each type. `None` only means "ask the thorough reader".

use arrow::array::StringViewArray;
use chrono::DateTime;
use chrono_tz::Tz;

use super::Spellings;
use super::datetime::offset_at;
use crate::text::INLINE;

const ONES: u128 = u128::MAX / 255;
const POWERS_OF_TEN: [u64; 20] = {
    let mut powers = [1; 20];
    let mut exponent = 1;
    while exponent < 20 {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// One value of a text column.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    column: &'a StringViewArray,
    view: &'a u128,
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub(super) fn new(column: &'a StringViewArray, view: &'a u128) -> Self {
        Self { column, view }
    }

    #[inline(always)]
    pub(super) fn bytes(self) -> &'a [u8] {
        let len = *self.view as u32 as usize;
        if len <= INLINE {
            &bytemuck::bytes_of(self.view)[4..4 + len]
        } else {
            let (buffer, offset) = ((*self.view >> 64) as u32 as usize, (*self.view >> 96) as usize);
            &self.column.data_buffers()[buffer][offset..offset + len]
        }
    }

    /// The first and last byte, unless the text is empty. Short and long texts mix at random, so this has no branch.
    #[inline(always)]
    pub(super) fn ends(self) -> [u8; 2] {
        use std::hint::select_unpredictable as select;
        let (len, is_long) = (*self.view as u32 as usize, *self.view as u32 as usize > INLINE);
        let buffer = self.column.data_buffers().get(select(is_long, (*self.view >> 64) as u32 as usize, 0));
        let bytes = select(is_long, buffer.map_or(&[][..], |buffer| buffer), bytemuck::bytes_of(self.view));
        let last = select(is_long, (*self.view >> 96) as usize, 4) + len - 1;
        [(*self.view >> 32) as u8, bytes.get(last).copied().unwrap_or_default()]
    }

    /// The text in one register, first byte lowest, with its length: for up to 16 bytes.
    #[inline(always)]
    fn word(self) -> Option<(u128, usize)> {
        match *self.view as u32 as usize {
            len @ ..=INLINE => Some((*self.view >> 32, len)),
            len @ ..=16 => {
                let bytes = self.bytes();
                let (head, tail) =
                    (u64::from_le_bytes(*bytes.first_chunk()?), u64::from_le_bytes(*bytes.last_chunk()?));
                Some((u128::from(head) | u128::from(tail >> (8 * (16 - len))) << 64, len))
            }
            _ => None,
        }
    }
}

/// The value of 1 to 8 digits, all at once.
#[inline(always)]
fn eight_digits(word: u64, len: usize) -> Option<u64> {
    let digits = (word ^ 0x3030_3030_3030_3030) << (64 - 8 * len);
    let all_digits = (digits.wrapping_add(0x7676_7676_7676_7676) | digits) & 0x8080_8080_8080_8080 == 0;
    let pairs = digits.wrapping_mul(10 << 8 | 1) >> 8 & 0x00FF_00FF_00FF_00FF;
    let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_FFFF_0000_FFFF;
    all_digits.then_some(fours.wrapping_mul(10_000 << 32 | 1) >> 32)
}

#[inline(always)]
fn digits(word: u128, len: usize) -> Option<u64> {
    match len {
        1..=8 => eight_digits(word as u64, len),
        9..=16 => {
            Some(eight_digits(word as u64, 8)? * POWERS_OF_TEN[len - 8] + eight_digits((word >> 64) as u64, len - 8)?)
        }
        _ => None,
    }
}

#[inline(always)]
fn unsigned((word, len): (u128, usize)) -> (bool, u128, usize) {
    let negative = word as u8 == b'-';
    (negative, std::hint::select_unpredictable(negative, word >> 8, word), len - usize::from(negative))
}

#[inline(always)]
pub(super) fn integer(cell: Cell<'_>) -> Option<i64> {
    let Some(word) = cell.word() else { return std::str::from_utf8(cell.bytes()).ok()?.parse().ok() };
    let (negative, word, len) = unsigned(word);
    let value = digits(word, len)? as i64;
    Some(if negative { -value } else { value })
}

/// The sign, the digits as one integer, and how many of them follow the mark.
#[inline(always)]
fn fixed_point(word: (u128, usize), mark: u8) -> Option<(bool, u64, usize)> {
    let (negative, word, len) = unsigned(word);
    macro_rules! close_up {
        ($word:expr, $type:ty) => {{
            let others = $word ^ (ONES as $type * <$type>::from(mark));
            let marks = others.wrapping_sub(ONES as $type) & !others & ((ONES as $type) << 7);
            let before =
                (marks & marks.wrapping_neg()).wrapping_sub(1) >> 7 | if marks == 0 { <$type>::MAX } else { 0 };
            (u128::from($word & before | ($word >> 8) & !before), (marks.trailing_zeros() as usize / 8).min(len))
        }};
    }
    // The same steps, in one register where that is enough.
    let (closed_up, whole) = if len <= 8 { close_up!(word as u64, u64) } else { close_up!(word, u128) };
    let has_mark = usize::from(whole < len);
    Some((negative, digits(closed_up, len - has_mark)?, len - has_mark - whole))
}

#[inline(always)]
fn note_point(value: u64, places: usize, spellings: &mut Spellings) {
    spellings.points += u64::from(places > 0);
    spellings.points_like_thousands += u64::from((places == 3) & (value.wrapping_sub(1000) < 999_000));
}

#[inline(always)]
pub(super) fn double(cell: Cell<'_>, mark: u8, spellings: &mut Spellings) -> Option<f64> {
    let Some(word) = cell.word() else {
        let value = fast_float2::parse(cell.bytes()).ok().filter(|value: &f64| mark == b'.' && value.is_normal())?;
        spellings.points += u64::from(value.fract() != 0.0);
        return Some(value);
    };
    let (negative, digits, places) = fixed_point(word, mark).filter(|(_, digits, _)| *digits < 1 << 53)?;
    note_point(digits, places, spellings);
    // Both operands are exact, so the quotient is correctly rounded.
    let value = digits as i64 as f64 / POWERS_OF_TEN[places] as i64 as f64;
    Some(if negative { -value } else { value })
}

#[inline(always)]
pub(super) fn decimal(cell: Cell<'_>, mark: u8, scale: u8, limit: u128, spellings: &mut Spellings) -> Option<i128> {
    let (negative, digits, places) = fixed_point(cell.word()?, mark)?;
    let value = u128::from(digits) * u128::from(*POWERS_OF_TEN.get(usize::from(scale).checked_sub(places)?)?);
    (value < limit).then(|| {
        note_point(digits, places, spellings);
        if negative { -(value as i128) } else { value as i128 }
    })
}

#[inline(always)]
pub(super) fn boolean(cell: Cell<'_>) -> Option<bool> {
    const fn view(text: &[u8]) -> u128 {
        let (mut view, mut index) = (text.len() as u128, 0);
        while index < text.len() {
            view |= (text[index] as u128) << (32 + 8 * index);
            index += 1;
        }
        view
    }
    let is_any = |views: [u128; 4]| views.iter().fold(false, |found, view| found | (view == cell.view));
    let yes = is_any(const { [view(b"true"), view(b"True"), view(b"TRUE"), view(b"1")] });
    let no = is_any(const { [view(b"false"), view(b"False"), view(b"FALSE"), view(b"0")] });
    (yes | no).then_some(yes)
}

/// The three two-digit numbers of `12-34-56`, with `separator` between them.
#[inline(always)]
fn three_pairs(bytes: &[u8; 8], separator: u8) -> Option<[u32; 3]> {
    let shape = u64::from_le_bytes([b'0', b'0', separator, b'0', b'0', separator, b'0', b'0']);
    let digits = u64::from_le_bytes(*bytes) ^ shape;
    let fits = (digits.wrapping_add(0x7676_7F76_767F_7676) | digits) & 0x8080_8080_8080_8080 == 0;
    let pairs = digits.wrapping_mul(10).wrapping_add(digits >> 8);
    fits.then_some([0, 24, 48].map(|shift| u32::from((pairs >> shift) as u8)))
}

/// `2025-01-31`, as days since 1970.
#[inline(always)]
pub(super) fn date(bytes: &[u8]) -> Option<i32> {
    const DAYS_BEFORE: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    let (&[thousands, hundreds], rest) = bytes.split_first_chunk()?;
    let [short_year, month, day] = three_pairs(rest.try_into().ok()?, b'-')?;
    let (thousands, hundreds) = (u32::from(thousands ^ b'0'), u32::from(hundreds ^ b'0'));
    let century = thousands * 10 + hundreds;
    let leap = (if short_year == 0 { century } else { short_year }) % 4 == 0;
    let (before, through) = (*DAYS_BEFORE.get(month.wrapping_sub(1) as usize)?, *DAYS_BEFORE.get(month as usize)?);
    let length = through - before + u32::from(leap & (month == 2));
    let past = (century * 100 + short_year).checked_sub(1)?;
    let days = past * 365 + past / 4 - past / 100 + past / 400 + before + u32::from(leap & (month > 2)) + day;
    ((thousands < 10) & (hundreds < 10) & (day.wrapping_sub(1) < length)).then_some(days as i32 - 719_163)
}

/// `23:59:59` or `23:59:59.123456`, as microseconds.
#[inline(always)]
pub(super) fn time(bytes: &[u8]) -> Option<i64> {
    let (clock, fraction) = bytes.split_first_chunk()?;
    let [hour, minute, second] = three_pairs(clock, b':').filter(|[h, m, s]| (*h < 24) & (*m < 60) & (*s < 60))?;
    let micros = match fraction {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 6 => {
            let word = digits.iter().rev().fold(0, |word, digit| word << 8 | u64::from(*digit));
            eight_digits(word, std::num::NonZero::new(digits.len())?.get())? * POWERS_OF_TEN[6 - digits.len()]
        }
        _ => return None,
    };
    Some(i64::from(hour * 3600 + minute * 60 + second) * 1_000_000 + micros as i64)
}

/// `2025-01-31T23:59:59`, with `Z` or `+01:00` unless the zone is UTC, as microseconds since 1970.
#[inline(always)]
pub(super) fn timestamp(bytes: &[u8], zone: Tz) -> Option<i64> {
    let (day, [b'T' | b' ', rest @ ..]) = bytes.split_at_checked(10)? else { return None };
    let (clock, offset_minutes) = match rest {
        [clock @ .., b'Z'] => (clock, 0),
        [clock @ .., sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] => {
            let [_, hours, minutes] = three_pairs(&[b'0', b'0', b':', *h1, *h2, b':', *m1, *m2], b':')?;
            let offset = i64::from(hours * 60 + minutes);
            (clock, (hours < 18 && minutes < 60).then_some(if *sign == b'-' { -offset } else { offset })?)
        }
        clock if zone == Tz::UTC => (clock, 0),
        clock => {
            let local = i64::from(date(day)?) * 86_400_000_000 + time(clock)?;
            return Some(
                local - i64::from(offset_at(DateTime::from_timestamp_micros(local)?.naive_utc(), zone)) * 1_000_000,
            );
        }
    };
    Some(i64::from(date(day)?) * 86_400_000_000 + time(clock)? - offset_minutes * 60_000_000)
}
