//! The `DELTA_BINARY_PACKED` encoding.

use super::bit_pack::{bits_for, pack, put_signed_varint, put_varint};
use crate::vector::vectorised;

const BLOCK: usize = 256;
const MINIBLOCKS: usize = 4;
const MINIBLOCK: usize = BLOCK / MINIBLOCKS;

/// Appends the values of an `INT64` page.
pub(super) fn encode_int64(values: &[i64], out: &mut Vec<u8>) {
    vectorised(
        #[inline(always)]
        || encode(values, i64::wrapping_sub, out),
    );
}

/// Appends the values of an `INT32` page, whose differences readers expect to wrap at 32 bits.
pub(super) fn encode_int32(values: &[i64], out: &mut Vec<u8>) {
    vectorised(
        #[inline(always)]
        || encode(values, |value, previous| i64::from(value.wrapping_sub(previous) as i32), out),
    );
}

#[inline(always)]
fn encode(values: &[i64], difference: impl Fn(i64, i64) -> i64, out: &mut Vec<u8>) {
    for count in [BLOCK, MINIBLOCKS, values.len()] {
        put_varint(count as u64, out);
    }
    let (&first, later) = values.split_first().unwrap_or((&0, &[]));
    put_signed_varint(first, out);

    let mut block = [0u64; BLOCK];
    for (values, previous) in later.chunks(BLOCK).zip(values.chunks(BLOCK)) {
        let mut least = i64::MAX;
        for ((slot, &value), &previous) in block.iter_mut().zip(values).zip(previous) {
            let delta = difference(value, previous);
            least = least.min(delta);
            *slot = delta as u64;
        }
        block[values.len()..].fill(least as u64);
        put_signed_varint(least, out);

        let widths_at = out.len();
        out.extend([0; MINIBLOCKS]);
        let used = values.len().div_ceil(MINIBLOCK);
        for (index, miniblock) in block.as_chunks_mut::<MINIBLOCK>().0[..used].iter_mut().enumerate() {
            let mut bits = 0;
            for delta in miniblock.iter_mut() {
                *delta = delta.wrapping_sub(least as u64);
                bits |= *delta;
            }
            let width = bits_for(bits);
            out[widths_at + index] = width as u8;
            pack(miniblock, width, out);
        }
    }
}
