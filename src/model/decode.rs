//! Serde over a [`Node`], so that every error carries a position and unknown names get a suggestion.

use std::fmt;
use std::str::FromStr;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, Visitor};

use super::document::{Node, Position, Value};
use crate::error::{Problem, quoted_list};

#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub(super) struct DecodeError {
    pub problem: Problem,
    pub position: Option<Position>,
}

impl From<Problem> for DecodeError {
    fn from(problem: Problem) -> Self {
        Self { problem, position: None }
    }
}

impl de::Error for DecodeError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Problem::new(message.to_string()).into()
    }

    fn unknown_field(key: &str, expected: &'static [&'static str]) -> Self {
        Problem::new(format!("unknown key `{key}`")).suggest(key, expected).into()
    }

    fn unknown_variant(value: &str, expected: &'static [&'static str]) -> Self {
        Problem::new(format!("unknown value `{value}`")).suggest(value, expected).into()
    }

    fn missing_field(key: &'static str) -> Self {
        Problem::new(format!("`{key}` is missing")).into()
    }

    fn invalid_type(found: de::Unexpected, expected: &dyn de::Expected) -> Self {
        let found = match found {
            de::Unexpected::Str(text) => format!("`{text}`"),
            de::Unexpected::Seq => "a list".into(),
            de::Unexpected::Map => "a map".into(),
            de::Unexpected::Unit => "nothing".into(),
            other => other.to_string(),
        };
        let expected = match expected.to_string().as_str() {
            "a sequence" => "a list".into(),
            "a string" => "text".into(),
            name if name.starts_with("struct ") => "a map of keys and values".into(),
            other => other.to_owned(),
        };
        Problem::new(format!("expected {expected}, found {found}")).into()
    }
}

type Decoded<T> = Result<T, DecodeError>;

impl Node {
    /// The innermost node that saw an error keeps it.
    fn placed<T>(&self, result: Decoded<T>) -> Decoded<T> {
        result.map_err(|error| DecodeError { position: error.position.or(Some(self.position)), ..error })
    }

    fn parsed<T: FromStr>(&self, expected: &str) -> Decoded<T> {
        let text = self.text().unwrap_or("...");
        let wrong = || Problem::new(format!("expected {expected}, found `{text}`")).into();
        self.placed(text.parse().map_err(|_| wrong()))
    }
}

macro_rules! numbers {
    ($($method:ident => $visit:ident, $expected:literal;)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
            self.placed(visitor.$visit(self.parsed($expected)?))
        }
    )*};
}

impl<'de> Deserializer<'de> for &Node {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        self.placed(match &self.value {
            Value::Null(_) => visitor.visit_unit(),
            Value::Text(text) => visitor.visit_str(text),
            Value::List(items) => visitor.visit_seq(SeqDeserializer::new(items.iter())),
            Value::Map(entries) => visitor.visit_map(MapDeserializer::new(entries.iter().map(|(k, v)| (k, v)))),
        })
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        match self.text().map(str::to_lowercase).as_deref() {
            Some("true" | "yes") => visitor.visit_bool(true),
            Some("false" | "no") => visitor.visit_bool(false),
            _ => visitor.visit_bool(self.parsed("true or false")?),
        }
    }

    numbers! {
        deserialize_u8 => visit_u8, "a whole number up to 255";
        deserialize_u16 => visit_u16, "a whole number up to 65535";
        deserialize_u32 => visit_u32, "a whole number";
        deserialize_u64 => visit_u64, "a whole number";
        deserialize_i32 => visit_i32, "an integer";
        deserialize_i64 => visit_i64, "an integer";
        deserialize_f64 => visit_f64, "a number";
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        match &self.value {
            // `nulls: [NULL]` means the word.
            Value::Null(spelling) if spelling.len() > 1 => self.placed(visitor.visit_str(spelling)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        self.placed(match self.value {
            Value::Null(_) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        match &self.value {
            Value::Null(_) => {
                self.placed(visitor.visit_map(MapDeserializer::new(std::iter::empty::<(&Node, &Node)>())))
            }
            Value::List(_) => self.placed(Err(de::Error::invalid_type(de::Unexpected::Seq, &visitor))),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Decoded<V::Value> {
        self.deserialize_map(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Decoded<V::Value> {
        self.placed(visitor.visit_newtype_struct(self))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, words: &[&str], visitor: V) -> Decoded<V::Value> {
        self.placed(match &self.value {
            Value::Text(text) => visitor.visit_enum(text.to_lowercase().into_deserializer()),
            Value::Map(entries) if entries.len() == 1 => {
                let entry = MapDeserializer::new(entries.iter().map(|(k, v)| (k, v)));
                visitor.visit_enum(de::value::MapAccessDeserializer::new(entry))
            }
            _ => Err(Problem::new(format!("expected one of {}", quoted_list(words))).into()),
        })
    }

    serde::forward_to_deserialize_any! {
        i8 i16 f32 char str bytes byte_buf unit unit_struct seq tuple tuple_struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, DecodeError> for &Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
