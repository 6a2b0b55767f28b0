//! A file's bytes as a stream of UTF-8, whatever its compression and encoding.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

use crate::error::quoted_list;
use crate::storage::Blob;

const BUFFER: usize = 64 << 10;

pub(super) type Stream = Box<dyn Read + Send>;

/// How a file is packed, going by its first bytes and never by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packing {
    Plain,
    Gzip,
    Zstd,
    Zip,
}

impl Packing {
    pub(super) fn of(head: &[u8]) -> Self {
        match head {
            [0x1F, 0x8B, ..] => Self::Gzip,
            [0x28, 0xB5, 0x2F, 0xFD, ..] => Self::Zstd,
            [b'P', b'K', 3, 4, ..] => Self::Zip,
            _ => Self::Plain,
        }
    }

    pub(super) fn unpack(self, blob: &Blob) -> io::Result<Stream> {
        let from = |position| BufReader::with_capacity(BUFFER, blob.reader(position));
        Ok(match self {
            Self::Plain => Box::new(blob.reader(0)),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(from(0))),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(from(0))?),
            Self::Zip => {
                let mut archive = zip::ZipArchive::new(from(0))?;
                let is_data =
                    |name: &str| !name.ends_with('/') && !name.split('/').any(|part| part.starts_with(['.', '_']));
                let names: Vec<String> =
                    archive.file_names().flatten().filter(|name| is_data(name)).map(String::from).collect();
                let [name] = names.as_slice() else {
                    return Err(io::Error::other(format!(
                        "a zip must hold one file, and this holds {}",
                        quoted_list(&names)
                    )));
                };
                let entry = archive.by_name(name)?;
                let packed = from(entry.data_start().unwrap_or_default()).take(entry.compressed_size());
                let bytes: Stream = match entry.compression() {
                    zip::CompressionMethod::Stored => Box::new(packed),
                    _ => Box::new(flate2::bufread::DeflateDecoder::new(packed)),
                };
                Box::new(Checked { bytes: flate2::CrcReader::new(bytes), expected: entry.crc32() })
            }
        })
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
