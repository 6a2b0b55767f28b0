//! Rows that plain blocking code makes, as a partition that plans can read.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::TryStreamExt;

use crate::error::Result;

/// Runs of rows, made as they are asked for.
pub(crate) type Runs = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// The runs of each of some items in turn. An item that cannot be opened gives its error.
pub(crate) fn chained<T, I: Iterator<Item = Result<RecordBatch>> + Send + 'static>(
    items: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
    open: impl Fn(T) -> Result<I> + Send + 'static,
) -> Runs {
    let runs = move |item| {
        open(item).map_or_else(|error| Box::new(std::iter::once(Err(error))) as Runs, |runs| Box::new(runs))
    };
    Box::new(items.into_iter().flat_map(runs))
}

/// One partition, which starts afresh each time that it is run.
pub(crate) struct Produced {
    schema: SchemaRef,
    produce: Box<dyn Fn() -> Runs + Send + Sync>,
}

impl Produced {
    pub(crate) fn partition(
        schema: &SchemaRef,
        produce: impl Fn() -> Runs + Send + Sync + 'static,
    ) -> Arc<dyn PartitionStream> {
        Arc::new(Self { schema: schema.clone(), produce: Box::new(produce) })
    }

    pub(crate) fn plan(
        schema: &SchemaRef,
        partitions: Vec<Arc<dyn PartitionStream>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(StreamingTableExec::try_new(schema.clone(), partitions, None, [], false, None)?))
    }
}

impl PartitionStream for Produced {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter((self.produce)()).err_into()))
    }
}

impl fmt::Debug for Produced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Produced")
    }
}
