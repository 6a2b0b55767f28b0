//! A sub-batch's entities, laid out by column and numbered from 0 in load order.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, StringViewArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, UInt32Type};
use hashbrown::HashTable;
use rayon::prelude::*;

use super::NONE;
use super::column::{self, Column, Part};
use super::dormant::Entry;
use super::plan::{Field, Plan};
use super::values::Values;
use crate::error::Result;
use crate::exec::{Judged, Verdict};
use crate::input::MAX_RECORDS;
use crate::text;

/// Leaves room in 32 bits to number the stored links and records after the entities.
pub(super) const MAX_ROWS: usize = 1 << 28;

/// What an entity asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Upsert,
    Create,
    Delete,
    /// A filter dropped it.
    Filtered,
    /// It did not parse, is past a limit, has no id, or names no known operation.
    Unusable,
}

/// The entities of one sub-batch.
pub(super) struct Incoming<'a> {
    /// As they were sent.
    pub runs: &'a [Judged],
    /// The same after the data quality steps, if the model may change them.
    enriched: Vec<Judged>,
    /// The open entries that its first entities are. They are taken only if what they wait for arrives.
    pub dormant: Vec<Entry>,
    pub operations: Vec<Operation>,
    pub verdicts: Vec<Verdict>,
    pub identities: Identities,
    /// Null where a field is omitted or empty.
    pub values: Values,
    /// For each field, the entities that did not omit it when they were sent.
    pub present: Vec<BooleanBuffer>,
    /// About how much memory an entity takes as a link.
    pub entity_bytes: usize,
    /// For each run: its delivery, and its rows' record numbers.
    lineage: Vec<(i64, &'a [i64])>,
}

/// The entities' ids. An *identity* is the number of the first entity with an id. Those of other links that the
/// sub-batch may change come after the entities'.
pub(super) struct Identities {
    pub ids: Column,
    /// [`NONE`] for an entity with no id.
    pub of_entity: Vec<u32>,
    firsts: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
}

/// What one link and its record take beside the text of their values.
pub(super) fn working_bytes(plan: &Plan) -> usize {
    96 + 24 * plan.fields.len() + 8 * plan.rules.terms.len() + 36 * plan.rules.clauses.len()
}

impl<'a> Incoming<'a> {
    /// Unless they `are_plain`, the entities have no values until they are [revised](Self::revise).
    pub(super) fn new(plan: &Plan, runs: &'a [Judged], are_plain: bool) -> Result<Self> {
        let (identities, fields) = rayon::join(
            || join_runs(&plan.id, runs).map(Identities::new),
            || -> Result<_> {
                let present: Vec<_> = plan.fields.iter().map(|field| presence(field, runs.iter())).collect();
                if !are_plain {
                    return Ok((Values::default(), present));
                }
                let columns = plan.fields.par_iter().map(|field| join_runs(field, runs)).collect::<Result<_>>()?;
                Ok((Values::new(plan, columns).stating(&present), present))
            },
        );
        let (identities, (values, present)) = (identities?, fields?);
        let rows = identities.of_entity.len();
        let (mut operations, mut verdicts) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        for run in runs {
            let words = run.operations();
            for row in 0..run.len() {
                let word = words.filter(|words| words.is_valid(row)).map_or("", |words| words.value(row).trim());
                operations.push(Operation::of(word, run.verdict(row), identities.ids.has(verdicts.len())));
                verdicts.push(run.verdict(row));
            }
        }
        let entity_bytes = working_bytes(plan) + text_bytes(&values) / rows.max(1);
        let lineage = runs
            .iter()
            .map(|run| (run.delivery_ids().first().copied().unwrap_or_default(), run.row_numbers()))
            .collect();
        Ok(Self {
            runs,
            enriched: Vec::new(),
            dormant: Vec::new(),
            operations,
            verdicts,
            identities,
            values,
            present,
            entity_bytes,
            lineage,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.operations.len()
    }

    /// Whether it is worth taking in two. The dormant entries would be in both halves.
    pub(super) fn can_be_halved(&self, plan: &Plan) -> bool {
        self.len() - self.dormant.len() > plan.tuning.fewest_entities
    }

    /// Takes in the runs as the steps have left them, and their values.
    pub(super) fn revise(&mut self, enriched: Vec<Judged>, values: Values) {
        let verdicts = enriched.iter().flat_map(|run| (0..run.len()).map(|row| run.verdict(row)));
        self.verdicts = verdicts.collect();
        self.entity_bytes += text_bytes(&values) / self.len().max(1);
        (self.enriched, self.values) = (enriched, values);
    }

    /// Which entities might have no link when their turn comes. `linked` are the identities that start with one.
    pub(super) fn may_lack_link(&self, linked: impl Iterator<Item = u32>) -> Vec<bool> {
        let mut surely_linked = vec![false; self.len()];
        linked.for_each(|identity| surely_linked[identity as usize] = true);
        let may_lack = |(operation, identity): (&Operation, &u32)| {
            if *operation == Operation::Delete {
                surely_linked[*identity as usize] = false;
            }
            operation.contributes() && !surely_linked[*identity as usize]
        };
        self.operations.iter().zip(&self.identities.of_entity).map(may_lack).collect()
    }

    /// Whether an entity sends the whole of a field. Operations on some items leave the rest of a collection alone.
    pub(super) fn replaces(&self, plan: &Plan, entity: u32, field: usize) -> bool {
        let (run, row) = self.as_sent(entity);
        self.present[field].value(entity as usize)
            && run.edits(plan.fields[field].name()).is_none_or(|edits| edits.is_null(row))
    }

    /// Whether an entity supersedes an entry of its own id that `has` some fields.
    pub(super) fn covers(&self, plan: &Plan, entity: u32, has: impl Fn(usize) -> bool) -> bool {
        let mut sent = (0..self.present.len()).filter(|field| plan.fields[*field].attribute.derive.is_none());
        match self.operations[entity as usize] {
            Operation::Delete => true,
            other => other.contributes() && sent.all(|field| self.present[field].value(entity as usize) || !has(field)),
        }
    }

    /// The run that an entity is in after the steps, and its row there.
    pub(super) fn origin(&self, entity: u32) -> (&Judged, usize) {
        let (run, row) = self.identities.ids.numbering.locate(entity as usize);
        (self.enriched.get(run).unwrap_or(&self.runs[run]), row)
    }

    /// The run that an entity came in, and its row there.
    pub(super) fn as_sent(&self, entity: u32) -> (&'a Judged, usize) {
        let (run, row) = self.identities.ids.numbering.locate(entity as usize);
        (&self.runs[run], row)
    }

    /// The id that an entity has as a quarantine entry.
    pub(super) fn entry_id(&self, entity: u32) -> i64 {
        let (delivery, row) = self.lineage(entity);
        delivery * MAX_RECORDS + row
    }

    /// An entity's delivery, and its record number there.
    #[inline]
    pub(super) fn lineage(&self, entity: u32) -> (i64, i64) {
        let (run, row) = self.identities.ids.numbering.locate(entity as usize);
        let (delivery_id, row_numbers) = self.lineage[run];
        (delivery_id, row_numbers[row])
    }
}

impl Operation {
    fn of(word: &str, verdict: Verdict, has_id: bool) -> Self {
        match verdict {
            Verdict::Filtered => Self::Filtered,
            Verdict::Unparsed | Verdict::Oversized => Self::Unusable,
            _ if !has_id => Self::Unusable,
            _ if word.is_empty() || word.eq_ignore_ascii_case("upsert") => Self::Upsert,
            _ if word.eq_ignore_ascii_case("create") => Self::Create,
            _ if word.eq_ignore_ascii_case("delete") => Self::Delete,
            _ => Self::Unusable,
        }
    }

    /// Whether the entity brings values for its link.
    pub(super) fn contributes(self) -> bool {
        matches!(self, Self::Upsert | Self::Create)
    }
}

impl Identities {
    fn new(ids: Column) -> Self {
        let (firsts, hasher) = (HashTable::with_capacity(ids.len()), Default::default());
        let mut identities = Self { ids, of_entity: Vec::new(), firsts, hasher };
        identities.of_entity = identities.index(0);
        identities
    }

    /// Gives an identity to each of some links' ids that has none.
    pub(super) fn include(&mut self, ids: ArrayRef) {
        let first = self.ids.len();
        self.ids.push(Part::new(ids));
        self.index(first);
    }

    /// The identity of each id from the `first` on.
    fn index(&mut self, first: usize) -> Vec<u32> {
        let Self { ids, firsts, hasher, .. } = self;
        let id = |entity: &u32| ids.bytes(*entity as usize).unwrap_or_default();
        let identity = |(entity, own): (u32, Option<&[u8]>)| {
            let Some(own) = own else { return NONE };
            let entry =
                firsts.entry(hasher.hash_one(own), |first| id(first) == own, |first| hasher.hash_one(id(first)));
            *entry.or_insert(entity).get()
        };
        (0..).zip(ids.all_bytes()).skip(first).map(identity).collect()
    }

    /// Whether an identity is that of some entity.
    pub(super) fn is_sent(&self, identity: u32) -> bool {
        (identity as usize) < self.of_entity.len()
    }

    /// The rows of a column of stored ids that some entity has, each with that identity.
    pub(super) fn find_all<'b>(&'b self, stored: &'b Column) -> impl Iterator<Item = (usize, u32)> + 'b {
        stored.all_bytes().enumerate().filter_map(|(row, id)| Some((row, self.find(id?)?)))
    }

    /// The identity with the bytes of an id.
    #[inline]
    pub(super) fn find(&self, id: &[u8]) -> Option<u32> {
        self.firsts.find(self.hasher.hash_one(id), |first| self.ids.bytes(*first as usize) == Some(id)).copied()
    }
}

fn text_bytes(values: &Values) -> usize {
    values.columns.iter().flat_map(|column| &column.parts).map(|part| column::text_bytes(&part.array)).sum()
}

/// The rows of some runs that do not omit a field.
pub(super) fn presence<'a>(field: &Field, runs: impl Iterator<Item = &'a Judged>) -> BooleanBuffer {
    let mut present = BooleanBufferBuilder::new(0);
    runs.for_each(|run| present.append_buffer(&run.present(field.position)));
    present.finish()
}

fn join_runs(field: &Field, runs: &[Judged]) -> Result<Column> {
    Ok(Column::new(runs.iter().map(|run| sent_values(field, run)).collect::<Result<Vec<_>>>()?))
}

/// A field's values in one run, null where omitted or empty.
pub(super) fn sent_values(field: &Field, run: &Judged) -> Result<ArrayRef> {
    let (values, sent) = (run.value(field.position), run.present(field.position));
    match values.data_type() {
        DataType::List(_) => Ok(values.clone()),
        DataType::Dictionary(..) => {
            let (texts, nulls) = one_view_each(values)?;
            // A transform can give an empty text. A view starts with its length.
            let views = texts.views();
            let filled = &BooleanBuffer::collect_bool(views.len(), |row| views[row] as u32 != 0) & &sent;
            only(&texts, nulls.map_or(filled.clone(), |nulls| nulls.inner() & &filled))
        }
        _ => only(values, sent),
    }
}

/// A text column's views, without a copy if its dictionary has them in order, and further nulls that apply to them.
fn one_view_each(column: &ArrayRef) -> Result<(StringViewArray, Option<&NullBuffer>)> {
    let is_in_order = |text: &&text::Text| {
        let keys = text.keys().values();
        text.values().len() == keys.len() && (0..).zip(keys).fold(true, |so_far, (row, key)| so_far & (row == *key))
    };
    Ok(match column.as_dictionary_opt::<UInt32Type>().filter(is_in_order) {
        Some(text) => (text::values(text).clone(), text.nulls()),
        None => (text::views(column)?, None),
    })
}

/// The values, with null in the rows that are not `kept`.
fn only(values: &dyn Array, kept: BooleanBuffer) -> Result<ArrayRef> {
    Ok(nullif(values, &(!&kept).into())?)
}
