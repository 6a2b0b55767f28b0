//! Learned matching: its review queue, and its accuracy.

use std::ops::Range;

use super::Sluicebox;
use crate::error::Result;
use crate::resolve::Queue;
use crate::steward::{Action, Choice, Evaluation, GoldenReport, Reader, ReviewList, Truth};

impl Sluicebox {
    /// The likeliest `most` of some pairs in a hub's review queue. A choice has their `_review_id`s, or a condition on
    /// the columns of `review.<entity>`.
    pub(crate) fn review_pairs(&mut self, entity: &str, choice: &Choice, most: usize) -> Result<ReviewList> {
        self.review_page(entity, choice, 0..most)
    }

    /// The same for any stretch of the queue, counted from 0.
    pub(crate) fn review_page(&mut self, entity: &str, choice: &Choice, page: Range<usize>) -> Result<ReviewList> {
        self.look(entity, |hub| hub.review(choice, page))
    }

    /// How many pairs wait in a hub's review queue.
    pub(crate) fn review_count(&mut self, entity: &str) -> Result<u64> {
        self.look(entity, |hub| Ok(Queue::current(hub.desk())?.pairs.len() as u64))
    }

    /// Merges each of some pairs into its older golden record, whatever `multiple_links` says.
    pub fn accept_pairs(&mut self, action: &Action, choice: &Choice) -> Result<GoldenReport> {
        self.act(action, |lake, engine| action.review(lake, engine, choice, true))
    }

    /// Keeps each of some pairs apart, so that no resolve merges it or asks again.
    pub fn reject_pairs(&mut self, action: &Action, choice: &Choice) -> Result<GoldenReport> {
        self.act(action, |lake, engine| action.review(lake, engine, choice, false))
    }

    /// Measures a hub's golden records against a file of labels.
    pub(crate) fn evaluate(&mut self, entity: &str, truth: &Truth) -> Result<Evaluation> {
        let Self { lake, engine } = self;
        lake.refresh()?;
        engine.pool.install(|| Reader::new(lake, engine, entity)?.evaluate(engine, truth))
    }
}
