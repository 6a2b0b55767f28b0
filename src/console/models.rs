//! The models of the lake, and the editor.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::compare::hunks;
use super::draft::Draft;
use super::request::{Address, Notice, Reply, Request};
use crate::api::{ModelVersion, Sluicebox};
use crate::error::{Error, Problem, Result};
use crate::lake::{BatchKind, BatchRecord, Topic};
use crate::model::{Input, Model, Notation, diff, schema_of, to_yaml};

/// How many records a preview judges.
const SAMPLE_ROWS: usize = 200;
/// A file is surveyed whole before its first record is read, so a larger delivery is no sample.
const SAMPLE_BYTES: u64 = 256 << 20;

pub(super) fn list(sluicebox: &mut Sluicebox, _: &Request) -> Result<Reply> {
    Ok(Reply::Page("models.html", json!({"models": sluicebox.list_models(None)?})))
}

/// The editor, on the model in force or on an earlier version.
pub(super) fn edit(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let (entity, version) = (request.text("entity"), request.number("version")?);
    let model = sluicebox.stored_model(entity, version.map_or(ModelVersion::Current, ModelVersion::Number))?;
    let base = sluicebox.current()?.snapshot().model_versions(entity).len();
    editor(sluicebox, request, &Draft::of(&model), base, Value::Null)
}

pub(super) fn start(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let draft = Draft::of(&json!({"entity": "new_entity", "attributes": [{"name": "id", "type": "integer"}]}));
    editor(sluicebox, request, &draft, 0, Value::Null)
}

/// Checks, downloads or pushes the draft, or infers its attributes from the sample.
pub(super) fn submit(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let (draft, base) = (Draft::sent_in(request), request.required("base")?);
    let done = match request.text("do") {
        "check" => {
            return Ok(Reply::Page("findings.html", json!({"findings": findings(sluicebox, request, &draft, base)})));
        }
        "push" => push(sluicebox, &draft, base),
        "download" => download(&draft, request.text("notation")),
        "infer" => infer(sluicebox, request, &draft).and_then(|(draft, warnings)| {
            editor(sluicebox, request, &draft, base, json!({"problems": draft.remarks(warnings)}))
        }),
        _ => Err(request.unknown_action()),
    };
    done.or_else(|error| {
        let refusal = json!({"is_refusal": true, "problems": draft.remarks(error.problems())});
        editor(sluicebox, request, &draft, base, refusal)
    })
}

/// `base` is the version that was in force when the editing began, or 0 for a new entity. `told` is what
/// came of the form that was last sent.
fn editor(sluicebox: &mut Sluicebox, request: &Request, draft: &Draft, base: usize, told: Value) -> Result<Reply> {
    let view = json!({
        "draft": draft,
        "base": base,
        "versions": if base > 0 { sluicebox.list_models(Some(draft.entity()))? } else { Vec::new() },
        "version": request.number::<usize>("version")?,
        "sample": request.text("sample"),
        "is_sent": request.given("base").is_some(),
        "sources": draft.model().ok().and_then(|model| model.hub).map(|hub| Vec::from_iter(hub.sources.into_keys())),
        "source": request.text("source"),
        "told": told,
        "findings": findings(sluicebox, request, draft, base),
        "definitions": schema_of::<Model>()["definitions"],
    });
    Ok(Reply::Page("editor.html", view))
}

fn push(sluicebox: &mut Sluicebox, draft: &Draft, base: usize) -> Result<Reply> {
    let model = draft.model()?;
    let (entity, current) = (&model.entity, sluicebox.current()?.snapshot().model_versions(&model.entity).len());
    if current != base {
        let problem = Problem::new(match base {
            0 => format!("the lake has a model of `{entity}` already"),
            _ => format!("version {current} of `{entity}` was pushed while you edited version {base}"),
        });
        return Err(problem.hint("download your draft, and make its changes to the model in force").refused());
    }
    let pushed = sluicebox.push_model(&model)?;
    let text = match pushed.batch_id {
        Some(_) => format!("Pushed `{entity}` as version {}.", pushed.version),
        None => format!("Version {} is the same, so nothing was pushed.", pushed.version),
    };
    Ok(Reply::Onward(Address::of(["models", entity]), Notice { text, batch_id: pushed.batch_id, ..Notice::default() }))
}

fn download(draft: &Draft, extension: &str) -> Result<Reply> {
    let model = draft.model()?;
    let name = format!("{}.{extension}", model.entity);
    let bytes = model.written_as(Notation::of(Path::new(&name))?)?;
    Ok(Reply::Download(name, bytes))
}

/// The draft with the sample's attributes in place of its own, and what its author should look at.
fn infer(sluicebox: &Sluicebox, request: &Request, draft: &Draft) -> Result<(Draft, Vec<Problem>)> {
    let sample = pasted(request)?.ok_or_else(|| Problem::new("there are no sample rows to infer from").invalid())?;
    let inferred = sluicebox
        .infer_model(&sample.path().to_string_lossy(), None, Some("sample"), Input::default())
        .map_err(in_sample(&sample))?;
    let warnings = in_sample(&sample)(Error::Invalid(inferred.warnings)).problems();
    Ok((Draft::of(&inferred.model.to_json()).under_the_heading_of(draft), warnings))
}

/// A draft's mistakes; and if it has none, its warnings, its changes and its preview.
fn findings(sluicebox: &mut Sluicebox, request: &Request, draft: &Draft, base: usize) -> Value {
    let checked = draft.model().and_then(|model| Ok((sluicebox.check_draft(&model)?, model)));
    let (warnings, model) = match checked {
        Ok(checked) => checked,
        Err(error) => return json!({"errors": draft.remarks(error.problems())}),
    };
    let stored = sluicebox.stored_model(&model.entity, ModelVersion::Number(base)).ok();
    let changes = stored.as_ref().and_then(|stored| Some(diff(&Model::deserialize(stored).ok()?, &model)));
    let preview = preview(sluicebox, request, &model).unwrap_or_else(|error| json!({"problems": error.problems()}));
    json!({
        "warnings": draft.remarks(warnings),
        "changes": changes,
        "hunks": hunks(&stored.as_ref().map(to_yaml).unwrap_or_default(), &to_yaml(&model.to_json())),
        "preview": preview,
    })
}

/// Of the pasted rows, or else of the entity's last delivery.
fn preview(sluicebox: &mut Sluicebox, request: &Request, model: &Model) -> Result<Value> {
    let (preview, file) = if let Some(sample) = pasted(request)? {
        (
            sluicebox
                .preview(model, request.given("source"), sample.path(), SAMPLE_ROWS)
                .map_err(in_sample(&sample))?,
            None,
        )
    } else {
        match last_delivery(sluicebox, &model.entity)? {
            Ok((path, source)) => (sluicebox.preview(model, source.as_deref(), &path, SAMPLE_ROWS)?, Some(path)),
            Err(why) => return Ok(json!({"lacking": why})),
        }
    };
    let file = file.and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    Ok(json!({"file": file, "attributes": preview.attributes, "rows": preview.rows, "extra": preview.extra_columns}))
}

/// Its path and its source, or else why it is no sample.
fn last_delivery(sluicebox: &mut Sluicebox, entity: &str) -> Result<Result<(PathBuf, Option<String>), &'static str>> {
    let lake = sluicebox.current()?;
    // A draft could drop a mask, or read the column under another name.
    let has_masks = |stored| Model::deserialize(stored).map_or(true, |model| model.has_masks());
    if lake.snapshot().model_versions(entity).iter().any(has_masks) {
        return Ok(Err("This entity has masks, so the console never reads its files."));
    }
    let is_load =
        |batch: &BatchRecord| batch.kind == BatchKind::Load && batch.entity == entity && batch.has_committed();
    let batch = lake.ledger().last(Topic::Entity(entity), is_load)?;
    let Some((batch, delivery)) = batch.and_then(|batch| Some((batch, batch.deliveries.last()?))) else {
        return Ok(Err("No file has been loaded into this entity yet."));
    };
    Ok(match Path::new(&delivery.path).metadata() {
        Ok(file) if file.len() <= SAMPLE_BYTES => Ok((delivery.path.clone().into(), batch.source.clone())),
        Ok(_) => Err("The last delivery is too large to read at each change."),
        Err(_) => Err("The last delivery is not a file on this machine now."),
    })
}

/// The sample rows of the form as a file, which is removed when it is dropped.
fn pasted(request: &Request) -> Result<Option<NamedTempFile>> {
    let write = |_| {
        let mut file = NamedTempFile::new()?;
        // The mark says that this is UTF-8, whatever the model says of its files.
        write!(file, "\u{FEFF}{}", request.text("sample")).map(|()| file)
    };
    request.given("sample").map(write).transpose().map_err(|error| Error::io("keep the sample rows", error))
}

/// Calls the temporary file by what it is.
fn in_sample(sample: &NamedTempFile) -> impl Fn(Error) -> Error {
    let path = sample.path().display().to_string();
    move |error| {
        let rename = |mut problem: Problem| {
            problem.message = problem.message.replace(&path, "the sample");
            problem
                .place
                .iter_mut()
                .filter(|place| place.file == path)
                .for_each(|place| place.file = "the sample".into());
            problem
        };
        Error::Invalid(error.problems().into_iter().map(rename).collect())
    }
}
