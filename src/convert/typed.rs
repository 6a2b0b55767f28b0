//! Source columns that already have a type, as Parquet's do.
//!
//! One that fits its attribute without loss is kept. Any other is printed and read like text, so that it meets the
//! same rules and gets the same reasons.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, make_array, new_null_array};
use arrow::datatypes::{DataType, Int64Type, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType};
use chrono_tz::Tz;

use super::Converter;
use crate::error::Result;
use crate::exact::cast_exactly;
use crate::model::Type;
use crate::text;

impl Converter {
    /// The column in the attribute's type, if no value needs looking at.
    pub(super) fn keep_typed(&self, column: &ArrayRef) -> Result<Option<ArrayRef>> {
        use DataType::{Decimal32, Decimal64, Decimal128, Timestamp};
        let target = self.kind.data_type();
        let lossless = match (column.data_type(), self.kind) {
            (DataType::Null, kind) if kind.is_text() => {
                return Ok(Some(Arc::new(text::sparse::<&str>(column.len(), []))));
            }
            (DataType::Null, _) => return Ok(Some(new_null_array(&target, column.len()))),
            (_, kind) if kind.is_text() || has_endless(column)? => false,
            // A null such as -999 or 9999-12-31 is found in the printed value.
            _ if self.nulls.iter().any(|null| null.contains(|c: char| c.is_ascii_digit()) || null == "NaN") => false,
            (Timestamp(unit, zone), Type::Timestamp) if zone.is_some() || self.zone == Tz::UTC => {
                return Ok(in_microseconds(column, *unit)?.map(|column| Arc::new(column.with_data_type(target)) as _));
            }
            (found, Type::Integer | Type::Decimal(..)) if found.is_integer() => true,
            (found, Type::Numeric) if found.is_integer() => true,
            (Decimal32(_, found) | Decimal64(_, found) | Decimal128(_, found), Type::Decimal(_, scale)) => {
                *found <= scale as i8
            }
            (DataType::Time32(_), Type::Time) => true,
            (found, _) => *found == target,
        };
        Ok(lossless.then(|| cast_exactly(column, &target).ok()).flatten())
    }

    /// The converter for a column of this type once it is printed, if it is not this one.
    pub(super) fn for_printed(&self, found: &DataType) -> Option<Self> {
        let is_text = *found == DataType::Utf8View || *found == text::data_type();
        // An integer such as 31012025 may well be a date in the attribute's format.
        let formats = if found.is_integer() { self.formats.clone() } else { Vec::new() };
        (!is_text).then(|| Self {
            formats,
            nulls: self.nulls.clone(),
            hides_values: self.hides_values,
            ..Self::standard(self.kind, self.zone)
        })
    }
}

/// Whether some dates or timestamps are outside the years 1 to 9999, as `infinity` is.
fn has_endless(column: &ArrayRef) -> Result<bool> {
    /// With a day to spare, for time zones.
    const DAYS: std::ops::Range<i64> = -719_163..2_932_898;
    let per_day: i64 = match column.data_type() {
        DataType::Date32 => 1,
        DataType::Timestamp(TimeUnit::Second, _) => 86_400,
        DataType::Date64 | DataType::Timestamp(TimeUnit::Millisecond, _) => 86_400_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 86_400_000_000,
        _ => return Ok(false),
    };
    let (counts, known) = (cast_exactly(column, &DataType::Int64)?, DAYS.start * per_day..DAYS.end * per_day);
    let endless = BooleanArray::from_unary(counts.as_primitive::<Int64Type>(), |count| !known.contains(&count));
    Ok(endless.true_count() > 0)
}

fn in_microseconds(column: &ArrayRef, unit: TimeUnit) -> Result<Option<arrow::array::TimestampMicrosecondArray>> {
    let instants = make_array(column.to_data().into_builder().data_type(DataType::Timestamp(unit, None)).build()?);
    let nanoseconds = instants.as_primitive_opt::<TimestampNanosecondType>();
    if nanoseconds.is_some_and(|column| column.iter().flatten().any(|value| value % 1000 != 0)) {
        return Ok(None);
    }
    let converted = cast_exactly(&instants, &DataType::Timestamp(TimeUnit::Microsecond, None)).ok();
    Ok(converted.map(|column| column.as_primitive::<TimestampMicrosecondType>().clone()))
}
