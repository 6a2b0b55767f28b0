//! What a lake must hold to once an entity has masks: one key, and no entry from before with its text in the clear.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::FieldRef;
use rayon::prelude::*;

use super::Subject;
use crate::error::{Problem, Result, quoted_list};
use crate::exec::entries::REASON;
use crate::exec::sealed::{PLACEHOLDER, SEALED, is_source_column, placeholders};
use crate::lake::{Area, BatchKind, Changes, DataFile, FileReader, MASK_KEY_COUNTER, Snapshot};
use crate::mask::{KEY_VARIABLE, MaskKey};
use crate::model::{Mask, Model, Orphans};

const REMOVED_REASON: &str = "the reason was removed when the entity was given a mask";

/// Fails unless the environment has the key that the model needs in this lake. Returns its fingerprint, if it has one.
pub(crate) fn check_key(model: &Model, snapshot: &Snapshot) -> Result<Option<u64>> {
    if !model.has_masks() {
        return Ok(None);
    }
    let (entity, known) = (&model.entity, snapshot.counter(MASK_KEY_COUNTER));
    let Some(key) = MaskKey::from_environment() else {
        let keyed = model.attributes_in_use().find(|attribute| attribute.mask.is_some_and(Mask::is_keyed));
        // Without a key a quarantined row's text is not kept, which only a row that nobody waits for can do without.
        let calendar = model.calendar.iter().filter(|calendar| calendar.table.is_some());
        let mut orphans = model.parents.iter().map(|parent| parent.orphans).chain(calendar.map(|c| c.orphans));
        let must_seal = known != 0 || model.hub.is_some() || orphans.any(|orphans| orphans == Orphans::Quarantine);
        let purpose = match keyed {
            Some(attribute) => format!("the mask on `{}` in `{entity}`", attribute.name),
            None if must_seal => format!("sealing the quarantined rows of `{entity}`, which has masks,"),
            None => return Ok(None),
        };
        return Err(MaskKey::missing(&purpose).invalid());
    };
    let bound = if known == 0 || known == key.fingerprint() { Vec::new() } else { bound_to_the_key(snapshot)? };
    if !bound.is_empty() {
        let problem = Problem::new(format!("${KEY_VARIABLE} is not the key that this lake was masked with"));
        let options: String = bound.iter().map(|entity| format!(" --entity {entity}")).collect();
        let hint = format!(
            "values masked under two keys would not join: use the lake's key, or to change it, \
             `batch rollback{options}` and `--reload` them"
        );
        return Err(problem.hint(hint).invalid());
    }
    Ok(Some(key.fingerprint()))
}

/// The entities that have masks and rows. Once there are none, the lake may take another key.
fn bound_to_the_key(snapshot: &Snapshot) -> Result<Vec<&str>> {
    let mut bound = Vec::new();
    for entity in snapshot.entities().filter(|entity| snapshot.has_rows_of(entity)) {
        bound.extend(snapshot.model(entity)?.is_some_and(|model| model.has_masks()).then_some(entity));
    }
    Ok(bound)
}

/// If the model masks what the lake has in the clear: where that will still be once the entity has been replaced.
pub(crate) fn still_clear(model: &Model, snapshot: &Snapshot) -> Result<Option<String>> {
    let old = if model.has_masks() { snapshot.model(&model.entity)? } else { None };
    let names = quoted_list(old.iter().flat_map(|old| model.masked_since(old)));
    if names.is_empty() {
        return Ok(None);
    }
    let mut children = Vec::new();
    for entity in snapshot.entities() {
        let is_child =
            snapshot.model(entity)?.is_some_and(|other| other.other_joined_entities().any(|e| *e == model.entity));
        children.extend(is_child.then_some(entity));
    }
    let first =
        if children.is_empty() { String::new() } else { format!("`--reload` {}, and then ", quoted_list(children)) };
    Ok(Some(format!(
        "what was loaded before still has {names} in the clear: {first}drop old versions with `vacuum --older-than 0s`"
    )))
}

/// Checks the key of a batch that masks, and notes it as the lake's.
pub(super) fn hold_to_one_key(subject: &Subject<'_>, changes: &mut Changes) -> Result<()> {
    let before = subject.lake.snapshot();
    if matches!(
        subject.batch.kind,
        BatchKind::Load | BatchKind::Stage | BatchKind::Retry | BatchKind::Resolve | BatchKind::Steward
    ) && (subject.batch.kind != BatchKind::Steward || subject.batch.counts.rows.read > 0)
        && let Some(fingerprint) = check_key(subject.model, before)?
    {
        changes.counters.insert(MASK_KEY_COUNTER.into(), fingerprint);
    }
    Ok(())
}

/// The batch that brings an entity's first mask closes all its entries, and so does any replay of that batch. Their
/// text and their reasons were written in the clear, and go.
pub(super) fn conceal_closed_entries(subject: &Subject<'_>, changes: &Changes) -> Result<Changes> {
    let Subject { model, staging, after, .. } = subject;
    let open = subject.lake.snapshot().table(&Area::Quarantine.table(&model.entity));
    let may_be_clear = open.is_some_and(|open| open.schema.index_of(SEALED).is_err()) || !changes.revisions.is_empty();
    let (id, mut concealed) = (Area::Resolved.table(&model.entity), Changes::default());
    let Some(table) = after.table(&id).filter(|_| model.has_masks() && may_be_clear) else { return Ok(concealed) };
    let fields = table.schema.fields();
    let conceal = |file: &DataFile| {
        let mut writer = staging.writer(table.schema.clone());
        for entries in FileReader::open(staging.store(), file)?.read(&table.schema)? {
            let entries = entries?;
            let sources = fields.iter().zip(entries.columns()).filter(|(field, _)| is_source_column(field.name()));
            let sources: Vec<_> = sources.map(|(_, column)| column.as_string_view()).collect();
            let is_clear = |row| sources.iter().any(|column| column.is_valid(row) && column.value(row) != PLACEHOLDER);
            let column = |(field, column): (&FieldRef, &ArrayRef)| match field.name().as_str() {
                REASON => {
                    let reasons = column.as_string_view().iter().enumerate();
                    let reasons =
                        reasons.map(|(row, reason)| if is_clear(row) { Some(REMOVED_REASON) } else { reason });
                    Arc::new(StringViewArray::from_iter(reasons))
                }
                name if is_source_column(name) => placeholders(column),
                _ => column.clone(),
            };
            writer.write(&fields.iter().zip(entries.columns()).map(column).collect::<Vec<_>>(), None)?;
        }
        writer.finish()
    };
    let copies = table.files.par_iter().map(conceal).collect::<Result<Vec<_>>>()?;
    concealed.table(id, &table.schema).remove(table.files.iter()).add(copies.concat());
    Ok(concealed)
}
