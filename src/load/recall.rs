//! Optional columns that a delivery lacks. An update leaves them alone, so the rules that read them beside other
//! columns are given their stored values.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::Field;

use super::{Records, Request};
use crate::error::{Place, Problem, Result};
use crate::exec::Nesting;
use crate::exec::judge::JudgedAttribute;
use crate::fill::with_values;
use crate::lake::{DataFile, Journal};
use crate::model::Fill;
use crate::rules::Rule;

/// An absent attribute that the row stages need.
pub(super) struct Need<'a> {
    input: &'a String,
    /// The column that is computed from it, unless it is only tested.
    computed: Option<&'a String>,
}

impl<'a> Request<'a> {
    /// The table's columns that are one of some attributes, or that those decide alone.
    pub(super) fn columns_from(&self, attributes: &[String]) -> Vec<String> {
        let (judge, mut all) = (&self.compiled.judge, attributes.to_vec());
        for derived in judge.attributes.iter().filter(|attribute| attribute.source.is_none()) {
            let inputs: Vec<_> = derived.expression.iter().flat_map(|rule| self.inputs_of(rule)).collect();
            if !inputs.is_empty() && inputs.iter().all(|input| all.contains(input)) {
                all.push(derived.name.clone());
            }
        }
        let nestings = self.compiled.nestings.iter().filter(|own| own.child_keys.iter().all(|key| all.contains(key)));
        let calendar = judge.calendar.iter().filter(|own| all.contains(&judge.attributes[own.attribute].name));
        let added = nestings.flat_map(|nesting| nesting.nested.clone()).chain(calendar.flat_map(|own| own.fields()));
        all.extend(added.map(|field| field.name().clone()).collect::<Vec<_>>());
        all.retain(|name| self.compiled.table.index_of(name).is_ok());
        all
    }

    fn inputs_of(&self, rule: &Rule) -> Vec<&'a String> {
        let all = &self.compiled.judge.attributes;
        rule.columns().iter().map(|column| &all[column % all.len()].name).collect()
    }

    /// What the row stages need of some `absent` columns.
    pub(super) fn wanted_of(&self, absent: &[String]) -> Vec<Need<'a>> {
        let (compiled, mut needs) = (self.compiled, Vec::new());
        if !matches!(self.mode, Fill::Merge | Fill::Update) {
            return needs;
        }
        let mut need = |inputs: Vec<&'a String>, computed| {
            let lacking = inputs.into_iter().filter(|input| absent.contains(input));
            let attributes = lacking.filter(|input| self.model.attribute(input).is_some());
            needs.extend(attributes.map(|input| Need { input, computed }));
        };
        let is_mixed = |inputs: &Vec<&String>| inputs.iter().any(|input| !absent.contains(input));
        for JudgedAttribute { name, expression, filters, validations, qualities, .. } in &compiled.judge.attributes {
            expression
                .iter()
                .filter(|_| !absent.contains(name))
                .for_each(|rule| need(self.inputs_of(rule), Some(name)));
            // A null passes the other rules, but a filter would drop it.
            filters.iter().for_each(|filter| need(self.inputs_of(&filter.rule), None));
            let tested = validations.iter().chain(qualities).map(|condition| self.inputs_of(&condition.rule));
            tested.filter(is_mixed).for_each(|inputs| need(inputs, None));
        }
        for Nesting { child_keys, nested, .. } in &compiled.nestings {
            let keys = Some(child_keys.iter().collect()).filter(is_mixed);
            keys.into_iter().for_each(|keys| need(keys, nested.first().map(Field::name)));
        }
        let shown = compiled.judge.bi.iter().map(|trial| &trial.column).chain(&compiled.late_bi);
        let shown = shown.map(|bi| bi.value.columns().iter().map(|at| compiled.table.field(*at).name()).collect());
        shown.filter(is_mixed).for_each(|inputs| need(inputs, None));
        needs
    }

    /// For each delivery of some records, the attributes that are needed and that the `stored` rows have values of.
    pub(super) fn recalled(
        &self,
        records: Records<'_>,
        journal: &Journal,
        stored: &[DataFile],
    ) -> Result<BTreeMap<u64, Vec<String>>> {
        let needed = journal.absent.values().flat_map(|absent| self.wanted_of(absent)).map(|need| need.input.clone());
        let needed = Vec::from_iter(needed.collect::<BTreeSet<_>>());
        let mut recalled = BTreeMap::<_, Vec<_>>::new();
        let known = if needed.is_empty() { needed } else { with_values(self.staging.store(), stored, &needed)? };
        for (id, absent) in &journal.absent {
            let file = match records {
                Records::Entries(..) => None,
                Records::Deliveries(all) => match all.iter().find(|delivery| delivery.id == *id) {
                    None => continue,
                    found => found,
                },
            };
            for Need { input, computed } in self.wanted_of(absent) {
                let is_masked = self.model.attribute(input).is_some_and(|attribute| attribute.masking().is_some());
                let obstacle = match computed {
                    _ if !known.contains(input) => continue,
                    Some(name) if is_masked => {
                        format!("`{name}` is computed from `{input}`, which the table has only masked")
                    }
                    Some(name) if self.model.key.contains(name) => {
                        format!("the key `{name}` is computed from `{input}`")
                    }
                    _ if is_masked => continue,
                    _ => {
                        recalled.entry(*id).or_default().push(input.clone());
                        continue;
                    }
                };
                let problem = Problem::new(format!("{obstacle}, and this file lacks it"));
                let problem = file.iter().fold(problem, |problem, file| problem.at(Place::file(file.name())));
                return Err(problem.hint(format!("send the column for `{input}`")).refused());
            }
        }
        Ok(recalled)
    }
}
