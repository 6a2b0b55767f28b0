//! Infix and postfix operators, with Spark's precedence.

use datafusion::sql::sqlparser::ast::{Expr, Value};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::operand::{cast, keyword_at, starts_query};
use super::{call, text};

const OR: u8 = 5;
const AND: u8 = 10;
pub(super) const NOT: u8 = 15;
pub(super) const PREDICATE: u8 = 17;
const COMPARISON: u8 = 20;
const SHIFT: u8 = 25;
const SUM: u8 = 30;
pub(super) const PRODUCT: u8 = 40;
const POSTFIX: u8 = 50;

/// The binary operator that comes next: its name, precedence and number of tokens.
fn binary(parser: &Parser) -> Option<(&'static str, u8, usize)> {
    let is_greater = |ahead: usize| parser.peek_nth_token_ref(ahead).token == Token::Gt;
    let (name, precedence) = match &parser.peek_token_ref().token {
        Token::Gt if is_greater(1) && is_greater(2) => return Some(("shiftrightunsigned", SHIFT, 3)),
        Token::Gt if is_greater(1) => return Some(("shiftright", SHIFT, 2)),
        Token::ShiftLeft => ("shiftleft", SHIFT),
        Token::Eq => ("=", COMPARISON),
        Token::Neq => ("<>", COMPARISON),
        Token::Lt => ("<", COMPARISON),
        Token::LtEq => ("<=", COMPARISON),
        Token::Gt => (">", COMPARISON),
        Token::GtEq => (">=", COMPARISON),
        Token::Spaceship => ("<=>", COMPARISON),
        Token::Pipe => ("|", 21),
        Token::Caret => ("^", 22),
        Token::Ampersand => ("&", 23),
        Token::Plus => ("+", SUM),
        Token::Minus => ("-", SUM),
        Token::StringConcat => ("||", SUM),
        Token::Mul => ("*", PRODUCT),
        Token::Div => ("/", PRODUCT),
        Token::Mod => ("%", PRODUCT),
        Token::Word(word) if word.keyword == Keyword::DIV => ("div", PRODUCT),
        _ => return None,
    };
    Some((name, precedence, 1))
}

/// How tightly the next token binds, or zero if it is not an operator.
pub(super) fn precedence(parser: &Parser) -> u8 {
    use Keyword::{BETWEEN, ILIKE, IN, IS, LIKE, REGEXP, RLIKE};
    if let Some((_, precedence, _)) = binary(parser) {
        return precedence;
    }
    match (keyword_at(parser, 0), keyword_at(parser, 1)) {
        (Keyword::OR, _) => OR,
        (Keyword::AND, _) => AND,
        (IS | IN | BETWEEN | LIKE | ILIKE | RLIKE | REGEXP, _) => PREDICATE,
        (Keyword::NOT, IN | BETWEEN | LIKE | ILIKE | RLIKE | REGEXP) => PREDICATE,
        _ if parser.peek_token_ref().token == Token::DoubleColon => POSTFIX,
        _ => 0,
    }
}

/// Parses the operator that [`precedence`] saw, and what it takes on its right.
pub(super) fn parse(parser: &mut Parser, left: Expr, precedence: u8) -> Result<Expr, ParserError> {
    if let Some((name, _, tokens)) = binary(parser) {
        (0..tokens).for_each(|_| parser.advance_token());
        return Ok(call(name, [left, parser.parse_subexpr(precedence)?]));
    }
    if parser.consume_token(&Token::DoubleColon) {
        return cast(parser, "cast", left);
    }
    if matches!(precedence, AND | OR) {
        let (name, keyword) = if precedence == AND { ("and", Keyword::AND) } else { ("or", Keyword::OR) };
        let mut operands = vec![left];
        while parser.parse_keyword(keyword) {
            operands.push(parser.parse_subexpr(precedence)?);
        }
        return Ok(call(name, operands));
    }
    let is_test = parser.parse_keyword(Keyword::IS);
    let negated = parser.parse_keyword(Keyword::NOT);
    match if is_test { test(parser, left) } else { predicate(parser, left, negated) }? {
        Expr::InSubquery { expr, subquery, .. } => Ok(Expr::InSubquery { expr, subquery, negated }),
        condition => Ok(if negated { call("not", [condition]) } else { condition }),
    }
}

/// What follows `IS [NOT]`.
fn test(parser: &mut Parser, value: Expr) -> Result<Expr, ParserError> {
    if parser.parse_keywords(&[Keyword::DISTINCT, Keyword::FROM]) {
        return Ok(call("not", [call("<=>", [value, parser.parse_subexpr(PREDICATE)?])]));
    }
    Ok(match parser.expect_one_of_keywords(&[Keyword::NULL, Keyword::UNKNOWN, Keyword::TRUE, Keyword::FALSE])? {
        Keyword::NULL | Keyword::UNKNOWN => call("isnull", [value]),
        truth => call("<=>", [value, Expr::value(Value::Boolean(truth == Keyword::TRUE))]),
    })
}

fn predicate(parser: &mut Parser, value: Expr, negated: bool) -> Result<Expr, ParserError> {
    use Keyword::{BETWEEN, ILIKE, IN, LIKE, REGEXP, RLIKE};
    match parser.expect_one_of_keywords(&[IN, BETWEEN, LIKE, ILIKE, RLIKE, REGEXP])? {
        IN if starts_query(parser, 1) => parser.parse_in(value, false),
        IN => Ok(call("in", std::iter::once(value).chain(list(parser)?))),
        BETWEEN => {
            let low = parser.parse_subexpr(PREDICATE)?;
            parser.expect_keyword_is(Keyword::AND)?;
            Ok(call("between", [value, low, parser.parse_subexpr(PREDICATE)?]))
        }
        LIKE => like(parser, "like", value, negated),
        ILIKE => like(parser, "ilike", value, negated),
        _ => Ok(call("rlike", [value, parser.parse_subexpr(PREDICATE)?])),
    }
}

fn like(parser: &mut Parser, name: &str, value: Expr, negated: bool) -> Result<Expr, ParserError> {
    if let Some(quantifier) = parser.parse_one_of_keywords(&[Keyword::ANY, Keyword::SOME, Keyword::ALL]) {
        // The caller negates the whole, whereas `NOT LIKE ALL` negates each match.
        let quantifier = if (quantifier == Keyword::ALL) != negated { "all" } else { "any" };
        return Ok(call(&format!("{name} {quantifier}"), std::iter::once(value).chain(list(parser)?)));
    }
    let pattern = parser.parse_subexpr(PREDICATE)?;
    let escape = parser.parse_keyword(Keyword::ESCAPE).then(|| parser.parse_literal_string()).transpose()?;
    Ok(call(name, [value, pattern].into_iter().chain(escape.map(text))))
}

fn list(parser: &mut Parser) -> Result<Vec<Expr>, ParserError> {
    parser.expect_token(&Token::LParen)?;
    let items = parser.parse_comma_separated(Parser::parse_expr)?;
    parser.expect_token(&Token::RParen)?;
    Ok(items)
}
