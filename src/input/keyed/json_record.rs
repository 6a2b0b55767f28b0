//! Parsing JSON objects straight into columns. A number is never converted, so it keeps every digit.
//!
//! Records nearly always repeat the keys and the spacing of the one before. So the bytes between two values are
//! remembered, and one comparison then takes the comma, the key and the colon.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16};

use super::MAX_DEPTH;
use super::table::{RECORD, Table};

/// What was expected, and at which offset.
type Parsed<T> = Result<T, (&'static str, usize)>;

const TOO_DEEP: &str = "no deeper nesting";

/// The bytes that last led from one place in an object to a value, and that value's key.
#[derive(Clone, Default)]
struct Lead {
    /// Up to 16 bytes, and the mask that keeps as many.
    first: u128,
    mask: u128,
    rest: Vec<u8>,
    len: usize,
    key: usize,
}

struct Parser<'t, 'a> {
    table: &'t mut Table<'a>,
    /// With its padding.
    bytes: &'a [u8],
    /// Of the current record.
    end: usize,
    /// For key `k`: at `2k` the lead into its own object, and at `2k + 1` the lead that follows its value.
    leads: Vec<Lead>,
}

pub(super) fn parse(table: &mut Table<'_>, spans: &[Range<usize>]) {
    let mut parser = Parser { bytes: table.text.as_bytes(), table, end: 0, leads: vec![Lead::default(); 2] };
    for span in spans {
        parser.end = span.end;
        let parsed = parser.record(span.start).map_err(|(expected, at)| {
            let character = String::from_utf8_lossy(&parser.bytes[span.start..at.min(span.end)]).chars().count() + 1;
            match expected {
                TOO_DEEP => format!("the record nests more than {MAX_DEPTH} deep"),
                _ if at >= span.end => format!("the record is not a JSON object: it ends where {expected} should be"),
                _ => format!("the record is not a JSON object: character {character} should be {expected}"),
            }
        });
        parser.table.end_record(span.clone(), parsed);
    }
}

/// Parses arrays of objects, each object to a row. Returns where each array's rows start and the last one's end, and
/// what is wrong with any of the arrays.
pub(super) fn parse_lists(table: &mut Table<'_>, spans: &[Range<usize>]) -> (Vec<i32>, Vec<(usize, String)>) {
    let mut parser = Parser { bytes: table.text.as_bytes(), table, end: 0, leads: vec![Lead::default(); 2] };
    let (mut offsets, mut faults, mut rows) = (vec![0], Vec::new(), 0);
    for (list, span) in spans.iter().enumerate() {
        parser.end = span.end;
        if let Some(Err((expected, at))) = (!span.is_empty()).then(|| parser.list(span.start, &mut rows)) {
            let character = String::from_utf8_lossy(&parser.bytes[span.start..at.min(span.end)]).chars().count() + 1;
            faults.push((list, format!("character {character} should be {expected}")));
        }
        offsets.push(rows);
    }
    (offsets, faults)
}

impl Parser<'_, '_> {
    fn list(&mut self, start: usize, rows: &mut i32) -> Parsed<()> {
        let (mut at, first) = (self.after_space(self.expect(start, b'[', "`[`")?), *rows);
        while self.byte(at) != b']' {
            let item = if *rows == first { at } else { self.expect(at, b',', "`,` or `]`")? };
            let parsed = self.object(self.expect(item, b'{', "`{`")?, RECORD, 2);
            self.table.end_record(item..item, Ok(()));
            *rows += 1;
            at = self.after_space(parsed?);
        }
        if at + 1 < self.end { Err(("the end of the list", at + 1)) } else { Ok(()) }
    }

    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        if at < self.end { self.bytes[at] } else { 0 }
    }

    #[inline(always)]
    fn sixteen(&self, at: usize) -> [u8; 16] {
        self.bytes[at..at + 16].try_into().unwrap_or_default()
    }

    #[inline(always)]
    fn after_space(&self, mut at: usize) -> usize {
        while self.byte(at).is_ascii_whitespace() {
            at += 1;
        }
        at
    }

    /// The offset after a mark, which white space may precede.
    fn expect(&self, at: usize, mark: u8, expected: &'static str) -> Parsed<usize> {
        let at = self.after_space(at);
        if self.byte(at) == mark { Ok(at + 1) } else { Err((expected, at)) }
    }

    fn record(&mut self, start: usize) -> Parsed<()> {
        let end = self.object(self.expect(start, b'{', "`{`")?, RECORD, 1)?;
        match self.after_space(end) {
            at if at < self.end => Err(("the end of the record", at)),
            _ => Ok(()),
        }
    }

    /// Reads the members of the object at `outer`, from after its `{` to after its `}`.
    fn object(&mut self, mut at: usize, outer: usize, depth: usize) -> Parsed<usize> {
        let mut place = 2 * outer;
        loop {
            let lead = &self.leads[place];
            let is_same = u128::from_le_bytes(self.sixteen(at)) & lead.mask == lead.first
                && lead.len != 0
                && at + lead.len <= self.end
                && (lead.len <= 16 || self.bytes[at + 16..at + lead.len] == lead.rest);
            if !is_same {
                let next = self.after_space(at);
                if self.byte(next) == b'}' {
                    return Ok(next + 1);
                }
                self.learn_lead(at, outer, place)?;
            }
            let Lead { len, key, .. } = self.leads[place];
            at = self.value(at + len, key, depth)?;
            place = 2 * key + 1;
        }
    }

    fn learn_lead(&mut self, start: usize, outer: usize, place: usize) -> Parsed<()> {
        let at = if place.is_multiple_of(2) { start } else { self.expect(start, b',', "`,` or `}`")? };
        let first = self.expect(at, b'"', "a key in double quotes")?;
        let (last, is_escaped) = self.string(first)?;
        let len = self.after_space(self.expect(last + 1, b':', "`:`")?) - start;
        let key = match is_escaped {
            true => self.table.key(outer, '.', &self.unescaped(first, last)?),
            false => self.table.key(outer, '.', &self.table.text[first..last]),
        };
        self.leads.resize(2 * self.table.keys.len(), Lead::default());
        let mask = u128::MAX >> (8 * 16_usize.saturating_sub(len));
        let first = u128::from_le_bytes(self.sixteen(start)) & mask;
        let lead = &mut self.leads[place];
        (lead.first, lead.mask, lead.len, lead.key) = (first, mask, len, key);
        lead.rest.clear();
        lead.rest.extend(&self.bytes[start + len.min(16)..start + len]);
        Ok(())
    }

    /// Reads the value of a key, and returns the offset after it.
    #[inline(always)]
    fn value(&mut self, at: usize, key: usize, depth: usize) -> Parsed<usize> {
        match self.byte(at) {
            b'"' => {
                let (end, is_escaped) = self.string(at + 1)?;
                if is_escaped && self.table.is_wanted(key) {
                    self.table.set_copy(key, &self.unescaped(at + 1, end)?, false);
                } else {
                    self.table.set(key, at + 1, end);
                }
                Ok(end + 1)
            }
            b'0'..=b'9' | b'-' => {
                let end = self.number(at)?;
                self.table.set_number(key, at, end);
                Ok(end)
            }
            _ => self.other_value(at, key, depth),
        }
    }

    fn other_value(&mut self, at: usize, key: usize, depth: usize) -> Parsed<usize> {
        let at = self.after_space(at);
        let end = match self.byte(at) {
            b'"' | b'0'..=b'9' | b'-' => return self.value(at, key, depth),
            b'{' if self.table.keys[key].is_entered && depth < MAX_DEPTH => {
                let end = self.object(at + 1, key, depth + 1)?;
                self.table.entered(key);
                if !self.table.is_wanted(key) {
                    return Ok(end);
                }
                end
            }
            _ => self.skip(at, depth)?,
        };
        if self.byte(at) == b'n' {
            self.table.set_null(key);
        } else {
            self.table.set(key, at, end);
        }
        Ok(end)
    }

    /// Checks a value whose insides have no column, and returns the offset after it.
    fn skip(&self, at: usize, depth: usize) -> Parsed<usize> {
        let at = self.after_space(at);
        let (close, expected) = match self.byte(at) {
            b'"' => return Ok(self.string(at + 1)?.0 + 1),
            b'0'..=b'9' | b'-' => return self.number(at),
            b'{' | b'[' if depth >= MAX_DEPTH => return Err((TOO_DEEP, at)),
            b'{' => (b'}', "`,` or `}`"),
            b'[' => (b']', "`,` or `]`"),
            _ => return self.word(at),
        };
        let mut at = self.after_space(at + 1);
        let mut is_first = true;
        while self.byte(at) != close {
            if !std::mem::take(&mut is_first) {
                at = self.expect(at, b',', expected)?;
            }
            if close == b'}' {
                let (last, _) = self.string(self.expect(at, b'"', "a key in double quotes")?)?;
                at = self.expect(last + 1, b':', "`:`")?;
            }
            at = self.after_space(self.skip(at, depth + 1)?);
        }
        Ok(at + 1)
    }

    /// The last three are not JSON, but Python writes them.
    fn word(&self, at: usize) -> Parsed<usize> {
        let rest = self.bytes.get(at..self.end).unwrap_or_default();
        let words = ["null", "true", "false", "NaN", "Infinity", "-Infinity"];
        words.iter().find(|word| rest.starts_with(word.as_bytes())).map(|word| at + word.len()).ok_or(("a value", at))
    }

    #[inline(always)]
    fn number(&self, start: usize) -> Parsed<usize> {
        let Ok(mut at) = self.digits(start + usize::from(self.bytes[start] == b'-')) else { return self.word(start) };
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if self.byte(at) | 0x20 == b'e' {
            at = self.digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        Ok(at)
    }

    /// The offset after one or more digits.
    #[inline(always)]
    fn digits(&self, start: usize) -> Parsed<usize> {
        let mut at = start;
        loop {
            let bytes = self.sixteen(at);
            let digits =
                dispatch!(Level::baseline(), simd => (u8x16::from_slice(simd, &bytes) - b'0').simd_le(9).to_bitmask());
            let count = digits.trailing_ones() as usize;
            at += count;
            if count < 16 {
                return if at > start && at <= self.end { Ok(at) } else { Err(("a digit", start)) };
            }
        }
    }

    /// From after an opening quote: the offset of the closing one, and whether there is an escape between them.
    #[inline(always)]
    fn string(&self, mut at: usize) -> Parsed<(usize, bool)> {
        let mut is_escaped = false;
        while at < self.end {
            let bytes = self.sixteen(at);
            let marks = dispatch!(Level::baseline(), simd => {
                let bytes = u8x16::from_slice(simd, &bytes);
                (bytes.simd_eq(b'"') | bytes.simd_eq(b'\\')).to_bitmask()
            });
            if marks == 0 {
                at += 16;
                continue;
            }
            at += marks.trailing_zeros() as usize;
            if self.byte(at) == b'"' {
                return Ok((at, is_escaped));
            }
            (at, is_escaped) = (at + 2, true);
        }
        Err(("a closing quote", self.end))
    }

    fn unescaped(&self, first: usize, last: usize) -> Parsed<String> {
        serde_json::from_str(&self.table.text[first - 1..=last])
            .map_err(|error| ("part of a valid escape", first - 2 + error.column().max(1)))
    }
}
