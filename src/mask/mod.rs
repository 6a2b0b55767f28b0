//! Masks: what is stored in place of a secret value.
//!
//! A masked value depends only on the value, the mask and the key, never on the column or the entity. That is what
//! lets masked keys join. Lakes outlive releases, so no mask may ever change its output: the tests pin each one.

mod block;
mod fake;
mod format;
mod key;
mod permutation;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringViewArray, StringViewBuilder, new_null_array};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int64Type, UInt32Type};

pub(crate) use key::{KEY_VARIABLE, MaskKey};

use crate::error::{Problem, Result};
use crate::model::Mask;
use crate::text;

const REDACTED: &str = "REDACTED";
/// The most characters that `partial` shows.
const SHOWN: usize = 4;

/// Masks a column of a type that [`Mask::fits`]. The result has the column's own Arrow type, and its nulls.
pub(crate) fn apply(mask: Mask, key: Option<&MaskKey>, column: &ArrayRef) -> Result<ArrayRef> {
    let key = || key.ok_or_else(|| MaskKey::missing(&format!("`mask: {mask}`")).refused());
    Ok(match (mask, column.data_type()) {
        (Mask::None, _) => column.clone(),
        (Mask::Nullify, kind) => new_null_array(kind, column.len()),
        (_, DataType::Utf8View) => Arc::new(texts(mask, key, column.as_string_view())?),
        (_, kind) if *kind == text::data_type() => {
            let column = column.as_dictionary::<UInt32Type>();
            Arc::new(text::from_parts(column.keys().clone(), Arc::new(texts(mask, key, text::values(column))?)))
        }
        (Mask::Hash, DataType::Int64) => {
            let hashes = key()?.permutations.scatter(column.as_primitive::<Int64Type>().values());
            Arc::new(Int64Array::new(hashes.into(), column.nulls().cloned()))
        }
        (Mask::PreserveFormat, DataType::Int64) => {
            let permutations = &key()?.permutations;
            let masked = |value: i64| Some(format::number(permutations, value.into()) as i64);
            Arc::new(column.as_primitive::<Int64Type>().unary_opt::<_, Int64Type>(masked))
        }
        (Mask::PreserveFormat, kind @ DataType::Decimal128(..)) => {
            let permutations = &key()?.permutations;
            let masked = |unscaled| Some(format::number(permutations, unscaled));
            let column = column.as_primitive::<Decimal128Type>();
            Arc::new(column.unary_opt::<_, Decimal128Type>(masked).with_data_type(kind.clone()))
        }
        (Mask::FakeDate, DataType::Date32) => {
            let permutations = &key()?.permutations;
            Arc::new(
                column.as_primitive::<Date32Type>().unary_opt::<_, Date32Type>(|day| fake::date(permutations, day)),
            )
        }
        (_, kind) => return Err(Problem::new(format!("`mask: {mask}` does not apply to {kind}")).refused()),
    })
}

fn texts<'a>(mask: Mask, key: impl Fn() -> Result<&'a MaskKey>, values: &StringViewArray) -> Result<StringViewArray> {
    Ok(match mask {
        Mask::Redact => each(values, |_, masked| masked.push_str(REDACTED)),
        Mask::Partial => each(values, |value, masked| {
            let length = value.chars().count();
            let hidden = length - SHOWN.min(length / 2);
            masked.extend(std::iter::repeat_n('*', hidden).chain(value.chars().skip(hidden)));
        }),
        Mask::Hash => {
            let key = key()?;
            each(values, |value, masked| masked.push_str(&key.hash(value).to_hex()[..32]))
        }
        Mask::PreserveFormat => {
            let mut scrambler = format::Scrambler::new(&key()?.permutations);
            each(values, |value, masked| scrambler.text(value, masked))
        }
        _ => {
            let key = key()?;
            each(values, |value, masked| fake::text(mask, key, value, masked))
        }
    })
}

/// New text for each value. It shares no buffer with the old, so nothing clear travels on behind it.
fn each(values: &StringViewArray, mut write: impl FnMut(&str, &mut String)) -> StringViewArray {
    let (mut column, mut masked) = (StringViewBuilder::with_capacity(values.len()), String::new());
    for value in values {
        masked.clear();
        value.inspect(|value| write(value, &mut masked));
        column.append_option(value.and(Some(&masked)));
    }
    column.finish()
}
