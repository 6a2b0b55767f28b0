//! Comparing entities with the earlier members of their blocks, ahead of their turns and in parallel.

use rayon::prelude::*;

use super::Blocks;
use super::groups::Groups;
use super::lineup::Lineup;
use super::rules::Comparison;
use crate::hub::GROUP;
use crate::hub::NONE;
use crate::hub::incoming::Incoming;
use crate::hub::plan::Tuning;
use crate::hub::records::Records;
use crate::hub::values::Cell;

/// What is known about one clause before any entity is taken.
///
/// Members are numbered from 0: the fetched records, and then the entities.
pub(super) struct Speculation {
    /// By member: its block, or [`NONE`] if nobody searches that.
    pub block_of: Vec<u32>,
    /// By block.
    pub members: Groups,
    /// By entity: the earlier members that it matches.
    pub hits: Groups,
    /// The blocks that were too costly to finish. Nobody sits in them, so their hits count for nothing.
    pub crowded: Vec<bool>,
}

/// `is_due` says which entities are likely to reach the clause. No entity has changed `records` yet.
pub(super) fn speculate(
    blocks: &Blocks,
    incoming: &Incoming,
    records: &Records,
    tuning: Tuning,
    is_due: impl Fn(usize) -> bool + Sync,
) -> Speculation {
    let line_up_members = || {
        let block = |member: usize| match member.checked_sub(records.fetched) {
            Some(entity) if incoming.operations[entity].contributes() => blocks.find_for(entity),
            None if records.record(member as u32).live => blocks.find(key_of(blocks, records, member as u32)),
            _ => NONE,
        };
        let members = (0..records.fetched + incoming.len()).into_par_iter().with_min_len(4096);
        let block_of: Vec<u32> = members.map(block).collect();
        let sketch =
            |part: &Comparison, member| records.pool.digest(part.theirs, cell_of(records, member, part.their_field));
        (Lineup::new(blocks, &block_of, sketch), block_of)
    };
    let line_up_searchers = || {
        let due = |(entity, block): (usize, &u32)| if is_due(entity) { *block } else { NONE };
        let block_of: Vec<u32> = blocks.searched_by.iter().enumerate().map(due).collect();
        Lineup::new(blocks, &block_of, |part, entity| records.pool.digest(part.ours, Cell(entity)))
    };
    let ((members, block_of), searchers) = rayon::join(line_up_members, line_up_searchers);
    let shares = Speculator { blocks, members: &members, searchers, records, tuning }.run();
    let mut crowded = vec![false; blocks.len()];
    shares.iter().flat_map(|share| &share.crowded).for_each(|block| crowded[*block as usize] = true);
    let hits = Groups::new(incoming.len(), shares.iter().flat_map(|share| share.hits.iter().copied()));
    Speculation { block_of, members: members.items, hits, crowded }
}

/// A member's value.
#[inline]
fn cell_of(records: &Records, member: u32, field: usize) -> Cell {
    member.checked_sub(records.fetched as u32).map_or_else(|| records.golden(member, field), Cell)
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
    admitted: Vec<u32>,
}

/// The comparisons of one clause.
struct Speculator<'a> {
    blocks: &'a Blocks<'a>,
    members: &'a Lineup,
    searchers: Lineup,
    records: &'a Records<'a>,
    tuning: Tuning,
}

impl Speculator<'_> {
    fn run(self) -> Vec<Share> {
        let sift = |mut share: Share, block| {
            self.sift_block(block, &mut share);
            share
        };
        let finish = |mut share: Share| {
            self.compare_candidates(&mut share);
            share
        };
        (0..self.blocks.len() as u32).into_par_iter().with_min_len(64).fold(Share::default, sift).map(finish).collect()
    }

    /// Pairs each entity that searches a block with the earlier members that its sketches admit.
    fn sift_block(&self, block: u32, share: &mut Share) {
        let members = self.members.of(block);
        if members.len() > self.tuning.crowd {
            return share.crowded.push(block);
        }
        let mut earlier = 0;
        for (position, &entity) in self.searchers.of(block).iter().enumerate() {
            let own_number = self.records.fetched as u32 + entity;
            earlier += members[earlier..].iter().take_while(|member| **member < own_number).count();
            let sketch = |part, _: &Comparison| self.searchers.sketch(part, block, position);
            self.members.sift(self.blocks.clause, block, earlier, sketch, &mut share.admitted);
            share.candidates.extend(share.admitted.iter().map(|position| (entity, members[*position as usize])));
            if share.candidates.len() >= GROUP {
                self.compare_candidates(share);
                if share.crowded.last() == Some(&block) {
                    return;
                }
            }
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
                ours.chain(clause.fields.iter().map(move |field| (*field, cell_of(self.records, member, *field))))
            }));
            for &(entity, member) in group {
                let is_full =
                    hits.len().checked_sub(self.tuning.crowded_hits).is_some_and(|first| hits[first].0 == entity);
                if is_full {
                    let block = self.blocks.searched_by[entity as usize];
                    crowded.extend((crowded.last() != Some(&block)).then_some(block));
                } else if clause.holds_as_sketched(pool, entity, &|field| cell_of(self.records, member, field)) {
                    hits.push((entity, member));
                }
            }
        }
        candidates.clear();
    }
}
