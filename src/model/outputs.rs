//! What an attribute gives to the `bi`, `eda` and `iqm` tables.

use std::collections::HashSet;
use std::fmt;

use schemars::JsonSchema;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::check::Checker;
use super::{Attribute, is_default};

/// How analysts see an attribute in `bi/<entity>`. Also written as `true`, or as the name alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Bi {
    /// The column's name. The default is the attribute's.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Free text for people.
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// Writes the value as text, by a Spark datetime pattern or a number pattern such as `#,##0.00`.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<String>,
    /// Cuts text to this many characters.
    #[serde(skip_serializing_if = "is_default")]
    pub length: Option<usize>,
    /// An expression over the stored row that gives the value.
    #[serde(skip_serializing_if = "is_default")]
    pub transform: Option<String>,
}

/// An attribute's part in `eda/<entity>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Eda {
    /// A number to describe.
    Metric,
    /// Each of its values is described apart.
    Dimension,
    /// The date or timestamp whose every day is described apart.
    IterateBy,
}

impl Attribute {
    /// The name of its column in `bi/<entity>`, if it has one.
    pub(crate) fn bi_name(&self) -> Option<&str> {
        self.bi.as_ref().map(|bi| bi.name.as_deref().unwrap_or(&self.name))
    }
}

/// Reads `bi` in any of its forms.
pub(super) fn bi<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Bi>, D::Error> {
    struct Forms;
    impl<'de> Visitor<'de> for Forms {
        type Value = Option<Bi>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("true, a name, or a map of keys and values")
        }

        fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_bool<E: de::Error>(self, is_shown: bool) -> Result<Self::Value, E> {
            Ok(is_shown.then(Bi::default))
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            match text.to_lowercase().as_str() {
                "true" | "yes" => self.visit_bool(true),
                "false" | "no" => self.visit_bool(false),
                _ => Ok(Some(Bi { name: Some(text.into()), ..Bi::default() })),
            }
        }

        fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
            Bi::deserialize(de::value::MapAccessDeserializer::new(entries)).map(Some)
        }
    }
    deserializer.deserialize_any(Forms)
}

impl Checker<'_> {
    pub(super) fn outputs(&mut self) {
        let model = self.model;
        let (mut bi_names, mut iterated) = (HashSet::new(), None);
        for (index, attribute) in model.attributes.iter().enumerate().filter(|(_, attribute)| attribute.is_in_use()) {
            let Attribute { name, kind, eda, .. } = attribute;
            let mut forbid = |wrong, key, why: String| self.forbid(wrong, &format!("attributes/{index}/{key}"), why);
            if let Some(shown) = attribute.bi_name() {
                forbid(shown.trim().is_empty(), "bi", format!("the BI name of `{name}` is empty"));
                forbid(!bi_names.insert(shown.to_lowercase()), "bi", format!("two BI columns are named `{shown}`"));
            }
            let is_metric = *eda == Some(Eda::Metric);
            forbid(is_metric && !kind.is_number(), "eda", format!("a metric is a number, and `{name}` is {kind}"));
            if *eda == Some(Eda::IterateBy) {
                forbid(
                    !kind.is_dated(),
                    "eda",
                    format!("`iterate_by` needs a date or timestamp, and `{name}` is {kind}"),
                );
                if let Some(first) = iterated.replace(name) {
                    forbid(true, "eda", format!("only one attribute can be `iterate_by`, and `{first}` is"));
                }
            }
            if model.hub.is_some() {
                forbid(attribute.iqm, "iqm", "`iqm` checks the nesting of a load, which a hub does not have".into());
            }
            let is_id = model.hub.as_ref().is_some_and(|hub| hub.id == *name);
            for (key, given) in [("bi", attribute.bi.is_some()), ("eda", eda.is_some())] {
                forbid(is_id && given, key, format!("`{name}` is each source's own id, which golden records lack"));
            }
        }
    }
}
