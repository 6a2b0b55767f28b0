//! Field values of any type, held in Arrow columns and named by row.
//!
//! Nothing copies a value until the outputs are built: links and golden records hold [`Cell`]s.

use std::sync::OnceLock;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{DataType, Float64Type};

use super::NONE;
use super::plan::Plan;
use crate::text;

/// One attribute's values.
pub(super) struct Column {
    array: ArrayRef,
    nulls: Option<NullBuffer>,
    form: Form,
}

enum Form {
    Text(StringViewArray),
    /// Bytes that are equal just when the values are. The texts are made if a rule or a reason wants them.
    Fixed {
        bytes: Buffer,
        width: usize,
        texts: OnceLock<Option<StringViewArray>>,
    },
}

impl Column {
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
        Self { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(), array, form }
    }

    pub(super) fn array(&self) -> &ArrayRef {
        &self.array
    }

    pub(super) fn len(&self) -> usize {
        self.array.len()
    }

    #[inline]
    pub(super) fn has(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    /// The value, for hashing and for telling whether it equals another of its type.
    #[inline]
    pub(super) fn bytes(&self, row: usize) -> Option<&[u8]> {
        self.has(row).then(|| match &self.form {
            Form::Text(texts) => texts.value(row).as_bytes(),
            Form::Fixed { bytes, width, .. } => &bytes[row * width..][..*width],
        })
    }

    /// The value as text. A date, for example, is `2025-01-31`.
    #[inline]
    pub(super) fn text(&self, row: usize) -> Option<&str> {
        let texts = match &self.form {
            Form::Text(texts) => texts,
            Form::Fixed { texts, .. } => texts.get_or_init(|| text::views(&self.array).ok()).as_ref()?,
        };
        self.has(row).then(|| texts.value(row))
    }

    /// The value as a reason shows it.
    pub(super) fn quoted(&self, row: usize) -> String {
        let one = text::views(&self.array.slice(row, 1));
        text::quoted(one.as_ref().ok().and_then(|one| one.iter().next()?).unwrap_or_default())
    }
}

/// A column for each field, and what the match rules make of them.
pub(super) struct Values {
    pub columns: Vec<Column>,
    /// For each of the rules' terms, a word for each row. It is 0 for a value that cannot match.
    pub digests: Vec<Vec<u64>>,
}

impl Values {
    pub(super) fn new(plan: &Plan, arrays: Vec<ArrayRef>) -> Self {
        let columns: Vec<_> = arrays.into_iter().map(Column::new).collect();
        let digests = plan.rules.terms.iter().map(|term| term.digests(&plan.fields[term.field], &columns[term.field]));
        Self { digests: digests.collect(), columns }
    }
}

/// Names a value of a known field: the row of an incoming entity or, after those, of a stored link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cell(pub u32);

impl Cell {
    pub(super) const EMPTY: Self = Self(NONE);
}

/// Every value that a sub-batch can give to a link or a golden record.
pub(super) struct Pool<'a> {
    pub incoming: &'a Values,
    pub stored: Values,
    /// The first cell that is not an incoming entity's.
    pub entities: u32,
}

impl Pool<'_> {
    #[inline]
    fn locate(&self, cell: Cell) -> Option<(&Values, usize)> {
        match cell.0.checked_sub(self.entities) {
            None => Some((self.incoming, cell.0 as usize)),
            Some(row) => (cell != Cell::EMPTY).then_some((&self.stored, row as usize)),
        }
    }

    #[inline]
    pub(super) fn has(&self, field: usize, cell: Cell) -> bool {
        self.locate(cell).is_some_and(|(values, row)| values.columns[field].has(row))
    }

    #[inline]
    pub(super) fn bytes(&self, field: usize, cell: Cell) -> Option<&[u8]> {
        self.locate(cell).and_then(|(values, row)| values.columns[field].bytes(row))
    }

    #[inline]
    pub(super) fn text(&self, field: usize, cell: Cell) -> Option<&str> {
        self.locate(cell).and_then(|(values, row)| values.columns[field].text(row))
    }

    #[inline]
    pub(super) fn digest(&self, term: usize, cell: Cell) -> u64 {
        self.locate(cell).map_or(0, |(values, row)| values.digests[term][row])
    }

    /// Whether two cells hold the very same value, or both hold none.
    #[inline]
    pub(super) fn same(&self, field: usize, a: Cell, b: Cell) -> bool {
        a == b || self.bytes(field, a) == self.bytes(field, b)
    }
}
