//! Aggregates that gather values, for all groups at once. DataFusion's own keep a set or a value object for each group,
//! which for text costs many times the time and the memory.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, UInt32Array, new_empty_array};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::{concat, filter, take};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, UInt32Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, internal_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, GroupsAccumulator, LogicalPlan, Signature, Volatility,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion_spark::function::aggregate as spark;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    List,
    Set,
    DistinctCount,
    First,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Gathering {
    kind: Kind,
    signature: Signature,
}

fn function(kind: Kind) -> Arc<AggregateUDF> {
    Arc::new(Gathering { kind, signature: Signature::any(1, Volatility::Immutable) }.into())
}

pub(super) fn functions() -> [Arc<AggregateUDF>; 4] {
    [Kind::List, Kind::Set, Kind::DistinctCount, Kind::First].map(function)
}

/// Puts these in the place of DataFusion's in each `GROUP BY`, once its own rules have done what they can.
#[derive(Debug)]
pub(super) struct GatherByGroups;

impl OptimizerRule for GatherByGroups {
    fn name(&self) -> &str {
        "gather_by_groups"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !matches!(&plan, LogicalPlan::Aggregate(aggregate) if !aggregate.group_expr.is_empty()) {
            return Ok(Transformed::no(plan));
        }
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|mut expression| {
            let name = names.save(&expression);
            let call = if let Expr::Alias(alias) = &mut expression { &mut *alias.expr } else { &mut expression };
            let Expr::AggregateFunction(call) = call else { return Ok(Transformed::no(expression)) };
            call.func = match (call.func.name(), &call.params.args[..], &call.params.order_by[..]) {
                ("count", [_], []) if call.params.distinct => function(Kind::DistinctCount),
                ("first_value", [_], []) => function(Kind::First),
                _ => return Ok(Transformed::no(expression)),
            };
            Ok(Transformed::yes(name.restore(expression)))
        })
    }
}

fn list_of(element: &DataType) -> DataType {
    DataType::new_list(element.clone(), true)
}

impl AggregateUDFImpl for Gathering {
    fn name(&self) -> &str {
        match self.kind {
            Kind::List => "collect_list",
            Kind::Set => "collect_set",
            Kind::DistinctCount => "count in each group",
            Kind::First => "first in each group",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match self.kind {
            Kind::List | Kind::Set => list_of(&arguments[0]),
            Kind::DistinctCount => DataType::Int64,
            Kind::First => arguments[0].clone(),
        })
    }

    fn is_nullable(&self) -> bool {
        self.kind != Kind::DistinctCount
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.kind == Kind::First
    }

    fn default_value(&self, result: &DataType) -> Result<ScalarValue> {
        match self.kind {
            Kind::List | Kind::Set => spark::collect_list().default_value(result),
            Kind::DistinctCount => Ok(0_i64.into()),
            Kind::First => result.try_into(),
        }
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(format!("{}[values]", call.name), list_of(call.input_fields[0].data_type()), true).into()])
    }

    /// For a window, or all rows as one group.
    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.kind {
            Kind::List if !call.is_distinct => spark::collect_list().accumulator(call),
            Kind::List | Kind::Set => spark::collect_set().accumulator(call),
            _ => internal_err!("`{}` needs groups", self.name()),
        }
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let element = call.expr_fields[0].data_type().clone();
        let store = match self.kind {
            Kind::List if !call.is_distinct => Store::Runs(Vec::new()),
            Kind::First => Store::Runs(Vec::new()),
            _ => {
                let pair = [Field::new("group", DataType::UInt32, false), Field::new("value", element.clone(), true)];
                Store::Distinct(new_group_values(Schema::new(pair.to_vec()).into(), &GroupOrdering::None)?)
            }
        };
        let keeps_nulls = self.kind == Kind::First && !call.ignore_nulls;
        Ok(Box::new(Gathered { kind: self.kind, element, keeps_nulls, has_value: Vec::new(), store, run_bytes: 0 }))
    }
}

/// Pairs of a group's number and a value, in the order in which they came.
enum Store {
    Runs(Vec<[ArrayRef; 2]>),
    Distinct(Box<dyn GroupValues>),
}

struct Gathered {
    kind: Kind,
    element: DataType,
    keeps_nulls: bool,
    /// For each group. Only `First` keeps it true.
    has_value: Vec<bool>,
    store: Store,
    run_bytes: usize,
}

impl Gathered {
    /// The rows that pass an aggregate's `FILTER`, and are not nulls that it ignores.
    fn wanted(&self, values: &ArrayRef, passing: Option<&BooleanArray>) -> BooleanBuffer {
        let nulls = values.logical_nulls().filter(|_| !self.keeps_nulls);
        let valid = nulls.iter().chain(passing.and_then(Array::nulls)).map(|nulls| nulls.inner());
        valid
            .chain(passing.map(BooleanArray::values))
            .fold(BooleanBuffer::new_set(values.len()), |all, more| &all & more)
    }

    fn add(&mut self, groups: UInt32Array, values: &ArrayRef, mut wanted: BooleanBuffer) -> Result<()> {
        if self.kind == Kind::First {
            wanted = BooleanBuffer::collect_bool(groups.len(), |row| {
                wanted.value(row) && !std::mem::replace(&mut self.has_value[groups.value(row) as usize], true)
            });
        }
        let wanted = BooleanArray::new(wanted, None);
        self.store([filter(&groups, &wanted)?, filter(values, &wanted)?])
    }

    fn store(&mut self, [groups, values]: [ArrayRef; 2]) -> Result<()> {
        match &mut self.store {
            _ if groups.is_empty() => {}
            Store::Distinct(pairs) => pairs.intern(&[groups, values], &mut Vec::new())?,
            Store::Runs(runs) => {
                let values = crate::text::compact(values);
                self.run_bytes += 4 * groups.len() + values.to_data().get_slice_memory_size()?;
                runs.push([groups, values]);
            }
        }
        Ok(())
    }

    /// Takes out the first groups, or all, each as a list of its values.
    fn lists(&mut self, emit: EmitTo) -> Result<ListArray> {
        let count = emit.take_needed(&mut self.has_value).len();
        let pairs = match &mut self.store {
            Store::Distinct(pairs) if !pairs.is_empty() => {
                let all = pairs.emit(EmitTo::All)?;
                pairs.clear_shrink(0);
                all
            }
            Store::Runs(runs) if !runs.is_empty() => {
                let runs = std::mem::take(runs);
                let side = |side: usize| concat(&Vec::from_iter(runs.iter().map(|run| &*run[side])));
                vec![side(0)?, side(1)?]
            }
            _ => vec![new_empty_array(&DataType::UInt32), new_empty_array(&self.element)],
        };
        let (groups, values) = (pairs[0].as_primitive::<UInt32Type>(), &pairs[1]);
        i32::try_from(groups.len()).map_err(|_| exec_datafusion_err!("an aggregate holds over 2 billion values"))?;
        // A counting sort, in which the groups that stay share the last place.
        let place = |group: &u32| count.min(*group as usize);
        let mut lengths = vec![0; count + 1];
        groups.values().iter().for_each(|group| lengths[place(group)] += 1);
        let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
        let (mut next, mut order) = (offsets.to_vec(), vec![0; groups.len()]);
        for (row, place) in (0..).zip(groups.values().iter().map(place)) {
            order[next[place] as usize] = row;
            next[place] += 1;
        }
        let staying = UInt32Array::from(order.split_off(offsets[count] as usize));
        let renumbered = staying.unary::<_, UInt32Type>(|row| groups.value(row as usize) - count as u32);
        self.run_bytes = 0;
        self.store([Arc::new(renumbered), take(values, &staying, None)?])?;
        let values = take(values, &UInt32Array::from(order), None)?;
        Ok(ListArray::try_new(self.item(), offsets.slice(0, count), values, None)?)
    }

    fn item(&self) -> FieldRef {
        Field::new_list_field(self.element.clone(), true).into()
    }
}

impl GroupsAccumulator for Gathered {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        passing: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.has_value.resize(count, false);
        let groups = UInt32Array::from_iter_values(groups.iter().map(|group| *group as u32));
        self.add(groups, &values[0], self.wanted(&values[0], passing))
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.has_value.resize(count, false);
        let (lists, offsets) = (states[0].as_list::<i32>(), states[0].as_list::<i32>().offsets());
        let repeated =
            groups.iter().zip(offsets.lengths()).flat_map(|(group, length)| std::iter::repeat_n(*group as u32, length));
        let groups = UInt32Array::from(Vec::from_iter(repeated));
        let (values, all) =
            (lists.values().slice(offsets[0] as usize, groups.len()), BooleanBuffer::new_set(groups.len()));
        self.add(groups, &values, all)
    }

    fn convert_to_state(&self, values: &[ArrayRef], passing: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let wanted = self.wanted(&values[0], passing);
        let offsets = OffsetBuffer::from_lengths(wanted.iter().map(usize::from));
        let values = filter(&values[0], &BooleanArray::new(wanted, None))?;
        Ok(vec![Arc::new(ListArray::try_new(self.item(), offsets, values, None)?)])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.lists(emit)?)])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let lists = self.lists(emit)?;
        let spans = lists.offsets().windows(2);
        Ok(match self.kind {
            Kind::List | Kind::Set => Arc::new(lists.clone()),
            Kind::DistinctCount => {
                Arc::new(Int64Array::from_iter_values(spans.map(|span| i64::from(span[1] - span[0]))))
            }
            Kind::First => {
                let firsts = UInt32Array::from_iter(spans.map(|span| (span[0] < span[1]).then_some(span[0] as u32)));
                take(lists.values(), &firsts, None)?
            }
        })
    }

    fn size(&self) -> usize {
        self.has_value.capacity() + if let Store::Distinct(pairs) = &self.store { pairs.size() } else { self.run_bytes }
    }
}
