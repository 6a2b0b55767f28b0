//! Finding the stored values of the columns that a delivery lacks.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch, StructArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type, Schema, SchemaRef};
use futures::StreamExt;

use super::judge::Judge;
use super::{Batches, Nest, Nesting, Stage};
use crate::error::Result;
use crate::lake::DELIVERY_ID;
use crate::model::Orphans;
use crate::text;

/// The prefix of an attribute's stored value. It is inside a struct, which is null where it does not stand in.
pub(super) const STORED: &str = "_stored.";

impl Nesting {
    /// A table as a parent of its own rows, by their key. It gives the columns that some deliveries are `lacking`.
    pub(crate) fn of_own_table(table: &Schema, key: &[String], lacking: &BTreeMap<u64, Vec<String>>) -> Result<Self> {
        let is_lacking = |field: &&FieldRef| lacking.values().flatten().any(|name| name == field.name());
        let nested: Vec<_> = table.fields().iter().filter(is_lacking).map(|field| Field::clone(field)).collect();
        let keys = key.iter().map(|name| table.field_with_name(name).cloned()).collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            entity: String::new(),
            child_keys: key.to_vec(),
            parent_columns: Arc::new(Schema::new([keys, nested.clone()].concat())),
            nested,
            orphans: Orphans::Keep,
            day_zone: None,
            hides_values: true,
        })
    }
}

impl Nest {
    /// For each column of [`Nesting::of_own_table`]: the stored values of some rows, and the rows that are to take them.
    pub(crate) fn stored_values(
        &self,
        rows: &RecordBatch,
        lacking: &BTreeMap<u64, Vec<String>>,
    ) -> Result<Vec<(&Field, ArrayRef, BooleanBuffer)>> {
        let (found, deliveries) = (self.find(rows)?, rows[DELIVERY_ID].as_primitive::<Int64Type>().values());
        let taking = |field: &Field| {
            let mut lacks = BooleanBufferBuilder::new(deliveries.len());
            for run in deliveries.chunk_by(|a, b| a == b) {
                lacks.append_n(run.len(), lacking.get(&(run[0] as u64)).is_some_and(|own| own.contains(field.name())));
            }
            &lacks.finish() & &!&found.absent
        };
        Ok(self
            .nesting
            .nested
            .iter()
            .zip(&found.values)
            .map(|(field, values)| (field, values.clone(), taking(field)))
            .collect())
    }
}

/// The operator that comes before the judge, and adds those values to each record.
#[derive(Debug)]
pub(crate) struct Recall {
    /// A key may be transformed, derived or masked, so only the judge can tell it.
    pub judge: Arc<Judge>,
    /// The entity's own table, as a parent by its key.
    pub table: Nest,
    /// For each delivery, the attributes to recall.
    pub lacking: BTreeMap<u64, Vec<String>>,
}

impl Recall {
    fn add_stored(&self, mut records: RecordBatch, judged: &SchemaRef, output: &SchemaRef) -> Result<RecordBatch> {
        let mut judged = self.judge.judge(&records, judged)?;
        if let Some(rows) = self.table.rows_in_slice(&judged)? {
            (records, judged) = (take_record_batch(&records, &rows)?, take_record_batch(&judged, &rows)?);
        }
        let mut columns = records.columns().to_vec();
        for (field, values, rows) in self.table.stored_values(&judged, &self.lacking)? {
            columns.push(Arc::new(StructArray::try_new(wrapping(field), vec![values], Some(NullBuffer::new(rows)))?));
        }
        Ok(RecordBatch::try_new(output.clone(), columns)?)
    }
}

fn wrapping(attribute: &Field) -> Fields {
    vec![Field::new("value", text::in_flight(attribute.data_type()), true)].into()
}

impl Stage for Recall {
    fn name(&self) -> &'static str {
        "RecallExec"
    }

    fn output_schema(&self, input: &Schema) -> SchemaRef {
        let stored =
            |field: &Field| Field::new(format!("{STORED}{}", field.name()), DataType::Struct(wrapping(field)), true);
        let added = self.table.nesting.nested.iter().map(stored).map(Arc::new);
        Arc::new(Schema::new(input.fields().iter().cloned().chain(added).collect::<Vec<_>>()))
    }

    fn run(self: Arc<Self>, batches: Batches, input: SchemaRef, output: SchemaRef) -> Result<Batches> {
        let judged = self.judge.output_schema(&input);
        Ok(batches.map(move |records| self.add_stored(records?, &judged, &output)).boxed())
    }
}

impl fmt::Display for Recall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "columns={}", self.table.nesting.nested.len())
    }
}
