//! Bounds on the size of a rule or query, checked before any recursive code sees it.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::rules::RuleError;

const MAX_BYTES: usize = 1 << 20;
/// Brackets, `CASE`s and chained operators, along the deepest path.
const MAX_DEPTH: usize = 200;
/// The parser descends more than once for some levels of nesting.
pub(super) const MAX_RECURSION: usize = 3 * MAX_DEPTH;

pub(super) fn check_length(sql: &str) -> Result<(), RuleError> {
    if sql.len() > MAX_BYTES {
        return Err(RuleError::new(format!("the SQL is {} bytes long, and the limit is {MAX_BYTES}", sql.len())));
    }
    Ok(())
}

pub(super) fn too_deep() -> RuleError {
    RuleError::new(format!("the SQL nests more than {MAX_DEPTH} levels deep"))
        .with_hint("split it into several rules or derived attributes")
}

/// The depth of what has been read between one pair of brackets.
#[derive(Default)]
struct Level {
    /// Set operations and joins, which nest everything before them.
    relations: usize,
    /// The operators of the current item, each of which may nest everything before it.
    operators: usize,
    /// The deepest bracket in the current item.
    inner: usize,
    /// The deepest finished item.
    deepest: usize,
}

impl Level {
    fn items_depth(&self) -> usize {
        self.deepest.max(self.operators + self.inner)
    }

    fn next_item(&mut self) {
        *self = Self { relations: self.relations, deepest: self.items_depth(), ..Self::default() };
    }
}

/// Bounds the depth of the tree from its tokens. Lists, `WHEN`s and chains of `AND` and `OR` are flat, so any length does.
pub(super) fn check_nesting(tokens: &[TokenWithSpan]) -> Result<(), RuleError> {
    use Keyword::*;
    let (mut level, mut outer) = (Level::default(), Vec::new());
    for token in tokens {
        let keyword = if let Token::Word(word) = &token.token { word.keyword } else { NoKeyword };
        match (&token.token, keyword) {
            (Token::LParen | Token::LBracket, _) | (_, CASE) => {
                level.operators += usize::from(token.token == Token::LBracket);
                outer.push(std::mem::take(&mut level));
            }
            (Token::RParen | Token::RBracket, _) | (_, END) => {
                if let Some(parent) = outer.pop() {
                    level = Level { inner: parent.inner.max(level.relations + level.items_depth() + 1), ..parent };
                }
            }
            (Token::Comma, _) | (_, AND | OR | WHEN | THEN | ELSE | SELECT) => level.next_item(),
            (_, UNION | INTERSECT | EXCEPT | MINUS | JOIN) => level.relations += 1,
            (_, NOT | IS | IN | LIKE | ILIKE | RLIKE | REGEXP | BETWEEN | DIV | COLLATE | AT) => level.operators += 1,
            (Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_), _) => {}
            _ => level.operators += 1,
        }
        if outer.len() + level.relations + level.items_depth() > MAX_DEPTH {
            return Err(too_deep());
        }
    }
    Ok(())
}
