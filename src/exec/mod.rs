//! The operators of a load's plan: scan, judge, nest and write.

pub(crate) mod entries;
pub(crate) mod judge;
mod judged;
pub(crate) mod keys;
mod nest;
mod recall;
mod scan;
pub(crate) mod sealed;
mod stage;
mod tally;
pub(crate) mod totals;
mod verdict;
mod write;

pub(crate) use judged::{Judged, Layout, WARNINGS};
pub(crate) use nest::{Nest, Nesting};
pub(crate) use recall::Recall;
pub(crate) use scan::{OnRecords, scan};
pub(crate) use stage::{Batches, Stage, then};
pub(crate) use tally::Tally;
pub(crate) use verdict::{Cause, Verdict};
pub(crate) use write::{QuarantineWriter, Write, Written};
