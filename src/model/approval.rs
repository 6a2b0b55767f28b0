//! What a source of a hub may do only with a steward's consent.

use std::fmt;

use schemars::JsonSchema;
use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use super::{List, is_default};

/// The entities of one source that wait in quarantine until a steward approves them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Approval {
    /// Those that would make a new golden record. A condition reads `incoming`.
    #[serde(skip_serializing_if = "is_default")]
    pub create: Option<When>,
    /// Those that would change a golden record. A condition reads `incoming` and `golden`.
    #[serde(skip_serializing_if = "is_default")]
    pub update: Option<When>,
    /// Narrows `update` to changes of these attributes. Alone, it means `update: true`.
    #[serde(skip_serializing_if = "is_default")]
    pub fields: List,
    /// Deletes that would remove a link or end-date a record. A condition reads `incoming` and `golden`.
    #[serde(skip_serializing_if = "is_default")]
    pub delete: Option<When>,
    /// Those that would take up a pending link, and put back a value that has changed since the source was sent it.
    #[serde(skip_serializing_if = "is_default")]
    pub base_values: bool,
}

/// `true`, `false`, or a Spark SQL condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum When {
    /// `false`.
    Never,
    /// `true`.
    Always,
    /// Where this is true.
    If(String),
}

impl Serialize for When {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::If(sql) => serializer.serialize_str(sql),
            _ => serializer.serialize_bool(*self == Self::Always),
        }
    }
}

impl<'de> Deserialize<'de> for When {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms;
        impl Visitor<'_> for Forms {
            type Value = When;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("true, false or a condition")
            }

            fn visit_bool<E: de::Error>(self, always: bool) -> Result<When, E> {
                Ok(if always { When::Always } else { When::Never })
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<When, E> {
                Ok(match &*text.to_lowercase() {
                    "true" | "yes" => When::Always,
                    "false" | "no" => When::Never,
                    _ => When::If(text.into()),
                })
            }
        }
        deserializer.deserialize_any(Forms)
    }
}
