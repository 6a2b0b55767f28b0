//! What a steward has decided about the entities of a batch.

use super::Rehearsal;
use crate::error::{Problem, Result};

/// For a load, the default: nothing is decided.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ruling {
    /// Whether they need no further approval.
    pub is_approved: bool,
    /// Where those that have no link go, in place of being matched. That needs no approval either.
    pub placement: Option<Placement>,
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
        static NONE: Ruling =
            Ruling { is_approved: false, placement: None, skipped_steps: Vec::new(), rehearsal: None };
        &NONE
    }

    pub(super) fn is_none(&self) -> bool {
        !self.is_approved && self.placement.is_none() && self.skipped_steps.is_empty()
    }

    /// Fails if a step that is to be skipped is none of the hub's.
    pub(super) fn check_steps(&self, steps: &[&str]) -> Result<()> {
        let Some(name) = self.skipped_steps.iter().find(|name| !steps.contains(&name.as_str())) else { return Ok(()) };
        Err(Problem::new(format!("the hub has no data quality step `{name}`")).suggest(name, steps).invalid())
    }

    /// Fails if the entities are to join one record, and some are `linked` to another.
    pub(super) fn check_links(&self, mut linked: impl Iterator<Item = i64>) -> Result<()> {
        let Some(other) = self.record().and_then(|chosen| linked.find(|id| *id != chosen)) else { return Ok(()) };
        let problem = Problem::new(format!("an entry's entity is already linked to golden record {other}"));
        Err(problem.hint("`golden unlink` and `golden merge` move a link").refused())
    }

    /// The golden id that the entities are to be linked to.
    pub(super) fn record(&self) -> Option<i64> {
        if let Some(Placement::Record(id)) = self.placement { Some(id) } else { None }
    }
}
