//! `iqm/<entity>`: what each batch measured, and how far that is from the batches before it.
//!
//! A load's [`Audit`] keeps its measurements by delivery, in a private table that never loses a row. The public table
//! adds up those of the deliveries that still count, so a reload or a rollback changes it as if they had never come.

mod audit;
mod table;

use std::collections::{BTreeMap, BTreeSet, HashSet};

pub(crate) use audit::{Audit, Measuring};

use super::Subject;
use crate::error::Result;
use crate::exec::totals::ExactSum;
use crate::lake::{Area, BatchKind, BatchRecord, BatchStatus, Changes, DataFile, TableId, Topic};
use crate::model::Fill;
use table::{Drift, Measurement};

/// Drift is from this many earlier batches, taken together.
const EARLIER_BATCHES: usize = 10;
/// A batch's rows join the last file until it has this many.
const FILE_ROWS: u64 = 16 << 10;

const ROWS: &str = "rows";
const NULLS: &str = "nulls";
const TOTAL: &str = "total";
const COUNT: &str = "count";

fn measured(entity: &str) -> TableId {
    Area::Measured.table(entity)
}

/// The note on a file of measurements.
const BATCH_NOTE: &str = "batch";

pub(super) fn update(subject: &Subject<'_>) -> Result<Changes> {
    let Subject { batch, model, staging, after, .. } = subject;
    let (store, stored) = (staging.store(), subject.files(Area::Iqm));
    let all = after.files(&measured(&model.entity));
    let is_asked = model.attributes_in_use().any(|attribute| attribute.iqm) && subject.rows_in(after).is_some();
    if all.is_empty() && stored.is_empty() && !is_asked {
        return Ok(Changes::default());
    }
    let rewrites_the_past = batch.kind == BatchKind::Rollback || replaced_by(batch).next().is_some();
    let (mut writer, mut earlier) = (staging.writer(table::public_schema()), Vec::new());
    let is_own = |file: &&DataFile| file.notes.get(BATCH_NOTE) == Some(&batch.id);
    let before = subject.lake.snapshot().model(&model.entity)?.unwrap_or_default();
    let mut changes = Changes::default();
    let (removed, files, withdrawn) = if model.masked_since(&before).next().is_some() && !all.is_empty() {
        // Earlier measurements hold the clear codes, so the record starts again.
        changes
            .table(measured(&model.entity), &table::private_schema())
            .remove(all.iter().filter(|file| !is_own(file)));
        (stored, all.iter().filter(is_own).collect(), Withdrawn::default())
    } else if rewrites_the_past {
        (stored, all.iter().collect(), Withdrawn::find(subject)?)
    } else {
        let own: Vec<&DataFile> = all.iter().filter(is_own).collect();
        let is_small = |file: &DataFile| file.rows < FILE_ROWS && !own.is_empty();
        let reopened = &stored[stored.len() - usize::from(stored.last().is_some_and(is_small))..];
        reopened.iter().try_for_each(|file| table::copy(store, file, &mut writer))?;
        for file in stored.iter().rev().filter(|_| !own.is_empty()) {
            earlier.splice(..0, table::read(store, file, &table::public_schema())?.into_iter().filter(|m| !m.is_retry));
            if batches_in(&earlier) > EARLIER_BATCHES {
                break;
            }
        }
        (reopened, own, Withdrawn::default())
    };

    let mut by_batch = BTreeMap::<u64, Vec<&DataFile>>::new();
    files
        .into_iter()
        .for_each(|file| by_batch.entry(file.notes.get(BATCH_NOTE).copied().unwrap_or(0)).or_default().push(file));
    for files in by_batch.into_values() {
        let mut measurements = Vec::new();
        for file in files {
            measurements.extend(table::read(store, file, &table::private_schema())?);
        }
        measurements.retain(|measurement| !withdrawn.holds(measurement));
        let ids: BTreeSet<u64> = earlier.iter().map(|measurement: &Measurement| measurement.batch).collect();
        let oldest = ids.into_iter().nth_back(EARLIER_BATCHES - 1).unwrap_or(0);
        earlier.retain(|measurement| measurement.batch >= oldest);
        let measurements = with_drift(measurements, &earlier);
        table::write_public(&mut writer, &measurements)?;
        earlier.extend(measurements.into_iter().map(|(measurement, _)| measurement).filter(|m| !m.is_retry));
    }
    changes.table(Area::Iqm.table(&model.entity), &table::public_schema()).remove(removed).add(writer.finish()?);
    Ok(changes)
}

fn batches_in(measurements: &[Measurement]) -> usize {
    measurements.chunk_by(|a, b| a.batch == b.batch).count()
}

/// The deliveries that a batch loaded again. Under `replace`, each batch is a snapshot in its own right.
fn replaced_by(batch: &BatchRecord) -> impl Iterator<Item = (u64, u64)> {
    let deliveries = batch.deliveries.iter().filter(|_| batch.fill != Some(Fill::Replace));
    deliveries.flat_map(|delivery| delivery.replaces.iter().map(|old| (delivery.id, *old)))
}

/// What has been rolled back, or loaded again.
#[derive(Default)]
struct Withdrawn {
    batches: HashSet<u64>,
    deliveries: HashSet<u64>,
}

impl Withdrawn {
    fn find(subject: &Subject<'_>) -> Result<Self> {
        let (mut withdrawn, undoes) = (Self::default(), &subject.batch.undoes);
        let mut replaced = HashSet::new();
        let ledger = subject.lake.ledger().newest_first(Topic::Entity(&subject.model.entity));
        for batch in [Ok(subject.batch)].into_iter().chain(ledger) {
            let batch = batch?;
            let undoes = || undoes.iter().filter(|undo| undo.batch == batch.id);
            let is_undone = batch.status == BatchStatus::RolledBack || undoes().any(|undo| undo.deliveries.is_empty());
            withdrawn.batches.extend(is_undone.then_some(batch.id));
            let undone = batch.deliveries.iter().filter(|delivery| {
                is_undone
                    || delivery.rolled_back.is_some()
                    || undoes().any(|undo| undo.deliveries.contains(&delivery.id))
            });
            let undone: Vec<u64> = undone.map(|delivery| delivery.id).collect();
            if batch.has_committed() || batch.id == subject.batch.id {
                // A reload that was rolled back still replaces, if a later one has replaced it in turn.
                let counts = |by: &u64| !undone.contains(by) || replaced.contains(by);
                let earlier: Vec<u64> = replaced_by(batch).filter(|(by, _)| counts(by)).map(|(_, old)| old).collect();
                replaced.extend(earlier);
            }
            withdrawn.deliveries.extend(undone);
        }
        withdrawn.deliveries.extend(replaced);
        Ok(withdrawn)
    }

    fn holds(&self, measurement: &Measurement) -> bool {
        self.batches.contains(&measurement.batch) || self.deliveries.contains(&measurement.delivery)
    }
}

/// An attribute, a measure and a code.
type Line<'a> = (&'a str, &'a str, Option<&'a str>);

/// The amounts of some measurements, added up for each line.
struct Sums<'a>(BTreeMap<Line<'a>, [f64; 4]>);

impl<'a> Sums<'a> {
    fn of(measurements: &'a [Measurement]) -> Self {
        let mut lines = BTreeMap::<Line<'a>, Vec<&Measurement>>::new();
        measurements
            .iter()
            .for_each(|m| lines.entry((&m.attribute, &m.measure, m.code.as_deref())).or_default().push(m));
        let add = |parts: Vec<&Measurement>| {
            std::array::from_fn(|at| {
                ExactSum::of_doubles(parts.iter().map(|part| part.amounts[at])).value() / parts[0].scale
            })
        };
        Self(lines.into_iter().map(|(line, parts)| (line, add(parts))).collect())
    }

    fn written(&self, line: Line<'a>) -> f64 {
        self.0.get(&line).map_or(0.0, |amounts| amounts[table::WRITTEN])
    }

    /// A line in a form that does not grow with the batch: rows per batch, a mean, or a share of the rows.
    fn level(&self, line: Line<'a>, batches: usize) -> Option<f64> {
        let [rows, nulls] = [ROWS, NULLS].map(|measure| self.written((line.0, measure, None)));
        let per = match line.1 {
            ROWS => batches as f64,
            TOTAL => rows - nulls,
            _ => rows,
        };
        (per > 0.0).then(|| self.written(line) / per)
    }
}

/// One batch's measurements, added up over its deliveries and compared with `earlier` ones.
fn with_drift(measurements: Vec<Measurement>, earlier: &[Measurement]) -> Vec<(Measurement, Drift)> {
    let Some(&Measurement { batch, is_retry, .. }) = measurements.first() else { return Vec::new() };
    let earlier = if is_retry { &[] } else { earlier };
    let (mut own, usual) = (Sums::of(&measurements), Sums::of(earlier));
    // A code that stops coming is drift too.
    for (line, amounts) in &usual.0 {
        if line.1 == COUNT && amounts[table::WRITTEN] > 0.0 && own.0.contains_key(&(line.0, ROWS, None)) {
            own.0.entry(*line).or_default();
        }
    }
    let mut batches = BTreeMap::<&str, usize>::new();
    earlier.iter().filter(|m| m.measure == ROWS).for_each(|m| *batches.entry(&m.attribute).or_default() += 1);
    let row = |(line, amounts): (&Line<'_>, &[f64; 4])| {
        let (attribute, measure, code) = *line;
        let (level, usual_level) =
            (own.level(*line, 1), usual.level(*line, batches.get(attribute).copied().unwrap_or(0)));
        let drift = level.zip(usual_level).and_then(|(level, usual)| match measure {
            ROWS | TOTAL => (usual != 0.0).then(|| (level - usual) / usual.abs()),
            _ => Some(level - usual),
        });
        let (attribute, measure, code) = (attribute.into(), measure.into(), code.map(String::from));
        let measurement =
            Measurement { batch, is_retry, delivery: 0, attribute, measure, code, amounts: *amounts, scale: 1.0 };
        (measurement, [level, usual_level, drift])
    };
    own.0.iter().map(row).collect()
}
