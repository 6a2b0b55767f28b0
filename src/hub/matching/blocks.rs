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
    /// The block that each entity searches: [`NONE`] if it will not be matched, or the clause does not apply to it or
    /// is compared in turn.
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
        let mut may_search = incoming.may_lack_link(linked);
        for ((may, operation), verdict) in may_search.iter_mut().zip(&incoming.operations).zip(&incoming.verdicts) {
            *may &= *operation == Operation::Upsert && *verdict != Verdict::RuleError;
        }
        let blocks = |clause| Self::new(plan, clause, &incoming.values, &may_search);
        plan.rules.clauses.par_iter().map(blocks).collect()
    }

    fn new(plan: &Plan, clause: &'a Clause, entities: &'a Values, may_search: &[bool]) -> Self {
        let (mut keys, mut by_key) = (Vec::<u64>::new(), HashTable::<u32>::new());
        let mut number = |key: u64| {
            let entry = by_key.entry(key, |block| keys[*block as usize] == key, |block| keys[*block as usize]);
            let new = || {
                keys.push(key);
                keys.len() as u32 - 1
            };
            *entry.or_insert_with(new).get()
        };
        let block = |(entity, may_search): (usize, &bool)| {
            if !may_search || clause.needs.iter().any(|term| entities.digests[*term][entity] == 0) {
                NONE
            } else if clause.is_in_turn() {
                clause.keys(plan, &|_| Some((entities, entity)), true).into_iter().for_each(|key| _ = number(key));
                NONE
            } else {
                number(clause.key(|part| entities.digests[part.ours][entity]))
            }
        };
        let searched_by: Vec<u32> = may_search.iter().enumerate().map(block).collect();
        Self { clause, entities, searched_by, keys, by_key, searchers: OnceLock::new(), crowd: plan.tuning.crowd }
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
        if self.clause.fuzzy.is_empty() || self.clause.is_in_turn() {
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
