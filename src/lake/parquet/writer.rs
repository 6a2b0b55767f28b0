//! The file: takes rows in slices of bounded size, ends row groups, and writes the footer.

use std::io::Write;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::ColumnOrder;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData};
use parquet::schema::types::{ColumnDescPtr, SchemaDescPtr};

use super::booleans::Booleans;
use super::column::{Column, Limits, Output, Workspace};
use super::delegated::Delegated;
use super::flat::Flat;
use super::numbers::Numbers;
use super::text::Text;

const MAGIC: &[u8] = b"PAR1";
/// The version of the format that brought the delta encodings.
const FORMAT_VERSION: i32 = 2;
const CREATED_BY: &str = concat!("sluicebox version ", env!("CARGO_PKG_VERSION"));

/// The most rows encoded at a time: a column's values then fit the processor's second-level cache many times over.
const SLICE_ROWS: usize = 16 << 10;

/// Offsets into a dictionary have 32 bits.
const MOST_ROW_GROUP_BYTES: usize = 1 << 30;

/// When a row group ends: at whichever limit it reaches first.
#[derive(Clone, Debug)]
pub(crate) struct WriterOptions {
    /// The most rows in a row group.
    pub row_group_rows: usize,
    /// The memory that a row group's pages and dictionaries may fill before it is written.
    pub row_group_bytes: usize,
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self { row_group_rows: 1 << 20, row_group_bytes: 48 << 20 }
    }
}

/// Writes one Parquet file.
///
/// A text field may arrive as `Utf8View`, as `Utf8` or as a dictionary, and differently on each call. The writer
/// copies what it keeps, so it holds on to none of its input.
pub(crate) struct ParquetWriter<W: Write + Send> {
    output: Output<W>,
    descriptor: SchemaDescPtr,
    options: WriterOptions,
    columns: Vec<Box<dyn Column<W>>>,
    workspace: Workspace,
    row_groups: Vec<RowGroupMetaData>,
    rows: u64,
    rows_in_group: usize,
    /// After an error, some columns may have rows that others lack.
    has_failed: bool,
}

impl<W: Write + Send> ParquetWriter<W> {
    /// Starts a file with the columns of `schema`.
    pub(crate) fn new(sink: W, schema: SchemaRef, options: WriterOptions) -> Result<Self> {
        let options = WriterOptions {
            row_group_rows: options.row_group_rows.clamp(1, i32::MAX as usize),
            row_group_bytes: options.row_group_bytes.clamp(1, MOST_ROW_GROUP_BYTES),
        };
        let descriptor = Arc::new(ArrowSchemaConverter::new().convert(&schema)?);
        let mut leaves = vec![None; schema.fields().len()];
        for (index, leaf) in descriptor.columns().iter().enumerate() {
            leaves[descriptor.get_column_root_idx(index)] = Some(leaf.clone());
        }
        let columns = schema.fields().iter().cloned().zip(leaves).map(|(field, leaf)| new_column(field, leaf));
        let columns = columns.collect::<Result<_>>()?;
        let workspace = Workspace { limits: share_out(&options, descriptor.num_columns()), ..Workspace::default() };
        let mut output = Output::new(sink);
        output.write_all(MAGIC)?;
        let row_groups = Vec::new();
        Ok(Self {
            output,
            descriptor,
            options,
            columns,
            workspace,
            row_groups,
            rows: 0,
            rows_in_group: 0,
            has_failed: false,
        })
    }

    /// Appends `rows` of `columns` (any order, repeats allowed), or every row for `None`.
    pub(crate) fn write(&mut self, columns: &[ArrayRef], rows: Option<&[u32]>) -> Result<()> {
        let length = self.check_shape(columns, rows)?;
        self.unless_failed(|writer| match rows {
            Some(rows) => writer.append(columns, rows),
            None => writer.append(columns, &Vec::from_iter(0..length)),
        })
    }

    /// Ends the current row group, if it has rows, and flushes the sink.
    pub(crate) fn flush_row_group(&mut self) -> Result<()> {
        self.unless_failed(Self::end_row_group)
    }

    /// The rows appended so far.
    pub(crate) fn rows(&self) -> u64 {
        self.rows
    }

    /// The bytes handed to the sink so far.
    pub(crate) fn flushed_bytes(&self) -> u64 {
        if self.row_groups.is_empty() { 0 } else { self.output.bytes_written() as u64 }
    }

    /// Writes the last row group and the footer. With no rows, the file still has its schema.
    pub(crate) fn finish(mut self) -> Result<(W, ParquetMetaData)> {
        self.flush_row_group()?;
        let orders = self.descriptor.columns().iter().map(|leaf| ColumnOrder::TYPE_DEFINED_ORDER(leaf.sort_order()));
        let (created_by, orders) = (Some(CREATED_BY.to_owned()), Some(orders.collect()));
        let file = FileMetaData::new(FORMAT_VERSION, self.rows as i64, created_by, None, self.descriptor, orders);
        let metadata = ParquetMetaData::new(file, self.row_groups);
        let mut footer = Vec::new();
        ParquetMetaDataWriter::new(&mut footer, &metadata).finish()?;
        self.output.write_all(&footer)?;
        self.output.flush()?;
        Ok((self.output.into_inner()?, metadata))
    }

    /// The length that `columns` share.
    fn check_shape(&self, columns: &[ArrayRef], rows: Option<&[u32]>) -> Result<u32> {
        let length = columns.first().map_or(0, |column| column.len());
        let last_row = rows.filter(|rows| !rows.is_empty()).map(|rows| rows.iter().copied().fold(0, u32::max));
        let problem = if columns.len() != self.columns.len() {
            format!("{} columns were given for a schema of {}", columns.len(), self.columns.len())
        } else if columns.iter().any(|column| column.len() != length) {
            "the columns differ in length".to_owned()
        } else if let Some(row) = last_row.filter(|&row| row as usize >= length) {
            format!("row {row} was selected from {length} rows")
        } else {
            return Ok(u32::try_from(length)?);
        };
        Err(ParquetError::General(problem))
    }

    fn unless_failed(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.has_failed {
            return Err(ParquetError::General("the file is incomplete after an earlier error".into()));
        }
        step(self).inspect_err(|_| self.has_failed = true)
    }

    fn append(&mut self, arrays: &[ArrayRef], mut rows: &[u32]) -> Result<()> {
        while !rows.is_empty() {
            let (length, weights) = self.next_slice(arrays, rows);
            let slice;
            (slice, rows) = rows.split_at(length);
            for ((column, array), weight) in self.columns.iter_mut().zip(arrays).zip(weights) {
                column.append(array, slice, weight, &mut self.workspace)?;
            }
            self.rows += slice.len() as u64;
            self.rows_in_group += slice.len();
            if self.rows_in_group == self.options.row_group_rows || self.memory() >= self.options.row_group_bytes {
                self.workspace.limits.expected_rows = self.rows_in_group;
                self.end_row_group()?;
            }
        }
        Ok(())
    }

    /// How many of `rows` to take next, an eighth of a row group's memory at most, and their weight in each column.
    fn next_slice(&self, arrays: &[ArrayRef], rows: &[u32]) -> (usize, Vec<usize>) {
        let mut length = rows.len().min(SLICE_ROWS).min(self.options.row_group_rows - self.rows_in_group);
        loop {
            let columns = self.columns.iter().zip(arrays);
            let weights: Vec<_> = columns.map(|(column, array)| column.weigh(array, &rows[..length])).collect();
            if length == 1 || weights.iter().sum::<usize>() <= self.options.row_group_bytes / 8 {
                return (length, weights);
            }
            length = length.div_ceil(2);
        }
    }

    fn memory(&self) -> usize {
        self.columns.iter().map(|column| column.memory()).sum()
    }

    fn end_row_group(&mut self) -> Result<()> {
        if self.rows_in_group == 0 {
            return Ok(());
        }
        let start = self.output.bytes_written();
        let mut chunks = Vec::with_capacity(self.descriptor.num_columns());
        for column in &mut self.columns {
            chunks.extend(column.write_chunks(&mut self.workspace, &mut self.output)?);
        }
        let ordinal = i16::try_from(self.row_groups.len())
            .map_err(|_| ParquetError::General("a Parquet file holds at most 32,768 row groups".into()))?;
        let group = RowGroupMetaData::builder(self.descriptor.clone())
            .set_num_rows(std::mem::take(&mut self.rows_in_group) as i64)
            .set_total_byte_size(chunks.iter().map(|chunk| chunk.uncompressed_size()).sum())
            .set_column_metadata(chunks)
            .set_file_offset(start as i64)
            .set_ordinal(ordinal);
        self.row_groups.push(group.build()?);
        Ok(self.output.flush()?)
    }
}

fn new_column<W: Write + Send>(field: FieldRef, leaf: Option<ColumnDescPtr>) -> Result<Box<dyn Column<W>>> {
    let Some(leaf) = leaf else { return Ok(Box::new(Delegated::new(field)?)) };
    Ok(match field.data_type() {
        DataType::Utf8 | DataType::Utf8View => Box::new(Flat::new(field, leaf, Text::default())),
        DataType::Boolean => Box::new(Flat::new(field, leaf, Booleans::default())),
        other => match Numbers::new(other, leaf.physical_type()) {
            Some(numbers) => Box::new(Flat::new(field, leaf, numbers)),
            None => Box::new(Delegated::new(field)?),
        },
    })
}

/// Divides the row group's memory among `columns`, so that a wide table takes no more than a narrow one.
fn share_out(options: &WriterOptions, columns: usize) -> Limits {
    let share = options.row_group_bytes / columns.max(1);
    Limits {
        page_values: (share / 64).clamp(64, 2048),
        // A first guess, at two bytes for each value; later row groups go by the one before.
        expected_rows: (share / 2).clamp(1, options.row_group_rows),
        // Few columns have a large dictionary, so each may take several shares.
        dictionary_bytes: share.saturating_mul(8).min(options.row_group_bytes / 2),
        translated_keys: share / size_of::<u32>(),
    }
}
