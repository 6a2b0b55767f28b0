//! Putting a batch's plans together: scan, judge, nest, write.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_plan::ExecutionPlan;

use super::Request;
use crate::compile::Compiled;
use crate::engine::Resources;
use crate::error::Result;
use crate::exec::keys::Slice;
use crate::exec::{Nest, OnRecords, Write, scan, then};
use crate::input::{Delivery, Part};
use crate::lake::{Area, Staging};
use crate::model::{Impute, Orphans};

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
    nests: Vec<Nest>,
    staging: &Staging,
    threads: usize,
    on_records: OnRecords,
) -> Arc<dyn ExecutionPlan> {
    let as_text = || Delivery::schema_of(compiled.wanted.columns().map(|name| (name, DataType::Utf8View)));
    let schema = parts.first().map_or_else(as_text, |part| part.delivery.schema.clone());
    let partitions =
        parts.iter().map(|part| part.bytes).sum::<u64>().div_ceil(PARTITION_BYTES).clamp(1, threads as u64);
    let judged = then(scan(schema, parts, partitions as usize, on_records), compiled.judge.clone());
    let nested = nests.into_iter().fold(judged, |plan, nest| then(plan, Arc::new(nest)));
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

impl Request<'_> {
    /// The parts of all the deliveries, in load order.
    pub(crate) fn parts(&self) -> Vec<Part> {
        self.deliveries.iter().flat_map(|delivery| delivery.parts(PART_BYTES)).collect()
    }

    /// Usually one plan. There is one for each schema among the deliveries, and for each combination of slices of
    /// parents that do not fit in memory. Each is made when it is asked for, so that only one holds its parents.
    pub(super) fn plans(&self) -> Result<impl Iterator<Item = Result<Arc<dyn ExecutionPlan>>>> {
        let mut groups = indexmap::IndexMap::<SchemaRef, Vec<Part>>::new();
        self.parts().into_iter().for_each(|part| groups.entry(part.delivery.schema.clone()).or_default().push(part));
        self.plans_of(groups.into_values().collect())
    }

    /// The plans for some groups of parts, each of which shares a schema.
    pub(super) fn plans_of(
        &self,
        groups: Vec<Vec<Part>>,
    ) -> Result<impl Iterator<Item = Result<Arc<dyn ExecutionPlan>>>> {
        let (store, nestings) = (self.staging.store(), &self.compiled.nestings);
        let (mut parents, mut passes) = (Vec::new(), vec![Vec::new()]);
        for nesting in nestings {
            let files = self.snapshot.files(&Area::Data.table(&nesting.entity));
            let stand_in = (nesting.orphans == Orphans::Impute).then(|| self.stand_in(nesting)).transpose()?;
            let slices =
                Slice::enough_for(nesting.memory(store, files)?, self.engine.working_memory() / nestings.len());
            passes = passes
                .iter()
                .flat_map(|pass: &Vec<Slice>| slices.clone().map(|slice| [pass, &[slice][..]].concat()))
                .collect();
            parents.push((nesting, files, stand_in));
        }
        let count = passes.len() as u64;
        let combinations =
            passes.into_iter().flat_map(move |pass| groups.clone().into_iter().map(move |parts| (pass.clone(), parts)));
        Ok(combinations.map(move |(pass, parts)| {
            let nest = |((nesting, files, stand_in), slice): (&(&crate::exec::Nesting, &[_], Option<_>), Slice)| {
                Nest::new((*nesting).clone(), store.clone(), files.to_vec(), stand_in.clone(), slice).collected()
            };
            let report = self.on_records.clone();
            let on_records = Arc::new(move |records| report(records / count));
            let nests = parents.iter().zip(pass).map(nest).collect::<Result<_>>()?;
            let Resources { threads, memory } = self.engine.resources;
            Ok(plan(
                self.compiled,
                parts,
                nests,
                self.staging,
                threads.min((memory / PARTITION_MEMORY).max(2)),
                on_records,
            ))
        }))
    }
}
