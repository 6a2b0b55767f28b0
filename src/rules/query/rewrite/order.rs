//! The order of a query's rows.

use datafusion::sql::sqlparser::ast::{
    ExceptSelectItem, Expr, OrderBy, OrderByExpr, OrderByKind, Query, Select, SelectItem, WildcardAdditionalOptions,
};

use super::{Rewriter, Rewritten};
use crate::rules::query::tree;
use crate::rules::scope::same_name;

/// `SORT BY` and `CLUSTER BY` order each of Spark's partitions, and a result here is one.
pub(super) fn sort_as_a_whole(select: &mut Select, order: &mut Option<OrderBy>) {
    let ascending = |expr| OrderByExpr { expr, options: Default::default(), with_fill: None };
    let keys: Vec<_> = select.sort_by.drain(..).chain(select.cluster_by.drain(..).map(ascending)).collect();
    select.distribute_by.clear();
    if order.is_none() && !keys.is_empty() {
        *order = Some(OrderBy { kind: OrderByKind::Expressions(keys), interpolate: None });
    }
}

/// DataFusion confuses a table's column with an item that has its name, as in `SELECT sum(n) AS n .. ORDER BY max(n)`.
/// Where a key might be taken so, the keys become further items. Returns what selects all the others from them.
pub(super) fn select_keys(select: &mut Select, order: &mut Option<OrderBy>) -> Option<SelectItem> {
    let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) =
        order.as_mut().filter(|_| select.distinct.is_none())
    else {
        return None;
    };
    let is_alias = |part: &Expr| {
        let aliases = select.projection.iter().filter(|item| matches!(item, SelectItem::ExprWithAlias { .. }));
        aliases
            .filter_map(tree::name_of)
            .any(|alias| tree::column_name(part).is_some_and(|name| same_name(alias, name)))
    };
    let is_confused = |part: &Expr| match part {
        Expr::Function(_) => tree::has(part, is_alias),
        _ => matches!(part, Expr::CompoundIdentifier(_)) && is_alias(part),
    };
    if !tree::has(&*keys, is_confused) {
        return None;
    }
    let is_selected = |key: &Expr| matches!(key, Expr::Value(_)) || matches!(key, Expr::Identifier(_)) && is_alias(key);
    let (mut items, mut names) = (Vec::new(), Vec::new());
    for key in keys.iter_mut().filter(|key| !is_selected(&key.expr)) {
        let name = format!("sort key {}", names.len());
        items.push(tree::named(std::mem::replace(&mut key.expr, tree::column(&name)), &name));
        names.push(tree::name(&name));
    }
    select.projection.extend(items);
    let except = ExceptSelectItem { first_element: names.pop()?, additional_elements: names };
    Some(SelectItem::Wildcard(WildcardAdditionalOptions { opt_except: Some(except), ..Default::default() }))
}

impl Rewriter<'_> {
    pub(super) fn order_by_all(&self, query: &mut Query) -> Rewritten {
        if let Some(OrderBy { kind, .. }) = &mut query.order_by
            && let OrderByKind::All(options) = *kind
        {
            let positions = 1..=self.columns(tree::query_of((*query.body).clone()))?.len();
            let key = |position| OrderByExpr { expr: tree::number(position), options, with_fill: None };
            *kind = OrderByKind::Expressions(positions.map(key).collect());
        }
        Ok(())
    }
}
