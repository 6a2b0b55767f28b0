//! The syntax of `copy` and `delete` steps, and of a database as a load's source.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::{Fill, List, Mask, Step};
use crate::error::Problem;

/// The keys that say which rows a `copy` or a `delete` selects, and in which order it takes their tables.
const SELECTING: [&str; 6] = ["start", "foreign_keys", "relations", "reduce", "exclude", "apply"];
/// The keys that say where a `copy` puts its rows, and how. A load has none of them.
const APPLYING: [&str; 4] = ["to", "fill_for", "modify", "keep"];

/// What a step reads. It stands for its places, of which a database has none.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sources {
    /// A load's paths, globs, folders and URLs, or the one environment of a copy.
    pub places: List,
    /// In place of those, a query that a load runs.
    pub database: Option<Extract>,
}

/// Rows that a load takes from PostgreSQL.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Extract {
    /// A `postgres://` URL.
    pub database: String,
    /// One query, in the database's own SQL.
    pub query: String,
    /// A column of the query that grows whenever a row changes. Each run takes only what is new by it.
    #[serde(default)]
    pub cursor: Option<String>,
}

/// The rows that a selection starts from.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Start {
    /// A table, or a pattern.
    pub table: String,
    /// A condition on its rows.
    #[serde(default, rename = "where")]
    pub condition: Option<String>,
    /// A query that returns its rows, or their keys.
    #[serde(default)]
    pub query: Option<String>,
    /// Take only this share of those rows.
    #[serde(default)]
    pub percent: Option<f64>,
    /// Take only this many of those rows.
    #[serde(default)]
    pub rows: Option<u64>,
    /// Decides which rows `percent` and `rows` take.
    #[serde(default)]
    pub seed: u64,
}

/// One start, or a list of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Starts(pub Vec<Start>);

/// Which way a selection follows foreign keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ForeignKeys {
    /// Down to the children of the start rows, and then up to every parent that a selected row needs.
    #[default]
    Both,
    /// Only up.
    Parents,
    /// Not at all.
    None,
}

/// A rule that leads from selected rows of one table to rows of another.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Relation {
    /// The table that it leads from.
    pub base: String,
    /// The table that it leads to.
    pub referenced: String,
    /// Each base column, with the referenced column that equals it.
    #[serde(default)]
    pub columns: IndexMap<String, String>,
    /// A condition on the base row.
    #[serde(default)]
    pub when: Option<String>,
    /// For a base column, the expression that is compared in its place.
    #[serde(default)]
    pub lookup: IndexMap<String, String>,
    /// A condition on the referenced row.
    #[serde(default, rename = "where")]
    pub condition: Option<String>,
    /// A join condition, which names the two rows by their tables or as `base` and `referenced`.
    #[serde(default)]
    pub on: Option<String>,
    /// How often one path may use it. The default, -1, is no limit.
    #[serde(default)]
    pub traversal: Option<i32>,
}

/// Which rows of a table may be selected.
#[derive(Clone, Debug)]
pub(crate) enum Reduction {
    /// Those that meet a condition.
    Where(String),
    /// Those that a query returns, whole or by their keys.
    Query(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Template {
    /// A query that returns the rows that may be selected, or their keys.
    query: String,
}

/// What a copy writes in place of a column's values.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Modification {
    /// A mask, as loads have them.
    Mask(Mask),
    /// A Spark SQL expression over the source row.
    Expression(String),
    /// An expression that makes new keys. `_row` in it counts the table's selected rows from 1.
    Generate(String),
    /// Nothing: the column is left to the target.
    Omit,
}

/// A rule that has one table applied before another, and passes on the changes to its columns.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApplyRule {
    /// The table that comes first.
    pub base: String,
    /// The table that comes after it.
    pub referenced: String,
    /// Each base column, with the referenced column that follows its changes.
    #[serde(default)]
    pub columns: IndexMap<String, String>,
}

impl Step {
    /// Where a `copy` or a `delete` selects.
    pub(crate) fn selects_in(&self) -> &str {
        self.within.as_ref().or(self.from.first()).map_or("", String::as_str)
    }

    /// What a `copy` or a `delete` changes.
    pub(crate) fn applies_to(&self) -> &str {
        self.within.as_ref().or(self.to.as_ref()).map_or("", String::as_str)
    }

    fn written_keys(&self) -> impl Iterator<Item = &str> {
        self.definition.as_object().into_iter().flat_map(|step| step.keys()).map(String::as_str)
    }

    /// A key of a load that belongs to a copy, or that its database has no use for.
    pub(super) fn source_mistake(&self) -> Option<(&str, Problem)> {
        if let Some(key) =
            self.written_keys().find(|key| SELECTING.contains(key) || APPLYING.contains(key) || *key == "in")
        {
            return Some((key, Problem::new(format!("`{key}` does not go with `load`"))));
        }
        if self.from.database.as_ref()?.cursor.is_some() && self.fill == Some(Fill::Replace) {
            let problem = Problem::new("with a `cursor`, `replace` would keep only the latest changes");
            return Some(("fill", problem.hint("use `merge`, or leave the cursor out")));
        }
        let key = self.written_keys().find(|key| ["batch", "order_by", "archive"].contains(key));
        let key = key.or(self.expect.every.map(|_| "expect/every"))?;
        Some((key, Problem::new(format!("`{key}` is about files, and this step reads a database"))))
    }

    /// Refuses a connection string of another form. It is neither quoted nor pointed at, since it may hold a password.
    pub(super) fn check_places(&self, name: &str) -> crate::Result<()> {
        if ![self.selects_in(), self.applies_to()].into_iter().any(is_foreign) {
            return Ok(());
        }
        let problem =
            Problem::new(format!("a place of the step `{name}` is a connection string, but no `postgres://` URL"));
        Err(problem
            .hint("write `postgres://user@host:5432/database`, or `./NAME` for a folder of such a name")
            .invalid())
    }

    /// The first mistake that the text of a `copy` or a `delete` shows, with the path to it.
    pub(super) fn copy_mistake(&self) -> Option<(String, Problem)> {
        let mistake = |path: &str, message: &str| Some((path.to_owned(), Problem::new(message)));
        let (word, own) = match self.copy {
            Some(_) => ("copy", [&APPLYING[..], &["from", "fill", "allow_empty"]].concat()),
            None => ("delete", vec!["in"]),
        };
        let known = [&own[..], &SELECTING, &[word, "name", "after"]].concat();
        if let Some(key) = self.written_keys().find(|key| !known.contains(key)) {
            return mistake(key, &format!("`{key}` does not go with `{word}`"));
        }
        let places = "a `postgres://` URL, a folder of Parquet tables, or `lake`";
        if self.selects_in().is_empty() || self.from.len() > 1 {
            let key = if self.delete.is_some() { "in" } else { "from" };
            return mistake(key, &format!("`{key}` must be one environment: {places}"));
        }
        if self.applies_to().is_empty() {
            return mistake("to", &format!("`to` must be one environment: {places}"));
        }
        if self.start.0.is_empty() {
            return mistake("start", "`start` is missing: it names the table and the rows to begin with");
        }
        for (index, start) in self.start.0.iter().enumerate() {
            let path = self.start.path(index);
            if start.percent.is_some() && start.rows.is_some() {
                return mistake(&path, "`percent` and `rows` do not go together");
            }
            if start.percent.is_some_and(|percent| !(0.0..=100.0).contains(&percent)) {
                return mistake(&format!("{path}/percent"), "`percent` is a number from 0 to 100");
            }
        }
        for (index, relation) in self.relations.iter().enumerate() {
            let path = format!("relations/{index}");
            if relation.columns.is_empty() && relation.on.is_none() {
                return mistake(&path, "a relation needs `columns` or `on`");
            }
            if let Some(column) = relation.lookup.keys().find(|column| !relation.columns.contains_key(*column)) {
                return mistake(&format!("{path}/lookup"), &format!("`{column}` is not a base column in `columns`"));
            }
            if relation.traversal.is_some_and(|uses| uses < -1) {
                return mistake(&format!("{path}/traversal"), "`traversal` is a number of uses, or -1 for no limit");
            }
        }
        None
    }

    /// The fill mode of a copy's tables, unless `fill_for` names them.
    pub(crate) fn copy_fill(&self) -> Fill {
        self.fill.unwrap_or(Fill::Insert)
    }
}

/// Whether a place is written as some other program's way to name a database, which must not pass for a folder.
fn is_foreign(place: &str) -> bool {
    const SCHEMES: [&str; 9] = ["postgres", "postgresql", "file", "s3", "s3a", "gs", "az", "abfs", "abfss"];
    let is_known = place.split_once("://").is_some_and(|(scheme, _)| SCHEMES.contains(&scheme));
    !is_known && (place.split('/').next().is_some_and(|first| first.contains([':', '=', '@'])) || place.contains("://"))
}

impl Starts {
    /// Where one of them is in its step.
    pub(crate) fn path(&self, index: usize) -> String {
        if self.0.len() == 1 { "start".into() } else { format!("start/{index}") }
    }
}

impl Deref for Sources {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.places
    }
}

impl From<List> for Sources {
    fn from(places: List) -> Self {
        Self { places, database: None }
    }
}

/// A value that is written either as a map, or as text or a list. Unlike serde's untagged enums, it keeps the
/// place of a mistake.
enum Written<Map, Other> {
    Map(Map),
    Other(Other),
}

impl<'de, Map: Deserialize<'de>, Other: Deserialize<'de>> Deserialize<'de> for Written<Map, Other> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<Map, Other>(PhantomData<(Map, Other)>);

        impl<'de, Map: Deserialize<'de>, Other: Deserialize<'de>> Visitor<'de> for Either<Map, Other> {
            type Value = Written<Map, Other>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a value")
            }

            fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
                Other::deserialize(de::value::UnitDeserializer::new()).map(Written::Other)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                Other::deserialize(de::value::StrDeserializer::new(text)).map(Written::Other)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                Other::deserialize(SeqAccessDeserializer::new(items)).map(Written::Other)
            }

            fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
                Map::deserialize(MapAccessDeserializer::new(entries)).map(Written::Map)
            }
        }
        deserializer.deserialize_any(Either(PhantomData))
    }
}

/// Gives a type its two written forms, and their schema.
macro_rules! written {
    ($($kind:ident: $map:ty => $from_map:expr, $other:ty => $from_other:expr;)*) => {$(
        impl<'de> Deserialize<'de> for $kind {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Ok(match Written::<$map, $other>::deserialize(deserializer)? {
                    Written::Map(map) => $from_map(map),
                    Written::Other(other) => $from_other(other),
                })
            }
        }

        impl JsonSchema for $kind {
            fn schema_name() -> Cow<'static, str> {
                stringify!($kind).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                json_schema!({"anyOf": [generator.subschema_for::<$map>(), generator.subschema_for::<$other>()]})
            }
        }
    )*};
}

written! {
    Sources: Extract => |extract| Self { database: Some(extract), ..Self::default() }, List => Self::from;
    Starts: Start => |start| Self(vec![start]), Vec<Start> => Self;
    Reduction: Template => |template: Template| Self::Query(template.query), String => Self::Where;
}
