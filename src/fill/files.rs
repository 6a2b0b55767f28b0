//! Reading files a row group at a time, marking rows in them, and rewriting those that lose some.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use parquet::file::metadata::RowGroupMetaData;
use rayon::prelude::*;

use super::{Filled, Target};
use crate::error::Result;
use crate::lake::{DataFile, FileReader};
use crate::storage::Store;

/// Some columns of a schema, in the order given.
pub(crate) fn columns<S: AsRef<str>>(schema: &Schema, names: impl IntoIterator<Item = S>) -> Result<SchemaRef> {
    let fields = names.into_iter().map(|name| schema.field_with_name(name.as_ref()).cloned());
    Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>, _>>()?)))
}

/// A row in one of a list of files.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Position {
    pub file: u32,
    pub row: u32,
}

pub(crate) struct RowGroup<'a> {
    pub reader: FileReader,
    pub metadata: &'a RowGroupMetaData,
    first: Position,
}

impl RowGroup<'_> {
    pub(super) fn position(&self, row: usize) -> Position {
        Position { row: self.first.row + row as u32, ..self.first }
    }
}

/// Visits every row group, in parallel, and returns the results in order.
pub(crate) fn row_groups<T: Send>(
    store: &Store,
    files: &[DataFile],
    visit: impl Fn(RowGroup<'_>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let visit_file = |(number, file): (usize, &DataFile)| {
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

/// A set of rows of a list of files.
pub(super) struct Marks {
    /// Each file's row count, and a bit for each row once one is marked.
    files: Vec<(u64, Vec<u64>)>,
}

impl Marks {
    pub(super) fn none(files: &[DataFile]) -> Self {
        Self { files: files.iter().map(|file| (file.rows, Vec::new())).collect() }
    }

    pub(super) fn mark(&mut self, Position { file, row }: Position) {
        let (rows, bits) = &mut self.files[file as usize];
        bits.resize(rows.div_ceil(64) as usize, 0);
        bits[row as usize / 64] |= 1 << (row % 64);
    }

    pub(super) fn count(&self) -> u64 {
        (0..self.files.len()).map(|file| self.count_in(file)).sum()
    }

    fn count_in(&self, file: usize) -> u64 {
        self.files[file].1.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    pub(super) fn without(mut self, other: &Self) -> Self {
        for ((_, bits), (_, others)) in self.files.iter_mut().zip(&other.files) {
            bits.iter_mut().zip(others).for_each(|(word, other)| *word &= !other);
        }
        self
    }

    pub(super) fn complement(&self) -> Self {
        let all = |rows: u64| (0..rows).step_by(64).map(|first| u64::MAX >> (64 - (rows - first).min(64))).collect();
        Self { files: self.files.iter().map(|(rows, _)| (*rows, all(*rows))).collect() }.without(self)
    }
}

impl Target<'_> {
    /// Takes the marked rows out of `files`.
    pub(super) fn drop_rows(&self, files: &[DataFile], marks: &Marks) -> Result<Filled> {
        let losing: Vec<usize> = (0..files.len()).filter(|file| marks.count_in(*file) > 0).collect();
        let rewrite = |file: &usize| {
            let ((rows, bits), mut first) = (&marks.files[*file], 0);
            if marks.count_in(*file) == *rows {
                return Ok(Vec::new());
            }
            self.staging.rewrite(&files[*file], self.schema, |batch| {
                let is_kept = |row: &u32| bits[(first + row) as usize / 64] >> ((first + row) % 64) & 1 == 0;
                let kept = (0..batch.num_rows() as u32).filter(is_kept).collect();
                first += batch.num_rows() as u32;
                Ok(Some(kept))
            })
        };
        let added = losing.par_iter().map(rewrite).collect::<Result<Vec<_>>>()?.concat();
        Ok(Filled { added, removed: losing.iter().map(|file| files[*file].clone()).collect() })
    }
}
