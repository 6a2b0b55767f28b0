//! Reading the selected records, with all their links, into a working set.

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::compute::FilterBuilder;
use arrow::datatypes::Int64Type;
use indexmap::IndexSet;

use super::HubStore;
use super::files::SegmentFiles;
use super::segment::Segment;
use super::select::{KnownLink, Selection};
use crate::error::Result;
use crate::hub::NONE;
use crate::hub::column::{Column, with_own_text};
use crate::hub::incoming::Incoming;
use crate::hub::records::{Link, OWN_SOURCE, Origin, Record, Stored};
use crate::hub::values::Values;

/// Beyond this, filling fresh memory with segments that are mostly not wanted costs as much as reading them twice.
const KEPT_BYTES: usize = 64 << 20;

/// The wanted part of one segment.
#[derive(Default)]
struct Part {
    records: Vec<Record>,
    /// Their records are numbered within the part.
    links: Vec<Link>,
    /// For each source, its links' values by field and then their clocks by field.
    columns: Vec<Vec<ArrayRef>>,
}

impl HubStore<'_> {
    /// Also returns some of the segments that it read, so that a rewrite need not read them again.
    pub(in crate::hub) fn fetch(
        &self,
        incoming: &Incoming,
        selection: &Selection,
        known: &[Vec<KnownLink>],
    ) -> Result<(Stored, Vec<Option<Segment>>)> {
        let others = self.segments.iter().flat_map(|files| files.sources.keys().copied());
        let sources: IndexSet<u64> = [self.source].into_iter().chain(others).collect();
        let tasks = self.segments.iter().zip(&selection.wanted).zip(known).zip(self.worth_keeping(selection));
        let fetched = self.in_lanes(tasks.collect(), self.largest_segment(), |(((files, wanted), known), keep)| {
            if wanted.is_empty() {
                return Ok((Part::default(), None));
            }
            let segment = self.read_segment(files, |source| keep && source == self.source)?;
            let part = Part::of(&segment, wanted, known, &sources)?;
            let shares_text = keep || !wanted.contains(&false);
            Ok((if shares_text { part } else { part.with_own_text() }, keep.then_some(segment)))
        })?;
        let (parts, segments): (Vec<_>, _) = fetched.into_iter().unzip();
        Ok((self.join(parts, &sources, incoming.len()), segments))
    }

    /// Which segments to hold in memory until they are rewritten.
    fn worth_keeping(&self, selection: &Selection) -> Vec<bool> {
        let mut kept_bytes = 0;
        let keep = |(files, wanted): (&SegmentFiles, &Vec<bool>)| {
            let is_mostly_wanted = 2 * wanted.iter().filter(|wanted| **wanted).count() >= files.len();
            let room = if is_mostly_wanted { selection.spare_bytes } else { selection.spare_bytes.min(KEPT_BYTES) };
            let keep = !wanted.is_empty() && kept_bytes + files.memory_size(self.plan) <= room;
            kept_bytes += if keep { files.memory_size(self.plan) } else { 0 };
            keep
        };
        self.segments.iter().zip(&selection.wanted).map(keep).collect()
    }

    fn join(&self, parts: Vec<Part>, sources: &IndexSet<u64>, entities: usize) -> Stored {
        let fields = self.plan.fields.len();
        let pieces = |column: usize| parts.iter().flat_map(|part| &part.columns).map(move |columns| &columns[column]);
        let column = |field: usize| Column::new(pieces(field).cloned().chain([self.plan.fields[field].fallback()]));
        let values = (0..fields).map(column).collect();
        let clock_values = |clocks: &ArrayRef| clocks.as_primitive::<Int64Type>().values().clone();
        let clocks = (0..fields).map(|field| pieces(fields + field).map(clock_values).collect()).collect();

        let mut records = Vec::with_capacity(parts.iter().map(|part| part.records.len()).sum::<usize>() + entities);
        let mut links = Vec::with_capacity(parts.iter().map(|part| part.links.len()).sum::<usize>() + entities);
        for mut part in parts {
            part.links.iter_mut().for_each(|link| link.record += records.len() as u32);
            links.extend(part.links);
            records.extend(part.records);
        }
        let trusts = sources.iter().map(|source| self.plan.trust(*source)).collect();
        Stored { records, links, values: Values::new(self.plan, values), clocks, trusts }
    }
}

impl Part {
    fn of(segment: &Segment, wanted: &[bool], known: &[KnownLink], sources: &IndexSet<u64>) -> Result<Self> {
        let mut part = Self::default();
        let mut numbers = vec![NONE; segment.ids.len()];
        for (position, _) in wanted.iter().enumerate().filter(|(_, wanted)| **wanted) {
            numbers[position] = part.records.len() as u32;
            part.records.push(Record::new(segment.ids[position], segment.live[position]));
        }
        for links in &segment.sources {
            let source = sources.get_index_of(&links.source).unwrap_or_default() as u16;
            let mut known = known.iter().filter(|_| source == OWN_SOURCE).peekable();
            let records: Vec<u32> = segment.positions(links)?.into_iter().map(|position| numbers[position]).collect();
            for (row, &record) in (0..).zip(&records).filter(|(_, record)| **record != NONE) {
                let identity = known.next_if(|link| link.row == row).map_or(NONE, |link| link.identity);
                part.links.push(Link::new(record, source, identity, Origin::Stored { row }));
            }
            let chosen = BooleanArray::from(records.iter().map(|record| *record != NONE).collect::<Vec<_>>());
            let chosen = FilterBuilder::new(&chosen).optimize().build();
            let columns = links.values.iter().chain(&links.clocks);
            part.columns.push(columns.map(|column| chosen.filter(column)).collect::<Result<_, _>>()?);
        }
        Ok(part)
    }

    /// Copies the text, which would otherwise keep the whole segment's in memory.
    fn with_own_text(mut self) -> Self {
        self.columns.iter_mut().flatten().for_each(|column| *column = with_own_text(column));
        self
    }
}
