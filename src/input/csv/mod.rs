//! Delimited text.
//!
//! The grammar is RFC 4180, bent to what people really save. A record ends at CR, LF or both. A quote opens a quoted
//! field only at the start of a field, spaces aside; anywhere else it is text. Records with nothing in any field are
//! skipped and not numbered.

mod header;
mod index;
mod scan;
mod split;
mod stream;

#[cfg(test)]
mod tests;

use std::io::Read;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};

use super::decode::{Packing, decode};
use super::delivery::{Records, Source};
use super::fingerprint::{fingerprint, fingerprint_with};
use super::wanted::Mapping;
use super::{MAX_RECORDS, Wanted};
use crate::error::{Error, Place, Problem, Result};
use crate::storage::Blob;
use index::{Chunk, Indexer};

/// The longest record.
const MAX_RECORD_BYTES: usize = 64 << 20;
/// A chunk ends once it has this many records or bytes: small enough for the processor's cache, and large enough
/// that the work per column of a wide file is not all overhead.
const CHUNK_RECORDS: u64 = 4096;
const CHUNK_BYTES: u64 = 8 << 20;

/// A delimited file with its header read.
#[derive(Debug)]
pub(super) struct Csv {
    pub mapping: Mapping,
    separator: u8,
    packing: Packing,
    encoding: &'static Encoding,
    /// Where the records start, in the decoded text.
    start: u64,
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
    pub(super) fn open(source: &Source, blob: &Blob, head: &[u8], wanted: &Wanted) -> Result<Self> {
        let stated = wanted.input.encoding().unwrap_or(UTF_8);
        let (encoding, mark) = Encoding::for_bom(head).unwrap_or((stated, 0));
        let packing = Packing::of(head);
        let mut csv = Self { mapping: Mapping::default(), separator: b',', packing, encoding, start: 0, chunks: None };
        // Nearly every header is found in the first try.
        for most in [16 << 10, 4 << 20] {
            let mut text = Vec::new();
            csv.text(blob).and_then(|stream| stream.take(most).read_to_end(&mut text)).map_err(source.unreadable())?;
            let is_whole = text.len() < most as usize;
            match header::find(&text, is_whole, wanted) {
                Ok(header) => {
                    (csv.mapping, csv.separator, csv.start) = (header.mapping, header.separator, header.end as u64);
                    break;
                }
                Err(_) if !is_whole && most < 1 << 20 => {}
                Err(header::NoHeader::Flaw(flaw, at)) => return Err(csv.refuse(source, flaw, line_at(&text[..at]))),
                Err(header::NoHeader::Problem(problem, at)) => {
                    return Err(problem.at(Place::line(&source.name, line_at(&text[..at]))).refused());
                }
            }
        }
        if packing == Packing::Plain && encoding == UTF_8 {
            csv.start += mark as u64;
            csv.chunks = Some(Vec::new());
        }
        Ok(csv)
    }

    /// Fingerprints the file, and in the same pass finds where it can be cut.
    pub(super) fn survey(self, source: &Source, blob: &Blob) -> std::io::Result<(String, Result<Self>)> {
        if self.chunks.is_none() {
            return Ok((fingerprint(blob, blob.size())?, Ok(self)));
        }
        let (separator, start) = (self.separator, self.start);
        let mut indexer = Indexer::new(separator, start, CHUNK_RECORDS, CHUNK_BYTES);
        let look = |offset: u64, block: &[u8]| {
            index::look(&block[block.len().min(start.saturating_sub(offset) as usize)..], separator)
        };
        let fingerprint = fingerprint_with(blob, blob.size(), look, |block| indexer.fold(block))?;
        let chunks = indexer.finish().map_err(|(flaw, offset)| self.refuse_at(source, blob, flaw, offset));
        Ok((fingerprint, chunks.map(|chunks| Self { chunks: Some(chunks), ..self })))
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
    ) -> Result<impl Iterator<Item = Result<impl FnOnce() -> Result<Records> + Send + use<>>> + Send + use<>> {
        let mut text = self.text(&blob).map_err(source.unreadable())?;
        std::io::copy(&mut text.by_ref().take(self.start), &mut std::io::sink()).map_err(source.unreadable())?;
        let (csv, source) = (self.clone(), source.clone());
        let cutter = stream::Cutter::new(text, self.separator, self.start, CHUNK_RECORDS, CHUNK_BYTES);
        Ok(cutter.map(move |cut| {
            let (chunk, text) = cut.map_err(|failure| match failure {
                stream::Failure::Io(error) => source.unreadable()(error),
                stream::Failure::Flaw(flaw, offset) => csv.refuse_at(&source, &blob, flaw, offset),
            })?;
            let (csv, source, blob) = (csv.clone(), source.clone(), blob.clone());
            Ok(move || csv.split(&source, &blob, text, &chunk))
        }))
    }

    fn split(&self, source: &Source, blob: &Blob, text: Vec<u8>, chunk: &Chunk) -> Result<Records> {
        if chunk.records.end > MAX_RECORDS as u64 {
            return Err(source.refuse(Problem::new(format!("a delivery must have fewer than {MAX_RECORDS} records"))));
        }
        split::split(text, self.separator, &self.mapping, chunk.records.start)
            .map_err(|(flaw, at)| self.refuse_at(source, blob, flaw, chunk.bytes.start + at as u64))
    }

    fn text(&self, blob: &Blob) -> std::io::Result<super::decode::Stream> {
        Ok(decode(self.packing.unpack(blob)?, self.encoding))
    }

    /// Lines are counted only here, by reading again, so that good files never pay for it.
    fn refuse_at(&self, source: &Source, blob: &Blob, flaw: Flaw, offset: u64) -> Error {
        let count_lines = || {
            let text = if self.chunks.is_some() { Packing::Plain.unpack(blob)? } else { self.text(blob)? };
            let (mut text, mut block, mut feeds, mut returns) = (text.take(offset), vec![0; 1 << 20], 0, 0);
            while let count @ 1.. = text.read(&mut block)? {
                let [more_feeds, more_returns] = count_breaks(&block[..count]);
                (feeds, returns) = (feeds + more_feeds, returns + more_returns);
            }
            Ok(feeds.max(returns) + 1)
        };
        count_lines().map_or_else(source.unreadable(), |line| self.refuse(source, flaw, line))
    }

    fn refuse(&self, source: &Source, flaw: Flaw, line: u64) -> Error {
        let problem = match flaw {
            Flaw::Encoding => Problem::new(format!("this line has bytes that are not {}", self.encoding.name()))
                .hint("name the file's encoding in the model, such as `input: {encoding: windows-1252}`"),
            Flaw::UnclosedQuote => Problem::new("a quote in the record that starts here is never closed")
                .hint("close it, or write a quote inside a quoted field twice"),
            Flaw::TooLong => {
                Problem::new(format!("the record that starts here is longer than {} MB", MAX_RECORD_BYTES >> 20))
                    .hint("look for a quote that is never closed")
            }
        };
        problem.at(Place::line(&source.name, line)).refused()
    }
}

fn count_breaks(text: &[u8]) -> [u64; 2] {
    [b'\n', b'\r'].map(|byte| memchr::memchr_iter(byte, text).count() as u64)
}

/// The number of the line that follows `text`.
fn line_at(text: &[u8]) -> u64 {
    count_breaks(text).into_iter().max().unwrap_or(0) + 1
}
