//! What the three kinds of process agree on: their version, their settings, and how they reach a scheduler.

use std::sync::Arc;
use std::time::Duration;

use ballista_core::config::BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::CreateUpdateSessionParams;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use object_store::ObjectStore;
use tokio::runtime::Runtime;
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use url::Url;

use crate::cluster::Address;
use crate::engine::STACK_BYTES;
use crate::error::{Error, Problem, Result};
use crate::task::Capacity;

/// Every call to a scheduler starts its user agent with this. Plans and descriptions have no other version.
pub(super) const VERSION: &str = concat!("sluicebox/", env!("CARGO_PKG_VERSION"));
/// A scheduler's answers carry the cluster's [`Capacity`] under this name.
pub(super) const CAPACITY: &str = "sluicebox-capacity";
pub(super) const MESSAGE_BYTES: u32 = 1 << 30;
pub(super) const HEARTBEAT_SECONDS: u64 = 3;
/// A process that has not been heard for this long is taken for dead.
pub(super) const SILENCE: Duration = Duration::from_secs(5 * HEARTBEAT_SECONDS);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) type Client = SchedulerGrpcClient<Channel>;

/// Threads for connections, and for decoding plans.
pub(super) fn runtime(threads: usize) -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
}

/// An endpoint that says who calls, and notices when the other side is gone.
pub(super) fn watchful(endpoint: Endpoint) -> Result<Endpoint, tonic::transport::Error> {
    let endpoint = endpoint.user_agent(VERSION)?.tcp_nodelay(true).connect_timeout(CONNECT_TIMEOUT);
    Ok(endpoint.http2_keep_alive_interval(Duration::from_secs(HEARTBEAT_SECONDS)).keep_alive_timeout(SILENCE))
}

impl Address {
    pub(super) fn endpoint(&self) -> Result<Endpoint, tonic::transport::Error> {
        watchful(Endpoint::from_shared(format!("http://{}:{}", self.host, self.port))?)
    }

    /// Connects, and asks what the cluster has. A scheduler that refuses gives [`Error::Invalid`].
    pub(super) async fn greet(&self) -> Result<(Client, Capacity)> {
        let unreachable = |cause: &str| {
            let problem = Problem::new(format!("cannot reach the scheduler at {self}: {cause}"));
            problem.hint("start it with `sluicebox cluster scheduler`, or check the address").refused()
        };
        let greet = async {
            let channel =
                async { self.endpoint()?.connect().await }.await.map_err(|error| unreachable(&root_cause(&error)))?;
            let most = MESSAGE_BYTES as usize;
            let mut client = Client::new(channel).max_encoding_message_size(most).max_decoding_message_size(most);
            let answer = client.create_update_session(CreateUpdateSessionParams::default()).await.map_err(
                |status| match status.code() {
                    Code::FailedPrecondition => self.lost(&status),
                    _ => unreachable("what listens there is not one"),
                },
            )?;
            Ok((client, capacity_in(answer.metadata()).ok_or_else(|| unreachable("it is not Sluicebox's"))?))
        };
        tokio::time::timeout(CONNECT_TIMEOUT, greet).await.unwrap_or_else(|_| Err(unreachable("it does not answer")))
    }

    /// The error for a call that failed.
    pub(super) fn lost(&self, status: &Status) -> Error {
        match status.code() {
            Code::FailedPrecondition => {
                Problem::new(format!("the scheduler at {self} refuses: {}", status.message())).invalid()
            }
            Code::InvalidArgument | Code::OutOfRange | Code::ResourceExhausted => {
                Problem::new(format!("the scheduler at {self} cannot take the work: {}", status.message())).refused()
            }
            _ => Problem::new(format!("the scheduler at {self} was lost: {}", root_cause(status)))
                .hint("run again once it is back")
                .refused(),
        }
    }
}

pub(super) fn capacity_in(metadata: &MetadataMap) -> Option<Capacity> {
    serde_json::from_slice(metadata.get(CAPACITY)?.as_bytes()).ok()
}

pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    root.downcast_ref::<Status>().map_or_else(|| root.to_string(), |status| status.message().into())
}

/// Ballista's settings, with a task for each partition: a core that is free then never waits for its neighbours.
pub(super) fn config() -> SessionConfig {
    SessionConfig::new_with_ballista()
        .with_ballista_grpc_client_max_message_size(MESSAGE_BYTES as usize)
        .set_usize(BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK, 1)
}

/// A session that knows every function of a query, and in which no lake can be opened.
pub(super) fn planning_session(config: SessionConfig) -> datafusion::error::Result<SessionState> {
    let stores = Stores(|_| Ok(Arc::new(object_store::memory::InMemory::new())));
    let runtime = RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(stores)).build_arc()?;
    Ok(crate::rules::session(SessionStateBuilder::new().with_config(config).with_runtime_env(runtime)).build())
}

/// Finds the store that a plan names.
#[derive(Debug)]
pub(super) struct Stores(pub fn(&Url) -> Result<Arc<dyn ObjectStore>>);

impl ObjectStoreRegistry for Stores {
    fn register_store(&self, _: &Url, _: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        None
    }

    fn get_store(&self, url: &Url) -> datafusion::error::Result<Arc<dyn ObjectStore>> {
        Ok(self.0(url)?)
    }
}
