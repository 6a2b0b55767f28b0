//! Source values to typed columns: the trim and convert stages.
//!
//! The declared type decides. Nothing is guessed, truncated or silently nulled: a value is read if it has exactly
//! one meaning, and is otherwise reported with its row. Each type has a quick reader for the usual spelling and a
//! thorough one for all the rest.

mod datetime;
mod number;
mod plain;
mod spellings;
mod trim;
mod typed;

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, PrimitiveArray, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float64Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType,
};
use chrono_tz::Tz;

pub(crate) use datetime::{Format, Moment, local_date};
pub(crate) use spellings::Spellings;

use crate::error::Result;
use crate::model::{Attribute, Input, Type};
use crate::text;
use crate::vector::vectorised;

/// Null in every type but text, in any case.
const STANDARD_NULLS: [&str; 4] = ["NA", "N/A", "NULL", "\\N"];

/// Reads one attribute's values.
#[derive(Clone, Debug)]
pub(crate) struct Converter {
    kind: Type,
    trim: bool,
    nulls: Vec<String>,
    formats: Vec<Arc<dyn Format>>,
    /// Whether ISO 8601 is read even where there are formats.
    has_date_cells: bool,
    decimal_mark: Option<u8>,
    zone: Tz,
    hides_values: bool,
}

/// A typed column, null where a value is null or has a fault.
#[derive(Debug)]
pub(crate) struct Converted {
    pub values: ArrayRef,
    /// In row order.
    pub faults: Vec<Unreadable>,
    pub spellings: Spellings,
}

/// A value that is not of its type.
#[derive(Debug)]
pub(crate) struct Unreadable {
    pub row: usize,
    /// Such as "'many' is not an integer".
    pub message: String,
    pub is_ambiguous: bool,
}

/// What is wrong with a value, as the end of a sentence that starts with it.
#[derive(Debug, PartialEq)]
enum Fault {
    Wrong(Cow<'static, str>),
    Ambiguous(&'static str),
}

fn wrong<T>(why: impl Into<Cow<'static, str>>) -> Result<T, Fault> {
    Err(Fault::Wrong(why.into()))
}

impl Converter {
    pub(crate) fn new(attribute: &Attribute, input: &Input, formats: Vec<Arc<dyn Format>>) -> Self {
        Self {
            trim: attribute.trim != Some(false),
            nulls: attribute.nulls.iter().chain(input.nulls.iter()).map(|null| null.trim().to_owned()).collect(),
            formats,
            decimal_mark: input.decimal.as_ref().and_then(|mark| mark.bytes().next()),
            ..Self::standard(attribute.kind, input.time_zone())
        }
    }

    /// For text that follows no source's habits: a value in a model, or one that a typed column was printed as.
    pub(crate) fn standard(kind: Type, zone: Tz) -> Self {
        Self {
            kind,
            trim: false,
            nulls: Vec::new(),
            formats: Vec::new(),
            has_date_cells: false,
            decimal_mark: Some(b'.'),
            zone,
            hides_values: false,
        }
    }

    /// Whether faults leave out the value.
    pub(crate) fn hiding_values(self, hides_values: bool) -> Self {
        Self { hides_values, ..self }
    }

    /// For a sheet, whose date cells come as ISO 8601 beside text in the attribute's formats.
    pub(crate) fn for_date_cells(&self) -> Self {
        Self { has_date_cells: true, ..self.clone() }
    }

    /// For what a data quality step gives, which follows no source's habits.
    pub(crate) fn for_steps(&self) -> Self {
        Self { decimal_mark: Some(b'.'), formats: Vec::new(), ..self.clone() }
    }

    /// Converts a source column of any type. Text comes out as [`text::Text`].
    pub(crate) fn convert(&self, column: &ArrayRef) -> Result<Converted> {
        if let Some(values) = self.keep_typed(column)? {
            return Ok(Converted { values, faults: Vec::new(), spellings: Spellings::default() });
        }
        let printed = self.for_printed(column.data_type());
        let column = text::views(column)?;
        let mut converted = printed.as_ref().unwrap_or(self).read(&column);
        converted.spellings.small = number::count_below_a_thousand(&converted.values);
        Ok(converted)
    }

    /// The column as trimmed text, with every spelling of null as null.
    pub(crate) fn trimmed(&self, column: &ArrayRef) -> Result<ArrayRef> {
        Ok(Arc::new(self.clean(&text::views(column)?)))
    }

    /// Whether a text with no white space around it means null.
    pub(crate) fn is_null(&self, trimmed: &str) -> bool {
        trimmed.is_empty()
            || self.nulls.iter().any(|null| null == trimmed)
            || self.kind.is_number()
                && trimmed.strip_suffix(".0").is_some_and(|whole| self.nulls.iter().any(|null| null == whole))
            || !self.kind.is_text() && STANDARD_NULLS.iter().any(|null| null.eq_ignore_ascii_case(trimmed))
    }

    fn formats_for(&self, text: &str) -> &[Arc<dyn Format>] {
        let is_cell = self.has_date_cells && text.as_bytes().get(..10).is_some_and(|day| plain::date(day).is_some());
        if is_cell && self.formats.iter().all(|format| format.read(text).is_none()) { &[] } else { &self.formats }
    }

    fn read(&self, column: &StringViewArray) -> Converted {
        let mark = self.decimal_mark;
        let quick_mark = mark.unwrap_or(b'.');
        let patterned = !self.formats.is_empty() && !self.has_date_cells;
        match self.kind {
            Type::Character | Type::LongText | Type::Reference | Type::Collection => {
                Converted { values: Arc::new(self.clean(column)), faults: Vec::new(), spellings: Spellings::default() }
            }
            Type::Integer => self.read_as::<Int64Type>(
                column,
                #[inline(always)]
                |cell, _| plain::integer(cell),
                |text, spellings| number::integer(text, mark, spellings),
            ),
            Type::Numeric => self.read_as::<Float64Type>(
                column,
                #[inline(always)]
                |cell, spellings| plain::double(cell, quick_mark, spellings),
                |text, spellings| number::double(text, mark, spellings),
            ),
            Type::Decimal(precision, scale) => {
                let limit = 10_u128.pow(precision.into());
                self.read_as::<Decimal128Type>(
                    column,
                    #[inline(always)]
                    |cell, spellings| plain::decimal(cell, quick_mark, scale, limit, spellings),
                    |text, spellings| number::decimal(text, mark, precision, scale, spellings),
                )
            }
            Type::Date => self.read_as::<Date32Type>(
                column,
                #[inline(always)]
                |cell, _| if patterned { None } else { plain::date(cell.bytes()) },
                |text, spellings| datetime::date(text, self.formats_for(text), spellings),
            ),
            Type::Time => self.read_as::<Time64MicrosecondType>(
                column,
                #[inline(always)]
                |cell, _| if patterned { None } else { plain::time(cell.bytes()) },
                |text, _| datetime::time(text, self.formats_for(text)),
            ),
            Type::Timestamp => self.read_as::<TimestampMicrosecondType>(
                column,
                #[inline(always)]
                |cell, _| if patterned { None } else { plain::timestamp(cell.bytes(), self.zone) },
                |text, spellings| datetime::timestamp(text, self.formats_for(text), self.zone, spellings),
            ),
            Type::Boolean => {
                let (values, nulls, faults, spellings) = self.read_cells(
                    column,
                    #[inline(always)]
                    |cell, _| plain::boolean(cell),
                    |text, _| boolean(text),
                );
                Converted { values: Arc::new(BooleanArray::new(values.into(), nulls)), faults, spellings }
            }
        }
    }

    fn read_as<T: ArrowPrimitiveType>(
        &self,
        column: &StringViewArray,
        quick: impl Fn(plain::Cell<'_>, &mut Spellings) -> Option<T::Native>,
        thorough: impl Fn(&str, &mut Spellings) -> Result<T::Native, Fault>,
    ) -> Converted {
        let (values, nulls, faults, spellings) = self.read_cells(column, quick, thorough);
        let values = PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(self.kind.data_type());
        Converted { values: Arc::new(values), faults, spellings }
    }

    fn read_cells<T: Copy + Default>(
        &self,
        column: &StringViewArray,
        quick: impl Fn(plain::Cell<'_>, &mut Spellings) -> Option<T>,
        thorough: impl Fn(&str, &mut Spellings) -> Result<T, Fault>,
    ) -> (Vec<T>, Option<NullBuffer>, Vec<Unreadable>, Spellings) {
        let (rows, mut spellings) = (column.len(), Spellings::default());
        let mut values = vec![T::default(); rows];
        // A null such as -999 or 9999-12-31 would pass for a value.
        let may_be_null = self.nulls.iter().any(|null| thorough(null, &mut Spellings::default()).is_ok());
        let mut others = vectorised(
            #[inline(always)]
            || {
                // Kept apart from `spellings`, so that the counts stay in registers.
                let (mut others, mut counted) = (Vec::new(), Spellings::default());
                for (row, (view, value)) in column.views().iter().zip(&mut values).enumerate() {
                    match quick(plain::Cell::new(column, view), &mut counted) {
                        Some(read) => *value = read,
                        None => others.push(row),
                    }
                }
                (spellings.points, spellings.points_like_thousands) = (counted.points, counted.points_like_thousands);
                others
            },
        );
        if may_be_null {
            others.extend((0..rows).filter(|row| self.is_null(column.value(*row))));
            others.sort_unstable();
            others.dedup();
        }

        let (mut valid, mut faults) = (BooleanBufferBuilder::new(rows), Vec::new());
        valid.append_n(rows, true);
        for row in others.into_iter().filter(|row| column.is_valid(*row)) {
            let trimmed = column.value(row).trim();
            match (!self.is_null(trimmed)).then(|| thorough(&narrowed(trimmed), &mut spellings)) {
                Some(Ok(value)) => values[row] = value,
                None => valid.set_bit(row, false),
                Some(Err(fault)) => {
                    valid.set_bit(row, false);
                    let (why, is_ambiguous) = match &fault {
                        Fault::Wrong(why) => (&**why, false),
                        Fault::Ambiguous(why) => (*why, true),
                    };
                    spellings.ambiguous += u64::from(is_ambiguous);
                    let value = if self.hides_values { text::HIDDEN.into() } else { text::quoted(trimmed) };
                    faults.push(Unreadable { row, message: format!("{value} {why}"), is_ambiguous });
                }
            }
        }
        let nulls = NullBuffer::union(Some(&valid.finish().into()), column.nulls()).filter(|n| n.null_count() > 0);
        spellings.values = (rows - nulls.as_ref().map_or(0, NullBuffer::null_count) + faults.len()) as u64;
        if self.decimal_mark.is_some() {
            (spellings.commas, spellings.points, spellings.points_like_thousands) = (0, 0, 0);
        }
        (values, nulls, faults, spellings)
    }
}

/// The text with the full-width digits and signs of East Asian keyboards as ASCII.
fn narrowed(text: &str) -> Cow<'_, str> {
    let narrow = |c: char| if ('！'..='～').contains(&c) { char::from((c as u32 - 0xFEE0) as u8) } else { c };
    if text.is_ascii() { text.into() } else { text.chars().map(narrow).collect::<String>().into() }
}

fn boolean(text: &str) -> Result<bool, Fault> {
    let is_any = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match (is_any(["true", "t", "yes", "y", "1"]), is_any(["false", "f", "no", "n", "0"])) {
        (false, false) => {
            wrong("is not true or false: read other words with a `transform`, such as `raw.<name> = 'ja'`")
        }
        (truth, _) => Ok(truth),
    }
}
