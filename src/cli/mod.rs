//! The command line: the only code that prints.

mod arguments;
mod cluster;
mod conf;
mod copy;
mod explain;
mod golden;
mod hub_views;
mod init;
mod learned;
mod ledger;
mod life_cycle;
mod model;
mod progress;
mod quarantine;
mod rows;
mod run;
mod serve;
mod signals;
mod sql;
mod stage;
mod summary;
mod terminal;
mod upkeep;

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use clap::Parser;

use crate::{Error, Problem, Resources, Result, Sluicebox};
use arguments::{Arguments, BatchCommand, Command, Global, Machine, Master};

/// How a command ended, short of an error.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Done,
    /// A batch or a check failed, and has been reported.
    Failed,
}

/// Runs the command that the process was started with.
///
/// The status is 0 when it is done, 1 when a batch or check failed, and 2 for a wrong call, model or pipeline.
pub fn main() -> ExitCode {
    let Arguments { global, command } = Arguments::parse();
    if std::env::var_os("SLUICEBOX_BACKTRACE").is_none() {
        // A panic is caught, and reported like any other failure.
        std::panic::set_hook(Box::new(|_| ()));
    }
    let outcome = catch_unwind(AssertUnwindSafe(|| dispatch(&global, command)));
    let status = match outcome.unwrap_or_else(|panic| Err(Error::bug(&*panic))) {
        Ok(Ending::Done) => ExitCode::SUCCESS,
        Ok(Ending::Failed) => ExitCode::FAILURE,
        Err(error) => {
            terminal::show_problems("error", &error.problems());
            if global.json {
                let _ = print_json(&serde_json::json!({"status": "failed", "error": error.to_string()}));
            }
            ExitCode::from(if matches!(error, Error::Invalid(_)) { 2 } else { 1 })
        }
    };
    signals::exit_status().filter(|_| status != ExitCode::SUCCESS).unwrap_or(status)
}

/// Every command and option, for making references and completions.
pub fn command() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

fn dispatch(global: &Global, command: Command) -> Result<Ending> {
    if matches!(
        command,
        Command::Run(_)
            | Command::Load(_)
            | Command::Golden(golden::Command::Learned(learned::Command::Resolve { .. }))
            | Command::Compact(_)
            | Command::Batch(BatchCommand::Rollback(_))
    ) {
        signals::watch()?;
    }
    match command {
        Command::Run(arguments) => run::run(global, arguments),
        Command::Load(arguments) => run::load(global, arguments),
        Command::Explain(arguments) => copy::explain(global, &arguments),
        Command::Sql(arguments) => sql::sql(global, &arguments),
        Command::Init { folder } => init::init(global, &folder),
        Command::Model(command) => model::model(global, command),
        Command::Batch(BatchCommand::Rollback(arguments)) => upkeep::rollback(global, arguments),
        Command::Quarantine(command) => quarantine::quarantine(global, command),
        Command::Golden(command) => golden::golden(global, command),
        Command::Stage(command) => stage::stage(global, command),
        Command::Compact(arguments) => upkeep::compact(global, &arguments),
        Command::Vacuum(arguments) => upkeep::vacuum(global, &arguments),
        Command::Batch(BatchCommand::List(arguments)) => ledger::list(global, &arguments),
        Command::Batch(BatchCommand::Show { id }) => ledger::show(global, id),
        Command::Lineage(arguments) => ledger::lineage(global, &arguments),
        Command::Cluster(command) => cluster::cluster(global, command),
        Command::Completions { shell } => completions(shell),
        Command::Report(arguments) => serve::report(global, &arguments),
        Command::Serve(arguments) => serve::serve(global, &arguments),
        Command::Verify { dry_run } => ledger::verify(global, dry_run),
    }
}

fn completions(shell: clap_complete::Shell) -> Result<Ending> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "sluicebox", &mut script);
    print(&String::from_utf8_lossy(&script)).map(|()| Ending::Done)
}

impl Global {
    fn open(&self, resources: Resources) -> Result<Sluicebox> {
        if self.lake.is_empty() {
            return Err(Problem::new("`--lake` is empty").invalid());
        }
        Sluicebox::open(&self.lake, resources)
    }

    /// For a command that has `--master`.
    fn open_on(&self, machine: &Machine) -> Result<Sluicebox> {
        let default = Resources::default();
        let threads = if let Some(Master::Threads(threads)) = machine.master { threads } else { default.threads };
        let sluicebox = self.open(Resources { threads, memory: machine.memory.unwrap_or(default.memory) })?;
        match &machine.master {
            Some(Master::Cluster(scheduler)) => sluicebox.on_cluster(&scheduler.to_string()),
            _ => Ok(sluicebox),
        }
    }
}

/// Writes a result to standard output. A reader that has gone away, as `head` does, is no error.
fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::io("write the result", error)),
        _ => Ok(()),
    }
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value).map_err(|error| Error::io("write the result", error))? + "\n"))
}

/// Prints the report of a command that did its work, as one object.
fn print_done(report: &impl serde::Serialize, dry_run: bool) -> Result<Ending> {
    #[derive(serde::Serialize)]
    struct Done<'a, T> {
        status: &'a str,
        dry_run: bool,
        #[serde(flatten)]
        report: &'a T,
    }
    print_json(&Done { status: "succeeded", dry_run, report }).map(|()| Ending::Done)
}
