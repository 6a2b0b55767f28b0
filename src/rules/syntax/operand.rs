//! Operands: literals, names, prefix operators, function calls and their special forms.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Value};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Word};

use super::{NUMBER, call, lambda, operator, text, type_syntax, typed_number};
use crate::rules::functions;
use crate::rules::time::interval_unit;
use crate::rules::types::type_name;

type Parsed = Result<Expr, ParserError>;

pub(super) fn keyword_at(parser: &Parser, ahead: usize) -> Keyword {
    match &parser.peek_nth_token_ref(ahead).token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

pub(super) fn starts_query(parser: &Parser, ahead: usize) -> bool {
    matches!(keyword_at(parser, ahead), Keyword::SELECT | Keyword::WITH | Keyword::VALUES)
}

/// Parses an operand, or returns `None` for a subquery, aggregate or window, which the parser reads itself.
pub(super) fn parse(parser: &mut Parser) -> Result<Option<Expr>, ParserError> {
    let opens = |ahead: usize| parser.peek_nth_token_ref(ahead).token == Token::LParen;
    let left_to_parser = match &parser.peek_token_ref().token {
        Token::LParen => starts_query(parser, 1),
        Token::Word(word) => match word.keyword {
            Keyword::NOT => keyword_at(parser, 1) == Keyword::EXISTS && starts_query(parser, 3),
            Keyword::EXISTS => opens(1) && starts_query(parser, 2),
            Keyword::CASE | Keyword::CAST | Keyword::TRY_CAST => false,
            _ => opens(1) && !functions::exists(&word.value),
        },
        _ => false,
    };
    if left_to_parser {
        return Ok(None);
    }
    let operand = primary(parser)?;
    accessors(parser, operand).map(Some)
}

fn primary(parser: &mut Parser) -> Parsed {
    let token = parser.next_token();
    match token.token {
        Token::Number(digits, _) if digits.parse::<i64>().is_ok() => Ok(Expr::value(Value::Number(digits, false))),
        Token::Number(digits, _) => Ok(call(NUMBER, [text(digits)])),
        Token::SingleQuotedString(value) => Ok(text(value)),
        Token::HexStringLiteral(digits) => Ok(call("x literal", [text(digits)])),
        // The sign belongs to the literal, so that the smallest integer of a type has that type.
        Token::Minus if let Token::Number(digits, _) = parser.peek_token().token => {
            parser.advance_token();
            Ok(call(NUMBER, [text(format!("-{digits}"))]))
        }
        Token::Minus => Ok(call("negative", [parser.parse_subexpr(operator::PRODUCT)?])),
        Token::Plus => Ok(call("positive", [parser.parse_subexpr(operator::PRODUCT)?])),
        Token::Tilde => Ok(call("~", [parser.parse_subexpr(operator::PRODUCT)?])),
        Token::LParen => {
            let mut items = parser.parse_comma_separated(Parser::parse_expr)?;
            parser.expect_token(&Token::RParen)?;
            Ok(if items.len() == 1 { typed_number(items.remove(0)) } else { call("struct", items) })
        }
        Token::Mul if matches!(parser.peek_token_ref().token, Token::Comma | Token::RParen) => {
            Ok(Expr::Wildcard(AttachedToken::empty()))
        }
        Token::Word(word) => after_word(parser, word),
        _ => parser.expected("an expression", token),
    }
}

fn after_word(parser: &mut Parser, word: Word) -> Parsed {
    let name = word.value.to_lowercase();
    let next = parser.peek_token().token;
    match (if word.quote_style.is_none() { name.as_str() } else { "" }, next) {
        ("null", _) => Ok(Expr::value(Value::Null)),
        ("true" | "false", _) => Ok(Expr::value(Value::Boolean(name == "true"))),
        ("not", _) => Ok(match parser.parse_subexpr(operator::NOT)? {
            Expr::InSubquery { expr, subquery, negated } => Expr::InSubquery { expr, subquery, negated: !negated },
            condition => call("not", [condition]),
        }),
        ("case", _) => case(parser),
        ("interval", _) if let Some(interval) = interval(parser) => Ok(interval),
        ("date" | "time" | "timestamp" | "timestamp_ltz" | "timestamp_ntz", Token::SingleQuotedString(value)) => {
            parser.advance_token();
            Ok(call(&format!("{name} literal"), [text(value)]))
        }
        (_, Token::LParen) => {
            parser.advance_token();
            let function = function(parser, &name)?;
            parser.expect_token(&Token::RParen)?;
            Ok(function)
        }
        ("current_date" | "current_timestamp" | "current_time", _) => Ok(call(&name, [])),
        ("select" | "from" | "where" | "and" | "or" | "when" | "then" | "else" | "as", _) => {
            parser.prev_token();
            parser.expected("an expression", parser.peek_token())
        }
        _ => {
            let mut path = vec![identifier(word)];
            while let Some(part) = field_name(parser) {
                path.push(part);
            }
            Ok(if path.len() == 1 { Expr::Identifier(path.remove(0)) } else { Expr::CompoundIdentifier(path) })
        }
    }
}

fn identifier(word: Word) -> Ident {
    Ident { quote_style: word.quote_style, ..Ident::new(word.value) }
}

/// Reads `.name`.
fn field_name(parser: &mut Parser) -> Option<Ident> {
    let [Token::Period, Token::Word(word)] = parser.peek_tokens() else { return None };
    parser.advance_token();
    parser.advance_token();
    Some(identifier(word))
}

/// Applies any `[index]` and `.field` that follow.
fn accessors(parser: &mut Parser, mut operand: Expr) -> Parsed {
    loop {
        if parser.consume_token(&Token::LBracket) {
            operand = call("[]", [operand, parser.parse_expr()?]);
            parser.expect_token(&Token::RBracket)?;
        } else if let Some(field) = field_name(parser) {
            operand = call("[]", [operand, text(field.value)]);
        } else {
            return Ok(operand);
        }
    }
}

fn case(parser: &mut Parser) -> Parsed {
    let subject = (!parser.peek_keyword(Keyword::WHEN)).then(|| parser.parse_expr()).transpose()?;
    let name = if subject.is_some() { "case of" } else { "case" };
    let mut arguments = Vec::from_iter(subject);
    parser.expect_keyword_is(Keyword::WHEN)?;
    loop {
        arguments.push(parser.parse_expr()?);
        parser.expect_keyword_is(Keyword::THEN)?;
        arguments.push(parser.parse_expr()?);
        if !parser.parse_keyword(Keyword::WHEN) {
            break;
        }
    }
    arguments.push(if parser.parse_keyword(Keyword::ELSE) { parser.parse_expr()? } else { Expr::value(Value::Null) });
    parser.expect_keyword_is(Keyword::END)?;
    Ok(call(name, arguments))
}

/// Gathers the amounts and units after `INTERVAL` into one text. With none, the word is a column's name.
fn interval(parser: &mut Parser) -> Option<Expr> {
    let is_unit = |token: &Token| matches!(token, Token::Word(word) if interval_unit(&word.value).is_some());
    let mut parts = Vec::new();
    loop {
        let sign = usize::from(matches!(parser.peek_token_ref().token, Token::Minus | Token::Plus));
        let has_unit = is_unit(&parser.peek_nth_token_ref(sign + 1).token);
        let amount = match parser.peek_nth_token(sign).token {
            Token::SingleQuotedString(amount) if has_unit || (parts.is_empty() && sign == 0) => amount,
            Token::Number(amount, _) if has_unit => amount,
            _ => return (!parts.is_empty()).then(|| call("interval literal", [text(parts.join(" "))])),
        };
        let negated = sign == 1 && parser.next_token().token == Token::Minus;
        parser.advance_token();
        parts.push(match amount.trim().strip_prefix('-') {
            Some(magnitude) if negated => magnitude.to_owned(),
            None if negated => format!("-{}", amount.trim().trim_start_matches('+')),
            _ => amount,
        });
        if has_unit {
            parts.push(parser.next_token().to_string());
            if parser.peek_keyword(Keyword::TO) && is_unit(&parser.peek_nth_token_ref(1).token) {
                parts.extend([parser.next_token().to_string(), parser.next_token().to_string()]);
            }
        }
    }
}

/// Reads the target type of a cast of `value`.
pub(super) fn cast(parser: &mut Parser, name: &str, value: Expr) -> Parsed {
    Ok(call(name, [value, text(type_name(&type_syntax::data_type(parser)?))]))
}

/// Reads what is between a function's brackets.
fn function(parser: &mut Parser, name: &str) -> Parsed {
    match (name, parser.peek_tokens()) {
        (_, [Token::RParen, _]) => Ok(call(name, [])),
        ("cast" | "try_cast", _) => {
            let value = parser.parse_expr()?;
            parser.expect_keyword_is(Keyword::AS)?;
            cast(parser, name, value)
        }
        ("extract", _) => {
            let field = parser.parse_identifier()?.value;
            parser.expect_keyword_is(Keyword::FROM)?;
            Ok(call(name, [text(field), parser.parse_expr()?]))
        }
        ("transform" | "filter" | "exists" | "forall", _) => {
            let array = parser.parse_expr()?;
            parser.expect_token(&Token::Comma)?;
            Ok(call(name, [array].into_iter().chain(lambda::arguments(parser)?)))
        }
        ("aggregate" | "reduce", _) => fold(parser, name),
        ("trim", _) => trim(parser),
        ("struct", _) => {
            let mut position = 0;
            let fields = parser.parse_comma_separated(|parser| {
                position += 1;
                struct_field(parser, position)
            })?;
            Ok(call("named_struct", fields.into_iter().flatten()))
        }
        (
            "timestampadd" | "timestampdiff" | "dateadd" | "date_add" | "datediff" | "date_diff" | "timediff",
            [Token::Word(unit), Token::Comma],
        ) => {
            let mut arguments = arguments(parser, name)?;
            if arguments.len() != 3 {
                return Ok(call(name, arguments));
            }
            arguments[0] = text(unit.value);
            Ok(call(if name.ends_with("add") { "timestampadd" } else { "timestampdiff" }, arguments))
        }
        _ => Ok(call(name, arguments(parser, name)?)),
    }
}

/// Arguments apart by commas, or by the words that the SQL standard gives some functions.
fn arguments(parser: &mut Parser, name: &str) -> Result<Vec<Expr>, ParserError> {
    let (separators, precedence): (&[Keyword], u8) = match name {
        "substring" | "substr" => (&[Keyword::FROM, Keyword::FOR], 0),
        "overlay" => (&[Keyword::PLACING, Keyword::FROM, Keyword::FOR], 0),
        "position" => (&[Keyword::IN], operator::PREDICATE),
        _ => (&[], 0),
    };
    let mut arguments = vec![parser.parse_subexpr(precedence)?];
    while parser.consume_token(&Token::Comma)
        || separators.get(arguments.len() - 1).is_some_and(|separator| parser.parse_keyword(*separator))
    {
        arguments.push(parser.parse_expr()?);
    }
    Ok(arguments)
}

/// `array, start, lambda`, and perhaps a second lambda that finishes the result.
fn fold(parser: &mut Parser, name: &str) -> Parsed {
    let mut argument = || parser.parse_expr().and_then(|value| parser.expect_token(&Token::Comma).map(|_| value));
    let folded = call(name, [argument()?, argument()?].into_iter().chain(lambda::arguments(parser)?));
    if !parser.consume_token(&Token::Comma) {
        return Ok(folded);
    }
    let finished = call("transform", [call("array", [folded])].into_iter().chain(lambda::arguments(parser)?));
    Ok(call("[]", [finished, call(NUMBER, [text("0")])]))
}

fn trim(parser: &mut Parser) -> Parsed {
    let name = match parser.parse_one_of_keywords(&[Keyword::BOTH, Keyword::LEADING, Keyword::TRAILING]) {
        Some(Keyword::LEADING) => "ltrim",
        Some(Keyword::TRAILING) => "rtrim",
        _ => "trim",
    };
    let _ = parser.parse_keyword(Keyword::FROM);
    let mut arguments = vec![parser.parse_expr()?];
    if parser.parse_keyword(Keyword::FROM) || parser.consume_token(&Token::Comma) {
        arguments.push(parser.parse_expr()?);
    }
    Ok(call(name, arguments))
}

/// A field of `struct(..)`: its name and its value.
fn struct_field(parser: &mut Parser, position: usize) -> Result<[Expr; 2], ParserError> {
    let value = parser.parse_expr()?;
    let name = match &value {
        _ if parser.parse_keyword(Keyword::AS) => parser.parse_identifier()?.value,
        Expr::Identifier(name) => name.value.clone(),
        Expr::CompoundIdentifier(path) if let Some(name) = path.last() => name.value.clone(),
        _ => format!("col{position}"),
    };
    Ok([text(name), value])
}
