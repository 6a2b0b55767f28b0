//! What the file writer asks of a column, and the working memory that columns share.

use std::io::Write;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::TrackedWrite;

use super::compression::Compressor;

use crate::exact::cast_exactly;

/// The sink, with a count of the bytes written to it.
pub(super) type Output<W> = TrackedWrite<W>;

/// Encodes one field of the schema.
pub(super) trait Column<W: Write>: Send {
    /// About how many bytes `rows` of `array` hold before encoding.
    fn weigh(&self, array: &dyn Array, rows: &[u32]) -> usize;

    /// Appends `rows` of `array`, at least one and all in bounds, for which `weigh` gave `weight`.
    fn append(&mut self, array: &ArrayRef, rows: &[u32], weight: usize, workspace: &mut Workspace) -> Result<()>;

    /// The memory held for the current row group.
    fn memory(&self) -> usize;

    /// Writes the current row group's chunks, one for each leaf of the field.
    fn write_chunks(&mut self, workspace: &mut Workspace, output: &mut Output<W>) -> Result<Vec<ColumnChunkMetaData>>;
}

/// Columns are encoded one after another through the same buffers, which therefore stay in cache.
#[derive(Default)]
pub(super) struct Workspace {
    pub(super) limits: Limits,
    pub(super) present_rows: Vec<u32>,
    pub(super) staged: Staged,
    pub(super) page: Vec<u8>,
    pub(super) compressor: Compressor,
}

/// Each column's part of the writer's memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Limits {
    /// Fewer values than this wait for more before they become a page.
    pub(super) page_values: usize,
    /// The rows that the current row group is likely to reach.
    pub(super) expected_rows: usize,
    pub(super) dictionary_bytes: usize,
    /// The longest input dictionary for which a translation of keys is kept.
    pub(super) translated_keys: usize,
}

/// The values of a page, gathered but not yet encoded. Nulls take no place here.
#[derive(Default)]
pub(super) struct Staged {
    /// Numbers, or the lengths of texts.
    pub(super) numbers: Vec<i64>,
    /// Dictionary keys, or booleans.
    pub(super) keys: Vec<u32>,
    /// Texts, end to end.
    pub(super) bytes: Vec<u8>,
}

impl Staged {
    pub(super) fn clear(&mut self) {
        self.numbers.clear();
        self.keys.clear();
        self.bytes.clear();
    }

    pub(super) fn memory(&self) -> usize {
        self.numbers.capacity() * size_of::<i64>() + self.keys.capacity() * size_of::<u32>() + self.bytes.capacity()
    }
}

/// `rows` of `array` as an array of their own, of `data_type`.
pub(super) fn gather_as(array: &dyn Array, rows: &[u32], data_type: &DataType) -> Result<ArrayRef> {
    let gathered = take(array, &UInt32Array::from(rows.to_vec()), None)?;
    Ok(cast_exactly(&gathered, data_type)?)
}

/// The weight of `rows` rows of `array`, if they are like its others.
pub(super) fn average_weight(array: &dyn Array, rows: usize) -> usize {
    let bytes = array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size());
    bytes.div_ceil(array.len().max(1)).saturating_mul(rows)
}
