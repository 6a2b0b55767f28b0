//! Deliveries as Arrow.
//!
//! [`Found::survey`] reads a file once, to fingerprint it and to find where it can be cut. Its [`Part`]s can then be
//! read in any order, on any thread or machine, and still give every record its right number.
//!
//! Whatever the format, a run of records has one column for each of [`Wanted::columns`], and then `_record`,
//! `_fault`, `_delivery_id` and `_row`. Text is exactly as it arrived, and null only where the source omitted it.

mod csv;
mod decode;
mod delivery;
mod excerpt;
mod find;
mod fingerprint;
mod found;
mod keyed;
mod parquet;
mod pass;
mod reader;
mod source;
mod totals;
mod wanted;
mod workbook;

pub(crate) use delivery::{Delivery, Part, Piece, Pieces, Survey};
pub(crate) use excerpt::{Excerpt, ExtraColumns};
pub(crate) use find::{WILDCARDS, find, find_some, locate, shown, tidy};
pub(crate) use found::{Found, Whereabouts, is_still_there};
pub(crate) use keyed::{ItemReader, ReadItems};
pub(crate) use pass::Indexing;
pub(crate) use wanted::{Wanted, loosely, unnamed};

/// A hub's column of operations.
pub(crate) const OPERATION: &str = "_op";
/// A record that would not split into fields, whole.
pub(crate) const RECORD: &str = "_record";
/// Why it would not.
pub(crate) const FAULT: &str = "_fault";
/// A delivery has fewer records than this.
pub(crate) const MAX_RECORDS: i64 = 10_000_000_000;
/// The longest record.
const MAX_RECORD_BYTES: usize = 64 << 20;
/// A run ends once it has this many records or bytes: small enough for the processor's cache, and large enough
/// that the work per column of a wide file is not all overhead.
const RUN_RECORDS: u64 = 4096;
const RUN_BYTES: u64 = 2 << 20;
/// Marks the source columns of a delivery whose dates may be cells, which come as ISO 8601 whatever the model says.
pub(crate) const DATE_CELLS: &str = "date_cells";

/// Whether a sheet or a zip's member has this name or matches it as a glob, whatever the case.
fn is_named(name: &str, pattern: &str) -> bool {
    let (name, pattern) = (name.to_lowercase(), pattern.to_lowercase());
    name == pattern || glob::Pattern::new(&pattern).is_ok_and(|pattern| pattern.matches(&name))
}
