//! Building a column: normalising each text, and numbering the distinct values.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::GROUP;
use super::column::{Column, EMPTY, Value};
use crate::model::Method;
use crate::similarity::{hash, sketch};
use crate::vector::prefetch;

/// Texts are compared by about this many of their first bytes.
const LONGEST: usize = 400;

/// Collects a column in order of record.
pub(crate) struct ColumnBuilder {
    column: Column,
    /// Each value's hash and number, by open addressing, which unlike a library's table can be prefetched.
    slots: Vec<(u64, u32)>,
    /// The first so many values.
    placeholders: u32,
    compact: Vec<u8>,
}

impl ColumnBuilder {
    /// For so many records. Those that hold one of the `placeholders` are taken to have no value.
    pub(crate) fn new<'a>(records: usize, placeholders: impl Iterator<Item = &'a str>) -> Self {
        let mut builder =
            Self { column: Column::default(), slots: vec![(0, 0); 1024], placeholders: 0, compact: Vec::new() };
        builder.extend(placeholders.map(Some));
        builder.column.cells = Vec::with_capacity(records);
        Self { placeholders: builder.column.values.len() as u32, ..builder }
    }

    /// Adds a record for each text.
    pub(crate) fn extend<'a>(&mut self, mut texts: impl Iterator<Item = Option<&'a str>>) {
        let mut group = Vec::with_capacity(GROUP);
        loop {
            group.extend(texts.by_ref().take(GROUP).map(|text| {
                let (text, hash) = text.map_or(("", 0), |text| (text, self.hash(text)));
                prefetch(&self.slots, hash as usize & (self.slots.len() - 1));
                (text, hash)
            }));
            if group.is_empty() {
                return;
            }
            for (text, hash) in group.drain(..) {
                let number = self.intern(text, hash);
                self.repeat(number);
            }
        }
    }

    /// Adds one record. Returns a handle with which [`repeat`](Self::repeat) adds another of the same value.
    pub(crate) fn push(&mut self, text: &str) -> u32 {
        let hash = self.hash(text);
        let number = self.intern(text, hash);
        self.repeat(number);
        number
    }

    pub(crate) fn repeat(&mut self, number: u32) {
        self.column.cells.push(if number < self.placeholders { EMPTY } else { number });
    }

    /// The memory that its distinct values will keep.
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.column.values[..]) + self.column.text.len()
    }

    pub(crate) fn finish(self) -> Column {
        let mut column = self.column;
        column.cells.iter().filter(|cell| **cell != EMPTY).for_each(|cell| column.values[*cell as usize].count += 1);
        column
    }

    /// 0 if it has no letter or digit.
    fn hash(&mut self, raw: &str) -> u64 {
        let text = folded(raw);
        let compact = letters_and_digits(&text, &mut self.compact);
        // In a number, the point and the sign are no mere punctuation.
        match (compact.len() < text.len()).then(|| amount(raw)).flatten() {
            _ if compact.is_empty() => 0,
            Some(amount) => hash(&amount.to_le_bytes()),
            None => hash(compact),
        }
    }

    /// The slot that has a hash, or where it would go.
    fn slot(&self, hash: u64) -> usize {
        let mut slot = hash as usize & (self.slots.len() - 1);
        while ![hash, 0].contains(&self.slots[slot].0) {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    fn intern(&mut self, raw: &str, hash: u64) -> u32 {
        let slot = self.slot(hash);
        match self.slots[slot] {
            _ if hash == 0 => return EMPTY,
            (0, _) => {}
            (_, number) => return number,
        }
        let (Column { values, text: all, .. }, text) = (&mut self.column, folded(raw));
        let (number, start) = (values.len() as u32, all.len());
        append_words(&text[..text.floor_char_boundary(LONGEST)], all);
        let (sketch, amount) = (sketch(Method::JaroWinkler, &all[start..]), amount(raw).unwrap_or(f64::NAN) as f32);
        values.push(Value { hash, sketch, end: all.len(), count: 0, amount });
        self.slots[slot] = (hash, number);
        if 3 * values.len() > 2 * self.slots.len() {
            let larger = vec![(0, 0); 2 * self.slots.len()];
            for entry in std::mem::replace(&mut self.slots, larger).into_iter().filter(|(hash, _)| *hash != 0) {
                let slot = self.slot(entry.0);
                self.slots[slot] = entry;
            }
        }
        number
    }
}

/// Beyond ASCII: lower case without accents, and a space for any punctuation.
fn folded(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let is_accent = |character: char| ('\u{300}'..='\u{36f}').contains(&character);
    let bare = text.nfkd().filter(|character| !is_accent(*character)).nfc().flat_map(char::to_uppercase);
    let spaced =
        |character: char| if character.is_alphanumeric() || is_combining_mark(character) { character } else { ' ' };
    bare.flat_map(char::to_lowercase).map(spaced).collect()
}

/// Each byte in lower case, or 0 if it parts words.
const LOWER: [u8; 256] = {
    let mut table = [0; 256];
    let mut byte = 0u8;
    while byte < u8::MAX {
        byte += 1;
        if byte.is_ascii_alphanumeric() || !byte.is_ascii() {
            table[byte as usize] = byte.to_ascii_lowercase();
        }
    }
    table
};

fn letters_and_digits<'a>(text: &str, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.resize(text.len(), 0);
    let mut length = 0;
    for byte in text.bytes() {
        buffer[length] = LOWER[usize::from(byte)];
        length += usize::from(buffer[length] != 0);
    }
    buffer.truncate(length);
    buffer
}

fn append_words(text: &str, all: &mut String) {
    let (start, mut from) = (all.len(), 0);
    for word in text.as_bytes().split(|byte| LOWER[usize::from(*byte)] == 0) {
        if !word.is_empty() {
            all.extend((all.len() > start).then_some(' '));
            all.push_str(&text[from..from + word.len()]);
        }
        from += word.len() + 1;
    }
    all[start..].make_ascii_lowercase();
}

/// Reads a plain number, perhaps after a currency sign.
fn amount(text: &str) -> Option<f64> {
    if !text.ends_with(|last: char| last.is_ascii_digit()) {
        return None;
    }
    let number = text.trim_ascii().trim_start_matches(['$', '€', '£', '¥']);
    let is_plain = number.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-'));
    is_plain.then(|| number.parse().ok()).flatten()
}
