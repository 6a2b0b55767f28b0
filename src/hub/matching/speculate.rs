//! Comparing entities with the earlier members of their blocks, ahead of their turns and in parallel.

use rayon::prelude::*;

use super::Blocks;
use super::groups::Groups;
use crate::hub::NONE;
use crate::hub::plan::Tuning;
use crate::hub::records::Records;
use crate::hub::values::Cell;

/// The members of one clause's blocks. They are numbered from 0: the fetched records, and then the entities.
pub(super) struct Members {
    /// [`NONE`] for a member of no block that is searched.
    pub block_of: Vec<u32>,
    pub of_block: Groups,
}

/// What is known about one clause before any entity is taken.
pub(super) struct Speculation {
    /// For each entity, the earlier members that it matches.
    pub hits: Groups,
    /// The blocks that were too costly to finish. Their hits are incomplete.
    pub crowded: Vec<bool>,
}

impl Members {
    pub(super) fn new(blocks: &Blocks, records: &Records, contributes: impl Fn(usize) -> bool + Sync) -> Self {
        let block = |member: usize| match member.checked_sub(records.fetched) {
            Some(entity) if contributes(entity) => blocks.find_for(entity),
            None if records.record(member as u32).live => blocks.find(key_of(blocks, records, member as u32)),
            _ => NONE,
        };
        let members = 0..records.fetched + blocks.searched_by.len();
        let block_of: Vec<u32> = members.into_par_iter().with_min_len(4096).map(block).collect();
        Self { of_block: Groups::invert(blocks.len(), &block_of), block_of }
    }
}

/// A record's key, by its golden values of the moment.
pub(super) fn key_of(blocks: &Blocks, records: &Records, record: u32) -> u64 {
    blocks.clause.key(|part| records.pool.digest(part.theirs, records.golden(record, part.their_field)))
}

/// One thread's share of a speculation.
#[derive(Default)]
struct Share {
    /// An entity and a member.
    hits: Vec<(u32, u32)>,
    crowded: Vec<u32>,
    sketches: Vec<u64>,
    admitted: Vec<u32>,
}

/// The comparisons of one clause.
pub(super) struct Speculator<'a> {
    pub blocks: &'a Blocks<'a>,
    pub members: &'a Members,
    /// Not yet changed by any entity.
    pub records: &'a Records<'a>,
    /// For each entity, the last rule that it is likely to reach.
    pub last_rules: &'a [u32],
    pub tuning: Tuning,
}

impl Speculator<'_> {
    pub(super) fn run(&self) -> Speculation {
        let blocks = (0..self.blocks.len() as u32).into_par_iter().with_min_len(64);
        let compare = |mut share: Share, block| {
            let earlier_hits = share.hits.len();
            if !self.compare_block(block, &mut share) {
                share.hits.truncate(earlier_hits);
                share.crowded.push(block);
            }
            share
        };
        let shares: Vec<Share> = blocks.fold(Share::default, compare).collect();
        let mut crowded = vec![false; self.blocks.len()];
        shares.iter().flat_map(|share| &share.crowded).for_each(|block| crowded[*block as usize] = true);
        let hits = Groups::new(self.last_rules.len(), shares.iter().flat_map(|share| share.hits.iter().copied()));
        Speculation { hits, crowded }
    }

    fn cell(&self, member: u32, field: usize) -> Cell {
        match member.checked_sub(self.records.fetched as u32) {
            Some(entity) => Cell(entity),
            None => self.records.golden(member, field),
        }
    }

    /// Returns false if the block turns out to be crowded.
    fn compare_block(&self, block: u32, share: &mut Share) -> bool {
        let (clause, pool) = (self.blocks.clause, &self.records.pool);
        let members = self.members.of_block.get(block);
        if members.len() > self.tuning.crowd {
            return false;
        }
        let Share { hits, sketches, admitted, .. } = share;
        sketches.clear();
        if let Some((part, _)) = clause.fuzzy.first() {
            sketches
                .extend(members.iter().map(|member| pool.digest(part.theirs, self.cell(*member, part.their_field))));
        }
        let mut earlier = 0;
        for &entity in self.blocks.searchers.get(block) {
            if (self.last_rules[entity as usize] as usize) < clause.rule {
                continue;
            }
            let own_number = self.records.fetched as u32 + entity;
            earlier += members[earlier..].iter().take_while(|member| **member < own_number).count();
            match clause.fuzzy.first() {
                Some((part, threshold)) => {
                    threshold.sift(pool.digest(part.ours, Cell(entity)), &sketches[..earlier], admitted);
                }
                None => {
                    admitted.clear();
                    admitted.extend(0..earlier as u32);
                }
            }
            let most = hits.len() + self.tuning.crowded_hits;
            for member in admitted.iter().map(|position| members[*position as usize]) {
                if clause.holds(pool, entity, &|field| self.cell(member, field)) {
                    hits.push((entity, member));
                    if hits.len() > most {
                        return false;
                    }
                }
            }
        }
        true
    }
}
