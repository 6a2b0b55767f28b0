//! The values of `sequence_by`, in a form that compares whatever their type.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use serde::{Deserialize, Serialize};

use crate::error::Result;

/// A row's place in the sequence of its key. Ranks compare only within one column.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Rank {
    /// Before every other: the row was loaded without a sequence.
    #[default]
    None,
    /// The high and low halves.
    Number(i64, u64),
    Text(Box<str>),
}

impl Rank {
    /// The ranks of some rows of a column, or of rows that have none.
    pub(crate) fn of(column: Option<&ArrayRef>) -> Result<Box<dyn Fn(usize) -> Self>> {
        let Some(column) = column else { return Ok(Box::new(|_| Self::None)) };
        let number = |value: i128| Self::Number((value >> 64) as i64, value as u64);
        let value: Box<dyn Fn(usize) -> Self> = match column.data_type() {
            DataType::Utf8View => {
                let texts = column.as_string_view().clone();
                Box::new(move |row| Self::Text(texts.value(row).into()))
            }
            DataType::Decimal128(..) => {
                let values = column.as_primitive::<Decimal128Type>().clone();
                Box::new(move |row| number(values.value(row)))
            }
            DataType::Float64 => {
                let values = column.as_primitive::<Float64Type>().clone();
                Box::new(move |row| {
                    // The bits of a double order as its magnitude does.
                    let magnitude = i128::from(values.value(row).abs().to_bits());
                    number(if values.value(row) < 0.0 { -magnitude } else { magnitude })
                })
            }
            _ => {
                let values = cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
                Box::new(move |row| number(values.value(row).into()))
            }
        };
        Ok(match column.nulls().cloned() {
            None => value,
            Some(nulls) => Box::new(move |row| if nulls.is_null(row) { Self::None } else { value(row) }),
        })
    }
}
