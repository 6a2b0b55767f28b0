//! Approvals and stewards' actions, as plainly as they can be said.

use super::{Golden, Link, PlainHub, Refusal, Values, is_excluded};
use crate::exec::Cause;
use crate::hub::plan::{STEWARD, STEWARD_RULE};
use crate::hub::tests::actions::{Action, CONDITIONS};
use crate::hub::tests::history::{Entity, FIELDS};
use crate::model::{Hub, Model, When};

/// A link that a steward took from the record `from`, and gave the record `to`.
pub(super) struct Separation {
    source: &'static str,
    id: i64,
    from: usize,
    to: usize,
}

/// Whether a condition asks for approval. One that cannot be evaluated does.
fn asks(when: Option<&When>, entity: &Entity, golden: &Values) -> bool {
    let sql = match when {
        Some(When::If(sql)) => sql,
        other => return other == Some(&When::Always),
    };
    let incoming = entity.fields.clone().map(Option::flatten);
    let size = |values: &Values| values[3].as_ref().map(|size| size.parse::<i64>().unwrap());
    match CONDITIONS.iter().position(|known| known == sql).unwrap() {
        0 => incoming[4].is_none(),
        1 => size(&incoming).is_some_and(|size| size == 0 || 10 / size > 2),
        2 => size(&incoming).zip(size(golden)).is_some_and(|(new, old)| new > old),
        _ => incoming[0] != golden[0] && entity.id.unwrap() % 3 > 0,
    }
}

type Found = Result<Option<(usize, String)>, Refusal>;

impl PlainHub {
    /// The record that every entity of the batch is approved to change, or that it may create one.
    fn approved(&self) -> Option<Option<usize>> {
        self.ruling.approved.values().next().map(|id| id.map(|id| id as usize - 1))
    }

    pub(super) fn as_approved(&self, hub: &Hub, source: &str, found: Found) -> Found {
        let is_free = |record: &Golden| {
            !record.ended
                && (hub.sources[source].multiple_links || record.links.iter().all(|link| link.source != source))
        };
        let is_found = |number: &usize| matches!(&found, Ok(Some((hit, _))) if hit == number);
        match self
            .approved()
            .flatten()
            .filter(|own| !hub.rules.is_empty() && is_free(&self.records[*own]) && !is_found(own))
        {
            Some(number) => Ok(Some((number, STEWARD_RULE.into()))),
            None => found,
        }
    }

    pub(super) fn approve_delete(
        &self,
        hub: &Hub,
        source: &str,
        entity: &Entity,
        number: usize,
    ) -> Result<(), Refusal> {
        let waits = asks(hub.sources[source].approval.delete.as_ref(), entity, &self.records[number].values);
        if waits && self.approved() != Some(Some(number)) {
            Err((Cause::RequiresEndDateApproval, vec![number]))
        } else {
            Ok(())
        }
    }

    pub(super) fn approve(&self, hub: &Hub, source: &str, entity: &Entity, to: Option<usize>) -> Result<(), Refusal> {
        let approval = &hub.sources[source].approval;
        let wait = |waits: bool, cause| match waits && self.approved() != Some(to) {
            true => Err((cause, Vec::from_iter(to))),
            false => Ok(()),
        };
        let Some(record) = to.map(|number| &self.records[number]) else {
            return wait(asks(approval.create.as_ref(), entity, &Values::default()), Cause::RequiresApproval);
        };
        let own = record.links.iter().find(|link| link.source == source && Some(link.id) == entity.id);
        let changes = |field: &usize| {
            let (held, golden) = (own.and_then(|own| Some(own.held[*field].clone()?.0)), &record.values[*field]);
            let sent = entity.fields[*field].as_ref().filter(|_| !is_excluded(hub, source, *field));
            sent.is_some_and(|sent| *sent != held && if sent.is_some() { sent != golden } else { held == *golden })
        };
        let changed = || (0..FIELDS.len()).filter(changes);
        let is_guarded = |field: usize| approval.fields.is_empty() || approval.fields.contains(&FIELDS[field].0.into());
        let when = approval.update.as_ref().or((!approval.fields.is_empty()).then_some(&When::Always));
        wait(changed().any(is_guarded) && asks(when, entity, &record.values), Cause::RequiresUpdateApproval)?;

        let base = record.pending.get(source).filter(|_| record.links.iter().all(|link| link.source != source));
        let puts_back = |base: &Values| changed().any(|field| entity.fields[field].as_ref() == Some(&base[field]));
        wait(approval.base_values && base.is_some_and(puts_back), Cause::RequiresUpdateWithBaseValueApproval)
    }

    pub(super) fn is_barred(&self, source: &str, entity: &Entity, record: usize) -> bool {
        self.separations.iter().any(|own| own.source == source && Some(own.id) == entity.id && own.from == record)
    }

    /// The golden ids of the live records, or else of the end-dated ones.
    pub(crate) fn ids(&self, live: bool) -> Vec<i64> {
        let all = (1..).zip(&self.records);
        all.filter(|(_, record)| record.ended != live && !record.links.is_empty()).map(|(id, _)| id).collect()
    }

    /// The sources' links of a record.
    pub(crate) fn links(&self, id: i64) -> Vec<(&'static str, i64)> {
        let links = self.records[id as usize - 1].links.iter().filter(|link| link.source != STEWARD);
        links.map(|link| (link.source, link.id)).collect()
    }

    pub(crate) fn separated_pairs(&self) -> Vec<(i64, i64)> {
        let pair = |own: &Separation| (own.from.min(own.to) as i64 + 1, own.from.max(own.to) as i64 + 1);
        Vec::from_iter(self.separations.iter().map(pair).collect::<std::collections::BTreeSet<_>>())
    }

    pub(crate) fn act(&mut self, model: &Model, action: &Action) {
        self.batch += 1;
        let (batch, place) = (self.batch, |id: &i64| *id as usize - 1);
        self.records.iter_mut().for_each(|record| record.survive(model, batch));
        let moved = |link: Link| Link { rule: STEWARD_RULE.into(), batch, ..link };
        match action {
            Action::Merge(pairs) => {
                for (from, to) in pairs.iter().map(|(id, survivor)| (place(id), place(survivor))) {
                    let links = std::mem::take(&mut self.records[from].links);
                    self.records[to].links.extend(links.into_iter().map(moved));
                    self.records[from].ended = true;
                    let ends = self.separations.iter_mut().flat_map(|own| [&mut own.from, &mut own.to]);
                    ends.filter(|end| **end == from).for_each(|end| *end = to);
                }
                self.separations.retain(|own| own.from != own.to);
            }
            Action::Unlink(links) => {
                for &(record, source, id) in links {
                    let own =
                        self.records[place(&record)].links.extract_if(.., |own| (own.source, own.id) == (source, id));
                    let links = own.map(moved).collect();
                    self.separations.push(Separation { source, id, from: place(&record), to: self.records.len() });
                    self.records.push(Golden { links, batch, ..Golden::default() });
                }
            }
            Action::Restore(ids) => {
                ids.iter().map(place).for_each(|at| (self.records[at].ended, self.records[at].batch) = (false, batch));
            }
            Action::Edit { ids, field, value } => {
                self.clock += 1;
                for record in ids.iter().map(place) {
                    let links = &mut self.records[record].links;
                    links.iter_mut().filter(|link| link.source == STEWARD).for_each(|link| link.held[*field] = None);
                    let mut edit =
                        Link { source: STEWARD, id: 0, rule: String::new(), held: Default::default(), batch };
                    edit.held[*field] = value.clone().map(|value| (value, self.clock));
                    links.push(edit);
                }
            }
            Action::SendAll(source) => {
                for record in &mut self.records {
                    if record.ended || record.links.iter().any(|link| link.source == *source) {
                        record.pending.remove(source);
                    } else {
                        record.pending.entry(source).or_insert(record.values.clone());
                    }
                }
            }
        }
        self.records.iter_mut().for_each(|record| record.survive(model, batch));
    }
}
