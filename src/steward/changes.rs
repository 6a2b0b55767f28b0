//! Telling a source what it has not seen of the golden records.

use std::cell::Cell;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use serde::Serialize;
use serde_json::json;

use super::{Action, Reader};
use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::hub::{Desk, Sent};
use crate::lake::{BatchKind, BatchRecord, BatchStatus, Lake, Topic};
use crate::quarantine::Open;

const STEP: &str = "golden changes";

/// What a source was sent.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ChangesReport {
    /// Its batch, unless it was a dry run.
    pub batch_id: Option<u64>,
    /// The entity.
    pub entity: String,
    /// The source.
    pub source: String,
    /// The batch that last told the source its changes.
    pub since_batch_id: Option<u64>,
    /// The rows, by their `_op`.
    #[serde(flatten)]
    pub sent: Sent,
}

/// Rows, as they are asked for.
pub(crate) type Stream<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>;

impl Action {
    /// The rows count as seen only once `deliver` has read them all and succeeded.
    pub(crate) fn send_changes(
        &self,
        lake: &mut Lake,
        engine: &Engine,
        source: &str,
        mut deliver: impl FnMut(SchemaRef, Stream<'_>) -> Result<()>,
    ) -> Result<ChangesReport> {
        lake.retrying(|lake| {
            let hub = Reader::new(lake, engine, &self.entity)?;
            Desk { source: Some(source), ..hub.desk() }.read(|_| Ok(()))?;
            let is_last = |batch: &BatchRecord| {
                (batch.kind, batch.status, &batch.entity) == (BatchKind::Steward, BatchStatus::Succeeded, &self.entity)
                    && batch.source.as_deref() == Some(source)
            };
            let since_batch_id = lake.ledger().last(Topic::Step(STEP), is_last)?.map(|batch| batch.id);
            let (record, mut sent) =
                (BatchRecord { source: Some(source.into()), ..self.signed(STEP) }, Sent::default());
            let ended = lake.transact(record, |lake, record, staging| {
                let hub = Reader::new(lake, engine, &self.entity)?;
                let desk = Desk { source: Some(source), staging, ..hub.desk() };
                let (mut changes, outbox) =
                    desk.change(|store| store.send_changes(since_batch_id.unwrap_or(0) as i64))?;
                let (rows, is_read) = (Open::in_files(lake.store(), &outbox.schema, outbox.files), Cell::new(false));
                let end = std::iter::from_fn(|| {
                    is_read.set(true);
                    None
                });
                deliver(outbox.schema.clone(), Box::new(rows.read(&outbox.schema).chain(end)))?;
                if !is_read.get() {
                    return Err(
                        Problem::new("the changes were not read to their end, so none counts as seen").refused()
                    );
                }
                (sent, record.details) = (outbox.sent, [("sent".into(), json!(outbox.sent))].into());
                changes.push_model(&hub.model)?;
                Ok(changes)
            })?;
            let (entity, source) = (self.entity.clone(), source.to_owned());
            let report =
                |id| ChangesReport { batch_id: (!self.dry_run).then_some(id), entity, source, since_batch_id, sent };
            Ok(ended.committed()?.map(|batch| report(batch.id)))
        })
    }
}
