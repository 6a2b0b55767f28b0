//! What a kernel sees: its arguments, the rows it must compute, and builders for the result.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewBuilder, BooleanArray, BooleanBufferBuilder, ListArray,
    StringViewArray, StringViewBuilder, UInt32Array, make_array,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::error::ArrowError;

use super::RowError;

/// A kernel's result, with a value for every row. An `Err` fails all its live rows.
pub(super) type Computed = Result<ArrayRef, ArrowError>;

/// One row's result.
pub(super) type Outcome<T> = Result<T, Fault>;

/// Why a row has no value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Fault {
    /// The answer is null.
    Null,
    Error(Cow<'static, str>),
}

impl From<&'static str> for Fault {
    fn from(message: &'static str) -> Self {
        Self::Error(Cow::Borrowed(message))
    }
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self::Error(Cow::Owned(message))
    }
}

impl From<super::RuleError> for Fault {
    fn from(error: super::RuleError) -> Self {
        error.message.into()
    }
}

impl From<std::fmt::Error> for Fault {
    fn from(_: std::fmt::Error) -> Self {
        "the value cannot be written as text".into()
    }
}

/// The longest text or binary value that a function builds.
const MAX_VALUE_BYTES: usize = 16 << 20;

/// Bounds on one result for a whole batch, so that a count in bad data cannot exhaust the memory.
const MAX_BATCH_BYTES: usize = 1 << 30;
const MAX_BATCH_ELEMENTS: usize = 1 << 25;
const BATCH_TOO_LARGE: &str = "the results for this batch of rows are too large";

/// Adds a value's length to its batch's `total`, if both stay within their bounds.
#[inline]
fn admit(bytes: usize, total: &mut usize) -> Outcome<()> {
    check_length(bytes)?;
    *total += bytes;
    if *total > MAX_BATCH_BYTES { Err(BATCH_TOO_LARGE.into()) } else { Ok(()) }
}

/// Refuses a value of `bytes` bytes before it is built.
pub(super) fn check_length(bytes: usize) -> Outcome<()> {
    if bytes > MAX_VALUE_BYTES { Err("the result is longer than 16 MiB".into()) } else { Ok(()) }
}

/// One call of a kernel.
pub(super) struct Batch<'a> {
    /// Each holds a value per row, or one value for all rows.
    pub(super) arguments: &'a [ArrayRef],
    pub(super) rows: usize,
    /// The rows to compute; `None` is all of them. The result is null elsewhere.
    pub(super) live: Option<NullBuffer>,
    pub(super) output: &'a DataType,
    /// Where faults go; `None` if they just give null.
    pub(super) errors: Option<RefCell<Vec<RowError>>>,
}

/// Reads an argument by row, whether it has a value per row or one for all.
pub(super) struct Reader<A> {
    values: A,
    mask: usize,
}

impl<T: ArrowNativeType> Reader<ScalarBuffer<T>> {
    #[inline]
    pub(super) fn at(&self, row: usize) -> T {
        self.values[row & self.mask]
    }
}

impl<'a> Reader<&'a StringViewArray> {
    #[inline]
    pub(super) fn at(&self, row: usize) -> &'a str {
        self.values.value(row & self.mask)
    }

    #[inline]
    pub(super) fn get(&self, row: usize) -> Option<&'a str> {
        self.values.is_valid(row & self.mask).then(|| self.at(row))
    }
}

impl<'a> Reader<&'a ArrayRef> {
    /// The bytes of a text or binary value.
    pub(super) fn at(&self, row: usize) -> &'a [u8] {
        match self.values.as_string_view_opt() {
            Some(text) => text.value(row & self.mask).as_bytes(),
            None => self.values.as_binary_view().value(row & self.mask),
        }
    }
}

impl<'a> Reader<&'a ListArray> {
    /// Where the row's elements are in [`Self::elements`].
    pub(super) fn at(&self, row: usize) -> std::ops::Range<usize> {
        let offsets = &self.values.value_offsets()[row & self.mask..];
        offsets[0] as usize..offsets[1] as usize
    }

    pub(super) fn elements(&self) -> &'a ArrayRef {
        self.values.values()
    }
}

impl<'a> Batch<'a> {
    fn reader<A>(&self, argument: usize, values: A) -> Reader<A> {
        Reader { values, mask: if self.arguments[argument].len() == 1 { 0 } else { usize::MAX } }
    }

    /// A fixed-width argument as its native values.
    pub(super) fn values<T: ArrowNativeType>(&self, argument: usize) -> Reader<ScalarBuffer<T>> {
        self.reader(argument, native_values(&self.arguments[argument]))
    }

    pub(super) fn text(&self, argument: usize) -> Reader<&'a StringViewArray> {
        self.reader(argument, self.arguments[argument].as_string_view())
    }

    pub(super) fn bytes(&self, argument: usize) -> Reader<&'a ArrayRef> {
        self.reader(argument, &self.arguments[argument])
    }

    pub(super) fn list(&self, argument: usize) -> Reader<&'a ListArray> {
        self.reader(argument, self.arguments[argument].as_list())
    }

    /// Where `row` is in an argument's array.
    pub(super) fn position(&self, argument: usize, row: usize) -> usize {
        row & self.reader(argument, ()).mask
    }

    pub(super) fn is_null(&self, argument: usize, row: usize) -> bool {
        let values = &self.arguments[argument];
        values.data_type().is_null() || values.is_null(self.position(argument, row))
    }

    pub(super) fn flag(&self, argument: usize, row: usize) -> bool {
        self.arguments[argument].as_boolean().value(self.position(argument, row))
    }

    /// An argument with a value for every row.
    pub(super) fn expanded(&self, argument: usize) -> Computed {
        expand(&self.arguments[argument], self.rows)
    }

    pub(super) fn is_live(&self, row: usize) -> bool {
        self.live.as_ref().is_none_or(|live| live.is_valid(row))
    }

    /// Records a row's fault, if it is an error.
    #[cold]
    pub(super) fn report(&self, row: usize, fault: Fault) {
        if let (Fault::Error(message), Some(errors)) = (fault, &self.errors) {
            errors.borrow_mut().push(RowError { row, message: message.into_owned() });
        }
    }

    /// Runs `step` on each live row, in order, and returns which rows got a value.
    #[inline]
    pub(super) fn for_each(&self, mut step: impl FnMut(usize) -> Outcome<()>) -> Option<NullBuffer> {
        let mut valid: Option<BooleanBufferBuilder> = None;
        let mut run = |rows: std::ops::Range<usize>| {
            for row in rows {
                if let Err(fault) = step(row) {
                    valid.get_or_insert_with(|| filled(self.rows)).set_bit(row, false);
                    self.report(row, fault);
                }
            }
        };
        match &self.live {
            None => run(0..self.rows),
            Some(live) => live.valid_slices().for_each(|(start, end)| run(start..end)),
        }
        NullBuffer::union(self.live.as_ref(), valid.map(|mut valid| NullBuffer::new(valid.finish())).as_ref())
    }

    /// A fixed-width result, computed row by row.
    #[inline]
    pub(super) fn fill<T: ArrowNativeType>(&self, mut value: impl FnMut(usize) -> Outcome<T>) -> Computed {
        let mut values = vec![T::default(); self.rows];
        let slots = values.as_mut_slice();
        let nulls = self.for_each(move |row| value(row).map(|value| slots[row] = value));
        primitive(self.output, Buffer::from_vec(values), self.rows, nulls)
    }

    /// A fixed-width result, computed from the first argument's values.
    #[inline]
    pub(super) fn map<A: ArrowNativeType, T: ArrowNativeType>(&self, value: impl Fn(A) -> Outcome<T>) -> Computed {
        let input = self.values::<A>(0);
        self.fill(move |row| value(input.at(row)))
    }

    /// A fixed-width result, computed from the first two arguments' values.
    #[inline]
    pub(super) fn zip<A: ArrowNativeType, B: ArrowNativeType, T: ArrowNativeType>(
        &self,
        value: impl Fn(A, B) -> Outcome<T>,
    ) -> Computed {
        let (left, right) = (self.values::<A>(0), self.values::<B>(1));
        self.fill(move |row| value(left.at(row), right.at(row)))
    }

    /// A boolean result, computed row by row.
    #[inline]
    pub(super) fn test(&self, mut holds: impl FnMut(usize) -> Outcome<bool>) -> Computed {
        let mut words = vec![0_u64; self.rows.div_ceil(64)];
        let nulls = self.for_each(|row| holds(row).map(|holds| words[row / 64] |= u64::from(holds) << (row % 64)));
        let bits = arrow::buffer::BooleanBuffer::new(Buffer::from_vec(words), 0, self.rows);
        Ok(Arc::new(BooleanArray::new(bits, nulls)))
    }

    /// A text result whose values already exist.
    #[inline]
    pub(super) fn strings<S: AsRef<str>>(&self, mut value: impl FnMut(usize) -> Outcome<S>) -> Computed {
        let mut builder = StringViewBuilder::with_capacity(self.rows);
        for row in 0..self.rows {
            builder.append_option(self.attempt(row, || value(row)));
        }
        Ok(Arc::new(builder.finish()))
    }

    /// A text result whose values are written into an empty string.
    #[inline]
    pub(super) fn write(&self, mut write: impl FnMut(usize, &mut String) -> Outcome<()>) -> Computed {
        let (mut builder, mut text, mut total) = (StringViewBuilder::with_capacity(self.rows), String::new(), 0);
        for row in 0..self.rows {
            text.clear();
            let written = self.attempt(row, || write(row, &mut text).and_then(|()| admit(text.len(), &mut total)));
            builder.append_option(written.map(|()| &text));
        }
        Ok(Arc::new(builder.finish()))
    }

    /// A binary result whose values are written into an empty buffer.
    pub(super) fn write_bytes(&self, mut write: impl FnMut(usize, &mut Vec<u8>) -> Outcome<()>) -> Computed {
        let (mut builder, mut bytes, mut total) = (BinaryViewBuilder::with_capacity(self.rows), Vec::new(), 0);
        for row in 0..self.rows {
            bytes.clear();
            let written = self.attempt(row, || write(row, &mut bytes).and_then(|()| admit(bytes.len(), &mut total)));
            builder.append_option(written.map(|()| &bytes));
        }
        Ok(Arc::new(builder.finish()))
    }

    /// An array result. `push` appends a row's elements to those of all earlier rows, and `build` makes them an array.
    pub(super) fn lists<E>(
        &self,
        mut push: impl FnMut(usize, &mut Vec<E>) -> Outcome<()>,
        build: impl FnOnce(Vec<E>) -> Computed,
    ) -> Computed {
        let DataType::List(element) = self.output else {
            return Err(ArrowError::InvalidArgumentError(format!("{} is not a list", self.output)));
        };
        let (mut elements, mut lengths) = (Vec::new(), vec![0; self.rows]);
        let nulls = self.for_each(|row| {
            let start = elements.len();
            push(row, &mut elements)
                .and_then(|()| if elements.len() > MAX_BATCH_ELEMENTS { Err(BATCH_TOO_LARGE.into()) } else { Ok(()) })
                .map(|()| lengths[row] = elements.len() - start)
                .inspect_err(|_| elements.truncate(start))
        });
        let offsets = OffsetBuffer::from_lengths(lengths);
        Ok(Arc::new(ListArray::try_new(Arc::clone(element), offsets, build(elements)?, nulls)?))
    }

    #[inline]
    fn attempt<T>(&self, row: usize, compute: impl FnOnce() -> Outcome<T>) -> Option<T> {
        if self.is_live(row) { compute().map_err(|fault| self.report(row, fault)).ok() } else { None }
    }
}

fn filled(bits: usize) -> BooleanBufferBuilder {
    let mut builder = BooleanBufferBuilder::new(bits);
    builder.append_n(bits, true);
    builder
}

fn primitive(data_type: &DataType, values: Buffer, rows: usize, nulls: Option<NullBuffer>) -> Computed {
    Ok(make_array(ArrayData::builder(data_type.clone()).len(rows).add_buffer(values).nulls(nulls).build()?))
}

/// The values of a fixed-width array, whatever its logical type.
pub(super) fn native_values<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// Repeats a constant for every row. Any other array already has them.
pub(super) fn expand(values: &ArrayRef, rows: usize) -> Computed {
    if values.len() == rows {
        return Ok(Arc::clone(values));
    }
    arrow::compute::take(values, &UInt32Array::from(vec![0; rows]), None)
}
