//! What may stand for a table in Spark: `PIVOT`, `UNPIVOT`, `TABLESAMPLE`, `range` and generators.

use datafusion::sql::sqlparser::ast::{
    Expr, ExprWithAlias, GroupByExpr, LimitClause, NullInclusion, PivotValueSource, Query, Select, SelectItem, SetExpr,
    TableFactor, TableSample, TableSampleKind, TableSampleQuantity, TableSampleUnit,
};

use super::{GENERATORS, Rewriter, Rewritten};
use crate::rules::RuleError;
use crate::rules::query::tree;
use crate::rules::scope::same_name;
use crate::rules::syntax::{self, call, text};

impl Rewriter<'_> {
    pub(super) fn table(&self, table: &mut TableFactor) -> Rewritten {
        match table {
            TableFactor::Pivot {
                table: rows,
                aggregate_functions,
                value_column,
                value_source,
                default_on_null,
                alias,
            } => {
                let (PivotValueSource::List(values), None) = (value_source, default_on_null) else {
                    return Err(RuleError::new("`PIVOT` takes a list of values, and no default"));
                };
                *table = tree::derived(self.pivot(rows, aggregate_functions, value_column, values)?, alias.take());
            }
            TableFactor::Unpivot { table: rows, value, name, columns, null_inclusion, alias } => {
                let keeps_nulls = *null_inclusion == Some(NullInclusion::IncludeNulls);
                *table = tree::derived(self.unpivot(rows, (&name.value, value), columns, keeps_nulls)?, alias.take());
            }
            TableFactor::Derived { subquery, alias, .. }
                if let SetExpr::Values(values) = &*subquery.body
                    && alias.as_ref().is_none_or(|alias| alias.columns.is_empty()) =>
            {
                let width = values.rows.first().map_or(0, |row| row.len());
                let names = Vec::from_iter((1..=width).map(|at| format!("col{at}")));
                *alias = tree::alias(alias.as_ref().map_or("values", |alias| &alias.name.value), &names);
            }
            TableFactor::Table { name, args: Some(arguments), alias, .. } => match name.to_string().to_lowercase() {
                name if GENERATORS.contains(&&*name) => {
                    let items =
                        self.generate((name, tree::plain(&arguments.args)), &[], &tree::select(Vec::new(), []))?;
                    *table = tree::derived(tree::query(tree::select(items, [])), alias.take());
                }
                name if name == "range" && alias.as_ref().is_none_or(|alias| alias.columns.is_empty()) => {
                    *alias = tree::alias(alias.as_ref().map_or("range", |alias| &alias.name.value), &["id".into()]);
                }
                _ => {}
            },
            _ => {}
        }
        if let TableFactor::Table { sample, .. } | TableFactor::Derived { sample, .. } = table
            && let Some(TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) =
                sample.take()
        {
            let alias = tree::qualifier(table).and_then(|name| tree::alias(name, &[]));
            *table = tree::derived(sampled(table.clone(), *sample)?, alias);
        }
        Ok(())
    }

    /// A table's columns, but for those that some expressions read.
    fn other_columns(&self, table: &TableFactor, read: impl Iterator<Item = Expr>) -> Rewritten<Vec<Expr>> {
        let mut columns = self.columns_of(table)?;
        tree::each_own(&mut read.collect::<Vec<_>>(), |part| {
            columns.retain(|column| !tree::column_name(part).is_some_and(|name| same_name(name, column)));
            Ok(())
        })?;
        Ok(columns.iter().map(|name| tree::column(name)).collect())
    }

    fn pivot(
        &self,
        table: &TableFactor,
        aggregates: &[ExprWithAlias],
        by: &[Expr],
        values: &[ExprWithAlias],
    ) -> Rewritten<Query> {
        let keys =
            self.other_columns(table, aggregates.iter().map(|own| own.expr.clone()).chain(by.iter().cloned()))?;
        let by = if let [only] = by { only.clone() } else { call("struct", by.to_vec()) };
        let mut items: Vec<_> = keys.iter().cloned().map(SelectItem::UnnamedExpr).collect();
        for (value, aggregate) in values.iter().flat_map(|value| aggregates.iter().map(move |own| (value, own))) {
            let (is_own, mut collects) = (self.repeat(&call("<=>", [by.clone(), value.expr.clone()]))?, false);
            let mut parts = vec![Expr::Function(tree::count()), self.repeat(&aggregate.expr)?];
            tree::each_own(&mut parts, |part| {
                if let Expr::Function(function) = part {
                    collects |= function.name.to_string().starts_with("collect_");
                    tree::restrict(function, is_own.clone());
                }
                Ok(())
            })?;
            // Where no row has the value, even a count is null, though a list is empty.
            let (cell, rows) = (parts.remove(1), parts.remove(0));
            let cell =
                if collects { cell } else { call("if", [call(">", [rows, tree::number(0)]), cell, tree::null()]) };
            let name =
                if aggregates.len() == 1 { label(value) } else { format!("{}_{}", label(value), label(aggregate)) };
            items.push(tree::named(cell, &name));
        }
        Ok(tree::query(Select {
            group_by: GroupByExpr::Expressions(keys, Vec::new()),
            ..tree::select(items, [table.clone()])
        }))
    }

    fn unpivot(
        &self,
        table: &TableFactor,
        (name, value): (&str, &Expr),
        columns: &[ExprWithAlias],
        keeps_nulls: bool,
    ) -> Rewritten<Query> {
        let value = tree::column_name(value).ok_or_else(|| RuleError::new("`UNPIVOT` gives one column of values"))?;
        let values = || columns.iter().map(|column| column.expr.clone());
        let unnested = |items: Vec<Expr>, name| {
            tree::named(Expr::Function(tree::function("unnest", [call("array", items)])), name)
        };
        let mut items: Vec<_> = self.other_columns(table, values())?.into_iter().map(SelectItem::UnnamedExpr).collect();
        items.extend([
            unnested(columns.iter().map(|column| text(label(column))).collect(), name),
            unnested(values().collect(), value),
        ]);
        let all = tree::derived(tree::query(tree::select(items, [table.clone()])), None);
        let selection = (!keeps_nulls).then(|| call("not", [call("isnull", [tree::column(value)])]));
        Ok(tree::query(Select { selection, ..tree::select(vec![tree::star()], [all]) }))
    }
}

fn label(ExprWithAlias { expr, alias }: &ExprWithAlias) -> String {
    let literal =
        syntax::as_call(expr).filter(|(name, _)| name.ends_with(" literal")).and_then(|(_, texts)| texts.first());
    let own = alias
        .as_ref()
        .map(|alias| &*alias.value)
        .or(syntax::as_text(literal.unwrap_or(expr)))
        .or(tree::column_name(expr));
    own.map_or_else(|| syntax::display(expr), String::from)
}

fn sampled(table: TableFactor, sample: TableSample) -> Rewritten<Query> {
    let all = tree::select(vec![tree::star()], [table]);
    let TableSample { quantity: Some(TableSampleQuantity { value, unit: Some(unit), .. }), seed: None, .. } = sample
    else {
        return Err(RuleError::new("`TABLESAMPLE` takes `(N PERCENT)` or `(N ROWS)`, and no seed")
            .with_hint("for a sample that repeats, write `WHERE pmod(hash(key), 100) < N`"));
    };
    Ok(match unit {
        TableSampleUnit::Percent => {
            let drawn = call("*", [call("rand", []), tree::number(100)]);
            tree::query(Select { selection: Some(call("<", [drawn, value])), ..all })
        }
        TableSampleUnit::Rows => {
            let limit = LimitClause::LimitOffset { limit: Some(value), offset: None, limit_by: Vec::new() };
            Query { limit_clause: Some(limit), ..tree::query(all) }
        }
    })
}
