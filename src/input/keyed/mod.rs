//! JSON and XML: formats in which each record names its own fields.
//!
//! One thread finds where records start and end, which is cheap, and any thread then parses a run of them into a
//! [`Table`]. A record that does not parse is kept whole, and costs no other record.

mod cut;
mod items;
mod json_layout;
mod json_record;
pub(super) mod lines;
mod table;
mod xml_layout;
mod xml_record;

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use rayon::prelude::*;

use super::Wanted;
use super::csv::Chunk;
use super::decode::{Packing, Stream, decode, line_of, not_in_encoding};
use super::delivery::{Records, Source};
use super::reader::{Reader, Run, Runs, Stray, Strays};
use super::wanted::Finder;
use crate::error::{Error, Place, Problem, Result};
use crate::model::MAX_COLUMNS;
use crate::storage::Blob;
use cut::{Cut, Cutter, Failure, Step, Walk};
pub(crate) use items::{ItemReader, ReadItems};
use table::Table;

/// How deep the values of a record may nest.
const MAX_DEPTH: usize = 128;
/// A run has at most this many cells, which bounds the memory that a wide model takes for sparse records.
const RUN_CELLS: usize = 4 << 20;
/// How many records of each possible layout are tried against the model.
const TRIED_RECORDS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    Json,
    Xml,
}

impl Syntax {
    /// By the start of a file's text.
    pub(super) fn of(text: &[u8]) -> Option<Self> {
        let text = text.trim_ascii_start();
        (json_layout::is_json(text).then_some(Self::Json)).or_else(|| xml_layout::is_xml(text).then_some(Self::Xml))
    }
}

/// Where the records are.
#[derive(Clone, Debug, PartialEq)]
enum Layout {
    /// One JSON object on each line.
    Lines,
    /// In the JSON array that these keys lead to. With no keys, in an array at the top, or one after another.
    Json(Vec<String>),
    /// The XML elements at this path from the root.
    Xml(Vec<String>),
}

impl Layout {
    fn path(&self) -> &[String] {
        match self {
            Self::Lines => &[],
            Self::Json(path) | Self::Xml(path) => path,
        }
    }

    fn walk(&self) -> Box<dyn Walk> {
        match self {
            Self::Lines => Box::new(lines::Lines),
            Self::Json(path) => Box::new(json_layout::Document::new(path)),
            Self::Xml(path) => Box::new(xml_layout::Document::new(path)),
        }
    }

    /// The records in the start of a text.
    fn sample(&self, text: &[u8], is_whole: bool) -> Vec<Range<usize>> {
        let (mut walk, mut at, mut spans) = (self.walk(), 0, Vec::new());
        while at < text.len() && spans.len() < TRIED_RECORDS {
            at = match walk.step(text, at, is_whole) {
                Ok(Step::Record(span)) => {
                    spans.push(span.clone());
                    span.end
                }
                Ok(Step::Past(end) | Step::Stray { span: Range { end, .. }, .. }) => end,
                Ok(Step::More) | Err(_) => break,
            };
        }
        spans
    }

    /// Parses records from valid UTF-8 that ends in [`table::PADDING`].
    fn parse<'a>(&self, text: &'a str, spans: &[Range<usize>], finder: &'a Finder) -> Table<'a> {
        let mut table = Table::new(text, spans.len(), finder);
        match self {
            Self::Xml(path) => xml_record::parse(&mut table, spans, path.last().map_or("", String::as_str)),
            _ => json_record::parse(&mut table, spans),
        }
        table
    }
}

/// A JSON or XML file whose records have been located.
#[derive(Debug)]
pub(super) struct Keyed {
    source: Source,
    packing: Packing,
    encoding: &'static Encoding,
    layout: Layout,
    wanted: Wanted,
    finder: Finder,
    strays: Strays,
    stated_source: Option<String>,
    /// Where plain JSON Lines can be cut.
    chunks: Option<Vec<Chunk>>,
}

impl Keyed {
    pub(super) fn open(
        source: &Source,
        blob: &Blob,
        packing: Packing,
        syntax: Syntax,
        start: &[u8],
        wanted: &Wanted,
    ) -> Result<Self> {
        let declared = (syntax == Syntax::Xml).then(|| xml_layout::declared_encoding(start)).flatten();
        let mut file = Self {
            source: source.clone(),
            packing,
            encoding: declared.or(wanted.input.encoding()).unwrap_or(UTF_8),
            layout: Layout::Lines,
            wanted: wanted.clone(),
            finder: wanted.finder(),
            strays: Strays::default(),
            stated_source: None,
            chunks: None,
        };
        for most in [64 << 10, 4 << 20] {
            let mut text = Vec::new();
            file.text(blob)
                .and_then(|text_of| text_of.take(most).read_to_end(&mut text))
                .map_err(source.unreadable())?;
            let is_whole = text.len() < most as usize;
            if syntax == Syntax::Xml {
                file.stated_source = xml_layout::stated_source(&text);
            }
            let is_sure;
            (file.layout, is_sure) = file.choose_layout(syntax, &String::from_utf8_lossy(&text), is_whole)?;
            if is_sure || is_whole {
                break;
            }
        }
        Ok(file)
    }

    /// The layout whose records hold most of the model's columns, and whether more text could not change that.
    fn choose_layout(&self, syntax: Syntax, text: &str, is_whole: bool) -> Result<(Layout, bool)> {
        let (bytes, padded) = (text.as_bytes(), [text, table::PADDING].concat());
        if let Some(stated) = &self.wanted.input.records {
            let path = stated.split('/').filter(|key| !key.is_empty()).map(String::from).collect();
            let layout = if syntax == Syntax::Xml { Layout::Xml(path) } else { Layout::Json(path) };
            // An empty array or parent is a delivery of no records. A path that leads nowhere is not.
            let is_there = match layout.path() {
                [.., parent, _] | [parent] if syntax == Syntax::Xml => xml_layout::has_element(bytes, parent),
                path => path.is_empty() || json_layout::possible(bytes, is_whole).contains(&layout),
            };
            if is_whole && !is_there && layout.sample(bytes, true).is_empty() {
                return Err(self.no_records_at(stated));
            }
            return Ok((layout, true));
        }
        let layouts = match syntax {
            Syntax::Json => json_layout::possible(bytes, is_whole),
            Syntax::Xml => xml_layout::possible(bytes),
        };
        let mut tried = Vec::new();
        for layout in layouts {
            let spans = layout.sample(bytes, is_whole);
            let table = layout.parse(&padded, &spans, &self.finder);
            let fit = match self.wanted.is_open() {
                true => 2 * usize::from(spans.len() > 1) + usize::from(table.own_fields() > 1),
                false => table.seen().into_iter().filter(|seen| *seen).count(),
            };
            if syntax == Syntax::Json && tried.is_empty() && spans.len() > 1 && fit > 0 {
                return Ok((layout, true));
            }
            tried.push(((fit, Reverse(layout.path().len())), spans.len(), layout));
        }
        let saw_outermost = syntax == Syntax::Xml || tried.first().is_some_and(|(_, records, _)| *records > 0);
        tried.sort_by_key(|(rank, records, _)| Reverse((*rank, *records)));
        if let [(best, _, first), (next, _, second), ..] = &tried[..] {
            // Elements side by side are all read, and those with another name are quarantined.
            let outer = |layout: &Layout| layout.path().split_last().map(|(_, outer)| outer.to_vec());
            let are_siblings = syntax == Syntax::Xml && outer(first) == outer(second);
            if best == next && best.0 > 0 && !are_siblings {
                let [first, second] = [first, second].map(|layout| layout.path().join("/"));
                let problem = Problem::new(format!("both `{first}` and `{second}` could be the records"));
                return Err(self.source.refuse(problem.hint("name one as `input.records`")));
            }
        }
        // Where nothing fits, what repeats gives the most helpful account of what is missing.
        Ok(match tried.into_iter().find(|((fit, _), records, _)| *fit > 0 || *records > 1) {
            Some(((fit, _), _, layout)) => (layout, fit > 0 && saw_outermost),
            None if syntax == Syntax::Xml => (xml_layout::usual(bytes, is_whole), false),
            None => (json_layout::usual(bytes, is_whole), false),
        })
    }

    fn no_records_at(&self, path: &str) -> Error {
        let problem = Problem::new(format!("there are no records at `{path}`"));
        self.source.refuse(problem.hint("`input.records` is a path from the top, such as `export/order`"))
    }

    /// What finds the places where a file with these first bytes can be cut, if it can.
    pub(super) fn indexer(&self, head: &[u8]) -> Option<lines::Indexer> {
        let (encoding, mark) = Encoding::for_bom(head).unwrap_or((self.encoding, 0));
        let is_plain = self.packing == Packing::Plain && encoding == UTF_8;
        (is_plain && self.layout == Layout::Lines).then(|| lines::Indexer::new(mark as u64))
    }

    /// What cannot be cut small enough is left to the stream, which cuts finer or says why not.
    pub(super) fn indexed(self, indexer: lines::Indexer) -> Self {
        let chunks = indexer.finish(self.most_records() as u64);
        self.cut(chunks)
    }

    pub(super) fn cut(self, chunks: Option<Vec<Chunk>>) -> Self {
        Self { chunks, ..self }
    }

    fn most_records(&self) -> usize {
        (RUN_CELLS / self.finder.width().max(1)).min(1 << 17)
    }

    fn text(&self, blob: &Blob) -> io::Result<Stream> {
        Ok(decode(self.packing.unpack(blob)?, self.encoding))
    }

    fn cuts(self: &Arc<Self>, blob: &Blob) -> Result<impl Iterator<Item = Result<Cut>> + Send + use<>> {
        let (file, blob, judge) = (self.clone(), blob.clone(), self.clone());
        let text = self.text(&blob).map_err(self.source.unreadable())?;
        let cutter =
            Cutter::new(text, self.layout.walk(), self.most_records(), move |name, text| judge.stray(name, text));
        Ok(cutter.map(move |cut| {
            cut.map_err(|failure| match failure {
                Failure::Io(error) => file.source.unreadable()(error),
                Failure::At(problem, offset) => file.refuse_at(&blob, problem, offset),
            })
        }))
    }

    /// Notes something beside the records. Returns whether it holds a column, and so may be a misnamed record.
    fn stray(&self, name: &str, text: &[u8]) -> bool {
        let padded = [&String::from_utf8_lossy(text), table::PADDING].concat();
        let whole = 0..padded.len() - table::PADDING.len();
        let table =
            Layout::Xml(vec![name.into()]).parse(&padded, &[whole][..usize::from(!text.is_empty())], &self.finder);
        let is_record = table.seen().contains(&true);
        let has_fields = text.is_empty() || table.own_fields() > 0;
        if !is_record && has_fields && !self.wanted.is_open() && self.finder.find(name).is_none() {
            self.strays.note([(name.to_owned(), Stray { order: (u64::MAX, 0), has_value: false })]);
        }
        is_record
    }

    /// The records, and which columns they name.
    fn read(&self, blob: &Blob, cut: Cut, first: u64) -> Result<(Records, Vec<bool>)> {
        let Cut { mut text, spans, offset } = cut;
        text.extend(table::PADDING.as_bytes());
        let valid = simdutf8::compat::from_utf8(&text).map_err(|error| {
            self.refuse_at(blob, not_in_encoding(self.encoding), offset + error.valid_up_to() as u64)
        })?;
        let table = self.layout.parse(valid, &spans, &self.finder);
        if table.is_full() || self.strays.note(table.strays(first)) > MAX_COLUMNS {
            let problem = Problem::new(format!("a delivery may have at most {MAX_COLUMNS} columns"));
            return Err(self.source.refuse(problem.hint("each distinct key or tag of its records counts as one")));
        }
        let (seen, cells) = (table.seen(), table.finish());
        Ok((cells.into_records(text, first), seen))
    }

    fn refuse_at(&self, blob: &Blob, problem: Problem, offset: u64) -> Error {
        // What looks like a tag may be a value, such as an address in angle brackets.
        let may_quote = self.wanted.hides_values && problem.message.contains("`<");
        let problem = if may_quote { Problem::new("this is not valid XML") } else { problem };
        match self.text(blob).and_then(|text| line_of(text, offset)) {
            Ok(line) => problem.at(Place::line(&self.source.name, line)).refused(),
            Err(error) => self.source.unreadable()(error),
        }
    }
}

impl Reader for Keyed {
    /// Reads until every column has been met, which is nearly always in the first record.
    fn find_columns(self: Arc<Self>, blob: &Blob) -> Result<Vec<bool>> {
        let (mut seen, mut cuts) = (vec![false; self.finder.width()], self.cuts(blob)?);
        let (mut next, mut has_parsed, mut wave) = (1, false, 1);
        while !self.wanted.is_content_with(&seen) {
            let number = |cut: Cut| {
                next += cut.spans.len() as u64;
                (next - cut.spans.len() as u64, cut)
            };
            let numbered: Vec<_> =
                cuts.by_ref().take(wave).collect::<Result<Vec<_>>>()?.into_iter().map(number).collect();
            if numbered.is_empty() {
                break;
            }
            let look =
                |(first, cut)| self.read(blob, cut, first).map(|(run, seen)| (run.len > run.unsplit.len(), seen));
            for (parsed, found) in numbered.into_par_iter().map(look).collect::<Result<Vec<_>>>()? {
                has_parsed |= parsed;
                seen.iter_mut().zip(found).for_each(|(seen, found)| *seen |= found);
            }
            wave = 2 * rayon::current_num_threads();
        }
        if let (1, Some(path)) = (next, &self.wanted.input.records)
            && !self.strays.names().is_empty()
        {
            return Err(self.no_records_at(path));
        }
        if !has_parsed {
            return Ok(vec![true; seen.len()]);
        }
        self.wanted.check_seen(&seen, &self.strays.names()).map_err(|problem| self.source.refuse(problem))?;
        // In a hub each record omits what it likes, so no column is absent as a whole.
        Ok(seen.into_iter().map(|seen| seen || self.wanted.nulls_are_empty).collect())
    }

    fn runs(self: Arc<Self>, blob: Blob) -> Result<Runs> {
        Ok(Box::new(self.cuts(&blob)?.map(move |cut| {
            let (cut, file, blob) = (cut?, self.clone(), blob.clone());
            Ok(Run { len: cut.spans.len() as u64, read: Box::new(move |first| Ok(file.read(&blob, cut, first)?.0)) })
        })))
    }

    fn extra_columns(&self) -> Vec<String> {
        // Records name their own fields, and an object may be keyed by addresses or account numbers.
        let may_be_a_value = |name: &str| name.contains('@') || name.bytes().filter(u8::is_ascii_digit).count() > 4;
        let shown = |name: String| {
            if self.wanted.hides_values && may_be_a_value(&name) { crate::text::HIDDEN.into() } else { name }
        };
        self.strays.names().into_iter().map(shown).collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    fn chunks(&self) -> Option<&[Chunk]> {
        self.chunks.as_deref()
    }

    fn read_chunk(&self, blob: &Blob, chunk: &Chunk) -> Result<Records> {
        let mut text = Vec::with_capacity((chunk.bytes.end - chunk.bytes.start) as usize + table::PADDING.len());
        blob.read_into(chunk.bytes.clone(), &mut text).map_err(self.source.unreadable())?;
        let spans: Vec<_> = lines::spans(&text).collect();
        if spans.len() as u64 != chunk.records.end - chunk.records.start {
            return Err(self.source.changed());
        }
        // Offsets are in the decoded text, which has no byte order mark.
        let mark = self.chunks().and_then(<[_]>::first).map_or(0, |first| first.bytes.start);
        Ok(self.read(blob, Cut { text, spans, offset: chunk.bytes.start - mark }, chunk.records.start)?.0)
    }

    fn stated_source(&self) -> Option<&str> {
        self.stated_source.as_deref()
    }
}
