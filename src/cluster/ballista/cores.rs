//! Which of the executors' cores are free.
//!
//! Ballista takes a core back when its task reports, but not if the task's stage has meanwhile been rolled back. Losing
//! one executor during a shuffle would so cost the others their cores for good. Here a core is taken back once no job
//! has a task running on it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::error::Result;
use ballista_core::serde::protobuf::ExecutorHeartbeat;
use ballista_core::serde::scheduler::{ExecutorData, ExecutorMetadata};
use ballista_scheduler::cluster::{BoundTask, ClusterState, ClusterStateEventStream, ExecutorSlot};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::state::task_manager::JobInfoCache;
use tokio::sync::Mutex;

pub(super) struct Cores {
    state: Arc<dyn ClusterState>,
    /// For each executor, the cores that `state` counts as busy. A task takes one.
    lent: Mutex<HashMap<String, u32>>,
}

impl Cores {
    pub(super) fn of(state: Arc<dyn ClusterState>) -> Arc<Self> {
        Arc::new(Self { state, lent: Mutex::default() })
    }
}

#[tonic::async_trait]
impl ClusterState for Cores {
    async fn bind_schedulable_tasks(
        &self,
        distribution: TaskDistributionPolicy,
        jobs: Arc<HashMap<JobId, JobInfoCache>>,
        executors: Option<HashSet<String>>,
    ) -> Result<Vec<BoundTask>> {
        let (mut lent, mut busy) = (self.lent.lock().await, HashMap::<String, u32>::new());
        for job in jobs.values() {
            for task in job.execution_graph.read().await.running_tasks() {
                *busy.entry(task.executor_id).or_default() += 1;
            }
        }
        let mut freed = Vec::new();
        for (executor, cores) in lent.iter_mut() {
            let idle = cores.saturating_sub(busy.get(executor).copied().unwrap_or(0));
            *cores -= idle;
            freed.push((executor.clone(), idle));
        }
        self.state.unbind_tasks(freed).await?;
        let bound = self.state.bind_schedulable_tasks(distribution, jobs, executors).await?;
        bound.iter().for_each(|(executor, _)| *lent.entry(executor.clone()).or_default() += 1);
        Ok(bound)
    }

    async fn unbind_tasks(&self, _: Vec<ExecutorSlot>) -> Result<()> {
        Ok(())
    }

    async fn remove_executor(&self, executor: &str) -> Result<()> {
        let mut lent = self.lent.lock().await;
        lent.remove(executor);
        self.state.remove_executor(executor).await
    }

    async fn register_executor(&self, metadata: ExecutorMetadata, cores: ExecutorData) -> Result<()> {
        self.state.register_executor(metadata, cores).await
    }

    async fn save_executor_metadata(&self, metadata: ExecutorMetadata) -> Result<()> {
        self.state.save_executor_metadata(metadata).await
    }

    async fn get_executor_metadata(&self, executor: &str) -> Result<ExecutorMetadata> {
        self.state.get_executor_metadata(executor).await
    }

    async fn registered_executor_metadata(&self) -> Vec<ExecutorMetadata> {
        self.state.registered_executor_metadata().await
    }

    async fn save_executor_heartbeat(&self, heartbeat: ExecutorHeartbeat) -> Result<()> {
        self.state.save_executor_heartbeat(heartbeat).await
    }

    fn executor_heartbeats(&self) -> HashMap<String, ExecutorHeartbeat> {
        self.state.executor_heartbeats()
    }

    fn get_executor_heartbeat(&self, executor: &str) -> Option<ExecutorHeartbeat> {
        self.state.get_executor_heartbeat(executor)
    }

    async fn cluster_state_events(&self) -> Result<ClusterStateEventStream> {
        self.state.cluster_state_events().await
    }
}
