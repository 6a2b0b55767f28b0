//! Keeping track of where each record is, so that each entity's hits are exact when its turn comes.

use std::ops::Range;

use hashbrown::HashMap;
use rayon::prelude::*;

use super::roster::Roster;
use super::speculate::{Speculation, key_of, speculate};
use super::{Blocks, Clause, Rules};
use crate::hub::NONE;
use crate::hub::incoming::Incoming;
use crate::hub::plan::{Limits, Plan};
use crate::hub::records::Records;
use crate::hub::values::Cell;
use crate::vector::prefetch;

/// What the rules make of an entity.
pub(crate) enum Finding<'a> {
    NoRuleApplies,
    /// Some rule applies, and none has a hit.
    Nothing,
    /// Too many records satisfy a clause's exact parts.
    HotKey {
        clause: usize,
    },
    /// Too many records satisfy a rule. They are listed in order of id, unless there are too many even for that.
    TooMany {
        rule: usize,
        hits: &'a [u32],
    },
    /// The records that satisfy the first rule with any, in order of id.
    Hits {
        rule: usize,
        hits: &'a [u32],
    },
}

/// The match rules over a changing set of records.
pub(crate) struct Matcher<'a> {
    rules: &'a Rules,
    limits: Limits,
    /// The clauses that are compared ahead of time, and the others, each in order of rule.
    clauses: Vec<Seating<'a>>,
    rosters: Vec<(usize, Roster<'a>)>,
    /// By rule: its `clauses`, each of which has the number beside it among all.
    seated: Vec<Range<usize>>,
    numbers: Vec<usize>,
    /// For each entity, the last rule for which it was compared ahead of time.
    last_rules: Vec<u32>,
    hits: Hits,
}

/// The distinct records that a rule has hit, up to one more than it may.
struct Hits {
    records: Vec<u32>,
    most: usize,
}

/// The records that stand in one block.
#[derive(Default)]
struct Standing {
    records: Vec<u32>,
    /// For the clause's first fuzzy part.
    sketches: Vec<u64>,
}

/// One clause's view of the records.
struct Seating<'a> {
    blocks: Blocks<'a>,
    speculation: Speculation,
    /// By record: the member whose values it has, in a block that is not crowded, or else [`NONE`].
    seats: Vec<u32>,
    /// By member: the record that sits there, or [`NONE`].
    occupants: Vec<u32>,
    /// By block.
    standing: HashMap<u32, Standing>,
    /// For each record that stands: its block, and its position among those that stand there.
    stands: HashMap<u32, (u32, u32)>,
    /// By block: how many live records have its key, fetched or not.
    populations: Vec<u32>,
    admitted: Vec<u32>,
}

impl<'a> Matcher<'a> {
    /// `passed_over` counts, by clause and block, the live records that were not fetched.
    pub(in crate::hub) fn new(
        plan: &'a Plan,
        incoming: &Incoming,
        records: &Records,
        blocks: Vec<Blocks<'a>>,
        passed_over: Vec<Vec<u32>>,
    ) -> Self {
        let all = blocks.into_iter().zip(passed_over).enumerate();
        let (in_turn, ahead): (Vec<_>, Vec<_>) = all.partition(|(_, (blocks, _))| blocks.clause.is_in_turn());
        let roster = |(number, (blocks, populations))| Some((number, Roster::new(plan, records, blocks, populations)?));
        let rosters = in_turn.into_iter().filter_map(roster).collect();
        let (numbers, (blocks, passed_over)): (Vec<usize>, (Vec<_>, Vec<_>)) = ahead.into_iter().unzip();
        let before = |clause: usize| numbers.partition_point(|number| *number < clause);
        let seated = plan.rules.all.iter().map(|rule| before(rule.clauses.start)..before(rule.clauses.end)).collect();

        let mut last_rules = vec![NONE; incoming.len()];
        let mut speculations = Vec::new();
        for blocks in &blocks {
            let is_due = |entity: usize| blocks.clause.rule <= last_rules[entity] as usize;
            let speculation = speculate(blocks, incoming, records, plan.tuning, is_due);
            // A hit on a fetched record nearly always stands, and then the later rules are never tried.
            for (entity, last_rule) in (0..).zip(&mut last_rules) {
                if speculation.hits.get(entity).first().is_some_and(|member| (*member as usize) < records.fetched) {
                    *last_rule = blocks.clause.rule as u32;
                }
            }
            speculations.push(speculation);
        }
        let seating = |(blocks, speculation, populations)| Seating::new(records, blocks, speculation, populations);
        let clauses = (blocks, speculations, passed_over).into_par_iter().map(seating).collect();
        let hits = Hits { records: Vec::new(), most: plan.limits.listed };
        Self { rules: &plan.rules, limits: plan.limits, clauses, rosters, seated, numbers, last_rules, hits }
    }

    /// The record that an entity will probably hit, if that record was fetched. Starts loading what a hit would change.
    pub(in crate::hub) fn foresee(&self, records: &Records, entity: u32) -> Option<u32> {
        let seated = self.seated.get(self.last_rules[entity as usize] as usize)?;
        let firsts =
            self.clauses[seated.clone()].iter().filter_map(|seating| seating.speculation.hits.get(entity).first());
        let record = firsts.copied().find(|member| (*member as usize) < records.fetched)?;
        for seating in &self.clauses {
            [&seating.seats, &seating.occupants, &seating.speculation.block_of]
                .into_iter()
                .for_each(|all| prefetch(all, record as usize));
        }
        Some(record)
    }

    /// Starts loading the sizes of the blocks that some entities search.
    pub(crate) fn prefetch(&self, entities: Range<usize>) {
        for seating in &self.clauses {
            let blocks = seating.blocks.searched_by[entities.clone()].iter().filter(|block| **block != NONE);
            blocks.for_each(|block| prefetch(&seating.populations, *block as usize));
        }
    }

    /// Tries the rules in order on an entity that has no link. The `barred` golden ids are no hits. An entity that
    /// `is_late` comes after later ones.
    pub(in crate::hub) fn find(
        &mut self,
        records: &Records,
        entity: u32,
        barred: &[i64],
        is_late: bool,
    ) -> Finding<'_> {
        let mut finding = Finding::NoRuleApplies;
        self.hits.records.clear();
        for (number, seated) in self.seated.iter().enumerate() {
            let rosters = || self.rosters.iter().filter(|(_, roster)| roster.clause().rule == number);
            let hot =
                seated.clone().filter(|at| self.clauses[*at].is_hot(entity, self.limits)).map(|at| self.numbers[at]);
            let is_hot =
                |roster: &Roster| roster.population(records, entity) > roster.clause().most_records(self.limits);
            let hot = hot.chain(rosters().filter(|(_, roster)| is_hot(roster)).map(|(clause, _)| *clause));
            match hot.min_by_key(|clause| !self.rules.clauses[*clause].is_selective()) {
                Some(clause) if self.rules.clauses[clause].is_selective() => return Finding::HotKey { clause },
                Some(_) => return Finding::TooMany { rule: number, hits: &[] },
                None => {}
            }
            let speculated = !is_late && number <= self.last_rules[entity as usize] as usize;
            for seating in &mut self.clauses[seated.clone()] {
                if seating.search(records, entity, speculated, &mut self.hits) {
                    finding = Finding::Nothing;
                }
            }
            let rosters = self.rosters.iter_mut().filter(|(_, roster)| roster.clause().rule == number);
            for hits in rosters.filter_map(|(_, roster)| roster.search(records, entity)) {
                self.hits.add(hits.into_iter());
                finding = Finding::Nothing;
            }
            if self.hits.are_too_many() {
                return Finding::TooMany { rule: number, hits: &[] };
            }
            if !barred.is_empty() {
                self.hits.records.retain(|hit| !barred.contains(&records.record(*hit).id));
            }
            if !self.hits.records.is_empty() {
                self.hits.records.sort_unstable();
                let (rule, hits) = (number, &self.hits.records[..]);
                return if hits.len() > self.limits.hits {
                    Finding::TooMany { rule, hits }
                } else {
                    Finding::Hits { rule, hits }
                };
            }
        }
        finding
    }

    /// Moves a record that `entity` has just created or changed to where its golden values now put it.
    pub(in crate::hub) fn follow(&mut self, records: &Records, record: u32, entity: u32) {
        let has_moved = |clause: &Clause| clause.fields.iter().any(|field| records.changed_fields().contains(field));
        for seating in self.clauses.iter_mut().filter(|seating| has_moved(seating.blocks.clause)) {
            seating.vacate(record);
            seating.place(records, record, entity);
        }
        for (_, roster) in self.rosters.iter_mut().filter(|(_, roster)| has_moved(roster.clause())) {
            roster.vacate(record);
            roster.place(records, record);
        }
    }

    /// Takes an end-dated record out of every block.
    pub(crate) fn forget(&mut self, record: u32) {
        self.clauses.iter_mut().for_each(|seating| seating.vacate(record));
        self.rosters.iter_mut().for_each(|(_, roster)| roster.vacate(record));
    }
}

impl<'a> Seating<'a> {
    fn new(records: &Records, blocks: Blocks<'a>, speculation: Speculation, populations: Vec<u32>) -> Self {
        let count = speculation.block_of.len();
        let (seats, occupants) = (vec![NONE; count], vec![NONE; count]);
        let (standing, stands, admitted) = (HashMap::new(), HashMap::new(), Vec::new());
        let mut seating = Self { blocks, speculation, seats, occupants, standing, stands, populations, admitted };
        (0..records.fetched as u32).for_each(|record| seating.seat(records, record, record));
        seating
    }

    /// Whether an entity's block is so large that the entity is ambiguous, whatever the records in it.
    fn is_hot(&self, entity: u32, limits: Limits) -> bool {
        let block = self.blocks.searched_by[entity as usize];
        block != NONE && self.populations[block as usize] > self.blocks.clause.most_records(limits)
    }

    /// Adds the records that an entity matches to `hits`, stopping at too many. Returns whether the clause applies.
    fn search(&mut self, records: &Records, entity: u32, speculated: bool, hits: &mut Hits) -> bool {
        let (clause, block) = (self.blocks.clause, self.blocks.searched_by[entity as usize]);
        if block == NONE {
            return false;
        }
        let matches = |record: &u32| clause.holds(&records.pool, entity, &|field| records.golden(*record, field));
        let occupant = |member: &u32| Some(self.occupants[*member as usize]).filter(|record| *record != NONE);
        if speculated {
            hits.add(self.speculation.hits.get(entity).iter().filter_map(occupant));
        } else if !self.speculation.crowded[block as usize] {
            hits.add(self.speculation.members.get(block).iter().filter_map(occupant).filter(matches));
        }
        match (self.standing.get(&block), clause.fuzzy.first()) {
            (None, _) => {}
            (Some(standing), None) => hits.add(standing.records.iter().copied().filter(matches)),
            (Some(standing), Some((part, threshold))) => {
                threshold.sift(records.pool.digest(part.ours, Cell(entity)), &standing.sketches, &mut self.admitted);
                hits.add(self.admitted.iter().map(|position| standing.records[*position as usize]).filter(matches));
            }
        }
        true
    }

    fn place(&mut self, records: &Records, record: u32, entity: u32) {
        let has_entitys_value = |field: &usize| records.pool.same(*field, records.golden(record, *field), Cell(entity));
        let member = records.fetched as u32 + entity;
        // Others were compared with the values that the entity had before its turn.
        let is_as_compared = records.pool.revised.is_empty() || !records.pool.revised.contains(&entity);
        if self.speculation.block_of[member as usize] != NONE
            && is_as_compared
            && self.blocks.clause.fields.iter().all(has_entitys_value)
        {
            self.seat(records, record, member);
        } else {
            self.stand(records, record, self.blocks.find(key_of(&self.blocks, records, record)));
        }
    }

    fn seat(&mut self, records: &Records, record: u32, member: u32) {
        let block = self.speculation.block_of[member as usize];
        if block == NONE || self.speculation.crowded[block as usize] {
            return self.stand(records, record, block);
        }
        self.occupants[member as usize] = record;
        self.seats[record as usize] = member;
        self.populations[block as usize] += 1;
    }

    fn stand(&mut self, records: &Records, record: u32, block: u32) {
        if block == NONE {
            return;
        }
        let first_fuzzy = self.blocks.clause.fuzzy.first();
        let sketch =
            first_fuzzy.map(|(part, _)| records.pool.digest(part.theirs, records.golden(record, part.their_field)));
        let standing = self.standing.entry(block).or_default();
        self.stands.insert(record, (block, standing.records.len() as u32));
        standing.records.push(record);
        standing.sketches.push(sketch.unwrap_or(0));
        self.populations[block as usize] += 1;
    }

    fn vacate(&mut self, record: u32) {
        let member = std::mem::replace(&mut self.seats[record as usize], NONE);
        if member != NONE {
            self.occupants[member as usize] = NONE;
            self.populations[self.speculation.block_of[member as usize] as usize] -= 1;
        } else if let Some((block, position)) = self.stands.remove(&record) {
            let standing = self.standing.entry(block).or_default();
            standing.records.swap_remove(position as usize);
            standing.sketches.swap_remove(position as usize);
            self.stands.extend(standing.records.get(position as usize).map(|moved| (*moved, (block, position))));
            self.populations[block as usize] -= 1;
        }
    }
}

impl Hits {
    fn are_too_many(&self) -> bool {
        self.records.len() > self.most
    }

    fn add(&mut self, mut records: impl Iterator<Item = u32>) {
        while !self.are_too_many()
            && let Some(record) = records.next()
        {
            if !self.records.contains(&record) {
                self.records.push(record);
            }
        }
    }
}
