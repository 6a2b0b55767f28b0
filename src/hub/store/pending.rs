//! Pending links: golden records that a source has been sent, and has not yet linked an entity to.
//!
//! The private table `pending` has a file for each segment and source, with each record's *base version*: its values
//! when it was first sent.

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field};
use hashbrown::HashMap;
use rayon::prelude::*;

use super::files::{GOLDEN_ID, SEGMENT_NOTE, SOURCE_NOTE, note};
use super::segment::integers;
use super::{HubStore, Table};
use crate::error::Result;
use crate::hub::column::Column;
use crate::hub::records::Record;
use crate::lake::{BATCH_ID, DataFile};

/// The fields follow the golden id and the batch that sent the record.
pub(super) const FIRST_FIELD: usize = 2;

/// The base versions of some records, for one source.
pub(crate) struct BaseVersions {
    /// By golden id: its row, and the batch that sent it.
    rows: HashMap<i64, (usize, i64)>,
    /// For each field.
    pub(in crate::hub) values: Vec<Column>,
}

impl BaseVersions {
    pub(in crate::hub) fn find(&self, golden_id: i64) -> Option<(usize, i64)> {
        self.rows.get(&golden_id).copied()
    }
}

impl HubStore<'_> {
    pub(super) fn pending_table(&self) -> Table {
        let own = [GOLDEN_ID, BATCH_ID].map(|name| Field::new(name, DataType::Int64, true));
        let fields = self.plan.fields.iter().map(|field| Field::new(field.name(), field.data_type(), true));
        self.private_table("pending", own.into_iter().chain(fields))
    }

    /// The files of a source's pending links in the segment that starts with `first_id`.
    pub(super) fn pending_files(&self, table: &Table, first_id: u64, source: u64) -> Vec<DataFile> {
        let is_wanted = |file: &&DataFile| (note(file, SEGMENT_NOTE), note(file, SOURCE_NOTE)) == (first_id, source);
        self.snapshot.files(&table.id).iter().filter(is_wanted).cloned().collect()
    }

    /// The base versions of some records, which are in order of id. `None` if no approval depends on any.
    pub(in crate::hub) fn base_versions(&self, records: &[Record]) -> Result<Option<BaseVersions>> {
        if !self.plan.source.approval.base_values {
            return Ok(None);
        }
        let table = self.pending_table();
        let position = |id: i64| records.binary_search_by_key(&id, |record| record.id);
        let (first_from, is_wanted) = (|id| position(id).unwrap_or_else(|next| next), |id: &i64| position(*id).is_ok());
        let needed = self
            .segments
            .par_iter()
            .filter(|files| first_from(files.first_id as i64) < first_from(files.first_id as i64 + files.len() as i64));
        let read = |first_id| {
            let all = table.read(&self.staging, &self.pending_files(&table, first_id, self.source))?;
            let wanted = BooleanArray::from_iter(integers(all.column(0)).iter().map(|id| Some(is_wanted(id))));
            Ok(filter_record_batch(&all, &wanted)?)
        };
        let parts: Vec<RecordBatch> = needed.map(|files| read(files.first_id)).collect::<Result<_>>()?;
        let sent = parts.iter().flat_map(|part| integers(part.column(0)).iter().zip(integers(part.column(1))));
        let rows: HashMap<_, _> = sent.enumerate().map(|(row, (id, batch))| (*id, (row, *batch))).collect();
        let pieces = |column: usize| parts.iter().map(move |part| -> ArrayRef { part.column(column).clone() });
        let values = (0..self.plan.fields.len()).map(|field| Column::new(pieces(FIRST_FIELD + field))).collect();
        Ok((!rows.is_empty()).then_some(BaseVersions { rows, values }))
    }
}
