//! What a copy asks of the place that it reads, and of the place that it changes.

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use arrow::array::ArrayRef;

use super::database::Definitions;
use super::plan::Plan;
use super::rows::RowSet;
use super::schema::{Direction, Link, Schema, Table};
use crate::error::{Error, Problem, Result};
use crate::lake::{Changes, Rows, Staging};
use crate::model::Fill;
use crate::postgres::Run;

/// The place of a row, and that of one which it meets.
pub(super) type Pair = (u64, u64);

/// One snapshot of some tables. A call that is given an empty set of rows only checks its SQL.
pub(super) trait Source: Sync {
    /// How messages name it.
    fn name(&self) -> String;

    /// The same for a target only if they are one place.
    fn identity(&self) -> &str;

    fn schema(&self) -> &Arc<Schema>;

    /// The rows that meet a condition, among some or in the whole table.
    fn filter(&self, table: usize, condition: Option<&str>, among: Option<&RowSet>) -> Result<RowSet>;

    fn check_query(&self, table: usize, query: &str) -> Result<()>;

    /// The table's rows that a query returns, by the columns that [`Table::shared_with`] gives.
    fn query(&self, table: usize, query: &str) -> Result<RowSet>;

    /// The rows at the far end of a link that any of `rows` meets.
    fn join(&self, link: &Link, direction: Direction, rows: &RowSet) -> Result<RowSet>;

    /// All the rows that meet by a link's plain columns, unless they are more than `most` pairs.
    fn pairs(&self, link: &Link, direction: Direction, most: u64) -> Result<Option<Vec<Pair>>>;

    fn estimate_rows(&self, table: usize) -> Result<u64>;

    /// Reads rows in ascending order of place. Only columns that have a `wire` can be `passed`.
    fn read(
        &self,
        table: usize,
        columns: Columns<'_>,
        rows: &RowSet,
        take: &mut dyn FnMut(Run) -> Result<()>,
    ) -> Result<()>;

    /// The condition that a column has the value which this text spells.
    fn equals(&self, column: &str, value: &str) -> String;

    /// The statements that make some of its tables again, if it is a database.
    fn definitions(&self, _tables: &[usize]) -> Result<Option<Definitions>> {
        Ok(None)
    }

    fn is_database(&self) -> bool;

    /// The name under which another connection can take up its snapshot.
    fn snapshot(&self) -> Option<&str> {
        None
    }

    /// Whether it is read within a dry run's transaction, on the connection that a target of its identity has too.
    fn is_rehearsed(&self) -> bool {
        false
    }
}

/// The columns of a [`Run`].
#[derive(Clone, Copy, Default)]
pub(super) struct Columns<'a> {
    pub passed: &'a [usize],
    pub decoded: &'a [usize],
    /// After those, for each of these links that [`Link::has_spellings`], the key as its base row spells it.
    pub base_keys: &'a [&'a Link],
}

impl<'a> Columns<'a> {
    pub(super) fn decoded(decoded: &'a [usize]) -> Self {
        Self { decoded, ..Self::default() }
    }
}

/// Takes all of a step's changes, or none. Nothing shows before [`Target::commit`].
pub(super) trait Target {
    fn name(&self) -> String;

    fn identity(&self) -> &str;

    /// The tables that it has now.
    fn schema(&self) -> &Schema;

    /// Whether it is PostgreSQL, and so takes another's values undecoded.
    fn is_database(&self) -> bool;

    fn trigger_writes(&self) -> Result<Vec<TriggerWrite>> {
        Ok(Vec::new())
    }

    /// Whether any row refers to a parent by one of its own foreign keys.
    fn has_references(&self, foreign_key: &Link) -> Result<bool>;

    /// Creates the tables that are missing, and clears those that are replaced.
    fn begin(
        &mut self,
        plan: &Plan<'_>,
        source: &dyn Source,
        groups: &[Vec<Shipment<'_>>],
        staging: &Staging,
    ) -> Result<()>;

    /// Values that a column of the shipment's table does not have yet.
    fn new_keys(&self, shipment: &Shipment<'_>, column: usize) -> Result<NewKeys>;

    /// Applies tables that may need each other's rows, and says what became of each one's.
    fn apply(&mut self, group: &[Shipment<'_>], feed: &Feed) -> Result<Vec<Rows>>;

    /// Does what waits for all the rows, and returns what the user should know.
    fn finish(&mut self, shipments: &[&Shipment<'_>]) -> Result<Vec<String>>;

    fn receipt(&self) -> Result<Option<String>>;

    fn has_committed(&self, receipt: &str) -> Result<Option<bool>>;

    /// What it needs to find again among the batch's details.
    fn details(&self) -> Result<Option<(String, serde_json::Value)>> {
        Ok(None)
    }

    fn commit(&mut self) -> Result<Changes>;
}

/// Why a table cannot be updated by an identifier that repeats.
pub(super) fn ambiguous_rows(table: &str) -> Problem {
    let problem =
        Problem::new(format!("several rows of `{table}` share an identifier, so it is not clear which to update"));
    problem.hint("give the table a key that has no null, or use `insert` or `replace`")
}

/// A trigger on one table whose function writes to another.
pub(super) struct TriggerWrite {
    pub trigger: String,
    pub on: String,
    pub writes: String,
}

pub(super) enum NewKeys {
    /// One for each row, from the column's own default.
    Drawn(ArrayRef),
    /// The column's greatest number.
    After(i64),
}

/// One table's selected rows, on their way.
pub(super) struct Shipment<'a> {
    /// The table's place in the source.
    pub index: usize,
    pub table: &'a Table,
    pub rows: &'a RowSet,
    /// `None` deletes the rows.
    pub fill: Option<Fill>,
    /// The columns of its runs.
    pub passed: Vec<usize>,
    pub decoded: Vec<usize>,
    /// Those of them whose values are not the source's.
    pub modified: Vec<usize>,
}

impl Shipment<'_> {
    pub(super) fn columns(&self) -> impl Iterator<Item = usize> + Clone {
        self.passed.iter().chain(&self.decoded).copied()
    }

    /// The columns by which its rows are found in a target's table, and whether they are a key. That is the first key
    /// that is shipped whole, of the target's and then of the source's.
    pub(super) fn identifier(&self, existing: Option<&Table>) -> (Vec<usize>, bool) {
        if self.fill.is_none() {
            return (self.columns().collect(), false);
        }
        let theirs = existing.into_iter().flat_map(|table| table.keys.iter().map(|key| table.names(key)));
        let theirs =
            theirs.filter_map(|key| key.iter().map(|name| self.table.position(name)).collect::<Option<Vec<_>>>());
        let mut keys = theirs.chain(self.table.keys.iter().cloned());
        let key = keys.find(|key| key.iter().all(|column| self.columns().any(|own| own == *column)));
        key.map_or_else(|| (self.table.comparable(self.columns()), false), |key| (key, true))
    }
}

/// The runs of every shipment in turn, each ended by a `None`, from a thread that reads ahead.
pub(super) struct Feed<'a> {
    pub runs: Receiver<Result<Option<Run>>>,
    pub on_rows: &'a dyn Fn(u64),
}

impl Feed<'_> {
    /// The next shipment's runs, which must be read to their end.
    pub(super) fn next_shipment(&self) -> impl Iterator<Item = Result<Run>> {
        let lost = |_| Err(Error::io("read the source", "its reader has stopped"));
        let runs = std::iter::from_fn(move || self.runs.recv().unwrap_or_else(lost).transpose()).fuse();
        runs.inspect(|run| run.iter().for_each(|run| (self.on_rows)(run.len as u64)))
    }
}
