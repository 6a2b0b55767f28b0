//! Spark's tokens. Its strings and numbers differ too much from other dialects' for the parser's own tokenizer.

use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use crate::rules::RuleError;

/// Longest first, so that the first match is the right one.
const SYMBOLS: &[(&str, Token)] = &[
    ("<=>", Token::Spaceship),
    ("<=", Token::LtEq),
    (">=", Token::GtEq),
    ("<>", Token::Neq),
    ("!=", Token::Neq),
    ("==", Token::Eq),
    ("||", Token::StringConcat),
    ("::", Token::DoubleColon),
    ("->", Token::Arrow),
    ("=>", Token::RArrow),
    ("<<", Token::ShiftLeft),
    ("=", Token::Eq),
    ("<", Token::Lt),
    // `>>` and `>>>` stay apart, since they also close nested types.
    (">", Token::Gt),
    ("+", Token::Plus),
    ("-", Token::Minus),
    ("*", Token::Mul),
    ("/", Token::Div),
    ("%", Token::Mod),
    ("&", Token::Ampersand),
    ("|", Token::Pipe),
    ("^", Token::Caret),
    ("~", Token::Tilde),
    ("(", Token::LParen),
    (")", Token::RParen),
    ("[", Token::LBracket),
    ("]", Token::RBracket),
    (",", Token::Comma),
    (".", Token::Period),
    (":", Token::Colon),
    (";", Token::SemiColon),
];

/// Cuts `sql` into tokens, without white space or comments. Strings are unescaped, and adjacent ones joined.
pub(super) fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>, RuleError> {
    let mut lexer = Lexer { rest: sql, at: Location::new(1, 1) };
    let mut tokens: Vec<TokenWithSpan> = Vec::new();
    while lexer.skip_blanks()? {
        let start = lexer.at;
        match (tokens.last_mut().map(|last| &mut last.token), lexer.token()?) {
            (Some(Token::SingleQuotedString(text)), Token::SingleQuotedString(more)) => text.push_str(&more),
            (_, token) => tokens.push(TokenWithSpan::new(token, Span::new(start, lexer.at))),
        }
    }
    Ok(tokens)
}

struct Lexer<'a> {
    rest: &'a str,
    at: Location,
}

impl<'a> Lexer<'a> {
    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        for character in taken.chars() {
            let Location { line, column } = self.at;
            self.at = if character == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
        }
        self.rest = rest;
        taken
    }

    fn error(&self, problem: &str) -> RuleError {
        RuleError::new(format!("{problem} at line {}, column {}", self.at.line, self.at.column))
    }

    /// Skips white space and comments, and says whether a token follows.
    fn skip_blanks(&mut self) -> Result<bool, RuleError> {
        loop {
            self.take(self.rest.len() - self.rest.trim_start().len());
            if self.rest.starts_with("--") {
                self.take(self.rest.find('\n').unwrap_or(self.rest.len()));
            } else if let Some(comment) = self.rest.strip_prefix("/*") {
                self.take(comment.find("*/").ok_or_else(|| self.error("unclosed comment"))? + 4);
            } else {
                return Ok(!self.rest.is_empty());
            }
        }
    }

    fn token(&mut self) -> Result<Token, RuleError> {
        match self.rest.as_bytes() {
            [b'\'' | b'"', ..] => Ok(Token::SingleQuotedString(self.quoted(true)?)),
            [b'`', ..] => Ok(Token::make_word(&self.quoted(false)?, Some('`'))),
            [prefix @ (b'r' | b'R' | b'x' | b'X'), quote @ (b'\'' | b'"'), ..] => {
                let length = self.rest[2..].find(char::from(*quote)).ok_or_else(|| self.error("unclosed string"))?;
                let text = self.take(length + 3)[2..length + 2].to_owned();
                Ok(if prefix | 0x20 == b'r' { Token::SingleQuotedString(text) } else { Token::HexStringLiteral(text) })
            }
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => Ok(self.number()),
            _ if self.rest.starts_with(is_word_part) => Ok(self.word()),
            _ => match SYMBOLS.iter().find(|(symbol, _)| self.rest.starts_with(symbol)) {
                Some((symbol, token)) => {
                    self.take(symbol.len());
                    Ok(token.clone())
                }
                None if self.rest.starts_with('!') => {
                    self.take(1);
                    Ok(Token::make_keyword("NOT"))
                }
                None => Err(self.error(&format!("unexpected `{}`", self.rest.chars().next().unwrap_or(' ')))),
            },
        }
    }

    fn word(&mut self) -> Token {
        Token::make_word(self.take(word_length(self.rest)), None)
    }

    /// A number with its type suffix, or a name that starts with digits.
    fn number(&mut self) -> Token {
        let bytes = self.rest.as_bytes();
        let digits_from = |start: usize| start + bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let mut end = digits_from(0);
        if bytes.get(end) == Some(&b'.') {
            end = digits_from(end + 1);
        }
        match bytes[end..] {
            [b'e' | b'E', b'0'..=b'9', ..] => end = digits_from(end + 1),
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => end = digits_from(end + 2),
            _ => {}
        }
        let suffix = &self.rest[end..end + word_length(&self.rest[end..])];
        if ["", "L", "S", "Y", "D", "F", "BD"].iter().any(|known| known.eq_ignore_ascii_case(suffix)) {
            Token::Number(self.take(end + suffix.len()).to_ascii_uppercase(), false)
        } else {
            Token::make_word(self.take(end + suffix.len()), None)
        }
    }

    /// The text between quotes, in which a doubled quote stands for one.
    fn quoted(&mut self, escapes: bool) -> Result<String, RuleError> {
        let (quote, mut rest) = self.rest.split_at(1);
        let mut text = String::new();
        while let Some(character) = rest.chars().next() {
            if let Some(after) = rest.strip_prefix(quote) {
                let Some(after) = after.strip_prefix(quote) else {
                    self.take(self.rest.len() - after.len());
                    return Ok(text);
                };
                text.push(character);
                rest = after;
            } else if character == '\\' && escapes {
                rest = unescape(&rest[1..], &mut text);
            } else {
                text.push(character);
                rest = &rest[character.len_utf8()..];
            }
        }
        Err(self.error(if escapes { "unclosed string" } else { "unclosed backtick" }))
    }
}

fn is_word_part(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn word_length(text: &str) -> usize {
    text.find(|character| !is_word_part(character)).unwrap_or(text.len())
}

/// Appends what the escape at the start of `escape` (after its backslash) stands for, and returns what follows it.
fn unescape<'a>(escape: &'a str, out: &mut String) -> &'a str {
    let code = |start: usize, end: usize, radix: u32| {
        let digits = escape.get(start..end).filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
        u32::from_str_radix(digits, radix).ok()
    };
    let Some(first) = escape.chars().next() else { return escape };
    let coded = match first {
        'u' => match (code(1, 5, 16), escape.get(5..7), code(7, 11, 16)) {
            (Some(high @ 0xD800..0xDC00), Some("\\u"), Some(low @ 0xDC00..0xE000)) => {
                Some((0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00), 11))
            }
            (single, ..) => single.map(|code| (code, 5)),
        },
        'U' => code(1, 9, 16).map(|code| (code, 9)),
        '0' | '1' => code(0, 3, 8).map(|code| (code, 3)),
        _ => None,
    };
    if let Some((code, length)) = coded {
        out.push(char::from_u32(code).unwrap_or('?'));
        return &escape[length..];
    }
    match first {
        '0' => out.push('\0'),
        'b' => out.push('\u{8}'),
        'n' => out.push('\n'),
        'r' => out.push('\r'),
        't' => out.push('\t'),
        'Z' => out.push('\u{1a}'),
        // These keep their backslash for the sake of LIKE.
        '%' | '_' => out.extend(['\\', first]),
        other => out.push(other),
    }
    &escape[first.len_utf8()..]
}
