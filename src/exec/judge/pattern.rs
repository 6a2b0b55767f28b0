//! Matching whole values against a regular expression.

use std::fmt;
use std::sync::OnceLock;

use arrow::array::Array;
use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind, meta};

use crate::text::{self, Text};

/// Building a table of states pays off from about this many values in one run.
const MANY: usize = 1000;
const TABLE_BYTES: usize = 1 << 20;
/// Each byte's lookup waits for the one before, so several values are walked at once.
const LANES: usize = 4;

/// A regular expression that a whole value must match.
#[derive(Debug)]
pub(crate) struct Pattern {
    written: String,
    anchored: String,
    regex: meta::Regex,
    /// `None` if the expression is too large for a table, or needs to look around.
    table: OnceLock<Option<dense::DFA<Vec<u32>>>>,
}

impl Pattern {
    /// `translated` is the pattern in the `regex` crate's syntax.
    pub(crate) fn new(written: &str, translated: &str) -> Result<Self, String> {
        let anchored = format!(r"\A(?:{translated})\z");
        let regex = meta::Regex::new(&anchored).map_err(|error| error.to_string())?;
        Ok(Self { written: written.into(), anchored, regex, table: OnceLock::new() })
    }

    /// The rows that do not match, in order. Nulls never fail.
    pub(super) fn failing(&self, texts: &Text) -> Vec<usize> {
        let values = text::values(texts);
        let table = (values.len() >= MANY).then(|| self.table.get_or_init(|| self.build_table()).as_ref()).flatten();
        let Some((table, start)) = table
            .and_then(|table| Some((table, table.start_state(&start::Config::new().anchored(Anchored::Yes)).ok()?)))
        else {
            return text::failing(texts, |value| self.regex.is_match(value));
        };
        let mut matches = Vec::with_capacity(values.len() + LANES);
        for first in (0..values.len()).step_by(LANES) {
            let lanes: [&[u8]; LANES] =
                std::array::from_fn(|lane| values.value((first + lane).min(values.len() - 1)).as_bytes());
            let shortest = lanes.iter().fold(usize::MAX, |shortest, lane| shortest.min(lane.len()));
            let states = (0..shortest).fold([start; LANES], |states, at| {
                std::array::from_fn(|lane| table.next_state(states[lane], lanes[lane][at]))
            });
            matches.extend(lanes.iter().zip(states).map(|(lane, state)| {
                let state = lane[shortest..].iter().fold(state, |state, byte| table.next_state(state, *byte));
                table.is_match_state(table.next_eoi_state(state))
            }));
        }
        let keys = texts.keys().values();
        (0..keys.len()).filter(|row| matches.get(keys[*row] as usize) == Some(&false) && texts.is_valid(*row)).collect()
    }

    fn build_table(&self) -> Option<dense::DFA<Vec<u32>>> {
        let config = dense::Config::new()
            .start_kind(StartKind::Anchored)
            .match_kind(MatchKind::All)
            .dfa_size_limit(Some(TABLE_BYTES))
            .determinize_size_limit(Some(TABLE_BYTES));
        dense::Builder::new().configure(config).build(&self.anchored).ok()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_table_agrees_with_the_regex() {
        let mut random = StdRng::seed_from_u64(1);
        let mut value = |_| {
            let characters =
                (0..random.random_range(0..9)).map(|_| *['a', 'b', '@', '.', 'é', '\n'].choose(&mut random).unwrap());
            Some(characters.collect::<String>()).filter(|value| value != "b")
        };
        let texts = text::identity((0..MANY + 3).map(&mut value).collect());
        for written in [r"[^@ ]+@[^@ ]+\.[a-z]+", "a|ab|", "(?i)É*.", r"a\b.*", "a*?"] {
            let pattern = Pattern::new(written, written).unwrap();
            let expected = text::failing(&texts, |value| pattern.regex.is_match(value));
            assert!(!expected.is_empty() && expected.len() < texts.len() - texts.null_count());
            assert_eq!(pattern.failing(&texts), expected, "{written}");
        }
    }
}
