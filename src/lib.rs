//! A metadata-driven ETL engine and master-data hub, on Arrow and DataFusion.
//!
//! An entity is described once, in a [`model::Model`]. A [`model::Pipeline`] names the files to load with it.
//! [`Sluicebox::run`] compiles each model to a plan, runs it, and commits accepted rows, quarantine and golden records
//! to a lake of plain Parquet.
//!
//! ```
//! use sluicebox::model::{Pipeline, Variables};
//! use sluicebox::{Resources, RunOptions, Sluicebox, Status};
//!
//! # let folder = tempfile::tempdir()?;
//! # let lake = folder.path().to_str().unwrap();
//! let pipeline = Pipeline::read("pipelines/retail.yaml".as_ref(), &Variables::new())?;
//! let mut sluicebox = Sluicebox::open(lake, Resources::default())?;
//! let report = sluicebox.run(&pipeline, &RunOptions::default())?;
//! assert_eq!(report.status, Status::Succeeded);
//!
//! for batch in sluicebox.query("SELECT _cause, count(*) FROM quarantine.orders GROUP BY 1")?.batches {
//!     println!("{:?}", batch?);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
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
pub mod model;
mod task;

mod convert;
mod mask;
mod postgres;
mod similarity;
mod storage;

mod lake;
mod linkage;
pub mod rules;

mod input;

mod exec;

mod compile;
mod engine;

mod fill;

mod profile;
mod quarantine;

mod timeline;

mod history;

mod hub;

mod catalog;
mod resolve;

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

pub mod cli;

pub use api::{BatchDetails, Lineage, TracedRow};
pub use api::{Consolidated, ListedModel, ModelCheck, ModelVersion, QueryResult, Sluicebox};
pub use browse::{CauseSummary, Matches, ReasonSummary, Search};
pub use catalog::{BatchRow, CheckRow, DeliveryRow};
pub use compile::StageDescription;
pub use console::Console;
pub use copy::{CopiedTable, CopyFinding, CopyReport, CopyRule, FindingKind, RuleKind, Why};
pub use engine::Resources;
pub use error::{Error, Place, Problem, Result};
pub use hub::Sent;
pub use hub::view::{Comparison, PartOutcome, RuleOutcome};
pub use hub::view::{GoldenRecord, GoldenValue, GoldenVersion, SourceLink, ValueChange};
pub use inspect::{FailureGroup, FileCheck, Inferred, Preview, PreviewRow};
pub use lake::{Counts, Rows};
pub use maintain::{CompactedTable, VacuumReport};
pub use pipeline::{BatchReport, Progress, Pushed, RunOptions, RunReport, Status, StepExplanation, TableReport};
pub use resolve::{FieldWeight, LearnedOdds, ResolveReport, ReviewLink, ReviewPair, ReviewReason};
pub use rollback::{ChangedTable, Rollback, RollbackReport, RolledBackBatch, Since};
pub use steward::{Action, ActionReport, Candidate, ChangesReport, Choice, Decision, EntryField, EntryView};
pub use steward::{AreaSummary, Explanation, GoldenReport, Subject, Verdict};
pub use steward::{Evaluation, ReviewList, ReviewView, Truth};
pub use verify::{Finding, Verification};
