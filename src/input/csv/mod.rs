//! Delimited text.
//!
//! The grammar is RFC 4180, bent to what people really save. A record ends at CR, LF or both. A quote opens a quoted
//! field only at the start of a field, spaces aside; anywhere else it is text. Records with nothing in any field are
//! skipped and not numbered.

mod ends;
mod header;
mod index;
mod quotes;
mod scan;
mod split;
mod stream;

#[cfg(test)]
mod tests;

use std::io::Read;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};

use super::decode::{Packing, decode, line_of, not_in_encoding};
use super::delivery::{Records, Source};
use super::pass::Look;
use super::reader::Run;
use super::wanted::Mapping;
use super::{MAX_RECORD_BYTES, MAX_RECORDS, RUN_BYTES, RUN_RECORDS, Wanted};
use crate::error::{Error, Place, Problem, Result};
use crate::model::Quotes;
use crate::storage::Blob;
pub(super) use index::{Block, Chunk, Indexer, look};
pub(super) use scan::{find, positions, prefix_xor};
pub(super) use split::view;

/// A delimited file with its header read.
#[derive(Clone, Debug)]
pub(super) struct Csv {
    pub mapping: Mapping,
    separator: u8,
    quotes: Quotes,
    /// The header as it is written, if there is one.
    header: Vec<u8>,
    packing: Packing,
    encoding: &'static Encoding,
    /// Where the records start, in the decoded text.
    start: u64,
    /// Where a trailer starts, if one has been taken out.
    pub end: u64,
    /// Where plain UTF-8 can be cut. Anything else is one stream.
    pub chunks: Option<Vec<Chunk>>,
}

/// What is wrong with the text at some offset.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    Encoding,
    UnclosedQuote,
    TooLong,
}

impl Csv {
    pub(super) fn open(source: &Source, blob: &Blob, packing: Packing, wanted: &Wanted) -> Result<Self> {
        let (quotes, separator) = (wanted.input.quotes.unwrap_or_default(), wanted.input.separator());
        if quotes != Quotes::Doubled && separator.is_none() && wanted.input.header != Some(false) {
            // Such text can be split only once its separator is known, so each is tried.
            let under = |separator: &u8| {
                let mut wanted = wanted.clone();
                wanted.input.separator = Some(char::from(*separator).into());
                Self::open(source, blob, packing, &wanted)
            };
            let fit = |csv: &Result<Self>| csv.as_ref().ok().map(|csv| csv.mapping.fit());
            if let Some(best) = header::SEPARATORS.iter().rev().map(under).max_by_key(fit) {
                return best;
            }
        }
        let stated = wanted.input.encoding().unwrap_or(UTF_8);
        let mut head = Vec::new();
        packing.unpack(blob).and_then(|bytes| bytes.take(3).read_to_end(&mut head)).map_err(source.unreadable())?;
        let (encoding, mark) = Encoding::for_bom(&head).unwrap_or((stated, 0));
        let mut csv = Self {
            mapping: Mapping::default(),
            separator: separator.unwrap_or(b','),
            quotes,
            header: Vec::new(),
            packing,
            encoding,
            start: 0,
            end: u64::MAX,
            chunks: None,
        };
        // Nearly every header is found in the first try.
        for most in [16 << 10, 4 << 20] {
            let mut text = Vec::new();
            csv.text(blob).and_then(|stream| stream.take(most).read_to_end(&mut text)).map_err(source.unreadable())?;
            let is_whole = text.len() < most as usize;
            match header::find(&text, is_whole, wanted) {
                Ok(header) => {
                    (csv.mapping, csv.separator, csv.start) = (header.mapping, header.separator, header.end as u64);
                    csv.header = text[..header.end]
                        .trim_ascii_end()
                        .rsplit(|byte| b"\r\n".contains(byte))
                        .next()
                        .unwrap_or_default()
                        .into();
                    break;
                }
                Err(_) if !is_whole && most < 1 << 20 => {}
                Err(header::NoHeader::Flaw(flaw, at)) => return Err(csv.refuse(source, flaw, line_at(&text[..at]))),
                Err(header::NoHeader::Problem(problem, at)) => {
                    return Err(problem.at(Place::line(&source.name, line_at(&text[..at]))).refused());
                }
            }
        }
        if packing == Packing::Plain && encoding == UTF_8 && csv.quotes == Quotes::Doubled {
            csv.start += mark as u64;
            csv.chunks = Some(Vec::new());
        }
        Ok(csv)
    }

    /// What finds the places where the file can be cut, if it can.
    pub(super) fn indexer(&self) -> Option<Indexer> {
        self.chunks.as_ref().map(|_| Indexer::new(self.separator, self.start, RUN_RECORDS, RUN_BYTES))
    }

    /// What the indexer needs of each block.
    pub(super) fn look(&self) -> Look {
        Look::Records { separator: self.separator, start: self.start }
    }

    /// The file, once the indexer has had all its blocks.
    pub(super) fn indexed(self, indexer: Indexer, source: &Source) -> Result<Self> {
        match indexer.finish() {
            Ok(chunks) => Ok(self.cut(Some(chunks), u64::MAX)),
            Err((flaw, offset)) => Err(self.refuse_at(source, &source.open()?, flaw, offset)),
        }
    }

    pub(super) fn cut(self, chunks: Option<Vec<Chunk>>, end: u64) -> Self {
        Self { chunks, end, ..self }
    }

    /// Reads one chunk of a file that could be cut.
    pub(super) fn read_chunk(&self, source: &Source, blob: &Blob, chunk: &Chunk) -> Result<Records> {
        let mut text =
            Vec::with_capacity((chunk.bytes.end - chunk.bytes.start) as usize + split::padding(&self.mapping));
        blob.read_into(chunk.bytes.clone(), &mut text).map_err(source.unreadable())?;
        let records = self.split(source, blob, text, chunk)?;
        if records.len as u64 == chunk.records.end - chunk.records.start { Ok(records) } else { Err(source.changed()) }
    }

    /// Decodes a file from its start. Each item is the rest of the work on some records, for any thread to do.
    pub(super) fn stream(
        self: &Arc<Self>,
        source: &Source,
        blob: Blob,
    ) -> Result<impl Iterator<Item = Result<Run>> + Send + use<>> {
        let mut text = self.text(&blob).map_err(source.unreadable())?.take(self.end);
        std::io::copy(&mut text.by_ref().take(self.start), &mut std::io::sink()).map_err(source.unreadable())?;
        let (csv, source) = (self.clone(), source.clone());
        let cutter = stream::Cutter::new(text, self.separator, self.start, RUN_RECORDS, RUN_BYTES);
        Ok(cutter.map(move |cut| {
            let (chunk, text) = cut.map_err(|failure| match failure {
                stream::Failure::Io(error) => source.unreadable()(error),
                stream::Failure::Flaw(flaw, offset) => csv.refuse_at(&source, &blob, flaw, offset),
            })?;
            let (csv, source, blob) = (csv.clone(), source.clone(), blob.clone());
            let len = chunk.records.end - chunk.records.start;
            let read = move |first| Ok(Records { first, ..csv.split(&source, &blob, text, &chunk)? });
            Ok(Run { len, read: Box::new(read) })
        }))
    }

    fn split(&self, source: &Source, blob: &Blob, text: Vec<u8>, chunk: &Chunk) -> Result<Records> {
        if chunk.records.end > MAX_RECORDS as u64 {
            return Err(source.refuse(Problem::new(format!("a delivery must have fewer than {MAX_RECORDS} records"))));
        }
        split::split(text, self.separator, &self.header, &self.mapping, chunk.records.start)
            .map_err(|(flaw, at)| self.refuse_at(source, blob, flaw, chunk.bytes.start + at as u64))
    }

    fn text(&self, blob: &Blob) -> std::io::Result<super::decode::Stream> {
        let text = decode(self.packing.unpack(blob)?, self.encoding);
        Ok(match self.quotes {
            Quotes::Doubled => text,
            quotes => Box::new(quotes::Requoted::new(text, quotes, self.separator)),
        })
    }

    fn refuse_at(&self, source: &Source, blob: &Blob, flaw: Flaw, offset: u64) -> Error {
        let is_indexed = self.chunks.is_some();
        let text = if is_indexed { Packing::Plain.unpack(blob) } else { self.text(blob) };
        let line = text.and_then(|text| line_of(text, offset));
        line.map_or_else(source.unreadable(), |line| self.refuse(source, flaw, line))
    }

    fn refuse(&self, source: &Source, flaw: Flaw, line: u64) -> Error {
        let problem = match flaw {
            Flaw::Encoding => not_in_encoding(self.encoding),
            Flaw::UnclosedQuote => Problem::new("a quote in the record that starts here is never closed").hint(
                "close it, write a quote inside a quoted field twice, or set `input.quotes` to `backslash` or `none`",
            ),
            Flaw::TooLong => {
                Problem::new(format!("the record that starts here is longer than {} MB", MAX_RECORD_BYTES >> 20))
                    .hint("look for a quote that is never closed")
            }
        };
        problem.at(Place::line(&source.name, line)).refused()
    }
}

/// The number of the line that follows `text`.
fn line_at(text: &[u8]) -> u64 {
    line_of(text, u64::MAX).unwrap_or(1)
}
