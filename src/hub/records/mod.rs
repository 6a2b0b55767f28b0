//! The golden records and links that a sub-batch works on.

mod survivorship;

use std::borrow::Cow;
use std::collections::{BinaryHeap, HashMap};

use arrow::buffer::ScalarBuffer;
use rayon::prelude::*;

use super::NONE;
use super::column::Part;
use super::incoming::Incoming;
use super::plan::{Offer, Plan, Trust};
use super::values::{Cell, Pool, Values};
use crate::vector::prefetch;

/// The batch's own source, among [`Stored::trusts`].
pub(super) const OWN_SOURCE: u16 = 0;

/// In place of a rule, for a link that a steward chose.
pub(super) const BY_STEWARD: u32 = NONE - 1;

/// The numbers that carry on from one sub-batch to the next.
#[derive(Clone, Copy)]
pub(super) struct Counters {
    pub last_golden_id: i64,
    /// How many entities the hub has been sent. An entity's place in that sequence dates its values.
    pub clock: i64,
}

/// What was fetched from the lake.
pub(super) struct Stored {
    /// In order of id, and not yet joined to their links. Both lists have room for one more item for each entity.
    pub records: Vec<Record>,
    /// Each record's links of one source are oldest first.
    pub links: Vec<Link>,
    /// A row for each link, and then one of the fields' defaults.
    pub values: Values,
    /// By field and then part of its column: when each link's value last changed.
    pub clocks: Vec<Vec<ScalarBuffer<i64>>>,
    pub trusts: Vec<Trust>,
}

/// A golden record.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub id: i64,
    /// False once it is end-dated.
    pub live: bool,
    /// Whether this sub-batch has created it, end-dated it or changed a golden value.
    pub changed: bool,
    /// Whether this sub-batch has added, changed or removed one of its links.
    pub links_changed: bool,
    pub links: u32,
    pub own_links: u32,
    /// The start of a chain through [`Link::older`], in which removed links stay.
    newest_link: u32,
    chain_length: u32,
}

/// One source entity's tie to a golden record.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub record: u32,
    pub source: u16,
    /// [`NONE`] if no entity of this sub-batch has its id.
    pub identity: u32,
    pub origin: Origin,
    /// The last entity that changed it, or [`NONE`].
    pub changed_by: u32,
    /// The row that it came with: its stored one, or that of the entity that made it.
    first_values: Cell,
    /// Its row of [`Records::revisions`] once a value has changed, or else [`NONE`].
    revision: u32,
    older: u32,
    removed: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// Its row in its segment's links of its source.
    Stored { row: u32 },
    /// The rule that linked it, [`BY_STEWARD`], or [`NONE`] if it created its record.
    New { rule: u32 },
}

/// Where the value of a reference that has waited for its record belongs.
#[derive(Clone, Copy)]
pub(super) enum Sender {
    Entity(u32),
    /// In a fetched link, which was sent it at `clock`.
    Stored {
        clock: i64,
    },
}

impl Record {
    pub(super) fn new(id: i64, live: bool) -> Self {
        Self {
            id,
            live,
            changed: false,
            links_changed: false,
            links: 0,
            own_links: 0,
            newest_link: NONE,
            chain_length: 0,
        }
    }
}

impl Link {
    pub(super) fn new(record: u32, source: u16, identity: u32, origin: Origin) -> Self {
        Self {
            record,
            source,
            identity,
            origin,
            changed_by: NONE,
            first_values: Cell::EMPTY,
            revision: NONE,
            older: NONE,
            removed: false,
        }
    }
}

/// The working set. Records are in order of id: the fetched ones, and then those that the sub-batch created.
pub(super) struct Records<'a> {
    pub pool: Pool<'a>,
    /// As they were when the sub-batch began.
    pub counters: Counters,
    pub fetched: usize,
    plan: &'a Plan<'a>,
    incoming: &'a Incoming<'a>,
    records: Vec<Record>,
    links: Vec<Link>,
    link_of_identity: Vec<u32>,
    fields: usize,
    /// By revised link and then field: the link's latest value, which may be empty.
    revisions: Vec<Cell>,
    /// By record: the value that survives for each field, and then the value of each of the rules' expressions.
    golden: Vec<Cell>,
    width: usize,
    /// By entity, once one has been taken out of order: how many turns came before its latest.
    turns: Vec<u32>,
    extra_turns: u32,
    stored_clocks: Vec<Vec<ScalarBuffer<i64>>>,
    /// By fetched link and field, in place of those: the clocks of the references that have been filled in.
    filled_in: HashMap<(u32, usize), i64>,
    /// The row of the fields' defaults, which follows those of the fetched links.
    defaults: Cell,
    trusts: Vec<Trust>,
    /// By record and field. Without these, withdrawing a great many links' values would take quadratic time.
    heaps: HashMap<(u32, usize), BinaryHeap<(Offer, u32)>>,
    many_links: u32,
    /// The golden fields whose values the latest call changed.
    changed_fields: Vec<usize>,
}

impl<'a> Records<'a> {
    pub(super) fn new(plan: &'a Plan<'a>, incoming: &'a Incoming<'a>, stored: Stored, counters: Counters) -> Self {
        let (fields, entities) = (plan.fields.len(), incoming.len());
        let (records, links) = (stored.records.len(), stored.links.len());
        let width = fields + plan.expressions.sides.len();
        let mut all = Self {
            pool: Pool {
                incoming: Cow::Borrowed(&incoming.values),
                revised: Default::default(),
                stored: stored.values,
                entities: entities as u32,
            },
            counters,
            fetched: records,
            plan,
            incoming,
            records: stored.records,
            links: stored.links,
            link_of_identity: vec![NONE; incoming.identities.ids.len()],
            fields,
            revisions: Vec::new(),
            golden: Vec::new(),
            width,
            turns: Vec::new(),
            extra_turns: 0,
            stored_clocks: stored.clocks,
            filled_in: HashMap::new(),
            defaults: Cell((entities + links) as u32),
            trusts: stored.trusts,
            heaps: HashMap::new(),
            many_links: plan.tuning.many_links,
            changed_fields: Vec::new(),
        };
        (0..links as u32).for_each(|link| all.chain(link, Cell(entities as u32 + link)));
        let mut golden = Vec::with_capacity((records + entities) * width);
        golden.resize(records * width, Cell::EMPTY);
        golden.par_chunks_mut(width).enumerate().with_min_len(4096).for_each(|(record, cells)| {
            cells[..fields].iter_mut().enumerate().for_each(|(field, cell)| *cell = all.survivor(record as u32, field));
        });
        all.golden = golden;
        (fields..width).for_each(|expression| all.compute(expression, 0..records as u32));
        all
    }

    pub(super) fn all(&self) -> &[Record] {
        &self.records
    }

    pub(super) fn record(&self, record: u32) -> &Record {
        &self.records[record as usize]
    }

    pub(super) fn link(&self, link: u32) -> &Link {
        &self.links[link as usize]
    }

    /// The link that an entity's id has now.
    pub(super) fn link_of(&self, entity: u32) -> Option<u32> {
        self.link_of_identity(self.incoming.identities.of_entity[entity as usize])
    }

    pub(super) fn link_of_identity(&self, identity: u32) -> Option<u32> {
        self.link_of_identity.get(identity as usize).copied().filter(|link| *link != NONE)
    }

    /// A record's links, newest first.
    pub(super) fn links_of(&self, record: u32) -> impl Iterator<Item = u32> {
        let existing = |link: u32| (link != NONE).then_some(link);
        let chain = std::iter::successors(existing(self.record(record).newest_link), move |link| {
            existing(self.link(*link).older)
        });
        chain.filter(|link| !self.link(*link).removed)
    }

    /// A link's latest value.
    #[inline]
    pub(super) fn held(&self, link: u32, field: usize) -> Cell {
        match self.link(link) {
            Link { revision: NONE, first_values, .. } => *first_values,
            Link { revision, .. } => self.revisions[*revision as usize * self.fields + field],
        }
    }

    /// A record's golden value.
    #[inline]
    pub(super) fn golden(&self, record: u32, field: usize) -> Cell {
        self.golden[record as usize * self.width + field]
    }

    #[inline]
    pub(super) fn prefetch_golden(&self, record: u32) {
        prefetch(&self.golden, record as usize * self.width);
        prefetch(&self.golden, (record as usize + 1) * self.width - 1);
    }

    /// Starts loading all that changing some records would read.
    pub(super) fn prefetch(&self, records: &[u32]) {
        for record in records {
            prefetch(&self.records, *record as usize);
            self.prefetch_golden(*record);
        }
        records.iter().for_each(|record| prefetch(&self.links, self.record(*record).newest_link as usize));
        let values = |record: &u32| {
            let record = *record;
            (0..self.fields).map(move |field| (field, self.golden(record, field)))
        };
        self.pool.prefetch(records.iter().flat_map(values));
    }

    pub(super) fn changed_fields(&self) -> &[usize] {
        &self.changed_fields
    }

    /// When the values that an entity brings count as changed.
    pub(super) fn clock_of(&self, entity: u32) -> i64 {
        let turn = self.turns.get(entity as usize).copied().unwrap_or(entity + self.extra_turns);
        self.counters.clock + 1 + i64::from(turn)
    }

    /// How far the sub-batch moves the hub's clock on.
    pub(super) fn turns(&self) -> i64 {
        self.incoming.len() as i64 + i64::from(self.extra_turns)
    }

    /// Gives an entity that was refused another turn, after that of `latest`.
    pub(super) fn take_again(&mut self, entity: u32, latest: u32) {
        self.turns.extend((self.turns.len() as u32..=latest).map(|entity| entity + self.extra_turns));
        self.extra_turns += 1;
        self.turns[entity as usize] = latest + self.extra_turns;
    }

    /// Whether an entity sets or withdraws its link's value.
    pub(super) fn speaks_for(&self, entity: u32, field: usize) -> bool {
        self.trusts[OWN_SOURCE as usize].level(field) > 0 && self.pool.incoming.stated[field].get(entity as usize)
    }

    /// Whether a golden field would have a value once an entity had joined `record`, or created one for `None`.
    pub(super) fn would_have(&self, record: Option<u32>, entity: u32, field: usize) -> bool {
        let speaks = self.speaks_for(entity, field);
        if speaks && self.pool.has(field, Cell(entity)) {
            return true;
        }
        let Some(record) = record else { return false };
        match self.link_of(entity).filter(|_| speaks) {
            Some(own) if self.held(own, field) == self.golden(record, field) => {
                self.offers(record, field).any(|(_, link)| link != own)
            }
            _ => self.golden(record, field) != Cell::EMPTY,
        }
    }

    /// Starts a record that has no link yet.
    pub(super) fn create(&mut self) -> u32 {
        let id = self.counters.last_golden_id + 1 + (self.records.len() - self.fetched) as i64;
        self.records.push(Record { changed: true, ..Record::new(id, true) });
        self.golden.resize(self.records.len() * self.width, Cell::EMPTY);
        self.records.len() as u32 - 1
    }

    /// Links an entity to a record.
    pub(super) fn attach(&mut self, record: u32, entity: u32, rule: u32) {
        let identity = self.incoming.identities.of_entity[entity as usize];
        let link = self.links.len() as u32;
        self.links.push(Link { changed_by: entity, ..Link::new(record, OWN_SOURCE, identity, Origin::New { rule }) });
        self.chain(link, Cell(entity));
        self.changed_fields.clear();
        self.records[record as usize].links_changed = true;
        for field in 0..self.fields {
            if self.counts(OWN_SOURCE, field, Cell(entity)) {
                self.put_forward(link, field, Cell(entity));
            } else if self.plan.fields[field].default.is_some() && self.golden(record, field) == Cell::EMPTY {
                self.set_golden(record, field, self.defaults);
            }
        }
        self.recompute(record);
    }

    /// Whether an entity changes one of its link's values.
    #[inline]
    pub(super) fn revises(&self, link: u32, entity: u32, field: usize) -> bool {
        self.speaks_for(entity, field) && !self.pool.same(field, self.held(link, field), Cell(entity))
    }

    /// Gives a link an entity's values. Returns whether any differed.
    pub(super) fn update(&mut self, link: u32, entity: u32) -> bool {
        self.changed_fields.clear();
        for field in 0..self.fields {
            if self.revises(link, entity, field) {
                self.revise(link, field, Cell(entity));
                self.links[link as usize].changed_by = entity;
            }
        }
        let Link { record, changed_by, .. } = *self.link(link);
        self.records[record as usize].links_changed |= changed_by == entity;
        self.recompute(record);
        changed_by == entity
    }

    /// Removes one of the source's own links, and its values.
    pub(super) fn detach(&mut self, link: u32) {
        self.changed_fields.clear();
        (0..self.fields).for_each(|field| self.revise(link, field, Cell::EMPTY));
        self.recompute(self.link(link).record);
        let link = &mut self.links[link as usize];
        link.removed = true;
        self.link_of_identity[link.identity as usize] = NONE;
        let record = &mut self.records[link.record as usize];
        (record.links, record.own_links, record.links_changed) = (record.links - 1, record.own_links - 1, true);
    }

    /// Gives an own link the golden id that one of its references has waited for. It counts from when it was sent.
    pub(super) fn fill_in(&mut self, link: u32, field: usize, sender: Sender, value: (&Part, usize)) {
        let cell = match sender {
            Sender::Entity(entity) => {
                let changed_by = &mut self.links[link as usize].changed_by;
                *changed_by = if *changed_by == NONE { entity } else { *changed_by };
                Cell(entity)
            }
            Sender::Stored { clock } => {
                self.filled_in.insert((link, field), clock);
                self.link(link).first_values
            }
        };
        self.pool.revise_field(self.plan, cell, field, Some(value));
        self.hold(link, field, cell);
        self.note_offer(link, field);
        self.changed_fields.clear();
        let record = self.link(link).record;
        let survivor = self.successor(record, field);
        self.set_golden(record, field, survivor);
        self.records[record as usize].links_changed = true;
    }

    /// The references of some records' fetched links that have been filled in: the link's stored row, the field, the
    /// value and its clock.
    pub(super) fn filled_in(&self, records: std::ops::Range<usize>) -> Vec<(u32, usize, Cell, i64)> {
        let filled = |(link, field): (u32, usize)| {
            let Link { origin: Origin::Stored { row }, first_values, .. } = *self.link(link) else { return None };
            Some((row, field, first_values, *self.filled_in.get(&(link, field))?))
        };
        let links = records.filter(|_| !self.filled_in.is_empty()).flat_map(|record| self.links_of(record as u32));
        links.flat_map(|link| (0..self.fields).map(move |field| (link, field))).filter_map(filled).collect()
    }

    pub(super) fn end_date(&mut self, record: u32) {
        let record = &mut self.records[record as usize];
        (record.live, record.changed) = (false, true);
    }

    /// Joins a link to its record.
    fn chain(&mut self, number: u32, values: Cell) {
        let link = &mut self.links[number as usize];
        let record = &mut self.records[link.record as usize];
        (link.first_values, link.older) = (values, std::mem::replace(&mut record.newest_link, number));
        record.chain_length += 1;
        record.links += u32::from(!self.trusts[usize::from(link.source)].is_steward);
        record.own_links += u32::from(link.source == OWN_SOURCE);
        if link.identity != NONE {
            self.link_of_identity[link.identity as usize] = number;
        }
    }
}
