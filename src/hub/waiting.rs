//! Entities that wait for a record of their own hub. Each is taken again as soon as all that it refers to exists.

use std::collections::{BTreeSet, VecDeque};

use hashbrown::HashMap;

use super::incoming::Incoming;
use super::plan::Plan;
use super::prepare::Turns;
use super::records::Records;
use crate::error::Result;
use crate::exec::Cause;

/// The causes of entries that are resubmitted with nobody looking.
pub(super) const WAITING_CAUSES: [Cause; 2] = [Cause::ReferenceUnknown, Cause::MatchReferenceUnknown];

#[derive(Default)]
pub(super) struct Waiting {
    /// By entity: the symbols that must resolve.
    awaited: HashMap<u32, Vec<i64>>,
    /// By identity: the entities that have waited for it, and those that have waited with it as their own.
    for_identity: HashMap<u32, BTreeSet<u32>>,
    of_identity: HashMap<u32, Vec<u32>>,
    /// Entities for which something has arrived, in the order in which they are looked at.
    called: VecDeque<u32>,
}

impl Waiting {
    pub(super) fn is_empty(&self) -> bool {
        self.awaited.is_empty()
    }

    /// Has a refused entity wait, if the sub-batch could bring what it lacks.
    pub(super) fn add(&mut self, turns: &Turns, incoming: &Incoming, entity: u32, cause: Cause) -> Result<()> {
        if !WAITING_CAUSES.contains(&cause) {
            return Ok(());
        }
        let symbols: Option<Vec<i64>> = turns.awaited(entity, cause)?.into_iter().collect();
        if let Some(symbols) = symbols.filter(|symbols| !symbols.is_empty()) {
            for identity in symbols.iter().filter_map(|symbol| turns.identity(*symbol)) {
                self.for_identity.entry(identity).or_default().insert(entity);
            }
            self.of_identity.entry(incoming.identities.of_entity[entity as usize]).or_default().push(entity);
            self.awaited.insert(entity, symbols);
        }
        Ok(())
    }

    /// Forgets the entities whose entries a later one supersedes.
    pub(super) fn supersede(&mut self, plan: &Plan, incoming: &Incoming, later: u32) {
        self.forget(incoming, later, |entity| {
            incoming.covers(plan, later, |field| incoming.present[field].value(entity as usize))
        });
    }

    /// Forgets the entities that have stale values now that a later one is accepted. A resubmission leaves those out.
    pub(super) fn overtake(&mut self, plan: &Plan, incoming: &Incoming, later: u32) {
        self.forget(incoming, later, |_| (0..plan.fields.len()).any(|field| incoming.replaces(plan, later, field)));
    }

    /// Forgets some of the entities that arrived before another of their own id.
    fn forget(&mut self, incoming: &Incoming, later: u32, is_due: impl Fn(u32) -> bool) {
        let Some(earlier) = self.of_identity.get_mut(&incoming.identities.of_entity[later as usize]) else { return };
        let is_due = |entity: &mut u32| incoming.lineage(*entity) < incoming.lineage(later) && is_due(*entity);
        earlier.extract_if(.., is_due).for_each(|entity| _ = self.awaited.remove(&entity));
    }

    /// Notes that an identity has gained a link.
    pub(super) fn call(&mut self, identity: u32) {
        self.called.extend(self.for_identity.get(&identity).into_iter().flatten());
    }

    /// The next entity whose wait is over.
    pub(super) fn next(&mut self, turns: &Turns, records: &Records) -> Option<u32> {
        let is_over = |entity: &u32| {
            self.awaited.get(entity).is_some_and(|all| all.iter().all(|symbol| turns.resolves(*symbol, records)))
        };
        let entity = std::iter::from_fn(|| self.called.pop_front()).find(is_over)?;
        self.awaited.remove(&entity).map(|_| entity)
    }
}
