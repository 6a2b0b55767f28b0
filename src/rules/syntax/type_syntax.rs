//! Spark's names for types.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::rules::types::{self, array_of, map_of, struct_of};

const MAX_NESTING: usize = 16;

pub(super) fn data_type(parser: &mut Parser) -> Result<DataType, ParserError> {
    nested_type(parser, 0)
}

/// `a int, b: string` as a struct.
pub(super) fn fields(parser: &mut Parser) -> Result<DataType, ParserError> {
    nested_fields(parser, 0)
}

fn nested_type(parser: &mut Parser, depth: usize) -> Result<DataType, ParserError> {
    let token = parser.next_token();
    let Token::Word(word) = &token.token else { return parser.expected("a type", token) };
    Ok(match word.value.to_lowercase().as_str() {
        "void" => DataType::Null,
        "boolean" => DataType::Boolean,
        "tinyint" | "byte" => DataType::Int8,
        "smallint" | "short" => DataType::Int16,
        "int" | "integer" => DataType::Int32,
        "bigint" | "long" => DataType::Int64,
        "float" | "real" => DataType::Float32,
        "double" => DataType::Float64,
        "string" => types::TEXT,
        "binary" => types::BINARY,
        "date" => DataType::Date32,
        "timestamp" | "timestamp_ltz" => types::timestamp(),
        "timestamp_ntz" => types::LOCAL_TIMESTAMP,
        // A cast does not enforce the length.
        "varchar" | "char" | "character" => parser.parse_optional_precision().map(|_| types::TEXT)?,
        "time" => match parser.parse_optional_precision()? {
            None | Some(6) => types::TIME,
            Some(_) => return Err(ParserError::ParserError("a time has six fraction digits".into())),
        },
        "decimal" | "dec" | "numeric" => match parser.parse_optional_precision_scale()? {
            (None, _) => DataType::Decimal128(10, 0),
            (Some(precision @ 1..=38), scale) if scale.unwrap_or(0) <= precision => {
                DataType::Decimal128(precision as u8, scale.unwrap_or(0) as i8)
            }
            _ => return Err(ParserError::ParserError("a decimal has 1 to 38 digits, and no larger scale".into())),
        },
        "interval" if parser.parse_keywords(&[Keyword::YEAR, Keyword::TO, Keyword::MONTH]) => types::YEAR_MONTH,
        "interval" if parser.parse_keywords(&[Keyword::DAY, Keyword::TO, Keyword::SECOND]) => types::DAY_TIME,
        "interval" if parser.parse_keyword(Keyword::DAY) => types::DAYS,
        "interval" => return parser.expected("YEAR TO MONTH, DAY or DAY TO SECOND", parser.peek_token()),
        "array" | "map" | "struct" if depth == MAX_NESTING => {
            return parser.expected("a type that nests less deeply", token);
        }
        "array" => array_of(in_angle_brackets(parser, |parser| nested_type(parser, depth + 1))?),
        "map" => in_angle_brackets(parser, |parser| {
            let key = nested_type(parser, depth + 1)?;
            parser.expect_token(&Token::Comma)?;
            Ok(map_of(key, nested_type(parser, depth + 1)?))
        })?,
        "struct" => in_angle_brackets(parser, |parser| nested_fields(parser, depth + 1))?,
        _ => return parser.expected("a type", token),
    })
}

fn nested_fields(parser: &mut Parser, depth: usize) -> Result<DataType, ParserError> {
    let fields = parser.parse_comma_separated(|parser| {
        let name = parser.parse_identifier()?.value;
        let _ = parser.consume_token(&Token::Colon);
        Ok((name, nested_type(parser, depth)?))
    })?;
    Ok(struct_of(fields))
}

fn in_angle_brackets(
    parser: &mut Parser,
    inner: impl FnOnce(&mut Parser) -> Result<DataType, ParserError>,
) -> Result<DataType, ParserError> {
    parser.expect_token(&Token::Lt)?;
    let data_type = inner(parser)?;
    parser.expect_token(&Token::Gt)?;
    Ok(data_type)
}
