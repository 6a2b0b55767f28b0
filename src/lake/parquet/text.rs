//! Text, from string views or from a dictionary of them.

use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN, StringViewArray};
use arrow::datatypes::{DataType, UInt32Type};
use parquet::basic::Encoding;

use super::choice::{Backoff, Outlook};
use super::column::{Limits, Staged};
use super::compression::Compressor;
use super::flat::{ChunkEnd, Encoder};
use super::statistics::TextBounds;
use super::text_dictionary::{LENGTH_PREFIX, TextDictionary};
use super::{delta, rle};

const UNTRANSLATED: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Text {
    dictionary: TextDictionary,
    /// The entries that finished pages may refer to.
    entries_in_use: usize,
    /// Whether this chunk has stopped adding to its dictionary, or never began.
    is_direct: bool,
    dictionaries: Backoff,
    translation: Translation,
    bounds: TextBounds,
}

/// Our key for each key of an input dictionary, found when a row first uses it.
#[derive(Default)]
struct Translation {
    /// Weak, so that no other array can take the address and yet the buffers are freed.
    source: Option<Weak<dyn Array>>,
    keys: Vec<u32>,
}

impl Translation {
    /// The table for `source`, if one is worth its making: the dictionary is short, or has come before.
    fn table(&mut self, source: &ArrayRef, rows: usize, limits: &Limits) -> Option<&mut [u32]> {
        let is_known = self.source.as_ref().is_some_and(|known| std::ptr::addr_eq(known.as_ptr(), Arc::as_ptr(source)));
        if !is_known {
            self.source = Some(Arc::downgrade(source));
            self.keys.clear();
        }
        if source.len() <= rows - rows / 4 || (is_known && source.len() <= limits.translated_keys) {
            self.keys.resize(source.len(), UNTRANSLATED);
        }
        (!self.keys.is_empty()).then_some(&mut self.keys)
    }
}

impl Text {
    fn stage_texts(&mut self, texts: &StringViewArray, indexes: &[u32], staged: &mut Staged) {
        match self.is_direct {
            true => copy_texts(texts, indexes, staged),
            false => self.dictionary.intern(texts, indexes, &mut staged.keys),
        }
    }

    /// Turns the staged keys back into texts, and forgets the entries that only they used.
    fn give_up_dictionary(&mut self, staged: &mut Staged) {
        for key in staged.keys.drain(..) {
            let text = self.dictionary.text(key);
            staged.numbers.push(text.len() as i64);
            staged.bytes.extend_from_slice(text);
        }
        self.dictionary.freeze(self.entries_in_use);
        self.translation = Translation::default();
        self.dictionaries.record(false);
        self.is_direct = true;
    }
}

impl Encoder for Text {
    fn data_type(&self) -> &DataType {
        &DataType::Utf8View
    }

    fn reads(&self, data_type: &DataType) -> bool {
        match data_type {
            DataType::Dictionary(keys, values) => **keys == DataType::UInt32 && **values == DataType::Utf8View,
            other => *other == DataType::Utf8View,
        }
    }

    fn weigh(&self, array: &dyn Array, rows: &[u32]) -> usize {
        let dictionary = array.as_dictionary_opt::<UInt32Type>();
        let texts = dictionary.map_or(array, |dictionary| dictionary.values()).as_string_view();
        let views: &[u128] = texts.views();
        // The key under a null can be anything.
        let length = |index: u32| views.get(index as usize).map_or(0, |&view| view as u32 as usize);
        let bytes = match dictionary {
            _ if texts.data_buffers().is_empty() => rows.len() * MAX_INLINE_VIEW_LEN as usize,
            Some(dictionary) => {
                let keys: &[u32] = dictionary.keys().values();
                rows.iter().map(|&row| length(keys[row as usize])).sum()
            }
            None => rows.iter().map(|&row| length(row)).sum(),
        };
        bytes + rows.len() * LENGTH_PREFIX
    }

    fn stage(&mut self, array: &ArrayRef, rows: &[u32], limits: &Limits, staged: &mut Staged) {
        let Some(input) = array.as_dictionary_opt::<UInt32Type>() else {
            return self.stage_texts(array.as_string_view(), rows, staged);
        };
        let (texts, keys): (_, &[u32]) = (input.values().as_string_view(), input.keys().values());
        let indexes = rows.iter().map(|&row| keys[row as usize]);
        let table = if self.is_direct { None } else { self.translation.table(input.values(), rows.len(), limits) };
        let Some(table) = table else {
            return self.stage_texts(texts, &Vec::from_iter(indexes), staged);
        };
        let (mut new, mut found) = (Vec::new(), Vec::new());
        for index in indexes.clone() {
            if table[index as usize] == UNTRANSLATED {
                table[index as usize] = 0;
                new.push(index);
                if new.len() == table.len() {
                    break;
                }
            }
        }
        self.dictionary.intern(texts, &new, &mut found);
        new.iter().zip(found).for_each(|(&index, key)| table[index as usize] = key);
        staged.keys.extend(indexes.map(|index| table[index as usize]));
    }

    fn encode(&mut self, staged: &mut Staged, outlook: Outlook, page: &mut Vec<u8>, _: &mut Compressor) -> Encoding {
        if !self.is_direct {
            // A dictionary pays once the average text is used twice.
            let population =
                (outlook.values_expected / 2).min(self.dictionary.entries_within(outlook.dictionary_bytes));
            if outlook.is_within(self.dictionary.len(), population.max(1)) {
                self.entries_in_use = self.dictionary.len();
                rle::encode_keys(&staged.keys, self.entries_in_use, page);
                return Encoding::RLE_DICTIONARY;
            }
            self.give_up_dictionary(staged);
        }
        let mut rest = staged.bytes.as_slice();
        self.bounds.include(staged.numbers.iter().filter_map(|&length| rest.split_off(..length as usize)));
        delta::encode_int32(&staged.numbers, page);
        page.extend_from_slice(&staged.bytes);
        Encoding::DELTA_LENGTH_BYTE_ARRAY
    }

    fn memory(&self) -> usize {
        self.dictionary.memory() + self.bounds.memory()
    }

    fn finish_chunk(&mut self, nulls: u64) -> ChunkEnd {
        let Self { dictionary, is_direct, mut dictionaries, mut bounds, .. } = std::mem::take(self);
        if !is_direct {
            dictionaries.record(true);
        }
        self.is_direct = !dictionaries.should_try();
        self.dictionaries = dictionaries;

        let entries = dictionary.len();
        bounds.include((0..entries as u32).map(|key| dictionary.text(key)));
        ChunkEnd {
            dictionary: (entries > 0).then(|| (entries, dictionary.into_plain())),
            statistics: bounds.statistics(nulls),
        }
    }
}

fn copy_texts(texts: &StringViewArray, indexes: &[u32], staged: &mut Staged) {
    let (views, bytes): (&[u128], _) = (texts.views(), &mut staged.bytes);
    staged.numbers.extend(indexes.iter().map(|&index| {
        let view = views[index as usize];
        let length = view as u32;
        if length <= MAX_INLINE_VIEW_LEN {
            // A copy of fixed size is a single instruction.
            let end = bytes.len() + length as usize;
            bytes.extend_from_slice(&(view >> u32::BITS).to_le_bytes());
            bytes.truncate(end);
        } else {
            bytes.extend_from_slice(texts.value(index as usize).as_bytes());
        }
        i64::from(length)
    }));
}
