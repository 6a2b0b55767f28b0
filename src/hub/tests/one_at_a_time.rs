//! The one rule, taken literally, for steps, collections, references and expressions: a hub that is sent each entity in
//! a batch of its own must end as one that is sent them all at once, however that one cuts and shares the work.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use rand::prelude::*;
use serde_json::{Value, json};

use super::harness::{Hub, Settings};
use super::{LIMITS, histories, random_settings, service};
use crate::compile::compile;
use crate::exec::{Judged, Layout, Stage};
use crate::hub::plan::Tuning;
use crate::lake::Area;
use crate::model::Model;
use crate::quarantine::{as_records, record_schema};

const ATTRIBUTES: &str = "
  - {name: id, type: character}
  - {name: name, type: character}
  - {name: code, type: character, pattern: 'k[0-4]'}
  - {name: size, type: integer, validate: size <> 4 OR code <> 'k0'}
  - {name: label, type: character, derive: \"concat(code, '!')\"}
  - {name: title, type: character, derive: \"concat_ws('-', name, code)\", default: untitled}
  - {name: friend, type: reference, entity: thing, enforce: false}
  - {name: owner, type: reference, entity: kind}
  - {name: parent, type: reference, entity: thing}
  - name: parts
    type: collection
    key: slot
    max_items: 3
    attributes: [{name: slot, type: integer}, {name: code, type: character, required: true}, {name: name, type: character}]
  - {name: count, type: integer, derive: size(parts)}
  - {name: peers, type: collection, key: peer, attributes: [{name: peer, type: reference, entity: thing}]}
";
const SENT: [&str; 8] = ["name", "code", "size", "friend", "owner", "parent", "parts", "peers"];
const DERIVED: [&str; 3] = ["label", "title", "count"];

const KIND: &str = "
entity: kind
attributes: [{name: id, type: character}, {name: name, type: character}, {name: code, type: character}]
hub: {id: id, sources: {a: {}}, default_source: a}
";

const STEPS: [&str; 9] = [
    "{name: small, rule: size < 4 OR code = 'k1'}",
    "{name: named, when: size > 2, rule: \"name <> ''\"}",
    "{name: few, on_change: [parts], rule: size(parts) < 3 OR size > 0}",
    "{name: rename, when: size <> 1, lookup: {entity: kind, keys: {code: code}, set: {name: name}, keep_missing: true}}",
    "{name: recode, on_change: [name, owner], lookup: {entity: kind, keys: {name: name}, set: {code: code}}}",
    "{name: parts, when: code <> 'k2', lookup: {entity: kind, keys: {parts.code: code}, set: {parts.name: name}, keep_missing: true}}",
    "{name: measure, when: code <> 'k1', http: {url: SERVICE, inputs: [name, code], outputs: [size]}}",
    "{name: spell, when: size = 2, command: [sed, s/Marhta/Martha/]}",
    "{name: loud, rule: label <> 'k3!'}",
];

const RULES: [&str; 12] = [
    "all: [{exact: size % 2}, {exact: friend}]",
    "exact: upper(title)",
    "exact: code",
    "all: [{exact: size}, {fuzzy: name}]",
    "all: [{exact: owner}, {exact: name}]",
    "all: [{exact: size}, {exact: parent}]",
    "all: [{exact: parts.code}, {exact: parts.slot}]",
    "all: [{exact: code, against: parts.code}, {not: {fuzzy: name, against: parts.name}}]",
    "any: [{all: [{exact: size}, {exact: peers.peer}]}, {exact: parts.name, against: name}]",
    "exact: \"concat(code, size)\"",
    "all: [{exact: size % 2}, {fuzzy: \"concat_ws(' ', name, code)\", at_least: 0.9}]",
    "all: [{exact: size(parts), against: size}, {exact: label}]",
];
const NAMES: [&str; 5] = ["Martha", "Marhta", "Robert", "none", "Rupert"];

/// It has the steps that `seed` names, so that a few histories take them all, and perhaps some more.
fn model(rng: &mut StdRng, seed: usize) -> Model {
    let mut steps: Vec<_> = (0..STEPS.len()).filter(|step| step % 5 == seed % 5 || rng.random_bool(0.1)).collect();
    steps.shuffle(rng);
    let steps = Vec::from_iter(steps.into_iter().map(|step| STEPS[step])).join(", ");
    let (steps, count) = (steps.replace("SERVICE", &format!("'{}'", *service::URL)), rng.random_range(0..=3));
    let rules: String = RULES.choose_multiple(rng, count).map(|rule| format!("{{{rule}}}, ")).collect();
    let approval =
        ["{}", "{}", "{update: incoming.parent <> golden.friend OR incoming.name > golden.name}"].choose(rng).unwrap();
    let text = format!(
        "entity: thing\nattributes:{ATTRIBUTES}hub:
  id: id
  sources: {{a: {{multiple_links: true, on_delete: {}}}, b: {{approval: {approval}}}}}
  rankings: {{name: [a, b], parts: [b]}}
  ignore: {{name: [none], parts.code: [k0]}}
  no_rule: create
  tags: {{big: size > 2, built: size(parts) > 1}}
  steps: [{steps}]
  match: [{rules}]",
        ["unlink", "end_date"].choose(rng).unwrap()
    );
    Model::parse("thing.yaml", &text).unwrap()
}

fn entity(rng: &mut StdRng) -> Value {
    let id = |rng: &mut StdRng| format!("t{}", rng.random_range(0..12));
    let code = |rng: &mut StdRng| format!("k{}", rng.random_range(0..5) + i32::from(rng.random_bool(0.1)));
    let items = |rng: &mut StdRng, item: &dyn Fn(&mut StdRng) -> Value| {
        let (count, has_operations) = (rng.random_range(1..=2), rng.random_bool(0.6));
        let item = |_| {
            let mut item = item(rng);
            item["_op"] = json!(["UPSERT", "UPSERT", "UPSERT", "DELETE"].choose(rng).filter(|_| has_operations));
            item
        };
        (0..count).map(item).collect::<Value>()
    };
    let part = |rng: &mut StdRng| match rng.random_bool(0.85) {
        true => json!({"slot": rng.random_range(0..6), "code": code(rng)}),
        false => json!({"slot": rng.random_range(0..6), "name": NAMES.choose(rng)}),
    };
    let operation = ["", "", "", "", "", "", "", "", "create", "delete"].choose(rng);
    let mut entity = json!({"id": id(rng), "_op": operation});
    let fields = [
        ("name", 0.7, json!(NAMES.choose(rng))),
        ("code", 0.6, json!(code(rng))),
        ("size", 0.7, json!(rng.random_range(0..5))),
        ("owner", 0.3, json!(rng.random_range(0..5))),
        ("friend", 0.3, json!(id(rng))),
        ("parent", 0.3, json!(id(rng))),
        ("parts", 0.6, items(rng, &part)),
        ("peers", 0.15, items(rng, &|rng| json!({"peer": id(rng)}))),
    ];
    for (name, share, value) in fields {
        if rng.random_bool(share) {
            entity[name] = if rng.random_bool(0.1) { json!("") } else { value };
        }
    }
    entity
}

/// Takes entities through the real row stages, and then into the hub.
fn load(hub: &mut Hub, model: &Model, source: &str, entities: &[Value], settings: &Settings) {
    let compiled = compile(model, &|_| None).unwrap();
    let records = record_schema(&compiled);
    let schema = compiled.judge.output_schema(&records);
    let judge = |delivery: i64, first: i64, entities: &[Value]| {
        let texts = |name: &str| -> ArrayRef {
            let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
            Arc::new(entities.iter().map(|entity| entity.get(name).map(text)).collect::<StringViewArray>())
        };
        let lineage: [(&str, ArrayRef); 2] = [
            ("_delivery_id", Arc::new(Int64Array::from_value(delivery, entities.len()))),
            ("_row", Arc::new(Int64Array::from_iter_values(first..first + entities.len() as i64))),
        ];
        let columns =
            SENT.into_iter().chain(["id", "_op", "_record", "_reason"]).map(|name| (name, texts(name))).chain(lineage);
        let run = as_records(&RecordBatch::try_from_iter(columns).unwrap(), &records).unwrap();
        Judged::new(compiled.judge.judge(&run, &schema).unwrap(), Layout::of(&schema).unwrap())
    };
    hub.load_judged(model, source, entities, settings, judge);
}

/// Returns the causes that arose.
fn check_history(seed: u64) -> BTreeSet<String> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let (model, kind) = (model(rng, seed as usize), Model::parse("kind.yaml", KIND).unwrap());
    let kinds: Vec<_> =
        (0..4).map(|id| json!({"id": id, "name": NAMES[id], "code": format!("k{}", (id + 1) % 4)})).collect();
    let alone = Settings {
        tuning: Tuning::default(),
        limits: LIMITS,
        memory: 1 << 30,
        threads: 1,
        run_rows: 1,
        ruling: Default::default(),
    };
    let [mut together, mut singly] = [Hub::new(), Hub::new()];
    [&mut together, &mut singly].into_iter().for_each(|hub| load(hub, &kind, "a", &kinds, &alone));
    let mut causes = BTreeSet::new();
    for source in ["a", "b", "a"] {
        let entities: Vec<_> = (0..24).map(|_| entity(rng)).collect();
        let mut settings = random_settings(rng);
        settings.tuning.fewest_entities = 4;
        load(&mut together, &model, source, &entities, &settings);
        // A batch for each entity is slow, so most histories settle for short ones.
        let size = if seed % 5 == 3 { 1 } else { 6 };
        entities.chunks(size).for_each(|few| load(&mut singly, &model, source, few, &alone));
        for (area, own) in [
            (Area::Golden, &["_golden_id", "_tags"][..]),
            (Area::Links, &["_source", "id", "_golden_id", "_rule"]),
            (Area::Quarantine, &["_source", "id", "_cause", "_candidates", "_reason"]),
        ] {
            let columns = [own, &SENT, if area == Area::Quarantine { &[] } else { &DERIVED }].concat();
            let [together, singly] = [&together, &singly].map(|hub| hub.rows(area, &columns)).map(|mut rows| {
                rows.sort();
                rows
            });
            assert_eq!(together, singly, "seed {seed}, {area:?}, {settings:?}, {}", json!(model.hub));
        }
        assert!(!together.has_loose_ends(&model, source), "seed {seed}");
        for link in together.rows(Area::Links, &["title", "name", "code", "count", "parts"]) {
            let [title, name, code, count, parts] = link.split('|').collect::<Vec<_>>()[..] else { panic!("{link}") };
            let is_whole = !name.is_empty() && !code.is_empty();
            assert!(!is_whole || title == format!("{name}-{code}"), "seed {seed}: {link}");
            assert_eq!(count.parse().unwrap_or(0), parts.matches("slot").count(), "seed {seed}: {link}");
        }
        causes.extend(singly.rows(Area::Quarantine, &["_cause"]));
    }
    causes
}

#[test]
fn a_batch_equals_its_entities_sent_one_at_a_time() {
    let causes: BTreeSet<_> = (0..histories(5)).flat_map(check_history).collect();
    for cause in ["ENRICH_ERROR", "REFERENCE_UNKNOWN", "MATCH_REFERENCE_UNKNOWN", "DUPLICATE_KEY"] {
        assert!(causes.contains(cause), "{cause} should arise: {causes:?}");
    }
}
