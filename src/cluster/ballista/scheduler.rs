//! The scheduler's process: Ballista's scheduler, behind a gate.
//!
//! The gate turns other versions away, tells drivers what the cluster has, and cancels a job whose driver is gone.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::serde::protobuf::scheduler_grpc_server::{SchedulerGrpc, SchedulerGrpcServer};
use ballista_core::serde::protobuf::{self as message, ExecuteQueryParams, GetJobStatusResult};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use super::codec::Codec;
use super::cores::Cores;
use super::executor::Identity;
use super::protocol::{self, CAPACITY, HEARTBEAT_SECONDS, MESSAGE_BYTES, SILENCE, VERSION};
use crate::cluster::{Event, OnEvent};
use crate::error::{Error, Result};
use crate::task::Capacity;

type Scheduler = SchedulerServer<LogicalPlanNode, PhysicalPlanNode>;

/// How long the output of a job stays on the executors if its driver never says that it is done with it.
pub(super) const OUTPUT_LIFETIME: Duration = Duration::from_secs(6 * 3600);
/// Enough for a job to be planned, after which it can be cancelled.
const PLANNING: Duration = Duration::from_millis(200);

/// Serves until the process is ended. Port 0 picks a free one.
pub(crate) fn run_scheduler(address: SocketAddr, on_event: OnEvent) -> Result<()> {
    let serve = async {
        let incoming = TcpIncoming::bind(address)?.with_nodelay(Some(true));
        let address = incoming.local_addr()?;
        let config = config(address);
        let cluster = BallistaCluster::new_from_config(&config).await?;
        let cluster = BallistaCluster::new(Cores::of(cluster.cluster_state()), cluster.job_state());
        let scheduler = create_scheduler(cluster, config.into()).await?;
        let (gate, most) = (Gate { scheduler, on_event: on_event.clone() }, MESSAGE_BYTES as usize);
        let service = SchedulerGrpcServer::new(gate).max_encoding_message_size(most).max_decoding_message_size(most);
        on_event(Event::Listening(address));
        Server::builder()
            .http2_keepalive_interval(Some(Duration::from_secs(HEARTBEAT_SECONDS)))
            .http2_keepalive_timeout(Some(SILENCE))
            .add_service(InterceptedService::new(service, move |request| admit(request, &on_event)))
            .serve_with_incoming(incoming)
            .await?;
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(())
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = protocol::runtime(threads).map_err(|error| Error::io("start threads", error))?;
    runtime.block_on(serve).map_err(|error| Error::io(format!("serve on {address}"), error))
}

fn config(address: SocketAddr) -> SchedulerConfig {
    SchedulerConfig {
        bind_port: address.port(),
        task_distribution: TaskDistributionPolicy::RoundRobin,
        finished_job_data_clean_up_interval_seconds: OUTPUT_LIFETIME.as_secs(),
        finished_job_state_clean_up_interval_seconds: 60,
        grpc_client_max_message_size: MESSAGE_BYTES,
        executor_timeout_seconds: SILENCE.as_secs(),
        expire_dead_executor_interval_seconds: 1,
        no_executors_grace_period_seconds: SILENCE.as_secs(),
        override_config_producer: Some(Arc::new(protocol::config)),
        override_session_builder: Some(Arc::new(protocol::planning_session)),
        override_physical_codec: Some(Arc::new(Codec::default())),
        ..SchedulerConfig::default()
    }
}

/// Lets only this version call.
fn admit(request: Request<()>, on_event: &OnEvent) -> Result<Request<()>, Status> {
    let agent = request.metadata().get("user-agent").and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    let caller = agent.split(' ').next().unwrap_or_default();
    if caller == VERSION {
        return Ok(request);
    }
    on_event(Event::Refused(caller.into()));
    Err(Status::failed_precondition(format!("it is {VERSION} and this is {caller}, but a cluster runs one version")))
}

struct Gate {
    scheduler: Scheduler,
    on_event: OnEvent,
}

impl Gate {
    async fn with_capacity<T>(&self, mut response: Response<T>) -> Response<T> {
        let executors = self.scheduler.state.executor_manager.get_executors_state().await.unwrap_or_default();
        let each = executors.iter().filter_map(|(executor, ..)| {
            Some((executor.specification.vcores.max(1) as usize, executor.id.parse::<Identity>().ok()?.memory))
        });
        let capacity = Capacity {
            cores: each.clone().map(|(cores, _)| cores).sum(),
            memory: each.clone().map(|(_, memory)| memory).min().unwrap_or(0),
            memory_per_core: each.map(|(cores, memory)| memory / cores).min().unwrap_or(0),
        };
        if let Some(text) = serde_json::to_string(&capacity).ok().and_then(|text| text.parse().ok()) {
            response.metadata_mut().insert(CAPACITY, text);
        }
        response
    }
}

/// Lives as long as a driver waits for a job. Each job has a session of its own.
struct Waiting {
    scheduler: Scheduler,
    session: String,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let (scheduler, session) = (self.scheduler.clone(), std::mem::take(&mut self.session));
        tokio::spawn(async move {
            tokio::time::sleep(PLANNING).await;
            for (id, job) in scheduler.state.task_manager.get_running_job_cache().iter() {
                if job.execution_graph.read().await.session_id() == session {
                    let _ = scheduler.cancel_job(id.clone()).await;
                }
            }
        });
    }
}

macro_rules! serve {
    (passing on $($call:ident($given:ident) -> $answer:ident),* $(,)?) => {
        #[tonic::async_trait]
        impl SchedulerGrpc for Gate {
            type ExecuteQueryPushStream = BoxStream<'static, Result<GetJobStatusResult, Status>>;

            async fn execute_query_push(
                &self,
                request: Request<ExecuteQueryParams>,
            ) -> Result<Response<Self::ExecuteQueryPushStream>, Status> {
                let session = request.get_ref().session_id.clone();
                let waiting = Waiting { scheduler: self.scheduler.clone(), session };
                let answer = self.scheduler.execute_query_push(request).await?;
                Ok(self.with_capacity(answer.map(|news| news.inspect(move |_| _ = &waiting).boxed())).await)
            }

            /// A greeting. Sessions hold nothing between jobs.
            async fn create_update_session(
                &self,
                _: Request<message::CreateUpdateSessionParams>,
            ) -> Result<Response<message::CreateUpdateSessionResult>, Status> {
                Ok(self.with_capacity(Response::new(Default::default())).await)
            }

            async fn register_executor(
                &self,
                request: Request<message::RegisterExecutorParams>,
            ) -> Result<Response<message::RegisterExecutorResult>, Status> {
                let id = request.get_ref().metadata.as_ref().map(|executor| executor.id.clone()).unwrap_or_default();
                let answer = self.scheduler.register_executor(request).await?;
                let executor = self.scheduler.state.executor_manager.get_executor_metadata(&id).await;
                if let (Ok(identity), Ok(executor)) = (id.parse::<Identity>(), executor) {
                    (self.on_event)(identity.joined(executor.host, executor.specification.vcores as usize));
                }
                Ok(answer)
            }

            /// Ballista drops a finished task's output if its metrics are not as many as those of the stage's other
            /// tasks, as happens under a union. Nothing here reads them.
            async fn update_task_status(
                &self,
                mut request: Request<message::UpdateTaskStatusParams>,
            ) -> Result<Response<message::UpdateTaskStatusResult>, Status> {
                request.get_mut().task_status.iter_mut().for_each(|task| task.metrics.clear());
                SchedulerGrpc::update_task_status(&self.scheduler, request).await
            }

            $(async fn $call(&self, request: Request<message::$given>) -> Result<Response<message::$answer>, Status> {
                SchedulerGrpc::$call(&self.scheduler, request).await
            })*
        }
    };
}

serve!(passing on
    poll_work(PollWorkParams) -> PollWorkResult,
    heart_beat_from_executor(HeartBeatParams) -> HeartBeatResult,
    remove_session(RemoveSessionParams) -> RemoveSessionResult,
    execute_query(ExecuteQueryParams) -> ExecuteQueryResult,
    get_job_status(GetJobStatusParams) -> GetJobStatusResult,
    get_job_metrics(GetJobMetricsParams) -> GetJobMetricsResult,
    executor_stopped(ExecutorStoppedParams) -> ExecutorStoppedResult,
    cancel_job(CancelJobParams) -> CancelJobResult,
    clean_job_data(CleanJobDataParams) -> CleanJobDataResult,
);
