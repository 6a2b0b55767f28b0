//! Ordering a pipeline's steps, running them, and committing what they stage. No lower layer commits.

mod archive;
mod batch;
mod copying;
mod corrections;
mod explain;
mod follow;
mod hub_entries;
mod loading;
mod order;
mod prepare;
mod push;
mod queries;
mod report;
mod resolving;
mod resubmit;
mod run;
mod staged;
mod stated_source;
#[cfg(test)]
mod tests;

pub(crate) use copying::{outlines, why};
pub(crate) use corrections::{Corrections, correcting};
pub(crate) use explain::StepExplanation;
pub(crate) use explain::explain;
pub(crate) use follow::{Following, follow_stewards};
pub(crate) use hub_entries::EntryJudge;
pub(crate) use prepare::{compile_against, compile_in_lake, drop_unknown_parents, read_model};
pub(crate) use push::Pushed;
pub(crate) use push::push;
pub use report::{BatchReport, Progress, RunReport, Status, TableReport};
pub(crate) use resubmit::{Edit, Resubmission, reject};
pub use run::RunOptions;
pub(crate) use run::run;
pub(crate) use staged::commit_staged;
