//! The quarantine queue, one entry beside its candidates, and what a steward does about them.

use serde_json::{Map, Value, json};

use super::compare::{marked, text_of};
use super::request::{Address, Notice, Reply, Request, pager};
use crate::api::Sluicebox;
use crate::browse::Search;
use crate::error::{Problem, Result};
use crate::exec::sealed::SEALED;
use crate::lake::{Area, BATCH_ID};
use crate::model::Type;
use crate::quarantine::{CAUSE, QUARANTINE_ID, SOURCE, delivery_of};
use crate::report::{counted, records, select, table};
use crate::steward::{Candidate, Choice, Decision, EntryField, Verdict};

/// The fields that narrow the queue. Each link and form passes them on, so that a steward keeps their place.
const FILTERS: [&str; 4] = ["cause", "source", "batch", "q"];

fn search(request: &Request) -> Search {
    request.search(&[("cause", CAUSE), ("source", SOURCE), ("batch", BATCH_ID)])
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

/// What the form's `do` field says, and its past tense. A rejection is no decision. A button may name a `candidate`.
fn decision(request: &Request) -> Result<(&'static str, Option<Decision>)> {
    let (verb, verdict) = match (request.number("candidate")?, request.text("do")) {
        (Some(id), _) => ("Matched", Verdict::Match(id)),
        (_, "match") => ("Matched", Verdict::Match(request.required("record")?)),
        (_, "match_each") => ("Matched", Verdict::MatchCandidate),
        (_, "create") => ("Made a new record of", Verdict::Create),
        (_, "approve") => ("Approved", Verdict::Approve),
        (_, "resubmit") => ("Resubmitted", Verdict::Resubmit),
        (_, "reject") => return Ok(("Rejected", None)),
        _ => return Err(request.unknown_action()),
    };
    let (values, skipped_steps) = (request.edits(), request.all("skip").map(String::from).collect());
    Ok((verb, Some(Decision { verdict, values, skipped_steps })))
}

fn act(sluicebox: &mut Sluicebox, request: &Request, ids: Vec<i64>) -> Result<Notice> {
    // A choice of no ids is a choice of all.
    if ids.is_empty() {
        return Err(Problem::new("no entry is chosen that this can be done to").invalid());
    }
    let ((verb, decision), action, choice) = (decision(request)?, &request.action(), &Choice::of(ids));
    let report = match decision {
        Some(decision) => sluicebox.decide_entries(action, choice, &decision)?,
        None => sluicebox.reject_entries(action, choice)?,
    };
    Ok(Notice::taken(format!("{verb} {}.", counted(report.entries, "entry", "entries")), &report))
}

/// The entries that the filters leave and that the action is an answer to, and how many others there are.
fn all_that_fit(sluicebox: &mut Sluicebox, request: &Request) -> Result<(Vec<i64>, usize)> {
    let found = sluicebox.search_entry_ids(request.text("entity"), &search(request))?;
    let Some(decision) = decision(request)?.1 else { return Ok((found, 0)) };
    let fitting = sluicebox.fitting_entries(request.text("entity"), &found, &decision)?;
    let others = found.len() - fitting.len();
    Ok((fitting, others))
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
    let mut notice = act(sluicebox, request, vec![id]).unwrap_or_else(|error| Notice::refusing(request, error));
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
