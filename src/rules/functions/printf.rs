//! `format_string` and `format_number`, which follow Java's `Formatter` and `DecimalFormat`.

use std::fmt::Write;

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;

use super::{Function, function};
use crate::rules::RuleError;
use crate::rules::batch::{Batch, Fault, Outcome};
use crate::rules::call::Call;
use crate::rules::cast::write_value;
use crate::rules::decimal::{self, Rounding};
use crate::rules::node::Bound;
use crate::rules::time::Zone;
use crate::rules::types::TEXT;

pub(super) const FUNCTIONS: &[Function] = &[
    function("format_string,printf", "string, any...", format_string),
    function("format_number", "numeric, any", format_number),
];

/// The most places, and the widest field, that a format may ask for.
const MAX_WIDTH: usize = 1000;

/// A plain decimal numeral of any length.
struct Numeral {
    negative: bool,
    whole: String,
    fraction: String,
}

impl Numeral {
    fn new(plain: &str) -> Self {
        let unsigned = plain.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        Self { negative: plain.starts_with('-'), whole: whole.to_owned(), fraction: fraction.to_owned() }
    }

    /// Cuts or pads the fraction to `places` digits.
    fn round(mut self, places: usize, rounding: Rounding) -> Self {
        let dropped = self.fraction.split_off(places.min(self.fraction.len()));
        let mut digits = format!("{}{:0<places$}", self.whole, self.fraction).into_bytes();
        let parity = digits.last().map_or(0, |last| last % 2);
        if decimal::parse(&format!("{parity}.{dropped}"), 0, rounding) > Some(Some(parity.into())) {
            let nines = digits.iter().rev().take_while(|digit| **digit == b'9').count();
            digits.truncate(digits.len() - nines);
            let raised = digits.pop().map_or(b'1', |digit| digit + 1);
            digits.extend(std::iter::once(raised).chain(std::iter::repeat_n(b'0', nines)));
        }
        self.whole = digits.into_iter().map(char::from).collect();
        self.fraction = self.whole.split_off(self.whole.len() - places);
        self
    }

    /// Writes the digits, with commas between groups of `group` if that is not zero.
    fn write_unsigned(&self, group: usize, out: &mut String) {
        for (index, digit) in self.whole.char_indices() {
            out.extend((index > 0 && (self.whole.len() - index).is_multiple_of(group)).then_some(','));
            out.push(digit);
        }
        out.extend([if self.fraction.is_empty() { "" } else { "." }, &self.fraction]);
    }
}

/// An argument's value, if it is a float or a double.
fn as_double(batch: &Batch, argument: usize, row: usize) -> Option<f64> {
    let (values, at) = (&batch.arguments[argument], batch.position(argument, row));
    let float = || Some(f64::from(values.as_primitive_opt::<arrow::datatypes::Float32Type>()?.value(at)));
    values.as_primitive_opt::<arrow::datatypes::Float64Type>().map(|doubles| doubles.value(at)).or_else(float)
}

fn spelled(batch: &Batch, argument: usize, row: usize) -> Outcome<String> {
    let mut text = String::new();
    write_value(&batch.arguments[argument], batch.position(argument, row), Zone::UTC, &mut text).map(|()| text)
}

/// The part of `DecimalFormat`'s patterns that is digits, grouping and a point, with any `$` before them.
#[derive(Clone)]
struct Layout {
    prefix: &'static str,
    group: usize,
    fewest_whole: usize,
    places: std::ops::RangeInclusive<usize>,
}

impl Layout {
    fn with_places(places: usize) -> Self {
        Self { prefix: "", group: 3, fewest_whole: 1, places: places..=places }
    }

    fn new(pattern: &str) -> Result<Self, RuleError> {
        if pattern.is_empty() {
            return Ok(Self::with_places(0));
        }
        let number = pattern.strip_prefix('$').unwrap_or(pattern);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let is_whole =
            whole.trim_start_matches(['#', ',']).trim_start_matches(['0', ',']).is_empty() && !whole.ends_with(',');
        if !is_whole || !fraction.trim_start_matches('0').trim_start_matches('#').is_empty() || number.ends_with('.') {
            return Err(RuleError::new(format!("`{pattern}` is not a supported number pattern"))
                .with_hint("write it as in `#,##0.00`"));
        }
        Ok(Self {
            prefix: if number == pattern { "" } else { "$" },
            group: whole.rsplit_once(',').map_or(0, |(_, last)| last.len()),
            fewest_whole: if number.contains('0') {
                whole.matches('0').count()
            } else {
                usize::from(!whole.is_empty())
            },
            places: fraction.matches('0').count()..=fraction.len(),
        })
    }

    fn write(&self, batch: &Batch, row: usize, out: &mut String) -> Outcome<()> {
        let most = *self.places.end();
        let plain = match as_double(batch, 0, row) {
            Some(value) if value.is_nan() => return Ok(out.write_str("NaN")?),
            Some(value) if value.is_infinite() => {
                return Ok(write!(out, "{}{}∞", if value < 0.0 { "-" } else { "" }, self.prefix)?);
            }
            // A tie in the shortest spelling is decided by the exact binary value.
            Some(value) if Numeral::new(&value.to_string()).fraction.len() > most => format!("{value:.most$}"),
            Some(value) => value.to_string(),
            None => spelled(batch, 0, row)?,
        };
        let mut numeral = Numeral::new(&plain).round(most, Rounding::HalfEven);
        numeral.fraction.truncate(numeral.fraction.trim_end_matches('0').len().max(*self.places.start()));
        let fewest = self.fewest_whole.max(usize::from(numeral.fraction.is_empty()));
        numeral.whole = format!("{:0>fewest$}", numeral.whole.trim_start_matches('0'));
        out.extend([if numeral.negative { "-" } else { "" }, self.prefix]);
        numeral.write_unsigned(self.group, out);
        Ok(())
    }
}

fn format_number(call: Call) -> Bound {
    if *call.type_of(1) == TEXT {
        let layout = call.prepare(1, Layout::new)?;
        return call.returns(TEXT, move |batch| {
            let mut layout = layout.read(batch);
            batch.write(|row, out| layout.at(row)?.write(batch, row, out))
        });
    }
    call.coerce(1, &DataType::Int32)?.returns(TEXT, |batch| {
        let places = batch.values::<i32>(1);
        batch.write(|row, out| {
            let places = usize::try_from(places.at(row)).map_err(|_| Fault::Null)?;
            Layout::with_places(places.min(MAX_WIDTH)).write(batch, row, out)
        })
    })
}

#[derive(Clone)]
enum Piece {
    Text(String),
    Field(Field),
}

/// `%[argument$][flags][width][.precision]conversion`.
#[derive(Clone)]
struct Field {
    argument: usize,
    flags: String,
    width: usize,
    precision: Option<usize>,
    conversion: char,
}

fn format_string(call: Call) -> Bound {
    let types: Vec<_> = call.arguments.iter().map(|argument| argument.data_type().clone()).collect();
    let pieces = call.prepare(0, move |format| read_format(format, &types))?;
    call.seeing_nulls_from(1).returns(TEXT, move |batch| {
        let mut pieces = pieces.read(batch);
        batch.write(|row, out| {
            pieces.at(row)?.iter().try_for_each(|piece| match piece {
                Piece::Text(text) => Ok(out.write_str(text)?),
                Piece::Field(field) => field.write(batch, row, out),
            })
        })
    })
}

fn read_format(format: &str, types: &[DataType]) -> Result<Vec<Piece>, RuleError> {
    let (mut pieces, mut rest, mut next) = (Vec::new(), format, 1..);
    while let Some((text, after)) = rest.split_once('%') {
        let length = after.find(|character: char| character.is_ascii_alphabetic() || character == '%');
        let (specifier, after) = after.split_at(length.map_or(after.len(), |length| length + 1));
        pieces.push(Piece::Text(text.to_owned()));
        pieces.push(match specifier {
            "%" => Piece::Text("%".into()),
            "n" => Piece::Text("\n".into()),
            _ => Piece::Field(Field::new(specifier, &mut next, types).ok_or_else(|| {
                RuleError::new(format!("`%{specifier}` is not supported, or has no argument of its type")).with_hint(
                    "use %s for strings, numbers and booleans, %d, %x and %o for integers, and %f and %e for doubles",
                )
            })?),
        });
        rest = after;
    }
    pieces.push(Piece::Text(rest.to_owned()));
    Ok(pieces)
}

impl Field {
    fn new(specifier: &str, next: &mut impl Iterator<Item = usize>, types: &[DataType]) -> Option<Self> {
        let conversion = specifier.chars().last()?;
        let body = specifier.strip_suffix(conversion)?;
        let (argument, body) = match body.split_once('$') {
            Some((argument, body)) => (argument.parse().ok().filter(|argument| *argument > 0)?, body),
            None => (next.next()?, body),
        };
        let (flags, size) = body.split_at(body.len() - body.trim_start_matches(['-', '+', ' ', '0', ',', '(']).len());
        let number = |digits: &str| digits.parse().ok().filter(|number| *number <= MAX_WIDTH);
        let (width, precision) = match size.split_once('.') {
            Some((width, precision)) => (width, Some(number(precision)?)),
            None => (size, None),
        };
        let given = types.get(argument)?;
        let applies = match conversion {
            's' | 'S' => !given.is_temporal() && !given.is_nested() && *given != DataType::BinaryView,
            'd' | 'x' | 'X' | 'o' => given.is_integer() && precision.is_none(),
            'f' | 'e' | 'E' => given.is_floating(),
            _ => false,
        };
        let width = if width.is_empty() { 0 } else { number(width)? };
        (applies || given.is_null()).then(|| Self { argument, flags: flags.to_owned(), width, precision, conversion })
    }

    fn write(&self, batch: &Batch, row: usize, out: &mut String) -> Outcome<()> {
        let mut text = spelled(batch, self.argument, row)?;
        let double = as_double(batch, self.argument, row);
        match self.conversion {
            _ if matches!(self.conversion, 's' | 'S') || batch.is_null(self.argument, row) => {
                text = text.chars().take(self.precision.unwrap_or(usize::MAX)).collect();
            }
            _ if double.is_some_and(f64::is_nan) => {}
            _ if double.is_some_and(f64::is_infinite) => text = self.signed(text.starts_with('-'), "Infinity", false),
            'x' | 'X' | 'o' => {
                let unused = 64 - 8 * batch.arguments[self.argument].data_type().primitive_width().unwrap_or(8);
                let bits = (text.parse::<i64>().unwrap_or_default() as u64) << unused >> unused;
                text = self.signed(
                    false,
                    &if self.conversion == 'o' { format!("{bits:o}") } else { format!("{bits:x}") },
                    true,
                );
            }
            _ => text = self.decimal(Numeral::new(&double.map_or(text, |value| value.to_string()))),
        }
        if self.conversion.is_ascii_uppercase() {
            text = text.to_uppercase();
        }
        let padding = " ".repeat(self.width.saturating_sub(text.encode_utf16().count()));
        out.extend(if self.flags.contains('-') { [text, padding] } else { [padding, text] });
        Ok(())
    }

    fn decimal(&self, numeral: Numeral) -> String {
        let (negative, mut digits) = (numeral.negative, String::new());
        let places = if self.conversion == 'd' { 0 } else { self.precision.unwrap_or(6) };
        if matches!(self.conversion, 'd' | 'f') {
            numeral
                .round(places, Rounding::HalfUp)
                .write_unsigned(if self.flags.contains(',') { 3 } else { 0 }, &mut digits);
            return self.signed(negative, &digits, true);
        }
        let all = format!("{}{}", numeral.whole, numeral.fraction);
        let zeros = all.find(|digit| digit != '0').unwrap_or(0);
        let mut mantissa =
            Numeral::new(&format!("{}.{}", &all[zeros..=zeros], &all[zeros + 1..])).round(places, Rounding::HalfUp);
        // Rounding may have carried into a second digit.
        let exponent = (numeral.whole.len() + mantissa.whole.len()) as i64 - zeros as i64 - 2;
        mantissa.whole.truncate(1);
        mantissa.write_unsigned(0, &mut digits);
        self.signed(negative, &format!("{digits}e{exponent:+03}"), true)
    }

    fn signed(&self, negative: bool, digits: &str, may_fill: bool) -> String {
        let (before, after) = match negative {
            true if self.flags.contains('(') => ("(", ")"),
            true => ("-", ""),
            false => (["+", " "].into_iter().find(|flag| self.flags.contains(flag)).unwrap_or(""), ""),
        };
        let width = if may_fill && self.flags.contains('0') {
            self.width.saturating_sub(before.len() + after.len())
        } else {
            0
        };
        format!("{before}{digits:0>width$}{after}")
    }
}
