//! The forms of `ROLLUP`, `CUBE` and `GROUPING SETS` that DataFusion would pass over, or take for constants.

use datafusion::sql::sqlparser::ast::{Expr, GroupByExpr, GroupByWithModifier, Select, SelectItem};

use super::Rewritten;
use crate::rules::RuleError;
use crate::rules::query::tree;

pub(super) fn spell_out(select: &mut Select) -> Rewritten {
    let (groups, modifiers) = match &mut select.group_by {
        GroupByExpr::Expressions(groups, modifiers) => (groups, modifiers),
        GroupByExpr::All(modifiers) if modifiers.is_empty() => return Ok(()),
        GroupByExpr::All(_) => return Err(RuleError::new("`GROUP BY ALL` takes no `WITH`")),
    };
    for modifier in modifiers.drain(..) {
        let keys = groups.drain(..).map(|key| vec![key]).collect();
        groups.push(match modifier {
            GroupByWithModifier::Rollup => Expr::Rollup(keys),
            GroupByWithModifier::Cube => Expr::Cube(keys),
            GroupByWithModifier::GroupingSets(sets) => sets,
            GroupByWithModifier::Totals => return Err(RuleError::new("`WITH TOTALS` is not supported")),
        });
    }
    let mut keys = Vec::new();
    for group in groups {
        let (Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets)) = group else {
            keys.push(group.clone());
            continue;
        };
        for key in sets.iter_mut().flatten() {
            let position = key.to_string().parse::<usize>().ok().and_then(|position| position.checked_sub(1));
            if let Some(SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) =
                position.and_then(|position| select.projection.get(position))
            {
                *key = expr.clone();
            }
            keys.extend((!keys.contains(key)).then(|| key.clone()));
        }
    }
    // `grouping_id()` is about all the keys.
    tree::each_own(select, |expression| {
        if let Expr::Function(call) = expression
            && call.name.to_string() == "grouping"
            && tree::arguments(call).is_empty()
        {
            *call = tree::function("grouping", keys.clone());
        }
        Ok(())
    })
}
