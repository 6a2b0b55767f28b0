//! Lambdas, which travel as their SQL and the columns that they capture, to be bound by the function that takes them.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, visit_expressions};
use datafusion::sql::sqlparser::parser::{IsOptional, Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::text;
use crate::rules::scope::same_name;
use crate::rules::{quoted_name, string_literal};

/// Reads `x ->` or `(x, i) ->`.
pub(super) fn parameters(parser: &mut Parser) -> Result<Vec<String>, ParserError> {
    let names = match parser.peek_token_ref().token {
        Token::LParen => parser.parse_parenthesized_column_list(IsOptional::Mandatory, false)?,
        _ => vec![parser.parse_identifier()?],
    };
    parser.expect_token(&Token::Arrow)?;
    Ok(names.into_iter().map(|name| name.value).collect())
}

/// Reads a lambda as arguments: its SQL, then the name and the value of each column that it captures.
pub(super) fn arguments(parser: &mut Parser) -> Result<Vec<Expr>, ParserError> {
    let start = parser.index();
    let (parameters, body) = (parameters(parser)?, parser.parse_expr()?);
    let sql: Vec<_> = (start..parser.index()).map(|index| source(&parser.token_at(index).token)).collect();
    let mut arguments = vec![text(sql.join(" "))];
    let _ = visit_expressions(&body, |part| {
        let path = match part {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(path) => &path[..path.len().min(2)],
            _ => &[],
        };
        if path.first().is_some_and(|first| !parameters.iter().any(|parameter| same_name(parameter, &first.value))) {
            let name = path.iter().map(|part| &*part.value).collect::<Vec<_>>().join(super::QUALIFIER_END);
            arguments.extend([
                text(name),
                if path.len() == 1 { part.clone() } else { Expr::CompoundIdentifier(path.to_vec()) },
            ]);
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(arguments)
}

/// Text that the lexer reads as `token`.
fn source(token: &Token) -> String {
    match token {
        Token::SingleQuotedString(text) => string_literal(text),
        Token::Word(word) if word.quote_style.is_some() => quoted_name(&word.value),
        other => other.to_string(),
    }
}
