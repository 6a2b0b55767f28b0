//! Masks: what is stored in place of a secret value.
//!
//! A masked value depends only on the value, the mask and the key, never on the column or the entity. That is what
//! lets masked keys join. Lakes outlive releases, so no mask may ever change its output: the tests pin each one.

mod fake;
mod feistel;
mod ff1;
mod format;
mod key;
mod permutation;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, PrimitiveArray, StringViewArray, StringViewBuilder, new_null_array,
};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Int64Type, UInt32Type};

pub(crate) use key::{KEY_VARIABLE, MaskKey};

use crate::error::{Problem, Result};
use crate::model::Mask;
use crate::text;
use permutation::Ranked;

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
            let mut values = column.as_primitive::<Int64Type>().values().to_vec();
            key()?.permutations.scatter(&mut values);
            Arc::new(Int64Array::new(values.into(), column.nulls().cloned()))
        }
        (Mask::PreserveFormat, DataType::Int64) => {
            permuted::<Int64Type>(key()?, column, |value| format::rank_of_number(value.into()), |value| value as i64)
        }
        (Mask::PreserveFormat, DataType::Decimal128(..)) => {
            permuted::<Decimal128Type>(key()?, column, format::rank_of_number, |value| value)
        }
        (Mask::FakeDate, DataType::Date32) => {
            permuted::<Date32Type>(key()?, column, fake::rank_of_date, |day| day as i32)
        }
        (_, kind) => return Err(Problem::new(format!("`mask: {mask}` does not apply to {kind}")).refused()),
    })
}

/// Moves each value within the run of values that `rank` puts it in.
fn permuted<T: ArrowPrimitiveType>(
    key: &MaskKey,
    column: &ArrayRef,
    rank: impl Fn(T::Native) -> (Ranked, Run),
    narrow: impl Fn(i128) -> T::Native,
) -> ArrayRef {
    let column = column.as_primitive::<T>();
    let (mut ranks, runs): (Vec<_>, Vec<_>) = column.iter().flatten().map(rank).unzip();
    key.permutations.permute(&mut ranks);
    let mut values = ranks.iter().zip(runs).map(|(ranked, run)| narrow(run.first + run.step * ranked.rank as i128));
    let masked: PrimitiveArray<T> = column.iter().map(|value| value.and_then(|_| values.next())).collect();
    Arc::new(masked.with_data_type(column.data_type().clone()))
}

/// The values that ranks stand for: from the first, upwards or downwards.
struct Run {
    first: i128,
    step: i128,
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
            let mut scrambled = format::Scrambled::of(&key()?.permutations, values.iter().flatten());
            each(values, |value, masked| scrambled.write_next(value, masked))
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
