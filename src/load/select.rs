//! Which of a step's files are new. A step loads each delivery once.

use std::collections::{HashMap, HashSet};

use crate::error::Result;
use crate::input::Survey;
use crate::lake::{BatchRecord, DeliveryRecord, Ledger, Topic};
use crate::model::Fill;

/// What a step has loaded that is still in its table.
pub(crate) struct History<'a> {
    /// Oldest first.
    batches: Vec<&'a BatchRecord>,
}

/// A file to load.
pub(crate) struct Pending {
    pub path: String,
    pub survey: Survey,
    /// The delivery that it continues, and how many records that had.
    pub extends: Option<(u64, u64)>,
    /// Earlier deliveries whose rows it takes the place of.
    pub replaces: Vec<u64>,
}

#[derive(Default)]
pub(crate) struct Selection {
    pub pending: Vec<Pending>,
    /// What the user should know about the files left out.
    pub notes: Vec<String>,
}

impl<'a> History<'a> {
    /// A step is known by its entity and its name, whichever pipeline or command runs it.
    pub(crate) fn of(ledger: Ledger<'a>, entity: &str, step: &str, mode: Fill) -> Result<Self> {
        let is = |batch: &BatchRecord, mode: Fill| batch.fill == Some(mode);
        let all = ledger.newest_first(Topic::Entity(entity)).collect::<Result<Vec<_>>>()?;
        let stands = |batch: &&BatchRecord| batch.has_committed() && batch.rolled_back.is_none_or(|mark| !mark.redo);
        let succeeded = all.into_iter().filter(stands).filter(|batch| batch.entity == entity);
        let mut batches: Vec<_> = succeeded.filter(|batch| is(batch, Fill::None) == (mode == Fill::None)).collect();
        batches.sort_by_key(|batch| batch.ended_at);
        let own_replace = batches.iter().rposition(|batch| is(batch, Fill::Replace) && batch.step == step);
        let last_replace = batches.iter().rposition(|batch| is(batch, Fill::Replace));
        // Two steps that both replace one table would otherwise take turns for ever.
        batches.drain(..if mode == Fill::Replace { own_replace } else { last_replace }.unwrap_or(0));
        batches.retain(|batch| batch.step == step);
        Ok(Self { batches })
    }

    pub(crate) fn last(&self) -> Option<&'a BatchRecord> {
        self.batches.last().copied()
    }

    pub(crate) fn deliveries(&self) -> impl Iterator<Item = &'a DeliveryRecord> {
        self.batches.iter().flat_map(|batch| &batch.deliveries)
    }

    pub(crate) fn select(&self, surveys: Vec<(String, Survey)>, mode: Fill, reload: bool) -> Result<Selection> {
        let whole = |(path, survey)| Pending { path, survey, extends: None, replaces: Vec::new() };
        if mode == Fill::Replace {
            let now = surveys.iter().map(|(path, survey)| (path.clone(), &survey.fingerprint));
            let then = self.last().filter(|batch| batch.fill == Some(Fill::Replace)).map(|batch| &batch.deliveries);
            let is_same = then.is_some_and(|then| now.eq(then.iter().map(|old| (old.path.clone(), &old.fingerprint))));
            return Ok(Selection {
                pending: surveys.into_iter().filter(|_| reload || !is_same).map(whole).collect(),
                notes: Vec::new(),
            });
        }

        let by_id: HashMap<u64, &DeliveryRecord> = self.deliveries().map(|old| (old.id, old)).collect();
        let latest: HashMap<&str, &DeliveryRecord> = self.deliveries().map(|old| (old.path.as_str(), old)).collect();
        let mut known: HashMap<String, String> =
            self.deliveries().map(|old| (old.fingerprint.clone(), old.path.clone())).collect();
        let with_earlier_parts = |last: &'a DeliveryRecord| -> Vec<u64> {
            std::iter::successors(Some(last), |old| by_id.get(&old.extends?).copied()).map(|old| old.id).collect()
        };
        let (mut selection, mut chosen) = (Selection::default(), HashSet::new());
        for survey in surveys {
            let path = survey.0.clone();
            let last = latest.get(path.as_str()).copied();
            let mut pending = whole(survey);
            let fingerprint = pending.survey.fingerprint.clone();
            match (last, known.get(&fingerprint)) {
                (Some(last), _) if reload => pending.replaces = with_earlier_parts(last),
                (Some(last), _) if last.fingerprint == fingerprint => continue,
                (None, Some(_)) if reload && !chosen.contains(&fingerprint) => {
                    pending.replaces = self
                        .deliveries()
                        .filter(|old| old.fingerprint == fingerprint)
                        .flat_map(with_earlier_parts)
                        .collect();
                }
                (_, Some(twin)) if mode == Fill::Append && *twin != path => {
                    selection
                        .notes
                        .push(format!("{} is a duplicate of {twin}, and was skipped", pending.survey.name()));
                    continue;
                }
                (Some(last), _) if mode == Fill::Append => {
                    match pending.survey.extends(last.bytes, &last.fingerprint)? {
                        Some(true) => pending.extends = Some((last.id, last.records)),
                        // Its last record was still being written, so what was loaded of it cannot stay.
                        Some(false) => pending.replaces = with_earlier_parts(last),
                        None => {}
                    }
                }
                _ => {}
            }
            chosen.insert(fingerprint.clone());
            known.insert(fingerprint, path);
            selection.pending.push(pending);
        }
        Ok(selection)
    }
}
