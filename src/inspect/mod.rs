//! Looking at a model, and at files beside it, without loading anything.

mod data;
mod lint;

pub(crate) use data::check_file;
pub use data::{FailureGroup, FileCheck};
pub(crate) use lint::lint;
