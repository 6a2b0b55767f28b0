//! A hub's model, resolved for one source.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use hashbrown::HashTable;

use super::column::Part;
use super::matching::Rules;
use super::{Request, Ruling};
use crate::compile::{Compiled, Conditions, HubRules, compile, conditions, hub_rules, imputation};
use crate::error::{Error, Problem, Result};
use crate::model::{Attribute, Hub, Model, Source};
use crate::similarity::{equal_in_upper_case, hash, hash_in_upper_case};

/// The source that stewards' edits count as. No model can give a source this name.
pub(super) const STEWARD: &str = "_steward";
/// The `_rule` of a link that a steward made or moved.
pub(crate) const STEWARD_RULE: &str = "steward";

/// What every stage needs to know about the model and the batch.
pub(super) struct Plan<'a> {
    pub model: &'a Model,
    pub hub: &'a Hub,
    pub source_name: &'a str,
    /// Whether the entity has masks, so that no reason quotes a value.
    pub hides_values: bool,
    pub source: &'a Source,
    pub id: Field<'a>,
    /// Every attribute but the id.
    pub fields: Vec<Field<'a>>,
    pub expressions: HubRules,
    pub rules: Rules,
    pub approvals: Conditions,
    pub ruling: &'a Ruling,
    pub limits: Limits,
    pub budget: Budget,
    pub tuning: Tuning,
}

/// One attribute.
pub(super) struct Field<'a> {
    pub attribute: &'a Attribute,
    /// Its name, after that of its collection.
    pub path: String,
    /// Its place among the attributes in use, or among those of its collection's items.
    pub position: usize,
    /// For a collection, the attributes of its items.
    pub items: Vec<Field<'a>>,
    /// In an array of one row: the golden value where no link holds one.
    pub default: Option<ArrayRef>,
    /// Values that never match.
    placeholders: Part,
    /// Their rows, by [`Self::hash`].
    placeholder_rows: HashTable<usize>,
}

/// How the memory limit is shared out, in bytes. The remainder is for reading the input.
pub(super) struct Budget {
    /// A sub-batch's entities.
    pub entities: usize,
    /// The most of that which the tables of `lookup` steps may take.
    pub lookups: usize,
    /// The records fetched for them, and the segments kept for rewriting.
    pub records: usize,
    /// The segments that are being read or written at one time.
    pub segments: usize,
}

/// Sizes that decide how the work is done, and never its result.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    /// The most golden records in a segment. Changing one record rewrites its whole segment.
    pub segment_records: usize,
    /// A block with more members than this is not compared ahead of time.
    pub crowd: usize,
    /// Nor is one in which an entity has this many hits, and further candidates.
    pub crowded_hits: usize,
    /// The hub is fetched whole, without a search, if it has at most this many records for each entity.
    pub whole_hub_ratio: usize,
    /// A sub-batch of this many entities is not halved, whatever it needs.
    pub fewest_entities: usize,
    /// A record that has had more links than this keeps their offers in heaps.
    pub many_links: u32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            segment_records: 1 << 15,
            crowd: 2048,
            crowded_hits: 32,
            whole_hub_ratio: 2,
            fewest_entities: 1024,
            many_links: 32,
        }
    }
}

/// Where matching gives up and calls an entity ambiguous.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    /// The most records that a rule may hit.
    pub hits: usize,
    /// The most hits that an ambiguous entity's entry lists. Beyond that they are not all looked for.
    pub listed: usize,
    /// The most records that may satisfy the exact parts of a clause that has other parts.
    pub candidates: u32,
}

/// How far one source is trusted, field by field.
#[derive(Clone)]
pub(super) struct Trust {
    levels: Vec<u16>,
    /// Whether it is the stewards, whose edits alone keep no record alive.
    pub is_steward: bool,
}

/// A link's claim to a golden field. The greatest survives, and 0 is no claim.
pub(super) type Offer = u64;

impl<'a> Plan<'a> {
    pub(super) fn new(request: &Request<'a>) -> Result<Self> {
        let Request { model, source: source_name, memory, .. } = *request;
        let invalid = |lack: &str| Problem::new(format!("`{}` has no {lack}", model.entity));
        let hub = model.hub.as_ref().ok_or_else(|| invalid("`hub` section").invalid())?;
        let source = hub.sources.get(source_name).ok_or_else(|| {
            invalid(&format!("source `{source_name}`")).suggest(source_name, hub.sources.keys()).invalid()
        })?;
        let fields =
            model.attributes_in_use().enumerate().map(|(position, found)| Field::new(hub, found, "", position));
        let mut fields = fields.collect::<Result<Vec<_>>>()?;
        let id = fields.remove(position_of(&fields, &hub.id)?);
        for field in &mut fields {
            field.default = golden_default(model, field.attribute)?;
        }
        request.ruling.check_steps(&hub.steps.iter().map(|step| step.name.as_str()).collect::<Vec<_>>())?;
        let budget = Budget {
            entities: memory / 20 * 9,
            lookups: (memory / 3).max(1 << 20),
            records: memory / 4,
            segments: memory / 8,
        };
        let expressions = hub_rules(model)?;
        let rules = Rules::new(model, hub, &fields, &expressions.sides)?;
        let limits = Limits { hits: 10, listed: 100, candidates: 1000 };
        Ok(Self {
            model,
            hub,
            source_name,
            hides_values: model.has_masks(),
            source,
            id,
            fields,
            expressions,
            rules,
            approvals: conditions(model, source_name, &source.approval).map_err(Problem::invalid)?,
            ruling: request.ruling,
            limits,
            budget,
            tuning: Tuning::default(),
        })
    }

    /// The source's row stages, for judging entities again.
    pub(super) fn row_stages(&self) -> Result<Compiled> {
        compile(&Model { parents: Vec::new(), calendar: None, ..self.model.for_source(self.source) }, &|_| None)
    }

    pub(super) fn refers_to_itself(&self, reference: &Attribute) -> bool {
        reference.entity.as_ref() == Some(&self.model.entity)
    }

    /// Whether a field, or an attribute of its items, refers to the hub itself.
    pub(super) fn has_own_references(&self, field: &Field) -> bool {
        field.attribute.referenced().any(|entity| *entity == self.model.entity)
    }

    pub(super) fn is_self_referring(&self) -> bool {
        self.fields.iter().any(|field| self.has_own_references(field))
    }

    /// Whether a reference that does not resolve keeps its entity out. One in an `item` always does.
    pub(super) fn enforces(&self, field: usize, item: Option<usize>) -> bool {
        let attribute = self.fields[field].attribute;
        !self.source.exclude.contains(&attribute.name) && (item.is_some() || attribute.enforce != Some(false))
    }

    /// What a reason may say in place of something that may hold a value.
    pub(super) fn shown(&self, value: String) -> String {
        if self.hides_values { crate::text::HIDDEN.into() } else { value }
    }

    /// The trust in the source with this [`source_key`]. One that has left the model ranks last.
    pub(super) fn trust(&self, key: u64) -> Trust {
        let source = self.hub.sources.iter().find(|(name, _)| source_key(name) == key);
        let is_steward = key == steward_key();
        let level = |field: &Field| {
            if source.is_some_and(|(_, source)| source.exclude.contains(&field.attribute.name)) {
                return 0;
            }
            let ranking = self.hub.rankings.get(field.name()).map_or(&[][..], |ranking| ranking);
            let ranked_lower = ranking.iter().rev().position(|name| source_key(name) == key);
            // Sources have the even levels, which leaves room for an edit just below the first of them.
            let level = if is_steward { 2 * ranking.len().max(1) + 1 } else { ranked_lower.map_or(2, |n| 2 * n + 4) };
            u16::try_from(level).unwrap_or(u16::MAX)
        };
        Trust { levels: self.fields.iter().map(level).collect(), is_steward }
    }

    /// Changes whenever stored segments would differ: with the columns, the survivorship or the index.
    pub(super) fn layout(&self) -> Result<u64> {
        let columns: Vec<_> =
            self.fields.iter().chain([&self.id]).map(|f| (f.name(), f.data_type().to_string())).collect();
        let exclusions: Vec<_> = self.hub.sources.iter().map(|(name, source)| (name, &source.exclude)).collect();
        let exclusions: Vec<_> = exclusions.into_iter().filter(|(_, fields)| !fields.is_empty()).collect();
        let layout = (columns, exclusions, &self.hub.rankings, &self.hub.ignore, self.rules.index_layout());
        let sides: Vec<_> = self.expressions.sides.iter().map(|rule| rule.sql()).collect();
        let layout = (layout, sides, &self.hub.tags);
        let mut text = serde_json::to_vec(&layout).map_err(|error| Error::io("describe the hub", error))?;
        for field in self.fields.iter().filter(|field| field.default.is_some()) {
            text.extend(serde_json::json!([field.name(), field.attribute.default]).to_string().bytes());
        }
        Ok(fingerprint(&text))
    }
}

impl<'a> Field<'a> {
    fn new(hub: &Hub, attribute: &'a Attribute, prefix: &str, position: usize) -> Result<Self> {
        let path = format!("{prefix}{}", attribute.name);
        let placeholders = Part::new(hub.placeholders(&path, attribute)?);
        let items = attribute.items().enumerate().map(|(at, item)| Self::new(hub, item, &format!("{path}."), at));
        let items = items.collect::<Result<_>>()?;
        let placeholder_rows = HashTable::new();
        let field = Self { attribute, path, position, items, default: None, placeholders, placeholder_rows };
        let (hash, mut rows) = (|row: &usize| field.hash(&field.placeholders, *row), HashTable::new());
        for row in 0..field.placeholders.array.len() {
            rows.insert_unique(hash(&row), row, hash);
        }
        Ok(Self { placeholder_rows: rows, ..field })
    }

    fn hash(&self, values: &Part, row: usize) -> u64 {
        if self.attribute.kind.is_text() { hash_in_upper_case(values.text(row)) } else { hash(values.bytes(row)) }
    }

    pub(super) fn has_placeholders(&self) -> bool {
        !self.placeholder_rows.is_empty()
    }

    /// Whether one of the field's values is listed under `ignore`, in any case.
    pub(super) fn is_placeholder(&self, values: &Part, row: usize) -> bool {
        let is_same = |listed: &usize| match self.attribute.kind.is_text() {
            true => equal_in_upper_case(self.placeholders.text(*listed), values.text(row)),
            false => self.placeholders.bytes(*listed) == values.bytes(row),
        };
        self.placeholder_rows.find(self.hash(values, row), is_same).is_some()
    }

    pub(super) fn name(&self) -> &'a str {
        &self.attribute.name
    }

    /// The golden value where no link holds one, in an array of one row.
    pub(super) fn fallback(&self) -> ArrayRef {
        self.default.clone().unwrap_or_else(|| arrow::array::new_null_array(&self.data_type(), 1))
    }

    pub(super) fn data_type(&self) -> DataType {
        self.attribute.stored_type()
    }
}

impl Trust {
    /// Higher is more trusted, and 0 is for a field that the source excludes.
    pub(super) fn level(&self, field: usize) -> u16 {
        self.levels[field]
    }

    /// The claim of a value that last changed at `clock`: trust decides, and then recency.
    pub(super) fn offer(&self, field: usize, clock: i64) -> Offer {
        match self.level(field) {
            0 => 0,
            level => u64::from(level) << 48 | clock as u64,
        }
    }
}

/// A reference's `default` is some source's id, and a masked one needs the key, so only the row stages can use those.
fn golden_default(model: &Model, attribute: &Attribute) -> Result<Option<ArrayRef>> {
    if attribute.imputation().is_none() || attribute.entity.is_some() || attribute.masking().is_some() {
        return Ok(None);
    }
    let default = imputation(model, attribute).map_err(Problem::invalid)?.default;
    Ok(Some(default).filter(|default| default.null_count() == 0))
}

/// What files' notes call a source.
pub(super) fn source_key(name: &str) -> u64 {
    fingerprint(name.as_bytes())
}

pub(super) fn steward_key() -> u64 {
    source_key(STEWARD)
}

/// A hash that any JSON reader of the log holds exactly.
fn fingerprint(bytes: &[u8]) -> u64 {
    hash(bytes) >> 11
}

pub(super) fn position_of(fields: &[Field], name: &str) -> Result<usize> {
    let position = fields.iter().position(|field| field.name() == name);
    position.ok_or_else(|| Problem::new(format!("the hub has no attribute `{name}`")).invalid())
}
