//! Quarantining the rows whose key comes again in their delivery.
//!
//! An entry holds a row as it arrived, so the parts that hold repeats are read again.

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::compute::take_record_batch;
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};

use super::Request;
use super::in_order::{in_order, in_turn};
use super::judging::judge;
use crate::compile::Compiled;
use crate::error::Result;
use crate::exec::keys::describe;
use crate::exec::{Cause, Judged, Layout, QuarantineWriter, Written};
use crate::fill::{Repeat, Target};
use crate::input::{Excerpt, Part};
use crate::lake::{DELIVERY_ID, ROW, Staging};
use crate::quarantine::Rejection;
use crate::task::wire::Packed;
use crate::task::{Job, TASK_BYTES};

/// While repeats are taken out, the note on a file that says which kind of rows it holds.
const KIND: &str = "kind";

/// The repeats of one run of records, if it has any, and why each is rejected.
type Picked = Option<(Judged, Vec<Rejection<'static>>)>;

/// Those of some repeats, which are in load order, among a delivery's records from `first` to `last`.
fn among(repeats: &[Repeat], delivery: i64, first: i64, last: i64) -> &[Repeat] {
    let before = |record| repeats.partition_point(|repeat| (repeat.delivery, repeat.record) < (delivery, record));
    &repeats[before(first)..before(last.saturating_add(1))]
}

impl Request<'_> {
    /// Quarantines the written rows whose key comes again in their delivery. Returns whether all keys then differ.
    pub(super) fn quarantine_repeats(&self, target: &Target<'_>, written: &mut Written) -> Result<bool> {
        let (mut kinds, mut files) = ([&mut written.accepted, &mut written.pending, &mut written.deletes], Vec::new());
        for (kind, own) in (0..).zip(&mut kinds) {
            own.iter_mut().for_each(|file| file.notes.insert(KIND, kind));
            files.append(own);
        }
        let outcome = target.drop_repeats(&files)?;
        for mut file in outcome.files.applied_to(files) {
            kinds[file.notes.remove(KIND).unwrap_or_default() as usize].push(file);
        }
        if !outcome.repeats.is_empty() {
            written.tally.counts.rows.accepted -= outcome.repeats.len() as u64;
            self.write_repeats(&outcome.repeats, written)?;
        }
        Ok(outcome.is_distinct)
    }

    fn write_repeats(&self, repeats: &[Repeat], written: &mut Written) -> Result<()> {
        let own = |part: &Part| {
            let last = i64::try_from(part.records.end - 1).unwrap_or(i64::MAX);
            among(repeats, part.delivery.id as i64, part.records.start as i64, last)
        };
        let parts = self.deliveries.iter().flat_map(|delivery| delivery.parts(0)).filter(|part| !own(part).is_empty());
        let job = Quarantining { compiled: self.compiled.clone(), staging: self.staging.clone() };
        let outputs = match self.readers() {
            None => {
                vec![job.write(in_order(&self.engine.pool, parts.collect(), |records| job.pick(records, repeats)))?]
            }
            Some(cluster) => {
                let share =
                    |parts: Vec<Part>| (Excerpt::of(&parts), Packed(parts.iter().flat_map(own).copied().collect()));
                cluster.run(
                    &job,
                    cluster.shares(parts.collect(), |part| part.bytes, TASK_BYTES).into_iter().map(share).collect(),
                )?
            }
        };
        outputs.into_iter().for_each(|more| written.absorb(more));
        Ok(())
    }
}

/// Writes the entries of repeats.
#[derive(Serialize, Deserialize)]
pub(crate) struct Quarantining {
    compiled: Compiled,
    staging: Staging,
}

impl Quarantining {
    fn pick(&self, records: RecordBatch, repeats: &[Repeat]) -> Result<Picked> {
        let [deliveries, numbers] =
            [DELIVERY_ID, ROW].map(|name| records[name].as_primitive::<Int64Type>().values().clone());
        let (Some(first), Some(last)) = (numbers.first(), numbers.last()) else { return Ok(None) };
        let found = among(repeats, deliveries[0], *first, *last);
        let rows = Int64Array::from_iter_values(found.iter().map(|repeat| repeat.record - first));
        let (judged, key) =
            (judge(&self.compiled, &take_record_batch(&records, &rows)?)?, &self.compiled.recipe.model.key);
        let keys: Vec<_> = key.iter().map(|name| judged[name].clone()).collect();
        let reject = |(row, repeat): (usize, &Repeat)| {
            let reason = format!(
                "{} comes again in record {}, which is the one that counts",
                describe(key, &keys, row, self.compiled.judge.hides_values),
                repeat.last
            );
            Rejection { row: row as u32, cause: Cause::DuplicateKey, reason: reason.into(), candidates: Vec::new() }
        };
        let layout = Layout::of(judged.schema_ref())?;
        Ok(Some((Judged::new(judged, layout), found.iter().enumerate().map(reject).collect())))
    }

    fn write(&self, runs: impl Iterator<Item = Result<Picked>>) -> Result<Written> {
        let (Self { compiled, staging }, mut written) = (self, Written::default());
        let mut writer = QuarantineWriter::new(staging, &compiled.quarantine, compiled.entry_keys.as_ref());
        for picked in runs {
            if let Some((judged, rejections)) = picked? {
                writer.write(&judged, &rejections, &mut written.tally)?;
            }
        }
        writer.finish(&mut written)?;
        Ok(written)
    }
}

impl Job for Quarantining {
    type Share = (Vec<Excerpt>, Packed<Vec<Repeat>>);
    type Output = Written;

    fn run(&self, (excerpts, Packed(repeats)): Self::Share) -> Result<Written> {
        self.write(in_turn(Excerpt::open(excerpts, &self.compiled.wanted)?, |records| self.pick(records, &repeats)))
    }
}
