//! Writing the segments that a sub-batch changed or started.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringViewArray, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::Int64Type;

use super::files::{SegmentFiles, SourceFiles};
use super::segment::{Details, Links, Segment, integers};
use super::{HubStore, combined};
use crate::error::Result;
use crate::hub::NONE;
use crate::hub::column::Column;
use crate::hub::incoming::Incoming;
use crate::hub::plan::STEWARD_RULE;
use crate::hub::records::{BY_STEWARD, Counters, OWN_SOURCE, Origin, Record, Records};
use crate::lake::Changes;
use crate::text;

/// Wide records get shorter segments, so that one takes about this much memory at most.
const SEGMENT_BYTES: usize = 32 << 20;

/// One segment to write.
struct Task<'a> {
    /// `None` for a new segment.
    files: Option<&'a SegmentFiles>,
    already_read: Option<Segment>,
    /// Its records in the working set.
    records: Range<usize>,
}

/// The row from which a value of a rewritten column comes.
#[derive(Clone, Copy)]
enum Pick {
    Old(u32),
    New(u32),
}

/// One row of a segment's rewritten links.
#[derive(Clone, Copy)]
struct Row {
    golden_id: i64,
    /// Its row in the old links, or [`NONE`].
    old: u32,
    /// Its link in the working set, or [`NONE`] if it has not changed.
    link: u32,
}

impl HubStore<'_> {
    /// Stages the working set's changes. `read` holds the segments that are still in memory.
    pub(in crate::hub) fn rewrite(
        &self,
        incoming: &Incoming,
        records: &Records,
        read: Vec<Option<Segment>>,
    ) -> Result<Changes> {
        let size = (SEGMENT_BYTES / incoming.entity_bytes.max(1)).clamp(1, self.plan.tuning.segment_records);
        let tasks = self.tasks(records, read, size);
        let bytes = self.largest_segment() + size * incoming.entity_bytes;
        let mut changes = combined(self.in_lanes(tasks, bytes, |task| self.rewrite_segment(task, incoming, records))?);
        let Counters { last_golden_id, clock } = records.counters;
        let created = (records.all().len() - records.fetched) as i64;
        let counters = Counters { last_golden_id: last_golden_id + created, clock: clock + records.turns() };
        self.record_counters(counters, &mut changes);
        Ok(changes)
    }

    /// New records fill the last segment up to `size`, and then start others.
    fn tasks(&self, records: &Records, read: Vec<Option<Segment>>, size: usize) -> Vec<Task<'_>> {
        let all = records.all();
        let (mut tasks, mut start) = (Vec::new(), 0);
        for (number, (files, already_read)) in self.segments.iter().zip(read).enumerate() {
            let end = match self.segments.get(number + 1) {
                Some(next) => all.partition_point(|record| (record.id as u64) < next.first_id),
                // A rollback leaves a gap in the ids, and a segment has none.
                None if files.first_id + files.len() as u64 != records.counters.last_golden_id as u64 + 1 => {
                    records.fetched
                }
                None => all.len().min(records.fetched + size.saturating_sub(files.len())),
            };
            if all[start..end].iter().any(|record| record.changed || record.links_changed) {
                tasks.push(Task { files: Some(files), already_read, records: start..end });
            }
            start = end;
        }
        let new = |first: usize| Task { files: None, already_read: None, records: first..all.len().min(first + size) };
        tasks.extend((start..all.len()).step_by(size).map(new));
        tasks
    }

    fn rewrite_segment(&self, task: Task, incoming: &Incoming, records: &Records) -> Result<Changes> {
        let worked_on = &records.all()[task.records.clone()];
        let new = SegmentFiles { first_id: worked_on[0].id as u64, ..SegmentFiles::default() };
        let files = task.files.unwrap_or(&new);
        let mut segment =
            task.already_read.map_or_else(|| self.read_segment(files, |source| source == self.source), Ok)?;
        let mut changes = Changes::default();
        if worked_on.iter().any(|record| record.links_changed) {
            let position = segment.sources.iter().position(|links| links.source == self.source);
            let none = || self.read_links(self.source, &SourceFiles::default(), true);
            let mut old = position.map_or_else(none, |position| Ok(segment.sources.swap_remove(position)))?;
            old.fill_in(records, task.records.clone());
            let rows = merged_rows(integers(&old.golden_ids), records, task.records);
            let links = self.own_links(&old, &rows, incoming, records)?;
            changes.extend(self.write_links(files, &links)?);
            segment.sources.push(links);
        }
        if worked_on.iter().any(|record| record.changed) {
            segment.take_in(worked_on, self.staging.batch_id() as i64);
            let golden = segment.golden(self.plan)?;
            changes.extend(self.write_records(files, segment, golden)?);
        }
        Ok(changes)
    }

    /// Gathers the batch's source's links of one segment from the `old` ones and the entities.
    fn own_links(&self, old: &Links, rows: &[Row], incoming: &Incoming, records: &Records) -> Result<Links> {
        let (trust, mut values, mut clocks) = (self.plan.trust(self.source), Vec::new(), Vec::new());
        for (field, column) in records.pool.incoming.columns[..self.plan.fields.len()].iter().enumerate() {
            let entity = |link| Some(records.held(link, field).0).filter(|cell| *cell < incoming.len() as u32);
            let from = picks(rows, entity);
            clocks.push(gather_integers(&old.clocks[field], &from, |entity| records.clock_of(entity)));
            values.push(if trust.level(field) > 0 {
                gather(&old.values[field], &from, column)?
            } else {
                let excluded = new_null_array(&self.plan.fields[field].data_type(), 1);
                gather(&old.values[field], &picks(rows, |link| entity(link).map(|_| 0)), &excluded.into())?
            });
        }
        let golden_ids = Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.golden_id)));
        let details = old.details.as_ref().map(|old| self.own_details(old, rows, incoming, records)).transpose()?;
        Ok(Links { source: self.source, golden_ids, values, clocks, details })
    }

    fn own_details(&self, old: &Details, rows: &[Row], incoming: &Incoming, records: &Records) -> Result<Details> {
        let rules = &self.plan.rules.all;
        let names = rules.iter().map(|rule| Some(rule.name.as_str())).chain([Some(STEWARD_RULE), None]);
        let names: ArrayRef = Arc::new(names.collect::<StringViewArray>());
        let rule = |link| match records.link(link).origin {
            Origin::New { rule: BY_STEWARD } => Some(rules.len() as u32),
            Origin::New { rule } => Some(rule.min(rules.len() as u32 + 1)),
            Origin::Stored { .. } => None,
        };
        let ids = picks(rows, |link| rule(link).map(|_| records.link(link).identity));
        let changers = picks(rows, |link| Some(records.link(link).changed_by));
        let lineage = vec![
            gather_integers(&old.lineage[0], &changers, |_| self.staging.batch_id() as i64),
            gather_integers(&old.lineage[1], &changers, |entity| incoming.lineage(entity).0),
            gather_integers(&old.lineage[2], &changers, |entity| incoming.lineage(entity).1),
        ];
        let source = StringViewArray::from_iter_values([self.plan.source_name]);
        Ok(Details {
            sources: Arc::new(text::from_parts(vec![0; rows.len()].into(), Arc::new(source))),
            ids: gather(&old.ids, &ids, &incoming.identities.ids)?,
            rules: gather(&old.rules, &picks(rows, rule), &names.into())?,
            lineage,
        })
    }
}

impl Links {
    /// Takes in the references of some records of the working set that have been filled in.
    fn fill_in(&mut self, records: &Records, worked_on: Range<usize>) {
        let mut filled = records.filled_in(worked_on);
        filled.sort_unstable_by_key(|(_, field, ..)| *field);
        for filled in filled.chunk_by(|a, b| a.1 == b.1) {
            let field = filled[0].1;
            let mut ids: Vec<_> = self.values[field].as_primitive::<Int64Type>().iter().collect();
            let mut clocks = integers(&self.clocks[field]).to_vec();
            for (row, _, cell, clock) in filled {
                let place = records.pool.place(field, *cell).map(|(column, row)| column.locate(row));
                ids[*row as usize] = place.map(|(part, row)| integers(&part.array)[row]);
                clocks[*row as usize] = *clock;
            }
            (self.values[field], self.clocks[field]) =
                (Arc::new(Int64Array::from(ids)), Arc::new(Int64Array::from(clocks)));
        }
    }
}

impl Segment {
    /// Notes which records a batch changed or end-dated, and appends those that it created.
    fn take_in(&mut self, worked_on: &[Record], batch_id: i64) {
        let mut position = 0;
        for record in worked_on.iter().filter(|record| record.changed) {
            position += self.ids[position..].iter().take_while(|id| **id < record.id).count();
            if position == self.ids.len() {
                self.ids.push(record.id);
                self.live.push(record.live);
                self.batch_ids.push(batch_id);
            } else {
                (self.live[position], self.batch_ids[position]) = (record.live, batch_id);
            }
        }
    }
}

/// The source's links in one segment: the old rows, with the working set's in place of those of records that changed.
fn merged_rows(old_golden_ids: &[i64], records: &Records, worked_on: Range<usize>) -> Vec<Row> {
    let mut rows = Vec::with_capacity(old_golden_ids.len() + worked_on.len());
    let mut old = old_golden_ids.iter().zip(0..).map(|(&golden_id, old)| Row { golden_id, old, link: NONE }).peekable();
    for number in (worked_on.start as u32..worked_on.end as u32).filter(|number| records.record(*number).links_changed)
    {
        let golden_id = records.record(number).id;
        while let Some(row) = old.next_if(|row| row.golden_id <= golden_id) {
            rows.extend((row.golden_id < golden_id).then_some(row));
        }
        let first = rows.len();
        rows.extend(records.links_of(number).filter(|link| records.link(*link).source == OWN_SOURCE).map(|link| {
            match records.link(link).origin {
                Origin::Stored { row } if records.link(link).changed_by == NONE => {
                    Row { golden_id, old: row, link: NONE }
                }
                Origin::Stored { row } => Row { golden_id, old: row, link },
                Origin::New { .. } => Row { golden_id, old: NONE, link },
            }
        }));
        rows[first..].reverse();
    }
    rows.extend(old);
    rows
}

/// For each row, the new row that `new` gives its changed link, or else its old one.
fn picks(rows: &[Row], new: impl Fn(u32) -> Option<u32>) -> Vec<Pick> {
    let pick = |row: &Row| if row.link == NONE { None } else { new(row.link) };
    rows.iter().map(|row| pick(row).map_or(Pick::Old(row.old), Pick::New)).collect()
}

fn gather(old: &ArrayRef, picks: &[Pick], new: &Column) -> Result<ArrayRef> {
    let arrays: Vec<_> = new.parts.iter().map(|part| &part.array).chain([old]).map(AsRef::as_ref).collect();
    let place = |pick: &Pick| match *pick {
        Pick::Old(row) => (new.parts.len(), row as usize),
        Pick::New(row) => new.place(row as usize),
    };
    Ok(interleave(&arrays, &picks.iter().map(place).collect::<Vec<_>>())?)
}

fn gather_integers(old: &ArrayRef, picks: &[Pick], new: impl Fn(u32) -> i64) -> ArrayRef {
    let old = integers(old);
    let value = |pick: &Pick| match *pick {
        Pick::Old(row) => old[row as usize],
        Pick::New(row) => new(row),
    };
    Arc::new(Int64Array::from(picks.iter().map(value).collect::<Vec<_>>()))
}
