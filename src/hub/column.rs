//! One attribute's values, of any type, read by row from the Arrow arrays in which they arrived.

use std::sync::OnceLock;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, StringViewArray, new_null_array};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Float64Type};

use crate::error::Result;
use crate::text;
use crate::vector::prefetch;

/// How many rows share an entry of [`Numbering::coarse`].
const STRIDE: usize = 512;

/// Numbers the rows of several parts from 0.
pub(super) struct Numbering {
    /// Where each part starts, and then where the last one ends.
    bounds: Vec<u32>,
    /// The part of every [`STRIDE`]th row.
    coarse: Vec<u32>,
}

impl Numbering {
    pub(super) fn new(lengths: impl Iterator<Item = usize>) -> Self {
        let (mut bounds, mut coarse, mut end) = (vec![0], Vec::new(), 0);
        for (part, length) in (0..).zip(lengths) {
            end += length;
            bounds.push(end as u32);
            coarse.resize(end.div_ceil(STRIDE), part);
        }
        Self { bounds, coarse }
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
pub(super) struct Column {
    pub parts: Vec<Part>,
    pub numbering: Numbering,
    held: BooleanBuffer,
}

/// One array of a [`Column`].
pub(super) struct Part {
    pub array: ArrayRef,
    form: Form,
}

enum Form {
    Text(StringViewArray),
    /// Bytes that are equal just when the values are. The texts are made if a rule wants them.
    Fixed {
        bytes: Buffer,
        width: usize,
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
        let parts: Vec<_> = arrays.into_iter().map(Part::new).collect();
        let mut held = BooleanBufferBuilder::new(0);
        for Part { array, .. } in &parts {
            match array.nulls() {
                Some(nulls) => held.append_buffer(nulls.inner()),
                None => held.append_n(array.len(), true),
            }
        }
        Self { numbering: Numbering::new(parts.iter().map(|part| part.array.len())), parts, held: held.finish() }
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
        self.held.value(row)
    }

    #[inline]
    fn locate(&self, row: usize) -> (&Part, usize) {
        let (part, row) = self.numbering.locate(row);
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
        if let (Form::Text(ours), Form::Text(theirs)) = (&ours.form, &theirs.form) {
            // A view starts with the text's length and its first bytes, and holds the whole of a short one.
            let (ours, theirs) = (ours.views()[row], theirs.views()[other_row]);
            if ours as u32 as usize <= text::INLINE || ours as u64 != theirs as u64 {
                return ours == theirs;
            }
        }
        ours.bytes(row) == theirs.bytes(other_row)
    }

    /// Every row's [`Self::bytes`], in order.
    pub(super) fn all_bytes(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let values = self.parts.iter().flat_map(|part| (0..part.array.len()).map(|row| part.bytes(row)));
        values.zip(&self.held).map(|(bytes, held)| held.then_some(bytes))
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

    /// The value, for hashing and for telling whether it equals another of its type.
    #[inline]
    pub(super) fn bytes(&self, row: usize) -> &[u8] {
        match &self.form {
            Form::Text(texts) => texts.value(row).as_bytes(),
            Form::Fixed { bytes, width, .. } => &bytes[row * width..][..*width],
        }
    }

    /// The value as text. A date, for example, is `2025-01-31`.
    #[inline]
    pub(super) fn text(&self, row: usize) -> &str {
        match &self.form {
            Form::Text(texts) => texts.value(row),
            Form::Fixed { texts, .. } => {
                texts.get_or_init(|| text::views(&self.array).ok()).as_ref().map_or("", |texts| texts.value(row))
            }
        }
    }
}

/// The bytes of an array's texts that are too long for their views.
pub(super) fn text_bytes(array: &ArrayRef) -> usize {
    array.as_string_view_opt().map_or(0, StringViewArray::total_buffer_bytes_used)
}
