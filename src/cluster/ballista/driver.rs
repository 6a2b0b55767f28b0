//! The driver's side: submitting a plan, waiting for it, and fetching what it gave.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use ballista_core::client::BallistaClient;
use ballista_core::error::BallistaError;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::{CleanJobDataParams, ExecuteQueryParams, KeyValuePair, PartitionLocation};
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;

use super::codec::Codec;
use super::operator::{self, Order};
use super::protocol::{self, Client, MESSAGE_BYTES, capacity_in, root_cause};
use super::{failure, joins};
use crate::cluster::Address;
use crate::cluster::catalogue::parcels;
use crate::error::{Error, Problem, Result};
use crate::interrupt;
use crate::task::{Capacity, Cluster, Feed, Link};

/// How long a cluster that has just been started may take to get its first executor.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often work is submitted whose executors die between finishing it and handing its outputs over.
const ATTEMPTS: usize = 3;
const FETCHES_IN_FLIGHT: usize = 32;

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| protocol::runtime(1));

fn runtime() -> Result<&'static Runtime> {
    RUNTIME.as_ref().map_err(|error| Error::io("start threads", error.to_string()))
}

/// Blocks this thread until a call is done, or the process is asked to stop.
fn wait<T: Send + 'static>(call: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    let task = runtime()?.spawn(async move { sender.send(call.await).is_ok() });
    loop {
        match receiver.recv_timeout(Duration::from_millis(100)) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) => interrupt::check().inspect_err(|_| task.abort())?,
            Err(RecvTimeoutError::Disconnected) => return Err(Error::bug(&"a call to the cluster broke off")),
        }
    }
}

/// Fails unless a scheduler of this version answers, and has an executor.
pub(crate) fn connect(address: &Address) -> Result<Cluster> {
    let (address, started) = (address.clone(), Instant::now());
    wait(async move {
        loop {
            let (client, capacity) = address.greet().await?;
            if capacity.cores > 0 {
                return Ok(Cluster { link: Arc::new(Driver { address, client, capacity: Arc::new(capacity.into()) }) });
            }
            if started.elapsed() > PATIENCE {
                return Err(no_executor(&address));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
}

fn no_executor(address: &Address) -> Error {
    let hint = format!("start one with `sluicebox cluster executor --scheduler {address}`");
    Problem::new(format!("the scheduler at {address} has no executor")).hint(hint).refused()
}

#[derive(Clone, Debug)]
struct Driver {
    address: Address,
    client: Client,
    /// As of the last job, since executors come and go.
    capacity: Arc<Mutex<Capacity>>,
}

/// A job that has succeeded. Its output is on the executors' disks.
struct Finished {
    id: String,
    partitions: Vec<PartitionLocation>,
}

impl Driver {
    /// Runs a serialised plan. The scheduler cancels it if this call is dropped.
    async fn submit(&mut self, plan: Vec<u8>) -> Result<Finished> {
        let partitions = Some(self.capacity().cores.to_string());
        let mut request = tonic::Request::new(ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(plan)),
            settings: vec![KeyValuePair { key: "datafusion.execution.target_partitions".into(), value: partitions }],
            session_id: uuid::Uuid::new_v4().to_string(),
            ..ExecuteQueryParams::default()
        });
        ballista_core::version::insert_version_header(request.metadata_mut());
        let answer = self.client.execute_query_push(request).await.map_err(|status| self.address.lost(&status))?;
        let capacity = capacity_in(answer.metadata()).filter(|capacity| capacity.cores > 0);
        *self.capacity.lock().unwrap_or_else(PoisonError::into_inner) =
            capacity.ok_or_else(|| no_executor(&self.address))?;
        let mut news = answer.into_inner();
        while let Some(item) = news.message().await.map_err(|status| self.address.lost(&status))? {
            match item.status.map(|job| (job.job_id, job.status)) {
                Some((id, Some(Status::Successful(job)))) => {
                    return Ok(Finished { id, partitions: job.partition_location });
                }
                Some((_, Some(Status::Failed(job)))) => return Err(failure::received(&job.error)),
                _ => {}
            }
        }
        Err(self.address.lost(&tonic::Status::unavailable("it hung up")))
    }

    /// Has the executors remove a job's output. If they are not told, they remove it by its age.
    async fn release(&mut self, job: String) {
        let _ = self.client.clean_job_data(CleanJobDataParams { job_id: job, ..CleanJobDataParams::default() }).await;
    }

    /// All of a plan's output, from one run of it.
    async fn collect(mut self, plan: Vec<u8>) -> Result<Vec<RecordBatch>> {
        let mut attempts = 1..;
        loop {
            let Finished { id, partitions } = self.submit(plan.clone()).await?;
            let fetches = stream::iter(partitions).map(|partition| fetch(partition).try_collect::<Vec<_>>());
            let fetched = fetches.buffered(FETCHES_IN_FLIGHT).try_concat().await;
            self.release(id).await;
            if fetched.is_ok() || attempts.next() == Some(ATTEMPTS) {
                return fetched;
            }
        }
    }
}

/// The rows of one partition, from the executor that made them.
fn fetch(partition: PartitionLocation) -> impl Stream<Item = Result<RecordBatch>> + Send {
    let (layout, executor) = (partition.layout(), partition.executor_meta.unwrap_or_default());
    let action = format!("fetch a result from the executor at {}:{}", executor.host, executor.port);
    let open = async move {
        let endpoint = BallistaConfigGrpcEndpoint::new(Arc::new(|endpoint| Ok(protocol::watchful(endpoint)?)));
        let (port, most) = (executor.port as u16, MESSAGE_BYTES as usize);
        let mut client =
            BallistaClient::try_new(&executor.host, port, most, false, Some(endpoint.into()), 1, 0, 0, 0).await?;
        let id = partition.partition_id.unwrap_or_default().into();
        let rows = client.fetch_partition(&executor.id, &id, partition.file_id, layout, false).await?;
        Ok::<_, BallistaError>(rows.err_into::<BallistaError>())
    };
    stream::once(open).try_flatten().map_err(move |error| Error::io(&action, root_cause(&error)))
}

fn serialised(plan: Arc<dyn ExecutionPlan>) -> Result<Vec<u8>> {
    Ok(physical_plan_to_bytes_with_extension_codec(joins::settled(plan)?, &Codec::default())?.into())
}

impl Link for Driver {
    fn capacity(&self) -> Capacity {
        *self.capacity.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self, kind: &str, description: Vec<u8>, feed: Feed) -> Result<Vec<Vec<u8>>> {
        let shares = if let Feed::Shares(shares) = &feed { Some(shares.len() as u64) } else { None };
        let order = Order { id: uuid::Uuid::new_v4().as_u128(), kind: kind.into(), description };
        let rows = wait(self.clone().collect(serialised(operator::plan(order, feed)?)?))?;
        let mut outputs = parcels::read(&mut rows.into_iter().map(Ok), |bytes| Ok(bytes.to_vec()))?;
        outputs.sort_by_key(|(number, _)| *number);
        if shares.is_some_and(|count| !outputs.iter().map(|(number, _)| *number).eq(0..count)) {
            return Err(Error::bug(&"the cluster did not give one output for each task"));
        }
        Ok(outputs.into_iter().map(|(_, output)| output).collect())
    }

    fn adapt(&self, mut session: SessionStateBuilder) -> SessionStateBuilder {
        let options = session.config().get_or_insert_default().options_mut();
        options.execution.target_partitions = self.capacity().cores;
        // Each of these shares state between operators that may end up in different processes.
        options.optimizer.enable_round_robin_repartition = false;
        options.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
        options.optimizer.enable_dynamic_filter_pushdown = false;
        options.optimizer.enable_join_dynamic_filter_pushdown = false;
        options.optimizer.enable_topk_dynamic_filter_pushdown = false;
        options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        session.with_optimizer_rules(ballista_core::optimizer::ballista_default_optimizer_rules())
    }

    fn query(&self, plan: Arc<dyn ExecutionPlan>) -> Result<SendableRecordBatchStream> {
        let mut output = RecordBatchReceiverStreamBuilder::new(plan.schema(), 2);
        let (mut driver, plan, sender) = (self.clone(), serialised(plan)?, output.tx());
        let pass_on = async move {
            let Finished { id, partitions } = driver.submit(plan).await?;
            let mut rows = stream::iter(partitions).flat_map(fetch).boxed();
            while let Some(rows) = rows.try_next().await?
                && sender.send(Ok(rows)).await.is_ok()
            {}
            driver.release(id).await;
            Ok(())
        };
        output.spawn_on(pass_on, runtime()?.handle());
        Ok(output.build())
    }
}
