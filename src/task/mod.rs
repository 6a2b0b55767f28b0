//! Work that can be done here or on a cluster's executors.
//!
//! A piece of work is a serialisable description with a method that does one *share* of it. On one machine the method
//! is called once, with everything, and nothing is serialised. On a [`Cluster`] each share is a task, and the same
//! method runs on an executor. A task may run more than once, so it writes only new files, and returns their names.
//!
//! Every implementation of these traits is listed in `cluster/catalogue.rs`.

pub(crate) mod wire;

use std::any::type_name;
use std::fmt::Debug;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::physical_plan::ExecutionPlan;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Result;

/// A task reads about this much at most, so that little is lost with an executor.
pub(crate) const TASK_BYTES: u64 = 512 << 20;
/// Less than this is not worth a task of its own.
const LEAST_TASK_BYTES: u64 = 1 << 20;

/// Ends the name of each file that this process writes.
pub(crate) static PROCESS_MARK: LazyLock<u32> = LazyLock::new(|| uuid::Uuid::new_v4().as_u64_pair().1 as u32);

/// What can be sent to another process.
pub(crate) trait Portable: Serialize + DeserializeOwned + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Send + 'static> Portable for T {}

/// Work whose shares have nothing to do with one another.
pub(crate) trait Job: Portable + Sync {
    type Share: Portable;
    type Output: Portable;

    fn run(&self, share: Self::Share) -> Result<Self::Output>;
}

/// Work that needs all the rows of a key together. Ballista carries the pieces between the executors.
pub(crate) trait Shuffle: Portable + Sync {
    type Share: Portable;
    /// It is packed as [`wire::Packed`] is.
    type Piece: Portable;
    type Output: Portable;

    /// Cuts a share into pieces, each with the number of its slice, which is below `slices`.
    fn scatter(&self, share: Self::Share, slices: u32) -> Result<Vec<(u32, Self::Piece)>>;

    /// Takes all the pieces of one slice, in any order.
    fn gather(&self, pieces: Vec<Self::Piece>) -> Result<Self::Output>;
}

/// Work that takes a query's rows where they are computed.
pub(crate) trait Sink: Portable + Sync {
    /// Whether one call must see every row, in order. Otherwise there is a call for each partition.
    const IS_WHOLE: bool;
    type Output: Portable;

    fn take(&self, rows: &mut dyn Iterator<Item = Result<RecordBatch>>) -> Result<Self::Output>;
}

/// What a cluster's executors have.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Capacity {
    /// Of them all. Each runs one task at a time.
    pub cores: usize,
    /// The least that any executor may use.
    pub memory: usize,
    pub memory_per_core: usize,
}

/// What the tasks of some work are given.
#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
pub(crate) enum Feed {
    Shares(Vec<Vec<u8>>),
    /// Shares to scatter, and into how many slices.
    Scattered(Vec<Vec<u8>>, u32),
    Rows(Arc<dyn ExecutionPlan>),
}

/// A connection to a scheduler.
pub(crate) trait Link: Debug + Send + Sync {
    /// As the scheduler last gave it. It has at least one core.
    fn capacity(&self) -> Capacity;

    /// Does the work that `kind` and `description` stand for. Returns one output for each task, however often it ran.
    fn work(&self, kind: &str, description: Vec<u8>, feed: Feed) -> Result<Vec<Vec<u8>>>;

    /// Makes a session plan only what can be cut into stages.
    fn adapt(&self, session: SessionStateBuilder) -> SessionStateBuilder;

    /// Runs a query's plan. Dropping the stream cancels it.
    fn query(&self, plan: Arc<dyn ExecutionPlan>) -> Result<SendableRecordBatchStream>;
}

/// The executors that a driver hands its work to.
#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    pub link: Arc<dyn Link>,
}

impl Cluster {
    pub(crate) fn capacity(&self) -> Capacity {
        self.link.capacity()
    }

    /// The memory that one task's large structure may take.
    pub(crate) fn task_memory(&self) -> usize {
        self.capacity().memory_per_core / 2
    }

    /// Cuts items, in order, into shares of about the same weight and of about `most` at most.
    pub(crate) fn shares<T>(&self, items: Vec<T>, weight: impl Fn(&T) -> u64, most: u64) -> Vec<Vec<T>> {
        cut(items, weight, self.capacity().cores as u64, most)
    }

    /// How many slices to gather `bytes` in, so that each fits a task.
    pub(crate) fn slices(&self, bytes: u64) -> u32 {
        share_count(bytes, self.capacity().cores as u64, self.task_memory() as u64).min(1 << 16) as u32
    }

    /// The output of each share, in order.
    pub(crate) fn run<J: Job>(&self, job: &J, shares: Vec<J::Share>) -> Result<Vec<J::Output>> {
        if shares.is_empty() {
            return Ok(Vec::new());
        }
        self.work(job, Feed::Shares(shares.iter().map(wire::encode).collect::<Result<_>>()?))
    }

    /// The output of each slice that has a piece.
    pub(crate) fn shuffle<S: Shuffle>(&self, work: &S, shares: Vec<S::Share>, slices: u32) -> Result<Vec<S::Output>> {
        if shares.is_empty() {
            return Ok(Vec::new());
        }
        self.work(work, Feed::Scattered(shares.iter().map(wire::encode).collect::<Result<_>>()?, slices))
    }

    /// The output for each partition of a plan.
    pub(crate) fn sink<S: Sink>(&self, sink: &S, plan: Arc<dyn ExecutionPlan>) -> Result<Vec<S::Output>> {
        self.work(sink, Feed::Rows(plan))
    }

    fn work<W: Portable, O: Portable>(&self, work: &W, feed: Feed) -> Result<Vec<O>> {
        let outputs = self.link.work(type_name::<W>(), wire::encode(work)?, feed)?;
        outputs.into_iter().map(|output| wire::decode(&output)).collect()
    }
}

/// A share for each core if there is enough, and then as many more for each as it takes to stay within `most`.
fn share_count(total: u64, cores: u64, most: u64) -> u64 {
    match total.div_ceil(most.max(1)) {
        needed if needed > cores => needed.next_multiple_of(cores),
        needed => (total / LEAST_TASK_BYTES).clamp(needed, cores).max(1),
    }
}

fn cut<T>(items: Vec<T>, weight: impl Fn(&T) -> u64, cores: u64, most: u64) -> Vec<Vec<T>> {
    let total: u64 = items.iter().map(&weight).sum();
    let (count, mut before) = (share_count(total, cores, most), 0);
    let (mut shares, mut current) = (Vec::<Vec<T>>::new(), None);
    for item in items {
        // An item belongs to the share that its middle falls in.
        let share = Some(u128::from(before + weight(&item) / 2) * u128::from(count) / u128::from(total + 1));
        before += weight(&item);
        match shares.last_mut().filter(|_| share == current) {
            Some(last) => last.push(item),
            None => shares.push(vec![item]),
        }
        current = share;
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_even_bounded_and_keep_their_order() {
        let sizes = |items: usize, each: u64, cores| -> Vec<usize> {
            let shares = cut((0..items).collect(), |_| each, cores, TASK_BYTES);
            assert_eq!(shares.concat(), Vec::from_iter(0..items));
            shares.iter().map(Vec::len).collect()
        };
        assert_eq!(sizes(0, 1, 4), [0; 0]);
        assert_eq!(sizes(9, 0, 4), [9]);
        assert_eq!(sizes(9, 1000, 4), [9]);
        assert_eq!(sizes(3, 1 << 30, 64), [1, 1, 1]);
        assert_eq!(sizes(36, 16 << 20, 2), [18, 18]);
        assert_eq!(sizes(80, 16 << 20, 2), [20, 20, 20, 20]);
    }
}
