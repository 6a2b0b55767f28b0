//! A pipeline: named steps that fill a lake.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::check::bad_identifier;
use super::document::{Document, Node, Value, read_text};
use super::variables::expand;
use super::{ApplyRule, ForeignKeys, Modification, Reduction, Relation, Sources, Starts};
use super::{Expect, List, OrderBy, Origin, Variables};
use crate::error::{Problem, Result};

/// Named steps that fill a lake.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pipeline {
    /// The name under which the ledger knows it.
    #[serde(rename = "pipeline")]
    pub(crate) name: String,
    /// Free text for people.
    #[serde(default)]
    #[expect(dead_code, reason = "only people read it")]
    description: Option<String>,
    /// Values for `${name}`.
    #[serde(default)]
    #[expect(dead_code, reason = "they are replaced before the text is decoded")]
    vars: IndexMap<String, String>,
    /// The steps, in any order.
    pub(crate) steps: Vec<Step>,
    /// The folder that paths are relative to.
    #[serde(skip)]
    pub(crate) folder: PathBuf,
}

/// One step of a pipeline.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Step {
    /// A model's file, or the name of an entity that the lake knows.
    #[serde(default)]
    pub load: String,
    /// In place of `load`: the table that `query` fills.
    #[serde(default)]
    pub aggregate: Option<String>,
    /// In place of `load`: the name of a check, which fails if `query` returns a row.
    #[serde(default)]
    pub check: Option<String>,
    /// In place of `load`: the name of a step that copies related rows `from` one environment `to` another.
    #[serde(default)]
    pub copy: Option<String>,
    /// In place of `load`: the name of a step that deletes related rows `in` an environment.
    #[serde(default)]
    pub delete: Option<String>,
    /// In place of `load`: a hub's model file or entity, whose golden records it merges by learned matching.
    #[serde(default)]
    pub resolve: Option<String>,
    /// The Spark SQL of an aggregate or a check.
    #[serde(default)]
    pub query: Option<String>,
    /// The columns that tell an aggregate's rows apart. The default is all of them.
    #[serde(default)]
    pub key: List,
    /// The default is the entity, or `<entity>_<source>` for a hub.
    #[serde(default)]
    pub name: Option<String>,
    /// For a load, paths, globs, folders or object-store URLs, or a database and a query. For a copy, a `postgres://`
    /// URL, a folder of Parquet tables, or `lake`.
    #[serde(default)]
    pub from: Sources,
    /// For a hub, the system that the files come from.
    #[serde(default)]
    pub source: Option<String>,
    /// How rows go into the table. The default is `merge` with a key and `append` without, and `insert` for a copy.
    #[serde(default)]
    pub fill: Option<Fill>,
    /// For a change feed, the attribute whose greatest value wins among the rows of a key, across batches too.
    #[serde(default)]
    pub sequence_by: Option<String>,
    /// For a change feed, the condition under which a row removes its key from the table.
    #[serde(default)]
    pub delete_when: Option<String>,
    /// How pending files are grouped into batches.
    #[serde(default)]
    pub batch: Batching,
    /// The order in which files load.
    #[serde(default)]
    pub order_by: OrderBy,
    /// What each delivery must be like, and when one is due.
    #[serde(default)]
    pub expect: Expect,
    /// The folder or URL that files are moved to once they are loaded.
    #[serde(default)]
    pub archive: Option<String>,
    /// Steps that must succeed first. One of another pipeline is written `<pipeline>.<step>`.
    #[serde(default)]
    pub after: List,
    /// How much of a batch may be quarantined before it fails.
    #[serde(default)]
    pub max_quarantined: QuarantineLimit,
    /// Whether `replace` may leave the table empty.
    #[serde(default)]
    pub allow_empty: bool,
    /// What a column that the model lacks does.
    #[serde(default)]
    pub extra_columns: ExtraColumns,
    /// The environment that a copy fills.
    #[serde(default)]
    pub to: Option<String>,
    /// The environment that a delete works in.
    #[serde(default, rename = "in")]
    pub within: Option<String>,
    /// The rows that a copy or a delete starts from.
    #[serde(default)]
    pub start: Starts,
    /// Which way it follows foreign keys.
    #[serde(default)]
    pub foreign_keys: ForeignKeys,
    /// Further ways from selected rows to others.
    #[serde(default)]
    pub relations: Vec<Relation>,
    /// By table, which rows may be selected at all.
    #[serde(default)]
    pub reduce: IndexMap<String, Reduction>,
    /// Tables that are left out, by name or pattern.
    #[serde(default)]
    pub exclude: List,
    /// By table, a fill mode in place of a copy's own.
    #[serde(default)]
    pub fill_for: IndexMap<String, Fill>,
    /// By `table.column`, what a copy writes in place of the source's values.
    #[serde(default)]
    pub modify: IndexMap<String, Modification>,
    /// The text columns that may stay clear in a copy that masks.
    #[serde(default)]
    pub keep: List,
    /// Tables that are applied before others, and pass on their changes.
    #[serde(default)]
    pub apply: Vec<ApplyRule>,
    /// For a hub, the staging area that its entities go to, in place of the hub. Only `load --stage` sets it.
    #[serde(skip)]
    pub stage: Option<String>,
    /// Where the step was read from.
    #[serde(skip)]
    pub origin: Origin,
    /// The step as it was written, for the ledger: with no variable expanded, and no credential in a URL.
    #[serde(skip)]
    pub definition: serde_json::Value,
}

/// What a step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb<'a> {
    /// Loads files with a model.
    Load,
    /// Fills this table from a query.
    Aggregate(&'a str),
    /// Runs the check of this name.
    Check(&'a str),
    /// Resolves the hub of this model.
    Resolve(&'a str),
    /// Copies or deletes related rows, under this name.
    Copy(&'a str),
}

/// What makes a step's files a change feed. With neither part, they are plain rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Feed {
    /// As [`Step::sequence_by`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence_by: Option<String>,
    /// As [`Step::delete_when`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_when: Option<String>,
    /// The attributes that are read only for `delete_when`, and are no columns of the table.
    #[serde(skip)]
    pub unstored: Vec<String>,
    /// Where the step was read from.
    #[serde(skip)]
    pub origin: Origin,
}

impl Step {
    /// What the step does. Fails if its keys do not go together.
    pub(crate) fn verb(&self) -> Result<Verb<'_>> {
        let refuse = |key: &str, problem| Err(self.origin.invalid(key, problem));
        if let Some(name) = self.copy.as_ref().or(self.delete.as_ref()) {
            self.check_places(name)?;
            return self.copy_mistake().map_or(Ok(Verb::Copy(name)), |(key, problem)| refuse(&key, problem));
        }
        let (verb, word, keys) = match (&*self.load, &self.aggregate, &self.check) {
            _ if let Some(model) = &self.resolve => (Verb::Resolve(model), "resolve", &[][..]),
            ("", Some(table), None) => (Verb::Aggregate(table), "aggregate", &["query", "fill", "key"][..]),
            ("", None, Some(name)) => (Verb::Check(name), "check", &["query"][..]),
            (model, None, None) if !model.is_empty() => {
                let stray = self.query.as_ref().map(|_| ("query", Problem::new("a load has no `query`")));
                let key = (!self.key.is_empty()).then(|| ("key", Problem::new("a load's `key` goes in its model")));
                return stray
                    .or(key)
                    .or(self.source_mistake())
                    .or(self.expect.mistake())
                    .map_or(Ok(Verb::Load), |(key, problem)| refuse(key, problem));
            }
            _ => {
                return refuse(
                    "",
                    Problem::new(
                        "a step needs exactly one of `load`, `aggregate`, `check`, `resolve`, `copy` and `delete`",
                    ),
                );
            }
        };
        let mut written = self.definition.as_object().into_iter().flat_map(|step| step.keys());
        if let Some(key) = written.find(|key| ![keys, &[word, "name", "after"]].concat().contains(&key.as_str())) {
            return refuse(key, Problem::new(format!("`{key}` does not go with `{word}`")));
        }
        if self.query.is_none() && self.resolve.is_none() {
            return refuse("", Problem::new("`query` is missing"));
        }
        if matches!(self.fill, Some(Fill::Update | Fill::Merge)) && self.key.is_empty() {
            let problem = Problem::new("this `fill` updates rows, so the aggregate needs a `key`");
            return refuse("fill", problem.hint("name the columns that the query groups by"));
        }
        if self.fill == Some(Fill::Append) && !self.key.is_empty() {
            return refuse("key", Problem::new("`append` adds every row, so `key` has no use").hint("use `merge`"));
        }
        let bad_name = self.aggregate.as_ref().and_then(|table| bad_identifier("a table", table));
        bad_name.map_or(Ok(verb), |problem| refuse(word, problem))
    }

    /// The step's `sequence_by` and `delete_when`.
    pub(crate) fn feed(&self) -> Feed {
        Feed {
            sequence_by: self.sequence_by.clone(),
            delete_when: self.delete_when.clone(),
            unstored: Vec::new(),
            origin: self.origin.clone(),
        }
    }
}

/// How rows go into a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fill {
    /// Clear the table first.
    Replace,
    /// Add new rows, and discard those that exist.
    Insert,
    /// Change rows that exist, and discard new ones.
    Update,
    /// Change rows that exist, and add new ones.
    Merge,
    /// Add every row, under a newly generated key if the table has one.
    Append,
    /// Judge the rows, and leave the table alone.
    None,
}

impl fmt::Display for Fill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// How pending files are grouped into batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Batching {
    /// All in one batch.
    #[default]
    Together,
    /// A batch for each.
    PerFile,
    /// Only the last in order, for files that each hold a whole snapshot.
    Latest,
}

/// What a column that the model lacks does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ExtraColumns {
    /// It is reported, and left out.
    #[default]
    Warn,
    /// It fails the batch.
    Fail,
}

/// How much of a batch may be quarantined before it fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum QuarantineLimit {
    /// A percentage of the rows read. It applies from 100 rows up.
    Percent(f64),
    /// A number of rows.
    Rows(u64),
}

impl QuarantineLimit {
    /// Whether `quarantined` rows out of `read` are too many.
    pub(crate) fn is_exceeded(self, quarantined: u64, read: u64) -> bool {
        match self {
            Self::Percent(percent) => read >= 100 && quarantined as f64 * 100.0 > percent * read as f64,
            Self::Rows(rows) => quarantined > rows,
        }
    }
}

impl Default for QuarantineLimit {
    fn default() -> Self {
        Self::Percent(10.0)
    }
}

impl fmt::Display for QuarantineLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Rows(rows) => write!(f, "{rows}"),
        }
    }
}

impl FromStr for QuarantineLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|p| (0.0..=100.0).contains(p)).map(Self::Percent),
            None => text.parse().ok().map(Self::Rows),
        }
        .ok_or_else(|| format!("expected a percentage such as 10% or a number of rows, found `{text}`"))
    }
}

impl<'de> Deserialize<'de> for QuarantineLimit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl Pipeline {
    /// A pipeline that a command makes up, whose paths are relative to the working folder.
    pub(crate) fn of_step(name: &str, step: Step) -> Self {
        Self { name: name.into(), steps: vec![step], ..Self::default() }
    }

    /// Reads a YAML or JSON file, and replaces each `${name}` from `variables`, its `vars` or the environment.
    pub fn read(path: impl AsRef<Path>, variables: &[(&str, &str)]) -> Result<Self> {
        Self::parse(&read_text(path.as_ref())?, path, variables)
    }

    /// The same for text that is in no file. It is taken to stand at `path`, which its own paths are relative to.
    pub fn parse(text: &str, path: impl AsRef<Path>, variables: &[(&str, &str)]) -> Result<Self> {
        let path = path.as_ref();
        let document = Document::parse(&path.display().to_string(), text)?;
        if document.root.child("entity").is_some() && document.root.child("steps").is_none() {
            let problem = Problem::new(format!("{} is a model, not a pipeline", path.display()));
            return Err(problem.hint("load files with it by `sluicebox load MODEL FILE...`").invalid());
        }
        let mut variables: Variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        if let Some(Value::Map(declared)) = document.root.child("vars").map(|node| &node.value) {
            for (name, value) in declared {
                let name = name.text().unwrap_or_default();
                if !variables.contains_key(name) {
                    let mut value = value.clone();
                    expand(&document, &mut value, &variables)?;
                    variables.insert(name.into(), document.decode(&value)?);
                }
            }
        }
        let mut root = document.root.clone();
        if let Value::Map(entries) = &mut root.value {
            let mut others = entries.iter_mut().filter(|(key, _)| key.text() != Some("vars"));
            others.try_for_each(|(_, value)| expand(&document, value, &variables))?;
        }
        let mut pipeline: Self = document.decode(&root)?;
        for (index, step) in pipeline.steps.iter_mut().enumerate() {
            let written = document.root.child("steps").and_then(|steps| steps.child(&index.to_string()));
            step.definition = written.map(as_written).unwrap_or_default();
        }
        let mut origin = Origin::new(document);
        origin.variables = variables.into();
        if pipeline.steps.is_empty() {
            return Err(origin.invalid("steps", Problem::new("a pipeline needs at least one step")));
        }
        for (index, step) in pipeline.steps.iter_mut().enumerate() {
            step.origin = origin.within(&format!("steps/{index}"));
        }
        pipeline.folder = path.parent().unwrap_or(Path::new("")).to_owned();
        Ok(pipeline)
    }
}

fn as_written(node: &Node) -> serde_json::Value {
    match &node.value {
        Value::Null(_) => serde_json::Value::Null,
        Value::Text(text) => crate::secret::without_logins(text).into(),
        Value::List(items) => items.iter().map(as_written).collect(),
        Value::Map(entries) => {
            entries.iter().map(|(key, value)| (key.text().unwrap_or_default(), as_written(value))).collect()
        }
    }
}
