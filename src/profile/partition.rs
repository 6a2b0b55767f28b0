//! Giving each day, month or year its own files.
//!
//! A file that holds one partition is only noted as such, and a rewrite of it keeps the note. The rows of any other
//! are read as far as memory allows and then written one partition at a time, so each thread has one file open.

use std::collections::{BTreeMap, HashMap};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use chrono::{Datelike, NaiveDate};
use parquet::arrow::arrow_reader::RowSelection;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::days::Days;
use super::{MADE_FROM, Subject, digest, made_from, noting};
use crate::error::Result;
use crate::fill::for_files;
use crate::lake::{Area, Changes, DataFile, FileReader, NO_DAY, Staging, by_names, row_groups};
use crate::model::{Model, Partition};
use crate::task::Job;

/// Holding more rows than this at once makes files larger, but nothing faster.
const MOST_BYTES: usize = 1 << 30;

/// New rows of a model's table, in a file or more for each partition if it has any.
pub(crate) fn partitioned(
    model: &Model,
    schema: &SchemaRef,
    staging: &Staging,
    memory: usize,
    mut files: Vec<DataFile>,
) -> Result<Vec<DataFile>> {
    let Some(splitter) = Splitter::of(model, schema, staging, memory) else { return Ok(files) };
    files.par_iter_mut().try_for_each(|file| splitter.note(file))?;
    let mixed: Vec<_> = files.extract_if(.., |file| !splitter.has_placed(file)).collect();
    Ok([files, splitter.split(&mixed)?].concat())
}

/// Notes the partitions of the files that `changes` add. Returns the rewriting of those that have several, or that were
/// arranged for another model.
pub(super) fn arrange(subject: &Subject<'_>, changes: &mut Changes) -> Result<Changes> {
    let Subject { model, staging, after, .. } = subject;
    let (id, mut rearranged) = (Area::Data.table(&model.entity), Changes::default());
    let Some(table) = after.table(&id) else { return Ok(rearranged) };
    let Some(splitter) = Splitter::of(model, &table.schema, staging, subject.memory) else {
        let stale: Vec<_> = table.files.iter().filter(|file| file.partition().is_some()).collect();
        let copy = |file: &&DataFile| {
            staging.rewrite(&DataFile { notes: Default::default(), ..(*file).clone() }, &table.schema, |_| Ok(None))
        };
        let copies = stale.par_iter().map(copy).collect::<Result<Vec<_>>>()?.concat();
        if !stale.is_empty() {
            rearranged.table(id, &table.schema).remove(stale).add(copies);
        }
        return Ok(rearranged);
    };

    // What a verb notes on a new file is not relied on: it may have joined files or changed dates.
    let change = changes.table(id.clone(), &table.schema);
    let removed: foldhash::HashSet<_> = change.removed.iter().collect();
    change
        .added
        .par_iter_mut()
        .filter(|file| !removed.contains(&file.path))
        .try_for_each(|file| splitter.note(file))?;
    let added: HashMap<_, _> = change.added.iter().map(|file| (&file.path, file)).collect();
    let files = table.files.iter().map(|file| added.get(&file.path).copied().unwrap_or(file));
    let mixed: Vec<DataFile> = files.filter(|file| !splitter.has_placed(file)).cloned().collect();
    if !mixed.is_empty() {
        rearranged.table(id, &table.schema).remove(&mixed).add(splitter.split(&mixed)?);
    }
    Ok(rearranged)
}

/// Splits a share of the files. Each share gives each of its partitions a file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Partitioning {
    staging: Staging,
    model: Model,
    #[serde(with = "by_names")]
    schema: SchemaRef,
    memory: usize,
}

impl Job for Partitioning {
    type Share = Vec<DataFile>;
    type Output = Vec<DataFile>;

    fn run(&self, files: Vec<DataFile>) -> Result<Vec<DataFile>> {
        match Splitter::of(&self.model, &self.schema, &self.staging, self.memory) {
            Some(splitter) => splitter.split(&files),
            None => Ok(files),
        }
    }
}

struct Splitter<'a> {
    model: &'a Model,
    staging: &'a Staging,
    schema: &'a SchemaRef,
    /// The date's place in the schema.
    column: usize,
    days: Days,
    span: Partition,
    /// A digest of what decides the partitions.
    settings: u64,
    memory: usize,
}

/// Some rows of one row group, and about what they take in memory.
struct Piece {
    reader: FileReader,
    bytes: usize,
}

/// Rows in memory, listed by where they go.
struct Sorted {
    batch: RecordBatch,
    rows: foldhash::HashMap<i32, Vec<u32>>,
}

impl<'a> Splitter<'a> {
    fn of(model: &'a Model, schema: &'a SchemaRef, staging: &'a Staging, memory: usize) -> Option<Self> {
        let calendar = model.calendar.as_ref()?;
        let (span, (column, field)) = (calendar.partition?, schema.fields().find(&calendar.key)?);
        let days = Days { field: field.clone(), zone: model.input.time_zone() };
        let settings = digest(&format!("{span:?} {} {}", field.name(), days.zone), []);
        Some(Self { model, staging, schema, column, days, span, settings, memory: memory.min(MOST_BYTES) })
    }

    fn placed(&self, file: DataFile, first_day: i32) -> DataFile {
        noting(self.settings)(file.in_partition(self.span, first_day))
    }

    fn has_placed(&self, file: &DataFile) -> bool {
        made_from(file) == Some(self.settings)
    }

    /// The first day of the partition that a day is in.
    fn first_day(&self, day: i32) -> i32 {
        NaiveDate::from_epoch_days(day).map_or(NO_DAY, |date| match self.span {
            Partition::Day => day,
            Partition::Month => day - date.day0() as i32,
            Partition::Year => day - date.ordinal0() as i32,
        })
    }

    /// Places a file, if its statistics show that it has only one partition.
    fn note(&self, file: &mut DataFile) -> Result<()> {
        let reader = FileReader::open(self.staging.store(), file)?;
        let ranges = reader.metadata().row_groups().iter().map(|group| self.days.range(group));
        let bounds: Vec<i32> = ranges.flat_map(|range| [*range.start(), *range.end()]).collect();
        let first = bounds.first().map(|day| self.first_day(*day));
        match first.filter(|first| bounds.iter().all(|day| *day != i32::MAX && self.first_day(*day) == *first)) {
            Some(first_day) => *file = self.placed(file.clone(), first_day),
            None => _ = file.notes.remove(MADE_FROM),
        }
        Ok(())
    }

    /// The rows of some files, in new ones that are placed.
    fn split(&self, files: &[DataFile]) -> Result<Vec<DataFile>> {
        if let Some(cluster) = self.staging.cluster() {
            let (staging, model, schema) = (self.staging.clone(), self.model.clone(), self.schema.clone());
            let partitioning = Partitioning { staging, model, schema, memory: cluster.task_memory() };
            return Ok(for_files(self.staging.store(), &partitioning, files)?.concat());
        }
        let place = |pieces| -> Result<Vec<DataFile>> {
            let files = self.distribute(pieces, |day| self.first_day(day))?;
            Ok(files.into_iter().map(|(first_day, file)| self.placed(file, first_day)).collect())
        };
        let pieces = self.pieces(files)?;
        let loads = pieces.iter().map(|piece| piece.bytes).sum::<usize>().div_ceil(self.memory);
        let ranges = if loads > 4 { self.ranges(files, loads)? } else { Vec::new() };
        if ranges.len() < 2 {
            return place(pieces);
        }
        // Every load would leave a small file in every partition. So rows first go to ranges that each fit one load.
        let coarse = self.distribute(pieces, |day| ranges.partition_point(|start| *start <= day) as i32)?;
        let mut by_range = BTreeMap::<i32, Vec<DataFile>>::new();
        coarse.into_iter().for_each(|(range, file)| by_range.entry(range).or_default().push(file));
        let fine = by_range.values().map(|files| place(self.pieces(files)?));
        Ok(fine.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The first days of runs of partitions that each fit one load. None, if the partitions are few.
    fn ranges(&self, files: &[DataFile], loads: usize) -> Result<Vec<i32>> {
        let counts = row_groups(self.staging.store(), files, |group| {
            let mut counts = foldhash::HashMap::<i32, usize>::default();
            self.days.each_run(group.reader, |day, rows| *counts.entry(day).or_default() += rows)?;
            Ok(counts)
        })?;
        let mut partitions = BTreeMap::<i32, usize>::new();
        counts
            .into_iter()
            .flatten()
            .for_each(|(day, rows)| *partitions.entry(self.first_day(day)).or_default() += rows);
        let most = partitions.values().sum::<usize>() / loads * 3 / 4;
        let (mut starts, mut held) = (Vec::new(), most);
        for (first_day, rows) in partitions.iter().filter(|_| partitions.len() > 2 * loads) {
            if held + rows > most {
                starts.push(*first_day);
                held = 0;
            }
            held += rows;
        }
        Ok(starts)
    }

    fn pieces(&self, files: &[DataFile]) -> Result<Vec<Piece>> {
        let width = |field: &arrow::datatypes::FieldRef| field.data_type().primitive_width().unwrap_or(16);
        let row_bytes = self.schema.fields().iter().map(width).sum::<usize>() + size_of::<u32>();
        let most = (self.memory / (2 * rayon::current_num_threads())).max(1);
        let pieces = row_groups(self.staging.store(), files, |group| {
            let rows = group.metadata.num_rows() as usize;
            let bytes = rows * row_bytes + group.metadata.total_byte_size() as usize;
            let count = bytes.div_ceil(most).clamp(1, rows.max(1));
            let piece = |at: usize| {
                let range = std::iter::once(rows * at / count..rows * (at + 1) / count);
                let reader = group.reader.clone().rows(RowSelection::from_consecutive_ranges(range, rows));
                Piece { reader: reader.in_runs_of(rows.div_ceil(count)), bytes: bytes / count }
            };
            Ok((0..count).map(piece).collect::<Vec<_>>())
        })?;
        Ok(pieces.into_iter().flatten().collect())
    }

    /// Writes each row, in order, to the files of the group that its day is in.
    fn distribute(&self, mut pieces: Vec<Piece>, group_of: impl Fn(i32) -> i32 + Sync) -> Result<Vec<(i32, DataFile)>> {
        let sort = |batch: Result<RecordBatch>| {
            let (batch, mut rows) = (batch?, foldhash::HashMap::<i32, Vec<u32>>::default());
            let mut groups = foldhash::HashMap::default();
            for (row, day) in (0..).zip(self.days.of(batch.column(self.column))) {
                rows.entry(*groups.entry(day).or_insert_with(|| group_of(day))).or_default().push(row);
            }
            Ok(Sorted { batch, rows })
        };
        let (staging, mut files) = (self.staging.writing_behind(), Vec::new());
        while !pieces.is_empty() {
            let mut bytes = 0;
            let fitting = pieces.iter().take_while(|piece| {
                bytes += piece.bytes;
                bytes <= self.memory
            });
            let load: Vec<_> = pieces.drain(..fitting.count().max(1)).collect();
            let read = |piece: Piece| piece.reader.read(self.schema)?.map(sort).collect::<Result<Vec<_>>>();
            let load = load.into_par_iter().with_max_len(1).map(read).collect::<Result<Vec<_>>>()?;
            let mut groups = BTreeMap::<i32, Vec<(&RecordBatch, &[u32])>>::new();
            for Sorted { batch, rows } in load.iter().flatten() {
                rows.iter().for_each(|(group, rows)| groups.entry(*group).or_default().push((batch, rows)));
            }
            let write = |(group, runs): (i32, Vec<(&RecordBatch, &[u32])>)| {
                let mut writer =
                    staging.writer(self.schema.clone()).expecting(runs.iter().map(|run| run.1.len()).sum());
                runs.into_iter().try_for_each(|(batch, rows)| writer.write(batch.columns(), Some(rows)))?;
                Ok(writer.finish()?.into_iter().map(|file| (group, file)).collect::<Vec<_>>())
            };
            let written = groups.into_par_iter().map(write).collect::<Result<Vec<_>>>();
            staging.catch_up()?;
            files.extend(written?.concat());
        }
        Ok(files)
    }
}
