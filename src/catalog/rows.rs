//! The ledger as people read it: the rows of its tables, which `batch` and `lineage` show too.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;

use crate::error::Result;
use crate::lake::{BatchKind, BatchRecord, BatchStatus, DeliveryRecord, Lake, Memo, Rows};

/// One batch: a row of `ledger.batches`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct BatchRow {
    /// Ids increase, and are never used twice.
    pub batch_id: u64,
    /// Its verb, such as `load`, `aggregate` or `rollback`.
    pub kind: String,
    /// The pipeline that it ran in.
    pub pipeline: Option<String>,
    /// Its step.
    pub step: Option<String>,
    /// The entity or aggregate that it wrote.
    pub entity: Option<String>,
    /// For a hub, the system that its files came from.
    pub source: Option<String>,
    /// Its fill mode.
    pub fill: Option<String>,
    /// `running`, `succeeded`, `failed`, `interrupted`, `overtaken` or `rolled_back`.
    pub status: String,
    /// When it began.
    pub started_at: DateTime<Utc>,
    /// When it ended, or was found to have died.
    pub finished_at: Option<DateTime<Utc>>,
    /// The version of the model that it used.
    pub model_version: Option<usize>,
    /// What became of its rows.
    pub rows: Rows,
    /// The other entities that it read.
    pub inputs: Vec<String>,
    /// Who ran it.
    pub actor: String,
    /// Why, if they said.
    pub reason: Option<String>,
    /// The name of its run.
    pub run_name: Option<String>,
    /// The batch that took it out again.
    pub rolled_back_by: Option<u64>,
    /// Why it failed.
    pub error: Option<String>,
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

impl BatchRow {
    pub(crate) fn of(lake: &Lake, batch: &BatchRecord) -> Result<Self> {
        Ok(Self {
            batch_id: batch.id,
            kind: batch.kind.to_string(),
            pipeline: unless_empty(&batch.pipeline),
            step: unless_empty(&batch.step),
            entity: unless_empty(&batch.entity),
            source: batch.source.clone(),
            fill: batch.fill.map(|fill| fill.to_string()),
            status: lake.status_of(batch)?.to_string(),
            started_at: batch.started_at,
            finished_at: batch.finished_at,
            model_version: batch.models.get(&batch.entity).copied().filter(|_| batch.has_committed()),
            rows: batch.counts.rows.clone(),
            inputs: batch.inputs.iter().cloned().collect(),
            actor: batch.actor.clone(),
            reason: batch.reason.clone(),
            run_name: batch.run_name.clone(),
            rolled_back_by: batch.rolled_back.map(|mark| mark.by),
            error: batch.error.clone(),
        })
    }
}

/// One file as a batch read it, or an aggregate's inputs: a row of `ledger.deliveries`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct DeliveryRow {
    /// What its rows have as `_delivery_id`.
    pub delivery_id: u64,
    /// The batch that read it.
    pub batch_id: u64,
    /// That batch's step.
    pub step: String,
    /// That batch's entity.
    pub entity: String,
    /// That batch's status, or `rolled_back` if it was taken out alone.
    pub status: String,
    /// The absolute path or the URL.
    pub path: String,
    /// Its size.
    pub bytes: u64,
    /// A hash of its bytes.
    pub fingerprint: String,
    /// The number of its last record.
    pub records: u64,
    /// What `order_by` made of it.
    pub position: Option<String>,
    /// The delivery that it continues.
    pub extends: Option<u64>,
    /// The deliveries whose rows it took the place of.
    pub replaces: Vec<u64>,
    /// Its columns that the model lacks.
    pub extra_columns: Vec<String>,
    /// When its batch committed.
    pub loaded_at: Option<DateTime<Utc>>,
    /// The batch that took it out again.
    pub rolled_back_by: Option<u64>,
}

impl DeliveryRow {
    pub(crate) fn of(lake: &Lake, batch: &BatchRecord, delivery: &DeliveryRecord) -> Result<Self> {
        let status = if delivery.rolled_back.is_some() { BatchStatus::RolledBack } else { lake.status_of(batch)? };
        Ok(Self {
            delivery_id: delivery.id,
            batch_id: batch.id,
            step: batch.step.clone(),
            entity: batch.entity.clone(),
            status: status.to_string(),
            path: delivery.path.clone(),
            bytes: delivery.bytes,
            fingerprint: delivery.fingerprint.clone(),
            records: delivery.records,
            position: delivery.position.clone(),
            extends: delivery.extends,
            replaces: delivery.replaces.clone(),
            extra_columns: delivery.extra_columns.clone(),
            loaded_at: batch.finished_at.filter(|_| batch.has_committed()),
            rolled_back_by: delivery.rolled_back.map(|mark| mark.by),
        })
    }
}

/// The result of one check, or the rows that one cause or rule caught: a row of `ledger.checks`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct CheckRow {
    /// The batch that made it.
    pub batch_id: u64,
    /// The delivery that it is about, if it is about one.
    pub delivery_id: Option<u64>,
    /// That batch's step.
    pub step: String,
    /// `check`, `expect`, `quarantine`, `warning` or `filter`.
    pub kind: &'static str,
    /// The check's name, the key of `expect`, the cause or the rule.
    pub name: String,
    /// A filter that drops rows does its job, and so passes.
    pub passed: bool,
    /// The rows that it counted.
    pub rows: u64,
    /// What it found.
    pub detail: Option<String>,
}

impl CheckRow {
    pub(crate) fn all_of(batch: &BatchRecord) -> Vec<Self> {
        let row = |kind, name: &String, passed, rows, detail| Self {
            batch_id: batch.id,
            delivery_id: None,
            step: batch.step.clone(),
            kind,
            name: name.clone(),
            passed,
            rows,
            detail,
        };
        let (kind, counts) = (if batch.kind == BatchKind::Check { "check" } else { "expect" }, &batch.counts);
        let stated = batch.checks.iter().map(|check| Self {
            delivery_id: check.delivery,
            ..row(kind, &check.name, check.passed, check.rows, Some(check.detail.clone()))
        });
        let caught = [("quarantine", &counts.causes), ("warning", &counts.warnings), ("filter", &counts.filters)];
        let caught = caught.into_iter().flat_map(|(kind, by_name)| by_name.iter().map(move |count| (kind, count)));
        let example = |kind, name| counts.examples.get(name).filter(|_| kind == "quarantine").cloned();
        stated
            .chain(caught.map(|(kind, (name, rows))| row(kind, name, kind == "filter", *rows, example(kind, name))))
            .collect()
    }
}

/// Where one step's files come from: a row of `ledger.sources`.
#[derive(Default, Serialize)]
pub(super) struct SourceRow {
    step: String,
    entity: String,
    source: Option<String>,
    locations: Vec<Value>,
    order_by: Option<String>,
    expect: Option<String>,
    deliveries: usize,
    last_delivery_id: Option<u64>,
    last_path: Option<String>,
    last_loaded_at: Option<DateTime<Utc>>,
}

impl SourceRow {
    pub(super) fn all(lake: &Lake) -> Result<Vec<Self>> {
        let mut rows = BTreeMap::<_, Self>::new();
        for batch in lake.ledger().batches()?.into_iter().filter(|batch| batch.kind == BatchKind::Load) {
            let (row, written) = (rows.entry((&batch.step, &batch.entity)).or_default(), &batch.definition);
            (row.step, row.entity, row.source) = (batch.step.clone(), batch.entity.clone(), batch.source.clone());
            row.locations = written["from"].as_array().cloned().unwrap_or_else(|| vec![written["from"].clone()]);
            (row.order_by, row.expect) = (as_text(&written["order_by"]), as_text(&written["expect"]));
            for delivery in
                batch.deliveries.iter().filter(|delivery| batch.has_committed() && delivery.rolled_back.is_none())
            {
                row.deliveries += 1;
                (row.last_delivery_id, row.last_path) = (Some(delivery.id), Some(delivery.path.clone()));
                row.last_loaded_at = batch.finished_at;
            }
        }
        Ok(rows.into_values().collect())
    }
}

/// One step of one pipeline: a row of `ledger.processes`.
#[derive(Default, Serialize)]
pub(super) struct ProcessRow {
    pipeline: String,
    step: String,
    kind: Option<String>,
    entity: Option<String>,
    status: Option<String>,
    note: Option<String>,
    batches: usize,
    last_batch_id: Option<u64>,
    last_succeeded_at: Option<DateTime<Utc>>,
    definition: Option<String>,
}

impl ProcessRow {
    pub(super) fn all(lake: &Lake) -> Result<Vec<Self>> {
        let known = |memo: Memo| ((memo.pipeline.clone(), memo.step.clone()), (memo, Self::default()));
        let mut rows: BTreeMap<_, _> = lake.memos()?.into_iter().map(known).collect();
        for batch in lake.ledger().batches()?.into_iter().filter(|batch| !batch.pipeline.is_empty()) {
            let (key, blank) =
                known(Memo { pipeline: batch.pipeline.clone(), step: batch.step.clone(), ..Memo::default() });
            let (_, row) = rows.entry(key).or_insert(blank);
            (row.batches, row.last_batch_id) = (row.batches + 1, Some(batch.id));
            row.last_succeeded_at = batch.finished_at.filter(|_| batch.has_committed()).or(row.last_succeeded_at);
            if !batch.definition.is_null() && batch.kind != BatchKind::Retry {
                (row.kind, row.entity) = (Some(batch.kind.to_string()), unless_empty(&batch.entity));
                row.definition = as_text(&batch.definition);
            }
        }
        let complete = |(memo, row): (Memo, Self)| {
            let (status, note) = lake.outcome_of(&memo)?.map(|outcome| (outcome.status, outcome.note)).unzip();
            Ok(Self { pipeline: memo.pipeline, step: memo.step, status, note: note.flatten(), ..row })
        };
        rows.into_values().map(complete).collect()
    }
}

fn as_text(written: &Value) -> Option<String> {
    (!written.is_null()).then(|| written.as_str().map_or_else(|| written.to_string(), String::from))
}
