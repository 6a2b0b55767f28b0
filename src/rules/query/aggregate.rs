//! Spark's aggregates and window functions in terms of DataFusion's, and its answers where the two differ.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, Function, FunctionArgumentClause, FunctionArguments, NullTreatment, OrderByExpr, Statement,
    Subscript, Value, WindowFrameBound, WindowSpec, WindowType,
};

use super::planner::CallPlanner;
use super::rewrite::GENERATORS;
use super::tree::{self, flow, null, outcome};
use crate::rules::decimal::{MAX_PRECISION, Shape};
use crate::rules::syntax::{call, text};
use crate::rules::types::type_name;
use crate::rules::{RuleError, functions, syntax};

/// The call that wraps an aggregate whose types need adjusting.
pub(super) const ADJUST: &str = "numeric aggregate";

/// Spark's names, each with the function that does its work.
const ALIASES: [(&str, &str); 20] = [
    ("any", "bool_or"),
    ("any_value", "first_value"),
    ("approx_count_distinct", "approx_distinct"),
    ("approx_percentile", "collect_list"),
    ("count_if", "count"),
    ("every", "bool_and"),
    ("first", "first_value"),
    ("grouping_id", "grouping"),
    ("last", "last_value"),
    ("listagg", "string_agg"),
    ("max_by", "last_value"),
    ("mean", "avg"),
    ("min_by", "first_value"),
    ("mode", "collect_list"),
    ("percentile", "percentile_cont"),
    ("percentile_approx", "collect_list"),
    ("percentile_disc", "collect_list"),
    ("some", "bool_or"),
    ("std", "stddev"),
    ("variance", "var_samp"),
];

/// Resolves the names of all functions that are not scalar, and refuses those that are unknown.
pub(super) fn resolve(state: &SessionState, statement: &mut Statement) -> Result<(), RuleError> {
    outcome(ast::visit_expressions_mut(statement, |expression| {
        let resolved = match std::mem::replace(expression, null()) {
            ast::Expr::Function(function) => resolved(state, function),
            ast::Expr::CompoundFieldAccess { root, access_chain } => access_chain.into_iter().try_fold(*root, accessed),
            other => Ok(other),
        };
        flow(resolved.map(|resolved| *expression = resolved))
    }))
}

/// An element or a field of an aggregate's or a subquery's value. DataFusion would count elements from 1.
fn accessed(value: ast::Expr, access: AccessExpr) -> Result<ast::Expr, RuleError> {
    match access {
        AccessExpr::Subscript(Subscript::Index { index }) => Ok(call("[]", [value, index])),
        AccessExpr::Dot(ast::Expr::Identifier(field)) => Ok(call("[]", [value, text(field.value)])),
        other => Err(RuleError::new(format!("`{other}` is not supported"))),
    }
}

fn resolved(state: &SessionState, mut function: Function) -> Result<ast::Expr, RuleError> {
    let written = function.name.to_string().to_lowercase();
    // The parser reads the outermost call of a `PIVOT` itself.
    if functions::exists(&written) {
        return Ok(call(&written, tree::arguments(&function)));
    }
    let name = ALIASES.iter().find(|(alias, _)| *alias == written).map_or(&*written, |(_, name)| name);
    let own = state.aggregate_functions().keys().chain(state.window_functions().keys()).map(String::as_str);
    let known = own.chain(ALIASES.map(|(alias, _)| alias)).chain(GENERATORS);
    if !known.clone().any(|known| known == written) {
        return Err(functions::unknown(&function.name.to_string(), known));
    }
    function.name = ast::Ident::new(name).into();
    if let Some(WindowType::WindowSpec(window)) = &mut function.over {
        restore_offsets(window);
    }
    adapted(&written, function)
}

/// DataFusion takes the bound of a frame only as the parser's own literal.
pub(super) fn restore_offsets(window: &mut WindowSpec) {
    let bounds =
        window.window_frame.iter_mut().flat_map(|frame| [Some(&mut frame.start_bound), frame.end_bound.as_mut()]);
    for bound in bounds.flatten() {
        let (WindowFrameBound::Preceding(Some(offset)) | WindowFrameBound::Following(Some(offset))) = bound else {
            continue;
        };
        **offset = match syntax::as_call(offset) {
            Some(("interval literal", [value])) => ast::Expr::Interval(ast::Interval {
                value: value.clone().into(),
                leading_field: None,
                leading_precision: None,
                last_field: None,
                fractional_seconds_precision: None,
            }),
            Some((syntax::NUMBER, [digits])) if let Some(digits) = syntax::as_text(digits) => {
                ast::Expr::value(Value::Number(digits.into(), false))
            }
            _ => continue,
        };
    }
}

/// A function with other arguments, and all its clauses.
fn given(function: &Function, arguments: impl IntoIterator<Item = ast::Expr>) -> Function {
    let mut function = function.clone();
    if let (FunctionArguments::List(own), FunctionArguments::List(new)) =
        (&mut function.args, tree::function("", arguments).args)
    {
        own.args = new.args;
    }
    function
}

fn renamed(function: Function, name: &str) -> Function {
    Function { name: ast::Ident::new(name).into(), ..function }
}

fn ordered(mut function: Function, order: Vec<OrderByExpr>) -> Function {
    if let FunctionArguments::List(list) = &mut function.args {
        list.clauses.extend((!order.is_empty()).then_some(FunctionArgumentClause::OrderBy(order)));
    }
    function
}

/// Spark's function as `written`, given the one that does its work.
fn adapted(written: &str, mut function: Function) -> Result<ast::Expr, RuleError> {
    let (arguments, order) = (tree::arguments(&function), function.within_group.clone());
    let with = |arguments: &[&ast::Expr]| given(&function, arguments.iter().copied().cloned());
    let double = |value: &ast::Expr| call("cast", [value.clone(), text("double")]);
    let is_known = |value: &ast::Expr| call("not", [call("isnull", [value.clone()])]);
    let is_plain = matches!(&function.args, FunctionArguments::List(list) if list.clauses.is_empty());
    Ok(match (written, &arguments[..], &order[..]) {
        ("sum" | "avg" | "mean" | "median", ..) => call(ADJUST, [ast::Expr::Function(function)]),
        ("count_if", [condition], _) => {
            let yes = ast::Expr::value(Value::Boolean(true));
            ast::Expr::Function(with(&[&call("if", [condition.clone(), yes, null()])]))
        }
        ("count", [_, _, ..], _) => {
            let whole =
                call("if", [call("and", arguments.iter().map(is_known)), call("struct", arguments.clone()), null()]);
            ast::Expr::Function(with(&[&whole]))
        }
        ("array_agg", ..) if is_plain => ast::Expr::Function(renamed(function, "collect_list")),
        ("array_agg", ..) => {
            function.null_treatment.get_or_insert(NullTreatment::IgnoreNulls);
            ast::Expr::Function(function)
        }
        ("first" | "first_value" | "last" | "last_value" | "any_value", [value, skips_nulls], _) => {
            let ast::Expr::Value(ast::ValueWithSpan { value: Value::Boolean(skips_nulls), .. }) = skips_nulls else {
                return Err(RuleError::new(format!("`{written}` takes TRUE or FALSE as argument 2")));
            };
            let null_treatment = skips_nulls.then_some(NullTreatment::IgnoreNulls).or(function.null_treatment);
            ast::Expr::Function(Function { null_treatment, ..with(&[value]) })
        }
        // DataFusion's default must be a constant.
        ("lag" | "lead", [value, offset, default], _)
            if function.null_treatment != Some(NullTreatment::IgnoreNulls) =>
        {
            let has_row = is_known(&ast::Expr::Function(with(&[&tree::number(1), offset])));
            call("if", [has_row, ast::Expr::Function(with(&[value, offset])), default.clone()])
        }
        ("listagg" | "string_agg", [value, separator @ ..], _) if separator.len() < 2 => {
            let texts = with(&[&call("cast", [value.clone(), text("string")]), separator.first().unwrap_or(&text(""))]);
            ast::Expr::Function(ordered(Function { within_group: Vec::new(), ..texts }, order.clone()))
        }
        ("max_by" | "min_by", [value, key], _) if function.over.is_some() => {
            let pair = call("if", [is_known(key), call("struct", [key.clone(), value.clone()]), null()]);
            call("[]", [ast::Expr::Function(renamed(with(&[&pair]), &written[..3])), text("col2")])
        }
        ("max_by" | "min_by", [value, key], _) => {
            let order = OrderByExpr { expr: key.clone(), options: Default::default(), with_fill: None };
            let mut last = ordered(with(&[value]), vec![order]);
            tree::restrict(&mut last, is_known(key));
            ast::Expr::Function(last)
        }
        ("percentile", [value, shares], _) => {
            let one = |share| ast::Expr::Function(with(&[&double(value), &double(share)]));
            match syntax::as_call(shares) {
                Some(("array", shares)) => call("array", shares.iter().map(one)),
                _ => one(shares),
            }
        }
        ("percentile_approx" | "approx_percentile", [value, shares] | [value, shares, _], _) => {
            call("value at share", [ast::Expr::Function(with(&[value])), shares.clone()])
        }
        ("percentile_disc", [share], [order]) => {
            let values = Function { within_group: Vec::new(), ..with(&[&double(&order.expr)]) };
            let name = if order.options.asc == Some(false) { "value at share from the top" } else { "value at share" };
            call(name, [ast::Expr::Function(values), share.clone()])
        }
        ("mode", [value] | [value, _], []) => call("commonest value", [ast::Expr::Function(with(&[value]))]),
        (
            "max_by" | "min_by" | "percentile" | "percentile_approx" | "approx_percentile" | "percentile_disc" | "mode",
            ..,
        ) => {
            return Err(RuleError::new(format!("`{written}` cannot take these arguments"))
                .with_hint("docs/rules.md lists the aggregates"));
        }
        _ => ast::Expr::Function(function),
    })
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
