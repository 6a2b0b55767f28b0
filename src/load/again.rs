//! Quarantine entries going through the row stages again. Their rows keep the lineage of their deliveries.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use futures::StreamExt;

use super::Request;
use crate::engine::{Produced, Runs};
use crate::error::Result;
use crate::exec::{Batches, Judged, Layout, Stage, Tally, Verdict, Written, then};
use crate::fill::{Filled, as_deletes};
use crate::input::MAX_RECORDS;
use crate::lake::{Area, Journal, Resolution, Turn};
use crate::profile::Audit;
use crate::quarantine::{self, Ids, QUARANTINE_ID, as_records, record_schema};
use crate::timeline::{Tables, Taking};

/// Reads some entries, with their source columns as they are to be judged.
pub(crate) type Entries = Arc<dyn Fn() -> Runs + Send + Sync>;

/// Entries whose deliveries were loaded in one way.
pub(crate) struct Again {
    pub entries: Entries,
    pub ids: Arc<Ids>,
    pub resolution: Resolution,
    /// The table's columns that each of their deliveries lacked.
    pub absent: BTreeMap<u64, Vec<String>>,
}

impl Request<'_> {
    /// Closes the entries and stages what comes of their rows. One that fails again is opened again, under its id.
    pub(crate) fn load_again(&self, again: Again, tables: &mut Tables) -> Result<(Journal, Tally)> {
        let (engine, staging, mut written) = (self.engine, self.staging, Written::default());
        for plan in self.plans_of_entries(&again.entries)? {
            written.add(&engine.run(plan?)?)?;
        }
        let audit = Audit::of(self.model, &self.compiled.table, staging, &written)?.of_retry();
        let Written { accepted, pending, deletes, quarantined, entry_keys, mut tally } = written;
        // A few late rows are no sample, so the table's rows count towards a statistic too.
        let sample = [tables.files(&tables.id(Area::Data)), &accepted].concat();
        let mut rows = [self.impute(&sample, &pending)?, accepted].concat();
        for change in audit.record(&rows)?.tables {
            tables.change(change.table, &change.schema, Filled { added: change.added, removed: Vec::new() });
        }
        rows.extend(deletes.into_iter().map(as_deletes));
        let journal = Journal {
            deliveries: quarantine::deliveries_of(&again.ids),
            rows,
            absent: again.absent,
            entries: quarantined,
            entry_keys,
            closing: Some(quarantine::closing(staging, &again.ids, again.resolution)?),
            ..self.journal()
        };
        let turn = Turn::of(staging.batch_id());
        Taking { engine, staging, journal: &journal, turn: &turn, shape: &journal }
            .take(tables, &mut tally.counts.rows)?;
        Ok((journal, tally))
    }

    /// The entries that would now leave quarantine. Nothing is written.
    pub(crate) fn passing(&self, entries: &Entries) -> Result<Ids> {
        let mut ids = Ids::default();
        for plan in self.plans_of_entries(entries)? {
            let before_writing =
                plan?.children().into_iter().cloned().map(|judged| then(judged, Arc::new(Passing))).next();
            for batch in before_writing.map_or(Ok(Vec::new()), |plan| self.engine.run(plan))? {
                ids.extend(quarantine::ids_of(&batch));
            }
        }
        Ok(ids)
    }

    /// A load's own plans, with the entries in place of the scan.
    fn plans_of_entries(&self, entries: &Entries) -> Result<impl Iterator<Item = Result<Arc<dyn ExecutionPlan>>>> {
        let schema = record_schema(self.compiled);
        let (entries, columns) = (entries.clone(), schema.clone());
        let records = Produced::partition(&schema, move || {
            let columns = columns.clone();
            Box::new(entries().map(move |entries| as_records(&entries?, &columns)))
        });
        let records = Produced::plan(&schema, vec![records])?;
        let swap = move |plan: Arc<dyn ExecutionPlan>| {
            Ok(if plan.children().is_empty() { Transformed::yes(records.clone()) } else { Transformed::no(plan) })
        };
        Ok(self.plans_of(vec![Vec::new()])?.map(move |plan| Ok(plan?.transform_up(&swap)?.data)))
    }
}

/// Keeps only the entry ids of the rows that no stage rejected.
#[derive(Debug)]
struct Passing;

impl Stage for Passing {
    fn name(&self) -> &'static str {
        "PassingExec"
    }

    fn output_schema(&self, _: &Schema) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new(QUARANTINE_ID, DataType::Int64, true)]))
    }

    fn run(self: Arc<Self>, batches: Batches, input: SchemaRef, output: SchemaRef) -> Result<Batches> {
        let layout = Layout::of(&input)?;
        let ids = move |batch: Result<RecordBatch>| {
            let judged = Judged::new(batch?, layout.clone());
            let passing = (0..judged.len()).filter(|row| judged.verdict(*row) <= Verdict::Filtered);
            let ids = passing.map(|row| judged.delivery_ids()[row] * MAX_RECORDS + judged.row_numbers()[row]);
            Ok(RecordBatch::try_new(output.clone(), vec![Arc::new(Int64Array::from_iter_values(ids))])?)
        };
        Ok(batches.map(ids).boxed())
    }
}

impl fmt::Display for Passing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(QUARANTINE_ID)
    }
}
