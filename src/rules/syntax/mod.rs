//! Spark SQL text to a syntax tree in which every operator and special form is a call by name.
//!
//! A call is stored as a custom binary operator, with the name on its left and the arguments as a list on its right.
//! That is the one construct that DataFusion's planner hands to an extension with its operands planned and their schema
//! known, so rules and queries share one grammar and one binder.

mod dialect;
mod lambda;
mod lexer;
mod limits;
mod operand;
mod operator;
mod type_syntax;

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Ident, Value, visit_expressions_mut};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::RuleError;

/// The operator that marks a call.
pub(super) const CALL: BinaryOperator = BinaryOperator::Custom(String::new());

/// Ends the qualifier in the name of a column that a lambda captures. Unlike a dot, it is in no name.
pub(super) const QUALIFIER_END: &str = "\0";

/// The call that gives a numeric literal its Spark type.
pub(super) const NUMBER: &str = "number literal";

/// Cuts text into tokens, refusing what is too long or too deeply nested to be processed safely.
pub(super) fn tokenize(sql: &str) -> Result<(Vec<TokenWithSpan>, limits::Depth), RuleError> {
    limits::check_length(sql)?;
    let tokens = lexer::tokenize(sql)?;
    let depth = limits::check_nesting(&tokens)?;
    Ok((tokens, depth))
}

/// Parses all of `tokens` with `parse`.
pub(super) fn parse_tokens<T>(
    tokens: Vec<TokenWithSpan>,
    parse: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
) -> Result<T, RuleError> {
    let dialect = dialect::Spark;
    let mut parser =
        Parser::new(&dialect).with_recursion_limit(limits::MAX_RECURSION).with_tokens_with_locations(tokens);
    let parsed = parse(&mut parser).and_then(|parsed| match parser.peek_token() {
        end if end.token == Token::EOF => Ok(parsed),
        more => parser.expected("the end", more),
    });
    parsed.map_err(|error| match error {
        ParserError::RecursionLimitExceeded => limits::too_deep(),
        ParserError::ParserError(problem) | ParserError::TokenizerError(problem) => {
            let problem = problem.replace("Expected: ", "expected ").replace("found: EOF", "found the end");
            let problem =
                problem.replace("found: ", "found ").replace("Line: ", "line ").replace("Column: ", "column ");
            RuleError::new(format!("syntax error: {problem}"))
        }
    })
}

/// Reads an expression and its optional `as name`, and lends the expression to `bind`.
pub(super) fn parse_rule<T>(
    sql: &str,
    bind: impl FnOnce(&Expr) -> Result<T, RuleError>,
) -> Result<(T, Option<String>), RuleError> {
    let (tokens, depth) = tokenize(sql)?;
    depth.descend(|| {
        let (expression, alias) = parse_tokens(tokens, |parser| {
            Ok((
                parser.parse_expr()?,
                parser.parse_keyword(Keyword::AS).then(|| parser.parse_identifier()).transpose()?,
            ))
        })?;
        Ok((bind(&expression)?, alias.map(|alias| alias.value)))
    })
}

/// Reads the parameters and the body of a lambda.
pub(super) fn parse_lambda(sql: &str) -> Result<(Vec<String>, Expr), RuleError> {
    parse_tokens(tokenize(sql)?.0, |parser| Ok((lambda::parameters(parser)?, parser.parse_expr()?)))
}

/// Reads a type such as `decimal(10,2)` or `array<string>`, or a schema such as `a int, b string`.
pub(super) fn parse_type(text: &str) -> Result<DataType, RuleError> {
    let (tokens, _) = tokenize(text)?;
    parse_tokens(tokens.clone(), type_syntax::data_type)
        .or_else(|error| parse_tokens(tokens, type_syntax::fields).map_err(|_| error))
}

/// A string literal.
pub(super) fn text(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

/// A call of a function or operator.
pub(super) fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let list = arguments.into_iter().map(typed_number).collect();
    let arguments = Expr::InList { expr: Box::new(Expr::value(Value::Null)), list, negated: false };
    Expr::BinaryOp { left: Box::new(text(name)), op: CALL, right: Box::new(arguments) }
}

/// A bare integer stays one until it is known to be a value, since `ORDER BY 1` and `LIMIT 10` need it so.
pub(super) fn typed_number(expression: Expr) -> Expr {
    match &expression {
        Expr::Value(literal) if let Value::Number(digits, _) = &literal.value => call(NUMBER, [text(digits)]),
        _ => expression,
    }
}

/// The name and arguments of a call.
pub(super) fn as_call(expression: &Expr) -> Option<(&str, &[Expr])> {
    match expression {
        Expr::BinaryOp { left, right, .. } if let Expr::InList { list, .. } = &**right => Some((as_text(left)?, list)),
        _ => None,
    }
}

pub(super) fn as_text(expression: &Expr) -> Option<&str> {
    match expression {
        Expr::Value(literal) if let Value::SingleQuotedString(text) = &literal.value => Some(text),
        _ => None,
    }
}

/// An expression as a person would write it.
pub(super) fn display(expression: &Expr) -> String {
    let is_bracketed = as_call(expression).is_some_and(|(name, arguments)| is_infix(name, arguments.len()));
    let mut expression = expression.clone();
    let _ = visit_expressions_mut(&mut expression, |part| {
        if let Some((name, arguments)) = as_call(part) {
            *part = Expr::Identifier(Ident::new(display_call(name, arguments)));
        }
        ControlFlow::<()>::Continue(())
    });
    let shown = expression.to_string();
    if is_bracketed { shown[1..shown.len() - 1].to_owned() } else { shown }
}

fn display_call(name: &str, arguments: &[Expr]) -> String {
    let shown: Vec<_> = arguments.iter().map(Expr::to_string).collect();
    let last_text = arguments.last().and_then(as_text).unwrap_or_default();
    match (name, shown.as_slice()) {
        (NUMBER, _) => last_text.to_owned(),
        ("cast" | "try_cast", [value, _]) => format!("{name}({value} AS {last_text})"),
        ("transform" | "filter" | "exists" | "forall", [array, _, ..]) => {
            format!("{name}({array}, {})", as_text(&arguments[1]).unwrap_or_default())
        }
        ("aggregate" | "reduce", [array, start, _, ..]) => {
            format!("{name}({array}, {start}, {})", as_text(&arguments[2]).unwrap_or_default())
        }
        ("negative", [value]) => format!("-{value}"),
        ("not", [value]) => format!("NOT {value}"),
        ("isnull", [value]) => format!("{value} IS NULL"),
        ("[]", [container, key]) => format!("{container}[{key}]"),
        (_, [_]) if let Some(kind) = name.strip_suffix(" literal") => format!("{} '{last_text}'", kind.to_uppercase()),
        _ => display_operation(name, &shown),
    }
}

fn is_infix(name: &str, operands: usize) -> bool {
    operands > 1
        && (matches!(name, "and" | "or" | "div")
            || !name.starts_with(|first: char| first.is_alphabetic() || first == '['))
}

/// A call as `(a + b)` or `name(a, b)`.
pub(super) fn display_operation(name: &str, arguments: &[String]) -> String {
    if is_infix(name, arguments.len()) {
        format!("({})", arguments.join(&format!(" {} ", name.to_uppercase())))
    } else {
        format!("{name}({})", arguments.join(", "))
    }
}

/// The error for syntax that the parser knows from another dialect.
pub(super) fn unsupported(expression: &Expr) -> RuleError {
    RuleError::new(format!("`{}` is not supported", display(expression)))
}
