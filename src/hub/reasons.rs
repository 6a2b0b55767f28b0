//! What a steward is told about an entity that the hub does not take.

use std::borrow::Cow;

use super::incoming::Incoming;
use super::matching::Clause;
use super::plan::Plan;
use crate::exec::{Cause, Verdict};
use crate::text;

/// Why an entity goes to quarantine.
pub(super) struct Refusal<'a> {
    pub entity: u32,
    pub cause: Cause,
    pub reason: Cow<'a, str>,
    /// The golden ids that it matched, ascending.
    pub candidates: Vec<i64>,
}

/// Words refusals. A reason depends only on the entity and on what it matched, never on how the batch was cut.
pub(super) struct Reasons<'a> {
    pub plan: &'a Plan<'a>,
    pub incoming: &'a Incoming<'a>,
}

fn refusal<'a>(entity: u32, cause: Cause, reason: impl Into<Cow<'a, str>>) -> Refusal<'a> {
    Refusal { entity, cause, reason: reason.into(), candidates: Vec::new() }
}

impl<'a> Reasons<'a> {
    /// The row stages' own verdict.
    pub(super) fn judged(&self, entity: u32) -> Refusal<'a> {
        let (run, row) = self.incoming.origin(entity);
        refusal(entity, run.verdict(row).cause().unwrap_or(Cause::ParseFailure), run.reason(row))
    }

    pub(super) fn unusable(&self, entity: u32) -> Refusal<'a> {
        let (run, row) = self.incoming.origin(entity);
        if run.verdict(row) == Verdict::Unparsed {
            return self.judged(entity);
        }
        let reason = match run.operations().filter(|_| self.incoming.identities.ids.has(entity as usize)) {
            Some(words) => {
                format!("_op {} is not UPSERT, CREATE or DELETE", self.shown(text::quoted(words.value(row))))
            }
            None => format!("{} has no value, and every entity needs its source's id", self.plan.id.name()),
        };
        self.with_other_failures(entity, Cause::ParseFailure, reason)
    }

    pub(super) fn end_dated(&self, entity: u32, golden_id: i64) -> Refusal<'a> {
        let (name, id) = (self.plan.id.name(), self.shown(self.incoming.identities.ids.quoted(entity as usize)));
        let reason = format!(
            "{name} {id} is linked to golden record {golden_id}, which a delete has end-dated: \
             `golden restore` that record and resubmit, or if this is a new entity, give it a new id"
        );
        Refusal {
            candidates: vec![golden_id],
            ..self.with_other_failures(entity, Cause::RecordAlreadyEnddated, reason)
        }
    }

    pub(super) fn no_rule_applies(&self, entity: u32) -> Refusal<'a> {
        let rules = self.plan.rules.all.iter().map(|rule| {
            let ways = self.plan.rules.clauses[rule.clauses.clone()].iter().map(|clause| self.needs(entity, clause));
            format!("`{}` needs {}", rule.name, ways.collect::<Vec<_>>().join(", or "))
        });
        let reason = format!(
            "no match rule applies ({}): send those values, or set _op to CREATE to skip matching",
            rules.collect::<Vec<_>>().join("; ")
        );
        self.with_other_failures(entity, Cause::RequiredField, reason)
    }

    pub(super) fn hot_key(&self, entity: u32, clause: usize) -> Refusal<'a> {
        let clause = &self.plan.rules.clauses[clause];
        let key = self.values(entity, clause.exact.iter().map(|part| part.ours));
        let reason = format!(
            "more than {} golden records share {key}, which is too many for rule `{}` to compare: \
             list a placeholder under `ignore`, or give the rule another `exact` part",
            self.plan.limits.candidates, self.plan.rules.all[clause.rule].name
        );
        self.with_other_failures(entity, Cause::AmbiguousMatch, reason)
    }

    pub(super) fn too_many_hits(&self, entity: u32, rule: usize) -> Refusal<'a> {
        let reason = format!(
            "{} more than {} golden records: list a placeholder under `ignore`, or make the rule stricter",
            self.rule_matches(entity, rule),
            self.plan.limits.hits
        );
        self.with_other_failures(entity, Cause::AmbiguousMatch, reason)
    }

    pub(super) fn possible_duplicate(&self, entity: u32, rule: usize, taken: i64, candidates: Vec<i64>) -> Refusal<'a> {
        let reason = format!(
            "{} golden record {taken}, which is already linked to another entity of {}: \
             `match` it if they are one, `create` a record if they differ, or allow `multiple_links`",
            self.rule_matches(entity, rule),
            self.plan.source_name
        );
        Refusal { candidates, ..self.with_other_failures(entity, Cause::PossibleDuplicate, reason) }
    }

    pub(super) fn multiple_matches(&self, entity: u32, rule: usize, candidates: Vec<i64>) -> Refusal<'a> {
        let reason = format!(
            "{} golden records {}: `match` it to one, `golden merge` them and resubmit, or `create` a record",
            self.rule_matches(entity, rule),
            candidates.iter().map(i64::to_string).collect::<Vec<_>>().join(", ")
        );
        Refusal { candidates, ..self.with_other_failures(entity, Cause::MultipleMatches, reason) }
    }

    pub(super) fn required(&self, entity: u32, fields: &[usize]) -> Refusal<'a> {
        let lacking =
            |field: &usize| format!("{} is required, and no source gives it a value", self.plan.fields[*field].name());
        let reason = fields.iter().map(lacking).collect::<Vec<_>>().join("; ");
        self.with_other_failures(entity, Cause::RequiredField, reason)
    }

    fn shown(&self, value: String) -> String {
        if self.plan.hides_values { text::HIDDEN.into() } else { value }
    }

    /// Adds what the row stages found, so that one correction can be enough.
    fn with_other_failures(&self, entity: u32, cause: Cause, reason: String) -> Refusal<'a> {
        let (run, row) = self.incoming.origin(entity);
        match run.reason(row) {
            "" => refusal(entity, cause, reason),
            others => refusal(entity, cause, format!("{reason}; {others}")),
        }
    }

    fn rule_matches(&self, entity: u32, rule: usize) -> String {
        let rule = &self.plan.rules.all[rule];
        let terms =
            self.plan.rules.clauses[rule.clauses.clone()].iter().flat_map(|clause| clause.needs.iter().copied());
        let given = terms.filter(|term| self.incoming.values.digests[*term][entity as usize] != 0);
        format!("with {}, rule `{}` matches", self.values(entity, given), rule.name)
    }

    /// The entity's values for some terms, each after its name.
    fn values(&self, entity: u32, terms: impl Iterator<Item = usize>) -> String {
        self.for_each_field(terms, |field| {
            let value = self.shown(self.incoming.values.columns[field].quoted(entity as usize));
            format!("{} {value}", self.plan.fields[field].name())
        })
    }

    /// The fields that keep a clause from applying.
    fn needs(&self, entity: u32, clause: &Clause) -> String {
        let values = &self.incoming.values;
        let lacking = clause.needs.iter().copied().filter(|term| values.digests[*term][entity as usize] == 0);
        self.for_each_field(lacking, |field| match (self.plan.fields[field].name(), &values.columns[field]) {
            (name, column) if column.has(entity as usize) => {
                format!("{name} other than {}", self.shown(column.quoted(entity as usize)))
            }
            (name, _) => name.to_owned(),
        })
    }

    fn for_each_field(&self, terms: impl Iterator<Item = usize>, phrase: impl Fn(usize) -> String) -> String {
        let fields: indexmap::IndexSet<_> = terms.map(|term| self.plan.rules.terms[term].field).collect();
        fields.into_iter().map(phrase).collect::<Vec<_>>().join(" and ")
    }
}
