//! Positions inside `ROLLUP`, `CUBE` and `GROUPING SETS`, which DataFusion would take for constants.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, GroupByExpr, Select, SelectItem, Statement, VisitMut, VisitorMut};

pub(super) fn resolve_positions(statement: &mut Statement) {
    let _ = statement.visit(&mut Positions);
}

struct Positions;

impl VisitorMut for Positions {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let GroupByExpr::Expressions(groups, _) = &mut select.group_by else { return ControlFlow::Continue(()) };
        for group in groups {
            let (Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets)) = group else { continue };
            for key in sets.iter_mut().flatten() {
                let position = key.to_string().parse::<usize>().ok().and_then(|position| position.checked_sub(1));
                if let Some(SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) =
                    position.and_then(|position| select.projection.get(position))
                {
                    *key = expr.clone();
                }
            }
        }
        ControlFlow::Continue(())
    }
}
