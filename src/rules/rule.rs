//! One expression: parsed and type-checked once, evaluated per batch.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{Expr, Value};

use super::cast::{Fractions, cast_with};
use super::node::{Bound, Node};
use super::time::Zone;
use super::types::{canonical, type_name};
use super::{RowError, RuleError, Scope, evaluate, functions, syntax};

/// A Spark SQL expression, ready to evaluate. Cloning it is cheap.
#[derive(Debug, Clone)]
pub struct Rule {
    sql: Arc<str>,
    alias: Option<Arc<str>>,
    columns: Arc<[usize]>,
    root: Node,
    zone: Zone,
}

/// A rule's result for one batch.
#[derive(Debug, Clone)]
pub struct Evaluated {
    /// One value per row, null where the row has an error. Text may be dictionary-encoded.
    pub values: ArrayRef,
    /// The rows that failed, in ascending order, each at most once.
    pub errors: Vec<RowError>,
}

impl Rule {
    /// Reads an expression, which may end in `as name`.
    pub fn parse(sql: &str, scope: &Scope) -> Result<Rule, RuleError> {
        let (root, alias) = syntax::parse_rule(sql, |expression| bind(expression, scope))?;
        let (alias, columns) = (alias.map(Arc::from), root.columns().into());
        Ok(Rule { sql: sql.into(), alias, columns, root, zone: scope.zone() })
    }

    /// Reads an expression that must be true, false or null.
    pub fn predicate(sql: &str, scope: &Scope) -> Result<Rule, RuleError> {
        let rule = Self::parse(sql, scope)?;
        match rule.data_type() {
            DataType::Boolean | DataType::Null => rule.cast_to(&DataType::Boolean),
            other => Err(RuleError::new(format!("expected a condition, but this rule gives {}", type_name(other)))
                .with_hint("compare it with something, or test it with IS NOT NULL")),
        }
    }

    /// The name after a trailing `as`.
    pub fn alias(&self) -> Option<&str> {
        self.alias.as_deref()
    }

    /// The text that the rule was read from.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// The type of the result. Text is `Utf8View`, even where a batch of it comes dictionary-encoded.
    pub fn data_type(&self) -> &DataType {
        self.root.data_type()
    }

    /// The scope indexes that the rule reads, in ascending order.
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// Adds an ANSI cast of the result. Unlike `CAST`, it fails a row rather than cut a fraction to an integer.
    pub fn cast_to(self, to: &DataType) -> Result<Rule, RuleError> {
        if canonical(to).as_ref() != Some(to) {
            return Err(RuleError::new(format!("a rule cannot give the Arrow type {to}")));
        }
        Ok(Rule { root: cast_with(self.root, to, self.zone, Fractions::Refuse)?, ..self })
    }

    /// Evaluates `rows` rows. `columns` is indexed as the scope was; those that are not read may hold anything.
    pub fn evaluate(&self, columns: &[ArrayRef], rows: usize) -> Evaluated {
        evaluate::evaluate(&self.root, columns, rows)
    }
}

/// The aggregates that are common enough to deserve their own refusal.
const AGGREGATES: [&str; 7] = ["avg", "count", "max", "mean", "median", "min", "sum"];

pub(super) fn bind(expression: &Expr, scope: &Scope) -> Bound {
    if let Some((name, arguments)) = syntax::as_call(expression) {
        let arguments = arguments.iter().map(|argument| bind(argument, scope)).collect::<Result<_, _>>()?;
        return functions::bind(name, arguments, scope.zone());
    }
    match expression {
        Expr::Nested(inner) => bind(inner, scope),
        Expr::Identifier(name) => column(&[&name.value], scope),
        Expr::CompoundIdentifier(path) => column(&path.iter().map(|part| &*part.value).collect::<Vec<_>>(), scope),
        Expr::Value(literal) => match &literal.value {
            Value::Number(digits, _) => functions::bind(syntax::NUMBER, vec![Node::text(digits)], scope.zone()),
            Value::SingleQuotedString(text) => Ok(Node::text(text)),
            Value::Boolean(value) => Ok(Node::boolean(*value)),
            Value::Null => Ok(Node::null(&DataType::Null)),
            other => Err(RuleError::new(format!("`{other}` is not a Spark SQL literal"))),
        },
        Expr::Function(function) => Err(match function.name.to_string() {
            name if function.over.is_some() || AGGREGATES.contains(&&*name.to_lowercase()) => {
                RuleError::new(format!("a rule sees one row, so it cannot use `{name}`"))
            }
            name => functions::unknown(&name, []),
        }),
        Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => {
            Err(RuleError::new("a rule sees one row, so it cannot hold a subquery"))
        }
        other => Err(syntax::unsupported(other)),
    }
}

fn column(path: &[&str], scope: &Scope) -> Bound {
    let (column, fields) = scope.resolve(path)?;
    fields.iter().try_fold(column, |parent, field| functions::bind("[]", vec![parent, Node::text(field)], scope.zone()))
}
