//! Passing over the files and row groups whose keys lie outside a batch's.
//!
//! A row group's range is in its footer. A coarser one for the whole file is noted in the log, so that a small batch
//! need not open every file of a large table.

use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;
use serde::{Deserialize, Serialize};

use super::Target;
use crate::error::Result;
use crate::lake::{DataFile, row_groups};

const LEAST: &str = "least_key";
const GREATEST: &str = "greatest_key";

/// The least or greatest value of a column, as Parquet stores it.
#[derive(Clone, PartialEq, PartialOrd, Serialize, Deserialize)]
enum Bound {
    Integer(i64),
    Text(Vec<u8>),
}

impl Bound {
    /// A number that never orders two bounds the wrong way round.
    fn coarse(&self) -> u64 {
        match self {
            Self::Integer(value) => value.abs_diff(i64::MIN),
            Self::Text(bytes) => {
                (0..8).fold(0, |start, at| start << 8 | u64::from(bytes.get(at).copied().unwrap_or(0)))
            }
        }
    }
}

/// The range of the key's first column in each of a batch's row groups, where the statistics tell.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ranges {
    column: Option<String>,
    groups: Vec<Option<(Bound, Bound)>>,
}

impl Ranges {
    pub(super) fn may_meet_file(&self, file: &DataFile) -> bool {
        let (Some(least), Some(greatest)) = (file.notes.get(LEAST), file.notes.get(GREATEST)) else { return true };
        self.any(|low, high| low.coarse() <= *greatest && *least <= high.coarse())
    }

    pub(super) fn may_meet_group(&self, group: &RowGroupMetaData) -> bool {
        let Some((least, greatest)) = self.of(group) else { return true };
        self.any(|low, high| *low <= greatest && least <= *high)
    }

    fn any(&self, overlaps: impl Fn(&Bound, &Bound) -> bool) -> bool {
        self.groups.iter().any(|range| range.as_ref().is_none_or(|(low, high)| overlaps(low, high)))
    }

    fn of(&self, group: &RowGroupMetaData) -> Option<(Bound, Bound)> {
        let name = self.column.as_ref()?;
        match group.columns().iter().find(|chunk| chunk.column_descr().name() == name)?.statistics()? {
            Statistics::Int32(range) => {
                Some((Bound::Integer((*range.min_opt()?).into()), Bound::Integer((*range.max_opt()?).into())))
            }
            Statistics::Int64(range) => Some((Bound::Integer(*range.min_opt()?), Bound::Integer(*range.max_opt()?))),
            Statistics::ByteArray(range) => {
                Some((Bound::Text(range.min_bytes_opt()?.into()), Bound::Text(range.max_bytes_opt()?.into())))
            }
            _ => None,
        }
    }
}

/// For a file that has gained rows, or whose key has changed its type.
pub(crate) fn forget_range(file: &mut DataFile) {
    file.notes.remove(LEAST);
    file.notes.remove(GREATEST);
}

/// For a file that holds the rows of some others.
pub(super) fn note_joined_range(file: &mut DataFile, parts: &[DataFile]) {
    let all = |name: &str| parts.iter().map(|part| part.notes.get(name).copied()).collect::<Option<Vec<_>>>();
    forget_range(file);
    file.notes.extend(all(LEAST).and_then(|bounds| Some((LEAST, *bounds.iter().min()?))));
    file.notes.extend(all(GREATEST).and_then(|bounds| Some((GREATEST, *bounds.iter().max()?))));
}

impl Target<'_> {
    /// Finds the ranges of some files, and notes on each its own.
    pub(super) fn note_ranges(&self, files: &mut [DataFile]) -> Result<Ranges> {
        let column = self.identifier.columns.fields().first().filter(|_| self.identifier.is_key);
        let mut ranges = Ranges { column: column.map(|field| field.name().clone()), groups: Vec::new() };
        if ranges.column.is_none() {
            return Ok(Ranges { groups: vec![None], ..ranges });
        }
        let found = row_groups(self.staging.store(), files, |group| Ok((group.first.file, ranges.of(group.metadata))))?;
        for groups in found.chunk_by(|a, b| a.0 == b.0) {
            let bounds: Option<Vec<_>> = groups.iter().map(|(_, range)| range.as_ref()).collect();
            let coarse = bounds.into_iter().flatten().map(|(low, high)| (low.coarse(), high.coarse()));
            if let Some((least, greatest)) = coarse.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) {
                files[groups[0].0 as usize].notes.extend([(LEAST, least), (GREATEST, greatest)]);
            }
        }
        ranges.groups = found.into_iter().map(|(_, range)| range).collect();
        Ok(ranges)
    }
}
