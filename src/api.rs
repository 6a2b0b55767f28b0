//! The one entry point that programs and the command line share.

mod browse;
mod hub;
mod learned;
mod ledger;
mod models;
mod rows;

use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;

pub(crate) use ledger::{BatchDetails, TracedRow};
pub(crate) use models::{ListedModel, ModelVersion};

use crate::engine::{Engine, Resources};
use crate::error::{Problem, Result};
use crate::inspect::{self, FileCheck};
use crate::lake::Lake;
use crate::model::Pipeline;
use crate::pipeline::{self, RunOptions, RunReport, StepExplanation};
use crate::profile::Outputs;
use crate::storage::Store;
use crate::{catalog, input, rules};

/// A lake, and the threads and memory to work on it.
///
/// Its methods block, so asynchronous code should call them through `spawn_blocking` or its like.
#[derive(Debug)]
pub struct Sluicebox {
    lake: Lake,
    engine: Engine,
}

/// The answer to a query.
pub struct QueryResult<'a> {
    /// Its columns.
    pub schema: SchemaRef,
    /// Its rows, computed as they are asked for.
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>,
}

/// What [`Sluicebox::check_model`] found in a valid model.
#[derive(Clone, Debug)]
pub(crate) struct ModelCheck {
    /// The model's entity.
    pub entity: String,
    /// What the model probably does not mean.
    pub warnings: Vec<Problem>,
    /// How each file would fare.
    pub files: Vec<FileCheck>,
}

impl Sluicebox {
    /// Opens the lake in a folder or at a URL, and finishes a publish that was cut short. Nothing else is written
    /// until a batch begins.
    pub fn open(lake: &str, resources: Resources) -> Result<Self> {
        let (mut lake, engine) = (Lake::open(Store::open(lake)?)?, Engine::start(resources)?);
        engine.pool.install(|| lake.finish_publishing());
        Ok(Self { lake: lake.followed_by(Outputs { memory: engine.working_memory() }), engine })
    }

    /// Has the executors of the scheduler at `df://HOST:PORT` do the heavy work of every batch and query from now on.
    ///
    /// Fails if it cannot be reached, is another version or has no executor, and without the `cluster` feature.
    pub fn on_cluster(self, scheduler: &str) -> Result<Self> {
        let address = scheduler.parse().map_err(|why| Problem::new(why).invalid())?;
        Ok(Self { lake: self.lake.shared_with(crate::cluster::connect(&address)?), ..self })
    }

    /// Runs a pipeline's steps in dependency order, and publishes what they commit.
    ///
    /// A mistake in the pipeline or a model is an error, and is found before any step runs. A step that fails is not:
    /// it is in the report, with the steps that it holds.
    pub fn run(&mut self, pipeline: &Pipeline, options: &RunOptions) -> Result<RunReport> {
        let Self { lake, engine } = self;
        engine.pool.install(|| pipeline::run(lake, engine, pipeline, options))
    }

    /// Describes a pipeline's steps, and changes nothing.
    pub(crate) fn explain(&self, pipeline: &Pipeline) -> Result<Vec<StepExplanation>> {
        self.engine.pool.install(|| pipeline::explain(&self.lake, &self.engine, pipeline))
    }

    /// For each copy and delete of a pipeline, by name: why it selects the row `TABLE:KEY`, or does not.
    pub(crate) fn why_selected(&self, pipeline: &Pipeline, row: &str) -> Result<Vec<(String, crate::copy::Why)>> {
        self.engine.pool.install(|| pipeline::why(&self.lake, &self.engine, pipeline, row))
    }

    /// For each copy and delete of a pipeline, by name: its tables and rules, with no row counted.
    pub(crate) fn relations(&self, pipeline: &Pipeline) -> Result<Vec<(String, crate::copy::CopyReport)>> {
        self.engine.pool.install(|| pipeline::outlines(&self.lake, &self.engine, pipeline))
    }

    /// Answers one read-only Spark SQL query from one snapshot of the lake.
    pub fn query(&mut self, sql: &str) -> Result<QueryResult<'_>> {
        self.query_as_of(sql, None)
    }

    /// The same, from the lake as it was just after a batch, if one is given.
    pub fn query_as_of(&mut self, sql: &str, batch: Option<u64>) -> Result<QueryResult<'_>> {
        let (session, plan) = self.plan(sql, batch)?;
        let (schema, engine) = (plan.schema().inner().clone(), &self.engine);
        Ok(QueryResult { schema, batches: Box::new(engine.pool.install(|| engine.query(&session, plan))?) })
    }

    fn plan(&mut self, sql: &str, batch: Option<u64>) -> Result<(SessionContext, LogicalPlan)> {
        self.lake.refresh()?;
        let past = batch.map(|batch| self.lake.as_of(batch)).transpose()?;
        let session = catalog::session(&self.engine, past.as_ref().unwrap_or(&self.lake))?;
        let plan = self.engine.pool.install(|| self.engine.wait(rules::plan_query(&session.state(), sql)));
        let plan = plan.map_err(|error| match self.lake.snapshot().version {
            0 => Problem::from(error)
                .hint(format!("{} holds no lake: name one with `--lake`", self.lake.store().display(""))),
            _ => Problem::from(error),
        });
        Ok((session, plan.map_err(Problem::invalid)?))
    }

    /// Checks a model, which is a file or an entity of the lake, and then checks `files` against it. A hub's files
    /// are read as `source` writes them. Nothing is written.
    pub(crate) fn check_model(&self, model: &str, source: Option<&str>, files: &[PathBuf]) -> Result<ModelCheck> {
        let (snapshot, folder) = (self.lake.snapshot(), Path::new(model).parent().unwrap_or(Path::new("")));
        self.engine.pool.install(|| {
            let mut model = pipeline::read_model(model, Path::new(""), snapshot)?.map_err(Problem::invalid)?;
            // Files can be checked without them.
            let mut warnings = if files.is_empty() {
                Vec::new()
            } else {
                pipeline::drop_unknown_parents(&mut model, folder, snapshot)
            };
            let mut compiled = pipeline::compile_against(&model, folder, snapshot)?;
            warnings.extend(inspect::lint(&model, &compiled));
            let sources = || model.hub.iter().flat_map(|hub| &hub.sources);
            if let Some(source) = source.filter(|source| sources().all(|(name, _)| name != source)) {
                let problem = Problem::new(format!("`{}` has no source `{source}`", model.entity));
                return Err(problem.suggest(source, sources().map(|(name, _)| name)).invalid());
            }
            if source.is_none() && !files.is_empty() && sources().any(|(_, own)| model.for_source(own) != model) {
                let problem = Problem::new(format!("the sources of `{}` write their files differently", model.entity));
                return Err(problem.hint("say whose these are with `--source`").invalid());
            }
            for (name, settings) in sources() {
                let for_source = pipeline::compile_against(&model.for_source(settings), folder, snapshot)?;
                compiled = if source == Some(name) { for_source } else { compiled };
            }
            let trial = inspect::Trial { model: &model, compiled: &compiled, lake: &self.lake, engine: &self.engine };
            let mut checks = Vec::new();
            for pattern in files.iter().map(|file| file.to_string_lossy()) {
                for file in input::find_some(&pattern)? {
                    checks.push(trial.check(&file)?);
                }
            }
            Ok(ModelCheck { entity: model.entity, warnings, files: checks })
        })
    }
}
