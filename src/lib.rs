//! A metadata-driven ETL engine and master-data hub, on Arrow and DataFusion.
//!
//! An entity is described once, in a meta-model. A [`Pipeline`] names the files to load with it. [`Sluicebox::run`]
//! compiles each model to a plan, runs it, and commits accepted rows, quarantine and golden records to a lake of plain
//! Parquet. Models and pipelines are the same YAML or JSON that the `sluicebox` command reads.
//!
//! The methods of [`Sluicebox`] change a lake, and each returns an [`outcome`]. [`Sluicebox::query`] reads all of it,
//! the ledger and the quarantine too, as Arrow.
//!
//! ```
//! use sluicebox::arrow::util::pretty::print_batches;
//! use sluicebox::outcome::Status;
//! use sluicebox::stewardship::{Action, Choice};
//! use sluicebox::{Pipeline, Resources, Rollback, RunOptions, Sluicebox};
//!
//! # let folder = tempfile::tempdir()?;
//! # let lake = folder.path().to_str().unwrap();
//! let mut sluicebox = Sluicebox::open(lake, Resources::default())?;
//! let report = sluicebox.run(&Pipeline::read("pipelines/retail.yaml", &[])?, &RunOptions::default())?;
//! assert_eq!(report.status, Status::Succeeded);
//!
//! let causes = sluicebox.query("SELECT _cause, count(*) FROM quarantine.orders GROUP BY 1")?.batches;
//! print_batches(&causes.collect::<Result<Vec<_>, _>>()?)?;
//!
//! let action = Action { entity: "orders".into(), reason: Some("test orders".into()), ..Action::default() };
//! let choice = Choice { condition: Some("_cause = 'VALIDATION_RULE'".into()), ..Choice::default() };
//! let rejected = sluicebox.reject_entries(&action, &choice)?;
//! assert!(rejected.entries > 0);
//!
//! // A steward's action is a batch like any other.
//! sluicebox.roll_back(&Rollback { batches: Vec::from_iter(rejected.batch_id), ..Rollback::default() })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A load makes many large, short-lived buffers. The command uses `mimalloc` as its global allocator for that, and a
//! program that wants the same speed should too.
//!
//! # Architecture
//!
//! A load is one plan of four operators. The *scan* reads chunks of a delivery in parallel, as views into their own
//! text. The *judge* takes them through every row stage, and gives each row a verdict. *Nest* adds each parent's
//! columns. The *writer* of each partition sends rows to accepted, pending or quarantine files. The driver then
//! commits those files with one log entry. A hub takes the judged rows in place of the writer.
//!
//! The modules below are listed by layer, lowest first, and each imports only from earlier groups.
//! `docs/architecture.md` gives the reasons.

#![warn(missing_docs)]

mod exact;
mod secret;
mod vector;

mod error;
mod text;

mod interrupt;
mod model;
mod task;

mod convert;
mod mask;
mod postgres;
mod similarity;
mod storage;

mod lake;
mod linkage;
// For the tests, which hold rules to Spark's answers without a lake.
#[doc(hidden)]
pub mod rules;

mod input;

mod exec;

mod compile;
mod engine;

mod fill;

mod impute;
mod profile;
mod quarantine;

mod timeline;

mod history;

mod hub;

mod resolve;

mod catalog;

mod aggregate;
mod browse;
mod copy;
mod load;
mod maintain;
mod rollback;
mod verify;

mod inspect;
mod pipeline;

mod steward;

mod cluster;

mod api;

mod report;

mod console;

// For the binary, and for the tests that generate its reference.
#[doc(hidden)]
pub mod cli;

/// The version of Arrow that [`QueryResult`] is made of.
pub use arrow;

pub use api::{QueryResult, Sluicebox};
pub use engine::Resources;
pub use error::{Error, Place, Problem, Result};
pub use model::Pipeline;
pub use pipeline::{Progress, RunOptions};
pub use rollback::{Rollback, Since};

/// What each change to a lake reports. These serialise to what `--json` prints.
pub mod outcome {
    pub use crate::copy::{CopiedTable, CopyReport};
    pub use crate::hub::Sent;
    pub use crate::lake::{Counts, Rows};
    pub use crate::maintain::{CompactedTable, VacuumReport};
    pub use crate::pipeline::{BatchReport, RunReport, Status, TableReport};
    pub use crate::resolve::ResolveReport;
    pub use crate::rollback::{ChangedTable, RollbackReport, RolledBackBatch};
    pub use crate::steward::{ActionReport, ChangesReport, GoldenReport};
    pub use crate::verify::{Finding, Verification};
}

/// What a steward decides, and about which entries or golden records.
pub mod stewardship {
    pub use crate::steward::{Action, Choice, Decision, Subject, Verdict};
}
