//! Comparing entities with the earlier members of their blocks, ahead of their turns and in parallel.

use rayon::prelude::*;

use super::Blocks;
use super::groups::Groups;
use super::rules::Comparison;
use crate::hub::NONE;
use crate::hub::plan::Tuning;
use crate::hub::prefetch::GROUP;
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
    /// The blocks that were too costly to finish. Nobody sits in them, so their hits count for nothing.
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

/// An entity and a member.
type Pair = (u32, u32);

/// One thread's share of a speculation.
#[derive(Default)]
struct Share {
    /// The pairs that the sketches admit, waiting to be compared as a group.
    candidates: Vec<Pair>,
    /// An entity's hits are next to each other.
    hits: Vec<Pair>,
    crowded: Vec<u32>,
    /// For each fuzzy part, the sketches of the current block's members.
    sketches: Vec<Vec<u64>>,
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
        let start = || Share { sketches: vec![Vec::new(); self.blocks.clause.fuzzy.len()], ..Share::default() };
        let sift = |mut share: Share, block| {
            self.sift_block(block, &mut share);
            share
        };
        let finish = |mut share: Share| {
            self.compare_candidates(&mut share);
            share
        };
        let shares: Vec<Share> = blocks.fold(start, sift).map(finish).collect();
        let mut crowded = vec![false; self.blocks.len()];
        shares.iter().flat_map(|share| &share.crowded).for_each(|block| crowded[*block as usize] = true);
        let hits = Groups::new(self.last_rules.len(), shares.iter().flat_map(|share| share.hits.iter().copied()));
        Speculation { hits, crowded }
    }

    #[inline]
    fn cell(&self, member: u32, field: usize) -> Cell {
        match member.checked_sub(self.records.fetched as u32) {
            Some(entity) => Cell(entity),
            None => self.records.golden(member, field),
        }
    }

    /// Pairs each entity that searches a block with the earlier members that its sketches admit.
    fn sift_block(&self, block: u32, share: &mut Share) {
        let (clause, pool) = (self.blocks.clause, &self.records.pool);
        let members = self.members.of_block.get(block);
        if members.len() > self.tuning.crowd {
            return share.crowded.push(block);
        }
        for ((part, _), sketches) in clause.fuzzy.iter().zip(&mut share.sketches) {
            sketches.clear();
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
            self.admit(entity, earlier, share);
            share.candidates.extend(share.admitted.iter().map(|position| (entity, members[*position as usize])));
            if share.candidates.len() >= GROUP {
                self.compare_candidates(share);
                if share.crowded.last() == Some(&block) {
                    return;
                }
            }
        }
    }

    /// Finds which of the current block's first `earlier` members every fuzzy part admits.
    fn admit(&self, entity: u32, earlier: usize, share: &mut Share) {
        let Share { sketches, admitted, .. } = share;
        let mut parts = self.blocks.clause.fuzzy.iter().zip(sketches);
        let ours = |part: &Comparison| self.records.pool.digest(part.ours, Cell(entity));
        match parts.next() {
            Some(((part, threshold), theirs)) => threshold.sift(ours(part), &theirs[..earlier], admitted),
            None => {
                admitted.clear();
                admitted.extend(0..earlier as u32);
            }
        }
        for ((part, threshold), theirs) in parts {
            admitted.retain(|position| threshold.admits(ours(part), theirs[*position as usize]));
        }
    }

    /// Keeps the candidates that match. An entity with too many hits makes its block crowded.
    fn compare_candidates(&self, share: &mut Share) {
        let (clause, pool) = (self.blocks.clause, &self.records.pool);
        let Share { candidates, hits, crowded, .. } = share;
        for group in candidates.chunks(GROUP) {
            group
                .iter()
                .filter(|(_, member)| (*member as usize) < self.records.fetched)
                .for_each(|(_, record)| self.records.prefetch_golden(*record));
            pool.prefetch(group.iter().flat_map(|&(entity, member)| {
                let ours = clause.our_fields.iter().map(move |field| (*field, Cell(entity)));
                ours.chain(clause.fields.iter().map(move |field| (*field, self.cell(member, *field))))
            }));
            for &(entity, member) in group {
                let is_full =
                    hits.len().checked_sub(self.tuning.crowded_hits).is_some_and(|first| hits[first].0 == entity);
                if is_full {
                    let block = self.blocks.searched_by[entity as usize];
                    crowded.extend((crowded.last() != Some(&block)).then_some(block));
                } else if clause.holds_as_sketched(pool, entity, &|field| self.cell(member, field)) {
                    hits.push((entity, member));
                }
            }
        }
        candidates.clear();
    }
}
