//! Text for a person at a terminal.

use std::fmt::Write as _;
use std::io::Write as _;

use console::{Alignment, measure_text_width, pad_str, style};

use crate::Problem;

/// Text from a file, made harmless: no control character reaches the terminal.
pub(super) fn plain(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}

/// A count with thousands separators.
pub(super) fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// Such as "1 row" or "2,000 rows".
pub(super) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A word as a shell would need it.
pub(super) fn shell_word(word: &str) -> String {
    let is_bare = word.chars().all(|c| c.is_alphanumeric() || "/._-:=".contains(c));
    if is_bare { word.into() } else { format!("'{}'", plain(word).replace('\'', r"'\''")) }
}

/// Rows in aligned columns. The columns in `numeric` align to the right.
pub(super) fn columns(rows: &[Vec<String>], indent: &str, numeric: &[usize]) -> String {
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| measure_text_width(cell)).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let align = |column| if numeric.contains(&column) { Alignment::Right } else { Alignment::Left };
        let cells: Vec<_> =
            row.iter().enumerate().map(|(column, cell)| pad_str(cell, widths[column], align(column), None)).collect();
        format!("{indent}{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// Writes problems to standard error, each with its line and its hint.
pub(super) fn show_problems(level: &str, problems: &[Problem]) {
    let level = style(level).for_stderr().bold();
    let (level, mut text) =
        (if level.to_string().contains("error") { level.red() } else { level.yellow() }, String::new());
    for Problem { message, place, hint } in problems {
        let _ = writeln!(text, "{level}: {}", plain(message));
        if let Some(place) = place {
            let _ = writeln!(text, "  --> {}", plain(&place.to_string()));
        }
        if let Some((column, line)) = place.as_ref().and_then(|place| place.excerpt.as_ref()) {
            // A model on one long line is shown around the mistake.
            let skipped = column.saturating_sub(80);
            let shown =
                |length: usize| plain(&line.chars().skip(skipped).take(length).collect::<String>().replace('\t', " "));
            let lead = measure_text_width(&shown(column - 1 - skipped));
            let _ = writeln!(text, "   | {}\n   | {:lead$}^", shown(160), "");
        }
        if let Some(hint) = hint {
            let _ = writeln!(text, "  {}: {}", style("hint").for_stderr().cyan(), plain(hint));
        }
    }
    let _ = std::io::stderr().write_all(text.as_bytes());
}
