//! A file's bytes as a stream of UTF-8, whatever its compression and encoding.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

use crate::error::{Problem, quoted_list};
use crate::storage::Blob;

const BUFFER: usize = 64 << 10;
/// A file may unpack to this many bytes, or to this many times its size if that is more. Tables shrink 3 to 50 times.
const ALWAYS_UNPACKED: u64 = 1 << 30;
const MAX_EXPANSION: u64 = 500;

pub(super) type Stream = Box<dyn Read + Send>;

/// How a file is packed, going by its first bytes and never by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packing {
    Plain,
    Gzip,
    Zstd,
    Zip(Entry),
}

/// Where one file is in a zip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    start: u64,
    packed: u64,
    size: u64,
    is_stored: bool,
    crc: u32,
}

impl Packing {
    fn of(head: &[u8]) -> Self {
        match head {
            [0x1F, 0x8B, ..] => Self::Gzip,
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Self::Zstd,
            _ => Self::Plain,
        }
    }

    /// The data files of a zip by name, or those that match `patterns`. Any other file, a workbook too, is its own
    /// only member.
    pub(super) fn members(blob: &Blob, patterns: &[String]) -> io::Result<Vec<(String, Self)>> {
        let head = blob.read(0..blob.size().min(4))?;
        if !matches!(&*head, b"PK\x03\x04" | b"PK\x05\x06") {
            return Ok(vec![(String::new(), Self::of(&head))]);
        }
        let mut archive = zip::ZipArchive::new(BufReader::new(blob.reader(0)))?;
        if archive.decompressed_size().is_some_and(|size| size > most_unpacked(blob).into()) {
            return Err(too_large());
        }
        if archive.index_for_name("[Content_Types].xml").or(archive.index_for_name("xl/workbook.xml")).is_some() {
            return Ok(vec![(String::new(), Self::Plain)]);
        }
        if archive.index_for_name("META-INF/manifest.xml").is_some() {
            return Err(io::Error::other("it is an OpenDocument file: save it as .xlsx"));
        }
        let is_hidden = |part: &str| part != "." && super::find::is_hidden(part.as_ref());
        let is_data = |name: &String| !name.ends_with('/') && !name.split('/').any(is_hidden);
        let mut all: Vec<String> = archive.file_names().flatten().map(String::from).filter(is_data).collect();
        all.sort_by_cached_key(|name| crate::text::sort_key(name));
        let matches = |name: &str, pattern| {
            super::is_named(name, pattern) || super::is_named(name.rsplit('/').next().unwrap_or(name), pattern)
        };
        let is_chosen = |name: &&String| patterns.is_empty() || patterns.iter().any(|pattern| matches(name, pattern));
        let locate = |name: &String| {
            let entry = archive.by_name(name)?;
            let (start, is_stored) =
                (entry.data_start().unwrap_or_default(), entry.compression() == zip::CompressionMethod::Stored);
            let (packed, size, crc) = (entry.compressed_size(), entry.size(), entry.crc32());
            Ok((name.clone(), Self::Zip(Entry { start, packed, size, is_stored, crc })))
        };
        match all.iter().filter(is_chosen).map(locate).collect::<io::Result<Vec<_>>>()? {
            _ if all.is_empty() => Err(io::Error::other("the zip holds no data file")),
            none if none.is_empty() => {
                Err(io::Error::other(format!("`input.files` names none of the zip's files: {}", quoted_list(&all))))
            }
            members => Ok(members),
        }
    }

    pub(super) fn unpack(self, blob: &Blob) -> io::Result<Stream> {
        let bytes: Stream = match self {
            Self::Plain => return Ok(Box::new(blob.reader(0))),
            Self::Gzip | Self::Zstd => Box::new(blob.reader(0)),
            Self::Zip(entry) => {
                let packed = BufReader::with_capacity(BUFFER, blob.reader(entry.start)).take(entry.packed);
                let bytes: Stream = match entry.is_stored {
                    true => Box::new(packed),
                    false => Box::new(flate2::bufread::DeflateDecoder::new(packed).take(entry.size)),
                };
                Box::new(Checked { bytes: flate2::CrcReader::new(bytes), expected: entry.crc })
            }
        };
        // A zip's member may be compressed in its turn.
        let mut bytes = BufReader::with_capacity(BUFFER, bytes);
        let bytes: Stream = match Self::of(bytes.fill_buf()?) {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(bytes)?),
            _ => Box::new(bytes),
        };
        Ok(Box::new(Limited(bytes.take(most_unpacked(blob) + 1))))
    }
}

fn most_unpacked(blob: &Blob) -> u64 {
    ALWAYS_UNPACKED.max(blob.size().saturating_mul(MAX_EXPANSION))
}

fn too_large() -> io::Error {
    io::Error::other(format!(
        "it unpacks to more than {} GB and to more than {MAX_EXPANSION} times its size; if that is meant, unpack it first",
        ALWAYS_UNPACKED >> 30
    ))
}

/// Unpacked bytes, which fail once there are too many.
struct Limited(io::Take<Stream>);

impl Read for Limited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() == 0 { Err(too_large()) } else { self.0.read(buffer) }
    }
}

/// A zip's entry, which fails at its end if it was damaged.
struct Checked {
    bytes: flate2::CrcReader<Stream>,
    expected: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.bytes.read(buffer)? {
            0 if !buffer.is_empty() && self.bytes.crc().sum() != self.expected => {
                Err(io::Error::other("the zip is damaged"))
            }
            count => Ok(count),
        }
    }
}

/// Decodes by the byte order mark, or else by `encoding`.
///
/// Bytes that are not in the encoding come out as a byte that is not UTF-8, so the reader of the text reports them
/// with their line.
pub(super) fn decode(bytes: Stream, encoding: &'static Encoding) -> Stream {
    Box::new(Decoded {
        bytes: BufReader::with_capacity(BUFFER, bytes),
        decoder: Some(encoding.new_decoder()),
        text: io::Cursor::default(),
    })
}

struct Decoded {
    bytes: BufReader<Stream>,
    /// `None` after the last byte.
    decoder: Option<Decoder>,
    text: io::Cursor<Vec<u8>>,
}

impl Read for Decoded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let (Some(decoder), []) = (&mut self.decoder, self.text.fill_buf()?) {
            let (bytes, text) = (self.bytes.fill_buf()?, self.text.get_mut());
            let is_last = bytes.is_empty();
            text.resize(BUFFER + 8, 0);
            let (result, read, written) = decoder.decode_to_utf8_without_replacement(bytes, text, is_last);
            text.truncate(written);
            match result {
                DecoderResult::Malformed(..) => text.push(0xFF),
                DecoderResult::InputEmpty if is_last => self.decoder = None,
                _ => {}
            }
            self.bytes.consume(read);
            self.text.set_position(0);
        }
        self.text.read(buffer)
    }
}

/// What is wrong with a line that [`decode`] could not read.
pub(super) fn not_in_encoding(encoding: &'static Encoding) -> Problem {
    Problem::new(format!("this line has bytes that are not {}", encoding.name()))
        .hint("name the file's encoding, such as windows-1252, with `input.encoding`")
}

/// The number of the line at an offset. Lines are counted only by reading again, so that good files never pay for it.
pub(super) fn line_of(text: impl Read, offset: u64) -> io::Result<u64> {
    let (mut text, mut block, mut breaks) = (text.take(offset), vec![0; BUFFER], [0, 0]);
    while let count @ 1.. = text.read(&mut block)? {
        for (total, byte) in breaks.iter_mut().zip(*b"\n\r") {
            *total += memchr::memchr_iter(byte, &block[..count]).count() as u64;
        }
    }
    Ok(breaks[0].max(breaks[1]) + 1)
}
