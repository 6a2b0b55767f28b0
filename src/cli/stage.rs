//! The `stage` commands.

use clap::{Args, Subcommand};

use super::arguments::Global;
use super::quarantine::{Signature, tell, write_entries};
use super::rows::Format;
use super::terminal::{columns, count, plain};
use super::{Ending, print, print_json};
use crate::steward::{AreaSummary, Choice};
use crate::{Problem, Resources, Result, Sluicebox};

const ENTITIES: [&str; 2] = ["entity", "entities"];

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show what the entities of a staging area would do, or list the areas
    #[command(
        after_help = "Examples:\n  sluicebox load customer testdata/customers_crm.csv --source crm --stage trial\n  sluicebox stage show\n  sluicebox stage show customer trial --format csv"
    )]
    Show {
        /// A hub and one of its areas; either alone will do if it is clear
        #[arg(value_name = "NAME", num_args = 0..=2)]
        names: Vec<String>,
        /// Only the entities for which this Spark SQL condition is true
        #[arg(long = "where", value_name = "CONDITION")]
        condition: Option<String>,
        /// At most this many [default: 100 in a table, and otherwise all]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        /// CSV and JSON have every column [default: table]
        #[arg(long)]
        format: Option<Format>,
    },
    /// Take the entities of a staging area into the hub, and empty the area
    #[command(
        after_help = "Example:\n  sluicebox load customer testdata/customers_crm.csv --source crm --stage trial\n  sluicebox stage commit customer trial --reason 'checked'"
    )]
    Commit(Closing),
    /// Empty a staging area, and leave the hub as it is
    #[command(
        after_help = "Example:\n  sluicebox load customer testdata/customers_crm.csv --source crm --stage trial\n  sluicebox stage drop customer trial"
    )]
    Drop(Closing),
}

#[derive(Args)]
pub(super) struct Closing {
    /// A hub and one of its areas; the area alone will do if only one hub has it
    #[arg(value_name = "NAME", num_args = 1..=2, required = true)]
    names: Vec<String>,
    #[command(flatten)]
    signature: Signature,
}

pub(super) fn stage(global: &Global, command: Command) -> Result<Ending> {
    let is_commit = matches!(command, Command::Commit(_));
    match command {
        Command::Show { names, condition, limit, format } => {
            let mut sluicebox = global.open(Resources::default())?;
            let mut areas = sluicebox.staging_areas()?;
            let is_area = |name: &String| areas.iter().any(|own| own.area == *name);
            if names.is_empty() || names.len() == 1 && !is_area(&names[0]) && sluicebox.is_hub(&names[0])? {
                areas.retain(|own| names.first().is_none_or(|entity| own.entity == *entity));
                return if global.json { print_json(&areas) } else { print(&summary(&areas)) }.map(|()| Ending::Done);
            }
            let (entity, area) = find(&mut sluicebox, &names)?;
            areas.retain(|own| own.entity == entity && own.area == area);
            if !global.json && format.is_none_or(|format| format == Format::Table) && !areas.is_empty() {
                print(&(summary(&areas) + "\n"))?;
            }
            let choice = Choice { ids: Vec::new(), condition };
            let id = sluicebox.hub_id(&entity)?.unwrap_or_default();
            let brief = ["_quarantine_id", "_source", &id, "_result", "_golden_id", "_rule", "_cause", "_reason"];
            write_entries(global, limit, format, &brief, |limit| sluicebox.staged(&entity, &area, &choice, limit))
        }
        Command::Commit(Closing { names, signature }) | Command::Drop(Closing { names, signature }) => {
            let mut sluicebox = global.open_on(&signature.machine)?;
            let (entity, area) = find(&mut sluicebox, &names)?;
            let action = signature.action(&entity);
            match is_commit {
                true => tell(global, &action, &sluicebox.commit_staged(&action, &area)?, ("committed", ENTITIES), ""),
                false => tell(global, &action, &sluicebox.drop_staged(&action, &area)?, ("dropped", ENTITIES), ""),
            }
        }
    }
}

/// The hub and the area that one name or two stand for.
fn find(sluicebox: &mut Sluicebox, names: &[String]) -> Result<(String, String)> {
    let [area] = names else { return Ok((names[0].clone(), names[1].clone())) };
    let areas = sluicebox.staging_areas()?;
    match areas.iter().filter(|own| own.area == *area).collect::<Vec<_>>()[..] {
        [only] => Ok((only.entity.clone(), area.clone())),
        [] => {
            let problem = Problem::new(format!("nothing is staged in `{area}`"));
            Err(problem.suggest(area, areas.iter().map(|own| &own.area)).invalid())
        }
        _ => Err(Problem::new(format!("several hubs have an area `{area}`")).hint("name the hub before it").invalid()),
    }
}

fn summary(areas: &[AreaSummary]) -> String {
    let row = |area: &AreaSummary| {
        let accepted = area.results.iter().filter(|(result, _)| *result != "QUARANTINED");
        let accepted = accepted.map(|(result, rows)| format!("{} {}", count(*rows), result.to_lowercase()));
        let refused = area.causes.iter().map(|(cause, rows)| format!("{} {cause}", count(*rows)));
        vec![
            plain(&area.entity),
            plain(&area.area),
            count(area.entities),
            accepted.chain(refused).collect::<Vec<_>>().join(", "),
        ]
    };
    let heading = ["hub", "area", "entities", "would be"].map(String::from).to_vec();
    match areas {
        [] => "Nothing is staged.\n".into(),
        _ => columns(&[heading].into_iter().chain(areas.iter().map(row)).collect::<Vec<_>>(), "", &[2]),
    }
}
