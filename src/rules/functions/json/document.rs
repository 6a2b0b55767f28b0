//! JSON as Spark reads it: strings may be in single quotes, numbers keep their digits, and keys keep their order.

use std::borrow::Cow;
use std::fmt::Write;

use crate::rules::cast::write_double;

const MAX_DEPTH: usize = 200;

#[derive(Debug, PartialEq)]
pub(super) enum Json<'a> {
    Null,
    Boolean(bool),
    Number(&'a str),
    Text(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
}

impl<'a> Json<'a> {
    /// Reads the first value in `text`, whatever follows it.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        Reader(text).value(0)
    }

    /// Writes the value with no white space.
    pub(super) fn write(&self, out: &mut String) {
        match self {
            Self::Null => out.push_str("null"),
            Self::Boolean(value) => out.push_str(if *value { "true" } else { "false" }),
            Self::Number(digits) => match digits.parse::<f64>() {
                Ok(value) if digits.contains(['.', 'e', 'E']) => write_number(value, out),
                _ => out.push_str(digits),
            },
            Self::Text(text) => write_string(text, out),
            Self::Array(items) => write_all(['[', ']'], items, out, |item, out| item.write(out)),
            Self::Object(members) => write_all(['{', '}'], members, out, |(key, value), out| {
                write_string(key, out);
                out.push(':');
                value.write(out);
            }),
        }
    }

    /// Writes a string as its text, and anything else as JSON.
    pub(super) fn write_unquoted(&self, out: &mut String) {
        if let Self::Text(text) = self { out.push_str(text) } else { self.write(out) }
    }
}

pub(super) fn write_all<T>(
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut String,
    mut write: impl FnMut(T, &mut String),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        write(item, out);
    }
    out.push(close);
}

fn write_number(value: f64, out: &mut String) {
    let quote = if value.is_finite() { "" } else { "\"" };
    out.push_str(quote);
    write_double(value, out);
    out.push_str(quote);
}

const ESCAPES: [(char, char); 7] =
    [('"', '"'), ('\\', '\\'), ('b', '\u{8}'), ('f', '\u{c}'), ('n', '\n'), ('r', '\r'), ('t', '\t')];

pub(super) fn write_string(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        match ESCAPES.iter().find(|(_, escaped)| *escaped == character) {
            Some((letter, _)) => out.extend(['\\', *letter]),
            None if character < ' ' => drop(write!(out, "\\u{:04X}", u32::from(character))),
            None => out.push(character),
        }
    }
    out.push('"');
}

/// The text that is still to be read.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    /// Takes `symbol` if it comes next after any white space.
    fn skip(&mut self, symbol: char) -> bool {
        self.0 = self.0.trim_ascii_start();
        self.0.strip_prefix(symbol).map(|rest| self.0 = rest).is_some()
    }

    fn value(&mut self, depth: usize) -> Option<Json<'a>> {
        if depth > MAX_DEPTH {
            None
        } else if self.skip('[') {
            self.items(']', |reader| reader.value(depth + 1)).map(Json::Array)
        } else if self.skip('{') {
            let member =
                |reader: &mut Self| Some((reader.string()?, reader.skip(':').then(|| reader.value(depth + 1))??));
            self.items('}', member).map(Json::Object)
        } else if self.0.starts_with(['"', '\'']) {
            self.string().map(Json::Text)
        } else {
            self.word()
        }
    }

    fn items<T>(&mut self, close: char, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.skip(close) {
            items.push((items.is_empty() || self.skip(',')).then(|| item(self))??);
        }
        Some(items)
    }

    fn word(&mut self) -> Option<Json<'a>> {
        let length = self.0.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
        let word;
        (word, self.0) = self.0.split_at(length);
        match word {
            "null" => Some(Json::Null),
            "true" | "false" => Some(Json::Boolean(word == "true")),
            _ => is_number(word).then_some(Json::Number(word)),
        }
    }

    fn string(&mut self) -> Option<Cow<'a, str>> {
        let quote = ['"', '\''].into_iter().find(|quote| self.skip(*quote))?;
        let mut text = Cow::Borrowed("");
        loop {
            let (plain, rest) = self.0.split_at(memchr::memchr2(quote as u8, b'\\', self.0.as_bytes())?);
            text += plain;
            self.0 = &rest[1..];
            if rest.starts_with(quote) {
                return Some(text);
            }
            text.to_mut().push(self.escape()?);
        }
    }

    /// Reads what follows a backslash.
    fn escape(&mut self) -> Option<char> {
        let letter = self.0.chars().next()?;
        self.0 = &self.0[letter.len_utf8()..];
        match letter {
            '/' | '\'' => Some(letter),
            'u' => {
                let first = self.code_unit()?;
                let second =
                    self.0.strip_prefix("\\u").filter(|_| (0xD800..0xDC00).contains(&first)).and_then(|rest| {
                        self.0 = rest;
                        self.code_unit()
                    });
                Some(char::decode_utf16([first].into_iter().chain(second)).next()?.unwrap_or('?'))
            }
            _ => ESCAPES.iter().find(|(known, _)| *known == letter).map(|(_, escaped)| *escaped),
        }
    }

    fn code_unit(&mut self) -> Option<u16> {
        let digits;
        (digits, self.0) = self.0.split_at_checked(4)?;
        u16::from_str_radix(digits, 16).ok()
    }
}

/// JSON's grammar is narrower than Rust's: no leading zeros or plus, and digits on both sides of a point.
fn is_number(word: &str) -> bool {
    let unsigned = word.strip_prefix('-').unwrap_or(word).as_bytes();
    let whole = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
    match unsigned[whole..] {
        _ if whole == 0 || (whole > 1 && unsigned[0] == b'0') => false,
        [] => true,
        [b'.', b'0'..=b'9', ..] | [b'e' | b'E', ..] => word.parse::<f64>().is_ok(),
        _ => false,
    }
}
