//! Bounds on the size of a rule or query, checked before any recursive code sees it.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::rules::RuleError;

const MAX_BYTES: usize = 1 << 20;
/// Brackets, `CASE`s and chained operators, along the deepest path.
const MAX_DEPTH: usize = 200;
/// The parser descends more than once for some levels of nesting.
pub(super) const MAX_RECURSION: usize = 3 * MAX_DEPTH;

/// Enough for the parser and planner even when they are built without optimisation. Only what is used is touched.
const STACK_PER_LEVEL: usize = 256 << 10;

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
    is_case: bool,
    /// Whether the next `AND` belongs to a `BETWEEN`.
    in_between: bool,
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
        *self = Self { deepest: self.items_depth(), operators: 0, inner: 0, ..*self };
    }
}

/// How deeply a rule or query nests.
#[derive(Debug, Clone, Copy)]
pub(in crate::rules) struct Depth(usize);

impl Depth {
    /// Runs code that recurses through the tree, on a stack with room for it.
    pub(in crate::rules) fn descend<T>(self, work: impl FnOnce() -> T) -> T {
        let bytes = (self.0 + 2) * STACK_PER_LEVEL;
        stacker::maybe_grow(bytes, bytes, work)
    }
}

/// Bounds the tree's depth from its tokens. Lists, `WHEN`s and chains of `AND` and `OR` are flat, however long.
pub(super) fn check_nesting(tokens: &[TokenWithSpan]) -> Result<Depth, RuleError> {
    use Keyword::*;
    let (mut level, mut outer, mut deepest) = (Level::default(), Vec::new(), 0);
    let mut previous = (&Token::EOF, false);
    for TokenWithSpan { token, .. } in tokens {
        // A keyword is a name after a dot, and `end` is one where an operand is due.
        let keyword = match (token, previous) {
            (Token::Word(word), (_, false)) if word.keyword == END => NoKeyword,
            (Token::Word(word), (before, _)) if *before != Token::Period => word.keyword,
            _ => NoKeyword,
        };
        previous = (token, false);
        match (token, keyword) {
            (Token::LParen | Token::LBracket, _) | (_, CASE) => {
                level.operators += usize::from(*token == Token::LBracket);
                outer.push(std::mem::replace(&mut level, Level { is_case: keyword == CASE, ..Level::default() }));
            }
            (Token::RParen | Token::RBracket, _) | (_, END) => {
                if let Some(parent) = outer.pop_if(|_| level.is_case == (keyword == END)) {
                    level = Level { inner: parent.inner.max(level.relations + level.items_depth() + 1), ..parent };
                }
                previous.1 = true;
            }
            (_, AND) if level.in_between => level.in_between = false,
            (Token::Comma, _) | (_, AND | OR | WHEN | THEN | ELSE | SELECT) => level.next_item(),
            (_, UNION | INTERSECT | EXCEPT | MINUS | JOIN) => level.relations += 1,
            (_, NOT | IS | IN | LIKE | ILIKE | RLIKE | REGEXP | BETWEEN | DIV) => {
                level.operators += 1;
                level.in_between |= keyword == BETWEEN;
            }
            (Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::HexStringLiteral(_), _) => {
                previous.1 = true;
            }
            _ => level.operators += 1,
        }
        deepest = deepest.max(outer.len() + level.relations + level.items_depth());
        if deepest > MAX_DEPTH {
            return Err(too_deep());
        }
    }
    Ok(Depth(deepest))
}
