//! Random access to one file or object.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::file::reader::{ChunkReader, Length};

use super::blocks::Blocks;

/// One file or object, open for reading at any offset from any thread.
#[derive(Clone, Debug)]
pub(crate) struct Blob {
    place: Place,
    len: u64,
}

#[derive(Clone, Debug)]
enum Place {
    File(Arc<File>),
    Object(Arc<Blocks>),
}

impl Blob {
    pub(crate) fn open(path: &std::path::Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { len: file.metadata()?.len(), place: Place::File(Arc::new(file)) })
    }

    pub(super) fn object(blocks: Blocks) -> Self {
        Self { len: blocks.len, place: Place::Object(blocks.into()) }
    }

    pub(crate) fn size(&self) -> u64 {
        self.len
    }

    pub(crate) fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut buffer = Vec::new();
        self.read_into(range, &mut buffer)?;
        Ok(buffer.into())
    }

    /// Makes `buffer` hold exactly `range`. A buffer that is used again is not cleared again.
    pub(crate) fn read_into(&self, range: Range<u64>, buffer: &mut Vec<u8>) -> io::Result<()> {
        if range.end > self.len || range.start > range.end {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        buffer.resize((range.end - range.start) as usize, 0);
        self.fill(range.start, buffer)
    }

    fn fill(&self, start: u64, buffer: &mut [u8]) -> io::Result<()> {
        crate::interrupt::check().map_err(io::Error::other)?;
        match &self.place {
            Place::File(file) => file.read_exact_at(buffer, start),
            Place::Object(blocks) => blocks.fill(start, buffer),
        }
    }

    /// Reads on from `position`. Each call is one system call, so wrap it in a buffer.
    pub(crate) fn reader(&self, position: u64) -> BlobReader {
        BlobReader { blob: self.clone(), position }
    }
}

pub(crate) struct BlobReader {
    blob: Blob,
    position: u64,
}

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.blob.len.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        self.blob.fill(self.position, &mut buffer[..len])?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for BlobReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.blob.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl Length for Blob {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for Blob {
    type T = io::BufReader<BlobReader>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(io::BufReader::with_capacity(1024, self.reader(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.read(start..start.saturating_add(length as u64))?)
    }
}
