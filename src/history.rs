//! `history.<entity>`: every version of a keyed or golden row.
//!
//! Nothing is written for it. A version ends when a turn takes out the file that holds it and puts it in no other,
//! and those files stay until a vacuum.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, TimestampMicrosecondArray,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::Expr;

use crate::engine::{Produced, Runs, chained};
use crate::error::Result;
use crate::exec::keys::Slice;
use crate::fill::columns;
use crate::lake::{Area, BATCH_ID, BatchKind, DELIVERY_ID, DataFile, FileReader, Lake, ROW, TableId, Topic};
use crate::model::Type;
use crate::timeline::{Timeline, breaking_batches};

const FROM_BATCH: &str = "_valid_from_batch";
const TO_BATCH: &str = "_valid_to_batch";
const FROM_TIME: &str = "_valid_from";
const TO_TIME: &str = "_valid_to";
/// A version takes about this much to remember.
const VERSION_BYTES: u64 = 40;

/// The schema `history`. An entity's log entries are read only when a query names it.
#[derive(Debug)]
pub(crate) struct History {
    pub lake: Arc<Lake>,
    pub memory: usize,
}

impl History {
    /// The tables whose rows have versions.
    fn tables(&self) -> impl Iterator<Item = &TableId> {
        let snapshot = self.lake.snapshot();
        let is_keyed =
            |entity| snapshot.model(entity).is_ok_and(|model| model.is_some_and(|model| !model.key.is_empty()));
        let ids = snapshot.tables().map(|(id, _)| id);
        ids.filter(move |id| id.area == Area::Golden || id.area == Area::Data && is_keyed(&id.name))
    }

    fn versions(&self, id: &TableId) -> Result<Option<Versions>> {
        let (lake, snapshot) = (&self.lake, self.lake.snapshot());
        let Some(table) = snapshot.table(id) else { return Ok(None) };
        let mut batches = lake.ledger().newest_first(Topic::Entity(&id.name)).collect::<Result<Vec<_>>>()?;
        let times = batches.iter().filter_map(|batch| Some((batch.id as i64, batch.finished_at?.timestamp_micros())));
        let times = times.collect();
        batches
            .retain(|batch| batch.has_committed() && batch.rolled_back.is_none() && batch.kind != BatchKind::Rollback);
        batches.reverse();
        // Rows from before a breaking change do not fit the columns.
        let since = breaking_batches(lake, &id.name, &batches).last().map_or(0, |batch| batch.ended_at);
        let timeline = Timeline::read(lake, &id.name)?;
        let ended = timeline.exchanges(id, since.max(snapshot.horizon())).into_iter();
        let ended = ended.map(|exchange| Portion {
            files: exchange.removed,
            less: exchange.added,
            to: Some(exchange.batch as i64),
        });
        let current = table.files.iter().map(|file| Portion { files: vec![file.clone()], less: Vec::new(), to: None });

        let identity =
            if id.area == Area::Golden { &[BATCH_ID, "_golden_id"][..] } else { &[BATCH_ID, DELIVERY_ID, ROW] };
        let periods = [(FROM_BATCH, DataType::Int64), (TO_BATCH, DataType::Int64)].into_iter();
        let periods = periods.chain([FROM_TIME, TO_TIME].map(|name| (name, Type::Timestamp.data_type())));
        let fields = table
            .schema
            .fields()
            .iter()
            .cloned()
            .chain(periods.map(|(name, kind)| Arc::new(Field::new(name, kind, true))));
        Ok(Some(Versions(Arc::new(Past {
            lake: lake.clone(),
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            identity: columns(&table.schema, identity)?,
            portions: ended.chain(current).collect(),
            places: timeline
                .places()
                .map(|(batch, delivery, place)| ((batch as i64, delivery as i64), place as i64))
                .collect(),
            times,
            memory: self.memory,
        }))))
    }
}

#[async_trait]
impl SchemaProvider for History {
    fn table_names(&self) -> Vec<String> {
        self.tables().map(|id| id.name.to_lowercase()).collect()
    }

    async fn table(&self, name: &str) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        let Some(id) = self.tables().find(|id| id.name.to_lowercase() == name) else { return Ok(None) };
        Ok(self.versions(id)?.map(|versions| Arc::new(versions) as _))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.tables().any(|id| id.name.to_lowercase() == name)
    }
}

/// The versions in `files` that are not in `less`. They ended with batch `to`.
#[derive(Debug)]
struct Portion {
    files: Vec<DataFile>,
    less: Vec<DataFile>,
    to: Option<i64>,
}

#[derive(Debug)]
struct Past {
    lake: Arc<Lake>,
    schema: SchemaRef,
    /// The integer columns that tell versions apart, `_batch_id` first.
    identity: SchemaRef,
    portions: Vec<Portion>,
    /// The batch in whose place a reloaded delivery stands, by its own batch and id.
    places: HashMap<(i64, i64), i64>,
    /// When each batch committed.
    times: HashMap<i64, i64>,
    memory: usize,
}

impl Past {
    /// One pass over a portion, for the versions in a slice.
    fn read(self: &Arc<Self>, portion: usize, slice: Slice, wanted: &SchemaRef) -> Result<Runs> {
        let Portion { files, less, to } = &self.portions[portion];
        let is_in_slice = move |version: u128| {
            slice.count == 1 || slice.holds(twox_hash::XxHash3_64::oneshot(&version.to_le_bytes()))
        };
        let mut survivors = foldhash::HashSet::default();
        for file in less {
            for batch in FileReader::open(self.lake.store(), file)?.read(&self.identity)? {
                survivors.extend(self.identities(&batch?).into_iter().filter(|version| is_in_slice(*version)));
            }
        }
        let is_stored = |name: &str| ![FROM_BATCH, TO_BATCH, FROM_TIME, TO_TIME].contains(&name);
        let values = wanted
            .fields()
            .iter()
            .filter(|field| is_stored(field.name()) && self.identity.fields().find(field.name()).is_none());
        let stored = Arc::new(Schema::new(self.identity.fields().iter().chain(values).cloned().collect::<Vec<_>>()));
        let (past, store, wanted, to) = (self.clone(), self.lake.store().clone(), wanted.clone(), *to);
        let runs = chained(files.clone(), move |file| FileReader::open(&store, &file)?.read(&stored));
        Ok(Box::new(runs.map(move |batch| {
            let batch = batch?;
            let has_ended = |version| Some(is_in_slice(version) && !survivors.contains(&version));
            let ended = BooleanArray::from_iter(past.identities(&batch).into_iter().map(has_ended));
            past.with_periods(&filter_record_batch(&batch, &ended)?, to, &wanted)
        })))
    }

    /// Ids and record numbers each fit in 42 bits.
    fn identities(&self, batch: &RecordBatch) -> Vec<u128> {
        let mut identities = vec![0; batch.num_rows()];
        for column in &batch.columns()[..self.identity.fields().len()] {
            let values = column.as_primitive::<Int64Type>().values();
            identities
                .iter_mut()
                .zip(values)
                .for_each(|(identity, value)| *identity = *identity << 42 | *value as u128);
        }
        identities
    }

    fn with_periods(&self, batch: &RecordBatch, to: Option<i64>, wanted: &SchemaRef) -> Result<RecordBatch> {
        let [batches, deliveries] = [0, 1].map(|at| batch.column(at).as_primitive::<Int64Type>().values());
        let from =
            || batches.iter().zip(deliveries).map(|(own, id)| Some(*self.places.get(&(*own, *id)).unwrap_or(own)));
        let until = || std::iter::repeat_n(to, batch.num_rows());
        let times = |batches: &mut dyn Iterator<Item = Option<i64>>, field: &Field| -> ArrayRef {
            let times = TimestampMicrosecondArray::from_iter(batches.map(|batch| self.times.get(&batch?).copied()));
            Arc::new(times.with_data_type(field.data_type().clone()))
        };
        let column = |field: &Arc<Field>| match field.name().as_str() {
            FROM_BATCH => Arc::new(Int64Array::from_iter(from())),
            TO_BATCH => Arc::new(Int64Array::from_iter(until())),
            FROM_TIME => times(&mut from(), field),
            TO_TIME => times(&mut until(), field),
            name => batch[name].clone(),
        };
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(wanted.clone(), wanted.fields().iter().map(column).collect(), &options)?)
    }
}

#[derive(Debug)]
struct Versions(Arc<Past>);

#[async_trait]
impl TableProvider for Versions {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let wanted = datafusion::common::project_schema(&self.0.schema, projection)?;
        let count = session.config().target_partitions();
        let passes_of = |(number, portion): (usize, &Portion)| {
            let bytes = portion.less.iter().map(|file| file.rows * VERSION_BYTES).sum();
            Slice::enough_for(bytes, self.0.memory / count).map(move |slice| (number, slice))
        };
        let passes: Vec<_> = self.0.portions.iter().enumerate().flat_map(passes_of).collect();
        let partition = |first: usize| {
            let own: Vec<_> = passes.iter().copied().skip(first).step_by(count).collect();
            let (past, columns) = (self.0.clone(), wanted.clone());
            Produced::partition(&wanted, move || {
                let (past, columns) = (past.clone(), columns.clone());
                chained(own.clone(), move |(portion, slice)| past.read(portion, slice, &columns))
            })
        };
        Ok(Produced::plan(&wanted, (0..count).map(partition).collect())?)
    }
}
