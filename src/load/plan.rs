//! Putting a batch's plans together: scan, judge, nest, write.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

use super::Request;
use crate::compile::Compiled;
use crate::engine::{Resources, run_on_this_thread};
use crate::error::Result;
use crate::exec::keys::Slice;
use crate::exec::{Nest, Nesting, OnRecords, Write, Written, scan, then};
use crate::input::{Delivery, Excerpt, ExtraColumns, Part};
use crate::lake::{Area, DataFile, Staging};
use crate::model::{Impute, Orphans};
use crate::task::wire::Values;
use crate::task::{Cluster, Job, TASK_BYTES};

/// Each partition writes its own files, so a small input is not worth several.
const PARTITION_BYTES: u64 = 2 << 20;
/// What a partition holds while it writes: its open row groups, and a run of records.
const PARTITION_MEMORY: usize = 128 << 20;
/// A partition takes this much of a file at a time.
const PART_BYTES: u64 = 16 << 20;

/// The plan for some parts, which share a schema. With no parts, it shows what a plan would be.
pub(crate) fn plan(
    compiled: &Compiled,
    parts: Vec<Part>,
    nests: Vec<Arc<Nest>>,
    staging: &Staging,
    threads: usize,
    on_records: OnRecords,
) -> Arc<dyn ExecutionPlan> {
    let as_text = || Delivery::schema_of(compiled.wanted.columns().map(|name| (name, DataType::Utf8View)));
    let schema = parts.first().map_or_else(as_text, |part| part.delivery.schema.clone());
    let partitions =
        parts.iter().map(|part| part.bytes).sum::<u64>().div_ceil(PARTITION_BYTES).clamp(1, threads as u64);
    let judged = then(scan(schema, parts, partitions as usize, on_records), compiled.judge.clone());
    let nested = nests.into_iter().fold(judged, |plan, nest| then(plan, nest));
    let awaited =
        compiled.judge.attributes.iter().filter(|a| a.imputation.as_ref().is_some_and(|i| i.method != Impute::Default));
    let awaited = awaited.map(|attribute| attribute.name.clone()).collect();
    then(
        nested,
        Arc::new(Write {
            staging: staging.clone(),
            table: compiled.table.clone(),
            quarantine: compiled.quarantine.clone(),
            awaited,
            entry_keys: compiled.entry_keys.clone(),
            kept_of_deletes: compiled.judge.deletion.iter().flat_map(|deletion| deletion.checked.clone()).collect(),
        }),
    )
}

/// One reading of a batch's records, with one slice of each parent. Usually a parent is one slice.
#[derive(Serialize, Deserialize)]
pub(crate) struct Loading {
    compiled: Compiled,
    staging: Staging,
    /// One for each nesting.
    parents: Vec<Parent>,
    /// Collected once in each process, by whoever comes first.
    #[serde(skip)]
    nests: Mutex<Option<Vec<Arc<Nest>>>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Parent {
    files: Vec<DataFile>,
    stand_in: Option<Vec<Values>>,
    slice: Slice,
}

impl Loading {
    /// The plan for some parts, which share a schema.
    fn plan(&self, parts: Vec<Part>, threads: usize, on_records: OnRecords) -> Result<Arc<dyn ExecutionPlan>> {
        let collect = |(nesting, parent): (&Nesting, &Parent)| {
            let Parent { files, stand_in, slice } = parent.clone();
            let stand_in = stand_in.map(|values| values.into_iter().map(|Values(value)| value).collect());
            Nest::new(nesting.clone(), self.staging.store().clone(), files, stand_in, slice).collected().map(Arc::new)
        };
        let mut nests = self.nests.lock().unwrap_or_else(PoisonError::into_inner);
        if nests.is_none() {
            *nests = Some(self.compiled.nestings.iter().zip(&self.parents).map(collect).collect::<Result<_>>()?);
        }
        Ok(plan(&self.compiled, parts, nests.clone().unwrap_or_default(), &self.staging, threads, on_records))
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

    /// Takes every record through the row stages, and writes it.
    pub(super) fn write_records(&self) -> Result<Written> {
        let mut written = Written::default();
        let Some(cluster) = self.readers() else {
            for plan in self.plans_of(by_schema(self.parts()))? {
                written.add(&self.engine.run(plan?)?)?;
            }
            return Ok(written);
        };
        for loading in self.loadings(cluster.capacity().memory / 2)? {
            for (more, extra) in cluster.run(&loading, self.shares(cluster))? {
                (self.on_records)(more.tally.counts.rows.read);
                extra.report_to(self.deliveries);
                written.absorb(more);
            }
        }
        Ok(written)
    }

    /// Usually one plan. There is one for each group of parts, each of which shares a schema, and for each
    /// [`Loading`]. Each is made when it is asked for, so that only one holds its parents.
    pub(super) fn plans_of(
        &self,
        groups: Vec<Vec<Part>>,
    ) -> Result<impl Iterator<Item = Result<Arc<dyn ExecutionPlan>>>> {
        let loadings = self.loadings(self.engine.working_memory())?;
        let (report, count) = (self.on_records.clone(), loadings.len() as u64);
        let on_records: OnRecords = Arc::new(move |records| report(records / count));
        let Resources { threads, memory } = self.engine.resources;
        let threads = threads.min((memory / PARTITION_MEMORY).max(2));
        Ok(loadings.into_iter().flat_map(move |loading| {
            let on_records = on_records.clone();
            groups.clone().into_iter().map(move |parts| loading.plan(parts, threads, on_records.clone()))
        }))
    }

    /// One for each combination of the slices in which the parents fit `memory`.
    fn loadings(&self, memory: usize) -> Result<Vec<Loading>> {
        let (nestings, mut combinations) = (&self.compiled.nestings, vec![Vec::new()]);
        for nesting in nestings {
            let files = self.snapshot.files(&Area::Data.table(&nesting.entity));
            let stand_in = (nesting.orphans == Orphans::Impute).then(|| self.stand_in(nesting)).transpose()?;
            let stand_in = stand_in.map(|values| Vec::from_iter(values.into_iter().map(Values)));
            let slices = Slice::enough_for(nesting.memory(self.staging.store(), files)?, memory / nestings.len());
            let parent = |slice| [Parent { files: files.to_vec(), stand_in: stand_in.clone(), slice }];
            let extended = combinations
                .iter()
                .flat_map(|earlier: &Vec<Parent>| slices.clone().map(|slice| [&earlier[..], &parent(slice)].concat()));
            combinations = extended.collect();
        }
        let (compiled, staging) = (self.compiled, self.staging);
        let loading = |parents| Loading {
            compiled: compiled.clone(),
            staging: staging.clone(),
            parents,
            nests: Mutex::default(),
        };
        Ok(combinations.into_iter().map(loading).collect())
    }
}
