//! Set operations, and the order of a query's rows.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, OrderBy, OrderByExpr, OrderByKind, Query, Select, SelectItem, SetExpr, SetOperator, SetQuantifier,
    WindowSpec, WindowType,
};

use super::{Rewriter, Rewritten};
use crate::rules::query::tree;

/// `SORT BY` and `CLUSTER BY` order each of Spark's partitions, and a result here is one.
pub(super) fn sort_as_a_whole(select: &mut Select, order: &mut Option<OrderBy>) {
    let ascending = |expr| OrderByExpr { expr, options: Default::default(), with_fill: None };
    let keys: Vec<_> = select.sort_by.drain(..).chain(select.cluster_by.drain(..).map(ascending)).collect();
    select.distribute_by.clear();
    if order.is_none() && !keys.is_empty() {
        *order = Some(OrderBy { kind: OrderByKind::Expressions(keys), interpolate: None });
    }
}

impl Rewriter<'_> {
    /// A side of a set operation.
    pub(super) fn branch(&self, body: &mut SetExpr) -> Rewritten {
        stacker::maybe_grow(128 << 10, 2 << 20, || match body {
            SetExpr::Select(select) => self.select(select, &mut None),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                self.branch(left).and_then(|()| self.branch(right))?;
                *op = if *op == SetOperator::Minus { SetOperator::Except } else { *op };
                if *op != SetOperator::Union && *set_quantifier == SetQuantifier::All {
                    *body = self.by_occurrence(*op, left, right)?;
                }
                Ok(())
            }
            _ => Ok(()),
        })
    }

    /// DataFusion's `EXCEPT ALL` and `INTERSECT ALL` only ask whether a row is on the right, and not how often. So
    /// equal rows are numbered on both sides.
    fn by_occurrence(&self, op: SetOperator, left: &SetExpr, right: &SetExpr) -> Rewritten<SetExpr> {
        let names = self.columns(tree::query_of(left.clone()))?;
        let columns = || names.iter().map(|name| tree::column(name));
        let numbered = |side: &SetExpr, name| {
            let window = WindowSpec {
                window_name: None,
                partition_by: columns().collect(),
                order_by: Vec::new(),
                window_frame: None,
            };
            let number = Function { over: Some(WindowType::WindowSpec(window)), ..tree::function("row_number", []) };
            let items = vec![tree::star(), tree::named(Expr::Function(number), "nth of its kind")];
            SetExpr::Select(
                tree::select(items, [tree::derived(tree::query_of(side.clone()), tree::alias(name, &names))]).into(),
            )
            .into()
        };
        let (left, right) = (numbered(left, "left side"), numbered(right, "right side"));
        let rows = tree::query_of(SetExpr::SetOperation { left, op, set_quantifier: SetQuantifier::All, right });
        Ok(SetExpr::Select(
            tree::select(columns().map(SelectItem::UnnamedExpr).collect(), [tree::derived(rows, None)]).into(),
        ))
    }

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
