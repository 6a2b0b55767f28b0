//! What people do about quarantine entries. Each action is one batch, in the ledger with who and why.

mod choose;
mod sheet;

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use serde::Serialize;

pub use choose::Choice;
pub(crate) use choose::sorted;
pub(crate) use sheet::export;

use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::exec::Cause;
use crate::lake::{Area, BatchKind, BatchRecord, Changes, Closing, Counts, Ended, Journal, Lake, Resolution, Turn};
use crate::model::Model;
use crate::pipeline::{Edit, Resubmission};
use crate::quarantine::{self, CAUSE, Ids, Open};
use crate::timeline::{Tables, Taking};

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
}

/// What a steward's action did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ActionReport {
    /// Its batch, unless it had no entry to act on or was a dry run.
    pub batch_id: Option<u64>,
    /// The entity.
    pub entity: String,
    /// How many entries it acted on.
    pub entries: u64,
    /// How many it left alone: a sheet's unchanged rows, or repeated keys that were not named.
    pub left_alone: u64,
    /// What became of the rows that it loaded.
    #[serde(flatten)]
    pub counts: Counts,
}

impl Action {
    fn record(&self, verb: &str, ids: &Ids) -> BatchRecord {
        BatchRecord {
            step: format!("quarantine {verb}"),
            actor: self.actor.clone().unwrap_or_default(),
            reason: self.reason.clone(),
            details: [("entries".into(), ids.len().into())].into(),
            ..BatchRecord::new(BatchKind::Steward, &self.entity)
        }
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
        let choose = |lake: &Lake, open: &Open| Ok((choice.ids(lake, &self.entity, open)?, 0, open.schema.clone()));
        self.take(lake, choose, |lake, ids, quarantine| {
            lake.transact(self.record("reject", &ids), |lake, record, staging| {
                let mut tables = Tables::of(lake.snapshot(), &self.entity);
                let Some(table) = tables.schema(&tables.id(Area::Data)).cloned() else {
                    // A hub's batches have no journals.
                    tables.close_entries(staging, |id| ids.contains(&id), (Resolution::Rejected, record.id))?;
                    return Ok(tables.take_changes());
                };
                let journal = &Journal {
                    table,
                    quarantine,
                    deliveries: quarantine::deliveries_of(&ids),
                    closing: Some(Closing {
                        resolution: Resolution::Rejected,
                        ids: quarantine::write_ids(staging, &ids)?,
                    }),
                    ..Journal::empty()
                };
                let taking = Taking { engine, staging, journal, turn: &Turn::of(record.id), shape: journal };
                taking.take(&mut tables, &mut record.counts.rows)?;
                let mut changes = Changes { journals: vec![journal.clone()], ..tables.take_changes() };
                // The journal has this model's columns, so the ledger must know it as the batch's own.
                lake.snapshot().model(&self.entity)?.iter().try_for_each(|model| changes.push_model(model))?;
                Ok(changes)
            })
        })
    }

    /// Sends entries through the row stages again, with some attributes set to other text.
    pub(crate) fn resubmit(
        &self,
        lake: &mut Lake,
        engine: &Engine,
        choice: &Choice,
        values: &[(String, String)],
    ) -> Result<ActionReport> {
        let choose = |lake: &Lake, open: &Open| {
            let model = self.plain_model(lake)?;
            let mut ids = choice.ids(lake, &self.entity, open)?;
            let chosen = ids.len();
            if choice.ids.is_empty() && values.is_empty() {
                // As it stands, such a row would overwrite the one that counted. That takes naming it.
                let condition = Some(format!("{CAUSE} = '{}'", Cause::DuplicateKey.name()));
                ids = &ids - &Choice { ids: Vec::new(), condition }.ids(lake, &self.entity, open)?;
            }
            let left_alone = (chosen - ids.len()) as u64;
            Ok((ids, left_alone, (setting(open, values)?, model)))
        };
        self.take(lake, choose, |lake, ids, (edit, model)| {
            self.load("resubmit", lake, Resubmission { engine, model: &model, ids, edit })
        })
    }

    /// Resubmits the entries whose rows in an exported sheet were changed.
    pub(crate) fn import(&self, lake: &mut Lake, engine: &Engine, file: &Path) -> Result<ActionReport> {
        let choose = |lake: &Lake, open: &Open| {
            let model = self.plain_model(lake)?;
            let corrections = sheet::Corrections::read(lake, engine, &self.entity, open, file)?;
            Ok((corrections.ids(), corrections.unchanged, (corrections.into_edit(), model)))
        };
        self.take(lake, choose, |lake, ids, (edit, model)| {
            self.load("import", lake, Resubmission { engine, model: &model, ids, edit })
        })
    }

    fn load(&self, verb: &str, lake: &mut Lake, entries: Resubmission<'_>) -> Result<Ended> {
        entries.run(lake, self.record(verb, &entries.ids), Resolution::Resubmitted)
    }

    fn plain_model(&self, lake: &Lake) -> Result<Model> {
        let model = lake.snapshot().model(&self.entity)?.unwrap_or_default();
        if model.hub.is_some() {
            let problem =
                Problem::new(format!("`{}` is a hub, and a hub's entries cannot be resubmitted", self.entity));
            return Err(problem.hint("load the corrected entity from its source, which closes its entry").invalid());
        }
        Ok(model)
    }
}

/// The edit that gives every entry the same text for some attributes.
fn setting(open: &Open, values: &[(String, String)]) -> Result<Edit> {
    let attributes = || open.schema.fields().iter().map(|field| field.name()).filter(|name| !name.starts_with('_'));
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
