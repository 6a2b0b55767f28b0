//! What `run` and `explain` print about copies and deletes.

use clap::Args;
use console::style;

use super::arguments::{Global, PipelineFile};
use super::terminal::{columns, count, plain};
use super::{Ending, print, print_json};
use crate::copy::{CopyReport, CopyRule, FindingKind, RuleKind, Why};
use crate::error::quoted_list;
use crate::{Resources, Result};

#[derive(Args)]
pub(super) struct Explain {
    #[command(flatten)]
    pub file: PipelineFile,
    /// Say why a copy or a delete selects this row, or does not
    #[arg(long, value_name = "TABLE:KEY", conflicts_with = "graph")]
    pub why: Option<String>,
    /// Print the relations of each copy and delete as Mermaid
    #[arg(long)]
    pub graph: bool,
}

pub(super) fn explain(global: &Global, Explain { file, why, graph }: &Explain) -> Result<Ending> {
    if why.is_none() && !graph {
        return super::explain::explain(global, file);
    }
    let (pipeline, sluicebox) = (file.read()?, global.open(Resources::default())?);
    let (text, steps): (Vec<_>, Vec<_>) = match why {
        Some(row) => (sluicebox.why_selected(&pipeline, row)?.iter())
            .map(|(step, why)| {
                let Why { row, selected, reasons } = why;
                (
                    answer(step, why),
                    serde_json::json!({"step": step, "row": row, "selected": selected, "reasons": reasons}),
                )
            })
            .unzip(),
        None => (sluicebox.relations(&pipeline)?.iter())
            .map(|(step, outline)| (outline.mermaid(), serde_json::json!({"step": step, "mermaid": outline.mermaid()})))
            .unzip(),
    };
    if global.json {
        print_json(&serde_json::json!({"pipeline": pipeline.name, "steps": steps}))
    } else {
        print(&text.join("\n"))
    }?;
    Ok(Ending::Done)
}

fn answer(step: &str, why: &Why) -> String {
    let reasons = String::from_iter(why.reasons.iter().map(|reason| format!("  {}\n", plain(reason))));
    let verdict = if why.selected { "is selected" } else { "is not selected" };
    format!("{}: {} {verdict}\n{reasons}", style(plain(step)).bold(), plain(&why.row))
}

/// A copy's part of the summary. Only an analysis has the rules, and all the findings.
pub(super) fn details(report: &CopyReport, is_analysis: bool) -> String {
    let heading = |names: &[&str]| names.iter().map(|name| style(name).dim().to_string()).collect::<Vec<_>>();
    let names = ["selected", "inserted", "updated", "unchanged", "discarded", "deleted", "reduced", "dropped"];
    let counts: Vec<_> = (report.tables.values())
        .map(|t| [t.selected, t.inserted, t.updated, t.unchanged, t.discarded, t.deleted, t.reduced, t.dropped])
        .collect();
    let shown: Vec<_> = (0..names.len()).filter(|at| *at == 0 || counts.iter().any(|counts| counts[*at] > 0)).collect();
    let mut rows = vec![heading(&Vec::from_iter(["table"].into_iter().chain(shown.iter().map(|at| names[*at]))))];
    for (table, counts) in report.tables.keys().zip(&counts) {
        rows.push([plain(table)].into_iter().chain(shown.iter().map(|at| count(counts[*at]))).collect());
    }
    let mut text = columns(&rows, "  ", &Vec::from_iter(1..=shown.len()));
    if !report.unreached.is_empty() {
        text += &format!("  never reached: {}\n", plain(&quoted_list(&report.unreached)));
    }
    if is_analysis {
        let rules =
            report.rules.iter().map(|rule| vec![count(rule.rows), plain(&describe(rule)), plain(&rule.conditions)]);
        text += &format!(
            "\n{}\n",
            columns(&Vec::from_iter([heading(&["rows", "rule"])].into_iter().chain(rules)), "  ", &[0])
        );
    }
    let is_shown = |kind| is_analysis || matches!(kind, FindingKind::Trigger | FindingKind::Target);
    for finding in report.findings.iter().filter(|finding| is_shown(finding.kind)) {
        let label = if finding.kind == FindingKind::Cut { style("note").dim() } else { style("warning").yellow() };
        text += &format!("  {label}: {}\n", plain(&finding.message));
    }
    text.trim_end().to_owned() + "\n"
}

fn describe(rule: &CopyRule) -> String {
    let side = |table: &str, columns: Vec<&str>| {
        if columns.is_empty() { table.into() } else { format!("{table}({})", columns.join(", ")) }
    };
    let from = side(rule.base.as_deref().unwrap_or("start"), rule.columns.keys().map(String::as_str).collect());
    let to = side(&rule.referenced, rule.columns.values().map(String::as_str).collect());
    format!("{from} -> {to}{}", if rule.kind == RuleKind::Parents { ", as parents" } else { "" })
}
