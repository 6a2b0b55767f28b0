//! Writing open entries again as closed ones.

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::{id_column, ids_of, resolve, resolved_schema};
use crate::error::Result;
use crate::fill::by_size;
use crate::lake::{DataFile, FileReader, Resolution, Staging, by_names};
use crate::task::Job;
use crate::task::wire::Packed;

/// Writes the chosen entries of some files of open ones as closed by a batch.
pub(crate) fn write_closed(
    staging: &Staging,
    files: &[DataFile],
    open: &SchemaRef,
    is_chosen: impl Fn(i64) -> bool,
    (resolution, batch_id): (Resolution, u64),
) -> Result<Vec<DataFile>> {
    let choose = |file: &DataFile| {
        let mut chosen = Vec::with_capacity(file.rows as usize);
        for ids in FileReader::open(staging.store(), file)?.read(&id_column())? {
            chosen.extend(ids_of(&ids?).iter().map(|id| is_chosen(*id)));
        }
        Ok((file.clone(), Packed(chosen)))
    };
    let chosen = files.iter().map(choose).collect::<Result<Vec<_>>>()?;
    let closing = ClosingEntries { staging: staging.clone(), open: open.clone(), resolution, batch_id };
    match staging.cluster() {
        Some(cluster) => Ok(cluster.run(&closing, by_size(cluster, chosen, |(file, _)| file))?.concat()),
        None => closing.run(chosen),
    }
}

/// Takes files of open entries, each with whether each of its rows is chosen.
#[derive(Serialize, Deserialize)]
pub(crate) struct ClosingEntries {
    staging: Staging,
    #[serde(with = "by_names")]
    open: SchemaRef,
    resolution: Resolution,
    batch_id: u64,
}

impl Job for ClosingEntries {
    type Share = Vec<(DataFile, Packed<Vec<bool>>)>;
    type Output = Vec<DataFile>;

    fn run(&self, files: Self::Share) -> Result<Vec<DataFile>> {
        let mut closed = self.staging.writer(resolved_schema(&self.open));
        for (file, Packed(chosen)) in files {
            let mut chosen = chosen.into_iter();
            for entries in FileReader::open(self.staging.store(), &file)?.read(&self.open)? {
                let entries = entries?;
                let rows: Vec<u32> = (0..entries.num_rows() as u32).filter(|_| chosen.next() == Some(true)).collect();
                closed.write(&resolve(entries.columns(), self.resolution, self.batch_id), Some(&rows))?;
            }
        }
        closed.finish()
    }
}
