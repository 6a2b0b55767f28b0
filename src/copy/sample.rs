//! `percent` and `rows`: a sample that depends on the seed and the rows' keys, and not on where they are stored.

use std::collections::BinaryHeap;

use twox_hash::XxHash3_64;

use super::environment::{Columns, Source};
use super::rows::RowSet;
use crate::error::Result;
use crate::exec::keys::Keys;
use crate::model::Start;

/// The rows whose keys have the least hashes. So a larger sample holds a smaller one.
pub(super) fn sample(source: &dyn Source, table: usize, start: &Start, rows: RowSet) -> Result<RowSet> {
    let share = |percent: f64| (rows.len() as f64 * percent / 100.0 - 1e-9).ceil() as u64;
    let Some(wanted) = start.rows.or(start.percent.map(share)).filter(|wanted| *wanted < rows.len()) else {
        return Ok(rows);
    };
    let identifier = source.schema().tables[table].identifier();
    if identifier.is_empty() {
        return Ok(rows.iter().take(wanted as usize).collect());
    }
    let (mut least, mut places) = (BinaryHeap::new(), rows.iter());
    source.read(table, Columns::decoded(&identifier), &rows, &mut |run| {
        let keys = Keys::with_nulls(&run.columns)?;
        for (row, place) in (0..run.len).zip(&mut places) {
            let drawn = (XxHash3_64::oneshot_with_seed(start.seed, &keys.digest(row).to_le_bytes()), place);
            if (least.len() as u64) < wanted {
                least.push(drawn);
            } else if let Some(mut greatest) = least.peek_mut().filter(|greatest| drawn < **greatest) {
                *greatest = drawn;
            }
        }
        Ok(())
    })?;
    Ok(least.into_iter().map(|(_, place)| place).collect())
}
