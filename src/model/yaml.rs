//! Writing YAML as a person would: short things on one line, and quotes only where some reader would need them.

use serde_json::Value;

/// A list or map that is no longer than this stays on its line.
const WIDTH: usize = 100;

/// A value as a YAML document.
pub(crate) fn to_yaml(value: &Value) -> String {
    let mut text = String::new();
    block(value, 0, false, &mut text);
    text
}

/// Writes the entries of a map or a list. With `is_begun`, the first one's line has its indent already.
fn block(value: &Value, indent: usize, is_begun: bool, text: &mut String) {
    let keyed = value.as_object().into_iter().flatten().map(|(key, value)| (scalar(key, true) + ":", value));
    let listed = value.as_array().into_iter().flatten().map(|value| ("-".to_owned(), value));
    for (index, (lead, value)) in keyed.chain(listed).enumerate() {
        text.extend([&" ".repeat(if is_begun && index == 0 { 0 } else { indent }), lead.as_str()]);
        let line = value.as_str().map_or_else(|| flow(value), |value| scalar(value, false));
        let holds_maps = value.as_array().is_some_and(|items| items.iter().any(Value::is_object));
        let is_long = (value.is_array() || value.is_object()) && line.len() > 2 && indent + line.len() > WIDTH;
        if !is_long && !holds_maps {
            text.extend([" ", &line, "\n"]);
        } else {
            text.push(if lead == "-" { ' ' } else { '\n' });
            block(value, indent + 2, lead == "-", text);
        }
    }
}

/// A value on one line.
pub(super) fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text, true),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(entries) => {
            let entries = entries.iter().map(|(key, value)| format!("{}: {}", scalar(key, true), flow(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

fn scalar(text: &str, in_flow: bool) -> String {
    let is_odd =
        |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}');
    let words = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];
    let is_plain = text.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && !text.ends_with(char::is_whitespace)
        && !text.contains(|c| is_odd(c) || ":#".contains(c) || in_flow && ",[]{}?".contains(c))
        && !words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_plain {
        return text.into();
    }
    if text.contains(['\\', '"']) && !text.contains(is_odd) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escaped = |c: char| if is_odd(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    Value::from(text).to_string().chars().map(escaped).collect()
}
