//! The commands and their options.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::Resources;
use crate::cluster::Address;
use crate::model::{Fill, QuarantineLimit};

const AFTERWORD: &str = "Exit status: 0 done (quarantined rows are not a failure), 1 a batch or check failed, \
                           2 a wrong call, model or pipeline.\n\n\
                           Each command's --help ends with examples for the project that `sluicebox init` writes.";

/// Loads files into a lake of plain Parquet, as their meta-models describe: accepted rows, quarantine and golden records.
#[derive(Parser)]
#[command(name = "sluicebox", version, after_help = AFTERWORD)]
pub(super) struct Arguments {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
pub(super) struct Global {
    /// The lake's folder or object-store URL, which the first write creates
    #[arg(long, global = true, env = "SLUICEBOX_LAKE", hide_env_values = true)]
    #[arg(default_value = DEFAULT_LAKE, value_name = "PATH|URL")]
    pub lake: String,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

pub(super) const DEFAULT_LAKE: &str = "lake";

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run a pipeline's steps
    #[command(after_help = "Example:\n  sluicebox run pipelines/retail.yaml --step orders+")]
    Run(Run),
    /// Load files with one model, as a pipeline of one step
    #[command(after_help = "Example:\n  sluicebox load meta-models/regions.yaml testdata/regions.csv")]
    Load(Load),
    /// Show each step's stages and plan, or why a copy selects a row
    #[command(
        after_help = "Examples:\n  sluicebox explain pipelines/retail.yaml\n  sluicebox explain pipelines/subset.yaml --why orders:1001"
    )]
    Explain(super::copy::Explain),
    /// Answer a read-only Spark SQL query over the lake
    #[command(after_help = "Example:\n  sluicebox sql 'SELECT _cause, count(*) FROM quarantine.orders GROUP BY 1'")]
    Sql(super::sql::Sql),
    /// Write the sample project into a folder
    #[command(after_help = "Example:\n  sluicebox init demo")]
    Init {
        /// Where to write it; no file is overwritten
        #[arg(value_name = "DIR", default_value = ".")]
        folder: PathBuf,
    },
    /// Work with meta-models
    #[command(subcommand)]
    Model(ModelCommand),
    /// Work with batches
    #[command(subcommand)]
    Batch(BatchCommand),
    /// Look at quarantined rows, and correct or reject them
    #[command(subcommand)]
    Quarantine(super::quarantine::Command),
    /// Look at a hub's golden records, and edit, merge, split or restore them
    #[command(subcommand)]
    Golden(super::golden::Command),
    /// Look at what `load --stage` has staged for a hub, and commit or drop it
    #[command(subcommand)]
    Stage(super::stage::Command),
    /// Join small files; no row changes
    #[command(after_help = "Example:\n  sluicebox compact orders")]
    Compact(super::upkeep::Compact),
    /// Remove the files of runs that died, and history older than an age
    #[command(after_help = "Example:\n  sluicebox vacuum --older-than 30d")]
    Vacuum(super::upkeep::Vacuum),
    /// Trace rows to their file, record, batch and checks
    #[command(after_help = "Example:\n  sluicebox lineage orders --where 'order_id = 1001'")]
    Lineage(super::ledger::Trace),
    /// Start the processes that a run with `--master df://HOST:PORT` works on
    #[command(subcommand)]
    Cluster(super::cluster::Command),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  sluicebox completions bash > ~/.local/share/bash-completion/completions/sluicebox"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write one self-contained HTML page about the lake, or about a batch
    #[command(
        after_help = "Examples:\n  sluicebox report --output lake.html\n  sluicebox report --batch 4 --output orders.html"
    )]
    Report(super::serve::Report),
    /// Serve the console on this machine: loads, quarantine, golden records, models and SQL
    #[command(after_help = "Example:\n  sluicebox serve --port 8484")]
    Serve(super::serve::Serve),
    /// Check every file against the log, and repair the published folders
    #[command(after_help = "Example:\n  sluicebox verify --dry-run")]
    Verify {
        /// Report what would be repaired, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Subcommand)]
pub(super) enum BatchCommand {
    /// Take batches or deliveries out again, as if they had never run
    #[command(
        after_help = "Examples:\n  sluicebox batch rollback 3 --cascade\n  sluicebox batch rollback --process customer_webshop --since 2026-03-01 --dry-run"
    )]
    Rollback(super::upkeep::Rollback),
    /// List batches, failed and interrupted ones too
    #[command(after_help = "Example:\n  sluicebox batch list --status failed")]
    List(super::ledger::List),
    /// Show a batch's deliveries, rows, checks and inputs
    #[command(after_help = "Example:\n  sluicebox batch show 4")]
    Show {
        /// The batch
        id: u64,
    },
}

#[derive(Subcommand)]
pub(super) enum ModelCommand {
    /// Check a model, and then check files against it; nothing is written
    #[command(after_help = "Example:\n  sluicebox model check meta-models/stores.yaml testdata/stores.csv")]
    Check {
        /// A model's file, or an entity in the lake
        model: String,
        /// Files, globs or folders
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        /// For a hub, the source that wrote the files
        #[arg(long, value_name = "NAME")]
        source: Option<String>,
    },
    #[command(flatten)]
    Other(super::life_cycle::Command),
}

#[derive(Args)]
pub(super) struct PipelineFile {
    /// The pipeline's YAML or JSON file
    pub pipeline: PathBuf,
    /// Give `${NAME}` a value
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment)]
    pub variables: Vec<(String, String)>,
}

#[derive(Args)]
pub(super) struct Run {
    #[command(flatten)]
    pub file: PipelineFile,
    /// Run only this step; with `+`, also the steps that depend on it
    #[arg(long = "step", value_name = "NAME[+]")]
    pub steps: Vec<String>,
    /// Let `delete` steps delete; without it they only report
    #[arg(long)]
    pub yes: bool,
    #[command(flatten)]
    pub how: How,
}

#[derive(Args)]
pub(super) struct Load {
    /// A model's file, or an entity in the lake
    pub model: String,
    /// Files, globs or folders
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<String>,
    /// How rows go into the table [default: merge with a key, append without]
    #[arg(long, value_name = "MODE")]
    pub fill: Option<Fill>,
    /// Among the rows of a key, keep the one with the greatest value of this attribute, across batches too
    #[arg(long, value_name = "ATTRIBUTE")]
    pub sequence_by: Option<String>,
    /// Remove the key of each row for which this is true
    #[arg(long, value_name = "CONDITION")]
    pub delete_when: Option<String>,
    /// For a hub, the system that the files come from [default: the `src` of XML batches]
    #[arg(long, value_name = "NAME")]
    pub source: Option<String>,
    /// For a hub, keep the entities in this staging area with what they would do, and change no golden record
    #[arg(long, value_name = "AREA", conflicts_with = "reload")]
    pub stage: Option<String>,
    /// Fail if more than this is quarantined: a percentage, from 100 rows up, or a number of rows
    #[arg(long, value_name = "LIMIT", default_value_t)]
    pub max_quarantined: QuarantineLimit,
    /// Let `replace` leave the table empty
    #[arg(long)]
    pub allow_empty: bool,
    #[command(flatten)]
    pub variables: StepVariables,
    #[command(flatten)]
    pub how: How,
}

/// For a command that reads no pipeline, and may run a hub's data quality steps.
#[derive(Args)]
pub(super) struct StepVariables {
    /// Give `${NAME}` in a hub's data quality steps a value
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment)]
    variables: Vec<(String, String)>,
}

impl StepVariables {
    pub(super) fn values(&self) -> crate::model::Variables {
        self.variables.iter().cloned().collect()
    }
}

/// What `run` and `load` share.
#[derive(Args)]
pub(super) struct How {
    /// Do each step again: load its files in place of their earlier rows, or have a resolve learn anew
    #[arg(long)]
    pub reload: bool,
    /// Do all the work and report its counts, but change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// A name for this run, which its batches carry in the ledger
    #[arg(long, value_name = "NAME")]
    pub name: Option<String>,
    /// Set a Spark property
    #[arg(long = "conf", value_name = "KEY=VALUE")]
    pub properties: Vec<String>,
    /// Read Spark properties from a file
    #[arg(long, value_name = "FILE")]
    pub properties_file: Option<PathBuf>,
    #[command(flatten)]
    pub machine: Machine,
}

#[derive(Args, Clone)]
pub(super) struct Machine {
    /// The memory to stay within, such as 512M or 2G [default: half of the machine's]
    #[arg(long, visible_alias = "driver-memory", value_name = "SIZE", value_parser = size)]
    pub memory: Option<usize>,
    /// How many threads to use, as `local[N]`, or a cluster, as `df://HOST:PORT` [default: a thread for each core]
    #[arg(long, value_name = "MASTER", value_parser = master)]
    pub master: Option<Master>,
}

/// Where the work is done.
#[derive(Clone)]
pub(super) enum Master {
    Threads(usize),
    Cluster(Address),
}

pub(super) fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

pub(super) fn size(text: &str) -> Result<usize, &'static str> {
    let text = text.to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit =
        ["", "k", "m", "g", "t"].iter().position(|unit| *unit == text[number.len()..].trim_end_matches(['i', 'b']));
    let bytes = number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * 1024_f64.powi(unit as i32));
    bytes
        .filter(|bytes| *bytes >= f64::from(1 << 20))
        .map(|bytes| bytes as usize)
        .ok_or("give a size of at least 1M, such as 512M or 2G")
}

pub(super) fn master(text: &str) -> Result<Master, &'static str> {
    if text.starts_with("df:") {
        return text.parse().map(Master::Cluster);
    }
    match text.strip_prefix("local[").and_then(|rest| rest.strip_suffix(']')) {
        Some("*") => Some(Resources::default().threads),
        Some(count) => count.parse().ok().filter(|count| (1..=1024).contains(count)),
        None => (text == "local").then_some(1),
    }
    .map(Master::Threads)
    .ok_or("write `local`, `local[*]`, `local[N]` with N from 1 to 1024, or `df://HOST:PORT`")
}
