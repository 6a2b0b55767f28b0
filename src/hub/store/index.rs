//! What a segment keeps about each record so that a search need not read its values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};

use super::files::record_column::FIRST_OF_INDEX;
use super::segment::integers;
use crate::hub::NONE;
use crate::hub::column::Column;
use crate::hub::matching::{Blocks, Rules};
use crate::hub::plan::Plan;
use crate::hub::values::Values;

/// One column of the index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Indexed {
    /// The record's key under a clause, or 0 if it has none or is end-dated.
    Key {
        clause: usize,
    },
    /// Its keys, as a list, under a clause that is compared in turn.
    Keys {
        clause: usize,
    },
    Sketch {
        term: usize,
    },
}

impl Indexed {
    /// Clauses with the same exact parts share the first one's column.
    fn key(rules: &Rules, clause: usize) -> Self {
        let terms = |clause: usize| rules.clauses[clause].exact.iter().map(|part| part.theirs);
        let is_same = |earlier: &usize| !rules.clauses[*earlier].is_in_turn() && terms(*earlier).eq(terms(clause));
        match rules.clauses[clause].is_in_turn() {
            true => Self::Keys { clause },
            false => Self::Key { clause: (0..clause).find(is_same).unwrap_or(clause) },
        }
    }

    pub(super) fn data_type(self) -> DataType {
        if matches!(self, Self::Keys { .. }) { DataType::new_list(DataType::Int64, true) } else { DataType::Int64 }
    }

    pub(super) fn name(self) -> String {
        match self {
            Self::Key { clause } | Self::Keys { clause } => format!("key_{clause}"),
            Self::Sketch { term } => format!("sketch_{term}"),
        }
    }
}

pub(super) fn columns(rules: &Rules) -> Vec<Indexed> {
    let mut columns = Vec::new();
    for (number, clause) in rules.clauses.iter().enumerate() {
        let sketches =
            clause.fuzzy.iter().filter(|_| !clause.is_in_turn()).map(|(part, _)| Indexed::Sketch { term: part.theirs });
        for column in sketches.chain([Indexed::key(rules, number)]) {
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
    }
    columns
}

/// The index of some records, from their golden values.
pub(super) fn build(plan: &Plan, golden: Vec<ArrayRef>, live: &BooleanArray) -> Vec<ArrayRef> {
    let values = Values::new(plan, golden.into_iter().map(Column::from).collect());
    let (digests, records) = (&values.digests, || live.values().iter().enumerate());
    let column = |indexed| -> ArrayRef {
        match indexed {
            Indexed::Sketch { term } => {
                Arc::new(Int64Array::from_iter_values(digests[term].iter().map(|sketch| *sketch as i64)))
            }
            Indexed::Key { clause } => {
                let key = |record: usize| plan.rules.clauses[clause].key(|part| digests[part.theirs][record]) as i64;
                Arc::new(Int64Array::from(
                    records().map(|(record, live)| if live { key(record) } else { 0 }).collect::<Vec<_>>(),
                ))
            }
            Indexed::Keys { clause } => {
                let keys = |(record, live): (usize, bool)| {
                    let keys = plan.rules.clauses[clause].keys(plan, &|_| live.then_some((&values, record)), false);
                    Some(keys.into_iter().map(|key| Some(key as i64)))
                };
                Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(records().map(keys)))
            }
        }
    };
    columns(&plan.rules).into_iter().map(column).collect()
}

/// The records' keys under a clause and, if each record has a list of them, where its own start.
type Keys<'a> = (&'a [i64], Option<&'a [i32]>);

/// Marks as `wanted` the records of a segment that some entity might hit, other than in the blocks, by clause, that
/// `is_skipped`. Returns, for each clause, the searched block of each record that is still not wanted.
pub(super) fn search(
    rules: &Rules,
    records: &RecordBatch,
    blocks: &[Blocks],
    is_skipped: impl Fn(usize, u32) -> bool,
    wanted: &mut [bool],
) -> Vec<Vec<u32>> {
    let (mut keys, mut sketches) = (vec![(&[][..], None); rules.clauses.len()], vec![&[][..]; rules.terms.len()]);
    for (indexed, column) in columns(rules).into_iter().zip(&records.columns()[FIRST_OF_INDEX..]) {
        match indexed {
            Indexed::Key { .. } => {
                let sharers = keys.iter_mut().enumerate().filter(|(clause, _)| Indexed::key(rules, *clause) == indexed);
                sharers.for_each(|(_, keys)| *keys = (integers(column), None));
            }
            Indexed::Keys { clause } => {
                let lists = column.as_list::<i32>();
                keys[clause] = (integers(lists.values()), Some(lists.value_offsets()));
            }
            Indexed::Sketch { term } => sketches[term] = integers(column),
        }
    }
    let mut scratch = Vec::new();
    let mut search_clause = |(clause, (blocks, (keys, offsets))): (usize, (&Blocks, Keys))| {
        let mut passed_over = Vec::new();
        for (at, key) in keys.iter().enumerate() {
            let block = blocks.find(*key as u64);
            if block == NONE {
                continue;
            }
            let record = offsets.map_or(at, |offsets| offsets.partition_point(|start| *start as usize <= at) - 1);
            if !wanted[record] {
                wanted[record] = !is_skipped(clause, block)
                    && blocks.might_hit(block, |term| sketches[term][record] as u64, &mut scratch);
                passed_over.push((record, block));
            }
        }
        passed_over
    };
    let found: Vec<_> = blocks.iter().zip(keys).enumerate().map(&mut search_clause).collect();
    let unwanted = |found: Vec<(usize, u32)>| {
        found.into_iter().filter(|(record, _)| !wanted[*record]).map(|(_, block)| block).collect()
    };
    found.into_iter().map(unwanted).collect()
}
