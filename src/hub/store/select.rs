//! Deciding which stored records a sub-batch needs: those linked to its ids, and those that it might hit.

use std::sync::Mutex;

use rayon::prelude::*;

use super::files::{SegmentFiles, link_column, record_column};
use super::segment::integers;
use super::{HubStore, index};
use crate::error::Result;
use crate::hub::column::Column;
use crate::hub::incoming::{Incoming, MAX_ROWS, working_bytes};
use crate::hub::matching::Blocks;

/// A stored link whose id is in the sub-batch.
pub(crate) struct KnownLink {
    pub identity: u32,
    /// Its row among its segment's links of the batch's source.
    pub(super) row: u32,
    golden_id: i64,
}

/// The records to fetch.
pub(crate) struct Selection {
    /// By segment and then record. Empty for a segment that is not needed.
    pub(super) wanted: Vec<Vec<bool>>,
    /// By clause and then block: how many live records are left behind. They still count towards a block's size.
    pub passed_over: Vec<Vec<u32>>,
    /// What is left of the budget for records.
    pub(super) spare_bytes: usize,
}

impl HubStore<'_> {
    /// For each segment, the links that the entities' ids have, in order of row.
    pub(in crate::hub) fn find_links(&self, incoming: &Incoming) -> Result<Vec<Vec<KnownLink>>> {
        let ids = self.tables.links.project(&[link_column::ID])?;
        let golden_ids = self.tables.links.project(&[link_column::GOLDEN_ID])?;
        let find = |files: &SegmentFiles| {
            let Some(own) = files.sources.get(&self.source) else { return Ok(Vec::new()) };
            let ids = Column::from(ids.read(&self.staging, &own.links)?.column(0).clone());
            let mut found = incoming.identities.find_all(&ids).peekable();
            if found.peek().is_none() {
                return Ok(Vec::new());
            }
            let golden_ids = golden_ids.read(&self.staging, &own.links)?;
            let golden_ids = integers(golden_ids.column(0));
            Ok(found
                .map(|(row, identity)| KnownLink { identity, row: row as u32, golden_id: golden_ids[row] })
                .collect())
        };
        self.segments.par_iter().map(find).collect()
    }

    /// `None` if the records would not fit memory, and fewer entities might need fewer.
    pub(in crate::hub) fn select(
        &self,
        incoming: &Incoming,
        known: &[Vec<KnownLink>],
        blocks: &[Blocks],
    ) -> Result<Option<Selection>> {
        let budget = self.plan.budget.records.min(MAX_ROWS * working_bytes(self.plan));
        let passed_over = blocks.iter().map(|blocks| vec![0; blocks.len()]).collect();
        let records: usize = self.segments.iter().map(SegmentFiles::len).sum();
        if records <= incoming.len().saturating_mul(self.plan.tuning.whole_hub_ratio) {
            let wanted: Vec<_> = self.segments.iter().map(|files| vec![true; files.len()]).collect();
            if let Some(spare_bytes) = budget.checked_sub(self.fetched_size(&wanted)) {
                return Ok(Some(Selection { wanted, passed_over, spare_bytes }));
            }
        }
        let passed_over = Mutex::new(passed_over);
        let search = |(files, known): (_, &Vec<_>)| self.search(files, known, blocks, &passed_over);
        let wanted = self.segments.par_iter().zip(known).map(search).collect::<Result<Vec<_>>>()?;
        let passed_over = passed_over.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
        let spare_bytes = budget.checked_sub(self.fetched_size(&wanted));
        let spare_bytes = spare_bytes.or((incoming.len() <= self.plan.tuning.fewest_entities).then_some(0));
        Ok(spare_bytes.map(|spare_bytes| Selection { wanted, passed_over, spare_bytes }))
    }

    fn search(
        &self,
        files: &SegmentFiles,
        known: &[KnownLink],
        blocks: &[Blocks],
        passed_over: &Mutex<Vec<Vec<u32>>>,
    ) -> Result<Vec<bool>> {
        let is_searched = blocks.iter().any(|blocks| blocks.len() > 0);
        if known.is_empty() && !is_searched {
            return Ok(Vec::new());
        }
        let records = self.tables.records.read(&self.staging, &files.records)?;
        let ids = integers(records.column(record_column::GOLDEN_ID));
        let mut wanted = vec![false; ids.len()];
        known
            .iter()
            .filter_map(|link| ids.binary_search(&link.golden_id).ok())
            .for_each(|record| wanted[record] = true);
        let left = index::search(&self.plan.rules, &records, blocks, &mut wanted);
        let mut counts = passed_over.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        for (counts, left) in counts.iter_mut().zip(left) {
            left.into_iter().for_each(|block| counts[block as usize] += 1);
        }
        Ok(if wanted.contains(&true) { wanted } else { Vec::new() })
    }

    /// About how much memory some records take in the working set.
    fn fetched_size(&self, wanted: &[Vec<bool>]) -> usize {
        let size = |(files, wanted): (&SegmentFiles, &Vec<bool>)| {
            let whole = files.text_bytes() + files.links() * (working_bytes(self.plan) + 8 * self.plan.fields.len());
            whole / files.len().max(1) * wanted.iter().filter(|wanted| **wanted).count()
        };
        self.segments.iter().zip(wanted).map(size).sum()
    }
}
