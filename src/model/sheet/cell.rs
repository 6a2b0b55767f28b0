//! Values as cells, and back.
//!
//! A cell is plain text, YES or NO, or a list or map in YAML's one-line form. Text that would be taken for something
//! else, by this reader or by a spreadsheet, is written in double quotes as JSON writes it.

use serde_json::Value as Json;

use crate::model::document::{Document, Node, Position, Value};
use crate::model::schema::Shape;
use crate::model::yaml;

/// Whether a cell says nothing. R writes `NA` for that.
pub(super) fn is_blank(cell: &str) -> bool {
    matches!(cell.trim(), "" | "NA")
}

pub(super) fn yes_or_no(cell: &str) -> Option<bool> {
    match cell.trim().to_lowercase().as_str() {
        "yes" | "y" | "true" => Some(true),
        "no" | "n" | "false" => Some(false),
        _ => None,
    }
}

fn is_structure(text: &str, shape: &Shape<'_>) -> bool {
    text.starts_with('[') && shape.admits("array") || text.starts_with('{') && shape.admits("object")
}

/// What a cell that is not blank holds, or what is wrong with it.
pub(super) fn decode(cell: &str, shape: &Shape<'_>, position: Position) -> Result<Node, String> {
    let text = cell.trim();
    let value = match (serde_json::from_str::<String>(text), yes_or_no(text)) {
        (Ok(quoted), _) => Value::Text(quoted),
        (_, Some(truth)) if shape.admits("boolean") => Value::Text(truth.to_string()),
        _ if is_structure(text, shape) => {
            let parsed = Document::parse("", text);
            return parsed.map(|document| document.root.moved_to(position)).map_err(|error| {
                let cause = error.problems().into_iter().map(|problem| problem.message).collect::<String>();
                format!("this cell starts like a list or a map, and is not one: {cause}")
            });
        }
        _ => Value::Text(text.into()),
    };
    Ok(Node { value, position })
}

/// `is_guessed` says that a spreadsheet will guess the cell's type, as it does for CSV.
pub(super) fn encode(value: &Json, shape: &Shape<'_>, is_guessed: bool) -> String {
    match value {
        Json::Bool(truth) => if *truth { "YES" } else { "NO" }.into(),
        Json::Object(keys) if keys.is_empty() && shape.admits("boolean") => "YES".into(),
        Json::Array(items) if shape.admits("string") && matches!(items[..], [Json::String(_)]) => {
            encode(&items[0], shape, is_guessed)
        }
        Json::String(text) => {
            let is_misread = is_blank(text)
                || text.trim() != text
                || text.contains(|c: char| c.is_control() && c != '\n')
                || serde_json::from_str::<String>(text).is_ok()
                || is_structure(text, shape)
                || yes_or_no(text).is_some() && shape.admits("boolean");
            if is_misread || is_guessed && is_changed_by_a_spreadsheet(text) { value.to_string() } else { text.clone() }
        }
        other => yaml::flow(other),
    }
}

/// Formulas, and whatever would come back as another number, a date or a truth value.
fn is_changed_by_a_spreadsheet(text: &str) -> bool {
    let is_kept_number = text.len() < 10 && text.parse::<f64>().is_ok_and(|number| number.to_string() == text);
    let has_month = text.split([' ', '-']).any(|word| word.parse::<chrono::Month>().is_ok());
    let is_figures = text.chars().all(|c| c.is_ascii_digit() || " .,/:-eE%$()".contains(c));
    let is_value = text.contains(|c: char| c.is_ascii_digit()) && (is_figures || has_month && text.len() < 20);
    let is_truth = ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text));
    !is_kept_number && (text.starts_with(['=', '+', '-', '@']) || is_value || is_truth)
}
