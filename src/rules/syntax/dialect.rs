//! Plugs Spark's expression grammar into the parser, which keeps the clauses of a query, aggregates and windows.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

use super::{operand, operator};

#[derive(Debug)]
pub(super) struct Spark;

macro_rules! supports {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool {
            true
        })*
    };
}

impl Dialect for Spark {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        operand::parse(parser).transpose()
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        Some(Ok(operator::precedence(parser)))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        Some(operator::parse(parser, left.clone(), precedence))
    }

    supports!(
        supports_cte_without_as,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_order_by_all,
        supports_select_item_multi_column_alias,
        supports_select_wildcard_except,
        supports_table_sample_before_alias,
        supports_values_as_table_factor,
        supports_window_function_null_treatment_arg,
    );
}
