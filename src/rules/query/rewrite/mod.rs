//! Spark's clauses in terms of those that DataFusion has, and gets right.
//!
//! Queries are rewritten from the inside out. So any part that is done can be planned, to learn its columns.

mod generators;
mod grouping;
mod items;
mod joins;
mod order;
mod sets;
mod subqueries;
mod tables;

use std::cell::Cell;
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::DFSchemaRef;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement as Planned;
use datafusion::sql::sqlparser::ast::{
    Expr, NamedWindowExpr, OrderBy, Query, Select, SetExpr, Statement, TableFactor, Visit, VisitMut, VisitorMut, With,
    visit_expressions,
};
use futures::FutureExt;
pub(super) use generators::{GENERATORS, as_generator};

use super::tree::{self, flow, outcome};
use super::{aggregate, names};
use crate::rules::RuleError;

/// Some rewrites repeat a part of the query, which nesting would multiply.
const MOST_REPEATED: usize = 200_000;

type Rewritten<T = ()> = Result<T, RuleError>;

pub(super) fn rewrite(state: &SessionState, statement: &mut Statement) -> Rewritten {
    outcome(statement.visit(&mut Rewriter { state, scopes: Vec::new(), repeated: Cell::new(0) }))
}

struct Rewriter<'a> {
    state: &'a SessionState,
    /// For each query that the visit is within, the part of its `WITH` that is done.
    scopes: Vec<Option<With>>,
    repeated: Cell<usize>,
}

impl VisitorMut for Rewriter<'_> {
    type Break = RuleError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<RuleError> {
        let tables = query.with.as_mut().map(|with| std::mem::take(&mut with.cte_tables));
        let scope = self.scopes.len();
        self.scopes.push(query.with.take());
        for mut table in tables.into_iter().flatten() {
            VisitMut::visit(&mut table.query, self)?;
            if let Some(with) = &mut self.scopes[scope] {
                with.cte_tables.push(table);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<RuleError> {
        let done = self.query(query);
        query.with = self.scopes.pop().flatten();
        flow(done)
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<RuleError> {
        flow(self.table(table))
    }
}

impl Rewriter<'_> {
    fn query(&self, query: &mut Query) -> Rewritten {
        match &mut *query.body {
            SetExpr::Select(select) => match order::select_keys(select, &mut query.order_by) {
                Some(shown) => {
                    self.select(select, &mut None)?;
                    **select = tree::select(vec![shown], [tree::derived(tree::query((**select).clone()), None)]);
                }
                None => self.select(select, &mut query.order_by)?,
            },
            other => self.branch(other)?,
        }
        self.order_by_all(query)
    }

    fn select(&self, select: &mut Select, order: &mut Option<OrderBy>) -> Rewritten {
        for window in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &mut window.1 {
                aggregate::restore_offsets(window);
            }
        }
        order::sort_as_a_whole(select, order);
        self.star_arguments(select)?;
        self.joins(select, order)?;
        self.lateral_views(select)?;
        self.items(select)?;
        self.subqueries(select)?;
        grouping::spell_out(select)
    }

    /// The columns of a query that is done. It fails if the query reads an outer one's row.
    fn schema(&self, query: Query) -> Rewritten<DFSchemaRef> {
        let scopes = self.scopes.iter().rev().flatten().filter(|with| !with.cte_tables.is_empty());
        let within = |query: Query, with: &With| Query {
            with: Some(with.clone()),
            ..tree::query_of(SetExpr::Query(query.into()))
        };
        let statement = Planned::Statement(Statement::Query(scopes.fold(query, within).into()).into());
        names::check_tables(self.state, &statement)?;
        let plan = self.state.statement_to_plan(statement).now_or_never();
        Ok(plan.ok_or_else(|| RuleError::new("the columns of a table are not known yet"))??.schema().clone())
    }

    fn columns(&self, query: Query) -> Rewritten<Vec<String>> {
        Ok(self.schema(query)?.fields().iter().map(|field| field.name().clone()).collect())
    }

    fn columns_of(&self, table: &TableFactor) -> Rewritten<Vec<String>> {
        self.columns(tree::query(tree::select(vec![tree::star()], [table.clone()])))
    }

    /// The type of an expression over the tables of a select.
    fn type_of(&self, expression: &Expr, Select { from, .. }: &Select) -> Rewritten<DataType> {
        let select = Select { from: from.clone(), ..tree::select(vec![tree::named(expression.clone(), "value")], []) };
        Ok(self.schema(tree::query(select))?.field(0).data_type().clone())
    }

    /// One more copy of a part of the query.
    fn repeat<T: Visit + Clone>(&self, part: &T) -> Rewritten<T> {
        let counted = visit_expressions(part, |_| match self.repeated.replace(self.repeated.get() + 1) {
            MOST_REPEATED.. => ControlFlow::Break(RuleError::new("the query is too large once it is written out")),
            _ => ControlFlow::Continue(()),
        });
        outcome(counted).map(|()| part.clone())
    }
}
