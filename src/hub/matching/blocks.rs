//! The blocks that a sub-batch's entities search. A record in no such block cannot be hit.

use std::sync::OnceLock;

use hashbrown::HashTable;
use rayon::prelude::*;

use super::Clause;
use super::lineup::Lineup;
use super::rules::Comparison;
use crate::exec::Verdict;
use crate::hub::NONE;
use crate::hub::incoming::{Incoming, Operation};
use crate::hub::plan::Plan;
use crate::hub::values::Values;

/// One clause's blocks, numbered in the order in which entities first search them.
pub(crate) struct Blocks<'a> {
    pub clause: &'a Clause,
    entities: &'a Values,
    /// The block that each entity searches: [`NONE`] if it will not be matched, or the clause does not apply to it.
    pub searched_by: Vec<u32>,
    keys: Vec<u64>,
    by_key: HashTable<u32>,
    searchers: OnceLock<Lineup>,
    crowd: usize,
}

impl<'a> Blocks<'a> {
    /// `linked` are the identities that have a link when the sub-batch begins.
    pub(in crate::hub) fn of_all_clauses(
        plan: &'a Plan,
        incoming: &'a Incoming,
        linked: impl Iterator<Item = u32>,
    ) -> Vec<Self> {
        let may_search = may_search(incoming, linked);
        let blocks = |clause| Self::new(clause, &incoming.values, &may_search, plan.tuning.crowd);
        plan.rules.clauses.par_iter().map(blocks).collect()
    }

    fn new(clause: &'a Clause, entities: &'a Values, may_search: &[bool], crowd: usize) -> Self {
        let (mut keys, mut by_key) = (Vec::<u64>::new(), HashTable::<u32>::new());
        let block = |(entity, may_search): (usize, &bool)| {
            if !may_search || clause.needs.iter().any(|term| entities.digests[*term][entity] == 0) {
                return NONE;
            }
            let key = clause.key(|part| entities.digests[part.ours][entity]);
            let entry = by_key.entry(key, |block| keys[*block as usize] == key, |block| keys[*block as usize]);
            let new = || {
                keys.push(key);
                keys.len() as u32 - 1
            };
            *entry.or_insert_with(new).get()
        };
        let searched_by: Vec<u32> = may_search.iter().enumerate().map(block).collect();
        Self { clause, entities, searched_by, keys, by_key, searchers: OnceLock::new(), crowd }
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    /// The block with a key, or [`NONE`].
    #[inline]
    pub(crate) fn find(&self, key: u64) -> u32 {
        self.by_key.find(key, |block| self.keys[*block as usize] == key).map_or(NONE, |block| *block)
    }

    /// As [`Self::find`], for the key that an entity's values would give a record. That is usually the one it searches.
    #[inline]
    pub(super) fn find_for(&self, entity: usize) -> u32 {
        let key = self.clause.key(|part| self.entities.digests[part.theirs][entity]);
        match self.searched_by[entity] {
            _ if key == 0 => NONE,
            block if self.keys.get(block as usize) == Some(&key) => block,
            _ => self.find(key),
        }
    }

    /// Whether some entity might hit a record of `block`, of which only the digests by term are known.
    pub(crate) fn might_hit(&self, block: u32, digest: impl Fn(usize) -> u64, scratch: &mut Vec<u32>) -> bool {
        if self.clause.fuzzy.is_empty() {
            return true;
        }
        let sketch = |part: &Comparison, entity: u32| self.entities.digests[part.ours][entity as usize];
        let searchers = self.searchers.get_or_init(|| Lineup::new(self, &self.searched_by, sketch));
        let count = searchers.of(block).len();
        if count > self.crowd {
            return true;
        }
        searchers.sift(self.clause, block, count, |_, part| digest(part.theirs), scratch);
        !scratch.is_empty()
    }
}

/// Which entities might have no link when their turn comes, and so go on to be matched.
fn may_search(incoming: &Incoming, linked: impl Iterator<Item = u32>) -> Vec<bool> {
    let mut surely_linked = vec![false; incoming.len()];
    linked.for_each(|identity| surely_linked[identity as usize] = true);
    let entities = incoming.operations.iter().zip(&incoming.verdicts).zip(&incoming.identities.of_entity);
    let may_search = entities.map(|((operation, verdict), identity)| match operation {
        Operation::Upsert => *verdict != Verdict::RuleError && !surely_linked[*identity as usize],
        Operation::Delete => {
            surely_linked[*identity as usize] = false;
            false
        }
        _ => false,
    });
    may_search.collect()
}
