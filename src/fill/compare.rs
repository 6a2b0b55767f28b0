//! Telling an update from a row that was sent again as it is.
//!
//! Most updates show in the first few columns that are looked at. So the columns are taken a few at a time, the
//! narrow ones first, and each round reads only the rows that are still alike.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use parquet::arrow::arrow_reader::RowSelection;
use rayon::prelude::*;
use twox_hash::XxHash3_128;

use super::Target;
use crate::error::Result;
use crate::exec::keys::Keys;
use crate::lake::{DataFile, Position, RowGroup, lineage_fields, row_groups_of};

/// How many columns the first round takes. Each later round takes twice as many as the one before.
const FIRST_ROUND: usize = 2;

/// A row of the table, and the incoming row that has its identifier.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub old: Position,
    pub arrival: u32,
}

impl Target<'_> {
    /// The columns that are neither the identifier's nor lineage.
    pub(super) fn value_fields(&self) -> Vec<FieldRef> {
        let is_value = |field: &&FieldRef| {
            !lineage_fields().contains(field) && self.identifier.columns.fields().find(field.name()).is_none()
        };
        self.schema.fields().iter().filter(is_value).cloned().collect()
    }

    /// Reports each pair whose values differ, lineage aside. `alike` is in the table's order, and `positions`, which
    /// has a place for each arrival, in that of the incoming files.
    pub(super) fn compare(
        &self,
        existing: &[DataFile],
        incoming: &[DataFile],
        positions: &[Position],
        mut alike: Vec<Pair>,
        mut differs: impl FnMut(Pair),
    ) -> Result<()> {
        let mut fields = self.value_fields();
        fields.sort_by_key(|field| field.data_type().primitive_width().is_none());
        let mut count = FIRST_ROUND;
        while !fields.is_empty() && !alike.is_empty() {
            let round = Arc::new(Schema::new(fields.drain(..count.min(fields.len())).collect::<Vec<_>>()));
            count *= 2;
            // Where each arrival is among those that this round reads.
            let (mut places, mut new_rows) = (vec![0_u32; positions.len()], Vec::with_capacity(alike.len()));
            alike.iter().for_each(|pair| places[pair.arrival as usize] = 1);
            for (place, position) in places.iter_mut().zip(positions).filter(|(place, _)| **place == 1) {
                *place = new_rows.len() as u32;
                new_rows.push(*position);
            }
            let old_rows: Vec<_> = alike.iter().map(|pair| pair.old).collect();
            let (new, old) =
                rayon::join(|| self.digests(incoming, &new_rows, &round), || self.digests(existing, &old_rows, &round));
            let (new, old, mut rest) = (new?.concat(), old?, &alike[..]);
            let groups: Vec<_> = old.iter().map(|old| (old, rest.split_off(..old.len()).unwrap_or_default())).collect();
            let judge = |(old, pairs): (&Vec<u128>, &[Pair])| -> Vec<bool> {
                let places: Vec<u32> = pairs.iter().map(|pair| places[pair.arrival as usize]).collect();
                old.iter().zip(places).map(|(old, place)| *old == new[place as usize]).collect()
            };
            let mut verdicts = groups.into_par_iter().map(judge).collect::<Vec<_>>().into_iter().flatten();
            alike.retain(|pair| {
                let is_alike = verdicts.next() == Some(true);
                if !is_alike {
                    differs(*pair);
                }
                is_alike
            });
        }
        Ok(())
    }

    /// A digest of some columns for each of `rows`, which are in order, by row group.
    fn digests(&self, files: &[DataFile], rows: &[Position], columns: &SchemaRef) -> Result<Vec<Vec<u128>>> {
        let from = |position: Position| rows.partition_point(|row| *row < position);
        let has_rows = |file: u32| rows.get(from(Position { file, row: 0 })).is_some_and(|row| row.file == file);
        row_groups_of(self.staging.store(), files, has_rows, |group: RowGroup<'_>| {
            let length = group.metadata.num_rows() as usize;
            let wanted = &rows[from(group.first)..from(group.position(length))];
            let mut digests = Vec::with_capacity(wanted.len());
            if wanted.is_empty() {
                return Ok(digests);
            }
            let mut within = wanted.iter().map(|position| (position.row - group.first.row) as usize).peekable();
            // Skipping pays only over long stretches.
            if wanted.len() * 256 < length {
                let selection = RowSelection::from_consecutive_ranges(within.map(|row| row..row + 1), length);
                for batch in group.reader.rows(selection).read(columns)? {
                    let batch = batch?;
                    digests.extend(digest(batch.columns(), &Vec::from_iter(0..batch.num_rows()))?);
                }
                return Ok(digests);
            }
            let mut first = 0;
            for batch in group.reader.read(columns)? {
                let batch = batch?;
                let end = first + batch.num_rows();
                let rows = std::iter::from_fn(|| within.next_if(|row| *row < end)).map(|row| row - first);
                digests.extend(digest(batch.columns(), &rows.collect::<Vec<_>>())?);
                first = end;
            }
            Ok(digests)
        })
    }
}

/// 128 bits for each of `rows` that differ whenever a value does, short of a chance in 10^38.
pub(super) fn digest(columns: &[ArrayRef], rows: &[usize]) -> Result<Vec<u128>> {
    /// For each column: whether the value is null, and the value itself or a digest of it.
    const CELL: usize = 17;
    let width = CELL * columns.len();
    let mut cells = vec![0_u8; width * rows.len()];
    for (number, column) in columns.iter().enumerate() {
        let mut put = |value: &dyn Fn(usize) -> u128| {
            let nulls = column.nulls();
            for (cells, row) in cells.chunks_exact_mut(width).zip(rows) {
                if nulls.is_none_or(|nulls| nulls.is_valid(*row)) {
                    cells[number * CELL] = 1;
                    cells[number * CELL + 1..][..CELL - 1].copy_from_slice(&value(*row).to_le_bytes());
                }
            }
        };
        let data = column.to_data();
        match (column.data_type().primitive_width(), column.as_string_view_opt(), column.as_boolean_opt()) {
            (Some(4), ..) => put(&|row| data.buffer::<u32>(0)[row].into()),
            (Some(8), ..) => put(&|row| data.buffer::<u64>(0)[row].into()),
            (Some(16), ..) => put(&|row| data.buffer::<i128>(0)[row] as u128),
            (_, Some(texts), _) => put(&|row| XxHash3_128::oneshot(texts.value(row).as_bytes())),
            (.., Some(flags)) => put(&|row| BooleanArray::value(flags, row).into()),
            _ => {
                let values = Keys::with_nulls(std::slice::from_ref(column))?;
                put(&|row| values.digest(row));
            }
        }
    }
    Ok(cells.chunks_exact(width).map(XxHash3_128::oneshot).collect())
}
