//! Set operations.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, SelectItem, SetExpr, SetOperator, SetQuantifier, WindowSpec, WindowType,
};

use super::{Rewriter, Rewritten};
use crate::rules::query::tree;
use crate::rules::syntax;

impl Rewriter<'_> {
    /// A query's body, or a side of a set operation.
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
            SetExpr::Values(values) => {
                let cells = values.rows.iter_mut().flat_map(|row| row.iter_mut());
                cells.for_each(|cell| *cell = syntax::typed_number(std::mem::replace(cell, tree::null())));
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
}
