//! Where an executor's tasks run: each on a thread of its own, as `local[1]` would run it.

use std::collections::HashMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::{mpsc, oneshot};

use super::operator::Order;
use crate::cluster::catalogue::{self, Parcel, Step, Worker};
use crate::cluster::{Event, OnEvent};
use crate::engine::STACK_BYTES;
use crate::error::{Error, Problem, Result};

/// How long a worker outlives a task, so that the next need not compile the model and collect the parents again.
const LINGER: Duration = Duration::from_millis(500);

/// Made by the first task that needs it.
type SharedWorker = Mutex<Option<Worker>>;

pub(super) struct Slots {
    /// Pools of one thread. A task that waits for another can then never be asked to help it, and deadlock.
    idle: Mutex<Vec<ThreadPool>>,
    workers: Mutex<HashMap<u128, Weak<SharedWorker>>>,
    on_event: OnEvent,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn given_up() -> Error {
    Problem::new("the task was given up").refused()
}

impl Slots {
    pub(super) fn new(on_event: OnEvent) -> Self {
        Self { idle: Mutex::default(), workers: Mutex::default(), on_event }
    }

    /// Runs one task.
    pub(super) async fn run(
        &self,
        order: Arc<Order>,
        step: Step,
        mut input: SendableRecordBatchStream,
    ) -> Result<Vec<Parcel>> {
        let start = || ThreadPoolBuilder::new().num_threads(1).stack_size(STACK_BYTES).build();
        let pool = locked(&self.idle).pop().map_or_else(start, Ok).map_err(|error| Error::io("start a task", error))?;
        let ((feed, fed), (reply, replied)) = (mpsc::channel(2), oneshot::channel());
        let (shared, on_event) = (self.worker(order.id), self.on_event.clone());
        let lingering = shared.clone();
        pool.spawn(move || {
            let started = Instant::now();
            let outcome = catch_unwind(AssertUnwindSafe(|| work(&order, &shared, step, fed)));
            let outcome = outcome.unwrap_or_else(|panic| Err(Error::bug(&*panic)));
            let error = outcome.as_ref().err().map(Error::to_string);
            let work = format!("{}{}", order.name(), if matches!(step, Step::Scatter(_)) { "/scatter" } else { "" });
            on_event(Event::Task { work, took: started.elapsed(), error });
            let _ = reply.send(outcome);
        });
        loop {
            let rows = input.try_next().await?;
            let is_last = rows.is_none();
            if feed.send(rows).await.is_err() || is_last {
                break;
            }
        }
        let outcome = replied.await.map_err(|_| given_up())?;
        locked(&self.idle).push(pool);
        tokio::spawn(async move {
            tokio::time::sleep(LINGER).await;
            drop(lingering);
        });
        outcome
    }

    fn worker(&self, id: u128) -> Arc<SharedWorker> {
        let mut workers = locked(&self.workers);
        workers.retain(|_, worker| worker.strong_count() > 0);
        let worker = workers.get(&id).and_then(Weak::upgrade).unwrap_or_default();
        workers.insert(id, Arc::downgrade(&worker));
        worker
    }
}

/// Input that stops without its `None` has failed, and must not pass for complete.
fn work(
    order: &Order,
    shared: &SharedWorker,
    step: Step,
    mut fed: mpsc::Receiver<Option<RecordBatch>>,
) -> Result<Vec<Parcel>> {
    let worker = match &mut *locked(shared) {
        Some(worker) => worker.clone(),
        none => none.insert(catalogue::worker(&order.kind, &order.description)?).clone(),
    };
    worker(step, &mut std::iter::from_fn(|| fed.blocking_recv().ok_or_else(given_up).transpose()).fuse())
}

impl fmt::Debug for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Slots")
    }
}
