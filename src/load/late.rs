//! Files that come out of their order: late, after a gap in the load calendar, or under names that mislead.

use std::collections::HashSet;

use super::arrivals::{Arrival, Inbox};
use super::history::Loaded;
use super::order::{Standing, check_name_order};
use super::{Pending, Selection};
use crate::error::{Place, Problem, Result};
use crate::lake::DeliveryRecord;
use crate::model::{Fill, OrderBy};

impl Inbox<'_> {
    /// Whether the order of deliveries decides between the rows of a key.
    pub(super) fn last_row_wins(&self) -> bool {
        matches!(self.mode, Fill::Merge | Fill::Update) && self.step.sequence_by.is_none()
    }

    /// A step that states no order gets that of the names, which must not go against the dates in them.
    pub(super) fn check_default_order<'a>(&self, arrivals: impl Iterator<Item = &'a Arrival>) -> Result<()> {
        if self.step.order_by != OrderBy::Name || !self.step.definition["order_by"].is_null() {
            return Ok(());
        }
        check_name_order(&Vec::from_iter(arrivals.filter(|arrival| arrival.is_matched).map(|arrival| &arrival.file)))
    }

    /// Leaves out the files that come after a delivery which is due and has not arrived.
    pub(super) fn hold_after_gap(&self, selection: &mut Selection) -> Result<()> {
        let (expect, pending) = (&self.step.expect, &mut selection.pending);
        let Some(every) = expect.every.filter(|_| !pending.is_empty()) else { return Ok(()) };
        let (mut delivered, excused) =
            (self.history.last_day()?, [&expect.holidays[..], &selection.duplicate_days].concat());
        let date = |Pending { arrival, .. }: &Pending| {
            let problem = Problem::new("`expect.every` needs the day that each file is for, and this one names none");
            let hint = "put a date such as 2026-01-31 in its name, or give `order_by` a `name_pattern` and a `format`";
            arrival.standing().date().ok_or_else(|| problem.at(Place::file(&arrival.file.name)).hint(hint).refused())
        };
        let dates = pending.iter().map(date).collect::<Result<Vec<_>>>()?;
        let mut in_order = dates.clone();
        in_order.sort();
        for date in in_order {
            let due = delivered.and_then(|last| every.next_due(last, &excused));
            if let Some(due) = due.filter(|due| *due < every.start(date)) {
                let mut before_gap = dates.iter().map(|date| *date < due);
                // `replace` reads all its files or none.
                pending.retain(|_| before_gap.next() == Some(true) && self.mode != Fill::Replace);
                let waiting = dates.len() - pending.len();
                selection.held =
                    Some(format!("the delivery for {due} has not arrived; files that wait for it: {waiting}"));
                break;
            }
            delivered = delivered.max(Some(date));
        }
        Ok(())
    }

    /// The deliveries in the table that hold newer data than a file, oldest first.
    fn newer_than(&self, file: Standing<'_>) -> Result<Vec<&DeliveryRecord>> {
        let mut newer = Vec::new();
        for batch in self.history.batches() {
            let in_table: Vec<_> =
                self.history.loaded_by(batch?).filter(|old| old.delivery.rolled_back.is_none()).collect();
            let is_newer = |old: &&Loaded<'_>| old.standing.is_some_and(|old| old.is_newer_than(file));
            newer.extend(in_table.iter().rev().filter(is_newer).map(|old| old.delivery));
            // Nothing before an older file is newer, unless that one came late itself.
            if in_table
                .iter()
                .all(|old| old.delivery.precedes.is_none() && old.standing.is_some_and(|old| file.is_newer_than(old)))
                && !in_table.is_empty()
            {
                break;
            }
        }
        let mut paths = HashSet::new();
        newer.retain(|old| paths.insert((&old.path, old.position.as_ref())));
        newer.reverse();
        Ok(newer)
    }

    /// A loaded snapshot that comes after a file in the step's order.
    pub(super) fn later_snapshot(&self, file: Standing<'_>) -> Result<Option<&DeliveryRecord>> {
        let last = self.history.batches().next().transpose()?;
        let mut loaded = last.into_iter().flat_map(|batch| self.history.loaded_by(batch));
        let folder = |path: &str| path.rsplit_once('/').map(|(folder, _)| folder.to_owned());
        let is_later = |old: Standing<'_>| folder(old.path) == folder(file.path) && old.key() > file.key();
        let later = loaded.find(|old| old.delivery.rolled_back.is_none() && old.standing.is_some_and(is_later));
        Ok(later.map(|old| old.delivery).or(self.newer_than(file)?.pop()))
    }

    /// Where the last row of a key wins, a late file would overwrite newer changes. So it takes its turn before them.
    pub(super) fn place_late(&self, selection: &mut Selection) -> Result<()> {
        if !self.last_row_wins() {
            return Ok(());
        }
        for index in 0..selection.pending.len() {
            let late = &selection.pending[index].arrival;
            let is_ordered = late.is_matched && (late.position.is_some() || late.standing().date().is_some());
            let newer = if is_ordered { self.newer_than(late.standing())? } else { Vec::new() };
            let order = |old: &&&DeliveryRecord| Standing::of(old).key();
            let Some(next) = newer.iter().min_by_key(order) else { continue };
            if self.step.source.is_some() {
                return self.repeat_after_late(index, &newer, selection);
            }
            selection.notes.push(format!("{} is late, and takes its turn before {}", late.file.name, next.path));
            selection.pending[index].precedes = Some(next.id);
        }
        Ok(())
    }

    /// A hub's past cannot be told again, so there the newer files follow the late one once more.
    fn repeat_after_late(&self, late: usize, newer: &[&DeliveryRecord], selection: &mut Selection) -> Result<()> {
        let late = &selection.pending[late].arrival;
        let mut repeats = Vec::new();
        for newer in newer {
            if selection.pending.iter().any(|pending| pending.arrival.file.path == newer.path) {
                continue;
            }
            let problem =
                Problem::new(format!("it is late, and could overwrite the changes of {}, which is gone", newer.path));
            let hint = "bring that file back, or load this one as it is with `--reload`";
            let arrival =
                self.recover(newer)?.ok_or_else(|| problem.at(Place::file(&late.file.name)).hint(hint).refused())?;
            repeats.push(Pending { replaces: self.history.parts_of(newer)?, ..Pending::whole(arrival) });
        }
        if !repeats.is_empty() {
            selection.notes.push(format!(
                "{} is late; newer files loaded again after it: {}",
                late.file.name,
                repeats.len()
            ));
            selection.pending.extend(repeats);
            selection.pending.sort_by_cached_key(|pending| pending.arrival.standing().key());
            selection.is_indivisible = true;
        }
        Ok(())
    }
}
