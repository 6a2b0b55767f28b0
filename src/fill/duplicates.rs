//! Rows of one batch that share an identifier. The last in sequence counts, and among equals in load order.
//!
//! Most batches have none, so the first pass only looks for repeated hashes, at eight bytes a row. Just the rows with
//! such a hash are then compared. On a cluster, each of the two passes is a shuffle.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, Schema};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::files::Marks;
use super::spread::{SentTarget, Span, by_rows};
use super::{Filled, Rank, Target};
use crate::error::Result;
use crate::exec::keys::Slice;
use crate::lake::{DataFile, Position, RowGroup, lineage_fields, row_groups};
use crate::task::wire::Packed;
use crate::task::{Cluster, Shuffle};

/// Hashes are sorted into this many buckets, so that each bucket's table stays in cache.
const BUCKETS: usize = 256;
/// What a hash takes in a task: as it arrives, unpacked, and in its bucket.
const HASH_BYTES: u64 = 32;
const SUSPECT_BYTES: u64 = 3 * size_of::<Suspect>() as u64;
/// With more repeated hashes than this, tasks are not sent the list, and suspect every row.
const MOST_HASHES_SENT: usize = 1 << 20;

/// A record whose key comes again in its own delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

#[derive(Serialize, Deserialize)]
pub(crate) struct Suspect {
    key: u128,
    rank: Rank,
    delivery: i64,
    record: i64,
    position: Position,
}

/// Within what an identifier keeps only one row.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Within {
    Batch,
    Delivery,
}

/// The rows that lose to another.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Losers {
    positions: Vec<Position>,
    /// The same rows, if they lost within their deliveries.
    repeats: Vec<Repeat>,
    /// Whether some key is in several deliveries.
    span_deliveries: bool,
}

impl Losers {
    fn among(mut suspects: Vec<Suspect>, within: Within) -> Self {
        suspects.par_sort_unstable_by(|a, b| {
            (a.key, &a.rank, a.delivery, a.record).cmp(&(b.key, &b.rank, b.delivery, b.record))
        });
        let mut losers = Self::default();
        for rivals in suspects.chunk_by(|a, b| a.key == b.key) {
            losers.span_deliveries |= rivals.iter().any(|row| row.delivery != rivals[0].delivery);
            let contests = rivals.chunk_by(|a, b| within == Within::Batch || a.delivery == b.delivery);
            for (last, earlier) in contests.filter_map(<[_]>::split_last) {
                losers.positions.extend(earlier.iter().map(|row| row.position));
                let repeat = |row: &Suspect| Repeat { delivery: row.delivery, record: row.record, last: last.record };
                losers.repeats.extend(earlier.iter().filter(|_| within == Within::Delivery).map(repeat));
            }
        }
        losers
    }
}

/// Hashes, by their top bits.
struct Buckets(Vec<Vec<u64>>);

impl Buckets {
    fn expecting(hashes: usize) -> Self {
        Self((0..BUCKETS).map(|_| Vec::with_capacity(hashes / BUCKETS * 9 / 8)).collect())
    }

    #[inline]
    fn add(&mut self, hash: u64) {
        self.0[(hash >> 56) as usize].push(hash);
    }

    /// The hashes that come more than once, and how often they come beyond once each.
    fn repeated(all: &[Self]) -> (Vec<u64>, usize) {
        let search = |table: &mut Vec<u64>, bucket: usize| {
            let hashes = || all.iter().map(|buckets| &buckets.0[bucket]);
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
        (repeated, surplus)
    }
}

impl Target<'_> {
    /// Leaves one row for each identifier, and says how many lost.
    pub(crate) fn deduplicate(&self, files: &[DataFile]) -> Result<(Filled, u64)> {
        let mut marks = Marks::none(files);
        self.visit_losers(files, Within::Batch, |losers| losers.positions.into_iter().for_each(|row| marks.mark(row)))?;
        Ok((self.drop_rows(files, &marks)?, marks.count()))
    }

    /// Leaves one row for each key in each delivery. This is for rows that have no sequence.
    pub(crate) fn drop_repeats(&self, files: &[DataFile]) -> Result<WithoutRepeats> {
        let (mut marks, mut repeats, mut is_distinct) = (Marks::none(files), Vec::new(), true);
        self.visit_losers(files, Within::Delivery, |losers| {
            losers.positions.into_iter().for_each(|row| marks.mark(row));
            repeats.extend(losers.repeats);
            is_distinct &= !losers.span_deliveries;
        })?;
        repeats.sort_unstable();
        Ok(WithoutRepeats { files: self.drop_rows(files, &marks)?, repeats, is_distinct })
    }

    /// Shows the losers, some identifiers at a time.
    fn visit_losers(&self, files: &[DataFile], within: Within, mut visit: impl FnMut(Losers)) -> Result<()> {
        let rows: u64 = files.iter().map(|file| file.rows).sum();
        if let Some(cluster) = self.staging.cluster().filter(|_| rows > 1) {
            self.losers_on(cluster, files, rows, within)?.into_iter().for_each(|Packed(losers)| visit(losers));
            return Ok(());
        }
        for slice in Slice::enough_for(rows * 16, self.memory).filter(|_| rows > 1) {
            let (hashes, surplus) = Buckets::repeated(&row_groups(self.staging.store(), files, |group| {
                let mut buckets = Buckets::expecting(group.metadata.num_rows() as usize / slice.count as usize);
                self.visit_hashes(group, |hash| _ = slice.holds(hash).then(|| buckets.add(hash)))?;
                Ok(buckets)
            })?);
            let suspects = hashes.len() + surplus;
            let passes = (suspects * 2 * size_of::<Suspect>()).div_ceil(self.memory).max(1);
            for hashes in hashes.chunks(hashes.len().div_ceil(passes).max(1)) {
                let hashes: foldhash::HashSet<u64> = hashes.iter().copied().collect();
                visit(Losers::among(self.suspects(files, |hash| hashes.contains(&hash))?, within));
            }
        }
        Ok(())
    }

    fn losers_on(
        &self,
        cluster: &Cluster,
        files: &[DataFile],
        rows: u64,
        within: Within,
    ) -> Result<Vec<Packed<Losers>>> {
        let slices = cluster.slices(rows * HASH_BYTES);
        let hashing = FindingRepeats { target: self.for_tasks(cluster), most: MOST_HASHES_SENT / slices as usize };
        let found = cluster.shuffle(&hashing, by_rows(cluster, files, HASH_BYTES), slices)?;
        let hashes = found.iter().map(|Packed((hashes, _))| hashes.as_deref()).collect::<Option<Vec<_>>>();
        let hashes = hashes.map(|hashes| hashes.concat());
        let suspects = match &hashes {
            Some(hashes) if hashes.is_empty() => return Ok(Vec::new()),
            Some(hashes) => found.iter().fold(hashes.len(), |sum, Packed((_, surplus))| sum + surplus) as u64,
            None => rows,
        };
        let shares = by_rows(cluster, files, (suspects * SUSPECT_BYTES).div_ceil(rows).max(HASH_BYTES));
        let comparing = FindingLosers { target: hashing.target, hashes: Packed(hashes), within };
        cluster.shuffle(&comparing, Span::each_of(shares), cluster.slices(suspects * SUSPECT_BYTES))
    }

    fn visit_hashes(&self, group: RowGroup<'_>, mut visit: impl FnMut(u64)) -> Result<()> {
        for batch in group.reader.read(&self.identifier.columns)? {
            let keys = self.identifier.keys(batch?.columns())?;
            (0..keys.len()).for_each(|row| visit(keys.hash(row)));
        }
        Ok(())
    }

    /// The rows whose hashes pass a test.
    fn suspects(&self, files: &[DataFile], is_suspect: impl Fn(u64) -> bool + Sync) -> Result<Vec<Suspect>> {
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
                suspects.extend((0..keys.len()).filter(|row| is_suspect(keys.hash(*row))).map(|row| Suspect {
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

/// The first pass on a cluster.
#[derive(Serialize, Deserialize)]
pub(crate) struct FindingRepeats {
    target: SentTarget,
    /// The most hashes that one slice lists.
    most: usize,
}

impl Shuffle for FindingRepeats {
    type Share = Vec<DataFile>;
    type Piece = Vec<u64>;
    type Output = Packed<(Option<Vec<u64>>, usize)>;

    fn scatter(&self, files: Vec<DataFile>, slices: u32) -> Result<Vec<(u32, Vec<u64>)>> {
        let target = self.target.target()?;
        let groups = row_groups(target.staging.store(), &files, |group| {
            let mut hashes = Vec::with_capacity(group.metadata.num_rows() as usize);
            target.visit_hashes(group, |hash| hashes.push(hash)).map(|()| hashes)
        })?;
        Ok(Slice::deal(groups.into_iter().flatten(), |hash| *hash, slices))
    }

    fn gather(&self, pieces: Vec<Vec<u64>>) -> Result<Self::Output> {
        let mut buckets = Buckets::expecting(pieces.iter().map(Vec::len).sum());
        pieces.into_iter().flatten().for_each(|hash| buckets.add(hash));
        let (hashes, surplus) = Buckets::repeated(&[buckets]);
        Ok(Packed((Some(hashes).filter(|hashes| hashes.len() <= self.most), surplus)))
    }
}

/// The second pass on a cluster.
#[derive(Serialize, Deserialize)]
pub(crate) struct FindingLosers {
    target: SentTarget,
    /// The repeated hashes, unless they are too many.
    hashes: Packed<Option<Vec<u64>>>,
    within: Within,
}

impl Shuffle for FindingLosers {
    type Share = Span;
    type Piece = Vec<Suspect>;
    type Output = Packed<Losers>;

    fn scatter(&self, span: Span, slices: u32) -> Result<Vec<(u32, Vec<Suspect>)>> {
        let hashes = self.hashes.0.as_ref().map(|hashes| foldhash::HashSet::from_iter(hashes.iter().copied()));
        let is_suspect = |hash| hashes.as_ref().is_none_or(|hashes| hashes.contains(&hash));
        let suspects = self.target.target()?.suspects(&span.files, is_suspect)?.into_iter();
        let suspects = suspects.map(|suspect| Suspect { position: span.in_list(suspect.position), ..suspect });
        Ok(Slice::deal(suspects, |suspect| super::matching::hash(&suspect.key), slices))
    }

    fn gather(&self, pieces: Vec<Vec<Suspect>>) -> Result<Self::Output> {
        Ok(Packed(Losers::among(pieces.into_iter().flatten().collect(), self.within)))
    }
}
