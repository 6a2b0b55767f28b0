//! What a page is asked, and what it replies.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};

use crate::browse::Search;
use crate::error::{Error, Problem, Result};
use crate::lake::{Area, Lake};
use crate::model::Variables;
use crate::report::counted;
use crate::steward::{Action, ActionReport};
use crate::text::quoted;

/// How many rows a page of a list has.
const PAGE_ROWS: usize = 50;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The parts of a path, and then the fields of a form and of a query, in order.
pub(super) struct Request {
    pub fields: Vec<(String, String)>,
    /// Those that the console was started with.
    pub variables: Variables,
}

impl Request {
    pub(super) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.fields.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// A field, or empty text.
    pub(super) fn text(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    /// A field, unless it is blank.
    pub(super) fn given(&self, name: &str) -> Option<&str> {
        Some(self.text(name).trim()).filter(|text| !text.is_empty())
    }

    pub(super) fn numbers<T: FromStr>(&self, name: &str) -> Result<Vec<T>> {
        let wrong = |text| Problem::new(format!("`{name}` must be a whole number, and is {}", quoted(text)));
        let given = self.all(name).map(str::trim).filter(|text| !text.is_empty());
        given.map(|text| text.parse().map_err(|_| wrong(text).invalid())).collect()
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.numbers(name)?.into_iter().next())
    }

    pub(super) fn required<T: FromStr>(&self, name: &str) -> Result<T> {
        self.number(name)?.ok_or_else(|| Problem::new(format!("`{name}` must be given")).invalid())
    }

    /// The rows of a list that its `page` field asks for.
    pub(super) fn page(&self) -> Result<Range<usize>> {
        self.page_of(PAGE_ROWS)
    }

    pub(super) fn page_of(&self, rows: usize) -> Result<Range<usize>> {
        let first = (self.number::<u32>("page")?.unwrap_or(1).max(1) as usize - 1) * rows;
        Ok(first..first + rows)
    }

    /// The entity that the path names, or else the one with the most rows in a kind of table.
    pub(super) fn entity_or_fullest(&self, lake: &Lake, area: Area) -> Option<String> {
        let tables = lake.snapshot().tables().filter(|(id, _)| id.area == area);
        let fullest = || Some(tables.min_by_key(|(_, table)| Reverse(table.rows()))?.0.name.clone());
        self.given("entity").map(String::from).or_else(fullest)
    }

    /// Those of some fields that are given, for a link or a form to pass on.
    pub(super) fn kept(&self, names: &[&str]) -> Vec<(String, String)> {
        names.iter().filter_map(|name| Some((String::from(*name), self.given(name)?.into()))).collect()
    }

    /// Each `set.NAME` field that differs from its `was.NAME`. What was not typed over is then never written back.
    pub(super) fn edits(&self) -> Vec<(String, String)> {
        let typed = self.fields.iter().filter_map(|(name, text)| Some((name.strip_prefix("set.")?, text)));
        let edited = typed.filter(|(name, text)| self.all(&format!("was.{name}")).next() != Some(text));
        edited.map(|(name, text)| (name.into(), text.clone())).collect()
    }

    /// A search for the words of `q`, among the rows in which some columns are as some fields say, if those are given.
    pub(super) fn search(&self, columns: &[(&str, &str)]) -> Search {
        let equal =
            columns.iter().filter_map(|(field, column)| Some((String::from(*column), self.given(field)?.into())));
        Search { words: self.text("q").into(), equal: equal.collect() }
    }

    pub(super) fn unknown_action(&self) -> Error {
        Problem::new(format!("there is no action {}", quoted(self.text("do")))).invalid()
    }

    /// What the ledger is told of a steward's form.
    pub(super) fn action(&self) -> Action {
        Action {
            entity: self.text("entity").into(),
            reason: self.given("reason").map(String::from),
            variables: self.variables.clone(),
            ..Action::default()
        }
    }
}

/// What the `pager` macro draws.
pub(super) fn pager(page: &Range<usize>, total: usize) -> Value {
    json!({"number": page.start / page.len() + 1, "first": page.start + 1, "last": page.end.min(total), "total": total, "pages": total.div_ceil(page.len())})
}

/// A path below the console's root, with a query. Whatever its parts hold, they stay parts.
#[derive(Clone, Debug, Default)]
pub(super) struct Address {
    path: String,
    query: String,
}

impl Address {
    pub(super) fn of<S: AsRef<str>>(parts: impl IntoIterator<Item = S>) -> Self {
        let part = |part: S| format!("/{}", utf8_percent_encode(part.as_ref(), RESERVED));
        Self { path: parts.into_iter().map(part).collect(), query: String::new() }
    }

    pub(super) fn with(mut self, fields: impl IntoIterator<Item = (String, String)>) -> Self {
        for (name, value) in fields {
            let [name, value] = [&name, &value].map(|text| utf8_percent_encode(text, RESERVED));
            self.query += &format!("{}{name}={value}", if self.query.is_empty() { '?' } else { '&' });
        }
        self
    }

    pub(super) fn under(&self, root: &str) -> String {
        format!("{root}{}{}", self.path, self.query)
    }
}

/// What the next page says of an action.
#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Notice {
    /// What was done, as a sentence.
    pub text: String,
    pub batch_id: Option<u64>,
    /// Whether to offer to roll that batch back.
    pub can_undo: bool,
    /// The entity and the id of the golden record that came of it.
    pub golden: Option<(String, i64)>,
    pub problems: Vec<Problem>,
    /// By field, what was typed into a form that was refused, so that it need not be typed again.
    pub typed: BTreeMap<String, String>,
}

impl Notice {
    /// Of a steward's batch.
    pub(super) fn done(text: impl Into<String>, batch_id: Option<u64>) -> Self {
        Self { text: text.into(), batch_id, can_undo: true, ..Self::default() }
    }

    /// Of a batch that took entities, some of which may have been quarantined.
    pub(super) fn taken(text: String, report: &ActionReport) -> Self {
        let quarantined = |(cause, entries): (&String, &u64)| {
            let example = report.counts.examples.get(cause).map_or("", String::as_str);
            Problem::new(format!("{} went to quarantine as `{cause}`: {example}", counted(*entries, "row", "rows")))
        };
        Self { problems: report.counts.causes.iter().map(quarantined).collect(), ..Self::done(text, report.batch_id) }
    }

    /// Of a form that was refused.
    pub(super) fn refusing(request: &Request, error: Error) -> Self {
        Self { typed: request.edits().into_iter().collect(), ..error.into() }
    }
}

impl From<Error> for Notice {
    fn from(error: Error) -> Self {
        Self { text: "Nothing was changed.".into(), problems: error.problems(), ..Self::default() }
    }
}

pub(super) enum Reply {
    /// A template and its view.
    Page(&'static str, Value),
    /// After a change, the page to look at.
    Onward(Address, Notice),
    /// A file's name and bytes.
    Download(String, Vec<u8>),
}
