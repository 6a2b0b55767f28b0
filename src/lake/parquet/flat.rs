//! A column with no nesting: sets its nulls apart and cuts its values into pages.

use std::io::Write;

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use parquet::basic::Encoding;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;

use super::choice::Outlook;
use super::column::{Column, Limits, Output, Staged, Workspace, average_weight, gather_as};
use super::compression::Compressor;
use super::pages::Pages;
use super::rle;

/// A page of mostly nulls, or of long texts, ends at this weight even though it has few values.
const PAGE_BYTES: usize = 256 << 10;

/// Encodes the values of one physical type, nulls aside.
pub(super) trait Encoder: Send {
    /// The type to which an array is cast if `reads` refuses it.
    fn data_type(&self) -> &DataType;

    fn reads(&self, data_type: &DataType) -> bool {
        data_type == self.data_type()
    }

    /// See [`Column::weigh`].
    fn weigh(&self, _array: &dyn Array, rows: &[u32]) -> usize {
        rows.len() * size_of::<i64>()
    }

    /// Gathers `rows` of `array`, none of them null.
    fn stage(&mut self, array: &ArrayRef, rows: &[u32], limits: &Limits, staged: &mut Staged);

    /// Appends the staged values, of which there is at least one, to `page`.
    fn encode(&mut self, staged: &mut Staged, outlook: Outlook, page: &mut Vec<u8>, trial: &mut Compressor)
    -> Encoding;

    fn memory(&self) -> usize;

    /// Ends the column chunk and starts the next.
    fn finish_chunk(&mut self, nulls: u64) -> ChunkEnd;
}

pub(super) struct ChunkEnd {
    /// The number of entries and their plain encoding, if any page refers to them.
    pub(super) dictionary: Option<(usize, Vec<u8>)>,
    pub(super) statistics: Statistics,
}

#[derive(Clone, Copy, Default)]
struct Count {
    rows: usize,
    values: usize,
    weight: usize,
}

pub(super) struct Flat<E> {
    field: FieldRef,
    encoder: E,
    /// A bit for each row of the open page.
    validity: BooleanBufferBuilder,
    /// The open page's values, when one call brought too few.
    waiting: Staged,
    in_page: Count,
    in_chunk: Count,
    pages: Pages,
}

impl<E: Encoder> Flat<E> {
    pub(super) fn new(field: FieldRef, descriptor: ColumnDescPtr, encoder: E) -> Self {
        Self {
            field,
            encoder,
            validity: BooleanBufferBuilder::new(0),
            waiting: Staged::default(),
            in_page: Count::default(),
            in_chunk: Count::default(),
            pages: Pages::new(descriptor),
        }
    }

    /// Long texts become several pages, each of which stays in cache while it is copied and compressed.
    fn append_readable(
        &mut self,
        array: &ArrayRef,
        rows: &[u32],
        weight: usize,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let part = rows.len().div_ceil((weight / PAGE_BYTES).max(1));
        let weight_per_row = weight.div_ceil(rows.len());
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        rows.chunks(part)
            .try_for_each(|rows| self.append_part(array, nulls.as_ref(), rows, rows.len() * weight_per_row, workspace))
    }

    fn append_part(
        &mut self,
        array: &ArrayRef,
        nulls: Option<&NullBuffer>,
        rows: &[u32],
        weight: usize,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let present = match nulls {
            Some(nulls) => split_nulls(nulls, rows, &mut self.validity, &mut workspace.present_rows),
            None => {
                self.validity.append_n(rows.len(), true);
                rows
            }
        };
        check_nulls_allowed(&self.field, rows.len() - present.len())?;

        let is_first_in_page = self.in_page.values == 0;
        for count in [&mut self.in_page, &mut self.in_chunk] {
            count.rows += rows.len();
            count.values += present.len();
            count.weight += weight;
        }
        let Count { values, weight, .. } = self.in_page;
        let is_full = values >= workspace.limits.page_values || (values > 0 && weight >= PAGE_BYTES);
        let is_whole_page = is_first_in_page && is_full;
        let staged = if is_whole_page { &mut workspace.staged } else { &mut self.waiting };
        self.encoder.stage(array, present, &workspace.limits, staged);
        if is_full {
            self.end_page(is_whole_page, workspace.limits.expected_rows, workspace);
        }
        Ok(())
    }

    fn end_page(&mut self, is_in_workspace: bool, expected_rows: usize, workspace: &mut Workspace) {
        let Workspace { limits, staged, page, compressor, .. } = workspace;
        let staged = if is_in_workspace { staged } else { &mut self.waiting };
        let Count { rows, values, .. } = std::mem::take(&mut self.in_page);
        page.clear();
        if self.field.is_nullable() {
            rle::encode_levels(self.validity.as_slice(), rows, values, page);
        }
        let growth = (expected_rows as f64 / self.in_chunk.rows as f64).max(1.0);
        let outlook = Outlook {
            values_seen: self.in_chunk.values,
            values_expected: (self.in_chunk.values as f64 * growth) as usize,
            dictionary_bytes: limits.dictionary_bytes,
        };
        let encoding =
            if values == 0 { Encoding::PLAIN } else { self.encoder.encode(staged, outlook, page, compressor) };
        self.pages.push_data(page, rows, encoding, compressor);
        self.validity.truncate(0);
        staged.clear();
    }
}

impl<W: Write, E: Encoder> Column<W> for Flat<E> {
    fn weigh(&self, array: &dyn Array, rows: &[u32]) -> usize {
        match self.encoder.reads(array.data_type()) {
            true => self.encoder.weigh(array, rows),
            false => average_weight(array, rows.len()),
        }
    }

    fn append(&mut self, array: &ArrayRef, rows: &[u32], weight: usize, workspace: &mut Workspace) -> Result<()> {
        if self.encoder.reads(array.data_type()) {
            return self.append_readable(array, rows, weight, workspace);
        }
        let array = gather_as(array, rows, self.encoder.data_type())?;
        self.append_readable(&array, &Vec::from_iter(0..rows.len() as u32), weight, workspace)
    }

    fn memory(&self) -> usize {
        self.pages.memory() + self.encoder.memory() + self.waiting.memory() + self.validity.len() / 8
    }

    fn write_chunks(&mut self, workspace: &mut Workspace, output: &mut Output<W>) -> Result<Vec<ColumnChunkMetaData>> {
        if self.in_page.rows > 0 {
            self.end_page(false, self.in_chunk.rows, workspace);
        }
        self.waiting = Staged::default();
        let Count { rows, values, .. } = std::mem::take(&mut self.in_chunk);
        let ChunkEnd { dictionary, statistics } = self.encoder.finish_chunk((rows - values) as u64);
        if let Some((entries, body)) = dictionary {
            self.pages.put_dictionary_first(body, entries, &mut workspace.compressor);
        }
        let metadata = self.pages.write(&mut workspace.page, output)?;
        Ok(vec![metadata.set_statistics(statistics).build()?])
    }
}

pub(super) fn check_nulls_allowed(field: &Field, nulls: usize) -> Result<()> {
    if nulls > 0 && !field.is_nullable() {
        return Err(ParquetError::General(format!("column `{}` is not nullable, but holds a null", field.name())));
    }
    Ok(())
}

/// Appends a bit for each of `rows` to `validity`, and returns those that are not null.
fn split_nulls<'a>(
    nulls: &NullBuffer,
    rows: &[u32],
    validity: &mut BooleanBufferBuilder,
    present: &'a mut Vec<u32>,
) -> &'a [u32] {
    if present.len() < rows.len() {
        present.resize(rows.len(), 0);
    }
    let (bits, offset, present) = (nulls.validity(), nulls.offset(), present.as_mut_slice());
    let mut count = 0;
    for rows in rows.chunks(64) {
        let mut word = 0u64;
        // Nulls fall at random, so every row is stored and only the count depends on its bit.
        for &row in rows {
            let position = offset + row as usize;
            let bit = bits[position / 8] >> (position % 8) & 1;
            present[count] = row;
            count += usize::from(bit);
            word = (word | u64::from(bit)).rotate_right(1);
        }
        validity.append_word(word >> (64 - rows.len()), rows.len());
    }
    &present[..count]
}
