//! A query's rows as a delivery: they are written to a temporary Parquet file, which loads like any other.
//!
//! A cursor remembers more than its greatest value. Rows may yet arrive that have that very value, or none, so the
//! rows on that *edge* are read again, and known by their digests.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use tempfile::NamedTempFile;

use super::arrivals::Arrival;
use super::{History, Pending, Selection};
use crate::error::{Error, Problem, Result};
use crate::input::{Found, Wanted};
use crate::lake::parquet::{ParquetWriter, WriterOptions};
use crate::lake::{BatchRecord, DeliveryRecord};
use crate::model::{Extract, Fill};
use crate::postgres::{Decoder, Rehearsal, Session, arrow_type, enclosed, literal, selected};
use crate::storage::Store;

const EDGES: &str = "_store/cursors";

/// What a step finds in its database now.
pub(crate) struct Extracted {
    pub selection: Selection,
    /// Holds the rows until they are loaded.
    _file: NamedTempFile,
}

/// One extract of one step.
pub(crate) struct Extraction<'a> {
    pub extract: &'a Extract,
    pub mode: Fill,
    pub wanted: &'a Wanted,
    pub history: &'a History<'a>,
    pub store: &'a Store,
    pub reload: bool,
}

/// How far a cursor has come.
#[derive(Default)]
struct Cursor {
    /// As the database spells it.
    value: Option<String>,
    /// The digests of the rows that have this value or none.
    edge: Vec<i64>,
}

impl Extraction<'_> {
    pub(crate) fn run(&self, rehearsal: Option<&Rehearsal>) -> Result<Extracted> {
        let batches = self.history.batches().collect::<Result<Vec<&BatchRecord>>>()?;
        let deliveries = || batches.iter().flat_map(|batch| &batch.deliveries);
        let mut standing = deliveries().filter(|delivery| delivery.rolled_back.is_none()).peekable();
        let last = standing.peek().copied();

        let connection = Session::open(&self.extract.database, rehearsal)?;
        let from = last.filter(|last| !self.reload && last.path == connection.settings.name);
        let from = from.map(|last| self.cursor_of(last)).transpose()?.flatten();
        let Written { found, file, rows, cursor } = write(self.extract, &connection, from.unwrap_or_default())?;
        let mut arrival = Arrival::extracted(found, self.wanted)?;
        arrival.position = self
            .extract
            .cursor
            .as_ref()
            .map(|name| format!("{name} = {}", cursor.value.as_deref().unwrap_or_default()));

        let is_same = |old: &&DeliveryRecord| old.fingerprint == arrival.fingerprint && !self.reload;
        let kept_out =
            deliveries().take_while(|old| old.rolled_back.is_some()).find(is_same).and_then(|old| old.rolled_back);
        let is_known = match self.extract.cursor {
            Some(_) => rows == 0 && last.is_some() && !self.reload,
            None => last.as_ref().is_some_and(is_same),
        };
        let note = kept_out.map(|mark| super::select::stays_out("this extract", mark.by));
        if is_known || note.is_some() {
            return Ok(Extracted {
                selection: Selection { notes: Vec::from_iter(note), ..Selection::default() },
                _file: file,
            });
        }
        if let Some(position) = arrival.position.as_ref().filter(|_| !self.store.is_rehearsal()) {
            let digests = cursor.edge.iter().flat_map(|digest| digest.to_le_bytes());
            let key = edge_key(&arrival.fingerprint, position);
            self.store.delete(&key)?;
            self.store.create(&key, digests.collect())?;
        }
        let mut replaces: Vec<_> =
            standing.map(|old| old.id).filter(|_| self.reload && self.mode != Fill::Replace).collect();
        // Without a cursor each extract is whole, and only the last is loaded again.
        replaces.truncate(if self.extract.cursor.is_some() { usize::MAX } else { 1 });
        let pending = vec![Pending { arrival, extends: None, replaces, precedes: None }];
        Ok(Extracted { selection: Selection { pending, ..Selection::default() }, _file: file })
    }

    /// Where a delivery left the cursor, unless it had none or another.
    fn cursor_of(&self, delivery: &DeliveryRecord) -> Result<Option<Cursor>> {
        let own = self.extract.cursor.as_ref().zip(delivery.position.as_ref());
        let Some((value, position)) = own.and_then(|(name, at)| Some((at.strip_prefix(&format!("{name} = "))?, at)))
        else {
            return Ok(None);
        };
        let edge = self.store.get(&edge_key(&delivery.fingerprint, position))?.unwrap_or_default();
        let edge = edge.as_chunks().0.iter().map(|digest| i64::from_le_bytes(*digest)).collect();
        Ok(Some(Cursor { value: Some(value.to_owned()).filter(|value| !value.is_empty()), edge }))
    }
}

/// A query's rows, in a file that goes when this does.
pub(crate) struct Written {
    pub found: Found,
    file: NamedTempFile,
    rows: u64,
    /// Where they leave the cursor.
    cursor: Cursor,
}

/// Every row of a query.
pub(crate) fn extract_all(extract: &Extract) -> Result<Written> {
    write(extract, &Session::open(&extract.database, None)?, Cursor::default())
}

/// Writes the rows that come after a cursor.
fn write(extract: &Extract, connection: &Session, from: Cursor) -> Result<Written> {
    let file = NamedTempFile::new().map_err(|error| Error::io("make a temporary file", error))?;
    connection.begin_reading()?;
    let query = enclosed(&extract.query);
    let columns = connection.describe(&format!("SELECT * FROM {query} query"))?;
    // As text, a number or a time that no attribute can hold is quarantined like any other bad value.
    let fields = columns.iter().map(|(name, oid, modifier)| match arrow_type(*oid, *modifier) {
        DataType::Decimal128(..) | DataType::BinaryView | DataType::Date32 | DataType::Timestamp(..) => {
            Field::new(name, DataType::Utf8View, true)
        }
        kind => Field::new(name, kind, true),
    });
    let (schema, names) = (
        Arc::new(Schema::new(fields.collect::<Vec<_>>())),
        Vec::from_iter((0..columns.len()).map(|at| format!("c{at}"))),
    );
    let mut list: Vec<_> =
        names.iter().zip(schema.fields()).map(|(name, field)| selected(name, field.data_type())).collect();
    let (mut rows, mut next) = (format!("{query} query ({})", names.join(", ")), Cursor::default());
    if let Some(name) = &extract.cursor {
        let cursor =
            columns.iter().position(|(own, ..)| own.eq_ignore_ascii_case(name)).map(|at| &names[at]).ok_or_else(
                || {
                    let problem = Problem::new(format!("the query has no column `{name}` for its cursor"));
                    problem.suggest(name, columns.iter().map(|(name, ..)| name)).invalid()
                },
            )?;
        let since = from.value.as_ref().map_or("true".into(), |value| format!("{cursor} >= {}", literal(value)));
        // An infinite value would hold the cursor for ever, so it counts as none.
        let is_void = format!("({cursor} IS NULL OR {cursor}::text IN ('infinity', 'Infinity', 'NaN'))");
        let greatest = format!(
            "SELECT {cursor}::text FROM {rows} WHERE {cursor} IS NOT NULL AND NOT {is_void} AND {since} ORDER BY query.{cursor} DESC LIMIT 1"
        );
        next.value = connection.value(&greatest)?.or(from.value.clone());
        rows += &format!(" WHERE {since} OR {cursor} IS NULL");
        list.extend([&from.value, &next.value].map(|value| {
            let value = value.as_deref().map_or("NULL".into(), literal);
            format!("CASE WHEN {is_void} OR {cursor} = {value} THEN hashtextextended(query::text, 0) END")
        }));
    }

    let mut known = HashMap::<i64, u32>::new();
    from.edge.iter().for_each(|digest| *known.entry(*digest).or_default() += 1);
    let digests = (columns.len()..list.len()).map(|_| Field::new("digest", DataType::Int64, true));
    let mut decoder = Decoder::new(0, schema.fields().iter().map(|field| Field::clone(field)).chain(digests));
    let mut writer = ParquetWriter::new(file.as_file(), schema, WriterOptions::default())?;
    connection.copy_out(&format!("SELECT {} FROM {rows}", list.join(", ")), &mut decoder, &mut |run| {
        let (values, [old, new]) = run.columns.split_at(columns.len()) else {
            return Ok(writer.write(&run.columns, None)?);
        };
        next.edge.extend(new.as_primitive::<Int64Type>().iter().flatten());
        let mut is_new = |digest: Option<i64>| {
            let unmet = digest.and_then(|digest| known.get_mut(&digest)).filter(|unmet| **unmet > 0);
            unmet.map(|unmet| *unmet -= 1).is_none()
        };
        let rows = (0..).zip(old.as_primitive::<Int64Type>()).filter(|(_, digest)| is_new(*digest));
        Ok(writer.write(values, Some(&Vec::from_iter(rows.map(|(row, _)| row))))?)
    })?;
    let written = writer.rows();
    writer.finish()?;
    let name = connection.settings.name.clone();
    let found = Found { name: name.clone(), path: name, ..Found::file(file.path())? };
    Ok(Written { found, file, rows: written, cursor: next })
}

fn edge_key(fingerprint: &str, position: &str) -> String {
    format!("{EDGES}/{fingerprint}-{:016x}", twox_hash::XxHash3_64::oneshot(position.as_bytes()))
}
