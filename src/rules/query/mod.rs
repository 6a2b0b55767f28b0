//! Read-only queries. DataFusion plans the clauses, aggregates and windows; scalar expressions are bound as rules are.

mod aggregate;
mod compile;
mod describe;
mod gathering;
mod names;
mod planner;
mod portable;
mod rewrite;
mod tree;

use std::sync::Arc;

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SQLOptions;
use datafusion::sql::parser::Statement as Planned;
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::Statement;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

pub use portable::{describe_function, rebuild_function};

use super::time::Zone;
use super::{RuleError, syntax};

/// Gives a session DataFusion's aggregates and windows, and the settings that [`plan_query`] relies on.
///
/// Call it after `with_config`, which would replace those settings.
pub fn session(builder: SessionStateBuilder) -> SessionStateBuilder {
    let mut builder = builder.with_default_features();
    let options = builder.config().get_or_insert_default().options_mut();
    options.catalog.information_schema = true;
    // Identifiers are given their declared spelling before planning.
    options.sql_parser.enable_ident_normalization = false;
    // Spark takes the `LIMIT` of an ordered subquery from its first rows.
    options.sql_parser.enable_subquery_sort_elimination = false;
    options.sql_parser.default_null_ordering = "nulls_min".to_owned();
    let zone = options.execution.time_zone.as_deref().and_then(Zone::parse).unwrap_or_default();
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(planner::CallPlanner { zone }));
    builder.aggregate_functions().get_or_insert_default().extend(gathering::functions());
    builder.with_optimizer_rule(Arc::new(gathering::GatherByGroups))
}

/// Plans one read-only Spark SQL query, for a state that was built with [`session`].
pub async fn plan_query(state: &SessionState, sql: &str) -> Result<LogicalPlan, RuleError> {
    let (tokens, depth) = syntax::tokenize(sql)?;
    let mut planning = Box::pin(plan_tokens(state, tokens));
    std::future::poll_fn(|context| depth.descend(|| planning.as_mut().poll(context))).await
}

async fn plan_tokens(state: &SessionState, mut tokens: Vec<TokenWithSpan>) -> Result<LogicalPlan, RuleError> {
    names::respell(state, &mut tokens).await?;
    let mut statement = parse_statement(tokens)?;
    check_read_only(&statement)?;
    names::name_results(&mut statement);
    aggregate::resolve(state, &mut statement)?;
    rewrite::rewrite(state, &mut statement)?;
    let statement = Planned::Statement(Box::new(statement));
    names::check_tables(state, &statement)?;
    let plan = state.statement_to_plan(statement).await?;
    SQLOptions::new()
        .with_allow_ddl(false)
        .with_allow_dml(false)
        .with_allow_statements(false)
        .verify_plan(&plan)
        .map_err(|_| not_a_query())?;
    Ok(match &plan {
        LogicalPlan::DescribeTable(table) => describe::describe(table),
        _ => compile::compile(plan, state.config_options()),
    }?)
}

/// Fails unless the text is one whole expression.
pub fn check_syntax(expression: &str) -> Result<(), RuleError> {
    syntax::parse_tokens(syntax::tokenize(expression)?.0, |parser| parser.parse_expr()).map(drop)
}

/// The tables that a query names, in lower case, each with its schema if it gives one.
pub fn tables_read(sql: &str) -> Result<Vec<(Option<String>, String)>, RuleError> {
    let (mut tokens, depth) = syntax::tokenize(sql)?;
    names::words(&mut tokens).for_each(|word| *word = word.to_lowercase());
    depth.descend(|| {
        let (tables, _) = resolve_table_references(&Planned::Statement(Box::new(parse_statement(tokens)?)), false)?;
        Ok(tables.iter().map(|table| (table.schema().map(String::from), table.table().to_owned())).collect())
    })
}

fn parse_statement(mut tokens: Vec<TokenWithSpan>) -> Result<Statement, RuleError> {
    while tokens.pop_if(|last| last.token == Token::SemiColon).is_some() {}
    syntax::parse_tokens(tokens, |parser| parser.parse_statement())
}

fn check_read_only(statement: &Statement) -> Result<(), RuleError> {
    match statement {
        Statement::Explain { statement, .. } => check_read_only(statement),
        Statement::Query(_) | Statement::ExplainTable { .. } | Statement::ShowTables { .. } => Ok(()),
        _ => Err(not_a_query()),
    }
}

fn not_a_query() -> RuleError {
    RuleError::new("only queries can be run")
        .with_hint("start with SELECT, WITH, VALUES, EXPLAIN, SHOW TABLES or DESCRIBE")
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
            // DataFusion would go on to print the whole syntax tree.
            DataFusionError::NotImplemented(what) if let Some(node) = what.strip_prefix("Unsupported ast node ") => {
                let clause = node.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
                Self::new(format!("`{}` is not supported", clause.to_uppercase()))
            }
            other => Self::new(other.message()),
        }
    }
}
