//! Joins that give the same rows when their partitions run in different processes.
//!
//! A join that collects its left side and returns that side's unmatched rows must see its whole right side in one
//! process. Ballista misses this for nested loops. For hash joins it changes sides and partitioning after the operators
//! above have come to rely on them. So the driver settles each join, and the scheduler is not shown that it is one.

use std::fmt;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements, Partitioning,
    PlanProperties, replace_children_if_necessary,
};

type Plan = Arc<dyn ExecutionPlan>;

/// The plan, with each join settled.
pub(super) fn settled(plan: Plan) -> Result<Plan> {
    let settle = |plan: Plan| {
        if !plan.is::<HashJoinExec>() && !plan.is::<NestedLoopJoinExec>() {
            return Ok(Transformed::no(plan));
        }
        let is_split = needs_one_process(&*plan) && plan.output_partitioning().partition_count() > 1;
        Ok(Transformed::yes(Arc::new(SettledJoinExec(if is_split { mended(plan)? } else { plan })) as Plan))
    };
    Ok(plan.transform_up(settle)?.data)
}

fn needs_one_process(join: &dyn ExecutionPlan) -> bool {
    use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
    let kind = match join.downcast_ref::<HashJoinExec>() {
        Some(join) => (*join.partition_mode() != PartitionMode::Partitioned).then(|| join.join_type()),
        None => join.downcast_ref::<NestedLoopJoinExec>().map(NestedLoopJoinExec::join_type),
    };
    matches!(kind, Some(Left | Full | LeftSemi | LeftAnti | LeftMark))
}

/// Partitions both sides by their keys if it can, and otherwise brings the right side together. Such joins promise
/// no order and no partitioning, so nothing above is disturbed.
fn mended(plan: Plan) -> Result<Plan> {
    let (left, right) = (plan.children()[0].clone(), plan.children()[1].clone());
    let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) else {
        return replace_children_if_necessary(plan, vec![left, Arc::new(CoalescePartitionsExec::new(right))]);
    };
    let count = plan.output_partitioning().partition_count();
    let by = |side: Plan, keys| {
        RepartitionExec::try_new(side, Partitioning::Hash(keys, count)).map(|side| Arc::new(side) as Plan)
    };
    let (left_keys, right_keys) = join.on().iter().cloned().unzip();
    let sides = vec![by(left, left_keys)?, by(right, right_keys)?];
    join.builder().with_partition_mode(PartitionMode::Partitioned).with_new_children(sides)?.build_exec()
}

/// A join under another type.
#[derive(Debug)]
pub(super) struct SettledJoinExec(pub Plan);

impl DisplayAs for SettledJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

impl ExecutionPlan for SettledJoinExec {
    fn name(&self) -> &str {
        "SettledJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.0.children()
    }

    /// Ballista gives each task the whole of a side that must be one partition.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        match needs_one_process(&*self.0) {
            true => InputDistributionRequirements::new(vec![Distribution::SinglePartition; 2]),
            false => self.0.input_distribution_requirements(),
        }
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.0.maintains_input_order()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; 2]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, sides: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(replace_children_if_necessary(self.0.clone(), sides)?)))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(Arc::new(Self(self.0.clone().reset_state()?)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }
}
