//! Filling nulls.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::concat;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::UInt32Type;

use crate::error::Result;
use crate::text;

/// The column with the one value of `filling` in the given rows, which are null.
pub(crate) fn fill_nulls(column: &ArrayRef, rows: &BooleanBuffer, filling: &ArrayRef) -> Result<ArrayRef> {
    if rows.count_set_bits() == 0 || filling.is_null(0) {
        return Ok(column.clone());
    }
    let Some(texts) = column.as_dictionary_opt::<UInt32Type>() else {
        return Ok(zip(&BooleanArray::new(rows.clone(), None), &Scalar::new(filling), column)?);
    };
    let mut keys = texts.keys().values().to_vec();
    rows.set_indices().for_each(|row| keys[row] = texts.values().len() as u32);
    let nulls = texts.nulls().map(|nulls| NullBuffer::new(nulls.inner() | rows)).filter(|nulls| nulls.null_count() > 0);
    Ok(Arc::new(text::from_parts(UInt32Array::new(keys.into(), nulls), concat(&[texts.values(), filling])?)))
}
