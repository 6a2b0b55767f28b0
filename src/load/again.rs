//! Quarantine entries going through the row stages again. Their rows keep the lineage of their deliveries.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::StreamExt;

use super::{Judgement, Records, Request};
use crate::engine::Runs;
use crate::error::Result;
use crate::exec::{Batches, Judged, Layout, Stage, Tally, Verdict, then};
use crate::fill::Filled;
use crate::impute::Fillings;
use crate::input::MAX_RECORDS;
use crate::lake::{Journal, Resolution};
use crate::quarantine::{self, Ids, QUARANTINE_ID};
use crate::timeline::Tables;

/// Reads some entries, with their source columns as they are to be judged.
pub(crate) type Entries = Arc<dyn Fn() -> Runs + Send + Sync>;

/// Entries whose deliveries were loaded in one way.
pub(crate) struct Again {
    pub entries: Entries,
    pub ids: Arc<Ids>,
    /// The table's columns that each of their deliveries lacked.
    pub absent: BTreeMap<u64, Vec<String>>,
}

impl Request<'_> {
    fn journal_of(&self, again: &Again) -> Journal {
        // A steward may have given a column since, and with it those that follow from it.
        let is_read = |name: &&String| self.model.attribute(name).is_some_and(|attribute| attribute.derive.is_none());
        let lacking = |absent: &[String]| self.columns_from(&Vec::from_iter(absent.iter().filter(is_read).cloned()));
        let absent = again.absent.iter().map(|(delivery, absent)| (*delivery, lacking(absent))).collect();
        Journal { deliveries: quarantine::deliveries_of(&again.ids), absent, ..self.journal() }
    }

    /// Closes the entries and stages what comes of their rows. One that fails again is opened again, under its id.
    pub(crate) fn load_again(
        &self,
        again: &Again,
        resolution: Resolution,
        tables: &mut Tables,
    ) -> Result<(Journal, Tally)> {
        let Judgement { mut journal, mut tally, measured } =
            self.judge(Records::Entries(&again.entries, tables), self.journal_of(again))?;
        for change in measured.tables {
            tables.change(change.table, &change.schema, Filled { added: change.added, removed: Vec::new() });
        }
        journal.closing = Some(quarantine::closing(self.staging, &again.ids, resolution)?);
        tables.take(self.engine, self.staging, &journal, &mut tally.counts.rows)?;
        Ok((journal, tally))
    }

    /// The entries that would now leave quarantine. Only an entity that is its own parent writes anything to tell.
    pub(crate) fn passing(&self, again: &Again) -> Result<Ids> {
        let (tables, mut ids) = (Tables::of(self.snapshot(), &self.model.entity), Ids::default());
        let fillings = Fillings::unknown(self.model, &self.compiled.table);
        let own =
            self.own_rows(Records::Entries(&again.entries, &tables), &self.journal_of(again), &tables, &fillings)?;
        for plan in self.plans_of_entries(&again.entries, &own, &fillings)? {
            let before_writing = plan?.children()[0].clone();
            for batch in self.engine.run(then(before_writing, Arc::new(Passing)))? {
                ids.extend(quarantine::ids_of(&batch));
            }
        }
        Ok(ids)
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
