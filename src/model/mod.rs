//! The syntax of meta-models and pipelines, and the checks that need nothing but their text.

mod approval;
mod attribute;
mod calendar;
mod check;
mod copy;
mod decode;
mod diff;
mod document;
mod entity;
mod hub;
mod mask;
mod nested;
mod notation;
mod outputs;
mod pipeline;
mod quality;
mod resolve;
mod schedule;
mod schema;
mod sheet;
mod shorthand;
mod types;
mod variables;
mod yaml;

pub use approval::{Approval, When};
pub use attribute::{Attribute, Impute, OnError};
pub(crate) use calendar::CALENDAR_PREFIX;
pub use calendar::{Calendar, CalendarAttribute, FiscalStart, Partition};
pub(crate) use check::{MAX_COLUMNS, bad_identifier};
pub use copy::{ApplyRule, Extract, ForeignKeys, Modification, Reduction, Relation, Sources, Start, Starts};
pub use diff::{Change, diff};
pub use document::Origin;
pub use entity::{Input, Model, Orphans, Parent};
pub use hub::*;
pub use mask::Mask;
pub(crate) use mask::mask_phrase;
pub use notation::Notation;
pub use outputs::{Bi, Eda};
pub use pipeline::{Batching, ExtraColumns, Feed, Fill, Pipeline, QuarantineLimit, Step, Verb};
pub use quality::{Http, Lookup, QualityStep};
pub use resolve::Resolve;
pub use schedule::{Bounds, Expect, OrderBy, Period};
pub use schema::{schema, schema_of};
pub(crate) use sheet::{to_csv, to_xlsx};
pub use shorthand::{List, NamedRule, Rules};
pub use types::Type;
pub use variables::Variables;
pub use yaml::to_yaml;

/// For `skip_serializing_if`, so that a stored model holds only what its author wrote.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
