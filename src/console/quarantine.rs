//! The quarantine queue, one entry beside its candidates, and what a steward does about them.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::compare::{marked, text_of};
use super::request::{Address, Notice, Reply, Request, pager};
use crate::api::Sluicebox;
use crate::browse::Search;
use crate::error::{Problem, Result};
use crate::exec::Cause;
use crate::exec::sealed::SEALED;
use crate::lake::{Area, BATCH_ID, Counts};
use crate::model::Type;
use crate::quarantine::{CAUSE, Ids, QUARANTINE_ID, SOURCE, delivery_of};
use crate::report::{counted, records, select, table};
use crate::steward::{Candidate, Choice, Decision, EntryField, Verdict};

/// The fields that narrow the queue. Each link and form passes them on, so that a steward keeps their place.
const FILTERS: [&str; 4] = ["cause", "source", "batch", "q"];
/// Each record that entries are matched to takes a batch, so one request matches no more entries than a page has.
const MOST_MATCHED: usize = 50;

fn search(request: &Request) -> Search {
    let columns = [("cause", CAUSE), ("source", SOURCE), ("batch", BATCH_ID)];
    let equal =
        columns.iter().filter_map(|(field, column)| Some((String::from(*column), request.given(field)?.into())));
    Search { words: request.text("q").into(), equal: equal.collect() }
}

fn queue_address(request: &Request) -> Address {
    Address::of(["quarantine", request.text("entity")]).with(request.kept(&FILTERS))
}

pub(super) fn queue(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let Some(entity) = &request.entity_or_fullest(sluicebox.current()?, Area::Quarantine) else {
        return Ok(Reply::Page("quarantine.html", json!({})));
    };
    let page = request.page()?;
    let found = sluicebox.search_entries(entity, &search(request), page.clone())?;
    let is_hub = found.rows.column_by_name(SOURCE).is_some();
    let facets = format!(
        "SELECT {CAUSE} AS cause, {} AS source, count(*) AS entries FROM {} GROUP BY 1, 2",
        if is_hub { SOURCE } else { "''" },
        table("quarantine", entity)
    );
    let view = json!({
        "entity": entity,
        "is_hub": is_hub,
        "filters": Value::from_iter(request.kept(&FILTERS)),
        "facets": select(sluicebox, &facets)?,
        "entries": records(&found.rows)?,
        "pager": pager(&page, found.total),
    });
    Ok(Reply::Page("quarantine.html", view))
}

/// One open entry as it is stored, and whether it is sealed.
fn stored(sluicebox: &mut Sluicebox, entity: &str, id: i64) -> Result<(Map<String, Value>, bool)> {
    let search = Search { equal: vec![(QUARANTINE_ID.into(), id.to_string())], ..Search::default() };
    let rows = sluicebox.search_entries(entity, &search, 0..1)?.rows;
    let Some(entry) = records(&rows)?.pop() else {
        let problem = Problem::new(format!("`{entity}` has no open entry {id}"));
        return Err(problem.hint(format!("if it was closed, `resolved.{entity}` says how and when")).refused());
    };
    Ok((entry, rows.column_by_name(SEALED).is_some()))
}

/// The entries before and after one, among those that the filters leave.
fn neighbours(sluicebox: &mut Sluicebox, request: &Request, id: i64) -> Result<Value> {
    let ids = sluicebox.search_entry_ids(request.text("entity"), &search(request))?;
    let (earlier, later) = (ids.iter().filter(|other| **other < id), ids.iter().filter(|other| **other > id));
    Ok(
        json!({"place": earlier.clone().count() + 1, "total": ids.len(), "previous": earlier.max(), "next": later.min()}),
    )
}

pub(super) fn entry(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let (entity, id) = (request.text("entity"), request.required("id")?);
    let (entry, is_sealed) = stored(sluicebox, entity, id)?;
    let is_hub = entry.contains_key(SOURCE);
    let of_hub = is_hub.then(|| sluicebox.entry_views(entity, &Choice::of(vec![id]), 1, false)).transpose()?;
    let (fields, candidates, actions) = match of_hub.and_then(|mut views| views.pop()) {
        Some(view) => (view.fields, view.candidates, view.actions),
        None => {
            let sent = entry.iter().filter(|(name, _)| !name.starts_with('_'));
            let fields = sent.map(|(name, text)| EntryField {
                is_overtaken: false,
                field: name.clone(),
                text: text_of(text),
                value: None,
            });
            (fields.collect(), Vec::new(), vec!["resubmit", "reject"])
        }
    };
    let lake = sluicebox.current()?;
    let model = lake.snapshot().model(entity)?.unwrap_or_default();
    let row = |field: &EntryField| {
        // A source sends its own id for a reference, and changes for a collection, and neither is what is stored.
        let kind = model.attribute(&field.field).map(|attribute| attribute.kind);
        let value = field.value.as_deref().filter(|_| !matches!(kind, Some(Type::Reference | Type::Collection)));
        let beside = |candidate: &Candidate| {
            let golden = candidate.record.values.iter().find(|golden| golden.field == field.field)?;
            Some(marked(value, golden.value.as_deref()))
        };
        json!({"field": field, "read_as": value, "beside": Vec::from_iter(candidates.iter().map(beside))})
    };
    let delivery = lake.ledger().delivery(delivery_of(id))?;
    let view = json!({
        "file": delivery.map(|(_, delivery)| delivery.path.clone()),
        "hub": model.hub,
        "entity": entity,
        "entry": entry,
        "is_sealed": is_sealed,
        "rows": Vec::from_iter(fields.iter().map(row)),
        "candidates": candidates,
        "actions": actions,
        "filters": Value::from_iter(request.kept(&FILTERS)),
        "neighbours": neighbours(sluicebox, request, id)?,
    });
    Ok(Reply::Page("entry.html", view))
}

/// Does what the form's `do` field says. A button that names a `candidate` matches to it.
fn act(sluicebox: &mut Sluicebox, request: &Request, ids: Vec<i64>) -> Result<Notice> {
    // A choice of no ids is a choice of all.
    if ids.is_empty() {
        return Err(Problem::new("no entry is chosen").invalid());
    }
    let (verb, verdict) = match (request.number("candidate")?, request.text("do")) {
        (Some(id), _) => ("Matched", Some(Verdict::Match(id))),
        (_, "match") => ("Matched", Some(Verdict::Match(request.required("record")?))),
        (_, "match_each") => return match_each(sluicebox, request, ids),
        (_, "create") => ("Made a new record of", Some(Verdict::Create)),
        (_, "approve") => ("Approved", Some(Verdict::Approve)),
        (_, "resubmit") => ("Resubmitted", Some(Verdict::Resubmit)),
        (_, "reject") => ("Rejected", None),
        _ => return Err(request.unknown_action()),
    };
    let (values, skipped_steps) = (request.edits(), request.all("skip").map(String::from).collect());
    let (action, choice) = (&request.action(), &Choice::of(ids));
    let report = match verdict {
        Some(verdict) => sluicebox.decide_entries(action, choice, &Decision { verdict, values, skipped_steps })?,
        None => sluicebox.reject_entries(action, choice)?,
    };
    let text = format!("{verb} {}.", counted(report.entries, "entry", "entries"));
    Ok(Notice { problems: quarantined_again(&report.counts), ..Notice::done(text, report.batch_id) })
}

fn quarantined_again(counts: &Counts) -> Vec<Problem> {
    let again = |(cause, entries): (&String, &u64)| {
        let example = counts.examples.get(cause).map_or("", String::as_str);
        Problem::new(format!("{} in quarantine again as `{cause}`: {example}", counted(*entries, "is", "are")))
    };
    counts.causes.iter().map(again).collect()
}

/// Links each entry to its one candidate, or none if any has more or fewer.
fn match_each(sluicebox: &mut Sluicebox, request: &Request, ids: Vec<i64>) -> Result<Notice> {
    if ids.len() > MOST_MATCHED {
        return Err(Problem::new(format!("at most {MOST_MATCHED} entries can be matched at once")).invalid());
    }
    let (action, mut by_record) = (request.action(), BTreeMap::<i64, Vec<i64>>::new());
    for view in sluicebox.entry_views(&action.entity, &Choice::of(ids), MOST_MATCHED, false)? {
        let ([only], true) = (&view.candidates[..], view.actions.contains(&"match")) else {
            let problem = Problem::new(format!("entry {} has no single candidate to match", view.quarantine_id));
            return Err(problem.hint("open it, and choose").refused());
        };
        by_record.entry(only.record.golden_id).or_default().push(view.quarantine_id);
    }
    let (mut matched, mut batches, mut problems) = (0, Vec::new(), Vec::new());
    for (record, ids) in by_record {
        let decision = Decision { verdict: Verdict::Match(record), ..Decision::default() };
        match sluicebox.decide_entries(&action, &Choice::of(ids), &decision) {
            Ok(report) => {
                matched += report.entries;
                batches.extend(report.batch_id);
                problems.extend(quarantined_again(&report.counts));
            }
            Err(error) => problems.extend(error.problems()),
        }
    }
    let (entries, count) = (counted(matched, "entry", "entries"), counted(batches.len() as u64, "batch", "batches"));
    let only = batches.first().copied().filter(|_| batches.len() == 1);
    Ok(Notice { problems, ..Notice::done(format!("Matched {entries}, in {count}."), only) })
}

/// The entries that the filters leave and that the action is an answer to, and how many others there are.
fn all_that_fit(sluicebox: &mut Sluicebox, request: &Request) -> Result<(Vec<i64>, usize)> {
    let entity = request.text("entity");
    let (causes, fit): (&[Cause], bool) = match request.text("do") {
        // As in the command: such a row would overwrite the one that counted, and that takes naming it.
        "resubmit" if !sluicebox.is_hub(entity)? => (&[Cause::DuplicateKey], false),
        "approve" => (&Cause::APPROVALS, true),
        _ => (&[], false),
    };
    let mut with_cause = Ids::default();
    for cause in causes {
        let equal = vec![(CAUSE.into(), cause.name().into())];
        with_cause.extend(sluicebox.search_entry_ids(entity, &Search { equal, ..Search::default() })?);
    }
    let found = sluicebox.search_entry_ids(entity, &search(request))?;
    let (ids, others): (Vec<_>, Vec<_>) = found.into_iter().partition(|id| with_cause.contains(id) == fit);
    Ok((ids, others.len()))
}

/// Acts on the ticked entries. With `all`, it acts on all that the filters leave, once their number is confirmed.
pub(super) fn act_on_many(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let is_all = request.given("all").is_some();
    let (ids, left_alone) = if is_all { all_that_fit(sluicebox, request)? } else { (request.numbers("entry")?, 0) };
    if is_all && !ids.is_empty() && request.number("confirmed")? != Some(ids.len()) {
        let view = json!({
            "entity": request.text("entity"),
            "verb": request.text("do"),
            "entries": ids.len(),
            "left_alone": left_alone,
            "reason": request.text("reason"),
            "filters": Value::from_iter(request.kept(&FILTERS)),
        });
        return Ok(Reply::Page("confirm.html", view));
    }
    Ok(Reply::Onward(queue_address(request), act(sluicebox, request, ids).unwrap_or_else(Notice::from)))
}

/// Acts on one entry, and unless it is still open goes on to the next.
pub(super) fn act_on_one(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let (entity, id) = (request.text("entity"), request.required("id")?);
    let mut notice = act(sluicebox, request, vec![id]).unwrap_or_else(Notice::from);
    let next = match stored(sluicebox, entity, id) {
        Ok(_) => Some(id),
        Err(_) => neighbours(sluicebox, request, id)?["next"].as_i64(),
    };
    let was_loaded = notice.problems.is_empty() && request.text("do") != "reject";
    if let Some(subject) = request.given("subject").filter(|_| was_loaded).and_then(|text| text.parse().ok()) {
        // After a delete there is none.
        notice.golden = sluicebox.golden_ids(entity, &[subject]).ok().map(|ids| (entity.into(), ids[0]));
    }
    let of_entry = |id: i64| Address::of(["quarantine", entity, &id.to_string()]).with(request.kept(&FILTERS));
    Ok(Reply::Onward(next.map_or_else(|| queue_address(request), of_entry), notice))
}
