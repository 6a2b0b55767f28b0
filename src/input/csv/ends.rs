//! The control records around a file's data: the lines at its top, and its trailer.

use std::io::{self, Read};

use super::Csv;
use super::header::{SEPARATORS, first_record};
use crate::storage::Blob;

/// How much of either end is looked at.
const END_BYTES: usize = 64 << 10;

impl Csv {
    /// The value of a field at the top of the file. A number counts the fields of the first line. A name is a label
    /// above the header, with its value after `=` or `:` or in the next field, or else a column of the first record.
    pub(in crate::input) fn header_field(&self, blob: &Blob, field: &str) -> io::Result<Option<String>> {
        let mut text = Vec::new();
        self.text(blob)?.take(END_BYTES as u64).read_to_end(&mut text)?;
        let split = |line: &[u8], separator| first_record(line, separator, true).map(|(fields, _)| fields);
        let fields = |line: &[u8]| {
            let separators = std::iter::once(&self.separator).chain(SEPARATORS);
            let fields = separators.filter_map(|separator| split(line, *separator)).find(|fields| fields.len() > 1);
            fields.or_else(|| split(line, self.separator)).unwrap_or_default()
        };
        let lines = |text: &[u8]| -> Vec<Vec<String>> {
            text.split(|byte| b"\r\n".contains(byte))
                .filter(|line| !line.trim_ascii().is_empty())
                .take(200)
                .map(fields)
                .collect()
        };
        let value = |fields: &[String], at: usize| Some(fields.get(at)?.trim().to_owned());
        if let Ok(number) = field.parse::<usize>() {
            return Ok(lines(&text).first().and_then(|first| value(first, number.checked_sub(1)?)));
        }

        // The decoded text has no byte order mark, which `start` counts when the file is cut in place.
        let mark = if self.chunks.is_some() && blob.read(0..blob.size().min(3))? == "\u{feff}" { 3 } else { 0 };
        let (top, records) = text.split_at((self.start as usize - mark).min(text.len()));
        let (mut above, is_named) = (lines(top), |text: &str| text.trim().eq_ignore_ascii_case(field));
        let column = above.pop().and_then(|header| header.iter().position(|name| is_named(name)));
        let labelled = |fields: &Vec<String>| {
            fields.iter().enumerate().find_map(|(at, text)| {
                let (label, rest) = text.split_once(['=', ':']).unwrap_or((text, ""));
                let rest = Some(rest.trim().to_owned()).filter(|rest| !rest.is_empty());
                is_named(label.trim_start_matches('#')).then(|| rest.or_else(|| value(fields, at + 1)))?
            })
        };
        Ok(above.iter().find_map(labelled).or_else(|| value(lines(records).first()?, column?)))
    }

    /// Takes the last line out of the records, and returns it. There is none if the file ends with its header.
    pub(in crate::input) fn take_trailer(&mut self, blob: &Blob) -> io::Result<Option<String>> {
        let (mut offset, mut tail) = (0, Vec::new());
        if self.chunks.is_some() {
            offset = blob.size().saturating_sub(END_BYTES as u64);
            blob.read_into(offset..blob.size(), &mut tail)?;
        } else {
            let mut text = self.text(blob)?;
            while text.by_ref().take(1 << 20).read_to_end(&mut tail)? > 0 {
                offset += tail.drain(..tail.len().saturating_sub(END_BYTES)).len() as u64;
            }
        }
        let Some(last) = tail.iter().rposition(|byte| !byte.is_ascii_whitespace() && *byte != self.separator) else {
            return Ok(None);
        };
        let first = memchr::memrchr2(b'\n', b'\r', &tail[..last]).map_or(0, |line_break| line_break + 1);
        let end = offset + first as u64;
        if end < self.start {
            return Ok(None);
        }
        self.end = end;
        if let Some(chunks) = &mut self.chunks {
            chunks.retain(|chunk| chunk.bytes.start < end);
            if let Some(chunk) = chunks.last_mut().filter(|chunk| chunk.bytes.end > end && !chunk.records.is_empty()) {
                (chunk.bytes.end, chunk.records.end) = (end, chunk.records.end - 1);
            }
            chunks.retain(|chunk| !chunk.records.is_empty());
        }
        // A spreadsheet pads the line with separators.
        Ok(Some(String::from_utf8_lossy(&tail[first..=last]).into_owned()))
    }
}
