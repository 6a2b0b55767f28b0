//! The transactions of a dry run. Each stays open to the run's end, so that a step sees what earlier ones would do.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Connection, Settings};
use crate::error::Result;

/// For each database that a dry run has changed, by its identity, the connection that has the changes. The server
/// undoes them when that closes.
#[derive(Default)]
pub(crate) struct Rehearsal(Mutex<HashMap<String, Arc<Connection>>>);

/// One step's way into a database.
pub(crate) struct Session {
    connection: Arc<Connection>,
    /// Whether it is within a [`Rehearsal`]'s transaction, which the step's source and target may share.
    pub is_rehearsed: bool,
}

impl Rehearsal {
    /// Keeps the work of a session's transaction for later steps.
    pub(crate) fn keep(&self, Session { connection, .. }: &Session) -> Result<()> {
        connection.execute("DISCARD TEMPORARY; SAVEPOINT rehearsed")?;
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(connection.identity()?, connection.clone());
        Ok(())
    }
}

impl Session {
    /// Any other connection would miss a rehearsal's changes, or wait for its locks.
    pub(crate) fn open(url: &str, rehearsal: Option<&Rehearsal>) -> Result<Self> {
        let own = Connection::open(&Settings::of(url)?)?;
        let kept = rehearsal.map(|rehearsal| rehearsal.0.lock().unwrap_or_else(PoisonError::into_inner));
        let shared = match kept.filter(|kept| !kept.is_empty()) {
            Some(kept) => kept.get(&own.identity()?).cloned(),
            None => None,
        };
        let session = Self { is_rehearsed: shared.is_some(), connection: shared.unwrap_or_else(|| own.into()) };
        // The step before may have failed.
        if session.is_rehearsed {
            session.execute("ROLLBACK TO rehearsed")?;
        }
        Ok(session)
    }

    /// Begins to read one snapshot, with no right to write.
    pub(crate) fn begin_reading(&self) -> Result<()> {
        self.execute(match self.is_rehearsed {
            true => "SET LOCAL transaction_read_only = on",
            false => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        })
    }

    /// Begins a transaction with these statements, or else goes on with the rehearsal's.
    pub(crate) fn begin_writing(&self, begin: &str) -> Result<()> {
        self.execute(if self.is_rehearsed { "ROLLBACK TO rehearsed" } else { begin })
    }
}

impl From<Connection> for Session {
    fn from(connection: Connection) -> Self {
        Self { connection: connection.into(), is_rehearsed: false }
    }
}

impl Deref for Session {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}
