//! `to_char` and `to_number`, whose formats are pictures such as `$9,999.00MI`.

use arrow::datatypes::DataType;

use super::{Function, function};
use crate::rules::RuleError;
use crate::rules::call::Call;
use crate::rules::decimal::{self, MAX_PRECISION, Rounding, Shape};
use crate::rules::node::Bound;
use crate::rules::types::{BINARY, TEXT};

pub(super) const FUNCTIONS: &[Function] = &[
    function("to_char,to_varchar", "any, string", to_char),
    function("to_number", "string, string", to_number),
    function("try_to_number", "string, string", |call| call.leniently(to_number)),
];

fn to_char(call: Call) -> Bound {
    if call.type_of(0).is_temporal() {
        return call.apply("date_format", call.arguments.clone());
    }
    if *call.type_of(0) == BINARY {
        return match call.constant_text(1)?.to_ascii_lowercase().as_str() {
            "utf-8" => call.apply("decode", call.arguments.clone()),
            encoding @ ("hex" | "base64") => call.apply(encoding, [call.argument(0)]),
            _ => Err(call.error("writes bytes as 'hex', 'base64' or 'utf-8'")),
        };
    }
    let (picture, shape) = (Picture::new(call.constant_text(1)?)?, Shape::nearest(call.type_of(0)));
    call.coerce(0, &shape.into())?.returns(TEXT, move |batch| {
        let (values, mut digits) = (batch.values::<i128>(0), String::new());
        batch.write(|row, out| {
            digits.clear();
            decimal::write(values.at(row), shape.scale, &mut digits);
            picture.write(&digits, out);
            Ok(())
        })
    })
}

fn to_number(call: Call) -> Bound {
    let picture = Picture::new(call.constant_text(1)?)?;
    call.returns(DataType::from(picture.shape), move |batch| {
        let text = batch.text(0);
        batch.fill(|row| Ok(picture.read(text.at(row)).ok_or("the text does not match the number format")?))
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Sign {
    /// `S`: plus or minus.
    Either,
    /// `MI`: minus or nothing.
    Minus,
    /// `PR`: a negative number in angle brackets.
    Brackets,
}

/// `[sign] [$] digits [. digits] [sign]`.
struct Picture {
    leading: Option<Sign>,
    dollar: bool,
    /// The groups before the point, each with its width and whether it is filled with zeros.
    groups: Vec<(usize, bool)>,
    point: bool,
    trailing: Option<Sign>,
    shape: Shape,
}

impl Picture {
    fn new(format: &str) -> Result<Self, RuleError> {
        let spelled = format.to_ascii_uppercase().replace('G', ",").replace('D', ".");
        let signs = [("S", Sign::Either), ("MI", Sign::Minus), ("PR", Sign::Brackets)];
        let leading = signs[..2].iter().find_map(|(symbol, sign)| Some((spelled.strip_prefix(symbol)?, *sign)));
        let rest = leading.map_or(&*spelled, |(rest, _)| rest);
        let trailing = signs.iter().find_map(|(symbol, sign)| Some((rest.strip_suffix(symbol)?, *sign)));
        let rest = trailing.map_or(rest, |(rest, _)| rest);
        let number = rest.strip_prefix('$').unwrap_or(rest);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let groups: Vec<_> = whole.split(',').filter(|_| !whole.is_empty()).collect();

        let is_digits = |part: &str| part.bytes().all(|digit| matches!(digit, b'0' | b'9'));
        let precision = groups.iter().map(|group| group.len()).sum::<usize>() + fraction.len();
        let is_valid = groups.iter().all(|group| !group.is_empty() && is_digits(group))
            && is_digits(fraction)
            && (1..=MAX_PRECISION as usize).contains(&precision)
            && (leading.is_none() || trailing.is_none());
        if !is_valid {
            return Err(RuleError::new(format!("`{format}` is not a number format"))
                .with_hint("write it as in `$9,999.00`, with `S` or `MI` before or after it, or `PR` after it"));
        }
        Ok(Self {
            leading: leading.map(|(_, sign)| sign),
            dollar: rest.starts_with('$'),
            groups: groups.iter().map(|group| (group.len(), group.starts_with('0'))).collect(),
            point: number.contains('.'),
            trailing: trailing.map(|(_, sign)| sign),
            shape: Shape { precision: precision as i32, scale: fraction.len() as i32 },
        })
    }

    /// Writes a plain decimal. One that does not fit is written as `#`s.
    fn write(&self, number: &str, out: &mut String) {
        let (negative, unsigned) = (number.starts_with('-'), number.trim_start_matches('-'));
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let (width, scale) = (self.shape.whole_digits() as usize, self.shape.scale as usize);
        let fits = whole.len() <= width && fraction.len() <= scale;
        let digits = if fits { format!("{whole:>width$}{fraction:0<scale$}") } else { "#".repeat(width + scale) };

        let symbols = |sign: Option<Sign>| match (sign, negative) {
            (None, _) => "",
            (Some(Sign::Either | Sign::Minus), true) => "-",
            (Some(Sign::Either), false) => "+",
            (Some(Sign::Minus), false) => " ",
            (Some(Sign::Brackets), true) => ">",
            (Some(Sign::Brackets), false) => "  ",
        };
        let opening = if negative && self.trailing == Some(Sign::Brackets) { "<" } else { symbols(self.leading) };

        let mut digits = digits.chars();
        let mut body = String::new();
        for (index, (width, zeros)) in self.groups.iter().enumerate() {
            if index > 0 {
                body.push(if body.ends_with(|last: char| last.is_ascii_digit()) { ',' } else { ' ' });
            }
            body.extend(digits.by_ref().take(*width).map(|digit| if digit == ' ' && *zeros { '0' } else { digit }));
        }
        if self.point {
            if body.ends_with(' ') && (self.dollar || opening.trim().is_empty()) {
                body.replace_range(body.len() - 1.., "0");
            }
            body.push(if scale > 0 { '.' } else { ' ' });
            body.extend(digits);
        }
        body.insert_str(0, if self.dollar { "$" } else { "" });

        // A sign stays next to the digits, and the padding goes outside it.
        let (start, end) = (body.len() - body.trim_start().len(), body.trim_end().len());
        let start = start.min(end);
        out.extend([&body[..start], opening, &body[start..end], symbols(self.trailing), &body[end..]]);
    }

    fn read(&self, text: &str) -> Option<i128> {
        let compact: String = text.split_whitespace().collect();
        let (negative, unsigned) = match (self.leading, self.trailing) {
            (Some(sign), _) => take_sign(&compact, sign, |text, symbol| text.strip_prefix(symbol)),
            (_, Some(Sign::Brackets)) if let Some(inner) = compact.strip_prefix('<') => {
                (true, inner.strip_suffix('>')?)
            }
            (_, Some(Sign::Brackets) | None) => (false, &*compact),
            (_, Some(sign)) => take_sign(&compact, sign, |text, symbol| text.strip_suffix(symbol)),
        };
        let number = if self.dollar { unsigned.strip_prefix('$')? } else { unsigned };
        let (whole, fraction) = number.split_once('.').filter(|_| self.point).unwrap_or((number, ""));
        let is_digits = |part: &str| part.bytes().all(|digit| digit.is_ascii_digit());
        let mut given = whole.rsplit(',').filter(|_| !whole.is_empty());
        let groups_match = self.groups.iter().rev().all(|(width, zeros)| match given.next() {
            Some(group) => is_digits(group) && if *zeros { group.len() == *width } else { group.len() <= *width },
            None => !zeros,
        });
        if !groups_match || given.next().is_some() || !is_digits(fraction) || fraction.len() > self.shape.scale as usize
        {
            return None;
        }
        let value = decimal::parse(&number.replace(',', ""), self.shape.scale, Rounding::HalfUp)??;
        Some(if negative { -value } else { value })
    }
}

/// Whether `strip` finds a minus, and the text without its sign.
fn take_sign(text: &str, sign: Sign, strip: fn(&str, char) -> Option<&str>) -> (bool, &str) {
    match strip(text, '-') {
        Some(rest) => (true, rest),
        None => (false, strip(text, '+').filter(|_| sign == Sign::Either).unwrap_or(text)),
    }
}
