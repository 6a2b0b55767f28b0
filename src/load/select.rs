//! Which of a step's files load now. A step loads each delivery once, and in order.

use std::collections::{HashMap, HashSet};

use chrono::NaiveDate;

use super::arrivals::{Arrival, Inbox, Seen};
use super::history::{Earlier, Loaded, is_taken_from_its_set};
use super::order::{Standing, check_name_order};
use crate::error::{Place, Problem, Result};
use crate::input::Found;
use crate::lake::{BatchRecord, DeliveryRecord};
use crate::model::{Batching, Fill, OrderBy};

/// A file to load.
pub(crate) struct Pending {
    pub arrival: Arrival,
    /// The delivery that it continues, and how many records that had.
    pub extends: Option<(u64, u64)>,
    /// Earlier deliveries whose rows it takes the place of.
    pub replaces: Vec<u64>,
    /// If it is late, the newer delivery that it takes its turn before.
    pub precedes: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Selection {
    /// In load order.
    pub pending: Vec<Pending>,
    /// Whether they must be one batch, whatever the step's `batch` says.
    pub is_indivisible: bool,
    /// The files whose rows are in the table already, and that can be archived.
    pub loaded: Vec<Found>,
    /// Why the files after the pending ones wait.
    pub held: Option<String>,
    /// What the user should know about the files left out.
    pub notes: Vec<String>,
    /// The days of the files that were skipped as duplicates. They have arrived, all the same.
    pub duplicate_days: Vec<NaiveDate>,
}

impl Pending {
    fn whole(arrival: Arrival) -> Self {
        Self { arrival, extends: None, replaces: Vec::new(), precedes: None }
    }

    /// The file to archive once it is loaded.
    pub(crate) fn to_archive(&self) -> Option<Found> {
        (!self.arrival.is_recovered).then(|| self.arrival.file.clone())
    }
}

impl Inbox<'_> {
    pub(crate) fn select(&self, reload: bool, seen: &mut Seen) -> Result<Selection> {
        let (mut arrivals, mut selection) = (self.arrivals(seen)?, Selection::default());
        if self.mode != Fill::Replace || arrivals.is_empty() {
            self.add_rolled_back(&mut arrivals, reload)?;
        }
        let identities: Vec<_> = arrivals.iter().map(|arrival| (&*arrival.file.path, &*arrival.fingerprint)).collect();
        let earlier = self.history.earlier(&identities)?;
        // A touch is not a change, so it does not move a file in the order either.
        self.sort(&mut arrivals, |arrival| {
            let last = earlier.by_path.get(&*arrival.file.path)?.first()?;
            last.standing.filter(|_| last.delivery.fingerprint == arrival.fingerprint)?.position
        })?;
        if arrivals.is_empty() {
            selection.notes.push("no file matches".into());
            return Ok(selection);
        }
        if self.step.batch == Batching::Latest {
            self.check_default_order(arrivals.iter())?;
            arrivals.drain(..arrivals.len() - 1);
            if let Some(newer) = self.later_snapshot(arrivals[0].standing())?.filter(|_| !reload) {
                selection
                    .notes
                    .push(format!("{} is older than {}, which is loaded", arrivals[0].file.name, newer.path));
                return Ok(selection);
            }
        }
        if self.mode == Fill::Replace {
            self.select_set(arrivals, reload, &mut selection)?;
        } else {
            self.select_each(arrivals, &earlier, reload, &mut selection)?;
        }
        if self.last_row_wins() {
            self.check_default_order(selection.pending.iter().map(|pending| &pending.arrival))?;
        }
        if !reload {
            self.hold_after_gap(&mut selection)?;
            self.place_late(&mut selection)?;
        }
        Ok(selection)
    }

    /// Whether the order of deliveries decides between the rows of a key.
    fn last_row_wins(&self) -> bool {
        matches!(self.mode, Fill::Merge | Fill::Update) && self.step.sequence_by.is_none()
    }

    /// A step that states no order gets that of the names, which must not go against the dates in them.
    fn check_default_order<'a>(&self, arrivals: impl Iterator<Item = &'a Arrival>) -> Result<()> {
        if self.step.order_by != OrderBy::Name || !self.step.definition["order_by"].is_null() {
            return Ok(());
        }
        check_name_order(&Vec::from_iter(arrivals.filter(|arrival| arrival.is_matched).map(|arrival| &arrival.file)))
    }

    /// Adds files that `from` no longer finds: those that a rollback left to be redone, and for a reload the archived
    /// ones that a rollback named, or with nothing else to load, all.
    fn add_rolled_back(&self, arrivals: &mut Vec<Arrival>, reload: bool) -> Result<()> {
        let mut waiting = self.history.awaiting_redo()?;
        if reload && self.step.archive.is_some() {
            let mut archived = self.history.last_of_each_path()?;
            archived.retain(|old| arrivals.iter().all(|now| now.file.path != old.path));
            if !arrivals.is_empty() || !waiting.is_empty() || archived.iter().any(|old| old.rolled_back.is_some()) {
                archived.retain(|old| old.rolled_back.is_some());
            }
            waiting.extend(archived);
            waiting.sort_by_key(|delivery| delivery.id);
        }
        if self.mode == Fill::Replace
            && let Some(last) = waiting.last()
            && let Some((batch, _)) = self.history.ledger.delivery(last.id)?
        {
            waiting = batch.deliveries.iter().collect();
        }
        let mut recovered = Vec::new();
        for delivery in &waiting {
            if arrivals.iter().all(|arrival| arrival.fingerprint != delivery.fingerprint) {
                recovered.extend(self.recover(delivery)?);
            }
        }
        if self.mode != Fill::Replace || recovered.len() == waiting.len() {
            arrivals.splice(..0, recovered);
        }
        Ok(())
    }

    /// `replace` reads all the files, when they are not the ones that it read last.
    fn select_set(&self, all: Vec<Arrival>, reload: bool, selection: &mut Selection) -> Result<()> {
        selection.is_indivisible = true;
        let mut arrivals = Vec::new();
        for arrival in all {
            match self.history.taken_from_its_set(&arrival.file.path, &arrival.fingerprint)?.filter(|_| !reload) {
                Some(rollback) => selection.notes.push(stays_out(&arrival.file.name, rollback)),
                None => arrivals.push(arrival),
            }
        }
        let is_same = |batch: &BatchRecord| {
            let then = batch.deliveries.iter().filter(|old| !is_taken_from_its_set(batch, old));
            let then: HashSet<_> = then.map(|old| (&old.path, &old.fingerprint)).collect();
            // What an interrupted move to the archive left behind is older than its batch. A new set is not.
            let is_left_over =
                self.step.archive.is_some() && arrivals.iter().all(|now| now.file.modified < batch.started_at);
            batch.fill == Some(Fill::Replace)
                && (then.len() == arrivals.len() || is_left_over)
                && arrivals.iter().all(|now| then.contains(&(&now.file.path, &now.fingerprint)))
        };
        for batch in self.history.batches().take_while(|_| !reload) {
            let batch = batch?;
            match (is_same(batch), batch.rolled_back) {
                (true, None) => selection.loaded.extend(arrivals.iter().map(|arrival| arrival.file.clone())),
                (true, Some(mark)) => selection.notes.push(stays_out("this input", mark.by)),
                (false, None) => break,
                (false, Some(_)) => continue,
            }
            return Ok(());
        }
        selection.pending = arrivals.into_iter().map(Pending::whole).collect();
        Ok(())
    }

    fn select_each(
        &self,
        arrivals: Vec<Arrival>,
        earlier: &Earlier<'_>,
        reload: bool,
        selection: &mut Selection,
    ) -> Result<()> {
        let (mut chosen, has_calendar) = (HashMap::<String, String>::new(), self.step.expect.every.is_some());
        let delivered = if has_calendar { self.history.last_day()? } else { None };
        for arrival in arrivals {
            let (path, fingerprint) = (arrival.file.path.clone(), arrival.fingerprint.clone());
            let at_path = || earlier.by_path.get(&*path).into_iter().flatten().map(|old| old.delivery);
            let twins = || earlier.by_fingerprint.get(&*fingerprint).into_iter().flatten().map(|old| old.delivery);
            let (last, in_table) = (at_path().next(), at_path().find(|old| old.rolled_back.is_none()));
            let same = [last, in_table].into_iter().flatten().find(|old| old.fingerprint == fingerprint);
            let twin = twins().map(|twin| &twin.path).chain(chosen.get(&fingerprint)).find(|twin| **twin != path);
            let mut pending = Pending::whole(arrival);
            let file = &pending.arrival.file;
            match (same.or(last), twin) {
                (Some(last), _) if reload => pending.replaces = self.history.parts_of(last)?,
                (Some(last), _) if same.is_some() => {
                    match last.rolled_back {
                        Some(mark) => selection.notes.push(stays_out(&file.name, mark.by)),
                        None => selection.loaded.extend(pending.to_archive()),
                    }
                    continue;
                }
                (None, Some(_)) if reload && !chosen.contains_key(&fingerprint) => {
                    for twin in twins() {
                        pending.replaces.extend(self.history.parts_of(twin)?);
                    }
                }
                (_, Some(twin)) if self.mode == Fill::Append => {
                    selection.notes.push(format!("{} is a duplicate of {twin}, and was skipped", file.name));
                    let is_in_table = twins().any(|twin| twin.rolled_back.is_none());
                    // The ledger does not have it, so it stays in sight until the calendar has passed its day.
                    let day = pending.arrival.standing().date().filter(|day| Some(*day) > delivered && has_calendar);
                    selection.duplicate_days.extend(day);
                    selection.loaded.extend(pending.to_archive().filter(|_| is_in_table && day.is_none()));
                    continue;
                }
                _ => {
                    if let Some(last) = in_table.filter(|_| self.mode == Fill::Append) {
                        match pending.arrival.survey(self.wanted)?.extends(last.bytes, &last.fingerprint)? {
                            Some(true) => pending.extends = Some((last.id, last.records)),
                            // Its last record was still being written, so what was loaded of it cannot stay.
                            Some(false) => pending.replaces = self.history.parts_of(last)?,
                            None => {}
                        }
                    }
                }
            }
            chosen.insert(fingerprint, path);
            selection.pending.push(pending);
        }
        Ok(())
    }

    /// Leaves out the files that come after a delivery which is due and has not arrived.
    fn hold_after_gap(&self, selection: &mut Selection) -> Result<()> {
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
    fn later_snapshot(&self, file: Standing<'_>) -> Result<Option<&DeliveryRecord>> {
        let last = self.history.batches().next().transpose()?;
        let mut loaded = last.into_iter().flat_map(|batch| self.history.loaded_by(batch));
        let folder = |path: &str| path.rsplit_once('/').map(|(folder, _)| folder.to_owned());
        let is_later = |old: Standing<'_>| folder(old.path) == folder(file.path) && old.key() > file.key();
        let later = loaded.find(|old| old.delivery.rolled_back.is_none() && old.standing.is_some_and(is_later));
        Ok(later.map(|old| old.delivery).or(self.newer_than(file)?.pop()))
    }

    /// Where the last row of a key wins, a late file would overwrite newer changes. So it takes its turn before them.
    fn place_late(&self, selection: &mut Selection) -> Result<()> {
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

pub(super) fn stays_out(input: &str, rollback: u64) -> String {
    format!("batch {rollback} rolled back {input}, which stays out until it changes or `--reload` is given")
}
