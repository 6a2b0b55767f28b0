//! A bit for each row that, unlike Arrow's buffers, can be changed and added to.

use arrow::buffer::BooleanBuffer;

#[derive(Clone, Default)]
pub(super) struct Bits {
    words: Vec<u64>,
    len: usize,
}

impl Bits {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn get(&self, row: usize) -> bool {
        self.words[row / 64] >> (row % 64) & 1 == 1
    }

    pub(super) fn set(&mut self, row: usize, value: bool) {
        let word = &mut self.words[row / 64];
        *word = *word & !(1 << (row % 64)) | u64::from(value) << (row % 64);
    }

    pub(super) fn extend(&mut self, bits: &BooleanBuffer) {
        let (first, shift) = (self.len / 64, self.len % 64);
        self.len += bits.len();
        self.words.resize(self.len / 64 + 2, 0);
        for (at, word) in (first..).zip(bits.bit_chunks().iter_padded()) {
            self.words[at] |= word << shift;
            self.words[at + 1] |= word >> 1 >> (63 - shift);
        }
    }
}

impl From<&BooleanBuffer> for Bits {
    fn from(bits: &BooleanBuffer) -> Self {
        let mut own = Self::default();
        own.extend(bits);
        own
    }
}
