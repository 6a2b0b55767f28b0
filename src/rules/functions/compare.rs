//! Comparisons, `IN`, and tests for null.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Datum, DynComparator, Scalar, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::compute::{SortOptions, interleave};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::error::ArrowError;
use foldhash::HashSet;

use super::{Function, function};
use crate::rules::RuleError;
use crate::rules::batch::{Batch, Computed, expand};
use crate::rules::call::Call;
use crate::rules::cast::cast;
use crate::rules::decimal::Shape;
use crate::rules::node::{Bound, Node};

pub(super) const FUNCTIONS: &[Function] = &[
    function("=", "any, any", |call| comparison(call, cmp::eq, Ordering::is_eq)),
    function("<>", "any, any", |call| comparison(call, cmp::neq, Ordering::is_ne)),
    function("<", "any, any", |call| comparison(call, cmp::lt, Ordering::is_lt)),
    function("<=", "any, any", |call| comparison(call, cmp::lt_eq, Ordering::is_le)),
    function(">", "any, any", |call| comparison(call, cmp::gt, Ordering::is_gt)),
    function(">=", "any, any", |call| comparison(call, cmp::gt_eq, Ordering::is_ge)),
    function("<=>,equal_null", "any, any", |call| comparison(call.seeing_nulls(), cmp::not_distinct, Ordering::is_eq)),
    function("between", "any, any, any", |call| {
        let bound = |operator, index| call.apply(operator, [call.argument(0), call.argument(index)]);
        call.apply("and", [bound(">=", 1)?, bound("<=", 2)?])
    }),
    function("in", "any, any, any...", is_in),
    function("isnull", "any", |call| null_test(call, arrow::compute::is_null)),
    function("isnotnull", "any", |call| null_test(call, arrow::compute::is_not_null)),
    function("isnan", "double", |call| {
        call.seeing_nulls().returns(DataType::Boolean, |batch| {
            let values = batch.values::<f64>(0);
            batch.test(|row| Ok(values.at(row).is_nan() && !batch.is_null(0, row)))
        })
    }),
    function("greatest", "any, any, any...", |call| extreme(call, Ordering::Greater)),
    function("least", "any, any, any...", |call| extreme(call, Ordering::Less)),
];

/// Beside a decimal, an integer literal counts as a decimal of just its own digits.
pub(super) fn narrow_literals(mut call: Call) -> Result<Call, RuleError> {
    for (literal, other) in [(0, 1), (1, 0)] {
        if let Some(value) = call.arguments[literal].as_integer().filter(|_| call.type_of(other).is_decimal()) {
            let shape = Shape { precision: value.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1, scale: 0 };
            call.arguments[literal] = cast(call.argument(literal), &shape.into(), call.zone)?;
        }
    }
    Ok(call)
}

/// Casts the two sides of a comparison to one type.
pub(in crate::rules) fn comparable(mut call: Call) -> Result<Call, RuleError> {
    if matches!(call.type_of(0), DataType::Map(..)) || matches!(call.type_of(1), DataType::Map(..)) {
        return Err(call.error("does not apply to maps").with_hint("compare their sorted `map_entries`"));
    }
    // Where a constant loses nothing in a decimal column's type, the column needs no cast.
    for (constant, column) in [(0, 1), (1, 0)] {
        let (Some(own), Some(other)) = (Shape::of(call.type_of(constant)), Shape::of(call.type_of(column))) else {
            break;
        };
        if call.arguments[constant].value().is_some() && own.scale <= other.scale {
            let narrowed = cast(call.argument(constant), call.type_of(column), call.zone)?;
            if narrowed.value().is_some() {
                call.arguments[constant] = narrowed;
            }
        }
    }
    narrow_literals(call)?.unify_all()
}

type ArrowComparison = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;

fn comparison(call: Call, compare: ArrowComparison, holds: fn(Ordering) -> bool) -> Bound {
    comparable(call)?.returns(DataType::Boolean, move |batch| {
        let [left, right] = [0, 1].map(|side| normalized(&batch.arguments[side]));
        if left.data_type().is_nested() || left.data_type().is_null() {
            let order = comparator(&left, &right)?;
            return batch.test(|row| Ok(holds(order(batch.position(0, row), batch.position(1, row)))));
        }
        let datum = |values: ArrayRef| -> Box<dyn Datum> {
            if values.len() == 1 { Box::new(Scalar::new(values)) } else { Box::new(values) }
        };
        expand(&(Arc::new(compare(&*datum(left), &*datum(right))?) as ArrayRef), batch.rows)
    })
}

/// Gives floating-point values one zero and one NaN, so that Arrow's total order is Spark's order.
pub(crate) fn normalized(values: &ArrayRef) -> ArrayRef {
    if let Some(doubles) = values.as_primitive_opt::<Float64Type>() {
        Arc::new(doubles.unary::<_, Float64Type>(|value| if value.is_nan() { f64::NAN } else { value + 0.0 }))
    } else if let Some(floats) = values.as_primitive_opt::<Float32Type>() {
        Arc::new(floats.unary::<_, Float32Type>(|value| if value.is_nan() { f32::NAN } else { value + 0.0 }))
    } else {
        Arc::clone(values)
    }
}

/// Spark's order between the values of two arrays of one type. Nulls come first.
pub(super) fn comparator(left: &ArrayRef, right: &ArrayRef) -> Result<DynComparator, ArrowError> {
    if left.data_type().is_null() {
        return Ok(Box::new(|_, _| Ordering::Equal));
    }
    make_comparator(&normalized(left), &normalized(right), SortOptions::default())
}

fn null_test(call: Call, test: fn(&dyn Array) -> Result<BooleanArray, ArrowError>) -> Bound {
    call.seeing_nulls().returns(DataType::Boolean, move |batch| Ok(Arc::new(test(&batch.expanded(0)?)?)))
}

fn is_in(call: Call) -> Bound {
    let call = call.unify_all()?;
    let (value, candidates) = (call.argument(0), &call.arguments[1..]);
    let constants = candidates.iter().all(|candidate| candidate.value().is_some() && !candidate.is_null());
    if constants && let Some(texts) = candidates.iter().map(Node::as_text).collect::<Option<Vec<_>>>() {
        let set = TextSet::new(&texts);
        return Ok(value.map(DataType::Boolean, move |batch| set.contains(batch)));
    }
    if constants && let Some(integers) = candidates.iter().map(Node::as_integer).collect::<Option<Vec<_>>>() {
        let set = SmallSet::new(integers);
        return Ok(cast(value, &DataType::Int64, call.zone)?.map(DataType::Boolean, move |batch| {
            let values = batch.values::<i64>(0);
            mask(batch, |row| set.contains(values.at(row)))
        }));
    }
    let tests = candidates.iter().map(|candidate| call.apply("=", [value.clone(), candidate.clone()]));
    call.apply("or", tests.collect::<Result<Vec<_>, _>>()?)
}

/// A test that cannot fail, and so need not skip the rows that are not live.
fn mask(batch: &Batch, holds: impl FnMut(usize) -> bool) -> Computed {
    Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(batch.rows, holds), batch.live.clone())))
}

/// A few values are compared without branching; more are hashed.
enum SmallSet<T> {
    Few(Vec<T>),
    Many(HashSet<T>),
}

impl<T: Copy + Eq + std::hash::Hash> SmallSet<T> {
    fn new(values: Vec<T>) -> Self {
        if values.len() <= 6 { Self::Few(values) } else { Self::Many(values.into_iter().collect()) }
    }

    #[inline]
    fn contains(&self, value: T) -> bool {
        match self {
            Self::Few(values) => values.iter().fold(false, |found, candidate| found | (*candidate == value)),
            Self::Many(values) => values.contains(&value),
        }
    }
}

/// Texts of up to 12 bytes are held in their views, so those compare as integers.
struct TextSet {
    short: SmallSet<u128>,
    long: HashSet<Box<str>>,
}

impl TextSet {
    const INLINE: usize = arrow::array::MAX_INLINE_VIEW_LEN as usize;

    fn new(texts: &[&str]) -> Self {
        let (short, long): (Vec<&str>, Vec<&str>) = texts.iter().partition(|text| text.len() <= Self::INLINE);
        let views = short.iter().map(|text| arrow::array::make_view(text.as_bytes(), 0, 0));
        Self { short: SmallSet::new(views.collect()), long: long.into_iter().map(Box::from).collect() }
    }

    fn contains(&self, batch: &Batch) -> Computed {
        let texts = batch.expanded(0)?;
        let (texts, views) = (texts.as_string_view(), texts.as_string_view().views());
        mask(batch, |row| match views[row] {
            view if view as u32 as usize <= Self::INLINE => self.short.contains(view),
            _ => self.long.contains(texts.value(row)),
        })
    }
}

/// `greatest` and `least`, which skip nulls.
fn extreme(call: Call, wanted: Ordering) -> Bound {
    call.unify_all()?.seeing_nulls().returns_same(move |batch| {
        let mut best = batch.expanded(0)?;
        for (index, next) in batch.arguments.iter().enumerate().skip(1) {
            let order = comparator(next, &best)?;
            let sources = (0..batch.rows).map(|row| match batch.position(index, row) {
                at if next.is_valid(at) && (best.is_null(row) || order(at, row) == wanted) => (1, at),
                _ => (0, row),
            });
            best = interleave(&[&best, next], &sources.collect::<Vec<_>>())?;
        }
        Ok(best)
    })
}
