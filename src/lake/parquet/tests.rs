//! Random tables, written by this module and by the `parquet` crate, must read back alike.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{cast, concat, concat_batches, take};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit, UInt32Type};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use rand::prelude::*;

use super::compression::Codec;
use super::{ParquetWriter, WriterOptions};

type Call = (Vec<ArrayRef>, Option<Vec<u32>>);

/// How a column's values are spread. Each favours another encoding.
#[derive(Clone, Copy)]
enum Shape {
    Constant(i64),
    Range { start: i64, span: i64 },
    Scattered { distinct: i64 },
    Ascending { start: i64, run: i64 },
    Bits(u32),
    Extremes,
}

impl Shape {
    fn random(rng: &mut StdRng) -> Self {
        let start = *[0, -500, 1 << 40, i64::MIN, i64::MAX - 900, i64::from(i32::MAX) - 9].choose(rng).unwrap();
        match rng.random_range(0..6) {
            0 => Self::Constant(start),
            1 => Self::Range { start, span: 1 << rng.random_range(1..18) },
            2 => Self::Scattered { distinct: 1 << rng.random_range(1..12) },
            3 => Self::Ascending { start, run: 1 << rng.random_range(0..8) },
            4 => Self::Bits(rng.random_range(1..=64)),
            _ => Self::Extremes,
        }
    }

    fn draw(self, row: usize, rng: &mut StdRng) -> i64 {
        match self {
            Self::Constant(value) => value,
            Self::Range { start, span } => start.wrapping_add(rng.random_range(0..span)),
            Self::Scattered { distinct } => rng.random_range(0..distinct).wrapping_mul(0x1e37_79b9_7f4a_7c15),
            Self::Ascending { start, run } => start.wrapping_add(row as i64 / run),
            Self::Bits(bits) => rng.random::<i64>() >> (64 - bits),
            Self::Extremes => *[i64::MIN, i64::MAX, i32::MIN.into(), i32::MAX.into(), 0, -1].choose(rng).unwrap(),
        }
    }
}

fn data_types() -> Vec<DataType> {
    let mut types = vec![DataType::Utf8View, DataType::Utf8View, DataType::Utf8View, DataType::Utf8];
    types.extend([DataType::Int64, DataType::Int32, DataType::Float64, DataType::Boolean, DataType::Date32]);
    types.extend([1, 9, 18, 30].map(|precision| DataType::Decimal128(precision, 1)));
    types.push(DataType::Time64(TimeUnit::Microsecond));
    types.push(DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())));
    types.extend([DataType::Int16, DataType::Binary, DataType::new_list(DataType::Int64, true)]);
    types.push(DataType::Struct(
        vec![Field::new("a", DataType::Int64, true), Field::new("b", DataType::Utf8, true)].into(),
    ));
    types
}

fn text_for(number: i64) -> String {
    match number.rem_euclid(7) {
        0 => "\0".repeat(number.rem_euclid(3) as usize),
        1 | 2 => (number % 1_000_000_000_000).to_string(),
        3 => format!("an ordinary text, number {number}"),
        4 => format!("{}{number}", "語".repeat(number.rem_euclid(30) as usize)),
        5 => format!("{}{}", "a".repeat(62), "\u{7f}é".repeat(number.rem_euclid(4) as usize)),
        _ => "\u{10ffff}".repeat(number.rem_euclid(20) as usize),
    }
}

fn double_for(number: i64) -> f64 {
    match number {
        i64::MIN => -0.0,
        i64::MAX | -500 => f64::NAN,
        -1 => f64::NEG_INFINITY,
        _ => number as f64 / 8.0,
    }
}

fn array_of(data_type: &DataType, numbers: &[Option<i64>]) -> ArrayRef {
    let each = || numbers.iter().copied();
    let array: ArrayRef = match data_type {
        DataType::Utf8 | DataType::Utf8View | DataType::Binary => {
            Arc::new(StringArray::from_iter(each().map(|n| n.map(text_for))))
        }
        DataType::Int32 | DataType::Date32 => Arc::new(Int32Array::from_iter(each().map(|n| n.map(|n| n as i32)))),
        DataType::Int16 => Arc::new(Int16Array::from_iter(each().map(|n| n.map(|n| n as i16)))),
        DataType::Float64 => Arc::new(Float64Array::from_iter(each().map(|n| n.map(double_for)))),
        DataType::Boolean => Arc::new(BooleanArray::from_iter(each().map(|n| n.map(|n| n % 2 == 0)))),
        DataType::Decimal128(precision, _) => {
            let digits = each().map(|n| n.map(|n| i128::from(n) % 10i128.pow((*precision).into())));
            Arc::new(Decimal128Array::from_iter(digits).with_data_type(data_type.clone()))
        }
        DataType::List(_) => Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(
            each().map(|n| n.map(|n| vec![Some(n); n.rem_euclid(3) as usize])),
        )),
        DataType::Struct(fields) => {
            let children: Vec<_> = fields.iter().map(|field| array_of(field.data_type(), numbers)).collect();
            let nulls = children[0].nulls().cloned();
            Arc::new(StructArray::new(fields.clone(), children, nulls))
        }
        _ => Arc::new(Int64Array::from_iter(each())),
    };
    cast(&array, data_type).unwrap()
}

/// Makes one column of each call. Its shape changes now and then, so that chunks outgrow their first choice.
struct Source {
    field: Field,
    shape: Shape,
    null_share: f64,
    rows: usize,
    parent: ArrayRef,
}

impl Source {
    fn new(index: usize, data_type: DataType, rng: &mut StdRng) -> Self {
        let field = Field::new(format!("c{index}"), data_type, rng.random_bool(0.8));
        let null_share = if field.is_nullable() { *[0.0, 0.005, 0.5, 0.995, 1.0].choose(rng).unwrap() } else { 0.0 };
        let parent: Vec<_> = (0..1 << rng.random_range(0..11)).map(|_| Some(rng.random_range(0..3000))).collect();
        Self { field, shape: Shape::random(rng), null_share, rows: 0, parent: array_of(&DataType::Utf8View, &parent) }
    }

    fn next(&mut self, length: usize, rng: &mut StdRng) -> ArrayRef {
        if rng.random_bool(0.2) {
            self.shape = Shape::random(rng);
        }
        let skipped = rng.random_range(0..3);
        let numbers: Vec<_> = (self.rows..self.rows + length + skipped)
            .map(|row| (!rng.random_bool(self.null_share)).then(|| self.shape.draw(row, rng)))
            .collect();
        self.rows += length;
        let array = array_of(self.field.data_type(), &numbers);
        if !matches!(array.data_type(), DataType::Utf8 | DataType::Utf8View) {
            return array.slice(skipped, length);
        }
        let views = cast(&array, &DataType::Utf8View).unwrap();
        let keys_below = |limit: usize| numbers.iter().map(move |n| n.map(|n| n.rem_euclid(limit as i64) as u32));
        let dictionary = |keys, values| Arc::new(DictionaryArray::<UInt32Type>::new(keys, values));
        let array: ArrayRef = match rng.random_range(0..6) {
            0 => cast(&array, &DataType::Utf8).unwrap(),
            1 => dictionary((0..views.len() as u32).collect(), views),
            2 => dictionary(keys_below(views.len().div_ceil(9)).collect(), views.slice(0, views.len().div_ceil(9))),
            3 | 4 => dictionary(keys_below(self.parent.len()).collect(), self.parent.clone()),
            _ => views,
        };
        array.slice(skipped, length)
    }
}

fn write(schema: &SchemaRef, calls: &[Call], options: WriterOptions) -> (Bytes, ParquetMetaData) {
    let mut writer = ParquetWriter::new(Vec::new(), schema.clone(), options).unwrap();
    for (columns, rows) in calls {
        writer.write(columns, rows.as_deref()).unwrap();
    }
    let (file, metadata) = writer.finish().unwrap();
    (file.into(), metadata)
}

fn read(file: Bytes) -> (RecordBatch, Arc<ParquetMetaData>) {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
    let (schema, metadata) = (reader.schema().clone(), reader.metadata().clone());
    let batches: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
    (concat_batches(&schema, &batches).unwrap(), metadata)
}

/// Writes `calls` both ways, with the same row groups, and compares values and statistics.
fn check(schema: &SchemaRef, calls: &[Call], options: WriterOptions, case: &str) -> ParquetMetaData {
    let (file, returned) = write(schema, calls, options);
    let columns = schema.fields().iter().enumerate().map(|(index, field)| {
        let parts = calls.iter().map(|(columns, rows)| {
            let whole = cast(&columns[index], field.data_type()).unwrap();
            rows.clone().map_or(whole.clone(), |rows| take(&whole, &UInt32Array::from(rows), None).unwrap())
        });
        let parts: Vec<_> = parts.collect();
        concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap()
    });
    let table = RecordBatch::try_new(schema.clone(), columns.collect()).unwrap();
    let plain_options = ArrowWriterOptions::new().with_skip_arrow_metadata(true);
    let mut plain = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), plain_options).unwrap();
    let mut start = 0;
    for group in returned.row_groups() {
        plain.write(&table.slice(start, group.num_rows() as usize)).unwrap();
        plain.flush().unwrap();
        start += group.num_rows() as usize;
    }
    assert_eq!(start, table.num_rows(), "{case}");

    let ((ours, stored), (theirs, expected)) = (read(file), read(plain.into_inner().unwrap().into()));
    assert_eq!(ours.schema(), theirs.schema(), "{case}");
    for (index, field) in schema.fields().iter().enumerate() {
        assert!(ours.column(index) == theirs.column(index), "{case}: {field} differs");
    }
    let statistics = |metadata: &ParquetMetaData| -> Vec<String> {
        let chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
        chunks.map(|chunk| format!("{} {:?}", chunk.column_path(), chunk.statistics())).collect()
    };
    for (ours, theirs) in statistics(&stored).iter().zip(statistics(&expected)) {
        assert_eq!(*ours, theirs, "{case}");
    }
    returned
}

fn single(array: impl Array + 'static) -> (SchemaRef, Vec<Call>) {
    let schema = Arc::new(Schema::new([Arc::new(Field::new("value", array.data_type().clone(), true))]));
    (schema, vec![(vec![Arc::new(array)], None)])
}

fn chunk_of(array: impl Array + 'static) -> ColumnChunkMetaData {
    let (schema, calls) = single(array);
    check(&schema, &calls, WriterOptions::default(), "one column").row_group(0).column(0).clone()
}

fn data_encodings(chunk: &ColumnChunkMetaData) -> Vec<Encoding> {
    let skipped = usize::from(chunk.dictionary_page_offset().is_some());
    chunk.page_encoding_stats().unwrap()[skipped..].iter().map(|pages| pages.encoding).collect()
}

#[test]
fn random_tables_equal_the_plain_writer() {
    let seeds = std::env::var("SLUICEBOX_TEST_SEEDS").map_or(40, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let rng = &mut StdRng::seed_from_u64(seed);
        let types: Vec<_> = data_types().into_iter().choose_multiple(rng, 7);
        let mut sources: Vec<_> = types.into_iter().enumerate().map(|(i, kind)| Source::new(i, kind, rng)).collect();
        let schema = Arc::new(Schema::new(sources.iter().map(|source| source.field.clone()).collect::<Vec<_>>()));
        let calls: Vec<Call> = (0..rng.random_range(1..9))
            .map(|_| {
                let length = *[1, 9, 257, 700, 2500].choose(rng).unwrap();
                let rows = match rng.random_range(0..3) {
                    0 => None,
                    1 => Some((0..length).filter(|_| rng.random_bool(0.9)).collect()),
                    _ => Some((0..rng.random_range(0..2 * length)).map(|_| rng.random_range(0..length)).collect()),
                };
                (sources.iter_mut().map(|source| source.next(length as usize, rng)).collect(), rows)
            })
            .collect();
        let options = WriterOptions {
            row_group_rows: *[500, 3000, 1 << 20].choose(rng).unwrap(),
            row_group_bytes: *[100 << 10, 1 << 20, 48 << 20].choose(rng).unwrap(),
        };
        check(&schema, &calls, options, &format!("seed {seed}"));
    }
}

#[test]
fn deltas_of_every_width_read_back() {
    let rng = &mut StdRng::seed_from_u64(0);
    for bits in 1..=64 {
        let mut sum = 0i64;
        let values = (0..600).map(|row| {
            sum =
                sum.wrapping_add(if row / 64 == 3 { (rng.random::<u64>() >> (64 - bits)) as i64 } else { 0x1234_5679 });
            sum
        });
        let chunk = chunk_of(Int64Array::from_iter_values(values));
        assert_eq!(data_encodings(&chunk), [Encoding::DELTA_BINARY_PACKED], "{bits} bits");
    }
}

#[test]
fn encodings_follow_the_data() {
    let rng = &mut StdRng::seed_from_u64(0);
    let rows = || 0..40_000i64;

    let constant = chunk_of(Int64Array::from_iter_values(rows().map(|_| 7)));
    assert!(constant.compressed_size() < 200);
    let ascending = chunk_of(Int64Array::from_iter_values(rows()));
    assert_eq!(data_encodings(&ascending), [Encoding::DELTA_BINARY_PACKED]);
    assert_eq!(ascending.dictionary_page_offset(), None);
    let random = chunk_of(Float64Array::from_iter_values(rows().map(|_| rng.random())));
    assert_eq!((data_encodings(&random), random.compression()), (vec![Encoding::PLAIN], Compression::UNCOMPRESSED));
    let prices = chunk_of(Float64Array::from_iter_values(rows().map(|_| f64::from(rng.random_range(0..900)) / 100.0)));
    assert_eq!(data_encodings(&prices), [Encoding::RLE_DICTIONARY]);

    let texts = |numbers: Vec<i64>| StringViewArray::from_iter_values(numbers.iter().map(|n| format!("customer {n}")));
    let texts_of = |texts: Vec<String>| StringViewArray::from_iter_values(texts);
    let unique = chunk_of(texts(rows().collect()));
    assert_eq!((unique.dictionary_page_offset(), unique.compression()), (None, Compression::SNAPPY));
    let noise = |number: i64| number.wrapping_mul(0x1e37_79b9_7f4a_7c15);
    let ids = chunk_of(texts_of(rows().map(|row| format!("{:x}", noise(row))).collect()));
    assert!(matches!(ids.compression(), Compression::ZSTD(_)));
    // Here the dictionary chooses the codec, and the pages of keys are only framed in it.
    let drawn = chunk_of(texts_of(rows().map(|_| format!("{:x}", noise(rng.random_range(0..4096)))).collect()));
    assert!(matches!(drawn.compression(), Compression::ZSTD(_)) && drawn.dictionary_page_offset().is_some());
    let many = chunk_of(texts(rows().take(32_768).map(|_| rng.random_range(0..100_000)).collect()));
    assert_eq!(data_encodings(&many), [Encoding::RLE_DICTIONARY]);

    let (schema, calls) = single(texts(rows().map(|row| row.max(16_400)).collect()));
    let options = WriterOptions { row_group_rows: 40_000, ..WriterOptions::default() };
    let changing = check(&schema, &calls, options, "one text, then unique ones");
    assert_eq!(
        data_encodings(changing.row_group(0).column(0)),
        [Encoding::RLE_DICTIONARY, Encoding::DELTA_LENGTH_BYTE_ARRAY]
    );
}

#[test]
fn stored_pages_are_valid_in_their_codec() {
    for length in [1, 61, 128 << 10, (128 << 10) + 1, 300_000] {
        let bytes: Vec<_> = (0..length).map(|index| (index % 251) as u8).collect();
        let (mut snappy, mut zstd) = (Vec::new(), Vec::new());
        Codec::Snappy.store(&bytes, &mut snappy);
        Codec::Zstd.store(&bytes, &mut zstd);
        assert!(snap::raw::Decoder::new().decompress_vec(&snappy).unwrap() == bytes, "{length}");
        assert!(zstd::decode_all(zstd.as_slice()).unwrap() == bytes, "{length}");
    }
}

#[test]
fn bounds_of_doubles_skip_nan_and_cover_both_zeros() {
    let bounds = |values: &[f64]| {
        let chunk = chunk_of(Float64Array::from(values.to_vec()));
        let statistics = chunk.statistics().unwrap();
        let read = |bytes: &[u8]| f64::from_le_bytes(bytes.try_into().unwrap());
        format!("{:?}", statistics.min_bytes_opt().map(read).zip(statistics.max_bytes_opt().map(read)))
    };
    assert_eq!(bounds(&[f64::NAN, 2.0, -1.0]), "Some((-1.0, 2.0))");
    assert_eq!(bounds(&[f64::NAN]), "None");
    assert_eq!(bounds(&[0.0]), "Some((-0.0, 0.0))");
    assert_eq!(bounds(&[-0.0]), "Some((-0.0, 0.0))");
    assert_eq!(bounds(&[f64::INFINITY]), "Some((inf, inf))");
}

#[test]
fn no_rows_give_a_file_with_the_schema() {
    let (schema, _) = single(StringViewArray::new_null(0));
    let (table, metadata) = read(write(&schema, &[], WriterOptions::default()).0);
    assert_eq!((table.num_rows(), table.schema().field(0).data_type()), (0, &DataType::Utf8));
    assert_eq!(metadata.file_metadata().key_value_metadata(), None);
}

#[test]
fn row_groups_stay_within_their_memory() {
    let rng = &mut StdRng::seed_from_u64(0);
    let options = WriterOptions { row_group_bytes: 1 << 19, ..WriterOptions::default() };
    let noise = (0..50).map(|_| (0..20_000).map(|_| rng.random_range('!'..='~')).collect::<String>());
    let (schema, mut calls) = single(StringViewArray::from_iter_values(noise));
    calls[0].1 = Some((0..150).map(|row| row % 50).collect());
    let long_texts = write(&schema, &calls, options.clone()).1;

    let fields: Vec<_> = (0..100).map(|index| Field::new(format!("c{index}"), DataType::Int64, false)).collect();
    let column: ArrayRef = Arc::new(Int64Array::from_iter_values((0..2000).map(|_| rng.random())));
    let wide = write(&Arc::new(Schema::new(fields)), &[(vec![column; 100], None)], options.clone()).1;

    for metadata in [long_texts, wide] {
        let largest = metadata.row_groups().iter().map(|group| group.compressed_size()).max().unwrap();
        assert!(largest as usize <= options.row_group_bytes * 5 / 4, "{largest}");
    }
}

#[test]
fn input_is_not_retained() {
    let values = StringViewArray::from_iter_values(["a text too long to be inlined"]);
    let buffer = values.data_buffers()[0].clone();
    let (schema, _) = single(values.clone());
    let mut writer = ParquetWriter::new(io::sink(), schema, WriterOptions::default()).unwrap();
    writer.write(&[Arc::new(DictionaryArray::new(UInt32Array::from(vec![0; 9]), Arc::new(values)))], None).unwrap();
    assert_eq!(buffer.strong_count(), 1);
}

#[test]
fn the_sink_is_flushed_after_each_row_group() {
    #[derive(Default)]
    struct Sink {
        written: u64,
        flushed_at: Vec<u64>,
    }
    impl Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.written += bytes.len() as u64;
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            self.flushed_at.push(self.written);
            Ok(())
        }
    }
    let (schema, calls) = single(Int64Array::from_iter_values(0..25));
    let options = WriterOptions { row_group_rows: 10, ..WriterOptions::default() };
    let mut writer = ParquetWriter::new(Sink::default(), schema, options).unwrap();
    writer.write(&calls[0].0, None).unwrap();
    let (rows, flushed) = (writer.rows(), writer.flushed_bytes());
    let (sink, _) = writer.finish().unwrap();
    assert_eq!((rows, sink.flushed_at.len(), sink.flushed_at[1]), (25, 4, flushed));
}

#[test]
fn misuse_is_an_error() {
    let schema = Arc::new(Schema::new(["a", "b"].map(|name| Field::new(name, DataType::Int64, false)).to_vec()));
    let column = |values: &[Option<i64>]| array_of(&DataType::Int64, values);
    let mut writer = ParquetWriter::new(io::sink(), schema, WriterOptions::default()).unwrap();
    let mut error = |columns: &[ArrayRef], rows| writer.write(columns, rows).unwrap_err().to_string();
    assert!(error(&[column(&[])], None).contains("1 columns were given for a schema of 2"));
    assert!(error(&[column(&[]), column(&[Some(1)])], None).contains("differ in length"));
    assert!(error(&[column(&[Some(1)]), column(&[Some(1)])], Some(&[1])).contains("row 1 was selected from 1 rows"));
    assert!(error(&[column(&[Some(1)]), column(&[None])], None).contains("`b` is not nullable"));
    assert!(writer.finish().unwrap_err().to_string().contains("earlier error"));
}
