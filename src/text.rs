//! Text columns.
//!
//! Between the judge and the writer, text is always a dictionary over views. A column of few distinct values is
//! interned, so that each rule runs once per value; any other has identity keys. One Arrow type serves both, which
//! lets the data decide batch by batch within a plan whose schema is fixed.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, StringViewArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, FieldRef, UInt32Type};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use hashbrown::hash_table::{Entry, HashTable};

use crate::vector::vectorised;

/// Nulls are in the keys. Values may repeat or go unused.
pub(crate) type Text = DictionaryArray<UInt32Type>;

/// A view holds this many bytes itself.
pub(crate) const INLINE: usize = 12;

/// What a message shows in place of a value of an entity that has masks.
pub(crate) const HIDDEN: &str = "(value hidden)";

pub(crate) fn data_type() -> DataType {
    DataType::Dictionary(Box::new(DataType::UInt32), Box::new(DataType::Utf8View))
}

/// The type in which a column of a table travels through a plan.
pub(crate) fn in_flight(stored: &DataType) -> DataType {
    if *stored == DataType::Utf8View { data_type() } else { stored.clone() }
}

/// Pairs keys with values. `None` if a key, even a null one, is out of range.
fn checked(keys: UInt32Array, values: ArrayRef) -> Option<Text> {
    let greatest = vectorised(
        #[inline(always)]
        || keys.values().iter().fold(0, |greatest, key| greatest.max(*key)),
    );
    // SAFETY: every key is an index of `values`.
    ((greatest as usize) < values.len()).then(|| unsafe { Text::new_unchecked(keys, values) })
}

/// Pairs keys with values, much faster than Arrow's own check of keys with nulls.
pub(crate) fn from_parts(keys: UInt32Array, values: ArrayRef) -> Text {
    checked(keys.clone(), values.clone()).unwrap_or_else(|| Text::new(keys, values))
}

/// One value for each row.
pub(crate) fn identity(values: StringViewArray) -> Text {
    static COUNTING: LazyLock<ScalarBuffer<u32>> = LazyLock::new(|| (0..1 << 15).collect());
    let rows = values.len();
    let keys = if rows <= COUNTING.len() { COUNTING.slice(0, rows) } else { (0..rows as u32).collect() };
    let (views, buffers, nulls) = values.into_parts();
    // SAFETY: the same views. Arrow requires those of null rows to be valid too.
    let values = unsafe { StringViewArray::new_unchecked(views, buffers, None) };
    from_parts(UInt32Array::new(keys, nulls), Arc::new(values))
}

/// Any column as [`Text`].
pub(crate) fn dictionary(column: &ArrayRef) -> Result<Text, ArrowError> {
    match column.as_dictionary_opt::<UInt32Type>() {
        Some(text) if text.value_type() == DataType::Utf8View => Ok(text.clone()),
        _ => Ok(identity(views(column)?)),
    }
}

/// Each value of any column as JSON, and null for null.
pub(crate) fn json(column: &dyn Array) -> Result<StringViewArray, ArrowError> {
    let column = &cast(column, &for_json(column.data_type()))?;
    let field = Arc::new(arrow::datatypes::Field::new("", column.data_type().clone(), true));
    let options = arrow::json::writer::EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = arrow::json::writer::make_encoder(&field, column, &options)?;
    let (mut texts, mut bytes) = (arrow::array::StringViewBuilder::with_capacity(column.len()), Vec::new());
    for row in 0..column.len() {
        if column.is_null(row) || encoder.is_null(row) {
            texts.append_null();
        } else {
            bytes.clear();
            encoder.encode(row, &mut bytes);
            texts.append_value(String::from_utf8_lossy(&bytes));
        }
    }
    Ok(texts.finish())
}

/// A type with the keys of its maps as text, which is all that JSON takes.
pub(crate) fn for_json(kind: &DataType) -> DataType {
    let retyped = |field: &FieldRef, kind| Arc::new(field.as_ref().clone().with_data_type(kind));
    let within = |field: &FieldRef| retyped(field, for_json(field.data_type()));
    match kind {
        DataType::List(item) => DataType::List(within(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(within).collect()),
        DataType::Map(entries, is_sorted) if let DataType::Struct(sides) = entries.data_type() => {
            let sides = vec![retyped(&sides[0], DataType::Utf8), within(&sides[1])];
            DataType::Map(retyped(entries, DataType::Struct(sides.into())), *is_sorted)
        }
        _ => kind.clone(),
    }
}

/// Any column as one view for each row. A collection is written as JSON, which is how it is read.
pub(crate) fn views(column: &dyn Array) -> Result<StringViewArray, ArrowError> {
    match column.as_dictionary_opt::<UInt32Type>() {
        None if column.data_type().is_nested() => json(column),
        Some(text) => views(&take(text.values(), text.keys(), None)?),
        None => match cast(column, &DataType::Utf8View) {
            Ok(texts) => Ok(texts.as_string_view().clone()),
            // Databases store infinity as a count of days that no calendar has.
            Err(_) if column.data_type().is_temporal() => {
                let printer = ArrayFormatter::try_new(column, &FormatOptions::new())?;
                let print = |row| printer.value(row).try_to_string().unwrap_or_else(|_| "infinity".into());
                Ok((0..column.len()).map(|row| column.is_valid(row).then(|| print(row))).collect())
            }
            Err(error) => Err(error),
        },
    }
}

/// The dictionary of a text column.
pub(crate) fn values(text: &Text) -> &StringViewArray {
    text.values().as_string_view()
}

/// `keys` over `values`, null where either is.
pub(crate) fn with_values(keys: &UInt32Array, values: StringViewArray) -> Text {
    let value_nulls = values.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| {
        let valid: Vec<bool> = nulls.iter().collect();
        let keys = keys.values();
        NullBuffer::new(BooleanBuffer::collect_bool(keys.len(), |row| valid.get(keys[row] as usize) == Some(&true)))
    });
    let nulls = NullBuffer::union(keys.nulls(), value_nulls.as_ref());
    from_parts(UInt32Array::new(keys.values().clone(), nulls), Arc::new(values))
}

/// The keys and distinct values of a column, unless it has more than `most` of them.
pub(crate) fn intern(column: &StringViewArray, most: usize) -> Option<(UInt32Array, StringViewArray)> {
    const SLOTS: usize = 256;
    let (views, hasher) = (column.views(), foldhash::fast::RandomState::default());
    let bytes = |row: u32| column.value(row as usize).as_bytes();
    let (mut table, mut firsts) = (HashTable::<u32>::with_capacity(most.min(SLOTS)), Vec::<u32>::new());
    let mut key_of = |row: u32| {
        let hash = |row| hasher.hash_one(bytes(row));
        let same = |key: &u32| bytes(firsts[*key as usize]) == bytes(row);
        match table.entry(hash(row), same, |key| hash(firsts[*key as usize])) {
            Entry::Occupied(entry) => Some(*entry.get()),
            Entry::Vacant(_) if firsts.len() == most => None,
            Entry::Vacant(entry) => {
                entry.insert(firsts.len() as u32);
                firsts.push(row);
                Some(firsts.len() as u32 - 1)
            }
        }
    };
    // Equal views are equal texts, so a direct-mapped cache of views answers most rows without reading any text.
    let mut recent = [(u128::MAX, 0); SLOTS * 2];
    let mut keys = vec![0; views.len()];
    for (row, (view, key)) in views.iter().zip(&mut keys).enumerate() {
        let mixed = (*view as u64 ^ ((*view >> 64) as u64).rotate_left(29)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let slot = (mixed >> 56) as usize * 2;
        if recent[slot].0 != *view {
            recent.swap(slot, slot + 1);
            if recent[slot].0 != *view {
                recent[slot] = (*view, key_of(row as u32)?);
            }
        }
        *key = recent[slot].1;
    }
    let distinct: StringViewArray = firsts.iter().map(|row| Some(column.value(*row as usize))).collect();
    Some((UInt32Array::new(keys.into(), column.nulls().cloned()), distinct))
}

/// Any column as [`Text`] in which equal values have equal keys, unless it is [`Text`] already.
pub(crate) fn interned(column: &ArrayRef) -> Result<Text, ArrowError> {
    if *column.data_type() == data_type() {
        return dictionary(column);
    }
    let views = views(column)?;
    Ok(intern(&views, usize::MAX).map_or_else(|| identity(views), |(keys, values)| from_parts(keys, Arc::new(values))))
}

/// A text column that is null but for the given rows, which are in range.
pub(crate) fn sparse<S: AsRef<str>>(rows: usize, texts: impl IntoIterator<Item = (usize, S)>) -> Text {
    let mut keys = vec![0; rows];
    let mut valid = arrow::array::BooleanBufferBuilder::new(rows);
    valid.append_n(rows, false);
    let mut values = arrow::array::StringViewBuilder::new();
    values.append_value("");
    for (key, (row, text)) in (1..).zip(texts) {
        keys[row] = key;
        valid.set_bit(row, true);
        values.append_value(text);
    }
    from_parts(UInt32Array::new(keys.into(), Some(valid.finish().into())), Arc::new(values.finish()))
}

/// The text of one row, unless it is null.
pub(crate) fn get(text: &Text, row: usize) -> Option<&str> {
    text.key(row).map(|key| values(text).value(key))
}

/// A value as a message shows it: in quotes, on one line, and not too long.
pub(crate) fn quoted(value: &str) -> String {
    const MOST: usize = 80;
    let mut shown = String::from("'");
    for character in value.chars().take(MOST) {
        if character.is_control() { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    shown + if value.chars().nth(MOST).is_some() { "...'" } else { "'" }
}

/// The column with empty text in place of nulls.
pub(crate) fn nulls_as_empty(column: &StringViewArray) -> StringViewArray {
    if column.null_count() == 0 {
        column.clone()
    } else {
        column.iter().map(|text| Some(text.unwrap_or_default())).collect()
    }
}

/// A column in the type in which its table stores it.
pub(crate) fn at_rest(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    Ok(if *column.data_type() == data_type() { Arc::new(views(column)?) } else { column.clone() })
}

/// Any value as a message shows it.
pub(crate) fn shown(column: &ArrayRef, row: usize) -> String {
    let printed = || arrow::util::display::array_value_to_string(column, row).unwrap_or_default();
    match column.data_type() {
        _ if column.is_null(row) => "null".into(),
        DataType::Utf8View | DataType::Dictionary(..) => quoted(&printed()),
        _ => printed(),
    }
}

/// The rows, in order, whose text is not null and fails `test`. Where values repeat, each is tested once.
pub(crate) fn failing(text: &Text, mut test: impl FnMut(&str) -> bool) -> Vec<usize> {
    let (values, keys) = (values(text), text.keys().values());
    let fails = if values.len() < keys.len() {
        let fails: Vec<bool> = values.iter().map(|value| value.is_some_and(|value| !test(value))).collect();
        BooleanBuffer::collect_bool(keys.len(), |row| fails.get(keys[row] as usize) == Some(&true))
    } else {
        BooleanBuffer::collect_bool(keys.len(), |row| text.is_valid(row) && !test(values.value(keys[row] as usize)))
    };
    fails.set_indices().filter(|row| text.is_valid(*row)).collect()
}

/// A column that no longer holds on to text that its views do not use.
pub(crate) fn compact(column: ArrayRef) -> ArrayRef {
    column.as_string_view_opt().map(|views| Arc::new(views.gc()) as ArrayRef).unwrap_or(column)
}

/// Bytes that sort as the text does, but with each run of digits as a number: `part_2` comes before `part_10`.
pub(crate) fn sort_key(text: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(text.len() + 8);
    for run in text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            let digits = &run[run.iter().take_while(|digit| **digit == b'0').count()..];
            key.extend([b'0', digits.len().min(255) as u8]);
            key.extend(digits);
        } else {
            key.extend(run);
        }
    }
    key
}
