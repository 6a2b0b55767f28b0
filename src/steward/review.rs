//! What a steward does about the pairs that a resolve left for review.

use std::ops::Range;

use hashbrown::{HashMap, HashSet};
use serde::Serialize;

use super::choose::Condition;
use super::{Action, Choice, GoldenReport, Reader};
use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::hub::view::GoldenRecord;
use crate::hub::{Desk, STEWARD_RULE};
use crate::lake::Lake;
use crate::resolve::{Queue, REVIEW_ID, ReviewPair, merges_of};

/// Some of a hub's review queue.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct ReviewList {
    /// How many pairs were chosen.
    pub total: u64,
    /// The likeliest of them.
    pub pairs: Vec<ReviewView>,
}

/// A pair, with both its golden records as they are now.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct ReviewView {
    /// The pair.
    #[serde(flatten)]
    pub pair: ReviewPair,
    /// In the order of its links, and without their histories.
    pub records: [GoldenRecord; 2],
}

impl Reader<'_> {
    fn choose_pairs(&self, queue: &Queue, choice: &Choice) -> Result<Vec<ReviewPair>> {
        let (rows, open) = (queue.rows()?, HashSet::<i64>::from_iter(queue.pairs.iter().map(|pair| pair.review_id)));
        if let Some(id) = choice.ids.iter().find(|id| !open.contains(*id)) {
            let problem = Problem::new(format!("no pair with the `{REVIEW_ID}` {id} waits for review"));
            return Err(problem
                .hint(format!("`golden review list {}` shows those that do", self.model.entity))
                .invalid());
        }
        let (is_true, named) = (
            Condition::new(choice.condition.as_deref(), rows.schema_ref())?.test(&rows),
            HashSet::<&i64>::from_iter(&choice.ids),
        );
        let pairs = is_true.values().set_indices().map(|row| &queue.pairs[row]);
        Ok(pairs.filter(|pair| named.is_empty() || named.contains(&pair.review_id)).cloned().collect())
    }

    pub(crate) fn review(&self, choice: &Choice, page: Range<usize>) -> Result<ReviewList> {
        let mut pairs = self.choose_pairs(&Queue::current(self.desk())?, choice)?;
        let total = pairs.len() as u64;
        pairs.truncate(page.end);
        pairs.drain(..page.start.min(pairs.len()));
        let mut ids: Vec<i64> = pairs.iter().flat_map(|pair| <[i64; 2]>::from(pair.golden_ids())).collect();
        ids.sort_unstable();
        ids.dedup();
        let records = self.desk().read(|store| store.show(&ids))?;
        let records: HashMap<i64, GoldenRecord> =
            records.into_iter().map(|record| (record.golden_id, record)).collect();
        let view = |pair: ReviewPair| {
            let [a, b] = pair.links.each_ref().map(|link| records.get(&link.golden_id).cloned());
            Some(ReviewView { records: [a?, b?], pair })
        };
        Ok(ReviewList { total, pairs: pairs.into_iter().filter_map(view).collect() })
    }
}

impl Action {
    /// Merges each chosen pair into its older record if they are `accepted`, and otherwise keeps it apart for good.
    pub(crate) fn review(
        &self,
        lake: &mut Lake,
        engine: &Engine,
        choice: &Choice,
        accepted: bool,
    ) -> Result<GoldenReport> {
        lake.retrying(|lake| {
            let before = lake.clone();
            let hub = Reader::new(&before, engine, &self.entity)?;
            let mut queue = Queue::current(hub.desk())?;
            let pairs: Vec<_> = hub.choose_pairs(&queue, choice)?.iter().map(ReviewPair::golden_ids).collect();
            let merges = if accepted { merges_of(&pairs) } else { Vec::new() };
            let survivors: HashMap<i64, i64> = merges.iter().copied().collect();
            let survivor = |id: i64| survivors.get(&id).copied().unwrap_or(id);
            let separated = hub.desk().read(|store| store.separated_pairs())?;
            if let Some((a, b)) = separated.into_iter().find(|(a, b)| survivor(*a) == survivor(*b)) {
                let problem = Problem::new(format!(
                    "these pairs would join the golden records {a} and {b}, which a steward has separated"
                ));
                return Err(problem.hint("accept fewer at a time, or join those two with `golden merge`").refused());
            }
            let ids: indexmap::IndexSet<i64> = merges.iter().map(|(_, survivor)| *survivor).collect();
            let report = GoldenReport { entity: self.entity.clone(), ..GoldenReport::of(pairs.len(), ids) };
            if pairs.is_empty() {
                return Ok(Some(report));
            }
            let step = if accepted { "golden review accept" } else { "golden review reject" };
            let ended = lake.transact(self.signed(step), |_, record, staging| {
                let (mut changes, separated) = Desk { staging, ..hub.desk() }.change(|store| {
                    if accepted { store.merge(&merges, STEWARD_RULE) } else { store.separate(&pairs, None) }?;
                    store.separated_pairs()
                })?;
                queue
                    .pairs
                    .iter_mut()
                    .flat_map(|pair| &mut pair.links)
                    .for_each(|link| link.golden_id = survivor(link.golden_id));
                queue.drop_settled(&separated);
                changes.extend(queue.write(staging)?);
                changes.push_model(&hub.model)?;
                record.details = report.details();
                Ok(changes)
            })?;
            Ok(ended.committed()?.map(|batch| GoldenReport { batch_id: (!self.dry_run).then_some(batch.id), ..report }))
        })
    }
}
