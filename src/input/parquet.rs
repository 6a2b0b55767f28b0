//! Parquet files as deliveries. Columns keep their types; the judge decides whether they fit.

use std::collections::HashSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullArray, RecordBatch, StringViewArray};
use arrow::compute::{can_cast_types, is_null, nullif};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::LogicalType;

use super::delivery::{Records, Source};
use super::wanted::Mapping;
use super::{OPERATION, Wanted, loosely};
use crate::error::{Problem, Result};
use crate::exact::cast_exactly;
use crate::lake::{batch_rows, with_text_as_views};
use crate::storage::Blob;

pub(super) const MAGIC: &[u8] = b"PAR1";

/// A Parquet file with its footer read.
#[derive(Debug)]
pub(super) struct Parquet {
    pub mapping: Mapping,
    /// The type in which each wanted column is handed on.
    pub types: Vec<DataType>,
    columns: Vec<Column>,
    footer: ArrowReaderMetadata,
    nulls_are_empty: bool,
}

/// One of the file's columns, or a field of one that is a struct.
#[derive(Debug)]
struct Column {
    name: String,
    root: usize,
    /// The place of each field on the way down.
    path: Vec<usize>,
    kind: DataType,
    is_uuid: bool,
}

impl Column {
    /// As in JSON, a struct's fields go by their paths, unless an attribute takes it whole.
    fn spread(self, wanted: &Wanted, all: &mut Vec<Self>) {
        match &self.kind {
            DataType::Struct(fields) if !wanted.has(&self.name) => {
                for (at, field) in fields.iter().enumerate() {
                    let (name, path) = (format!("{}.{}", self.name, field.name()), [&self.path[..], &[at]].concat());
                    Self { name, path, kind: field.data_type().clone(), ..self }.spread(wanted, all);
                }
            }
            _ => all.push(self),
        }
    }

    fn values(&self, root: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let field = |parent: ArrayRef, at: &usize| nullif(parent.as_struct().column(*at), &is_null(&parent)?);
        let values = self.path.iter().try_fold(root.clone(), field)?;
        Ok(match values.as_fixed_size_binary_opt().filter(|_| self.is_uuid) {
            Some(uuids) => {
                let spelled = |bytes| uuid::Uuid::from_slice(bytes).unwrap_or_default().to_string();
                Arc::new(StringViewArray::from_iter(uuids.iter().map(|bytes| bytes.map(spelled))))
            }
            None if values.data_type().is_nested() => Arc::new(crate::text::json(&values)?),
            None => values,
        })
    }
}

impl Parquet {
    pub(super) fn open(source: &Source, blob: &Blob, wanted: &Wanted) -> Result<Self> {
        let options = || ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let footer = guarded(source, || ArrowReaderMetadata::load(blob, options()))?;
        let mut columns = Vec::new();
        for (root, field) in footer.schema().fields().iter().enumerate() {
            let is_uuid = footer.parquet_schema().root_schema().get_fields()[root].get_basic_info().logical_type_ref()
                == Some(&LogicalType::Uuid);
            Column { name: field.name().clone(), root, path: Vec::new(), kind: field.data_type().clone(), is_uuid }
                .spread(wanted, &mut columns);
        }
        // A column wins over a struct's field that fits the same attribute.
        let own: HashSet<_> =
            columns.iter().filter(|column| column.path.is_empty()).map(|column| loosely(&column.name)).collect();
        let names = |marks_rivals: bool| {
            let is_rival =
                |column: &Column| marks_rivals && !column.path.is_empty() && own.contains(&loosely(&column.name));
            Vec::from_iter(
                columns.iter().map(|column| column.name.clone() + if is_rival(column) { " (field)" } else { "" }),
            )
        };
        let mapping = wanted.match_names(&names(false)).or_else(|_| wanted.match_names(&names(true)));
        let mapping = mapping.map_err(|mismatch| source.refuse(mismatch.problem))?;
        let type_of = |(name, position): (&str, &Option<usize>)| {
            let Some(Column { kind, is_uuid, .. }) = position.map(|position| &columns[position]) else {
                return Ok(if name == OPERATION { DataType::Utf8View } else { DataType::Null });
            };
            match kind {
                DataType::Utf8 | DataType::Binary | DataType::Null => Ok(DataType::Utf8View),
                _ if *is_uuid || kind.is_nested() || name == OPERATION => Ok(DataType::Utf8View),
                _ if can_cast_types(kind, &DataType::Utf8View) => Ok(kind.clone()),
                _ => Err(source
                    .refuse(Problem::new(format!("the column for `{name}` is {kind}, which no attribute can hold")))),
            }
        };
        let types = wanted.columns().zip(&mapping.positions).map(type_of).collect::<Result<_>>()?;
        let views = options().with_schema(with_text_as_views(footer.schema()));
        let footer = guarded(source, || ArrowReaderMetadata::try_new(footer.metadata().clone(), views))?;
        Ok(Self { mapping, types, columns, footer, nulls_are_empty: wanted.nulls_are_empty })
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
        let mut projected: Vec<_> = self.mapping.positions.iter().flatten().map(|at| self.columns[*at].root).collect();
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

    fn arrange(&self, batch: &RecordBatch, projected: &[usize]) -> Result<Vec<ArrayRef>, ArrowError> {
        let absent: ArrayRef = Arc::new(NullArray::new(batch.num_rows()));
        let column = |(position, kind): (&Option<usize>, &DataType)| {
            let read =
                |column: &Column| column.values(batch.column(projected.partition_point(|root| *root < column.root)));
            let column = cast_exactly(&position.map_or(Ok(absent.clone()), |at| read(&self.columns[at]))?, kind)?;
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
