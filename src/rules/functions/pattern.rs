//! `LIKE` and regular expressions.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::DataType;
use regex::{CaptureLocations, Regex};

use super::text::{characters, count_characters};
use super::{Function, function};
use crate::rules::batch::{Batch, Computed, Fault, Outcome, check_length};
use crate::rules::call::Call;
use crate::rules::java_regex::java_regex_for_test;
use crate::rules::node::Bound;
use crate::rules::prepared::Prepared;
use crate::rules::types::{TEXT, array_of};
use crate::rules::{RuleError, compile_regex};

pub(super) const FUNCTIONS: &[Function] = &[
    function("like", r"string, string, string = '\\'", like),
    function("ilike", r"string, string, string = '\\'", |call| {
        let lowered = |index| call.apply("lower", [call.argument(index)]);
        call.apply("like", [lowered(0)?, lowered(1)?, call.argument(2)])
    }),
    function("like any,like all,ilike any,ilike all", "string, string, string...", |call| {
        let (like, quantifier) = call.name.split_once(' ').unwrap_or_default();
        let tests = call.arguments[1..].iter().map(|pattern| call.apply(like, [call.argument(0), pattern.clone()]));
        call.apply(if quantifier == "all" { "and" } else { "or" }, tests.collect::<Result<Vec<_>, _>>()?)
    }),
    function("rlike,regexp,regexp_like", "string, string", is_match),
    function("regexp_count", "string, string", |call| with_regex(call, DataType::Int32, count)),
    function("regexp_instr", "string, string, int = 0", |call| with_regex(call, DataType::Int32, position)),
    function("regexp_substr", "string, string", |call| with_regex(call, TEXT, first_match)),
    function("regexp_extract", "string, string, int = 1", |call| with_regex(call, TEXT, extract)),
    function("regexp_extract_all", "string, string, int = 1", |call| with_regex(call, array_of(TEXT), extract_all)),
    function("regexp_replace", "string, string, string, int = 1", |call| with_regex(call, TEXT, replace)),
    function("split", "string, string, int = -1", |call| match call.arguments[1].as_text().and_then(one_character) {
        Some(separator) => call.returns(array_of(TEXT), move |batch| split_at(batch, separator)),
        None => with_regex(call, array_of(TEXT), split),
    }),
];

fn compile(pattern: &str) -> Result<Regex, RuleError> {
    Regex::new(pattern).map_err(|_| RuleError::new("the pattern is too large"))
}

/// A `LIKE` pattern. The common shapes need no regular expression.
#[derive(Clone)]
enum Like {
    Equals(String),
    Starts(String),
    Ends(String),
    Contains(Box<memchr::memmem::Finder<'static>>),
    Matches(Regex),
}

impl Like {
    fn new(pattern: &str, escape: char) -> Result<Self, RuleError> {
        // The literal runs between each `%`, and the same pattern as a regular expression.
        let (mut runs, mut run, mut regex, mut simple) = (Vec::new(), String::new(), String::from(r"(?s)\A"), true);
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            let literal = match character {
                _ if character == escape => characters.next().filter(|next| ['%', '_', escape].contains(next)),
                '%' => {
                    runs.push(std::mem::take(&mut run));
                    regex.push_str(".*");
                    continue;
                }
                '_' => {
                    simple = false;
                    regex.push('.');
                    continue;
                }
                _ => Some(character),
            };
            let misplaced = || RuleError::new(format!("in `{pattern}`, `{escape}` must precede `%`, `_` or itself"));
            let literal = literal.ok_or_else(misplaced)?;
            run.push(literal);
            regex_syntax::escape_into(literal.encode_utf8(&mut [0; 4]), &mut regex);
        }
        Ok(match (simple, runs.as_slice(), run.is_empty()) {
            (true, [], _) => Self::Equals(run),
            (true, [start], true) => Self::Starts(start.clone()),
            (true, [start], _) if start.is_empty() => Self::Ends(run),
            (true, [start, part], true) if start.is_empty() => {
                Self::Contains(Box::new(memchr::memmem::Finder::new(part).into_owned()))
            }
            _ => Self::Matches(compile(&(regex + r"\z"))?),
        })
    }

    #[inline]
    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Equals(whole) => text == whole,
            Self::Starts(start) => text.starts_with(start),
            Self::Ends(end) => text.ends_with(end),
            Self::Contains(part) => part.find(text.as_bytes()).is_some(),
            Self::Matches(regex) => regex.is_match(text),
        }
    }
}

fn like(call: Call) -> Bound {
    let escape = call.constant_text(2)?.parse().map_err(|_| call.error("takes one character as its escape"))?;
    let pattern = call.prepare(1, move |pattern| Like::new(pattern, escape))?;
    call.returns(DataType::Boolean, move |batch| {
        let (text, mut pattern) = (batch.text(0), pattern.read(batch));
        batch.test(|row| Ok(pattern.at(row)?.matches(text.at(row))))
    })
}

/// Binds a function of a text and a Java regular expression.
fn with_regex(call: Call, result: DataType, run: fn(&Batch, &Prepared<Regex>) -> Computed) -> Bound {
    let regex = call.prepare(1, compile_regex)?;
    call.returns(result, move |batch| run(batch, &regex))
}

/// Java's sequence of matches, in which an empty match may directly follow another match.
struct Matches<'a> {
    regex: &'a Regex,
    text: &'a str,
    from: usize,
}

impl<'a> Matches<'a> {
    fn new(regex: &'a Regex, text: &'a str) -> Self {
        Self { regex, text, from: 0 }
    }

    /// The next match, with its groups if `groups` is given.
    #[inline]
    fn advance(&mut self, groups: Option<&mut CaptureLocations>) -> Option<regex::Match<'a>> {
        self.text.get(self.from..)?;
        let found = match groups {
            Some(groups) => self.regex.captures_read_at(groups, self.text, self.from)?,
            None => self.regex.find_at(self.text, self.from)?,
        };
        let step = if found.is_empty() { self.text[found.end()..].chars().next().map_or(1, char::len_utf8) } else { 0 };
        self.from = found.end() + step;
        Some(found)
    }
}

impl<'a> Iterator for Matches<'a> {
    type Item = regex::Match<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance(None)
    }
}

/// Room for a match's groups, kept from row to row while the pattern stays the same.
#[derive(Default)]
struct Groups(Option<(String, CaptureLocations)>);

impl Groups {
    fn of(&mut self, regex: &Regex) -> &mut CaptureLocations {
        self.0.take_if(|(pattern, _)| pattern != regex.as_str());
        &mut self.0.get_or_insert_with(|| (regex.as_str().to_owned(), regex.capture_locations())).1
    }
}

/// The text of a group. One that took no part in the match is empty.
fn group<'a>(groups: &CaptureLocations, index: impl TryInto<usize>, text: &'a str) -> Outcome<&'a str> {
    let index = index.try_into().ok().filter(|index| *index < groups.len());
    let index = index.ok_or("the regular expression has no such group")?;
    Ok(groups.get(index).map_or("", |(start, end)| &text[start..end]))
}

pub(super) fn text_elements(elements: Vec<impl AsRef<str>>) -> Computed {
    Ok(Arc::new(StringViewArray::from_iter_values(elements)) as ArrayRef)
}

fn is_match(call: Call) -> Bound {
    let regex = call.prepare(1, |pattern| compile(&java_regex_for_test(pattern)?))?;
    call.returns(DataType::Boolean, move |batch| {
        let (text, mut regex) = (batch.text(0), regex.read(batch));
        batch.test(|row| Ok(regex.at(row)?.is_match(text.at(row))))
    })
}

fn count(batch: &Batch, regex: &Prepared<Regex>) -> Computed {
    let (text, mut regex) = (batch.text(0), regex.read(batch));
    batch.fill(|row| Ok(Matches::new(regex.at(row)?, text.at(row)).count() as i32))
}

fn position(batch: &Batch, regex: &Prepared<Regex>) -> Computed {
    let (text, mut regex) = (batch.text(0), regex.read(batch));
    batch.fill(|row| {
        let text = text.at(row);
        Ok(regex.at(row)?.find(text).map_or(0, |found| count_characters(&text[..found.start()]) as i32 + 1))
    })
}

fn first_match(batch: &Batch, regex: &Prepared<Regex>) -> Computed {
    let (text, mut regex) = (batch.text(0), regex.read(batch));
    batch.strings(|row| {
        Ok(regex.at(row)?.find(text.at(row)).filter(|found| !found.is_empty()).ok_or(Fault::Null)?.as_str())
    })
}

fn extract(batch: &Batch, regex: &Prepared<Regex>) -> Computed {
    let (text, mut regex, index) = (batch.text(0), regex.read(batch), batch.values::<i32>(2));
    let mut groups = Groups::default();
    batch.strings(|row| {
        let (text, regex) = (text.at(row), regex.at(row)?);
        let groups = groups.of(regex);
        regex.captures_read(groups, text).map_or(Ok(""), |_| group(groups, index.at(row), text))
    })
}

fn extract_all(batch: &Batch, regex: &Prepared<Regex>) -> Computed {
    let (text, mut regex, index) = (batch.text(0), regex.read(batch), batch.values::<i32>(2));
    let mut groups = Groups::default();
    let push = |row, out: &mut Vec<_>| {
        let (text, regex) = (text.at(row), regex.at(row)?);
        let (groups, mut matches) = (groups.of(regex), Matches::new(regex, text));
        while matches.advance(Some(groups)).is_some() {
            out.push(group(groups, index.at(row), text)?);
        }
        Ok(())
    };
    batch.lists(push, text_elements)
}

fn replace(batch: &Batch, regex: &Prepared<Regex>) -> Computed {
    let (text, mut regex, replacement) = (batch.text(0), regex.read(batch), batch.text(2));
    let (position, mut groups) = (batch.values::<i32>(3), Groups::default());
    batch.write(|row, out| {
        let (text, regex, replacement) = (text.at(row), regex.at(row)?, replacement.at(row));
        let skipped =
            usize::try_from(position.at(row).saturating_sub(1)).map_err(|_| "the position must be positive")?;
        if skipped > 0 && skipped >= count_characters(text) {
            out.push_str(text);
            return Ok(());
        }
        let (before, text) = text.split_at(characters(text, 0..skipped).len());
        out.push_str(before);
        let mut groups = replacement.contains(['$', '\\']).then(|| groups.of(regex));
        let (mut matches, mut copied) = (Matches::new(regex, text), 0);
        while let Some(found) = matches.advance(groups.as_deref_mut()) {
            out.push_str(&text[copied..found.start()]);
            match &groups {
                Some(groups) => expand(replacement, regex, groups, text, out)?,
                None => out.push_str(replacement),
            }
            check_length(out.len())?;
            copied = found.end();
        }
        out.push_str(&text[copied..]);
        Ok(())
    })
}

/// Writes a Java replacement: `$1` and `${name}` are groups, and a backslash quotes the next character.
fn expand(replacement: &str, regex: &Regex, groups: &CaptureLocations, text: &str, out: &mut String) -> Outcome<()> {
    const INVALID: &str = "the replacement has a stray `$` or backslash";
    let mut characters = replacement.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\\' => out.push(characters.next().ok_or(INVALID)?),
            '$' if characters.next_if_eq(&'{').is_some() => {
                let name: String = characters.by_ref().take_while(|character| *character != '}').collect();
                let index = regex.capture_names().position(|known| known == Some(&name));
                out.push_str(group(groups, index.unwrap_or(usize::MAX), text)?);
            }
            '$' => {
                let mut index = characters.next().and_then(|digit| digit.to_digit(10)).ok_or(INVALID)?;
                // Further digits belong to the number for as long as it names a group.
                while let Some(longer) = characters.peek().and_then(|digit| Some(index * 10 + digit.to_digit(10)?))
                    && (longer as usize) < groups.len()
                {
                    index = longer;
                    characters.next();
                }
                out.push_str(group(groups, index, text)?);
            }
            _ => out.push(character),
        }
    }
    Ok(())
}

/// The character that a pattern stands for, if it is no more than that.
fn one_character(pattern: &str) -> Option<char> {
    match Vec::from_iter(pattern.chars().take(3))[..] {
        ['\\', escaped] if escaped.is_ascii_punctuation() => Some(escaped),
        [plain] if !r"\.^$|?*+()[]{}".contains(plain) => Some(plain),
        _ => None,
    }
}

fn split_at(batch: &Batch, separator: char) -> Computed {
    let (text, limit) = (batch.text(0), batch.values::<i32>(2));
    let push = |row, out: &mut Vec<_>| {
        let most = usize::try_from(limit.at(row)).ok().filter(|most| *most > 0).unwrap_or(usize::MAX);
        out.extend(text.at(row).splitn(most, separator));
        Ok(())
    };
    batch.lists(push, text_elements)
}

fn split(batch: &Batch, regex: &Prepared<Regex>) -> Computed {
    let (text, mut regex, limit) = (batch.text(0), regex.read(batch), batch.values::<i32>(2));
    let push = |row, out: &mut Vec<_>| {
        let (text, regex) = (text.at(row), regex.at(row)?);
        let most = usize::try_from(limit.at(row).saturating_sub(1)).unwrap_or(usize::MAX);
        // An empty pattern cuts only between characters.
        let cuts = |found: &regex::Match| found.end() > 0 && !(regex.as_str().is_empty() && found.end() == text.len());
        let mut start = 0;
        for found in Matches::new(regex, text).filter(cuts).take(most) {
            out.push(&text[start..found.start()]);
            start = found.end();
        }
        out.push(&text[start..]);
        Ok(())
    };
    batch.lists(push, text_elements)
}
