//! `cluster scheduler` and `cluster executor`.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use clap::Subcommand;
use serde_json::json;

use super::arguments::{Global, size};
use super::terminal::{counted, plain, show_problems};
use super::{Ending, print};
use crate::cluster::{Address, Event, ExecutorSettings, OnEvent, run_executor, run_scheduler};
use crate::engine::STACK_BYTES;
use crate::{Problem, Resources, Result};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(Subcommand)]
pub(super) enum Command {
    /// Hand out the tasks of runs that are given `--master df://HOST:PORT`
    #[command(
        after_help = "Examples:\n  sluicebox cluster scheduler\n  sluicebox cluster scheduler --bind 10.0.0.5 --port 50050"
    )]
    Scheduler {
        /// The port to listen on; 0 picks a free one
        #[arg(long, value_name = "N", default_value_t = 50050)]
        port: u16,
        /// The address to listen on
        #[arg(long, value_name = "ADDRESS", default_value_t = LOOPBACK)]
        bind: IpAddr,
    },
    /// Run a scheduler's tasks, with the credentials and mask key of this environment
    #[command(after_help = "Examples:\n  sluicebox cluster executor --scheduler df://127.0.0.1:50050\n  \
                            sluicebox cluster executor --scheduler df://10.0.0.5:50050 --bind 10.0.0.6 --memory 48G")]
    Executor {
        /// The scheduler to work for
        #[arg(long, value_name = "df://HOST:PORT")]
        scheduler: Address,
        /// How many tasks to run at once [default: one for each core]
        #[arg(long, visible_alias = "executor-cores", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
        cores: Option<u16>,
        /// The memory to stay within, such as 512M or 2G [default: half of the machine's]
        #[arg(long, visible_alias = "executor-memory", value_name = "SIZE", value_parser = size)]
        memory: Option<usize>,
        /// The address to listen on
        #[arg(long, value_name = "ADDRESS", default_value_t = LOOPBACK)]
        bind: IpAddr,
        /// Listen on this port and the next [default: two free ones]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..65535))]
        port: Option<u16>,
        /// Where to keep shuffled rows and spills [default: the temporary folder]
        #[arg(long, value_name = "DIR")]
        scratch: Option<PathBuf>,
    },
}

pub(super) fn cluster(global: &Global, command: Command) -> Result<Ending> {
    let (Command::Scheduler { bind, .. } | Command::Executor { bind, .. }) = command;
    if !bind.is_loopback() {
        let problem = Problem::new(format!("whoever can reach this process on {bind} can read and write as it does"));
        show_problems(
            "warning",
            &[problem.hint("admit only the cluster's own machines, as docs/cluster.md describes")],
        );
    }
    let is_json = global.json;
    let on_event: OnEvent = Arc::new(move |event| tell(&event, is_json));
    match command {
        Command::Scheduler { port, bind } => run_scheduler(SocketAddr::new(bind, port), on_event)?,
        Command::Executor { scheduler, cores, memory, bind, port, scratch } => {
            // Ballista starts the threads that run queries, and only this gives them the stack that deep rules need.
            // SAFETY: the command line has started no thread yet, so nothing can be reading the environment.
            unsafe { std::env::set_var("RUST_MIN_STACK", STACK_BYTES.to_string()) };
            let default = Resources::default();
            let resources = Resources {
                threads: cores.map_or(default.threads, usize::from),
                memory: memory.unwrap_or(default.memory),
            };
            let scratch = scratch.unwrap_or_else(std::env::temp_dir);
            run_executor(ExecutorSettings { scheduler, bind, port, resources, scratch }, on_event)?;
        }
    }
    Ok(Ending::Done)
}

/// One line for each event. That a process is ready is its result, and the rest is its log.
fn tell(event: &Event, is_json: bool) {
    let (text, object) = match event {
        Event::Listening(address) => (
            format!("The scheduler is at df://{address}"),
            json!({"event": "listening", "address": format!("df://{address}")}),
        ),
        Event::Joined { executor, host, cores } => (
            format!("Executor {executor} on {host} has joined, with {}", counted(*cores as u64, "core")),
            json!({"event": "joined", "executor": executor, "host": host, "cores": cores}),
        ),
        Event::Refused(caller) => {
            (format!("Refused `{caller}`, which is not this version"), json!({"event": "refused", "caller": caller}))
        }
        Event::Task { work, took, error } => (
            format!(
                "{work} took {took:.2?}{}",
                error.as_ref().map_or(String::new(), |error| format!(", and failed: {error}"))
            ),
            json!({"event": "task", "work": work, "seconds": took.as_secs_f64(), "error": error}),
        ),
    };
    let line = format!("{}\n", if is_json { object.to_string() } else { plain(&text) });
    match event {
        Event::Listening(_) | Event::Joined { .. } => drop(print(&line)),
        Event::Refused(_) | Event::Task { .. } => drop(std::io::stderr().write_all(line.as_bytes())),
    }
}
