//! What staged entities would do, worked out by the very steps that would take them.

use super::apply::Effect;
use super::incoming::Incoming;
use super::plan::Plan;
use super::reasons::Refusal;
use super::records::Records;
use crate::exec::Cause;

/// The two trials of staged entities. Neither opens a quarantine entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rehearsal {
    /// Each meets the hub as it is, and changes nothing.
    AgainstGolden,
    /// They go into a hub of their own, in which any hit is a duplicate.
    AgainstStaged,
}

/// What became of one entity in a rehearsal.
pub(crate) struct Preview {
    /// The id that it would have as a quarantine entry.
    pub entry: i64,
    /// The record that it is linked to, or would be.
    pub golden_id: Option<i64>,
    /// Whether it has a link already, and so is not matched.
    pub is_linked: bool,
    /// The number of the rule that would link it.
    pub rule: Option<u32>,
    pub outcome: Result<Effect, Box<Objection>>,
}

/// Why an entity would be quarantined.
pub(crate) struct Objection {
    pub cause: Cause,
    pub reason: String,
    pub candidates: Vec<i64>,
}

/// An entity that would be accepted, its effect, and the record and rule of its match.
pub(super) type Accepted = (u32, Effect, Option<(u32, u32)>);

/// The previews of one sub-batch, in order.
pub(super) fn previews(
    incoming: &Incoming,
    records: &Records,
    accepted: Vec<Accepted>,
    refusals: &[Refusal],
) -> impl Iterator<Item = Preview> + use<> {
    let preview = |entity: u32, matched: Option<(u32, u32)>, outcome| {
        let linked = records.link_of(entity).map(|link| records.link(link).record);
        Preview {
            entry: incoming.entry_id(entity),
            golden_id: linked.or(matched.map(|(record, _)| record)).map(|record| records.record(record).id),
            is_linked: linked.is_some(),
            rule: matched.map(|(_, rule)| rule),
            outcome,
        }
    };
    let refused = refusals.iter().map(|Refusal { entity, cause, reason, candidates, .. }| {
        let objection = Objection { cause: *cause, reason: reason.to_string(), candidates: candidates.clone() };
        preview(*entity, None, Err(objection.into()))
    });
    let accepted = accepted.into_iter().map(|(entity, effect, matched)| preview(entity, matched, Ok(effect)));
    let mut all: Vec<_> = accepted.chain(refused).collect();
    all.sort_by_key(|preview| preview.entry);
    all.into_iter()
}

impl Plan<'_> {
    /// Whether entities leave the records as they are.
    pub(super) fn is_frozen(&self) -> bool {
        self.ruling.rehearsal == Some(Rehearsal::AgainstGolden)
    }
}
