//! Looking at a model, and at files beside it, without loading anything.

mod data;
mod infer;
mod lint;
mod practice;
mod preview;

pub(crate) use data::{FileCheck, Trial};
pub(crate) use infer::Inferred;
pub(crate) use infer::infer;
pub(crate) use lint::lint;
pub(crate) use preview::{Preview, preview};
