//! The hub's rules, one entity at a time, with no index and no shortcut.

mod steward;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::harness::Contents;
use super::history::{Entity, FIELDS};
use crate::exec::{Cause, Verdict};
use crate::hub::plan::{Limits, STEWARD, STEWARD_RULE};
use crate::hub::{Placement, Ruling};
use crate::lake::Rows;
use crate::model::{Hub, Match, Model, NoRule, OnDelete};
use crate::similarity::score;

type Values = [Option<String>; FIELDS.len()];
type Refusal = (Cause, Vec<usize>);

#[derive(Clone)]
struct Link {
    source: &'static str,
    id: i64,
    rule: String,
    /// Each value, with when it last changed.
    held: [Option<(String, u64)>; FIELDS.len()],
    batch: u64,
}

#[derive(Clone, Default)]
struct Golden {
    links: Vec<Link>,
    values: Values,
    ended: bool,
    /// The base version of each source's pending link.
    pending: HashMap<&'static str, Values>,
    batch: u64,
}

struct Entry {
    source: &'static str,
    entity: Entity,
    refusal: Refusal,
    open: bool,
}

pub(super) struct PlainHub {
    limits: Limits,
    records: Vec<Golden>,
    entries: Vec<Entry>,
    separations: Vec<steward::Separation>,
    /// For the next batch.
    pub ruling: Ruling,
    clock: u64,
    pub batch: u64,
}

impl PlainHub {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            records: Vec::new(),
            entries: Vec::new(),
            separations: Vec::new(),
            ruling: Ruling::default(),
            clock: 0,
            batch: 0,
        }
    }

    pub(super) fn load(&mut self, model: &Model, source: &'static str, entities: &[Entity]) -> Rows {
        self.batch += 1;
        self.records.iter_mut().for_each(|record| record.survive(model, self.batch));
        let mut rows = Rows { read: entities.len() as u64, ..Rows::default() };
        for entity in entities {
            self.clock += 1;
            if entity.verdict == Verdict::Filtered {
                rows.filtered += 1;
            } else if let Err(refusal) = self.take(model, source, entity, &mut rows) {
                rows.quarantined += 1;
                self.entries.push(Entry { source, entity: entity.clone(), refusal, open: true });
            } else {
                rows.accepted += 1;
            }
        }
        rows
    }

    fn take(&mut self, model: &Model, source: &'static str, entity: &Entity, rows: &mut Rows) -> Result<(), Refusal> {
        let (hub, operation) = (hub(model), entity.operation.trim().to_uppercase());
        let refuse = |cause| Err((cause, Vec::new()));
        let understood =
            ["", "UPSERT", "CREATE", "DELETE"].contains(&&*operation) && entity.verdict != Verdict::Unparsed;
        let Some(id) = entity.id.filter(|_| understood) else { return refuse(Cause::ParseFailure) };
        for entry in self.entries.iter_mut().filter(|entry| entry.source == source && entry.entity.id == Some(id)) {
            let covered =
                entry.entity.fields.iter().zip(&entity.fields).all(|(old, new)| old.is_none() || new.is_some());
            entry.open &= !covered && operation != "DELETE";
        }
        let is_own = |link: &Link| link.source == source && link.id == id;
        let linked = self.records.iter().position(|record| record.links.iter().any(is_own));
        if operation == "DELETE" {
            let Some(number) = linked.filter(|number| !self.records[*number].ended) else {
                rows.unchanged += 1;
                return Ok(());
            };
            self.approve_delete(hub, source, entity, number)?;
            let is_last = self.links(number as i64 + 1).len() == 1;
            let record = &mut self.records[number];
            record.ended = is_last || hub.sources[source].on_delete == OnDelete::EndDate;
            record.links.retain(|link| record.ended || !is_own(link));
            record.survive(model, self.batch);
            rows.deleted += 1;
            return Ok(());
        }
        if let Some(number) = linked.filter(|number| self.records[*number].ended) {
            return Err((Cause::RecordAlreadyEnddated, vec![number]));
        } else if entity.verdict == Verdict::RuleError {
            return refuse(Cause::RuleError);
        }
        let placed = self.ruling.placement.filter(|_| linked.is_none());
        let matched = match placed {
            Some(Placement::Record(id)) => Some((id as usize - 1, STEWARD_RULE.into())),
            None if linked.is_none() && operation != "CREATE" => {
                self.as_approved(hub, source, self.find(hub, source, entity))?
            }
            _ => None,
        };
        if matches!(entity.verdict, Verdict::Unconverted | Verdict::Malformed) {
            return refuse(Cause::FieldFormatError);
        }

        let target = linked.or(matched.as_ref().map(|(number, _)| *number));
        let mut record =
            target.map_or(Golden { batch: self.batch, ..Golden::default() }, |number| self.records[number].clone());
        if linked.is_none() {
            let rule = matched.map(|(_, rule)| rule).unwrap_or_default();
            record.links.push(Link { source, id, rule, held: Default::default(), batch: self.batch });
        }
        let link = record.links.iter_mut().find(|link| is_own(link)).unwrap();
        let changed = link.update(hub, entity, self.clock, self.batch);
        record.survive(model, self.batch);
        if model.attributes[1..]
            .iter()
            .zip(&record.values)
            .any(|(attribute, value)| attribute.required && value.is_none())
        {
            return refuse(Cause::RequiredField);
        } else if entity.verdict == Verdict::Invalid {
            return refuse(Cause::ValidationRule);
        } else if placed.is_none() {
            self.approve(hub, source, entity, target)?;
        }
        *match (target, linked, changed) {
            (None, ..) => &mut rows.created,
            (_, None, _) => &mut rows.linked,
            (.., true) => &mut rows.updated,
            (.., false) => &mut rows.unchanged,
        } += 1;
        match target {
            Some(number) => self.records[number] = record,
            None => self.records.push(record),
        }
        Ok(())
    }

    fn find(&self, hub: &Hub, source: &str, entity: &Entity) -> Result<Option<(usize, String)>, Refusal> {
        let ours = entity.fields.clone().map(Option::flatten);
        let live = || self.records.iter().enumerate().filter(|(_, record)| !record.ended);
        let mut some_rule_applies = hub.rules.is_empty();
        for (rule, name) in hub.rules.iter().zip(hub.rule_names()) {
            let mut ways = rule.alternatives().unwrap();
            ways.retain(|way| way.iter().all(|part| has_values(hub, part, &ours)));
            some_rule_applies |= !ways.is_empty();
            let satisfy =
                |parts: &[&Match], record: &Golden| parts.iter().all(|part| holds(hub, part, &ours, &record.values));
            let is_hot = |way: &Vec<&Match>| {
                let exact: Vec<_> = way.iter().copied().filter(|part| part.exact.is_some()).collect();
                exact.len() < way.len()
                    && live().filter(|(_, record)| satisfy(&exact, record)).count() > self.limits.candidates as usize
            };
            let hits = live().filter(|(_, record)| ways.iter().any(|way| satisfy(way, record)));
            let mut hits: Vec<usize> = hits.map(|(number, _)| number).collect();
            let is_too_many = hits.len() > self.limits.listed;
            hits.retain(|hit| !self.is_barred(source, entity, *hit));
            let taken = hits.iter().any(|hit| self.records[*hit].links.iter().any(|link| link.source == source));
            match hits[..] {
                _ if ways.iter().any(is_hot) || is_too_many => {
                    return Err((Cause::AmbiguousMatch, Vec::new()));
                }
                _ if hits.len() > self.limits.hits => return Err((Cause::AmbiguousMatch, hits)),
                _ if taken && !hub.sources[source].multiple_links => return Err((Cause::PossibleDuplicate, hits)),
                [] => {}
                [hit] => return Ok(Some((hit, name))),
                _ => return Err((Cause::MultipleMatches, hits)),
            }
        }
        let excused = some_rule_applies || hub.no_rule() == NoRule::Create || entity.verdict == Verdict::Unconverted;
        if excused { Ok(None) } else { Err((Cause::RequiredField, Vec::new())) }
    }

    pub(super) fn causes(&self) -> BTreeSet<Cause> {
        self.entries.iter().map(|entry| entry.refusal.0).collect()
    }

    pub(super) fn contents(&self) -> Contents {
        let mut contents = Contents::default();
        for (id, record) in (1..).zip(&self.records) {
            if !record.ended {
                let values = record.values.clone().map(Option::unwrap_or_default).join("|");
                contents.golden.push(format!("{id}|{values}|{}", record.batch));
            }
            for Link { source, id: own, rule, held, batch } in record.links.iter().filter(|own| own.source != STEWARD) {
                let values = held.clone().map(|held| held.unwrap_or_default().0).join("|");
                contents.links.push(format!("{source}|{own}|{id}|{rule}|{values}|{batch}"));
            }
        }
        for Entry { source, entity, refusal: (cause, hits), open } in &self.entries {
            let ids: Vec<_> = hits.iter().map(|hit| hit + 1).collect();
            let candidates = if ids.is_empty() { String::new() } else { format!("{ids:?}") };
            let entry = format!(
                "{source}|{}|{}|{candidates}",
                entity.id.map(|id| id.to_string()).unwrap_or_default(),
                cause.name()
            );
            if *open { &mut contents.open } else { &mut contents.resolved }.push(entry);
        }
        contents.sorted()
    }
}

impl Link {
    fn update(&mut self, hub: &Hub, entity: &Entity, clock: u64, batch: u64) -> bool {
        let before = self.held.clone();
        for (field, (held, sent)) in self.held.iter_mut().zip(&entity.fields).enumerate() {
            if let Some(sent) = sent.clone().filter(|_| !is_excluded(hub, self.source, field))
                && sent != held.clone().map(|(value, _)| value)
            {
                (*held, self.batch) = (sent.map(|value| (value, clock)), batch);
            }
        }
        before != self.held
    }
}

impl Golden {
    fn survive(&mut self, model: &Model, batch: u64) {
        let hub = hub(model);
        let survivors = std::array::from_fn(|field| {
            let ranking = hub.rankings.get(FIELDS[field].0).map_or(&[][..], |ranking| ranking);
            let offers = self.links.iter().filter(|link| !is_excluded(hub, link.source, field)).filter_map(|link| {
                let (value, clock) = link.held[field].clone()?;
                let rank = ranking.iter().position(|source| source == link.source).unwrap_or(ranking.len());
                let rank = if link.source == STEWARD { (!ranking.is_empty()).into() } else { rank };
                Some((rank, link.source != STEWARD, Reverse(clock), value))
            });
            offers.min().map(|(.., value)| value).or(model.attributes[field + 1].default.clone())
        });
        if survivors != self.values {
            (self.values, self.batch) = (survivors, batch);
        }
    }
}

fn hub(model: &Model) -> &Hub {
    model.hub.as_ref().unwrap()
}

fn is_excluded(hub: &Hub, source: &str, field: usize) -> bool {
    source != STEWARD && hub.sources[source].exclude.iter().any(|name| name == FIELDS[field].0)
}

fn matchable<'a>(hub: &Hub, values: &'a Values, name: &str) -> Option<&'a str> {
    let value = values[FIELDS.iter().position(|(field, _)| *field == name)?].as_deref()?;
    let mut ignored = hub.ignore.get(name).into_iter().flat_map(|list| list.iter());
    ignored.all(|ignored| ignored.to_uppercase() != value.to_uppercase()).then_some(value)
}

fn has_values(hub: &Hub, part: &Match, ours: &Values) -> bool {
    let mut inner = part.all.iter().chain(&part.any).chain(part.not.as_deref());
    part.compared().is_none_or(|(name, _)| matchable(hub, ours, name).is_some())
        && inner.all(|part| has_values(hub, part, ours))
}

fn holds(hub: &Hub, part: &Match, ours: &Values, theirs: &Values) -> bool {
    let inner = |part: &Match| holds(hub, part, ours, theirs);
    let Some((our_name, their_name)) = part.compared() else {
        let any = part.any.is_empty() || part.any.iter().any(inner);
        return part.all.iter().all(inner) && any && !part.not.as_deref().is_some_and(inner);
    };
    matchable(hub, ours, our_name).zip(matchable(hub, theirs, their_name)).is_some_and(|(a, b)| match part.fuzzy {
        Some(_) => score(part.method.unwrap_or_default(), a, b) >= part.at_least.unwrap_or(0.85) - 1e-9,
        None if part.strict => a == b,
        None => a.to_uppercase() == b.to_uppercase(),
    })
}
