//! Reading an object in large blocks, since Parquet asks for one page at a time and each request is a round trip.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore};

use super::wait_remote;

const BLOCK: u64 = 2 << 20;
/// Enough for a delivery's header.
const SMALL_BLOCK: u64 = 128 << 10;
/// Enough for a row group, whose columns are read side by side.
const KEPT_BLOCKS: usize = 32;

/// An immutable object, with the blocks that were last read.
#[derive(Debug)]
pub(super) struct Blocks {
    store: Arc<dyn ObjectStore>,
    path: Path,
    pub len: u64,
    e_tag: Option<String>,
    /// The size of a block that follows none. Each that follows one is twice as large, up to [`BLOCK`].
    first_block: u64,
    /// By their offsets, the most recently used last.
    kept: Mutex<VecDeque<(u64, Bytes)>>,
}

impl Blocks {
    pub(super) fn new(store: Arc<dyn ObjectStore>, path: Path, len: u64) -> Self {
        Self { store, path, len, e_tag: None, first_block: BLOCK, kept: Mutex::default() }
    }

    /// For a delivery, which may be replaced, and of which often only the top is read.
    pub(super) fn of_version(self, e_tag: Option<String>) -> Self {
        Self { e_tag, first_block: SMALL_BLOCK, ..self }
    }

    /// Fills `buffer` from offset `at` on.
    pub(super) fn fill(&self, mut at: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            let (start, block) = self.block(at)?;
            let rest = block.get((at - start) as usize..).filter(|rest| !rest.is_empty());
            at += io::Write::write(&mut buffer, rest.ok_or(io::ErrorKind::UnexpectedEof)?)? as u64;
        }
        Ok(())
    }

    /// The block that holds an offset, and where it starts.
    fn block(&self, at: u64) -> io::Result<(u64, Bytes)> {
        let kept = || self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let holding =
            |at: u64| kept().iter().find(|(start, block)| (*start..start + block.len() as u64).contains(&at)).cloned();
        let (start, block) = match holding(at) {
            Some(found) => found,
            None => {
                let start = at - at % self.first_block;
                let before = start.checked_sub(1).and_then(holding);
                (
                    start,
                    self.fetch(
                        start,
                        before.map_or(0, |(_, block)| 2 * block.len() as u64).clamp(self.first_block, BLOCK),
                    )?,
                )
            }
        };
        let mut kept = kept();
        kept.retain(|(other, _)| *other != start);
        if kept.len() == KEPT_BLOCKS {
            kept.pop_front();
        }
        kept.push_back((start, block.clone()));
        Ok((start, block))
    }

    fn fetch(&self, start: u64, most: u64) -> io::Result<Bytes> {
        let range = Some((start..self.len.min(start + most)).into());
        let options = GetOptions { range, if_match: self.e_tag.clone(), ..GetOptions::default() };
        match wait_remote(async { self.store.get_opts(&self.path, options).await?.bytes().await }) {
            Err(object_store::Error::Precondition { .. }) => {
                Err(io::Error::other("it changed while it was being read"))
            }
            bytes => Ok(bytes?),
        }
    }
}
