//! What happens to rows once they are loaded: stewardship, rollback and upkeep.

use std::path::Path;
use std::time::Duration;

use chrono::TimeDelta;

use super::{QueryResult, Sluicebox};
use crate::engine::Engine;
use crate::error::Result;
use crate::lake::Lake;
use crate::maintain::{self, CompactedTable, VacuumReport};
use crate::pipeline::follow_stewards;
use crate::quarantine::{self, Open};
use crate::rollback::{self, Rollback, RollbackReport};
use crate::steward::{self, Action, ActionReport, Choice, Decision};

impl Sluicebox {
    /// Takes batches or deliveries out again, so that the tables are as if they had never run.
    pub fn roll_back(&mut self, request: &Rollback) -> Result<RollbackReport> {
        self.change(request.dry_run, |lake, engine| rollback::roll_back(lake, engine, request))
    }

    /// Joins the small files of some entities, or of all. No row changes.
    pub fn compact(&mut self, entities: &[String], dry_run: bool) -> Result<Vec<CompactedTable>> {
        self.change(dry_run, |lake, _| lake.expect_to_exist().and_then(|()| maintain::compact(lake, entities)))
    }

    /// Removes the files of runs that died, and those of history older than an age, if one is given.
    pub fn vacuum(&mut self, older_than: Option<Duration>, dry_run: bool) -> Result<VacuumReport> {
        let Self { lake, engine } = self;
        lake.refresh()?;
        lake.expect_to_exist()?;
        let age = older_than.map(|age| TimeDelta::from_std(age).unwrap_or(TimeDelta::MAX));
        engine.pool.install(|| maintain::vacuum(lake, age, dry_run))
    }

    /// An entity's open quarantine entries, in order of id. Sealed text is read only if `unseal`, with the mask key.
    pub(crate) fn entries(
        &mut self,
        entity: &str,
        choice: &Choice,
        limit: Option<usize>,
        unseal: bool,
    ) -> Result<QueryResult<'_>> {
        self.lake.refresh()?;
        let open = Open::of(&self.lake, entity)?;
        let entries = open.sorted(&self.engine, choice.ids(&self.lake, entity, &open)?, limit)?;
        let batches = Box::new(entries.map(move |entries| if unseal { quarantine::unseal(entries?) } else { entries }));
        Ok(QueryResult { schema: open.schema, batches })
    }

    /// Writes open entries to a `.xlsx` or `.csv` file for correction, and returns how many. Sealed text is
    /// written only if `unseal`.
    pub(crate) fn export_entries(&mut self, entity: &str, choice: &Choice, file: &Path, unseal: bool) -> Result<u64> {
        self.lake.refresh()?;
        steward::export(&self.lake, &self.engine, entity, choice, file, unseal)
    }

    /// Resubmits the entries whose rows in an exported file were changed.
    pub(crate) fn import_entries(&mut self, action: &Action, file: &Path) -> Result<ActionReport> {
        self.act(action, |lake, engine| action.import(lake, engine, file))
    }

    /// Resubmits open entries with what a steward has decided about them.
    pub fn decide_entries(&mut self, action: &Action, choice: &Choice, decision: &Decision) -> Result<ActionReport> {
        self.act(action, |lake, engine| action.resubmit(lake, engine, choice, decision))
    }

    /// Those of some open entries that a decision would act on, if it did not name them.
    pub(crate) fn fitting_entries(&mut self, entity: &str, ids: &[i64], decision: &Decision) -> Result<Vec<i64>> {
        let (Self { lake, engine }, ids) = (self, ids.iter().copied().collect());
        Ok(engine.pool.install(|| decision.fitting(lake, engine, entity, &ids, &[]))?.into_iter().collect())
    }

    /// Closes open entries without loading them.
    pub fn reject_entries(&mut self, action: &Action, choice: &Choice) -> Result<ActionReport> {
        self.act(action, |lake, engine| action.reject(lake, engine, choice))
    }

    /// Runs a steward's batch, and then those that follow from it in the hubs that refer to its entity.
    pub(super) fn act<T: Send>(
        &mut self,
        action: &Action,
        work: impl FnOnce(&mut Lake, &Engine) -> Result<T> + Send,
    ) -> Result<T> {
        self.change(action.dry_run, |lake, engine| {
            let (version, done) = (lake.snapshot().version, work(lake, engine)?);
            if action.dry_run {
                Ok(done)
            } else {
                follow_stewards(lake, engine, version, &action.variables).map(|()| done)
            }
        })
    }

    /// Runs some batches and publishes them, or else rehearses them.
    pub(super) fn change<T: Send>(
        &mut self,
        dry_run: bool,
        work: impl FnOnce(&mut Lake, &Engine) -> Result<T> + Send,
    ) -> Result<T> {
        let Self { lake, engine } = self;
        lake.refresh()?;
        engine.pool.install(|| {
            if dry_run {
                return work(&mut lake.rehearsal()?, engine);
            }
            let done = work(lake, engine);
            let published = lake.publish();
            done.and_then(|done| published.map(|()| done))
        })
    }
}
