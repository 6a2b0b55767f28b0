//! A model as the editor's form holds it.
//!
//! The common keys have fields of their own. Every other key, and any value that its field would not give back
//! exactly, is in a field of YAML. So the editor can edit any model, and changes nothing by itself.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::compare::text_of;
use super::request::Request;
use crate::error::{Problem, Result};
use crate::model::{Model, to_yaml};

/// What problems call the text that is made from the form.
const FILE: &str = "the editor";
/// The field of YAML.
const OTHER: &str = "other";

#[derive(Clone, Copy)]
enum Kind {
    Line,
    Flag,
    /// A list, with commas between its items.
    Names,
    /// A list, with an item on each line.
    Lines,
    /// A rule on each line, as `condition` or as `name: condition`.
    Rules,
}

const MODEL_FIELDS: [(&str, Kind); 4] =
    [("entity", Kind::Line), ("module", Kind::Line), ("description", Kind::Line), ("key", Kind::Names)];

const ATTRIBUTE_FIELDS: [(&str, Kind); 19] = [
    ("name", Kind::Line),
    ("type", Kind::Line),
    ("description", Kind::Line),
    ("column", Kind::Lines),
    ("format", Kind::Lines),
    ("transform", Kind::Line),
    ("derive", Kind::Line),
    ("filter", Kind::Rules),
    ("required", Kind::Flag),
    ("length", Kind::Line),
    ("pattern", Kind::Line),
    ("values", Kind::Lines),
    ("validate", Kind::Rules),
    ("quality", Kind::Rules),
    ("impute", Kind::Line),
    ("default", Kind::Line),
    ("mask", Kind::Line),
    ("eda", Kind::Line),
    ("iqm", Kind::Flag),
];

impl Kind {
    /// A value as its field's text, if that reads back as the same value.
    fn write(self, value: &Value) -> Option<String> {
        let items = |items: &[Value], between| items.iter().filter_map(text_of).collect::<Vec<_>>().join(between);
        let text = match (self, value) {
            (Self::Line, Value::Number(number)) => return Some(number.to_string()),
            (Self::Names, Value::Array(names)) => items(names, ", "),
            (_, Value::Array(lines)) => items(lines, "\n"),
            (_, Value::Object(rules)) => {
                let named = rules.iter().map(|(name, rule)| format!("{name}: {}", rule.as_str().unwrap_or_default()));
                named.collect::<Vec<_>>().join("\n")
            }
            _ => text_of(value)?,
        };
        let fits = !text.contains(|c: char| c.is_control() && (c != '\n' || matches!(self, Self::Line | Self::Names)));
        (fits && self.read(&text).as_ref() == Some(value)).then_some(text)
    }

    /// `None` for a blank field.
    fn read(self, text: &str) -> Option<Value> {
        let items = |between| text.split(between).map(str::trim).filter(|item| !item.is_empty());
        let text = Some(text.trim()).filter(|text| !text.is_empty())?;
        Some(match self {
            Self::Line => text.into(),
            Self::Flag => true.into(),
            Self::Names => items(',').collect(),
            Self::Lines => items('\n').collect(),
            Self::Rules => rules(items('\n').collect()),
        })
    }
}

/// Once one rule has a name, the others are named by their text.
fn rules<'a>(lines: Vec<&'a str>) -> Value {
    let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || " _-".contains(c));
    let named = |line: &&'a str| line.split_once(": ").filter(|(name, _)| is_name(name));
    let pairs = lines.iter().map(|line| named(line).unwrap_or((line, line)));
    let by_name: Map<_, _> = pairs.map(|(name, rule)| (name.into(), rule.into())).collect();
    match lines[..] {
        // Where a name is repeated, the list is refused as SQL, and no rule is lost.
        _ if lines.iter().any(|line| named(line).is_some()) && by_name.len() == lines.len() => by_name.into(),
        [only] => only.into(),
        _ => lines.into(),
    }
}

/// The text of each field, by its key.
type Fields = BTreeMap<String, String>;

#[derive(Default, Serialize)]
pub(super) struct Draft {
    model: Fields,
    attributes: Vec<Fields>,
}

/// A problem, with the field that it is about.
#[derive(Serialize)]
pub(super) struct Remark {
    /// The place of its attribute, from 0.
    attribute: Option<usize>,
    name: Option<String>,
    key: Option<&'static str>,
    problem: Problem,
}

/// A draft as YAML, and the attribute and the field that each line comes from.
#[derive(Default)]
struct Written {
    text: String,
    origins: Vec<(Option<usize>, Option<&'static str>)>,
}

impl Written {
    fn add(&mut self, yaml: &str, indent: &str, origin: (Option<usize>, Option<&'static str>)) {
        for line in yaml.lines().flat_map(|line| line.split('\r')) {
            self.text.extend([indent, line, "\n"]);
            self.origins.push(origin);
        }
    }

    fn add_fields(&mut self, fields: &Fields, kinds: &[(&'static str, Kind)], attribute: Option<usize>) {
        let indent = if attribute.is_some() { "    " } else { "" };
        for (key, kind) in kinds {
            if let Some(value) = fields.get(*key).and_then(|text| kind.read(text)) {
                self.add(&to_yaml(&json!({*key: value})), indent, (attribute, Some(key)));
            }
        }
        self.add(fields.get(OTHER).map_or("", String::as_str), indent, (attribute, Some(OTHER)));
    }
}

fn fields_of(mut keys: Map<String, Value>, kinds: &[(&str, Kind)]) -> Fields {
    let mut fields = Fields::new();
    for (key, kind) in kinds {
        if let Some(text) = keys.get(*key).and_then(|value| kind.write(value)) {
            keys.shift_remove(*key);
            fields.insert(String::from(*key), text);
        }
    }
    fields.insert(OTHER.into(), to_yaml(&keys.into()));
    fields
}

impl Draft {
    /// Of a model as it is stored.
    pub(super) fn of(model: &Value) -> Self {
        let mut keys = model.as_object().cloned().unwrap_or_default();
        let attributes = keys.shift_remove("attributes").unwrap_or_default();
        let attributes = attributes.as_array().into_iter().flatten().filter_map(Value::as_object);
        Self {
            model: fields_of(keys, &MODEL_FIELDS),
            attributes: attributes.map(|keys| fields_of(keys.clone(), &ATTRIBUTE_FIELDS)).collect(),
        }
    }

    /// From fields named `model.KEY` and `attribute.KEY`. Each `attribute.name` begins an attribute.
    pub(super) fn sent_in(request: &Request) -> Self {
        let mut draft = Self::default();
        for (name, text) in &request.fields {
            draft.attributes.extend((name == "attribute.name").then(Fields::new));
            match (name.split_once('.'), draft.attributes.last_mut()) {
                (Some(("model", key)), _) => _ = draft.model.insert(key.into(), text.clone()),
                (Some(("attribute", key)), Some(attribute)) => _ = attribute.insert(key.into(), text.clone()),
                _ => {}
            }
        }
        draft
    }

    /// With whatever another draft says of its entity as a whole.
    pub(super) fn under_the_heading_of(mut self, other: &Self) -> Self {
        self.model.extend(other.model.clone().into_iter().filter(|(_, text)| !text.trim().is_empty()));
        self
    }

    pub(super) fn entity(&self) -> &str {
        self.model.get("entity").map_or("", |name| name.trim())
    }

    fn written(&self) -> Written {
        let mut written = Written::default();
        written.add_fields(&self.model, &MODEL_FIELDS, None);
        written.add(if self.attributes.is_empty() { "attributes: []" } else { "attributes:" }, "", (None, None));
        for (place, fields) in self.attributes.iter().enumerate() {
            written.add("  -", "", (Some(place), None));
            written.add_fields(fields, &ATTRIBUTE_FIELDS, Some(place));
        }
        written
    }

    /// Read and checked just as a file is.
    pub(super) fn model(&self) -> Result<Model> {
        Model::parse(FILE, &self.written().text)
    }

    /// Traces the problems of [`Self::model`], or of its result, to their fields.
    pub(super) fn remarks(&self, problems: Vec<Problem>) -> Vec<Remark> {
        let origins = self.written().origins;
        let remark = |mut problem: Problem| {
            let line = problem.place.take_if(|place| place.file == FILE).and_then(|place| place.line?.checked_sub(1));
            let (attribute, key) = line.and_then(|line| origins.get(line as usize)).copied().unwrap_or_default();
            let name = attribute.and_then(|place| self.attributes[place].get("name")).cloned();
            Remark { attribute, name, key, problem }
        };
        problems.into_iter().map(remark).collect()
    }
}
