//! `report` and `serve`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::arguments::{Global, Machine, StepVariables, size};
use super::terminal::plain;
use super::{Ending, print, print_done};
use crate::console::Console;
use crate::{Error, Resources, Result};

#[derive(Args)]
pub(super) struct Report {
    /// The HTML file to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Report on this batch alone
    #[arg(long, value_name = "ID")]
    batch: Option<u64>,
    #[command(flatten)]
    machine: Machine,
}

#[derive(Args)]
pub(super) struct Serve {
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The memory to stay within, such as 512M or 2G [default: half of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<usize>,
    #[command(flatten)]
    variables: StepVariables,
}

pub(super) fn report(global: &Global, arguments: &Report) -> Result<Ending> {
    let (page, file) = (global.open_on(&arguments.machine)?.report(arguments.batch)?, &arguments.output);
    std::fs::write(file, page).map_err(|error| Error::io(format!("write {}", file.display()), error))?;
    if global.json {
        return print_done(&json!({"file": file.to_string_lossy()}), false);
    }
    print(&format!("Wrote {}\n", plain(&file.to_string_lossy()))).map(|()| Ending::Done)
}

pub(super) fn serve(global: &Global, arguments: &Serve) -> Result<Ending> {
    let default = Resources::default();
    let resources = Resources { memory: arguments.memory.unwrap_or(default.memory), ..default };
    // A lake that cannot be read is an error now, and not on each page.
    global.open(resources)?;
    let console = Console::bind(&global.lake, resources, arguments.variables.values(), arguments.port.unwrap_or(0))?;
    print(&if global.json {
        format!("{}\n", json!({"url": console.url(), "port": console.port(), "token": console.token()}))
    } else {
        format!("The console is at {}\nOnly that address lets a browser in. Ctrl-C stops it.\n", console.url())
    })?;
    console.serve().map(|()| Ending::Done)
}
