//! Golden records: finding one, and where its values came from.

use serde_json::{Value, json};

use super::compare::marked;
use super::request::{Address, Notice, Reply, Request, pager};
use crate::api::Sluicebox;
use crate::error::{Problem, Result};
use crate::hub::view::{GoldenRecord, GoldenValue, SourceLink};
use crate::lake::Area;
use crate::report::records;
use crate::steward::{Choice, Subject};

pub(super) fn search(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let Some(entity) = &request.entity_or_fullest(sluicebox.current()?, Area::Golden) else {
        return Ok(Reply::Page("golden.html", json!({})));
    };
    let (search, page) = (request.search(&[]), request.page()?);
    let found = sluicebox.search_golden(entity, &search, page.clone())?;
    // A record that has ended or been merged away is in no table, and is found only by its name.
    let named = request.given("q").and_then(|text| text.parse().ok());
    let named = named.and_then(|subject| sluicebox.golden_ids(entity, &[subject]).ok()?.pop());
    let named = named.and_then(|id| find(sluicebox, entity, id).ok());
    let view = json!({"entity": entity, "named": named, "q": request.text("q"), "records": records(&found.rows)?, "pager": pager(&page, found.total)});
    Ok(Reply::Page("golden.html", view))
}

/// The record with an id, or the one that it was merged into.
fn find(sluicebox: &mut Sluicebox, entity: &str, id: i64) -> Result<GoldenRecord> {
    let found = sluicebox.golden_records(entity, &Choice::of(vec![id]), 1)?.pop();
    found.ok_or_else(|| Problem::new(format!("`{entity}` has no golden record {id}")).invalid())
}

/// A record's values beside those of each of its links.
pub(super) fn record(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let entity = request.text("entity");
    let record = find(sluicebox, entity, request.required("id")?)?;
    let model = sluicebox.current()?.snapshot().model(entity)?.unwrap_or_default();
    let row = |(at, golden): (usize, &GoldenValue)| {
        let beside = |link: &SourceLink| marked(golden.value.as_deref(), link.values[at].as_deref());
        let refers_to = model.attribute(&golden.field).and_then(|attribute| attribute.entity.as_ref());
        json!({"golden": golden, "refers_to": refers_to, "beside": Vec::from_iter(record.links.iter().map(beside))})
    };
    let rows = Vec::from_iter(record.values.iter().enumerate().map(row));
    let is_editing = request.given("edit").is_some();
    Ok(Reply::Page("record.html", json!({"entity": entity, "record": record, "rows": rows, "is_editing": is_editing})))
}

fn subject(text: &str) -> Result<Subject> {
    text.trim().parse().map_err(|_| Problem::new("write a golden id, or SOURCE:ID").invalid())
}

/// Each field of two records, with what differs marked in both.
pub(super) fn side_by_side([first, second]: &[GoldenRecord; 2]) -> Vec<Value> {
    let row = |(first, second): (&GoldenValue, &GoldenValue)| {
        let (one, other) = (first.value.as_deref(), second.value.as_deref());
        json!({"field": first.field, "beside": [marked(other, one), marked(one, other)]})
    };
    first.values.iter().zip(&second.values).map(row).collect()
}

/// Two records side by side, and what the rules and the learned weights make of them.
pub(super) fn compare(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let (entity, pair) =
        (request.text("entity"), [Subject::Record(request.required("id")?), subject(request.text("with"))?]);
    let ids = sluicebox.golden_ids(entity, &pair)?;
    let records = [find(sluicebox, entity, ids[0])?, find(sluicebox, entity, ids[1])?];
    let why = sluicebox.why(entity, &Subject::Record(ids[0]), &Subject::Record(ids[1]), false)?;
    let pair = json!({"rows": side_by_side(&records), "records": records, "why": why});
    Ok(Reply::Page("compare.html", json!({"entity": entity, "pair": pair})))
}

/// Edits, restores or merges a record, or unlinks one of its entities.
pub(super) fn act(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let (action, id) = (&request.action(), request.required("id")?);
    let (record, edits) = (&Choice::of(vec![id]), request.edits());
    let (text, done) = match (request.given("unlink"), request.text("do")) {
        (Some(link), _) => {
            ("Unlinked, into a record of its own.", sluicebox.unlink_golden(action, &[subject(link)?], None))
        }
        (_, "edit") if edits.is_empty() => ("", Err(Problem::new("no value was edited").invalid())),
        (_, "edit") => ("Edited.", sluicebox.edit_golden(action, record, &edits)),
        (_, "restore") => ("Restored.", sluicebox.restore_golden(action, record)),
        (_, "merge") => {
            ("Merged.", sluicebox.merge_golden(action, &Choice::of(vec![id, request.required("with")?]), None))
        }
        _ => return Err(request.unknown_action()),
    };
    let page_of = |id: i64| Address::of(["golden", &action.entity, &id.to_string()]);
    Ok(match done {
        Ok(done) => Reply::Onward(
            page_of(done.golden_ids.first().copied().unwrap_or(id)),
            Notice {
                problems: done.notes.into_iter().map(Problem::new).collect(),
                ..Notice::done(text, done.batch_id)
            },
        ),
        Err(error) => Reply::Onward(page_of(id).with(request.kept(&["edit"])), Notice::refusing(request, error)),
    })
}
