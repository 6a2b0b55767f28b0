//! The copy and delete verbs: related rows are selected in one environment, and applied to another.
//!
//! [`plan`] resolves a step against the source's tables. [`select`] then works on sets of row *places* alone: a
//! `ctid` within one snapshot, or a row's number in some Parquet files. A [`Source`] only has to filter such sets and
//! join them, so one algorithm serves every environment, and values are read just once, on their way to the
//! [`Target`], through [`modify`].

mod analysis;
mod database;
mod environment;
mod files;
mod joiner;
mod modify;
mod order;
mod plan;
mod report;
mod rows;
mod sample;
mod schema;
mod select;
mod ship;
mod why;

use std::path::Path;

pub use report::{CopiedTable, CopyReport};
pub(crate) use report::{CopyRule, FindingKind, RuleKind};
pub(crate) use why::Why;

use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::lake::{Changes, Lake, Staging};
use crate::model::{Fill, Step};
use crate::postgres;
use environment::{Source, Target};
use modify::Modifier;
use plan::Plan;
use select::Selection;

/// The name of the run's own lake as an environment.
pub(crate) const LAKE: &str = "lake";
/// Among a batch's details, its [`CopyReport`].
pub(crate) const DETAILS: &str = "copy";

/// A step, and what its places are relative to.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub step: &'a Step,
    pub folder: &'a Path,
    pub engine: &'a Engine,
    /// There is one only in a dry run.
    pub rehearsal: Option<&'a Rehearsal>,
}

/// What the steps of a dry run would have done so far, outside the lake.
#[derive(Default)]
pub(crate) struct Rehearsal {
    pub databases: postgres::Rehearsal,
    folders: files::RehearsedFolders,
}

impl<'a> Request<'a> {
    fn databases(self) -> Option<&'a postgres::Rehearsal> {
        self.rehearsal.map(|rehearsal| &rehearsal.databases)
    }
}

/// A step's source, open at one snapshot, and its rules.
pub(crate) struct Subset<'a> {
    source: Box<dyn Source + 'a>,
    plan: Plan<'a>,
}

impl<'a> Subset<'a> {
    pub(crate) fn open(request: Request<'a>, lake: &Lake) -> Result<Self> {
        let source: Box<dyn Source> = match request.step.selects_in() {
            url if postgres::is_url(url) => Box::new(database::Reader::open(url, request)?),
            place => Box::new(files::Reader::new(files::Catalog::open(place, request, lake)?, request.engine)),
        };
        Ok(Self { plan: Plan::of(request.step, &*source, request.engine.working_memory())?, source })
    }

    /// The tables that its rules can reach.
    pub(crate) fn tables(&self) -> impl Iterator<Item = &String> {
        self.plan.reached.iter().map(|table| &self.plan.schema.tables[*table].name)
    }

    /// Its tables and rules, with no row counted.
    pub(crate) fn outline(&self) -> CopyReport {
        CopyReport::of(&self.plan, &*self.source, &Selection::empty(&self.plan))
    }

    /// Why the row `TABLE:KEY` is selected, or is not. `None` if the source has no such table.
    pub(crate) fn why(&self, row: &str) -> Result<Option<Why>> {
        why::why(&self.plan, &*self.source, row)
    }
}

/// A step with both its environments open, and every mistake found that needs no row.
pub(crate) struct Job<'a> {
    pub subset: Subset<'a>,
    target: Box<dyn Target + 'a>,
    modifier: Modifier,
    /// The tables that change, in the order in which they do. Those of one group change at once.
    groups: Vec<Vec<usize>>,
}

/// The rows that a job has selected.
pub(crate) struct Selected {
    selection: Selection,
    pub report: CopyReport,
}

impl<'a> Job<'a> {
    pub(crate) fn open(request: Request<'a>, lake: &Lake) -> Result<Self> {
        let step = request.step;
        // The target comes first, so that a folder is locked before its rows are numbered.
        let target: Box<dyn Target> = match step.applies_to() {
            url if postgres::is_url(url) => Box::new(database::Writer::open(url, request.databases())?),
            _ => Box::new(files::Writer::open(request, lake)?),
        };
        let subset = Subset::open(request, lake)?;
        let plan = &subset.plan;
        let overwrites = |table: &usize| match plan.fills[*table] {
            Fill::Append | Fill::None => false,
            Fill::Insert => step.copy_fill() != Fill::Append,
            _ => true,
        };
        if !plan.deletes() && subset.source.identity() == target.identity() && plan.reached.iter().any(overwrites) {
            let problem = Problem::new("`from` and `to` are the same database or folder");
            return Err(step.origin.invalid("to", problem.hint("only `fill: append` may copy rows beside themselves")));
        }
        let (modifier, groups) =
            (Modifier::of(plan, target.schema(), target.is_database())?, order::groups(plan, target.schema()));
        Ok(Self { subset, target, modifier, groups })
    }

    /// Selects the rows, and analyses the result. `last` is the report of the step's last run.
    pub(crate) fn select(&self, last: Option<&CopyReport>) -> Result<Selected> {
        let Subset { source, plan } = &self.subset;
        let selection = select::select(plan, &**source).map_err(|error| self.modifier.discreet(error))?;
        let mut report = CopyReport::of(plan, &**source, &selection);
        report.to = self.target.name();
        report.findings = analysis::findings(plan, &report, last, &self.groups, &self.target.trigger_writes()?);
        Ok(Selected { selection, report })
    }

    /// Refuses a delete that would leave rows without their parents, or take them along.
    pub(crate) fn check_delete(&self, selected: &Selected) -> Result<()> {
        ship::check_no_orphans(&self.subset.plan, &*self.subset.source, &selected.selection)
    }

    /// Does all the work but the commit, and counts it in the report.
    pub(crate) fn apply(&mut self, selected: &mut Selected, staging: &Staging, sent: &dyn Fn(u64)) -> Result<()> {
        ship::ship(self, selected, staging, sent)
    }

    /// What will tell [`Self::has_committed`] whether this job did. The lake needs none: it commits with its ledger.
    pub(crate) fn receipt(&self) -> Result<Option<String>> {
        self.target.receipt()
    }

    /// Whether an earlier job committed to this target. `None` if the target no longer knows.
    pub(crate) fn has_committed(&self, receipt: &str) -> Result<Option<bool>> {
        self.target.has_committed(receipt)
    }

    /// What the batch's details must hold besides its report.
    pub(crate) fn details(&self) -> Result<Option<(String, serde_json::Value)>> {
        self.target.details()
    }

    /// Commits a database or a folder, or returns the changes for the lake to commit.
    pub(crate) fn commit(mut self) -> Result<Changes> {
        self.target.commit()
    }
}
