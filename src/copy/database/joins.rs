//! The query for the rows that some given rows meet.
//!
//! The planner is not shown the given places: it would weigh each one, and then scan a whole table to find them. So it
//! takes them for a few, and where that misleads it, the plan is chosen here.

use super::catalog::{Catalog, StoredTable};
use crate::copy::schema::{Direction, Link};
use crate::error::Result;
use crate::postgres::{Connection, enclosed, identifier, literal};

/// The condition that a row is at one of the places in `$1`.
pub(super) const AT_PLACES: &str = "ctid = ANY ((SELECT $1)::tid[])";
/// With fewer rows, choosing a plan takes longer than it saves.
const MANY_ROWS: u64 = 2_000;
/// Scanning a page takes less time than looking this many rows up in an index.
const ROWS_A_PAGE: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    /// Nothing is given. A plain join shows a name that either row could have, which a subquery takes as its own.
    Checked,
    /// The planner takes an index or hashes, and either will do.
    Planned,
    /// The planner is told how many rows are given. Otherwise it would scan a small partition, or the given rows,
    /// once for each row.
    Counted,
    /// The far table is small beside the given rows, and is scanned.
    Hashed,
    /// All the keys go to an index at once, so each page of the table is read once.
    Indexed,
    /// All rows are given, and each comes back beside those that it meets.
    Paired,
}

pub(super) struct Join<'a> {
    catalog: &'a Catalog,
    link: &'a Link,
    direction: Direction,
    method: Method,
}

impl<'a> Join<'a> {
    /// `given` is about how many rows each query will be given.
    pub(super) fn plan(
        connection: &Connection,
        catalog: &'a Catalog,
        (link, direction): (&'a Link, Direction),
        given: u64,
    ) -> Result<Self> {
        let mut join = Self { catalog, link, direction, method: Method::Planned };
        let (_, far) = join.tables();
        join.method = match given {
            0 => Method::Checked,
            _ if far.leaves.len() != 1 || link.on.is_some() || !link.holds_for_all() => Method::Counted,
            _ if given < MANY_ROWS || !link.lookups.is_empty() => Method::Planned,
            _ if pages(connection, far)? * ROWS_A_PAGE <= given => Method::Hashed,
            _ if join.has_index(connection)? => Method::Indexed,
            _ => Method::Planned,
        };
        Ok(join)
    }

    /// The query for the `ctid` and the `tableoid` of both rows of every pair.
    pub(super) fn pairs(catalog: &'a Catalog, link: &'a Link, direction: Direction) -> String {
        let join = Self { catalog, link, direction, method: Method::Paired };
        join.query(&join.tables().0.rows())
    }

    /// The table of the given rows, and the one that is searched.
    fn tables(&self) -> (&'a StoredTable, &'a StoredTable) {
        self.direction.orient((&self.catalog.tables[self.link.base], &self.catalog.tables[self.link.referenced]))
    }

    /// Whether it is by one column, whose values a B-tree of the far table is sure to take.
    fn has_index(&self, connection: &Connection) -> Result<bool> {
        let ([pair], (near, far)) = (&self.link.pairs[..], self.tables()) else { return Ok(false) };
        let (ours, theirs) = self.direction.orient(*pair);
        let (ours, theirs) = (&near.columns[ours], &far.columns[theirs]);
        let is_integer = |name: &str| matches!(name, "smallint" | "integer" | "bigint");
        let is_alike = ours.base == theirs.base || is_integer(&ours.base) && is_integer(&theirs.base);
        Ok(is_alike
            && ours.is_portable
            && !ours.base.ends_with("[]")
            && connection.has_rows(&format!(
                "SELECT FROM pg_index i \
                JOIN pg_opclass c ON c.oid = i.indclass[0] AND c.opcdefault \
                JOIN pg_am m ON m.oid = c.opcmethod AND m.amname = 'btree' \
                JOIN pg_attribute far ON (far.attrelid, far.attnum) = (i.indrelid, i.indkey[0]) AND far.attname = {} \
                JOIN pg_attribute near ON near.attrelid = {} AND near.attname = {} \
                WHERE i.indrelid = {} AND i.indisvalid AND NOT i.indcheckxmin AND i.indpred IS NULL \
                    AND i.indcollation[0] = far.attcollation AND i.indcollation[0] = near.attcollation",
                literal(&theirs.name),
                near.oid,
                literal(&ours.name),
                far.leaves[0].0
            ))?)
    }

    /// The planner's setting that must be off meanwhile.
    pub(super) fn discouraged(&self) -> Option<&'static str> {
        match self.method {
            Method::Hashed => Some("enable_nestloop"),
            Method::Indexed => Some("enable_seqscan"),
            _ => None,
        }
    }

    /// The query for given rows that are in `relation`.
    pub(super) fn query(&self, relation: &str) -> String {
        let Self { catalog, link, direction, method } = *self;
        let [base, referenced] = [link.base, link.referenced].map(|table| &catalog.tables[table]);
        let aliases = link.aliases(&catalog.schema);
        let aliases = (identifier(aliases.0), identifier(aliases.1));
        let terms = link.pairs.iter().map(|(from, to)| {
            let from =
                link.lookup(*from).map_or_else(|| base.columns[*from].quoted(), |_| format!("\"lookup {from}\""));
            direction.orient((
                format!("{}.{from}", aliases.0),
                format!("{}.{}", aliases.1, referenced.columns[*to].quoted()),
            ))
        });
        let equal = terms.clone().map(|(ours, theirs)| format!("{ours} = {theirs}"));
        let within = [(&aliases.0, &link.partitions.0), (&aliases.1, &link.partitions.1)].into_iter();
        let within = within.filter(|(_, leaves)| !leaves.is_empty()).map(|(alias, leaves)| {
            format!("{alias}.tableoid IN ({})", Vec::from_iter(leaves.iter().map(u32::to_string)).join(", "))
        });
        let condition = equal.chain(within).chain(link.on.as_deref().map(enclosed)).collect::<Vec<_>>().join(" AND ");

        let lookups = link.lookups.iter().map(|(at, sql)| format!(", {} AS \"lookup {at}\"", enclosed(sql)));
        let ((near, far), (ours, theirs)) = (self.tables(), direction.orient((&aliases.0, &aliases.1)));
        let lookups = direction.orient((String::from_iter(lookups), String::new()));
        let given = format!("SELECT ctid, tableoid, *{} FROM {relation} {}", lookups.0, near.alias());
        let given = match method {
            Method::Counted => {
                format!("unnest($1) given_place, LATERAL ({given} WHERE ctid = given_place OFFSET 0) {ours}")
            }
            Method::Paired => format!("({given}) {ours}"),
            _ => format!("({given} WHERE {AT_PLACES}) {ours}"),
        };
        let all = format!("SELECT ctid, tableoid, *{} FROM {} {}", lookups.1, far.rows(), far.alias());
        let select = format!("SELECT {} FROM ({all}) {theirs}", far.place(theirs));
        match (method, terms.clone().next()) {
            (Method::Paired, _) => format!(
                "SELECT {ours}.ctid, {ours}.tableoid, {theirs}.ctid, {theirs}.tableoid FROM {given}, ({all}) {theirs} \
                WHERE {condition}"
            ),
            (Method::Checked, _) => format!("{select}, {given} WHERE {condition}"),
            (Method::Indexed, Some((ours, theirs))) => {
                format!("{select} WHERE {theirs} = ANY (ARRAY(SELECT DISTINCT {ours} FROM {given} ORDER BY 1))")
            }
            _ => format!("{select} WHERE EXISTS (SELECT FROM {given} WHERE {condition})"),
        }
    }
}

fn pages(connection: &Connection, table: &StoredTable) -> Result<u64> {
    let oid = table.leaves[0].0;
    connection.json(&format!("SELECT coalesce(pg_relation_size({oid}::oid), 0) / current_setting('block_size')::int"))
}
