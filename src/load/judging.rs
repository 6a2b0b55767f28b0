//! A hub's row stages: its entities are judged in parallel, and handed over in load order.
//!
//! A cluster's executors leave them in working files, which the driver must read back. So it is asked only where that
//! gains time. The files hold source text, so with masks they are sealed.

use std::io::Write;
use std::ops::Range;
use std::time::Instant;

use arrow::array::RecordBatch;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Request;
use super::in_order::{in_order, in_turn};
use crate::compile::Compiled;
use crate::error::{Error, Result};
use crate::exec::{Judged, Layout, Stage};
use crate::input::{Excerpt, ExtraColumns};
use crate::lake::Staging;
use crate::task::{Cluster, Job, wire};

/// How many runs each thread reads back ahead of the hub.
const AHEAD: usize = 4;
/// Carrying rows through a working file takes each side about this many times as long as packing them in memory.
const CARRYING: f64 = 3.0;
/// How many records are timed to see where they are judged sooner.
const TRIED: usize = 512;

pub(super) fn judge(compiled: &Compiled, records: &RecordBatch) -> Result<RecordBatch> {
    compiled.judge.judge(records, &compiled.judge.output_schema(records.schema_ref()))
}

impl<'a> Request<'a> {
    /// Every run of records, judged and in load order.
    pub(crate) fn judged(&self) -> Result<Box<dyn Iterator<Item = Result<Judged>> + Send + 'a>> {
        let (compiled, on_records) = (self.compiled, self.on_records.clone());
        let hand_over = move |rows: RecordBatch| {
            on_records(rows.num_rows() as u64);
            Layout::of(rows.schema_ref()).map(|layout| Judged::new(rows, layout))
        };
        let judging = Judging { compiled: compiled.clone(), staging: self.staging.clone() };
        let Some(cluster) = self.readers().filter(|cluster| self.is_faster_on(cluster, &judging) == Some(true)) else {
            let judged = move |records| hand_over(judge(compiled, &records)?);
            return Ok(Box::new(in_order(&self.engine.pool, self.parts(), judged)));
        };
        let mut waves = Vec::new();
        for (WorkingFile { path, runs }, extra) in cluster.run(&judging, self.shares(cluster))? {
            extra.report_to(self.deliveries);
            let bytes = runs.last().map_or(0, |run| run.end);
            waves.extend(
                runs.chunks(AHEAD * rayon::current_num_threads()).map(|runs| (path.clone(), bytes, runs.to_vec())),
            );
        }
        let read =
            move |(path, bytes, runs): (String, u64, Vec<Range<u64>>)| match judging.staging.store().blob(&path, bytes)
            {
                Ok(blob) => {
                    let read = |run| blob.read(run).map_err(judging.staging.store().failed("read", &path));
                    runs.into_par_iter().map(|run| hand_over(judging.unpack(read(run)?)?)).collect()
                }
                Err(error) => vec![Err(error)],
            };
        Ok(Box::new(waves.into_iter().flat_map(read)))
    }

    /// Times the first records, to see whether a cluster would be done with them all sooner than this machine.
    /// The rows are the same either way. `None` if there are none, or they have a fault, which the load itself will meet.
    fn is_faster_on(&self, cluster: &Cluster, judging: &Judging) -> Option<bool> {
        let (here, there) = (self.engine.resources.threads, cluster.capacity().cores);
        let (here, there) = (here as f64, there.min(self.shares(cluster).len()) as f64);
        if there <= here {
            return Some(false);
        }
        let (run, read_in) = timed(|| in_turn(self.parts(), Ok).next()?.ok())?;
        let tried = run.slice(0, run.num_rows().min(TRIED));
        // The first record also pays for what is prepared only once.
        judge(self.compiled, &run.slice(0, run.num_rows().min(1))).ok()?;
        let (rows, judged_in) = timed(|| judge(self.compiled, &tried).ok())?;
        let judged_in = judged_in + read_in * tried.num_rows() as f64 / run.num_rows() as f64;
        let (_, packed_in) = timed(|| judging.unpack(judging.pack(&rows).ok()?.into()).ok())?;
        let carried_in = CARRYING * packed_in;
        Some((judged_in + carried_in) / there + carried_in / here < judged_in / here)
    }
}

/// What some work gives, and the seconds that it takes.
fn timed<T>(work: impl FnOnce() -> Option<T>) -> Option<(T, f64)> {
    let started = Instant::now();
    work().map(|done| (done, started.elapsed().as_secs_f64()))
}

/// Judges records into a working file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Judging {
    compiled: Compiled,
    staging: Staging,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WorkingFile {
    path: String,
    /// The bytes of each run of rows.
    runs: Vec<Range<u64>>,
}

impl Judging {
    fn pack(&self, judged: &RecordBatch) -> Result<Vec<u8>> {
        let packed = wire::pack_rows(judged)?;
        let Some(key) = &self.compiled.judge.mask_key else { return Ok(packed) };
        key.seal(&packed).map(String::into_bytes).ok_or_else(|| Error::io("seal judged rows", "they are too long"))
    }

    fn unpack(&self, stored: bytes::Bytes) -> Result<RecordBatch> {
        let Some(key) = &self.compiled.judge.mask_key else { return wire::unpack_rows(stored.into()) };
        let packed = str::from_utf8(&stored).ok().and_then(|sealed| key.unseal(sealed));
        wire::unpack_rows(packed.ok_or_else(|| Error::io("read judged rows", "they have been altered"))?.into())
    }
}

impl Job for Judging {
    type Share = Vec<Excerpt>;
    type Output = (WorkingFile, ExtraColumns);

    fn run(&self, excerpts: Vec<Excerpt>) -> Result<Self::Output> {
        let parts = Excerpt::open(excerpts, &self.compiled.wanted)?;
        let ((path, mut file), mut runs) = (self.staging.begin_file("arrows")?, Vec::new());
        let failed = || self.staging.store().failed::<std::io::Error>("write", &path);
        for packed in in_turn(parts.clone(), |records| self.pack(&judge(&self.compiled, &records)?)) {
            let start = file.size();
            file.write_all(&packed?).and_then(|()| file.flush()).map_err(failed())?;
            runs.push(start..file.size());
        }
        self.staging.complete(file, &path)?;
        Ok((WorkingFile { path, runs }, ExtraColumns::of(&parts)))
    }
}
