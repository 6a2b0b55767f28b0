//! References that are not enforced, and wait for their records. One to the hub itself is filled in as its record arrives.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use crate::hub::records::Sender;
use crate::hub::store::{Awaiting, Unresolved};

/// A link's identity, and a field.
type Key = (u32, usize);

/// The waiting references of the links that a sub-batch works on.
#[derive(Default)]
pub(super) struct Unenforced {
    /// With the identity that it waits for, if the sub-batch has that.
    waiting: HashMap<Key, (Option<u32>, Sender)>,
    /// By identity: those that have waited for it.
    for_identity: HashMap<u32, BTreeSet<Key>>,
    pub changes: Unresolved,
}

impl Unenforced {
    pub(super) fn new(stored: Vec<Awaiting>) -> Self {
        let mut all = Self::default();
        for Awaiting { identity, field, target, clock } in stored {
            all.watch((identity, field), target, Sender::Stored { clock });
        }
        all
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Has a reference that an entity sent at `clock` wait for an id, which may be that of the identity `target`.
    pub(super) fn add(&mut self, key: Key, (id, target): (String, Option<u32>), entity: u32, clock: i64) {
        self.watch(key, target, Sender::Entity(entity));
        self.changes.insert(key, Some((id, clock)));
    }

    fn watch(&mut self, key: Key, target: Option<u32>, sender: Sender) {
        self.waiting.insert(key, (target, sender));
        target.into_iter().for_each(|target| _ = self.for_identity.entry(target).or_default().insert(key));
    }

    /// Ends a reference's wait, if it has one.
    pub(super) fn remove(&mut self, key: Key) {
        if self.waiting.remove(&key).is_some() {
            self.changes.insert(key, None);
        }
    }

    /// Removes and returns the references that wait for an identity.
    pub(super) fn take(&mut self, identity: u32) -> Vec<(Key, Sender)> {
        let still_waiting = |key: Key| match self.waiting.get(&key) {
            Some((Some(target), sender)) if *target == identity => Some((key, *sender)),
            _ => None,
        };
        let due: Vec<_> = self.for_identity.remove(&identity).into_iter().flatten().filter_map(still_waiting).collect();
        due.iter().for_each(|(key, _)| self.remove(*key));
        due
    }
}
