//! Cutting text that can only be read from its start.

use std::io::{self, Read};

use super::index::{Chunk, whole_outcome};
use super::{Flaw, MAX_RECORD_BYTES};

const FIRST_READ: usize = 256 << 10;

pub(super) enum Failure {
    Io(io::Error),
    Flaw(Flaw, u64),
}

/// Yields whole records with their text. It only finds their ends, and leaves the splitting to other threads.
pub(super) struct Cutter<R> {
    /// `None` after the end or a failure.
    text: Option<R>,
    separator: u8,
    least_records: u64,
    most_bytes: u64,
    /// How much to read next, going by the records so far.
    read_size: usize,
    /// The start of the next record, its offset and its number.
    carried: Vec<u8>,
    offset: u64,
    record: u64,
}

impl<R: Read> Cutter<R> {
    pub(super) fn new(text: R, separator: u8, start: u64, least_records: u64, most_bytes: u64) -> Self {
        let read_size = FIRST_READ.min(most_bytes as usize);
        Self {
            text: Some(text),
            separator,
            least_records,
            most_bytes,
            read_size,
            carried: Vec::new(),
            offset: start,
            record: 1,
        }
    }

    fn cut(&mut self, mut source: R) -> Result<(Chunk, Vec<u8>), Failure> {
        let mut text = std::mem::take(&mut self.carried);
        let wanted = self.read_size.max(text.len());
        // With room for what splitting will add.
        text.reserve_exact(wanted + 1024);
        let is_last = source.by_ref().take(wanted as u64).read_to_end(&mut text).map_err(Failure::Io)? < wanted;
        if is_last {
            text.push(b'\n');
        }
        let outcome = whole_outcome(&text, self.separator, false);
        let cut = outcome.cut.unwrap_or(0);
        self.carried = text.split_off(cut);
        let chunk =
            Chunk { bytes: self.offset..self.offset + cut as u64, records: self.record..self.record + outcome.records };
        (self.offset, self.record) = (chunk.bytes.end, chunk.records.end);
        if self.carried.len() > MAX_RECORD_BYTES {
            return Err(Failure::Flaw(Flaw::TooLong, self.offset));
        }
        if is_last && outcome.ends_inside {
            return Err(Failure::Flaw(Flaw::UnclosedQuote, self.offset));
        }
        if outcome.records < self.least_records {
            self.read_size = (self.read_size * 2).min(self.most_bytes as usize);
        }
        self.text = (!is_last).then_some(source);
        Ok((chunk, text))
    }
}

impl<R: Read> Iterator for Cutter<R> {
    type Item = Result<(Chunk, Vec<u8>), Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let source = self.text.take()?;
            match self.cut(source) {
                Ok((chunk, _)) if chunk.records.is_empty() => {}
                other => return Some(other),
            }
        }
    }
}
