//! Reading an entity's open entries.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlanBuilder, ident};

use super::{Ids, QUARANTINE_ID};
use crate::engine::{Engine, Produced, Runs, chained};
use crate::error::{Problem, Result};
use crate::input::MAX_RECORDS;
use crate::lake::{Area, DataFile, FileReader, Lake};
use crate::storage::Store;

/// An entity's quarantine, as of one snapshot.
#[derive(Clone)]
pub(crate) struct Open {
    store: Store,
    pub schema: SchemaRef,
    files: Vec<DataFile>,
}

impl Open {
    pub(crate) fn of(lake: &Lake, entity: &str) -> Result<Self> {
        let snapshot = lake.snapshot();
        let Some(table) = snapshot.table(&Area::Quarantine.table(entity)) else {
            let problem = Problem::new(format!("the lake has no quarantine of `{entity}`"));
            return Err(problem.suggest(entity, snapshot.entities()).invalid());
        };
        Ok(Self::in_files(lake.store(), &table.schema, table.files.to_vec()))
    }

    /// Rows that have the columns of entries, wherever they are kept.
    pub(crate) fn in_files(store: &Store, schema: &SchemaRef, files: Vec<DataFile>) -> Self {
        Self { store: store.clone(), schema: schema.clone(), files }
    }

    /// Every column of some entries as they are stored, in order of id.
    pub(crate) fn sorted<'a>(
        &self,
        engine: &'a Engine,
        ids: Ids,
        limit: Option<usize>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<'a>> {
        let (entries, ids) = (self.clone(), Arc::new(ids));
        let partition = Produced::partition(&self.schema, move || entries.chosen(&ids));
        let table = StreamingTable::try_new(self.schema.clone(), vec![partition])?;
        let plan = LogicalPlanBuilder::scan("entries", provider_as_source(Arc::new(table)), None)?;
        let plan = plan.sort([ident(QUARANTINE_ID).sort(true, true)])?.limit(0, limit)?.build()?;
        engine.query(&engine.session(&self.store, |config| config)?, plan)
    }

    /// Some columns of every entry, as they are stored.
    pub(crate) fn read(&self, columns: &SchemaRef) -> Runs {
        let (store, columns) = (self.store.clone(), columns.clone());
        chained(self.files.clone(), move |file| FileReader::open(&store, &file)?.read(&columns))
    }

    /// Every column of some entries, as they are stored.
    pub(crate) fn chosen(&self, ids: &Arc<Ids>) -> Runs {
        let ids = ids.clone();
        let choose = move |entries: RecordBatch| {
            let is_chosen = BooleanArray::from_iter(ids_of(&entries).iter().map(|id| Some(ids.contains(id))));
            Ok(filter_record_batch(&entries, &is_chosen)?)
        };
        let runs = self.read(&self.schema).map(move |entries| choose(entries?));
        Box::new(runs.filter(|entries: &Result<RecordBatch>| entries.as_ref().map_or(true, |run| run.num_rows() > 0)))
    }
}

pub(crate) fn ids_of(entries: &RecordBatch) -> &[i64] {
    entries[QUARANTINE_ID].as_primitive::<Int64Type>().values()
}

/// The delivery that an entry came in.
pub(crate) fn delivery_of(id: i64) -> u64 {
    (id / MAX_RECORDS) as u64
}

/// What one entry has in a source column, unless it omitted that.
pub(crate) fn text_at(column: &dyn Array, row: usize) -> Option<&str> {
    column.as_string_view_opt().filter(|texts| texts.is_valid(row)).map(|texts| texts.value(row))
}
