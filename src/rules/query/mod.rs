//! Read-only queries. DataFusion plans the clauses, aggregates and windows; scalar expressions are bound as rules are.

mod compile;
mod names;
mod planner;

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SQLOptions;
use datafusion::sql::parser::Statement as Planned;
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::{Expr, Statement, visit_expressions};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::time::Zone;
use super::{RuleError, functions, syntax};

/// Gives a session DataFusion's aggregates and windows, and the settings that [`plan_query`] relies on.
///
/// Call it after `with_config`, which would replace those settings.
pub fn session(builder: SessionStateBuilder) -> SessionStateBuilder {
    let mut builder = builder.with_default_features();
    let options = builder.config().get_or_insert_default().options_mut();
    options.catalog.information_schema = true;
    // Identifiers are given their declared spelling before planning.
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.default_null_ordering = "nulls_min".to_owned();
    let zone = options.execution.time_zone.as_deref().and_then(Zone::parse).unwrap_or_default();
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(planner::CallPlanner { zone }));
    builder
}

/// Plans one read-only Spark SQL query, for a state that was built with [`session`].
pub async fn plan_query(state: &SessionState, sql: &str) -> Result<LogicalPlan, RuleError> {
    let mut tokens = tokenize(sql)?;
    names::respell(state, &mut tokens).await?;
    let mut statement = syntax::parse_tokens(tokens, |parser| parser.parse_statement())?;
    check(state, &statement)?;
    names::name_results(&mut statement);
    let plan = state.statement_to_plan(Planned::Statement(Box::new(statement))).await?;
    SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false).verify_plan(&plan)?;
    Ok(compile::compile(plan, state.config_options())?)
}

/// The tables that a query names, in lower case, each with its schema if it gives one.
pub fn tables_read(sql: &str) -> Result<Vec<(Option<String>, String)>, RuleError> {
    let mut tokens = tokenize(sql)?;
    for token in &mut tokens {
        if let Token::Word(word) = &mut token.token {
            word.value = word.value.to_lowercase();
        }
    }
    let statement = syntax::parse_tokens(tokens, |parser| parser.parse_statement())?;
    let (tables, _) = resolve_table_references(&Planned::Statement(Box::new(statement)), false)?;
    Ok(tables.iter().map(|table| (table.schema().map(String::from), table.table().to_owned())).collect())
}

fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>, RuleError> {
    let mut tokens = syntax::tokenize(sql)?;
    while tokens.pop_if(|last| last.token == Token::SemiColon).is_some() {}
    Ok(tokens)
}

/// Refuses what would write, and what DataFusion would compute by rules other than Spark's.
fn check(state: &SessionState, statement: &Statement) -> Result<(), RuleError> {
    match statement {
        Statement::Explain { statement, .. } => return check(state, statement),
        Statement::Query(_) | Statement::ExplainTable { .. } | Statement::ShowTables { .. } => {}
        _ => {
            return Err(RuleError::new("only queries can be run")
                .with_hint("start with SELECT, WITH, VALUES, EXPLAIN, SHOW TABLES or DESCRIBE"));
        }
    }
    let known = || state.aggregate_functions().keys().chain(state.window_functions().keys()).map(String::as_str);
    let unknown = visit_expressions(statement, |expression| match expression {
        Expr::Function(call) if !known().any(|known| known.eq_ignore_ascii_case(&call.name.to_string())) => {
            ControlFlow::Break(functions::unknown(&call.name.to_string(), known()))
        }
        _ => ControlFlow::Continue(()),
    });
    unknown.break_value().map_or(Ok(()), Err)
}

impl From<RuleError> for DataFusionError {
    fn from(error: RuleError) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for RuleError {
    fn from(error: DataFusionError) -> Self {
        match error.find_root() {
            DataFusionError::External(inner) if let Some(own) = inner.downcast_ref::<Self>() => own.clone(),
            DataFusionError::SchemaError(problem, _)
                if let SchemaError::FieldNotFound { field, valid_fields } = &**problem =>
            {
                Self::unknown("column", &field.flat_name(), valid_fields.iter().map(|field| &field.name))
            }
            other => Self::new(other.message()),
        }
    }
}
