//! Reading a list of files a row group at a time, in parallel.

use parquet::file::metadata::RowGroupMetaData;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{DataFile, FileReader};
use crate::error::Result;
use crate::storage::Store;

/// A row in one of a list of files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub file: u32,
    pub row: u32,
}

pub(crate) struct RowGroup<'a> {
    pub reader: FileReader,
    pub metadata: &'a RowGroupMetaData,
    pub first: Position,
}

impl RowGroup<'_> {
    /// Its file's place in the list.
    pub(crate) fn file(&self) -> usize {
        self.first.file as usize
    }

    pub(crate) fn position(&self, row: usize) -> Position {
        Position { row: self.first.row + row as u32, ..self.first }
    }
}

/// Visits every row group, in parallel, and returns the results in order.
pub(crate) fn row_groups<T: Send>(
    store: &Store,
    files: &[DataFile],
    visit: impl Fn(RowGroup<'_>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    row_groups_of(store, files, |_| true, visit)
}

/// As [`row_groups`], without opening the files whose numbers are not wanted.
pub(crate) fn row_groups_of<T: Send>(
    store: &Store,
    files: &[DataFile],
    is_wanted: impl Fn(u32) -> bool + Sync,
    visit: impl Fn(RowGroup<'_>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let visit_file = |(number, file): (usize, &DataFile)| {
        if !is_wanted(number as u32) {
            return Ok(Vec::new());
        }
        let reader = FileReader::open(store, file)?;
        let groups = reader.metadata().row_groups();
        let visit_group = |(index, metadata)| {
            let row = groups[..index].iter().map(|group: &RowGroupMetaData| group.num_rows() as u32).sum();
            visit(RowGroup {
                reader: reader.clone().row_groups(vec![index]),
                metadata,
                first: Position { file: number as u32, row },
            })
        };
        groups.par_iter().enumerate().map(visit_group).collect::<Result<Vec<T>>>()
    };
    Ok(files.par_iter().enumerate().map(visit_file).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}
