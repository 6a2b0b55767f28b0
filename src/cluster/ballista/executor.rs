//! An executor's process: Ballista's executor, with our codec, our functions and the stores of its own environment.

use std::fmt;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use ballista_core::JobId;
use ballista_core::execution_plans::ShuffleWriterExec;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::metrics::ExecutorMetricCollectionPolicy;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::codec::Codec;
use super::failure;
use super::protocol::{self, HEARTBEAT_SECONDS, MESSAGE_BYTES, SILENCE, Stores, root_cause};
use super::scheduler::OUTPUT_LIFETIME;
use super::slots::Slots;
use crate::cluster::{Address, Event, ExecutorSettings, OnEvent};
use crate::engine::store_at;
use crate::error::{Error, Problem, Result};
use crate::exec::{Batches, Stage, then};
use crate::task::{PROCESS_MARK, wire};

/// For each core. With less, DataFusion cannot even begin a sort.
const LEAST_QUERY_MEMORY: usize = 32 << 20;

/// An executor's id. Ballista has no other place for its memory.
pub(super) struct Identity {
    mark: String,
    pub memory: usize,
}

impl Identity {
    pub(super) fn joined(&self, host: String, cores: usize) -> Event {
        Event::Joined { executor: self.mark.clone(), host, cores }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.mark, self.memory)
    }
}

impl FromStr for Identity {
    type Err = std::num::ParseIntError;

    fn from_str(id: &str) -> Result<Self, Self::Err> {
        let (mark, memory) = id.split_once('-').unwrap_or_default();
        Ok(Self { mark: mark.into(), memory: memory.parse()? })
    }
}

/// Works until it is asked to stop. Fails if it is refused, or loses its scheduler.
pub(crate) fn run_executor(settings: ExecutorSettings, on_event: OnEvent) -> Result<()> {
    let (scheduler, is_stopped) = (&settings.scheduler, Arc::new(AtomicBool::new(false)));
    let runtime =
        protocol::runtime(settings.resources.threads.min(4)).map_err(|error| Error::io("start threads", error))?;
    runtime.block_on(await_scheduler(scheduler))?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_stopped.clone())
            .map_err(|error| Error::io("watch for signals", error))?;
    }
    let scratch = tempfile::TempDir::with_prefix_in("sluicebox-executor-", &settings.scratch);
    let scratch =
        scratch.map_err(|error| Error::io(format!("make a folder in {}", settings.scratch.display()), error))?;
    let identity = Identity { mark: format!("{:08x}", *PROCESS_MARK), memory: settings.resources.memory };
    let config = config(&settings, &identity, scratch.path().display().to_string(), on_event.clone())?;
    let (health, joined) =
        (config.health.clone(), identity.joined(config.external_host.clone().unwrap_or_default(), config.vcores));
    runtime.spawn(async move {
        while !health.is_ready() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        on_event(joined);
    });
    let ended = runtime.block_on(start_executor_process(Arc::new(config)));
    runtime.shutdown_background();
    ended.map_err(|error| Error::io(format!("join the scheduler at {scheduler}"), root_cause(&error)))?;
    if is_stopped.load(Ordering::Relaxed) {
        return Ok(());
    }
    Err(Problem::new(format!("the scheduler at {scheduler} was lost"))
        .hint("start the executor again once it is back")
        .refused())
}

/// The two may have been started together.
async fn await_scheduler(scheduler: &Address) -> Result<()> {
    let started = Instant::now();
    loop {
        match scheduler.greet().await {
            Err(Error::Refused(_)) if started.elapsed() < SILENCE => {
                tokio::time::sleep(Duration::from_millis(100)).await
            }
            outcome => return outcome.map(drop),
        }
    }
}

fn config(
    settings: &ExecutorSettings,
    identity: &Identity,
    scratch: String,
    on_event: OnEvent,
) -> Result<ExecutorProcessConfig> {
    let ExecutorSettings { scheduler, bind, resources, .. } = settings;
    let listen = |offset: u16| {
        let address = SocketAddr::new(*bind, settings.port.map_or(0, |port| port.saturating_add(offset)));
        let listener = TcpListener::bind(address).and_then(|listener| Ok((listener.local_addr()?.port(), listener)));
        listener.map_err(|error| Error::io(format!("listen on {address}"), error))
    };
    // Ballista binds them again, once these two are closed.
    let ((port, _flight), (grpc_port, _control)) = (listen(0)?, listen(1)?);
    let own = own_address(*bind, scheduler).map_err(|error| Error::io(format!("reach {scheduler}"), error))?;
    let (address, spills) = (scheduler.clone(), scratch.clone());
    Ok(ExecutorProcessConfig {
        executor_id: identity.to_string(),
        bind_host: as_host(*bind),
        external_host: Some(as_host(own)),
        port,
        grpc_port,
        scheduler_host: scheduler.host.clone(),
        scheduler_port: scheduler.port,
        vcores: resources.threads,
        work_dir: Some(scratch),
        job_data_ttl_seconds: OUTPUT_LIFETIME.as_secs(),
        job_data_clean_up_interval_seconds: 600,
        grpc_max_decoding_message_size: MESSAGE_BYTES,
        grpc_max_encoding_message_size: MESSAGE_BYTES,
        executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
        metric_collection_policy: ExecutorMetricCollectionPolicy::Off,
        memory_pool_size: Some((resources.memory / 2).max(resources.threads * LEAST_QUERY_MEMORY) as u64),
        override_execution_engine: Some(Arc::new(Engine(DefaultExecutionEngine::new()))),
        override_function_registry: Some(Arc::new((&protocol::planning_session(protocol::config())?).into())),
        override_runtime_producer: Some(Arc::new(move |_| {
            let stores = Arc::new(Stores(|url| Ok(store_at(url)?.objects().clone())));
            RuntimeEnvBuilder::new().with_temp_file_path(&spills).with_object_store_registry(stores).build_arc()
        })),
        override_config_producer: Some(Arc::new(protocol::config)),
        override_physical_codec: Some(Arc::new(Codec::running_on(Slots::new(on_event)))),
        // A scheduler need not know the name that it is reached by.
        override_create_grpc_client_endpoint: Some(Arc::new(move |_| Ok(address.endpoint()?))),
        ..ExecutorProcessConfig::default()
    })
}

/// Where the others reach this executor: where it listens, or else the address that leads to the scheduler.
fn own_address(bind: IpAddr, scheduler: &Address) -> std::io::Result<IpAddr> {
    let towards = TcpStream::connect(format!("{}:{}", scheduler.host, scheduler.port))?.local_addr()?.ip();
    if bind.is_loopback() && !towards.is_loopback() {
        return Err(std::io::Error::other(
            "it could not call back on loopback, so give `--bind` an address of this machine",
        ));
    }
    Ok(if bind.is_unspecified() { towards } else { bind })
}

fn as_host(address: IpAddr) -> String {
    if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
}

/// Ballista's engine, with an [`Outgoing`] stage under the writer that ends each task.
struct Engine(DefaultExecutionEngine);

impl ExecutionEngine for Engine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        writer: Arc<dyn ExecutionPlan>,
        folder: &str,
        config: &SessionConfig,
    ) -> datafusion::error::Result<Arc<dyn QueryStageExecutor>> {
        let outgoing = Arc::new(Outgoing { compacts: writer.is::<ShuffleWriterExec>() });
        let inputs = writer.children().into_iter().map(|input| then(input.clone(), outgoing.clone())).collect();
        self.0.create_query_stage_exec(
            job,
            stage,
            task,
            partitions,
            replace_children_if_necessary(writer, inputs)?,
            folder,
            config,
        )
    }
}

/// Readies a task's rows and errors for leaving the process.
#[derive(Debug)]
struct Outgoing {
    /// Ballista compacts text when it partitions rows by hash, and not when it passes them on as they are.
    compacts: bool,
}

impl Stage for Outgoing {
    fn name(&self) -> &'static str {
        "OutgoingExec"
    }

    fn output_schema(&self, input: &Schema) -> SchemaRef {
        Arc::new(input.clone())
    }

    fn run(self: Arc<Self>, batches: Batches, _: SchemaRef, _: SchemaRef) -> Result<Batches> {
        let ready = move |rows: Result<RecordBatch>| if self.compacts { wire::compacted(&rows?) } else { rows };
        Ok(batches.map(ready).map_err(failure::sent).boxed())
    }
}

impl fmt::Display for Outgoing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "compacts={}", self.compacts)
    }
}
