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

pub(crate) use approval::{Approval, When};
pub(crate) use attribute::{Attribute, Impute, OnError};
pub(crate) use calendar::{CALENDAR_PREFIX, Calendar, CalendarAttribute, FiscalStart, Partition};
pub(crate) use check::{MAX_COLUMNS, bad_identifier};
pub(crate) use copy::{ApplyRule, Extract, ForeignKeys, Modification, Reduction, Relation, Sources, Start, Starts};
pub(crate) use diff::{Change, diff};
pub(crate) use document::Origin;
pub(crate) use entity::{Input, Model, Orphans, Parent, Quotes};
pub(crate) use hub::*;
pub(crate) use mask::{Mask, mask_phrase};
pub(crate) use notation::Notation;
pub(crate) use outputs::{Bi, Eda};
pub use pipeline::Pipeline;
pub(crate) use pipeline::{Batching, ExtraColumns, Feed, Fill, QuarantineLimit, Step, Verb};
pub(crate) use quality::{Http, Lookup, QualityStep};
pub(crate) use resolve::Resolve;
pub(crate) use schedule::{Bounds, Expect, OrderBy};
pub(crate) use schema::{schema, schema_of};
pub(crate) use sheet::{to_csv, to_xlsx};
pub(crate) use shorthand::{List, NamedRule, Rules};
pub(crate) use types::Type;
pub(crate) use variables::Variables;
pub(crate) use yaml::to_yaml;

/// For `skip_serializing_if`, so that a stored model holds only what its author wrote.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
