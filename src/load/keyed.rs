//! What a load does because its rows have an identifier.

use std::sync::Arc;

use arrow::datatypes::Schema;

use super::Request;
use crate::error::{Place, Problem, Result};
use crate::exec::Written;
use crate::exec::judge::JudgedAttribute;
use crate::fill::Target;
use crate::lake::{Area, FileReader, Journal};
use crate::model::{Feed, Fill, Model, Type};

/// While repeats are taken out, the note on a file that says which kind of rows it holds.
const KIND: &str = "kind";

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
    let is_free = |name: &&String| model.parents.iter().all(|parent| !parent.keys.contains_key(*name));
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
            ..Journal::empty()
        }
    }

    /// The table's columns that are one of some attributes, or that one of them decides alone.
    fn columns_from(&self, attributes: &[String]) -> Vec<String> {
        let attributes = self.with_derived(attributes);
        let names = self.compiled.table.fields().iter().map(|field| field.name());
        names.filter(|name| self.source_of(name).is_some_and(|source| attributes.contains(source))).cloned().collect()
    }

    /// Some attributes, and those that are derived from nothing else.
    fn with_derived(&self, attributes: &[String]) -> Vec<String> {
        let mut all = attributes.to_vec();
        for derived in self.compiled.judge.attributes.iter().filter(|attribute| attribute.source.is_none()) {
            if self.inputs_of(derived).next().is_some() && self.inputs_of(derived).all(|input| all.contains(input)) {
                all.push(derived.name.clone());
            }
        }
        all
    }

    fn inputs_of<'a>(&'a self, attribute: &'a JudgedAttribute) -> impl Iterator<Item = &'a String> {
        let all = &self.compiled.judge.attributes;
        attribute.expression.iter().flat_map(|rule| rule.columns()).map(|column| &all[column % all.len()].name)
    }

    /// An update keeps the stored value of a column that its delivery lacks. A value computed from that column and
    /// from others that the delivery has would be computed from a null, and so disagree with its row.
    pub(super) fn check_absent_inputs(&self) -> Result<()> {
        let updates = !self.model.key.is_empty() && matches!(self.mode, Fill::Merge | Fill::Update);
        let stored = self.snapshot.files(&Area::Data.table(&self.model.entity));
        let holds_values = |name: &str| {
            let holds = |file| {
                let reader = FileReader::open(self.staging.store(), file)?;
                let chunks = reader.metadata().row_groups().iter().flat_map(|group| group.columns());
                let mut chunks = chunks.filter(|chunk| chunk.column_descr().name() == name);
                Ok(chunks.any(|chunk| {
                    chunk.statistics().and_then(|s| s.null_count_opt()) != Some(chunk.num_values() as u64)
                }))
            };
            stored.iter().map(holds).find(|holds: &Result<bool>| !matches!(holds, Ok(false))).unwrap_or(Ok(false))
        };
        for delivery in self.deliveries.iter().filter(|delivery| updates && !delivery.absent.is_empty()) {
            let absent = self.with_derived(&delivery.absent);
            for computed in self.compiled.judge.attributes.iter().filter(|attribute| !absent.contains(&attribute.name))
            {
                for input in self.inputs_of(computed).filter(|input| absent.contains(input)) {
                    if holds_values(input)? {
                        let message = format!(
                            "`{}` is computed from `{input}`, which the table has and this file lacks",
                            computed.name
                        );
                        let hint = format!("send the column for `{input}`, or compute `{}` in a query", computed.name);
                        return Err(Problem::new(message).at(Place::file(delivery.name())).hint(hint).refused());
                    }
                }
            }
        }
        Ok(())
    }

    /// Quarantines the written rows whose key comes again in their delivery. Returns whether all keys then differ.
    pub(super) fn quarantine_repeats(&self, target: &Target<'_>, written: &mut Written) -> Result<bool> {
        let (mut kinds, mut files) = ([&mut written.accepted, &mut written.pending, &mut written.deletes], Vec::new());
        for (kind, own) in (0..).zip(&mut kinds) {
            own.iter_mut().for_each(|file| file.notes.insert(KIND.into(), kind));
            files.append(own);
        }
        let outcome = target.drop_repeats(&files)?;
        for mut file in outcome.files.applied_to(files) {
            kinds[file.notes.remove(KIND).unwrap_or_default() as usize].push(file);
        }
        if !outcome.repeats.is_empty() {
            written.tally.counts.rows.accepted -= outcome.repeats.len() as u64;
            self.write_repeats(&outcome.repeats, written)?;
        }
        Ok(outcome.is_distinct)
    }

    /// The attribute that a column is, or that alone decides it.
    fn source_of<'a>(&'a self, column: &'a String) -> Option<&'a String> {
        let nesting =
            self.compiled.nestings.iter().find(|nesting| nesting.nested.iter().any(|field| field.name() == column));
        let is_computed = self.compiled.judge.calendar.iter().flat_map(|c| c.fields()).any(|f| f.name() == column);
        let calendar = self.model.calendar.as_ref().filter(|_| is_computed);
        match (nesting, calendar) {
            (Some(nesting), _) => nesting.child_keys.first(),
            (_, Some(calendar)) => Some(&calendar.key),
            _ => Some(column),
        }
    }
}
