//! Booleans, at one bit each.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use parquet::basic::Encoding;
use parquet::file::statistics::Statistics;

use super::bit_pack::pack;
use super::choice::Outlook;
use super::column::{Limits, Staged};
use super::compression::Compressor;
use super::flat::{ChunkEnd, Encoder};

#[derive(Default)]
pub(super) struct Booleans {
    trues: usize,
    falses: usize,
}

impl Encoder for Booleans {
    fn data_type(&self) -> &DataType {
        &DataType::Boolean
    }

    fn stage(&mut self, array: &ArrayRef, rows: &[u32], _: &Limits, staged: &mut Staged) {
        let values = array.as_boolean().values();
        staged.keys.extend(rows.iter().map(|&row| u32::from(values.value(row as usize))));
    }

    fn encode(&mut self, staged: &mut Staged, _: Outlook, page: &mut Vec<u8>, _: &mut Compressor) -> Encoding {
        let trues = staged.keys.iter().sum::<u32>() as usize;
        self.trues += trues;
        self.falses += staged.keys.len() - trues;
        pack(&staged.keys, 1, page);
        Encoding::PLAIN
    }

    fn memory(&self) -> usize {
        0
    }

    fn finish_chunk(&mut self, nulls: u64) -> ChunkEnd {
        let Self { trues, falses } = std::mem::take(self);
        let (min, max) = (trues + falses > 0).then_some((falses == 0, trues > 0)).unzip();
        ChunkEnd { dictionary: None, statistics: Statistics::boolean(min, max, None, Some(nulls), false) }
    }
}
