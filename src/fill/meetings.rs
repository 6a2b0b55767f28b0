//! Matching a batch with its table on a cluster.
//!
//! While the batch's keys fit one task, each task matches them all with its share of the table, as one machine would.
//! Beyond that, both sides' keys are shuffled, each with a digest of its row's values.

use std::sync::Arc;

use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use super::compare::digest;
use super::files::Marks;
use super::matching::{Fate, ROW_BYTES, hash};
use super::ranges::Ranges;
use super::spread::{SentTarget, Span, by_core, by_rows};
use super::{Rank, Target, holds_deletes};
use crate::error::Result;
use crate::exec::keys::Slice;
use crate::lake::{DataFile, Position, RowGroup, row_groups};
use crate::model::Fill;
use crate::task::wire::Packed;
use crate::task::{Cluster, Job, Shuffle};

/// What a shuffled row takes in a task: as it arrives, unpacked, and in a table.
const SHUFFLED_ROW_BYTES: u64 = 3 * size_of::<Row>() as u64;

/// What came of the incoming rows that met a row of the table.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Meetings {
    fates: Vec<(Position, Fate)>,
    /// The table's rows that must go.
    outdated: Vec<Position>,
}

impl Target<'_> {
    /// As [`Self::match_rows`].
    pub(super) fn match_rows_on(
        &self,
        cluster: &Cluster,
        mode: Fill,
        [existing, incoming]: [&[DataFile]; 2],
        ranges: &Ranges,
    ) -> Result<(Vec<Vec<Fate>>, Marks)> {
        let rows = |files: &[DataFile]| files.iter().map(|file| file.rows).sum::<u64>();
        let (target, ranges) = (self.for_tasks(cluster), Packed(ranges.clone()));
        let outputs = if rows(incoming) * ROW_BYTES <= cluster.task_memory() as u64 {
            let matching = Matching { target, mode, incoming: incoming.to_vec(), ranges };
            cluster.run(&matching, Span::each_of(by_core(cluster, existing)))?
        } else {
            let spans = |files, side| {
                Span::each_of(by_rows(cluster, files, SHUFFLED_ROW_BYTES)).into_iter().map(move |span| (side, span))
            };
            let shares = spans(existing, Side::Table).chain(spans(incoming, Side::Batch)).collect();
            let slices = cluster.slices((rows(existing) + rows(incoming)) * SHUFFLED_ROW_BYTES);
            cluster.shuffle(&Meeting { target, mode, ranges }, shares, slices)?
        };
        let (mut fates, mut outdated) = (vec![Vec::new(); incoming.len()], Marks::none(existing));
        for Packed(meetings) in outputs {
            meetings.outdated.into_iter().for_each(|row| outdated.mark(row));
            for (Position { file, row }, fate) in meetings.fates {
                let fates = &mut fates[file as usize];
                fates.resize(incoming[file as usize].rows as usize, Fate::Alone);
                // A row that takes the place of one stored twin is stored, whatever it made of the others.
                if !fates[row as usize].is_stored() {
                    fates[row as usize] = fate;
                }
            }
        }
        Ok((fates, outdated))
    }
}

/// Matches a whole batch with a share of the table.
#[derive(Serialize, Deserialize)]
pub(crate) struct Matching {
    target: SentTarget,
    mode: Fill,
    incoming: Vec<DataFile>,
    ranges: Packed<Ranges>,
}

impl Job for Matching {
    type Share = Span;
    type Output = Packed<Meetings>;

    fn run(&self, existing: Span) -> Result<Self::Output> {
        let (fates, outdated) =
            self.target.target()?.match_rows(self.mode, &existing.files, &self.incoming, &self.ranges.0)?;
        let placed = |(file, fates): (u32, Vec<Fate>)| (0..).map(move |row| Position { file, row }).zip(fates);
        Ok(Packed(Meetings {
            fates: (0..).zip(fates).flat_map(placed).filter(|(_, fate)| *fate != Fate::Alone).collect(),
            outdated: outdated.positions().map(|position| existing.in_list(position)).collect(),
        }))
    }
}

/// Brings the rows of each key together.
#[derive(Serialize, Deserialize)]
pub(crate) struct Meeting {
    target: SentTarget,
    mode: Fill,
    ranges: Packed<Ranges>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Side {
    Table,
    Batch,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    key: u128,
    /// A digest of its other columns, lineage aside.
    values: u128,
    rank: Rank,
    position: Position,
    is_delete: bool,
}

impl Shuffle for Meeting {
    type Share = (Side, Span);
    type Piece = (Side, Vec<Row>);
    type Output = Packed<Meetings>;

    fn scatter(&self, (side, span): Self::Share, slices: u32) -> Result<Vec<(u32, Self::Piece)>> {
        let target = self.target.target()?;
        // `insert` never asks whether a row has changed.
        let compared =
            Arc::new(Schema::new(if self.mode == Fill::Insert { Vec::new() } else { target.value_fields() }));
        let rows_of = |group: RowGroup<'_>| {
            let (mut rows, mut digests, is_delete) = (Vec::new(), Vec::new(), holds_deletes(&span.files[group.file()]));
            if side == Side::Table && !self.ranges.0.may_meet_group(group.metadata) {
                return Ok(rows);
            }
            for batch in group.reader.clone().read(&compared)?.take_while(|_| !compared.fields().is_empty()) {
                let batch = batch?;
                digests.extend(digest(batch.columns(), &Vec::from_iter(0..batch.num_rows()))?);
            }
            target.visit_keys(&group, |first, keys, rank| {
                rows.extend((0..keys.len()).map(|row| Row {
                    key: keys.digest(row),
                    values: digests.get(first + row).copied().unwrap_or_default(),
                    rank: rank(row),
                    position: span.in_list(group.position(first + row)),
                    is_delete,
                }));
            })?;
            Ok(rows)
        };
        let rows = row_groups(target.staging.store(), &span.files, rows_of)?.into_iter().flatten();
        Ok(Slice::deal(rows, |row| hash(&row.key), slices)
            .into_iter()
            .map(|(slice, rows)| (slice, (side, rows)))
            .collect())
    }

    fn gather(&self, pieces: Vec<Self::Piece>) -> Result<Self::Output> {
        let rows = |wanted: Side| pieces.iter().filter(move |(side, _)| *side == wanted).flat_map(|(_, rows)| rows);
        let arrivals: foldhash::HashMap<u128, &Row> = rows(Side::Batch).map(|new| (new.key, new)).collect();
        let mut meetings = Meetings::default();
        for (old, new) in rows(Side::Table).filter_map(|old| Some((old, arrivals.get(&old.key)?))) {
            let fate = match Fate::on_meeting(self.mode, new.is_delete, old.is_delete, new.rank.cmp(&old.rank)) {
                Fate::Unchanged if new.values != old.values => Fate::Updated,
                fate => fate,
            };
            meetings.fates.push((new.position, fate));
            meetings.outdated.extend(fate.is_stored().then_some(old.position));
        }
        Ok(Packed(meetings))
    }
}
