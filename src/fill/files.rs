//! Marking rows in files, and rewriting those that lose some.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, Schema, SchemaRef};
use arrow::util::bit_iterator::BitIndexIterator;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::spread::by_size;
use super::{Filled, Target};
use crate::error::Result;
use crate::lake::{DataFile, FileReader, Position, Staging, by_names, row_groups};
use crate::task::Job;
use crate::task::wire::Packed;

/// Some columns of a schema, in the order given.
pub(crate) fn columns<S: AsRef<str>>(schema: &Schema, names: impl IntoIterator<Item = S>) -> Result<SchemaRef> {
    let fields = names.into_iter().map(|name| schema.field_with_name(name.as_ref()).cloned());
    Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>, _>>()?)))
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

    /// Makes the marks of one file those of its rows that pass a test.
    pub(super) fn mark_where(&mut self, file: usize, test: impl Fn(usize) -> bool) {
        let (rows, bits) = &mut self.files[file];
        let word = |first: u64| {
            (first..(*rows).min(first + 64)).fold(0, |word, row| word | u64::from(test(row as usize)) << (row % 64))
        };
        *bits = (0..*rows).step_by(64).map(word).collect();
    }

    pub(super) fn count(&self) -> u64 {
        (0..self.files.len()).map(|file| self.count_in(file)).sum()
    }

    fn count_in(&self, file: usize) -> u64 {
        self.files[file].1.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    /// The marked rows, in order.
    pub(super) fn positions(&self) -> impl Iterator<Item = Position> {
        (0..).zip(&self.files).flat_map(|(file, (_, bits))| {
            let rows = BitIndexIterator::new(bytemuck::cast_slice(bits), 0, 64 * bits.len());
            rows.map(move |row| Position { file, row: row as u32 })
        })
    }

    /// Takes the marked rows out of `files`.
    fn drop_from(&self, files: &[DataFile], staging: &Staging, schema: &SchemaRef) -> Result<Filled> {
        let (mut removed, mut keeping_some) = (Vec::new(), Vec::new());
        for (number, file) in files.iter().enumerate() {
            let lost = self.count_in(number);
            removed.extend((lost > 0).then(|| file.clone()));
            keeping_some
                .extend((1..file.rows).contains(&lost).then(|| (file.clone(), Packed(self.files[number].1.clone()))));
        }
        let dropping = Dropping { staging: staging.clone(), schema: schema.clone() };
        let added = match staging.cluster() {
            Some(cluster) => cluster.run(&dropping, by_size(cluster, keeping_some, |(file, _)| file))?.concat(),
            None => dropping.run(keeping_some)?,
        };
        Ok(Filled { added, removed })
    }
}

/// Copies files without their marked rows. Row groups are copied side by side, each to a file of its own.
#[derive(Serialize, Deserialize)]
pub(crate) struct Dropping {
    staging: Staging,
    #[serde(with = "by_names")]
    schema: SchemaRef,
}

impl Job for Dropping {
    type Share = Vec<(DataFile, Packed<Vec<u64>>)>;
    type Output = Vec<DataFile>;

    fn run(&self, marked: Self::Share) -> Result<Vec<DataFile>> {
        let (files, marks): (Vec<_>, Vec<_>) = marked.into_iter().unzip();
        let staging = self.staging.writing_behind();
        let copies = row_groups(staging.store(), &files, |group| {
            let Position { file, row: mut first } = group.first;
            let Packed(bits) = &marks[file as usize];
            staging.copy(&files[file as usize], group.reader, &self.schema, |batch| {
                // With no branch, which a half-marked file would mispredict all the time.
                let (mut kept, mut count) = (vec![0; batch.num_rows()], 0);
                for row in 0..batch.num_rows() as u32 {
                    kept[count] = row;
                    count += (!bits[(first + row) as usize / 64] >> ((first + row) % 64) & 1) as usize;
                }
                kept.truncate(count);
                first += batch.num_rows() as u32;
                Ok(Some(kept))
            })
        });
        staging.catch_up()?;
        Ok(copies?.concat())
    }
}

/// Copies files into another schema.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reshaping {
    pub staging: Staging,
    #[serde(with = "by_names")]
    pub schema: SchemaRef,
}

impl Job for Reshaping {
    type Share = Vec<DataFile>;
    type Output = Vec<DataFile>;

    fn run(&self, files: Vec<DataFile>) -> Result<Vec<DataFile>> {
        let copies = files.par_iter().map(|file| self.staging.rewrite(file, &self.schema, |_| Ok(None)));
        Ok(copies.collect::<Result<Vec<_>>>()?.concat())
    }
}

/// Takes out of `files` the rows that fail a test of one integer column.
pub(crate) fn keep_rows(
    staging: &Staging,
    schema: &SchemaRef,
    files: &[DataFile],
    column: &str,
    is_kept: impl Fn(i64) -> bool + Sync,
) -> Result<Filled> {
    let tested = columns(schema, [column])?;
    let marks_of = |file: &DataFile| {
        let (mut bits, mut first) = (vec![0_u64; file.rows.div_ceil(64) as usize], 0);
        for batch in FileReader::open(staging.store(), file)?.read(&tested)? {
            let batch: RecordBatch = batch?;
            let values = (first..).zip(batch.column(0).as_primitive::<Int64Type>().values());
            values.for_each(|(row, value): (usize, _)| bits[row / 64] |= u64::from(!is_kept(*value)) << (row % 64));
            first += batch.num_rows();
        }
        Ok((file.rows, bits))
    };
    Marks { files: files.par_iter().map(marks_of).collect::<Result<_>>()? }.drop_from(files, staging, schema)
}

impl Target<'_> {
    /// Takes the marked rows out of `files`.
    pub(super) fn drop_rows(&self, files: &[DataFile], marks: &Marks) -> Result<Filled> {
        marks.drop_from(files, self.staging, self.schema)
    }
}
