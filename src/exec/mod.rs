//! The operators of a load's plan: scan, judge, nest and write.

pub(crate) mod entries;
mod judged;
mod tally;
mod verdict;

pub(crate) use judged::{Judged, Layout, WARNINGS};
pub(crate) use tally::Tally;
pub(crate) use verdict::{Cause, Verdict};
