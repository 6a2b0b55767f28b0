//! Deliveries as Arrow.
//!
//! [`Survey::of`] reads a file once, to fingerprint it and to find where it can be cut. Its [`Part`]s can then be
//! read in any order, on any thread or machine, and still give every record its right number.
//!
//! Whatever the format, a run of records has one column for each of [`Wanted::columns`], and then `_record`,
//! `_fault`, `_delivery_id` and `_row`. Text is exactly as it arrived, and null only where the source omitted it.

mod csv;
mod decode;
mod delivery;
mod find;
mod fingerprint;
mod parquet;
mod wanted;

pub(crate) use delivery::{Delivery, Part, Piece, Pieces, Survey};
pub(crate) use find::{find, tidy};
pub(crate) use wanted::Wanted;

/// A hub's column of operations.
pub(crate) const OPERATION: &str = "_op";
/// A record that would not split into fields, whole.
pub(crate) const RECORD: &str = "_record";
/// Why it would not.
pub(crate) const FAULT: &str = "_fault";
/// A delivery has fewer records than this.
pub(crate) const MAX_RECORDS: i64 = 10_000_000_000;
