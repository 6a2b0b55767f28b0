//! Taking batches and deliveries out again, so that the tables are as if they had never run.
//!
//! [`reach`] finds what must go with them, and each entity's [`Timeline`](crate::timeline::Timeline) is then told
//! again without it all.

mod reach;

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::lake::{Area, BatchKind, BatchRecord, BatchStatus, Changes, Lake, Snapshot, Staging, Topic};
use crate::timeline::breaking_batches;
use reach::Reach;

/// What to roll back, and how far to go.
#[derive(Clone, Debug, Default)]
pub struct Rollback {
    /// Whole batches, by id.
    pub batches: Vec<u64>,
    /// Single deliveries, by id. The other deliveries of their batches stay.
    pub deliveries: Vec<u64>,
    /// Entities to empty, by taking out all their batches. No vacuum stands in the way of that.
    pub entities: Vec<String>,
    /// A step, alone or as `<pipeline>.<step>`, or a pipeline, and the first of its batches to take out.
    pub process: Option<(String, Since)>,
    /// Whether the batches that were computed from these go too. Otherwise they forbid the rollback.
    pub cascade: bool,
    /// Whether to go on when some of those cannot be done again.
    pub accept_losses: bool,
    /// Whether to do all the work and keep none of it.
    pub dry_run: bool,
    /// Why, for the ledger.
    pub reason: Option<String>,
    /// Who, for the ledger. The default is the user of this process.
    pub actor: Option<String>,
}

/// Where a run of batches starts.
#[derive(Clone, Copy, Debug)]
pub enum Since {
    /// With the batch of this id.
    Batch(u64),
    /// With the first that began at or after this time.
    Time(DateTime<Utc>),
}

/// What a rollback did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RollbackReport {
    /// The rollback's own batch, unless it was a dry run.
    pub batch_id: Option<u64>,
    /// What it took out: first what cannot be done again, and otherwise in order of id.
    pub rolled_back: Vec<RolledBackBatch>,
    /// The published tables that changed.
    pub tables: Vec<ChangedTable>,
}

/// One batch that a rollback took out, wholly or in part.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RolledBackBatch {
    /// Its id.
    pub batch_id: u64,
    /// Its step, or the steward's action.
    pub step: String,
    /// The entity that it wrote.
    pub entity: String,
    /// The deliveries that go, or none if all of it does.
    pub deliveries: Vec<u64>,
    /// Whether it goes only because of what was named. The next run then does it again.
    pub cascaded: bool,
    /// Why it cannot be done again after all.
    pub loss: Option<String>,
}

/// A table's size before and after.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ChangedTable {
    /// Its name in `sql`.
    pub table: String,
    /// Its rows before the rollback.
    pub rows_before: u64,
    /// Its rows after it.
    pub rows: u64,
}

pub(crate) fn roll_back(lake: &mut Lake, engine: &Engine, request: &Rollback) -> Result<RollbackReport> {
    lake.retrying(|lake| {
        // A refusal is no batch, so the work is found before one begins.
        let before = lake.clone();
        let reach = Reach::of(&before, request)?;
        let rolled_back = reach.describe();
        check_consent(&rolled_back, request)?;
        reach.entities().try_for_each(|entity| check_models(&before, entity, &reach))?;
        reach.check_horizon(request)?;
        let record = BatchRecord {
            step: "rollback".into(),
            reason: request.reason.clone(),
            actor: request.actor.clone().unwrap_or_default(),
            undoes: reach.undoes(),
            ..BatchRecord::new(BatchKind::Rollback, "")
        };
        let ended = lake.transact(record, |_, _, staging| stage(&before, engine, staging, reach))?;
        Ok(ended.committed()?.map(|batch| RollbackReport {
            batch_id: (!request.dry_run).then_some(batch.id),
            rolled_back,
            tables: changed_tables(before.snapshot(), lake.snapshot()),
        }))
    })
}

fn stage(lake: &Lake, engine: &Engine, staging: &Staging, reach: Reach<'_>) -> Result<Changes> {
    let mut changes = Changes::default();
    for entity in reach.entities() {
        // The model in force goes back to that of the last batch that stays.
        let stays = |batch: &BatchRecord| has_rows_in(batch, entity) && !reach.takes_all_of(batch.id);
        let last =
            lake.ledger().last(Topic::Entity(entity), |batch| stays(batch) && batch.models.contains_key(entity))?;
        let model = last.and_then(|batch| lake.snapshot().model_used(batch, entity));
        changes.models.extend(model.map(|model| (entity.to_owned(), model.clone())));
    }
    for timeline in reach.into_timelines() {
        changes.extend(timeline.retold(engine, staging)?);
    }
    Ok(changes)
}

/// Whether a batch's work is in an entity's tables.
fn has_rows_in(batch: &BatchRecord, entity: &str) -> bool {
    let does_work = batch.kind.changes_rows() && batch.kind != BatchKind::Rollback;
    batch.status == BatchStatus::Succeeded && does_work && batch.writes(entity)
}

/// Refuses to take more than was named, or to lose work for good, unless the request says to.
fn check_consent(batches: &[RolledBackBatch], request: &Rollback) -> Result<()> {
    const MOST: usize = 20;
    let list = |batches: Vec<&RolledBackBatch>| {
        let name = |batch: &&RolledBackBatch| {
            let loss = batch.loss.as_ref().map(|loss| format!(": {loss}")).unwrap_or_default();
            format!("batch {} (`{}`{loss})", batch.batch_id, batch.step)
        };
        let more = batches.len().checked_sub(MOST + 1).map(|more| format!("and {} more", more + 1));
        (!batches.is_empty()).then(|| batches.iter().take(MOST).map(name).chain(more).collect::<Vec<_>>().join(", "))
    };
    if let Some(dependents) = list(batches.iter().filter(|batch| batch.cascaded).collect()).filter(|_| !request.cascade)
    {
        let problem = Problem::new(format!("later work was computed from this: {dependents}"));
        return Err(problem.hint("`--cascade` rolls that back too, and the next run does it again").refused());
    }
    match list(batches.iter().filter(|batch| batch.loss.is_some()).collect()) {
        Some(losses) if !request.accept_losses && !request.dry_run => {
            let problem = Problem::new(format!("this would take out work that cannot be done again: {losses}"));
            Err(problem.hint("`--yes` gives it up").refused())
        }
        _ => Ok(()),
    }
}

/// Refuses to keep a batch whose model the rows from before the rollback's first batch would not fit.
fn check_models(lake: &Lake, entity: &str, reach: &Reach<'_>) -> Result<()> {
    let mut batches = lake.ledger().newest_first(Topic::Entity(entity)).collect::<Result<Vec<_>>>()?;
    batches.retain(|batch| has_rows_in(batch, entity));
    batches.reverse();
    let first_taken =
        batches.iter().find(|batch| reach.takes_some_of(batch.id)).map_or(u64::MAX, |batch| batch.ended_at);
    let last_kept = batches.iter().rfind(|batch| !reach.takes_all_of(batch.id)).map_or(0, |batch| batch.ended_at);
    let is_crossed = |batch: &&BatchRecord| {
        (first_taken..=last_kept).contains(&batch.ended_at)
            && (batch.ended_at > first_taken || reach.takes_all_of(batch.id))
    };
    let Some(breaking) = breaking_batches(lake, entity, &batches).into_iter().find(is_crossed) else { return Ok(()) };
    let problem = Problem::new(format!("batch {} made a breaking change to the model of `{entity}`", breaking.id));
    Err(problem.hint("a rollback cannot cross one: roll back that batch and all later ones with it").refused())
}

fn changed_tables(before: &Snapshot, after: &Snapshot) -> Vec<ChangedTable> {
    let changed =
        after.tables().filter(|(id, table)| Area::PUBLISHED.contains(&id.area) && table.changed_at == after.version);
    let describe = |(id, table): (&crate::lake::TableId, &crate::lake::Table)| ChangedTable {
        table: format!("{}.{}", id.area.name(), id.name),
        rows_before: before.table(id).map_or(0, |table| table.rows()),
        rows: table.rows(),
    };
    changed.map(describe).collect()
}
