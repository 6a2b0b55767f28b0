//! Digests, Spark's own hashes, and random values.

use std::hash::{BuildHasher, RandomState};

use arrow::array::{Array, AsArray};
use arrow::datatypes::*;
use datafusion_spark::function::hash as spark;

use super::compare::normalized;
use super::{Function, function, library};
use crate::rules::batch::Outcome;
use crate::rules::call::Call;
use crate::rules::node::{Bound, Node};
use crate::rules::types::TEXT;

pub(super) const FUNCTIONS: &[Function] = &[
    function("md5", "bytes", |call| library::bind(call, datafusion::functions::crypto::md5())),
    function("sha,sha1", "binary", |call| library::bind(call, spark::sha1())),
    function("sha2", "binary, int", |mut call| {
        // Zero stands for 256.
        call.arguments[1] = call.apply("decode", [call.argument(1), Node::int(0), Node::int(256), call.argument(1)])?;
        library::bind(call, spark::sha2())
    }),
    function("crc32", "binary", |call| library::bind(call, spark::crc32())),
    function("hash", "any, any...", |call| hash(call, DataType::Int32, murmur3)),
    function("xxhash64", "any, any...", |call| {
        hash(call, DataType::Int64, |bytes, seed| twox_hash::XxHash64::oneshot(seed as u64, bytes) as i64)
    }),
    function("rand,random", "", |call| {
        volatile(call).returns(DataType::Float64, |batch| {
            let key = RandomState::new();
            batch.fill(|row| Ok((key.hash_one(row) >> 11) as f64 / (1_u64 << 53) as f64))
        })
    }),
    function("uuid", "", |call| {
        volatile(call).returns(TEXT, |batch| batch.strings(|_| Ok(uuid::Uuid::new_v4().to_string())))
    }),
];

const SEED: u8 = 42;

/// Hashes the arguments in turn, each with the hash so far as its seed.
fn hash<H: ArrowNativeType + From<u8>>(call: Call, result: DataType, mix: fn(&[u8], H) -> H) -> Bound {
    call.days_as_time()?.seeing_nulls().returns(result, move |batch| {
        let arguments: Vec<_> = batch.arguments.iter().map(normalized).collect();
        batch.fill(|row| {
            let mut values = arguments.iter().enumerate();
            values.try_fold(SEED.into(), |seed, (index, values)| {
                hash_value(values, batch.position(index, row), seed, mix)
            })
        })
    })
}

/// Spark hashes what fits 32 bits as four bytes, and other numbers as eight. A null changes nothing.
fn hash_value<H: Copy>(array: &dyn Array, at: usize, seed: H, mix: fn(&[u8], H) -> H) -> Outcome<H> {
    use DataType::*;
    macro_rules! value {
        ($type:ty) => {
            array.as_primitive::<$type>().value(at)
        };
    }
    let int = |value: i32| mix(&value.to_le_bytes(), seed);
    let long = |value: i64| mix(&value.to_le_bytes(), seed);
    Ok(match array.data_type() {
        _ if array.is_null(at) || array.data_type().is_null() => seed,
        Boolean => int(array.as_boolean().value(at).into()),
        Int8 => int(value!(Int8Type).into()),
        Int16 => int(value!(Int16Type).into()),
        Int32 => int(value!(Int32Type)),
        Date32 => int(value!(Date32Type)),
        Interval(IntervalUnit::YearMonth) => int(value!(IntervalYearMonthType)),
        Float32 => int((value!(Float32Type) + 0.0).to_bits() as i32),
        Int64 => long(value!(Int64Type)),
        Timestamp(..) => long(value!(TimestampMicrosecondType)),
        Time64(_) => long(value!(Time64MicrosecondType).wrapping_mul(1000)),
        Duration(_) => long(value!(DurationMicrosecondType)),
        Float64 => long((value!(Float64Type) + 0.0).to_bits() as i64),
        Decimal128(..=18, _) => long(value!(Decimal128Type) as i64),
        Decimal128(..) => {
            // The shortest two's complement, as Java's BigInteger gives it.
            let value = value!(Decimal128Type);
            let spare = (value ^ (value >> 127)).leading_zeros() as usize - 1;
            mix(&value.to_be_bytes()[spare / 8..], seed)
        }
        Utf8View => mix(array.as_string_view().value(at).as_bytes(), seed),
        BinaryView => mix(array.as_binary_view().value(at), seed),
        List(_) => {
            let elements = array.as_list::<i32>().value(at);
            (0..elements.len()).try_fold(seed, |seed, at| hash_value(&elements, at, seed, mix))?
        }
        Struct(_) => {
            array.as_struct().columns().iter().try_fold(seed, |seed, field| hash_value(field, at, seed, mix))?
        }
        _ => return Err("this type cannot be hashed".into()),
    })
}

/// Spark's variant of 32-bit Murmur3, which mixes each trailing byte as a block of its own.
fn murmur3(bytes: &[u8], seed: i32) -> i32 {
    let (words, tail) = bytes.as_chunks::<4>();
    let blocks = words.iter().map(|word| u32::from_le_bytes(*word)).chain(tail.iter().map(|byte| *byte as i8 as u32));
    let mixed = blocks.fold(seed as u32, |hash, block| {
        let block = block.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ block).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    let hash = mixed ^ bytes.len() as u32;
    let hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    (hash ^ (hash >> 16)) as i32
}

fn volatile(mut call: Call) -> Call {
    call.traits.volatile = true;
    call
}
