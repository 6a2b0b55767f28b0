//! The conditions under which a hub's entities wait for approval.

use crate::error::Problem;
use crate::model::{Approval, Model, When};
use crate::rules::{Rule, Scope};

/// One source's conditions. A kind of change that needs no approval has none.
#[derive(Default)]
pub(crate) struct Conditions {
    pub create: Option<Demand>,
    pub update: Option<Demand>,
    pub delete: Option<Demand>,
}

/// When one kind of change needs approval.
#[derive(Clone)]
pub(crate) enum Demand {
    Always,
    /// Its columns are the attributes in use three times over: bare, as `incoming`, and as `golden`.
    If(Rule),
}

/// Compiles the `approval` of the source `name`.
pub(crate) fn conditions(model: &Model, name: &str, approval: &Approval) -> Result<Conditions, Problem> {
    let mut scope = Scope::new().with_time_zone(model.input.time_zone());
    for qualifier in [None, Some("incoming"), Some("golden")] {
        model.attributes_in_use().for_each(|a| _ = scope.add(qualifier, &a.name, a.stored_type()));
    }
    let first_golden = 2 * model.attributes_in_use().count();
    let id = model.attributes_in_use().position(|a| model.hub.as_ref().is_some_and(|hub| hub.id == a.name));
    let demand = |key: &str, when: Option<&When>| {
        let sql = match when {
            None | Some(When::Never) => return Ok(None),
            Some(When::Always) => return Ok(Some(Demand::Always)),
            Some(When::If(sql)) => sql,
        };
        let rule = Rule::predicate(sql, &scope).map_err(Problem::from).and_then(|rule| {
            let mut golden = rule.columns().iter().filter_map(|column| column.checked_sub(first_golden));
            match golden.find(|attribute| key == "create" || Some(*attribute) == id) {
                None => Ok(Some(Demand::If(rule))),
                Some(_) if key == "create" => Err(Problem::new("a new record has no `golden` values yet")),
                Some(_) => Err(Problem::new("a golden record has no id of a source")),
            }
        });
        rule.map_err(|problem| {
            let message = format!("in `approval.{key}` of `{name}`: {}", problem.message);
            model.origin.locate(&format!("hub/sources/{name}/approval/{key}"), Problem { message, ..problem })
        })
    };
    let implied = (!approval.fields.is_empty()).then_some(&When::Always);
    Ok(Conditions {
        create: demand("create", approval.create.as_ref())?,
        update: demand("update", approval.update.as_ref().or(implied))?,
        delete: demand("delete", approval.delete.as_ref())?,
    })
}

pub(super) fn check_all(model: &Model, problems: &mut Vec<Problem>) {
    let sources = model.hub.iter().flat_map(|hub| &hub.sources);
    problems.extend(sources.filter_map(|(name, source)| conditions(model, name, &source.approval).err()));
}
