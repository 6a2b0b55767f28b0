//! Joins such as `ON price BETWEEN low AND high`, by searching sorted values and not by trying every pair of rows.
//!
//! The search only proposes pairs. The join's whole condition still decides.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinSide, JoinType};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use crate::rules::normalized;

const PAIRS_AT_ONCE: usize = 8192;

type Term = Arc<dyn PhysicalExpr>;
/// A row of the left side, which is held, and one of a run of the right.
type Pair = (u32, u32);

/// Puts a [`RangeJoinExec`] in the place of each nested loop that has a value between two bounds.
#[derive(Debug)]
pub(super) struct SearchRanges;

impl PhysicalOptimizerRule for SearchRanges {
    fn name(&self) -> &str {
        "SearchRanges"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let searched = plan.transform_up(|plan| match plan.downcast_ref().and_then(Join::of) {
            Some(join) => {
                Ok(Transformed::yes(Arc::new(RangeJoinExec { plan, join: join.into(), held: Arc::default() }) as _))
            }
            None => Ok(Transformed::no(plan)),
        });
        Ok(searched?.data)
    }
}

#[derive(Debug)]
struct Join {
    filter: JoinFilter,
    /// The value, and its lower and upper bound.
    terms: [Term; 3],
    /// The side that has the value. The other has the bounds.
    values_side: JoinSide,
    /// Whether a side's rows that meet none are kept.
    keeps_left: bool,
    keeps_right: bool,
    projection: Option<Vec<usize>>,
    schema: SchemaRef,
}

impl Join {
    fn of(join: &NestedLoopJoinExec) -> Option<Self> {
        let filter = join.filter().filter(|filter| !is_volatile(filter.expression()))?;
        let side = |term: &Term| {
            let sides =
                Vec::from_iter(collect_columns(term).iter().map(|column| filter.column_indices()[column.index()].side));
            sides.first().copied().filter(|first| sides.iter().all(|side| side == first))
        };
        // Each comparison of the two sides, as its lesser and its greater term.
        let ordered = split_conjunction(filter.expression()).into_iter().filter_map(|condition| {
            let comparison = condition.downcast_ref::<BinaryExpr>()?;
            let (left, right) = (comparison.left(), comparison.right());
            let kind = left.data_type(filter.schema()).ok().filter(|kind| !kind.is_nested())?;
            match comparison.op() {
                _ if side(left)? == side(right)? || right.data_type(filter.schema()).ok()? != kind => None,
                Operator::Lt | Operator::LtEq => Some((left, right)),
                Operator::Gt | Operator::GtEq => Some((right, left)),
                _ => None,
            }
        });
        let ordered: Vec<_> = ordered.collect();
        // The optimiser computes each mention of an expression as a column of its own.
        let origin = |term: &Term| {
            let column = &filter.column_indices()[term.downcast_ref::<Column>()?.index()];
            let input = if column.side == JoinSide::Left { join.left() } else { join.right() };
            Some((column.side, computed(input, column.index)?))
        };
        let is_same =
            |one: &Term, other: &Term| one == other || origin(one).is_some_and(|own| Some(own) == origin(other));
        let between = |(low, value): &(&Term, &Term)| {
            Some([*value, *low, ordered.iter().find(|(own, _)| is_same(own, value))?.1].map(Arc::clone))
        };
        let terms = ordered.iter().find_map(between)?;
        let (keeps_left, keeps_right) = match join.join_type() {
            JoinType::Inner => (false, false),
            JoinType::Left => (true, false),
            JoinType::Right => (false, true),
            JoinType::Full => (true, true),
            _ => return None,
        };
        Some(Self {
            filter: filter.clone(),
            values_side: side(&terms[0])?,
            terms,
            keeps_left,
            keeps_right,
            projection: join.projection().as_ref().map(|columns| columns.to_vec()),
            schema: join.schema(),
        })
    }

    /// A part of the condition over some rows. `column` gives a side's columns, of which it may read no other.
    fn evaluate(
        &self,
        term: &Term,
        rows: usize,
        column: impl Fn(JoinSide, usize) -> Option<Result<ArrayRef>>,
    ) -> Result<ArrayRef> {
        let fields = self.filter.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let columns = self.filter.column_indices().iter().zip(schema.fields());
        let columns = columns.map(|(at, field)| {
            column(at.side, at.index).unwrap_or_else(|| Ok(new_null_array(field.data_type(), rows)))
        });
        term.evaluate(&RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)?.into_array(rows)
    }

    /// One side's rows, with its terms in bytes that compare as they do.
    fn side(&self, side: JoinSide, batch: RecordBatch, converter: &RowConverter) -> Result<Side> {
        let own =
            |term| self.evaluate(term, batch.num_rows(), |of, at| (of == side).then(|| Ok(batch.column(at).clone())));
        let terms = if side == self.values_side { &self.terms[..1] } else { &self.terms[1..] };
        let values = terms.iter().map(own).collect::<Result<Vec<_>>>()?;
        let nulls: Vec<_> = values.iter().filter_map(Array::logical_nulls).collect();
        let mut rows = Vec::from_iter(
            (0..batch.num_rows() as u32).filter(|row| nulls.iter().all(|nulls| nulls.is_valid(*row as usize))),
        );
        let terms = values
            .iter()
            .map(|values| converter.convert_columns(&[normalized(values)]))
            .collect::<Result<Vec<_>, _>>()?;
        if side == self.values_side {
            rows.sort_unstable_by_key(|row| terms[0].row(*row as usize));
        }
        Ok(Side { batch, terms, rows })
    }

    /// The joined rows of a run of the right side.
    fn probe(
        self: Arc<Self>,
        held: Arc<Held>,
        right: RecordBatch,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let right = Arc::new(self.side(JoinSide::Right, right, &held.converter)?);
        let is_left = self.values_side == JoinSide::Left;
        let mut pairs = match is_left {
            true => within(held.left.clone(), right.clone()),
            false => within(right.clone(), held.left.clone()),
        }
        .map(move |(value, bounds)| if is_left { (value, bounds) } else { (bounds, value) });
        let mut unmet = Some(vec![self.keeps_right; right.batch.num_rows()]);
        Ok(std::iter::from_fn(move || {
            let (proposed, sides) =
                (Vec::from_iter(pairs.by_ref().take(PAIRS_AT_ONCE)), [&held.left.batch, &right.batch]);
            if proposed.is_empty() {
                let rows = UInt32Array::from_iter_values(
                    (0..).zip(unmet.take()?).filter(|(_, is_unmet)| *is_unmet).map(|(row, _)| row),
                );
                return Some(self.joined(sides, [UInt32Array::new_null(rows.len()), rows]));
            }
            Some(self.meeting(sides, proposed).and_then(|met| {
                unmet.iter_mut().for_each(|unmet| met.iter().for_each(|(_, row)| unmet[*row as usize] = false));
                met.iter().for_each(|(row, _)| held.is_unmet[*row as usize].store(false, Ordering::Relaxed));
                self.joined(sides, places(&met))
            }))
        }))
    }

    /// The left rows that have met none, for the last partition to end.
    fn rest(self: Arc<Self>, held: Arc<Held>, right: SchemaRef) -> impl Iterator<Item = Result<RecordBatch>> {
        let is_last = held.partitions.fetch_sub(1, Ordering::AcqRel) == 1;
        let unmet = (0..).zip(&held.is_unmet).filter(|(_, is_unmet)| is_last && is_unmet.load(Ordering::Relaxed));
        let runs =
            Vec::from_iter(unmet.map(|(row, _)| row)).chunks(PAIRS_AT_ONCE).map(<[u32]>::to_vec).collect::<Vec<_>>();
        runs.into_iter().map(move |rows| {
            let (none, nulls) = (RecordBatch::new_empty(right.clone()), UInt32Array::new_null(rows.len()));
            self.joined([&held.left.batch, &none], [rows.into(), nulls])
        })
    }

    fn meeting(&self, sides: [&RecordBatch; 2], pairs: Vec<Pair>) -> Result<Vec<Pair>> {
        let rows = places(&pairs);
        let holds = self.evaluate(self.filter.expression(), pairs.len(), |side, at| {
            let side = usize::from(side == JoinSide::Right);
            Some(take(sides[side].column(at), &rows[side], None).map_err(Into::into))
        })?;
        Ok(pairs
            .into_iter()
            .zip(holds.as_boolean())
            .filter(|(_, holds)| *holds == Some(true))
            .map(|(pair, _)| pair)
            .collect())
    }

    fn joined(&self, sides: [&RecordBatch; 2], rows: [UInt32Array; 2]) -> Result<RecordBatch> {
        let all = Vec::from_iter(
            sides.iter().zip(&rows).flat_map(|(side, rows)| side.columns().iter().map(move |column| (column, rows))),
        );
        let wanted = self.projection.clone().unwrap_or_else(|| (0..all.len()).collect());
        let columns = wanted.into_iter().map(|at| match all[at] {
            (column, rows) if column.is_empty() => Ok(new_null_array(column.data_type(), rows.len())),
            (column, rows) => take(column, rows, None),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows[0].len()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns.collect::<Result<_, _>>()?, &options)?)
    }

    async fn hold(
        &self,
        left: Arc<dyn ExecutionPlan>,
        partitions: usize,
        context: Arc<TaskContext>,
    ) -> Result<Arc<Held>> {
        let (schema, memory) = (left.schema(), MemoryConsumer::new("RangeJoinExec").register(context.memory_pool()));
        let reserve = |batch: RecordBatch| memory.try_grow(batch.get_array_memory_size()).map(|()| batch);
        let runs: Vec<_> = execute_stream(left, context)?.map(|batch| reserve(batch?)).try_collect().await?;
        let converter = RowConverter::new(vec![SortField::new(self.terms[0].data_type(self.filter.schema())?)])?;
        let left = self.side(JoinSide::Left, concat_batches(&schema, &runs)?, &converter)?;
        let is_unmet = (0..left.batch.num_rows()).map(|_| self.keeps_left.into()).collect();
        Ok(Arc::new(Held { left: left.into(), converter, is_unmet, partitions: partitions.into(), _memory: memory }))
    }
}

/// The expression that gives a column of a plan, if the plan computes it last.
fn computed(plan: &Arc<dyn ExecutionPlan>, column: usize) -> Option<Term> {
    if plan.is::<CoalescePartitionsExec>() || plan.is::<RepartitionExec>() {
        return computed(plan.children()[0], column);
    }
    Some(plan.downcast_ref::<ProjectionExec>()?.expr()[column].expr.clone()).filter(|term| !is_volatile(term))
}

#[derive(Debug)]
struct Side {
    batch: RecordBatch,
    /// The value, or the two bounds.
    terms: Vec<Rows>,
    /// The rows that have no null there. Those of values are in their order.
    rows: Vec<u32>,
}

#[derive(Debug)]
struct Held {
    left: Arc<Side>,
    converter: RowConverter,
    /// For each row, whether it is to be kept and has met none so far.
    is_unmet: Vec<AtomicBool>,
    /// How many of the right side's have yet to end.
    partitions: AtomicUsize,
    _memory: MemoryReservation,
}

/// Each row of `values` with each row of `bounds` that it lies within, ends included.
fn within(values: Arc<Side>, bounds: Arc<Side>) -> impl Iterator<Item = Pair> {
    (0..bounds.rows.len()).flat_map(move |at| {
        let (values, own) = (values.clone(), bounds.rows[at]);
        let (value, [low, high]) =
            (|row: &u32| values.terms[0].row(*row as usize), [0, 1].map(|end| bounds.terms[end].row(own as usize)));
        let inside =
            values.rows.partition_point(|row| value(row) < low)..values.rows.partition_point(|row| value(row) <= high);
        inside.map(move |at| (values.rows[at], own))
    })
}

fn places(pairs: &[Pair]) -> [UInt32Array; 2] {
    let (left, right): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
    [left.into(), right.into()]
}

#[derive(Debug)]
struct RangeJoinExec {
    /// The nested loop whose work it does.
    plan: Arc<dyn ExecutionPlan>,
    join: Arc<Join>,
    held: Arc<OnceCell<Result<Arc<Held>, Arc<DataFusionError>>>>,
}

impl DisplayAs for RangeJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: filter={}", self.name(), self.join.filter.expression())
    }
}

impl ExecutionPlan for RangeJoinExec {
    fn name(&self) -> &str {
        "RangeJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.plan.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.plan.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Term) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.plan.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = replace_children_if_necessary(self.plan.clone(), children)?;
        Ok(Arc::new(Self { plan, join: self.join.clone(), held: Arc::default() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (left, right) = (self.children()[0].clone(), self.children()[1].execute(partition, context.clone())?);
        let (join, cell) = (self.join.clone(), self.held.clone());
        let partitions = self.properties().output_partitioning().partition_count();
        let runs = stream::once(async move {
            let held =
                cell.get_or_init(|| async { join.hold(left, partitions, context).await.map_err(Arc::new) }).await;
            let held = held.clone().map_err(DataFusionError::Shared)?;
            let (own, shared, schema) = (join.clone(), held.clone(), right.schema());
            let met = right.map(move |run| own.clone().probe(shared.clone(), run?).map(stream::iter)).try_flatten();
            Result::<_>::Ok(met.chain(stream::once(async { stream::iter(join.rest(held, schema)) }).flatten()))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), runs.try_flatten())))
    }
}
