//! JSON Lines: every line that is not blank is a record, so a plain file can be cut at any line break.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::cut::{Step, Walk};
use crate::input::csv::Chunk;
use crate::input::{MAX_RECORD_BYTES, RUN_BYTES, RUN_RECORDS};

fn is_blank(line: &[u8]) -> bool {
    line.iter().all(u8::is_ascii_whitespace)
}

/// The lines that are not blank, the last of which need not end.
pub(super) fn spans(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    let ends = memchr::memchr2_iter(b'\n', b'\r', text).chain([text.len()]);
    ends.map(move |end| std::mem::replace(&mut start, end + 1)..end).filter(|span| !is_blank(&text[span.clone()]))
}

pub(super) struct Lines;

impl Walk for Lines {
    fn step(&mut self, text: &[u8], at: usize, is_last: bool) -> Result<Step, String> {
        if text[at].is_ascii_whitespace() && is_blank(&text[at..text.len().min(at + 2)]) || b"\r\n".contains(&text[at])
        {
            return Ok(Step::Past(at + 1));
        }
        let end = memchr::memchr2(b'\n', b'\r', &text[at..]).map(|len| at + len);
        Ok(end.or(is_last.then_some(text.len())).map_or(Step::More, |end| Step::Record(at..end)))
    }

    fn is_complete(&self) -> bool {
        true
    }
}

/// One block: the end of a line, whole lines, and the start of a line.
#[derive(Serialize, Deserialize)]
pub(in crate::input) struct Block {
    len: usize,
    head_has_text: bool,
    /// The offset after the last line break, and how many whole lines are records. `None` if no line ends here.
    lines: Option<(usize, u64)>,
    tail_has_text: bool,
}

pub(in crate::input) fn look(block: &[u8]) -> Block {
    let len = block.len();
    match memchr::memchr2(b'\n', b'\r', block).zip(memchr::memrchr2(b'\n', b'\r', block)) {
        None => Block { len, head_has_text: !is_blank(block), lines: None, tail_has_text: false },
        Some((first, last)) => Block {
            len,
            head_has_text: !is_blank(&block[..first]),
            lines: Some((last + 1, spans(&block[first..last]).count() as u64)),
            tail_has_text: !is_blank(&block[last..]),
        },
    }
}

/// Folds blocks, in order, into chunks.
pub(in crate::input) struct Indexer {
    chunks: Vec<Chunk>,
    open: Chunk,
    /// Where the next block starts.
    pub offset: u64,
    line_has_text: bool,
}

impl Indexer {
    pub(super) fn new(start: u64) -> Self {
        let open = Chunk { bytes: start..start, records: 1..1 };
        Self { chunks: Vec::new(), open, offset: start, line_has_text: false }
    }

    pub(in crate::input) fn fold(&mut self, block: Block) {
        self.line_has_text |= block.head_has_text;
        if let Some((cut, records)) = block.lines {
            self.open.records.end += records + u64::from(self.line_has_text);
            self.open.bytes.end = self.offset + cut as u64;
            self.line_has_text = block.tail_has_text;
            let Chunk { bytes, records } = &self.open;
            if records.end - records.start >= RUN_RECORDS || bytes.end - bytes.start >= RUN_BYTES {
                let next = Chunk { bytes: bytes.end..bytes.end, records: records.end..records.end };
                self.chunks.push(std::mem::replace(&mut self.open, next));
            }
        }
        self.offset += block.len as u64;
    }

    /// `None` if a chunk has too many records, or may have one that is too long.
    pub(super) fn finish(mut self, most_records: u64) -> Option<Vec<Chunk>> {
        self.open.bytes.end = self.offset;
        self.open.records.end += u64::from(self.line_has_text);
        self.chunks.push(self.open);
        let fits = |Chunk { bytes, records }: &Chunk| {
            records.end - records.start <= most_records && bytes.end - bytes.start <= MAX_RECORD_BYTES as u64
        };
        self.chunks.retain(|chunk| !chunk.records.is_empty());
        self.chunks.iter().all(fits).then_some(self.chunks)
    }
}
