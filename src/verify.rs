//! Checking a lake against its log, and repairing what can be made again from it.

use std::collections::{BTreeMap, HashSet};

use rayon::prelude::*;
use serde::Serialize;

use crate::error::Result;
use crate::lake::{DataFile, Lake};

/// What a verification found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// How many log entries it read.
    pub log_entries: u64,
    /// How many files it read: those of the tables, and those of their history.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
    /// What is wrong now. The lake is sound if there is nothing.
    pub problems: Vec<Finding>,
    /// What was wrong, and has been put right.
    pub repaired: Vec<Finding>,
}

/// One thing that is not as the log says.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The file or folder, within the lake.
    pub path: String,
    /// What is wrong with it.
    pub problem: String,
}

pub(crate) fn verify(lake: &mut Lake, repair: bool) -> Result<Verification> {
    let finding = |(path, problem)| Finding { path, problem };
    let gap = lake.find_gap_in_log()?;
    if gap.is_none() {
        lake.expect_to_exist()?;
    }
    let mut report = Verification { problems: gap.map(finding).into_iter().collect(), ..Verification::default() };
    if !report.problems.is_empty() {
        // The tables are not known, so nothing may be repaired to match them.
        return Ok(report);
    }
    let mut reparable = lake.audit_checkpoints(repair)?;
    if repair {
        lake.end_dead_batches()?;
    }

    let files = named_files(lake)?;
    let check =
        |file: &DataFile| Ok(file.damage_at(lake.store(), &file.path)?.map(|problem| (file.path.clone(), problem)));
    let mut damaged: Vec<_> =
        files.par_iter().filter_map(|(_, file)| check(file).transpose()).collect::<Result<_>>()?;
    (report.log_entries, report.files) = (lake.snapshot().version, files.len());
    report.bytes = files.values().map(|file| file.bytes).sum();
    if !damaged.is_empty() {
        // A vacuum may have removed them meanwhile.
        lake.refresh()?;
        let still_named = named_files(lake)?;
        damaged.retain(|(path, _)| still_named.contains_key(path));
    }

    let lost: HashSet<_> = damaged.iter().map(|(path, _)| path.as_str()).collect();
    reparable.extend(lake.audit_published(repair, &lost)?);
    report.problems.extend(damaged.into_iter().map(finding));
    if repair { &mut report.repaired } else { &mut report.problems }.extend(reparable.into_iter().map(finding));
    Ok(report)
}

/// The files of the tables at the vacuum's horizon, and those that came later.
fn named_files(lake: &Lake) -> Result<BTreeMap<String, DataFile>> {
    let by_path = |file: &DataFile| (file.path.clone(), file.clone());
    let then = lake.snapshot_at(lake.snapshot().horizon())?;
    let mut files: BTreeMap<_, _> = then.tables().flat_map(|(_, table)| &table.files).map(by_path).collect();
    lake.replay(then, lake.snapshot().version, |_, entry| {
        files.extend(entry.changes.files().map(by_path));
        Ok(())
    })?;
    Ok(files)
}
