//! A hub's data quality steps.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check::Checker;
use super::{Hub, List, is_default};
use crate::error::Problem;

/// A check or an enrichment of each entity before it is matched. It has one of `rule`, `lookup`, `http` and `command`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct QualityStep {
    /// What reasons and `--skip-step` call it.
    pub name: String,
    /// A condition that must be true for the step to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: Option<String>,
    /// Attributes of which one must be new, or differ from the golden value, for the step to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_change: List,
    /// A condition that quarantines the entity when false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rule: Option<String>,
    /// Values to take from another table of the lake.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lookup: Option<Lookup>,
    /// A service that is sent some attributes, and answers with others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub http: Option<Http>,
    /// A program and its arguments. It reads whole entities as JSON Lines, and writes a line for each.
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: List,
    /// The seconds that a service or a command may take over one answer. The default is 30.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<f64>,
    /// How often a service or a command that fails is tried again. The default is 3.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: Option<u8>,
}

/// Values to take from another table of the lake.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lookup {
    /// The entity whose rows, or golden records, are searched.
    pub entity: String,
    /// Each attribute, with the column that it must equal.
    pub keys: IndexMap<String, String>,
    /// Each attribute to set, with the column that gives its value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub set: IndexMap<String, String>,
    /// Whether an entity whose keys are not in the table goes on as it is, and not to quarantine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_missing: bool,
}

/// A service that takes a JSON array of objects by POST, and answers with one of the same length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Http {
    /// Where it is. `${name}` is replaced when the step runs, so the lake never holds the value.
    pub url: String,
    /// The attributes that it is sent.
    pub inputs: List,
    /// The attributes that it may set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: List,
    /// Further headers, in whose values `${name}` is replaced too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: IndexMap<String, String>,
    /// The most objects in a request. The default is 100.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch_size: Option<u32>,
    /// The most requests under way at once. The default is 8.
    #[serde(default, skip_serializing_if = "is_default")]
    pub concurrency: Option<u8>,
}

impl QualityStep {
    /// The attributes that a lookup or a service reads, and those that it sets.
    pub(crate) fn inputs_and_outputs(&self) -> (Vec<&String>, Vec<&String>) {
        match (&self.lookup, &self.http) {
            (Some(lookup), _) => (lookup.keys.keys().collect(), lookup.set.keys().collect()),
            (_, Some(http)) => (http.inputs.iter().collect(), http.outputs.iter().collect()),
            _ => Default::default(),
        }
    }
}

impl Checker<'_> {
    pub(super) fn quality_steps(&mut self, hub: &Hub) {
        for (index, step) in hub.steps.iter().enumerate() {
            let (path, name) = (format!("hub/steps/{index}"), &step.name);
            let is_twin = hub.steps[..index].iter().any(|other| other.name == *name);
            self.forbid(is_twin, &path, format!("two steps are named `{name}`"));
            let forms = [step.rule.is_some(), step.lookup.is_some(), step.http.is_some(), !step.command.is_empty()];
            let message = "write exactly one of `rule`, `lookup`, `http` and `command` here";
            self.forbid(forms.into_iter().filter(|given| *given).count() != 1, &path, message);
            for name in step.on_change.iter() {
                self.mastered(hub, &format!("{path}/on_change"), name);
            }
            self.step_limits(&path, step);
            if let Some(lookup) = &step.lookup {
                self.identifier(&format!("{path}/lookup/entity"), "an entity", &lookup.entity);
                let message = "a hub cannot look itself up, because its records change as the batch goes on";
                self.forbid(lookup.entity == self.model.entity, &format!("{path}/lookup/entity"), message);
                self.step_attributes(hub, &format!("{path}/lookup"), step);
            } else if step.http.is_some() {
                self.step_attributes(hub, &format!("{path}/http"), step);
            }
        }
    }

    fn step_limits(&mut self, path: &str, step: &QualityStep) {
        let is_outside = step.http.is_some() || !step.command.is_empty();
        for (key, given) in [("timeout", step.timeout.is_some()), ("retries", step.retries.is_some())] {
            let message = format!("`{key}` applies only to `http` and `command`");
            self.forbid(given && !is_outside, &format!("{path}/{key}"), message);
        }
        let out_of_range = step.timeout.is_some_and(|seconds| !(seconds > 0.0 && seconds <= 86_400.0));
        self.forbid(out_of_range, &format!("{path}/timeout"), "`timeout` is seconds, above 0 and at most a day");
        let Some(http) = &step.http else { return };
        for (key, is_zero) in [("batch_size", http.batch_size == Some(0)), ("concurrency", http.concurrency == Some(0))]
        {
            self.forbid(is_zero, &format!("{path}/http/{key}"), format!("`{key}` is at least 1"));
        }
    }

    fn step_attributes(&mut self, hub: &Hub, path: &str, step: &QualityStep) {
        let (inputs, outputs) = step.inputs_and_outputs();
        self.forbid(inputs.is_empty(), path, format!("the step `{}` needs an attribute to read", step.name));
        let mut collections = Vec::new();
        for name in inputs.iter().chain(&outputs) {
            let Some((attribute, item)) = self.model.attribute_at(name) else {
                self.attribute_named(path, name);
                continue;
            };
            collections.push(item.map(|_| &attribute.name));
            let is_set = outputs.contains(name);
            let problem = match item.unwrap_or(attribute) {
                found if found.masking().is_some() => format!("`{name}` is masked, so a step cannot use its value"),
                found if is_set && found.derive.is_some() => format!("`{name}` is derived, so a step cannot set it"),
                _ if is_set && **name == hub.id => format!("`{name}` is each source's own id, so a step cannot set it"),
                found if found.is_collection() && step.lookup.is_some() => {
                    format!("`{name}` is a collection: name an attribute of its items, as `{name}.<attribute>`")
                }
                _ => continue,
            };
            self.report(path, Problem::new(problem));
        }
        let message = "a step works on an entity's own attributes or on those of one collection's items, and not both";
        self.forbid(collections.windows(2).any(|pair| pair[0] != pair[1]), path, message);
    }
}
