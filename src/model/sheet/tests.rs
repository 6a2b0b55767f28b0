//! No key and no text is lost in any format. The keys come from the schema, so a new one is tested once it exists.

use serde_json::{Value, json};

use crate::model::document::Document;
use crate::model::schema::Shape;
use crate::model::{Model, Notation};

const TEXTS: [&str; 14] = [
    "007",
    "=1+1",
    "NO",
    "NA",
    "null",
    "",
    " a ",
    "[a-z]+",
    "{a: b}",
    "\"q\"",
    "a\r\nb\n",
    "it's, \\d: #é\u{85}",
    "1/2",
    "~",
];

/// A model as its types read it, before the checks that tie its keys together.
fn decoded(document: Document) -> Option<Model> {
    document.decode(&document.root).ok()
}

fn assert_survives(model: &Model) {
    let folder = tempfile::tempdir().unwrap();
    for name in ["m.yaml", "m.json", "m.csv", "m.xlsx"] {
        let path = folder.path().join(name);
        let bytes = model.written_as(Notation::of(&path).unwrap());
        std::fs::write(&path, bytes.unwrap_or_else(|error| panic!("{name}: {error}: {}", model.to_json()))).unwrap();
        let read = decoded(Model::document(&path).unwrap()).unwrap();
        assert_eq!(read.to_json().to_string(), model.to_json().to_string(), "{name}");
    }
}

/// Values that a place may hold, going by its schema.
fn samples(shape: &Shape<'_>, text: &str) -> Vec<Value> {
    let by_kind = [("string", json!(text)), ("boolean", json!(true)), ("boolean", json!(false)), ("integer", json!(3))];
    let by_kind = by_kind.into_iter().chain([("number", json!(0.5)), ("object", json!({}))]);
    shape
        .words()
        .into_iter()
        .take(3)
        .chain(by_kind.filter(|(kind, _)| shape.admits(kind)).map(|(_, value)| value))
        .collect()
}

/// Puts `value` at a path of the schema, making the maps and lists on the way.
fn put(target: &mut Value, path: &[&str], value: Value) {
    let Some((key, rest)) = path.split_first() else { return *target = value };
    if *key == "[]" {
        if target.get(0).is_none() {
            *target = json!([null]);
        }
        return put(&mut target[0], rest, value);
    }
    if !target.is_object() {
        *target = json!({});
    }
    put(&mut target[key.replace('*', "a")], rest, value);
}

/// The model with `value` at a path, and with whatever other keys the maps on that path cannot do without.
fn model_with(all: &[(String, Shape<'_>)], path: &str, value: Value) -> Option<Model> {
    let steps = |path: &'_ str| path.split('/').skip(1).map(String::from).collect::<Vec<_>>();
    let set = |json: &mut Value, path: &str, value| {
        put(json, &steps(path).iter().map(String::as_str).collect::<Vec<_>>(), value)
    };
    let mut json = json!({});
    for (other, shape) in all {
        let (holder, key) = other.rsplit_once('/')?;
        let holder_shape =
            all.iter().find(|(path, _)| path == holder).map_or(Shape::of_model(), |(_, shape)| shape.clone());
        let is_on_the_way =
            holder.is_empty() || holder == "/attributes/[]" || format!("{path}/").starts_with(&format!("{holder}/"));
        if let Some(sample) =
            samples(shape, "a").into_iter().next().filter(|_| is_on_the_way && holder_shape.requires(key))
        {
            set(&mut json, other, sample);
        }
    }
    // A sheet reads the text of a calendar's attribute as a date.
    json["attributes"][0]["type"] = "date".into();
    if value != json!({}) || json.pointer(&path.replace("[]", "0").replace('*', "a")).is_none() {
        set(&mut json, path, value);
    }
    decoded(Document::parse("", &crate::model::to_yaml(&json)).unwrap())
}

#[test]
fn every_key_of_the_schema_survives_every_format() {
    let all = Shape::of_model().all_keys("", 5);
    assert!(all.iter().any(|(path, _)| path == "/hub/sources/*/input/encoding"));
    let mut texts = TEXTS.iter().cycle();
    for (path, shape) in all.iter().filter(|(_, shape)| !samples(shape, "").is_empty()) {
        let values = samples(shape, texts.next().unwrap());
        let models: Vec<_> = values.into_iter().filter_map(|value| model_with(&all, path, value)).collect();
        assert!(!models.is_empty(), "the schema gives no value that `{path}` takes: add `examples` to it");
        models.iter().for_each(assert_survives);
    }
}

#[test]
fn awkward_text_survives_as_a_value_in_a_list_and_as_a_name() {
    let attribute = |text: &&str| json!({"name": text, "type": "character", "default": text, "column": text, "values": TEXTS, "bi": {"name": text}, "filter": {*text: text}});
    let json =
        json!({"entity": "e", "key": ["~", "007"], "attributes": TEXTS.iter().map(attribute).collect::<Vec<_>>()});
    assert_survives(&serde_json::from_value(json).unwrap());
}

#[test]
fn the_sample_models_survive() {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/meta-models")).unwrap() {
        assert_survives(&Model::read(&file.unwrap().path()).unwrap());
    }
}
