//! What a steward has decided about the entities of a batch.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::Rehearsal;
use super::incoming::Incoming;
use super::store::KnownLink;
use crate::error::{Problem, Result};

/// For a load, the default: nothing is decided.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ruling {
    /// By the id of its entry, what an entity needs no further approval for: to change the record with this golden id,
    /// or with none to create one.
    pub approved: BTreeMap<i64, Option<i64>>,
    /// Where those that have no link go, in place of being matched. That needs no approval either.
    pub placement: Option<Placement>,
    /// By the id of its entry, the record that an entity goes to in place of that.
    pub matched: BTreeMap<i64, i64>,
    /// The data quality steps that they do not go through, by name.
    pub skipped_steps: Vec<String>,
    /// For staged entities, which trial this is.
    pub rehearsal: Option<Rehearsal>,
}

/// The record that a steward chose for an entity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    NewRecord,
    /// A live record, by its golden id.
    Record(i64),
}

impl Ruling {
    /// Nothing is decided.
    pub(crate) fn none() -> &'static Self {
        static NONE: LazyLock<Ruling> = LazyLock::new(Ruling::default);
        &NONE
    }

    pub(super) fn is_none(&self) -> bool {
        self.approved.is_empty()
            && self.placement.is_none()
            && self.matched.is_empty()
            && self.skipped_steps.is_empty()
            && self.rehearsal.is_none()
    }

    /// Fails if a step that is to be skipped is none of the hub's.
    pub(super) fn check_steps(&self, steps: &[&str]) -> Result<()> {
        let Some(name) = self.skipped_steps.iter().find(|name| !steps.contains(&name.as_str())) else { return Ok(()) };
        Err(Problem::new(format!("the hub has no data quality step `{name}`")).suggest(name, steps).invalid())
    }

    /// Fails if an entity is to join one record, and has a link to another.
    pub(super) fn check_links<'a>(
        &self,
        incoming: &Incoming,
        mut known: impl Iterator<Item = &'a KnownLink>,
    ) -> Result<()> {
        let is_elsewhere =
            |link: &&KnownLink| self.record_of(incoming, link.identity).is_some_and(|chosen| chosen != link.golden_id);
        let Some(other) = known.find(is_elsewhere) else { return Ok(()) };
        let (entry, id) = (incoming.entry_id(other.identity), other.golden_id);
        let problem = Problem::new(format!("the entity of entry {entry} is already linked to golden record {id}"));
        Err(problem.hint("`golden unlink` and `golden merge` move a link, once its record is live").refused())
    }

    /// What an entity is approved for, if it is.
    pub(super) fn approval_of(&self, incoming: &Incoming, entity: u32) -> Option<Option<i64>> {
        if self.approved.is_empty() { None } else { self.approved.get(&incoming.entry_id(entity)).copied() }
    }

    /// Where an entity goes if it has no link, in place of being matched.
    pub(super) fn placement_of(&self, incoming: &Incoming, entity: u32) -> Option<Placement> {
        let matched = if self.matched.is_empty() { None } else { self.matched.get(&incoming.entry_id(entity)) };
        matched.map(|id| Placement::Record(*id)).or(self.placement)
    }

    /// The golden ids that it names for some entities, ascending.
    pub(super) fn records(&self, incoming: &Incoming) -> Vec<i64> {
        let named =
            |entity| self.approval_of(incoming, entity).flatten().into_iter().chain(self.record_of(incoming, entity));
        let mut ids: Vec<_> = (0..incoming.len() as u32).flat_map(named).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// The golden id that an entity is to be linked to.
    fn record_of(&self, incoming: &Incoming, entity: u32) -> Option<i64> {
        if let Placement::Record(id) = self.placement_of(incoming, entity)? { Some(id) } else { None }
    }
}
