//! Reading an object in large blocks, since Parquet asks for one page at a time and each request is a round trip.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use super::wait_remote;

const BLOCK: u64 = 2 << 20;
/// Enough for a row group, whose columns are read side by side.
const KEPT_BLOCKS: usize = 32;

/// An immutable object, with the blocks that were last read.
#[derive(Debug)]
pub(super) struct Blocks {
    store: Arc<dyn ObjectStore>,
    path: Path,
    len: u64,
    /// By their offsets, the most recently used last.
    kept: Mutex<VecDeque<(u64, Bytes)>>,
}

impl Blocks {
    pub(super) fn new(store: Arc<dyn ObjectStore>, path: Path, len: u64) -> Self {
        Self { store, path, len, kept: Mutex::default() }
    }

    /// Fills `buffer` from offset `at` on.
    pub(super) fn fill(&self, mut at: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            let start = at - at % BLOCK;
            let block = self.block(start..self.len.min(start + BLOCK))?;
            let rest = block.get((at - start) as usize..).filter(|rest| !rest.is_empty());
            at += io::Write::write(&mut buffer, rest.ok_or(io::ErrorKind::UnexpectedEof)?)? as u64;
        }
        Ok(())
    }

    fn block(&self, range: Range<u64>) -> io::Result<Bytes> {
        let kept = || self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let found = kept().iter().find(|(start, _)| *start == range.start).map(|(_, block)| block.clone());
        let block = found.map_or_else(|| wait_remote(self.store.get_range(&self.path, range.clone())), Ok)?;
        let mut kept = kept();
        kept.retain(|(start, _)| *start != range.start);
        if kept.len() == KEPT_BLOCKS {
            kept.pop_front();
        }
        kept.push_back((range.start, block.clone()));
        Ok(block)
    }
}
