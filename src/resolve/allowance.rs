//! Holding a resolve to `--memory`. It compares any record with any other, so it cannot work in pieces.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Problem, Result};

/// What a record takes in blocks, pairs and clusters, and for each attribute beside its distinct values.
const RECORD_BYTES: usize = 200;
const CELL_BYTES: usize = 4;
/// What a short value takes if no other record has it.
const VALUE_BYTES: usize = 48;

/// The memory that is left for distinct values.
pub(super) struct Allowance<'a> {
    entity: &'a str,
    records: usize,
    attributes: usize,
    most: usize,
    taken: AtomicUsize,
}

impl<'a> Allowance<'a> {
    /// Fails at once if so many records cannot fit, whatever their values.
    pub(super) fn new(entity: &'a str, records: usize, attributes: usize, most: usize) -> Result<Self> {
        let allowance = Self { entity, records, attributes, most, taken: AtomicUsize::new(0) };
        allowance.take(records * (RECORD_BYTES + attributes * CELL_BYTES)).map(|()| allowance)
    }

    pub(super) fn take(&self, bytes: usize) -> Result<()> {
        let Self { entity, records, attributes, most, .. } = *self;
        let taken = self.taken.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if taken <= most {
            return Ok(());
        }
        let enough = (records * (RECORD_BYTES + attributes * (CELL_BYTES + VALUE_BYTES))).max(2 * most);
        let [most, enough] = [most, enough].map(|bytes| bytes.div_ceil(1 << 20));
        Err(Problem::new(format!(
            "the {records} records of `{entity}` do not fit the {most}M of `--memory`, and a resolve holds them all: \
             try `--memory {enough}M`, or name fewer attributes in `hub.resolve.attributes`"
        ))
        .refused())
    }
}
