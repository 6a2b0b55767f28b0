//! Looking rows up by the values of their key columns.

mod index;

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::quality::FixedState;
use serde::{Deserialize, Serialize};

pub(crate) use index::{ABSENT, KeyIndex};

use crate::error::Result;
use crate::text::{self, Text};

/// The keys of a run of rows. Keys of the same column types are equal exactly when every column is.
#[derive(Debug)]
pub(crate) struct Keys {
    form: Form,
    /// Set where any column is null.
    nulls: Option<NullBuffer>,
    len: usize,
}

#[derive(Debug)]
enum Form {
    Integers(Int64Array),
    Text(Text),
    Encoded(Rows),
}

#[derive(Clone, Copy, PartialEq)]
enum Key<'a> {
    Integer(i64),
    Bytes(&'a [u8]),
}

impl Key<'_> {
    /// Reading it brings the key into the cache.
    #[inline]
    fn first_byte(self) -> u8 {
        match self {
            Self::Integer(key) => key as u8,
            Self::Bytes(key) => key.first().copied().unwrap_or_default(),
        }
    }

    /// The same in every process, so that they all agree on slices.
    #[inline]
    fn hash(self) -> u64 {
        match self {
            Self::Integer(key) => FixedState::default().hash_one(key),
            Self::Bytes(key) => FixedState::default().hash_one(key),
        }
    }
}

impl Keys {
    /// For keys in which a null means "no key".
    pub(crate) fn of(columns: &[ArrayRef]) -> Result<Self> {
        let form = match columns {
            [only] if matches!(only.data_type(), DataType::Int64 | DataType::Date32 | DataType::Timestamp(..)) => {
                Form::Integers(cast(only, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
            }
            [only] if text::in_flight(only.data_type()) == text::data_type() => Form::Text(text::dictionary(only)?),
            _ => Self::with_nulls(columns)?.form,
        };
        let nulls = columns.iter().fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.nulls()));
        Ok(Self { form, nulls, len: columns[0].len() })
    }

    /// For keys in which null equals null.
    pub(crate) fn with_nulls(columns: &[ArrayRef]) -> Result<Self> {
        let columns = columns.iter().map(text::at_rest).collect::<Result<Vec<_>, _>>()?;
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
        let rows = RowConverter::new(fields.collect())?.convert_columns(&columns)?;
        Ok(Self { len: rows.num_rows(), form: Form::Encoded(rows), nulls: None })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline]
    pub(crate) fn hash(&self, row: usize) -> u64 {
        self.key(row).hash()
    }

    /// 128 bits that differ whenever the keys do, short of a chance in 10^38.
    #[inline]
    pub(crate) fn digest(&self, row: usize) -> u128 {
        match self.key(row) {
            Key::Integer(key) => key as u128,
            Key::Bytes(key) => twox_hash::XxHash3_128::oneshot(key),
        }
    }

    #[inline]
    fn key(&self, row: usize) -> Key<'_> {
        match &self.form {
            Form::Integers(keys) => Key::Integer(keys.values()[row]),
            Form::Text(keys) => Key::Bytes(text::get(keys, row).unwrap_or_default().as_bytes()),
            Form::Encoded(keys) => Key::Bytes(keys.row(row).data()),
        }
    }
}

/// One of several disjoint sets of keys, for work that must be done in passes to fit in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Slice {
    pub index: u32,
    pub count: u32,
}

impl Slice {
    pub(crate) const WHOLE: Self = Self { index: 0, count: 1 };

    /// Enough slices for `bytes` in all to fit `memory` one at a time.
    pub(crate) fn enough_for(bytes: u64, memory: usize) -> impl Iterator<Item = Self> + Clone {
        let count = bytes.div_ceil(memory.max(1) as u64).clamp(1, 1 << 16) as u32;
        (0..count).map(move |index| Self { index, count })
    }

    #[inline]
    pub(crate) fn holds(self, hash: u64) -> bool {
        Self::index_of(hash, self.count) == self.index
    }

    /// Which of `count` slices holds a hash.
    #[inline]
    fn index_of(hash: u64, count: u32) -> u32 {
        // Hash tables use a hash's lowest and highest bits, and need those to vary within a slice.
        ((u64::from((hash >> 24) as u32) * u64::from(count)) >> 32) as u32
    }

    /// Deals items into `count` slices by their hashes, and returns those that get any.
    pub(crate) fn deal<T>(items: impl Iterator<Item = T>, hash: impl Fn(&T) -> u64, count: u32) -> Vec<(u32, Vec<T>)> {
        let mut slices: Vec<_> = (0..count).map(|index| (index, Vec::new())).collect();
        items.for_each(|item| slices[Self::index_of(hash(&item), count) as usize].1.push(item));
        slices.retain(|(_, items)| !items.is_empty());
        slices
    }

    /// The rows whose key is in this slice. Null keys are in the first.
    pub(crate) fn rows(self, keys: &Keys) -> Vec<u32> {
        let holds = |row: usize| {
            self.count == 1 || if keys.is_null(row) { self.index == 0 } else { self.holds(keys.hash(row)) }
        };
        (0..keys.len() as u32).filter(|row| holds(*row as usize)).collect()
    }
}

/// A row's key for a message, such as `order_id 7, line 'a'`.
pub(crate) fn describe(names: &[String], columns: &[ArrayRef], row: usize, hides_values: bool) -> String {
    if hides_values {
        return format!("{} {}", names.join(", "), text::HIDDEN);
    }
    let part = |(name, column): (&String, &ArrayRef)| format!("{name} {}", text::shown(column, row));
    names.iter().zip(columns).map(part).collect::<Vec<_>>().join(", ")
}
