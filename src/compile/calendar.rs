//! The calendar stage: columns computed from a date, and those joined from the user's own calendar.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};

use super::{Entities, Known};
use crate::error::Problem;
use crate::exec::Nesting;
use crate::exec::judge::Calendar;
use crate::model::{self, CALENDAR_PREFIX, CalendarAttribute, Model};

/// The computed columns. The user's own calendar is nested like a parent, and so joins `nestings`.
pub(super) fn compile(
    model: &Model,
    entities: Entities<'_>,
    nestings: &mut Vec<Nesting>,
    problems: &mut Vec<Problem>,
) -> Option<Calendar> {
    let calendar = model.calendar.as_ref()?;
    let joined = calendar.table.as_ref().and_then(|entity| {
        let locate = |(path, problem): (String, Problem)| model.origin.locate(&format!("calendar/{path}"), problem);
        join(model, calendar, entity, entities).map_err(|mistake| problems.push(locate(mistake))).ok()
    });
    let is_joined = |name: &str| {
        joined.as_ref().is_some_and(|nesting| nesting.parent_columns.fields()[1..].iter().any(|f| f.name() == name))
    };
    let computed = computed_calendar(model, is_joined);
    nestings.extend(joined);
    computed
}

/// The columns that are computed from the date, which are those that the user's own calendar does not supply.
pub(crate) fn computed_calendar(model: &Model, is_joined: impl Fn(&str) -> bool) -> Option<Calendar> {
    let calendar = model.calendar.as_ref()?;
    Some(Calendar {
        attribute: model.attributes_in_use().position(|attribute| attribute.name == calendar.key)?,
        parts: calendar.computed(is_joined),
        fiscal_start: calendar.fiscal_start.unwrap_or_default(),
        zone: model.input.time_zone(),
    })
}

/// Fails with a path under `calendar`.
fn join(
    model: &Model,
    calendar: &model::Calendar,
    entity: &str,
    entities: Entities<'_>,
) -> Result<Nesting, (String, Problem)> {
    let Some(known) = entities(entity) else {
        let problem = Problem::new(format!("the calendar `{entity}` has not been loaded"));
        return Err(("table".into(), problem.hint("load it first, or add a step that does to the pipeline")));
    };
    let Some(key) = date_column(&known, &calendar.key) else {
        let problem = Problem::new(format!("the calendar `{entity}` has no one date to join on"));
        return Err(("table".into(), problem.hint("make an attribute of type date its `key`")));
    };
    if known.model.attribute(key.name()).is_some_and(|attribute| attribute.masking().is_some()) {
        return Err(("table".into(), Problem::new(format!("the dates of the calendar `{entity}` are masked"))));
    }
    let offered = || known.table.fields().iter().filter(|field| !field.name().starts_with('_'));
    let mut values: Vec<&FieldRef> =
        offered().filter(|field| calendar.attributes.is_empty() && *field != key).collect();
    for (at, name) in calendar.attributes.iter().enumerate() {
        match offered().find(|field| field.name() == name) {
            Some(field) => values.push(field),
            None if CalendarAttribute::named(name).is_some() => {}
            None => {
                let problem = Problem::new(format!("`{entity}` has no attribute `{name}`"));
                return Err((format!("attributes/{at}"), problem.suggest(name, offered().map(|field| field.name()))));
            }
        }
    }
    let nested = |field: &&FieldRef| Field::clone(field).with_name(format!("{CALENDAR_PREFIX}_{}", field.name()));
    Ok(Nesting {
        entity: entity.into(),
        child_keys: vec![calendar.key.clone()],
        nested: values.iter().map(nested).collect(),
        parent_columns: Arc::new(Schema::new(std::iter::once(key).chain(values).cloned().collect::<Vec<_>>())),
        orphans: calendar.orphans,
        hides_values: model.has_masks(),
        day_zone: Some(model.input.time_zone()),
    })
}

/// A calendar's key if that is a date, or else its date with the child's name, or else its only one.
fn date_column<'a>(calendar: &'a Known, child_key: &str) -> Option<&'a FieldRef> {
    let dates: Vec<_> = calendar.table.fields().iter().filter(|f| *f.data_type() == DataType::Date32).collect();
    let named = |name: &str| dates.iter().copied().find(|field| field.name() == name);
    let key = if let [key] = &*calendar.model.key { named(key) } else { None };
    key.or(named(child_key)).or(dates.first().copied().filter(|_| dates.len() == 1))
}
