//! Building and searching the syntax trees of queries.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident, Query, Select,
    SelectItem, SetExpr, TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins, Value, Visit, VisitMut,
    VisitorMut, visit_expressions,
};

use crate::rules::{RuleError, syntax};

/// `SELECT *`, which has every other clause empty.
static BARE: LazyLock<(Query, Select)> = LazyLock::new(|| {
    let parse = |(tokens, _)| syntax::parse_tokens(tokens, |parser| parser.parse_query());
    let query = *syntax::tokenize("SELECT *").and_then(parse).expect("the query is valid");
    let select = query.body.as_select().cloned().expect("the query is a select");
    (query, select)
});

pub(super) fn name(name: &str) -> Ident {
    Ident::with_quote('`', name)
}

pub(super) fn column(column: &str) -> Expr {
    Expr::Identifier(name(column))
}

pub(super) fn number(value: usize) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

pub(super) fn null() -> Expr {
    Expr::value(Value::Null)
}

pub(super) fn named(expr: Expr, alias: &str) -> SelectItem {
    SelectItem::ExprWithAlias { expr, alias: name(alias) }
}

pub(super) fn star() -> SelectItem {
    SelectItem::Wildcard(Default::default())
}

/// The name of the column that a select item gives, if it has one of its own.
pub(super) fn name_of(item: &SelectItem) -> Option<&str> {
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(&alias.value),
        SelectItem::UnnamedExpr(expression) => column_name(expression),
        _ => None,
    }
}

pub(super) fn column_name(expression: &Expr) -> Option<&str> {
    match expression {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(path) => Some(&path.last()?.value),
        _ => None,
    }
}

/// A call of one of DataFusion's own functions.
pub(super) fn function(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Function {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    }
}

/// The plain arguments among some.
pub(super) fn plain(arguments: &[FunctionArg]) -> Vec<Expr> {
    let plain = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression.clone()),
        _ => None,
    };
    arguments.iter().filter_map(plain).collect()
}

pub(super) fn arguments(call: &Function) -> Vec<Expr> {
    if let FunctionArguments::List(list) = &call.args { plain(&list.args) } else { Vec::new() }
}

pub(super) fn count() -> Function {
    function("count", [number(1)])
}

/// Keeps an aggregate from the rows that fail a condition.
pub(super) fn restrict(aggregate: &mut Function, condition: Expr) {
    aggregate.filter = Some(Box::new(match aggregate.filter.take() {
        Some(own) => syntax::call("and", [*own, condition]),
        None => condition,
    }));
}

pub(super) fn select(projection: Vec<SelectItem>, from: impl IntoIterator<Item = TableFactor>) -> Select {
    let from = from.into_iter().map(|relation| TableWithJoins { relation, joins: Vec::new() }).collect();
    Select { projection, from, ..BARE.1.clone() }
}

pub(super) fn query_of(body: SetExpr) -> Query {
    Query { body: body.into(), ..BARE.0.clone() }
}

pub(super) fn query(select: Select) -> Query {
    query_of(SetExpr::Select(select.into()))
}

pub(super) fn alias(table: &str, columns: &[String]) -> Option<TableAlias> {
    let columns = columns.iter().map(|column| TableAliasColumnDef { name: name(column), data_type: None }).collect();
    Some(TableAlias { explicit: true, name: name(table), columns, at: None })
}

pub(super) fn derived(query: Query, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery: query.into(), alias, sample: None }
}

/// The name by which a table's columns are qualified.
pub(super) fn qualifier(table: &TableFactor) -> Option<&str> {
    match table {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::NestedJoin { alias: Some(alias), .. } => Some(&alias.name.value),
        TableFactor::Table { name, .. } => Some(&name.0.last()?.as_ident()?.value),
        _ => None,
    }
}

/// Whether any expression within a node passes a test.
pub(super) fn has(node: &impl Visit, test: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(node, |part| if test(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
}

/// Shows each expression that is in no subquery, after its parts.
pub(super) fn each_own(
    node: &mut impl VisitMut,
    visit: impl FnMut(&mut Expr) -> Result<(), RuleError>,
) -> Result<(), RuleError> {
    struct Own<F> {
        depth: usize,
        visit: F,
    }
    impl<F: FnMut(&mut Expr) -> Result<(), RuleError>> VisitorMut for Own<F> {
        type Break = RuleError;

        fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<RuleError> {
            self.depth += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<RuleError> {
            self.depth -= 1;
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<RuleError> {
            flow(if self.depth == 0 { (self.visit)(expression) } else { Ok(()) })
        }
    }
    outcome(node.visit(&mut Own { depth: 0, visit }))
}

pub(super) fn flow(outcome: Result<(), RuleError>) -> ControlFlow<RuleError> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

pub(super) fn outcome(flow: ControlFlow<RuleError>) -> Result<(), RuleError> {
    flow.break_value().map_or(Ok(()), Err)
}
