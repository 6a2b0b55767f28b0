//! The JSON Schema of models and pipelines, derived from their types so that it cannot go stale.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use super::{Bi, FiscalStart, List, Model, Pipeline, QuarantineLimit, Rules, Type, When};

/// A meta-model or a pipeline of Sluicebox.
#[derive(JsonSchema)]
#[schemars(untagged, title = "Sluicebox")]
#[expect(dead_code, clippy::large_enum_variant, reason = "only its schema is used")]
enum Either {
    Model(Model),
    Pipeline(Pipeline),
}

/// The JSON Schema that a model or a pipeline meets.
pub(crate) fn schema() -> Value {
    schema_of::<Either>()
}

/// The JSON Schema of a [`Model`] or of a [`Pipeline`] alone. It is draft 7, which editors know best.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<T>().to_value();
    admit_unquoted(&mut schema);
    schema
}

/// Text needs no quotes here even where YAML would take it for something else, as in `default: 0`.
fn admit_unquoted(schema: &mut Value) {
    let Value::Object(keys) = schema else {
        return schema.as_array_mut().into_iter().flatten().for_each(admit_unquoted);
    };
    keys.values_mut().for_each(admit_unquoted);
    let is_free = ["enum", "const", "pattern"].iter().all(|key| !keys.contains_key(*key));
    if let Some(kind) = keys.get_mut("type").filter(|kind| is_free && kinds(kind).any(|kind| kind == "string")) {
        let all: indexmap::IndexSet<_> = kinds(kind).chain(["number", "boolean"]).map(String::from).collect();
        *kind = all.into_iter().collect();
    }
}

fn kinds(kind: &Value) -> impl Iterator<Item = &str> {
    kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice).iter().filter_map(Value::as_str)
}

/// One place in a schema, with its references and alternatives followed.
#[derive(Clone)]
pub(super) struct Shape<'a> {
    root: &'a Value,
    forms: Vec<&'a Value>,
}

impl<'a> Shape<'a> {
    /// The shape of a whole model, as its types state it.
    pub(super) fn of_model() -> Shape<'static> {
        static MODEL: std::sync::LazyLock<Value> = std::sync::LazyLock::new(|| {
            SchemaSettings::draft07().into_generator().into_root_schema_for::<Model>().into()
        });
        Shape::new(&MODEL, [&*MODEL])
    }

    fn new(root: &'a Value, schemas: impl IntoIterator<Item = &'a Value>) -> Self {
        let (mut forms, mut next) = (schemas.into_iter().collect::<Vec<_>>(), 0);
        while let Some(form) = forms.get(next).copied() {
            let referred = form["$ref"].as_str().and_then(|path| root.pointer(path.trim_start_matches('#')));
            let listed = ["anyOf", "oneOf", "allOf"].iter().filter_map(|key| form[key].as_array()).flatten();
            let new: Vec<_> = referred.into_iter().chain(listed).filter(|new| !forms.contains(new)).collect();
            forms.extend(new);
            next += 1;
        }
        Self { root, forms }
    }

    /// Whether a value here may be of a JSON type.
    pub(super) fn admits(&self, kind: &str) -> bool {
        self.forms.iter().any(|form| **form == Value::Bool(true) || kinds(&form["type"]).any(|found| found == kind))
    }

    /// The keys that a map here may have.
    pub(super) fn keys(&self) -> impl Iterator<Item = (&'a str, Self)> {
        let keys = self.forms.iter().filter_map(|form| form["properties"].as_object()).flatten();
        keys.map(|(key, schema)| (key.as_str(), Self::new(self.root, [schema])))
    }

    /// The items of the list under a key.
    pub(super) fn items_of(&self, key: &str) -> Self {
        let list = Self::new(self.root, self.forms.iter().filter_map(|form| form["properties"].get(key)));
        Self::new(self.root, list.forms.iter().filter_map(|form| form.get("items")))
    }

    /// Every key at any depth below, by its path. Keys that users choose are `*`.
    #[cfg(test)]
    pub(super) fn all_keys(&self, path: &str, depth: usize) -> Vec<(String, Self)> {
        let inner =
            |key| Self::new(self.root, self.forms.iter().filter_map(|form| form.get(key)).filter(|v| v.is_object()));
        let unnamed = [("[]", inner("items")), ("*", inner("additionalProperties"))];
        let all =
            self.keys().chain(unnamed.into_iter().filter(|(_, shape)| !shape.forms.is_empty())).filter(|_| depth > 0);
        all.flat_map(|(key, shape)| {
            let path = format!("{path}/{key}");
            [shape.all_keys(&path, depth - 1), vec![(path, shape)]].concat()
        })
        .collect()
    }

    /// Whether a map here must have a key.
    #[cfg(test)]
    pub(super) fn requires(&self, key: &str) -> bool {
        self.forms.iter().filter_map(|form| form["required"].as_array()).flatten().any(|required| required == key)
    }

    /// The words that are listed as values here.
    #[cfg(test)]
    pub(super) fn words(&self) -> Vec<Value> {
        let listed = self.forms.iter().flat_map(|form| ["enum", "examples"].map(|key| form[key].as_array())).flatten();
        self.forms.iter().filter_map(|form| form.get("const")).chain(listed.flatten()).cloned().collect()
    }
}

/// Gives a type that reads itself from several forms their schema.
macro_rules! forms {
    ($($kind:ident => $schema:tt;)*) => {$(
        impl JsonSchema for $kind {
            fn schema_name() -> Cow<'static, str> {
                stringify!($kind).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

forms! {
    List => {"type": ["string", "array", "null"], "items": {"type": ["string", "null"]}};
    Rules => {"type": ["string", "array", "object", "null"], "items": {"type": "string"}, "additionalProperties": {"type": "string"}};
    Type => {"anyOf": [
        {"type": "string", "enum": super::types::NAMES.iter().filter(|name| !name.contains('(')).collect::<Vec<_>>()},
        {"type": "string", "pattern": r"^decimal *\( *\d+ *(, *\d+ *)?\)$", "examples": ["decimal(12,2)"]}
    ]};
    When => {"type": ["boolean", "string"]};
    FiscalStart => {"type": ["integer", "string"], "examples": [4, "April 6"]};
    QuarantineLimit => {"type": ["integer", "string"], "pattern": r"^(\d+|[\d.]+ *%)$", "examples": ["10%"]};
}

/// The schema of `bi`, which is also written as `true` or as a name.
pub(super) fn bi(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"anyOf": [{"type": ["boolean", "string", "null"]}, generator.subschema_for::<Bi>()]})
}
