//! A sub-batch's entities, laid out by column and numbered from 0 in load order.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, StringViewBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, nullif};
use hashbrown::HashTable;
use rayon::prelude::*;

use super::NONE;
use super::plan::{Field, Plan};
use super::values::{Column, Values};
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
    /// The number of each run's first entity.
    pub starts: Vec<u32>,
    pub operations: Vec<Operation>,
    pub verdicts: Vec<Verdict>,
    pub identities: Identities,
    /// Null where a field is omitted or empty.
    pub values: Values,
    /// For each field, the entities that did not omit it.
    pub present: Vec<BooleanBuffer>,
    pub delivery_ids: Vec<i64>,
    pub row_numbers: Vec<i64>,
    /// About how much memory an entity takes.
    pub entity_bytes: usize,
}

/// The entities' ids. An *identity* is the number of the first entity with an id.
pub(super) struct Identities {
    pub ids: Column,
    /// [`NONE`] for an entity with no id.
    pub of_entity: Vec<u32>,
    firsts: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
}

/// About how much memory a run takes, with all that is built for its entities.
pub(super) fn footprint(plan: &Plan, run: &Judged) -> usize {
    run.memory_size() + run.len() * working_bytes(plan)
}

/// What one link and its record take beside the text of their values.
pub(super) fn working_bytes(plan: &Plan) -> usize {
    96 + 24 * plan.fields.len() + 8 * plan.rules.terms.len() + 36 * plan.rules.clauses.len()
}

impl<'a> Incoming<'a> {
    pub(super) fn new(plan: &Plan, runs: &'a [Judged]) -> Result<Self> {
        let (identities, fields) = rayon::join(
            || join_runs(&plan.id, runs).map(|(ids, _)| Identities::new(Column::new(ids))),
            || -> Result<_> {
                let joined = plan.fields.par_iter().map(|field| join_runs(field, runs));
                let (arrays, present) = joined.collect::<Result<(Vec<_>, Vec<_>)>>()?;
                Ok((Values::new(plan, arrays), present))
            },
        );
        let (identities, (values, present)) = (identities?, fields?);
        let rows = identities.of_entity.len();
        let (mut operations, mut verdicts) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        let mut starts = Vec::new();
        for run in runs {
            starts.push(operations.len() as u32);
            let words = run.operations();
            for row in 0..run.len() {
                let word = words.filter(|words| words.is_valid(row)).map_or("", |words| words.value(row).trim());
                operations.push(Operation::of(word, run.verdict(row), identities.ids.has(verdicts.len())));
                verdicts.push(run.verdict(row));
            }
        }
        let lineage = |column: fn(&Judged) -> &[i64]| runs.iter().map(column).collect::<Vec<_>>().concat();
        let (delivery_ids, row_numbers) = (lineage(Judged::delivery_ids), lineage(Judged::row_numbers));
        let entity_bytes = runs.iter().map(|run| footprint(plan, run)).sum::<usize>() / rows.max(1);
        Ok(Self {
            runs,
            starts,
            operations,
            verdicts,
            identities,
            values,
            present,
            delivery_ids,
            row_numbers,
            entity_bytes,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.operations.len()
    }

    /// The run that an entity came in, and its row there.
    pub(super) fn origin(&self, entity: u32) -> (&'a Judged, usize) {
        let run = self.starts.partition_point(|start| *start <= entity) - 1;
        (&self.runs[run], (entity - self.starts[run]) as usize)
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
        let identity = |entity: u32| {
            let Some(own) = ids.bytes(entity as usize) else { return NONE };
            let entry =
                firsts.entry(hasher.hash_one(own), |first| id(first) == own, |first| hasher.hash_one(id(first)));
            *entry.or_insert(entity).get()
        };
        let of_entity = (0..ids.len() as u32).map(identity).collect();
        Self { ids, of_entity, firsts, hasher }
    }

    /// The rows of a column of stored ids that some entity has, each with that identity.
    pub(super) fn find_all<'b>(&'b self, stored: &'b Column) -> impl Iterator<Item = (usize, u32)> + 'b {
        (0..stored.len()).filter_map(|row| {
            let id = stored.bytes(row)?;
            let first =
                self.firsts.find(self.hasher.hash_one(id), |first| self.ids.bytes(*first as usize) == Some(id))?;
            Some((row, *first))
        })
    }
}

/// One field of all the runs: its values, null where omitted or empty, and where it is not omitted.
fn join_runs(field: &Field, runs: &[Judged]) -> Result<(ArrayRef, BooleanBuffer)> {
    let rows = runs.iter().map(Judged::len).sum();
    let mut present = BooleanBufferBuilder::new(rows);
    runs.iter().for_each(|run| present.append_buffer(&run.present(field.position)));
    let present = present.finish();
    let (values, held): (ArrayRef, _) = if field.attribute.kind.is_text() {
        let (mut texts, mut filled) = (StringViewBuilder::with_capacity(rows), BooleanBufferBuilder::new(rows));
        for run in runs {
            let part = text::views(run.value(field.position))?;
            // A transform can give an empty text. A view starts with its length.
            let views = part.views();
            filled.append_buffer(&BooleanBuffer::collect_bool(views.len(), |row| views[row] as u32 != 0));
            texts.append_array(&part);
        }
        (Arc::new(texts.finish()), &filled.finish() & &present)
    } else {
        let parts: Vec<_> = runs.iter().map(|run| run.value(field.position).as_ref()).collect();
        (concat(&parts)?, present.clone())
    };
    Ok((nullif(&values, &BooleanArray::new(!&held, None))?, present))
}
