//! What a change feed adds to the row stages: `sequence_by` is required, and `delete_when` picks out the deletes.

use crate::error::Problem;
use crate::exec::judge::{Deletion, JudgedAttribute};
use crate::model::{Attribute, Feed, Mask, Model, Type};
use crate::rules::{Rule, Scope};

/// The model as a step with this feed reads. An attribute that is not in use is read too if `delete_when` needs it.
pub(crate) fn reading_with(mut model: Model, mut feed: Feed) -> Model {
    let mut all = model.clone();
    all.attributes.iter_mut().for_each(|attribute| attribute.in_use = None);
    let rule = feed.delete_when.as_ref().and_then(|sql| Rule::predicate(sql, &super::scope(&all)).ok());
    for column in rule.iter().flat_map(Rule::columns) {
        let attribute = &mut model.attributes[column % all.attributes.len()];
        if !attribute.is_in_use() {
            feed.unstored.push(attribute.name.clone());
            *attribute = Attribute { in_use: None, impute: None, bi: None, eda: None, iqm: false, ..attribute.clone() };
        }
    }
    Model { feed, ..model }
}

pub(super) fn compile(
    model: &Model,
    scope: &Scope,
    attributes: &mut [JudgedAttribute],
) -> Result<Option<Deletion>, Problem> {
    let Feed { sequence_by, delete_when, origin, unstored } = &model.feed;
    if let Some(name) = sequence_by {
        let refuse = |problem| Err(origin.locate("sequence_by", problem));
        match attributes.iter().position(|attribute| attribute.name == *name && !unstored.contains(name)) {
            None => {
                let problem = Problem::new(format!("`{}` has no attribute `{name}` to sequence by", model.entity));
                return refuse(problem.suggest(name, attributes.iter().map(|attribute| &attribute.name)));
            }
            Some(_) if model.key.contains(name) => {
                return refuse(Problem::new(format!("`{name}` is part of the key, so it cannot order a key's rows")));
            }
            Some(index) if attributes[index].kind == Type::Boolean => {
                return refuse(Problem::new(format!("`{name}` is boolean, so it cannot order a key's rows")));
            }
            Some(index) if attributes[index].mask.is_some_and(|mask| mask != Mask::None) => {
                return refuse(Problem::new(format!("`{name}` is masked, so it cannot order a key's rows")));
            }
            Some(index) => attributes[index].required = true,
        }
    }
    let Some(sql) = delete_when else { return Ok(None) };
    let rule = Rule::predicate(sql, scope).map_err(|error| {
        let Problem { message, hint, .. } = error.into();
        let advice = "a column that only `delete_when` reads is an attribute with `in_use: false`";
        let hint = hint.map_or(advice.into(), |hint| format!("{hint}; {advice}"));
        origin.locate("delete_when", Problem::new(format!("in `delete_when`: {message}")).hint(hint))
    })?;
    for column in rule.columns().iter().filter_map(|column| column.checked_sub(attributes.len())).collect::<Vec<_>>() {
        let attribute = &mut attributes[column];
        if attribute.source.is_none() {
            let problem = Problem::new(format!("`{0}` is derived, so there is no `raw.{0}`", attribute.name));
            return Err(origin.locate("delete_when", problem));
        }
        attribute.needs_raw = true;
    }
    Ok(Some(Deletion { rule, checked: model.key.iter().chain(sequence_by).cloned().collect() }))
}
