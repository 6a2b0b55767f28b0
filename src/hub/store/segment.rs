//! One segment in memory: reading it, deriving its golden values, and writing it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, StringViewArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{interleave, take};
use arrow::datatypes::{Field, Int64Type};

use super::files::{
    LAYOUT_NOTE, SEGMENT_NOTE, SOURCE_NOTE, SegmentFiles, SourceFiles, TEXT_NOTE, link_column, record_column,
};
use super::{HubStore, combined, index};
use crate::error::{Problem, Result};
use crate::hub::column::text_bytes;
use crate::hub::plan::{Offer, Plan, steward_key};
use crate::lake::Changes;

/// Consecutive golden records and all their links.
#[derive(Default)]
pub(crate) struct Segment {
    /// Ascending.
    pub(super) ids: Vec<i64>,
    /// The batch that last changed each record.
    pub(super) batch_ids: Vec<i64>,
    pub(super) live: Vec<bool>,
    pub(super) sources: Vec<Links>,
}

/// One source's links in one segment, in order of golden id.
pub(super) struct Links {
    pub source: u64,
    pub golden_ids: ArrayRef,
    /// For each field.
    pub values: Vec<ArrayRef>,
    pub clocks: Vec<ArrayRef>,
    /// Read only if the links may be written again.
    pub details: Option<Details>,
}

/// The columns of `links` on which golden values do not depend.
pub(super) struct Details {
    pub sources: ArrayRef,
    pub ids: ArrayRef,
    pub rules: ArrayRef,
    pub lineage: Vec<ArrayRef>,
}

pub(crate) fn integers(column: &ArrayRef) -> &[i64] {
    column.as_primitive::<Int64Type>().values()
}

/// The tags of some records, if the model has any. One whose condition cannot be evaluated is not applied.
fn tags(plan: &Plan, golden: &[ArrayRef]) -> Result<Option<ArrayRef>> {
    let (tags, records) = (&plan.expressions.tags, golden[0].len());
    if tags.is_empty() {
        return Ok(None);
    }
    let truths: Vec<_> =
        tags.iter().map(|(_, rule)| rule.evaluate(golden, records).values.as_boolean().clone()).collect();
    let (mut applied, mut offsets) = (Vec::new(), vec![0]);
    for record in 0..records {
        applied.extend(
            (0..).zip(&truths).filter(|(_, truth)| truth.is_valid(record) && truth.value(record)).map(|(tag, _)| tag),
        );
        offsets.push(applied.len() as i32);
    }
    let names =
        take(&StringViewArray::from_iter_values(tags.iter().map(|(name, _)| name)), &UInt32Array::from(applied), None)?;
    let field = Arc::new(Field::new_list_field(names.data_type().clone(), true));
    Ok(Some(Arc::new(ListArray::try_new(field, OffsetBuffer::new(offsets.into()), names, None)?)))
}

impl Segment {
    /// The place of each link's record in the segment.
    pub(super) fn positions(&self, links: &Links) -> Result<Vec<usize>> {
        let mut position = 0;
        let find = |id: &i64| {
            position += self.ids[position..].iter().take_while(|earlier| *earlier < id).count();
            let damaged =
                || Problem::new(format!("the hub has a link to golden record {id}, and no such record")).refused();
            (self.ids.get(position) == Some(id)).then_some(position).ok_or_else(damaged)
        };
        integers(&links.golden_ids).iter().map(find).collect()
    }

    /// For each field, the surviving value of each record.
    pub(super) fn golden(&self, plan: &Plan) -> Result<Vec<ArrayRef>> {
        let positions = self.sources.iter().map(|links| self.positions(links)).collect::<Result<Vec<_>>>()?;
        let trusts: Vec<_> = self.sources.iter().map(|links| plan.trust(links.source)).collect();
        let survivors = |field: usize| {
            let fallback = plan.fields[field].fallback();
            let mut arrays: Vec<&dyn Array> = self.sources.iter().map(|links| links.values[field].as_ref()).collect();
            let mut best: Vec<Offer> = vec![0; self.ids.len()];
            let mut picks = vec![(arrays.len(), 0); self.ids.len()];
            for (source, links) in self.sources.iter().enumerate() {
                let nulls = links.values[field].nulls();
                for (row, (&record, clock)) in positions[source].iter().zip(integers(&links.clocks[field])).enumerate()
                {
                    let offer = trusts[source].offer(field, *clock);
                    if offer > best[record] && nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                        (best[record], picks[record]) = (offer, (source, row));
                    }
                }
            }
            if best.contains(&0) {
                arrays.push(&fallback);
            }
            Ok(interleave(&arrays, &picks)?)
        };
        (0..plan.fields.len()).map(survivors).collect()
    }
}

impl HubStore<'_> {
    /// Reads the details of only those sources' links for which `in_full` holds.
    pub(super) fn read_segment(&self, files: &SegmentFiles, in_full: impl Fn(u64) -> bool) -> Result<Segment> {
        use record_column::{BATCH_ID, GOLDEN_ID, LIVE};
        let records = self.tables.records.project(&[GOLDEN_ID, BATCH_ID, LIVE])?.read(&self.staging, &files.records)?;
        let sources = files.sources.iter().map(|(source, files)| self.read_links(*source, files, in_full(*source)));
        Ok(Segment {
            ids: integers(records.column(GOLDEN_ID)).to_vec(),
            batch_ids: integers(records.column(BATCH_ID)).to_vec(),
            live: records.column(LIVE).as_boolean().values().iter().collect(),
            sources: sources.collect::<Result<_>>()?,
        })
    }

    pub(super) fn read_links(&self, source: u64, files: &SourceFiles, in_full: bool) -> Result<Links> {
        use link_column::{FIRST_FIELD, GOLDEN_ID, ID, RULE, SOURCE};
        let read = |columns: Vec<usize>| -> Result<_> {
            Ok(self.tables.links.project(&columns)?.read(&self.staging, &files.links)?.into_parts().1)
        };
        let fields = FIRST_FIELD..FIRST_FIELD + self.plan.fields.len();
        let details = [SOURCE, ID, RULE].into_iter().chain(fields.end..self.tables.links.schema.fields().len());
        let details = in_full.then(|| read(details.collect())).transpose()?.map(|columns| Details {
            sources: columns[0].clone(),
            ids: columns[1].clone(),
            rules: columns[2].clone(),
            lineage: columns[3..].to_vec(),
        });
        let mut values = read([GOLDEN_ID].into_iter().chain(fields).collect())?;
        let mut clocks = self.tables.clocks.read(&self.staging, &files.clocks)?.into_parts().1;
        // Until links are updated, all their fields have the same clocks, and one copy is enough.
        for field in 1..clocks.len() {
            if integers(&clocks[field]) == integers(&clocks[field - 1]) {
                clocks[field] = clocks[field - 1].clone();
            }
        }
        Ok(Links { source, golden_ids: values.remove(0), values, clocks, details })
    }

    /// Stages one source's links in place of those in `files`.
    pub(super) fn write_links(&self, files: &SegmentFiles, links: &Links) -> Result<Changes> {
        let (old_links, old_clocks) =
            files.sources.get(&links.source).map_or((&[][..], &[][..]), |old| (&old.links, &old.clocks));
        let Some(Details { sources, ids, rules, lineage }) = &links.details else { return Ok(Changes::default()) };
        let columns = [sources, ids, &links.golden_ids, rules].into_iter().chain(&links.values).chain(lineage);
        let columns: Vec<_> = columns.cloned().collect();
        let text_bytes = columns.iter().map(text_bytes).sum::<usize>() as u64;
        let notes = [(SEGMENT_NOTE, files.first_id), (SOURCE_NOTE, links.source), (TEXT_NOTE, text_bytes)];
        let table = if links.source == steward_key() { &self.tables.edits } else { &self.tables.links };
        Ok(combined([
            table.replace(&self.staging, old_links, (&columns, None), &notes)?,
            self.tables.clocks.replace(&self.staging, old_clocks, (&links.clocks, None), &notes[..2])?,
        ]))
    }

    /// Stages a segment's records and their index in place of those in `files`.
    pub(super) fn write_records(
        &self,
        files: &SegmentFiles,
        segment: Segment,
        golden: Vec<ArrayRef>,
    ) -> Result<Changes> {
        let [ids, batch_ids] =
            [segment.ids, segment.batch_ids].map(|column| Arc::new(Int64Array::from(column)) as ArrayRef);
        let live = BooleanArray::from(segment.live);
        let live_rows: Option<Vec<u32>> = (live.false_count() > 0).then(|| live.values().set_indices_u32().collect());
        let tags = tags(self.plan, &golden)?;
        let public = [&[ids.clone()][..], &golden, tags.as_slice(), std::slice::from_ref(&batch_ids)].concat();
        let index = index::build(self.plan, golden, &live);
        let private = [vec![ids, batch_ids, Arc::new(live)], index].concat();
        let notes = [(SEGMENT_NOTE, files.first_id), (LAYOUT_NOTE, self.layout)];
        Ok(combined([
            self.tables.golden.replace(&self.staging, &files.golden, (&public, live_rows.as_deref()), &notes[..1])?,
            self.tables.records.replace(&self.staging, &files.records, (&private, None), &notes)?,
        ]))
    }
}
