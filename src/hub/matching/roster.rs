//! Where the live records are under a clause that is compared in turn, with the digests of each of their items.

use hashbrown::HashMap;

use super::rules::Comparison;
use super::way::{Side, Way};
use super::{Blocks, Clause};
use crate::hub::NONE;
use crate::hub::plan::Plan;
use crate::hub::records::Records;
use crate::hub::values::Cell;
use crate::vector::vectorised;

/// The live records in each block of one such clause.
pub(super) struct Roster<'a> {
    plan: &'a Plan<'a>,
    way: &'a Way,
    blocks: Blocks<'a>,
    /// By block.
    members: HashMap<u32, Members>,
    /// By record.
    placings: Vec<Placing>,
    /// By block: how many live records have its key, fetched or not.
    populations: Vec<u32>,
}

#[derive(Default)]
struct Placing {
    blocks: Vec<u32>,
    /// How often the record has left its blocks.
    moves: u32,
}

/// The items that have one block's key. Those of a record that has moved since stay until the block is next searched.
#[derive(Default)]
struct Members {
    items: Vec<Member>,
    /// By item, and then by compared part.
    digests: Vec<u64>,
    has_stale: bool,
}

#[derive(Clone, Copy)]
struct Member {
    record: u32,
    moves: u32,
    /// Its place in its record's collection.
    item: u32,
}

impl<'a> Roster<'a> {
    pub(super) fn new(plan: &'a Plan, records: &Records, blocks: Blocks<'a>, populations: Vec<u32>) -> Option<Self> {
        let way = blocks.clause.in_turn.as_ref()?;
        let mut roster = Self { plan, way, blocks, members: HashMap::new(), placings: Vec::new(), populations };
        (0..records.fetched as u32)
            .filter(|record| records.record(*record).live)
            .for_each(|record| roster.place(records, record));
        Some(roster)
    }

    pub(super) fn clause(&self) -> &'a Clause {
        self.blocks.clause
    }

    fn blocks_for(&self, side: Side, of_entity: bool) -> Vec<u32> {
        let keys = self.clause().keys(self.plan, side, of_entity).into_iter();
        keys.map(|key| self.blocks.find(key)).filter(|block| *block != NONE).collect()
    }

    fn applies(&self, records: &Records, entity: u32) -> bool {
        self.clause().needs.iter().all(|term| records.pool.digest(*term, Cell(entity)) != 0)
    }

    /// The most records in a block that an entity searches.
    pub(super) fn population(&self, records: &Records, entity: u32) -> u32 {
        if !self.applies(records, entity) {
            return 0;
        }
        let blocks = self.blocks_for(&|_| records.pool.locate(Cell(entity)), true);
        blocks.into_iter().map(|block| self.populations[block as usize]).max().unwrap_or(0)
    }

    /// The block of an item of an entity or else of a record, if it can match there. Sets `digests` to the item's.
    fn block_of(&self, side: Side, of_entity: bool, item: usize, digests: &mut Vec<u64>) -> Option<u32> {
        digests.clear();
        digests.extend(self.way.digests(self.plan, side, of_entity, item));
        let position = |part: &Comparison| self.way.compared.iter().position(|(own, _)| own == part);
        let key = self.clause().key(|part| position(part).map_or(0, |at| digests[at]));
        Some(self.blocks.find(key)).filter(|block| *block != NONE && !digests.contains(&0))
    }

    /// The records that an entity matches, if the clause applies to it.
    pub(super) fn search(&mut self, records: &Records, entity: u32) -> Option<Vec<u32>> {
        if !self.applies(records, entity) {
            return None;
        }
        let (plan, way, ours) = (self.plan, self.way, &|_| records.pool.locate(Cell(entity)));
        let (mut hits, mut digests, mut admitted) = (Vec::new(), Vec::new(), Vec::new());
        for our_item in way.items(ours, true) {
            let block = self.block_of(ours, true, our_item, &mut digests);
            let Some(members) = block.and_then(|block| self.members.get_mut(&block)) else { continue };
            members.drop_stale(&self.placings);
            members.sift(way, &digests, &mut admitted);
            for &Member { record, item, .. } in &admitted {
                let theirs = &|field| records.pool.locate(records.golden(record, field));
                let items = (our_item, way.items(theirs, false).start + item as usize);
                if !hits.contains(&record) && way.holds_as_digested(plan, ours, theirs, items) {
                    hits.push(record);
                }
            }
        }
        Some(hits)
    }

    pub(super) fn place(&mut self, records: &Records, record: u32) {
        let side = &|field| records.pool.locate(records.golden(record, field));
        let blocks = self.blocks_for(side, false);
        if blocks.is_empty() {
            return;
        }
        blocks.iter().for_each(|block| self.populations[*block as usize] += 1);
        self.placings.resize_with(self.placings.len().max(record as usize + 1), Placing::default);
        self.placings[record as usize].blocks = blocks;
        let (moves, mut digests) = (self.placings[record as usize].moves, Vec::new());
        for (item, row) in (0..).zip(self.way.items(side, false)) {
            if let Some(block) = self.block_of(side, false, row, &mut digests) {
                let members = self.members.entry(block).or_default();
                members.items.push(Member { record, moves, item });
                members.digests.extend(&digests);
            }
        }
    }

    pub(super) fn vacate(&mut self, record: u32) {
        let Some(placing) = self.placings.get_mut(record as usize) else { return };
        placing.moves += 1;
        for block in std::mem::take(&mut placing.blocks) {
            self.members.get_mut(&block).into_iter().for_each(|members| members.has_stale = true);
            self.populations[block as usize] -= 1;
        }
    }
}

impl Members {
    fn drop_stale(&mut self, placings: &[Placing]) {
        if !std::mem::take(&mut self.has_stale) || self.items.is_empty() {
            return;
        }
        let is_current = |member: &Member| placings[member.record as usize].moves == member.moves;
        let width = self.digests.len() / self.items.len();
        let mut kept = self.items.iter().flat_map(|member| std::iter::repeat_n(is_current(member), width));
        self.digests.retain(|_| kept.next() == Some(true));
        self.items.retain(is_current);
    }

    /// Makes `admitted` the items that might match one with these digests.
    fn sift(&self, way: &Way, ours: &[u64], admitted: &mut Vec<Member>) {
        admitted.clear();
        vectorised(
            #[inline(always)]
            || {
                for (member, theirs) in self.items.iter().zip(self.digests.chunks_exact(ours.len())) {
                    if way.admits(ours, theirs) {
                        admitted.push(*member);
                    }
                }
            },
        );
    }
}
