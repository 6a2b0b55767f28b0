//! `batch rollback`, `compact` and `vacuum`.

use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, Utc};
use clap::{ArgGroup, Args};
use indicatif::HumanBytes;
use serde_json::json;

use super::arguments::{Global, Machine};
use super::terminal::{columns, count, counted, plain};
use super::{Ending, print, print_done};
use crate::rollback::RolledBackBatch;
use crate::{Resources, Result, Since};

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true).args(["batches", "deliveries", "entities", "process"])))]
pub(super) struct Rollback {
    /// Whole batches
    #[arg(value_name = "ID")]
    batches: Vec<u64>,
    /// One delivery; the others of its batch stay
    #[arg(long = "delivery", value_name = "ID")]
    deliveries: Vec<u64>,
    /// Every batch of an entity, even past a vacuum, so that it can be loaded afresh
    #[arg(long = "entity", value_name = "NAME")]
    entities: Vec<String>,
    /// The batches of a step or a pipeline, from `--since` on
    #[arg(long, value_name = "NAME", requires = "since")]
    process: Option<String>,
    /// A batch's id, a date or time (UTC unless it names an offset), or an age such as 12h
    #[arg(long, value_name = "WHEN", requires = "process", value_parser = since)]
    since: Option<Since>,
    /// Also roll back the batches that were computed from these; the next run does them again
    #[arg(long)]
    cascade: bool,
    /// Go on even if some of those cannot be done again
    #[arg(long)]
    yes: bool,
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Who, for the ledger [default: $SLUICEBOX_USER, or else the login name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    #[command(flatten)]
    machine: Machine,
}

#[derive(Args)]
pub(super) struct Compact {
    /// [default: all]
    #[arg(value_name = "ENTITY")]
    entities: Vec<String>,
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub(super) struct Vacuum {
    /// Drop the history of batches older than this, such as 30d or 12h [default: keep all history]
    #[arg(long, value_name = "AGE", value_parser = age)]
    older_than: Option<Duration>,
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn rollback(global: &Global, arguments: Rollback) -> Result<Ending> {
    let Rollback { batches, deliveries, entities, process, since, cascade, yes, dry_run, reason, by, machine } =
        arguments;
    let request = crate::Rollback {
        batches,
        deliveries,
        entities,
        process: process.zip(since),
        cascade,
        accept_losses: yes,
        dry_run,
        reason,
        actor: by,
    };
    let report = global.open_on(&machine)?.roll_back(&request)?;
    if global.json {
        return print_done(&report, dry_run);
    }
    let line = |batch: &RolledBackBatch| {
        let part: String = batch.deliveries.iter().map(|id| format!(", delivery {id}")).collect();
        let future = match (&batch.loss, batch.cascaded) {
            (Some(loss), _) => format!("cannot be done again: {}", plain(loss)),
            (None, true) => "the next run does it again".into(),
            (None, false) => "stays out".into(),
        };
        vec![format!("batch {}{part}", batch.batch_id), plain(&batch.step), future]
    };
    let tables = report
        .tables
        .iter()
        .map(|table| vec![plain(&table.table), count(table.rows_before), "->".into(), counted(table.rows, "row")]);
    print(&format!(
        "{}\n{}\n{}",
        report.batch_id.map_or("A rollback would take out".into(), |id| format!("Batch {id} rolled back")),
        columns(&report.rolled_back.iter().map(line).collect::<Vec<_>>(), "  ", &[]),
        columns(&tables.collect::<Vec<_>>(), "  ", &[1, 3]),
    ))?;
    Ok(Ending::Done)
}

pub(super) fn compact(global: &Global, arguments: &Compact) -> Result<Ending> {
    let tables = global.open(Resources::default())?.compact(&arguments.entities, arguments.dry_run)?;
    if global.json {
        return print_done(&json!({"tables": tables}), arguments.dry_run);
    }
    let lines = tables.iter().map(|table| {
        vec![plain(&table.table), count(table.files_before as u64), "->".into(), counted(table.files as u64, "file")]
    });
    let headline = match (tables.is_empty(), arguments.dry_run) {
        (true, _) => "No table has small files to join",
        (_, true) => "Would compact",
        (_, false) => "Compacted",
    };
    print(&format!("{headline}\n{}", columns(&lines.collect::<Vec<_>>(), "  ", &[1, 3])))?;
    Ok(Ending::Done)
}

pub(super) fn vacuum(global: &Global, arguments: &Vacuum) -> Result<Ending> {
    let report = global.open(Resources::default())?.vacuum(arguments.older_than, arguments.dry_run)?;
    if global.json {
        return print_done(&report, arguments.dry_run);
    }
    let verb = if arguments.dry_run { "Would remove" } else { "Removed" };
    let history =
        report.horizon_batch_id.map_or("All history is kept".into(), |id| format!("History starts after batch {id}"));
    print(&format!("{verb} {} ({}). {history}.\n", counted(report.files, "file"), HumanBytes(report.bytes)))?;
    Ok(Ending::Done)
}

fn age(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let seconds = match text[number.len()..].to_lowercase().as_str() {
        "" if number == "0" => Some(0),
        "s" | "second" | "seconds" => Some(1),
        "m" | "min" | "minute" | "minutes" => Some(60),
        "h" | "hour" | "hours" => Some(3600),
        "d" | "day" | "days" => Some(86_400),
        "w" | "week" | "weeks" => Some(7 * 86_400),
        _ => None,
    };
    let seconds = seconds.zip(number.trim().parse::<u64>().ok()).and_then(|(unit, number)| number.checked_mul(unit));
    seconds.map(Duration::from_secs).ok_or("give a whole number and s, m, h, d or w, such as 30d")
}

fn since(text: &str) -> Result<Since, &'static str> {
    let written = text.replacen(' ', "T", 1);
    let in_utc = || {
        let time = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M"]
            .map(|format| NaiveDateTime::parse_from_str(&written, format).ok());
        Some(time[0].or(time[1]).or_else(|| Some(text.parse::<NaiveDate>().ok()?.into()))?.and_utc())
    };
    let ago = || Utc::now().checked_sub_signed(TimeDelta::from_std(age(text).ok()?).ok()?);
    let time = || written.parse::<DateTime<Utc>>().ok().or_else(in_utc).or_else(ago).map(Since::Time);
    let since = text.parse().ok().map(Since::Batch).or_else(time);
    since.ok_or("give a batch's id, a date or time such as 2026-03-01T06:00, or an age such as 12h")
}
