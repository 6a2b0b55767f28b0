//! Compresses pages, with the codec that suits their bytes.
//!
//! Snappy only finds repeats. On names, ids and prose it finds many short ones, slowly, and saves little. Zstandard
//! with next to no search for repeats is left with its entropy coder, which on such text saves as much or more at
//! about three times the speed.

use parquet::basic::{Compression, ZstdLevel};
use zstd::zstd_safe::{CCtx, CParameter};

use super::bit_pack::put_varint;

/// Less cannot win back a codec's framing.
pub(super) const SMALLEST_COMPRESSED: usize = 64;

/// Codecs are compared on this much of a page. A smaller page goes to Snappy, which is quicker to set up.
const SAMPLE: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codec {
    Snappy,
    Zstd,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        match codec {
            Codec::Snappy => Self::SNAPPY,
            Codec::Zstd => Self::ZSTD(ZstdLevel::default()),
        }
    }
}

impl Codec {
    /// Appends `bytes`, which are not empty, in this codec's format but not compressed. A chunk has one codec, which
    /// need not pay on every page.
    pub(super) fn store(self, bytes: &[u8], out: &mut Vec<u8>) {
        let length = bytes.len() as u32;
        match self {
            Self::Snappy => {
                const LITERAL_WITH_FOUR_LENGTH_BYTES: u8 = 63 << 2;
                put_varint(length.into(), out);
                out.push(LITERAL_WITH_FOUR_LENGTH_BYTES);
                out.extend(length.saturating_sub(1).to_le_bytes());
                out.extend_from_slice(bytes);
            }
            Self::Zstd => {
                // The magic number, a flag for a content size of four bytes, and a window of one block.
                const FRAME_HEADER: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0x80, 0x38];
                const BLOCK: usize = 128 << 10;
                out.extend(FRAME_HEADER);
                out.extend(length.to_le_bytes());
                for (index, block) in bytes.chunks(BLOCK).enumerate() {
                    let is_last = (index + 1) * BLOCK >= bytes.len();
                    out.extend_from_slice(&((block.len() as u32) << 3 | u32::from(is_last)).to_le_bytes()[..3]);
                    out.extend_from_slice(block);
                }
            }
        }
    }
}

/// Both codecs' working memory, made when first needed.
#[derive(Default)]
pub(super) struct Compressor {
    snappy: Option<snap::raw::Encoder>,
    zstd: Option<CCtx<'static>>,
    buffer: Vec<u8>,
}

impl Compressor {
    /// `bytes` compressed, if that saves enough to be worth a reader's time.
    pub(super) fn shrink(&mut self, codec: Codec, bytes: &[u8]) -> Option<&[u8]> {
        if bytes.len() < SMALLEST_COMPRESSED {
            return None;
        }
        let room = snap::raw::max_compress_len(bytes.len());
        if self.buffer.len() < room {
            self.buffer.resize(room, 0);
        }
        let out = self.buffer.as_mut_slice();
        let length = match codec {
            Codec::Snappy => self.snappy.get_or_insert_with(snap::raw::Encoder::new).compress(bytes, out).ok()?,
            Codec::Zstd => {
                self.zstd = self.zstd.take().or_else(entropy_coder);
                self.zstd.as_mut()?.compress2(out, bytes).ok()?
            }
        };
        (length <= bytes.len() - bytes.len() / 16).then(|| &self.buffer[..length])
    }

    /// The size at which `bytes` would be stored.
    pub(super) fn size(&mut self, codec: Codec, bytes: &[u8]) -> usize {
        self.shrink(codec, bytes).map_or(bytes.len(), <[u8]>::len)
    }

    /// The quicker codec for a page of text, unless its result is larger.
    pub(super) fn choose_for_text(&mut self, page: &[u8]) -> Codec {
        // Levels and lengths come first in a page.
        let Some(sample) = page.last_chunk::<SAMPLE>() else { return Codec::Snappy };
        let snappy = self.size(Codec::Snappy, sample);
        // Where Snappy halves a text, the repeats are long and it is quick.
        if snappy > SAMPLE / 2 && self.size(Codec::Zstd, sample) <= snappy { Codec::Zstd } else { Codec::Snappy }
    }
}

/// Zstandard with the smallest table of earlier text that it allows, and the longest shortest match.
fn entropy_coder() -> Option<CCtx<'static>> {
    let mut context = CCtx::try_create()?;
    for parameter in [CParameter::CompressionLevel(1), CParameter::HashLog(6), CParameter::MinMatch(7)] {
        context.set_parameter(parameter).ok()?;
    }
    Some(context)
}
