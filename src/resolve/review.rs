//! The review queue: pairs of golden records that may be one thing, and wait for a steward.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{Float64Type, Int64Type};
use hashbrown::{HashMap, HashSet};
use serde::Serialize;

use super::Linked;
use crate::error::Result;
use crate::hub::Desk;
use crate::lake::{Area, BATCH_ID, Changes, FileReader, Snapshot, Staging};
use crate::storage::Store;

pub(crate) const REVIEW_ID: &str = "_review_id";

/// Two golden records that may be one thing.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct ReviewPair {
    /// Never reused.
    pub review_id: i64,
    /// That they are one thing.
    pub probability: f64,
    /// Why they were not merged.
    pub reason: ReviewReason,
    /// The link of each that brought them together, that of the older golden record first.
    pub links: [ReviewLink; 2],
    /// The resolve that last scored them.
    pub batch_id: i64,
}

/// One side of a [`ReviewPair`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct ReviewLink {
    /// Its golden record.
    pub golden_id: i64,
    /// Its source.
    pub source: String,
    /// The source's own id.
    pub id: String,
}

/// Why a pair waits for review.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum ReviewReason {
    /// Its probability is between `review_above` and `merge_above`.
    Uncertain,
    /// It is likely enough to merge, but both records have a link of a source without `multiple_links`.
    MultipleLinks,
}

impl ReviewReason {
    /// As `review.<entity>` spells it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Uncertain => "UNCERTAIN",
            Self::MultipleLinks => "MULTIPLE_LINKS",
        }
    }
}

impl ReviewPair {
    /// The older first.
    pub(crate) fn golden_ids(&self) -> (i64, i64) {
        let [a, b] = [0, 1].map(|side| self.links[side].golden_id);
        (a.min(b), a.max(b))
    }

    /// The same whichever link comes first.
    fn key(&self) -> [(&str, &str); 2] {
        let [a, b] = self.links.each_ref().map(|link| (link.source.as_str(), link.id.as_str()));
        [a.min(b), a.max(b)]
    }
}

/// One hub's queue, likeliest pair first.
pub(crate) struct Queue<'a> {
    snapshot: &'a Snapshot,
    entity: &'a str,
    pub pairs: Vec<ReviewPair>,
    last_id: i64,
}

fn counter(entity: &str) -> String {
    format!("{entity}/review_id")
}

impl<'a> Queue<'a> {
    pub(crate) fn read(store: &Store, snapshot: &'a Snapshot, entity: &'a str) -> Result<Self> {
        let mut queue =
            Self { snapshot, entity, pairs: Vec::new(), last_id: snapshot.counter(&counter(entity)) as i64 };
        let schema = queue.rows()?.schema();
        for file in snapshot.files(&Area::Review.table(entity)) {
            for rows in FileReader::open(store, file)?.read(&schema)? {
                let rows = rows?;
                let integer = |at: usize, row: usize| rows.column(at).as_primitive::<Int64Type>().value(row);
                let text = |at: usize, row: usize| rows.column(at).as_string_view().value(row);
                let link = |at, row| ReviewLink {
                    golden_id: integer(at, row),
                    source: text(at + 1, row).into(),
                    id: text(at + 2, row).into(),
                };
                queue.pairs.extend((0..rows.num_rows()).map(|row| ReviewPair {
                    review_id: integer(0, row),
                    probability: rows.column(1).as_primitive::<Float64Type>().value(row),
                    reason: if text(2, row) == ReviewReason::Uncertain.name() {
                        ReviewReason::Uncertain
                    } else {
                        ReviewReason::MultipleLinks
                    },
                    links: [link(3, row), link(6, row)],
                    batch_id: integer(9, row),
                }));
            }
        }
        Ok(queue)
    }

    /// The stored queue, less what other work has settled since it was written.
    pub(crate) fn current(desk: Desk<'a>) -> Result<Self> {
        let (store, entity) = (desk.staging.store(), &desk.model.entity);
        let mut queue = Self::read(store, desk.snapshot, entity)?;
        if let Some(hub) = desk.model.hub.as_ref().filter(|_| !queue.pairs.is_empty())
            && let Some(linked) = Linked::read(store, desk.snapshot, entity)?
        {
            queue.follow(&linked, &hub.id, &linked.golden_ids, |_| true)?;
            queue.drop_settled(&desk.read(|store| store.separated_pairs())?);
        }
        Ok(queue)
    }

    /// As `review.<entity>` has it.
    pub(crate) fn rows(&self) -> Result<RecordBatch> {
        let integers = |of: &dyn Fn(&ReviewPair) -> i64| {
            Arc::new(Int64Array::from_iter_values(self.pairs.iter().map(of))) as ArrayRef
        };
        let texts = |of: &dyn Fn(&ReviewPair) -> &str| {
            Arc::new(StringViewArray::from_iter_values(self.pairs.iter().map(of))) as ArrayRef
        };
        let mut columns = vec![
            (REVIEW_ID.to_owned(), integers(&|pair| pair.review_id)),
            (
                "probability".into(),
                Arc::new(Float64Array::from_iter_values(self.pairs.iter().map(|pair| pair.probability))),
            ),
            ("reason".into(), texts(&|pair| pair.reason.name())),
        ];
        for (side, letter) in ["a", "b"].into_iter().enumerate() {
            columns.push((format!("golden_id_{letter}"), integers(&|pair| pair.links[side].golden_id)));
            columns.push((format!("source_{letter}"), texts(&|pair| &pair.links[side].source)));
            columns.push((format!("id_{letter}"), texts(&|pair| &pair.links[side].id)));
        }
        columns.push((BATCH_ID.into(), integers(&|pair| pair.batch_id)));
        Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))?)
    }

    pub(crate) fn write(&self, staging: &Staging) -> Result<Changes> {
        let (id, rows) = (Area::Review.table(self.entity), self.rows()?);
        let mut writer = staging.writer(rows.schema());
        writer.write(rows.columns(), None)?;
        let mut changes = Changes::default();
        changes.table(id.clone(), rows.schema_ref()).add(writer.finish()?).remove(self.snapshot.files(&id));
        changes.counters.insert(counter(self.entity), self.last_id as u64);
        Ok(changes)
    }

    /// Gives each link the golden id that `golden_ids` has for its record. Drops the pairs with a link that is gone, or
    /// with one whose record is not to be `kept`.
    pub(crate) fn follow(
        &mut self,
        linked: &Linked,
        id: &str,
        golden_ids: &[i64],
        kept: impl Fn(u32) -> bool,
    ) -> Result<()> {
        let links = self.pairs.iter().flat_map(|pair| &pair.links);
        let mut records = linked.find(id, links.map(|link| (link.source.as_str(), link.id.as_str())))?.into_iter();
        self.pairs.retain_mut(|pair| {
            let found = [records.next(), records.next()].map(|record| record.flatten().filter(|record| kept(*record)));
            let [Some(a), Some(b)] = found else { return false };
            [pair.links[0].golden_id, pair.links[1].golden_id] = [a, b].map(|record| golden_ids[record as usize]);
            true
        });
        Ok(())
    }

    /// Takes in what a resolve `found`, in place of what was known of the records that it scored.
    pub(super) fn update(
        &mut self,
        linked: &Linked,
        id: &str,
        (golden_ids, is_scored): (&[i64], &[bool]),
        mut found: Vec<([u32; 2], f64, ReviewReason)>,
        batch_id: u64,
    ) -> Result<()> {
        found.sort_by(|a, b| b.1.total_cmp(&a.1));
        let ids = linked.texts(id, found.iter().flat_map(|(records, ..)| *records))?;
        let earlier: HashMap<_, _> = self.pairs.iter().map(|pair| (pair.key(), pair.review_id)).collect();
        let link = |record: u32| ReviewLink {
            golden_id: golden_ids[record as usize],
            source: linked.source_of(record).into(),
            id: ids[&record].clone(),
        };
        let mut pairs = Vec::with_capacity(found.len());
        for (records, probability, reason) in found {
            let pair =
                ReviewPair { review_id: 0, probability, reason, links: records.map(link), batch_id: batch_id as i64 };
            let review_id = earlier.get(&pair.key()).copied().unwrap_or(self.last_id + 1);
            self.last_id = self.last_id.max(review_id);
            pairs.push(ReviewPair { review_id, ..pair });
        }
        drop(earlier);
        self.follow(linked, id, golden_ids, |record| !is_scored[record as usize])?;
        pairs.append(&mut self.pairs);
        self.pairs = pairs;
        Ok(())
    }

    /// Drops the pairs that are one record by now, are `separated`, or repeat an earlier one, and puts the rest in order.
    pub(crate) fn drop_settled(&mut self, separated: &[(i64, i64)]) {
        let mut settled: HashSet<_> = separated.iter().copied().collect();
        self.pairs
            .retain(|pair| pair.links[0].golden_id != pair.links[1].golden_id && settled.insert(pair.golden_ids()));
        self.pairs.iter_mut().for_each(|pair| pair.links.sort_by_key(|link| link.golden_id));
        self.pairs.sort_by(|a, b| b.probability.total_cmp(&a.probability).then(a.review_id.cmp(&b.review_id)));
    }
}
