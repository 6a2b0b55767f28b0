//! Putting a batch's plans together: scan, judge, nest, write.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

use super::bi::TryBi;
use super::own_rows::OwnRows;
use super::{Entries, Records, Request};
use crate::compile::Compiled;
use crate::engine::{Produced, Resources, run_on_this_thread};
use crate::error::Result;
use crate::exec::keys::Slice;
use crate::exec::{Nest, Nesting, OnRecords, Recall, Stage, Write, Written, scan, then};
use crate::impute::Fillings;
use crate::input::{Delivery, Excerpt, ExtraColumns, Part};
use crate::lake::{Area, DataFile, Staging};
use crate::model::Orphans;
use crate::quarantine::{as_records, record_schema};
use crate::storage::Store;
use crate::task::wire::Values;
use crate::task::{Cluster, Job, TASK_BYTES};

/// Each partition writes its own files, so a small input is not worth several.
const PARTITION_BYTES: u64 = 2 << 20;
/// What a partition holds while it writes: its open row groups, and a run of records.
const PARTITION_MEMORY: usize = 128 << 20;
/// A partition takes this much of a file at a time.
const PART_BYTES: u64 = 16 << 20;

/// One reading of a batch's records, with one slice of each parent. Usually a parent is one slice.
#[derive(Serialize, Deserialize)]
pub(crate) struct Loading {
    compiled: Compiled,
    staging: Staging,
    /// One for each nesting, and then the entity's own table if anything is recalled from it.
    parents: Vec<Parent>,
    /// As in [`OwnRows`].
    recalled: BTreeMap<u64, Vec<String>>,
    is_draft: bool,
    fillings: Fillings,
    /// Made once in each process, by whoever comes first, since that collects the parents.
    #[serde(skip)]
    stages: Mutex<Vec<Arc<dyn Stage>>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Parent {
    files: Vec<DataFile>,
    stand_in: Option<Vec<Values>>,
    slice: Slice,
}

impl Parent {
    fn collect(&self, nesting: Nesting, store: &Store) -> Result<Nest> {
        let stand_in = self.stand_in.as_ref().map(|values| values.iter().map(|Values(value)| value.clone()).collect());
        Nest::collect(nesting, store, &self.files, stand_in, self.slice)
    }
}

fn own_table(compiled: &Compiled, recalled: &BTreeMap<u64, Vec<String>>) -> Result<Nesting> {
    Nesting::of_own_table(&compiled.table, &compiled.recipe.model.key, recalled)
}

/// The plan that some parts would have, for showing. Its parents have no rows.
pub(crate) fn sample_plan(
    compiled: &Compiled,
    parts: Vec<Part>,
    staging: &Staging,
    threads: usize,
) -> Result<Arc<dyn ExecutionPlan>> {
    let parents = vec![Parent { files: Vec::new(), stand_in: None, slice: Slice::WHOLE }; compiled.nestings.len()];
    let fillings = Fillings::unknown(&compiled.recipe.model, &compiled.table);
    Loading::new(compiled, staging, parents, &OwnRows::default(), &fillings).plan(parts, threads, Arc::new(drop))
}

impl Loading {
    fn new(compiled: &Compiled, staging: &Staging, parents: Vec<Parent>, own: &OwnRows, fillings: &Fillings) -> Self {
        Self {
            compiled: compiled.clone(),
            staging: staging.clone(),
            parents,
            recalled: own.recalled.clone(),
            is_draft: own.is_draft,
            fillings: fillings.clone(),
            stages: Mutex::default(),
        }
    }

    fn make_stages(&self) -> Result<Vec<Arc<dyn Stage>>> {
        let (Self { compiled, staging, fillings, .. }, mut stages) = (self, Vec::<Arc<dyn Stage>>::new());
        let (judge, store) = (&compiled.judge, staging.store());
        if let Some(own) = self.parents.get(compiled.nestings.len()) {
            let table = own.collect(own_table(compiled, &self.recalled)?, store)?;
            stages.push(Arc::new(Recall { judge: judge.clone(), table, lacking: self.recalled.clone() }));
        }
        stages.push(judge.clone());
        for (nesting, parent) in compiled.nestings.iter().zip(&self.parents) {
            let is_unknown = self.is_draft && nesting.entity == compiled.recipe.model.entity;
            let orphans = if is_unknown { Orphans::Keep } else { nesting.orphans };
            stages.push(Arc::new(parent.collect(Nesting { orphans, ..nesting.clone() }, store)?));
        }
        if !compiled.late_bi.is_empty() && !self.is_draft {
            let (compiled, fillings) = (compiled.clone(), fillings.clone());
            stages.push(Arc::new(TryBi { compiled, batch_id: staging.batch_id(), fillings }));
        }
        let awaited = compiled.recipe.model.attributes_in_use().filter(|attribute| attribute.statistic().is_some());
        stages.push(Arc::new(Write {
            staging: staging.clone(),
            table: compiled.table.clone(),
            quarantine: compiled.quarantine.clone(),
            awaited: awaited.map(|attribute| attribute.name.clone()).collect(),
            entry_keys: compiled.entry_keys.clone(),
            kept_of_deletes: judge.deletion.iter().flat_map(|deletion| deletion.checked.clone()).collect(),
        }));
        Ok(stages)
    }

    /// The stages, on top of a source of records.
    fn plan_on(&self, source: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let mut stages = self.stages.lock().unwrap_or_else(PoisonError::into_inner);
        if stages.is_empty() {
            *stages = self.make_stages()?;
        }
        Ok(stages.iter().cloned().fold(source, then))
    }

    /// The plan for some parts, which share a schema.
    fn plan(&self, parts: Vec<Part>, threads: usize, on_records: OnRecords) -> Result<Arc<dyn ExecutionPlan>> {
        let as_text = || Delivery::schema_of(self.compiled.wanted.columns().map(|name| (name, DataType::Utf8View)));
        let schema = parts.first().map_or_else(as_text, |part| part.delivery.schema.clone());
        let partitions = parts.iter().map(|part| part.bytes).sum::<u64>().div_ceil(PARTITION_BYTES);
        self.plan_on(scan(schema, parts, partitions.clamp(1, threads as u64) as usize, on_records))
    }
}

impl Job for Loading {
    type Share = Vec<Excerpt>;
    type Output = (Written, ExtraColumns);

    fn run(&self, excerpts: Vec<Excerpt>) -> Result<Self::Output> {
        let (parts, mut written) = (Excerpt::open(excerpts, &self.compiled.wanted)?, Written::default());
        for parts in by_schema(parts.clone()) {
            written.add(&run_on_this_thread(self.plan(parts, 1, Arc::new(drop))?)?)?;
        }
        Ok((written, ExtraColumns::of(&parts)))
    }
}

fn by_schema(parts: Vec<Part>) -> Vec<Vec<Part>> {
    let mut groups = indexmap::IndexMap::<SchemaRef, Vec<Part>>::new();
    parts.into_iter().for_each(|part| groups.entry(part.delivery.schema.clone()).or_default().push(part));
    groups.into_values().collect()
}

impl Request<'_> {
    /// The parts of all the deliveries, in load order.
    pub(crate) fn parts(&self) -> Vec<Part> {
        self.deliveries.iter().flat_map(|delivery| delivery.parts(PART_BYTES)).collect()
    }

    /// The executors that read the deliveries, if they can reach them all.
    pub(super) fn readers(&self) -> Option<&Cluster> {
        self.staging.cluster().filter(|_| self.deliveries.iter().all(|delivery| delivery.cluster().is_some()))
    }

    /// All the records, cut into a cluster's tasks.
    pub(super) fn shares(&self, cluster: &Cluster) -> Vec<Vec<Excerpt>> {
        let bytes: u64 = self.parts().iter().map(|part| part.bytes).sum();
        // Tasks cannot help one another to finish, so parts must be small enough to share out evenly.
        let each = PART_BYTES.min(bytes / (64 * cluster.capacity().cores as u64));
        let parts = self.deliveries.iter().flat_map(|delivery| delivery.parts(each)).collect();
        cluster.shares(parts, |part| part.bytes, TASK_BYTES).iter().map(|parts| Excerpt::of(parts)).collect()
    }

    /// Reads some records once for each [`Loading`], and writes them.
    pub(super) fn write(&self, records: Records<'_>, own: &OwnRows, fillings: &Fillings) -> Result<Written> {
        let mut written = Written::default();
        match records {
            Records::Deliveries(deliveries) => {
                let on_records = self.on_records.clone();
                Request { deliveries, on_records, ..*self }.write_deliveries(own, fillings, &mut written)?
            }
            Records::Entries(entries, _) => {
                for plan in self.plans_of_entries(entries, own, fillings)? {
                    written.add(&self.engine.run(plan?)?)?;
                }
            }
        }
        Ok(written)
    }

    fn write_deliveries(&self, own: &OwnRows, fillings: &Fillings, written: &mut Written) -> Result<()> {
        if let Some(cluster) = self.readers() {
            for loading in self.loadings(own, fillings, cluster.capacity().memory / 2)? {
                for (more, extra) in cluster.run(&loading, self.shares(cluster))? {
                    (self.on_records)(more.tally.counts.rows.read);
                    extra.report_to(self.deliveries);
                    written.absorb(more);
                }
            }
            return Ok(());
        }
        let loadings = self.loadings(own, fillings, self.engine.working_memory())?;
        let (report, count) = (self.on_records.clone(), loadings.len() as u64);
        let on_records: OnRecords = Arc::new(move |records| report(records / count));
        let Resources { threads, memory } = self.engine.resources;
        let threads = threads.min((memory / PARTITION_MEMORY).max(2));
        for loading in loadings {
            for parts in by_schema(self.parts()) {
                written.add(&self.engine.run(loading.plan(parts, threads, on_records.clone())?)?)?;
            }
        }
        Ok(())
    }

    /// A load's own plans, with entries in place of the scan. Each is made when it is asked for, so that only one
    /// holds its parents.
    pub(super) fn plans_of_entries(
        &self,
        entries: &Entries,
        own: &OwnRows,
        fillings: &Fillings,
    ) -> Result<impl Iterator<Item = Result<Arc<dyn ExecutionPlan>>> + use<>> {
        let (entries, schema) = (entries.clone(), record_schema(self.compiled));
        let columns = schema.clone();
        let records = Produced::partition(&schema, move || {
            let columns = columns.clone();
            Box::new(entries().map(move |entries| as_records(&entries?, &columns)))
        });
        let records = Produced::plan(&schema, vec![records])?;
        let loadings = self.loadings(own, fillings, self.engine.working_memory())?;
        Ok(loadings.into_iter().map(move |loading| loading.plan_on(records.clone())))
    }

    /// One for each combination of the slices in which the parents fit `memory`.
    fn loadings(&self, own: &OwnRows, fillings: &Fillings, memory: usize) -> Result<Vec<Loading>> {
        let rows_of = |entity: &String| {
            if *entity == self.model.entity {
                &own.parents[..]
            } else {
                self.snapshot().files(&Area::Data.table(entity))
            }
        };
        let table = (!own.recalled.is_empty()).then(|| own_table(self.compiled, &own.recalled)).transpose()?;
        let joined = self.compiled.nestings.iter().map(|nesting| (nesting, rows_of(&nesting.entity)));
        let joined: Vec<_> = joined.chain(table.iter().map(|table| (table, &own.stored[..]))).collect();
        let mut combinations = vec![Vec::new()];
        for (nesting, files) in &joined {
            let stand_in = (nesting.orphans == Orphans::Impute).then(|| self.stand_in(nesting, files)).transpose()?;
            let stand_in = stand_in.map(|values| Vec::from_iter(values.into_iter().map(Values)));
            let slices = Slice::enough_for(nesting.memory(self.staging.store(), files)?, memory / joined.len());
            let parent = |slice| [Parent { files: files.to_vec(), stand_in: stand_in.clone(), slice }];
            let extended = combinations
                .iter()
                .flat_map(|earlier: &Vec<Parent>| slices.clone().map(|slice| [&earlier[..], &parent(slice)].concat()));
            combinations = extended.collect();
        }
        let loading = |parents| Loading::new(self.compiled, self.staging, parents, own, fillings);
        Ok(combinations.into_iter().map(loading).collect())
    }
}
