//! What a copy selected, as a graph of its tables and rules.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::graph::{Edge, Graph, Node};
use super::templates::counted;
use crate::copy::{CopyReport, CopyRule, DETAILS, RuleKind};
use crate::error::Result;
use crate::lake::{BatchKind, BatchRecord, Lake};

pub(super) fn report_of(batch: &BatchRecord) -> Option<CopyReport> {
    CopyReport::deserialize(batch.details.get(DETAILS).filter(|_| batch.kind == BatchKind::Copy)?).ok()
}

/// Null for any batch but a copy that got as far as selecting.
pub(super) fn copy(batch: &BatchRecord) -> Value {
    let view = |report: CopyReport| json!({"batch_id": batch.id, "step": batch.step, "graph": graph(&report), "report": report});
    report_of(batch).map_or(Value::Null, view)
}

/// The last copy of each step that committed one.
pub(super) fn latest(lake: &Lake) -> Result<Value> {
    let copies =
        lake.ledger().batches()?.into_iter().filter(|batch| batch.kind == BatchKind::Copy && batch.has_committed());
    let by_step: IndexMap<_, _> = copies.map(|batch| ((&batch.pipeline, &batch.step), batch)).collect();
    Ok(by_step.into_values().map(copy).filter(|view| !view.is_null()).collect())
}

fn graph(report: &CopyReport) -> Value {
    let (mut graph, key) = (Graph::default(), |table: &str| format!("table {table}"));
    for (name, table) in &report.tables {
        let (kind, detail) =
            (if table.selected > 0 { "table" } else { "filter" }, counted(table.selected, "row", "rows"));
        graph.nodes.insert(key(name), Node { kind, title: name.clone(), detail, ..Node::default() });
    }
    for (number, rule) in report.rules.iter().enumerate() {
        let (from, to) = (rule.base.as_deref().map_or_else(|| format!("start {number}"), key), key(&rule.referenced));
        let start =
            || Node { kind: "source", title: "Start".into(), detail: rule.conditions.clone(), ..Node::default() };
        graph.nodes.extend(rule.base.is_none().then(|| (from.clone(), start())));
        // Two tables have one edge between them. Most keys are followed both ways, and the way down tells more.
        let is_up = rule.kind == RuleKind::Parents;
        let is_way_back = |other: &CopyRule| {
            other.kind != RuleKind::Parents
                && other.base.as_ref() == Some(&rule.referenced)
                && rule.base.as_ref() == Some(&other.referenced)
        };
        if !(is_up && report.rules.iter().any(is_way_back)
            || from != to && graph.edges.contains_key(&(to.clone(), from.clone())))
        {
            let (kind, word) = if is_up { ("input", "needed") } else { ("read", "reached") };
            let edge = graph.edges.entry((from, to)).or_insert(Edge { kind, rows: None, word });
            edge.rows = edge.rows.max(Some(rule.rows));
        }
    }
    graph.laid_out()
}
