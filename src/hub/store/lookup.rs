//! Finding a few records or links, without reading the rest of the hub.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_empty_array};
use arrow::compute::{concat_batches, filter_record_batch};
use hashbrown::HashMap;
use parquet::arrow::arrow_reader::RowSelection;
use rayon::prelude::*;

use super::decisions::int64;
use super::files::{GOLDEN_ID, SegmentFiles, link_column, record_column};
use super::segment::{Details, Links, Segment, integers};
use super::{HubStore, Table};
use crate::error::{Error, Problem, Result};
use crate::hub::column::Column;
use crate::hub::plan::source_key;
use crate::lake::{DataFile, FileReader, Staging};
use crate::quarantine::Ids;
use crate::text;

/// Where a link is stored. It holds until the hub next changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LinkPlace {
    pub golden_id: i64,
    pub(super) source: u64,
    /// Its row among its segment's links of its source.
    pub(super) row: usize,
}

impl Table {
    /// Each of some ascending runs of the rows of some files, as far as the files have it. No page is read twice.
    pub(super) fn read_runs(
        &self,
        staging: &Staging,
        files: &[DataFile],
        runs: &[Range<usize>],
    ) -> Result<Vec<RecordBatch>> {
        let (mut batches, mut first) = (Vec::new(), 0);
        for file in files {
            let count = file.rows as usize;
            let own = runs.iter().map(|run| run.start.saturating_sub(first)..run.end.saturating_sub(first).min(count));
            let own: Vec<_> = own.filter(|run| !run.is_empty()).collect();
            first += count;
            if !own.is_empty() {
                let reader = FileReader::open(staging.store(), file)?
                    .rows(RowSelection::from_consecutive_ranges(own.into_iter(), count));
                batches.extend(reader.read(&self.schema)?.collect::<Result<Vec<_>>>()?);
            }
        }
        let (all, mut taken) = (concat_batches(&self.schema, &batches)?, 0);
        let own = |run: &Range<usize>| {
            let rows = all.slice(taken, run.len().min(all.num_rows() - taken));
            taken += rows.num_rows();
            rows
        };
        Ok(runs.iter().map(own).collect())
    }

    /// For each of some golden ids, the rows of some files that have it in a column that ascends.
    pub(super) fn rows_of(
        &self,
        staging: &Staging,
        files: &[DataFile],
        column: usize,
        ids: &[i64],
    ) -> Result<Vec<Range<usize>>> {
        let stored = self.project(&[column])?.read(staging, files)?;
        let stored = integers(stored.column(0));
        Ok(ids
            .iter()
            .map(|id| stored.partition_point(|own| own < id)..stored.partition_point(|own| own <= id))
            .collect())
    }
}

impl HubStore<'_> {
    /// The number of the segment that has a golden id, if any has.
    pub(super) fn segment_number(&self, id: i64) -> usize {
        self.segments.partition_point(|files| files.first_id as i64 <= id).saturating_sub(1)
    }

    pub(super) fn segment_of(&self, id: i64) -> Result<&SegmentFiles> {
        let holds =
            |files: &&SegmentFiles| (files.first_id..files.first_id + files.len() as u64).contains(&(id as u64));
        let unknown = || Problem::new(format!("`{}` has no golden record {id}", self.entity)).invalid();
        self.segments.get(self.segment_number(id)).filter(holds).ok_or_else(unknown)
    }

    /// Some ascending golden ids, all of which exist, cut up by their segments.
    pub(super) fn by_segment<'i>(&self, ids: &'i [i64]) -> Vec<(&SegmentFiles, &'i [i64])> {
        let runs = ids.chunk_by(|a, b| self.segment_number(*a) == self.segment_number(*b));
        runs.map(|ids| (&self.segments[self.segment_number(ids[0])], ids)).collect()
    }

    /// Fails unless each of some records is live, or else unless each is end-dated.
    pub(crate) fn check_live(&self, ids: &[i64], live: bool) -> Result<()> {
        let mut ids = ids.to_vec();
        ids.sort_unstable();
        ids.iter().try_for_each(|id| self.segment_of(*id).map(drop))?;
        let states = self.tables.records.project(&[record_column::LIVE])?;
        let find_other = |(files, ids): (&SegmentFiles, &[i64])| {
            let states = states.read(&self.staging, &files.records)?;
            let is_other =
                |id: &&i64| states.column(0).as_boolean().value((**id as u64 - files.first_id) as usize) != live;
            Ok(ids.iter().find(is_other).copied())
        };
        let others = self.by_segment(&ids).into_par_iter().map(find_other).collect::<Result<Vec<_>>>()?;
        let other = others.into_iter().flatten().next();
        if live && other.is_none() {
            return Ok(());
        }
        let refuse = |message: String, hint: String| -> Error { Problem::new(message).hint(hint).refused() };
        let merged = self.merges()?.into_iter().find(|(id, _)| ids.binary_search(id).is_ok());
        match (merged, other) {
            (Some((id, survivor)), _) => {
                Err(refuse(format!("golden record {id} was merged into {survivor}"), format!("use {survivor}")))
            }
            (_, Some(id)) if live => {
                Err(refuse(format!("golden record {id} is end-dated"), "`golden restore` brings it back".into()))
            }
            (_, Some(id)) => Err(Problem::new(format!("golden record {id} is not end-dated")).refused()),
            (None, None) => Ok(()),
        }
    }

    /// The links that some ids of a source have. An id is written as `links` prints it.
    pub(crate) fn find_links_by_id(&self, source: &str, ids: &[&str]) -> Result<Vec<Option<LinkPlace>>> {
        let source = source_key(source);
        let mut found: HashMap<&str, Option<LinkPlace>> = ids.iter().map(|id| (*id, None)).collect();
        let stored_ids = self.tables.links.project(&[link_column::ID])?;
        let golden_ids = self.tables.links.project(&[link_column::GOLDEN_ID])?;
        let search = |files: &SegmentFiles| {
            let Some(own) = files.sources.get(&source) else { return Ok(Vec::new()) };
            let stored = text::views(stored_ids.read(&self.staging, &own.links)?.column(0))?;
            let hit = |(row, id): (usize, Option<&str>)| Some((*found.get_key_value(id?)?.0, row));
            let hits: Vec<_> = stored.iter().enumerate().filter_map(hit).collect();
            let golden_ids = golden_ids.read(&self.staging, if hits.is_empty() { &[] } else { &own.links })?;
            let place = |row: usize| LinkPlace { golden_id: integers(golden_ids.column(0))[row], source, row };
            Ok(hits.into_iter().map(|(id, row)| (id, Some(place(row)))).collect())
        };
        let hits = self.segments.par_iter().map(search).collect::<Result<Vec<Vec<_>>>>()?;
        found.extend(hits.into_iter().flatten());
        Ok(ids.iter().map(|id| found[id]).collect())
    }

    /// Those of some open entries of the source whose entities have links, each with the batch that last changed its link.
    pub(crate) fn linked_entries(&self, entries: &Ids) -> Result<Vec<(i64, u64)>> {
        let links = self.tables.links.project(&[link_column::ID, link_column::FIRST_FIELD + self.plan.fields.len()])?;
        let mut wanted = HashMap::<Vec<u8>, Vec<i64>>::new();
        for file in self.snapshot.files(&self.tables.entry_ids.id) {
            let rows = self.tables.entry_ids.read(&self.staging, std::slice::from_ref(file))?;
            let ids = Column::from(rows.column(1).clone());
            for (entry, id) in integers(rows.column(0)).iter().zip(ids.all_bytes()) {
                if let Some(id) = id.filter(|_| entries.contains(entry)) {
                    wanted.entry(id.to_vec()).or_default().push(*entry);
                }
            }
        }
        let search = |files: &SegmentFiles| {
            let Some(own) = files.sources.get(&self.source) else { return Ok(Vec::new()) };
            let rows = links.read(&self.staging, &own.links)?;
            let ids = Column::from(rows.column(0).clone());
            let linked = ids.all_bytes().zip(integers(rows.column(1))).flat_map(|(id, batch)| {
                id.and_then(|id| wanted.get(id)).into_iter().flatten().map(move |entry| (*entry, *batch as u64))
            });
            Ok(Vec::from_iter(linked))
        };
        Ok(self.segments.par_iter().map(search).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Some ascending records of one segment with all their links, each as a segment of its own.
    pub(super) fn read_records(&self, files: &SegmentFiles, ids: &[i64]) -> Result<Vec<Segment>> {
        let links = |(source, files): (&u64, &super::files::SourceFiles)| {
            let rows = self.tables.links.rows_of(&self.staging, &files.links, link_column::GOLDEN_ID, ids)?;
            let links = self.tables.links.read_runs(&self.staging, &files.links, &rows)?.into_iter();
            let own = links.zip(self.tables.clocks.read_runs(&self.staging, &files.clocks, &rows)?);
            Ok(own.map(|(links, clocks)| Links::of_columns(*source, links.columns(), clocks.into_parts().1)).collect())
        };
        let by_source = files.sources.par_iter().map(links).collect::<Result<Vec<Vec<_>>>>()?;
        let mut by_source: Vec<_> = by_source.into_iter().map(Vec::into_iter).collect();
        let record = |(id, state): (&i64, Option<(i64, bool)>)| {
            let ((batch_id, live), sources) =
                (state.unwrap_or_default(), by_source.iter_mut().filter_map(Iterator::next));
            Segment { ids: vec![*id], batch_ids: vec![batch_id], live: vec![live], sources: sources.collect() }
        };
        Ok(ids.iter().zip(self.states_in(&files.records, files.first_id, ids)?).map(record).collect())
    }

    /// For each of some ascending records, if some files of `records` that start with `first_id` have it: the batch that
    /// last changed it, and whether it is live.
    pub(super) fn states_in(&self, files: &[DataFile], first_id: u64, ids: &[i64]) -> Result<Vec<Option<(i64, bool)>>> {
        let table = self.tables.records.project(&[record_column::BATCH_ID, record_column::LIVE])?;
        let rows: Vec<_> = ids.iter().map(|id| (*id as u64 - first_id) as usize).map(|row| row..row + 1).collect();
        let state = |row: &RecordBatch| Some((*integers(row.column(0)).first()?, row.column(1).as_boolean().value(0)));
        Ok(table.read_runs(&self.staging, files, &rows)?.iter().map(state).collect())
    }

    /// The values of one link, for each field in an array of one row.
    pub(in crate::hub) fn link_values(&self, link: LinkPlace) -> Result<Vec<ArrayRef>> {
        let files = self.segment_of(link.golden_id)?.sources.get(&link.source).map_or(&[][..], |own| &own.links);
        let rows =
            self.tables.links.read_runs(&self.staging, files, std::slice::from_ref(&(link.row..link.row + 1)))?;
        Ok(rows[0].columns()[link_column::FIRST_FIELD..][..self.plan.fields.len()].to_vec())
    }

    /// The end-dated records of one segment: their golden ids, and the values that they had.
    pub(crate) fn end_dated(&self, number: usize) -> Result<RecordBatch> {
        let files = &self.segments[number];
        let has_none = files.golden.iter().map(|file| file.rows as usize).sum::<usize>() == files.len();
        let segment = if has_none { Segment::default() } else { self.read_segment(files, |_| false)? };
        let mut is_ended = vec![false; segment.ids.len()];
        for links in &segment.sources {
            // A record that was merged away has no links.
            segment.positions(links)?.into_iter().for_each(|position| is_ended[position] = !segment.live[position]);
        }
        let mut columns = vec![(GOLDEN_ID, int64(segment.ids.iter().copied()))];
        let golden = match has_none {
            true => self.plan.fields.iter().map(|field| new_empty_array(&field.data_type())).collect(),
            false => segment.golden(self.plan)?,
        };
        columns.extend(self.plan.fields.iter().map(|field| field.name()).zip(golden));
        Ok(filter_record_batch(&RecordBatch::try_from_iter(columns)?, &is_ended.into())?)
    }

    /// The golden values of one record, likewise.
    pub(in crate::hub) fn golden_values(&self, id: i64) -> Result<Vec<ArrayRef>> {
        self.read_records(self.segment_of(id)?, &[id])?[0].golden(self.plan)
    }
}

impl Links {
    /// From every column of `links`.
    fn of_columns(source: u64, columns: &[ArrayRef], clocks: Vec<ArrayRef>) -> Self {
        use link_column::{FIRST_FIELD, GOLDEN_ID, ID, RULE, SOURCE};
        let (values, lineage) = columns[FIRST_FIELD..].split_at(clocks.len());
        let [sources, ids, golden_ids, rules] = [SOURCE, ID, GOLDEN_ID, RULE].map(|at| columns[at].clone());
        let details = Some(Details { sources, ids, rules, lineage: lineage.to_vec() });
        Self { source, golden_ids, values: values.to_vec(), clocks, details }
    }
}
