//! Whole records to columns of views into their own text.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray, new_null_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::DataType;

use super::Flaw;
use super::scan::{is_blank, positions, quoted_part, scan, unquote};
use crate::input::delivery::{Records, Unsplit};
use crate::input::wanted::Mapping;
use crate::text::INLINE;

/// Fields are gathered for this many records at a time, so that their text stays in the nearest cache.
const TILE: usize = 128;

/// Room for a last line break, one record of empty fields, and loading a whole view at the start of any field.
pub(super) fn padding(mapping: &Mapping) -> usize {
    1 + mapping.width + INLINE + 1
}

/// Where the fields are.
struct Fields {
    /// Field `i` is `starts[i]..starts[i + 1] - 1`.
    starts: Vec<u32>,
    /// For each record, the field after its last.
    record_ends: Vec<u32>,
    /// The fields that need [`unquote`], in order.
    irregular: Vec<u32>,
}

impl Fields {
    fn find(text: &[u8], separator: u8) -> Option<Self> {
        let (mut starts, mut record_ends, mut irregular, mut count) =
            (vec![0_u32; text.len() / 8 + 65], Vec::new(), Vec::new(), 0);
        let inside = scan(
            text,
            separator,
            false,
            #[inline(always)]
            |base, marks| {
                let field_at =
                    |position: usize| count as u32 + (marks.field_ends & !(u64::MAX << position)).count_ones();
                for end in positions(0, marks.record_ends) {
                    record_ends.push(field_at(end) + 1);
                }
                for quote in positions(0, marks.irregular) {
                    irregular.push(field_at(quote));
                }
                if starts.len() < count + 65 {
                    starts.resize(2 * starts.len() + 64, 0);
                }
                // Eight at a time whether or not there are eight: a loop of varying length would be mispredicted.
                let mut bits = marks.field_ends;
                for eight in starts[count + 1..count + 65].as_chunks_mut::<8>().0 {
                    for start in eight {
                        *start = base as u32 + bits.trailing_zeros() + 1;
                        bits &= bits.wrapping_sub(1);
                    }
                    if bits == 0 {
                        break;
                    }
                }
                count += marks.field_ends.count_ones() as usize;
                ControlFlow::Continue(())
            },
        );
        starts.truncate(count + 1);
        irregular.dedup();
        (!inside).then_some(Self { starts, record_ends, irregular })
    }

    fn span(&self, first: u32, end: u32) -> std::ops::Range<usize> {
        self.starts[first as usize] as usize..self.starts[end as usize] as usize - 1
    }
}

/// Splits whole records, the first of which has the number `first`. Fails with an offset in `text`.
pub(super) fn split(
    mut text: Vec<u8>,
    separator: u8,
    header: &[u8],
    mapping: &Mapping,
    first: u64,
) -> Result<Records, (Flaw, usize)> {
    if simdutf8::basic::from_utf8(&text).is_err() {
        return Err((Flaw::Encoding, std::str::from_utf8(&text).err().map_or(0, |error| error.valid_up_to())));
    }
    text.push(b'\n');
    let mut fields = Fields::find(&text, separator).ok_or((Flaw::UnclosedQuote, 0_usize))?;
    // A record that does not split is given empty fields in the padding, so the loops below need no special case.
    let (end_of_text, stand_in) = (text.len() as u32, fields.starts.len() as u32);
    fields.starts.extend(end_of_text..=end_of_text + mapping.width as u32);
    text.resize(text.len() + padding(mapping) - 1, 0);
    let quoted: Vec<_> =
        fields.irregular.iter().map(|field| quoted_part(&text[fields.span(*field, field + 1)])).collect();
    let mut misquoted =
        fields.irregular.iter().zip(&quoted).filter(|(_, part)| part.is_none()).map(|(field, _)| *field).peekable();
    let (mut rows, mut unsplit, mut start) = (Vec::with_capacity(fields.record_ends.len()), Vec::new(), 0);
    for end in &fields.record_ends {
        let (record, count) = (&text[fields.span(start, *end)], (end - start) as usize);
        let mut has_escapes = false;
        while let Some(field) = misquoted.next_if(|field| field < end) {
            let field = &text[fields.span(field, field + 1)];
            if holds_records(field, separator, mapping.width) {
                return Err((Flaw::UnclosedQuote, fields.span(start, *end).start));
            }
            has_escapes |= memchr::memmem::find(field, b"\\\"").is_some();
        }
        let is_header = || mapping.width > 1 && record.strip_prefix("\u{feff}".as_bytes()).unwrap_or(record) == header;
        let fault = match count {
            _ if is_blank(record, separator) => None,
            _ if has_escapes => Some("a quote comes after a backslash: set `input.quotes: backslash`".into()),
            _ if count == mapping.width && !is_header() => {
                rows.push(start);
                None
            }
            _ if count == mapping.width => Some("the record repeats the header".into()),
            1 => Some(format!("the record has 1 field, not {}", mapping.width)),
            _ => Some(format!("the record has {count} fields, not {}", mapping.width)),
        };
        if let Some(fault) = fault {
            unsplit.push(Unsplit { row: rows.len(), record: String::from_utf8_lossy(record).into_owned(), fault });
            rows.push(stand_in);
        }
        start = *end;
    }

    let mut views: Vec<Option<Vec<u128>>> = vec![None; mapping.width];
    mapping.positions.iter().flatten().for_each(|position| views[*position] = Some(Vec::with_capacity(rows.len())));
    let has_quotes = memchr::memchr(b'"', &text).is_some();
    for tile in rows.chunks(TILE) {
        for (position, views) in views.iter_mut().enumerate() {
            match views {
                Some(views) if has_quotes => gather::<true>(&text, &fields.starts[position..], tile, views),
                Some(views) => gather::<false>(&text, &fields.starts[position..], tile, views),
                None => {}
            }
        }
    }
    let mut whole_rows = rows.iter().enumerate().filter(|(_, first)| **first != stand_in).peekable();
    for (field, part) in fields.irregular.iter().zip(quoted) {
        while whole_rows.next_if(|(_, first)| **first + mapping.width as u32 <= *field).is_some() {}
        if let Some((row, first)) = whole_rows.peek()
            && let Some(views) = field.checked_sub(**first).and_then(|position| views[position as usize].as_mut())
        {
            let span = fields.span(*field, field + 1);
            let len = part.map_or(span.len(), |part| unquote(&mut text[span.clone()], part));
            views[*row] = view(&text, span.start, len);
        }
    }

    let nulls = (!unsplit.is_empty())
        .then(|| NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |row| rows[row] != stand_in)));
    let buffers = vec![Buffer::from_vec(text)];
    let into_column = |views: Vec<u128>| -> ArrayRef {
        // SAFETY: `view` made each from a range of the buffer. The text was checked to be UTF-8 and is cut only at
        // ASCII bytes: a field that starts with a quote and does not end with one is irregular, and was made again.
        Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), buffers.clone(), nulls.clone()) })
    };
    let by_position: Vec<_> = views.into_iter().map(|views| views.map(into_column)).collect();
    let column = |position: &Option<usize>| {
        position
            .and_then(|position| by_position[position].clone())
            .unwrap_or_else(|| new_null_array(&DataType::Utf8View, rows.len()))
    };
    Ok(Records { columns: mapping.positions.iter().map(column).collect(), unsplit, first, len: rows.len() })
}

/// Whether a field that does not end with its closing quote has run over other records, to some quote of theirs.
fn holds_records(field: &[u8], separator: u8, width: usize) -> bool {
    memchr::memchr2(b'\n', b'\r', field).is_some() && memchr::memchr_iter(separator, field).count() + 1 >= width
}

/// Appends a view of field `starts[first]` for each `first` in `records`.
#[inline(never)]
fn gather<const MAY_BE_QUOTED: bool>(text: &[u8], starts: &[u32], records: &[u32], views: &mut Vec<u128>) {
    views.extend(records.iter().map(move |first| {
        let Some(&[start, next]) = starts.get(*first as usize..*first as usize + 2) else { return 0 };
        let quoted = u32::from(MAY_BE_QUOTED && text.get(start as usize) == Some(&b'"'));
        view(text, (start + quoted) as usize, (next - 1 - start - 2 * quoted) as usize)
    }));
}

/// Arrow's view of `len` bytes at `start` of buffer 0, made without a branch on the length.
#[inline(always)]
pub(in crate::input) fn view(text: &[u8], start: usize, len: usize) -> u128 {
    /// For each length, which of the first four bytes and of the next eight a view keeps.
    const KEPT: [(u64, u64); INLINE + 2] = {
        let (mut masks, mut len) = ([(u64::MAX << 32, 0); INLINE + 2], 0);
        while len <= INLINE {
            let kept = ((1_u128 << (8 * len)) - 1) << 32;
            masks[len] = (kept as u64, (kept >> 64) as u64);
            len += 1;
        }
        masks
    };
    let Some(bytes) = text.get(start..start + INLINE) else { return 0 };
    let word = |at: usize| bytes[at..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
    let (head, tail) = KEPT[len.min(INLINE + 1)];
    let offset = std::hint::select_unpredictable(len > INLINE, (start as u64) << 32, 0);
    u128::from(word(0) << 32 & head | len as u64) | u128::from(word(4) & tail | offset) << 64
}
