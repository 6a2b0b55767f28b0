//! Clauses that are compared at each entity's turn, and not ahead of it.
//!
//! One that reads a collection's items gives an entity or a record a key for each item, and so has no one seat for it.
//! One that reads a reference to the hub itself does not know its value until then.

use std::ops::Range;

use hashbrown::{HashMap, HashSet};

use super::rules::Comparison;
use super::term::Reading;
use super::{Blocks, Clause};
use crate::hub::NONE;
use crate::hub::column::Part;
use crate::hub::plan::Plan;
use crate::hub::records::Records;
use crate::hub::values::{Cell, Values};
use crate::similarity::{Threshold, equal_in_upper_case};

/// Parts that must all hold of one of the entity's items and one of the record's.
#[derive(Default)]
pub(super) struct Way {
    /// The collection that each side reads, if it reads one.
    pub collections: [Option<usize>; 2],
    pub compared: Vec<(Comparison, Option<Threshold>)>,
    /// Ways that must hold of no items at all.
    pub negated: Vec<Way>,
}

/// An entity's or a record's values: for each field, where it is.
pub(in crate::hub) type Side<'a, 'v> = &'a dyn Fn(usize) -> Option<(&'v Values, usize)>;

/// The items of a side's collection, or one stand-in if it reads none.
fn items(side: Side, collection: Option<usize>) -> Range<usize> {
    let Some(field) = collection else { return 0..1 };
    side(field).map(|(values, row)| values.columns[field].locate(row)).map_or(0..0, |(part, row)| part.items(row))
}

/// A term's value and its digest, unless it cannot match.
fn value<'v>(plan: &Plan, side: Side<'_, 'v>, number: usize, item: usize) -> Option<(&'v Part, usize, u64)> {
    let term = plan.rules.terms[number];
    let (values, row) = side(term.field).filter(|(values, row)| values.digests[number][*row] != 0)?;
    let (part, at) = values.columns[term.field].locate(row);
    let Some(attribute) = term.item else { return Some((part, at, values.digests[number][row])) };
    let part = part.item_attribute(attribute)?;
    Some((part, item, term.digest(Some(&plan.fields[term.field].items[attribute]), part, item)))
        .filter(|(.., digest)| *digest != 0)
}

impl Way {
    fn holds(&self, plan: &Plan, ours: Side, theirs: Side) -> bool {
        let passes = |(part, threshold): &(Comparison, Option<Threshold>), our_item, their_item| {
            let pair = value(plan, ours, part.ours, our_item).zip(value(plan, theirs, part.theirs, their_item));
            pair.is_some_and(|((a, i, our_digest), (b, j, their_digest))| {
                match (threshold, plan.rules.terms[part.ours].reading) {
                    (Some(threshold), _) => {
                        threshold.admits(our_digest, their_digest) && threshold.passes(a.text(i), b.text(j))
                    }
                    _ if our_digest != their_digest => false,
                    (None, Reading::Caseless) => equal_in_upper_case(a.text(i), b.text(j)),
                    (None, _) => a.bytes(i) == b.bytes(j),
                }
            })
        };
        let theirs_fit = |our_item| {
            items(theirs, self.collections[1]).any(|item| self.compared.iter().all(|part| passes(part, our_item, item)))
        };
        items(ours, self.collections[0]).any(theirs_fit)
            && !self.negated.iter().any(|way| way.holds(plan, ours, theirs))
    }
}

impl Clause {
    /// Whether a clause that is compared in turn holds of an entity, to which it applies, and a record.
    pub(in crate::hub) fn holds_in_turn(&self, plan: &Plan, ours: Side, theirs: Side) -> bool {
        self.in_turn.as_ref().is_some_and(|way| way.holds(plan, ours, theirs))
    }

    /// The distinct keys of an entity, or else of a record, under a clause that is compared in turn.
    pub(in crate::hub) fn keys(&self, plan: &Plan, side: Side, of_entity: bool) -> Vec<u64> {
        let term = |part: &Comparison| if of_entity { part.ours } else { part.theirs };
        let collection =
            self.exact.iter().map(|part| plan.rules.terms[term(part)]).find_map(|term| term.item.map(|_| term.field));
        let key = |item| self.key(|part| value(plan, side, term(part), item).map_or(0, |(.., digest)| digest));
        let mut keys: Vec<u64> = items(side, collection).map(key).filter(|key| *key != 0).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}

/// The live records in each block of one such clause.
pub(super) struct Roster<'a> {
    plan: &'a Plan<'a>,
    blocks: Blocks<'a>,
    /// By block.
    members: HashMap<u32, HashSet<u32>>,
    /// By record.
    blocks_of: HashMap<u32, Vec<u32>>,
    /// By block: how many live records have its key, fetched or not.
    populations: Vec<u32>,
}

impl<'a> Roster<'a> {
    pub(super) fn new(plan: &'a Plan, records: &Records, blocks: Blocks<'a>, populations: Vec<u32>) -> Self {
        let mut roster = Self { plan, blocks, members: HashMap::new(), blocks_of: HashMap::new(), populations };
        (0..records.fetched as u32)
            .filter(|record| records.record(*record).live)
            .for_each(|record| roster.place(records, record));
        roster
    }

    pub(super) fn clause(&self) -> &'a Clause {
        self.blocks.clause
    }

    fn blocks_for(&self, side: Side, of_entity: bool) -> Vec<u32> {
        let keys = self.clause().keys(self.plan, side, of_entity).into_iter();
        keys.map(|key| self.blocks.find(key)).filter(|block| *block != NONE).collect()
    }

    /// The blocks that an entity searches, if the clause applies to it.
    fn searched_by(&self, records: &Records, entity: u32) -> Option<Vec<u32>> {
        let applies = self.clause().needs.iter().all(|term| records.pool.digest(*term, Cell(entity)) != 0);
        applies.then(|| self.blocks_for(&|_| records.pool.locate(Cell(entity)), true))
    }

    /// The most records in a block that an entity searches.
    pub(super) fn population(&self, records: &Records, entity: u32) -> u32 {
        self.searched_by(records, entity)
            .into_iter()
            .flatten()
            .map(|block| self.populations[block as usize])
            .max()
            .unwrap_or(0)
    }

    /// The records that an entity matches, some perhaps more than once, if the clause applies to it.
    pub(super) fn search<'s>(&'s self, records: &'s Records, entity: u32) -> Option<impl Iterator<Item = u32> + 's> {
        let pool = &records.pool;
        let members =
            self.searched_by(records, entity)?.into_iter().filter_map(|block| self.members.get(&block)).flatten();
        Some(members.copied().filter(move |record| {
            self.clause().holds_in_turn(self.plan, &|_| pool.locate(Cell(entity)), &|field| {
                pool.locate(records.golden(*record, field))
            })
        }))
    }

    pub(super) fn place(&mut self, records: &Records, record: u32) {
        let blocks = self.blocks_for(&|field| records.pool.locate(records.golden(record, field)), false);
        for block in &blocks {
            self.members.entry(*block).or_default().insert(record);
            self.populations[*block as usize] += 1;
        }
        self.blocks_of.extend((!blocks.is_empty()).then_some((record, blocks)));
    }

    pub(super) fn vacate(&mut self, record: u32) {
        for block in self.blocks_of.remove(&record).into_iter().flatten() {
            self.members.entry(block).or_default().remove(&record);
            self.populations[block as usize] -= 1;
        }
    }
}
