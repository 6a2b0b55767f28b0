//! What `sql` serves of a hub beside its published tables: `agreement`, `merged`, `review` and `staged`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{CatalogProvider, MemorySchemaProvider, SchemaProvider};

use crate::engine::{LakeTable, Produced, Runs, chained};
use crate::error::Result;
use crate::hub::{Desk, HubStore, MERGED, agreement_schema};
use crate::lake::{Area, Lake, Staging};
use crate::quarantine::staged;
use crate::resolve::Queue;

pub(super) fn register(catalog: &dyn CatalogProvider, lake: &Arc<Lake>, memory: usize) -> Result<()> {
    let [agreement, merged, review, areas] = [(); 4].map(|()| Arc::new(MemorySchemaProvider::new()));
    let snapshot = lake.snapshot();
    for (id, _) in snapshot.tables().filter(|(id, _)| id.area == Area::Golden) {
        let hub = Hub { lake: lake.clone(), entity: id.name.clone(), memory };
        agreement.register_table(id.name.to_lowercase(), Arc::new(hub.agreement()?))?;
        let columns = ["_golden_id", "_survivor_id", "_batch_id"].map(|name| Field::new(name, DataType::Int64, true));
        let files = snapshot.files(&Area::Private.table(format!("{}/{MERGED}", id.name)));
        merged.register_table(
            id.name.to_lowercase(),
            LakeTable::of(lake.store(), &Schema::new(columns.to_vec()).into(), files),
        )?;
        if let Some(stored) = snapshot.table(&Area::Review.table(&id.name)) {
            review.register_table(id.name.to_lowercase(), Arc::new(hub.review(&stored.schema)?))?;
        }
        if let Some(entries) = snapshot.table(&Area::Quarantine.table(&id.name)) {
            let (schema, files) = (staged::schema(&entries.schema), snapshot.files(&staged::table(&id.name)));
            areas.register_table(id.name.to_lowercase(), LakeTable::of(lake.store(), &schema, files))?;
        }
    }
    catalog.register_schema(staged::STAGED, areas)?;
    catalog.register_schema("agreement", agreement)?;
    catalog.register_schema(Area::Review.name(), review)?;
    catalog.register_schema(MERGED, merged)?;
    Ok(())
}

#[derive(Clone)]
struct Hub {
    lake: Arc<Lake>,
    entity: String,
    memory: usize,
}

impl Hub {
    /// Nothing is stored for it: each segment's rows are worked out from its links when a query gets to them.
    fn agreement(&self) -> Result<StreamingTable> {
        const PARTITIONS: usize = 4;
        let partition = |first: usize| {
            let hub = self.clone();
            Produced::partition(&agreement_schema(), move || {
                chained([hub.clone()], move |hub| {
                    let numbers = (first..hub.read(|store| Ok(store.segment_count()))?).step_by(PARTITIONS);
                    Ok(chained(numbers, move |number| {
                        Ok(hub.read(|store| store.agreement(number))?.into_iter().map(Ok::<RecordBatch, _>))
                    }))
                })
            })
        };
        Ok(StreamingTable::try_new(agreement_schema(), (0..PARTITIONS).map(partition).collect())?)
    }

    /// The stored queue is as the last resolve left it, and merges and deletes may have settled some of it since.
    fn review(&self, schema: &SchemaRef) -> Result<StreamingTable> {
        let hub = self.clone();
        let rows = move || -> Runs { Box::new(std::iter::once(hub.at_desk(|desk| Queue::current(desk)?.rows()))) };
        Ok(StreamingTable::try_new(schema.clone(), vec![Produced::partition(schema, rows)])?)
    }

    fn read<T>(&self, work: impl FnOnce(&HubStore) -> Result<T>) -> Result<T> {
        self.at_desk(|desk| desk.read(work))
    }

    fn at_desk<T>(&self, work: impl FnOnce(Desk<'_>) -> Result<T>) -> Result<T> {
        let (snapshot, staging) = (self.lake.snapshot(), &Staging::new(self.lake.store().clone(), 0));
        let model = &snapshot.model(&self.entity)?.unwrap_or_default();
        work(Desk { model, source: None, snapshot, staging, memory: self.memory })
    }
}
