//! Measurements as rows of the private table and of the public one.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, Schema, SchemaRef};

use crate::error::Result;
use crate::lake::{BATCH_ID, DELIVERY_ID, DataFile, FileReader, TableWriter};
use crate::storage::Store;

const TEXTS: [&str; 3] = ["attribute", "measure", "code"];
const AMOUNTS: [&str; 4] = ["before_nesting", "orphans", "duplicates", "written"];
/// Among [`Measurement::amounts`].
pub(super) const WRITTEN: usize = 3;
const IS_RETRY: &str = "is_retry";
const SCALE: &str = "scale";

/// One measure of one attribute, in one batch or in one of its deliveries.
#[derive(Clone, Debug)]
pub(super) struct Measurement {
    pub batch: u64,
    /// Rows that come late from quarantine are no sample of their source, and have no part in drift.
    pub is_retry: bool,
    pub delivery: u64,
    pub attribute: String,
    pub measure: String,
    pub code: Option<String>,
    /// As [`AMOUNTS`] names them.
    pub amounts: [f64; 4],
    /// What the amounts are divided by, once they have been added up.
    pub scale: f64,
}

/// A batch's level, the usual level, and the drift of one from the other.
pub(super) type Drift = [Option<f64>; 3];

fn schema<const N: usize>(own: [(&str, DataType); N]) -> SchemaRef {
    let (texts, amounts) =
        (TEXTS.map(|name| (name, DataType::Utf8View)), AMOUNTS.map(|name| (name, DataType::Float64)));
    let columns =
        [(BATCH_ID, DataType::Int64), (IS_RETRY, DataType::Boolean)].into_iter().chain(texts).chain(amounts).chain(own);
    Arc::new(Schema::new(columns.map(|(name, kind)| Field::new(name, kind, true)).collect::<Vec<_>>()))
}

pub(super) fn private_schema() -> SchemaRef {
    schema([(DELIVERY_ID, DataType::Int64), (SCALE, DataType::Float64)])
}

pub(super) fn public_schema() -> SchemaRef {
    schema(["level", "usual_level", "drift"].map(|name| (name, DataType::Float64)))
}

fn shared_columns<'a>(rows: impl Iterator<Item = &'a Measurement> + Clone) -> Vec<ArrayRef> {
    let mut columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_iter_values(rows.clone().map(|row| row.batch as i64))),
        Arc::new(BooleanArray::from_iter(rows.clone().map(|row| Some(row.is_retry)))),
        Arc::new(StringViewArray::from_iter_values(rows.clone().map(|row| &row.attribute))),
        Arc::new(StringViewArray::from_iter_values(rows.clone().map(|row| &row.measure))),
        Arc::new(StringViewArray::from_iter(rows.clone().map(|row| row.code.as_deref()))),
    ];
    let amount =
        |at: usize| Arc::new(Float64Array::from_iter_values(rows.clone().map(|row| row.amounts[at]))) as ArrayRef;
    columns.extend((0..AMOUNTS.len()).map(amount));
    columns
}

pub(super) fn write_private(writer: &mut TableWriter, rows: &[Measurement]) -> Result<()> {
    let mut columns = shared_columns(rows.iter());
    columns.push(Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.delivery as i64))));
    columns.push(Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.scale))));
    writer.write(&columns, None)
}

pub(super) fn write_public(writer: &mut TableWriter, rows: &[(Measurement, Drift)]) -> Result<()> {
    let mut columns = shared_columns(rows.iter().map(|(row, _)| row));
    columns.extend(
        (0..3).map(|at| Arc::new(Float64Array::from_iter(rows.iter().map(|(_, drift)| drift[at]))) as ArrayRef),
    );
    writer.write(&columns, None)
}

pub(super) fn copy(store: &Store, file: &DataFile, writer: &mut TableWriter) -> Result<()> {
    FileReader::open(store, file)?.read(&public_schema())?.try_for_each(|batch| writer.write(batch?.columns(), None))
}

/// The measurements in a file of either table.
pub(super) fn read(store: &Store, file: &DataFile, schema: &SchemaRef) -> Result<Vec<Measurement>> {
    let mut rows = Vec::new();
    for batch in FileReader::open(store, file)?.read(schema)? {
        let batch: RecordBatch = batch?;
        let integers = |name| batch.column_by_name(name).map(|column| column.as_primitive::<Int64Type>());
        let (batches, deliveries) = (batch[BATCH_ID].as_primitive::<Int64Type>(), integers(DELIVERY_ID));
        let retries = batch[IS_RETRY].as_boolean();
        let scales = batch.column_by_name(SCALE).map(|column| column.as_primitive::<Float64Type>());
        let [attributes, measures, codes] = TEXTS.map(|name| batch[name].as_string_view());
        let amounts = AMOUNTS.map(|name| batch[name].as_primitive::<Float64Type>());
        rows.extend(codes.iter().enumerate().map(|(row, code)| Measurement {
            batch: batches.value(row) as u64,
            is_retry: retries.value(row),
            delivery: deliveries.map_or(0, |deliveries| deliveries.value(row) as u64),
            attribute: attributes.value(row).into(),
            measure: measures.value(row).into(),
            code: code.map(String::from),
            amounts: amounts.map(|amounts| amounts.value(row)),
            scale: scales.map_or(1.0, |scales| scales.value(row)),
        }));
    }
    Ok(rows)
}
