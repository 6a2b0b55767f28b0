//! `batch list`, `batch show`, `lineage` and `verify`.

use clap::Args;
use console::{style, truncate_str};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::arguments::Global;
use super::summary::effects;
use super::terminal::{columns, count, counted, plain};
use super::{Ending, print, print_json};
use crate::api::{BatchDetails, TracedRow};
use crate::catalog::BatchRow;
use crate::verify::Finding;
use crate::{Resources, Result};

/// How many batches a person is shown unless they ask for more.
const LISTED: usize = 50;

#[derive(Args)]
pub(super) struct List {
    /// Only the batches of this step, pipeline or entity
    #[arg(long, visible_alias = "step", value_name = "NAME")]
    process: Option<String>,
    /// Only the batches with this status
    #[arg(long, value_parser = ["running", "succeeded", "failed", "interrupted", "overtaken", "rolled_back"])]
    status: Option<String>,
    /// Only the last N [default: 50, or all with `--json`]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(Args)]
pub(super) struct Trace {
    /// Such as `orders`, `quarantine.orders` or `golden.customer`
    table: String,
    /// Only the rows for which this is true
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
    /// The most rows to trace
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
}

fn heading(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| style(name).dim().to_string()).collect()
}

fn or_blank(value: Option<impl ToString>) -> String {
    value.map_or_else(String::new, |value| plain(&value.to_string()))
}

fn time(time: chrono::DateTime<chrono::Utc>) -> String {
    time.format("%F %T").to_string()
}

pub(super) fn list(global: &Global, arguments: &List) -> Result<Ending> {
    let mut batches = global.open(Resources::default())?.batches()?;
    batches.retain(|batch| {
        arguments.status.as_ref().is_none_or(|status| batch.status == *status)
            && (arguments.process.is_none()
                || [&batch.step, &batch.pipeline, &batch.entity].contains(&&arguments.process))
    });
    let (all, most) = (batches.len(), arguments.limit.unwrap_or(if global.json { usize::MAX } else { LISTED }));
    batches.drain(..all.saturating_sub(most));
    if global.json {
        return print_json(&batches).map(|()| Ending::Done);
    }
    let line = |batch: &BatchRow| {
        let error = batch.error.as_ref().map(|error| truncate_str(&plain(error), 70, "...").into_owned());
        let result =
            error.unwrap_or_else(|| if batch.rows.accepted > 0 { effects(&batch.rows) } else { String::new() });
        let [read, quarantined] = [batch.rows.read, batch.rows.quarantined].map(count);
        let (step, status) = (or_blank(batch.step.as_ref()), batch.status.clone());
        vec![
            batch.batch_id.to_string(),
            time(batch.started_at),
            batch.kind.clone(),
            step,
            status,
            read,
            quarantined,
            result,
        ]
    };
    let mut lines =
        vec![heading(&["batch", "started (UTC)", "kind", "step", "status", "read", "quarantined", "result"])];
    lines.extend(batches.iter().map(line));
    print(&format!("{}({} of {})\n", columns(&lines, "", &[0, 5, 6]), count(batches.len() as u64), count(all as u64)))?;
    Ok(Ending::Done)
}

pub(super) fn show(global: &Global, id: u64) -> Result<Ending> {
    let details = global.open(Resources::default())?.batch(id)?;
    let copy = details.copy.as_ref().map_or_else(String::new, |copy| format!("\n{}", super::copy::details(copy, true)));
    if global.json { print_json(&details) } else { print(&(describe(&details) + &copy)) }.map(|()| Ending::Done)
}

fn describe(details: &BatchDetails) -> String {
    let (BatchDetails { batch, deliveries, checks, .. }, rows) = (details, &details.batch.rows);
    let judged = [
        (rows.read, "read"),
        (rows.filtered, "filtered"),
        (rows.quarantined, "quarantined"),
        (rows.accepted, "accepted"),
    ];
    let judged = judged.map(|(rows, word)| format!("{} {word}", count(rows))).join(", ");
    let models: Vec<_> = details.models.iter().map(|(entity, version)| format!("{entity}@{version}")).collect();
    let facts = [
        ("pipeline", or_blank(batch.pipeline.as_ref())),
        ("step", or_blank(batch.step.as_ref())),
        ("run", or_blank(batch.run_name.as_ref())),
        ("entity", or_blank(batch.entity.as_ref())),
        ("source", or_blank(batch.source.as_ref())),
        ("fill", or_blank(batch.fill.as_ref())),
        ("models", models.join(", ")),
        ("by", plain(&batch.actor)),
        ("reason", or_blank(batch.reason.as_ref())),
        ("started", time(batch.started_at) + " UTC"),
        ("finished", or_blank(batch.finished_at.map(|finished| time(finished) + " UTC"))),
        ("rows", or_blank((rows.read > 0).then_some(judged))),
        ("result", or_blank((rows.read > 0 && batch.error.is_none()).then(|| effects(rows)))),
        ("resolved", or_blank(details.resolve.as_ref().map(super::learned::outcome))),
        ("weights of batch", or_blank(details.resolve.as_ref().map(|resolve| resolve.learned_by))),
        ("blocking", or_blank(details.resolve.as_ref().map(|resolve| resolve.blocking.join("; ")))),
        (
            "acted on",
            details.acted_on.iter().map(|(what, which)| format!("{what} {which}")).collect::<Vec<_>>().join(", "),
        ),
        ("computed from", spans(&details.input_batches)),
        ("rolled back", spans(&details.rolled_back)),
        ("rolled back by", or_blank(batch.rolled_back_by)),
        ("error", or_blank(batch.error.as_ref())),
    ];
    let facts = facts
        .into_iter()
        .filter(|(_, fact)| !fact.is_empty())
        .map(|(name, fact)| vec![style(name).dim().to_string(), fact]);
    let deliveries = deliveries.iter().map(|delivery| {
        vec![delivery.delivery_id.to_string(), count(delivery.records), delivery.status.clone(), plain(&delivery.path)]
    });
    let checks = checks.iter().map(|check| {
        let verdict = if check.passed { "passed" } else { "failed" };
        vec![check.kind.into(), count(check.rows), verdict.into(), plain(&check.name), or_blank(check.detail.as_ref())]
    });
    let section = |names: &[&str], lines: Vec<Vec<String>>| {
        if lines.is_empty() {
            String::new()
        } else {
            format!("\n{}", columns(&[vec![heading(names)], lines].concat(), "  ", &[1]))
        }
    };
    format!(
        "{}: {}, {}\n{}{}{}",
        style(format!("Batch {}", batch.batch_id)).bold(),
        batch.kind,
        batch.status,
        columns(&facts.collect::<Vec<_>>(), "  ", &[]),
        section(&["delivery", "records", "status", "path"], deliveries.collect()),
        section(&["check", "rows", "", "name", "detail"], checks.collect()),
    )
}

/// Such as `1-3, 7`.
fn spans(ids: &[u64]) -> String {
    let span = |ids: &[u64]| match ids {
        [first, .., last] => format!("{first}-{last}"),
        _ => or_blank(ids.first()),
    };
    ids.chunk_by(|one, next| one + 1 == *next).map(span).collect::<Vec<_>>().join(", ")
}

pub(super) fn lineage(global: &Global, arguments: &Trace) -> Result<Ending> {
    let lineage = global.open(Resources::default())?.lineage(
        &arguments.table,
        arguments.condition.as_deref(),
        arguments.limit,
    )?;
    if global.json {
        return print_json(&lineage).map(|()| Ending::Done);
    }
    let line = |row: &TracedRow| {
        let shown = row
            .values
            .iter()
            .filter(|(name, _)| !name.starts_with('_') || ["_source", "_cause"].contains(&name.as_str()));
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let values: Vec<_> = shown.take(4).map(|(name, value)| format!("{name}={}", text(value))).collect();
        let values = truncate_str(&plain(&values.join(" ")), 60, "...").into_owned();
        vec![
            values,
            or_blank(row.batch_id),
            or_blank(row.delivery_id),
            or_blank(row.record),
            or_blank(row.file.as_ref()),
        ]
    };
    let mut lines = vec![heading(&["row", "batch", "delivery", "record", "file"])];
    lines.extend(lineage.rows.iter().map(line));
    let more = if lineage.is_truncated { ", and more: see `--limit`" } else { "" };
    let batches: String = lineage.batches.iter().map(|batch| format!("\n{}", describe(batch))).collect();
    print(&format!(
        "{}({}{more})\n{batches}",
        columns(&lines, "", &[1, 2, 3]),
        counted(lineage.rows.len() as u64, "row")
    ))?;
    Ok(Ending::Done)
}

pub(super) fn verify(global: &Global, dry_run: bool) -> Result<Ending> {
    let report = global.open(Resources::default())?.verify(!dry_run)?;
    let is_sound = report.problems.is_empty();
    if global.json {
        let mut object = json!(report);
        object["status"] = if is_sound { "succeeded" } else { "failed" }.into();
        print_json(&object)?;
    } else {
        let section = |title: &str, findings: &[Finding]| {
            let lines: Vec<_> = findings.iter().map(|found| vec![plain(&found.path), plain(&found.problem)]).collect();
            if lines.is_empty() {
                String::new()
            } else {
                format!("\n{}\n{}", style(title).bold(), columns(&lines, "  ", &[]))
            }
        };
        print(&format!(
            "{}: checked {} log entries and {} ({})\n{}{}",
            if is_sound { style("The lake is sound").green() } else { style("The lake has problems").red() },
            count(report.log_entries),
            counted(report.files as u64, "file"),
            HumanBytes(report.bytes),
            section("Repaired", &report.repaired),
            section("Problems", &report.problems),
        ))?;
    }
    Ok(if is_sound { Ending::Done } else { Ending::Failed })
}
