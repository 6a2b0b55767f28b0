//! The `quarantine` commands.

use std::path::PathBuf;

use arrow::util::display::{ArrayFormatter, FormatOptions};
use clap::{Args, Subcommand};
use serde_json::json;

use super::arguments::{Global, Machine, StepVariables, assignment};
use super::rows::Format;
use super::summary::effects;
use super::terminal::{columns, count, counted, plain, shell_word};
use super::{Ending, hub_views, print, print_done, print_json};
use crate::exec::sealed::SEALED;
use crate::steward::{Action, ActionReport, Choice, Decision, Verdict};
use crate::{Problem, QueryResult, Resources, Result};

/// How many entries a table shows, unless told.
const SHOWN: usize = 100;
const ENTRIES: [&str; 2] = ["entry", "entries"];

#[derive(Subcommand)]
pub(super) enum Command {
    /// List an entity's open entries
    #[command(after_help = "Example:\n  sluicebox quarantine list orders --where \"_cause = 'REQUIRED_FIELD'\"")]
    List {
        #[command(flatten)]
        entries: Entries,
        /// At most this many [default: 100 in a table, and otherwise all]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        /// CSV and JSON have every column [default: table]
        #[arg(long)]
        format: Option<Format>,
    },
    /// Show every field of some entries, and for a hub the golden records that each might belong to
    #[command(after_help = "Example:\n  sluicebox quarantine show orders 40000000016")]
    Show {
        #[command(flatten)]
        entries: Entries,
        /// For an entity with masks, show the sealed text in the clear; needs the mask key
        #[arg(long)]
        reveal: bool,
    },
    /// Send entries through the row stages again, under the model in force
    #[command(after_help = "Example:\n  sluicebox quarantine resubmit orders 40000000016 --set quantity=3")]
    Resubmit {
        #[command(flatten)]
        entries: Entries,
        #[command(flatten)]
        how: Again,
    },
    /// Let a hub take entries that wait for approval
    #[command(after_help = "Example:\n  sluicebox quarantine approve person --where \"_source = 'billing'\"")]
    Approve {
        #[command(flatten)]
        entries: Entries,
        #[command(flatten)]
        how: Again,
    },
    /// Link a hub's entries to a golden record, whatever the match rules say
    #[command(
        after_help = "Examples:\n  sluicebox quarantine match customer 70000000006 --to 3\n  sluicebox quarantine match person --all"
    )]
    Match {
        #[command(flatten)]
        entries: Entries,
        /// The golden id [default: each entry's only candidate]
        #[arg(long, value_name = "ID")]
        to: Option<i64>,
        #[command(flatten)]
        how: Again,
    },
    /// Give each of a hub's entries a golden record of its own, whatever it matches
    #[command(after_help = "Example:\n  sluicebox quarantine create customer 70000000006 --reason 'a branch'")]
    Create {
        #[command(flatten)]
        entries: Entries,
        #[command(flatten)]
        how: Again,
    },
    /// Close entries without loading them
    #[command(
        after_help = "Example:\n  sluicebox quarantine reject orders --where \"status = 'TEST'\" --reason 'test rows'"
    )]
    Reject {
        #[command(flatten)]
        entries: Entries,
        #[command(flatten)]
        signature: Signature,
    },
    /// Write entries to a sheet, to correct and import
    #[command(after_help = "Example:\n  sluicebox quarantine export orders --output fixes.xlsx")]
    Export {
        #[command(flatten)]
        entries: Entries,
        /// A `.xlsx` or `.csv` file
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
        /// For an entity with masks, write the sealed text in the clear; needs the mask key
        #[arg(long)]
        reveal: bool,
    },
    /// Resubmit the entries whose rows in an exported sheet were changed
    #[command(
        after_help = "Example:\n  sluicebox quarantine export orders --output fixes.xlsx\n  sluicebox quarantine import orders fixes.xlsx"
    )]
    Import {
        /// An entity in the lake
        entity: String,
        /// A `.xlsx` or `.csv` file
        file: PathBuf,
        #[command(flatten)]
        signature: Signature,
    },
}

#[derive(Args)]
pub(super) struct Entries {
    /// An entity in the lake
    entity: String,
    /// Values of `_quarantine_id`
    #[arg(value_name = "ID", value_delimiter = ',')]
    ids: Vec<i64>,
    /// Only the entries for which this Spark SQL condition is true
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
    /// Every open entry
    #[arg(long, conflicts_with_all = ["ids", "condition"])]
    all: bool,
}

/// What the commands that resubmit entries share.
#[derive(Args)]
pub(super) struct Again {
    /// Give an attribute this text, as if the source had sent it
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    values: Vec<(String, String)>,
    /// For a hub, leave out this data quality step
    #[arg(long = "skip-step", value_name = "STEP")]
    skipped_steps: Vec<String>,
    #[command(flatten)]
    signature: Signature,
}

/// What the commands that make a batch share.
#[derive(Args)]
pub(super) struct Signature {
    /// Who, for the ledger [default: $SLUICEBOX_USER, or else the login name]
    #[arg(long = "by", value_name = "NAME")]
    actor: Option<String>,
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    variables: StepVariables,
    #[command(flatten)]
    pub machine: Machine,
}

impl Entries {
    fn choice(&self) -> Choice {
        Choice { ids: self.ids.clone(), condition: self.condition.clone() }
    }

    /// For a command that must not take every entry by mistake.
    fn stated_choice(&self) -> Result<Choice> {
        if self.ids.is_empty() && self.condition.is_none() && !self.all {
            return Err(Problem::new("no entry is chosen").hint("give ids, `--where` or `--all`").invalid());
        }
        Ok(self.choice())
    }
}

impl Signature {
    pub(super) fn action(&self, entity: &str) -> Action {
        let (actor, reason, variables) = (self.actor.clone(), self.reason.clone(), self.variables.values());
        Action { entity: entity.into(), actor, reason, dry_run: self.dry_run, variables }
    }
}

pub(super) fn quarantine(global: &Global, command: Command) -> Result<Ending> {
    match command {
        Command::List { entries, limit, format } => list(global, &entries, limit, format),
        Command::Show { entries, reveal } => show(global, &entries, reveal),
        Command::Resubmit { entries, how } => decide(global, &entries, how, Verdict::Resubmit),
        Command::Approve { entries, how } => decide(global, &entries, how, Verdict::Approve),
        Command::Match { entries, to, how } => {
            decide(global, &entries, how, to.map_or(Verdict::MatchCandidate, Verdict::Match))
        }
        Command::Create { entries, how } => decide(global, &entries, how, Verdict::Create),
        Command::Reject { entries, signature } => {
            let (action, choice) = (signature.action(&entries.entity), entries.stated_choice()?);
            let report = global.open_on(&signature.machine)?.reject_entries(&action, &choice)?;
            tell(global, &action, &report, ("rejected", ENTRIES), "")
        }
        Command::Import { entity, file, signature } => {
            let action = signature.action(&entity);
            let report = global.open_on(&signature.machine)?.import_entries(&action, &file)?;
            tell(global, &action, &report, ("resubmitted", ENTRIES), "unchanged in the sheet, and left alone")
        }
        Command::Export { entries, output, reveal } => {
            let written = global.open(Resources::default())?.export_entries(
                &entries.entity,
                &entries.choice(),
                &output,
                reveal,
            )?;
            if global.json {
                return print_done(&json!({"entries": written, "file": output}), false);
            }
            let [entity, file] = [&*entries.entity, &output.to_string_lossy()].map(shell_word);
            print(&format!(
                "Wrote {}. Correct them, and then:\n  sluicebox quarantine import {entity} {file}\n",
                counted(written, "row")
            ))?;
            Ok(Ending::Done)
        }
    }
}

fn decide(global: &Global, entries: &Entries, how: Again, verdict: Verdict) -> Result<Ending> {
    let Again { values, skipped_steps, signature } = how;
    let (action, choice) = (signature.action(&entries.entity), entries.stated_choice()?);
    let decision = Decision { verdict, values, skipped_steps };
    let report = global.open_on(&signature.machine)?.decide_entries(&action, &choice, &decision)?;
    let (verb, why_left) = match verdict {
        Verdict::Resubmit => ("resubmitted", "left alone as `DUPLICATE_KEY`: name one by its id to make it count"),
        Verdict::Approve => ("approved", "left alone, since they wait for something other than approval"),
        Verdict::Match(_) => ("matched", "left alone, since they are deletes that wait for approval"),
        Verdict::MatchCandidate => ("matched", "left alone, since they have no single candidate"),
        Verdict::Create => ("made records of", "left alone, since they are deletes that wait for approval"),
    };
    tell(global, &action, &report, (verb, ENTRIES), why_left)
}

fn list(global: &Global, entries: &Entries, limit: Option<usize>, format: Option<Format>) -> Result<Ending> {
    let mut sluicebox = global.open(Resources::default())?;
    let id = sluicebox.hub_id(&entries.entity)?.unwrap_or_default();
    write_entries(global, limit, format, &["_quarantine_id", "_source", &id, "_cause", "_reason"], |limit| {
        sluicebox.entries(&entries.entity, &entries.choice(), limit, false)
    })
}

/// Writes the rows that `read` gives for a limit. A table has only the `brief` columns, and by default the first rows.
pub(super) fn write_entries<'a>(
    global: &Global,
    limit: Option<usize>,
    format: Option<Format>,
    brief: &[&str],
    read: impl FnOnce(Option<usize>) -> Result<QueryResult<'a>>,
) -> Result<Ending> {
    let format = Format::choose(format, None, global)?.unwrap_or(Format::Table);
    let is_cut = format == Format::Table && limit.is_none();
    let mut result = read(limit.or(is_cut.then_some(SHOWN)))?;
    let rows = std::rc::Rc::new(std::cell::Cell::new(0));
    if format == Format::Table {
        let brief: Vec<_> = brief.iter().filter_map(|name| result.schema.index_of(name).ok()).collect();
        let (schema, rows) = (result.schema.project(&brief)?.into(), rows.clone());
        let batches = result.batches.map(move |batch| {
            let batch = batch?;
            rows.set(rows.get() + batch.num_rows());
            Ok(batch.project(&brief)?)
        });
        result = QueryResult { schema, batches: Box::new(batches) };
    }
    super::rows::write(result, format, None)?;
    if is_cut && rows.get() == SHOWN {
        print("There may be more: give `--limit` or `--where`.\n")?;
    }
    Ok(Ending::Done)
}

fn show(global: &Global, entries: &Entries, reveal: bool) -> Result<Ending> {
    let mut sluicebox = global.open(Resources::default())?;
    if sluicebox.is_hub(&entries.entity)? {
        let views = sluicebox.entry_views(&entries.entity, &entries.stated_choice()?, SHOWN, reveal)?;
        let more = if views.len() == SHOWN { "There may be more: `quarantine list` has them all.\n" } else { "" };
        let text = || views.iter().map(|view| hub_views::entry(view, &entries.entity)).collect::<Vec<_>>().join("\n");
        return if global.json { print_json(&views) } else { print(&(text() + more)) }.map(|()| Ending::Done);
    }
    let result = sluicebox.entries(&entries.entity, &entries.stated_choice()?, None, reveal)?;
    if global.json {
        return super::rows::write(result, Format::Json, None).map(|_| Ending::Done);
    }
    for batch in result.batches {
        let batch = batch?;
        let fields =
            || batch.schema_ref().fields().iter().zip(batch.columns()).filter(|(field, _)| field.name() != SEALED);
        for row in 0..batch.num_rows() {
            let mut lines = Vec::new();
            for (field, column) in fields().filter(|(_, column)| column.is_valid(row)) {
                let value = ArrayFormatter::try_new(column, &FormatOptions::new())?.value(row).to_string();
                lines.push(vec![plain(field.name()), plain(&value)]);
            }
            print(&(columns(&lines, "", &[]) + "\n"))?;
        }
    }
    Ok(Ending::Done)
}

/// How a sentence about an action starts.
pub(super) fn doer(action: &Action, batch_id: Option<u64>) -> String {
    let without = if action.dry_run { "A batch would have" } else { "No batch was needed:" };
    batch_id.map_or(without.into(), |id| format!("Batch {id}"))
}

pub(super) fn tell(
    global: &Global,
    action: &Action,
    report: &ActionReport,
    (verb, nouns): (&str, [&str; 2]),
    why_left: &str,
) -> Result<Ending> {
    if global.json {
        return print_done(report, action.dry_run);
    }
    let (rows, who) = (&report.counts.rows, doer(action, report.batch_id));
    let mut lines = vec![format!("{who} {verb} {} {}", count(report.entries), nouns[usize::from(report.entries != 1)])];
    lines.extend((rows.accepted > 0).then(|| format!("  {}", effects(rows))));
    lines.extend((rows.filtered > 0).then(|| format!("  {} filtered", count(rows.filtered))));
    let again = if nouns == ENTRIES { " again" } else { "" };
    for (cause, rows) in &report.counts.causes {
        lines.push(format!(
            "  {} quarantined{again} as {cause}: {}",
            count(*rows),
            plain(&report.counts.examples[cause])
        ));
    }
    let overtaken = "overtaken by a later load, whose values stay";
    lines.extend((report.overtaken > 0).then(|| format!("  {} {overtaken}", count(report.overtaken))));
    lines.extend((report.left_alone > 0).then(|| format!("  {} {why_left}", count(report.left_alone))));
    print(&(lines.join("\n") + "\n"))?;
    Ok(Ending::Done)
}
