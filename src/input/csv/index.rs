//! Exact record boundaries and numbers, found in parallel.
//!
//! A line starts either at a record or inside a quoted field. Each block's whole lines are scanned under both
//! assumptions, on any thread. A cheap sequential fold then scans the line that straddles each pair of blocks, and
//! picks the outcome that fits.

use std::ops::{ControlFlow, Range};

use serde::{Deserialize, Serialize};

use super::scan::{is_blank, positions, scan};
use super::{Flaw, MAX_RECORD_BYTES};

/// Some whole records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub bytes: Range<u64>,
    /// Their numbers, counted from 1.
    pub records: Range<u64>,
}

/// What some whole lines hold, given the state at their start.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Outcome {
    /// Records that end here and are not blank.
    pub records: u64,
    /// The offset after the last record that ends here.
    pub cut: Option<usize>,
    pub ends_inside: bool,
}

/// Scans whole lines, telling `ended` of the offset after each record and the count so far.
#[inline(always)]
fn outcome(lines: &[u8], separator: u8, inside: bool, mut ended: impl FnMut(usize, u64) -> ControlFlow<()>) -> Outcome {
    let (mut records, mut cut) = (0, None);
    let ends_inside = scan(
        lines,
        separator,
        inside,
        #[inline(always)]
        |base, marks| {
            for end in positions(base, marks.record_ends) {
                let spans_lines = inside && cut.is_none();
                records += u64::from(spans_lines || !is_blank(&lines[cut.unwrap_or(0)..end], separator));
                cut = Some(end + 1);
                ended(end + 1, records)?;
            }
            ControlFlow::Continue(())
        },
    );
    Outcome { records, cut, ends_inside }
}

pub(super) fn whole_outcome(lines: &[u8], separator: u8, inside: bool) -> Outcome {
    outcome(lines, separator, inside, |_, _| ControlFlow::Continue(()))
}

/// One block: the end of a line, whole lines, and the start of a line.
#[derive(Serialize, Deserialize)]
pub(in crate::input) struct Block {
    head: Vec<u8>,
    /// Their length, and their outcome from outside and from inside quotes. `None` if no line ends in the block.
    lines: Option<(usize, [Outcome; 2])>,
    tail: Vec<u8>,
}

pub(in crate::input) fn look(block: &[u8], separator: u8) -> Block {
    let (Some(first), Some(last)) = (memchr::memchr2(b'\n', b'\r', block), memchr::memrchr2(b'\n', b'\r', block))
    else {
        return Block { head: block.to_vec(), lines: None, tail: Vec::new() };
    };
    let lines = &block[first + 1..last + 1];
    // The two scans nearly always meet at the first record that ends after the quoted field, and agree from there on.
    let meeting = memchr::memchr(b'"', lines).and_then(|quote| {
        let line = memchr::memrchr2(b'\n', b'\r', &lines[..quote]).map_or(0, |end| end + 1);
        Some(line + outcome(&lines[line..], separator, true, |_, _| ControlFlow::Break(())).cut?)
    });
    let mut records_at_meeting = None;
    let outside = outcome(lines, separator, false, |cut, records| {
        if Some(cut) == meeting {
            records_at_meeting = Some(records);
        }
        ControlFlow::Continue(())
    });
    let inside = match (meeting, records_at_meeting) {
        (None, _) => Outcome { records: 0, cut: None, ends_inside: true },
        (_, Some(before)) => Outcome { records: outside.records - before + 1, ..outside },
        _ => whole_outcome(lines, separator, true),
    };
    Block {
        head: block[..first + 1].to_vec(),
        lines: Some((lines.len(), [outside, inside])),
        tail: block[last + 1..].to_vec(),
    }
}

/// Folds blocks, in order, into chunks.
pub(in crate::input) struct Indexer {
    separator: u8,
    least_records: u64,
    most_bytes: u64,
    chunks: Vec<Chunk>,
    /// The whole records since the last chunk.
    open: Chunk,
    /// The unfinished line, its offset, and the state at its start.
    line: Vec<u8>,
    offset: u64,
    inside: bool,
    too_long: Option<u64>,
}

impl Indexer {
    pub(super) fn new(separator: u8, start: u64, least_records: u64, most_bytes: u64) -> Self {
        let open = Chunk { bytes: start..start, records: 1..1 };
        let (chunks, line) = (Vec::new(), Vec::new());
        Self { separator, least_records, most_bytes, chunks, open, line, offset: start, inside: false, too_long: None }
    }

    pub(in crate::input) fn fold(&mut self, block: Block) {
        if self.too_long.is_some() {
            return;
        }
        self.line.extend(block.head);
        if self.offset + self.line.len() as u64 - self.open.bytes.end > MAX_RECORD_BYTES as u64 {
            self.too_long = Some(self.open.bytes.end);
        }
        let Some((len, outcomes)) = block.lines else { return };
        self.advance(self.line.len(), whole_outcome(&self.line, self.separator, self.inside));
        self.advance(len, outcomes[usize::from(self.inside)]);
        self.line = block.tail;
        let Chunk { bytes, records } = &self.open;
        if records.end - records.start >= self.least_records || bytes.end - bytes.start >= self.most_bytes {
            self.close_chunk();
        }
    }

    /// The chunks, or what is wrong with the record at some offset.
    pub(super) fn finish(mut self) -> Result<Vec<Chunk>, (Flaw, u64)> {
        if let Some(offset) = self.too_long {
            return Err((Flaw::TooLong, offset));
        }
        let end = self.offset + self.line.len() as u64;
        self.line.push(b'\n');
        self.advance(self.line.len(), whole_outcome(&self.line, self.separator, self.inside));
        if self.inside {
            return Err((Flaw::UnclosedQuote, self.open.bytes.end));
        }
        self.open.bytes.end = end;
        self.close_chunk();
        Ok(self.chunks)
    }

    fn advance(&mut self, len: usize, outcome: Outcome) {
        self.open.records.end += outcome.records;
        self.open.bytes.end = outcome.cut.map_or(self.open.bytes.end, |cut| self.offset + cut as u64);
        self.offset += len as u64;
        self.inside = outcome.ends_inside;
    }

    fn close_chunk(&mut self) {
        let (byte, record) = (self.open.bytes.end, self.open.records.end);
        let chunk = std::mem::replace(&mut self.open, Chunk { bytes: byte..byte, records: record..record });
        self.chunks.extend(Some(chunk).filter(|chunk| !chunk.records.is_empty()));
    }
}
