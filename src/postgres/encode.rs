//! Runs as the rows of a binary COPY.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::*;
use arrow::json::writer::{EncoderOptions, make_encoder};
use bytes::BufMut;

use super::{EPOCH_DAYS, EPOCH_MICROSECONDS, Run};
use crate::error::Result;
use crate::exact::cast_exactly;

/// Writes one row's value.
type Writer = Box<dyn Fn(usize, &mut Vec<u8>)>;

/// The type whose binary form [`encode`] gives to an Arrow type's values.
pub(crate) fn wire_type(kind: &DataType) -> &'static str {
    use DataType::*;
    match kind {
        Boolean => "boolean",
        Int8 | Int16 | UInt8 => "smallint",
        Int32 | UInt16 => "integer",
        Int64 | UInt32 => "bigint",
        Float16 | Float32 => "real",
        Float64 => "double precision",
        UInt64 | Decimal32(..) | Decimal64(..) | Decimal128(_, 0..) => "numeric",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "bytea",
        Date32 | Date64 => "date",
        Timestamp(_, None) => "timestamp without time zone",
        Timestamp(_, Some(_)) => "timestamp with time zone",
        Dictionary(_, values) => wire_type(values),
        _ => "text",
    }
}

/// Each row as its `passed` fields, and then its columns.
pub(crate) fn encode(run: &Run, passed: usize) -> Result<Vec<u8>> {
    let columns = run.columns.iter().map(|column| Ok((column.logical_nulls(), writer(column)?)));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let (mut out, mut start) = (Vec::with_capacity(run.passed.len() + run.len * (2 + 16 * columns.len())), 0);
    for row in 0..run.len {
        out.put_u16((passed + columns.len()) as u16);
        if let Some(end) = run.ends.get(row) {
            out.put_slice(&run.passed[std::mem::replace(&mut start, *end)..*end]);
        }
        for (nulls, write) in &columns {
            out.put_i32(-1);
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let value = out.len();
                write(row, &mut out);
                let length = (out.len() - value) as u32;
                out[value - 4..value].copy_from_slice(&length.to_be_bytes());
            }
        }
    }
    Ok(out)
}

fn writer(column: &ArrayRef) -> Result<Writer> {
    fn each<T: ArrowPrimitiveType>(
        column: &ArrayRef,
        kind: &DataType,
        write: impl Fn(&mut Vec<u8>, T::Native) + 'static,
    ) -> Result<Writer> {
        let values = cast_exactly(column, kind)?.as_primitive::<T>().values().clone();
        Ok(Box::new(move |row, out| write(out, values[row])))
    }
    match (wire_type(column.data_type()), column.data_type()) {
        (_, DataType::Dictionary(_, values)) => writer(&cast_exactly(column, values)?),
        ("boolean", _) => each::<UInt8Type>(column, &DataType::UInt8, BufMut::put_u8),
        ("smallint", _) => each::<Int16Type>(column, &DataType::Int16, BufMut::put_i16),
        ("integer", _) => each::<Int32Type>(column, &DataType::Int32, BufMut::put_i32),
        ("bigint", _) => each::<Int64Type>(column, &DataType::Int64, BufMut::put_i64),
        ("real", _) => each::<Float32Type>(column, &DataType::Float32, BufMut::put_f32),
        ("double precision", _) => each::<Float64Type>(column, &DataType::Float64, BufMut::put_f64),
        ("numeric", kind) => {
            let scale = match kind {
                DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale) => {
                    *scale
                }
                _ => 0,
            };
            let write = move |out: &mut Vec<u8>, unscaled| numeric(out, unscaled, scale.max(0) as u32);
            each::<Decimal128Type>(column, &DataType::Decimal128(38, scale.max(0)), write)
        }
        ("date", _) => each::<Date32Type>(column, &DataType::Date32, |out, day| {
            out.put_i32(if day == i32::MAX { day } else { day.saturating_sub(EPOCH_DAYS) });
        }),
        (_, DataType::Timestamp(_, zone)) => {
            let kind = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
            each::<TimestampMicrosecondType>(column, &kind, |out, time| {
                out.put_i64(if time == i64::MAX { time } else { time.saturating_sub(EPOCH_MICROSECONDS) });
            })
        }
        ("bytea", _) => {
            let values = cast_exactly(column, &DataType::LargeBinary)?.as_binary::<i64>().clone();
            Ok(Box::new(move |row, out| out.put_slice(values.value(row))))
        }
        _ => {
            let values = text(column)?;
            Ok(Box::new(move |row, out| out.put_slice(values.value(row).as_bytes())))
        }
    }
}

/// Digits in base 10,000, after their count, the place of the first, the sign and the scale.
fn numeric(out: &mut Vec<u8>, unscaled: i128, scale: u32) {
    let (mut rest, mut digits) = (unscaled.unsigned_abs(), Vec::with_capacity(11));
    let odd = scale % 4;
    if odd > 0 {
        digits.push((rest % 10_u128.pow(odd)) as u16 * 10_u16.pow(4 - odd));
        rest /= 10_u128.pow(odd);
    }
    while rest > 0 {
        digits.push((rest % 10_000) as u16);
        rest /= 10_000;
    }
    out.put_u16(digits.len() as u16);
    out.put_i16(digits.len() as i16 - 1 - scale.div_ceil(4) as i16);
    out.put_u16(if unscaled < 0 { 0x4000 } else { 0 });
    out.put_u16(scale as u16);
    digits.iter().rev().for_each(|digit| out.put_u16(*digit));
}

/// Values as the server reads them: a flat list as an array, and anything else that is nested as JSON.
fn text(column: &ArrayRef) -> Result<StringViewArray> {
    let field = Arc::new(Field::new("", column.data_type().clone(), true));
    match column.data_type() {
        DataType::List(item) | DataType::LargeList(item) if !item.data_type().is_nested() => {
            let lists = cast_exactly(column, &DataType::new_large_list(DataType::Utf8View, true))?;
            let quoted = |item: &str| format!("\"{}\"", item.replace('\\', r"\\").replace('"', "\\\""));
            let array = |items: ArrayRef| {
                let items = items.as_string_view().iter().map(|item| item.map_or("NULL".into(), quoted));
                format!("{{{}}}", items.collect::<Vec<_>>().join(","))
            };
            Ok(lists.as_list::<i64>().iter().map(|items| items.map(array)).collect())
        }
        nested if nested.is_nested() => {
            let options = EncoderOptions::default();
            let mut encoder = make_encoder(&field, column, &options)?;
            let json = |row| {
                let mut json = Vec::new();
                column.is_valid(row).then(|| encoder.encode(row, &mut json))?;
                String::from_utf8(json).ok()
            };
            Ok((0..column.len()).map(json).collect())
        }
        _ => Ok(cast_exactly(column, &DataType::Utf8View)?.as_string_view().clone()),
    }
}
