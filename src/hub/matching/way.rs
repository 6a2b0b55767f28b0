//! Clauses that are compared at each entity's turn, and not ahead of it.
//!
//! One that reads a collection's items gives an entity or a record a key for each item, and so has no one seat for it.
//! One that reads a reference to the hub itself does not know its value until then.

use std::ops::Range;

use super::Clause;
use super::rules::Comparison;
use super::term::Reading;
use crate::hub::column::Part;
use crate::hub::plan::Plan;
use crate::hub::values::Values;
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

/// Where a term's value is. `item` counts only if the term reads a collection.
fn place<'v>(plan: &Plan, side: Side<'_, 'v>, number: usize, item: usize) -> Option<(&'v Part, usize)> {
    let term = plan.rules.terms[number];
    let (part, row) = side(term.field).map(|(values, row)| values.columns[term.field].locate(row))?;
    term.item.map_or(Some((part, row)), |attribute| Some((part.item_attribute(attribute)?, item)))
}

/// The digest of a term's value, or 0 if that cannot match.
fn digest(plan: &Plan, side: Side, number: usize, item: usize) -> u64 {
    let term = plan.rules.terms[number];
    match (side(term.field).map_or(0, |(values, row)| values.digests[number][row]), term.item) {
        (1.., Some(attribute)) => place(plan, side, number, item)
            .map_or(0, |(part, row)| term.digest(Some(&plan.fields[term.field].items[attribute]), part, row)),
        (digest, _) => digest,
    }
}

impl Way {
    /// The items that it reads of an entity, or else of a record.
    pub(super) fn items(&self, side: Side, of_entity: bool) -> Range<usize> {
        items(side, self.collections[usize::from(!of_entity)])
    }

    /// The digests of one such item, by compared part.
    pub(super) fn digests(&self, plan: &Plan, side: Side, of_entity: bool, item: usize) -> impl Iterator<Item = u64> {
        self.compared.iter().map(move |(part, _)| digest(plan, side, part.term(of_entity), item))
    }

    /// Whether two items with these digests might match.
    #[inline(always)]
    pub(super) fn admits(&self, ours: &[u64], theirs: &[u64]) -> bool {
        for (((_, threshold), ours), theirs) in self.compared.iter().zip(ours).zip(theirs) {
            let is_admitted = match threshold {
                Some(threshold) => threshold.admits(*ours, *theirs),
                None => ours == theirs && *ours != 0,
            };
            if !is_admitted {
                return false;
            }
        }
        true
    }

    /// Whether it holds of a pair of items whose digests it [admits](Self::admits).
    pub(super) fn holds_as_digested(&self, plan: &Plan, ours: Side, theirs: Side, items: (usize, usize)) -> bool {
        let passes = |(part, threshold): &(Comparison, Option<Threshold>)| {
            let pair = place(plan, ours, part.ours, items.0).zip(place(plan, theirs, part.theirs, items.1));
            pair.is_some_and(|((a, i), (b, j))| match (threshold, plan.rules.terms[part.ours].reading) {
                (Some(threshold), _) => threshold.passes(a.text(i), b.text(j)),
                (None, Reading::Caseless) => equal_in_upper_case(a.text(i), b.text(j)),
                (None, _) => a.bytes(i) == b.bytes(j),
            })
        };
        self.compared.iter().all(passes) && !self.negated.iter().any(|way| way.holds(plan, ours, theirs))
    }

    fn holds(&self, plan: &Plan, ours: Side, theirs: Side) -> bool {
        let digested = |side: Side, of_entity| -> Vec<(usize, Vec<u64>)> {
            self.items(side, of_entity)
                .map(|item| (item, self.digests(plan, side, of_entity, item).collect()))
                .collect()
        };
        let others = digested(theirs, false);
        digested(ours, true).iter().any(|(item, digests)| {
            let mut admitted = others.iter().filter(|(_, own)| self.admits(digests, own));
            admitted.any(|(other, _)| self.holds_as_digested(plan, ours, theirs, (*item, *other)))
        })
    }
}

impl Clause {
    /// Whether a clause that is compared in turn holds of an entity, to which it applies, and a record.
    pub(in crate::hub) fn holds_in_turn(&self, plan: &Plan, ours: Side, theirs: Side) -> bool {
        self.in_turn.as_ref().is_some_and(|way| way.holds(plan, ours, theirs))
    }

    /// The distinct keys of an entity, or else of a record, under a clause that is compared in turn.
    pub(in crate::hub) fn keys(&self, plan: &Plan, side: Side, of_entity: bool) -> Vec<u64> {
        let term = |part: &Comparison| part.term(of_entity);
        let collection =
            self.exact.iter().map(|part| plan.rules.terms[term(part)]).find_map(|term| term.item.map(|_| term.field));
        let key = |item| self.key(|part| digest(plan, side, term(part), item));
        let mut keys: Vec<u64> = items(side, collection).map(key).filter(|key| *key != 0).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}
