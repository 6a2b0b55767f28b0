//! What a steward is told about an entity that the hub does not take.

use std::borrow::Cow;
use std::rc::Rc;

use arrow::array::{Array, AsArray};

use super::incoming::Incoming;
use super::matching::Clause;
use super::plan::Plan;
use super::prepare::Fault;
use crate::exec::{Cause, Judged, Verdict};
use crate::text;

/// Why an entity goes to quarantine.
pub(super) struct Refusal<'a> {
    pub entity: u32,
    pub cause: Cause,
    pub reason: Cow<'a, str>,
    /// The golden ids that it matched, ascending.
    pub candidates: Vec<i64>,
    /// For an ambiguous entity, what the summary calls the values that too many records share.
    pub hot_key: Option<String>,
}

/// Words refusals. A reason depends only on the entity and on what it matched, never on how the batch was cut.
pub(super) struct Reasons<'a> {
    pub plan: &'a Plan<'a>,
    pub incoming: &'a Incoming<'a>,
    /// The run and row of the entity whose turn it is, if its turn had it judged again.
    pub judged_again: Option<(Rc<Judged>, usize)>,
}

fn refusal<'a>(entity: u32, cause: Cause, reason: impl Into<Cow<'a, str>>) -> Refusal<'a> {
    Refusal { entity, cause, reason: reason.into(), candidates: Vec::new(), hot_key: None }
}

impl<'a> Reasons<'a> {
    fn origin(&self, entity: u32) -> (&Judged, usize) {
        self.judged_again.as_ref().map_or_else(|| self.incoming.origin(entity), |(run, row)| (run, *row))
    }

    /// The row stages' own verdict.
    pub(super) fn judged(&self, entity: u32) -> Refusal<'a> {
        let (run, row) = self.origin(entity);
        refusal(entity, run.verdict(row).cause().unwrap_or(Cause::ParseFailure), run.reason(row).to_owned())
    }

    pub(super) fn faults(&self, entity: u32, cause: Cause, faults: &[&Fault]) -> Refusal<'a> {
        let reason = |fault: &&Fault| match fault.place.and_then(|(field, item)| self.plan.rules.reader_of(field, item))
        {
            Some(rule) if cause == Cause::MatchReferenceUnknown => {
                format!("rule `{}` cannot be tried, because {}", rule.name, fault.reason)
            }
            _ => fault.reason.clone(),
        };
        self.with_other_failures(entity, cause, faults.iter().map(reason).collect::<Vec<_>>().join("; "))
    }

    pub(super) fn unusable(&self, entity: u32) -> Refusal<'a> {
        let (run, row) = self.incoming.origin(entity);
        if matches!(run.verdict(row), Verdict::Unparsed | Verdict::Oversized) {
            return self.judged(entity);
        }
        let reason = match run.operations().filter(|_| self.incoming.identities.ids.has(entity as usize)) {
            Some(words) => {
                format!("_op {} is not UPSERT, CREATE or DELETE", self.shown(text::quoted(words.value(row))))
            }
            None if run.reason(row).starts_with(&format!("{} ", self.plan.id.name())) => {
                "every entity needs a readable id of its source".into()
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
        // A value that the source excludes is no fault when it does not convert, unless matching needed it.
        let (run, row) = self.origin(entity);
        let warnings = run.warnings().map(|warnings| text::shown(warnings, row)).unwrap_or_default();
        let mut unreadable = self.plan.source.exclude.iter().map(|name| format!("{name} is unreadable"));
        match unreadable.find(|warning| warnings.contains(warning)) {
            Some(warning) => {
                self.with_other_failures(entity, Cause::FieldFormatError, format!("{warning}, and {reason}"))
            }
            None => self.with_other_failures(entity, Cause::RequiredField, reason),
        }
    }

    pub(super) fn hot_key(&self, entity: u32, clause: usize) -> Refusal<'a> {
        let clause = &self.plan.rules.clauses[clause];
        let key = self.values(entity, clause.exact.iter().map(|part| part.ours));
        let reason = format!(
            "more than {} golden records share {key}, which is too many for rule `{}` to compare: \
             list a placeholder under `ignore`, or give the rule another `exact` part",
            self.plan.limits.candidates, self.plan.rules.all[clause.rule].name
        );
        self.ambiguous(entity, clause.rule, &key, reason)
    }

    fn ambiguous(&self, entity: u32, rule: usize, key: &str, reason: String) -> Refusal<'a> {
        let hot_key = Some(format!("{key} in rule `{}`", self.plan.rules.all[rule].name));
        Refusal { hot_key, ..self.with_other_failures(entity, Cause::AmbiguousMatch, reason) }
    }

    pub(super) fn too_many_hits(&self, entity: u32, rule: usize, candidates: Vec<i64>) -> Refusal<'a> {
        let reason = format!(
            "{} more than {} golden records: list a placeholder under `ignore`, or make the rule stricter",
            self.rule_matches(entity, rule),
            self.plan.limits.hits
        );
        let clauses = &self.plan.rules.clauses[self.plan.rules.all[rule].clauses.clone()];
        let exact = clauses.iter().flat_map(|clause| &clause.exact).map(|part| part.ours);
        let key = self.values(entity, exact.filter(|term| self.incoming.values.digests[*term][entity as usize] != 0));
        Refusal { candidates, ..self.ambiguous(entity, rule, &key, reason) }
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
        self.plan.shown(value)
    }

    /// Adds what the row stages found, so that one correction can be enough.
    fn with_other_failures(&self, entity: u32, cause: Cause, reason: String) -> Refusal<'a> {
        let (run, row) = self.origin(entity);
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
        self.for_each_side(entity, terms, |name, value| format!("{name} {}", value.unwrap_or_default()))
    }

    /// The fields that keep a clause from applying.
    fn needs(&self, entity: u32, clause: &Clause) -> String {
        let lacking =
            clause.needs.iter().copied().filter(|term| self.incoming.values.digests[*term][entity as usize] == 0);
        self.for_each_side(entity, lacking, |name, value| {
            value.map_or(name.into(), |value| format!("{name} other than {value}"))
        })
    }

    /// A phrase for each field, attribute of items or expression, from its name and any value that the entity has.
    fn for_each_side(
        &self,
        entity: u32,
        terms: impl Iterator<Item = usize>,
        phrase: impl Fn(&str, Option<String>) -> String,
    ) -> String {
        let (plan, (run, row)) = (self.plan, self.origin(entity));
        let sides: indexmap::IndexSet<_> =
            terms.map(|term| (plan.rules.terms[term].field, plan.rules.terms[term].item)).collect();
        let side = |(number, item): (usize, Option<usize>)| {
            let column = &self.incoming.values.columns[number];
            let Some(field) = plan.fields.get(number) else {
                let value = column.has(entity as usize).then(|| self.shown(column.quoted(entity as usize)));
                return phrase(plan.expressions.sides[number - plan.fields.len()].sql(), value);
            };
            // As it was sent, so that a reference is the source's own id.
            let sent = run.value(field.position).slice(row, 1);
            let values = item.map_or(sent.clone(), |at| sent.as_list::<i32>().value(0).as_struct().column(at).clone());
            let values = text::views(&values).ok().filter(|_| column.has(entity as usize));
            let values: Vec<_> = values.iter().flatten().flatten().take(5).map(text::quoted).collect();
            phrase(
                &item.map_or(field, |at| &field.items[at]).path,
                (!values.is_empty()).then(|| self.shown(values.join(", "))),
            )
        };
        sides.into_iter().map(side).collect::<Vec<_>>().join(" and ")
    }
}
