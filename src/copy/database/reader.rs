//! A database as a source: one read-only snapshot, in which a row's place is its partition and its `ctid`.
//!
//! Places go to the server as a parameter, and come back as a result. So keys are compared where their types and
//! collations are known, a table needs no key, and nothing is ever written, not even a temporary table.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::catalog::{Catalog, identity};
use super::joins::{AT_PLACES, Join};
use super::{Definitions, WORKING_MEMORY};
use crate::copy::environment::{Columns, Source};
use crate::copy::rows::RowSet;
use crate::copy::schema::{Column, Direction, Link, Schema};
use crate::error::{Problem, Result};
use crate::postgres::{Connection, Decoder, RowIds, Run, Settings, enclosed, identifier, literal, selected};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// A place has its partition's number above its `ctid`.
const CTID_BITS: u32 = 48;
/// From this many rows on, several connections share the work.
const SHARED_ROWS: u64 = 10_000;
const MOST_CONNECTIONS: usize = 4;
/// The most places in one query that selects rows, and in one that reads them.
const SELECTED_AT_ONCE: u64 = 500_000;
const READ_AT_ONCE: u64 = 32_768;

pub(in crate::copy) struct Reader {
    connection: Connection,
    /// More connections to the same snapshot, opened when they are first of use.
    helpers: OnceLock<Vec<Connection>>,
    threads: usize,
    snapshot: String,
    identity: String,
    catalog: Catalog,
}

/// Some rows of one partition: its number, their first place, and how many they are.
type Piece = (usize, u64, usize);

impl Reader {
    pub(in crate::copy) fn open(url: &str, threads: usize) -> Result<Self> {
        let connection = Connection::open(&Settings::of(url)?)?;
        let snapshot = connection.value(&format!("{BEGIN}; {WORKING_MEMORY}; SELECT pg_export_snapshot()"))?;
        let (identity, catalog) = (identity(&connection)?, Catalog::read(&connection)?);
        Ok(Self {
            connection,
            helpers: OnceLock::new(),
            threads,
            snapshot: snapshot.unwrap_or_default(),
            identity,
            catalog,
        })
    }

    /// A server that has no connection to spare is read by the one.
    fn helpers(&self) -> &[Connection] {
        let open = |_| {
            let helper = Connection::open(&self.connection.settings).ok()?;
            let begin = format!("{BEGIN}; SET TRANSACTION SNAPSHOT {}; {WORKING_MEMORY}", literal(&self.snapshot));
            helper.execute(&begin).ok().map(|()| helper)
        };
        self.helpers.get_or_init(|| (1..self.threads.min(MOST_CONNECTIONS)).map_while(open).collect())
    }

    /// The places in `table` that a query returns.
    fn places(&self, connection: &Connection, table: usize, query: &str, given: &[u64]) -> Result<RowSet> {
        let leaves = self.catalog.tables[table].leaves.iter();
        let numbers: HashMap<u32, u64> = leaves.map(|(oid, _)| *oid).zip(0..).collect();
        let mut found = RowSet::default();
        connection.row_ids(query, RowIds(given), |ctid, oid| {
            let leaf = if numbers.len() > 1 { numbers.get(&oid).copied() } else { Some(0) };
            leaf.into_iter().for_each(|leaf| found.insert(leaf << CTID_BITS | ctid));
        })?;
        Ok(found)
    }

    /// The connections that work on this many rows, and the most rows that one query is given.
    fn share(&self, count: u64) -> (Vec<&Connection>, u64) {
        let helpers = if count < SHARED_ROWS { &[] } else { self.helpers() };
        let connections: Vec<_> = [&self.connection].into_iter().chain(helpers).collect();
        let each = count.div_ceil(connections.len() as u64).min(SELECTED_AT_ONCE);
        (connections, each)
    }

    /// Runs a query for each piece of some rows of `from`, side by side, and gathers the places in `to` that they
    /// return. `query` is given the relation that holds the piece, and `discouraged` is a setting to turn off for it.
    fn gather(
        &self,
        (from, to): (usize, usize),
        rows: &RowSet,
        discouraged: Option<&str>,
        query: impl Fn(&str) -> String + Sync,
    ) -> Result<RowSet> {
        let (table, count) = (&self.catalog.tables[from], rows.len());
        if count == 0 {
            return self.places(&self.connection, to, &format!("{} LIMIT 0", query(&table.rows())), &[]);
        }
        let (connections, each) = self.share(count);
        let pieces = pieces(rows, each);
        let share = |(number, connection): (usize, &&Connection)| -> Result<RowSet> {
            let one = |(leaf, first, count): &Piece| {
                let given: Vec<_> = rows.from(*first).take(*count).collect();
                self.places(connection, to, &query(&format!("ONLY {}", table.leaves[*leaf].1)), &given)
            };
            let set =
                |value| discouraged.map_or(Ok(()), |name| connection.execute(&format!("SET LOCAL {name} TO {value}")));
            set("off")?;
            let found = pieces.iter().skip(number).step_by(connections.len()).map(one).collect::<Result<_>>()?;
            set("DEFAULT").map(|()| found)
        };
        Ok(connections.par_iter().enumerate().map(share).collect::<Result<Vec<_>>>()?.into_iter().collect())
    }

    /// The condition that a row of the table is among a query's.
    fn among(&self, table: usize, query: &str) -> Result<String> {
        let (own, query) = (&self.catalog.schema.tables[table], enclosed(query));
        let returned = self.connection.describe(&format!("SELECT * FROM {query} query"))?;
        let names: Vec<_> = returned.iter().map(|(name, ..)| name.as_str()).collect();
        let shared = own.shared_with(&names).map_err(Problem::refused)?;
        let ours =
            shared.iter().map(|(column, _)| identifier(&own.columns[*column].name)).collect::<Vec<_>>().join(", ");
        let theirs =
            shared.iter().map(|(_, at)| format!("query.{}", identifier(names[*at]))).collect::<Vec<_>>().join(", ");
        let is_key = own.keys.iter().any(|key| key.iter().eq(shared.iter().map(|(column, _)| column)))
            && shared.iter().all(|(column, _)| !own.columns[*column].is_nullable);
        Ok(match is_key {
            true => format!("({ours}) IN (SELECT {theirs} FROM {query} query)"),
            // As text, null equals null, and every type has an equality.
            false => format!("ROW({ours})::text IN (SELECT ROW({theirs})::text FROM {query} query)"),
        })
    }
}

fn pieces(rows: &RowSet, most: u64) -> Vec<Piece> {
    let mut pieces = Vec::<Piece>::new();
    for place in rows.iter() {
        match pieces.last_mut() {
            Some((leaf, _, count)) if *leaf as u64 == place >> CTID_BITS && (*count as u64) < most => *count += 1,
            _ => pieces.push(((place >> CTID_BITS) as usize, place, 1)),
        }
    }
    pieces
}

impl Source for Reader {
    fn name(&self) -> String {
        self.connection.settings.name.clone()
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn schema(&self) -> &Arc<Schema> {
        &self.catalog.schema
    }

    fn filter(&self, table: usize, condition: Option<&str>, among: Option<&RowSet>) -> Result<RowSet> {
        let (stored, condition) = (&self.catalog.tables[table], condition.map_or("true".into(), enclosed));
        let (alias, place) = (stored.alias(), stored.place(&stored.alias()));
        match among {
            None => self.places(
                &self.connection,
                table,
                &format!("SELECT {place} FROM {} {alias} WHERE {condition}", stored.rows()),
                &[],
            ),
            Some(rows) => self.gather((table, table), rows, None, |relation| {
                format!("SELECT {place} FROM {relation} {alias} WHERE {AT_PLACES} AND {condition}")
            }),
        }
    }

    fn check_query(&self, table: usize, query: &str) -> Result<()> {
        self.filter(table, Some(&self.among(table, query)?), Some(&RowSet::default())).map(drop)
    }

    fn query(&self, table: usize, query: &str) -> Result<RowSet> {
        self.filter(table, Some(&self.among(table, query)?), None)
    }

    fn join(&self, link: &Link, direction: Direction, rows: &RowSet) -> Result<RowSet> {
        let join = Join::plan(&self.connection, &self.catalog, (link, direction), self.share(rows.len()).1)?;
        self.gather(link.ends(direction), rows, join.discouraged(), |relation| join.query(relation))
    }

    fn read(
        &self,
        table: usize,
        columns: Columns<'_>,
        rows: &RowSet,
        take: &mut dyn FnMut(Run) -> Result<()>,
    ) -> Result<()> {
        let (stored, described) = (&self.catalog.tables[table], &self.catalog.schema.tables[table].columns);
        let passed = columns.passed.iter().map(|column| &stored.columns[*column]);
        let passed = passed.map(|column| column.quoted() + if column.is_portable { "" } else { "::text" });
        let decoded = columns.decoded.iter().map(|at| selected(&stored.columns[*at].quoted(), &described[*at].kind));
        let base_keys = columns.base_keys.iter().flat_map(|link| link.pairs.iter().map(move |pair| (*link, pair.0)));
        let base_column = |(link, column): (&Link, usize)| &self.catalog.schema.tables[link.base].columns[column];
        let spelled = base_keys.clone().map(|(link, column)| {
            let base = &self.catalog.tables[link.base];
            let equal = |pair: &(usize, usize)| {
                format!("base.{} = own.{}", base.columns[pair.0].quoted(), stored.columns[pair.1].quoted())
            };
            let value = selected(&format!("base.{}", base.columns[column].quoted()), &base_column((link, column)).kind);
            format!(
                "(SELECT {value} FROM {} base WHERE {} LIMIT 1)",
                base.rows(),
                Vec::from_iter(link.pairs.iter().map(equal)).join(" AND ")
            )
        });
        let list = passed.chain(decoded).chain(spelled).collect::<Vec<_>>().join(", ");
        let fields = columns.decoded.iter().map(|at| &described[*at]).chain(base_keys.map(base_column));
        // Rows that only pass through are never matched with their places.
        let order = if columns.decoded.is_empty() { "" } else { " ORDER BY ctid" };
        let mut decoder = Decoder::new(columns.passed.len(), fields.map(Column::field));
        for (leaf, first, count) in pieces(rows, READ_AT_ONCE) {
            let filter = AT_PLACES.replace("$1", &RowIds(&Vec::from_iter(rows.from(first).take(count))).literal());
            let (query, mut read) =
                (format!("SELECT {list} FROM ONLY {} own WHERE {filter}{order}", stored.leaves[leaf].1), 0);
            self.connection.copy_out(&query, &mut decoder, &mut |run| {
                read += run.len;
                take(run)
            })?;
            if read != count {
                return Err(Problem::new(format!("{} was rewritten while it was read", stored.quoted())).refused());
            }
        }
        Ok(())
    }

    fn equals(&self, column: &str, value: &str) -> String {
        format!("{} = {}", identifier(column), literal(value))
    }

    fn definitions(&self, tables: &[usize]) -> Result<Option<Definitions>> {
        Definitions::of_database(&self.connection, &self.catalog, tables).map(Some)
    }

    fn snapshot(&self) -> Option<&str> {
        Some(&self.snapshot)
    }
}
