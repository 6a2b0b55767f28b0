//! Open entries by cause, and within a cause by the kind of reason.

use std::cmp::Reverse;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use indexmap::IndexMap;
use serde::Serialize;

use crate::error::Result;
use crate::fill::columns;
use crate::lake::BATCH_ID;
use crate::quarantine::{CAUSE, Open, QUARANTINE_ID, REASON, ids_of};

/// A cause's entries are still counted once it has this many kinds of reason, but no new kind is.
const MOST_KINDS: usize = 1000;

/// The open entries with one `_cause`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct CauseSummary {
    /// Their `_cause`.
    pub cause: String,
    /// How many there are.
    pub entries: u64,
    /// Their kinds of reason, the commonest first.
    pub reasons: Vec<ReasonSummary>,
}

/// Entries whose reasons differ only in the values that they quote: those that broke the same rules.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct ReasonSummary {
    /// How many there are.
    pub entries: u64,
    /// The `_quarantine_id` of one.
    pub example_id: i64,
    /// Its `_reason`.
    pub example: String,
}

/// The commonest cause first. With a batch, only the entries that it judged last.
pub(crate) fn causes(open: &Open, batch: Option<u64>) -> Result<Vec<CauseSummary>> {
    type Kinds = IndexMap<Vec<u8>, ReasonSummary, foldhash::fast::RandomState>;
    let (mut causes, mut kind) = (Vec::<(String, u64, Kinds)>::new(), Vec::new());
    for run in open.read(&columns(&open.schema, [QUARANTINE_ID, CAUSE, REASON, BATCH_ID])?) {
        let run = run?;
        let (names, reasons) = (run[CAUSE].as_string_view(), run[REASON].as_string_view());
        let (ids, batches) = (ids_of(&run), run[BATCH_ID].as_primitive::<Int64Type>());
        for row in (0..run.num_rows()).filter(|row| batch.is_none_or(|id| batches.value(*row) as u64 == id)) {
            let at = causes.iter().position(|(name, ..)| name == names.value(row)).unwrap_or_else(|| {
                causes.push((names.value(row).into(), 0, Kinds::default()));
                causes.len() - 1
            });
            let (_, entries, kinds) = &mut causes[at];
            *entries += 1;
            without_values(reasons.value(row).as_bytes(), &mut kind);
            if let Some(known) = kinds.get_mut(&kind) {
                known.entries += 1;
            } else if kinds.len() < MOST_KINDS {
                let example = reasons.value(row).into();
                kinds.insert(kind.clone(), ReasonSummary { entries: 1, example_id: ids[row], example });
            }
        }
    }
    causes.sort_by_key(|(_, entries, _)| Reverse(*entries));
    let summary = |(cause, entries, mut kinds): (String, u64, Kinds)| {
        kinds.sort_by_key(|_, kind| Reverse(kind.entries));
        CauseSummary { cause, entries, reasons: kinds.into_values().collect() }
    };
    Ok(causes.into_iter().map(summary).collect())
}

/// Leaves out quoted values and numbers. Rules, which are in backticks, stay whole.
fn without_values(reason: &[u8], kind: &mut Vec<u8>) {
    kind.clear();
    let mut rest = reason;
    while let Some(first) = rest.first() {
        let after = |closing: Option<usize>| closing.map_or(rest.len(), |at| at + 2);
        let word = || memchr::memchr(b' ', rest).map_or(rest.len(), |at| at + 1);
        // An apostrophe inside a value is followed by a letter.
        let closes = |at: &usize| rest.get(at + 2).is_none_or(|next| b" ,;:)".contains(next));
        let (length, is_kept) = match first {
            b'\'' => (after(memchr::memchr_iter(b'\'', &rest[1..]).find(closes)), false),
            b'`' => (after(memchr::memchr(b'`', &rest[1..])), true),
            b'0'..=b'9' | b'-' => (word(), false),
            _ => (word(), true),
        };
        kind.extend_from_slice(if is_kept { &rest[..length] } else { &[] });
        rest = &rest[length..];
    }
}
