//! What the judge, nest and write operators share: one input, the same partitions, and nothing for an optimiser to see.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use crate::error::Result;

pub(crate) type Batches = BoxStream<'static, Result<arrow::array::RecordBatch>>;

/// The work of one operator. It displays as its line in `explain`.
pub(crate) trait Stage: fmt::Debug + fmt::Display + Send + Sync + 'static {
    fn name(&self) -> &'static str;

    fn output_schema(&self, input: &Schema) -> SchemaRef;

    /// Runs one partition, whose rows have the schema `input`.
    fn run(self: Arc<Self>, batches: Batches, input: SchemaRef, output: SchemaRef) -> Result<Batches>;
}

/// Puts a stage on top of a plan.
pub(crate) fn then(input: Arc<dyn ExecutionPlan>, stage: Arc<dyn Stage>) -> Arc<dyn ExecutionPlan> {
    let properties = PlanProperties::new(
        EquivalenceProperties::new(stage.output_schema(&input.schema())),
        Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
        EmissionType::Incremental,
        Boundedness::Bounded,
    );
    Arc::new(StageExec { input, stage, properties: Arc::new(properties) })
}

#[derive(Debug)]
struct StageExec {
    input: Arc<dyn ExecutionPlan>,
    stage: Arc<dyn Stage>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.stage.name(), self.stage)
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &str {
        self.stage.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion::error::Result<TreeNodeRecursion>,
    ) -> datafusion::error::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(then(children.pop().unwrap_or_else(|| self.input.clone()), self.stage.clone()))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<SendableRecordBatchStream> {
        let input = Box::pin(self.input.execute(partition, context)?.err_into());
        let output = self.stage.clone().run(input, self.input.schema(), self.schema())?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), output.err_into())))
    }
}
