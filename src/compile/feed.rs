//! What a change feed adds to the row stages: `sequence_by` is required, and `delete_when` picks out the deletes.

use crate::error::Problem;
use crate::exec::judge::{Deletion, JudgedAttribute};
use crate::model::{Feed, Mask, Model, Type};
use crate::rules::{Rule, Scope};

pub(super) fn compile(
    model: &Model,
    scope: &Scope,
    attributes: &mut [JudgedAttribute],
) -> Result<Option<Deletion>, Problem> {
    let Feed { sequence_by, delete_when, origin } = &model.feed;
    if let Some(name) = sequence_by {
        let refuse = |problem| Err(origin.locate("sequence_by", problem));
        match attributes.iter().position(|attribute| attribute.name == *name) {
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
        let hint = hint.unwrap_or_else(|| "every column that it reads must be an attribute of the model".into());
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
