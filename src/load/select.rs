//! Which of a step's files load now. A step loads each delivery once, and in order.

use std::collections::{HashMap, HashSet};

use chrono::NaiveDate;

use super::arrivals::{Arrival, Inbox, Seen};
use super::history::{Earlier, is_taken_from_its_set};
use crate::error::Result;
use crate::input::Found;
use crate::lake::BatchRecord;
use crate::model::{Batching, Fill};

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
    pub(super) fn whole(arrival: Arrival) -> Self {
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
}

pub(super) fn stays_out(input: &str, rollback: u64) -> String {
    format!("batch {rollback} rolled back {input}, which stays out until it changes or `--reload` is given")
}
