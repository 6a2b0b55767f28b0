//! From a model to the stages of a plan. This is a pure function: it reads no file and no lake.

mod approval;
mod attribute;
mod bi;
mod calendar;
mod collection;
mod explain;
mod feed;
mod hub;
mod mask;
mod nest;
mod recipe;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

pub(crate) use approval::{Conditions, Demand, conditions};
pub(crate) use attribute::{date_format, imputation};
pub(crate) use bi::bi_columns;
pub(crate) use calendar::computed_calendar;
pub(crate) use explain::{StageDescription, describe};
pub(crate) use feed::reading_with;
pub(crate) use hub::{HubRules, StepRules, hub_rules};
pub(crate) use recipe::{Recipe, compile};

use crate::error::{Error, Problem, Result};
use crate::exec::judge::{BiColumn, Calendar, Conversion, Judge};
use crate::exec::{Nesting, WARNINGS, entries};
use crate::input::Wanted;
use crate::lake::lineage_fields;
use crate::mask::MaskKey;
use crate::model::{Attribute, Feed, Model};
use crate::rules::Scope;

/// Everything that a load needs to know about its entity.
#[derive(Clone, Debug)]
pub(crate) struct Compiled {
    pub wanted: Wanted,
    pub judge: Arc<Judge>,
    pub nestings: Vec<Nesting>,
    /// The BI columns that can fail on what the judge does not know: nested, calendar, masked or imputed values.
    pub late_bi: Vec<BiColumn>,
    /// The columns of `data/<entity>`.
    pub table: SchemaRef,
    /// The columns of `quarantine/<entity>`.
    pub quarantine: SchemaRef,
    /// For a keyed entity, the columns that say which row each quarantine entry is about.
    pub entry_keys: Option<SchemaRef>,
    pub feed: Feed,
    pub recipe: Arc<Recipe>,
}

/// An entity that has been loaded, or will be before the one that is being compiled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Known {
    pub model: Arc<Model>,
    /// The columns of its rows.
    #[serde(with = "crate::lake::by_names")]
    pub table: SchemaRef,
}

/// Finds an entity by its name.
pub(crate) type Entities<'a> = &'a dyn Fn(&str) -> Option<Known>;

/// The work of [`compile`], which adds the recipe.
fn stages(model: &Model, entities: Entities<'_>) -> Result<Compiled> {
    let mut problems = Vec::new();
    hub::compile(model, &mut problems);
    let model = &Model { attributes: model.attributes.iter().map(Attribute::as_sent).collect(), ..model.clone() };
    let scope = scope(model);
    let mut attributes = attribute::compile_all(model, &scope, &mut problems);
    let deletion =
        feed::compile(model, &scope, &mut attributes).map_err(|problem| problems.push(problem)).ok().flatten();
    approval::check_all(model, &mut problems);
    mask::check_stated(model, &attributes, &mut problems);
    let mut fields: Vec<Field> = attributes.iter().map(|a| Field::new(&a.name, a.data_type(), true)).collect();
    fields.retain(|field| !model.feed.unstored.contains(field.name()));
    // As its own parent, an entity offers its attributes alone: its nested columns would have no end.
    let itself = || Known { model: Arc::new(model.clone()), table: Arc::new(Schema::new(fields.clone())) };
    let parents = |name: &str| if name == model.entity { Some(itself()) } else { entities(name) };
    let mut nestings = nest::compile_all(model, &parents, &mut problems);
    let calendar = calendar::compile(model, entities, &mut nestings, &mut problems);
    // Earlier rows keep their warnings when the last rule that could give one is removed.
    let warns =
        attributes.iter().any(|attribute| !attribute.qualities.is_empty() || attribute.conversion == Conversion::Warn)
            || entities(&model.entity).is_some_and(|known| known.table.index_of(WARNINGS).is_ok());

    fields.extend(nestings.iter().flat_map(|nesting| nesting.nested.clone()));
    fields.extend(calendar.iter().flat_map(Calendar::fields));
    fields.extend(warns.then(|| Field::new(WARNINGS, DataType::Utf8View, true)));
    fields.extend(lineage_fields());
    let mut names = HashSet::new();
    for field in fields.iter().filter(|field| !names.insert(field.name().to_lowercase())) {
        let problem = Problem::new(format!("`{}` would have two columns named `{}`", model.entity, field.name()))
            .hint("rename the attribute, or choose the parent's `as` or `attributes` so that they differ");
        problems.push(
            model.origin.locate(if field.name().starts_with("calendar_") { "calendar" } else { "parents" }, problem),
        );
    }
    let table = Arc::new(Schema::new(fields));
    let shown = if problems.is_empty() { bi_columns(model, &table, &mut problems) } else { Vec::new() };
    if !problems.is_empty() {
        return Err(Error::Invalid(problems));
    }
    let (bi, late_bi) = bi::trials(model, &table, &attributes, shown);
    Ok(Compiled {
        wanted: Wanted::new(model),
        judge: Arc::new(Judge {
            bi,
            id: model.hub.as_ref().and_then(|hub| attributes.iter().position(|found| found.name == hub.id)),
            attributes,
            calendar,
            warns,
            is_hub: model.hub.is_some(),
            deletion,
            hides_values: model.has_masks(),
            mask_key: model.has_masks().then(MaskKey::from_environment).flatten(),
        }),
        nestings,
        late_bi,
        table,
        quarantine: entries::schema(model),
        entry_keys: entries::key_schema(model),
        feed: model.feed.clone(),
        recipe: Arc::default(),
    })
}

/// The columns that a model's rules may read, in the order that [`Judge`] keeps them.
fn scope(model: &Model) -> Scope {
    let mut scope = Scope::new().with_time_zone(model.input.time_zone());
    for attribute in model.attributes_in_use() {
        scope.add(None, &attribute.name, attribute.stored_type());
    }
    for attribute in model.attributes_in_use() {
        scope.add(Some("raw"), &attribute.name, DataType::Utf8View);
    }
    scope
}
