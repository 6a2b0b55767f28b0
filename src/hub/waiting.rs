//! Entities that wait for a record of their own hub. Each is taken again as soon as all that it refers to exists, without
//! the fields that later entities of its id have sent meanwhile.

use std::collections::{BTreeSet, VecDeque};

use hashbrown::HashMap;

use super::incoming::Incoming;
use super::plan::Plan;
use super::prepare::{Need, Turns};
use super::records::Records;
use crate::error::Result;
use crate::exec::Cause;

/// The causes of entries that are resubmitted with nobody looking.
pub(super) const WAITING_CAUSES: [Cause; 2] = [Cause::ReferenceUnknown, Cause::MatchReferenceUnknown];

pub(super) struct Waiting<'a> {
    plan: &'a Plan<'a>,
    incoming: &'a Incoming<'a>,
    /// By entity: the references that must resolve.
    needs: HashMap<u32, Vec<Need>>,
    /// By entity: the fields that later ones have sent again.
    overtaken: HashMap<u32, Vec<usize>>,
    /// By identity: the entities that have waited for it, and those that wait with it as their own.
    for_identity: HashMap<u32, BTreeSet<u32>>,
    of_identity: HashMap<u32, BTreeSet<u32>>,
    /// Entities for which something has changed, in the order in which they are looked at.
    called: VecDeque<u32>,
}

impl<'a> Waiting<'a> {
    /// It starts with the dormant entries.
    pub(super) fn new(plan: &'a Plan<'a>, incoming: &'a Incoming<'a>, turns: &Turns) -> Result<Self> {
        let (needs, overtaken, for_identity, of_identity, called) = Default::default();
        let mut waiting = Self { plan, incoming, needs, overtaken, for_identity, of_identity, called };
        for (entity, entry) in (0..).zip(&incoming.dormant) {
            if incoming.operations[entity as usize].contributes() {
                waiting.overtaken.extend((!entry.overtaken.is_empty()).then(|| (entity, entry.overtaken.clone())));
                waiting.add(turns, entity, entry.cause)?;
            }
        }
        Ok(waiting)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.needs.is_empty()
    }

    /// The fields that an entity must now omit.
    pub(super) fn overtaken(&self, entity: u32) -> &[usize] {
        self.overtaken.get(&entity).map_or(&[], Vec::as_slice)
    }

    /// Has a refused entity wait, if that is for a reference and the hub refers to itself.
    pub(super) fn add(&mut self, turns: &Turns, entity: u32, cause: Cause) -> Result<()> {
        if !WAITING_CAUSES.contains(&cause) || !self.plan.is_self_referring() {
            return Ok(());
        }
        let mut needs = turns.needs(entity, cause)?;
        needs.retain(|need| !self.overtaken(entity).contains(&need.field));
        for identity in needs.iter().filter_map(|need| need.identity) {
            self.for_identity.entry(identity).or_default().insert(entity);
        }
        self.of_identity.entry(self.identity(entity)).or_default().insert(entity);
        self.needs.insert(entity, needs);
        Ok(())
    }

    fn identity(&self, entity: u32) -> u32 {
        self.incoming.identities.of_entity[entity as usize]
    }

    /// The waiting entities that arrived before another of their own id.
    fn before(&self, later: u32) -> Vec<u32> {
        let own = self.of_identity.get(&self.identity(later)).into_iter().flatten().copied();
        own.filter(|entity| self.incoming.lineage(*entity) < self.incoming.lineage(later)).collect()
    }

    fn remove(&mut self, entity: u32) {
        self.needs.remove(&entity);
        self.of_identity.entry(self.identity(entity)).or_default().remove(&entity);
    }

    /// Forgets the entities whose entries a later one supersedes.
    pub(super) fn supersede(&mut self, later: u32) {
        let Self { plan, incoming, .. } = *self;
        for entity in self.before(later) {
            if incoming.covers(plan, later, |field| incoming.present[field].value(entity as usize)) {
                self.remove(entity);
            }
        }
    }

    /// Notes the fields that an accepted entity has sent again. One may be the very reference that was waited for.
    pub(super) fn overtake(&mut self, later: u32) {
        let Self { plan, incoming, .. } = *self;
        for entity in self.before(later) {
            let (overtaken, needs) = (self.overtaken.entry(entity).or_default(), self.needs.entry(entity).or_default());
            let is_new = |field: &usize| {
                incoming.present[*field].value(entity as usize)
                    && incoming.replaces(plan, later, *field)
                    && !overtaken.contains(field)
            };
            let fields: Vec<_> = (0..plan.fields.len()).filter(is_new).collect();
            needs.retain(|need| !fields.contains(&need.field));
            if fields.iter().any(|field| plan.fields[*field].attribute.referenced().next().is_some()) {
                self.called.push_back(entity);
            }
            overtaken.extend(fields);
        }
    }

    /// Notes that an entity has gained a link.
    pub(super) fn call(&mut self, linked: u32) {
        let identity = self.identity(linked);
        let needs_it = |entity: &&u32| {
            self.needs.get(*entity).is_some_and(|needs| needs.iter().any(|need| need.identity == Some(identity)))
        };
        self.called.extend(self.for_identity.get(&identity).into_iter().flatten().filter(needs_it));
    }

    /// The next entity whose wait is over.
    pub(super) fn next(&mut self, turns: &Turns, records: &Records) -> Option<u32> {
        let is_over =
            |entity: &u32| self.needs.get(entity).is_some_and(|all| all.iter().all(|need| turns.is_met(need, records)));
        let entity = std::iter::from_fn(|| self.called.pop_front()).find(is_over)?;
        self.remove(entity);
        Some(entity)
    }
}
