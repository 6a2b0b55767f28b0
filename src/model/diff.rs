//! What changed between two versions of a model, and whether the rows already loaded still fit.

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Attribute, CalendarAttribute, List, Model, Parent, Type, mask_phrase};

/// One difference between two versions of a model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Change {
    /// What changed, as a phrase.
    pub description: String,
    /// Whether rows loaded under the old version would lose data or break the new one.
    pub breaking: bool,
}

/// The changes from `old` to `new`.
pub(crate) fn diff(old: &Model, new: &Model) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut note = |breaking, description| changes.push(Change { description, breaking });
    for before in old.attributes_in_use() {
        let name = &before.name;
        let Some(after) = new.attribute(name) else {
            note(true, format!("the attribute `{name}` is removed"));
            continue;
        };
        if before.kind != after.kind {
            // A number's mask depends on its type, and a double cannot tell all integer keys apart.
            let loses_identity = !before.kind.is_text() && before.masking().is_some()
                || after.kind == Type::Numeric && old.key.contains(name);
            note(
                loses_identity || !holds_all_of(after.kind, before.kind),
                format!("`{name}` changes from {} to {}", before.kind, after.kind),
            );
        }
        let is_remasked = before.masking() != after.masking();
        if is_remasked {
            note(
                true,
                format!("`{name}` changes from {} to {}", mask_phrase(before.masking()), mask_phrase(after.masking())),
            );
        }
        if before.is_collection() && after.is_collection() {
            let items = |of: &Attribute| Model { attributes: of.attributes.clone(), ..Model::default() };
            for change in diff(&items(before), &items(after)) {
                note(change.breaking, format!("in the items of `{name}`, {}", change.description));
            }
        }
        let is_told = |key: &String| key == "type" || key == "attributes" || key == "mask" && is_remasked;
        for key in changed_keys(before, after).into_iter().filter(|key| !is_told(key)) {
            let shown = |attribute: &Attribute| {
                serde_json::json!(attribute).get(&key).map_or("nothing".into(), super::yaml::flow)
            };
            // The same record would no longer find its row.
            let makes_the_key = (key == "transform" || key == "derive") && old.key.contains(name);
            let identifies = key == "entity" || key == "key" || makes_the_key;
            note(identifies, format!("`{key}` of `{name}` changes from {} to {}", shown(before), shown(after)));
        }
    }
    for Attribute { name, required, .. } in new.attributes_in_use().filter(|after| old.attribute(&after.name).is_none())
    {
        note(*required, format!("the {}attribute `{name}` is added", if *required { "required " } else { "" }));
    }
    let keeps_its_masks =
        old.attributes_in_use().all(|a| new.attribute(&a.name).is_none_or(|b| a.masking() == b.masking()));
    if keeps_its_masks && old.has_masks() != new.has_masks() {
        let change = if new.has_masks() { "gains its first" } else { "loses its last" };
        note(true, format!("the entity {change} mask, which changes how quarantined rows are kept"));
    }
    let unused = |model: &Model| -> Vec<_> { model.attributes.iter().filter(|a| !a.is_in_use()).cloned().collect() };
    let shared = |ours: &Model, theirs: &Model| -> Vec<_> {
        ours.attributes_in_use().filter(|a| theirs.attribute(&a.name).is_some()).map(|a| a.name.clone()).collect()
    };
    if shared(old, new) != shared(new, old) {
        note(false, "the attributes change their order".into());
    }
    if unused(old) != unused(new) {
        note(false, "the attributes that are not in use change".into());
    }
    let calendar_key = old.calendar.as_ref().and_then(|calendar| old.attribute(&calendar.key));
    if calendar_key.is_some_and(|key| key.kind == Type::Timestamp) && old.input.time_zone() != new.input.time_zone() {
        note(true, "the time zone changes, and with it the days that the calendar's columns stand for".into());
    }
    let hub_id = |model: &Model| model.hub.as_ref().map(|hub| hub.id.clone());
    for key in changed_keys(old, new).into_iter().filter(|key| key != "attributes") {
        let loses_columns = match key.as_str() {
            "parents" => !old.parents.iter().all(|before| new.parents.iter().any(|after| nests_all_of(after, before))),
            "calendar" => !calendar_columns(old).iter().all(|column| calendar_columns(new).contains(column)),
            _ => false,
        };
        let identifies = key == "entity" || key == "key" || key == "hub" && hub_id(old) != hub_id(new);
        let effect = if loses_columns { ", which can remove columns" } else { "" };
        note(identifies || loses_columns, format!("`{key}` changes{effect}"));
    }
    changes
}

fn nests_all_of(after: &Parent, before: &Parent) -> bool {
    let is_kept =
        |kept: &List| before.attributes.as_ref().is_some_and(|all| all.iter().all(|name| kept.contains(name)));
    after.prefix() == before.prefix() && after.attributes.as_ref().is_none_or(is_kept)
}

/// The calendar's computed columns, and what it takes from the user's own calendar.
fn calendar_columns(model: &Model) -> Vec<String> {
    let Some(calendar) = &model.calendar else { return Vec::new() };
    let computed = calendar.computed(|_| false).into_iter().map(CalendarAttribute::column);
    let joined = calendar.attributes.iter().filter(|name| CalendarAttribute::named(name).is_none()).cloned();
    computed.chain(joined).chain(calendar.table.clone().filter(|_| calendar.attributes.is_empty())).collect()
}

fn holds_all_of(wide: Type, narrow: Type) -> bool {
    match (wide, narrow) {
        (Type::Decimal(precision, scale), Type::Decimal(p, s)) => scale >= s && precision - scale >= p - s,
        (Type::Decimal(precision, scale), Type::Integer) => precision - scale >= 19,
        (Type::Numeric, Type::Integer) => true,
        _ => wide.is_text() && narrow.is_text(),
    }
}

fn changed_keys<T: Serialize>(before: &T, after: &T) -> Vec<String> {
    let [before, after] = [before, after].map(|value| match serde_json::to_value(value) {
        Ok(Value::Object(keys)) => keys,
        _ => Map::new(),
    });
    let keys = before.keys().chain(after.keys().filter(|key| !before.contains_key(*key)));
    keys.filter(|key| before.get(*key) != after.get(*key)).cloned().collect()
}
