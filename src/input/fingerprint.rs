//! One parallel pass over a file's bytes, which gives its fingerprint and lets a format look at each block.

use std::io;
use std::ops::Range;

use rayon::prelude::*;
use twox_hash::XxHash3_128;

use crate::storage::Blob;

/// Part of the lake's format: the fingerprint is the hash of these blocks' hashes.
pub(super) const BLOCK: u64 = 256 << 10;
/// Bounds what is held between the parallel work and the fold.
const WAVE: u64 = 256;

/// The hashes of a file's blocks so far.
#[derive(Default)]
pub(super) struct Fingerprint(XxHash3_128);

impl Fingerprint {
    pub(super) fn add(&mut self, block: u128) {
        self.0.write(&block.to_le_bytes());
    }

    pub(super) fn finish(&self) -> String {
        format!("{:032x}", self.0.finish_128())
    }
}

/// Visits some bytes, which start at a block. `look` sees each block and its offset, on any thread, and `fold` is
/// given their hashes and what it made of them in order.
pub(super) fn visit_blocks<T: Send>(
    blob: &Blob,
    bytes: Range<u64>,
    look: impl Fn(u64, &[u8]) -> T + Sync,
    mut fold: impl FnMut(u128, T),
) -> io::Result<()> {
    let blocks = (bytes.end - bytes.start).div_ceil(BLOCK);
    for first in (0..blocks).step_by(WAVE as usize) {
        let visit = |buffer: &mut Vec<u8>, block: usize| {
            let start = bytes.start + (first + block as u64) * BLOCK;
            blob.read_into(start..bytes.end.min(start + BLOCK), buffer)?;
            Ok((XxHash3_128::oneshot(buffer), look(start, buffer)))
        };
        let wave = (0..WAVE.min(blocks - first) as usize).into_par_iter().with_min_len(8).map_init(Vec::new, visit);
        wave.collect::<io::Result<Vec<_>>>()?.into_iter().for_each(|(hash, seen)| fold(hash, seen));
    }
    Ok(())
}

/// The fingerprint of the first `len` bytes.
pub(super) fn fingerprint(blob: &Blob, len: u64) -> io::Result<String> {
    let mut fingerprint = Fingerprint::default();
    visit_blocks(blob, 0..len, |_, _| (), |hash, ()| fingerprint.add(hash))?;
    Ok(fingerprint.finish())
}
