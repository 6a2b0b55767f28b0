//! The `model` commands other than `check`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use console::style;
use serde_json::{Value, json};

use super::arguments::Global;
use super::terminal::{columns, counted, plain, show_problems};
use super::{Ending, print, print_json};
use crate::api::{ListedModel, ModelVersion};
use crate::model::{Change, Input, List, Model, Pipeline, Quotes, diff, schema, schema_of, to_yaml};
use crate::{Error, Problem, Resources, Result, Sluicebox};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print a model that loads a file with no value changed
    #[command(after_help = "Example:\n  sluicebox model infer testdata/stores.csv > stores.yaml")]
    Infer(Infer),
    /// List the changes between two models, each as compatible or breaking
    #[command(after_help = "Example:\n  sluicebox model diff orders@1 meta-models/orders.yaml")]
    Diff {
        /// A model's file, an entity in the lake, or ENTITY@VERSION
        old: String,
        /// The same
        new: String,
        /// Exit with status 1 if a change is breaking
        #[arg(long)]
        fail_on_breaking: bool,
    },
    /// Make a model current, and give the entity's tables its schema
    #[command(after_help = "Example:\n  sluicebox model push meta-models/regions.yaml")]
    Push {
        /// A model's file, or ENTITY@VERSION to go back to that version
        model: String,
    },
    /// Print a model that the lake holds
    #[command(after_help = "Example:\n  sluicebox model show orders --batch 4")]
    Show {
        /// The entity
        entity: String,
        /// This version, from 1 [default: the current one]
        #[arg(long, value_name = "N")]
        version: Option<usize>,
        /// The model that this batch used, with its ancestors
        #[arg(long, value_name = "ID", conflicts_with = "version")]
        batch: Option<u64>,
    },
    /// List the current models, or every version of one
    #[command(after_help = "Example:\n  sluicebox model list orders")]
    List {
        /// The entity whose versions to list
        entity: Option<String>,
    },
    /// Write a model as YAML, JSON, CSV or xlsx, losing no key
    #[command(after_help = "Example:\n  sluicebox model convert meta-models/orders.yaml orders.xlsx")]
    Convert {
        /// A model's file, an entity in the lake, or ENTITY@VERSION
        #[arg(value_name = "IN")]
        model: String,
        /// The file to write; its extension gives the format
        #[arg(value_name = "OUT")]
        output: PathBuf,
    },
    /// Pack the lake's archived and tracked models into one file
    #[command(after_help = "Example:\n  sluicebox model consolidate")]
    Consolidate,
    /// Print the JSON Schema of models and pipelines, for editors
    #[command(after_help = "Example:\n  sluicebox model schema > sluicebox.schema.json")]
    Schema {
        /// Only this kind of file
        kind: Option<Kind>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Kind {
    Model,
    Pipeline,
}

#[derive(Args)]
pub(super) struct Infer {
    /// A file or object in any format that can be loaded, or a `postgres://` URL
    file: String,
    /// For a database, the rows to read
    #[arg(long, value_name = "SQL", requires = "entity")]
    query: Option<String>,
    /// The entity's name [default: from the file's]
    #[arg(long, value_name = "NAME")]
    entity: Option<String>,
    /// Write the model to this file, in the format that its extension names
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The encoding of text that has no byte order mark [default: utf-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The field separator, if it is none of `,` `;` tab `|`
    #[arg(long, value_name = "CHARACTER")]
    separator: Option<String>,
    /// How a quote is written: doubled, backslash or none [default: doubled]
    #[arg(long, value_name = "WAY", value_parser = quotes)]
    quotes: Option<Quotes>,
    /// The decimal mark, `.` or `,`
    #[arg(long, value_name = "MARK")]
    decimal: Option<String>,
    /// Whether the first row is a header [default: unless it looks like values]
    #[arg(long, value_name = "BOOL")]
    header: Option<bool>,
    /// Where the records of JSON or XML are, such as export/order
    #[arg(long, value_name = "PATH")]
    records: Option<String>,
    /// The sheets of a workbook to read, by name or glob
    #[arg(long, value_name = "NAME")]
    sheets: Vec<String>,
    /// The files of a zip to read, by name or glob
    #[arg(long, value_name = "NAME")]
    files: Vec<String>,
}

fn quotes(text: &str) -> Result<Quotes, serde_json::Error> {
    serde_json::from_value(text.into())
}

/// A command's result, for programs and for people.
type Answer = (Value, String);

pub(super) fn run(global: &Global, command: Command) -> Result<Ending> {
    let (open, mut ending) = (|| global.open(Resources::default()), Ending::Done);
    let (json, text) = match command {
        Command::Infer(arguments) => infer(&open()?, arguments)?,
        Command::Diff { old, new, fail_on_breaking } => {
            let lake = open()?;
            let changes = diff(&lake.read_model(&old)?, &lake.read_model(&new)?);
            let breaking = changes.iter().filter(|change| change.breaking).count();
            ending = if fail_on_breaking && breaking > 0 { Ending::Failed } else { ending };
            let total = match (changes.len(), breaking) {
                (0, _) => "No changes.".into(),
                (all, 0) => format!("{}, all compatible.", counted(all as u64, "change")),
                (all, _) => format!("{}, {breaking} breaking.", counted(all as u64, "change")),
            };
            (json!({"compatible": breaking == 0, "changes": changes}), describe(&changes) + &total + "\n")
        }
        Command::Push { model } => {
            let mut lake = open()?;
            let pushed = lake.push_model(&lake.read_model(&model)?)?;
            let (entity, version) = (&pushed.entity, pushed.version);
            let heading = match pushed.batch_id {
                Some(batch) => format!("Batch {batch} made version {version} of `{entity}` current.\n"),
                None => format!("This is the current model of `{entity}` already, version {version}.\n"),
            };
            (json!(pushed), heading + &describe(&pushed.changes))
        }
        Command::Show { entity, version, batch } => {
            let which = version.map(ModelVersion::Number).or(batch.map(ModelVersion::Batch));
            let model = open()?.stored_model(&entity, which.unwrap_or(ModelVersion::Current))?;
            (model.clone(), to_yaml(&model))
        }
        Command::List { entity } => {
            let models = open()?.list_models(entity.as_deref())?;
            (json!(models), list(&models))
        }
        Command::Convert { model, output } => write(&open()?.read_model(&model)?, output)?,
        Command::Consolidate => {
            let done = open()?.consolidate_models()?;
            let (files, models) = (counted(done.files_removed as u64, "file"), counted(done.models as u64, "model"));
            let text = match done.files_removed {
                0 => "There are no archive or track files to pack.\n".into(),
                _ => format!("Packed {files} into {}, which holds {models}.\n", plain(&done.path)),
            };
            (json!(done), text)
        }
        Command::Schema { kind } => {
            let schema = match kind {
                None => schema(),
                Some(Kind::Model) => schema_of::<Model>(),
                Some(Kind::Pipeline) => schema_of::<Pipeline>(),
            };
            (schema.clone(), format!("{schema:#}\n"))
        }
    };
    if global.json { print_json(&json) } else { print(&text) }.map(|()| ending)
}

fn infer(sluicebox: &Sluicebox, arguments: Infer) -> Result<Answer> {
    let Infer { file, query, entity, output, encoding, separator, quotes, decimal, header, records, sheets, files } =
        arguments;
    let (sheets, files) = (List(sheets), List(files));
    let input = Input { encoding, separator, quotes, decimal, header, records, sheets, files, ..Input::default() };
    let inferred = sluicebox.infer_model(&file, query, entity.as_deref(), input).map_err(with_option_hint)?;
    show_problems("warning", &inferred.warnings);
    let json = inferred.model.to_json();
    output.map_or_else(|| Ok((json.clone(), to_yaml(&json))), |output| write(&inferred.model, output))
}

/// There is no model yet to hold a setting, so a hint names the option for it.
fn with_option_hint(error: Error) -> Error {
    let Error::Refused(problem) = error else { return error };
    let hint = problem.hint.as_ref().map(|hint| hint.replace("`input.", "`--"));
    Problem { hint, ..problem }.refused()
}

fn write(model: &Model, output: PathBuf) -> Result<Answer> {
    model.write(&output)?;
    let path = output.display().to_string();
    let text = format!("Wrote the model of `{}` to {}.\n", model.entity, plain(&path));
    Ok((json!({"entity": model.entity, "path": path}), text))
}

fn describe(changes: &[Change]) -> String {
    let row = |change: &Change| {
        let kind = if change.breaking { style("breaking").red() } else { style("compatible").green() };
        vec![kind.to_string(), plain(&change.description)]
    };
    columns(&changes.iter().map(row).collect::<Vec<_>>(), "  ", &[])
}

fn list(models: &[ListedModel]) -> String {
    if models.is_empty() {
        return "The lake holds no model.\n".into();
    }
    let row = |model: &ListedModel| {
        vec![
            model.entity.clone(),
            model.version.to_string(),
            if model.current { "current" } else { "archived" }.into(),
            plain(model.module.as_deref().unwrap_or_default()),
            model.attributes.to_string(),
            model.batch_id.map(|id| id.to_string()).unwrap_or_default(),
            model.pushed_at.map(|time| time.format("%F %T UTC").to_string()).unwrap_or_default(),
        ]
    };
    let header = ["entity", "version", "status", "module", "attributes", "batch", "pushed"].map(String::from).into();
    columns(&[header].into_iter().chain(models.iter().map(row)).collect::<Vec<_>>(), "", &[1, 4, 5])
}
