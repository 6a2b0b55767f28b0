//! Everything that a rollback takes out: what was named, and the later work that cannot stand without it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Rollback, RolledBackBatch, Since, has_rows_in};
use crate::error::{Problem, Result};
use crate::input;
use crate::lake::{ARCHIVE, BatchKind, BatchRecord, BatchStatus, DeliveryRecord, Lake, Topic, Undo};
use crate::model::Fill;
use crate::timeline::Timeline;

pub(super) struct Reach<'a> {
    lake: &'a Lake,
    taken: BTreeMap<u64, Taken<'a>>,
    /// Of each entity that loses some work, with that work left out.
    timelines: BTreeMap<&'a str, Timeline<'a>>,
}

struct Taken<'a> {
    batch: &'a BatchRecord,
    named: Named,
    /// Whether what was not named goes too.
    is_cascaded: bool,
}

#[derive(PartialEq, Eq)]
enum Named {
    All,
    Deliveries(BTreeSet<u64>),
}

impl Taken<'_> {
    /// The deliveries that were still in the tables and were not named.
    fn others(&self) -> impl Iterator<Item = &DeliveryRecord> {
        let is_other = |id| matches!(&self.named, Named::Deliveries(named) if !named.contains(id));
        self.batch.deliveries.iter().filter(move |delivery| delivery.rolled_back.is_none() && is_other(&delivery.id))
    }

    fn is_whole(&self) -> bool {
        self.is_cascaded || self.others().next().is_none()
    }
}

impl<'a> Reach<'a> {
    pub(super) fn of(lake: &'a Lake, request: &Rollback) -> Result<Self> {
        let mut reach = Self { lake, taken: BTreeMap::new(), timelines: BTreeMap::new() };
        reach.take_named(request)?;
        let first = reach.taken.values().map(|taken| taken.batch.ended_at).min().unwrap_or_default();
        // For each entity, the first log entry since which its rows have included work that goes.
        let mut tainted = HashMap::<&str, u64>::new();
        for batch in lake.ledger().ended_after(first.saturating_sub(1))? {
            if !has_rows_in(batch, &batch.entity) {
                continue;
            }
            let mut inputs = batch.inputs.iter().filter(|_| batch.kind != BatchKind::ModelPush);
            let reads_taken = inputs.any(|input| tainted.get(&**input).is_some_and(|at| *at <= batch.based_on));
            let is_named_whole = reach.taken.get(&batch.id).is_some_and(Taken::is_whole);
            if !is_named_whole && (reads_taken || reach.leans_on_taken(batch)?) {
                let named = Named::Deliveries(BTreeSet::new());
                reach.taken.entry(batch.id).or_insert(Taken { batch, named, is_cascaded: true }).is_cascaded = true;
            }
            if reach.taken.contains_key(&batch.id) {
                for entity in entities(batch) {
                    tainted.entry(entity).or_insert(batch.ended_at);
                    reach.leave_out(entity, batch.id)?;
                }
            } else if batch.fill == Some(Fill::Replace) {
                tainted.remove(&*batch.entity);
            }
        }
        Ok(reach)
    }

    /// Whether a batch cannot be done again on its own entity's tables, once they have lost what goes.
    fn leans_on_taken(&mut self, batch: &'a BatchRecord) -> Result<bool> {
        if self.taken.contains_key(&batch.id) {
            // Without a journal its deliveries cannot be told apart, and one may have read what another brought.
            return Ok(
                batch.inputs.contains(&batch.entity) || self.timeline(&batch.entity)?.journals(batch.id).is_empty()
            );
        }
        let leans = |timeline: &Timeline<'_>| {
            let journals = timeline.journals(batch.id);
            let mut deliveries = journals.iter().flat_map(|journal| &journal.deliveries);
            match batch.kind {
                BatchKind::ModelPush => journals.is_empty() && timeline.has_turn(batch.id),
                _ if journals.is_empty() => true,
                BatchKind::Steward => deliveries.any(|delivery| self.takes_delivery(*delivery)),
                BatchKind::Retry => deliveries.all(|delivery| self.takes_delivery(*delivery)),
                _ => false,
            }
        };
        Ok(entities(batch).filter_map(|entity| self.timelines.get(entity)).any(leans))
    }

    fn takes_delivery(&self, id: u64) -> bool {
        let takes = |taken: &Taken<'_>| match &taken.named {
            Named::Deliveries(named) if !taken.is_cascaded => named.contains(&id),
            _ => taken.batch.deliveries.iter().any(|delivery| delivery.id == id),
        };
        self.taken.values().any(takes)
    }

    fn timeline(&mut self, entity: &'a str) -> Result<&mut Timeline<'a>> {
        Ok(match self.timelines.entry(entity) {
            std::collections::btree_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::btree_map::Entry::Vacant(new) => new.insert(Timeline::read(self.lake, entity)?),
        })
    }

    fn leave_out(&mut self, entity: &'a str, batch: u64) -> Result<()> {
        let taken = &self.taken[&batch];
        let deliveries = match &taken.named {
            Named::Deliveries(named) if !taken.is_whole() => Some(named.clone()),
            _ => None,
        };
        self.timeline(entity)?.leave_out(batch, deliveries);
        Ok(())
    }

    fn take_named(&mut self, request: &Rollback) -> Result<()> {
        let ledger = self.lake.ledger();
        let unknown = |what: String| {
            Problem::new(format!("there is no {what}")).hint("`sluicebox batch list` shows them").invalid()
        };
        for id in &request.deliveries {
            let (batch, delivery) = ledger.delivery(*id)?.ok_or_else(|| unknown(format!("delivery {id}")))?;
            if let Some(mark) = delivery.rolled_back {
                return Err(
                    Problem::new(format!("delivery {id} was already rolled back, by batch {}", mark.by)).refused()
                );
            }
            check_can_go(batch)?;
            self.check_not_reloaded(delivery, request)?;
            let new = Taken { batch, named: Named::Deliveries(BTreeSet::new()), is_cascaded: false };
            if let Named::Deliveries(named) = &mut self.taken.entry(batch.id).or_insert(new).named {
                named.insert(*id);
            }
        }
        let by_id = request.batches.iter().map(|id| ledger.batch(*id)?.ok_or_else(|| unknown(format!("batch {id}"))));
        let mut whole = by_id.collect::<Result<Vec<_>>>()?;
        whole.extend(self.of_process(request)?);
        for entity in &request.entities {
            whole.extend(self.of_entity(entity)?);
        }
        for batch in whole {
            check_can_go(batch)?;
            self.taken.insert(batch.id, Taken { batch, named: Named::All, is_cascaded: false });
        }
        if self.taken.is_empty() {
            return Err(Problem::new("name a batch, a delivery, a process or an entity to roll back").invalid());
        }
        Ok(())
    }

    /// Refuses a delivery whose rows a later one, which stays, has taken over.
    fn check_not_reloaded(&self, DeliveryRecord { id, path, .. }: &DeliveryRecord, request: &Rollback) -> Result<()> {
        let stays =
            |batch: &BatchRecord| batch.status == BatchStatus::Succeeded && !request.batches.contains(&batch.id);
        let has_its_rows = |again: &&DeliveryRecord| {
            again.replaces.contains(id) && again.rolled_back.is_none() && !request.deliveries.contains(&again.id)
        };
        let later = self.lake.ledger().last(Topic::Path(path), |batch| {
            stays(batch) && batch.deliveries.iter().any(|again| has_its_rows(&again))
        })?;
        let Some(again) = later.and_then(|batch| batch.deliveries.iter().find(has_its_rows)) else { return Ok(()) };
        let problem =
            Problem::new(format!("delivery {id} was loaded again as delivery {}, which has its rows", again.id));
        Err(problem.hint(format!("add `--delivery {}`", again.id)).refused())
    }

    /// A steward's actions are left to the cascade, which asks before it gives them up.
    fn of_entity(&self, entity: &str) -> Result<Vec<&'a BatchRecord>> {
        let mut own = self.lake.ledger().newest_first(Topic::Entity(entity)).collect::<Result<Vec<_>>>()?;
        if own.is_empty() {
            let problem = Problem::new(format!("the lake has no entity `{entity}`"));
            return Err(problem.suggest(entity, self.lake.snapshot().entities()).invalid());
        }
        own.retain(|batch| batch.kind != BatchKind::Steward && check_can_go(batch).is_ok());
        if own.is_empty() {
            return Err(Problem::new(format!("`{entity}` has no batch to roll back")).refused());
        }
        Ok(own)
    }

    fn of_process(&self, request: &Rollback) -> Result<Vec<&'a BatchRecord>> {
        let Some((name, since)) = &request.process else { return Ok(Vec::new()) };
        let all = self.lake.ledger().batches()?;
        // A step comes before a pipeline of the same name.
        let is_step =
            |batch: &&BatchRecord| batch.step == *name || name.split_once('.') == Some((&batch.pipeline, &batch.step));
        let has_step = all.iter().any(is_step);
        let mut own: Vec<_> =
            all.iter().copied().filter(|b| if has_step { is_step(b) } else { b.pipeline == *name }).collect();
        if own.is_empty() {
            let steps: BTreeSet<_> = all.iter().map(|batch| &batch.step).collect();
            return Err(Problem::new(format!("the ledger has no step or pipeline `{name}`"))
                .suggest(name, steps)
                .invalid());
        }
        own.retain(|batch| match since {
            Since::Batch(id) => batch.id >= *id,
            Since::Time(time) => batch.started_at >= *time,
        });
        own.retain(|batch| check_can_go(batch).is_ok());
        if own.is_empty() {
            return Err(Problem::new(format!("`{name}` has no batch to roll back since then")).refused());
        }
        Ok(own)
    }

    pub(super) fn entities(&self) -> impl Iterator<Item = &'a str> {
        self.timelines.keys().copied()
    }

    pub(super) fn into_timelines(self) -> impl Iterator<Item = Timeline<'a>> {
        self.timelines.into_values()
    }

    pub(super) fn takes_some_of(&self, batch: u64) -> bool {
        self.taken.contains_key(&batch)
    }

    pub(super) fn takes_all_of(&self, batch: u64) -> bool {
        self.taken.get(&batch).is_some_and(Taken::is_whole)
    }

    /// Only a rollback of whole entities may cross a vacuum, and only for those that it leaves empty.
    pub(super) fn check_horizon(&self, request: &Rollback) -> Result<()> {
        let needs_files = |timeline: &&Timeline<'_>| request.entities.is_empty() || !timeline.is_emptied();
        self.timelines.values().filter(needs_files).try_for_each(Timeline::check_horizon)
    }

    /// What the ledger is told.
    pub(super) fn undoes(&self) -> Vec<Undo> {
        let of = |taken: &Taken<'_>| {
            let undo = |deliveries, redo| Undo { batch: taken.batch.id, deliveries, redo };
            let named = match &taken.named {
                Named::All => Some(undo(Vec::new(), false)),
                Named::Deliveries(named) => (!named.is_empty()).then(|| undo(named.iter().copied().collect(), false)),
            };
            named.into_iter().chain(taken.is_cascaded.then(|| undo(Vec::new(), true)))
        };
        self.taken.values().flat_map(of).collect()
    }

    /// What the user is told. An orphan retry that goes with its rows' deliveries is no news.
    pub(super) fn describe(&self) -> Vec<RolledBackBatch> {
        let is_news = |taken: &&Taken<'_>| {
            let journals = self.timelines.get(&*taken.batch.entity).map_or(&[][..], |own| own.journals(taken.batch.id));
            let mut deliveries = journals.iter().flat_map(|journal| &journal.deliveries);
            !(taken.is_cascaded
                && taken.batch.kind == BatchKind::Retry
                && deliveries.all(|id| self.takes_delivery(*id)))
        };
        let describe = |taken: &Taken<'_>| RolledBackBatch {
            batch_id: taken.batch.id,
            step: taken.batch.step.clone(),
            entity: taken.batch.entity.clone(),
            deliveries: match &taken.named {
                Named::Deliveries(named) if !taken.is_whole() => named.iter().copied().collect(),
                _ => Vec::new(),
            },
            cascaded: taken.is_cascaded,
            loss: loss(taken).filter(|_| taken.is_cascaded),
        };
        let mut batches: Vec<_> = self.taken.values().filter(is_news).map(describe).collect();
        batches.sort_by_key(|batch| batch.loss.is_none());
        batches
    }
}

/// The entities whose tables a batch wrote.
fn entities(batch: &BatchRecord) -> impl Iterator<Item = &str> {
    let others = batch.changed.iter().filter(|entity| **entity != batch.entity);
    std::iter::once(&batch.entity).chain(others).map(String::as_str).filter(|entity| !entity.is_empty())
}

/// Why the next run could not do a cascaded batch again.
fn loss(taken: &Taken<'_>) -> Option<String> {
    if matches!(taken.batch.kind, BatchKind::Steward | BatchKind::Stage) {
        return Some(format!("an action by {}", taken.batch.actor));
    }
    let archive = taken.batch.details.get(ARCHIVE).and_then(|archive| archive.as_str());
    let is_lost = |delivery: &&DeliveryRecord| {
        let DeliveryRecord { path, bytes, fingerprint, .. } = delivery;
        // A snapshot that has changed since is simply loaded as it is now.
        let has_successor = || {
            taken.batch.fill == Some(Fill::Replace) && input::find("".as_ref(), path).is_ok_and(|now| !now.is_empty())
        };
        let is_kept =
            || [&**path].into_iter().chain(archive).any(|place| input::is_still_there(place, *bytes, fingerprint));
        taken.batch.kind == BatchKind::Load && !has_successor() && !is_kept()
    };
    taken.others().find(is_lost).map(|delivery| format!("{} is gone or has changed", delivery.path))
}

fn check_can_go(batch: &BatchRecord) -> Result<()> {
    let objection = match (batch.status, batch.rolled_back, batch.kind) {
        (_, Some(mark), _) => format!("was already rolled back, by batch {}", mark.by),
        (BatchStatus::Running, ..) => "has not ended".into(),
        (BatchStatus::Succeeded, _, BatchKind::Rollback) => "is a rollback: bring its work back with `--reload`".into(),
        (BatchStatus::Succeeded, _, BatchKind::Copy) if batch.changed.is_empty() => "wrote outside the lake".into(),
        (BatchStatus::Succeeded, _, kind) if kind.changes_rows() => return Ok(()),
        _ => "changed no row".into(),
    };
    Err(Problem::new(format!("batch {} {objection}", batch.id)).refused())
}
