//! What changed between two versions of a model, and whether the rows already loaded still fit.

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Attribute, Model, Type, mask_phrase};

/// One difference between two versions of a model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    /// What changed, as a phrase.
    pub description: String,
    /// Whether rows loaded under the old version would lose data or break the new one.
    pub breaking: bool,
}

/// The changes from `old` to `new`.
pub fn diff(old: &Model, new: &Model) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut note = |breaking, description| changes.push(Change { description, breaking });
    for before in old.attributes_in_use() {
        let name = &before.name;
        let Some(after) = new.attribute(name) else {
            note(true, format!("the attribute `{name}` is removed"));
            continue;
        };
        if before.kind != after.kind {
            note(
                !holds_all_of(after.kind, before.kind),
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
        let is_told = |key: &String| key == "type" || key == "mask" && is_remasked;
        for key in changed_keys(before, after).into_iter().filter(|key| !is_told(key)) {
            note(false, format!("`{key}` of `{name}` changes"));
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
    let hub_id = |model: &Model| model.hub.as_ref().map(|hub| hub.id.clone());
    for key in changed_keys(old, new).into_iter().filter(|key| key != "attributes") {
        note(key == "entity" || key == "key" || key == "hub" && hub_id(old) != hub_id(new), format!("`{key}` changes"));
    }
    changes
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
