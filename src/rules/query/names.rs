//! Makes identifiers ignore case, and gives result columns readable names.

use std::collections::{HashMap, HashSet};

use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement as Planned;
use datafusion::sql::sqlparser::ast::{Expr, Ident, OrderBy, OrderByKind, SelectItem, SetExpr, Statement};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::rules::{RuleError, syntax};

/// The text of every name and keyword.
pub(super) fn words(tokens: &mut [TokenWithSpan]) -> impl Iterator<Item = &mut String> {
    tokens
        .iter_mut()
        .filter_map(|token| if let Token::Word(word) = &mut token.token { Some(&mut word.value) } else { None })
}

/// Spells each word as the schema, table or column of that name does, or else as the query first spells it.
pub(super) async fn respell(state: &SessionState, tokens: &mut [TokenWithSpan]) -> Result<(), RuleError> {
    let mut words: Vec<_> = words(tokens).collect();
    let mentioned: HashSet<_> = words.iter().map(|word| word.to_lowercase()).collect();
    let declared = declared_names(state, &mentioned).await?;
    let mut spellings: HashMap<_, _> = declared.iter().rev().map(|name| (name.to_lowercase(), name.clone())).collect();
    for word in words.iter_mut().filter(|word| !declared.contains(word)) {
        **word = spellings.entry(word.to_lowercase()).or_insert_with(|| word.clone()).clone();
    }
    Ok(())
}

/// The names of the schemas, and of the mentioned tables and their columns.
async fn declared_names(state: &SessionState, mentioned: &HashSet<String>) -> Result<Vec<String>, RuleError> {
    let mut names = Vec::new();
    let Some(catalog) = state.catalog_list().catalog(&state.config_options().catalog.default_catalog) else {
        return Ok(names);
    };
    for (schema, name) in catalog.schema_names().into_iter().filter_map(|name| Some((catalog.schema(&name)?, name))) {
        let is_default = name == state.config_options().catalog.default_schema;
        if !is_default && !mentioned.contains(&name.to_lowercase()) {
            continue;
        }
        for table in schema.table_names().into_iter().filter(|table| mentioned.contains(&table.to_lowercase())) {
            if let Some(provider) = schema.table(&table).await? {
                names.extend(provider.schema().fields().iter().map(|field| field.name().clone()));
            }
            names.push(table);
        }
        names.extend((!is_default).then_some(name));
    }
    Ok(names)
}

/// Refuses a table that its schema lacks, and suggests the nearest.
pub(super) fn check_tables(state: &SessionState, statement: &Planned) -> Result<(), RuleError> {
    for table in state.resolve_table_references(statement)? {
        let is_function = state.table_functions().contains_key(table.table());
        match state.schema_for_ref(table.clone()) {
            Ok(schema) if is_function || schema.table_exist(table.table()) => {}
            found => {
                let known = found.map(|schema| schema.table_names()).unwrap_or_default();
                let error = RuleError::unknown("table", &table.to_string(), known);
                return Err(match &namesakes(state, table.table())[..] {
                    [] if error.hint.is_some() => error,
                    [] => error.with_hint("SHOW TABLES lists the tables"),
                    names => error.with_hint(format!("name one of {}", crate::error::quoted_list(names))),
                });
            }
        }
    }
    Ok(())
}

/// The tables of a name in all the schemas.
fn namesakes(state: &SessionState, table: &str) -> Vec<String> {
    let Some(catalog) = state.catalog_list().catalog(&state.config_options().catalog.default_catalog) else {
        return Vec::new();
    };
    let has_it = |schema: &String| catalog.schema(schema).is_some_and(|schema| schema.table_exist(table));
    let mut names: Vec<_> =
        catalog.schema_names().into_iter().filter(has_it).map(|schema| format!("{schema}.{table}")).collect();
    names.sort();
    names
}

/// Names each computed column of the result after its SQL.
pub(super) fn name_results(statement: &mut Statement) {
    let Statement::Query(query) = statement else { return };
    let mut bodies = vec![&mut *query.body];
    while let Some(body) = bodies.pop() {
        match body {
            SetExpr::Query(query) => bodies.push(&mut query.body),
            SetExpr::SetOperation { left, right, .. } => bodies.extend([&mut **left, &mut **right]),
            SetExpr::Select(select) => name_items(&mut select.projection),
            _ => {}
        }
    }
    // After `DISTINCT`, DataFusion finds a computed sort key only by its name.
    if let (SetExpr::Select(select), Some(OrderBy { kind: OrderByKind::Expressions(keys), .. })) =
        (&*query.body, &mut query.order_by)
        && select.distinct.is_some()
    {
        for item in &select.projection {
            let SelectItem::ExprWithAlias { expr, alias } = item else { continue };
            let computed = keys.iter_mut().filter(|key| key.expr == *expr && syntax::as_call(expr).is_some());
            computed.for_each(|key| key.expr = Expr::Identifier(alias.clone()));
        }
    }
}

fn name_items(items: &mut [SelectItem]) {
    let mut uses: HashMap<String, usize> = HashMap::new();
    for item in items {
        let SelectItem::UnnamedExpr(expression) = item else { continue };
        let (name, is_column) = match &*expression {
            Expr::Identifier(name) => (name.value.clone(), true),
            Expr::CompoundIdentifier(path) if let Some(name) = path.last() => (name.value.clone(), true),
            generator if super::rewrite::as_generator(generator).is_some() => continue,
            computed => (syntax::display(computed), false),
        };
        // DataFusion wants every name to differ.
        let count = *uses.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if count > 1 || !is_column {
            let alias = Ident::with_quote('`', if count > 1 { format!("{name}_{count}") } else { name });
            *item = SelectItem::ExprWithAlias { expr: expression.clone(), alias };
        }
    }
}
