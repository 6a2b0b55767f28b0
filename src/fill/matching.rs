//! Finding which incoming rows a table already has, and deciding what becomes of both.

use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::datatypes::Schema;
use foldhash::fast::FixedState;
use hashbrown::HashTable;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::compare::Pair;
use super::files::Marks;
use super::ranges::Ranges;
use super::{Rank, Target, holds_deletes};
use crate::error::Result;
use crate::exec::keys::{ABSENT, Keys, Slice};
use crate::lake::{DataFile, Position, RowGroup, Rows, row_groups};
use crate::model::Fill;

/// An incoming row takes about this much to remember, at the peak.
pub(super) const ROW_BYTES: u64 = 160;

/// What becomes of an incoming row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Fate {
    /// It has met no row of the table.
    Alone,
    Inserted,
    Updated,
    Unchanged,
    Discarded,
    /// The table has a later one.
    Superseded,
    Deletes,
    DeletesNothing,
}

impl Fate {
    /// Whether the row is kept, in place of any that it met.
    pub(super) fn is_stored(self) -> bool {
        matches!(self, Self::Inserted | Self::Updated | Self::Deletes | Self::DeletesNothing)
    }

    pub(super) fn count_in(self, rows: &mut Rows) -> &mut u64 {
        match self {
            Self::Inserted => &mut rows.inserted,
            Self::Updated => &mut rows.updated,
            Self::Alone | Self::Unchanged | Self::DeletesNothing => &mut rows.unchanged,
            Self::Discarded => &mut rows.discarded,
            Self::Superseded => &mut rows.superseded,
            Self::Deletes => &mut rows.deleted,
        }
    }

    /// The fate of a row or delete that meets a stored row or delete, given how its sequence compares with that one's.
    /// `Unchanged` stands until their values have been compared.
    pub(super) fn on_meeting(mode: Fill, is_delete: bool, was_deleted: bool, sequence: Ordering) -> Self {
        match (is_delete, was_deleted) {
            (false, false) if mode == Fill::Insert => Self::Discarded,
            _ if sequence == Ordering::Less => Self::Superseded,
            (true, false) => Self::Deletes,
            (true, true) => Self::DeletesNothing,
            (false, true) if mode == Fill::Update => Self::Discarded,
            (false, true) => Self::Inserted,
            (false, false) if sequence == Ordering::Greater => Self::Updated,
            (false, false) => Self::Unchanged,
        }
    }
}

/// Incoming rows, in the order of their files, and a way to find them by their identifiers' digests.
#[derive(Default)]
struct Arrivals {
    keys: Vec<u128>,
    positions: Vec<Position>,
    /// Empty without a sequence.
    ranks: Vec<Rank>,
    /// For integers that lie close together: the least, and an arrival for each from there.
    dense: Option<(u128, Vec<u32>)>,
    /// Otherwise tables that were built side by side, each for its share of the hashes.
    shards: Vec<HashTable<u32>>,
}

impl Arrivals {
    fn of(parts: Vec<Self>) -> Self {
        let (rows, ranked) = parts.iter().fold((0, 0), |sum, part| (sum.0 + part.keys.len(), sum.1 + part.ranks.len()));
        let (keys, positions, ranks) = (Vec::with_capacity(rows), Vec::with_capacity(rows), Vec::with_capacity(ranked));
        let mut all = Self { keys, positions, ranks, ..Self::default() };
        for mut part in parts {
            all.keys.append(&mut part.keys);
            all.positions.append(&mut part.positions);
            all.ranks.append(&mut part.ranks);
        }
        let keys = &all.keys;
        let signed = || keys.iter().map(|key| *key as i128);
        let (least, greatest) = (signed().min().unwrap_or(0), signed().max().unwrap_or(0));
        if greatest.abs_diff(least) < 16 * keys.len() as u128 + 1024 {
            let mut arrivals = vec![ABSENT; greatest.abs_diff(least) as usize + 1];
            (0..).zip(signed()).for_each(|(arrival, key)| arrivals[key.abs_diff(least) as usize] = arrival);
            all.dense = Some((least as u128, arrivals));
            return all;
        }
        let count = rayon::current_num_threads().min(8);
        let shard = |number| {
            let mut table = HashTable::with_capacity(keys.len() / count + keys.len() / 64);
            for (arrival, hash) in (0..).zip(keys.iter().map(hash)).filter(|(_, hash)| shard_of(*hash, count) == number)
            {
                table.insert_unique(hash, arrival, |other: &u32| self::hash(&keys[*other as usize]));
            }
            table
        };
        all.shards = (0..count).into_par_iter().map(shard).collect();
        all
    }

    /// The arrival that has a key, or [`ABSENT`].
    #[inline]
    fn find(&self, key: u128) -> u32 {
        let found = match &self.dense {
            Some((least, arrivals)) => usize::try_from(key.wrapping_sub(*least)).ok().and_then(|at| arrivals.get(at)),
            None => {
                let hash = hash(&key);
                self.shards[shard_of(hash, self.shards.len())].find(hash, |at| self.keys[*at as usize] == key)
            }
        };
        found.copied().unwrap_or(ABSENT)
    }
}

#[inline]
pub(super) fn hash(key: &u128) -> u64 {
    FixedState::default().hash_one(key)
}

#[inline]
fn shard_of(hash: u64, count: usize) -> usize {
    (usize::from((hash >> 40) as u8) * count) >> 8
}

impl Target<'_> {
    /// The fates of each incoming file's rows, which are none if it met no row, and the table's rows that must go.
    pub(super) fn match_rows(
        &self,
        mode: Fill,
        existing: &[DataFile],
        incoming: &[DataFile],
        ranges: &Ranges,
    ) -> Result<(Vec<Vec<Fate>>, Marks)> {
        let (mut fates, mut outdated) = (vec![Vec::new(); incoming.len()], Marks::none(existing));
        if existing.is_empty() || incoming.is_empty() {
            return Ok((fates, outdated));
        }
        if let Some(cluster) = self.staging.cluster() {
            return self.match_rows_on(cluster, mode, [existing, incoming], ranges);
        }
        let store = self.staging.store();
        let are_deletes: Vec<bool> = incoming.iter().map(holds_deletes).collect();
        let has_deletes = are_deletes.contains(&true);
        for slice in Slice::enough_for(incoming.iter().map(|file| file.rows * ROW_BYTES).sum(), self.memory) {
            let arrivals = Arrivals::of(row_groups(store, incoming, |group| self.arrivals(&group, slice))?);
            let meet = |group: RowGroup<'_>| {
                let (mut met, was_deleted) = (Vec::new(), holds_deletes(&existing[group.first.file as usize]));
                if !ranges.may_meet_group(group.metadata) {
                    return Ok(met);
                }
                self.visit_keys(&group, |first, keys, rank| {
                    // Looked up apart from the rest, so that the cache misses overlap.
                    let found: Vec<u32> = (0..keys.len()).map(|row| arrivals.find(keys.digest(row))).collect();
                    for (row, arrival) in found.into_iter().enumerate().filter(|(_, arrival)| *arrival != ABSENT) {
                        let sequence =
                            arrivals.ranks.get(arrival as usize).map_or(Ordering::Equal, |new| new.cmp(&rank(row)));
                        let is_delete = has_deletes && are_deletes[arrivals.positions[arrival as usize].file as usize];
                        let fate = Fate::on_meeting(mode, is_delete, was_deleted, sequence);
                        met.push((Pair { old: group.position(first + row), arrival }, fate));
                    }
                })?;
                Ok(met)
            };
            let met = row_groups(store, existing, meet)?;
            let positions = { arrivals }.positions;
            // Rows are met in the table's order, so these are written all over. A byte each stays in cache.
            let mut settled = vec![Fate::Alone; positions.len()];
            let mut settle = |Pair { old, arrival }, fate: Fate| {
                settled[arrival as usize] = fate;
                if fate.is_stored() {
                    outdated.mark(old);
                }
            };
            let mut alike = Vec::with_capacity(met.iter().map(Vec::len).sum());
            for (pair, fate) in met.into_iter().flatten() {
                settle(pair, fate);
                if fate == Fate::Unchanged {
                    alike.push(pair);
                }
            }
            self.compare(existing, incoming, &positions, alike, |pair| settle(pair, Fate::Updated))?;
            for (Position { file, row }, fate) in
                positions.into_iter().zip(settled).filter(|(_, fate)| *fate != Fate::Alone)
            {
                let fates = &mut fates[file as usize];
                if fates.is_empty() {
                    *fates = vec![Fate::Alone; incoming[file as usize].rows as usize];
                }
                fates[row as usize] = fate;
            }
        }
        Ok((fates, outdated))
    }

    fn arrivals(&self, group: &RowGroup<'_>, slice: Slice) -> Result<Arrivals> {
        let mut arrivals = Arrivals::default();
        self.visit_keys(group, |first, keys, rank| {
            for row in (0..keys.len()).filter(|row| slice.count == 1 || slice.holds(keys.hash(*row))) {
                arrivals.keys.push(keys.digest(row));
                arrivals.positions.push(group.position(first + row));
                arrivals.ranks.extend(self.identifier.sequence.as_ref().map(|_| rank(row)));
            }
        })?;
        Ok(arrivals)
    }

    /// Shows each run of a row group: the number of its first row, its keys, and its rows' ranks.
    pub(super) fn visit_keys(
        &self,
        group: &RowGroup<'_>,
        mut visit: impl FnMut(usize, &Keys, &dyn Fn(usize) -> Rank),
    ) -> Result<()> {
        let key = self.identifier.columns.fields();
        let schema = Schema::new(key.iter().chain(&self.identifier.sequence).cloned().collect::<Vec<_>>());
        let mut first = 0;
        for batch in group.reader.clone().read(&Arc::new(schema))? {
            let batch = batch?;
            visit(first, &self.identifier.keys(batch.columns())?, &*Rank::of(batch.columns().get(key.len()))?);
            first += batch.num_rows();
        }
        Ok(())
    }
}
