//! Cutting a stream of text into runs of whole records, without parsing them.

use std::io::{self, Read};
use std::ops::Range;

use crate::error::Problem;
use crate::input::decode::Stream;
use crate::input::{MAX_RECORD_BYTES, RUN_BYTES, RUN_RECORDS};

/// Small, since the first run is also read to learn the columns.
const FIRST_READ: usize = 32 << 10;

/// What comes next in a text.
pub(super) enum Step {
    Record(Range<usize>),
    /// Something that holds data and is not a record. Its span is empty if it cannot be a misnamed one.
    Stray {
        name: String,
        span: Range<usize>,
    },
    /// Nothing of interest up to this offset.
    Past(usize),
    /// Something that does not end within the text.
    More,
}

/// A format's way through a document.
pub(super) trait Walk: Send {
    /// Looks at `text[at..]`, which is not empty. After [`Step::More`] it is asked again, with more text.
    fn step(&mut self, text: &[u8], at: usize, is_last: bool) -> Result<Step, String>;

    /// Whether the document may end here.
    fn is_complete(&self) -> bool;
}

/// Some records, with their text and its offset.
pub(super) struct Cut {
    pub text: Vec<u8>,
    pub spans: Vec<Range<usize>>,
    pub offset: u64,
}

pub(super) enum Failure {
    Io(io::Error),
    At(Problem, u64),
}

pub(super) struct Cutter<F> {
    /// `None` once it has been read to its end.
    stream: Option<Stream>,
    walk: Box<dyn Walk>,
    most_records: usize,
    /// Given a stray's name and text, says whether to take it for a record.
    is_record: F,
    read_size: usize,
    carried: Vec<u8>,
    offset: u64,
    /// Whether nothing ends within the carried text.
    is_stalled: bool,
    is_done: bool,
}

impl<F: Fn(&str, &[u8]) -> bool> Cutter<F> {
    pub(super) fn new(stream: Stream, walk: Box<dyn Walk>, most_records: usize, is_record: F) -> Self {
        let (stream, read_size, carried) = (Some(stream), FIRST_READ, Vec::new());
        Self { stream, walk, most_records, is_record, read_size, carried, offset: 0, is_stalled: true, is_done: false }
    }

    /// Reads less at a time, so that small texts are cut in many places.
    #[cfg(test)]
    pub(super) fn reading(self, read_size: usize) -> Self {
        Self { read_size, ..self }
    }

    fn cut(&mut self) -> Result<Cut, Failure> {
        let mut text = std::mem::take(&mut self.carried);
        if let Some(stream) = self.stream.as_mut().filter(|_| self.is_stalled) {
            let wanted = self.read_size.max(text.len()).min(MAX_RECORD_BYTES + 1 - text.len());
            text.reserve_exact(wanted + super::table::PADDING.len());
            if stream.take(wanted as u64).read_to_end(&mut text).map_err(Failure::Io)? < wanted {
                self.stream = None;
            }
        }
        let (is_last, offset) = (self.stream.is_none(), self.offset);
        let fail = |problem, at: usize| Err(Failure::At(problem, offset + at as u64));
        let (mut at, mut spans) = (0, Vec::new());
        while at < text.len() && spans.len() < self.most_records {
            at = match self.walk.step(&text, at, is_last) {
                Ok(Step::Stray { name, span }) if !(self.is_record)(&name, &text[span.clone()]) => span.end,
                Ok(Step::Record(span) | Step::Stray { span, .. }) => {
                    spans.push(span.clone());
                    span.end
                }
                Ok(Step::Past(end)) => end,
                Ok(Step::More) if is_last => {
                    let problem = Problem::new("what starts here is never closed");
                    return fail(problem.hint("the file may be cut short, or lack a quote, bracket or end tag"), at);
                }
                Ok(Step::More) if text.len() - at > MAX_RECORD_BYTES => {
                    let most = MAX_RECORD_BYTES >> 20;
                    return fail(Problem::new(format!("the record that starts here is longer than {most} MB")), at);
                }
                Ok(Step::More) => break,
                Err(message) => return fail(Problem::new(message), at),
            };
        }
        self.is_done = is_last && at == text.len();
        if self.is_done && !self.walk.is_complete() {
            return fail(Problem::new("the file ends before its document does").hint("it may be cut short"), at);
        }
        self.is_stalled = spans.len() < self.most_records;
        if spans.len() < self.most_records.min(RUN_RECORDS as usize) {
            self.read_size = (self.read_size * 2).min(RUN_BYTES as usize);
        }
        self.carried = text.split_off(at);
        self.offset += at as u64;
        Ok(Cut { text, spans, offset })
    }
}

impl<F: Fn(&str, &[u8]) -> bool> Iterator for Cutter<F> {
    type Item = Result<Cut, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.is_done {
            match self.cut() {
                Ok(cut) if cut.spans.is_empty() => {}
                other => {
                    self.is_done |= other.is_err();
                    return Some(other);
                }
            }
        }
        None
    }
}
