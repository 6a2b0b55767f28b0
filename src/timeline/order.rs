//! The turns that an entity's past should have, given what has been rolled back and reloaded.

use std::collections::{HashMap, HashSet};

use super::Timeline;
use crate::lake::{Journal, Turn};
use crate::model::Fill;

/// Where in the past something stands.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// The log entry of `batch`.
    version: u64,
    /// A delivery of that batch, then each late one that came before the last, then [`u64::MAX`].
    path: Vec<u64>,
    batch: u64,
}

impl Place {
    fn of(version: u64, delivery: u64, batch: u64) -> Self {
        Self { version, path: vec![delivery, u64::MAX], batch }
    }

    /// The place of a late delivery: just before this one, and after those that were put there earlier.
    fn preceded_by(&self, late: u64) -> Self {
        Self { path: [&self.path[..self.path.len() - 1], &[late, u64::MAX]].concat(), ..*self }
    }
}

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
            let whole = (Place::of(original.version, 0, *batch), *batch, None);
            match original.journals.first() {
                None | Some(Journal { mode: Fill::Replace, .. }) => items.push(whole),
                Some(journal) if journal.deliveries.is_empty() => items.push(whole),
                Some(Journal { closing: Some(_), .. }) => items.extend(left.next().map(|_| whole)),
                Some(_) => items.extend(left.map(|delivery| (places[&delivery].clone(), *batch, Some(delivery)))),
            }
        }
        items.sort_unstable();
        let mut newest = (0, 0);
        let turn = |items: &[(Place, u64, Option<u64>)]| {
            let (Place { batch: place, .. }, batch, first) = items[0];
            let own: HashSet<_> = items.iter().filter_map(|(.., delivery)| *delivery).collect();
            let is_out =
                |delivery: &u64| if first.is_some() { !own.contains(delivery) } else { gone.contains(delivery) };
            let mut without: Vec<_> = deliveries(batch).filter(is_out).collect();
            without.sort_unstable();
            newest = newest.max((self.batches[&batch].version, batch));
            Turn { batch, without, place, shape: newest.1 }
        };
        items.chunk_by(|a, b| (a.0.batch, a.1) == (b.0.batch, b.1)).map(turn).collect()
    }

    /// The journals of loads, with their batches' ids and log entries.
    fn loads(&self) -> impl Iterator<Item = (u64, u64, &Journal)> {
        let all = self.batches.iter().flat_map(|(id, o)| o.journals.iter().map(|journal| (*id, o.version, journal)));
        all.filter(|(.., journal)| journal.closing.is_none())
    }

    fn places_of_deliveries(&self) -> HashMap<u64, Place> {
        let mut places = HashMap::<u64, Place>::new();
        for (batch, version, journal) in self.loads() {
            for delivery in &journal.deliveries {
                let replaced = journal.replaces.get(delivery).filter(|_| journal.is_in_place).into_iter().flatten();
                let earlier = replaced.filter_map(|earlier| places.get(earlier).cloned()).min();
                let late = || Some(places.get(journal.precedes.get(delivery)?)?.preceded_by(*delivery));
                let own = Place::of(version, if journal.mode == Fill::Replace { 0 } else { *delivery }, batch);
                places.insert(*delivery, earlier.or_else(late).unwrap_or(own));
            }
        }
        places
    }

    /// The deliveries that were rolled back, or that one which was not has replaced, however indirectly.
    pub(super) fn gone(&self) -> HashSet<u64> {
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
