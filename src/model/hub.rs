//! The `hub:` section of a model.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::check::Checker;
use super::{Input, List, Model, is_default};
use crate::error::Problem;

/// How a master-data domain links, matches and merges its sources.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hub {
    /// The attribute that holds the source's own entity id.
    pub id: String,
    /// The systems that contribute entities.
    pub sources: IndexMap<String, Source>,
}

/// One contributing system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Source {
    /// How this source's files differ from the model's `input`.
    #[serde(skip_serializing_if = "is_default")]
    pub input: Input,
    /// How this source writes particular attributes.
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: IndexMap<String, SourceAttribute>,
}

/// How one source writes one attribute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SourceAttribute {
    /// The source's header, or a list of aliases.
    #[serde(skip_serializing_if = "is_default")]
    pub column: Option<List>,
    /// Spark datetime patterns, tried in order.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<List>,
    /// Further spellings of null.
    #[serde(skip_serializing_if = "is_default")]
    pub nulls: Option<List>,
    /// An expression that replaces the value.
    #[serde(skip_serializing_if = "is_default")]
    pub transform: Option<String>,
}

impl Model {
    /// The model as one source of its hub writes it.
    pub(crate) fn for_source(&self, source: &Source) -> Self {
        let mut model = Self { input: self.input.overridden_by(&source.input), ..self.clone() };
        for attribute in &mut model.attributes {
            let Some(own) = source.attributes.get(&attribute.name).cloned() else { continue };
            attribute.column = own.column.unwrap_or(attribute.column.clone());
            attribute.format = own.format.unwrap_or(attribute.format.clone());
            attribute.nulls = own.nulls.unwrap_or(attribute.nulls.clone());
            attribute.transform = own.transform.or(attribute.transform.take());
        }
        model
    }
}

impl Checker<'_> {
    pub(super) fn hub(&mut self, hub: &Hub) {
        self.attribute_named("hub/id", &hub.id);
        if hub.sources.is_empty() {
            self.report("hub/sources", Problem::new("a hub needs at least one source"));
        }
        for (name, source) in &hub.sources {
            let path = format!("hub/sources/{name}");
            self.identifier(&path, "a source", name);
            self.input(&format!("{path}/input"), &source.input);
            for attribute in source.attributes.keys() {
                self.attribute_named(&format!("{path}/attributes/{attribute}"), attribute);
            }
        }
    }
}
