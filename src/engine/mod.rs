//! Running plans on this machine, within its share of threads and memory.

mod produced;
mod table;

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, collect_partitioned};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use futures::StreamExt;
use tokio::runtime::{Handle, Runtime};

pub(crate) use produced::{Produced, Runs, chained};
pub(crate) use table::LakeTable;

use crate::error::{Error, Result};
use crate::interrupt;
use crate::storage::Store;

/// Rules may nest deeply, and are walked recursively.
const STACK_BYTES: usize = 16 << 20;

/// How much of this machine a run may use.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    /// Threads that compute. The default is one for each core.
    pub threads: usize,
    /// Bytes for what grows with the data: parents, key sets, hubs and sorts. Work that needs more is done in
    /// passes. The default is half of the machine's or the container's memory.
    pub memory: usize,
}

impl Default for Resources {
    fn default() -> Self {
        let memory = sysinfo::System::new().map_or(0, |mut system| {
            system.refresh_memory();
            system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
        });
        Self {
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            memory: (memory as usize / 2).max(256 << 20),
        }
    }
}

/// Threads for plans, and threads for the parallel work around them. Only one kind is busy at a time.
#[derive(Debug)]
pub(crate) struct Engine {
    pub resources: Resources,
    runtime: Handle,
    owned: Option<Runtime>,
    pub pool: rayon::ThreadPool,
}

impl Engine {
    pub(crate) fn start(resources: Resources) -> Result<Self> {
        let resources = Resources { threads: resources.threads.max(1), ..resources };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(resources.threads)
            .thread_stack_size(STACK_BYTES)
            .enable_time()
            .build();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(resources.threads).stack_size(STACK_BYTES).build();
        let runtime = runtime.map_err(|error| Error::io("start threads", error))?;
        Ok(Self {
            resources,
            runtime: runtime.handle().clone(),
            owned: Some(runtime),
            pool: pool.map_err(|error| Error::io("start threads", error))?,
        })
    }

    /// The memory that one large structure may take. The rest is for buffers, and for what the allocator holds back.
    pub(crate) fn working_memory(&self) -> usize {
        self.resources.memory / 2
    }

    /// Runs every partition of a plan to its end. If one fails, the others are stopped before this returns.
    pub(crate) fn run(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Vec<RecordBatch>> {
        let context = Arc::new(TaskContext::default().with_session_config(plan_config()));
        let outcome = self.runtime.block_on(collect_partitioned(plan, context));
        while outcome.is_err() && self.runtime.metrics().num_alive_tasks() > 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(outcome?.into_iter().flatten().collect())
    }

    /// A session for queries in Spark SQL over the files of `store`.
    pub(crate) fn session(
        &self,
        store: &Store,
        configure: impl FnOnce(SessionConfig) -> SessionConfig,
    ) -> Result<SessionContext> {
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(self.working_memory())))
            .build_arc()?;
        runtime.register_object_store(table::store_url()?.as_ref(), store.objects().clone());
        let config = configure(SessionConfig::new().with_target_partitions(self.resources.threads));
        let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime);
        Ok(SessionContext::new_with_state(crate::rules::session(builder).build()))
    }

    pub(crate) fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Runs a query, and yields its rows as they come.
    pub(crate) fn query(
        &self,
        session: &SessionContext,
        plan: LogicalPlan,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<'_>> {
        let mut stream = Some(self.wait(DataFrame::new(session.state(), plan).execute_stream())?);
        Ok(std::iter::from_fn(move || {
            // A query may compute for long without a pause, so this thread only waits, and watches for a signal.
            let (mut rest, (sender, receiver)) = (stream.take()?, mpsc::channel());
            let task = self.runtime.spawn(async move { sender.send((rest.next().await, rest)).is_ok() });
            loop {
                match (interrupt::check(), receiver.recv_timeout(Duration::from_millis(100))) {
                    (Err(error), _) => return Some(Err(error)),
                    (_, Ok((batch, rest))) => {
                        stream = Some(rest);
                        return batch.map(|batch| Ok(batch?));
                    }
                    (_, Err(RecvTimeoutError::Timeout)) => {}
                    _ => return self.wait(task).err()?.try_into_panic().ok().map(|panic| Err(Error::bug(&*panic))),
                }
            }
        }))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if interrupt::is_requested() {
            // A query that was left may never reach a point at which it could be stopped.
            self.owned.take().into_iter().for_each(Runtime::shutdown_background);
        }
    }
}

/// Runs of records already have the size that suits them, and must not be cut again.
fn plan_config() -> SessionConfig {
    SessionConfig::new().with_batch_size(u32::MAX as usize)
}
