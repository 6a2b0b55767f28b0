//! Golden records, and comparisons of them, as people are shown them. Every value is text, and a collection is JSON.

use chrono::{DateTime, Utc};
use serde::Serialize;

/// One golden record: its values, where they came from, and what they were before.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct GoldenRecord {
    /// Its id.
    pub golden_id: i64,
    /// The id that was asked for, if that record was merged into this one.
    pub asked_for: Option<i64>,
    /// False once it is end-dated.
    pub live: bool,
    /// The batch that last changed a value, or ended or restored it.
    pub batch_id: i64,
    /// One for each attribute but the id.
    pub values: Vec<GoldenValue>,
    /// Its links, and then any values that stewards gave it, under the source `_steward`.
    pub links: Vec<SourceLink>,
    /// The sources that have been sent it, and have linked no entity to it yet.
    pub pending_sources: Vec<String>,
    /// The records that were merged into it.
    pub merged_from: Vec<i64>,
    /// The records that a steward has separated it from.
    pub separated_from: Vec<i64>,
    /// Its latest versions, newest first, as far back as the last vacuum. Empty for a candidate of an entry.
    pub history: Vec<GoldenVersion>,
}

/// One field of a golden record.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct GoldenValue {
    /// The attribute.
    pub field: String,
    /// The value that survives.
    pub value: Option<String>,
    /// The source that it came from.
    pub source: Option<String>,
    /// The sources that hold the same value, that one among them.
    pub agreeing: Vec<String>,
    /// The sources that hold another.
    pub disagreeing: Vec<String>,
}

/// What one source's entity gives to a golden record.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct SourceLink {
    /// The source.
    pub source: String,
    /// The source's own id. Stewards' values have none.
    pub id: Option<String>,
    /// What linked it. The entity that created the record has no rule.
    pub rule: Option<String>,
    /// Its latest values, in the order of [`GoldenRecord::values`].
    pub values: Vec<Option<String>>,
    /// The batch that last changed or moved it.
    pub batch_id: Option<i64>,
    /// The delivery of the entity that last changed it.
    pub delivery_id: Option<i64>,
    /// That entity's record number.
    pub row: Option<i64>,
}

/// What one batch did to a golden record.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct GoldenVersion {
    /// The batch.
    pub batch_id: i64,
    /// Its step, or the steward's action.
    pub step: String,
    /// Who ran it.
    pub actor: String,
    /// Why, if they said.
    pub reason: Option<String>,
    /// When it committed.
    pub time: Option<DateTime<Utc>>,
    /// `created`, `updated`, `end-dated` or `restored`; or `earliest kept`, where what came before is not shown.
    pub event: &'static str,
    /// The values that it changed.
    pub changes: Vec<ValueChange>,
}

/// One value before and after a batch.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct ValueChange {
    /// The attribute.
    pub field: String,
    /// What it was.
    pub from: Option<String>,
    /// What it became.
    pub to: Option<String>,
}

/// What the match rules make of two sets of values. The first takes the place of an incoming entity.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Comparison {
    /// The first rule that holds.
    pub matched_by: Option<String>,
    /// Every rule, in order.
    pub rules: Vec<RuleOutcome>,
}

/// One match rule, tried on a pair.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct RuleOutcome {
    /// Its name.
    pub rule: String,
    /// Whether the first of the pair has the values to try it.
    pub applies: bool,
    /// Whether it holds.
    pub holds: bool,
    /// The rule itself and then the parts in it, as the model lists them.
    pub parts: Vec<PartOutcome>,
}

/// One part of a match rule, tried on a pair.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct PartOutcome {
    /// How many parts it is inside.
    pub depth: usize,
    /// `all`, `any`, `not`, `exact` or `fuzzy`.
    pub kind: &'static str,
    /// Whether it holds.
    pub holds: bool,
    /// For a comparison, what it reads of the first.
    pub field: Option<String>,
    /// What it reads of the second, if that is something else.
    pub against: Option<String>,
    /// The first's value, or those of its items.
    pub a: Option<String>,
    /// The second's value.
    pub b: Option<String>,
    /// For `fuzzy`, its method.
    pub method: Option<String>,
    /// For `fuzzy`, how alike the values are, from 0 to 1. Of items, it is the most alike pair.
    pub score: Option<f64>,
    /// For `fuzzy`, the least score that passes.
    pub at_least: Option<f64>,
    /// Why it does not hold, where its values and its parts do not show that.
    pub note: Option<&'static str>,
}
