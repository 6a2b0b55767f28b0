//! The turns that an entity's past should have, given what has been rolled back and reloaded.

use std::collections::{HashMap, HashSet};

use super::Timeline;
use crate::lake::{Journal, Turn};
use crate::model::Fill;

/// Where in the past something stands: a batch's log entry, a delivery of that batch, and the batch's id.
type Place = (u64, u64, u64);

impl Timeline<'_> {
    pub(super) fn order(&self) -> Vec<Turn> {
        let (places, gone) = (self.places_of_deliveries(), self.gone());
        let deliveries =
            |batch: u64| self.journals(batch).iter().flat_map(|journal| journal.deliveries.iter().copied());
        // A load's deliveries each have a place, so that a reloaded one can come between two others.
        let mut items: Vec<(Place, u64, Option<u64>)> = Vec::new();
        for (batch, original) in self.batches.iter().filter(|(id, o)| !o.is_upkeep && !self.undone.batches.contains(id))
        {
            let mut left = deliveries(*batch).filter(|delivery| !gone.contains(delivery));
            let whole = ((original.version, 0, *batch), *batch, None);
            match original.journals.first() {
                None | Some(Journal { mode: Fill::Replace, .. }) => items.push(whole),
                Some(journal) if journal.deliveries.is_empty() => items.push(whole),
                Some(Journal { closing: Some(_), .. }) => items.extend(left.next().map(|_| whole)),
                Some(_) => items.extend(left.map(|delivery| (places[&delivery], *batch, Some(delivery)))),
            }
        }
        items.sort_unstable();
        let mut newest = (0, 0);
        let turn = |items: &[(Place, u64, Option<u64>)]| {
            let ((.., place), batch, first) = items[0];
            let own: HashSet<_> = items.iter().filter_map(|(.., delivery)| *delivery).collect();
            let is_out =
                |delivery: &u64| if first.is_some() { !own.contains(delivery) } else { gone.contains(delivery) };
            let mut without: Vec<_> = deliveries(batch).filter(is_out).collect();
            without.sort_unstable();
            newest = newest.max((self.batches[&batch].version, batch));
            Turn { batch, without, place, shape: newest.1 }
        };
        items.chunk_by(|a, b| (a.0.2, a.1) == (b.0.2, b.1)).map(turn).collect()
    }

    /// The journals of loads, with their batches' ids and log entries.
    fn loads(&self) -> impl Iterator<Item = (u64, u64, &Journal)> {
        let all = self.batches.iter().flat_map(|(id, o)| o.journals.iter().map(|journal| (*id, o.version, journal)));
        all.filter(|(.., journal)| journal.closing.is_none())
    }

    fn places_of_deliveries(&self) -> HashMap<u64, Place> {
        let mut places = HashMap::new();
        for (batch, version, journal) in self.loads() {
            for delivery in &journal.deliveries {
                let replaced = journal.replaces.get(delivery).filter(|_| journal.is_in_place).into_iter().flatten();
                let earlier = replaced.filter_map(|earlier| places.get(earlier).copied()).min();
                places.insert(*delivery, earlier.unwrap_or((version, *delivery, batch)));
            }
        }
        places
    }

    /// The deliveries that were rolled back, or that one which was not has replaced, however indirectly.
    fn gone(&self) -> HashSet<u64> {
        let mut rolled_back = self.undone.deliveries.clone();
        let undone = self.loads().filter(|(batch, ..)| self.undone.batches.contains(batch));
        rolled_back.extend(undone.flat_map(|(.., journal)| &journal.deliveries));
        let (mut replaced, reloads) = (HashSet::new(), Vec::from_iter(self.loads().flat_map(|(.., j)| &j.replaces)));
        for (delivery, earlier) in reloads.into_iter().rev() {
            if !rolled_back.contains(delivery) || replaced.contains(delivery) {
                replaced.extend(earlier);
            }
        }
        &rolled_back | &replaced
    }
}
