//! `USING` and `NATURAL` as `ON`. DataFusion would give either side's key, even one that an outer join has made null.

use datafusion::sql::sqlparser::ast::{
    Expr, JoinConstraint, JoinOperator, OrderBy, Select, SelectItem, TableFactor, TableWithJoins,
};

use super::{Rewriter, Rewritten};
use crate::rules::RuleError;
use crate::rules::query::tree;
use crate::rules::scope::same_name;
use crate::rules::syntax::call;

/// One of the columns that `*` stands for.
struct Visible {
    name: String,
    value: Expr,
    /// Whether it stands for a key of both sides, so that its bare name is not ambiguous.
    is_merged: bool,
}

/// Whose key a join gives, and whether it gives the right side's other columns.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Inner,
    Left,
    Right,
    Full,
    Filtering,
}

fn parts(operator: &mut JoinOperator) -> Option<(Kind, &mut JoinConstraint)> {
    use JoinOperator::*;
    match operator {
        Semi(constraint) => *operator = LeftSemi(constraint.clone()),
        Anti(constraint) => *operator = LeftAnti(constraint.clone()),
        _ => {}
    }
    Some(match operator {
        Join(constraint) | Inner(constraint) | CrossJoin(constraint) => (Kind::Inner, constraint),
        Left(constraint) | LeftOuter(constraint) => (Kind::Left, constraint),
        Right(constraint) | RightOuter(constraint) => (Kind::Right, constraint),
        FullOuter(constraint) => (Kind::Full, constraint),
        LeftSemi(constraint) | LeftAnti(constraint) => (Kind::Filtering, constraint),
        _ => return None,
    })
}

/// The kinds of the joins by `USING` or `NATURAL`, those in brackets included.
fn merging(tables: &mut TableWithJoins, kinds: &mut Vec<Kind>) {
    let joins = tables.joins.iter_mut().filter_map(|join| parts(&mut join.join_operator));
    kinds.extend(
        joins.filter(|(_, by)| matches!(by, JoinConstraint::Using(_) | JoinConstraint::Natural)).map(|(kind, _)| kind),
    );
    for table in [&mut tables.relation].into_iter().chain(tables.joins.iter_mut().map(|join| &mut join.relation)) {
        if let TableFactor::NestedJoin { table_with_joins, .. } = table {
            merging(table_with_joins, kinds);
        }
    }
}

impl Rewriter<'_> {
    pub(super) fn joins(&self, select: &mut Select, order: &mut Option<OrderBy>) -> Rewritten {
        let mut kinds = Vec::new();
        select.from.iter_mut().for_each(|tables| merging(tables, &mut kinds));
        if kinds.is_empty() {
            return Ok(());
        }
        let (mut from, mut unnamed) = (select.from.clone(), 0);
        let visible = from.iter_mut().map(|tables| self.joined(tables, &mut unnamed)).collect::<Rewritten<Vec<_>>>();
        let visible: Vec<_> = match visible {
            // A recursive table cannot be planned alone, and DataFusion has an inner join's rows right.
            Err(_) if kinds.iter().all(|kind| *kind == Kind::Inner) => return Ok(()),
            visible => visible?.into_iter().flatten().collect(),
        };
        select.from.clear();
        select.projection =
            std::mem::take(&mut select.projection).into_iter().flat_map(|item| expanded(item, &visible)).collect();
        tree::each_own(select, |expression| self.resolve_key(expression, &visible))?;
        let is_selected =
            |name: &str| select.projection.iter().filter_map(tree::name_of).any(|own| same_name(own, name));
        tree::each_own(order, |key| match tree::column_name(key).is_some_and(is_selected) {
            true => Ok(()),
            false => self.resolve_key(key, &visible),
        })?;
        select.from = from;
        Ok(())
    }

    fn resolve_key(&self, expression: &mut Expr, visible: &[Visible]) -> Rewritten {
        if let Some(key) = merged(expression, visible) {
            *expression = self.repeat(&key.value)?;
        }
        Ok(())
    }

    /// A table's columns. One that has no name gets the next of the `unnamed`.
    fn visible(&self, table: &mut TableFactor, unnamed: &mut usize) -> Rewritten<Vec<Visible>> {
        match table {
            TableFactor::NestedJoin { table_with_joins, alias: None } => return self.joined(table_with_joins, unnamed),
            TableFactor::Derived { alias: alias @ None, .. } => {
                *unnamed += 1;
                *alias = tree::alias(&format!("subquery {unnamed}"), &[]);
            }
            _ => {}
        }
        let qualifier =
            tree::qualifier(table).ok_or_else(|| RuleError::new("a table of a join by `USING` needs a name"))?;
        let column = |name: String| {
            let value = Expr::CompoundIdentifier(vec![tree::name(qualifier), tree::name(&name)]);
            Visible { name, value, is_merged: false }
        };
        Ok(self.columns_of(table)?.into_iter().map(column).collect())
    }

    fn joined(&self, tables: &mut TableWithJoins, unnamed: &mut usize) -> Rewritten<Vec<Visible>> {
        let mut left = self.visible(&mut tables.relation, unnamed)?;
        for join in &mut tables.joins {
            let mut right = self.visible(&mut join.relation, unnamed)?;
            let (kind, constraint) =
                parts(&mut join.join_operator).ok_or_else(|| RuleError::new("this join is not Spark's"))?;
            let names: Vec<_> = match &mut *constraint {
                JoinConstraint::Using(names) => {
                    names.iter().filter_map(|name| Some(name.0.last()?.as_ident()?.value.clone())).collect()
                }
                JoinConstraint::Natural => {
                    let names = left.iter().map(|column| column.name.clone());
                    names.filter(|name| right.iter().any(|other| same_name(&other.name, name))).collect()
                }
                on => tree::each_own(on, |expression| self.resolve_key(expression, &left)).map(|()| Vec::new())?,
            };
            let (mut keys, mut equal) = (Vec::new(), Vec::new());
            for name in names {
                let (ours, theirs) = (take(&mut left, &name)?, take(&mut right, &name)?);
                equal.push(call("=", [self.repeat(&ours.value)?, self.repeat(&theirs.value)?]));
                let value = match kind {
                    Kind::Right => theirs.value,
                    Kind::Full => call("coalesce", [ours.value, theirs.value]),
                    _ => ours.value,
                };
                keys.push(Visible { name: ours.name, value, is_merged: true });
            }
            if let Some(condition) = equal.into_iter().reduce(|all, next| call("and", [all, next])) {
                *constraint = JoinConstraint::On(condition);
            }
            left = keys.into_iter().chain(left).chain(right.into_iter().filter(|_| kind != Kind::Filtering)).collect();
        }
        Ok(left)
    }
}

fn take(side: &mut Vec<Visible>, name: &str) -> Rewritten<Visible> {
    match Vec::from_iter((0..side.len()).filter(|at| same_name(&side[*at].name, name)))[..] {
        [at] => Ok(side.remove(at)),
        [] => Err(RuleError::unknown("column", name, side.iter().map(|column| &column.name))),
        _ => {
            Err(RuleError::new(format!("one side of the join has several columns `{name}`")).with_hint("join with ON"))
        }
    }
}

fn merged<'a>(expression: &Expr, visible: &'a [Visible]) -> Option<&'a Visible> {
    let Expr::Identifier(name) = expression else { return None };
    visible.iter().find(|column| column.is_merged && same_name(&column.name, &name.value))
}

fn expanded(item: SelectItem, visible: &[Visible]) -> Vec<SelectItem> {
    let selected = |Visible { name, value, .. }: &Visible| match value {
        Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(value.clone()),
        _ => tree::named(value.clone(), name),
    };
    match &item {
        SelectItem::Wildcard(options) => {
            let except = options
                .opt_except
                .iter()
                .flat_map(|all| [&all.first_element].into_iter().chain(&all.additional_elements));
            let is_kept = |column: &&Visible| !except.clone().any(|name| same_name(&name.value, &column.name));
            visible.iter().filter(is_kept).map(selected).collect()
        }
        SelectItem::UnnamedExpr(expression) if let Some(key) = merged(expression, visible) => vec![selected(key)],
        _ => vec![item],
    }
}
