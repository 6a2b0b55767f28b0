//! Telling rows apart by where they came from, which no rewriting of their files changes.

use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::holds_deletes;
use crate::error::Result;
use crate::lake::{DataFile, RowPlace, Staging, place_columns, places, row_groups};
use crate::storage::Store;

/// The place of every row of some files, in order.
pub(crate) fn read_places(store: &Store, files: &[DataFile]) -> Result<Vec<RowPlace>> {
    let groups = row_groups(store, files, |group| {
        let mut all = Vec::new();
        for batch in group.reader.read(&place_columns())? {
            let batch = batch?;
            all.extend((0..batch.num_rows()).map(places(&batch)));
        }
        Ok(all)
    })?;
    Ok(groups.concat())
}

/// A batch's files without the rows from some places. Its deletes stay as they are.
pub(crate) fn without_places(
    staging: &Staging,
    schema: &SchemaRef,
    files: &[DataFile],
    unwanted: &foldhash::HashSet<RowPlace>,
) -> Result<Vec<DataFile>> {
    let copy = |file: &DataFile| {
        if unwanted.is_empty() || holds_deletes(file) {
            return Ok(vec![file.clone()]);
        }
        staging.rewrite(file, schema, |batch| {
            let place = places(batch);
            Ok(Some((0..batch.num_rows() as u32).filter(|row| !unwanted.contains(&place(*row as usize))).collect()))
        })
    };
    Ok(files.par_iter().map(copy).collect::<Result<Vec<_>>>()?.concat())
}
