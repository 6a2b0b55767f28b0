//! What a steward does to golden records.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use serde::Serialize;
use serde_json::json;

use super::choose::Condition;
use super::{Action, Choice, Reader, Subject};
use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::exec::{Judged, Verdict};
use crate::hub::{Desk, HubStore, LinkPlace, STEWARD_RULE, integers, printed};
use crate::lake::{Area, Lake};
use crate::model::Model;
use crate::pipeline::EntryJudge;
use crate::quarantine::staged::GOLDEN_ID;
use crate::quarantine::{Ids, SOURCE};

/// How many golden ids a report and the ledger list.
const MOST_IDS: usize = 100;

/// What an action on golden records did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct GoldenReport {
    /// Its batch, unless it had nothing to act on or was a dry run.
    pub batch_id: Option<u64>,
    /// The entity.
    pub entity: String,
    /// How many records it edited, merged away or restored, or how many links it unlinked.
    pub count: u64,
    /// Up to 100 of the records that came of it: the edited or restored ones, the survivor, or the new ones.
    pub golden_ids: Vec<i64>,
    /// What the steward may not expect.
    pub notes: Vec<String>,
}

impl GoldenReport {
    /// What the ledger keeps of it.
    pub(super) fn details(&self) -> BTreeMap<String, serde_json::Value> {
        [("count".into(), json!(self.count)), ("golden_ids".into(), json!(self.golden_ids))].into()
    }

    pub(super) fn of(count: usize, ids: impl IntoIterator<Item = i64>) -> Self {
        Self { count: count as u64, golden_ids: ids.into_iter().take(MOST_IDS).collect(), ..Self::default() }
    }
}

impl Action {
    /// Gives records values of the stewards' own. Empty text withdraws such a value.
    pub(crate) fn edit(
        &self,
        lake: &mut Lake,
        engine: &Engine,
        choice: &Choice,
        values: &[(String, String)],
    ) -> Result<GoldenReport> {
        let choose = |hub: &Reader| {
            let ((judge, sent), ids) = (hub.judge_edit(values)?, hub.choose_live(choice)?);
            let (settings, notes) =
                hub.desk().settings((judge.stages(), &sent), &ids, &|entity, id| hub.resolve(entity, id))?;
            Ok(((!ids.is_empty()).then_some((ids, settings)), notes))
        };
        self.on_records(lake, engine, "edit", choose, |store, (ids, settings)| {
            let note = |(field, records): (String, usize)| {
                let records = if ids.len() == 1 { String::new() } else { format!(" in {records} of the records") };
                match values.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(&field)) {
                    Some((_, text)) if text.trim().is_empty() => {
                        format!("`{field}` keeps a source's value{records}: an empty one only withdraws an edit")
                    }
                    _ => format!(
                        "`{field}` keeps the value of its first-ranked source{records}; the edit counts if that goes"
                    ),
                }
            };
            let notes = store.edit(&ids, &settings)?.into_iter().map(note).collect();
            Ok(GoldenReport { notes, ..GoldenReport::of(ids.len(), ids) })
        })
    }

    /// Merges records into one of them, or into `survivor`. The default is the oldest.
    pub(crate) fn merge(
        &self,
        lake: &mut Lake,
        engine: &Engine,
        choice: &Choice,
        survivor: Option<i64>,
    ) -> Result<GoldenReport> {
        let choose = |hub: &Reader| {
            let ids = hub.choose_live(choice)?;
            survivor.iter().try_for_each(|id| hub.desk().read(|store| store.check_live(&[*id], true)))?;
            let Some(survivor) = survivor.or(ids.first().copied()) else { return Ok((None, Vec::new())) };
            let pairs: Vec<_> = ids.into_iter().filter(|id| *id != survivor).map(|id| (id, survivor)).collect();
            if pairs.is_empty() && choice.condition.is_none() {
                return Err(Problem::new("a merge takes at least two different golden records").invalid());
            }
            Ok(((!pairs.is_empty()).then_some(pairs), Vec::new()))
        };
        self.on_records(lake, engine, "merge", choose, |store, pairs| {
            store.merge(&pairs, STEWARD_RULE)?;
            Ok(GoldenReport::of(pairs.len(), [pairs[0].1]))
        })
    }

    /// Gives each of some links a record of its own: those named, or those of `links` for which a condition is true.
    pub(crate) fn unlink(
        &self,
        lake: &mut Lake,
        engine: &Engine,
        links: &[Subject],
        condition: Option<&str>,
    ) -> Result<GoldenReport> {
        let choose = |hub: &Reader| {
            let mut places = hub.choose_links(links, condition)?;
            let chosen = places.len();
            if links.is_empty() {
                hub.keep_movable(&mut places)?;
            }
            let note = "of the links stay, since each is on an end-dated record or is the last of its record";
            let notes = Vec::from_iter((places.len() < chosen).then(|| format!("{} {note}", chosen - places.len())));
            Ok((Some(places).filter(|places| !places.is_empty()), notes))
        };
        self.on_records(lake, engine, "unlink", choose, |store, links| {
            let pairs = store.unlink(&links)?;
            let note = |(field, ids): (&str, Vec<i64>)| {
                let others = if ids.len() == 1 { String::new() } else { format!(" or {} more", ids.len() - 1) };
                format!("no source gives golden record {}{others} its required `{field}`: `golden edit` can", ids[0])
            };
            let lacking = store.lacking_required(pairs.iter().flat_map(|(new, old)| [*new, *old]).collect())?;
            let notes = lacking.into_iter().map(note).collect();
            Ok(GoldenReport { notes, ..GoldenReport::of(pairs.len(), pairs.into_iter().map(|(new, _)| new)) })
        })
    }

    /// Makes end-dated records live again.
    pub(crate) fn restore(&self, lake: &mut Lake, engine: &Engine, choice: &Choice) -> Result<GoldenReport> {
        let choose = |hub: &Reader| Ok((Some(hub.choose_ended(choice)?).filter(|ids| !ids.is_empty()), Vec::new()));
        self.on_records(lake, engine, "restore", choose, |store, ids| {
            store.restore(&ids).map(|()| GoldenReport::of(ids.len(), ids))
        })
    }

    /// Runs one batch on what `choose` finds, unless that is nothing. It also gives notes on what it left out.
    fn on_records<T>(
        &self,
        lake: &mut Lake,
        engine: &Engine,
        verb: &str,
        choose: impl Fn(&Reader) -> Result<(Option<T>, Vec<String>)>,
        work: impl Fn(&mut HubStore, T) -> Result<GoldenReport>,
    ) -> Result<GoldenReport> {
        lake.retrying(|lake| {
            let (chosen, notes) = choose(&Reader::new(lake, engine, &self.entity)?)?;
            let mut report = GoldenReport { entity: self.entity.clone(), notes, ..GoldenReport::default() };
            let Some(chosen) = chosen else { return Ok(Some(report)) };
            let mut record = self.signed(&format!("golden {verb}"));
            if verb == "edit" {
                record.inputs =
                    lake.snapshot().model(&self.entity)?.iter().flat_map(Model::referenced).cloned().collect();
                record.inputs.remove(&self.entity);
            }
            let ended = lake.transact(record, |lake, record, staging| {
                let hub = Reader::new(lake, engine, &self.entity)?;
                let (mut changes, done) = Desk { staging, ..hub.desk() }.change(|store| work(store, chosen))?;
                record.details = done.details();
                (report.count, report.golden_ids) = (done.count, done.golden_ids);
                report.notes.extend(done.notes);
                changes.push_model(&hub.model)?;
                Ok(changes)
            })?;
            Ok(ended.committed()?.map(|batch| GoldenReport { batch_id: (!self.dry_run).then_some(batch.id), ..report }))
        })
    }
}

impl Reader<'_> {
    fn choose_live(&self, choice: &Choice) -> Result<Vec<i64>> {
        self.desk().read(|store| store.check_live(&choice.ids, true))?;
        self.choose(choice)
    }

    /// A condition reads the values that an end-dated record had.
    fn choose_ended(&self, choice: &Choice) -> Result<Vec<i64>> {
        self.desk().read(|store| {
            store.check_live(&choice.ids, false)?;
            let mut ids = if choice.condition.is_none() { choice.ids.clone() } else { Vec::new() };
            for number in 0..if ids.is_empty() { store.segment_count() } else { 0 } {
                let ended = store.end_dated(number)?;
                let is_true = Condition::new(choice.condition.as_deref(), ended.schema_ref())?.test(&ended);
                let all = ended[GOLDEN_ID].as_primitive::<Int64Type>();
                let found = is_true.values().set_indices().map(|row| all.value(row));
                ids.extend(found.filter(|id| choice.ids.is_empty() || choice.ids.contains(id)));
            }
            ids.sort_unstable();
            ids.dedup();
            Ok(ids)
        })
    }

    fn choose_links(&self, named: &[Subject], condition: Option<&str>) -> Result<Vec<LinkPlace>> {
        let key = |subject: &Subject| match subject {
            Subject::Entity { source, id } => Ok((source.clone(), id.clone())),
            other => Err(Problem::new(format!("`{other}` names no link")).hint("write it as SOURCE:ID").invalid()),
        };
        let named = self.places(&named.iter().map(key).collect::<Result<Vec<_>>>()?)?;
        if condition.is_none() {
            return Ok(named);
        }
        let rows = self.rows(Area::Links, condition, &[SOURCE, &self.hub.id])?;
        let keys = rows.iter().flat_map(|rows| {
            (0..rows.num_rows()).filter_map(|row| printed(rows.column(0), row).zip(printed(rows.column(1), row)))
        });
        let mut places = self.places(&Vec::from_iter(keys))?;
        places.retain(|place| named.is_empty() || named.contains(place));
        Ok(places)
    }

    /// Drops the links of end-dated records, and the first link of each record that would be left with none.
    fn keep_movable(&self, places: &mut Vec<LinkPlace>) -> Result<()> {
        let live = self.choose(&Choice::default())?;
        let mut staying: foldhash::HashMap<i64, usize> = places.iter().map(|place| (place.golden_id, 0)).collect();
        let links = self.rows(Area::Links, None, &[GOLDEN_ID])?;
        for id in links.iter().flat_map(|links| integers(links.column(0))) {
            staying.entry(*id).and_modify(|links| *links += 1);
        }
        places.iter().for_each(|place| _ = staying.entry(place.golden_id).and_modify(|links| *links -= 1));
        let mut bare = Ids::from_iter(staying.into_iter().filter(|(_, links)| *links == 0).map(|(id, _)| id));
        places.retain(|place| live.binary_search(&place.golden_id).is_ok() && !bare.remove(&place.golden_id));
        Ok(())
    }

    /// Where some links are, each given by its source and id. All must be there.
    fn places(&self, keys: &[(String, String)]) -> Result<Vec<LinkPlace>> {
        let mut by_source = BTreeMap::<&str, Vec<&str>>::new();
        keys.iter().for_each(|(source, id)| by_source.entry(source).or_default().push(id));
        let mut places = Vec::new();
        for (source, ids) in by_source {
            for (id, place) in ids.iter().zip(self.desk().read(|store| store.find_links_by_id(source, &ids))?) {
                let place = if place.is_some() { place } else { self.link(source, id)? };
                places.push(place.ok_or_else(|| self.no_such_entity(source, id))?);
            }
        }
        Ok(places)
    }

    /// The golden id that a steward means by a reference to another hub: one of its golden ids, or `source:id`.
    fn resolve(&self, entity: &str, written: &str) -> Result<i64> {
        let wrong =
            || Problem::new(format!("a reference to `{entity}` is one of its golden ids, or SOURCE:ID")).refused();
        let target = Reader::new(self.lake, self.engine, entity)?;
        target.live_survivor_of(target.golden_ids(&[written.parse().map_err(|_| wrong())?])?[0])
    }

    /// A record, or the one that it was merged into, which must be live.
    pub(super) fn live_survivor_of(&self, id: i64) -> Result<i64> {
        self.desk().read(|store| {
            let id = store.survivor_of(id)?;
            store.check_live(&[id], true).map(|()| id)
        })
    }

    /// Takes an edit's values through the row stages, as one entity that omits every other attribute. A rule's verdict
    /// waits until it can read the record.
    fn judge_edit(&self, values: &[(String, String)]) -> Result<(EntryJudge, Judged)> {
        let editable = self.model.attributes_in_use().filter(|a| a.derive.is_none() && a.name != self.hub.id);
        let editable: Vec<_> = editable.map(|attribute| attribute.name.as_str()).collect();
        let mut columns = BTreeMap::new();
        for (name, value) in values {
            let unknown =
                || Problem::new(format!("`{name}` is no attribute that a steward can set")).suggest(name, &editable);
            let name = editable.iter().find(|own| own.eq_ignore_ascii_case(name)).ok_or_else(|| unknown().invalid())?;
            columns.insert(*name, value.as_str());
        }
        if columns.is_empty() {
            return Err(Problem::new("the edit sets nothing").hint("give `--set NAME=VALUE`").invalid());
        }
        crate::profile::check_key(&self.model, self.lake.snapshot())?;
        let judge = EntryJudge::new(&self.model, None, self.lake.snapshot())?;
        let judged = judge.judge_texts(columns)?;
        match judged.verdict(0) {
            Verdict::Filtered => Err(Problem::new("a `filter` of the model drops these values").refused()),
            Verdict::Unparsed | Verdict::Oversized | Verdict::Unconverted => {
                Err(Problem::new(judged.reason(0)).refused())
            }
            _ => Ok((judge, judged)),
        }
    }
}
