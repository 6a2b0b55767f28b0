//! The one operator that runs every kind of [`task`](crate::task) on an executor, and the plans around it.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use datafusion::common::hash_utils::create_hashes;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::{REPARTITION_RANDOM_STATE, RepartitionExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use serde::{Deserialize, Serialize};

use super::slots::Slots;
use crate::cluster::catalogue::{Step, parcels};
use crate::task::Feed;

/// Some work, as a plan holds it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Order {
    /// The same for all its tasks.
    pub id: u128,
    pub kind: String,
    pub description: Vec<u8>,
}

impl Order {
    /// Its kind without the path.
    pub(super) fn name(&self) -> &str {
        self.kind.rsplit("::").next().unwrap_or_default()
    }
}

/// The plan for some work. Shares are the partitions of a table in memory, which is a leaf that Ballista can slice.
pub(super) fn plan(order: Order, feed: Feed) -> Result<Arc<dyn ExecutionPlan>> {
    let order = Arc::new(order);
    let table = |shares: Vec<Vec<u8>>| -> Result<Arc<dyn ExecutionPlan>> {
        let partitions = (0..).zip(shares).map(|share| Ok(vec![parcels::as_rows(vec![share])?]));
        Ok(MemorySourceConfig::try_new_exec(&partitions.collect::<Result<Vec<_>>>()?, parcels::schema(), None)?)
    };
    let input = match feed {
        Feed::Shares(shares) => table(shares)?,
        Feed::Rows(plan) => plan,
        Feed::Scattered(shares, slices) => {
            let pieces = WorkExec::over(table(shares)?, order.clone(), Step::Scatter(slices), None);
            let by_slice = Partitioning::Hash(vec![col(parcels::NUMBER, &parcels::schema())?], slices as usize);
            Arc::new(RepartitionExec::try_new(pieces, by_slice)?)
        }
    };
    Ok(WorkExec::over(input, order, Step::Finish, None))
}

/// For each of `count` partitions, a number that a shuffle sends there. Slices would otherwise share partitions.
fn routes(count: u32) -> Result<Vec<u64>> {
    let (mut routes, mut tried, count) = (vec![None; count as usize], 0, u64::from(count));
    while routes.contains(&None) {
        let (numbers, mut hashes) = (tried..tried + count, vec![0; count as usize]);
        let column: ArrayRef = Arc::new(UInt64Array::from_iter_values(numbers.clone()));
        create_hashes(&[column], REPARTITION_RANDOM_STATE.random_state(), &mut hashes)?;
        numbers.zip(hashes).for_each(|(number, hash)| _ = routes[(hash % count) as usize].get_or_insert(number));
        tried += count;
    }
    Ok(routes.into_iter().flatten().collect())
}

/// Gives each partition of its input to a task, and yields the task's parcels.
#[derive(Debug)]
pub(super) struct WorkExec {
    input: Arc<dyn ExecutionPlan>,
    pub order: Arc<Order>,
    pub step: Step,
    /// Only an executor has any.
    slots: Option<Arc<Slots>>,
    properties: Arc<PlanProperties>,
}

impl WorkExec {
    pub(super) fn over(
        input: Arc<dyn ExecutionPlan>,
        order: Arc<Order>,
        step: Step,
        slots: Option<Arc<Slots>>,
    ) -> Arc<dyn ExecutionPlan> {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(parcels::schema()),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Arc::new(Self { input, order, step, slots, properties: Arc::new(properties) })
    }
}

impl DisplayAs for WorkExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "WorkExec: {}, {:?}", self.order.name(), self.step)
    }
}

impl ExecutionPlan for WorkExec {
    fn name(&self) -> &str {
        "WorkExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    /// The driver has chosen the shares.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::over(
            children.pop().unwrap_or_else(|| self.input.clone()),
            self.order.clone(),
            self.step,
            self.slots.clone(),
        ))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let slots = self.slots.clone().ok_or_else(|| internal_datafusion_err!("only an executor runs tasks"))?;
        let (input, order, step) = (self.input.execute(partition, context)?, self.order.clone(), self.step);
        let output = async move {
            let mut output = slots.run(order, step, input).await?;
            if let Step::Scatter(slices) = step {
                let routes = routes(slices)?;
                output.iter_mut().for_each(|(slice, _)| *slice = routes[*slice as usize]);
            }
            Ok(parcels::as_rows(output)?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(output))))
    }
}
