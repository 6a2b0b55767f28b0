//! A database as a source: one read-only snapshot, in which a row's place is its partition and its `ctid`.
//!
//! Places go to the server as a parameter, and come back as a result. So keys are compared where their types and
//! collations are known, a table needs no key, and nothing is ever written, not even a temporary table.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::catalog::Catalog;
use super::joins::{AT_PLACES, Join};
use super::{Definitions, WORKING_MEMORY};
use crate::copy::Request;
use crate::copy::environment::{Columns, Pair, Source};
use crate::copy::rows::RowSet;
use crate::copy::schema::{Column, Direction, Link, Schema};
use crate::error::{Problem, Result};
use crate::postgres::{Connection, Decoder, RowIds, Run, Session, enclosed, identifier, literal, selected};

/// Without these, a scan of a whole table gives its rows in the order of their places.
const REORDERING: [&str; 3] = ["synchronize_seqscans", "enable_indexonlyscan", "max_parallel_workers_per_gather"];
/// A place has its partition's number above its `ctid`.
const CTID_BITS: u32 = 48;
/// From this many rows on, several connections share the work.
const SHARED_ROWS: u64 = 10_000;
const MOST_CONNECTIONS: usize = 4;
/// The most places in one query that selects rows, and in one that reads them.
const SELECTED_AT_ONCE: u64 = 500_000;
const READ_AT_ONCE: u64 = 32_768;

pub(in crate::copy) struct Reader {
    connection: Session,
    /// More connections to the same snapshot, opened when they are first of use.
    helpers: OnceLock<Vec<Session>>,
    threads: usize,
    snapshot: Option<String>,
    identity: String,
    catalog: Catalog,
    /// How many rows each table has, once they have all been listed.
    counts: Vec<OnceLock<u64>>,
}

/// Some rows of one partition: its number, their first place, and how many they are.
type Piece = (usize, u64, usize);

impl Reader {
    pub(in crate::copy) fn open(url: &str, request: Request<'_>) -> Result<Self> {
        let connection = Session::open(url, request.databases())?;
        connection.begin_reading()?;
        connection.execute(WORKING_MEMORY)?;
        let snapshot = if connection.is_rehearsed { None } else { connection.value("SELECT pg_export_snapshot()")? };
        let (identity, catalog) = (connection.identity()?, Catalog::read(&connection)?);
        let (threads, counts) = (request.engine.resources.threads, vec![OnceLock::new(); catalog.tables.len()]);
        Ok(Self { connection, helpers: OnceLock::new(), threads, snapshot, identity, catalog, counts })
    }

    /// A server that has no connection to spare is read by the one.
    fn helpers(&self) -> &[Session] {
        let open = |_| {
            let adopt = format!("SET TRANSACTION SNAPSHOT {}; {WORKING_MEMORY}", literal(self.snapshot.as_ref()?));
            let helper = Session::from(Connection::open(&self.connection.settings).ok()?);
            helper.begin_reading().and_then(|()| helper.execute(&adopt)).ok().map(|()| helper)
        };
        self.helpers.get_or_init(|| (1..self.threads.min(MOST_CONNECTIONS)).map_while(open).collect())
    }

    /// Makes the place of a table's row from its `ctid` and its `tableoid`.
    fn placer(&self, table: usize) -> impl Fn(u64, u64) -> Option<u64> {
        let leaves = self.catalog.tables[table].leaves.iter();
        let numbers: HashMap<u64, u64> = leaves.map(|(oid, _)| u64::from(*oid)).zip(0..).collect();
        move |ctid, oid| if numbers.len() > 1 { Some(numbers.get(&oid)? << CTID_BITS | ctid) } else { Some(ctid) }
    }

    /// The places in `table` that a query returns.
    fn places(&self, connection: &Connection, table: usize, query: &str, given: &[u64]) -> Result<RowSet> {
        let (place, mut found) = (self.placer(table), RowSet::default());
        connection.row_ids(query, RowIds(given), |[ctid, oid, ..]| {
            place(ctid, oid).into_iter().for_each(|place| found.insert(place));
        })?;
        Ok(found)
    }

    /// The connections that work on this many rows, and the most rows that one query is given.
    fn share(&self, count: u64) -> (Vec<&Session>, u64) {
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
        let share = |(number, connection): (usize, &&Session)| -> Result<RowSet> {
            let one = |(leaf, first, count): &Piece| {
                let given: Vec<_> = rows.from(*first).take(*count).collect();
                self.places(connection, to, &query(&format!("ONLY {}", table.leaves[*leaf].1)), &given)
            };
            let own = pieces.iter().skip(number).step_by(connections.len());
            turned_off(connection, discouraged.as_slice(), || own.map(one).collect())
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

/// Runs something while some of the server's settings are off.
fn turned_off<T>(connection: &Connection, settings: &[&str], run: impl FnOnce() -> Result<T>) -> Result<T> {
    let set = |value| settings.iter().try_for_each(|name| connection.execute(&format!("SET LOCAL {name} TO {value}")));
    let done = set("0").and_then(|()| run())?;
    set("DEFAULT").map(|()| done)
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
        let is_all = condition.is_none();
        let (stored, condition) = (&self.catalog.tables[table], condition.map_or("true".into(), enclosed));
        let (alias, place) = (stored.alias(), stored.place(&stored.alias()));
        match among {
            None => {
                let query = format!("SELECT {place} FROM {} {alias} WHERE {condition}", stored.rows());
                let rows = self.places(&self.connection, table, &query, &[])?;
                if is_all {
                    self.counts[table].get_or_init(|| rows.len());
                }
                Ok(rows)
            }
            Some(rows) if is_all => Ok(rows.clone()),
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

    fn pairs(&self, link: &Link, direction: Direction, most: u64) -> Result<Option<Vec<Pair>>> {
        let ((from, to), mut pairs) = (link.ends(direction), Vec::new());
        let (near, far) = (self.placer(from), self.placer(to));
        let query = format!("{} LIMIT {}", Join::pairs(&self.catalog, link, direction), most + 1);
        self.connection.row_ids(&query, RowIds(&[]), |[ours, our_table, theirs, their_table]| {
            pairs.extend(near(ours, our_table).zip(far(theirs, their_table)));
        })?;
        Ok((pairs.len() as u64 <= most).then_some(pairs))
    }

    fn estimate_rows(&self, table: usize) -> Result<u64> {
        let leaves = Vec::from_iter(self.catalog.tables[table].leaves.iter().map(|(oid, _)| oid.to_string()));
        // Statistics may be missing or stale, so the size counts too.
        self.connection.json(&format!(
            "SELECT coalesce(sum(greatest(reltuples, pg_relation_size(oid) / 100)), 0)::bigint FROM pg_class \
            WHERE oid = ANY ('{{{}}}'::oid[])",
            leaves.join(",")
        ))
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
        let (is_ordered, is_whole) = (!columns.decoded.is_empty(), self.counts[table].get() == Some(&rows.len()));
        let mut decoder = Decoder::new(columns.passed.len(), fields.map(Column::field));
        let mut read_piece = |(leaf, first, count): Piece| {
            let (mut query, mut read) = (format!("SELECT {list} FROM ONLY {} own", stored.leaves[leaf].1), 0);
            if !is_whole {
                let places = RowIds(&Vec::from_iter(rows.from(first).take(count))).literal();
                query += &format!(" WHERE {}", AT_PLACES.replace("$1", &places));
                query += if is_ordered { " ORDER BY ctid" } else { "" };
            }
            self.connection.copy_out(&query, &mut decoder, &mut |run| {
                read += run.len;
                take(run)
            })?;
            match read == count {
                true => Ok(()),
                false => Err(Problem::new(format!("{} was rewritten while it was read", stored.quoted())).refused()),
            }
        };
        let pieces = pieces(rows, if is_whole { u64::MAX } else { READ_AT_ONCE });
        let settings = if is_whole && is_ordered { &REORDERING[..] } else { &[] };
        turned_off(&self.connection, settings, || pieces.into_iter().try_for_each(&mut read_piece))
    }

    fn equals(&self, column: &str, value: &str) -> String {
        format!("{} = {}", identifier(column), literal(value))
    }

    fn definitions(&self, tables: &[usize]) -> Result<Option<Definitions>> {
        Definitions::of_database(&self.connection, &self.catalog, tables).map(Some)
    }

    fn is_database(&self) -> bool {
        true
    }

    fn snapshot(&self) -> Option<&str> {
        self.snapshot.as_deref()
    }

    fn is_rehearsed(&self) -> bool {
        self.connection.is_rehearsed
    }
}
