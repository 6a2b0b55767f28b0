//! One connection, behind blocking calls that a signal can stop.

use std::pin::pin;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use futures::{SinkExt, TryStreamExt};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Decoder, Run, Settings, tls};
use crate::error::{Error, Problem, Result};
use crate::interrupt;

/// Values have one exact text on every server, hidden rows are an error, and no query waits for a compiler.
const SESSION: &str = "SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3; \
    SET bytea_output = hex; SET row_security = off; SET jit = off; SET idle_in_transaction_session_timeout = 0";
const OLDEST_SERVER: u32 = 120_000;
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";
const SIGNAL_PATIENCE: Duration = Duration::from_millis(100);

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The calling thread drives the socket itself, so no row crosses between threads.
pub(crate) struct Connection {
    client: Client,
    tls: MakeRustlsConnect,
    runtime: Runtime,
    pub settings: Settings,
}

/// A query's column: its name, type and type modifier.
pub(crate) type Described = (String, u32, i32);

impl Connection {
    pub(crate) fn open(settings: &Settings) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::io("start a connection", error))?;
        let (attempts, tls, mut reasons) = (settings.attempts()?, tls::connector(settings)?, Vec::new());
        for config in attempts {
            match runtime.block_on(until_signal(config.connect(tls.clone()))).ok_or_else(interrupt::error)? {
                Ok((client, socket)) => {
                    runtime.spawn(socket);
                    return Self { client, tls, runtime, settings: settings.clone() }.set_up();
                }
                Err(error) => {
                    // Only a refusal by `pg_hba.conf` or a failed handshake can go otherwise with another `sslmode`.
                    let may_differ = error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
                        || error.to_string().contains("TLS");
                    reasons.push(reason(&error));
                    if !may_differ {
                        break;
                    }
                }
            }
        }
        reasons.dedup();
        Err(Error::io(format!("connect to {}", settings.name), reasons.join("; ")))
    }

    fn set_up(self) -> Result<Self> {
        let version = self.value(&format!("{SESSION}; SHOW server_version_num"))?;
        if version.and_then(|version| version.parse::<u32>().ok()).is_some_and(|version| version < OLDEST_SERVER) {
            return Err(Problem::new(format!("{} is older than PostgreSQL 12", self.settings.name)).refused());
        }
        Ok(self)
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        self.wait_for(async { Ok(call.await) })
    }

    /// The outer error is the caller's own, and the inner the server's.
    fn wait_for<T>(&self, call: impl Future<Output = Result<Result<T, tokio_postgres::Error>>>) -> Result<T> {
        self.runtime.block_on(async {
            let Some(outcome) = until_signal(call).await else {
                let cancel = self.client.cancel_token();
                let _ = tokio::time::timeout(SIGNAL_PATIENCE * 10, cancel.cancel_query(self.tls.clone())).await;
                return Err(interrupt::error());
            };
            outcome?.map_err(|error| self.failed(&error))
        })
    }

    /// What the server refuses is a [`Error::Refused`], and anything else a fault of the connection.
    fn failed(&self, error: &tokio_postgres::Error) -> Error {
        match error.as_db_error() {
            Some(refusal) => {
                let problem = Problem::new(reason(error));
                refusal.hint().into_iter().fold(problem, Problem::hint).refused()
            }
            None => Error::io(format!("talk to {}", self.settings.name), reason(error)),
        }
    }

    /// Runs statements of our own.
    pub(crate) fn execute(&self, sql: &str) -> Result<()> {
        self.wait(self.client.batch_execute(sql))
    }

    /// Runs statements, and undoes them if the server refuses. The transaction goes on either way.
    pub(crate) fn attempt(&self, sql: &str) -> Result<Result<(), Problem>> {
        match self.execute(&format!("SAVEPOINT attempt; {sql}; RELEASE attempt")) {
            Err(Error::Refused(problem)) if !interrupt::is_requested() => {
                self.execute("ROLLBACK TO attempt; RELEASE attempt").map(|()| Err(problem))
            }
            other => other.map(Ok),
        }
    }

    /// Commits. A signal does not cut this short, so the outcome is known.
    pub(crate) fn commit(&self) -> Result<()> {
        self.runtime.block_on(self.client.batch_execute("COMMIT")).map_err(|error| self.failed(&error))
    }

    /// The first value of the last row, as text.
    pub(crate) fn value(&self, sql: &str) -> Result<Option<String>> {
        let first = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).map(String::from)),
            _ => None,
        };
        Ok(self.wait(self.client.simple_query(sql))?.iter().rev().find_map(first).flatten())
    }

    pub(crate) fn has_rows(&self, query: &str) -> Result<bool> {
        Ok(self.value(&format!("SELECT EXISTS ({query})"))?.as_deref() == Some("t"))
    }

    /// The rows of a query of the catalog, by their columns' names.
    pub(crate) fn records<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>> {
        self.json(&format!("SELECT coalesce(json_agg(record), '[]') FROM ({query}) record"))
    }

    /// The value of a statement that returns JSON.
    pub(crate) fn json<T: DeserializeOwned>(&self, sql: &str) -> Result<T> {
        serde_json::from_str(&self.value(sql)?.unwrap_or_default())
            .map_err(|error| Error::io(format!("understand {}", self.settings.name), error))
    }

    /// The columns of a query, which is checked and not run. It cannot be more than one statement.
    pub(crate) fn describe(&self, query: &str) -> Result<Vec<Described>> {
        let statement = self.wait(self.client.prepare(query))?;
        let columns = statement.columns().iter();
        Ok(columns.map(|column| (column.name().into(), column.type_().oid(), column.type_modifier())).collect())
    }

    /// The same for two connections only if they are to one database, or to physical copies of it.
    pub(crate) fn identity(&self) -> Result<String> {
        let query = "SELECT system_identifier || '/' || d.oid FROM pg_control_system(), pg_database d \
                     WHERE datname = current_database()";
        Ok(self.value(query)?.unwrap_or_default())
    }

    /// Runs a query that takes row ids as `$1`, and returns up to four row ids or OIDs a row. The rest are 0.
    pub(crate) fn row_ids(&self, query: &str, given: RowIds<'_>, mut found: impl FnMut([u64; 4])) -> Result<()> {
        self.wait(async {
            let mut rows = pin!(self.client.query_typed_raw(query, [(given, Type::TID_ARRAY)]).await?);
            while let Some(row) = rows.try_next().await? {
                let mut ids = [0; 4];
                for (at, id) in ids.iter_mut().enumerate().take(row.len()) {
                    *id = row.try_get::<_, Id>(at)?.0;
                }
                found(ids);
            }
            Ok(())
        })
    }

    /// Sends a query's rows through a decoder, and hands on each run that it completes.
    pub(crate) fn copy_out(
        &self,
        query: &str,
        decoder: &mut Decoder,
        take: &mut dyn FnMut(Run) -> Result<()>,
    ) -> Result<()> {
        let statement = format!("COPY ({query}) TO STDOUT (FORMAT binary)");
        let mut rows = Box::pin(self.wait(self.client.copy_out(statement.as_str()))?);
        let mut header = COPY_HEADER.len();
        // The server sends one message for each row. `take` may block, so it is called between waits.
        while self.wait_for(async {
            while !decoder.is_full() {
                match rows.try_next().await {
                    Ok(Some(row)) => match row.get(std::mem::take(&mut header)..).unwrap_or_default() {
                        COPY_TRAILER => {}
                        row => decoder.push(row)?,
                    },
                    other => return Ok(other.map(|_| false)),
                }
            }
            Ok(Ok(true))
        })? {
            take(decoder.finish()?)?;
        }
        if decoder.is_empty() { Ok(()) } else { take(decoder.finish()?) }
    }

    /// Sends rows in the binary format to `table (columns)`, and returns how many the server took.
    pub(crate) fn copy_in(&self, table: &str, rows: &mut dyn Iterator<Item = Result<Vec<u8>>>) -> Result<u64> {
        let statement = format!("COPY {table} FROM STDIN (FORMAT binary)");
        let mut sink = Box::pin(self.wait(self.client.copy_in::<_, Bytes>(statement.as_str()))?);
        for bytes in [Ok(COPY_HEADER.to_vec())].into_iter().chain(rows).chain([Ok(COPY_TRAILER.to_vec())]) {
            self.wait(sink.send(bytes?.into()))?;
        }
        self.wait(sink.as_mut().finish())
    }
}

async fn until_signal<T>(call: impl Future<Output = T>) -> Option<T> {
    let mut call = pin!(call);
    while !interrupt::is_requested() {
        if let Ok(outcome) = tokio::time::timeout(SIGNAL_PATIENCE, &mut call).await {
            return Some(outcome);
        }
    }
    None
}

/// An error with its details or its causes.
pub(super) fn reason(error: &tokio_postgres::Error) -> String {
    if let Some(refusal) = error.as_db_error() {
        return [refusal.message()].into_iter().chain(refusal.detail()).collect::<Vec<_>>().join(": ");
    }
    let first: &dyn std::error::Error = error;
    std::iter::successors(Some(first), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Places of rows, each with its `ctid` in its low 48 bits: a block above an offset.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowIds<'a>(pub &'a [u64]);

impl RowIds<'_> {
    /// As a literal, for a COPY, which takes no parameters.
    pub(crate) fn literal(self) -> String {
        let (mut text, mut digits) = (String::with_capacity(self.0.len() * 16), itoa::Buffer::new());
        for (index, id) in self.0.iter().enumerate() {
            text.push_str(if index == 0 { "\"(" } else { ",\"(" });
            text.push_str(digits.format((id >> 16) as u32));
            text.push(',');
            text.push_str(digits.format(*id as u16));
            text.push_str(")\"");
        }
        format!("'{{{text}}}'::tid[]")
    }
}

impl ToSql for RowIds<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        // One dimension, no nulls, the element type, the length, and the first index.
        [1, 0, Type::TID.oid(), self.0.len() as u32, 1].into_iter().for_each(|word| out.put_u32(word));
        for id in self.0 {
            out.put_u32(6);
            out.put_slice(&id.to_be_bytes()[2..]);
        }
        Ok(IsNull::No)
    }

    fn accepts(kind: &Type) -> bool {
        *kind == Type::TID_ARRAY
    }

    to_sql_checked!();
}

/// A `ctid` or an OID.
struct Id(u64);

impl FromSql<'_> for Id {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Failure> {
        Ok(Self(raw.iter().fold(0, |id, byte| id << 8 | u64::from(*byte))))
    }

    fn accepts(kind: &Type) -> bool {
        *kind == Type::TID || *kind == Type::OID
    }
}
