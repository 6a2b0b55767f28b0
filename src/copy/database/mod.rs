//! PostgreSQL as a source and as a target.

mod catalog;
mod definitions;
mod joins;
mod reader;
mod sequences;
mod statements;
mod triggers;
mod writer;

pub(super) use definitions::Definitions;
pub(super) use reader::Reader;
pub(super) use writer::Writer;

/// Lets joins of many keys stay in memory, where the server's setting is lower.
const WORKING_MEMORY: &str =
    "SELECT set_config('work_mem', '64MB', false) WHERE pg_size_bytes(current_setting('work_mem')) < 64 << 20";
