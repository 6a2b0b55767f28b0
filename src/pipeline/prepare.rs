//! Everything that can be known about a load before it touches a row: its model, and the rules in it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use crate::compile::{Compiled, Known, compile};
use crate::error::{Problem, Result, quoted_list};
use crate::input::loosely;
use crate::lake::{Area, Snapshot};
use crate::load::{Expectations, Order, check_compatible};
use crate::model::{Fill, Model, OrderBy, Parent, Step, to_yaml};

/// A step with its model read and its defaults filled in.
pub(super) struct Prepared<'a> {
    pub step: &'a Step,
    pub name: String,
    /// As it is stored.
    pub model: Model,
    /// As this step's source writes it.
    pub reading: Model,
    pub mode: Fill,
    pub expectations: Expectations<'a>,
}

/// The tables that earlier steps of a pipeline will leave.
#[derive(Default)]
pub(super) struct Tables(HashMap<String, Known>);

impl Tables {
    /// Compiles the next step's model against the tables that it will find.
    pub(super) fn compile(&mut self, step: &Prepared<'_>, snapshot: &Snapshot) -> Result<Compiled> {
        let compiled =
            compile(&step.reading, &|entity| self.0.get(entity).cloned().or_else(|| stored_table(snapshot, entity)))?;
        // A later step on the same table meets what an earlier one leaves, and is checked when it runs.
        let known = Known { model: Arc::new(step.model.clone()), table: compiled.table.clone() };
        if self.0.insert(step.model.entity.clone(), known).is_none() {
            check_compatible(&step.model, &compiled, step.mode, snapshot)?;
        }
        Ok(compiled)
    }
}

fn stored_table(snapshot: &Snapshot, entity: &str) -> Option<Known> {
    let table = snapshot.table(&Area::Data.table(entity))?.schema.clone();
    Some(Known { model: Arc::new(snapshot.model(entity).ok().flatten().unwrap_or_default()), table })
}

impl<'a> Prepared<'a> {
    /// A step that is in no pipeline, and reads no file.
    pub(super) fn alone(step: &'a Step, model: &Model, mode: Fill) -> Self {
        let (name, reading, model) = (model.entity.clone(), model.clone(), model.clone());
        Self { step, name, model, reading, mode, expectations: Expectations::default() }
    }

    /// Compiles the model against the lake as it is now.
    pub(super) fn compile(&self, snapshot: &Snapshot) -> Result<Compiled> {
        let compiled = compile(&self.reading, &|entity| stored_table(snapshot, entity))?;
        check_compatible(&self.model, &compiled, self.mode, snapshot)?;
        Ok(compiled)
    }
}

/// Compiles a model whose parents are all in the lake.
pub(crate) fn compile_in_lake(model: &Model, snapshot: &Snapshot) -> Result<Compiled> {
    compile(model, &|entity| stored_table(snapshot, entity))
}

/// Compiles a model outside any pipeline. A parent's model is looked for in `folder` first, and then in the lake.
pub(crate) fn compile_against(model: &Model, folder: &Path, snapshot: &Snapshot) -> Result<Compiled> {
    fn descend(
        model: &Model,
        folder: &Path,
        snapshot: &Snapshot,
        children: &[&str],
        tables: &mut HashMap<String, Known>,
    ) -> Result<Compiled> {
        let lineage = [children, &[&model.entity]].concat();
        for (index, parent) in model.joined_entities().enumerate().filter(|(_, parent)| **parent != model.entity) {
            if lineage.contains(&parent.as_str()) {
                let path = if index < model.parents.len() { format!("parents/{index}") } else { "calendar".into() };
                return Err(model.origin.invalid(&path, Problem::new(format!("`{parent}` is its own ancestor"))));
            }
            if let Some(model) = model_in(folder, parent)?.map(Arc::new) {
                let table = descend(&model, folder, snapshot, &lineage, tables)?.table;
                tables.insert(parent.clone(), Known { model, table });
            }
        }
        compile(model, &|entity| tables.get(entity).cloned().or_else(|| stored_table(snapshot, entity)))
    }
    descend(model, folder, snapshot, &[], &mut HashMap::new())
}

/// The model in a file that is named after its entity.
fn model_in(folder: &Path, entity: &str) -> Result<Option<Model>> {
    let path = |extension| folder.join(format!("{entity}.{extension}"));
    match ["yaml", "yml", "json"].map(path).into_iter().find(|path| path.is_file()) {
        Some(path) => Model::read(&path).map(Some),
        // A sheet of that name may as well be the entity's data.
        None => Ok(["csv", "xlsx"].into_iter().find_map(|extension| Model::read(&path(extension)).ok())),
    }
}

/// Takes out of a model the parents that are neither in `folder` nor in the lake, with a warning for each.
pub(crate) fn drop_unknown_parents(model: &mut Model, folder: &Path, snapshot: &Snapshot) -> Vec<Problem> {
    let is_unknown = |parent: &mut Parent| {
        let entity = &parent.entity;
        *entity != model.entity
            && stored_table(snapshot, entity).is_none()
            && matches!(model_in(folder, entity), Ok(None))
    };
    let warn = |Parent { entity, .. }| {
        let message =
            format!("the parent `{entity}` is neither in the lake nor beside the model, so it is not checked");
        model.origin.locate("parents", Problem::new(message))
    };
    model.parents.extract_if(.., is_unknown).map(warn).collect()
}

/// The model in a file, or in the lake as `entity` or `entity@version`. The problem, if it is neither, has no place yet.
pub(crate) fn read_model(name: &str, folder: &Path, snapshot: &Snapshot) -> Result<Result<Model, Problem>> {
    let path = folder.join(name);
    if path.is_file() {
        return Model::read(&crate::input::tidy(&path)).map(Ok);
    }
    if let Some((entity, Ok(number))) = name.split_once('@').map(|(entity, number)| (entity, number.parse())) {
        let stored = snapshot.known_model(entity, Some(number));
        return stored.map_or_else(|problem| Ok(Err(problem)), |json| Model::parse(name, &to_yaml(json)).map(Ok));
    }
    Ok(snapshot.model(name)?.ok_or_else(|| {
        let siblings = path
            .parent()
            .and_then(|parent| Path::new(".").join(parent).read_dir().ok())
            .into_iter()
            .flatten()
            .flatten();
        let siblings: Vec<_> = siblings.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        let wanted = path.file_name().unwrap_or_default().to_string_lossy();
        let problem =
            Problem::new(format!("there is no model `{name}`: it is neither a file nor an entity in the lake"));
        match crate::error::nearest(&wanted, siblings.iter().map(String::as_str).chain(snapshot.entities())) {
            Some(near) if near != wanted => problem.hint(format!("did you mean `{near}`?")),
            _ => problem,
        }
    }))
}

pub(super) fn resolve<'a>(step: &'a Step, folder: &Path, snapshot: &Snapshot) -> Result<Prepared<'a>> {
    let invalid = |key, problem| step.origin.invalid(key, problem);
    let mut model = read_model(&step.load, folder, snapshot)?.map_err(|problem| invalid("load", problem))?;
    model.origin.variables = step.origin.variables.clone();
    let entity = &model.entity;
    if step.from.is_empty() && step.from.database.is_none() {
        return Err(invalid("from", Problem::new("`from` names no file")));
    }
    check_unmasked_positions(step, &model)?;
    step.stage.iter().try_for_each(|area| super::staged::check(&model, area, snapshot))?;
    let (reading, name) = match (&model.hub, &step.source) {
        (None, None) => (model.clone(), entity.clone()),
        (None, Some(_)) => {
            return Err(invalid(
                "source",
                Problem::new(format!("`{entity}` has no `hub`, so its loads have no source")),
            ));
        }
        (Some(hub), None) => {
            let problem = Problem::new(format!("`{entity}` is a hub, so a load must name its `source`"));
            return Err(invalid("", problem.hint(format!("its sources are {}", quoted_list(hub.sources.keys())))));
        }
        (Some(_), Some(_)) if step.fill.is_some_and(|fill| fill != Fill::Merge) => {
            return Err(invalid(
                "fill",
                Problem::new(format!("`{entity}` is a hub, which always merges")).hint("remove `fill`"),
            ));
        }
        // An unknown source fails its batch, as the hub's first step says.
        (Some(hub), Some(source)) => {
            (model.for_source(&hub.sources.get(source).cloned().unwrap_or_default()), format!("{entity}_{source}"))
        }
    };
    let mode = step.fill.unwrap_or(model.usual_fill());
    let reading = crate::compile::reading_with(reading, step.feed());
    crate::load::check_mode(&reading, mode)?;
    Order::of(step)?;
    let expectations = Expectations::of(step)?;
    Ok(Prepared { step, name: step.name.clone().unwrap_or(name), model, reading, mode, expectations })
}

/// The ledger keeps each delivery's cursor or header field, so neither may be a masked attribute.
fn check_unmasked_positions(step: &Step, model: &Model) -> Result<()> {
    let cursor =
        step.from.database.as_ref().and_then(|extract| Some(("from/cursor", "a cursor", extract.cursor.as_ref()?)));
    let field = match &step.order_by {
        OrderBy::HeaderField { field, .. } => Some(("order_by", "its file's place in the order", field)),
        _ => None,
    };
    for (key, role, column) in cursor.into_iter().chain(field) {
        let is_it = |header: &String| loosely(header) == loosely(column);
        if let Some(masked) = model.attributes.iter().find(|own| own.masking().is_some() && own.headers().any(is_it)) {
            let message = format!("`{}` is masked, and the ledger would show it as {role}", masked.name);
            return Err(step.origin.invalid(key, Problem::new(message)));
        }
    }
    Ok(())
}
