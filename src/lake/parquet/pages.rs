//! The finished pages of a column chunk: their compression, their headers and the chunk's metadata.

use std::io::Write;

use parquet::basic::{Compression, Encoding, EncodingMask, PageType, Type as PhysicalType};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ColumnChunkMetaDataBuilder, PageEncodingStats};
use parquet::schema::types::ColumnDescPtr;

use super::bit_pack::put_signed_varint;
use super::choice::Backoff;
use super::column::Output;
use super::compression::{Codec, Compressor, SMALLEST_COMPRESSED};

/// Pages reach the sink in writes of about this size.
const WRITE_BYTES: usize = 256 << 10;

struct Page {
    kind: PageType,
    encoding: Encoding,
    /// Rows of a data page, or entries of a dictionary.
    count: usize,
    uncompressed_size: usize,
    body: Vec<u8>,
}

impl Page {
    fn is_compressed(&self) -> bool {
        self.body.len() < self.uncompressed_size
    }

    /// Appends the `PageHeader` in Thrift's compact protocol, where a field's first byte holds its type and how far
    /// its id is from the previous one.
    fn put_header(&self, stored_size: usize, out: &mut Vec<u8>) -> Result<()> {
        const NEXT_I32: u8 = 1 << 4 | 5;
        const DATA_PAGE_HEADER: u8 = 2 << 4 | 12;
        const DICTIONARY_PAGE_HEADER: u8 = 4 << 4 | 12;
        const END_OF_STRUCT: u8 = 0;
        let put_fields = |fields: &[usize], out: &mut Vec<u8>| {
            fields.iter().try_for_each(|&field| {
                let field = i32::try_from(field)
                    .map_err(|_| ParquetError::General("a value is larger than Parquet's limit of 2 GiB".into()))?;
                out.push(NEXT_I32);
                put_signed_varint(field.into(), out);
                Ok::<_, ParquetError>(())
            })
        };
        put_fields(&[self.kind as usize, self.uncompressed_size, stored_size], out)?;
        if self.kind == PageType::DICTIONARY_PAGE {
            out.push(DICTIONARY_PAGE_HEADER);
            put_fields(&[self.count, self.encoding as usize], out)?;
        } else {
            out.push(DATA_PAGE_HEADER);
            put_fields(&[self.count, self.encoding as usize, Encoding::RLE as usize, Encoding::RLE as usize], out)?;
        }
        out.extend([END_OF_STRUCT; 2]);
        Ok(())
    }
}

/// The pages of one column, held until their row group ends.
pub(super) struct Pages {
    descriptor: ColumnDescPtr,
    pages: Vec<Page>,
    memory: usize,
    /// Set by the first page that compresses.
    codec: Option<Codec>,
    compression: Backoff,
    last_encoding: Option<Encoding>,
}

impl Pages {
    pub(super) fn new(descriptor: ColumnDescPtr) -> Self {
        Self {
            descriptor,
            pages: Vec::new(),
            memory: 0,
            codec: None,
            compression: Backoff::default(),
            last_encoding: None,
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.memory
    }

    pub(super) fn push_data(&mut self, body: &[u8], rows: usize, encoding: Encoding, compressor: &mut Compressor) {
        // What was learnt about one encoding says nothing about the next.
        if self.last_encoding.replace(encoding) != Some(encoding) {
            self.compression = Backoff::default();
        }
        let mut stored = body;
        if body.len() >= SMALLEST_COMPRESSED && self.compression.should_try() {
            let compressed = self.compress(body, encoding, compressor);
            self.compression.record(compressed.is_some());
            stored = compressed.unwrap_or(body);
        }
        self.memory += size_of::<Page>() + stored.len();
        let (kind, uncompressed_size) = (PageType::DATA_PAGE, body.len());
        self.pages.push(Page { kind, encoding, count: rows, uncompressed_size, body: stored.to_vec() });
    }

    pub(super) fn put_dictionary_first(&mut self, body: Vec<u8>, entries: usize, compressor: &mut Compressor) {
        let (kind, encoding, uncompressed_size) = (PageType::DICTIONARY_PAGE, Encoding::PLAIN, body.len());
        let body = self.compress(&body, encoding, compressor).map_or(body, <[u8]>::to_vec);
        self.pages.insert(0, Page { kind, encoding, count: entries, uncompressed_size, body });
    }

    fn compress<'a>(&mut self, body: &[u8], encoding: Encoding, compressor: &'a mut Compressor) -> Option<&'a [u8]> {
        let is_text =
            self.descriptor.physical_type() == PhysicalType::BYTE_ARRAY && encoding != Encoding::RLE_DICTIONARY;
        let codec =
            self.codec.unwrap_or_else(|| if is_text { compressor.choose_for_text(body) } else { Codec::Snappy });
        compressor.shrink(codec, body).inspect(|_| self.codec = Some(codec))
    }

    /// Writes the chunk and starts the next. The metadata lacks only its statistics.
    pub(super) fn write(
        &mut self,
        buffer: &mut Vec<u8>,
        output: &mut Output<impl Write>,
    ) -> Result<ColumnChunkMetaDataBuilder> {
        let (pages, codec) = (std::mem::take(&mut self.pages), self.codec.take());
        self.memory = 0;
        let start = output.bytes_written();
        let (mut data_start, mut uncompressed_size, mut rows) = (start, 0, 0);
        let mut framed = Vec::new();
        buffer.clear();
        for page in &pages {
            let mut body = &page.body;
            if let Some(codec) = codec.filter(|_| !page.is_compressed()) {
                framed.clear();
                codec.store(body, &mut framed);
                body = &framed;
            }
            let header_start = buffer.len();
            page.put_header(body.len(), buffer)?;
            uncompressed_size += buffer.len() - header_start + page.uncompressed_size;
            if buffer.len() + body.len() < WRITE_BYTES {
                buffer.extend_from_slice(body);
            } else {
                output.write_all(buffer)?;
                output.write_all(body)?;
                buffer.clear();
            }
            match page.kind {
                PageType::DICTIONARY_PAGE => data_start = output.bytes_written() + buffer.len(),
                _ => rows += page.count,
            }
        }
        output.write_all(buffer)?;

        let encodings = pages.iter().map(|page| &page.encoding).chain([&Encoding::RLE]);
        let encoding_counts = pages.chunk_by(|a, b| (a.kind, a.encoding) == (b.kind, b.encoding)).map(|alike| {
            PageEncodingStats { page_type: alike[0].kind, encoding: alike[0].encoding, count: alike.len() as i32 }
        });
        Ok(ColumnChunkMetaData::builder(self.descriptor.clone())
            .set_compression(codec.map_or(Compression::UNCOMPRESSED, Codec::into))
            .set_encodings_mask(EncodingMask::new_from_encodings(encodings))
            .set_page_encoding_stats(encoding_counts.collect())
            .set_num_values(rows as i64)
            .set_dictionary_page_offset((data_start > start).then_some(start as i64))
            .set_data_page_offset(data_start as i64)
            .set_total_compressed_size((output.bytes_written() - start) as i64)
            .set_total_uncompressed_size(uncompressed_size as i64))
    }
}
