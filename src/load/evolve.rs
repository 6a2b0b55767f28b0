//! Making an entity's tables ready for a batch: in the model's current shape, and without the rows that it replaces.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, SchemaRef};
use rayon::prelude::*;

use super::Request;
use crate::compile::Compiled;
use crate::error::{Problem, Result};
use crate::fill::columns;
use crate::lake::{Area, Changes, DELIVERY_ID, DataFile, FileReader, Snapshot};
use crate::model::{Fill, Model, diff};
use crate::quarantine::resolved_schema;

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
    if mode == Fill::Replace && !is_hub {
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
    let hint = if is_hub {
        "load it under a new entity name"
    } else {
        "load all its files again with `fill: replace`, or undo the change"
    };
    refuse(format!("the model of `{entity}` no longer fits its rows in the lake: {}", breaks.join("; ")), hint)
}

impl Request<'_> {
    pub(crate) fn prepare_tables(&self) -> Result<Changes> {
        let (entity, compiled, mut changes) = (&self.model.entity, self.compiled, Changes::default());
        // Under `replace` the data files go whole.
        let data =
            (self.mode != Fill::Replace && self.model.hub.is_none()).then_some((Area::Data, compiled.table.clone()));
        let entries =
            [(Area::Quarantine, compiled.quarantine.clone()), (Area::Resolved, resolved_schema(&compiled.quarantine))];
        for (area, schema) in data.into_iter().chain(entries) {
            let Some(table) = self.snapshot.table(&area.table(entity)) else { continue };
            let replaced = if area == Area::Resolved { &[] } else { self.replaced };
            if table.schema != schema || !replaced.is_empty() {
                let conform = |file| self.conform(file, &schema, table.schema != schema, replaced);
                let copies = table.files.par_iter().map(conform).collect::<Result<Vec<_>>>()?;
                let change = changes.table(area.table(entity), &schema);
                for (file, copy) in table.files.iter().zip(copies) {
                    copy.map(|copy| change.remove([file]).add(copy));
                }
            }
        }
        Ok(changes)
    }

    /// The file in `schema` and without the rows of some deliveries, unless it is so already.
    fn conform(
        &self,
        file: &DataFile,
        schema: &SchemaRef,
        reshape: bool,
        replaced: &[u64],
    ) -> Result<Option<Vec<DataFile>>> {
        let kept = |batch: &RecordBatch| -> Vec<u32> {
            let deliveries = batch[DELIVERY_ID].as_primitive::<Int64Type>().values().iter();
            (0..).zip(deliveries).filter(|(_, id)| !replaced.contains(&(**id as u64))).map(|(row, _)| row).collect()
        };
        let deliveries = FileReader::open(self.staging.store(), file)?.read(&columns(schema, [DELIVERY_ID])?)?;
        match deliveries.map(|batch| Ok(kept(&batch?).len() as u64)).sum::<Result<u64>>()? {
            0 => Ok(Some(Vec::new())),
            rows if rows == file.rows && !reshape => Ok(None),
            _ => self.staging.rewrite(file, schema, |batch| Ok(Some(kept(batch)))).map(Some),
        }
    }
}
