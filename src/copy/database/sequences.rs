//! The sequences behind a target's columns: moving them past the copied values, and drawing new keys.

use std::sync::Arc;

use arrow::array::StringViewArray;
use serde::Deserialize;

use super::catalog::StoredTable;
use crate::copy::environment::NewKeys;
use crate::error::{Problem, Result};
use crate::postgres::{Connection, identifier, literal};

/// A column that makes its own values.
#[derive(Deserialize)]
pub(super) struct Generator {
    pub table: u32,
    pub column: String,
    /// What gives the next value.
    expression: String,
    sequence: Option<Sequence>,
}

#[derive(Deserialize)]
struct Sequence {
    name: String,
    step: i64,
    least: i64,
    greatest: i64,
}

/// Those of some tables' columns that are identities, or whose default calls a function.
pub(super) fn generators<'a>(
    connection: &Connection,
    tables: impl Iterator<Item = &'a StoredTable>,
) -> Result<Vec<Generator>> {
    let oids: Vec<_> = tables.map(|table| table.oid.to_string()).collect();
    connection.records(&format!(
        "SELECT a.attrelid::bigint AS table, a.attname AS column, \
            coalesce(pg_get_expr(d.adbin, d.adrelid), format('nextval(%L)', s.seqrelid::regclass)) AS expression, \
            CASE WHEN s.seqrelid IS NOT NULL AND t.typcategory = 'N' THEN json_build_object( \
                'name', s.seqrelid::regclass::text, 'step', seqincrement, 'least', seqmin, 'greatest', seqmax) END AS sequence \
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid \
        LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum \
        LEFT JOIN pg_sequence s ON s.seqrelid = ANY (ARRAY( \
            SELECT refobjid FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid \
            UNION ALL SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'i' \
                AND refclassid = classid AND refobjid = a.attrelid AND refobjsubid = a.attnum)) \
        WHERE a.attrelid = ANY ('{{{}}}'::oid[]) AND a.attgenerated = '' \
            AND (a.attidentity <> '' OR pg_get_expr(d.adbin, d.adrelid) ~ '\\w\\(')",
        oids.join(",")
    ))
}

impl Sequence {
    /// Makes what is done to it part of the transaction. Altering a sequence, even to what it is, gives it new
    /// storage that a rollback discards. Only its owner may; for others a failed run leaves a gap in it.
    fn enlist(&self, connection: &Connection) -> Result<()> {
        connection.attempt(&format!("ALTER SEQUENCE {} INCREMENT BY {}", self.name, self.step)).map(drop)
    }
}

impl Generator {
    /// Moves its sequence past the column's values, and never back. The inner error is the server's refusal.
    pub(super) fn catch_up(&self, connection: &Connection, table: &StoredTable) -> Result<Result<(), Problem>> {
        let Some(sequence @ Sequence { name, step, least, greatest }) = &self.sequence else { return Ok(Ok(())) };
        let (furthest, beyond, column) =
            (if *step > 0 { "max" } else { "min" }, if *step > 0 { ">" } else { "<" }, identifier(&self.column));
        let query = format!(
            "SELECT {furthest}({column})::bigint FROM {} WHERE {column} BETWEEN {least} AND {greatest}",
            table.rows()
        );
        let Some(value) = connection.value(&query)? else { return Ok(Ok(())) };
        let is_behind =
            format!("SELECT FROM {name} WHERE {value} {beyond} last_value OR {value} = last_value AND NOT is_called");
        if let Err(problem) = connection.attempt(&is_behind)? {
            return Ok(Err(problem));
        }
        if !connection.has_rows(&is_behind)? {
            return Ok(Ok(()));
        }
        sequence.enlist(connection)?;
        connection.attempt(&format!("SELECT setval({}, {value})", literal(name)))
    }

    pub(super) fn uses_a_sequence(&self) -> bool {
        self.sequence.is_some()
    }

    pub(super) fn draw(&self, connection: &Connection, table: &StoredTable, count: u64) -> Result<NewKeys> {
        // One that may not be moved may still be ahead. If it is not, the table's key refuses.
        self.catch_up(connection, table).map(drop)?;
        self.sequence.iter().try_for_each(|sequence| sequence.enlist(connection))?;
        let query =
            format!("SELECT coalesce(json_agg(({})::text), '[]') FROM generate_series(1, {count})", self.expression);
        Ok(NewKeys::Drawn(Arc::new(StringViewArray::from(connection.json::<Vec<Option<String>>>(&query)?))))
    }
}
