//! Bringing the hub's files into line with a model that has changed.

use arrow::array::ArrayRef;

use super::files::{LAYOUT_NOTE, SegmentFiles, note};
use super::segment::Segment;
use super::{HubStore, Tables, combined};
use crate::error::Result;
use crate::hub::column::Column;
use crate::lake::Changes;

impl HubStore<'_> {
    /// Declares every table, and rewrites the segments that have other columns, another survivorship or another index.
    pub(super) fn refresh(&self) -> Result<Changes> {
        let Tables { golden, links, clocks, records, quarantine, resolved, entry_ids, .. } = &self.tables;
        let declared = [golden, links, clocks, records, quarantine, resolved, entry_ids]
            .map(|table| table.change(&[], Vec::new(), &[]));
        let is_stale = |files: &&SegmentFiles| files.records.iter().any(|file| note(file, LAYOUT_NOTE) != self.layout);
        let stale = self.segments.iter().filter(is_stale).collect();
        let refreshed = self.in_lanes(stale, 2 * self.largest_segment(), |files| self.refresh_segment(files))?;
        Ok(combined(declared.into_iter().chain(refreshed)))
    }

    fn refresh_segment(&self, files: &SegmentFiles) -> Result<Changes> {
        let mut segment = self.read_segment(files, |_| true)?;
        let links = segment.sources.iter().map(|links| self.write_links(files, links)).collect::<Result<Vec<_>>>()?;
        let golden = segment.golden(self.plan)?;
        let published = self.tables.golden.read(&self.staging, &files.golden)?;
        segment.date_differences(&golden, &published.columns()[1..], self.staging.batch_id() as i64);
        Ok(combined(links.into_iter().chain([self.write_records(files, segment, golden)?])))
    }
}

impl Segment {
    /// Gives `batch_id` to the live records whose `golden` values are not those that were `published`.
    fn date_differences(&mut self, golden: &[ArrayRef], published: &[ArrayRef], batch_id: i64) {
        for (now, before) in golden.iter().zip(published) {
            let (now, before) = (Column::from(now.clone()), Column::from(before.clone()));
            let live = (0..self.ids.len()).filter(|record| self.live[*record]);
            for (record, _) in
                live.zip(0..before.len()).filter(|(record, row)| now.bytes(*record) != before.bytes(*row))
            {
                self.batch_ids[record] = batch_id;
            }
        }
    }
}
