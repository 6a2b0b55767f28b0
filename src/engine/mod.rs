//! Running plans on this machine, within its share of threads and memory, and handing queries to a cluster.

mod contenders;
mod produced;
mod range_join;
mod table;

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, collect, collect_partitioned, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::StreamExt;
use tokio::runtime::{Handle, Runtime};

pub(crate) use produced::{Produced, Runs, chained};
pub(crate) use table::LakeTable;
#[cfg(feature = "cluster")]
pub(crate) use table::store_at;

use crate::error::{Error, Result};
use crate::interrupt;
use crate::storage::Store;
use crate::task::{Cluster, Sink};

/// Rules may nest deeply, and are walked recursively.
pub(crate) const STACK_BYTES: usize = 16 << 20;

/// A query's plan, and the cluster that is to run it if this machine is not.
type Placed = (Arc<dyn ExecutionPlan>, Option<Arc<Cluster>>);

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
        let outcome = self.runtime.block_on(collect_partitioned(plan, plan_context()));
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
        runtime.register_object_store(table::store_url(store)?.as_ref(), store.objects().clone());
        let mut config = configure(SessionConfig::new().with_target_partitions(self.resources.threads));
        store.cluster().into_iter().for_each(|cluster| config.set_extension(Arc::new(cluster.clone())));
        let builder = crate::rules::session(SessionStateBuilder::new().with_config(config).with_runtime_env(runtime));
        let memory = self.working_memory() / self.resources.threads / 4;
        let builder = match store.cluster() {
            Some(cluster) => cluster.link.adapt(builder),
            None => builder
                .with_physical_optimizer_rule(Arc::new(contenders::DropLosersEarly { memory }))
                .with_physical_optimizer_rule(Arc::new(range_join::SearchRanges)),
        };
        Ok(SessionContext::new_with_state(builder.build()))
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
        self.rows(session, self.place(session, &plan)?)
    }

    /// Runs a query, and gives its rows to a sink where they are computed. Returns what each call of it gave.
    pub(crate) fn pour<S: Sink>(
        &self,
        session: &SessionContext,
        plan: LogicalPlan,
        sink: &S,
    ) -> Result<Vec<S::Output>> {
        match self.place(session, &plan)? {
            (plan, Some(cluster)) if S::IS_WHOLE && plan.output_partitioning().partition_count() != 1 => {
                cluster.sink(sink, Arc::new(CoalescePartitionsExec::new(plan)))
            }
            (plan, Some(cluster)) => cluster.sink(sink, plan),
            here => Ok(vec![sink.take(&mut self.rows(session, here)?)?]),
        }
    }

    fn place(&self, session: &SessionContext, plan: &LogicalPlan) -> Result<Placed> {
        let state = session.state();
        let plan = self.wait(state.create_physical_plan(plan))?;
        let cluster = state.config().get_extension::<Cluster>().filter(|_| is_for_executors(&plan));
        Ok((plan, cluster))
    }

    fn rows(
        &self,
        session: &SessionContext,
        (plan, cluster): Placed,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<'_>> {
        let mut stream = Some(match cluster {
            Some(cluster) => cluster.link.query(plan)?,
            None => self.wait(async { execute_stream(plan, session.task_ctx()) })?,
        });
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
        // A query that was left may never reach a point at which it could be stopped, and an asynchronous caller may not wait.
        if interrupt::is_requested() || Handle::try_current().is_ok() {
            self.owned.take().into_iter().for_each(Runtime::shutdown_background);
        }
    }
}

/// Runs a plan to its end, as a task does.
pub(crate) fn run_on_this_thread(plan: Arc<dyn ExecutionPlan>) -> Result<Vec<RecordBatch>> {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    Ok(runtime.map_err(|error| Error::io("start a task", error))?.block_on(collect(plan, plan_context()))?)
}

/// Runs of records already have the size that suits them, and must not be cut again.
fn plan_context() -> Arc<TaskContext> {
    Arc::new(TaskContext::default().with_session_config(SessionConfig::new().with_batch_size(u32::MAX as usize)))
}

/// Whether a plan reads the lake's files, and has no operator that works only within one process.
fn is_for_executors(plan: &Arc<dyn ExecutionPlan>) -> bool {
    let has = |test: fn(&dyn ExecutionPlan) -> bool| plan.exists(|part| Ok(test(&**part))).unwrap_or(false);
    has(|part| part.downcast_ref::<DataSourceExec>().is_some_and(|leaf| leaf.data_source().is::<FileScanConfig>()))
        && !has(|part| ["StreamingTableExec", "RecursiveQueryExec", "AnalyzeExec"].contains(&part.name()))
}
