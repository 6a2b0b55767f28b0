//! Array functions that compare elements: searching, ordering and set operations.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::row::{Row, RowConverter, Rows, SortField};
use foldhash::{HashMap, HashSet};

use super::array::{choose, concat, element_type, gather, with_singleton};
use super::compare::normalized;
use super::{Function, function};
use crate::rules::batch::{Batch, Computed, Fault};
use crate::rules::call::Call;
use crate::rules::node::{Bound, Node};
use crate::rules::types::TEXT;

pub(super) const FUNCTIONS: &[Function] = &[
    function("array_contains", "array, any", contains),
    function("arrays_overlap", "array, array", |call| call.unify_all()?.returns(DataType::Boolean, overlap)),
    function("array_position", "array, any", |call| with_value(call, Some(DataType::Int64), position)),
    function("array_remove", "array, any", |call| with_value(call, None, |batch| sift(batch, false, false))),
    function("array_compact", "array", |mut call| {
        call.arguments.push(Node::null(&DataType::Null));
        with_singleton(call)?.unify_all()?.returns_same(|batch| sift(batch, false, false))
    }),
    function("array_distinct", "array", |call| {
        call.apply("array_except", [call.argument(0), call.apply("array", [])?])
    }),
    function("array_union", "array, array", |call| call.apply("array_distinct", [concat(call.clone())?])),
    function("array_intersect", "array, array", |call| call.unify_all()?.returns_same(|batch| sift(batch, true, true))),
    function("array_except", "array, array", |call| call.unify_all()?.returns_same(|batch| sift(batch, false, true))),
    function("array_min", "array", |call| extreme(call, false)),
    function("array_max", "array", |call| extreme(call, true)),
    function("sort_array", "array, boolean = true", |call| call.returns_same(|batch| sort(batch, false))),
    function("array_sort", "array", |call| call.returns_same(|batch| sort(batch, true))),
];

/// The elements of one array argument, encoded so that equality and order are those of their bytes. Null comes first.
pub(super) struct Keys<'a> {
    batch: &'a Batch<'a>,
    argument: usize,
    rows: Rows,
    nulls: Option<arrow::buffer::NullBuffer>,
}

impl<'a> Keys<'a> {
    pub(super) fn new(batch: &'a Batch, argument: usize) -> Result<Self, ArrowError> {
        let elements = normalized(batch.list(argument).elements());
        let (converter, nulls) =
            (RowConverter::new(vec![SortField::new(elements.data_type().clone())])?, elements.logical_nulls());
        Ok(Self { batch, argument, rows: converter.convert_columns(&[elements])?, nulls })
    }

    pub(super) fn of(&self, row: usize) -> Range<usize> {
        self.batch.list(self.argument).at(row)
    }

    pub(super) fn key(&self, at: usize) -> Row<'_> {
        self.rows.row(at)
    }

    pub(super) fn is_null(&self, at: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(at))
    }
}

/// Binds a function of an array and a value, which its kernel sees as an array of one. A null value gives null.
fn with_value(call: Call, result: Option<DataType>, run: fn(&Batch) -> Computed) -> Bound {
    let value = call.argument(1);
    let mut call = with_singleton(call)?.unify_all()?;
    let result = result.unwrap_or_else(|| call.type_of(0).clone());
    call.arguments.push(value);
    call.returns(result, run)
}

/// In a constant array, it is `IN`, which takes a set.
fn contains(call: Call) -> Bound {
    let list = call.arguments[0].value().and_then(|list| list.as_list_opt::<i32>()?.iter().next()?);
    match list.filter(|list| !list.is_empty() && (list.data_type().is_integer() || *list.data_type() == TEXT)) {
        Some(list) => {
            let items = (0..list.len()).map(|at| Node::constant(list.slice(at, 1)));
            call.apply("in", Vec::from_iter([call.argument(1)].into_iter().chain(items)))
        }
        None => with_value(call, Some(DataType::Boolean), overlap),
    }
}

/// Whether two arrays share a value. If they do not, a null in either leaves it unknown.
fn overlap(batch: &Batch) -> Computed {
    let (left, right) = (Keys::new(batch, 0)?, Keys::new(batch, 1)?);
    let mut others = HashSet::default();
    batch.test(|row| {
        others.clear();
        others.extend(right.of(row).filter(|at| !right.is_null(*at)).map(|at| right.key(at)));
        let found = left.of(row).any(|at| others.contains(&left.key(at)));
        let has_null = [&left, &right].iter().any(|side| side.of(row).any(|at| side.is_null(at)));
        if !found && has_null && !left.of(row).is_empty() && !right.of(row).is_empty() {
            Err(Fault::Null)
        } else {
            Ok(found)
        }
    })
}

fn position(batch: &Batch) -> Computed {
    let (array, value) = (Keys::new(batch, 0)?, Keys::new(batch, 1)?);
    // One array for all rows, such as the keys of a constant map, is worth an index.
    let index = || HashMap::from_iter(array.of(0).enumerate().rev().map(|(offset, at)| (array.key(at), offset)));
    let index = (batch.arguments[0].len() == 1).then(index);
    batch.fill(|row| {
        let wanted = value.key(value.of(row).start);
        let offset = match &index {
            Some(index) => index.get(&wanted).copied(),
            None => array.of(row).position(|at| array.key(at) == wanted),
        };
        Ok(offset.map_or(0, |offset| offset as i64 + 1))
    })
}

/// The elements of the first array that are `inside` the second, or that are not; with `distinct`, each once.
fn sift(batch: &Batch, inside: bool, distinct: bool) -> Computed {
    let (left, right) = (Keys::new(batch, 0)?, Keys::new(batch, 1)?);
    let (mut others, mut seen) = (HashSet::default(), HashSet::default());
    gather(batch, |row, out| {
        others.clear();
        seen.clear();
        others.extend(right.of(row).map(|at| right.key(at)));
        let kept = left.of(row).filter(|at| others.contains(&left.key(*at)) == inside);
        out.extend(kept.filter(|at| !distinct || seen.insert(left.key(*at))).map(|at| (0, at)));
        Ok(())
    })
}

fn extreme(call: Call, largest: bool) -> Bound {
    let result = element_type(call.type_of(0));
    call.returns(result, move |batch| {
        let keys = Keys::new(batch, 0)?;
        choose(batch, |row| {
            let (present, key) = (keys.of(row).filter(|at| !keys.is_null(*at)), |at: &usize| keys.key(*at));
            if largest { present.rev().max_by_key(key) } else { present.min_by_key(key) }.ok_or(Fault::Null)
        })
    })
}

fn sort(batch: &Batch, nulls_last: bool) -> Computed {
    let keys = Keys::new(batch, 0)?;
    gather(batch, |row, out| {
        let start = out.len();
        out.extend(keys.of(row).map(|at| (0, at)));
        out[start..].sort_by_key(|(_, at)| (nulls_last && keys.is_null(*at), keys.key(*at)));
        if batch.arguments.len() > 1 && !batch.flag(1, row) {
            out[start..].reverse();
        }
        Ok(())
    })
}
