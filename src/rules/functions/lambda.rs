//! Array functions that take a lambda, such as `filter(tags, tag -> tag <> status)`.
//!
//! The lambda arrives as its SQL, followed by the name and value of each column that it captures. Its parameters' types
//! are known only here, so this is where it is bound, as a rule over all the elements of a batch.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, UInt32Array, new_null_array};
use arrow::compute::{interleave, take};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::array::{element_type, gather};
use super::{Function, function};
use crate::rules::batch::{Batch, Computed, Fault, Outcome};
use crate::rules::call::Call;
use crate::rules::evaluate::evaluate;
use crate::rules::node::{Bound, Node};
use crate::rules::types::{array_of, type_name};
use crate::rules::{RowError, RuleError, Scope, rule, syntax};

pub(super) const FUNCTIONS: &[Function] = &[
    function("transform", "array, lambda", |call| {
        let (call, body) = bind_body(call)?;
        call.returns(array_of(body.data_type().clone()), move |batch| {
            let applied = Applied::new(batch, &body)?;
            let push = |row, out: &mut Vec<u32>| {
                applied.of(row).try_for_each(|at| applied.check(at).map(|()| out.push(at as u32)))
            };
            batch.lists(push, |picks| take(&applied.results, &UInt32Array::from(picks), None))
        })
    }),
    function("filter", "array, lambda", |call| {
        let (call, body) = bind_condition(call)?;
        call.returns_same(move |batch| {
            let applied = Applied::new(batch, &body)?;
            gather(batch, |row, out| {
                for (at, element) in applied.of(row).zip(batch.list(0).at(row)) {
                    out.extend((applied.truth(at)? == Some(true)).then_some((0, element)));
                }
                Ok(())
            })
        })
    }),
    function("exists", "array, lambda", |call| quantify(call, true)),
    function("forall", "array, lambda", |call| quantify(call, false)),
    function("aggregate,reduce", "array, any, lambda", fold),
];

/// Binds the lambda over the element and its index.
fn bind_body(call: Call) -> Result<(Call, Node), RuleError> {
    let types = [element_type(call.type_of(0)), DataType::Int32];
    bind_lambda(call, 1, types)
}

/// Binds the argument `at` over the values that it captures and then its parameters, which have these `types`. The call
/// keeps its earlier arguments, and gets those values.
fn bind_lambda(mut call: Call, at: usize, types: [DataType; 2]) -> Result<(Call, Node), RuleError> {
    let not_lambda = call.error(format_args!("takes a lambda such as `x -> x + 1` as argument {}", at + 1));
    let (parameters, body) = call.arguments[at].as_text().ok_or(not_lambda).and_then(syntax::parse_lambda)?;
    if parameters.len() > types.len() {
        return Err(call.error("passes its lambda only two values"));
    }
    let (mut scope, mut arguments) = (Scope::in_zone(call.zone), call.arguments[..at].to_vec());
    for name in (at + 1..call.count() - 1).step_by(2) {
        let path = call.constant_text(name)?;
        let (qualifier, column) = path
            .split_once(syntax::QUALIFIER_END)
            .map_or((None, path), |(qualifier, column)| (Some(qualifier), column));
        scope.add(qualifier, column, call.type_of(name + 1).clone());
        arguments.push(call.argument(name + 1));
    }
    for (parameter, data_type) in parameters.iter().zip(types) {
        scope.add(None, parameter, data_type);
    }
    call.arguments = arguments;
    Ok((call.seeing_nulls_from(1), rule::bind(&body, &scope)?))
}

/// `aggregate`: all rows take their first elements together, then those that have one their second, and so on.
fn fold(call: Call) -> Bound {
    let (result, element) = (call.type_of(1).clone(), element_type(call.type_of(0)));
    let (call, body) = bind_lambda(call, 2, [result.clone(), element])?;
    if *body.data_type() != result {
        let problem = call.error(format_args!(
            "starts with {}, and its lambda gives {}",
            type_name(&result),
            type_name(body.data_type())
        ));
        return Err(problem.with_hint("convert the start with CAST"));
    }
    call.returns(result, move |batch| {
        let (list, inputs) =
            (batch.list(0), (1..batch.arguments.len()).map(|at| batch.expanded(at)).collect::<Result<Vec<_>, _>>()?);
        // Each row's value so far is in one of the rounds' results.
        let (mut rounds, mut latest) = (vec![inputs[0].clone()], Vec::from_iter((0..batch.rows).map(|row| (0, row))));
        let mut rows = Vec::from_iter((0..batch.rows).filter(|row| batch.is_live(*row)));
        for round in 0.. {
            rows.retain(|row| list.at(*row).len() > round);
            if rows.is_empty() {
                break;
            }
            let picked = |values: &ArrayRef, at: &dyn Fn(usize) -> usize| {
                take(values, &UInt32Array::from_iter_values(rows.iter().map(|row| at(*row) as u32)), None)
            };
            let own = [
                picked(&rounds[round], &|row| latest[row].1),
                picked(list.elements(), &|row| list.at(row).start + round),
            ];
            let columns = inputs[1..].iter().map(|values| picked(values, &|row| row)).chain(own);
            let evaluated = evaluate(&body, &columns.collect::<Result<Vec<_>, _>>()?, rows.len());
            evaluated.errors.into_iter().for_each(|error| batch.report(rows[error.row], error.message.into()));
            rows.iter().enumerate().for_each(|(at, row)| latest[*row] = (round + 1, at));
            rounds.push(evaluated.values);
        }
        rounds.push(new_null_array(batch.output, 1));
        (0..batch.rows).filter(|row| !batch.is_live(*row)).for_each(|row| latest[row] = (rounds.len() - 1, 0));
        interleave(&Vec::from_iter(rounds.iter().map(AsRef::as_ref)), &latest)
    })
}

fn bind_condition(call: Call) -> Result<(Call, Node), RuleError> {
    let (call, body) = bind_body(call)?;
    match body.data_type() {
        DataType::Boolean => Ok((call, body)),
        _ => Err(call.error("takes a lambda that is true or false")),
    }
}

/// A lambda's results for the elements of every live row, one row after another.
struct Applied {
    results: ArrayRef,
    errors: Vec<RowError>,
    starts: Vec<usize>,
}

impl Applied {
    fn new(batch: &Batch, body: &Node) -> Result<Self, ArrowError> {
        let list = batch.list(0);
        let (mut elements, mut indexes, mut rows, mut starts) = (Vec::new(), Vec::new(), Vec::new(), vec![0]);
        for row in 0..batch.rows {
            for (element, index) in list.at(row).zip(0..).filter(|_| batch.is_live(row)) {
                elements.push(element as u32);
                indexes.push(index);
                rows.push(row as u32);
            }
            starts.push(elements.len());
        }
        let rows = UInt32Array::from(rows);
        let captured = (1..batch.arguments.len()).map(|index| take(&batch.expanded(index)?, &rows, None));
        let own = [take(list.elements(), &UInt32Array::from(elements), None), Ok(Arc::new(Int32Array::from(indexes)))];
        let evaluated = evaluate(body, &captured.chain(own).collect::<Result<Vec<_>, _>>()?, rows.len());
        Ok(Self { results: evaluated.values, errors: evaluated.errors, starts })
    }

    fn of(&self, row: usize) -> std::ops::Range<usize> {
        self.starts[row]..self.starts[row + 1]
    }

    fn check(&self, at: usize) -> Outcome<()> {
        match self.errors.binary_search_by_key(&at, |error| error.row) {
            Ok(found) => Err(self.errors[found].message.clone().into()),
            Err(_) => Ok(()),
        }
    }

    fn truth(&self, at: usize) -> Outcome<Option<bool>> {
        self.check(at).map(|()| self.results.is_valid(at).then(|| self.results.as_boolean().value(at)))
    }
}

/// `exists` (decided by true) and `forall` (decided by false).
fn quantify(call: Call, decisive: bool) -> Bound {
    let (call, body) = bind_condition(call)?;
    call.returns(DataType::Boolean, move |batch: &Batch| -> Computed {
        let applied = Applied::new(batch, &body)?;
        batch.test(|row| {
            let mut result = Ok(!decisive);
            for at in applied.of(row) {
                match applied.truth(at)? {
                    Some(truth) if truth == decisive => return Ok(decisive),
                    Some(_) => {}
                    None => result = Err(Fault::Null),
                }
            }
            result
        })
    })
}
