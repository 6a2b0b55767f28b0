//! The open entries that wait for a referenced record.

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch, partition, sort_to_indices, take_record_batch};

use super::prepare;
use super::store::{HubStore, SOURCE_NOTE, integers};
use super::waiting::WAITING_CAUSES;
use crate::error::Result;
use crate::exec::sealed::SEALED;
use crate::exec::{Cause, Judged, Layout, Stage};
use crate::lake::{BATCH_ID, DELIVERY_ID, DataFile};
use crate::quarantine::{self, CAUSE, Overtaken, QUARANTINE_ID, SOURCE};

/// One source's waiting entries as entities, in the order in which they arrived.
#[derive(Default)]
pub(super) struct Dormant {
    pub runs: Vec<Judged>,
    pub entries: Vec<Entry>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub id: i64,
    pub cause: Cause,
    /// The batch that opened it.
    pub batch_id: u64,
    /// The fields that later entities have sent again.
    pub overtaken: Vec<usize>,
}

impl Dormant {
    /// Those that a sub-batch could bring a record for: a hub's references to itself are always to its own source's ids.
    /// What a steward decides about a batch is not meant for them, so they then wait until it is over.
    pub(super) fn of_sub_batch(store: &HubStore) -> Result<Self> {
        let plan = store.plan();
        let may_wake = plan.is_self_referring() && plan.ruling.is_none();
        if may_wake { Self::read(store, |_| true) } else { Ok(Self::default()) }
    }

    /// The entries of the store's source that were opened by a batch that `is_due`.
    fn read(store: &HubStore, is_due: impl Fn(u64) -> bool) -> Result<Self> {
        let (plan, table) = (store.plan(), &store.tables.quarantine);
        let cause_of = |entries: &RecordBatch, row: usize| {
            WAITING_CAUSES.into_iter().find(|cause| cause.name() == entries[CAUSE].as_string_view().value(row))
        };
        let is_own = |file: &&DataFile| file.notes.get(SOURCE_NOTE).is_none_or(|source| *source == store.source);
        let mut waiting = Vec::new();
        for file in store.snapshot.files(&table.id).iter().filter(is_own) {
            let entries = table.read(&store.staging, std::slice::from_ref(file))?;
            let waits = |row: usize| {
                cause_of(&entries, row).is_some()
                    && entries[SOURCE].as_string_view().value(row) == plan.source_name
                    && is_due(integers(&entries[BATCH_ID])[row] as u64)
                    && entries.column_by_name(SEALED).is_none_or(|sealed| sealed.is_valid(row))
            };
            waiting.push(filter_record_batch(
                &entries,
                &(0..entries.num_rows()).map(|row| Some(waits(row))).collect::<BooleanArray>(),
            )?);
        }
        let entries = concat_batches(&table.schema, &waiting)?;
        if entries.num_rows() == 0 {
            return Ok(Self::default());
        }
        let entries =
            quarantine::unseal(take_record_batch(&entries, &sort_to_indices(&entries[QUARANTINE_ID], None, None)?)?)?;
        let ids = quarantine::ids_of(&entries).iter().copied().collect();
        let overtaken = Overtaken::in_snapshot(store.staging.store(), &store.snapshot, &plan.model.entity, &ids)?;
        let compiled = plan.row_stages()?;
        let records = quarantine::record_schema(&compiled);
        let (schema, mut runs) = (compiled.judge.output_schema(&records), Vec::new());
        for rows in partition(std::slice::from_ref(&entries[DELIVERY_ID]))?.ranges() {
            for first in rows.clone().step_by(RUN_ROWS) {
                let run = quarantine::as_records(&entries.slice(first, RUN_ROWS.min(rows.end - first)), &records)?;
                runs.push(Judged::new(compiled.judge.judge(&run, &schema)?, Layout::of(&schema)?));
            }
        }
        let entry = |row: usize| {
            let (id, batch_id) = (quarantine::ids_of(&entries)[row], integers(&entries[BATCH_ID])[row] as u64);
            let overtaken = (0..plan.fields.len()).filter(|at| overtaken.has(id, plan.fields[*at].name())).collect();
            Some(Entry { id, cause: cause_of(&entries, row)?, batch_id, overtaken })
        };
        Ok(Self { runs, entries: (0..entries.num_rows()).filter_map(entry).collect() })
    }
}

const RUN_ROWS: usize = 4096;

impl HubStore<'_> {
    /// The ids of the source's entries whose references now resolve, among those opened by a batch that `is_due`.
    pub(crate) fn entries_done_waiting(&self, is_due: impl Fn(u64) -> bool) -> Result<Vec<i64>> {
        let (plan, Dormant { runs, entries }) = (self.plan(), Dormant::read(self, is_due)?);
        let mut is_done = vec![true; entries.len()];
        // Only the steps themselves can tell what a reference that they set would be.
        if !entries.is_empty() && !plan.model.steps_may_set_references() {
            for (entity, (field, item)) in prepare::unknown_references(self, &runs)? {
                let is_matched_on =
                    entries[entity].cause == Cause::MatchReferenceUnknown && plan.rules.reads(field, item);
                is_done[entity] &=
                    entries[entity].overtaken.contains(&field) || !is_matched_on && !plan.enforces(field, item);
            }
        }
        Ok(entries.iter().zip(is_done).filter(|(_, is_done)| *is_done).map(|(entry, _)| entry.id).collect())
    }
}
