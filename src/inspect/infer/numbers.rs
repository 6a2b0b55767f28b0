//! Which numeric type, if any, gives back every value of a column as it was written.

use crate::model::Type;

const MARKS: [u8; 2] = [b'.', b','];

/// What a column's values are under a decimal point and under a decimal comma. `None` where one is no number so.
#[derive(Clone, Debug)]
pub(super) struct Numbers([Option<Digits>; 2]);

#[derive(Clone, Copy, Debug, Default)]
struct Digits {
    /// The most digits before the mark and after it, and the fewest after it.
    whole: usize,
    scale: usize,
    least_scale: Option<usize>,
    is_grouped: bool,
    has_exponent: bool,
    exceeds_integer: bool,
    exceeds_double: bool,
}

impl Default for Numbers {
    fn default() -> Self {
        Self([Some(Digits::default()); 2])
    }
}

impl Numbers {
    pub(super) fn see(&mut self, text: &str) {
        for (digits, mark) in self.0.iter_mut().zip(MARKS) {
            *digits = digits.and_then(|digits| Some(digits.and(Digits::of(text, mark)?)));
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.0 = [0, 1].map(|mark| Some(self.0[mark]?.and(other.0[mark]?)));
    }

    pub(super) fn are_possible(&self) -> bool {
        self.0.iter().any(Option::is_some)
    }

    /// Whether every value with a mark is like `1,234`.
    pub(super) fn are_ambiguous(&self) -> bool {
        matches!(self.0, [Some(Digits { is_grouped: true, .. }), Some(_)])
    }

    /// Whether every value with a mark is like `1.234`.
    pub(super) fn may_group_by_points(&self) -> bool {
        matches!(self.0, [Some(_), Some(Digits { is_grouped: true, .. })])
    }

    pub(super) fn kind(&self, mark: Option<u8>) -> Option<Type> {
        let digits = self.0[usize::from(mark == Some(b','))].filter(|_| mark.is_some() || !self.are_ambiguous())?;
        let Digits { whole, scale, .. } = digits;
        let decimal = |precision: usize| Some(Type::Decimal(precision as u8, scale as u8));
        match digits {
            Digits { has_exponent: true, exceeds_double, .. } => (!exceeds_double).then_some(Type::Numeric),
            Digits { scale: 0, exceeds_integer, .. } => (!exceeds_integer).then_some(Type::Integer),
            // Amounts are written with a fixed number of places, and measures are not.
            _ if digits.least_scale == Some(scale) && (2..=4).contains(&scale) && whole + scale <= 16 => decimal(18),
            Digits { exceeds_double: false, .. } => Some(Type::Numeric),
            _ => decimal(38).filter(|_| whole + scale <= 38),
        }
    }
}

/// The mark that a file's model must state, going by the columns that can be read under only one.
pub(super) fn decimal_mark<'a>(columns: impl Iterator<Item = &'a Numbers> + Clone) -> Option<u8> {
    let only =
        |mark: usize| columns.clone().filter(|column| column.0[mark].is_some() && column.0[1 - mark].is_none()).count();
    let is_grouped = columns.clone().any(|column| column.0[0].is_some_and(|digits| digits.is_grouped));
    match (only(0), only(1)) {
        (points, commas) if commas > points => Some(b','),
        (1.., _) if is_grouped => Some(b'.'),
        _ => None,
    }
}

impl Digits {
    /// `None` for what a number would not give back, such as `007` or `+44`.
    fn of(text: &str, mark: u8) -> Option<Self> {
        let all_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).map_or((unsigned, None), |(a, b)| (a, Some(b)));
        let (whole, fraction) = mantissa.split_once(char::from(mark)).map_or((mantissa, None), |(a, b)| (a, Some(b)));
        let mut groups = whole.split(if mark == b'.' { ',' } else { '.' });
        let (first, others) = (groups.next()?, groups.clone().count());
        let is_number = all_digits(first)
            && groups.all(|group| group.len() == 3 && all_digits(group))
            && (others == 0 || (1..=3).contains(&first.len()))
            && (whole == "0" || !whole.starts_with('0'))
            && fraction.map_or(!whole.is_empty(), |fraction| !fraction.is_empty() && all_digits(fraction))
            // 12E4 is more often a code than a number.
            && exponent.is_none_or(|power| power.parse::<i16>().is_ok() && (fraction.is_some() || !all_digits(power)));
        let (whole_len, scale) = (is_number.then(|| whole.len() - others)?, fraction.map_or(0, str::len));
        let figures = || {
            whole.chars().chain(fraction.unwrap_or_default().chars()).filter(char::is_ascii_digit).collect::<String>()
        };
        let is_same_as_double = || {
            let (figures, power) =
                (figures(), exponent.and_then(|power| power.parse().ok()).unwrap_or(0) - scale as i64);
            let shortest = format!("{:e}", format!("{figures}e{power}").parse::<f64>().unwrap_or_default());
            shortest.split('e').next().unwrap_or_default().replace('.', "").trim_matches('0')
                == figures.trim_matches('0')
        };
        Some(Self {
            whole: whole_len,
            scale,
            least_scale: Some(scale),
            is_grouped: others > 0,
            has_exponent: exponent.is_some(),
            exceeds_integer: whole_len > 18 && figures().parse::<i64>().is_err(),
            exceeds_double: (whole_len + scale > 15 || exponent.is_some()) && !is_same_as_double(),
        })
    }

    fn and(self, other: Self) -> Self {
        Self {
            whole: self.whole.max(other.whole),
            scale: self.scale.max(other.scale),
            least_scale: self.least_scale.into_iter().chain(other.least_scale).min(),
            is_grouped: self.is_grouped || other.is_grouped,
            has_exponent: self.has_exponent || other.has_exponent,
            exceeds_integer: self.exceeds_integer || other.exceeds_integer,
            exceeds_double: self.exceeds_double || other.exceeds_double,
        }
    }
}
