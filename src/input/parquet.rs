//! Parquet files as deliveries. Columns keep their types; the judge decides whether they fit.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullArray, RecordBatch};
use arrow::compute::can_cast_types;
use arrow::datatypes::DataType;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use super::delivery::{Records, Source};
use super::wanted::Mapping;
use super::{OPERATION, Wanted};
use crate::error::{Problem, Result};
use crate::exact::cast_exactly;
use crate::lake::{batch_rows, with_text_as_views};
use crate::model::Type;
use crate::storage::Blob;

pub(super) const MAGIC: &[u8] = b"PAR1";

/// A Parquet file with its footer read.
#[derive(Debug)]
pub(super) struct Parquet {
    pub mapping: Mapping,
    /// The type in which each wanted column is handed on.
    pub types: Vec<DataType>,
    footer: ArrowReaderMetadata,
    nulls_are_empty: bool,
}

impl Parquet {
    pub(super) fn open(source: &Source, blob: &Blob, wanted: &Wanted) -> Result<Self> {
        let options = || ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let footer = guarded(source, || ArrowReaderMetadata::load(blob, options()))?;
        let stored = footer.schema().fields();
        let names: Vec<_> = stored.iter().map(|field| field.name().clone()).collect();
        let mapping = wanted.match_names(&names).map_err(|mismatch| source.refuse(mismatch.problem))?;
        let type_of =
            |((name, kind), position): ((&str, Type), &Option<usize>)| match position
                .map(|position| stored[position].data_type())
            {
                None if name != OPERATION => Ok(DataType::Null),
                None | Some(DataType::Utf8 | DataType::Binary | DataType::Null) => Ok(DataType::Utf8View),
                Some(found) if found.is_nested() && kind == Type::Collection => Ok(DataType::Utf8View),
                Some(found) if found.is_nested() || !can_cast_types(found, &DataType::Utf8View) => Err(source
                    .refuse(Problem::new(format!("the column for `{name}` is {found}, which no attribute can hold")))),
                Some(found) => Ok(if name == OPERATION { DataType::Utf8View } else { found.clone() }),
            };
        let types = wanted.columns().zip(wanted.kinds()).zip(&mapping.positions).map(type_of).collect::<Result<_>>()?;
        let views = options().with_schema(with_text_as_views(footer.schema()));
        let footer = guarded(source, || ArrowReaderMetadata::try_new(footer.metadata().clone(), views))?;
        Ok(Self { mapping, types, footer, nulls_are_empty: wanted.nulls_are_empty })
    }

    /// The record numbers of each row group.
    pub(super) fn row_groups(&self) -> impl Iterator<Item = Range<u64>> {
        self.footer.metadata().row_groups().iter().scan(1_u64, |next, group| {
            let first = std::mem::replace(next, next.saturating_add(group.num_rows().max(0) as u64));
            Some(first..*next)
        })
    }

    pub(super) fn read(
        self: &Arc<Self>,
        source: &Source,
        blob: Blob,
        row_group: usize,
        mut first: u64,
    ) -> Result<impl Iterator<Item = Result<Records>> + Send + use<>> {
        let mut projected: Vec<_> = self.mapping.positions.iter().flatten().copied().collect();
        projected.sort_unstable();
        projected.dedup();
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(blob, self.footer.clone())
            .with_projection(ProjectionMask::roots(self.footer.parquet_schema(), projected.iter().copied()))
            .with_row_groups(vec![row_group])
            .with_batch_size(batch_rows(self.footer.metadata()));
        let mut reader = guarded(source, || builder.build())?;
        let (file, source) = (self.clone(), source.clone());
        Ok(std::iter::from_fn(move || {
            let read = || reader.next().map(|batch| file.arrange(&batch?, &projected)).transpose();
            guarded(&source, read).transpose().map(|columns| {
                let columns = columns?;
                let len = columns.first().map_or(0, |column| column.len());
                first += len as u64;
                Ok(Records { columns, unsplit: Vec::new(), first: first - len as u64, len })
            })
        }))
    }

    fn arrange(&self, batch: &RecordBatch, projected: &[usize]) -> Result<Vec<ArrayRef>, arrow::error::ArrowError> {
        let absent: ArrayRef = Arc::new(NullArray::new(batch.num_rows()));
        let column = |(position, kind): (&Option<usize>, &DataType)| {
            let found =
                position.map_or(&absent, |position| batch.column(projected.partition_point(|other| *other < position)));
            let column = if found.data_type().is_nested() {
                Arc::new(crate::text::json(found)?)
            } else {
                cast_exactly(found, kind)?
            };
            Ok(match column.as_string_view_opt() {
                Some(text) if self.nulls_are_empty && position.is_some() => Arc::new(crate::text::nulls_as_empty(text)),
                _ => column,
            })
        };
        self.mapping.positions.iter().zip(&self.types).map(column).collect()
    }
}

/// The Parquet reader trusts some of what a file says about itself, and may panic on a damaged one.
fn guarded<T, E: std::error::Error>(source: &Source, read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let cause = match catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it contradicts itself".into(),
    };
    Err(source.refuse(Problem::new(format!("the Parquet file cannot be read: {cause}"))))
}
