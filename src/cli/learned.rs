//! The `golden` commands of learned matching, and how its results are shown.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use console::style;

use super::arguments::{Global, How};
use super::hub_views::{cell, heading};
use super::quarantine::{Signature, doer};
use super::terminal::{columns, count, counted, plain, shell_word};
use super::{Ending, print, print_done, print_json, run};
use crate::model::{Pipeline, Step};
use crate::resolve::{LearnedOdds, ResolveReport, ReviewReason};
use crate::steward::{Choice, ReviewView, Truth};
use crate::{Problem, Resources, Result};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Merge the golden records that are one thing, by learned matching; a pipeline of one `resolve` step
    #[command(after_help = "Example:\n  sluicebox golden resolve person.yaml --dry-run")]
    Resolve {
        /// A hub's model file, or a hub in the lake
        model: String,
        #[command(flatten)]
        how: How,
    },
    /// List and decide the pairs that a resolve left for review
    #[command(subcommand, after_help = "Example:\n  sluicebox golden review list person")]
    Review(Review),
    /// Print the pairwise precision, recall and F1 of the golden records, against a file of labels
    #[command(after_help = "Example:\n  sluicebox golden evaluate person --truth labels.csv")]
    Evaluate {
        /// A hub in the lake
        entity: String,
        /// A row for each source record: its id, perhaps its source, and a label that it shares with its duplicates
        #[arg(long, value_name = "FILE")]
        truth: PathBuf,
        /// [default: the column named as the hub's id]
        #[arg(long, value_name = "NAME")]
        id_column: Option<String>,
        /// [default: `source` or `_source`, if the file has one]
        #[arg(long, value_name = "NAME")]
        source_column: Option<String>,
        /// [default: the only other column, or one with a name such as `cluster` or `label`]
        #[arg(long, value_name = "NAME")]
        label_column: Option<String>,
    },
}

#[derive(Subcommand)]
pub(super) enum Review {
    /// Show pairs side by side, likeliest first
    #[command(after_help = "Example:\n  sluicebox golden review list person --where 'probability > 0.5'")]
    List {
        #[command(flatten)]
        pairs: Pairs,
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: usize,
    },
    /// Merge each pair into its older golden record
    #[command(after_help = "Example:\n  sluicebox golden review accept person 3 8 --reason 'same passport'")]
    Accept(Decision),
    /// Keep each pair apart, so that no resolve merges it or asks again
    #[command(after_help = "Example:\n  sluicebox golden review reject person --where 'probability < 0.4'")]
    Reject(Decision),
}

#[derive(Args)]
pub(super) struct Pairs {
    /// A hub in the lake
    entity: String,
    /// Only the pairs with these `_review_id`s
    #[arg(value_name = "ID")]
    ids: Vec<i64>,
    /// Only the rows of `review.<entity>` for which this Spark SQL condition is true
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
}

#[derive(Args)]
pub(super) struct Decision {
    #[command(flatten)]
    pairs: Pairs,
    /// Every pair
    #[arg(long, conflicts_with_all = ["ids", "condition"])]
    all: bool,
    #[command(flatten)]
    signature: Signature,
}

impl Pairs {
    fn choice(&self) -> Choice {
        Choice { ids: self.ids.clone(), condition: self.condition.clone() }
    }
}

pub(super) fn learned(global: &Global, command: Command) -> Result<Ending> {
    match command {
        Command::Resolve { model, how } => {
            let step =
                Step { definition: serde_json::json!({"resolve": model}), resolve: Some(model), ..Step::default() };
            let pipeline = Pipeline::of_step("resolve", step);
            run::execute(global, &pipeline, (Vec::new(), false), &how, how.settings()?)
        }
        Command::Review(Review::List { pairs, limit }) => list(global, &pairs, limit),
        Command::Review(Review::Accept(decision)) => decide(global, &decision, true),
        Command::Review(Review::Reject(decision)) => decide(global, &decision, false),
        Command::Evaluate { entity, truth, id_column, source_column, label_column } => {
            evaluate(global, &entity, &Truth { file: truth, id_column, source_column, label_column })
        }
    }
}

fn list(global: &Global, pairs: &Pairs, limit: usize) -> Result<Ending> {
    let list =
        global.open(Resources::default())?.review_pairs(&pairs.entity, &pairs.choice(), limit.max(pairs.ids.len()))?;
    if global.json {
        return print_json(&list).map(|()| Ending::Done);
    }
    let ending = match list.pairs.first() {
        None if list.total == 0 => "No pair waits for review.\n".into(),
        first => format!(
            "\n{} of {}. To decide one:\n  sluicebox golden review accept {entity} {id}\n  sluicebox golden review reject {entity} {id}\n",
            count(list.pairs.len() as u64),
            counted(list.total, "pair"),
            entity = shell_word(&pairs.entity),
            id = first.map_or("ID".into(), |view| view.pair.review_id.to_string()),
        ),
    };
    print(&(list.pairs.iter().map(side_by_side).collect::<Vec<_>>().join("\n") + &ending)).map(|()| Ending::Done)
}

fn side_by_side(ReviewView { pair, records }: &ReviewView) -> String {
    let why = match pair.reason {
        ReviewReason::Uncertain => "uncertain",
        ReviewReason::MultipleLinks => "both have a record of a source without `multiple_links`",
    };
    let [a, b] = pair.links.each_ref().map(|link| plain(&format!("{} ({}:{})", link.golden_id, link.source, link.id)));
    let mut rows = vec![heading(["golden id", &a, &b])];
    let values =
        records[0].values.iter().zip(&records[1].values).filter(|(a, b)| a.value.is_some() || b.value.is_some());
    rows.extend(values.map(|(a, b)| vec![plain(&a.field), cell(&a.value), cell(&b.value)]));
    let title = style(format!("Pair {}", pair.review_id)).bold();
    format!("{title}: probability {:.3}, {why}\n{}", pair.probability, columns(&rows, "  ", &[]))
}

fn decide(global: &Global, Decision { pairs, all, signature }: &Decision, accepted: bool) -> Result<Ending> {
    if pairs.ids.is_empty() && pairs.condition.is_none() && !all {
        return Err(Problem::new("no pair is chosen").hint("give ids, `--where` or `--all`").invalid());
    }
    let (mut sluicebox, action) = (global.open_on(&signature.machine)?, signature.action(&pairs.entity));
    let (report, verb) = match accepted {
        true => (sluicebox.accept_pairs(&action, &pairs.choice())?, "merged"),
        false => (sluicebox.reject_pairs(&action, &pairs.choice())?, "separated"),
    };
    if global.json {
        return print_done(&report, action.dry_run);
    }
    print(&format!("{} {verb} {}\n", doer(&action, report.batch_id), counted(report.count, "pair")))
        .map(|()| Ending::Done)
}

fn evaluate(global: &Global, entity: &str, truth: &Truth) -> Result<Ending> {
    let result = global.open(Resources::default())?.evaluate(entity, truth)?;
    if global.json {
        return print_json(&result).map(|()| Ending::Done);
    }
    let correct = count(result.correct_pairs);
    let figures = [
        (
            "precision",
            result.precision,
            format!("{correct} of the {} found are true", counted(result.found_pairs, "pair")),
        ),
        ("recall", result.recall, format!("{correct} of the {} were found", counted(result.true_pairs, "true pair"))),
        ("F1", result.f1, format!("over {}", counted(result.records, "record"))),
    ];
    let mut text = columns(&figures.map(|(name, figure, how)| vec![name.into(), format!("{figure:.4}"), how]), "", &[]);
    for (records, why) in
        [(result.unlabelled, "of the hub with no label"), (result.unknown, "of the file that the hub lacks")]
    {
        text.extend((records > 0).then(|| format!("Left out: {} {why}.\n", counted(records, "record"))));
    }
    print(&text).map(|()| Ending::Done)
}

/// A resolve's result, in one line.
pub(super) fn outcome(report: &ResolveReport) -> String {
    let [scored, records, merged] = [report.scored, report.records, report.merged].map(count);
    format!("{scored} of {records} records scored, {merged} merged, {} to review", counted(report.review, "pair"))
}

/// The part of `golden why` that has each field's weight.
pub(super) fn weights(odds: &LearnedOdds) -> String {
    let bits = |weight: f64| format!("{weight:+.1}");
    let values = |values: &[String]| cell(&Some(values.join(" | ")));
    let line = |name: &str, weight: f64, note: &str| {
        vec![name.into(), bits(weight), String::new(), String::new(), note.into()]
    };
    let mut rows = vec![heading(["learned", "weight", "A", "B", ""]), line("prior", odds.prior, "for any two records")];
    rows.extend(
        odds.fields
            .iter()
            .map(|own| vec![plain(&own.field), bits(own.weight), values(&own.a), values(&own.b), own.level.clone()]),
    );
    let allowances = [
        ("related", odds.related, "for other ways in which they may be related"),
        ("common", odds.common, "for sharing only what others may share too"),
    ];
    let allowances = allowances.into_iter().filter(|(_, weight, _)| weight.abs() >= 0.05);
    rows.extend(allowances.map(|(name, weight, note)| line(name, weight, note)));
    rows.push(line("total", odds.total, "each 1 doubles the odds"));
    let verdict = format!(
        "They are one thing with probability {:.4}, by the weights of batch {}.",
        odds.probability, odds.learned_by
    );
    format!("{}\n{}", columns(&rows, "  ", &[1]), style(verdict).bold())
}
