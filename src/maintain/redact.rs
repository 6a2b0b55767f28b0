//! Taking out of the log the values that it quoted before they had a mask.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::error::Result;
use crate::fill::forget_range;
use crate::lake::{BatchKind, BatchRecord, Changes, Lake};
use crate::model::{Fill, Model};

const REMOVED: &str = "removed, because it may quote a value that has since been given a mask";

/// Redacts the batches, up to the horizon, that may have seen such values. It finds nothing to do a second time.
pub(super) fn redact_log(lake: &mut Lake) -> Result<()> {
    let exposed = exposed_entries(lake)?;
    lake.amend_log(&exposed, |batch, changes| {
        redact(batch);
        forget_key_ranges(changes);
    })
}

/// For each entity that has gained a mask, the last version of its model that did.
fn last_gains(lake: &Lake) -> BTreeMap<&str, usize> {
    let snapshot = lake.snapshot();
    let last_gain = |entity| {
        let models: Vec<_> = snapshot.model_versions(entity).iter().map(|json| Model::deserialize(json).ok()).collect();
        let gains =
            |old: &Model, new: &Model| new.masked_since(old).next().is_some() || new.has_masks() && !old.has_masks();
        let pair = models.windows(2).rposition(|pair| matches!(pair, [Some(old), Some(new)] if gains(old, new)))?;
        Some((entity, pair + 2))
    };
    snapshot.entities().filter_map(last_gain).collect()
}

/// The log entries of an entity's batches from before it gained a mask, and of those that read what came of them.
fn exposed_entries(lake: &Lake) -> Result<BTreeSet<u64>> {
    let (gains, mut exposed) = (last_gains(lake), BTreeSet::new());
    let batches = if gains.is_empty() { Vec::new() } else { lake.ledger().ended_after(0)? };
    for (entity, version) in gains {
        let is_masking = |batch: &BatchRecord| batch.has_committed() && batch.models.get(entity) >= Some(&version);
        let (mut clear, mut is_masked) = (BTreeSet::from([entity]), false);
        for batch in batches.iter().take_while(|batch| batch.ended_at <= lake.snapshot().horizon()) {
            if !is_masked && is_masking(batch) {
                is_masked = clear.remove(entity);
            }
            let reads_clear = batch.inputs.iter().any(|input| clear.contains(&**input));
            let writes_clear = clear.iter().any(|own| batch.writes(own));
            if reads_clear && !batch.entity.is_empty() {
                clear.insert(&batch.entity);
            } else if batch.has_committed() && batch.fill == Some(Fill::Replace) && batch.entity != entity {
                clear.remove(&*batch.entity);
            }
            exposed.extend((reads_clear || writes_clear).then_some(batch.ended_at));
        }
    }
    Ok(exposed)
}

fn redact(batch: &mut BatchRecord) {
    let details = batch.checks.iter_mut().filter(|check| batch.kind == BatchKind::Check && !check.passed);
    let texts =
        batch.counts.examples.values_mut().chain(&mut batch.error).chain(details.map(|check| &mut check.detail));
    texts.for_each(|text| *text = REMOVED.into());
    batch.counts.hot_keys.clear();
}

/// A file's note of its range holds the first bytes of its least and greatest key.
fn forget_key_ranges(changes: &mut Changes) {
    let Changes { tables, journals, revisions, .. } = changes;
    let revised = revisions.iter_mut().flat_map(|revision| {
        revision.turns.iter_mut().flat_map(|turn| &mut turn.tables).chain(&mut revision.rearranged)
    });
    let added = tables.iter_mut().chain(revised).flat_map(|change| &mut change.added);
    added.chain(journals.iter_mut().flat_map(|journal| &mut journal.rows)).for_each(forget_range);
}
