//! Logic and conditionals. All of them evaluate an argument only for the rows that need it.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;

use super::{Function, function};
use crate::rules::call::Call;
use crate::rules::node::{Bound, Node, Operation};

pub(super) const FUNCTIONS: &[Function] = &[
    function("and", "boolean, boolean...", |call| Ok(Node::new(Operation::And, call.arguments, DataType::Boolean))),
    function("or", "boolean, boolean...", |call| Ok(Node::new(Operation::Or, call.arguments, DataType::Boolean))),
    function("not", "boolean", |call| {
        call.returns_same(|batch| Ok(Arc::new(arrow::compute::not(batch.expanded(0)?.as_boolean())?)))
    }),
    function("case", "any, any, any, any...", case),
    function("case of", "any, any, any, any, any...", case_of),
    function("if", "boolean, any, any", case),
    function("coalesce", "any, any...", coalesce),
    function("nvl,ifnull", "any, any", coalesce),
    function("nvl2", "any, any, any", |call| {
        call.apply("if", [call.apply("isnotnull", [call.argument(0)])?, call.argument(1), call.argument(2)])
    }),
    function("nullif", "any, any", |call| {
        call.apply("if", [call.apply("=", call.arguments.clone())?, Node::null(&DataType::Null), call.argument(0)])
    }),
    function("nullifzero", "any", |call| call.apply("nullif", [call.argument(0), Node::int(0)])),
    function("zeroifnull", "any", |call| call.apply("coalesce", [call.argument(0), Node::int(0)])),
    function("nanvl", "numeric, numeric", |call| {
        let call = if call.type_of(0) == call.type_of(1) && call.type_of(0).is_floating() {
            call
        } else {
            call.coerce_all(&DataType::Float64)?
        };
        call.apply("if", [call.apply("isnan", [call.argument(0)])?, call.argument(1), call.argument(0)])
    }),
    function("elt", "int, string|binary, string|binary...", elt),
    function("raise_error", "string", |call| {
        call.seeing_nulls().returns(DataType::Null, |batch| {
            batch.for_each(|row| Err(batch.text(0).get(row).unwrap_or("null").to_owned().into()));
            Ok(arrow::array::new_null_array(batch.output, batch.rows))
        })
    }),
    function("assert_true", "boolean, string = 'the assertion is not true'", |call| {
        call.apply(
            "if",
            [call.argument(0), Node::null(&DataType::Null), call.apply("raise_error", [call.argument(1)])?],
        )
    }),
];

fn case(call: Call) -> Bound {
    let last = call.count() - 1;
    let call = (0..last).step_by(2).try_fold(call, |call, condition| call.coerce(condition, &DataType::Boolean))?;
    let call = call.unify((1..last).step_by(2).chain([last]))?;
    let data_type = call.type_of(last).clone();
    Ok(Node::new(Operation::Case, call.arguments, data_type))
}

fn case_of(call: Call) -> Bound {
    searched_case(&call, "=", &call.arguments)
}

/// `CASE` over a subject, then candidates and results in turn, then the result for the rest.
pub(super) fn searched_case(call: &Call, equality: &str, arguments: &[Node]) -> Bound {
    let mut branches = arguments[1..].to_vec();
    for branch in branches.chunks_mut(2).filter(|branch| branch.len() == 2) {
        branch[0] = call.apply(equality, [arguments[0].clone(), branch[0].clone()])?;
    }
    call.apply("case", branches)
}

/// The argument at a position, counted from 1.
fn elt(call: Call) -> Bound {
    let numbered =
        call.arguments[1..].iter().zip(1..).flat_map(|(value, position)| [Node::int(position), value.clone()]);
    let missing = call.argument(0).map(DataType::Null, |batch| {
        batch.for_each(|_| Err("there is no argument at that position".into()));
        Ok(arrow::array::new_null_array(batch.output, batch.rows))
    });
    searched_case(&call, "=", &[call.argument(0)].into_iter().chain(numbered).chain([missing]).collect::<Vec<_>>())
}

fn coalesce(call: Call) -> Bound {
    let call = call.unify_all()?;
    let data_type = call.type_of(0).clone();
    Ok(Node::new(Operation::Coalesce, call.arguments, data_type))
}
