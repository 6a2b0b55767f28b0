//! `model ...`.

use console::style;

use super::arguments::{Global, ModelCommand};
use super::terminal::{count, counted, plain, show_problems};
use super::{Ending, print, print_json};
use crate::inspect::FileCheck;
use crate::{Resources, Result};

pub(super) fn model(global: &Global, command: ModelCommand) -> Result<Ending> {
    let (model, files, source) = match command {
        ModelCommand::Check { model, files, source } => (model, files, source),
        ModelCommand::Other(command) => return super::life_cycle::run(global, command),
    };
    let check = global.open(Resources::default())?.check_model(&model, source.as_deref(), &files)?;
    let is_compatible = check.files.iter().all(FileCheck::is_compatible);
    show_problems("warning", &check.warnings);
    if global.json {
        print_json(&serde_json::json!({
            "status": if is_compatible { "succeeded" } else { "failed" },
            "entity": check.entity,
            "warnings": check.warnings.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "files": check.files,
        }))?;
    } else {
        let warnings = if check.warnings.is_empty() {
            String::new()
        } else {
            format!(", with {}", counted(check.warnings.len() as u64, "warning"))
        };
        let files: String = check.files.iter().map(describe).collect();
        print(&format!("The model of `{}` is valid{warnings}.\n{files}", check.entity))?;
    }
    Ok(if is_compatible { Ending::Done } else { Ending::Failed })
}

fn describe(file: &FileCheck) -> String {
    let verdict = if file.is_compatible() { style("compatible").green() } else { style("not compatible").red() };
    let mut lines = Vec::new();
    for (column, near) in &file.missing_columns {
        lines.push(format!(
            "  missing column: {column}{}",
            near.as_ref().map(|near| format!(" (is it `{near}`?)")).unwrap_or_default()
        ));
    }
    lines.extend(file.extra_columns.iter().map(|column| format!("  extra column: {column}")));
    for group in &file.failures {
        lines.push(format!(
            "  {}: {} {}",
            group.attribute.as_deref().unwrap_or("(whole records)"),
            count(group.count),
            group.cause
        ));
        lines.extend(group.examples.iter().map(|(record, reason)| format!("    record {record}: {reason}")));
    }
    lines.extend(file.unchecked.iter().map(|what| format!("  not checked: {what}")));
    let heading = format!("\n{}: {verdict}, {}\n", style(plain(&file.file)).bold(), counted(file.records, "record"));
    lines.iter().fold(heading, |all, line| all + &plain(line) + "\n")
}
