//! What people do about quarantine entries and golden records. Each action is one batch, in the ledger with who and why.

mod changes;
mod choose;
mod decision;
mod evaluate;
mod golden;
mod look;
mod review;
mod sheet;
mod stage;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use serde::Serialize;

pub use changes::ChangesReport;
pub use choose::Choice;
pub use decision::{Decision, Verdict};
pub(crate) use evaluate::{Evaluation, Truth};
pub use golden::GoldenReport;
pub(crate) use look::Reader;
pub use look::Subject;
pub(crate) use look::{Candidate, EntryField, EntryView, Explanation};
pub(crate) use review::{ReviewList, ReviewView};
pub(crate) use sheet::export;
pub(crate) use stage::AreaSummary;
pub(crate) use stage::{areas, staged_rows};

use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::exec::sealed::is_source_column;
use crate::hub::Ruling;
use crate::input::RECORD;
use crate::lake::{BatchKind, BatchRecord, Counts, Ended, Lake, Resolution};
use crate::model::Model;
use crate::pipeline::{self, Edit, Resubmission};
use crate::quarantine::{Ids, Open};

/// Whose entries a steward acts on, and what the ledger is told.
#[derive(Clone, Debug, Default)]
pub struct Action {
    /// The entity.
    pub entity: String,
    /// Who. The default is `$SLUICEBOX_USER`, or else the login name.
    pub actor: Option<String>,
    /// Why.
    pub reason: Option<String>,
    /// Whether to do all the work and keep none of it.
    pub dry_run: bool,
    /// Values for `${name}` in hubs' data quality steps, ahead of the environment's.
    pub variables: BTreeMap<String, String>,
}

/// What a steward's action did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ActionReport {
    /// Its batch, unless it had no entry to act on or was a dry run.
    pub batch_id: Option<u64>,
    /// The entity.
    pub entity: String,
    /// How many entries it acted on.
    pub entries: u64,
    /// How many it left alone: a sheet's unchanged rows, repeated keys that were not named, or entries that the
    /// decision does not fit.
    pub left_alone: u64,
    /// For a commit, how many staged entities gave way, wholly or in part, to what their source has sent since.
    #[serde(skip_serializing_if = "crate::model::is_default")]
    pub overtaken: u64,
    /// What became of the rows that it loaded.
    #[serde(flatten)]
    pub counts: Counts,
}

impl Action {
    fn record(&self, verb: &str, ids: &Ids) -> BatchRecord {
        BatchRecord {
            details: [("entries".into(), ids.len().into())].into(),
            ..self.signed(&format!("quarantine {verb}"))
        }
    }

    /// The record that a batch of this action begins with.
    fn signed(&self, step: &str) -> BatchRecord {
        BatchRecord {
            step: step.into(),
            actor: self.actor.clone().unwrap_or_default(),
            reason: self.reason.clone(),
            ..BatchRecord::new(BatchKind::Steward, &self.entity)
        }
    }

    /// The entity's model in force, ready for its steps to run.
    fn model(&self, lake: &Lake) -> Result<Model> {
        let mut model = lake.snapshot().model(&self.entity)?.unwrap_or_default();
        model.origin.variables = Arc::new(self.variables.clone());
        Ok(model)
    }

    /// Runs `batch` on the entries that `choose` finds, which also says how many it left alone.
    fn take<T>(
        &self,
        lake: &mut Lake,
        choose: impl Fn(&Lake, &Open) -> Result<(Ids, u64, T)>,
        batch: impl Fn(&mut Lake, Ids, T) -> Result<Ended>,
    ) -> Result<ActionReport> {
        lake.retrying(|lake| {
            let (ids, left_alone, more) = choose(lake, &Open::of(lake, &self.entity)?)?;
            let report = ActionReport {
                entity: self.entity.clone(),
                entries: ids.len() as u64,
                left_alone,
                ..Default::default()
            };
            if ids.is_empty() {
                return Ok(Some(report));
            }
            let ended = batch(lake, ids, more)?.committed()?;
            Ok(ended.map(|batch| ActionReport {
                batch_id: (!self.dry_run).then_some(batch.id),
                counts: batch.counts,
                ..report
            }))
        })
    }

    /// Closes entries as `REJECTED`.
    pub(crate) fn reject(&self, lake: &mut Lake, engine: &Engine, choice: &Choice) -> Result<ActionReport> {
        let choose = |lake: &Lake, open: &Open| Ok((choice.ids(lake, &self.entity, open)?, 0, ()));
        self.take(lake, choose, |lake, ids, ()| pipeline::reject(lake, engine, self.record("reject", &ids), &ids))
    }

    /// Sends entries through the row stages again, and a hub's through the hub.
    pub(crate) fn resubmit(
        &self,
        lake: &mut Lake,
        engine: &Engine,
        choice: &Choice,
        decision: &Decision,
    ) -> Result<ActionReport> {
        let choose = |lake: &Lake, open: &Open| {
            let (model, chosen) = (self.model(lake)?, choice.ids(lake, &self.entity, open)?);
            decision.check_serves(&model)?;
            let ids = decision.fitting(lake, engine, &self.entity, &chosen, &choice.ids)?;
            let decision = decision.with_earlier_skips(lake, open, &ids)?;
            let (ruling, left_alone) = (decision.ruling(lake, engine, &self.entity, &ids)?, chosen.len() - ids.len());
            Ok((ids, left_alone as u64, (setting(open, &decision.values)?, model, ruling, decision)))
        };
        self.take(lake, choose, |lake, ids, (edit, model, ruling, decision)| {
            let (verb, resolution) = decision.verb();
            let mut record = self.record(verb, &ids);
            record.details.extend(decision.details());
            Resubmission { engine, model: &model, ids, edit, ruling: &ruling }.run(lake, record, resolution)
        })
    }

    /// Resubmits the entries whose rows in an exported sheet were changed.
    pub(crate) fn import(&self, lake: &mut Lake, engine: &Engine, file: &Path) -> Result<ActionReport> {
        let choose = |lake: &Lake, open: &Open| {
            let (corrections, unchanged) = sheet::corrections(lake, engine, &self.entity, open, file)?;
            Ok((
                corrections.keys().copied().collect(),
                unchanged,
                (pipeline::correcting(corrections), self.model(lake)?),
            ))
        };
        self.take(lake, choose, |lake, ids, (edit, model)| {
            let record = self.record("import", &ids);
            let entries = Resubmission { engine, model: &model, ids, edit, ruling: Ruling::none() };
            entries.run(lake, record, Resolution::Resubmitted)
        })
    }
}

/// The edit that gives every entry the same text for some attributes.
fn setting(open: &Open, values: &[(String, String)]) -> Result<Edit> {
    let attributes = || {
        open.schema.fields().iter().map(|field| field.name()).filter(|name| is_source_column(name) && *name != RECORD)
    };
    let place = |(name, value): &(String, String)| {
        let unknown =
            || Problem::new(format!("`{name}` is no attribute that the source sends")).suggest(name, attributes());
        let name = attributes().find(|known| known.eq_ignore_ascii_case(name)).ok_or_else(|| unknown().invalid())?;
        Ok((open.schema.index_of(name)?, value.clone()))
    };
    let values = values.iter().map(place).collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(move |entries: RecordBatch| {
        let mut columns = entries.columns().to_vec();
        for (at, value) in &values {
            columns[*at] =
                Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(value, entries.num_rows()))) as ArrayRef;
        }
        Ok(RecordBatch::try_new(entries.schema(), columns)?)
    }))
}
