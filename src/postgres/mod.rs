//! A blocking PostgreSQL client, and its binary COPY format as Arrow.

mod connection;
mod decode;
mod encode;
mod rehearsal;
mod settings;
mod tls;

pub(crate) use connection::{Connection, RowIds};
pub(crate) use decode::{Decoder, Run, arrow_type, selected};
pub(crate) use encode::{encode, wire_type};
pub(crate) use rehearsal::{Rehearsal, Session};
pub(crate) use settings::{Settings, is_url};

/// PostgreSQL counts from 2000, and Arrow from 1970.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROSECONDS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

/// A name, quoted for SQL.
pub(crate) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Text, quoted for SQL, whatever `standard_conforming_strings` says.
pub(crate) fn literal(text: &str) -> String {
    postgres_protocol::escape::escape_literal(text)
}

/// A user's condition or query in parentheses. It may end in a semicolon or a comment.
pub(crate) fn enclosed(sql: &str) -> String {
    format!("({}\n)", sql.trim_end().trim_end_matches(';'))
}
