//! Java's regular expressions in the syntax of the `regex` crate.

use std::fmt::Write;

use super::RuleError;

/// A Java regular expression, ready to match.
pub(crate) fn compile_regex(pattern: &str) -> Result<regex::Regex, RuleError> {
    regex::Regex::new(&java_regex(pattern)?).map_err(|error| RuleError::new(error.to_string()))
}

/// Translates a Java regular expression, and checks that the result parses.
///
/// Classes such as `\d`, `\w` and `\p{Alpha}` stay ASCII, as in Java. What cannot be matched in linear time
/// (look-around, back references, possessive quantifiers) is an error.
pub fn java_regex(pattern: &str) -> Result<String, RuleError> {
    translate(pattern, r"\z")
}

/// The translation for a test of whether a text holds a match.
///
/// Java's `$` also matches before a final line break. Without look-ahead that takes consuming the break, which is
/// harmless only here, where the extent of the match does not matter.
pub(super) fn java_regex_for_test(pattern: &str) -> Result<String, RuleError> {
    translate(pattern, r"(?:(?:\r\n|[\n\r\x{85}\x{2028}\x{2029}])?\z)")
}

fn translate(pattern: &str, end: &str) -> Result<String, RuleError> {
    let refuse = |problem: &str| RuleError::new(format!("the regular expression `{pattern}` {problem}"));
    let mut translator = Translator { rest: pattern, out: String::new(), end, classes: 0, flags: String::new() };
    translator.translate().map_err(|feature| refuse(&format!("uses {feature}, which is not supported")))?;
    match regex_syntax::parse(&translator.out) {
        Ok(_) => Ok(translator.out),
        Err(regex_syntax::Error::Parse(error)) => Err(refuse(&format!("is not valid: {}", error.kind()))),
        Err(regex_syntax::Error::Translate(error)) => Err(refuse(&format!("is not valid: {}", error.kind()))),
        Err(_) => Err(refuse("is not valid")),
    }
}

const HORIZONTAL_SPACE: &str = r"\x20\t\xA0\x{1680}\x{180E}\x{2000}-\x{200A}\x{202F}\x{205F}\x{3000}";
const VERTICAL_SPACE: &str = r"\n\x0B\f\r\x{85}\x{2028}\x{2029}";
const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl", "XDigit",
    "Space",
];

/// The name of a feature that has no translation.
type Unsupported = &'static str;

struct Translator<'a> {
    rest: &'a str,
    out: String,
    /// How many character classes are open.
    classes: usize,
    /// The inline flags that are set.
    flags: String,
    /// What `$` becomes.
    end: &'a str,
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Takes everything up to `end`, and drops `end` itself.
    fn until(&mut self, end: &str) -> &'a str {
        let (taken, rest) = self.rest.split_once(end).unwrap_or((self.rest, ""));
        self.rest = rest;
        taken
    }

    fn literal(&mut self, character: char) {
        let _ = write!(self.out, r"\x{{{:X}}}", u32::from(character));
    }

    fn translate(&mut self) -> Result<(), Unsupported> {
        while let Some(character) = self.next() {
            match (character, self.classes > 0) {
                ('\\', _) => self.escape()?,
                ('[', _) => {
                    self.classes += 1;
                    let opening = if self.skip("^") { "[^" } else { "[" };
                    self.out.push_str(opening);
                    if self.skip("]") {
                        self.literal(']');
                    }
                }
                (']', true) => {
                    self.classes -= 1;
                    self.out.push(']');
                }
                // These are operators in a class of the `regex` crate's, and a dash after a class is not a range.
                ('~' | ':', true) => self.literal(character),
                ('-', true) if self.out.ends_with([']', '-']) || self.rest.starts_with(['-', '[']) => self.literal('-'),
                ('.', false) if !self.flags.contains('s') => self.out.push_str(r"[^\n\r\x{85}\x{2028}\x{2029}]"),
                ('(', false) if self.skip("?") => self.group()?,
                ('*' | '+' | '?' | '}', false) if self.rest.starts_with('+') => return Err("a possessive quantifier"),
                ('$', false) if !self.flags.contains('m') => self.out.push_str(self.end),
                // Without `u`, Java ignores the case of ASCII letters only.
                (_, false) if !character.is_ascii() && self.flags.contains('i') && !self.flags.contains(['u', 'U']) => {
                    let _ = write!(self.out, "(?-i:{character})");
                }
                _ => self.out.push(character),
            }
        }
        Ok(())
    }

    /// Translates what follows `(?`.
    fn group(&mut self) -> Result<(), Unsupported> {
        if ["=", "!", "<=", "<!"].iter().any(|marker| self.rest.starts_with(marker)) {
            return Err("look-ahead or look-behind");
        }
        if self.rest.starts_with('>') {
            return Err("an atomic group");
        }
        let length = self.rest.find(|flag| !"idmsuxU-".contains(flag)).unwrap_or(self.rest.len());
        let (flags, rest) = self.rest.split_at(length);
        let set = flags.split('-').next().unwrap_or_default();
        self.rest = rest;
        self.flags.retain(|flag| !flags.contains(flag));
        self.flags.push_str(set);
        let kept = flags.replace(['d', 'u', 'U'], "");
        let kept = kept.trim_end_matches('-');
        if !(kept.is_empty() && self.skip(")")) {
            self.out.extend(["(?", kept]);
        }
        Ok(())
    }

    fn class(&mut self, members: &str, negated: bool) {
        self.out.extend([if negated { "[^" } else { "[" }, members, "]"]);
    }

    fn escape(&mut self) -> Result<(), Unsupported> {
        let letter = self.next().ok_or("a backslash at its end")?;
        let negated = letter.is_ascii_uppercase();
        match letter {
            'd' | 'D' | 'w' | 'W' | 's' | 'S' if self.flags.contains('U') => self.out.extend(['\\', letter]),
            'd' | 'D' => self.class("0-9", negated),
            'w' | 'W' => self.class("0-9A-Za-z_", negated),
            's' | 'S' => self.class(r"\x20\t-\r", negated),
            'h' | 'H' => self.class(HORIZONTAL_SPACE, negated),
            'v' | 'V' => self.class(VERTICAL_SPACE, negated),
            'R' => self.out.extend([r"(?:\r\n|[", VERTICAL_SPACE, "])"]),
            'p' | 'P' => self.property(negated),
            'Q' => self.until(r"\E").chars().for_each(|character| self.literal(character)),
            'Z' => self.out.push_str(self.end),
            'e' => self.literal('\u{1b}'),
            'c' => {
                let control = self.next().filter(char::is_ascii).ok_or(r"an incomplete \c")?;
                self.literal(char::from(control as u8 ^ 0x40));
            }
            '0' => {
                let widest = if self.rest.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
                let length = self.rest.chars().take(widest).take_while(|digit| digit.is_digit(8)).count();
                let (digits, rest) = self.rest.split_at(length);
                self.rest = rest;
                self.literal(u8::from_str_radix(digits, 8).map_err(|_| "an incomplete octal escape")?.into());
            }
            'x' if self.skip("{") => {
                let digits = self.until("}");
                self.out.extend([r"\x{", digits, "}"]);
            }
            '1'..='9' | 'k' => return Err("a back reference"),
            'G' | 'X' | 'N' => return Err(r"\G, \X or \N"),
            _ if letter.is_ascii_alphabetic() => self.out.extend(['\\', letter]),
            _ => self.literal(letter),
        }
        Ok(())
    }

    /// Translates what follows `\p`.
    fn property(&mut self, negated: bool) {
        let name = if self.skip("{") { self.until("}").to_owned() } else { self.next().into_iter().collect() };
        let members = match name.as_str() {
            posix if POSIX_CLASSES.contains(&posix) => format!("[:{}:]", posix.to_lowercase()),
            "javaLowerCase" => r"\p{Lowercase}".to_owned(),
            "javaUpperCase" => r"\p{Uppercase}".to_owned(),
            other => format!(r"\p{{{}}}", other.strip_prefix("Is").unwrap_or(other)),
        };
        self.class(&members, negated);
    }
}
