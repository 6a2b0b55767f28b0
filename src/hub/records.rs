//! The golden records and links that a sub-batch works on, and survivorship as they change.

use std::collections::{BinaryHeap, HashMap};

use arrow::buffer::ScalarBuffer;
use rayon::prelude::*;

use super::NONE;
use super::incoming::Incoming;
use super::plan::{Offer, Plan, Trust};
use super::values::{Cell, Pool, Values};

/// The batch's own source, among [`Stored::trusts`].
pub(super) const OWN_SOURCE: u32 = 0;

/// The numbers that carry on from one sub-batch to the next.
#[derive(Clone, Copy)]
pub(super) struct Counters {
    pub last_golden_id: i64,
    /// How many entities the hub has been sent. An entity's place in that sequence dates its values.
    pub clock: i64,
}

/// What was fetched from the lake.
pub(super) struct Stored {
    /// In order of id, and not yet joined to their links.
    pub records: Vec<Record>,
    /// Each record's links of one source are oldest first.
    pub links: Vec<Link>,
    /// A row for each link.
    pub values: Values,
    /// For each field, when each link's value last changed.
    pub clocks: Vec<ScalarBuffer<i64>>,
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
    pub source: u32,
    /// [`NONE`] if no entity of this sub-batch has its id.
    pub identity: u32,
    pub origin: Origin,
    /// The last entity that changed it, or [`NONE`].
    pub changed_by: u32,
    older: u32,
    removed: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// Its row in its segment's links of its source.
    Stored { row: u32 },
    /// The rule that linked it, or [`NONE`] if it created its record.
    New { rule: u32 },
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
    pub(super) fn new(record: u32, source: u32, identity: u32, origin: Origin) -> Self {
        Self { record, source, identity, origin, changed_by: NONE, older: NONE, removed: false }
    }
}

/// The working set. Records are in order of id: the fetched ones, and then those that the sub-batch created.
pub(super) struct Records<'a> {
    pub pool: Pool<'a>,
    /// As they were when the sub-batch began.
    pub counters: Counters,
    pub fetched: usize,
    incoming: &'a Incoming<'a>,
    records: Vec<Record>,
    links: Vec<Link>,
    link_of_identity: Vec<u32>,
    fields: usize,
    /// By link and then field: the link's latest value, which may be empty.
    held: Vec<Cell>,
    /// By record and then field: the link whose value survives, or [`NONE`].
    survivors: Vec<u32>,
    stored_clocks: Vec<ScalarBuffer<i64>>,
    trusts: Vec<Trust>,
    /// By record and field. Without these, withdrawing a great many links' values would take quadratic time.
    heaps: HashMap<(u32, usize), BinaryHeap<(Offer, u32)>>,
    many_links: u32,
    /// The golden fields whose values the latest call changed.
    changed_fields: Vec<usize>,
}

impl<'a> Records<'a> {
    pub(super) fn new(plan: &Plan, incoming: &'a Incoming<'a>, stored: Stored, counters: Counters) -> Self {
        let (fields, entities) = (plan.fields.len(), incoming.len());
        let (records, links) = (stored.records.len(), stored.links.len());
        let mut all = Self {
            pool: Pool { incoming: &incoming.values, stored: stored.values, entities: entities as u32 },
            counters,
            fetched: records,
            incoming,
            records: stored.records,
            links: Vec::with_capacity(links + entities),
            link_of_identity: vec![NONE; entities],
            fields,
            held: Vec::with_capacity((links + entities) * fields),
            survivors: Vec::new(),
            stored_clocks: stored.clocks,
            trusts: stored.trusts,
            heaps: HashMap::new(),
            many_links: plan.tuning.many_links,
            changed_fields: Vec::new(),
        };
        all.records.reserve_exact(entities);
        for (cell, link) in (entities as u32..).zip(stored.links) {
            all.push_link(link, Cell(cell));
        }
        let mut survivors = Vec::with_capacity((records + entities) * fields);
        survivors.resize(records * fields, NONE);
        survivors.par_chunks_mut(fields).enumerate().with_min_len(4096).for_each(|(record, links)| {
            links.iter_mut().enumerate().for_each(|(field, link)| *link = all.best_link(record as u32, field));
        });
        Self { survivors, ..all }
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
        let identity = self.incoming.identities.of_entity[entity as usize];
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
        self.held[link as usize * self.fields + field]
    }

    /// A record's golden value.
    #[inline]
    pub(super) fn golden(&self, record: u32, field: usize) -> Cell {
        match self.survivors[record as usize * self.fields + field] {
            NONE => Cell::EMPTY,
            link => self.held(link, field),
        }
    }

    pub(super) fn changed_fields(&self) -> &[usize] {
        &self.changed_fields
    }

    /// When the values that an entity brings count as changed.
    pub(super) fn clock_of(&self, entity: u32) -> i64 {
        self.counters.clock + 1 + i64::from(entity)
    }

    /// Whether an entity sets or withdraws its link's value.
    fn speaks_for(&self, entity: u32, field: usize) -> bool {
        self.trusts[OWN_SOURCE as usize].level(field) > 0 && self.incoming.present[field].value(entity as usize)
    }

    /// Whether a golden field would have a value once an entity had joined `record`, or created one for `None`.
    pub(super) fn would_have(&self, record: Option<u32>, entity: u32, field: usize) -> bool {
        let speaks = self.speaks_for(entity, field);
        if speaks && self.pool.has(field, Cell(entity)) {
            return true;
        }
        let Some(record) = record else { return false };
        match self.survivors[record as usize * self.fields + field] {
            NONE => false,
            survivor if speaks && Some(survivor) == self.link_of(entity) => {
                self.links_of(record).any(|link| link != survivor && self.offer(link, field) > 0)
            }
            _ => true,
        }
    }

    /// Starts a record that has no link yet.
    pub(super) fn create(&mut self) -> u32 {
        let id = self.counters.last_golden_id + 1 + (self.records.len() - self.fetched) as i64;
        self.records.push(Record { changed: true, ..Record::new(id, true) });
        self.survivors.resize(self.records.len() * self.fields, NONE);
        self.records.len() as u32 - 1
    }

    /// Links an entity to a record.
    pub(super) fn attach(&mut self, record: u32, entity: u32, rule: u32) {
        let identity = self.incoming.identities.of_entity[entity as usize];
        let link = Link { changed_by: entity, ..Link::new(record, OWN_SOURCE, identity, Origin::New { rule }) };
        let link = self.push_link(link, Cell(entity));
        self.changed_fields.clear();
        self.records[record as usize].links_changed = true;
        (0..self.fields).for_each(|field| self.hold(link, field, Cell(entity)));
    }

    /// Gives a link an entity's values. Returns whether any differed.
    pub(super) fn update(&mut self, link: u32, entity: u32) -> bool {
        self.changed_fields.clear();
        for field in 0..self.fields {
            if self.speaks_for(entity, field) && !self.pool.same(field, self.held(link, field), Cell(entity)) {
                self.hold(link, field, Cell(entity));
                self.links[link as usize].changed_by = entity;
            }
        }
        let Link { record, changed_by, .. } = *self.link(link);
        self.records[record as usize].links_changed |= changed_by == entity;
        changed_by == entity
    }

    /// Removes one of the source's own links, and its values.
    pub(super) fn detach(&mut self, link: u32) {
        self.changed_fields.clear();
        (0..self.fields).for_each(|field| self.hold(link, field, Cell::EMPTY));
        let link = &mut self.links[link as usize];
        link.removed = true;
        self.link_of_identity[link.identity as usize] = NONE;
        let record = &mut self.records[link.record as usize];
        (record.links, record.own_links, record.links_changed) = (record.links - 1, record.own_links - 1, true);
    }

    pub(super) fn end_date(&mut self, record: u32) {
        let record = &mut self.records[record as usize];
        (record.live, record.changed) = (false, true);
    }

    fn push_link(&mut self, link: Link, values: Cell) -> u32 {
        let number = self.links.len() as u32;
        let record = &mut self.records[link.record as usize];
        self.links.push(Link { older: std::mem::replace(&mut record.newest_link, number), ..link });
        self.held.resize(self.links.len() * self.fields, values);
        record.chain_length += 1;
        record.links += 1;
        record.own_links += u32::from(link.source == OWN_SOURCE);
        if link.identity != NONE {
            self.link_of_identity[link.identity as usize] = number;
        }
        number
    }

    /// Sets a value of one of the source's own links, and settles which value survives.
    fn hold(&mut self, link: u32, field: usize, cell: Cell) {
        let record = self.link(link).record;
        let slot = record as usize * self.fields + field;
        let (incumbent, before) = (self.survivors[slot], self.golden(record, field));
        self.held[link as usize * self.fields + field] = cell;
        let offer = self.offer(link, field);
        if !self.heaps.is_empty()
            && let Some(heap) = self.heaps.get_mut(&(record, field))
        {
            heap.push((offer, link));
        }
        // The value is the most recent of all, so only a more trusted one stands in its way.
        let level = |link: u32| self.trusts[self.link(link).source as usize].level(field);
        self.survivors[slot] = match offer {
            0 if incumbent == link => self.successor(record, field),
            1.. if incumbent == NONE || level(link) >= level(incumbent) => link,
            _ => return,
        };
        if !self.pool.same(field, before, self.golden(record, field)) {
            self.changed_fields.push(field);
            self.records[record as usize].changed = true;
        }
    }

    #[inline]
    fn offer(&self, link: u32, field: usize) -> Offer {
        let cell = self.held(link, field);
        if !self.pool.has(field, cell) {
            return 0;
        }
        let clock = match cell.0.checked_sub(self.pool.entities) {
            None => self.clock_of(cell.0),
            Some(row) => self.stored_clocks[field][row as usize],
        };
        self.trusts[self.link(link).source as usize].offer(field, clock)
    }

    fn offers(&self, record: u32, field: usize) -> impl Iterator<Item = (Offer, u32)> {
        self.links_of(record).map(move |link| (self.offer(link, field), link)).filter(|(offer, _)| *offer > 0)
    }

    fn best_link(&self, record: u32, field: usize) -> u32 {
        self.offers(record, field).max().map_or(NONE, |(_, link)| link)
    }

    /// The link whose value survives now that the survivor's is withdrawn.
    fn successor(&mut self, record: u32, field: usize) -> u32 {
        if self.record(record).chain_length <= self.many_links {
            return self.best_link(record, field);
        }
        let mut heap = self.heaps.remove(&(record, field)).unwrap_or_else(|| self.offers(record, field).collect());
        while heap.peek().is_some_and(|(offer, link)| *offer == 0 || *offer != self.offer(*link, field)) {
            heap.pop();
        }
        let best = heap.peek().map_or(NONE, |(_, link)| *link);
        self.heaps.insert((record, field), heap);
        best
    }
}
