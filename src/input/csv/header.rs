//! Finding the header: the first line that holds the model's column names, under whichever separator splits it so.

use std::ops::ControlFlow;

use super::Flaw;
use super::scan::{positions, quoted_part, scan, unquote};
use crate::error::Problem;
use crate::input::Wanted;
use crate::input::wanted::{HEADER_LINES, Mapping, Mismatch, likely_header};

pub(super) const SEPARATORS: &[u8] = b",;\t|";

pub(super) struct Header {
    pub mapping: Mapping,
    pub separator: u8,
    /// Where the records start.
    pub end: usize,
}

/// With the offset of the line at fault.
pub(super) enum NoHeader {
    Flaw(Flaw, usize),
    Problem(Problem, usize),
}

/// Looks in the start of a file's text, or in all of it.
pub(super) fn find(text: &[u8], is_whole: bool, wanted: &Wanted) -> Result<Header, NoHeader> {
    let stated = wanted.input.separator();
    let separators = stated.as_ref().map_or(SEPARATORS, std::slice::from_ref);
    let starts = std::iter::once(0).chain(memchr::memchr2_iter(b'\n', b'\r', text).map(|end| end + 1));
    let starts = starts.filter(|start| text.get(*start).is_some_and(|byte| !b"\r\n".contains(byte))).take(HEADER_LINES);
    let splits = |start: usize| {
        separators
            .iter()
            .filter_map(move |separator| Some((*separator, first_record(&text[start..], *separator, is_whole)?)))
    };

    if let Some((names, separator, end)) = wanted.is_open().then(|| guess(text, is_whole, separators)).flatten() {
        let mapping = wanted.match_names(&names).map_err(|mismatch| NoHeader::Problem(mismatch.problem, 0))?;
        return check_encoding(text).map(|()| Header { mapping, separator, end });
    }
    if wanted.input.header == Some(false) {
        let mapping = wanted.in_order();
        let fitting = starts.flat_map(splits).find(|(_, (fields, _))| fields.len() == mapping.width);
        return Ok(Header { mapping, separator: fitting.map_or(separators[0], |(separator, _)| separator), end: 0 });
    }

    let mut nearest: Option<(Mismatch, usize, usize)> = None;
    for start in starts {
        let mut best: Option<Header> = None;
        for (separator, (names, len)) in splits(start) {
            match wanted.match_names(&names) {
                Ok(mapping) if best.as_ref().is_some_and(|best| best.mapping.fit() >= mapping.fit()) => {}
                Ok(mapping) => best = Some(Header { mapping, separator, end: start + len }),
                Err(mismatch) if mismatch.is_final => return Err(NoHeader::Problem(mismatch.problem, start)),
                Err(mismatch) => {
                    let is_nearer = |(other, at, width): &(Mismatch, usize, usize)| {
                        mismatch.found > other.found
                            || mismatch.found == other.found && *at == start && names.len() > *width
                    };
                    if nearest.as_ref().is_none_or(is_nearer) {
                        nearest = Some((mismatch, start, names.len()));
                    }
                }
            }
        }
        if let Some(header) = best {
            return check_encoding(&text[..header.end]).map(|()| header);
        }
    }
    check_encoding(text)?;
    Err(match nearest {
        Some((mismatch, start, _)) if mismatch.found > 0 => NoHeader::Problem(mismatch.problem, start),
        Some((Mismatch { problem, .. }, start, _)) => {
            let hint = problem.hint.clone().unwrap_or_default();
            let settings = "or see `input.separator`, `input.encoding` and `input.header`";
            NoHeader::Problem(problem.hint(format!("{hint}, {settings}")), start)
        }
        None if !is_whole => NoHeader::Problem(Problem::new("there is no header: no line ends in the first 4 MB"), 0),
        None if text.contains(&b'"') => NoHeader::Flaw(Flaw::UnclosedQuote, 0),
        None => NoHeader::Problem(Problem::new("the file is empty: it has no header"), 0),
    })
}

/// With no model to go by: the separator that splits most records alike, the header under it, and that header's end.
fn guess(text: &[u8], is_whole: bool, separators: &[u8]) -> Option<(Vec<String>, u8, usize)> {
    let under = |separator: &u8| {
        let (mut rows, mut ends, mut start) = (Vec::new(), Vec::new(), 0);
        while rows.len() < HEADER_LINES && start < text.len() {
            let Some((fields, len)) = first_record(&text[start..], *separator, is_whole) else { break };
            start += len;
            if fields.iter().any(|field| !field.trim().is_empty()) {
                rows.push(fields);
                ends.push(start);
            }
        }
        let header = likely_header(&rows)?;
        let width = rows[header].len();
        let alike = rows.iter().filter(|row| row.len() == width).count();
        // Decimal commas can split the records alike, but they do not split the header.
        let splits = width > 1 && 2 * alike >= rows.len() - header;
        // Some programs leave out the empty fields at a record's end.
        let is_ragged = !splits && header == 0 && rows.iter().all(|row| (2..=width).contains(&row.len()));
        Some(((splits, is_ragged, alike, width), (rows.swap_remove(header), *separator, ends[header])))
    };
    separators.iter().rev().filter_map(under).max_by_key(|(score, _)| *score).map(|(_, header)| header)
}

fn check_encoding(text: &[u8]) -> Result<(), NoHeader> {
    match std::str::from_utf8(text) {
        // A character that the end of our sample cut in two has no length.
        Err(error) if error.error_len().is_some() => Err(NoHeader::Flaw(Flaw::Encoding, error.valid_up_to())),
        _ => Ok(()),
    }
}

/// The first record's fields and its length, if it ends within the text.
pub(super) fn first_record(text: &[u8], separator: u8, is_whole: bool) -> Option<(Vec<String>, usize)> {
    let (mut ends, mut is_ended) = (Vec::new(), false);
    let inside = scan(text, separator, false, |base, marks| {
        is_ended = marks.record_ends != 0;
        ends.extend(positions(base, marks.field_ends & (marks.record_ends ^ marks.record_ends.wrapping_sub(1))));
        if is_ended { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    if !is_ended {
        ends.push((is_whole && !inside).then_some(text.len())?);
    }
    let mut start = 0;
    let fields = ends.iter().map(|end| {
        let mut field = text[std::mem::replace(&mut start, end + 1)..*end].to_vec();
        let len = quoted_part(&field).map_or(field.len(), |part| unquote(&mut field, part));
        String::from_utf8_lossy(&field[..len]).into_owned()
    });
    Some((fields.collect(), text.len().min(start)))
}
