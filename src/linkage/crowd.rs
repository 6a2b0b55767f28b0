//! Finding the things that have very many records.
//!
//! Weights take a value that many records hold for a common one. So one person who was sent 300 times would seem to
//! have the commonest name and telephone number of all, and would make more pairs than all the other duplicates. Only a
//! few records of such a crowd are therefore counted and learned from. Whether they merge is judged as for any others.

use hashbrown::HashMap;

use super::column::{Column, EMPTY};

/// How many of a crowd's records count.
pub(super) const COUNTED: usize = 8;
const LEAST_RECORDS: u32 = 3 * COUNTED as u32;
/// A crowd is sought among the holders of each value of so many columns, those with most values.
const SEARCHED: usize = 3;
/// How many of the holders are read to find their usual values.
const LOOKED_AT: usize = 32;
/// The least share of the columns in which most of a crowd have one value. The rest may be such as when each was entered.
const LEAST_USUAL: f64 = 0.75;
/// Two of those columns must have a value for every so many of the other records.
const VARIED: usize = 5;

/// For each record, whether it is a spare one of a crowd. The values' counts then leave those out.
pub(super) fn discount_crowds(columns: &mut [Column], records: usize) -> Vec<bool> {
    let mut searched: Vec<&Column> = columns.iter().collect();
    searched.sort_by_key(|column| std::cmp::Reverse(column.values.len()));
    let mut is_spare = vec![false; records];
    for column in searched.into_iter().take(SEARCHED) {
        let is_common: Vec<bool> = column.values.iter().map(|value| value.count >= LEAST_RECORDS).collect();
        let holders =
            column.cells.iter().copied().zip(0..).filter(|(cell, _)| is_common.get(*cell as usize) == Some(&true));
        let mut holders: Vec<(u32, u32)> = holders.collect();
        holders.sort_unstable();
        for holders in holders.chunk_by(|a, b| a.0 == b.0) {
            let holders = holders.iter().map(|(_, record)| *record as usize);
            let Some(usual) = usual_values(columns, holders.clone()) else { continue };
            let is_member = |record: &usize| {
                let cells = || usual.iter().map(|(column, usual)| (column.cells[*record], *usual));
                2 * cells().filter(|(cell, usual)| cell == usual).count() > cells().filter(|own| own.0 != EMPTY).count()
            };
            holders.filter(is_member).skip(COUNTED).for_each(|record| is_spare[record] = true);
        }
    }
    for record in (0..records).filter(|record| is_spare[*record]) {
        for Column { cells, values, .. } in &mut *columns {
            values
                .get_mut(cells[record] as usize)
                .into_iter()
                .for_each(|value| value.count -= u32::from(value.count > 2));
        }
    }
    is_spare
}

/// The values that most of some records have, if those are nearly a whole record and would single a thing out.
fn usual_values(
    columns: &[Column],
    holders: impl ExactSizeIterator<Item = usize> + Clone,
) -> Option<Vec<(&Column, u32)>> {
    let size = holders.len();
    let read: Vec<usize> = holders.step_by(size.div_ceil(LOOKED_AT)).collect();
    let (mut usual, mut varied, mut counts) = (Vec::new(), 0.0, HashMap::<u32, usize>::new());
    for column in columns.iter().filter(|column| column.values.len() > 1) {
        counts.clear();
        let cells = read.iter().map(|record| column.cells[*record]).filter(|cell| *cell != EMPTY);
        cells.for_each(|cell| *counts.entry(cell).or_default() += 1);
        let filled: usize = counts.values().sum();
        match counts.iter().find(|(_, count)| 2 * **count > filled) {
            _ if 4 * filled < read.len() => {}
            Some((cell, _)) => usual.push((column, *cell)),
            None if varied + 1.0 > (1.0 - LEAST_USUAL) * columns.len() as f64 => return None,
            None => varied += 1.0,
        }
    }
    let is_whole = usual.len() as f64 >= LEAST_USUAL * (usual.len() as f64 + varied);
    // Things of one model are alike too, but only in columns that have few values.
    let tells_apart = |(column, _): &&(&Column, u32)| VARIED * column.values.len() > column.cells.len() - size;
    (is_whole && usual.len() > 2 && usual.iter().filter(tells_apart).count() > 1).then_some(usual)
}
