//! The files that are there for a step now, each with its fingerprint, in load order.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use rayon::prelude::*;

use super::History;
use super::order::{Order, Standing};
use crate::error::{Problem, Result};
use crate::input::{Found, Survey, WILDCARDS, Wanted, find, locate};
use crate::lake::DeliveryRecord;
use crate::model::{Fill, OrderBy, Step};
use crate::task::Cluster;
use crate::text::sort_key;

/// Fingerprints by path, each with the stamp that its file had. They spare reading a file that has not been touched.
pub(crate) type Seen = BTreeMap<String, (String, String)>;

/// A file that a step could load.
pub(crate) struct Arrival {
    pub file: Found,
    pub fingerprint: String,
    /// As [`Order::position`] gives it.
    pub position: Option<String>,
    /// Whether a pattern or folder brought it. A file that is named loads where it is listed.
    pub(super) is_matched: bool,
    /// Whether it was fetched back from the archive, or from where the ledger last saw it.
    pub(super) is_recovered: bool,
    survey: Option<Survey>,
    cluster: Option<Cluster>,
}

impl Arrival {
    /// A temporary file, which only this machine can read.
    pub(super) fn extracted(file: Found, wanted: &Wanted) -> Result<Self> {
        let survey = file.survey(wanted)?;
        let (fingerprint, survey) = (survey.fingerprint.clone(), Some(survey));
        Ok(Self { file, fingerprint, position: None, is_matched: false, is_recovered: false, survey, cluster: None })
    }

    pub(super) fn standing(&self) -> Standing<'_> {
        Standing { path: &self.file.path, position: self.position.as_deref() }
    }

    /// Reads the file, unless that has been done.
    pub(super) fn survey(&mut self, wanted: &Wanted) -> Result<&Survey> {
        let survey = self.take_survey(wanted)?;
        Ok(self.survey.insert(survey))
    }

    pub(crate) fn take_survey(&mut self, wanted: &Wanted) -> Result<Survey> {
        let survey = match self.survey.take() {
            Some(survey) => survey,
            None => Found::survey_all(&[&self.file], wanted, self.cluster.as_ref())?.remove(0),
        };
        if survey.fingerprint == self.fingerprint { Ok(survey) } else { Err(survey.changed()) }
    }
}

/// Where a step's files come from.
pub(crate) struct Inbox<'a> {
    pub step: &'a Step,
    /// What the step's paths are relative to.
    pub folder: &'a Path,
    pub mode: Fill,
    pub wanted: &'a Wanted,
    pub history: &'a History<'a>,
}

impl Inbox<'_> {
    /// The files that `from` finds, as listed and by name within each pattern, and whether a pattern found each.
    fn files(&self) -> Result<Vec<(Found, bool)>> {
        let (step, mut files, mut unmatched) = (self.step, Vec::new(), Vec::new());
        let archive = step.archive.as_ref().map(|archive| locate(self.folder, archive) + "/");
        for (index, pattern) in step.from.iter().enumerate() {
            let (place, mut found) = (locate(self.folder, pattern), find(self.folder, pattern)?);
            found.retain(|file| archive.as_ref().is_none_or(|archive| !file.path.starts_with(archive)));
            found.sort_by_cached_key(|file| sort_key(&file.path));
            let is_named = found.iter().all(|file| file.path == place);
            if found.is_empty() {
                unmatched.push((index, place));
            }
            files.extend(found.into_iter().map(|file| (file, !is_named)));
        }
        for (index, place) in unmatched {
            // A file that was named, and has never been loaded, is missed even if others are there.
            let is_named =
                !place.contains(WILDCARDS) && Path::new(&place).extension().is_some() && !Path::new(&place).is_dir();
            let has_its_name = |old: &DeliveryRecord| Path::new(&old.path).file_name() == Path::new(&place).file_name();
            let is_missed = match (self.mode, files.is_empty()) {
                (Fill::Replace, false) if step.archive.is_none() || !self.is_left_over(&files)? => true,
                (_, false) if !is_named => false,
                _ => !self.history.has_loaded(|old| !is_named || has_its_name(old))?,
            };
            if is_missed {
                let problem =
                    Problem::new(format!("no file matches {}", crate::input::shown(self.folder, &step.from[index])));
                return Err(step.origin.locate(&format!("from/{index}"), problem).refused());
            }
        }
        let mut paths = HashSet::new();
        files.retain(|(file, _)| paths.insert(file.path.clone()));
        Ok(files)
    }

    /// Whether the files are some of those of the last batch, as when its archiving was cut short.
    fn is_left_over(&self, files: &[(Found, bool)]) -> Result<bool> {
        let Some(last) = self.history.batches().next().transpose()? else { return Ok(false) };
        let loaded: HashSet<_> = last.deliveries.iter().map(|old| (&old.path, &old.fingerprint)).collect();
        for file in files {
            if self
                .arrive(vec![file.clone()], &Seen::new())?
                .iter()
                .any(|now| !loaded.contains(&(&now.file.path, &now.fingerprint)))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Fingerprints files, by reading together all those that have not been `seen` as they are.
    fn arrive(&self, files: Vec<(Found, bool)>, seen: &Seen) -> Result<Vec<Arrival>> {
        let known = |file: &Found| seen.get(&file.path).filter(|(stamp, _)| *stamp == file.stamp).map(|seen| &seen.1);
        let unseen: Vec<_> = files.iter().map(|(file, _)| file).filter(|file| known(file).is_none()).collect();
        let cluster = self.history.cluster();
        let mut surveys = Found::survey_all(&unseen, self.wanted, cluster)?.into_iter();
        let arrival = |(file, is_matched): (Found, bool)| {
            let survey = known(&file).is_none().then(|| surveys.next()).flatten();
            let fingerprint =
                known(&file).or(survey.as_ref().map(|survey| &survey.fingerprint)).cloned().unwrap_or_default();
            Arrival {
                file,
                fingerprint,
                position: None,
                is_matched,
                is_recovered: false,
                survey,
                cluster: cluster.cloned(),
            }
        };
        Ok(files.into_iter().map(arrival).collect())
    }

    /// Has a cluster read together the pending files that it has not read yet, which their batch would ask for one by one.
    pub(crate) fn survey_ahead<'p>(&self, pending: impl Iterator<Item = &'p mut Arrival>) -> Result<()> {
        let unread: Vec<_> = pending.filter(|arrival| arrival.survey.is_none() && arrival.cluster.is_some()).collect();
        let files: Vec<_> = unread.iter().map(|arrival| &arrival.file).collect();
        let surveys = Found::survey_all(&files, self.wanted, self.history.cluster())?;
        unread.into_iter().zip(surveys).for_each(|(arrival, survey)| arrival.survey = Some(survey));
        Ok(())
    }

    /// The files that are there now, in no particular order yet. `seen` is brought up to date.
    pub(super) fn arrivals(&self, seen: &mut Seen) -> Result<Vec<Arrival>> {
        let arrivals = self.arrive(self.files()?, seen)?;
        let settled = arrivals.iter().filter(|arrival| arrival.file.is_settled);
        *seen = settled
            .map(|Arrival { file, fingerprint, .. }| (file.path.clone(), (file.stamp.clone(), fingerprint.clone())))
            .collect();
        Ok(arrivals)
    }

    /// Gives each file the position that it was loaded at, or else finds it, and puts them in order.
    pub(super) fn sort<'k>(
        &self,
        arrivals: &mut [Arrival],
        recorded: impl Fn(&Arrival) -> Option<&'k str> + Sync,
    ) -> Result<()> {
        if self.step.order_by == OrderBy::Name {
            if arrivals.iter().any(|arrival| arrival.is_recovered) {
                arrivals.sort_by_cached_key(|arrival| arrival.standing().key());
            }
            return Ok(());
        }
        let order = Order::of(self.step)?;
        arrivals.par_iter_mut().filter(|arrival| arrival.position.is_none()).try_for_each(|arrival| {
            arrival.position = match recorded(arrival) {
                Some(position) => Some(position.into()),
                None => order.position(&arrival.file.clone(), || arrival.survey(self.wanted))?,
            };
            Result::<()>::Ok(())
        })?;
        arrivals.sort_by_cached_key(|arrival| arrival.standing().key());
        Ok(())
    }

    /// The bytes of an earlier delivery, if they are still at its path or in the archive.
    pub(super) fn recover(&self, delivery: &DeliveryRecord) -> Result<Option<Arrival>> {
        let stem = |path: &str| path.rsplit('/').next().and_then(|name| name.split('.').next()).map(String::from);
        for place in std::iter::once(&delivery.path).chain(&self.step.archive) {
            for file in find(self.folder, place)? {
                if file.bytes == delivery.bytes && stem(&file.path) == stem(&delivery.path) {
                    let file = Found { path: delivery.path.clone(), ..file };
                    let mut arrival = self.arrive(vec![(file, true)], &Seen::new())?.remove(0);
                    if arrival.fingerprint == delivery.fingerprint {
                        (arrival.is_recovered, arrival.position) = (true, delivery.position.clone());
                        return Ok(Some(arrival));
                    }
                }
            }
        }
        Ok(None)
    }
}
