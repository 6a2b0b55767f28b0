//! Bringing the hub's files into line with a model that has changed.

use arrow::array::ArrayRef;

use super::files::{LAYOUT_NOTE, SegmentFiles, Table, note};
use super::segment::Segment;
use super::{HubStore, Tables, combined};
use crate::error::Result;
use crate::hub::values::Column;
use crate::lake::Changes;

impl HubStore<'_> {
    /// Declares every table, and rewrites what has other columns, another survivorship or another index.
    pub(super) fn refresh(&self) -> Result<Changes> {
        let Tables { golden, links, clocks, records, quarantine, resolved, entry_ids } = &self.tables;
        let declared = [golden, links, clocks, records].map(|table| table.change(&[], Vec::new(), &[]));
        let conformed = [quarantine, resolved, entry_ids].into_iter().map(|table| self.conform(table));
        let conformed = conformed.collect::<Result<Vec<_>>>()?;
        let is_stale = |files: &&SegmentFiles| files.records.iter().any(|file| note(file, LAYOUT_NOTE) != self.layout);
        let stale = self.segments.iter().filter(is_stale).collect();
        let refreshed = self.in_lanes(stale, 2 * self.largest_segment(), |files| self.refresh_segment(files))?;
        Ok(combined(declared.into_iter().chain(conformed).chain(refreshed)))
    }

    fn conform(&self, table: &Table) -> Result<Changes> {
        let outdated = self.snapshot.table(&table.id).filter(|stored| stored.schema != table.schema);
        let old = outdated.map_or(&[][..], |stored| &stored.files);
        let new = old.iter().map(|file| self.staging.rewrite(file, &table.schema, |_| Ok(None)));
        Ok(table.change(old, new.collect::<Result<Vec<_>>>()?.concat(), &[]))
    }

    fn refresh_segment(&self, files: &SegmentFiles) -> Result<Changes> {
        let mut segment = self.read_segment(files)?;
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
            let (now, before) = (Column::new(now.clone()), Column::new(before.clone()));
            let live = (0..self.ids.len()).filter(|record| self.live[*record]);
            for (record, _) in
                live.zip(0..before.len()).filter(|(record, row)| now.bytes(*record) != before.bytes(*row))
            {
                self.batch_ids[record] = batch_id;
            }
        }
    }
}
