//! A model's row stages, compiled.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::{BiTrial, Calendar, Check, Collection};
use crate::convert::Converter;
use crate::mask::MaskKey;
use crate::model::{Impute, Mask, Type};
use crate::rules::Rule;

/// Every row stage that needs nothing but the row.
///
/// Rules read columns by index: attribute `i` is `i`, and its `raw` text is `attributes.len() + i`.
#[derive(Debug, Default)]
pub(crate) struct Judge {
    pub attributes: Vec<JudgedAttribute>,
    pub bi: Vec<BiTrial>,
    pub calendar: Option<Calendar>,
    /// Whether rows have a `_warnings` column.
    pub warns: bool,
    /// A hub's entities may omit fields or be deletes.
    pub is_hub: bool,
    /// For a hub, the attribute that is its entities' id.
    pub id: Option<usize>,
    /// Whether the entity has masks. A secret may be in the wrong field, so no reason then quotes any value.
    pub hides_values: bool,
    /// The key, if the environment has one and the entity has masks.
    pub mask_key: Option<MaskKey>,
    pub deletion: Option<Deletion>,
}

/// A change feed's `delete_when`.
#[derive(Debug)]
pub(crate) struct Deletion {
    pub rule: Rule,
    /// The only attributes of a delete that are checked and kept: the key, and `sequence_by`.
    pub checked: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct JudgedAttribute {
    pub name: String,
    pub kind: Type,
    /// Its column among the source's, unless it is derived.
    pub source: Option<usize>,
    pub converter: Converter,
    pub conversion: Conversion,
    /// Whether anything reads its trimmed text.
    pub needs_raw: bool,
    /// Its transform or its derivation.
    pub expression: Option<Rule>,
    pub filters: Vec<Condition>,
    pub required: bool,
    /// Whether a hub's derivations may do without it.
    pub optional: bool,
    pub checks: Vec<Check>,
    pub validations: Vec<Condition>,
    pub qualities: Vec<Condition>,
    pub imputation: Option<Imputation>,
    pub mask: Option<Mask>,
    /// Whether its totals are taken, for IQM.
    pub is_measured: bool,
    pub collection: Option<Box<Collection>>,
}

impl JudgedAttribute {
    pub(crate) fn data_type(&self) -> DataType {
        self.collection.as_ref().map_or_else(|| self.kind.data_type(), |collection| collection.data_type())
    }
}

/// What a source value that is not of the type does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conversion {
    Quarantine,
    Warn,
    /// Nothing: the transform works from the raw text, and other transforms see a null.
    Ignore,
    /// Nothing reads the converted value, so it is not made.
    Skip,
}

#[derive(Debug)]
pub(crate) struct Condition {
    /// Its name, or else its text.
    pub label: String,
    pub rule: Rule,
}

#[derive(Clone, Debug)]
pub(crate) struct Imputation {
    pub method: Impute,
    /// One value, which is null if the type has no default. A statistic with nothing to go on uses it too.
    pub default: ArrayRef,
}
