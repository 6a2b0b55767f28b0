//! Everything stored as `INT32`, `INT64` or `DOUBLE`. All three are staged as `i64`, a double by its bits.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimeUnit, TimestampMicrosecondType,
};
use parquet::basic::{Encoding, Type as PhysicalType};

use super::choice::{Backoff, Outlook};
use super::column::{Limits, Staged};
use super::compression::{Codec, Compressor};
use super::flat::{ChunkEnd, Encoder};
use super::number_dictionary::NumberDictionary;
use super::statistics::Bounds;
use super::{delta, rle};
use crate::vector::vectorised;

/// Encodings are compared on this many values of a page.
const SAMPLE: usize = 1024;

/// So few distinct values always get a dictionary: it costs little, and readers filter by it.
const SMALL_POPULATION: usize = 16;

/// With more bits to a key, lookups miss the cache and cost more than the bytes that they save.
const WIDEST_KEY: u32 = 17;

type Gather = fn(&ArrayRef, &[u32], &mut Vec<i64>);

#[derive(Clone, Copy, PartialEq)]
enum Storage {
    Int32,
    Int64,
    Double,
}

impl Storage {
    fn bits(self) -> f64 {
        if self == Self::Int32 { 32.0 } else { 64.0 }
    }

    fn encode(self, numbers: &[i64], encoding: Encoding, out: &mut Vec<u8>) {
        match (encoding, self) {
            (Encoding::PLAIN, Self::Int32) => out.extend(numbers.iter().flat_map(|&n| (n as i32).to_le_bytes())),
            (Encoding::PLAIN, _) => out.extend(numbers.iter().flat_map(|n| n.to_le_bytes())),
            (_, Self::Int32) => delta::encode_int32(numbers, out),
            (_, _) => delta::encode_int64(numbers, out),
        }
    }

    /// The smallest encoding of `numbers` that needs no dictionary, and its bits for each value.
    fn best_direct(self, numbers: &[i64], trial: &mut Compressor) -> (Encoding, f64) {
        let sample = &numbers[..numbers.len().min(SAMPLE)];
        let mut measure = |encoding| {
            let mut bytes = Vec::new();
            self.encode(sample, encoding, &mut bytes);
            (encoding, (trial.size(Codec::Snappy, &bytes) * 8) as f64 / sample.len() as f64)
        };
        let plain = measure(Encoding::PLAIN);
        let delta = (self != Self::Double).then(|| measure(Encoding::DELTA_BINARY_PACKED));
        delta.filter(|delta| delta.1 < plain.1).unwrap_or(plain)
    }

    /// The most distinct values at which a dictionary and its keys save a bit on each value of `direct_bits`.
    fn largest_population(self, direct_bits: f64, outlook: Outlook) -> usize {
        let paid_for = |key_bits: u32| {
            let saved_bits = (direct_bits - 1.0 - f64::from(key_bits)) * outlook.values_expected as f64;
            ((saved_bits / self.bits()) as usize).min(1 << key_bits)
        };
        let population = (1..=WIDEST_KEY).map(paid_for).max().unwrap_or(0);
        population.min(outlook.dictionary_bytes / NumberDictionary::BYTES_PER_ENTRY).max(SMALL_POPULATION)
    }
}

pub(super) struct Numbers {
    data_type: DataType,
    gather: Gather,
    storage: Storage,
    dictionaries: Backoff,
    chunk: Chunk,
}

struct Chunk {
    /// `None` until the first page.
    encoding: Option<Encoding>,
    dictionary: NumberDictionary,
    /// The dictionary goes unquestioned while the values seem to come from no more than this many.
    population: usize,
    integers: Bounds<i64>,
    doubles: Bounds<f64>,
}

impl Chunk {
    fn new() -> Self {
        Self {
            encoding: None,
            dictionary: NumberDictionary::default(),
            population: SMALL_POPULATION,
            integers: Bounds::NO_INTEGERS,
            doubles: Bounds::NO_DOUBLES,
        }
    }
}

impl Numbers {
    /// `None` for a type with no fast path.
    pub(super) fn new(data_type: &DataType, physical: PhysicalType) -> Option<Self> {
        let storage = match physical {
            PhysicalType::INT32 => Storage::Int32,
            PhysicalType::INT64 => Storage::Int64,
            PhysicalType::DOUBLE => Storage::Double,
            _ => return None,
        };
        let gather: Gather = match data_type {
            DataType::Int32 => gather_integers::<Int32Type>,
            DataType::Int64 => gather_integers::<Int64Type>,
            DataType::Date32 => gather_integers::<Date32Type>,
            DataType::Time64(TimeUnit::Microsecond) => gather_integers::<Time64MicrosecondType>,
            DataType::Timestamp(TimeUnit::Microsecond, _) => gather_integers::<TimestampMicrosecondType>,
            DataType::Float64 => |array, rows, out| gather::<Float64Type>(array, rows, out, |n| n.to_bits() as i64),
            DataType::Decimal128(..) if storage == Storage::Int32 => {
                |array, rows, out| gather::<Decimal128Type>(array, rows, out, |n| i64::from(n as i32))
            }
            DataType::Decimal128(..) => |array, rows, out| gather::<Decimal128Type>(array, rows, out, |n| n as i64),
            _ => return None,
        };
        Some(Self {
            data_type: data_type.clone(),
            gather,
            storage,
            dictionaries: Backoff::default(),
            chunk: Chunk::new(),
        })
    }

    /// Appends the staged numbers as keys, or gives the dictionary up. Returns the encoding to go on with.
    fn try_dictionary(
        &mut self,
        staged: &mut Staged,
        is_constant: bool,
        outlook: Outlook,
        page: &mut Vec<u8>,
        trial: &mut Compressor,
    ) -> Encoding {
        let Chunk { dictionary, population, integers, .. } = &mut self.chunk;
        let entries_in_use = dictionary.values().len();
        let numbers = if is_constant { &staged.numbers[..1] } else { &staged.numbers };
        dictionary.intern(numbers, (self.storage != Storage::Double).then_some(*integers), &mut staged.keys);
        let entries = dictionary.values().len();
        if !outlook.is_within(entries, *population) {
            // Judged anew on this page, which may be unlike the earlier ones.
            let (direct, bits) = self.storage.best_direct(&staged.numbers, trial);
            *population = self.storage.largest_population(bits, outlook);
            if !outlook.is_within(entries, *population) {
                dictionary.freeze(entries_in_use);
                self.dictionaries.record(false);
                return direct;
            }
        }
        match is_constant {
            true => rle::encode_repeated_key(staged.keys[0], staged.numbers.len(), entries, page),
            false => rle::encode_keys(&staged.keys, entries, page),
        }
        Encoding::RLE_DICTIONARY
    }
}

impl Encoder for Numbers {
    fn data_type(&self) -> &DataType {
        &self.data_type
    }

    fn stage(&mut self, array: &ArrayRef, rows: &[u32], _: &Limits, staged: &mut Staged) {
        (self.gather)(array, rows, &mut staged.numbers);
    }

    fn encode(
        &mut self,
        staged: &mut Staged,
        outlook: Outlook,
        page: &mut Vec<u8>,
        trial: &mut Compressor,
    ) -> Encoding {
        let mut in_page = Bounds::NO_INTEGERS;
        if self.storage != Storage::Double {
            vectorised(
                #[inline(always)]
                || in_page.include(&staged.numbers, |number| number),
            );
            self.chunk.integers.merge(in_page);
        }
        let mut encoding = self.chunk.encoding.unwrap_or_else(|| match self.dictionaries.should_try() {
            true => Encoding::RLE_DICTIONARY,
            false => self.storage.best_direct(&staged.numbers, trial).0,
        });
        if encoding == Encoding::RLE_DICTIONARY {
            encoding = self.try_dictionary(staged, in_page.min == in_page.max, outlook, page, trial);
        }
        if encoding != Encoding::RLE_DICTIONARY {
            self.storage.encode(&staged.numbers, encoding, page);
            if self.storage == Storage::Double {
                self.chunk.doubles.include(&staged.numbers, as_double);
            }
        }
        *self.chunk.encoding.insert(encoding)
    }

    fn memory(&self) -> usize {
        self.chunk.dictionary.memory()
    }

    fn finish_chunk(&mut self, nulls: u64) -> ChunkEnd {
        let Chunk { encoding, dictionary, integers, mut doubles, .. } =
            std::mem::replace(&mut self.chunk, Chunk::new());
        if encoding == Some(Encoding::RLE_DICTIONARY) {
            self.dictionaries.record(true);
        }
        let entries = dictionary.values();
        let statistics = match self.storage {
            Storage::Int32 => integers.statistics(nulls, |number| number as i32).into(),
            Storage::Int64 => integers.statistics(nulls, |number| number).into(),
            Storage::Double => {
                doubles.include(entries, as_double);
                doubles.covering_both_zeros().statistics(nulls, |number| number).into()
            }
        };
        let mut plain = Vec::new();
        self.storage.encode(entries, Encoding::PLAIN, &mut plain);
        ChunkEnd { dictionary: (!entries.is_empty()).then_some((entries.len(), plain)), statistics }
    }
}

fn as_double(bits: i64) -> f64 {
    f64::from_bits(bits as u64)
}

fn gather_integers<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &ArrayRef, rows: &[u32], out: &mut Vec<i64>) {
    gather::<T>(array, rows, out, Into::into);
}

fn gather<T: ArrowPrimitiveType>(array: &ArrayRef, rows: &[u32], out: &mut Vec<i64>, widen: impl Fn(T::Native) -> i64) {
    let values: &[T::Native] = array.as_primitive::<T>().values();
    out.extend(rows.iter().map(|&row| widen(values[row as usize])));
}
