//! Which source each golden value came from, and which others hold the same.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, RecordBatch, StringViewArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::HubStore;
use super::decisions::int64;
use super::files::GOLDEN_ID;
use super::segment::{Segment, integers};
use super::show::printed;
use crate::error::Result;
use crate::hub::column::Column;
use crate::hub::plan::{Offer, Plan};
use crate::text;

/// Where the sources of a segment stand on one field.
pub(super) struct Stances {
    /// By record: the place, among the segment's sources, of the one whose value survives.
    pub origins: Vec<Option<usize>>,
    /// By record and then source: whether a link of it holds the golden value.
    pub agrees: Vec<bool>,
    /// Likewise, whether one holds another.
    pub disagrees: Vec<bool>,
}

/// The columns of `agreement.<entity>`.
pub(crate) fn agreement_schema() -> SchemaRef {
    let texts = ["field", "value", "source"].map(|name| Field::new(name, DataType::Utf8View, true));
    let lists =
        ["agreeing", "disagreeing"].map(|name| Field::new(name, DataType::new_list(DataType::Utf8View, true), true));
    let fields = [Field::new(GOLDEN_ID, DataType::Int64, true)].into_iter().chain(texts).chain(lists);
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

impl Segment {
    /// The name of each source, which must have been read in full. It is empty for one that has no link here.
    pub(super) fn source_names(&self) -> Vec<String> {
        let details = self.sources.iter().map(|links| links.details.as_ref().filter(|own| !own.sources.is_empty()));
        details.map(|details| details.and_then(|own| printed(&own.sources, 0)).unwrap_or_default()).collect()
    }

    /// `golden` has the field's value for each record.
    pub(super) fn stances(&self, plan: &Plan, field: usize, golden: &ArrayRef) -> Result<Stances> {
        let (golden, records, count) = (Column::from(golden.clone()), self.ids.len(), self.sources.len());
        let (mut origins, mut best): (_, Vec<Offer>) = (vec![None; records], vec![0; records]);
        let (mut agrees, mut disagrees) = (vec![false; records * count], vec![false; records * count]);
        for (source, links) in self.sources.iter().enumerate() {
            let (trust, values) = (plan.trust(links.source), Column::from(links.values[field].clone()));
            let held = self.positions(links)?.into_iter().zip(integers(&links.clocks[field])).zip(values.all_bytes());
            for ((record, clock), value) in held.filter(|(_, value)| value.is_some() && trust.level(field) > 0) {
                let stance = if value == golden.bytes(record) { &mut agrees } else { &mut disagrees };
                stance[record * count + source] = true;
                if trust.offer(field, *clock) > best[record] {
                    (origins[record], best[record]) = (Some(source), trust.offer(field, *clock));
                }
            }
        }
        Ok(Stances { origins, agrees, disagrees })
    }
}

impl HubStore<'_> {
    pub(crate) fn segment_count(&self) -> usize {
        self.segments.len()
    }

    /// One segment's rows of `agreement.<entity>`: for each field, one for each live record that has a value.
    pub(crate) fn agreement(&self, number: usize) -> Result<Vec<RecordBatch>> {
        let segment = self.read_segment(&self.segments[number], |_| true)?;
        let (names, count) = (StringViewArray::from_iter_values(segment.source_names()), segment.sources.len());
        let mut by_name: Vec<u32> = (0..count as u32).collect();
        by_name.sort_by_key(|source| names.value(*source as usize));
        let named = |sources: Vec<u32>| take(&names, &UInt32Array::from(sources), None);
        let of_field = |(field, golden): (usize, ArrayRef)| {
            let Stances { origins, agrees, disagrees } = segment.stances(self.plan, field, &golden)?;
            let held = origins.iter().enumerate().filter(|(record, _)| segment.live[*record]);
            let (records, origins): (Vec<u32>, Vec<u32>) =
                held.filter_map(|(record, origin)| Some((record as u32, (*origin)? as u32))).unzip();
            let lists = |is_among: &[bool]| -> Result<ArrayRef> {
                let of =
                    |record: u32| by_name.iter().filter(move |at| is_among[record as usize * count + **at as usize]);
                let offsets = OffsetBuffer::from_lengths(records.iter().map(|record| of(*record).count()));
                let items = named(records.iter().flat_map(|record| of(*record)).copied().collect())?;
                Ok(Arc::new(ListArray::new(
                    Field::new_list_field(DataType::Utf8View, true).into(),
                    offsets,
                    items,
                    None,
                )))
            };
            let name = self.plan.fields[field].name();
            let columns = vec![
                int64(records.iter().map(|record| segment.ids[*record as usize])),
                Arc::new(StringViewArray::from_iter_values(records.iter().map(|_| name))),
                Arc::new(text::views(&take(&golden, &UInt32Array::from(records.clone()), None)?)?),
                named(origins)?,
                lists(&agrees)?,
                lists(&disagrees)?,
            ];
            Ok(RecordBatch::try_new(agreement_schema(), columns)?)
        };
        segment.golden(self.plan)?.into_iter().enumerate().map(of_field).collect()
    }
}
