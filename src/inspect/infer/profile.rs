//! What one column's values have in common.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;

use super::numbers::Numbers;
use crate::compile::date_format;
use crate::convert::Converter;
use crate::error::Result;
use crate::model::{Attribute, Input, List, Type};
use crate::text;

/// Names of codes that are made of digits. The next file may have one with a leading zero.
const CODES: [&str; 11] =
    ["zip", "zipcode", "postcode", "postal", "phone", "telephone", "fax", "ssn", "isbn", "ean", "upc"];

/// The ways in which values are tried, each with its type and its formats.
pub(super) struct Readings(Vec<(Attribute, Converter)>);

impl Readings {
    pub(super) fn new() -> Self {
        let mut readings =
            [Type::Date, Type::Timestamp, Type::Time, Type::Numeric].map(|kind| (kind, Vec::new())).to_vec();
        for day in ["d/M/yyyy", "M/d/yyyy", "d.M.yyyy", "d-M-yyyy", "M-d-yyyy"] {
            readings.push((Type::Date, vec![day.to_owned()]));
            for clock in [["H:mm:ss", "H:mm"], ["h:mm:ss a", "h:mm a"]] {
                readings.push((Type::Timestamp, clock.map(|clock| format!("{day} {clock}")).into()));
            }
        }
        let reading = |(kind, formats): (Type, Vec<String>)| {
            let patterns = formats.iter().filter_map(|format| date_format(format).ok()).collect();
            let attribute = Attribute { kind, format: List(formats), ..Attribute::default() };
            let converter = Converter::new(&attribute, &Input::default(), patterns);
            (attribute, converter)
        };
        Self(readings.into_iter().map(reading).collect())
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Profile {
    /// Values that are not null in every type but text.
    values: u64,
    /// Those with white space before them, and with some at either end.
    indented: u64,
    padded: u64,
    longest: usize,
    has_clock: bool,
    is_not_boolean: bool,
    pub numbers: Numbers,
    /// For each of the [`Readings`], once there are values.
    misread: Vec<Misread>,
}

/// The values that one reading fails.
#[derive(Clone, Debug, Default)]
struct Misread {
    count: u64,
    /// What is wrong with the first.
    example: Option<String>,
}

impl Profile {
    pub(super) fn of(column: &ArrayRef, readings: &Readings) -> Result<Self> {
        let (mut profile, mut first) = (Self::default(), None);
        if *column.data_type() != DataType::Utf8View {
            return Ok(profile);
        }
        let (texts, typed) = (text::views(column)?, &readings.0[0].1);
        for (row, value) in texts.iter().enumerate().filter_map(|(row, value)| Some((row, value?))) {
            let trimmed = value.trim();
            profile.padded += u64::from(trimmed.len() < value.len());
            if typed.is_null(trimmed) {
                continue;
            }
            first = first.or(Some(row));
            profile.values += 1;
            profile.indented += u64::from(value.starts_with(' '));
            profile.longest = profile.longest.max(value.len());
            profile.has_clock = profile.has_clock || trimmed.contains(':');
            profile.is_not_boolean |= !["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(trimmed));
            profile.numbers.see(trimmed);
        }
        let Some(first) = first else { return Ok(profile) };
        // 20250102 is as likely an id as a date.
        let is_figure = texts.value(first).trim().bytes().all(|byte| byte.is_ascii_digit());
        let (one, all): (ArrayRef, _) = (Arc::new(texts.slice(first, 1)), column);
        for (reading, converter) in &readings.0 {
            let faults = |column| converter.convert(column).map(|converted| converted.faults);
            let is_hopeless = is_figure && reading.kind != Type::Numeric || !faults(&one)?.is_empty();
            profile.misread.push(if is_hopeless {
                Misread { count: profile.values, example: None }
            } else {
                let faults = faults(all)?;
                Misread { count: faults.len() as u64, example: faults.into_iter().next().map(|fault| fault.message) }
            });
        }
        Ok(profile)
    }

    pub(super) fn add(&mut self, other: Self) {
        self.values += other.values;
        self.indented += other.indented;
        self.padded += other.padded;
        self.longest = self.longest.max(other.longest);
        self.has_clock |= other.has_clock;
        self.is_not_boolean |= other.is_not_boolean;
        self.numbers.add(&other.numbers);
        self.misread.resize(self.misread.len().max(other.misread.len()), Misread::default());
        for (misread, more) in self.misread.iter_mut().zip(other.misread) {
            misread.count += more.count;
            misread.example = misread.example.take().or(more.example);
        }
    }

    /// Gives the attribute its type. Returns what is doubtful about it, and what to do.
    pub(super) fn describe(
        &self,
        attribute: &mut Attribute,
        stored: &DataType,
        mark: Option<u8>,
        readings: &Readings,
    ) -> Option<(String, &'static str)> {
        let fitting = readings.0.iter().zip(&self.misread).filter(|(_, misread)| misread.count == 0);
        let fitting = (fitting.map(|((reading, _), _)| reading))
            .filter(|reading| reading.kind != Type::Numeric && (reading.kind != Type::Date) == self.has_clock);
        let (standard, patterned): (Vec<_>, Vec<_>) = fitting.partition(|reading| reading.format.is_empty());
        let dated = if let [only] = patterned[..] { Some(only) } else { standard.first().copied() };
        let is_code = attribute.name.split('_').any(|word| CODES.contains(&word));
        let number = self.numbers.kind(mark).filter(|kind| !is_code || *kind != Type::Integer);
        let typed = match (self.values, dated) {
            (0, _) => kind_of(stored),
            _ if !self.is_not_boolean => Some(Type::Boolean),
            (_, Some(dated)) if !self.numbers.are_possible() => {
                attribute.format = dated.format.clone();
                Some(dated.kind)
            }
            _ => number,
        };
        attribute.kind = typed.unwrap_or(if self.longest > 255 { Type::LongText } else { Type::Character });
        // A space before every value belongs to the separator.
        let keeps_space = typed.is_none() && self.padded > 0 && self.indented < self.values;
        attribute.trim = keeps_space.then_some(false);
        let as_text = |why: &str, hint| Some((format!("is left as text: {why}"), hint));
        match (typed, self.values) {
            (Some(_), 1..) if mark.is_none() && self.numbers.may_group_by_points() => Some((
                "is read with decimal points, but each has three digits after it, as thousands do".into(),
                "if they are thousands, use `--decimal ,`",
            )),
            (Some(_), _) | (_, 0) => None,
            _ if patterned.len() > 1 => {
                as_text("its dates could have the day or the month first", "give it a `type` and a `format`")
            }
            _ if self.numbers.are_ambiguous() && mark.is_none() => {
                as_text("its commas could mark decimals or thousands", "say which mark is decimal with `--decimal`")
            }
            _ => {
                let nearest = self.misread.iter().min_by_key(|misread| misread.count)?;
                let example = nearest.example.as_ref().filter(|_| !is_code && nearest.count * 20 <= self.values)?;
                as_text(
                    &format!("{} of its {} values fit no type with the rest; {example}", nearest.count, self.values),
                    "give it a `type` to quarantine those, or list them as its `nulls`",
                )
            }
        }
    }
}

/// The type for a column that has one already, as Parquet's do.
fn kind_of(stored: &DataType) -> Option<Type> {
    use DataType::{Decimal32, Decimal64, Decimal128};
    Some(match *stored {
        DataType::Boolean => Type::Boolean,
        DataType::UInt64 => Type::Decimal(20, 0),
        Decimal32(precision, scale @ 0..) | Decimal64(precision, scale @ 0..) | Decimal128(precision, scale @ 0..) => {
            Type::Decimal(precision, scale as u8)
        }
        DataType::Date32 | DataType::Date64 => Type::Date,
        DataType::Time32(_) | DataType::Time64(_) => Type::Time,
        DataType::Timestamp(..) => Type::Timestamp,
        _ if stored.is_integer() => Type::Integer,
        _ if stored.is_floating() => Type::Numeric,
        _ => return None,
    })
}
