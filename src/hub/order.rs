//! Giving each entity of a sub-batch its turn: in load order, but for those that wait for a record of their own hub.

use std::collections::BTreeMap;

use super::GROUP;
use super::apply::{Effect, Hub};
use super::dormant::Entry;
use super::incoming::Operation;
use super::prepare::{Turn, Turns};
use super::reasons::Refusal;
use super::store::Unresolved;
use super::waiting::Waiting;
use crate::error::Result;

/// What taking the entities has left to write, beside the records.
pub(super) struct Applied<'a> {
    /// In order of entity.
    pub refusals: Vec<Refusal<'a>>,
    /// The dormant entries that were taken again.
    pub woken: Vec<Entry>,
    pub unresolved: Unresolved,
}

/// Takes every entity.
pub(super) fn take_all<'a>(mut hub: Hub<'a, '_>, mut turns: Turns) -> Result<Applied<'a>> {
    let (incoming, is_uneventful) = (hub.incoming, turns.are_uneventful());
    let mut waiting = Waiting::new(hub.plan, incoming, &turns)?;
    let (mut refusals, mut woken) = (BTreeMap::new(), BTreeMap::new());
    for latest in incoming.dormant.len() as u32..incoming.len() as u32 {
        if (latest as usize).is_multiple_of(GROUP) {
            hub.look_ahead(latest);
        }
        if !waiting.is_empty() {
            waiting.supersede(latest);
        }
        // The entity, and then any that were waiting for it.
        let mut entity = latest;
        loop {
            let operation = incoming.operations[entity as usize];
            if operation == Operation::Filtered {
                break;
            }
            if !is_uneventful {
                let turn = match operation.contributes() {
                    true => turns.begin(hub.records, entity, waiting.overtaken(entity))?,
                    false => Turn::default(),
                };
                hub.begin(turn, entity != latest);
            }
            match hub.take(entity, operation) {
                Ok(_) if is_uneventful => break,
                Ok(effect) => {
                    turns.end(hub.records, entity, &hub.faults);
                    waiting.overtake(entity);
                    if matches!(effect, Effect::Created | Effect::Linked) {
                        turns.fill_in(hub.records, entity, |records, own| hub.matcher.follow(records, own, entity));
                        waiting.call(entity);
                    }
                }
                Err(refusal) => {
                    waiting.add(&turns, entity, refusal.cause)?;
                    refusals.insert(entity, refusal);
                }
            }
            let Some(next) = waiting.next(&turns, hub.records) else { break };
            hub.records.take_again(next, latest);
            refusals.remove(&next);
            woken.extend(incoming.dormant.get(next as usize).map(|entry| (next, entry.clone())));
            entity = next;
        }
    }
    let (refusals, woken) = (refusals.into_values().collect(), woken.into_values().collect());
    Ok(Applied { refusals, woken, unresolved: turns.into_unresolved() })
}
