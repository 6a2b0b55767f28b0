//! Keeping golden values, and the rules' expressions over them, right as links' values change.

use super::{OWN_SOURCE, Record, Records};
use crate::hub::NONE;
use crate::hub::column::Part;
use crate::hub::matching::evaluate;
use crate::hub::plan::Offer;
use crate::hub::values::Cell;

impl Records<'_> {
    /// Brings a record's expressions into line with the golden values that have just changed.
    #[inline]
    pub(super) fn recompute(&mut self, record: u32) {
        for (expression, rule) in (self.fields..).zip(&self.plan.expressions.sides) {
            if rule.columns().iter().any(|field| self.changed_fields.contains(field)) {
                self.compute(expression, record..record + 1);
                self.changed_fields.push(expression);
            }
        }
    }

    /// Sets an expression's golden cells. It is evaluated only for records whose inputs no one link or entity has.
    #[inline(never)]
    pub(super) fn compute(&mut self, expression: usize, records: std::ops::Range<u32>) {
        let (plan, mut mixed) = (self.plan, Vec::new());
        let rule = &plan.expressions.sides[expression - self.fields];
        for record in records {
            let inputs = || rule.columns().iter().map(|field| (*field, self.golden(record, *field)));
            let has_all = |cell: &Cell| inputs().all(|(field, golden)| self.pool.same(field, golden, *cell));
            match inputs().map(|(_, cell)| cell).find(has_all) {
                Some(cell) => self.golden[record as usize * self.width + expression] = cell,
                None => mixed.push(record),
            }
        }
        let input = |field: &usize| {
            let cells = mixed.iter().map(|record| self.golden(*record, *field));
            self.pool.gather(*field, &plan.fields[*field].data_type(), cells).map(Part::new).ok()
        };
        let inputs = (!mixed.is_empty()).then(|| rule.columns().iter().map(input).collect::<Option<Vec<_>>>());
        let Some(inputs) = inputs.flatten() else { return };
        let first = self.pool.entities + self.pool.stored.columns[expression].len() as u32;
        self.pool.stored.push(plan, expression, evaluate(plan, rule, &inputs.iter().collect::<Vec<_>>()));
        (first..)
            .zip(mixed)
            .for_each(|(cell, record)| self.golden[record as usize * self.width + expression] = Cell(cell));
    }

    /// Puts a value in one of the source's own links, and returns the one that it had.
    pub(super) fn hold(&mut self, link: u32, field: usize, cell: Cell) -> Cell {
        let link = &mut self.links[link as usize];
        if link.revision == NONE {
            link.revision = (self.revisions.len() / self.fields) as u32;
            self.revisions.extend(std::iter::repeat_n(link.first_values, self.fields));
        }
        std::mem::replace(&mut self.revisions[link.revision as usize * self.fields + field], cell)
    }

    /// Changes a value of one of the source's own links, and the golden value with it.
    pub(super) fn revise(&mut self, number: u32, field: usize, cell: Cell) {
        let (record, earlier) = (self.link(number).record, self.hold(number, field, cell));
        if self.counts(OWN_SOURCE, field, cell) {
            self.put_forward(number, field, cell);
        } else if earlier != Cell::EMPTY && earlier == self.golden(record, field) {
            let successor = self.successor(record, field);
            self.set_golden(record, field, successor);
        }
    }

    /// Keeps the heap of a record with many links up to date with a link's new value.
    #[inline]
    pub(super) fn note_offer(&mut self, link: u32, field: usize) {
        let record = self.link(link).record;
        if self.record(record).chain_length > self.many_links {
            let offer = self.offer(link, field);
            self.heaps.get_mut(&(record, field)).into_iter().for_each(|heap| heap.push((offer, link)));
        }
    }

    /// Offers an own link's new value. It is the most recent of all, so only a more trusted one stands in its way.
    #[inline]
    pub(super) fn put_forward(&mut self, link: u32, field: usize, cell: Cell) {
        self.note_offer(link, field);
        let record = self.link(link).record;
        let level = |source: u16| self.trusts[usize::from(source)].level(field);
        let incumbent = self.golden(record, field);
        // A stored value's row is its link's number, and every other value is the source's own or a default.
        let stored_link = incumbent.0.checked_sub(self.pool.entities).filter(|_| incumbent.0 < self.defaults.0);
        if stored_link.is_none_or(|link| level(OWN_SOURCE) >= level(self.link(link).source)) {
            self.set_golden(record, field, cell);
        }
    }

    #[inline]
    pub(super) fn set_golden(&mut self, record: u32, field: usize, cell: Cell) {
        let before = std::mem::replace(&mut self.golden[record as usize * self.width + field], cell);
        if before == Cell::EMPTY || !self.pool.same(field, before, cell) {
            self.changed_fields.push(field);
            self.records[record as usize].changed = true;
        }
    }

    /// Whether a source's value is neither empty nor excluded.
    #[inline]
    pub(super) fn counts(&self, source: u16, field: usize, cell: Cell) -> bool {
        self.trusts[usize::from(source)].level(field) > 0 && self.pool.has(field, cell)
    }

    fn offer(&self, link: u32, field: usize) -> Offer {
        let cell = self.held(link, field);
        if !self.pool.has(field, cell) {
            return 0;
        }
        let clock = cell.0.checked_sub(self.pool.entities).map_or(self.clock_of(cell.0), |row| {
            let (part, row) = self.pool.stored.columns[field].numbering.locate(row as usize);
            self.filled_in.get(&(link, field)).copied().unwrap_or(self.stored_clocks[field][part][row])
        });
        self.trusts[usize::from(self.link(link).source)].offer(field, clock)
    }

    pub(super) fn offers(&self, record: u32, field: usize) -> impl Iterator<Item = (Offer, u32)> {
        self.links_of(record).map(move |link| (self.offer(link, field), link)).filter(|(offer, _)| *offer > 0)
    }

    /// The value that survives, found by looking at every link.
    #[inline]
    pub(super) fn survivor(&self, record: u32, field: usize) -> Cell {
        let best = match *self.record(record) {
            Record { chain_length: 1, newest_link: only, .. } => {
                self.counts(self.link(only).source, field, self.held(only, field)).then_some(only)
            }
            _ => self.offers(record, field).max().map(|(_, link)| link),
        };
        best.map_or_else(|| self.fallback(field), |link| self.held(link, field))
    }

    /// The golden value where no link holds one.
    fn fallback(&self, field: usize) -> Cell {
        if self.plan.fields[field].default.is_some() { self.defaults } else { Cell::EMPTY }
    }

    /// The value that survives now that the links' offers have changed.
    pub(super) fn successor(&mut self, record: u32, field: usize) -> Cell {
        if self.record(record).chain_length <= self.many_links {
            return self.survivor(record, field);
        }
        let mut heap = self.heaps.remove(&(record, field)).unwrap_or_else(|| self.offers(record, field).collect());
        while heap.peek().is_some_and(|(offer, link)| *offer != self.offer(*link, field)) {
            heap.pop();
        }
        let best = heap.peek().map_or(self.fallback(field), |(_, link)| self.held(*link, field));
        self.heaps.insert((record, field), heap);
        best
    }
}
