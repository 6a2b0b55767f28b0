//! A sub-batch's entities, laid out by column and numbered from 0 in load order.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, StringViewArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::nullif;
use arrow::datatypes::UInt32Type;
use hashbrown::HashTable;
use rayon::prelude::*;

use super::NONE;
use super::column::{self, Column};
use super::plan::{Field, Plan};
use super::values::Values;
use crate::error::Result;
use crate::exec::{Judged, Verdict};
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
    /// It did not parse, has no id, or names no known operation.
    Unusable,
}

/// The entities of one sub-batch.
pub(super) struct Incoming<'a> {
    pub runs: &'a [Judged],
    pub operations: Vec<Operation>,
    pub verdicts: Vec<Verdict>,
    pub identities: Identities,
    /// Null where a field is omitted or empty.
    pub values: Values,
    /// For each field, the entities that did not omit it.
    pub present: Vec<BooleanBuffer>,
    /// About how much memory an entity takes as a link.
    pub entity_bytes: usize,
    /// For each run: its delivery, and its rows' record numbers.
    lineage: Vec<(i64, &'a [i64])>,
}

/// The entities' ids. An *identity* is the number of the first entity with an id.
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
    pub(super) fn new(plan: &Plan, runs: &'a [Judged]) -> Result<Self> {
        let (identities, fields) = rayon::join(
            || join_runs(&plan.id, runs).map(|(ids, _)| Identities::new(ids)),
            || -> Result<_> {
                let joined = plan.fields.par_iter().map(|field| join_runs(field, runs));
                let (columns, present) = joined.collect::<Result<(Vec<_>, Vec<_>)>>()?;
                Ok((Values::new(plan, columns), present))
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
        let text_bytes: usize =
            values.columns.iter().flat_map(|column| &column.parts).map(|part| column::text_bytes(&part.array)).sum();
        let entity_bytes = working_bytes(plan) + text_bytes / rows.max(1);
        let lineage = runs
            .iter()
            .map(|run| (run.delivery_ids().first().copied().unwrap_or_default(), run.row_numbers()))
            .collect();
        Ok(Self { runs, operations, verdicts, identities, values, present, entity_bytes, lineage })
    }

    pub(super) fn len(&self) -> usize {
        self.operations.len()
    }

    /// The run that an entity came in, and its row there.
    pub(super) fn origin(&self, entity: u32) -> (&'a Judged, usize) {
        let (run, row) = self.identities.ids.numbering.locate(entity as usize);
        (&self.runs[run], row)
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
            Verdict::Unparsed => Self::Unusable,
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
        let hasher = foldhash::fast::RandomState::default();
        let mut firsts = HashTable::with_capacity(ids.len());
        let id = |entity: &u32| ids.bytes(*entity as usize).unwrap_or_default();
        let identity = |(entity, own): (u32, Option<&[u8]>)| {
            let Some(own) = own else { return NONE };
            let entry =
                firsts.entry(hasher.hash_one(own), |first| id(first) == own, |first| hasher.hash_one(id(first)));
            *entry.or_insert(entity).get()
        };
        let of_entity = (0..).zip(ids.all_bytes()).map(identity).collect();
        Self { ids, of_entity, firsts, hasher }
    }

    /// The rows of a column of stored ids that some entity has, each with that identity.
    pub(super) fn find_all<'b>(&'b self, stored: &'b Column) -> impl Iterator<Item = (usize, u32)> + 'b {
        stored.all_bytes().enumerate().filter_map(|(row, id)| {
            let id = id?;
            let first =
                self.firsts.find(self.hasher.hash_one(id), |first| self.ids.bytes(*first as usize) == Some(id))?;
            Some((row, *first))
        })
    }
}

/// One field of all the runs: its values, null where omitted or empty, and where it is not omitted.
fn join_runs(field: &Field, runs: &[Judged]) -> Result<(Column, BooleanBuffer)> {
    let (mut arrays, mut present) = (Vec::new(), BooleanBufferBuilder::new(0));
    for run in runs {
        let (values, sent) = (run.value(field.position), run.present(field.position));
        present.append_buffer(&sent);
        arrays.push(if field.attribute.kind.is_text() {
            let (texts, nulls) = one_view_each(values)?;
            // A transform can give an empty text. A view starts with its length.
            let views = texts.views();
            let filled = &BooleanBuffer::collect_bool(views.len(), |row| views[row] as u32 != 0) & &sent;
            only(&texts, nulls.map_or(filled.clone(), |nulls| nulls.inner() & &filled))?
        } else {
            only(values, sent)?
        });
    }
    Ok((Column::new(arrays), present.finish()))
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
