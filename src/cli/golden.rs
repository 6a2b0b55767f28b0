//! The `golden` commands.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use clap::{Args, Subcommand};

use super::arguments::{Global, assignment};
use super::quarantine::{Signature, doer};
use super::rows::Format;
use super::terminal::{count, counted, plain};
use super::{Ending, hub_views, print, print_done, print_json};
use crate::steward::{Action, Choice, GoldenReport, Subject};
use crate::{Error, Problem, QueryResult, Resources, Result, Sluicebox, text};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show golden records: each value with its source, the links, and the history
    #[command(after_help = "Examples:\n  sluicebox golden show customer 1\n  sluicebox golden show customer crm:C2")]
    Show {
        #[command(flatten)]
        records: Records,
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: usize,
    },
    /// Show what each match rule and learned weight makes of two records, entities or entries
    #[command(
        after_help = "Examples:\n  sluicebox golden why customer webshop:W1 1\n  sluicebox golden why customer 70000000006 1"
    )]
    Why {
        /// A hub in the lake
        entity: String,
        /// A golden id, SOURCE:ID or a quarantine entry's id; it is taken as the incoming entity
        a: Subject,
        /// Another, taken as the golden record
        b: Subject,
        /// For an entity with masks, show an entry's values; needs the mask key
        #[arg(long)]
        reveal: bool,
    },
    /// Give golden records values, which rank just below each field's first-ranked source
    #[command(after_help = "Example:\n  sluicebox golden edit customer 2 --set phone=555-0100 --reason 'they rang'")]
    Edit {
        #[command(flatten)]
        records: Records,
        /// Give an attribute this value; an empty one withdraws an earlier edit
        #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment, required = true)]
        values: Vec<(String, String)>,
        #[command(flatten)]
        signature: Signature,
    },
    /// Merge golden records into one, to which their ids then point
    #[command(after_help = "Example:\n  sluicebox golden merge customer 5 7 --reason 'one firm'")]
    Merge {
        #[command(flatten)]
        records: Records,
        /// The golden id that survives [default: the oldest]
        #[arg(long, value_name = "ID")]
        into: Option<i64>,
        #[command(flatten)]
        signature: Signature,
    },
    /// Give a source's entity a golden record of its own, never to be rejoined automatically
    #[command(after_help = "Example:\n  sluicebox golden unlink customer webshop:W2 --reason 'a branch'")]
    Unlink {
        /// A hub in the lake
        entity: String,
        /// The links
        #[arg(value_name = "SOURCE:ID", required_unless_present = "condition")]
        links: Vec<Subject>,
        /// Only the rows of `links` for which this Spark SQL condition is true
        #[arg(long = "where", value_name = "CONDITION")]
        condition: Option<String>,
        #[command(flatten)]
        signature: Signature,
    },
    /// Make end-dated golden records live again
    #[command(after_help = "Example:\n  sluicebox golden restore person 42 --reason 'deleted by mistake'")]
    Restore {
        #[command(flatten)]
        records: Records,
        #[command(flatten)]
        signature: Signature,
    },
    #[command(flatten)]
    Learned(super::learned::Command),
    /// Write what a source has not seen of the golden records, which then counts as seen
    #[command(after_help = "Example:\n  sluicebox golden changes customer --for crm --output for_crm.csv")]
    Changes {
        /// A hub in the lake
        entity: String,
        /// The source
        #[arg(long = "for", value_name = "SOURCE")]
        source: String,
        /// Write the rows to this file, and not to standard output
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// [default: by the extension of `--output`, and otherwise CSV]
        #[arg(long)]
        format: Option<Format>,
        #[command(flatten)]
        signature: Signature,
    },
}

#[derive(Args)]
pub(super) struct Records {
    /// A hub in the lake
    entity: String,
    /// Golden ids, or SOURCE:ID for the record that an entity is linked to
    #[arg(value_name = "ID")]
    subjects: Vec<Subject>,
    /// Only the records for which this Spark SQL condition is true
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
}

impl Records {
    fn choice(&self, sluicebox: &mut Sluicebox) -> Result<Choice> {
        if self.subjects.is_empty() && self.condition.is_none() {
            return Err(Problem::new("no golden record is chosen").hint("give ids or `--where`").invalid());
        }
        Ok(Choice { ids: sluicebox.golden_ids(&self.entity, &self.subjects)?, condition: self.condition.clone() })
    }

    fn act(
        &self,
        global: &Global,
        signature: &Signature,
        work: impl FnOnce(&mut Sluicebox, &Action, &Choice) -> Result<GoldenReport>,
    ) -> Result<(Action, GoldenReport)> {
        let (mut sluicebox, action) = (global.open_on(&signature.machine)?, signature.action(&self.entity));
        let choice = self.choice(&mut sluicebox)?;
        let report = work(&mut sluicebox, &action, &choice)?;
        Ok((action, report))
    }
}

pub(super) fn golden(global: &Global, command: Command) -> Result<Ending> {
    match command {
        Command::Learned(command) => super::learned::learned(global, command),
        Command::Show { records, limit } => show(global, &records, limit),
        Command::Why { entity, a, b, reveal } => {
            let why = global.open(Resources::default())?.why(&entity, &a, &b, reveal)?;
            if global.json { print_json(&why) } else { print(&hub_views::explanation(&why)) }.map(|()| Ending::Done)
        }
        Command::Edit { records, values, signature } => {
            let done =
                records.act(global, &signature, |hub, action, choice| hub.edit_golden(action, choice, &values))?;
            tell(global, done, ("edited", "golden record", ":"))
        }
        Command::Merge { records, into, signature } => {
            let done = records.act(global, &signature, |hub, action, choice| hub.merge_golden(action, choice, into))?;
            tell(global, done, ("merged", "golden record", " into"))
        }
        Command::Restore { records, signature } => tell(
            global,
            records.act(global, &signature, Sluicebox::restore_golden)?,
            ("restored", "golden record", ":"),
        ),
        Command::Unlink { entity, links, condition, signature } => {
            let (mut sluicebox, action) = (global.open_on(&signature.machine)?, signature.action(&entity));
            let report = sluicebox.unlink_golden(&action, &links, condition.as_deref())?;
            tell(global, (action, report), ("moved", "link", " to the new golden id"))
        }
        Command::Changes { entity, source, output, format, signature } => {
            changes(global, &signature, &entity, &source, output, format)
        }
    }
}

fn show(global: &Global, records: &Records, limit: usize) -> Result<Ending> {
    let mut sluicebox = global.open(Resources::default())?;
    let choice = records.choice(&mut sluicebox)?;
    let shown = sluicebox.golden_records(&records.entity, &choice, limit.max(choice.ids.len()))?;
    if global.json {
        return print_json(&shown).map(|()| Ending::Done);
    }
    let ending = match shown.len() {
        0 => "No live golden record is chosen.\n",
        count if count == limit && choice.ids.is_empty() => "\nThere may be more: give `--limit`.\n",
        _ => "",
    };
    print(&(shown.iter().map(hub_views::record).collect::<Vec<_>>().join("\n") + ending)).map(|()| Ending::Done)
}

fn changes(
    global: &Global,
    signature: &Signature,
    entity: &str,
    source: &str,
    output: Option<PathBuf>,
    format: Option<Format>,
) -> Result<Ending> {
    let format = Format::choose(format, output.as_deref(), global)?.unwrap_or(Format::Csv);
    let action = signature.action(entity);
    let mut sluicebox = global.open_on(&signature.machine)?;
    let report = sluicebox.golden_changes(&action, source, |rows| {
        let rows = if matches!(format, Format::Json | Format::Parquet) { rows } else { with_collections_as_json(rows) };
        super::rows::write(rows, format, output.as_deref())?;
        // The rows are about to count as seen, so they must outlast a loss of power.
        let sync = |path: &PathBuf| File::open(path).and_then(|file| file.sync_all());
        output
            .iter()
            .filter(|path| path.is_file())
            .try_for_each(sync)
            .map_err(|error| Error::io("write the changes", error))
    })?;
    match output {
        None => Ok(Ending::Done),
        Some(_) if global.json => print_done(&report, action.dry_run),
        Some(_) => {
            let [created, updated, deleted] =
                [report.sent.created, report.sent.updated, report.sent.deleted].map(count);
            let (who, source) = (doer(&action, report.batch_id), plain(source));
            print(&format!("{who} sent {source} {created} to create, {updated} to update and {deleted} to delete\n"))?;
            Ok(Ending::Done)
        }
    }
}

/// That is how a load reads them from a cell.
fn with_collections_as_json(rows: QueryResult<'_>) -> QueryResult<'_> {
    let flat = |field: &FieldRef| match field.data_type().is_nested() {
        true => Field::new(field.name(), DataType::Utf8View, true).into(),
        false => field.clone(),
    };
    let schema = Arc::new(Schema::new(rows.schema.fields().iter().map(flat).collect::<Vec<_>>()));
    let flat = |column: &ArrayRef| -> Result<ArrayRef> {
        Ok(if column.data_type().is_nested() { Arc::new(text::views(column)?) } else { column.clone() })
    };
    let columns = schema.clone();
    let batches = rows.batches.map(move |batch| {
        Ok(RecordBatch::try_new(columns.clone(), batch?.columns().iter().map(flat).collect::<Result<_>>()?)?)
    });
    QueryResult { schema, batches: Box::new(batches) }
}

/// `words` are the verb, what it counts, and what leads to the golden ids.
fn tell(global: &Global, (action, report): (Action, GoldenReport), words: (&str, &str, &str)) -> Result<Ending> {
    const MOST: usize = 10;
    if global.json {
        return print_done(&report, action.dry_run);
    }
    let mut text = format!("{} {} {}", doer(&action, report.batch_id), words.0, counted(report.count, words.1));
    if !report.golden_ids.is_empty() {
        let ids = report.golden_ids.iter().take(MOST).map(i64::to_string);
        let more = (report.golden_ids.len() > MOST).then(|| "...".into());
        text += &format!("{} {}", words.2, ids.chain(more).collect::<Vec<_>>().join(", "));
    }
    text.extend(report.notes.iter().map(|note| format!("\n  {}", plain(note))));
    print(&(text + "\n")).map(|()| Ending::Done)
}
