//! Spark's names for DataFusion's aggregates, and its answers where the two differ.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg::Unnamed, FunctionArgExpr::Expr as Given, FunctionArguments, Statement, Value,
};

use super::planner::CallPlanner;
use crate::rules::decimal::{MAX_PRECISION, Shape};
use crate::rules::types::type_name;
use crate::rules::{RuleError, functions, syntax};

/// The call that wraps an aggregate whose types need adjusting.
pub(super) const ADJUST: &str = "numeric aggregate";

const ALIASES: [(&str, &str); 16] = [
    ("any", "bool_or"),
    ("approx_count_distinct", "approx_distinct"),
    ("count_if", "count"),
    ("every", "bool_and"),
    ("explode", "unnest"),
    ("explode_outer", "unnest_outer"),
    ("first", "first_value"),
    ("last", "last_value"),
    ("listagg", "string_agg"),
    ("max_by", "last_value"),
    ("mean", "avg"),
    ("min_by", "first_value"),
    ("percentile", "percentile_cont"),
    ("some", "bool_or"),
    ("std", "stddev"),
    ("variance", "var_samp"),
];

/// Resolves the names of all functions that are not scalar, and refuses those that are unknown.
pub(super) fn resolve(state: &SessionState, statement: &mut Statement) -> Result<(), RuleError> {
    let known = || state.aggregate_functions().keys().chain(state.window_functions().keys()).map(String::as_str);
    let unknown = ast::visit_expressions_mut(statement, |expression| {
        let ast::Expr::Function(call) = expression else { return ControlFlow::Continue(()) };
        let written = call.name.to_string().to_lowercase();
        let name = ALIASES.iter().find(|(alias, _)| *alias == written).map_or(&*written, |(_, name)| name);
        if name == written && !known().any(|known| known == name) {
            return ControlFlow::Break(functions::unknown(&call.name.to_string(), known()));
        }
        call.name = ast::Ident::new(name).into();
        if let Err(error) = adapt_arguments(&written, call) {
            return ControlFlow::Break(error);
        }
        if matches!(name, "sum" | "avg" | "median") {
            *expression = syntax::call(ADJUST, [expression.clone()]);
        }
        ControlFlow::Continue(())
    });
    unknown.break_value().map_or(Ok(()), Err)
}

/// Turns the arguments of Spark's function into those of the one that stands for it.
fn adapt_arguments(written: &str, call: &mut ast::Function) -> Result<(), RuleError> {
    let FunctionArguments::List(list) = &mut call.args else { return Ok(()) };
    match (written, &mut list.args[..]) {
        ("count_if", [Unnamed(Given(condition))]) => {
            let [yes, null] = [Value::Boolean(true), Value::Null].map(ast::Expr::value);
            *condition = syntax::call("if", [condition.clone(), yes, null]);
        }
        ("listagg", [_]) => list.args.push(Unnamed(Given(syntax::text("")))),
        ("percentile", [Unnamed(Given(value)), Unnamed(Given(share))]) => {
            [value, share]
                .into_iter()
                .for_each(|part| *part = syntax::call("cast", [part.clone(), syntax::text("double")]));
        }
        ("max_by" | "min_by", [_, Unnamed(Given(order))]) if call.over.is_none() => {
            let is_known = syntax::call("not", [syntax::call("isnull", [order.clone()])]);
            call.filter = Some(Box::new(
                call.filter.take().map_or(is_known.clone(), |own| syntax::call("and", [*own, is_known])),
            ));
            let order = ast::OrderByExpr { expr: order.clone(), options: Default::default(), with_fill: None };
            list.clauses.push(ast::FunctionArgumentClause::OrderBy(vec![order]));
            list.args.pop();
        }
        ("max_by" | "min_by", _) => {
            return Err(RuleError::new(format!("`{written}` takes two arguments, and no window")));
        }
        _ => {}
    }
    Ok(())
}

/// DataFusion's `sum` of `bigint` wraps around, and its `avg` of decimals truncates. Both run in a wider type here.
pub(super) fn adjust(planner: &CallPlanner, mut aggregate: Expr, schema: &DFSchema) -> Result<Expr> {
    let (name, arguments) = match &mut aggregate {
        Expr::AggregateFunction(call) => (call.func.name(), &mut call.params.args),
        Expr::WindowFunction(call) => (call.fun.name(), &mut call.params.args),
        _ => return Ok(aggregate),
    };
    let [argument] = &mut arguments[..] else { return Ok(aggregate) };
    let given = argument.get_type(schema)?;
    let (input, output) = match (name, Shape::of(&given).filter(|_| given.is_decimal())) {
        ("sum", _) if given == DataType::Int64 => (Shape::nearest(&given).into(), Some(given)),
        ("avg", Some(Shape { precision, scale })) if precision + 5 <= MAX_PRECISION => {
            let shape = |more: i32| DataType::from(Shape { precision: precision + more, scale: scale + more });
            (shape(1), Some(shape(4)))
        }
        _ if (name == "median" && given.is_numeric()) || given.is_string() => (DataType::Float64, None),
        _ => return Ok(aggregate),
    };
    let cast = |value: Expr, to: &DataType| planner.call("cast", vec![value, lit(type_name(to))], schema);
    *argument = cast(argument.clone(), &input)?;
    match output {
        Some(output) => cast(aggregate, &output),
        None => Ok(aggregate),
    }
}
