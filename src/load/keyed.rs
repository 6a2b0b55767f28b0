//! How a load's rows are told apart, and what its fill mode asks of their key.

use std::sync::Arc;

use arrow::datatypes::Schema;

use super::Request;
use crate::error::{Problem, Result};
use crate::lake::Journal;
use crate::model::{Feed, Fill, Model, Parent, Type};

/// Refuses a step whose fill mode, `sequence_by` or `delete_when` makes no sense for its model.
pub(crate) fn check_mode(model: &Model, mode: Fill) -> Result<()> {
    let (entity, Feed { sequence_by, delete_when, origin, .. }) = (&model.entity, &model.feed);
    let refuse = |key, message: String, hint: &str| Err(origin.invalid(key, Problem::new(message).hint(hint)));
    for (key, _) in [("sequence_by", sequence_by), ("delete_when", delete_when)].iter().filter(|(_, set)| set.is_some())
    {
        if model.hub.is_some() {
            let hint = "a hub takes its entities in order, and deletes those whose `_op` is `DELETE`";
            return refuse(key, format!("`{entity}` is a hub, so its loads have no `{key}`"), hint);
        }
        if model.key.is_empty() {
            return refuse(key, format!("`{key}` needs a key, and `{entity}` has none"), "give the model a `key`");
        }
        if mode == Fill::Append {
            return refuse(key, format!("`append` gives each row a new key, so `{key}` has no use"), "use `merge`");
        }
    }
    if mode == Fill::Append && !model.key.is_empty() && generated_key(model).is_none() {
        let message = format!("`append` generates keys, and the key of `{entity}` has no attribute to number");
        return refuse("fill", message, "that takes an integer or text that is neither masked nor a parent's key");
    }
    Ok(())
}

/// The key attribute that `append` numbers afresh: the last integer, or else the last text, that nothing else leans on.
fn generated_key(model: &Model) -> Option<&String> {
    let joins = |parent: &Parent, name: &String| {
        parent.keys.iter().any(|(ours, theirs)| ours == name || theirs == name && parent.entity == model.entity)
    };
    let is_free = |name: &&String| model.parents.iter().all(|parent| !joins(parent, name));
    let last = |is_wanted: fn(Type) -> bool| {
        let attributes = model.key.iter().filter(is_free).filter_map(|name| model.attribute(name));
        attributes
            .filter(|attribute| is_wanted(attribute.kind) && attribute.masking().is_none())
            .map(|attribute| &attribute.name)
            .next_back()
    };
    last(|kind| matches!(kind, Type::Integer | Type::Decimal(_, 0))).or_else(|| last(Type::is_text))
}

impl Request<'_> {
    /// The batch's journal, as yet with no files.
    pub(super) fn journal(&self) -> Journal {
        let Self { model, compiled, mode, .. } = *self;
        let names = |is_wanted: fn(Type) -> bool| -> Vec<String> {
            model.attributes_in_use().filter(|a| is_wanted(a.kind)).map(|attribute| attribute.name.clone()).collect()
        };
        let identifiers = [model.key.to_vec(), names(|kind| kind != Type::LongText), names(|_| true)];
        let is_key = !model.key.is_empty();
        let lacking = self.deliveries.iter().filter(|delivery| is_key && !delivery.absent.is_empty());
        Journal {
            mode,
            feed: compiled.feed.clone(),
            table: compiled.table.clone(),
            quarantine: compiled.quarantine.clone(),
            entry_key_columns: compiled.entry_keys.clone().unwrap_or_else(|| Arc::new(Schema::empty())),
            identifier: identifiers.into_iter().find(|names| !names.is_empty()).unwrap_or_default(),
            is_key,
            generated: generated_key(model).filter(|_| mode == Fill::Append).cloned(),
            deliveries: self.deliveries.iter().map(|delivery| delivery.id).collect(),
            is_distinct: mode == Fill::Append || !is_key && matches!(mode, Fill::Replace | Fill::None),
            absent: lacking.map(|delivery| (delivery.id, self.columns_from(&delivery.absent))).collect(),
            replaces: self.replaced.clone(),
            precedes: self.precedes.clone(),
            ..Journal::empty()
        }
    }
}
