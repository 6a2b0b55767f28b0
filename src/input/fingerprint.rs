//! One parallel pass over a file's bytes, which gives its fingerprint and lets a format look at each block.

use std::io;

use rayon::prelude::*;
use twox_hash::XxHash3_128;

use crate::storage::Blob;

/// Part of the lake's format: the fingerprint is the hash of these blocks' hashes.
pub(super) const BLOCK: u64 = 256 << 10;
/// Bounds what is held between the parallel work and the fold.
const WAVE: u64 = 256;

/// The fingerprint of the first `len` bytes. `look` sees each block and its offset, on any thread, and `fold` is
/// given what it made of them in order.
pub(super) fn fingerprint_with<T: Send>(
    blob: &Blob,
    len: u64,
    look: impl Fn(u64, &[u8]) -> T + Sync,
    mut fold: impl FnMut(T),
) -> io::Result<String> {
    let (blocks, mut hasher) = (len.div_ceil(BLOCK), XxHash3_128::new());
    for first in (0..blocks).step_by(WAVE as usize) {
        let visit = |buffer: &mut Vec<u8>, block: usize| {
            let start = (first + block as u64) * BLOCK;
            blob.read_into(start..len.min(start + BLOCK), buffer)?;
            Ok((XxHash3_128::oneshot(buffer), look(start, buffer)))
        };
        let wave = (0..WAVE.min(blocks - first) as usize).into_par_iter().with_min_len(8).map_init(Vec::new, visit);
        for (hash, seen) in wave.collect::<io::Result<Vec<_>>>()? {
            hasher.write(&hash.to_le_bytes());
            fold(seen);
        }
    }
    Ok(format!("{:032x}", hasher.finish_128()))
}

/// The fingerprint of the first `len` bytes.
pub(super) fn fingerprint(blob: &Blob, len: u64) -> io::Result<String> {
    fingerprint_with(blob, len, |_, _| (), |()| ())
}
