//! Spark's datetime patterns, which are Java's less the week-based letters.

use crate::rules::RuleError;

/// A datetime pattern such as `dd/MM/yyyy HH:mm[:ss]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DatePattern {
    pub(super) items: Vec<Item>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Item {
    Literal(char),
    /// A letter repeated `count` times. `reserved` digits belong to the fields that follow it without a separator.
    Field {
        letter: u8,
        count: usize,
        reserved: usize,
    },
    Optional(Vec<Item>),
}

const MAX_OPTIONAL_DEPTH: usize = 8;

impl DatePattern {
    /// Reads a pattern.
    pub fn new(pattern: &str) -> Result<Self, RuleError> {
        let items = read_items(&mut pattern.chars().peekable(), 0).map_err(|problem| {
            let error = RuleError::new(format!("the date pattern `{pattern}` {problem}"));
            match () {
                () if pattern.contains('%') => error.with_hint("patterns are Java's, as in `yyyy-MM-dd HH:mm:ss`"),
                () if pattern.contains('Y') => error.with_hint("the year is `yyyy`, and the day of the month `dd`"),
                () => error.with_hint("put letters that stand for themselves in single quotes, as in `'T'`"),
            }
        })?;
        Ok(Self { items })
    }

    /// Reads a pattern for a source's values. Spark takes `yyyy-mm-dd` and puts every date in January; this refuses it.
    pub(crate) fn for_source(pattern: &str) -> Result<Self, RuleError> {
        let read = Self::new(pattern)?;
        match slip(&spelled(&read.items)) {
            Some((fault, hint)) => Err(RuleError::new(format!("the date pattern `{pattern}` {fault}")).with_hint(hint)),
            None => Ok(read),
        }
    }
}

/// One letter for each field, with a space for each literal that does not join the parts of a time.
fn spelled(items: &[Item]) -> String {
    let spell = |item: &Item| match item {
        Item::Literal(':' | '.') => String::new(),
        Item::Literal(_) => " ".into(),
        Item::Field { letter, .. } => char::from(*letter).into(),
        Item::Optional(items) => spelled(items),
    };
    items.iter().map(spell).collect()
}

/// What is wrong with a valid pattern that would read wrong values, and how to put it right.
fn slip(fields: &str) -> Option<(&'static str, &'static str)> {
    let has = |letters: &str| fields.contains(|letter| letters.contains(letter));
    let month_for_minute = ["HM", "hM", "KM", "kM", "Ms"].iter().any(|pair| fields.contains(pair));
    let cases = "the month is `MM`, and the minute `mm`";
    Some(match () {
        () if has("m") && has("yd") && !has("MLD") => ("has a minute in place of the month", cases),
        () if month_for_minute => ("has a month in place of the minute", cases),
        () if has("D") && has("ML") => ("has the day of the year beside a month", "the day of the month is `dd`"),
        () if has("d") && !has("ML") => ("has a day but no month", "the month is `MM`"),
        () if has("dDML") && !has("y") => ("has no year", "add one to the text with a `transform` of `raw.<name>`"),
        () if has("hK") && !has("a") => {
            ("counts hours to 12, with no AM or PM", "the hours of a whole day are `HH`, and AM or PM is `a`")
        }
        () if has("S") && !has("s") => ("has a fraction of a second but no second", "the second is `ss`"),
        () => return None,
    })
}

fn read_items(characters: &mut std::iter::Peekable<std::str::Chars>, depth: usize) -> Result<Vec<Item>, String> {
    let mut items = Vec::new();
    while let Some(character) = characters.next() {
        match character {
            '[' if depth == MAX_OPTIONAL_DEPTH => return Err("nests too deeply".into()),
            '[' => items.push(Item::Optional(read_items(characters, depth + 1)?)),
            ']' if depth > 0 => break,
            ']' | '{' | '}' | '#' => return Err(format!("has an unexpected `{character}`")),
            '\'' if characters.next_if_eq(&'\'').is_some() => items.push(Item::Literal('\'')),
            '\'' => loop {
                match characters.next().ok_or("has an unclosed quote")? {
                    '\'' if characters.next_if_eq(&'\'').is_none() => break,
                    quoted => items.push(Item::Literal(quoted)),
                }
            },
            letter if letter.is_ascii_alphabetic() => {
                let count = 1 + std::iter::from_fn(|| characters.next_if_eq(&letter)).count();
                if !is_field(letter, count) {
                    return Err(format!("cannot have `{}`", letter.to_string().repeat(count)));
                }
                items.push(Item::Field { letter: letter as u8, count, reserved: 0 });
            }
            other => items.push(Item::Literal(other)),
        }
    }
    reserve_digits(&mut items);
    Ok(items)
}

fn is_field(letter: char, count: usize) -> bool {
    match letter {
        'a' | 'F' => count == 1,
        'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's' => count <= 2,
        'D' | 'z' => count <= 3,
        'G' | 'M' | 'L' | 'E' | 'Q' | 'q' => count <= 4,
        'X' | 'x' | 'Z' => count <= 5,
        'y' => count <= 6,
        'S' => count <= 9,
        'V' => count == 2,
        'O' => count == 1 || count == 4,
        _ => false,
    }
}

/// Lets `Hmm` read `930`: a field of varying width leaves enough digits for the fields right after it.
fn reserve_digits(items: &mut [Item]) {
    let mut following = 0;
    for item in items.iter_mut().rev() {
        following = match item {
            Item::Field { letter, count, reserved }
                if b"ydDHhKkms".contains(letter) || is_month_number(*letter, *count) =>
            {
                *reserved = following;
                following + *count
            }
            _ => 0,
        };
    }
}

fn is_month_number(letter: u8, count: usize) -> bool {
    matches!(letter, b'M' | b'L') && count <= 2
}
