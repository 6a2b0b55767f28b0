//! The types of attributes, and their Arrow forms.

use std::fmt;

use arrow::datatypes::{DataType, TimeUnit};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The declared type of an attribute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Type {
    /// Text.
    #[default]
    Character,
    /// Text that a hub allows to be long.
    LongText,
    /// A 64-bit integer.
    Integer,
    /// A double.
    Numeric,
    /// An exact number, with its precision and scale.
    Decimal(u8, u8),
    /// True or false.
    Boolean,
    /// A calendar day.
    Date,
    /// A time of day, to the microsecond.
    Time,
    /// An instant, to the microsecond.
    Timestamp,
    /// In a hub: a source's id of an entity, which is stored as that entity's golden id.
    Reference,
    /// In a hub: a list of items.
    Collection,
}

const SIMPLE: [(&str, Type); 10] = [
    ("character", Type::Character),
    ("long_text", Type::LongText),
    ("integer", Type::Integer),
    ("numeric", Type::Numeric),
    ("boolean", Type::Boolean),
    ("date", Type::Date),
    ("time", Type::Time),
    ("timestamp", Type::Timestamp),
    ("reference", Type::Reference),
    ("collection", Type::Collection),
];
pub(super) const NAMES: &[&str] = &[
    "character",
    "long_text",
    "integer",
    "numeric",
    "decimal(p,s)",
    "boolean",
    "date",
    "time",
    "timestamp",
    "reference",
    "collection",
];

impl Type {
    /// Whether values are text.
    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Character | Self::LongText)
    }

    /// Whether values are numbers.
    pub(crate) fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Numeric | Self::Decimal(..))
    }

    /// Whether values have a day.
    pub(crate) fn is_dated(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }

    /// How values are held in Arrow. A collection arrives as text, and [`super::Attribute::stored_type`] knows its items.
    pub(crate) fn data_type(self) -> DataType {
        match self {
            Self::Character | Self::LongText | Self::Collection => DataType::Utf8View,
            Self::Integer | Self::Reference => DataType::Int64,
            Self::Numeric => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(precision, scale as i8),
            Self::Boolean => DataType::Boolean,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }

    /// What imputation fills in when the model gives no `default`.
    pub(crate) fn standard_default(self) -> Option<&'static str> {
        match self {
            Self::Character | Self::LongText => Some("NOT AVAILABLE"),
            Self::Integer => Some("0"),
            Self::Numeric | Self::Decimal(..) => Some("0.01"),
            Self::Boolean | Self::Date | Self::Time | Self::Timestamp | Self::Reference | Self::Collection => None,
        }
    }

    fn decimal(arguments: &str) -> Option<Self> {
        let arguments = arguments.strip_prefix('(')?.strip_suffix(')')?;
        let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
        let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
        ((1..=38).contains(&precision) && scale <= precision).then_some(Self::Decimal(precision, scale))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(precision, scale) => write!(f, "decimal({precision},{scale})"),
            simple => f.write_str(SIMPLE.iter().find(|(_, kind)| kind == simple).map_or("", |(name, _)| name)),
        }
    }
}

impl Serialize for Type {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Type {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Name;
        impl de::Visitor<'_> for Name {
            type Value = Type;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("the name of a type")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Type, E> {
                let name = text.to_lowercase().replace(' ', "");
                match name.strip_prefix("decimal") {
                    Some(arguments) => Type::decimal(arguments).ok_or_else(|| {
                        E::custom(format!(
                            "`{text}` is not a decimal type: write \"decimal(p,s)\" in quotes, with p from 1 to 38 and s at most p"
                        ))
                    }),
                    None => (SIMPLE.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind))
                        .ok_or_else(|| E::unknown_variant(text, NAMES)),
                }
            }
        }
        deserializer.deserialize_str(Name)
    }
}
