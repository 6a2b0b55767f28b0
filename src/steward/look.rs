//! Looking at a hub: a golden record, an entry beside its candidates, and why two things match or do not.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use rayon::prelude::*;
use serde::Serialize;

use super::Choice;
use super::choose::Condition;
use crate::engine::Engine;
use crate::error::{Error, Problem, Result};
use crate::exec::sealed::{SEALED, is_source_column};
use crate::exec::{Cause, Judged, Verdict};
use crate::fill::columns;
use crate::hub::view::{Comparison, GoldenRecord};
use crate::hub::{Desk, LinkPlace, Side, printed};
use crate::input::{MAX_RECORDS, OPERATION, RECORD};
use crate::lake::{Area, BATCH_ID, DELIVERY_ID, FileReader, Lake, ROW, Staging};
use crate::model::{Hub, Model};
use crate::pipeline::EntryJudge;
use crate::quarantine::staged::GOLDEN_ID;
use crate::quarantine::{self, CANDIDATES, CATEGORY, CAUSE, Ids, Open, Overtaken, QUARANTINE_ID, REASON, SOURCE};
use crate::resolve::{self, LearnedOdds, Party};
use crate::text;

/// Something in a hub that has values. As text it is a golden id, `source:id`, or a `_quarantine_id`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A golden record, or the one that it was merged into.
    Record(i64),
    /// A source's entity: its link, or if it has none its latest open entry.
    Entity {
        /// The source.
        source: String,
        /// The source's own id, as it sends it or as `links` prints it.
        id: String,
    },
    /// An open quarantine entry.
    Entry(i64),
}

impl FromStr for Subject {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.split_once(':'), text.parse()) {
            (Some((source, id)), _) => Ok(Self::Entity { source: source.into(), id: id.into() }),
            // An entry's id starts with that of its delivery, and no hub has that many records.
            (None, Ok(id)) if id > MAX_RECORDS => Ok(Self::Entry(id)),
            (None, Ok(id)) => Ok(Self::Record(id)),
            (None, Err(_)) => Err("write a golden id, SOURCE:ID, or the id of a quarantine entry"),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record(id) | Self::Entry(id) => write!(f, "{id}"),
            Self::Entity { source, id } => write!(f, "{source}:{id}"),
        }
    }
}

/// Why two things match, or do not.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Explanation {
    /// What each of the two is, in words.
    pub subjects: [String; 2],
    /// The golden record that each belongs to. An entry belongs to none.
    pub golden_ids: [Option<i64>; 2],
    /// Whether a steward has separated those records.
    pub separated: bool,
    /// What the rules make of the two as they are now.
    #[serde(flatten)]
    pub comparison: Comparison,
    /// What the weights that a resolve learned make of them, if there are any and both are live and linked.
    pub learned: Option<LearnedOdds>,
}

/// One open entry of a hub, beside the golden records that it might belong to.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct EntryView {
    /// Its id.
    pub quarantine_id: i64,
    /// Why it is in quarantine, such as `MULTIPLE_MATCHES`.
    pub cause: String,
    /// The kind of that cause.
    pub category: String,
    /// What is wrong, and what can be done.
    pub reason: String,
    /// The source that sent it.
    pub source: String,
    /// Its `_op`, if it had one.
    pub operation: Option<String>,
    /// Each attribute that a source sends, the id among them.
    pub fields: Vec<EntryField>,
    /// The whole record, if it would not split into fields.
    pub record: Option<String>,
    /// The batch that last judged it.
    pub batch_id: i64,
    /// The delivery that it came in.
    pub delivery_id: i64,
    /// Its record number there.
    pub row: i64,
    /// The record that its entity is linked to, or else those that it matched.
    pub candidates: Vec<Candidate>,
    /// The `quarantine` commands that make sense for it, of `approve`, `match`, `create`, `resubmit` and `reject`.
    pub actions: Vec<&'static str>,
}

/// One attribute of an entry.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct EntryField {
    /// The attribute.
    pub field: String,
    /// Its text as it arrived, or `None` if the entity omitted it.
    pub text: Option<String>,
    /// What the row stages make of that, printed as a golden value is. `None` too while the entry is sealed.
    pub value: Option<String>,
    /// Whether the hub has taken this field from a later entity of the same id. A resubmission then omits it.
    pub is_overtaken: bool,
}

/// A golden record that an entry might belong to.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Candidate {
    /// The record as it is now.
    pub record: GoldenRecord,
    /// Whether the entry's entity is linked to it.
    pub is_linked: bool,
    /// What the rules make of the entry and the record. `None` for an entry that is sealed and was not revealed.
    pub comparison: Option<Comparison>,
}

/// One hub of a lake, for reading.
pub(crate) struct Reader<'a> {
    pub(super) lake: &'a Lake,
    pub(super) engine: &'a Engine,
    pub(super) model: Model,
    pub(super) hub: Hub,
    staging: Staging,
}

/// What a [`Subject`] stands for.
enum Found {
    Record(i64),
    Link(LinkPlace),
    Entry(i64),
}

impl<'a> Reader<'a> {
    pub(crate) fn new(lake: &'a Lake, engine: &'a Engine, entity: &str) -> Result<Self> {
        let snapshot = lake.snapshot();
        let Some((Some(hub), model)) = snapshot.model(entity)?.map(|model| (model.hub.clone(), model)) else {
            let hubs = snapshot.tables().filter(|(id, _)| id.area == Area::Golden).map(|(id, _)| &id.name);
            return Err(Problem::new(format!("the lake has no hub `{entity}`")).suggest(entity, hubs).invalid());
        };
        Ok(Self { lake, engine, model, hub, staging: Staging::new(lake.store().clone(), 0) })
    }

    pub(crate) fn desk(&self) -> Desk<'_> {
        let (snapshot, memory) = (self.lake.snapshot(), self.engine.resources.memory);
        Desk { model: &self.model, source: None, snapshot, staging: &self.staging, memory }
    }

    /// The golden ids of some subjects, none of which may be an entry.
    pub(crate) fn golden_ids(&self, subjects: &[Subject]) -> Result<Vec<i64>> {
        let id = |subject| match self.find(subject)? {
            Found::Record(id) | Found::Link(LinkPlace { golden_id: id, .. }) => Ok(id),
            Found::Entry(id) => Err(Problem::new(format!("`{subject}` is in quarantine, and has no golden record"))
                .hint(format!("see `quarantine show {} {id}`", self.model.entity))
                .refused()),
        };
        subjects.iter().map(id).collect()
    }

    /// The live records that a choice is about, ascending. Ids that it names alone are not checked.
    pub(crate) fn choose(&self, choice: &Choice) -> Result<Vec<i64>> {
        let mut ids = choice.ids.clone();
        if choice.condition.is_some() || ids.is_empty() {
            let (named, rows) =
                (Ids::from_iter(ids.drain(..)), self.rows(Area::Golden, choice.condition.as_deref(), &[GOLDEN_ID])?);
            let found = rows.iter().flat_map(|rows| rows.column(0).as_primitive::<Int64Type>().values());
            ids.extend(found.filter(|id| named.is_empty() || named.contains(*id)));
        }
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    /// Some columns, first in each run, of the rows of one of the hub's tables for which a condition is true.
    pub(super) fn rows(&self, area: Area, sql: Option<&str>, wanted: &[&str]) -> Result<Vec<RecordBatch>> {
        let Some(table) = self.lake.snapshot().table(&area.table(&self.model.entity)) else { return Ok(Vec::new()) };
        let condition = Condition::new(sql, &table.schema)?;
        let read = columns(&table.schema, wanted.iter().copied().chain(condition.columns()))?;
        let of_file = |file| {
            let runs = FileReader::open(self.lake.store(), file)?.read(&read)?;
            runs.map(|rows| rows.and_then(|rows| Ok(filter_record_batch(&rows, &condition.test(&rows))?))).collect()
        };
        Ok(table.files.par_iter().map(of_file).collect::<Result<Vec<Vec<_>>>>()?.concat())
    }

    /// Some records, or their survivors, each with its history.
    pub(crate) fn records(&self, ids: &[i64]) -> Result<Vec<GoldenRecord>> {
        self.desk().read(|store| {
            let mut records = store.show(ids)?;
            store.add_histories(self.lake, &mut records)?;
            Ok(records)
        })
    }

    /// Tries every rule with `a` in the place of an incoming entity. Sealed text is shown only to `reveal` it.
    pub(crate) fn why(&self, a: &Subject, b: &Subject, reveal: bool) -> Result<Explanation> {
        let found = [self.find(a)?, self.find(b)?];
        let judged = |found: &Found| match found {
            Found::Entry(id) => {
                let entry = self.entry(*id)?;
                Ok(Some((self.judge(&entry)?, entry[SOURCE].as_string_view().value(0).to_owned())))
            }
            _ => Ok::<_, Error>(None),
        };
        let (entries, mut sides, mut golden_ids) = ([judged(&found[0])?, judged(&found[1])?], Vec::new(), [None; 2]);
        let mut subjects = [a, b].map(Subject::to_string);
        for (at, found) in found.iter().enumerate() {
            sides.extend(entries[at].as_ref().map(|(run, source)| Side::Entity(run, source)));
            match *found {
                Found::Record(id) => {
                    let id = self.desk().read(|store| store.survivor_of(id))?;
                    (golden_ids[at], subjects[at]) = (Some(id), format!("golden record {id}"));
                    sides.push(Side::Record(id));
                }
                Found::Link(link) => {
                    golden_ids[at] = Some(link.golden_id);
                    subjects[at] += &format!(", linked to golden record {}", link.golden_id);
                    sides.push(Side::Link(link));
                }
                Found::Entry(id) if subjects[at].contains(':') => subjects[at] += &format!(", quarantine entry {id}"),
                Found::Entry(id) => subjects[at] = format!("quarantine entry {id}"),
            }
        }
        let mut comparison = self.desk().compare(sides[0], &sides[1..])?.pop().unwrap_or_default();
        for part in
            comparison.rules.iter_mut().flat_map(|rule| &mut rule.parts).filter(|_| self.model.has_masks() && !reveal)
        {
            for (value, _) in [&mut part.a, &mut part.b].into_iter().zip(&entries).filter(|(_, entry)| entry.is_some())
            {
                *value = value.as_ref().map(|_| text::HIDDEN.into());
            }
        }
        let pair = golden_ids[0].zip(golden_ids[1]).map(|(a, b)| (a.min(b), a.max(b)));
        let separated = self.desk().read(|store| store.separated_pairs())?.into_iter().any(|other| Some(other) == pair);
        let parties = [(a, golden_ids[0]), (b, golden_ids[1])].map(|(subject, golden_id)| {
            let link = if let Subject::Entity { source, id } = subject { Some((&source[..], &id[..])) } else { None };
            Some(Party { golden_id: golden_id?, link })
        });
        let learned = if let [Some(a), Some(b)] = parties { resolve::explain(self.desk(), [a, b])? } else { None };
        Ok(Explanation { subjects, golden_ids, separated, comparison, learned })
    }

    /// The first few of some open entries. Sealed text is shown only to `reveal` it.
    pub(crate) fn entries(&self, choice: &Choice, most: usize, reveal: bool) -> Result<Vec<EntryView>> {
        let open = Open::of(self.lake, &self.model.entity)?;
        let mut ids = Vec::from_iter(choice.ids(self.lake, &self.model.entity, &open)?);
        ids.sort_unstable();
        let (ids, mut shown) = (Arc::new(Ids::from_iter(ids.into_iter().take(most))), Vec::new());
        let overtaken = Overtaken::of(self.lake, &self.model.entity, &ids)?;
        for entries in open.chosen(&ids) {
            let entries = if reveal { quarantine::unseal(entries?)? } else { entries? };
            for entry in (0..entries.num_rows()).map(|row| entries.slice(row, 1)) {
                let source = printed(&entry[SOURCE], 0).unwrap_or_default();
                let is_readable = (reveal || !self.model.has_masks()) && self.hub.sources.contains_key(&source);
                let judged = is_readable.then(|| self.judge(&entry)).transpose()?;
                shown.push((source, entry, judged.filter(|judged| judged.verdict(0) != Verdict::Unparsed)));
            }
        }
        // One search of a source's links serves all its entries.
        shown.sort_by(|a, b| a.0.cmp(&b.0));
        let mut views = Vec::new();
        for own in shown.chunk_by(|a, b| a.0 == b.0) {
            let ids: Vec<_> = own.iter().map(|(.., judged)| self.value(judged.as_ref()?, &self.hub.id)).collect();
            let ids: Vec<_> = ids.iter().map(|id| id.as_deref().unwrap_or_default()).collect();
            let links = self.desk().read(|store| store.find_links_by_id(&own[0].0, &ids))?;
            for ((_, entry, judged), link) in own.iter().zip(links) {
                views.push(self.view(entry, judged.as_ref(), link.map(|link| link.golden_id), &overtaken)?);
            }
        }
        views.sort_by_key(|view| view.quarantine_id);
        Ok(views)
    }

    /// What the row stages made of one attribute of one entity.
    fn value(&self, judged: &Judged, name: &str) -> Option<String> {
        printed(judged.value(self.model.attributes_in_use().position(|attribute| attribute.name == name)?), 0)
    }

    /// `link` is the golden id that the entry's entity is linked to.
    fn view(
        &self,
        entry: &RecordBatch,
        judged: Option<&Judged>,
        link: Option<i64>,
        overtaken: &Overtaken,
    ) -> Result<EntryView> {
        let text = |name: &str| printed(&entry[name], 0);
        let [cause, category, reason, source] =
            [CAUSE, CATEGORY, REASON, SOURCE].map(|name| text(name).unwrap_or_default());
        let [quarantine_id, batch_id, delivery_id, row] =
            [QUARANTINE_ID, BATCH_ID, DELIVERY_ID, ROW].map(|name| entry[name].as_primitive::<Int64Type>().value(0));
        let value = |name: &str| self.value(judged?, name);

        let matched = entry[CANDIDATES].as_list::<i32>().value(0);
        let ids = link.map_or_else(|| matched.as_primitive::<Int64Type>().values().to_vec(), |id| vec![id]);
        let mut records = self.desk().read(|store| store.show(&ids))?;
        records.sort_by_key(|record| record.golden_id);
        records.dedup_by_key(|record| record.golden_id);
        let sides: Vec<_> = records.iter().map(|record| Side::Record(record.golden_id)).collect();
        let compared = judged
            .filter(|_| !sides.is_empty())
            .map(|judged| self.desk().compare(Side::Entity(judged, &source), &sides));
        let mut comparisons = compared.transpose()?.unwrap_or_default().into_iter();
        let candidate = |record| Candidate { record, is_linked: link.is_some(), comparison: comparisons.next() };

        let is = |causes: &[Cause]| causes.iter().any(|own| own.name() == cause);
        let may_be_placed = link.is_none() && !is(&[Cause::ParseFailure, Cause::RequiresEndDateApproval]);
        let actions = [
            ("approve", is(&Cause::APPROVALS)),
            ("match", may_be_placed),
            ("create", may_be_placed),
            ("resubmit", true),
            ("reject", true),
        ];
        let names = entry.schema_ref().fields().iter().map(|field| field.name());
        let names = names.filter(|name| is_source_column(name) && ![RECORD, OPERATION].contains(&name.as_str()));
        Ok(EntryView {
            quarantine_id,
            operation: text(OPERATION),
            fields: names
                .map(|name| EntryField {
                    field: name.clone(),
                    text: text(name),
                    value: value(name),
                    is_overtaken: entry[name].is_valid(0) && overtaken.has(quarantine_id, name),
                })
                .collect(),
            record: text(RECORD),
            batch_id,
            delivery_id,
            row,
            candidates: records.into_iter().map(candidate).collect(),
            actions: actions.into_iter().filter(|(_, fits)| *fits).map(|(action, _)| action).collect(),
            cause,
            category,
            reason,
            source,
        })
    }

    /// The link with an id as it is stored, or else as its source sends it: before a transform or a mask.
    pub(super) fn link(&self, source: &str, id: &str) -> Result<Option<LinkPlace>> {
        let find = |id: &str| Ok(self.desk().read(|store| store.find_links_by_id(source, &[id]))?.pop().flatten());
        let found = find(id)?;
        if found.is_some() || !self.hub.sources.contains_key(source) {
            return Ok(found);
        }
        crate::profile::check_key(&self.model, self.lake.snapshot())?;
        let sent =
            EntryJudge::new(&self.model, Some(source), self.lake.snapshot())?.judge_texts([(&*self.hub.id, id)])?;
        self.value(&sent, &self.hub.id).filter(|stored| stored != id).map_or(Ok(None), |stored| find(&stored))
    }

    pub(super) fn no_such_entity(&self, source: &str, id: &str) -> Error {
        let problem = Problem::new(format!("`{}` has no link of {source}:{id}", self.model.entity));
        match self.hub.sources.contains_key(source) {
            true => problem.invalid(),
            false => problem.suggest(source, self.hub.sources.keys()).invalid(),
        }
    }

    fn find(&self, subject: &Subject) -> Result<Found> {
        let (source, id) = match subject {
            Subject::Record(id) => return Ok(Found::Record(*id)),
            Subject::Entry(id) => return Ok(Found::Entry(*id)),
            Subject::Entity { source, id } => (source, id),
        };
        if let Some(link) = self.link(source, id)? {
            return Ok(Found::Link(link));
        }
        let mut latest = None;
        let open = Open::of(self.lake, &self.model.entity)?;
        for entries in open.read(&columns(&open.schema, [QUARANTINE_ID, SOURCE, &self.hub.id])?) {
            let entries = entries?;
            let [sources, ids] = [1, 2].map(|at| entries.column(at).as_string_view());
            let own =
                (0..entries.num_rows()).filter(|row| sources.value(*row) == source && ids.value(*row).trim() == id);
            latest = latest.max(own.map(|row| quarantine::ids_of(&entries)[row]).max());
        }
        latest.map(Found::Entry).ok_or_else(|| self.no_such_entity(source, id))
    }

    /// One open entry, unsealed.
    fn entry(&self, id: i64) -> Result<RecordBatch> {
        let open = Open::of(self.lake, &self.model.entity)?;
        let ids = Choice { ids: vec![id], condition: None }.ids(self.lake, &self.model.entity, &open)?;
        let entry = open.chosen(&Arc::new(ids)).next().transpose()?;
        let entry = entry.filter(|entry| entry.column_by_name(SEALED).is_none_or(|sealed| sealed.is_valid(0)));
        quarantine::unseal(entry.ok_or_else(|| Problem::new(format!("the text of entry {id} was not kept")).refused())?)
    }

    fn judge(&self, entry: &RecordBatch) -> Result<Judged> {
        let source = entry[SOURCE].as_string_view().value(0);
        EntryJudge::new(&self.model, Some(source), self.lake.snapshot())?.judge(entry)
    }
}
