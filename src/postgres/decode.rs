//! Rows of a binary COPY as runs: some fields untouched, and the others as Arrow columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewBuilder, BooleanArray, PrimitiveArray};
use arrow::datatypes::*;
use tokio_postgres::types::Type;

use super::{EPOCH_DAYS, EPOCH_MICROSECONDS};
use crate::error::{Problem, Result};
use crate::exact::cast_exactly;

const RUN_ROWS: usize = 8192;
const RUN_BYTES: usize = 1 << 20;
/// A type modifier counts the header of a value too.
const HEADER: i32 = 4;

/// Some consecutive rows.
#[derive(Default)]
pub(crate) struct Run {
    pub len: usize,
    /// The fields that were not decoded, row after row, each with its length.
    pub passed: Vec<u8>,
    /// Where each row ends in `passed`.
    pub ends: Vec<usize>,
    /// The decoded columns.
    pub columns: Vec<ArrayRef>,
}

/// The Arrow type in which a type's values are read. Any that Arrow cannot hold exactly is text.
pub(crate) fn arrow_type(oid: u32, modifier: i32) -> DataType {
    let (precision, scale) = ((modifier - HEADER) >> 16, (modifier - HEADER) & 0xffff);
    match Type::from_oid(oid).unwrap_or(Type::TEXT) {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        Type::BYTEA => DataType::BinaryView,
        Type::DATE => DataType::Date32,
        Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Type::NUMERIC if (1..=38).contains(&precision) && scale <= precision => {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        _ => DataType::Utf8View,
    }
}

/// What to select, so that a [`Decoder`] can make `kind` of it.
pub(crate) fn selected(column: &str, kind: &DataType) -> String {
    match kind {
        DataType::Utf8View | DataType::Decimal128(..) => format!("{column}::text"),
        _ => column.into(),
    }
}

/// Gathers rows into runs.
pub(crate) struct Decoder {
    /// How many fields at the start of each row are left as they are.
    passed: usize,
    decoded: Vec<(Field, BinaryViewBuilder)>,
    run: Run,
    bytes: usize,
}

impl Decoder {
    pub(crate) fn new(passed: usize, decoded: impl IntoIterator<Item = Field>) -> Self {
        let decoded = decoded.into_iter().map(|field| (field, BinaryViewBuilder::new())).collect();
        Self { passed, decoded, run: Run::default(), bytes: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.run.len == 0
    }

    pub(super) fn is_full(&self) -> bool {
        self.run.len >= RUN_ROWS || self.bytes >= RUN_BYTES
    }

    pub(super) fn push(&mut self, row: &[u8]) -> Result<()> {
        self.split(row).ok_or_else(|| Problem::new("the server sent a row that is cut short").refused())
    }

    fn split(&mut self, row: &[u8]) -> Option<()> {
        let fields = row.get(2..)?;
        let mut rest = if self.decoded.is_empty() { &[] } else { fields };
        for _ in 0..if rest.is_empty() { 0 } else { self.passed } {
            next_field(&mut rest)?;
        }
        self.run.passed.extend_from_slice(&fields[..fields.len() - rest.len()]);
        self.run.ends.push(self.run.passed.len());
        for (_, values) in &mut self.decoded {
            values.append_option(next_field(&mut rest)?);
        }
        (self.run.len, self.bytes) = (self.run.len + 1, self.bytes + row.len());
        Some(())
    }

    pub(super) fn finish(&mut self) -> Result<Run> {
        let columns = self.decoded.iter_mut().map(|(field, values)| column(field, values)).collect::<Result<_>>()?;
        self.bytes = 0;
        Ok(Run { columns, ..std::mem::take(&mut self.run) })
    }
}

/// Takes a field off the front. The inner `None` is a null.
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let length = i32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
    usize::try_from(length).map_or(Some(None), |length| rest.split_off(..length).map(Some))
}

fn column(field: &Field, values: &mut BinaryViewBuilder) -> Result<ArrayRef> {
    fn fixed<T: ArrowPrimitiveType, const N: usize>(
        values: &arrow::array::BinaryViewArray,
        kind: &DataType,
        read: impl Fn([u8; N]) -> T::Native,
    ) -> ArrayRef {
        let values = values.iter().map(|value| Some(read(value?.try_into().ok()?)));
        Arc::new(values.collect::<PrimitiveArray<T>>().with_data_type(kind.clone()))
    }
    let (values, kind) = (values.finish(), field.data_type());
    Ok(match kind {
        DataType::Boolean => Arc::new(values.iter().map(|value| Some(value? != [0])).collect::<BooleanArray>()),
        DataType::Int16 => fixed::<Int16Type, 2>(&values, kind, i16::from_be_bytes),
        DataType::Int32 => fixed::<Int32Type, 4>(&values, kind, i32::from_be_bytes),
        DataType::Int64 => fixed::<Int64Type, 8>(&values, kind, i64::from_be_bytes),
        DataType::Float32 => fixed::<Float32Type, 4>(&values, kind, f32::from_be_bytes),
        DataType::Float64 => fixed::<Float64Type, 8>(&values, kind, f64::from_be_bytes),
        // The infinities are the greatest number and its negative, as DuckDB writes them.
        DataType::Date32 => fixed::<Date32Type, 4>(&values, kind, |bytes| match i32::from_be_bytes(bytes) {
            i32::MIN => -i32::MAX,
            day => day.saturating_add(EPOCH_DAYS),
        }),
        DataType::Timestamp(..) => {
            let mut times = values.iter().flatten().filter_map(|time| time.try_into().ok()).map(i64::from_be_bytes);
            if times.any(|time| (i64::MAX - EPOCH_MICROSECONDS..i64::MAX).contains(&time)) {
                let message =
                    format!("`{}` has a time after the year 294,246, which Parquet cannot hold", field.name());
                return Err(Problem::new(message).refused());
            }
            fixed::<TimestampMicrosecondType, 8>(&values, kind, |bytes| match i64::from_be_bytes(bytes) {
                i64::MIN => -i64::MAX,
                time => time.saturating_add(EPOCH_MICROSECONDS),
            })
        }
        DataType::BinaryView => Arc::new(values),
        _ => {
            let column = values.to_string_view().and_then(|text| cast_exactly(&text, kind));
            column.map_err(|error| Problem::new(format!("`{}` cannot be read: {error}", field.name())).refused())?
        }
    })
}
