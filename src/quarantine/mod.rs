//! Quarantine entries: opening them, and closing them.

mod closed;
mod open;
mod overtaken;
mod records;
pub(crate) mod staged;
mod supersede;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

pub(crate) use closed::{ClosingEntries, write_closed};
pub(crate) use open::{Open, delivery_of, ids_of, text_at};
pub(crate) use overtaken::Overtaken;
pub(crate) use records::{as_records, record_schema};
pub(crate) use supersede::{Contest, Superseding};

use crate::error::Result;
pub(crate) use crate::exec::entries::{
    CANDIDATES, CATEGORY, CAUSE, QUARANTINE_ID, REASON, Rejection, SOURCE, entries, schema,
};
pub(crate) use crate::exec::sealed::unseal;
pub(crate) use crate::lake::Resolution;
use crate::lake::{Closing, DataFile, FileReader, Staging};
use crate::storage::Store;

/// Some entries, by their ids.
pub(crate) type Ids = foldhash::HashSet<i64>;

/// The columns that a closed entry gains.
pub(crate) const RESOLUTION: &str = "_resolution";
pub(crate) const RESOLVED_BATCH_ID: &str = "_resolved_batch_id";

/// The columns of `resolved.<entity>`, given those of its quarantine.
pub(crate) fn resolved_schema(open: &Schema) -> SchemaRef {
    let closing =
        [Field::new(RESOLUTION, DataType::Utf8View, true), Field::new(RESOLVED_BATCH_ID, DataType::Int64, true)];
    Arc::new(Schema::new(open.fields().iter().cloned().chain(closing.map(Arc::new)).collect::<Vec<_>>()))
}

/// The columns of open entries, as rows of `resolved.<entity>`.
pub(crate) fn resolve(open: &[ArrayRef], resolution: Resolution, batch_id: u64) -> Vec<ArrayRef> {
    let rows = open.first().map_or(0, |column| column.len());
    let mut columns = open.to_vec();
    columns.push(Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(resolution.name(), rows))));
    columns.push(Arc::new(Int64Array::from_value(batch_id as i64, rows)));
    columns
}

/// The ids in some files that have `_quarantine_id`.
pub(crate) fn read_ids(store: &Store, files: &[DataFile]) -> Result<Ids> {
    let mut ids = Ids::default();
    for file in files {
        for batch in FileReader::open(store, file)?.read(&id_column())? {
            ids.extend(ids_of(&batch?));
        }
    }
    Ok(ids)
}

/// What a journal keeps of the entries that it closes.
pub(crate) fn closing(staging: &Staging, ids: &Ids, resolution: Resolution) -> Result<Closing> {
    let (mut writer, mut ids) = (staging.writer(id_column()), Vec::from_iter(ids.iter().copied()));
    ids.sort_unstable();
    writer.write(&[Arc::new(Int64Array::from(ids))], None)?;
    Ok(Closing { resolution, ids: writer.finish()?, corrected: Vec::new() })
}

fn id_column() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new(QUARANTINE_ID, DataType::Int64, true)]))
}

/// The deliveries that some entries came in, in order.
pub(crate) fn deliveries_of(ids: &Ids) -> Vec<u64> {
    ids.iter().map(|id| delivery_of(*id)).collect::<BTreeSet<_>>().into_iter().collect()
}
