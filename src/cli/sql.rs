//! `sql`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::arguments::{Global, Machine};
use super::rows::{self, Format};
use super::{Ending, print_done};
use crate::Result;

#[derive(Args)]
pub(super) struct Sql {
    /// Tables are `<area>.<name>`, and `data.` may be left off
    query: String,
    /// [default: by the extension of `--output`, and otherwise table]
    #[arg(long)]
    format: Option<Format>,
    /// Read the lake as it was just after this batch
    #[arg(long, value_name = "BATCH")]
    as_of: Option<u64>,
    /// Write the result to this file
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    machine: Machine,
}

pub(super) fn sql(global: &Global, arguments: &Sql) -> Result<Ending> {
    let output = arguments.output.as_deref();
    let format = Format::choose(arguments.format, output, global)?.unwrap_or(Format::Table);
    let mut sluicebox = global.open_on(&arguments.machine)?;
    let rows = rows::write(sluicebox.query_as_of(&arguments.query, arguments.as_of)?, format, output)?;
    match output.filter(|_| global.json) {
        Some(file) => print_done(&json!({"file": file.to_string_lossy(), "rows": rows}), false),
        None => Ok(Ending::Done),
    }
}
