//! Marking what differs between two values, and between two versions of a text.

use std::time::Duration;

use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

/// A comparison that takes longer is finished roughly.
const PATIENCE: Duration = Duration::from_millis(50);
/// The unchanged lines that are shown around a change.
const CONTEXT: usize = 2;

/// A value as text, unless it is null.
pub(super) fn text_of(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), String::from))
}

/// `value` beside `base`: how they compare, and its text in pieces, each with whether it differs.
pub(super) fn marked(base: Option<&str>, value: Option<&str>) -> Value {
    let (Some(base), Some(value)) = (base, value) else {
        let state = if base == value { "blank" } else { "one_sided" };
        return json!({"state": state, "pieces": Vec::from_iter(value.map(|text| (text, false)))});
    };
    if base == value {
        return json!({"state": "same", "pieces": [(value, false)]});
    }
    fn shared(one: impl Iterator<Item = char>, other: impl Iterator<Item = char>) -> usize {
        one.zip(other).take_while(|(one, other)| one == other).map(|(one, _)| one.len_utf8()).sum()
    }
    let start = shared(base.chars(), value.chars());
    let end = value.len() - shared(base[start..].chars().rev(), value[start..].chars().rev());
    // Where less than half is shared, it is so by chance.
    let (start, end) = if 2 * (end - start) > value.len() { (0, value.len()) } else { (start, end) };
    json!({"state": "different", "pieces": [(&value[..start], false), (&value[start..end], true), (&value[end..], false)]})
}

/// The groups of changed lines, each line with its sign.
pub(super) fn hunks(old: &str, new: &str) -> Value {
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(old, new);
    let line = |change: similar::Change<&str>| {
        let kind = match change.tag() {
            ChangeTag::Equal => "kept",
            ChangeTag::Delete => "removed",
            ChangeTag::Insert => "added",
        };
        json!({"kind": kind, "text": change.value().trim_end_matches('\n')})
    };
    let hunk = |ops: Vec<similar::DiffOp>| Value::from_iter(ops.iter().flat_map(|op| diff.iter_changes(op)).map(line));
    diff.grouped_ops(CONTEXT).into_iter().map(hunk).collect()
}
