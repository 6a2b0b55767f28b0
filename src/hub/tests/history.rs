//! Random models and entities, drawn from so few values that everything collides.

use rand::prelude::*;

use crate::exec::Verdict;
use crate::model::Model;

pub(super) const SOURCES: [&str; 3] = ["a", "b", "c"];

/// Each field with its type. They follow an integer `id`.
pub(super) const FIELDS: [(&str, &str); 10] = [
    ("name", "character"),
    ("alias", "character"),
    ("code", "long_text"),
    ("size", "integer"),
    ("born", "date"),
    ("ratio", "numeric"),
    ("price", "\"decimal(20,2)\""),
    ("flag", "boolean"),
    ("opens", "time"),
    ("seen", "timestamp"),
];

const NAMES: [&str; 12] = [
    "Martha",
    "marhta",
    "MARTHA",
    "Marta",
    "Straße der Pariser Kommune",
    "STRASSE DER PARISER KOMMUNE",
    "none",
    "Robert",
    "Rupert",
    "é",
    "Strasse der Parisre Kommune",
    "¿",
];

const RULES: [&str; 12] = [
    "exact: code",
    "all: [{exact: name, strict: true}, {exact: size}]",
    "all: [{exact: name, against: alias}, {exact: ratio}]",
    "all: [{exact: born}, {fuzzy: name}]",
    "all: [{exact: size}, {fuzzy: name, method: levenshtein, at_least: 0.6}, {fuzzy: alias, at_least: 0.7}]",
    "all: [{exact: flag}, {fuzzy: alias, against: name, method: bigram, at_least: 0.5}]",
    "all: [{exact: price}, {any: [{fuzzy: name, method: soundex}, {fuzzy: alias, method: trigram, at_least: 0.4}]}]",
    "any: [{all: [{exact: code}, {exact: opens}]}, {all: [{exact: seen}, {fuzzy: name, at_least: 0.95}]}]",
    "all: [{exact: alias}, {not: {exact: born}}]",
    "all: [{exact: code}, {not: {any: [{fuzzy: name}, {all: [{exact: size}, {not: {exact: flag}}]}]}}]",
    "all: [{exact: name}, {fuzzy: born, method: levenshtein, at_least: 0.9}]",
    "all: [{exact: code}, {exact: size}, {exact: born}]",
];

/// One incoming entity, as the row stages leave it.
#[derive(Clone, Debug)]
pub(super) struct Entity {
    pub id: Option<i64>,
    pub operation: &'static str,
    pub verdict: Verdict,
    /// `None` is omitted, and `Some(None)` is empty. Values are spelt as Arrow prints them.
    pub fields: [Option<Option<String>>; FIELDS.len()],
}

impl Entity {
    pub(super) fn new(id: i64, operation: &'static str, fields: [Option<Option<String>>; FIELDS.len()]) -> Self {
        Self { id: Some(id), operation, verdict: Verdict::Accepted, fields }
    }
}

pub(super) fn model_with(hub: &str, name_is_required: bool) -> Model {
    let attributes = FIELDS.map(|(name, kind)| {
        format!("{{name: {name}, type: {kind}, required: {}}}", name_is_required && name == "name")
    });
    let text =
        format!("entity: thing\nattributes: [{{name: id, type: integer}}, {}]\nhub: {hub}", attributes.join(", "));
    Model::parse("thing.yaml", &text).unwrap()
}

pub(super) fn model(rng: &mut StdRng) -> Model {
    let some = |rng: &mut StdRng, items: &[&str], most: usize| {
        let count = rng.random_range(0..=most);
        items.choose_multiple(rng, count).copied().collect::<Vec<_>>().join(", ")
    };
    let fields = FIELDS.map(|(name, _)| name);
    let sources = SOURCES.map(|source| {
        let (multiple, on_delete) = (rng.random_bool(0.5), ["unlink", "unlink", "end_date"].choose(rng).unwrap());
        format!(
            "{source}: {{multiple_links: {multiple}, on_delete: {on_delete}, exclude: [{}], approval: {}}}",
            some(rng, &fields, 1),
            super::actions::approval(rng)
        )
    });
    let rankings = fields.map(|field| format!("{field}: [{}]", some(rng, &SOURCES, 3)));
    let count = *[0, 1, 2, 2, 3, 3, 4, 4].choose(rng).unwrap();
    let rules: Vec<_> = RULES.choose_multiple(rng, count).map(|rule| format!("{{{rule}}}")).collect();
    let hub = format!(
        "{{id: id, sources: {{{}}}, rankings: {{{}}}, match: [{}], ignore: {{{}}}, no_rule: {}}}",
        sources.join(", "),
        rankings.join(", "),
        rules.join(", "),
        some(rng, &["name: [NONE, marta]", "born: 2001-02-10", "code: [k0]"], 3),
        ["quarantine", "create"].choose(rng).unwrap(),
    );
    let mut model = model_with(&hub, rng.random_bool(0.4));
    for attribute in model.attributes[1..].iter_mut().filter(|_| rng.random_bool(0.1)) {
        attribute.default = Some(value(&attribute.name, 1));
    }
    model
}

/// A batch in which each field has at most `variety` values.
pub(super) fn entities(rng: &mut StdRng, variety: usize) -> Vec<Entity> {
    let (ids, omitted) = (*[15, 60, 200].choose(rng).unwrap(), *[0.0, 0.1, 0.4].choose(rng).unwrap());
    let entity = |rng: &mut StdRng| {
        let fields = FIELDS.map(|(field, _)| {
            let value = value(field, rng.random_range(0..variety));
            (!rng.random_bool(omitted)).then(|| rng.random_bool(0.88).then_some(value))
        });
        let operations = [("", 10), ("Upsert", 3), ("CREATE", 2), (" delete", 3), ("merge", 1)];
        let faults = [
            Verdict::Filtered,
            Verdict::Unparsed,
            Verdict::Unconverted,
            Verdict::RuleError,
            Verdict::Malformed,
            Verdict::Invalid,
        ];
        Entity {
            id: rng.random_bool(0.98).then(|| rng.random_range(0..ids)),
            operation: operations.choose_weighted(rng, |(_, weight)| *weight).unwrap().0,
            verdict: if rng.random_bool(0.1) { *faults.choose(rng).unwrap() } else { Verdict::Accepted },
            fields,
        }
    };
    (0..rng.random_range(1..120)).map(|_| entity(rng)).collect()
}

pub(super) fn value(field: &str, number: usize) -> String {
    match field {
        "name" | "alias" => NAMES[number].to_owned(),
        "code" => format!("{}{}", ["k", "K"][number % 2], number / 2),
        "size" => (number as i64 - 1).to_string(),
        "born" => format!("2001-02-{}", 10 + number),
        "ratio" => format!("{number}.5"),
        "price" => format!("{number}.25"),
        "flag" => number.is_multiple_of(2).to_string(),
        "opens" => format!("{}:30:00", 10 + number),
        _ => format!("2020-01-01T{}:00:00Z", 10 + number),
    }
}
