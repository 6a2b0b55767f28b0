//! A `load` step: its pending files, batch by batch.

use std::collections::HashSet;

use super::corrections::Decided;
use super::prepare::Prepared;
use super::run::{StepDone, StepRun};
use super::{BatchReport, Status, staged};
use crate::error::Result;
use crate::input::Wanted;
use crate::lake::{DeliveryRecord, Lake};
use crate::load::{Extraction, History, Inbox, Pending, Seen, Selection};
use crate::model::{Batching, Fill};
use crate::quarantine::staged::StagingArea;

impl StepRun<'_> {
    /// One attempt at the files that are still pending. `None` if one of its batches was overtaken.
    pub(super) fn load(
        &self,
        lake: &mut Lake,
        load: &Prepared<'_>,
        seen: &mut Seen,
        done: &mut StepDone,
    ) -> Result<Option<()>> {
        let (step, wanted) = (load.step, Wanted::new(&load.reading));
        let history = History::of(lake, &load.model.entity, &load.name, step, load.mode)?;
        let inbox = Inbox { step, folder: &self.pipeline.folder, mode: load.mode, wanted: &wanted, history: &history };
        let (reload, store) = (self.options.reload, lake.store());
        let extraction =
            |extract| Extraction { extract, mode: load.mode, wanted: &wanted, history: &history, store, reload };
        let rehearsal = self.rehearsal.map(|rehearsal| &rehearsal.databases);
        let mut extracted =
            step.from.database.as_ref().map(|extract| extraction(extract).run(rehearsal)).transpose()?;
        let selection = extracted.as_mut().map(|extracted| Ok(std::mem::take(&mut extracted.selection)));
        let Selection { mut pending, is_indivisible, loaded, held, mut notes, .. } =
            match selection.unwrap_or_else(|| inbox.select(reload, seen)) {
                Ok(selection) => selection,
                Err(error) => {
                    // Another run may have loaded and archived the files while they were looked at.
                    let version = lake.snapshot().version;
                    lake.refresh()?;
                    let is_outdated =
                        lake.ledger().ended_after(version)?.iter().any(|batch| batch.writes(&load.model.entity));
                    return if is_outdated { Ok(None) } else { Err(error) };
                }
            };
        // With `--reload`, what an earlier attempt has loaded is pending again.
        let finished: HashSet<_> = done.reports.iter().flat_map(|report| &report.files).collect();
        pending.retain(|pending| !self.options.reload || !finished.contains(&pending.arrival.file.name));
        if pending.is_empty() && held.is_none() && model_has_changed(lake, load, &history)? {
            notes.push("the model has changed since these files were loaded: `--reload` applies it to them".into());
        }
        if let Some(name) = &step.stage {
            notes.extend(staged::leave_out_repeats(
                lake,
                step,
                StagingArea { entity: &load.model.entity, name },
                &mut pending,
            )?);
        }
        done.loaded.extend(loaded);
        let last_set = if load.mode == Fill::Replace { history.batches().next().transpose()? } else { None };
        let last_set = last_set.map(|batch| batch.deliveries.clone()).unwrap_or_default();
        inbox.survey_ahead(pending.iter_mut().map(|pending| &mut pending.arrival))?;

        let per_file = step.batch == Batching::PerFile && !is_indivisible;
        let mut pending = pending.into_iter();
        while pending.len() > 0 {
            let files: Vec<_> = pending.by_ref().take(if per_file { 1 } else { usize::MAX }).collect();
            let to_archive: Vec<_> = files.iter().filter_map(Pending::to_archive).collect();
            let still_clear = crate::profile::still_clear(&load.model, lake.snapshot())?;
            let decided = Decided::of(lake, &load.model, &read_again(&files, &last_set, reload))?;
            let Some(mut report) = self.load_batch(lake, load, files)? else { return Ok(None) };
            report.notes.append(&mut notes);
            let has_failed = report.status == Status::Failed;
            report.notes.extend(still_clear.filter(|_| !has_failed));
            if has_failed && pending.len() > 0 {
                report.notes.push(format!("{} later files are held until this one loads", pending.len()));
            }
            let again = if has_failed { Ok(Vec::new()) } else { self.decide_again(lake, &decided, &mut report) };
            done.add(report);
            again?.into_iter().for_each(|report| done.add(report));
            if has_failed {
                return Ok(Some(()));
            }
            done.loaded.extend(to_archive);
        }
        if let Some(mut retry) = self.retry_orphans(lake, load) {
            retry.notes.append(&mut notes);
            done.add(retry);
        }
        if held.is_some() || done.reports.is_empty() {
            let status = if held.is_some() { Status::Held } else { Status::Skipped };
            done.add(BatchReport { status, notes: held.into_iter().chain(notes).collect(), ..self.planned.report() });
        }
        Ok(Some(()))
    }
}

/// The earlier deliveries that some files are read again in place of. `last_set` is what a `replace` read last.
fn read_again(files: &[Pending], last_set: &[DeliveryRecord], reload: bool) -> Vec<u64> {
    let fingerprints: HashSet<_> = files.iter().map(|file| &file.arrival.fingerprint).collect();
    let in_set = last_set.iter().filter(|old| reload || fingerprints.contains(&old.fingerprint)).map(|old| old.id);
    files.iter().flat_map(|file| file.replaces.iter().copied()).chain(in_set).collect()
}

fn model_has_changed(lake: &Lake, load: &Prepared<'_>, history: &History<'_>) -> Result<bool> {
    let last = history.batches().next().transpose()?;
    let used = last.and_then(|batch| lake.snapshot().model_used(batch, &load.model.entity));
    Ok(used.is_some_and(|used| load.model.to_json() != *used))
}
