//! One attribute of an entity.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bi, Eda, List, Mask, Rules, Type, is_default};

/// One attribute: where it comes from, its type, and its rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Attribute {
    /// The column's name in the lake.
    pub name: String,
    /// The type that values are converted to.
    #[serde(rename = "type")]
    pub kind: Type,
    /// Free text for people.
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// The source's header where it differs from the name, or a list of aliases.
    #[serde(default, skip_serializing_if = "is_default")]
    pub column: List,
    /// Spark datetime patterns, tried in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: List,
    /// Further spellings of null, such as `-999`. They apply to text too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nulls: List,
    /// `false` keeps white space around text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trim: Option<bool>,
    /// Whether the source may lack the column. A merge then leaves the stored value alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// `false` leaves the column out of the lake.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_use: Option<bool>,
    /// What becomes of a row whose value does not convert.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_error: OnError,
    /// An expression that replaces the value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub transform: Option<String>,
    /// An expression that gives the value of an attribute that is not in the source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub derive: Option<String>,
    /// Conditions that a row must meet to be loaded at all: one, a list, or a map of named ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub filter: Rules,
    /// Whether a null quarantines the row.
    #[serde(default, skip_serializing_if = "is_default")]
    pub required: bool,
    /// The most characters that a text may have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub length: Option<usize>,
    /// The fewest characters that a text may have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_length: Option<usize>,
    /// A Java regular expression that the whole value must match.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pattern: Option<String>,
    /// The only values allowed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: List,
    /// Conditions that quarantine a row when false, written as for `filter`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub validate: Rules,
    /// Conditions that add a warning to a row when false, written as for `filter`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub quality: Rules,
    /// How nulls are filled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub impute: Option<Impute>,
    /// The value that fills nulls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: Option<String>,
    /// What is stored in place of the value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mask: Option<Mask>,
    /// Puts the attribute in `bi/<entity>`.
    #[serde(default, deserialize_with = "super::outputs::bi", skip_serializing_if = "is_default")]
    #[schemars(schema_with = "super::schema::bi")]
    pub bi: Option<Bi>,
    /// Its part in `eda/<entity>`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub eda: Option<Eda>,
    /// Whether each batch checks and records its total or, unless it is a number, the count of each of its values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub iqm: bool,
    /// The hub that a reference refers to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub entity: Option<String>,
    /// `false` accepts a reference that does not resolve, and leaves it empty until it does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub enforce: Option<bool>,
    /// The attributes that identify one of a collection's items. With none, items are known by their order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: List,
    /// The most items that a collection may have. The default is 1,000.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_items: Option<usize>,
    /// The attributes of a collection's items.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes: Vec<Attribute>,
}

/// What becomes of a row whose value does not convert.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnError {
    /// It is quarantined.
    #[default]
    Quarantine,
    /// It is kept, with a null and a warning.
    Nullify,
}

/// How nulls are filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Impute {
    /// With the attribute's `default`.
    Default,
    /// With the mean of the batch's accepted rows.
    Mean,
    /// With their median.
    Median,
    /// With their commonest value; of several, the least.
    Mode,
}

impl Attribute {
    /// Whether the attribute is loaded.
    pub(crate) fn is_in_use(&self) -> bool {
        self.in_use != Some(false)
    }

    /// How nulls are filled. A `default` alone means `impute: default`.
    pub(crate) fn imputation(&self) -> Option<Impute> {
        self.impute.or(self.default.as_ref().map(|_| Impute::Default))
    }

    /// The imputation, if it needs the whole batch.
    pub(crate) fn statistic(&self) -> Option<Impute> {
        self.impute.filter(|impute| *impute != Impute::Default)
    }

    /// The source headers that the attribute answers to, the preferred one first.
    pub(crate) fn headers(&self) -> impl Iterator<Item = &String> {
        self.column.iter().chain([&self.name])
    }
}
