//! One attribute's values, of any type, read by row from the Arrow arrays in which they arrived.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, new_null_array};
use arrow::buffer::{BooleanBuffer, Buffer, OffsetBuffer};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Float64Type};

use super::bits::Bits;
use super::{NONE, items};
use crate::error::Result;
use crate::text;
use crate::vector::prefetch;

/// How many rows share an entry of [`Numbering::coarse`].
const STRIDE: usize = 512;

/// Numbers the rows of several parts from 0.
#[derive(Clone)]
pub(super) struct Numbering {
    /// Where each part starts, and then where the last one ends.
    bounds: Vec<u32>,
    /// The part of every [`STRIDE`]th row.
    coarse: Vec<u32>,
}

impl Numbering {
    pub(super) fn new(lengths: impl Iterator<Item = usize>) -> Self {
        let mut numbering = Self { bounds: vec![0], coarse: Vec::new() };
        lengths.for_each(|length| numbering.push(length));
        numbering
    }

    fn push(&mut self, length: usize) {
        let part = self.bounds.len() - 1;
        let end = self.bounds[part] as usize + length;
        self.bounds.push(end as u32);
        self.coarse.resize(end.div_ceil(STRIDE), part as u32);
    }

    pub(super) fn start(&self, part: usize) -> u32 {
        self.bounds[part]
    }

    /// A row's part, and its row there.
    #[inline]
    pub(super) fn locate(&self, row: usize) -> (usize, usize) {
        let mut part = self.coarse[row / STRIDE] as usize;
        while self.bounds[part + 1] as usize <= row {
            part += 1;
        }
        (part, row - self.bounds[part] as usize)
    }
}

/// Arrays of one type, end to end. Joining them would copy every value for nothing.
#[derive(Clone)]
pub(super) struct Column {
    pub parts: Vec<Part>,
    pub numbering: Numbering,
    held: Bits,
    /// By row, once any has been revised: the part and the row there that it now has, or [`NONE`].
    moved: Vec<(u32, u32)>,
}

/// One array of a [`Column`].
#[derive(Clone)]
pub(super) struct Part {
    pub array: ArrayRef,
    form: Form,
}

#[derive(Clone)]
enum Form {
    Text(StringViewArray),
    /// Bytes that are equal just when the values are. The texts are made if a rule wants them.
    Fixed {
        bytes: Buffer,
        width: usize,
        texts: OnceLock<Option<StringViewArray>>,
    },
    /// A collection: a part for each attribute of its items. Its text is JSON.
    Items {
        offsets: OffsetBuffer<i32>,
        attributes: Arc<[Part]>,
        texts: OnceLock<Option<StringViewArray>>,
    },
}

impl From<ArrayRef> for Column {
    fn from(array: ArrayRef) -> Self {
        Self::new([array])
    }
}

impl Column {
    pub(super) fn new(arrays: impl IntoIterator<Item = ArrayRef>) -> Self {
        let numbering = Numbering::new(std::iter::empty());
        let mut column = Self { parts: Vec::new(), numbering, held: Bits::default(), moved: Vec::new() };
        arrays.into_iter().for_each(|array| column.push(Part::new(array)));
        column
    }

    /// Adds rows. No row may have been revised.
    pub(super) fn push(&mut self, part: Part) {
        match part.array.nulls() {
            Some(nulls) => self.held.extend(nulls.inner()),
            None => self.held.extend(&BooleanBuffer::new_set(part.array.len())),
        }
        self.numbering.push(part.array.len());
        self.parts.push(part);
    }

    /// Gives a row the value that a row of some part has.
    pub(super) fn revise(&mut self, row: usize, part: &Part, from: usize) {
        // Revisions come in runs from a few parts at a time.
        let recent = self.parts.iter().rev().take(4).position(|own| Arc::ptr_eq(&own.array, &part.array));
        self.parts.extend(recent.is_none().then(|| part.clone()));
        self.moved.resize(self.len(), (NONE, 0));
        self.moved[row] = ((self.parts.len() - 1 - recent.unwrap_or(0)) as u32, from as u32);
        self.held.set(row, part.array.is_valid(from));
    }

    /// One array of some rows of some columns of a type, with null for `None`.
    pub(super) fn gather<'a>(
        kind: &DataType,
        rows: impl Iterator<Item = Option<(&'a Self, usize)>>,
    ) -> Result<ArrayRef> {
        let mut used = indexmap::IndexMap::<_, &dyn Array, foldhash::fast::RandomState>::default();
        let empty = Part::new(new_null_array(kind, 1));
        let places = rows.map(|place| place.map_or((&empty, 0), |(column, row)| column.locate(row)));
        let picks: Vec<_> =
            places.map(|(part, row)| (used.insert_full(std::ptr::from_ref(part), &part.array).0, row)).collect();
        Ok(match picks[..] {
            [(_, row)] => used[0].slice(row, 1),
            _ => interleave(&Vec::from_iter(used.into_values()), &picks)?,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.held.len()
    }

    #[inline]
    pub(super) fn has(&self, row: usize) -> bool {
        self.held.get(row)
    }

    /// The number of a row's part, and its row there.
    #[inline]
    pub(super) fn place(&self, row: usize) -> (usize, usize) {
        match self.moved.get(row) {
            Some(&(part, row)) if part != NONE => (part as usize, row as usize),
            _ => self.numbering.locate(row),
        }
    }

    #[inline]
    pub(super) fn locate(&self, row: usize) -> (&Part, usize) {
        let (part, row) = self.place(row);
        (&self.parts[part], row)
    }

    /// As [`Part::bytes`], unless the value is null.
    #[inline]
    pub(super) fn bytes(&self, row: usize) -> Option<&[u8]> {
        self.has(row).then(|| self.locate(row)).map(|(part, row)| part.bytes(row))
    }

    /// Whether a row holds the very same value as one of another column of its type. Neither may be null.
    #[inline]
    pub(super) fn equals(&self, row: usize, other: &Self, other_row: usize) -> bool {
        let ((ours, row), (theirs, other_row)) = (self.locate(row), other.locate(other_row));
        ours.equals(row, theirs, other_row)
    }

    /// Every row's [`Self::bytes`], in order. No row may have been revised.
    pub(super) fn all_bytes(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let values = self.parts.iter().flat_map(|part| (0..part.array.len()).map(|row| part.bytes(row)));
        values.enumerate().map(|(row, bytes)| self.has(row).then_some(bytes))
    }

    /// As [`Part::text`], unless the value is null.
    #[inline]
    pub(super) fn text(&self, row: usize) -> Option<&str> {
        self.has(row).then(|| self.locate(row)).map(|(part, row)| part.text(row))
    }

    /// The value as a reason shows it.
    pub(super) fn quoted(&self, row: usize) -> String {
        let (part, row) = self.locate(row);
        let one = text::views(&part.array.slice(row, 1));
        text::quoted(one.as_ref().ok().and_then(|one| one.iter().next()?).unwrap_or_default())
    }

    /// Starts loading a value, or the view of a text.
    #[inline]
    pub(super) fn prefetch(&self, row: usize) {
        let (part, row) = self.locate(row);
        match &part.form {
            Form::Text(texts) => prefetch(texts.views(), row),
            Form::Fixed { bytes, width, .. } => prefetch(bytes, row * width),
            Form::Items { offsets, .. } => prefetch(offsets, row),
        }
    }

    /// Starts loading a text that is too long for its view.
    #[inline]
    pub(super) fn prefetch_text(&self, row: usize) {
        if let (Part { form: Form::Text(texts), .. }, row) = self.locate(row)
            && !texts.data_buffers().is_empty()
        {
            let bytes = texts.value(row).as_bytes();
            prefetch(bytes, 0);
            prefetch(bytes, bytes.len());
        }
    }
}

impl Part {
    pub(super) fn new(array: ArrayRef) -> Self {
        let fixed = |bytes, width| Form::Fixed { bytes, width, texts: OnceLock::new() };
        let form = match array.data_type() {
            DataType::Utf8View => Form::Text(array.as_string_view().clone()),
            DataType::List(_) => {
                let attributes = items::columns(array.as_list()).iter().cloned().map(Self::new).collect();
                Form::Items { offsets: array.as_list().offsets().clone(), attributes, texts: OnceLock::new() }
            }
            DataType::Boolean => fixed(array.as_boolean().values().iter().map(u8::from).collect(), 1),
            DataType::Float64 => {
                // Adding zero turns -0.0 into 0.0.
                let canonical = |value: &f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
                fixed(array.as_primitive::<Float64Type>().values().iter().map(canonical).collect(), 8)
            }
            other => {
                let (data, width) = (array.to_data(), other.primitive_width().unwrap_or_default());
                fixed(data.buffers().first().map(|bytes| bytes.slice(data.offset() * width)).unwrap_or_default(), width)
            }
        };
        Self { array, form }
    }

    /// Whether a row holds the very same value as one of another part of its type. Neither may be null.
    #[inline]
    pub(super) fn equals(&self, row: usize, other: &Self, other_row: usize) -> bool {
        match (&self.form, &other.form) {
            (Form::Text(ours), Form::Text(theirs)) => {
                // A view starts with the text's length and its first bytes, and holds the whole of a short one.
                let (ours, theirs) = (ours.views()[row], theirs.views()[other_row]);
                if ours as u32 as usize <= text::INLINE || ours as u64 != theirs as u64 {
                    return ours == theirs;
                }
            }
            (Form::Items { attributes: ours, .. }, Form::Items { attributes: theirs, .. }) => {
                return have_equal_items((ours, self.items(row)), (theirs, other.items(other_row)));
            }
            _ => {}
        }
        self.bytes(row) == other.bytes(other_row)
    }

    /// A collection's items, as rows of its [`Self::item_attribute`]s.
    pub(super) fn items(&self, row: usize) -> Range<usize> {
        let Form::Items { offsets, .. } = &self.form else { return 0..0 };
        offsets[row] as usize..offsets[row + 1] as usize
    }

    pub(super) fn item_attribute(&self, position: usize) -> Option<&Self> {
        let Form::Items { attributes, .. } = &self.form else { return None };
        attributes.get(position)
    }

    /// The value, for hashing and for telling whether it equals another of its type.
    #[inline]
    pub(super) fn bytes(&self, row: usize) -> &[u8] {
        match &self.form {
            Form::Text(texts) => texts.value(row).as_bytes(),
            Form::Fixed { bytes, width, .. } => &bytes[row * width..][..*width],
            Form::Items { .. } => self.json(row),
        }
    }

    #[cold]
    fn json(&self, row: usize) -> &[u8] {
        self.text(row).as_bytes()
    }

    /// The value as text. A date, for example, is `2025-01-31`.
    #[inline]
    pub(super) fn text(&self, row: usize) -> &str {
        match &self.form {
            Form::Text(texts) => texts.value(row),
            Form::Fixed { texts, .. } | Form::Items { texts, .. } => {
                texts.get_or_init(|| text::views(&self.array).ok()).as_ref().map_or("", |texts| texts.value(row))
            }
        }
    }
}

#[inline(never)]
fn have_equal_items((ours, items): (&[Part], Range<usize>), (theirs, others): (&[Part], Range<usize>)) -> bool {
    let is_same = |(item, other): (usize, usize)| {
        ours.iter().zip(theirs).all(|(a, b)| match (a.array.is_valid(item), b.array.is_valid(other)) {
            (true, true) => a.equals(item, b, other),
            (ours, theirs) => ours == theirs,
        })
    };
    items.len() == others.len() && items.zip(others).all(is_same)
}

/// The bytes of an array's texts that are too long for their views, or of its items.
pub(super) fn text_bytes(array: &ArrayRef) -> usize {
    match array.as_list_opt::<i32>().filter(|lists| lists.values().as_struct_opt().is_some()) {
        Some(lists) => items::columns(lists).iter().map(|column| 16 * column.len() + text_bytes(column)).sum(),
        None => array.as_string_view_opt().map_or(0, StringViewArray::total_buffer_bytes_used),
    }
}

/// An array that no longer holds on to text that it does not use.
pub(super) fn with_own_text(array: &ArrayRef) -> ArrayRef {
    let compact = |lists| items::with_columns(lists, items::columns(lists).iter().map(with_own_text).collect()).ok();
    array.as_list_opt().and_then(compact).unwrap_or_else(|| text::compact(array.clone()))
}
