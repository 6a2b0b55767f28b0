//! A mask, fitted to a column's type, length and uniqueness. It still depends on nothing but the value and the key.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::copy::schema::Column;
use crate::error::Result;
use crate::mask::{self, MaskKey};
use crate::model::{Mask, Type};

/// The hexadecimal digits of a value's hash that keep its fake apart from a billion others.
const TAG: usize = 16;
/// The end of a fake address that does the same: twelve letters, and the domain.
const EMAIL_TAIL: usize = 24;

#[derive(Clone, Copy)]
pub(super) struct Masking {
    /// As the step wrote it.
    pub stated: Mask,
    mask: Mask,
    is_tagged: bool,
    limit: usize,
}

impl Masking {
    /// `None` if the mask gives no values of the column's type. `existing` is the column in the target.
    pub(super) fn of(stated: Mask, column: &Column, existing: Option<&Column>) -> Option<Self> {
        let kind = match column.kind {
            DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => Type::Character,
            DataType::Decimal128(..) => Type::Decimal(38, 0),
            DataType::Date32 => Type::Date,
            ref other if other.is_integer() => Type::Integer,
            _ => Type::Boolean,
        };
        let both = || [Some(column), existing].into_iter().flatten();
        let limit = both().filter_map(|column| column.limit).min().unwrap_or(usize::MAX);
        let is_unique = both().any(|column| column.is_unique);
        // `preserve_format` never collides, and always fits where the value did.
        let (mask, is_tagged) = match stated {
            Mask::None | Mask::Nullify => (stated, false),
            Mask::Hash | Mask::PreserveFormat if column.is_uuid() => (Mask::Hash, false),
            _ if column.is_uuid() => return None,
            Mask::Hash if kind == Type::Integer && both().any(|column| column.kind != DataType::Int64) => {
                (Mask::PreserveFormat, false)
            }
            Mask::FakeEmail if limit >= EMAIL_TAIL => (stated, false),
            Mask::Hash if limit >= TAG => (stated, false),
            Mask::Hash | Mask::FakeEmail => (Mask::PreserveFormat, false),
            _ if !is_unique || stated.is_collision_free() => (stated, false),
            _ if stated == Mask::FakePhone || limit <= TAG => (Mask::PreserveFormat, false),
            _ => (stated, true),
        };
        stated.fits(kind).then_some(Self { stated, mask, is_tagged, limit })
    }

    pub(super) fn is_keyed(self) -> bool {
        self.mask.is_keyed() || self.is_tagged
    }

    pub(super) fn apply(self, key: Option<&MaskKey>, column: &ArrayRef) -> Result<ArrayRef> {
        let column = match column.data_type() {
            DataType::Utf8 | DataType::LargeUtf8 => cast(column, &DataType::Utf8View)?,
            other if other.is_integer() => cast(column, &DataType::Int64)?,
            _ => column.clone(),
        };
        let masked = mask::apply(self.mask, key, &column)?;
        let needs_fitting = self.is_tagged || self.limit < usize::MAX && self.mask != Mask::PreserveFormat;
        let Some(texts) = masked.as_string_view_opt().filter(|_| needs_fitting) else { return Ok(masked) };
        let tags = self.is_tagged.then(|| mask::apply(Mask::Hash, key, &column)).transpose()?;
        let mut fitted = StringViewBuilder::with_capacity(texts.len());
        for (row, text) in texts.iter().enumerate() {
            let start = |text: &str, most: usize| text.chars().take(most).collect::<String>();
            fitted.append_option(text.map(|text| match &tags {
                Some(tags) => {
                    format!("{} {}", start(text, self.limit - TAG - 1), &tags.as_string_view().value(row)[..TAG])
                }
                None if self.mask == Mask::FakeEmail => {
                    let (name, tail) = text.split_at(text.len() - EMAIL_TAIL);
                    start(name, self.limit - EMAIL_TAIL) + tail
                }
                None => start(text, self.limit),
            }));
        }
        Ok(Arc::new(fitted.finish()))
    }
}
