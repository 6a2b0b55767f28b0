//! Cutting a batch into sub-batches that fit memory.

use std::collections::VecDeque;
use std::iter::Fuse;

use super::incoming::{MAX_ROWS, working_bytes};
use super::plan::Plan;
use crate::error::Result;
use crate::exec::Judged;

/// The entities that have not been taken yet.
pub(super) struct Intake<I> {
    /// Runs that were read and put back. They come before the unread ones.
    waiting: VecDeque<Judged>,
    unread: Fuse<I>,
    most_rows: usize,
}

impl<I: Iterator<Item = Result<Judged>>> Intake<I> {
    pub(super) fn new(runs: I) -> Self {
        Self { waiting: VecDeque::new(), unread: runs.fuse(), most_rows: MAX_ROWS }
    }

    /// Whether there is any entity left.
    pub(super) fn has_more(&mut self) -> Result<bool> {
        while self.waiting.iter().all(|run| run.len() == 0) {
            let Some(run) = self.unread.next().transpose()? else { return Ok(false) };
            self.waiting.push_back(run);
        }
        Ok(true)
    }

    /// As many runs as fit what is not `taken` of the budget for entities, with at least one entity among them.
    pub(super) fn next_sub_batch(&mut self, plan: &Plan, taken: usize) -> Result<Option<Vec<Judged>>> {
        let (mut runs, mut rows, mut bytes) = (Vec::new(), 0, taken);
        while (rows == 0 || rows < self.most_rows && bytes < plan.budget.entities)
            && let Some(mut run) = self.waiting.pop_front().map(Ok).or_else(|| self.unread.next()).transpose()?
        {
            let room = self.most_rows - rows;
            if run.len() > room {
                self.waiting.push_front(run.slice(room..run.len()));
                run = run.slice(0..room);
            }
            rows += run.len();
            bytes += run.memory_size() + run.len() * working_bytes(plan);
            runs.push(run);
        }
        Ok((rows > 0).then_some(runs))
    }

    /// Takes back a sub-batch that was too large, to offer it again in halves.
    pub(super) fn put_back(&mut self, runs: Vec<Judged>) {
        self.most_rows = runs.iter().map(Judged::len).sum::<usize>().div_ceil(2);
        runs.into_iter().rev().for_each(|run| self.waiting.push_front(run));
    }

    /// Undoes one halving.
    pub(super) fn allow_more(&mut self) {
        self.most_rows = (self.most_rows * 2).min(MAX_ROWS);
    }
}
