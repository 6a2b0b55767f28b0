//! The steps that one entity goes through at its turn.

use super::GROUP;
use super::NONE;
use super::approval::{Approvals, Proposal};
use super::incoming::{Incoming, Operation};
use super::matching::{Finding, Matcher};
use super::plan::Plan;
use super::prepare::{Fault, Turn};
use super::preview::{Accepted, Rehearsal};
use super::reasons::{Reasons, Refusal};
use super::records::{BY_STEWARD, Records};
use super::ruling::Placement;
use super::store::Barred;
use super::values::Cell;
use crate::error::Result;
use crate::exec::{Cause, Verdict};
use crate::lake::{Counts, Rows};
use crate::model::{NoRule, OnDelete};

/// What an accepted entity did.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Created,
    Linked,
    Updated,
    Unchanged,
    Deleted,
}

/// Where an entity's values go.
#[derive(Clone, Copy)]
enum Target {
    Link(u32),
    Match { record: u32, rule: u32 },
    NewRecord,
}

/// What stewards have a say in.
pub(super) struct Oversight<'a> {
    pub approvals: Option<Approvals<'a>>,
    pub barred: Barred,
    /// In a rehearsal, the entities that were not refused.
    pub accepted: Vec<Accepted>,
}

/// The hub as a sub-batch's entities meet it.
pub(super) struct Hub<'a, 'b> {
    pub plan: &'a Plan<'a>,
    pub incoming: &'a Incoming<'a>,
    pub records: &'b mut Records<'a>,
    pub matcher: Matcher<'a>,
    oversight: &'b mut Oversight<'a>,
    counts: &'b mut Counts,
    reasons: Reasons<'a>,
    /// The fields that need a value from some link.
    required: Vec<usize>,
    foreseen: Vec<u32>,
    /// Of the entity whose turn it is: its faults, and whether it comes after later ones.
    pub faults: Vec<Fault>,
    is_late: bool,
    /// The record and the rule that would link it, if the records are frozen.
    matched: Option<(u32, u32)>,
}

impl Effect {
    /// The `_result` of a staged entity.
    pub(crate) fn name(self) -> &'static str {
        ["CREATED", "LINKED", "UPDATED", "UNCHANGED", "DELETED"][self as usize]
    }

    pub(crate) fn count(self, rows: &mut Rows) {
        rows.accepted += 1;
        *match self {
            Self::Created => &mut rows.created,
            Self::Linked => &mut rows.linked,
            Self::Updated => &mut rows.updated,
            Self::Unchanged => &mut rows.unchanged,
            Self::Deleted => &mut rows.deleted,
        } += 1;
    }
}

fn likely_record(records: &Records, matcher: &Matcher, entity: u32) -> Option<u32> {
    records.link_of(entity).map(|link| records.link(link).record).or_else(|| matcher.foresee(records, entity))
}

impl<'a, 'b> Hub<'a, 'b> {
    /// The accepted entities are added to `counts`.
    pub(super) fn new(
        plan: &'a Plan<'a>,
        incoming: &'a Incoming<'a>,
        records: &'b mut Records<'a>,
        matcher: Matcher<'a>,
        oversight: &'b mut Oversight<'a>,
        counts: &'b mut Counts,
    ) -> Self {
        let is_required = |at: &usize| plan.fields[*at].attribute.required && plan.fields[*at].default.is_none();
        let required = (0..plan.fields.len()).filter(is_required).collect();
        let reasons = Reasons { plan, incoming, judged_again: None };
        let (foreseen, faults, is_late, matched) = Default::default();
        Self {
            plan,
            incoming,
            records,
            matcher,
            oversight,
            counts,
            reasons,
            required,
            foreseen,
            faults,
            is_late,
            matched,
        }
    }

    /// Notes what the next entity's turn has shown.
    pub(super) fn begin(&mut self, turn: Turn, is_late: bool) {
        (self.reasons.judged_again, self.faults, self.is_late) = (turn.judged, turn.faults, is_late);
    }

    /// Accepts or refuses an entity that no filter dropped.
    #[inline]
    pub(super) fn take(&mut self, entity: u32, operation: Operation) -> Result<Effect, Refusal<'a>> {
        let effect = match operation {
            Operation::Upsert | Operation::Create => self.contribute(entity, operation)?,
            Operation::Delete => self.delete(entity)?,
            Operation::Unusable | Operation::Filtered => return Err(self.reasons.unusable(entity)),
        };
        effect.count(&mut self.counts.rows);
        if self.plan.ruling.rehearsal.is_some() {
            self.oversight.accepted.push((entity, effect, self.matched.take()));
        }
        Ok(effect)
    }

    /// Starts loading the records that the next group of entities will probably change.
    pub(super) fn look_ahead(&mut self, first: u32) {
        let (records, matcher) = (&*self.records, &self.matcher);
        let likely = |entity| likely_record(records, matcher, entity);
        self.foreseen.clear();
        self.foreseen.extend((first..self.incoming.len() as u32).take(GROUP).filter_map(likely));
        records.prefetch(&self.foreseen);
        matcher.prefetch(first as usize..self.incoming.len().min(first as usize + GROUP));
    }

    fn approve(&mut self, entity: u32, proposal: Proposal) -> Result<(), Refusal<'a>> {
        let (records, matcher) = (&*self.records, &self.matcher);
        let Some(approvals) = &mut self.oversight.approvals else { return Ok(()) };
        if self.plan.ruling.approval_of(self.incoming, entity)
            == Some(proposal.record().map(|own| records.record(own).id))
        {
            return Ok(());
        }
        approvals.judge(records, entity, proposal, &|later| likely_record(records, matcher, later))
    }

    /// Where a steward has said that an entity without a link goes.
    fn placed(&self, entity: u32) -> Option<Target> {
        let Placement::Record(id) = self.plan.ruling.placement_of(self.incoming, entity)? else {
            return Some(Target::NewRecord);
        };
        self.live_record(id).map(|record| Target::Match { record, rule: BY_STEWARD })
    }

    fn live_record(&self, id: i64) -> Option<u32> {
        let record = self.records.all().binary_search_by_key(&id, |record| record.id).ok()?;
        self.records.all()[record].live.then_some(record as u32)
    }

    /// An entity that was approved to change a record goes there, whatever the rules have `found` since, unless that
    /// record has ended or been taken by another entity of its source.
    fn as_approved(&self, entity: u32, found: Result<Target, Refusal<'a>>) -> Result<Target, Refusal<'a>> {
        let is_free = |record: &u32| self.plan.source.multiple_links || self.records.record(*record).own_links == 0;
        let approved = self.plan.ruling.approval_of(self.incoming, entity).flatten();
        let Some(approved) = approved.and_then(|id| self.live_record(id)).filter(is_free) else { return found };
        match found {
            Ok(Target::Match { record, .. }) if record == approved => found,
            _ => Ok(Target::Match { record: approved, rule: BY_STEWARD }),
        }
    }

    /// A source's values go even if nothing else gives its record a required one. That is counted as a warning.
    fn delete(&mut self, entity: u32) -> Result<Effect, Refusal<'a>> {
        let Some(link) = self.records.link_of(entity) else { return Ok(Effect::Unchanged) };
        let number = self.records.link(link).record;
        let record = self.records.record(number);
        if !record.live {
            return Ok(Effect::Unchanged);
        }
        let ends = record.links == 1 || self.plan.source.on_delete == OnDelete::EndDate;
        self.approve(entity, if ends { Proposal::EndDate(number) } else { Proposal::Unlink(number) })?;
        if self.plan.is_frozen() {
            return Ok(Effect::Deleted);
        }
        if ends {
            self.records.end_date(number);
            self.matcher.forget(number);
        } else {
            self.records.detach(link);
            self.matcher.follow(self.records, number, entity);
            let changed = self.records.changed_fields().iter().filter(|field| self.required.contains(field));
            for field in changed.filter(|field| self.records.golden(number, **field) == Cell::EMPTY) {
                let warning =
                    format!("a DELETE left a golden record without its required {}", self.plan.fields[*field].name());
                *self.counts.warnings.entry(warning).or_default() += 1;
            }
        }
        Ok(Effect::Deleted)
    }

    fn contribute(&mut self, entity: u32, operation: Operation) -> Result<Effect, Refusal<'a>> {
        let link = self.records.link_of(entity);
        let linked = link.map(|link| self.records.record(self.records.link(link).record));
        if let Some(record) = linked.filter(|record| !record.live) {
            return Err(self.reasons.end_dated(entity, record.id));
        }
        self.refuse_for(entity, Cause::EnrichError, |fault| fault.cause == Cause::EnrichError)?;
        let judged_again = self.reasons.judged_again.as_ref().map(|(run, row)| run.verdict(*row));
        let verdict = judged_again.unwrap_or(self.incoming.verdicts[entity as usize]);
        if verdict == Verdict::RuleError {
            return Err(self.reasons.judged(entity));
        }
        let placed = self.placed(entity).filter(|_| link.is_none());
        let target = match link.map(Target::Link).or(placed) {
            Some(target) => target,
            None if operation == Operation::Create || self.plan.rules.all.is_empty() => Target::NewRecord,
            None => {
                let found = self.find(entity, verdict);
                self.as_approved(entity, found)?
            }
        };
        self.validate(entity, verdict, target)?;
        if placed.is_none() {
            self.approve(entity, self.record_of(target).map_or(Proposal::Create, Proposal::Update))?;
        }
        self.refuse_unless_storable(entity, Cause::ReferenceUnknown)?;
        self.refuse_unless_storable(entity, Cause::IncorporateError)?;
        Ok(if self.plan.is_frozen() { self.foretell(entity, target) } else { self.incorporate(entity, target) })
    }

    /// Refuses an entity that has some faults.
    #[inline]
    fn refuse_for(&self, entity: u32, cause: Cause, counts: impl Fn(&Fault) -> bool) -> Result<(), Refusal<'a>> {
        if !self.faults.iter().any(&counts) {
            return Ok(());
        }
        Err(self.reasons.faults(entity, cause, &self.faults.iter().filter(|fault| counts(fault)).collect::<Vec<_>>()))
    }

    /// Refuses an entity for the faults of one cause in the values that it would store.
    #[inline]
    fn refuse_unless_storable(&self, entity: u32, cause: Cause) -> Result<(), Refusal<'a>> {
        self.refuse_for(entity, cause, |fault| fault.cause == cause && self.is_enforced(fault))
    }

    fn is_enforced(&self, fault: &Fault) -> bool {
        fault.place.is_some_and(|(field, item)| self.plan.enforces(field, item))
    }

    fn find(&mut self, entity: u32, verdict: Verdict) -> Result<Target, Refusal<'a>> {
        let is_matched_on = |fault: &Fault| fault.place.is_some_and(|(field, item)| self.plan.rules.reads(field, item));
        self.refuse_for(entity, Cause::MatchReferenceUnknown, is_matched_on)?;
        let records = &*self.records;
        let barred = self.oversight.barred.get(&self.incoming.identities.of_entity[entity as usize]);
        match self.matcher.find(records, entity, barred.map_or(&[], Vec::as_slice), self.is_late) {
            // The value that did not convert may be the very one that a rule needs, so validation has the last word.
            Finding::NoRuleApplies
                if self.plan.hub.no_rule() == NoRule::Quarantine && verdict != Verdict::Unconverted =>
            {
                Err(self.reasons.no_rule_applies(entity))
            }
            Finding::NoRuleApplies | Finding::Nothing => Ok(Target::NewRecord),
            Finding::HotKey { clause } => Err(self.reasons.hot_key(entity, clause)),
            Finding::TooMany { rule, hits } => {
                Err(self.reasons.too_many_hits(entity, rule, hits.iter().map(|hit| records.record(*hit).id).collect()))
            }
            Finding::Hits { rule, hits } => {
                let is_taken = |hit: &&u32| {
                    !self.plan.source.multiple_links && records.record(**hit).own_links > 0
                        || self.plan.ruling.rehearsal == Some(Rehearsal::AgainstStaged)
                };
                let id = |hit: &u32| records.record(*hit).id;
                let candidates = || hits.iter().map(id).collect();
                match (hits.iter().find(is_taken), hits) {
                    (Some(taken), _) => Err(self.reasons.possible_duplicate(entity, rule, id(taken), candidates())),
                    (None, [record]) => Ok(Target::Match { record: *record, rule: rule as u32 }),
                    (None, _) => Err(self.reasons.multiple_matches(entity, rule, candidates())),
                }
            }
        }
    }

    fn record_of(&self, target: Target) -> Option<u32> {
        match target {
            Target::Link(link) => Some(self.records.link(link).record),
            Target::Match { record, .. } => Some(record),
            Target::NewRecord => None,
        }
    }

    fn validate(&self, entity: u32, verdict: Verdict, target: Target) -> Result<(), Refusal<'a>> {
        let record = self.record_of(target);
        // A reference that does not resolve has a cause of its own.
        let is_awaited =
            |field| self.faults.iter().any(|fault| fault.place == Some((field, None)) && self.is_enforced(fault));
        let lacking = self
            .required
            .iter()
            .filter(|field| !self.records.would_have(record, entity, **field) && !is_awaited(**field));
        let lacking: Vec<usize> = lacking.copied().collect();
        match (verdict, lacking.is_empty()) {
            (Verdict::Accepted, true) => self.refuse_unless_storable(entity, Cause::RequiredField),
            (Verdict::Unconverted | Verdict::Malformed | Verdict::Oversized, _) | (_, true) => {
                Err(self.reasons.judged(entity))
            }
            (_, false) => Err(self.reasons.required(entity, &lacking)),
        }
    }

    /// What [`Self::incorporate`] would return.
    fn foretell(&mut self, entity: u32, target: Target) -> Effect {
        match target {
            Target::Link(link) if (0..self.plan.fields.len()).any(|at| self.records.revises(link, entity, at)) => {
                Effect::Updated
            }
            Target::Link(_) => Effect::Unchanged,
            Target::Match { record, rule } => {
                self.matched = Some((record, rule));
                Effect::Linked
            }
            Target::NewRecord => Effect::Created,
        }
    }

    fn incorporate(&mut self, entity: u32, target: Target) -> Effect {
        let (record, effect) = match target {
            Target::Link(link) if self.records.update(link, entity) => {
                (self.records.link(link).record, Effect::Updated)
            }
            Target::Link(_) => return Effect::Unchanged,
            Target::Match { record, rule } => {
                self.records.attach(record, entity, rule);
                (record, Effect::Linked)
            }
            Target::NewRecord => {
                let record = self.records.create();
                self.records.attach(record, entity, NONE);
                (record, Effect::Created)
            }
        };
        self.matcher.follow(self.records, record, entity);
        effect
    }
}
