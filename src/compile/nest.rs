//! The nest stage: which of each parent's columns go into a row, and under what names.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};

use super::{Entities, Known};
use crate::error::Problem;
use crate::exec::Nesting;
use crate::model::{Mask, Model, Parent, Type, mask_phrase};

pub(super) fn compile_all(model: &Model, entities: Entities<'_>, problems: &mut Vec<Problem>) -> Vec<Nesting> {
    let compile = |(index, parent): (usize, &Parent)| {
        let locate =
            |(path, problem): (String, Problem)| model.origin.locate(&format!("parents/{index}/{path}"), problem);
        nesting(model, parent, entities).map_err(|mistake| problems.push(locate(mistake))).ok()
    };
    model.parents.iter().enumerate().filter_map(compile).collect()
}

/// Fails with a path under the parent's entry.
fn nesting(model: &Model, parent: &Parent, entities: Entities<'_>) -> Result<Nesting, (String, Problem)> {
    let entity = &parent.entity;
    let Some(Known { table, .. }) = entities(entity) else {
        let problem = Problem::new(format!("the parent `{entity}` has not been loaded"));
        return Err(("entity".into(), problem.hint("load it first, or add a step that does to the pipeline")));
    };
    let offered = || table.fields().iter().filter(|field| !field.name().starts_with('_'));
    let column = |path: String, name: &str| {
        let unknown =
            || Problem::new(format!("`{entity}` has no attribute `{name}`")).suggest(name, offered().map(|f| f.name()));
        offered().find(|field| field.name() == name).cloned().ok_or_else(|| (path, unknown()))
    };
    let key = |(child, name): (&String, &String)| {
        let (path, kind) =
            (format!("keys/{child}"), model.attribute(child).map_or(Type::Character, |child| child.kind));
        let field = column(path.clone(), name)?;
        let masks = [model.attribute(child).and_then(|child| child.masking()), mask_of(entity, name, entities)];
        if masks[0] != masks[1] {
            let [ours, theirs] = masks.map(mask_phrase);
            let problem = Problem::new(format!("`{child}` has {ours}, and `{name}` in `{entity}` has {theirs}"));
            return Err((path, problem.hint("a join compares masked with masked, so give both the same `mask`")));
        }
        match (field.data_type(), kind.data_type()) {
            (DataType::Decimal128(_, theirs), DataType::Decimal128(_, ours)) if *theirs == ours => Ok(field),
            (DataType::Int32, DataType::Int64) => Ok(Arc::new(Field::new(name, DataType::Int64, true))),
            (theirs, ours) if *theirs == ours => Ok(field),
            _ => Err((
                path,
                Problem::new(format!("`{child}` is {kind}, and `{name}` in `{entity}` is not"))
                    .hint("give both the same type"),
            )),
        }
    };
    let keys: Vec<FieldRef> = parent.keys.iter().map(key).collect::<Result<_, _>>()?;
    let values: Vec<FieldRef> = match &parent.attributes {
        Some(names) => names
            .iter()
            .enumerate()
            .map(|(at, name)| column(format!("attributes/{at}"), name))
            .collect::<Result<_, _>>()?,
        None => offered().filter(|field| parent.keys.values().all(|key| key != field.name())).cloned().collect(),
    };
    let nested =
        values.iter().map(|field| Field::clone(field).with_name(format!("{}_{}", parent.prefix(), field.name())));
    Ok(Nesting {
        entity: entity.clone(),
        child_keys: parent.keys.keys().cloned().collect(),
        nested: nested.collect(),
        parent_columns: Arc::new(Schema::new([keys, values].concat())),
        orphans: parent.orphans,
        day_zone: None,
        hides_values: model.has_masks(),
    })
}

/// The mask of a column of an entity, which may itself have been nested from further up.
fn mask_of(entity: &str, column: &str, entities: Entities<'_>) -> Option<Mask> {
    let model = entities(entity)?.model;
    if let Some(attribute) = model.attribute(column) {
        return attribute.masking();
    }
    model.nested_from(column).find_map(|(parent, inherited)| mask_of(parent, inherited, entities))
}
