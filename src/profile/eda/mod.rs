//! `eda/<entity>`: statistics of each metric, for each day and each value of each dimension.
//!
//! Quartiles cannot be updated, so the days that a batch touches are described again from all their rows. The rows of
//! the other days are copied.

mod groups;
mod spread;
mod summary;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Float64Array, Int64Array, StringViewArray};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use rayon::prelude::*;

pub(crate) use spread::{Describing, FindingDays};

use super::days::Days;
use super::{Subject, digest, made_from, noting};
use crate::error::Result;
use crate::exec::keys::Slice;
use crate::fill::{by_rows, for_files};
use crate::lake::{Area, Changes, DataFile, FileReader, NO_DAY, RowGroup, TableWriter, row_groups};
use crate::model::{Eda, Model};
use crate::storage::Store;
use crate::task::Cluster;
use groups::{Grouped, Part};
use spread::Brief;
use summary::{STATISTICS, Summary};

/// How many groups are described, and then written, at a time.
const GROUPS_AT_ONCE: usize = 16 << 10;

/// What a model asks for.
struct Study {
    days: Option<Days>,
    /// With none, all of a day's rows are one group.
    dimensions: Vec<FieldRef>,
    /// With none, rows are only counted.
    metrics: Vec<FieldRef>,
}

/// The days to describe, or `None` for all.
type Touched = Option<BTreeSet<i32>>;

fn schema() -> SchemaRef {
    let texts = ["dimension", "value", "metric"].map(|name| (name, DataType::Utf8View));
    let counts = ["count", "nulls"].map(|name| (name, DataType::Int64));
    let statistics = STATISTICS.map(|name| (name, DataType::Float64));
    let columns = [("date", DataType::Date32)].into_iter().chain(texts).chain(counts).chain(statistics);
    Arc::new(Schema::new(columns.map(|(name, kind)| Field::new(name, kind, true)).collect::<Vec<_>>()))
}

pub(super) fn update(subject: &Subject<'_>) -> Result<Changes> {
    let Subject { model, staging, .. } = subject;
    let is_asked = model.attributes_in_use().any(|attribute| attribute.eda.is_some());
    let Some(table) = subject.rows_in(&subject.after).filter(|_| is_asked) else {
        return Ok(subject.emptied(Area::Eda));
    };
    let study = Study::of(model, &table.schema);
    let brief = || Brief { staging: (*staging).clone(), model: (*model).clone(), table: table.schema.clone() };
    let roles: Vec<_> = model.attributes_in_use().filter_map(|a| Some((&a.name, a.kind, a.eda?))).collect();
    let settings = serde_json::json!([roles, model.input.time_zone]).to_string();

    let stored = subject.files(Area::Eda);
    let describes = |files: &[DataFile]| {
        let source = Some(digest(&settings, files));
        !stored.is_empty() && stored.iter().all(|file| made_from(file) == source)
    };
    if describes(&table.files) {
        return Ok(Changes::default());
    }
    let before = subject.rows_in(subject.lake.snapshot()).map_or(&[][..], |table| &table.files);
    let touched = if describes(before) { study.touched(brief(), before, &table.files)? } else { None };

    let schema = schema();
    let mut writer = staging.writer(schema.clone());
    if let Some(touched) = &touched {
        let days = Days { field: schema.fields()[0].clone(), zone: chrono_tz::UTC };
        for file in stored {
            for batch in FileReader::open(staging.store(), file)?.read(&schema)? {
                let batch = batch?;
                let kept = (0..).zip(days.of(batch.column(0))).filter(|(_, day)| !touched.contains(day));
                writer.write(batch.columns(), Some(&kept.map(|(row, _)| row).collect::<Vec<_>>()))?;
            }
        }
    }
    let mut files = Vec::new();
    match staging.cluster() {
        Some(cluster) => files = study.describe_on(cluster, Describing(brief(), touched), &table.files)?,
        None => study.describe(subject, &table.files, &touched, &mut writer)?,
    }
    let files = writer.finish()?.into_iter().chain(files).map(noting(digest(&settings, &table.files)));
    let mut changes = Changes::default();
    changes.table(Area::Eda.table(&model.entity), &schema).remove(stored).add(files);
    Ok(changes)
}

impl Study {
    fn of(model: &Model, table: &Schema) -> Self {
        let fields = |role| -> Vec<FieldRef> {
            let attributes = model.attributes_in_use().filter(|attribute| attribute.eda == Some(role));
            attributes.filter_map(|attribute| Some(table.fields().find(&attribute.name)?.1.clone())).collect()
        };
        let days = fields(Eda::IterateBy).pop().map(|field| Days { field, zone: model.input.time_zone() });
        Self { days, dimensions: fields(Eda::Dimension), metrics: fields(Eda::Metric) }
    }

    /// The days of the rows in files that came or went.
    fn touched(&self, brief: Brief, before: &[DataFile], after: &[DataFile]) -> Result<Touched> {
        let [old, new] = [before, after].map(|files| files.iter().map(|file| &file.path).collect::<HashSet<_>>());
        if self.days.is_none() || old.is_disjoint(&new) {
            return Ok(None);
        }
        let moved = before.iter().chain(after).filter(|file| old.contains(&file.path) != new.contains(&file.path));
        let found =
            for_files(&brief.staging.store().clone(), &FindingDays(brief), &moved.cloned().collect::<Vec<_>>())?;
        Ok(Some(found.into_iter().flatten().collect()))
    }

    /// For each file, the row groups that may have a touched day, with their numbers of rows.
    fn needed(&self, store: &Store, files: &[DataFile], touched: &Touched) -> Result<Vec<Vec<(u64, FileReader)>>> {
        let is_needed = |group: &RowGroup<'_>| match self.days.as_ref().zip(touched.as_ref()) {
            Some((days, touched)) => touched.range(days.range(group.metadata)).next().is_some(),
            None => true,
        };
        let groups = row_groups(store, files, |group| {
            Ok(is_needed(&group).then(|| (group.file(), group.metadata.num_rows() as u64, group.reader)))
        })?;
        let mut needed = vec![Vec::new(); files.len()];
        groups.into_iter().flatten().for_each(|(file, rows, reader)| needed[file].push((rows, reader)));
        Ok(needed)
    }

    /// What a row takes while it is described.
    fn row_bytes(&self) -> u64 {
        (self.dimensions.len().max(1) * (8 * self.metrics.len() + 8)) as u64
    }

    fn describe_on(&self, cluster: &Cluster, describing: Describing, files: &[DataFile]) -> Result<Vec<DataFile>> {
        let Describing(brief, touched) = &describing;
        let rows = |file: &DataFile| -> Result<u64> {
            Ok(self
                .needed(brief.staging.store(), std::slice::from_ref(file), touched)?
                .iter()
                .flatten()
                .map(|group| group.0)
                .sum())
        };
        let rows = files.par_iter().map(rows).collect::<Result<Vec<_>>>()?;
        let files: Vec<_> =
            files.iter().zip(&rows).filter(|(_, rows)| **rows > 0).map(|(file, _)| file.clone()).collect();
        // A task holds the values twice: packed, and as numbers.
        let row_bytes = 2 * self.row_bytes();
        let slices = cluster.slices(rows.iter().sum::<u64>() * row_bytes);
        Ok(cluster.shuffle(&describing, by_rows(cluster, &files, row_bytes), slices)?.concat())
    }

    /// Describes the touched days' groups, in as many passes as it takes for their values to fit memory.
    fn describe(
        &self,
        subject: &Subject<'_>,
        files: &[DataFile],
        touched: &Touched,
        writer: &mut TableWriter,
    ) -> Result<()> {
        let needed: Vec<_> = self.needed(subject.staging.store(), files, touched)?.into_iter().flatten().collect();
        let rows: u64 = needed.iter().map(|(rows, _)| rows).sum();
        for slice in Slice::enough_for(rows * self.row_bytes(), subject.memory) {
            let group = |(_, reader): &(u64, FileReader)| self.group(reader.clone(), touched, slice);
            let grouped = needed.par_iter().with_max_len(1).map(group).collect::<Result<Vec<_>>>()?;
            self.write(grouped.iter().flatten().flat_map(Grouped::parts).collect(), writer)?;
        }
        Ok(())
    }

    /// Describes the groups that some parts make up.
    fn write(&self, mut parts: Vec<Part<'_>>, writer: &mut TableWriter) -> Result<()> {
        parts.par_sort_by_key(|part| part.key);
        let groups: Vec<&[Part<'_>]> = parts.chunk_by(|a, b| a.key == b.key).collect();
        groups.chunks(GROUPS_AT_ONCE).try_for_each(|groups| writer.write(&self.columns(groups), None))
    }

    /// The table's columns for some groups.
    fn columns(&self, groups: &[&[Part<'_>]]) -> Vec<ArrayRef> {
        let each = self.metrics.len().max(1);
        let summarise = |buffer: &mut Vec<i64>, row: usize| {
            let (parts, metric) = (groups[row / each], row % each);
            let Some(field) = self.metrics.get(metric) else {
                return Summary::of_rows(parts.iter().map(Part::len).sum());
            };
            Summary::of(parts.iter().map(|part| part.values(metric)), scale(field), buffer)
        };
        let rows = || 0..groups.len() * each;
        let summaries: Vec<Summary> = rows().into_par_iter().map_init(Vec::new, summarise).collect();
        let keys = || rows().map(|row| groups[row / each][0].key);
        fn name(fields: &[FieldRef], at: usize) -> Option<&str> {
            fields.get(at).map(|field| field.name().as_str())
        }
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(Date32Array::from_iter(keys().map(|key| Some(key.day).filter(|day| *day != NO_DAY)))),
            Arc::new(StringViewArray::from_iter(keys().map(|key| name(&self.dimensions, key.dimension)))),
            Arc::new(StringViewArray::from_iter(keys().map(|key| key.value))),
            Arc::new(StringViewArray::from_iter(rows().map(|row| name(&self.metrics, row % each)))),
            Arc::new(Int64Array::from_iter_values(summaries.iter().map(|summary| summary.count as i64))),
            Arc::new(Int64Array::from_iter_values(summaries.iter().map(|summary| summary.nulls as i64))),
        ];
        let statistic = |at: usize| Float64Array::from_iter(summaries.iter().map(|summary| summary.statistics[at]));
        columns.extend((0..STATISTICS.len()).map(|at| Arc::new(statistic(at)) as ArrayRef));
        columns
    }
}

/// What a column's stored numbers are divided by.
pub(super) fn scale(field: &Field) -> f64 {
    if let DataType::Decimal128(_, scale) = field.data_type() { 10_f64.powi((*scale).into()) } else { 1.0 }
}
