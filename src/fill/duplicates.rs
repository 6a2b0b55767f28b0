//! Rows of one batch that share an identifier. The last in sequence counts, and among equals in load order.
//!
//! Most batches have none, so the first pass only looks for repeated hashes, at eight bytes a row. Just the rows with
//! such a hash are then compared.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, Schema};
use rayon::prelude::*;

use super::files::{Marks, Position, row_groups};
use super::{Filled, Rank, Target};
use crate::error::Result;
use crate::exec::keys::Slice;
use crate::lake::{DataFile, lineage_fields};

/// Hashes are sorted into this many buckets, so that each bucket's table stays in cache.
const BUCKETS: usize = 256;

/// A record whose key comes again in its own delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Repeat {
    pub delivery: i64,
    pub record: i64,
    /// The delivery's last record with that key.
    pub last: i64,
}

/// The files without the rows that repeat a key within their delivery.
pub(crate) struct WithoutRepeats {
    pub files: Filled,
    /// In load order.
    pub repeats: Vec<Repeat>,
    /// Whether no key is left in more than one delivery.
    pub is_distinct: bool,
}

struct Suspect {
    key: u128,
    rank: Rank,
    delivery: i64,
    record: i64,
    position: Position,
}

impl Target<'_> {
    /// Leaves one row for each identifier, and says how many lost.
    pub(crate) fn deduplicate(&self, files: &[DataFile]) -> Result<(Filled, u64)> {
        let mut losers = Marks::none(files);
        self.visit_rivals(files, |rivals| rivals[..rivals.len() - 1].iter().for_each(|row| losers.mark(row.position)))?;
        Ok((self.drop_rows(files, &losers)?, losers.count()))
    }

    /// Leaves one row for each key in each delivery. This is for rows that have no sequence.
    pub(crate) fn drop_repeats(&self, files: &[DataFile]) -> Result<WithoutRepeats> {
        let (mut losers, mut repeats, mut is_distinct) = (Marks::none(files), Vec::new(), true);
        self.visit_rivals(files, |rivals| {
            is_distinct &= rivals.iter().all(|row| row.delivery == rivals[0].delivery);
            for (last, earlier) in rivals.chunk_by(|a, b| a.delivery == b.delivery).filter_map(<[_]>::split_last) {
                for row in earlier {
                    losers.mark(row.position);
                    repeats.push(Repeat { delivery: row.delivery, record: row.record, last: last.record });
                }
            }
        })?;
        repeats.sort_unstable();
        Ok(WithoutRepeats { files: self.drop_rows(files, &losers)?, repeats, is_distinct })
    }

    /// Shows the rows of each identifier that may have several, the winner last.
    fn visit_rivals(&self, files: &[DataFile], mut visit: impl FnMut(&[Suspect])) -> Result<()> {
        let rows: u64 = files.iter().map(|file| file.rows).sum();
        for slice in Slice::enough_for(rows * 16, self.memory).filter(|_| rows > 1) {
            let (hashes, surplus) = self.repeated_hashes(files, slice)?;
            let suspects = hashes.len() + surplus;
            let passes = (suspects * 2 * size_of::<Suspect>()).div_ceil(self.memory).max(1);
            for hashes in hashes.chunks(hashes.len().div_ceil(passes).max(1)) {
                let mut suspects = self.suspects(files, hashes.iter().copied().collect())?;
                suspects.par_sort_unstable_by(|a, b| {
                    (a.key, &a.rank, a.delivery, a.record).cmp(&(b.key, &b.rank, b.delivery, b.record))
                });
                suspects.chunk_by(|a, b| a.key == b.key).for_each(&mut visit);
            }
        }
        Ok(())
    }

    /// The hashes in `slice` that more than one row has, and how many rows have them beyond one each.
    fn repeated_hashes(&self, files: &[DataFile], slice: Slice) -> Result<(Vec<u64>, usize)> {
        let groups = row_groups(self.staging.store(), files, |group| {
            let expected = group.metadata.num_rows() as usize / BUCKETS / slice.count as usize;
            let mut buckets: Vec<Vec<u64>> =
                (0..BUCKETS).map(|_| Vec::with_capacity(expected + expected / 8)).collect();
            for batch in group.reader.read(&self.identifier.columns)? {
                let keys = self.identifier.keys(batch?.columns())?;
                let hashes = (0..keys.len()).map(|row| keys.hash(row)).filter(|hash| slice.holds(*hash));
                hashes.for_each(|hash| buckets[(hash >> 56) as usize].push(hash));
            }
            Ok(buckets)
        })?;
        let search = |table: &mut Vec<u64>, bucket: usize| {
            let hashes = || groups.iter().map(|buckets| &buckets[bucket]);
            // No hash in this bucket has these top bits.
            let empty = (!bucket as u64) << 56;
            table.clear();
            table.resize((3 * hashes().map(Vec::len).sum::<usize>()).next_power_of_two(), empty);
            let (mask, mut repeated) = (table.len() - 1, Vec::new());
            for hash in hashes().flatten() {
                let mut slot = *hash as usize & mask;
                while table[slot] != empty && table[slot] != *hash {
                    slot = (slot + 1) & mask;
                }
                if std::mem::replace(&mut table[slot], *hash) == *hash {
                    repeated.push(*hash);
                }
            }
            repeated
        };
        let mut repeated: Vec<u64> =
            (0..BUCKETS).into_par_iter().with_min_len(16).map_init(Vec::new, search).flatten_iter().collect();
        let surplus = repeated.len();
        repeated.par_sort_unstable();
        repeated.dedup();
        Ok((repeated, surplus))
    }

    fn suspects(&self, files: &[DataFile], hashes: foldhash::HashSet<u64>) -> Result<Vec<Suspect>> {
        let [_, delivery, record] = lineage_fields().map(Arc::new);
        let fields =
            self.identifier.columns.fields().iter().chain(&self.identifier.sequence).cloned().chain([delivery, record]);
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let groups = row_groups(self.staging.store(), files, |group| {
            let (mut suspects, mut first) = (Vec::new(), 0);
            for batch in group.reader.clone().read(&schema)? {
                let batch = batch?;
                let keys = self.identifier.keys(batch.columns())?;
                let rank = Rank::of(self.identifier.sequence.as_ref().map(|field| &batch[field.name()]))?;
                let [deliveries, records] =
                    [2, 1].map(|back| batch.column(batch.num_columns() - back).as_primitive::<Int64Type>());
                suspects.extend((0..keys.len()).filter(|row| hashes.contains(&keys.hash(*row))).map(|row| Suspect {
                    key: keys.digest(row),
                    rank: rank(row),
                    delivery: deliveries.value(row),
                    record: records.value(row),
                    position: group.position(first + row),
                }));
                first += keys.len();
            }
            Ok(suspects)
        })?;
        Ok(groups.into_iter().flatten().collect())
    }
}
