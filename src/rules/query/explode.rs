//! `LATERAL VIEW explode(..)`, which DataFusion lacks, as a subquery that explodes in its select list.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, LateralView, Select, SelectItem, SetExpr, Statement, TableAlias, TableFactor, TableWithJoins,
    VisitMut, VisitorMut, visit_expressions_mut,
};

use crate::rules::{RuleError, syntax};

pub(super) fn rewrite_lateral_views(statement: &mut Statement) -> Result<(), RuleError> {
    statement.visit(&mut LateralViews).break_value().map_or(Ok(()), Err)
}

struct LateralViews;

impl VisitorMut for LateralViews {
    type Break = RuleError;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<RuleError> {
        while !select.lateral_views.is_empty() {
            let view = select.lateral_views.remove(0);
            if let Err(error) = rewrite(select, view) {
                return ControlFlow::Break(error);
            }
        }
        ControlFlow::Continue(())
    }
}

fn rewrite(select: &mut Select, view: LateralView) -> Result<(), RuleError> {
    let LateralView { lateral_view: Expr::Function(mut call), lateral_view_name, lateral_col_alias, outer } = view
    else {
        return Err(RuleError::new("`LATERAL VIEW` takes `explode` or `explode_outer`"));
    };
    if outer && call.name.to_string().eq_ignore_ascii_case("explode") {
        call.name = Ident::new("explode_outer").into();
    }
    let column = match &lateral_col_alias[..] {
        [] => Ident::new("col"),
        [column] => column.clone(),
        _ => return Err(RuleError::new("`explode` gives one column, so its `LATERAL VIEW` takes one name")),
    };
    let table = match &select.from[..] {
        [TableWithJoins { relation, joins }] if joins.is_empty() => name_of(relation),
        _ => return Err(RuleError::new("`LATERAL VIEW` follows one table").with_hint("put the join in a subquery")),
    };
    // The new column joins the table's own, so the view's name no longer leads to it.
    let _ = visit_expressions_mut(select, |expression| {
        if let Expr::CompoundIdentifier(path) = expression
            && path[0].value == lateral_view_name.to_string()
            && path[1].value == column.value
        {
            path[0] = table.clone();
        }
        ControlFlow::<()>::Continue(())
    });
    let mut subquery = syntax::parse_tokens(syntax::tokenize("SELECT *")?.0, |parser| parser.parse_query())?;
    if let SetExpr::Select(inner) = &mut *subquery.body {
        inner.projection.push(SelectItem::ExprWithAlias { expr: Expr::Function(call), alias: column });
        inner.from = std::mem::take(&mut select.from);
    }
    let alias = Some(TableAlias { explicit: true, name: table, columns: Vec::new(), at: None });
    let relation = TableFactor::Derived { lateral: false, subquery, alias, sample: None };
    select.from = vec![TableWithJoins { relation, joins: Vec::new() }];
    Ok(())
}

fn name_of(table: &TableFactor) -> Ident {
    let name = match table {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(&alias.name)
        }
        TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
        _ => None,
    };
    name.cloned().unwrap_or_else(|| Ident::new("exploded"))
}
