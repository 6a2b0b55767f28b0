//! Nesting a parent's columns into each row.
//!
//! The parent is collected once and shared by every partition. Unlike a join, this leaves the child's columns where
//! they are, and adds text as keys into the parent's own values. A parent too large for memory is nested one
//! [`Slice`] of keys at a time, each in its own pass over the child.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_empty_array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{concat, take, take_record_batch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use futures::StreamExt;
use rayon::prelude::*;

use super::keys::{ABSENT, KeyIndex, Keys, Slice, describe};
use super::stage::{Batches, Stage};
use super::{Judged, Layout, Verdict};
use crate::error::{Problem, Result};
use crate::lake::{DataFile, FileReader, RowGroup, row_groups};
use crate::model::Orphans;
use crate::storage::Store;
use crate::text;

/// How one parent is nested.
#[derive(Clone, Debug)]
pub(crate) struct Nesting {
    pub entity: String,
    /// The child's attributes.
    pub child_keys: Vec<String>,
    /// The parent's key columns, and then the columns to nest.
    pub parent_columns: SchemaRef,
    /// What the nested columns are called in the child.
    pub nested: Vec<Field>,
    pub orphans: Orphans,
    /// For a calendar, whose key is a date: the zone in which the child's timestamp has its day.
    pub day_zone: Option<chrono_tz::Tz>,
    /// Whether messages leave out the key.
    pub hides_values: bool,
}

impl Nesting {
    /// One of the child's key columns, as the parent has it.
    pub(crate) fn key(&self, column: &ArrayRef) -> ArrayRef {
        self.day_zone.map_or_else(|| column.clone(), |zone| Arc::new(super::judge::local_dates(column, zone)))
    }
}

/// The operator for one parent and one slice of its keys.
#[derive(Debug)]
pub(crate) struct Nest {
    pub(super) nesting: Nesting,
    slice: Slice,
    index: KeyIndex,
    /// The parents' values, and last of all those for orphans.
    columns: Vec<ArrayRef>,
    count: u32,
    has_stand_in: bool,
}

/// The parents of a run of rows.
pub(super) struct Parentage {
    keys: Keys,
    /// The rows that have none.
    pub absent: BooleanBuffer,
    /// The nested columns.
    pub values: Vec<ArrayRef>,
}

impl Nest {
    /// Collects the parent from its `files`. Under `orphans: impute`, `stand_in` has one value for each nested column.
    pub(crate) fn collect(
        nesting: Nesting,
        store: &Store,
        files: &[DataFile],
        stand_in: Option<Vec<ArrayRef>>,
        slice: Slice,
    ) -> Result<Self> {
        let Nesting { entity, child_keys, parent_columns, nested, .. } = &nesting;
        let runs = nesting.read_slice(store, files, slice)?;
        let join = |at: usize| {
            let stand_in = at.checked_sub(child_keys.len()).map(|at| match &stand_in {
                Some(values) => values[at].clone(),
                None => new_null_array(nested[at].data_type(), 1),
            });
            let last = stand_in.unwrap_or_else(|| new_empty_array(parent_columns.field(at).data_type()));
            concat(&runs.iter().map(|run| run[at].as_ref()).chain([last.as_ref()]).collect::<Vec<_>>())
        };
        let mut key_columns =
            (0..parent_columns.fields().len()).into_par_iter().map(join).collect::<Result<Vec<_>, _>>()?;
        drop(runs);
        let columns = key_columns.split_off(child_keys.len()).into_par_iter().map(as_nested).collect();

        let keys = Keys::of(&key_columns)?;
        let count = keys.len() as u32;
        let (index, repeated) = KeyIndex::of(keys);
        if let Some(row) = repeated {
            let names: Vec<_> =
                parent_columns.fields()[..child_keys.len()].iter().map(|field| field.name().clone()).collect();
            let key = describe(&names, &key_columns, row, nesting.hides_values);
            let problem = Problem::new(format!("the parent `{entity}` has more than one row with {key}"));
            return Err(problem
                .hint(format!("give `{entity}` a `key`, and load it again with `fill: replace`"))
                .refused());
        }
        Ok(Self { nesting, slice, index, columns, count, has_stand_in: stand_in.is_some() })
    }

    fn key_columns(&self, judged: &RecordBatch) -> Vec<ArrayRef> {
        self.nesting.child_keys.iter().map(|name| self.nesting.key(&judged[name])).collect()
    }

    /// The rows that this pass is for, unless it is for all.
    pub(crate) fn rows_in_slice(&self, judged: &RecordBatch) -> Result<Option<UInt32Array>> {
        let rows = || Ok(self.slice.rows(&Keys::of(&self.key_columns(judged))?).into());
        (self.slice != Slice::WHOLE).then(rows).transpose()
    }

    pub(super) fn find(&self, judged: &RecordBatch) -> Result<Parentage> {
        let keys = Keys::of(&self.key_columns(judged))?;
        let mut rows = self.index.find(&keys);
        let absent = BooleanBuffer::collect_bool(rows.len(), |row| rows[row] == ABSENT);
        absent.set_indices().for_each(|row| rows[row] = self.count);
        let has_key = self.has_stand_in.then(|| BooleanBuffer::collect_bool(rows.len(), |row| !keys.is_null(row)));
        let rows = UInt32Array::new(rows.into(), has_key.map(NullBuffer::new));
        let pick = |column: &ArrayRef| -> Result<ArrayRef> {
            let Some(texts) = column.as_dictionary_opt::<UInt32Type>() else { return Ok(take(column, &rows, None)?) };
            let keys = take(texts.keys(), &rows, None)?;
            Ok(Arc::new(text::from_parts(keys.as_primitive().clone(), texts.values().clone())))
        };
        Ok(Parentage { keys, absent, values: self.columns.iter().map(pick).collect::<Result<_>>()? })
    }

    fn nest(&self, mut batch: RecordBatch, layout: &Arc<Layout>, output: &SchemaRef) -> Result<RecordBatch> {
        let Nesting { entity, child_keys, orphans, hides_values, .. } = &self.nesting;
        if let Some(rows) = self.rows_in_slice(&batch)? {
            batch = take_record_batch(&batch, &rows)?;
        }
        let (Parentage { keys, absent, values }, key_columns) = (self.find(&batch)?, self.key_columns(&batch));
        let lost = absent.set_indices().filter(|row| *orphans == Orphans::Quarantine && !keys.is_null(*row));
        let reason =
            |row| (row, format!("{} is not in {entity}", describe(child_keys, &key_columns, row, *hides_values)));
        let mut columns = Judged::new(batch, layout.clone()).rejecting(Verdict::Orphan, lost.map(reason));
        columns.extend(values);
        Ok(RecordBatch::try_new(output.clone(), columns)?)
    }
}

impl Nesting {
    /// The parent's rows whose key is in the slice, as runs of columns in a fixed order.
    fn read_slice(&self, store: &Store, files: &[DataFile], slice: Slice) -> Result<Vec<Vec<ArrayRef>>> {
        let in_slice = |batch: Result<RecordBatch>| {
            let batch = batch?;
            if slice == Slice::WHOLE {
                return Ok(batch.columns().to_vec());
            }
            let rows = UInt32Array::from(slice.rows(&Keys::of(&batch.columns()[..self.child_keys.len()])?));
            batch.columns().iter().map(|column| Ok(text::compact(take(column, &rows, None)?))).collect()
        };
        let read = |group: RowGroup<'_>| group.reader.read(&self.parent_columns)?.map(in_slice).collect();
        Ok(row_groups::<Vec<_>>(store, files, read)?.into_iter().flatten().collect())
    }

    /// Roughly what it takes to hold the parent, at the peak of collecting it.
    pub(crate) fn memory(&self, store: &Store, files: &[DataFile]) -> Result<u64> {
        let fields = self.parent_columns.fields();
        let row_bytes: usize = fields.iter().map(|field| 2 * field.data_type().primitive_width().unwrap_or(20)).sum();
        let is_text = |name: &str| fields.find(name).is_some_and(|(_, field)| *field.data_type() == DataType::Utf8View);
        let file_bytes = |file: &DataFile| {
            let reader = FileReader::open(store, file)?;
            let chunks = reader.metadata().row_groups().iter().flat_map(|group| group.columns());
            let text: i64 = chunks
                .filter(|chunk| is_text(chunk.column_descr().name()))
                .map(|chunk| chunk.uncompressed_size())
                .sum();
            Ok(file.rows * (row_bytes as u64 + 40) + text as u64)
        };
        files.iter().map(file_bytes).sum()
    }
}

/// Text as a dictionary, which is small if its values repeat.
fn as_nested(column: ArrayRef) -> ArrayRef {
    let Some(views) = column.as_string_view_opt() else { return column };
    Arc::new(match text::intern(views, (views.len() / 4).min(1 << 16)) {
        Some((keys, values)) => text::with_values(&keys, values),
        None => text::identity(views.clone()),
    })
}

impl Stage for Nest {
    fn name(&self) -> &'static str {
        "NestExec"
    }

    fn output_schema(&self, input: &Schema) -> SchemaRef {
        let nested = self
            .nesting
            .nested
            .iter()
            .map(|field| Arc::new(field.clone().with_data_type(text::in_flight(field.data_type()))));
        Arc::new(Schema::new(input.fields().iter().cloned().chain(nested).collect::<Vec<_>>()))
    }

    fn run(self: Arc<Self>, batches: Batches, input: SchemaRef, output: SchemaRef) -> Result<Batches> {
        let layout = Layout::of(&input)?;
        Ok(batches.map(move |batch| self.nest(batch?, &layout, &output)).boxed())
    }
}

impl fmt::Display for Nest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Nesting { entity, child_keys, nested, orphans, .. } = &self.nesting;
        write!(f, "parent={entity}, on=[{}], columns={}, orphans={orphans:?}", child_keys.join(", "), nested.len())?;
        if self.slice == Slice::WHOLE {
            Ok(())
        } else {
            write!(f, ", pass={}/{}", self.slice.index + 1, self.slice.count)
        }
    }
}
