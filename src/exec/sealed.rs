//! The source text of quarantine entries, for an entity that has masks.
//!
//! A record is rejected because something in it is out of place, so a secret may be in any of its fields. They are
//! all sealed together in `_sealed`, and each column that had a value holds [`PLACEHOLDER`].

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray, StringViewBuilder};
use arrow::datatypes::{Int64Type, Schema};

use super::entries::QUARANTINE_ID;
use crate::error::{Problem, Result};
use crate::input::{OPERATION, RECORD};
use crate::mask::{KEY_VARIABLE, MaskKey};

/// Null if the batch had no key: the text is then only in its delivery.
pub(crate) const SEALED: &str = "_sealed";
pub(crate) const PLACEHOLDER: &str = "<sealed>";
/// Sealed text is padded to a multiple of this, so that its length says little.
const PADDING: usize = 32;

/// Whether a column of entries holds what the source sent.
pub(crate) fn is_source_column(name: &str) -> bool {
    !name.starts_with('_') || name == RECORD || name == OPERATION
}

fn source_columns(schema: &Schema) -> impl Iterator<Item = (usize, &str)> {
    schema.fields().iter().map(|field| field.name().as_str()).enumerate().filter(|(_, name)| is_source_column(name))
}

/// Seals the columns of some entries, if their schema says that they are sealed.
pub(crate) fn seal(schema: &Schema, mut columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
    let Ok(at) = schema.index_of(SEALED) else { return Ok(columns) };
    if let Some(key) = MaskKey::from_environment() {
        let ids = columns[schema.index_of(QUARANTINE_ID)?].as_primitive::<Int64Type>();
        let sources: Vec<_> = source_columns(schema).map(|(at, name)| (name, columns[at].as_string_view())).collect();
        let mut clear = Vec::new();
        let seal = |row: usize| {
            // The id keeps equal records from looking equal. Names keep entries readable when the model changes.
            clear.clear();
            clear.extend(ids.value(row).to_le_bytes());
            for (name, column) in sources.iter().filter(|(_, column)| column.is_valid(row)) {
                for text in [*name, column.value(row)] {
                    clear.extend((text.len() as u32).to_le_bytes().iter().chain(text.as_bytes()));
                }
            }
            clear.resize(clear.len().next_multiple_of(PADDING), 0);
            key.seal(&clear)
        };
        columns[at] = Arc::new(StringViewArray::from_iter((0..ids.len()).map(seal)));
    }
    source_columns(schema).for_each(|(at, _)| columns[at] = placeholders(&columns[at]));
    Ok(columns)
}

/// [`PLACEHOLDER`] for each value that is not null.
pub(crate) fn placeholders(column: &ArrayRef) -> ArrayRef {
    Arc::new(StringViewArray::from_iter((0..column.len()).map(|row| column.is_valid(row).then_some(PLACEHOLDER))))
}

/// Stored entries with their source columns as they arrived. Any columns may be given, with `_sealed` among them if
/// the table has it; without, they are returned as they are. The result must never reach the lake or a message.
///
/// An entry that was written without a key is returned with its placeholders, and a null `_sealed`.
pub(crate) fn unseal(entries: RecordBatch) -> Result<RecordBatch> {
    let sealed = entries.column_by_name(SEALED).filter(|sealed| sealed.null_count() < sealed.len());
    let Some(sealed) = sealed else { return Ok(entries) };
    let key =
        MaskKey::from_environment().ok_or_else(|| MaskKey::missing("reading sealed quarantine entries").refused())?;
    let wrong_key = || {
        Problem::new(format!("${KEY_VARIABLE} is not the key that sealed these quarantine entries"))
            .hint("set it to the lake's key")
            .refused()
    };
    let schema = entries.schema();
    let mut restored: Vec<_> = source_columns(&schema).map(|(at, name)| (at, name, StringViewBuilder::new())).collect();
    for (row, sealed) in sealed.as_string_view().iter().enumerate() {
        let clear = sealed.map(|sealed| key.unseal(sealed).ok_or_else(wrong_key)).transpose()?;
        let fields: Option<foldhash::HashMap<_, _>> = clear.as_deref().map(|clear| fields(clear).collect());
        for (at, name, column) in &mut restored {
            column.append_option(match &fields {
                Some(fields) => fields.get(name).copied(),
                None => entries.column(*at).is_valid(row).then_some(PLACEHOLDER),
            });
        }
    }
    let mut columns = entries.columns().to_vec();
    restored.into_iter().for_each(|(at, _, mut column)| columns[at] = Arc::new(column.finish()));
    Ok(RecordBatch::try_new(schema, columns)?)
}

/// The names and values in an entry's unsealed bytes.
fn fields(clear: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = clear.get(size_of::<i64>()..).unwrap_or_default();
    let mut text = move || {
        let (len, after) = rest.split_first_chunk()?;
        let text;
        (text, rest) = after.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        std::str::from_utf8(text).ok()
    };
    std::iter::from_fn(move || Some((text().filter(|name| !name.is_empty())?, text()?)))
}
