//! Joining small files into larger ones. No row changes.

use arrow::datatypes::SchemaRef;
use indexmap::IndexMap;
use rayon::prelude::*;

use super::Filled;
use super::ranges::{forget_range, note_joined_range};
use crate::error::Result;
use crate::lake::{DataFile, FileReader, Staging};

/// A joined file is about this size at most.
const MOST_BYTES: u64 = 64 << 20;

/// The files under some size, in groups of at least `fewest` that can each become one file. They stay in the order in
/// which they were added, and go only with those that have the same notes.
pub(crate) fn joinable(files: &[DataFile], under_bytes: u64, fewest: usize) -> Vec<Vec<DataFile>> {
    let mut kinds = IndexMap::<_, Vec<(u64, Vec<&DataFile>)>>::new();
    for file in files.iter().filter(|file| file.bytes < under_bytes) {
        let mut kind = file.clone();
        forget_range(&mut kind);
        let groups = kinds.entry(kind.notes).or_default();
        match groups.last_mut().filter(|(bytes, _)| bytes + file.bytes <= MOST_BYTES) {
            Some((bytes, files)) => {
                *bytes += file.bytes;
                files.push(file);
            }
            None => groups.push((file.bytes, vec![file])),
        }
    }
    let groups = kinds.into_values().flatten().filter(|(_, files)| files.len() >= fewest);
    groups.map(|(_, files)| files.into_iter().cloned().collect()).collect()
}

/// Writes each group as one file.
pub(crate) fn join(staging: &Staging, schema: &SchemaRef, groups: &[Vec<DataFile>]) -> Result<Filled> {
    let write = |parts: &Vec<DataFile>| {
        let mut writer = staging.writer(schema.clone());
        for part in parts {
            for batch in FileReader::open(staging.store(), part)?.read(schema)? {
                writer.write(batch?.columns(), None)?;
            }
        }
        let mut joined = writer.finish()?;
        for file in &mut joined {
            file.notes.extend(parts[0].notes.iter());
            note_joined_range(file, parts);
        }
        Ok(joined)
    };
    Ok(Filled { added: groups.par_iter().map(write).collect::<Result<Vec<_>>>()?.concat(), removed: groups.concat() })
}
