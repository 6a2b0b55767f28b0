//! Deciding which stored records a sub-batch needs: those linked to its ids, and those that it might hit.

use std::sync::{Mutex, PoisonError};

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
    pub golden_id: i64,
}

/// The records to fetch.
pub(crate) struct Selection {
    /// By segment and then record. Empty for a segment that is not needed.
    pub(super) wanted: Vec<Vec<bool>>,
    /// By clause and then block: how many live records are left behind. They still count towards a block's size.
    pub passed_over: Vec<Vec<u32>>,
    /// What is left of the budget for records.
    pub spare_bytes: usize,
}

/// A [`Selection`]'s records, and its counts of those passed over.
type Found = (Vec<Vec<bool>>, Vec<Vec<u32>>);

fn by_block<T: Clone>(blocks: &[Blocks], value: T) -> Vec<Vec<T>> {
    blocks.iter().map(|blocks| vec![value.clone(); blocks.len()]).collect()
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
        let fitting = |(wanted, passed_over): Found| {
            let spare_bytes = budget.checked_sub(self.fetched_size(&wanted))?;
            Some(Selection { wanted, passed_over, spare_bytes })
        };
        let records: usize = self.segments.iter().map(SegmentFiles::len).sum();
        if records <= incoming.len().saturating_mul(self.plan.tuning.whole_hub_ratio) {
            let all = self.segments.iter().map(|files| vec![true; files.len()]).collect();
            if let Some(selection) = fitting((all, by_block(blocks, 0))) {
                return Ok(Some(selection));
            }
        }
        let chosen = &self.plan.ruling.records(incoming);
        if let Some(selection) = fitting(self.search(known, chosen, blocks, |_, _| false)?) {
            return Ok(Some(selection));
        }
        let (wanted, passed_over) = self.search_around_hot_blocks(known, chosen, blocks)?;
        Ok(match incoming.can_be_halved(self.plan) {
            true => fitting((wanted, passed_over)),
            false => Some(Selection { wanted, passed_over, spare_bytes: 0 }),
        })
    }

    /// Records that are left behind cannot change. If they alone make a block too large, every entity that searches it
    /// is ambiguous, and none of them is needed. So this supposes that of every block, and drops the supposition
    /// wherever it proves false.
    fn search_around_hot_blocks(&self, known: &[Vec<KnownLink>], chosen: &[i64], blocks: &[Blocks]) -> Result<Found> {
        let mut hot = by_block(blocks, true);
        loop {
            let (wanted, passed_over) =
                self.search(known, chosen, blocks, |clause, block| hot[clause][block as usize])?;
            let mut is_settled = true;
            for ((blocks, hot), passed_over) in blocks.iter().zip(&mut hot).zip(&passed_over) {
                let most = blocks.clause.most_records(self.plan.limits);
                for (hot, _) in hot.iter_mut().zip(passed_over).filter(|(_, count)| **count <= most) {
                    is_settled &= !std::mem::take(hot);
                }
            }
            if is_settled {
                return Ok((wanted, passed_over));
            }
        }
    }

    /// Goes through every segment's index. The records that a steward has `chosen` are wanted too.
    fn search(
        &self,
        known: &[Vec<KnownLink>],
        chosen: &[i64],
        blocks: &[Blocks],
        is_skipped: impl Fn(usize, u32) -> bool + Sync,
    ) -> Result<Found> {
        let passed_over = Mutex::new(by_block(blocks, 0));
        let search = |(files, known): (&SegmentFiles, &Vec<KnownLink>)| {
            let before = |id: u64| chosen.partition_point(|other| (*other as u64) < id);
            let chosen = &chosen[before(files.first_id)..before(files.first_id + files.len() as u64)];
            if known.is_empty() && chosen.is_empty() && blocks.iter().all(|blocks| blocks.len() == 0) {
                return Ok(Vec::new());
            }
            let records = self.tables.records.read(&self.staging, &files.records)?;
            let ids = integers(records.column(record_column::GOLDEN_ID));
            let mut wanted = vec![false; ids.len()];
            let linked = known
                .iter()
                .map(|link| link.golden_id)
                .chain(chosen.iter().copied())
                .filter_map(|id| ids.binary_search(&id).ok());
            linked.for_each(|record| wanted[record] = true);
            let left = index::search(&self.plan.rules, &records, blocks, &is_skipped, &mut wanted);
            for (counts, left) in passed_over.lock().unwrap_or_else(PoisonError::into_inner).iter_mut().zip(left) {
                left.into_iter().for_each(|block| counts[block as usize] += 1);
            }
            Ok(if wanted.contains(&true) { wanted } else { Vec::new() })
        };
        let wanted = self.segments.par_iter().zip(known).map(search).collect::<Result<_>>()?;
        Ok((wanted, passed_over.into_inner().unwrap_or_else(PoisonError::into_inner)))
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
