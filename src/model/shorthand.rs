//! Values that may be written in a short or a long form.

use std::fmt;
use std::ops::Deref;

use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

/// One text, or a list of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct List(pub Vec<String>);

impl Deref for List {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let rules = deserializer.deserialize_any(Forms { named: false })?;
        Ok(Self(rules.into_iter().map(|rule| rule.sql).collect()))
    }
}

/// One rule, a list of rules, or a map of named rules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rules(pub Vec<NamedRule>);

/// A Spark SQL condition, with the name that its author gave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NamedRule {
    /// The key in a map of rules.
    pub name: Option<String>,
    /// The condition.
    pub sql: String,
}

impl NamedRule {
    /// What summaries and warnings call the rule: its name, or else its text.
    pub(crate) fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(self.sql.trim())
    }
}

impl Deref for Rules {
    type Target = [NamedRule];

    fn deref(&self) -> &[NamedRule] {
        &self.0
    }
}

impl Serialize for Rules {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_slice() {
            [NamedRule { name: Some(_), .. }, ..] => serializer.collect_map(self.iter().map(|r| (r.label(), &r.sql))),
            [only] => serializer.serialize_str(&only.sql),
            rules => serializer.collect_seq(rules.iter().map(|rule| &rule.sql)),
        }
    }
}

impl<'de> Deserialize<'de> for Rules {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Forms { named: true }).map(Self)
    }
}

struct Forms {
    named: bool,
}

impl<'de> Visitor<'de> for Forms {
    type Value = Vec<NamedRule>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.named { "a rule, a list of rules or a map of named rules" } else { "text or a list" })
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(vec![NamedRule { name: None, sql: text.into() }])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .map(|sql| Ok(NamedRule { name: None, sql: sql? }))
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        if !self.named {
            return Err(de::Error::invalid_type(de::Unexpected::Map, &self));
        }
        let entries = std::iter::from_fn(|| entries.next_entry().transpose());
        entries.map(|entry| entry.map(|(name, sql)| NamedRule { name: Some(name), sql })).collect()
    }
}
