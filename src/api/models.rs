//! The life cycle of models: inferring, comparing, pushing and reading them.

use std::path::Path;

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;

use super::Sluicebox;
use crate::error::{Problem, Result, quoted_list};
use crate::inspect::{self, Inferred};
use crate::lake::CONSOLIDATED;
use crate::model::{Extract, Input, Model};
use crate::pipeline::{self, Pushed};
use crate::{input, load, postgres};

/// Which of an entity's models to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ModelVersion {
    /// The one in force.
    Current,
    /// By its number, from 1.
    Number(usize),
    /// The one that a batch used, with its `version` and its `ancestors`.
    Batch(u64),
}

/// One version of one entity's model.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct ListedModel {
    /// The entity.
    pub entity: String,
    /// From 1.
    pub version: usize,
    /// Whether it is in force, and not archived.
    pub current: bool,
    /// The model's `module`.
    pub module: Option<String>,
    /// How many attributes it has.
    pub attributes: usize,
    /// The batch that pushed it.
    pub batch_id: Option<u64>,
    /// When that batch ended.
    pub pushed_at: Option<DateTime<Utc>>,
}

/// What [`Sluicebox::consolidate_models`] did.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Consolidated {
    /// The file that holds the archived and tracked models.
    pub path: String,
    /// How many it holds.
    pub models: usize,
    /// How many files it took the place of this time.
    pub files_removed: usize,
}

impl Sluicebox {
    /// Makes a model that loads a file, or a query of the database at `place`. `input` says how a file is written,
    /// where that cannot be told from it.
    pub(crate) fn infer_model(
        &self,
        place: &str,
        query: Option<String>,
        entity: Option<&str>,
        input: Input,
    ) -> Result<Inferred> {
        input.check()?;
        self.engine.pool.install(|| {
            if let Some(query) = query {
                let rows = load::extract_all(&Extract { database: place.into(), query, cursor: None })?;
                return inspect::infer(&self.engine, &rows.found, entity, input);
            }
            if postgres::is_url(place) {
                return Err(Problem::new("a database needs `--query` and `--entity`").invalid());
            }
            match &input::find_some(place)?[..] {
                [file] => inspect::infer(&self.engine, file, entity, input),
                files => Err(Problem::new(format!("{place} matches {} files: name one", files.len())).invalid()),
            }
        })
    }

    /// The model in a file, or that of an entity in the lake, written as `entity` or `entity@version`.
    pub(crate) fn read_model(&self, name: &str) -> Result<Model> {
        pipeline::read_model(name, Path::new(""), self.lake.snapshot())?.map_err(Problem::invalid)
    }

    /// Makes a model current, archives the old one, and gives every published file the new schema, as one batch.
    /// A change that the entity's rows do not fit is refused.
    pub(crate) fn push_model(&mut self, model: &Model) -> Result<Pushed> {
        let Self { lake, engine, .. } = self;
        engine.pool.install(|| pipeline::push(lake, engine, model))
    }

    /// A model as the lake stores it.
    pub(crate) fn stored_model(&self, entity: &str, which: ModelVersion) -> Result<Value> {
        let snapshot = self.lake.snapshot();
        let id = match which {
            ModelVersion::Current => return snapshot.known_model(entity, None).cloned().map_err(Problem::invalid),
            ModelVersion::Number(number) => {
                return snapshot.known_model(entity, Some(number)).cloned().map_err(Problem::invalid);
            }
            ModelVersion::Batch(id) => id,
        };
        let batch =
            self.lake.ledger().batch(id)?.ok_or_else(|| Problem::new(format!("there is no batch {id}")).invalid())?;
        if !batch.has_committed() {
            return Err(Problem::new(format!("batch {id} did not commit, so its model was not kept")).invalid());
        }
        snapshot.tracked_model(batch, entity).ok_or_else(|| {
            let problem = Problem::new(format!("batch {id} used no model of `{entity}`"));
            if batch.models.is_empty() {
                problem
            } else {
                problem.hint(format!("it used {}", quoted_list(batch.models.keys())))
            }
            .invalid()
        })
    }

    /// The current model of every entity, or every version of one.
    pub(crate) fn list_models(&self, entity: Option<&str>) -> Result<Vec<ListedModel>> {
        let (snapshot, batches) = (self.lake.snapshot(), self.lake.ledger().batches()?);
        entity.map(|entity| snapshot.known_model(entity, None)).transpose().map_err(Problem::invalid)?;
        let pushes: Vec<_> =
            batches.into_iter().filter(|batch| batch.has_committed() && !batch.pushed.is_empty()).collect();
        let mut listed = Vec::new();
        for name in snapshot.entities().filter(|name| entity.is_none_or(|entity| entity == *name)) {
            let versions = snapshot.model_versions(name);
            for (version, model) in
                (1..).zip(versions).filter(|(number, _)| entity.is_some() || *number == versions.len())
            {
                let push = pushes.iter().find(|batch| {
                    batch.pushed.iter().any(|pushed| pushed == name) && batch.models.get(name) == Some(&version)
                });
                listed.push(ListedModel {
                    entity: name.into(),
                    version,
                    current: version == versions.len(),
                    module: model["module"].as_str().map(String::from),
                    attributes: model["attributes"].as_array().map_or(0, Vec::len),
                    batch_id: push.map(|batch| batch.id),
                    pushed_at: push.and_then(|batch| batch.finished_at),
                });
            }
        }
        Ok(listed)
    }

    /// Packs the files of `meta/archive` and `meta/track` into one.
    pub(crate) fn consolidate_models(&mut self) -> Result<Consolidated> {
        self.lake.refresh()?;
        self.lake.publish()?;
        let (models, files_removed) = self.lake.consolidate()?;
        Ok(Consolidated { path: self.lake.store().display(CONSOLIDATED), models, files_removed })
    }
}
