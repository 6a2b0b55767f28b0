//! Looking around a lake, as the report and the console do.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};

use super::Sluicebox;
use crate::browse::{self, CauseSummary, Finder, Matches, Search};
use crate::compile::Compiled;
use crate::error::{Error, Problem, Result};
use crate::inspect::{self, Preview};
use crate::lake::{Area, Lake, Table};
use crate::model::Model;
use crate::quarantine::staged::{GOLDEN_ID, StagingArea};
use crate::quarantine::{Open, QUARANTINE_ID};
use crate::{input, pipeline, steward};

impl Sluicebox {
    /// The lake, with all that has been committed by now.
    pub(crate) fn current(&mut self) -> Result<&Lake> {
        self.lake.refresh()?;
        Ok(&self.lake)
    }

    /// The first rows of a query's answer. The query is stopped if they take longer than `patience`.
    pub(crate) fn first_rows(
        &mut self,
        sql: &str,
        as_of: Option<u64>,
        most: usize,
        patience: Duration,
    ) -> Result<RecordBatch> {
        let (session, plan) = self.plan(sql, as_of)?;
        let schema = plan.schema().inner().clone();
        let answer = async {
            // A join can make rows for hours from one run of its input, and must pause if it is to be stopped.
            let pausing = |step| Ok(Transformed::yes(Arc::new(CooperativeExec::new(step)) as Arc<dyn ExecutionPlan>));
            let plan = session.state().create_physical_plan(&plan).await?.transform_up(pausing)?.data;
            let mut runs = execute_stream(plan, session.task_ctx())?;
            let (mut first, mut rows) = (Vec::new(), 0);
            while rows < most
                && let Some(run) = futures::TryStreamExt::try_next(&mut runs).await?
            {
                first.push(run.slice(0, run.num_rows().min(most - rows)));
                rows += run.num_rows();
            }
            Ok::<_, Error>(concat_batches(&first.first().map_or(schema, RecordBatch::schema), &first)?)
        };
        let late = |_| {
            let problem = Problem::new(format!("the query was stopped after {} seconds", patience.as_secs()));
            problem.hint("`sluicebox sql` waits for as long as it takes").refused()
        };
        let engine = &self.engine;
        engine.pool.install(|| engine.wait(async { tokio::time::timeout(patience, answer).await })).map_err(late)?
    }

    /// An entity's open entries by cause and by the rules that they broke. With a batch, only those that it judged last.
    pub(crate) fn quarantine_causes(&mut self, entity: &str, batch: Option<u64>) -> Result<Vec<CauseSummary>> {
        browse::causes(&Open::of(self.current()?, entity)?, batch)
    }

    /// Some of the open entries that a search finds, as they are stored. `page` counts from 0, in order of id.
    pub(crate) fn search_entries(&mut self, entity: &str, search: &Search, page: Range<usize>) -> Result<Matches> {
        self.lake.refresh()?;
        let finder = Finder::new(self.lake.store(), self.table(Area::Quarantine, entity)?, QUARANTINE_ID, search)?;
        self.engine.pool.install(|| finder.page(page.start, page.len()))
    }

    /// The id of every open entry that a search finds.
    pub(crate) fn search_entry_ids(&mut self, entity: &str, search: &Search) -> Result<Vec<i64>> {
        self.lake.refresh()?;
        let finder = Finder::new(self.lake.store(), self.table(Area::Quarantine, entity)?, QUARANTINE_ID, search)?;
        self.engine.pool.install(|| finder.ids())
    }

    /// Some of the entities of a staging area that a search finds, likewise.
    pub(crate) fn search_staged(&mut self, area: StagingArea, search: &Search, page: Range<usize>) -> Result<Matches> {
        self.lake.refresh()?;
        let schema = steward::staged_rows(&self.lake, area)?.schema;
        let table = Table { schema, files: area.files(&self.lake), changed_at: 0, lost_files_at: 0 };
        let finder = Finder::new(self.lake.store(), &table, QUARANTINE_ID, search)?;
        self.engine.pool.install(|| finder.page(page.start, page.len()))
    }

    /// Some of the golden records that a search finds. A source's own id finds the record that it is linked to.
    pub(crate) fn search_golden(&mut self, entity: &str, search: &Search, page: Range<usize>) -> Result<Matches> {
        self.lake.refresh()?;
        let (store, words) = (self.lake.store(), search.words.trim());
        let mut finder = Finder::new(store, self.table(Area::Golden, entity)?, GOLDEN_ID, search)?;
        let hub = self.lake.snapshot().model(entity)?.and_then(|model| model.hub);
        self.engine.pool.install(|| {
            if let Some(hub) = hub.filter(|_| !words.is_empty()) {
                let by_id = Search { equal: vec![(hub.id, words.into())], ..Search::default() };
                finder.also.extend(Finder::new(store, self.table(Area::Links, entity)?, GOLDEN_ID, &by_id)?.ids()?);
            }
            finder.page(page.start, page.len())
        })
    }

    fn table(&self, area: Area, entity: &str) -> Result<&Table> {
        let snapshot = self.lake.snapshot();
        snapshot.table(&area.table(entity)).ok_or_else(|| {
            let others = snapshot.tables().filter(|(id, _)| id.area == area).map(|(id, _)| &id.name);
            Problem::new(format!("the lake has no table `{}.{entity}`", area.name())).suggest(entity, others).invalid()
        })
    }

    /// Checks a model that is in no file against the lake's other models, and returns what it probably does not mean.
    pub(crate) fn check_draft(&mut self, model: &Model) -> Result<Vec<Problem>> {
        self.lake.refresh()?;
        self.engine.pool.install(|| {
            let compiled = self.compile_draft(model, None)?;
            for source in model.hub.iter().flat_map(|hub| hub.sources.keys()) {
                self.compile_draft(model, Some(source))?;
            }
            Ok(inspect::lint(model, &compiled))
        })
    }

    /// What a model's row stages make of the first records of a file, which a hub reads as `source` writes it.
    pub(crate) fn preview(&self, model: &Model, source: Option<&str>, file: &Path, most: usize) -> Result<Preview> {
        self.engine
            .pool
            .install(|| inspect::preview(&self.compile_draft(model, source)?, &input::Found::file(file)?, most))
    }

    fn compile_draft(&self, model: &Model, source: Option<&str>) -> Result<Compiled> {
        let settings = model.hub.as_ref().zip(source).and_then(|(hub, source)| hub.sources.get(source));
        let reading = settings.map_or_else(|| model.clone(), |settings| model.for_source(settings));
        pipeline::compile_in_lake(&reading, self.lake.snapshot())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Resources;

    #[test]
    fn a_query_that_takes_too_long_is_stopped() {
        let folder = tempfile::tempdir().unwrap();
        let mut sluicebox = Sluicebox::open(folder.path().to_str().unwrap(), Resources::default()).unwrap();
        let endless =
            "WITH n AS (SELECT explode(sequence(1, 5000)) AS n) SELECT sum(a.n % b.n * c.n) FROM n a, n b, n c";
        let error = sluicebox.first_rows(endless, None, 1, Duration::from_millis(200)).unwrap_err();
        assert!(error.to_string().contains("the query was stopped"), "{error}");
        // This waits for the threads, so it shows that they have stopped too.
        drop(sluicebox);
    }
}
