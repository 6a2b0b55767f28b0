//! Deliveries as the leaf of a plan.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileOpenFuture, FileOpener, FileScanConfig, FileScanConfigBuilder, FileSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt};

use crate::input::{Part, Pieces};

/// Told the number of records in each run that is read.
pub(crate) type OnRecords = Arc<dyn Fn(u64) + Send + Sync>;

/// A plan that reads `parts`, which have the given schema, in `partitions` partitions and in no fixed order.
pub(crate) fn scan(
    schema: SchemaRef,
    parts: Vec<Part>,
    partitions: usize,
    on_records: OnRecords,
) -> Arc<dyn ExecutionPlan> {
    // Partitions take files from one queue. The last parts are in it again, so that a partition with nothing left
    // to start helps to finish them. That is also what spreads one compressed stream over every core.
    let tail = parts.len().saturating_sub(partitions)..parts.len();
    let mut groups = vec![Vec::new(); partitions];
    let mut queue: Vec<usize> = (0..parts.len()).collect();
    queue.extend((1..partitions).flat_map(|_| tail.clone()));
    let each = queue.len().div_ceil(partitions).max(1);
    for (place, part) in queue.into_iter().enumerate() {
        let name = std::path::Path::new(parts[part].delivery.name()).file_name().unwrap_or_default().to_string_lossy();
        // The range is the part's number: unlike a file's extensions, it survives a trip to another process.
        groups[place / each]
            .push(PartitionedFile::new(name, parts[part].bytes).with_range(part as i64, part as i64 + 1));
    }
    let parts = parts.into_iter().map(|part| SharedPart { part, state: Mutex::new(State::Unopened) }).collect();
    let source = DeliverySource {
        schema: TableSchema::from(schema),
        parts,
        on_records,
        metrics: ExecutionPlanMetricsSet::new(),
    };
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file_groups(groups.into_iter().map(FileGroup::new).collect());
    DataSourceExec::from_data_source(config.build())
}

/// A part whose pieces go to whichever partitions ask for them, each exactly once.
struct SharedPart {
    part: Part,
    state: Mutex<State>,
}

enum State {
    Unopened,
    Open(Pieces),
    Done,
}

impl SharedPart {
    fn next(&self) -> Option<crate::error::Result<RecordBatch>> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let mut pieces = match std::mem::replace(&mut *state, State::Done) {
            State::Done => return None,
            State::Open(pieces) => pieces,
            State::Unopened => match self.part.pieces() {
                Ok(pieces) => pieces,
                Err(error) => return Some(Err(error)),
            },
        };
        let piece = pieces.next()?;
        *state = State::Open(pieces);
        drop(state);
        Some(piece.and_then(|read| read()))
    }
}

#[derive(Clone)]
struct DeliverySource {
    schema: TableSchema,
    parts: Arc<[SharedPart]>,
    on_records: OnRecords,
    metrics: ExecutionPlanMetricsSet,
}

impl FileOpener for DeliverySource {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let (parts, on_records) = (self.parts.clone(), self.on_records.clone());
        let part = file.range.map_or(0, |range| range.start as usize);
        let batches = futures::stream::iter(std::iter::from_fn(move || parts.get(part)?.next()));
        let batches = batches.inspect_ok(move |batch| on_records(batch.num_rows() as u64)).err_into().boxed();
        Ok(Box::pin(std::future::ready(Ok(batches))))
    }
}

impl FileSource for DeliverySource {
    fn create_file_opener(
        &self,
        _: Arc<dyn object_store::ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        Ok(Arc::new(self.clone()))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    /// The survey has already chosen where runs of records end.
    fn with_batch_size(&self, _: usize) -> Arc<dyn FileSource> {
        Arc::new(self.clone())
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "delivery"
    }

    fn fmt_extra(&self, _: datafusion::physical_plan::DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, ", parts={}", self.parts.len())
    }

    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
