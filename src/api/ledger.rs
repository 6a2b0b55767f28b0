//! Asking what was loaded, and where a row came from.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Map, Value};

use super::Sluicebox;
use crate::catalog::{BatchRow, CheckRow, DeliveryRow};
use crate::error::{Error, Problem, Result};
use crate::lake::{Area, BATCH_ID, BatchKind, BatchRecord, DELIVERY_ID, ROW, TableId, Topic};
use crate::verify::{Verification, verify};

/// Everything that the ledger knows of one batch.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct BatchDetails {
    /// Its row in `ledger.batches`.
    #[serde(flatten)]
    pub batch: BatchRow,
    /// What it read, in load order.
    pub deliveries: Vec<DeliveryRow>,
    /// Its checks, and the rows that each cause or rule caught.
    pub checks: Vec<CheckRow>,
    /// The versions of the models that it used, by entity.
    pub models: BTreeMap<String, usize>,
    /// The batches of other entities that it was computed from.
    pub input_batches: Vec<u64>,
    /// For a rollback, the batches that it took out, wholly or in part.
    pub rolled_back: Vec<u64>,
    /// For a copy or a delete, its tables and rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<crate::copy::CopyReport>,
    /// Its step, as it was written.
    pub definition: Value,
    /// For a steward's action, what it was about: such as `entries`, `golden_ids`, or the attributes that it `set`.
    pub acted_on: BTreeMap<String, Value>,
    /// For a resolve, what it did and learned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolve: Option<crate::resolve::ResolveReport>,
}

/// Where some rows came from.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Lineage {
    /// Their table.
    pub table: String,
    /// An entry for each row. A golden record has one for each of its links.
    pub rows: Vec<TracedRow>,
    /// Whether more rows matched than were asked for.
    pub is_truncated: bool,
    /// The batches that wrote them.
    pub batches: Vec<BatchDetails>,
}

/// One row, and its origin.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct TracedRow {
    /// The batch that wrote it.
    pub batch_id: Option<u64>,
    /// The delivery that it came in.
    pub delivery_id: Option<u64>,
    /// That delivery's path.
    pub file: Option<String>,
    /// Its record number there, from 1.
    pub record: Option<u64>,
    /// The version of the model that it was loaded with.
    pub model_version: Option<usize>,
    /// Its columns.
    pub values: Map<String, Value>,
}

impl Sluicebox {
    /// Every batch, in order of id.
    pub(crate) fn batches(&mut self) -> Result<Vec<BatchRow>> {
        self.lake.refresh()?;
        self.lake.ledger().batches()?.into_iter().map(|batch| BatchRow::of(&self.lake, batch)).collect()
    }

    /// Everything that the ledger knows of a batch.
    pub(crate) fn batch(&mut self, id: u64) -> Result<BatchDetails> {
        self.lake.refresh()?;
        let unknown =
            || Problem::new(format!("there is no batch {id}")).hint("`sluicebox batch list` shows them").invalid();
        self.details(self.lake.ledger().batch(id)?.ok_or_else(unknown)?)
    }

    fn details(&self, batch: &BatchRecord) -> Result<BatchDetails> {
        let lake = &self.lake;
        Ok(BatchDetails {
            batch: BatchRow::of(lake, batch)?,
            deliveries: batch
                .deliveries
                .iter()
                .map(|delivery| DeliveryRow::of(lake, batch, delivery))
                .collect::<Result<_>>()?,
            checks: CheckRow::all_of(batch),
            models: batch.models.clone(),
            input_batches: lake.ledger().inputs_of(batch)?.iter().map(|input| input.id).collect(),
            rolled_back: batch.undoes.iter().map(|undo| undo.batch).collect(),
            copy: crate::copy::CopyReport::of_batch(batch),
            definition: batch.definition.clone(),
            acted_on: if batch.kind == BatchKind::Steward { batch.details.clone() } else { BTreeMap::new() },
            resolve: batch
                .details
                .get(crate::resolve::REPORT)
                .and_then(|json| serde_json::from_value(json.clone()).ok()),
        })
    }

    /// A batch's details, with the result of each check step that next read its entity.
    fn with_later_checks(&self, batch: &BatchRecord) -> Result<BatchDetails> {
        let (mut details, mut next) = (self.details(batch)?, BTreeMap::new());
        for check in self.lake.ledger().newest_first(Topic::Kind(BatchKind::Check)) {
            match check? {
                check if check.ended_at < batch.ended_at => break,
                check if check.based_on >= batch.ended_at && check.inputs.contains(&batch.entity) => {
                    next.insert(&check.step, check);
                }
                _ => {}
            }
        }
        details.checks.extend(next.into_values().flat_map(CheckRow::all_of));
        Ok(details)
    }

    /// Traces up to `most` rows of a table, those for which a Spark SQL condition is true, to where they came from.
    pub(crate) fn lineage(&mut self, table: &str, condition: Option<&str>, most: usize) -> Result<Lineage> {
        self.lake.refresh()?;
        let id = self.traceable(table)?;
        if let Some(condition) = condition {
            // It must be one whole expression before it may stand in a query.
            crate::rules::check_syntax(condition).map_err(|error| Problem::from(error).invalid())?;
        }
        let mut rows = format!("{}.`{}` WHERE ({}\n)", id.area.name(), id.name, condition.unwrap_or("true"));
        if id.area == Area::Golden {
            rows = format!("links.`{}` WHERE _golden_id IN (SELECT _golden_id FROM {rows})", id.name);
        }
        let sql = format!("SELECT * FROM {rows} ORDER BY {DELIVERY_ID}, {ROW} LIMIT {}", most.saturating_add(1));
        let mut writer = arrow::json::WriterBuilder::new()
            .with_explicit_nulls(true)
            .build::<_, arrow::json::writer::JsonArray>(Vec::new());
        self.query(&sql)?.batches.try_for_each(|rows| Result::<()>::Ok(writer.write(&rows?)?))?;
        writer.finish()?;
        let found: Vec<Map<String, Value>> =
            serde_json::from_slice(&writer.into_inner()).map_err(|error| Error::io("read the rows", error))?;

        let (ledger, is_truncated) = (self.lake.ledger(), found.len() > most);
        let trace = |values: Map<String, Value>| {
            let [batch_id, delivery_id, record] =
                [BATCH_ID, DELIVERY_ID, ROW].map(|name| values.get(name).and_then(Value::as_u64));
            let batch = batch_id.map(|id| ledger.batch(id)).transpose()?.flatten();
            let delivery = delivery_id.map(|id| ledger.delivery(id)).transpose()?.flatten();
            let model_version = batch.and_then(|batch| batch.models.get(id.entity()).copied());
            Ok(TracedRow {
                batch_id,
                delivery_id,
                file: delivery.map(|(_, delivery)| delivery.path.clone()),
                record,
                model_version,
                values,
            })
        };
        let rows = found.into_iter().take(most).map(trace).collect::<Result<Vec<_>>>()?;
        let ids: BTreeSet<_> = rows.iter().filter_map(|row| row.batch_id).collect();
        let batches =
            ids.into_iter().filter_map(|id| ledger.batch(id).transpose()).map(|batch| self.with_later_checks(batch?));
        Ok(Lineage {
            table: format!("{}.{}", id.area.name(), id.name),
            rows,
            is_truncated,
            batches: batches.collect::<Result<_>>()?,
        })
    }

    /// The table of this name whose rows have lineage. An entity's name stands for its rows or its golden records.
    fn traceable(&self, table: &str) -> Result<TableId> {
        let has_lineage = |id: &&TableId| {
            matches!(id.area, Area::Data | Area::Golden | Area::Links | Area::Quarantine | Area::Resolved)
        };
        let ids = || self.lake.snapshot().tables().map(|(id, _)| id).filter(has_lineage);
        let full_name = |id: &TableId| format!("{}.{}", id.area.name(), id.name);
        let is_named = |id: &&TableId| [&full_name(id), &id.name].iter().any(|name| name.eq_ignore_ascii_case(table));
        let unknown = || {
            Problem::new(format!("the lake has no table `{table}` whose rows can be traced"))
                .suggest(table, ids().map(full_name))
        };
        ids().find(is_named).cloned().ok_or_else(|| unknown().invalid())
    }

    /// Checks the log, every file that it names and the published folders. With `repair`, it puts right whatever can
    /// be made again.
    pub fn verify(&mut self, repair: bool) -> Result<Verification> {
        let Self { lake, engine } = self;
        engine.pool.install(|| verify(lake, repair))
    }
}
