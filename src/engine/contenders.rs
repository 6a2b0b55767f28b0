//! The first few rows of each group, as in `QUALIFY row_number() OVER (..) = 1`, without sorting all the others.
//!
//! On its way to the window's sort, a row is dropped if enough better rows of its group have passed before it. The
//! rows that win, and their ranks, are the same.

use std::fmt;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;

use crate::exec::keys::Keys;

const RANKINGS: [&str; 3] = ["row_number", "rank", "dense_rank"];
const MOST_PLACES: usize = 100;
/// What a group takes in the hash table, when that has just grown.
const GROUP_BYTES: usize = 64;

/// Puts a [`ContendersExec`] under the sort of each ranking that is cut off.
#[derive(Debug)]
pub(super) struct DropLosersEarly {
    /// The bytes that each partition of a plan may take.
    pub memory: usize,
}

impl PhysicalOptimizerRule for DropLosersEarly {
    fn name(&self) -> &str {
        "DropLosersEarly"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let narrowed = plan.transform_up(|plan| {
            let conditions = plan.downcast_ref::<FilterExec>().map(|filter| split_conjunction(filter.predicate()));
            let mut cuts = conditions.into_iter().flatten().filter_map(cut_off);
            let Some((sort, contest)) = cuts.find_map(|(rank, places)| self.contest(plan.children()[0], rank, places))
            else {
                return Ok(Transformed::no(plan.clone()));
            };
            let rows = Arc::new(ContendersExec { input: sort.children()[0].clone(), contest });
            plan.clone()
                .transform_down(|part| match Arc::ptr_eq(&part, &sort) {
                    true => Ok(Transformed::new(
                        replace_children_if_necessary(part, vec![rows.clone()])?,
                        true,
                        TreeNodeRecursion::Stop,
                    )),
                    false => Ok(Transformed::no(part)),
                })
                .map(|narrowed| Transformed::yes(narrowed.data))
        });
        Ok(narrowed?.data)
    }
}

/// The column that a condition holds under a small number, and the greatest value that passes.
fn cut_off(condition: &Arc<dyn PhysicalExpr>) -> Option<(usize, usize)> {
    let comparison = condition.downcast_ref::<BinaryExpr>()?;
    let column = comparison.left().downcast_ref::<Column>()?.index();
    let ScalarValue::UInt64(Some(bound)) = comparison.right().downcast_ref::<Literal>()?.value() else { return None };
    let places = match comparison.op() {
        Operator::Eq | Operator::LtEq => *bound,
        Operator::Lt => bound.checked_sub(1)?,
        _ => return None,
    };
    (1..=MOST_PLACES as u64).contains(&places).then_some((column, places as usize))
}

impl DropLosersEarly {
    /// The sort under a window, if a plan's `column` is that window's one function, and is a ranking.
    fn contest(
        &self,
        plan: &Arc<dyn ExecutionPlan>,
        column: usize,
        places: usize,
    ) -> Option<(Arc<dyn ExecutionPlan>, Contest)> {
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let column = projection.expr()[column].expr.downcast_ref::<Column>()?.index();
            return self.contest(projection.input(), column, places);
        }
        if let Some(repartition) = plan.downcast_ref::<RepartitionExec>() {
            return self.contest(repartition.input(), column, places);
        }
        let window = plan.downcast_ref::<BoundedWindowAggExec>()?;
        let ([ranking], sort) = (window.window_expr(), window.input()) else { return None };
        let sort = sort.downcast_ref::<SortPreservingMergeExec>().map_or(sort, SortPreservingMergeExec::input);
        let function = ranking.as_any().downcast_ref::<StandardWindowExpr>()?.get_standard_func_expr();
        let name = function.as_any().downcast_ref::<WindowUDFExpr>()?.fun().name();
        let (groups, order, schema) = (ranking.partition_by().to_vec(), ranking.order_by().to_vec(), sort.schema());
        // Not every nested type can be written as bytes that sort.
        let is_plain = |key: &Arc<dyn PhysicalExpr>| {
            !is_volatile(key) && key.data_type(&schema).is_ok_and(|kind| !kind.is_nested())
        };
        let is_sound = RANKINGS.contains(&name)
            && column == schema.fields().len()
            && sort.downcast_ref::<SortExec>()?.fetch().is_none()
            && !order.is_empty()
            && groups.iter().chain(order.iter().map(|key| &key.expr)).all(is_plain);
        let most_groups = self.memory / (GROUP_BYTES + 2 * places * size_of::<Standing>());
        is_sound.then(|| (sort.clone(), Contest { groups, order, places, most_groups }))
    }
}

/// The start of a row's sort key, in bytes that compare as the key does. Where two differ, so do their rows' ranks.
type Standing = u128;

#[derive(Clone, Debug)]
struct Contest {
    groups: Vec<Arc<dyn PhysicalExpr>>,
    order: Vec<PhysicalSortExpr>,
    places: usize,
    /// The rows of any further group all pass.
    most_groups: usize,
}

#[derive(Default)]
struct Leaders {
    /// Where each group's standings begin.
    groups: foldhash::HashMap<u128, usize>,
    /// For each group, its best different standings so far, in order.
    standings: Vec<Standing>,
}

impl Contest {
    fn sift(&self, batch: &RecordBatch, leaders: &mut Leaders) -> Result<RecordBatch> {
        let values = |key: &Arc<dyn PhysicalExpr>| key.evaluate(batch)?.into_array(batch.num_rows());
        let groups = self.groups.iter().map(values).collect::<Result<Vec<_>>>()?;
        let groups = (!groups.is_empty()).then(|| Keys::with_nulls(&groups)).transpose()?;
        let keys = self.order.iter().map(|key| values(&key.expr)).collect::<Result<Vec<_>>>()?;
        let fields = keys
            .iter()
            .zip(&self.order)
            .map(|(values, key)| SortField::new_with_options(values.data_type().clone(), key.options));
        let keys = RowConverter::new(fields.collect())?.convert_columns(&keys)?;
        // One lookup does not wait for the last, so their cache misses overlap.
        let groups =
            Vec::from_iter((0..batch.num_rows()).map(|row| groups.as_ref().map_or(0, |keys| keys.digest(row))));
        let starts = Vec::from_iter(groups.into_iter().map(|group| leaders.start(group, self)));
        let passes = keys.iter().zip(starts).map(|(key, start)| {
            let Some(best) = start.map(|start| &mut leaders.standings[start..start + self.places]) else { return true };
            let (mut bytes, key) = ([0; size_of::<Standing>()], key.data());
            bytes.iter_mut().zip(key).for_each(|(byte, own)| *byte = *own);
            let standing = Standing::from_be_bytes(bytes);
            let place = best.partition_point(|other| *other < standing);
            if best.get(place).is_some_and(|other| *other != standing) {
                best[place..].rotate_right(1);
                best[place] = standing;
            }
            place < self.places
        });
        Ok(filter_record_batch(batch, &BooleanArray::from(passes.collect::<Vec<_>>()))?)
    }
}

impl Leaders {
    fn start(&mut self, group: u128, contest: &Contest) -> Option<usize> {
        let (known, start) = (self.groups.get(&group).copied(), self.standings.len());
        if known.is_some() || self.groups.len() >= contest.most_groups {
            return known;
        }
        self.groups.insert(group, start);
        self.standings.resize(start + contest.places, Standing::MAX);
        Some(start)
    }
}

#[derive(Debug)]
struct ContendersExec {
    input: Arc<dyn ExecutionPlan>,
    contest: Contest,
}

impl DisplayAs for ContendersExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: places={}", self.name(), self.contest.places)
    }
}

impl ExecutionPlan for ContendersExec {
    fn name(&self) -> &str {
        "ContendersExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), contest: self.contest.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (contest, mut leaders) = (self.contest.clone(), Leaders::default());
        let sifted = self.input.execute(partition, context)?.map(move |batch| contest.sift(&batch?, &mut leaders));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), sifted)))
    }
}
