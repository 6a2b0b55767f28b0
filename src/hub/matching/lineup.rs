//! Entities or members in order of block, with their sketches beside them, so that sifting a block stays in cache.

use super::groups::Groups;
use super::rules::Comparison;
use super::{Blocks, Clause};

pub(super) struct Lineup {
    pub items: Groups,
    /// For each of the clause's fuzzy parts.
    sketches: Vec<Groups<u64>>,
}

impl Lineup {
    /// Lines up the numbers from 0 by `block_of`, leaving out those of no block.
    pub(super) fn new(blocks: &Blocks, block_of: &[u32], sketch: impl Fn(&Comparison, u32) -> u64) -> Self {
        let items = Groups::invert(blocks.len(), block_of);
        let sketches = blocks.clause.fuzzy.iter().map(|(part, _)| items.words(block_of, |item| sketch(part, item)));
        Self { sketches: sketches.collect(), items }
    }

    /// A block's items, ascending.
    #[inline]
    pub(super) fn of(&self, block: u32) -> &[u32] {
        self.items.get(block)
    }

    #[inline]
    pub(super) fn sketch(&self, fuzzy_part: usize, block: u32, position: usize) -> u64 {
        self.sketches[fuzzy_part].get(block)[position]
    }

    /// Makes `admitted` the positions, among a block's first `count` items, that every fuzzy part admits with the
    /// `other` side's sketch for it.
    #[inline]
    pub(super) fn sift(
        &self,
        clause: &Clause,
        block: u32,
        count: usize,
        other: impl Fn(usize, &Comparison) -> u64,
        admitted: &mut Vec<u32>,
    ) {
        if clause.fuzzy.is_empty() {
            admitted.clear();
            admitted.extend(0..count as u32);
        }
        for (number, ((part, threshold), sketches)) in clause.fuzzy.iter().zip(&self.sketches).enumerate() {
            let (other, sketches) = (other(number, part), &sketches.get(block)[..count]);
            match number {
                0 => threshold.sift(other, sketches, admitted),
                _ => admitted.retain(|position| threshold.admits(other, sketches[*position as usize])),
            }
        }
    }
}
