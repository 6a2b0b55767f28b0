//! Subqueries in the places where DataFusion takes only an aggregate's one value.

use datafusion::sql::sqlparser::ast::{Expr, GroupByExpr, Query, Select, SelectItem, SetExpr};

use super::{Rewriter, Rewritten};
use crate::rules::query::tree;
use crate::rules::syntax::{self, call, text};

impl Rewriter<'_> {
    pub(super) fn subqueries(&self, select: &mut Select) -> Rewritten {
        tree::each_own(&mut select.projection, |expression| self.as_value(expression, true))?;
        select.selection.iter_mut().try_for_each(|condition| self.as_condition(condition, true))
    }

    /// A condition that keeps rows, so that null and false are alike. `is_alone` if it drops them on its own.
    fn as_condition(&self, condition: &mut Expr, is_alone: bool) -> Rewritten {
        if let Some((name @ ("and" | "or"), parts)) = syntax::as_call(condition) {
            let mut parts = parts.to_vec();
            parts.iter_mut().try_for_each(|part| self.as_condition(part, is_alone && name == "and"))?;
            *condition = call(name, parts);
            return Ok(());
        }
        match condition {
            Expr::InSubquery { expr, subquery, negated: false }
                if let Some(("struct", values)) = syntax::as_call(expr) =>
            {
                let names: Vec<_> = (0..values.len()).map(|at| format!("listed {at}")).collect();
                let equal =
                    names.iter().zip(values).map(|(name, value)| call("=", [tree::column(name), value.clone()]));
                let rows = tree::select(
                    vec![tree::star()],
                    [tree::derived((**subquery).clone(), tree::alias("listed", &names))],
                );
                let subquery = tree::query(Select { selection: Some(call("and", equal)), ..rows }).into();
                *condition = Expr::Exists { subquery, negated: false };
                Ok(())
            }
            Expr::InSubquery { negated, .. } if is_alone || !*negated => Ok(()),
            _ => tree::each_own(condition, |expression| self.as_value(expression, false)),
        }
    }

    fn as_value(&self, expression: &mut Expr, is_selected: bool) -> Rewritten {
        *expression = match expression {
            Expr::Exists { subquery, negated } if is_selected => {
                let has_rows = self.has_more(0, subquery, None)?;
                if *negated { call("not", [has_rows]) } else { has_rows }
            }
            // As in Spark, both `IN` and `NOT IN` are false where a null leaves them open.
            Expr::InSubquery { expr, subquery, negated } => {
                let (has, listed) = (|condition| self.has_more(0, subquery, condition), || tree::column("listed"));
                let is_found = has(Some(call("=", [listed(), self.repeat(&**expr)?])))?;
                if *negated {
                    let is_sought_null = call("and", [call("isnull", [(**expr).clone()]), has(None)?]);
                    call("not", [call("or", [is_found, is_sought_null, has(Some(call("isnull", [listed()])))?])])
                } else {
                    is_found
                }
            }
            Expr::Subquery(subquery) if is_lookup(subquery) && self.schema((**subquery).clone()).is_err() => {
                let value = Expr::Function(tree::function("max", [tree::column("listed")]));
                let fault = call(
                    "assert_true",
                    [call("not", [self.has_more(1, subquery, None)?]), text("a subquery gives more than one row")],
                );
                call("if", [call("isnull", [fault]), self.over(value, subquery, true, None)?, tree::null()])
            }
            _ => return Ok(()),
        };
        Ok(())
    }

    /// Whether a query has more than so many rows that meet a condition on its one column, `listed`.
    fn has_more(&self, count: usize, query: &Query, condition: Option<Expr>) -> Rewritten<Expr> {
        let rows = self.over(Expr::Function(tree::count()), query, condition.is_some(), condition)?;
        Ok(call(">", [rows, tree::number(count)]))
    }

    /// An aggregate over a query's rows. If it `is_named`, the query's one column is `listed`.
    fn over(&self, aggregate: Expr, query: &Query, is_named: bool, selection: Option<Expr>) -> Rewritten<Expr> {
        let (mut query, mut alias) = (self.repeat(query)?, None);
        // DataFusion loses what a query reads of the outer row if the query has an alias.
        match &mut *query.body {
            _ if !is_named => {}
            SetExpr::Select(select) if let [SelectItem::UnnamedExpr(value)] = &select.projection[..] => {
                select.projection = vec![tree::named(value.clone(), "listed")];
            }
            SetExpr::Select(select) if let [SelectItem::ExprWithAlias { alias: name, .. }] = &select.projection[..] => {
                let item = tree::named(Expr::Identifier(name.clone()), "listed");
                query = tree::query(tree::select(vec![item], [tree::derived(query, None)]));
            }
            _ => alias = tree::alias("list", &["listed".into()]),
        }
        let rows = tree::select(vec![tree::named(aggregate, "value")], [tree::derived(query, alias)]);
        Ok(Expr::Subquery(tree::query(Select { selection, ..rows }).into()))
    }
}

/// Whether a query selects a value of each row, with no aggregate or limit.
fn is_lookup(query: &Query) -> bool {
    let SetExpr::Select(select) = &*query.body else { return false };
    let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    !tree::has(&select.projection, |part| matches!(part, Expr::Function(_)))
        && !is_grouped
        && query.limit_clause.is_none()
}
