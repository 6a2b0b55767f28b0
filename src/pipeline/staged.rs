//! A load into a staging area: its entities are kept, each with what it would do, and no golden record changes.
//!
//! An entity is tried twice: against the hub as it is, and against the entities staged before it. For the second, those
//! go into a hub of their own, whose files are never committed.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, StringViewArray};
use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, Int64Builder, ListBuilder, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::FieldRef;

use super::batch::add_ancestors;
use super::hub_entries::for_each_source;
use super::resubmit::{Resubmission, readable};
use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::exec::{Cause, Judged, Tally, Verdict};
use crate::hub::{self, Effect, Objection, Preview, Rehearsal, Ruling};
use crate::input::OPERATION;
use crate::lake::{BatchRecord, Changes, Counts, DataFile, Lake, Rows, Snapshot, Staging};
use crate::load::{Pending, Request};
use crate::mask::MaskKey;
use crate::model::{Approval, List, Model, NoRule, Step};
use crate::quarantine::staged::{self, AREA, DUPLICATE_OF, GOLDEN_ID, RESULT, RULE, StagingArea};
use crate::quarantine::{self, CANDIDATES, CATEGORY, CAUSE, Ids, Open, Overtaken, REASON, Rejection};

/// The causes that stop an entity before it is matched with anything.
const BEFORE_MATCHING: [Cause; 5] = [
    Cause::ParseFailure,
    Cause::RecordAlreadyEnddated,
    Cause::RuleError,
    Cause::EnrichError,
    Cause::MatchReferenceUnknown,
];

/// Fails unless a step that reads with `model` may stage in an area of this name.
pub(super) fn check(model: &Model, area: &str, snapshot: &Snapshot) -> Result<()> {
    let entity = &model.entity;
    if let Some(problem) = crate::model::bad_identifier("a staging area", area) {
        return Err(problem.invalid());
    }
    if model.hub.is_none() {
        let problem = Problem::new(format!("`{entity}` is no hub, so it has no staging areas"));
        return Err(problem.hint("`--dry-run` previews any load").invalid());
    }
    if model.has_masks() && MaskKey::from_environment().is_none() {
        return Err(MaskKey::missing("staging entities that have masks").invalid());
    }
    if snapshot.model_versions(entity).last().is_some_and(|in_force| *in_force != model.to_json()) {
        let problem = Problem::new(format!("staging leaves `{entity}` as it is, and this model would change it"));
        return Err(problem.hint(format!("`model push` it first, or stage with `load {entity}`")).invalid());
    }
    Ok(())
}

/// Takes out the files that the area has already, as their paths' last deliveries there. Returns a note for each.
pub(super) fn leave_out_repeats(
    lake: &Lake,
    step: &Step,
    area: StagingArea,
    pending: &mut Vec<Pending>,
) -> Result<Vec<String>> {
    let mut last = HashMap::new();
    for id in quarantine::deliveries_of(&quarantine::read_ids(lake.store(), &area.files(lake))?) {
        let delivery = lake.ledger().delivery(id)?.filter(|(batch, _)| batch.source == step.source);
        last.extend(delivery.map(|(_, delivery)| (&delivery.path, &delivery.fingerprint)));
    }
    let is_staged = |file: &mut Pending| last.get(&file.arrival.file.path) == Some(&&file.arrival.fingerprint);
    let note = |file: Pending| {
        format!("{} is staged already: `stage drop {}` makes way for it", file.arrival.file.name, area.name)
    };
    Ok(pending.extract_if(.., is_staged).map(note).collect())
}

/// Takes staged entities into the hub as it is now, in the order of their staging, on top of `changes`. They go without
/// what later ones have `overtaken`, and the record's details count those that lost anything.
pub(crate) fn commit_staged(
    (lake, engine, staging): (&Lake, &Engine, &Staging),
    model: &Model,
    (rows, overtaken): (&Open, &Overtaken),
    changes: Changes,
    record: &mut BatchRecord,
) -> Result<Changes> {
    add_ancestors(model, lake.snapshot(), &mut record.models)?;
    let (id, mut count) = (model.hub.as_ref().map_or("", |hub| hub.id.as_str()), 0);
    let current = rows.read(&rows.schema).map(|rows| {
        let (rows, lost) = overtaken.still_current(readable(rows?)?, id)?;
        count += lost;
        Ok(rows)
    });
    let all = Resubmission { engine, model, ids: Ids::default(), edit: Arc::new(Ok), ruling: Ruling::none() };
    let changes = all.incorporate(lake, staging, current, changes, record)?;
    record.details.insert(staged::OVERTAKEN.into(), count.into());
    Ok(changes)
}

/// One batch for one area.
pub(super) struct Stager<'a> {
    pub request: &'a Request<'a>,
    pub hub: hub::Request<'a>,
    pub area: StagingArea<'a>,
}

impl Stager<'_> {
    /// The counts are those that the entities would have.
    pub(super) fn stage(&self, entities: impl Iterator<Item = Result<Judged>> + Send) -> Result<(Changes, Tally)> {
        let (staging, columns) = (self.hub.staging, &self.request.compiled.quarantine);
        let mut kept = staging.writer(columns.clone());
        let keep = |run: Result<Judged>| {
            let run = run?;
            let rows = (0..run.len() as u32).filter(|row| run.verdict(*row as usize) != Verdict::Filtered);
            // The causes are filled in once they are known.
            let blank = |row| Rejection { row, cause: Cause::ParseFailure, reason: "".into(), candidates: Vec::new() };
            let rows: Vec<_> = rows.map(blank).collect();
            kept.write(&quarantine::entries(columns, staging.batch_id(), Some(self.hub.source), &run, &rows)?, None)?;
            Ok(run)
        };
        let ruling = &Ruling { rehearsal: Some(Rehearsal::AgainstGolden), ..Ruling::default() };
        let hub::Outcome { mut changes, mut tally, mut previews } =
            hub::incorporate(hub::Request { ruling, ..self.hub }, entities.map(keep))?;
        let kept = Open::in_files(staging.store(), columns, kept.finish()?);

        let twins = self.find_twins(&kept, &previews)?;
        for preview in &mut previews {
            if let Some(twin) = twins.get(&preview.entry) {
                let reason = format!(
                    "it matches the entity {twin}, which is staged in `{}` before it: \
                     if a commit takes that one, it links this one to it or quarantines it",
                    self.area.name
                );
                let objection = Objection { cause: Cause::PossibleDuplicate, reason, candidates: Vec::new() };
                (preview.golden_id, preview.rule, preview.outcome) = (None, None, Err(objection.into()));
            }
        }
        count(&previews, &mut tally);
        let files = self.write(&kept, &previews, &twins)?.into_iter().map(|file| self.area.claim(file));
        changes.table(staged::table(self.area.entity), &staged::schema(columns)).add(files);
        Ok((changes, tally))
    }

    /// By entry id: the earlier staged entity that each of the new ones matches.
    fn find_twins(&self, new: &Open, previews: &[Preview]) -> Result<HashMap<i64, i64>> {
        let (lake, model) = (self.request.lake, self.hub.model);
        if previews.is_empty() || model.hub.as_ref().is_some_and(|hub| hub.rules.is_empty()) {
            return Ok(HashMap::new());
        }
        let is_matched = |id: i64| {
            let preview = previews.binary_search_by_key(&id, |preview| preview.entry).map(|at| &previews[at]);
            preview.is_ok_and(|preview| {
                !preview.is_linked && !preview.outcome.as_ref().is_err_and(|why| BEFORE_MATCHING.contains(&why.cause))
            })
        };
        let earlier = self.area.rows(lake, &new.schema);
        let runs = earlier.read(&earlier.schema).chain(new.read(&new.schema));
        let runs = runs.map(|rows| contributing(&readable(rows?)?, is_matched));

        let (own_hub, mut changes) = (&among_themselves(model), Changes::default());
        let ruling = &Ruling { rehearsal: Some(Rehearsal::AgainstStaged), ..Ruling::default() };
        // The entity that made each record, whose golden ids count from 1.
        let (mut makers, mut twins) = (Vec::new(), HashMap::new());
        for_each_source(model, self.hub.snapshot, runs, |source, entities| {
            let snapshot = &self.hub.snapshot.with(&changes);
            let outcome =
                hub::incorporate(hub::Request { model: own_hub, source, snapshot, ruling, ..self.hub }, entities)?;
            for Preview { entry, outcome, .. } in outcome.previews {
                match outcome {
                    Ok(effect) => makers.extend((effect == Effect::Created).then_some(entry)),
                    Err(why) => twins.extend(why.candidates.first().map(|id| (entry, makers[*id as usize - 1]))),
                }
            }
            changes.extend(outcome.changes);
            Ok(())
        })?;
        Ok(twins)
    }

    /// Writes the `kept` entities with their `previews`, which are in the same order.
    fn write(&self, kept: &Open, previews: &[Preview], twins: &HashMap<i64, i64>) -> Result<Vec<DataFile>> {
        let (schema, mut rest) = (staged::schema(&kept.schema), previews);
        let rules: Vec<String> = self.hub.model.hub.iter().flat_map(|hub| hub.rule_names()).collect();
        let mut writer = self.hub.staging.writer(schema.clone());
        for rows in kept.read(&kept.schema) {
            let rows = rows?;
            let own = rest.split_off(..rows.num_rows()).unwrap_or_default();
            let texts = |text: &dyn Fn(&Preview) -> Option<&str>| -> ArrayRef {
                Arc::new(own.iter().map(text).collect::<StringViewArray>())
            };
            let objections = || own.iter().map(|preview| preview.outcome.as_ref().err());
            let column = |field: &FieldRef| -> ArrayRef {
                match field.name().as_str() {
                    AREA => Arc::new(StringViewArray::from_iter_values(own.iter().map(|_| self.area.name))),
                    RESULT => texts(&|preview| Some(preview.outcome.as_ref().map_or("QUARANTINED", |own| own.name()))),
                    GOLDEN_ID => Arc::new(Int64Array::from_iter(own.iter().map(|preview| preview.golden_id))),
                    RULE => Arc::new(StringViewArray::from_iter(own.iter().map(|own| rules.get(own.rule? as usize)))),
                    DUPLICATE_OF => {
                        Arc::new(Int64Array::from_iter(own.iter().map(|own| twins.get(&own.entry).copied())))
                    }
                    CAUSE => texts(&|preview| preview.outcome.as_ref().err().map(|why| why.cause.name())),
                    CATEGORY => texts(&|preview| preview.outcome.as_ref().err().map(|why| why.cause.category())),
                    REASON => texts(&|preview| preview.outcome.as_ref().err().map(|why| why.reason.as_str())),
                    CANDIDATES => {
                        let ids = objections().map(|why| why.map(|why| &why.candidates).filter(|ids| !ids.is_empty()));
                        let mut lists = ListBuilder::new(Int64Builder::new());
                        lists.extend(ids.map(|ids| ids.map(|ids| ids.iter().copied().map(Some))));
                        Arc::new(lists.finish())
                    }
                    name => rows[name].clone(),
                }
            };
            writer.write(&schema.fields().iter().map(column).collect::<Vec<_>>(), None)?;
        }
        writer.finish()
    }
}

/// The rows that bring values and are no duplicates. Those that are not to be matched now skip matching.
fn contributing(rows: &RecordBatch, is_matched: impl Fn(i64) -> bool) -> Result<RecordBatch> {
    let (words, twins) = (rows[OPERATION].as_string_view(), rows.column_by_name(DUPLICATE_OF));
    let is = |row: usize, wanted: &str| words.value(row).trim().eq_ignore_ascii_case(wanted);
    let brings_values = |row| {
        (words.is_null(row) || ["", "upsert", "create"].iter().any(|word| is(row, word)))
            && twins.is_none_or(|twins| twins.is_null(row))
    };
    let wanted = BooleanArray::from_iter((0..rows.num_rows()).map(|row| Some(brings_values(row))));
    let ids = quarantine::ids_of(rows).iter().zip(words);
    let mut columns = rows.columns().to_vec();
    columns[rows.schema().index_of(OPERATION)?] =
        Arc::new(StringViewArray::from_iter(ids.map(|(id, word)| if is_matched(*id) { word } else { Some("CREATE") })));
    Ok(filter_record_batch(&RecordBatch::try_new(rows.schema(), columns)?, &wanted)?)
}

/// The model of a hub that only matches: an entity goes in with all its values, unless it hits an earlier one.
fn among_themselves(model: &Model) -> Model {
    let mut model = Model { entity: format!("_{}", staged::STAGED), ..model.clone() };
    model.attributes.iter_mut().for_each(|attribute| attribute.required = false);
    if let Some(hub) = &mut model.hub {
        (hub.no_rule, hub.steps) = (Some(NoRule::Create), Vec::new());
        hub.sources.values_mut().for_each(|own| (own.exclude, own.approval) = (List::default(), Approval::default()));
    }
    model
}

/// Counts the previews, in place of the outcomes of the first trial alone.
fn count(previews: &[Preview], tally: &mut Tally) {
    let (rows, mut own) = (&tally.counts.rows, Tally::default());
    own.counts.rows = Rows { read: rows.read, filtered: rows.filtered, ..Rows::default() };
    for preview in previews {
        match &preview.outcome {
            Ok(effect) => effect.count(&mut own.counts.rows),
            Err(why) => own.count_quarantined(why.cause, (0, preview.entry), &why.reason),
        }
    }
    let Counts { rows, causes, examples, .. } = own.counts;
    // A preview is there to show the failures, so `max_quarantined` does not stop it.
    tally.awaiting_steward = rows.quarantined;
    (tally.counts.rows, tally.counts.causes, tally.counts.examples) = (rows, causes, examples);
}
