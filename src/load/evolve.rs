//! Whether an entity's tables can follow a change to its model.

use super::Request;
use crate::compile::Compiled;
use crate::error::{Problem, Result};
use crate::lake::{Area, Changes, Snapshot};
use crate::model::{Fill, Model, diff};
use crate::timeline::Tables;

/// Refuses a model that the rows already in the lake do not fit, unless the load replaces them.
pub(crate) fn check_compatible(model: &Model, compiled: &Compiled, mode: Fill, snapshot: &Snapshot) -> Result<()> {
    let entity = &model.entity;
    let refuse = |message: String, hint: &str| Err(model.origin.invalid("entity", Problem::new(message).hint(hint)));
    if let Some(twin) = snapshot.entities().find(|other| other != entity && other.eq_ignore_ascii_case(entity)) {
        return refuse(
            format!("the lake has `{twin}`, which differs from `{entity}` only in case"),
            "use one spelling",
        );
    }
    let Some(old) = snapshot.model(entity)? else { return Ok(()) };
    let is_hub = model.hub.is_some() || old.hub.is_some();
    if !snapshot.has_rows_of(entity) && model.hub.is_some() == old.hub.is_some() || mode == Fill::Replace && !is_hub {
        return Ok(());
    }
    let mut breaks: Vec<String> =
        diff(&old, model).into_iter().filter(|change| change.breaking).map(|change| change.description).collect();
    let stored = snapshot.table(&Area::Data.table(entity)).into_iter().flat_map(|table| table.schema.fields());
    for field in stored.filter(|field| old.attribute(field.name()).is_none()) {
        let still_fits = compiled.table.field_with_name(field.name()).is_ok_and(|new| {
            new.data_type() == field.data_type() || new.data_type().is_numeric() && field.data_type().is_numeric()
        });
        breaks.extend((!still_fits).then(|| format!("the column `{}` is removed or changes type", field.name())));
    }
    if breaks.is_empty() {
        return Ok(());
    }
    let hint = match (model.hub.is_some(), old.hub.is_some()) {
        (false, false) => "load all its files again with `fill: replace`, or undo the change".into(),
        (true, true) => format!("empty the hub with `batch rollback --entity {entity}`, and `--reload` its sources"),
        _ => "load it under a new entity name".into(),
    };
    refuse(format!("the model of `{entity}` no longer fits its rows in the lake: {}", breaks.join("; ")), &hint)
}

impl Request<'_> {
    /// Gives a hub's quarantine entries the model's columns. A hub sees to its other tables itself.
    pub(crate) fn prepare_tables(&self) -> Result<Changes> {
        let mut tables = Tables::of(self.snapshot(), &self.model.entity);
        tables.conform_entries(self.staging, &self.compiled.quarantine)?;
        Ok(tables.take_changes())
    }
}
