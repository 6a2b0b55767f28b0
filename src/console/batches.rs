//! The batch history, rollback and lineage.

use serde_json::json;

use super::request::{Address, Notice, Reply, Request, pager};
use crate::api::Sluicebox;
use crate::catalog::BatchRow;
use crate::error::{Problem, Result};
use crate::report;
use crate::rollback::Rollback;

/// How many rows are traced at a time.
const TRACED: usize = 25;

pub(super) fn list(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let is_wanted = |batch: &BatchRow| {
        request.given("status").is_none_or(|status| batch.status == status)
            && request.given("kind").is_none_or(|kind| batch.kind == kind)
            && request.given("of").is_none_or(|entity| batch.entity.as_deref() == Some(entity))
    };
    let page = request.page()?;
    let mut view = report::batches(sluicebox.current()?, is_wanted, page.clone())?;
    view["pager"] = pager(&page, view["total"].as_u64().unwrap_or(0) as usize);
    view["filters"] = request.kept(&["status", "kind", "of"]).into_iter().collect();
    Ok(Reply::Page("batches.html", view))
}

pub(super) fn show(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    Ok(Reply::Page("batch.html", json!({"batch": report::batch(sluicebox, request.required("id")?)?})))
}

/// The batch, or the one delivery of it that the request names, with all that was computed from it.
fn rollback(request: &Request) -> Result<Rollback> {
    let deliveries = request.numbers("delivery")?;
    let batches = Vec::from_iter(deliveries.is_empty().then_some(request.required("id")?));
    Ok(Rollback { batches, deliveries, cascade: true, ..Rollback::default() })
}

pub(super) fn preview_rollback(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let (batch, seen) = (sluicebox.batch(request.required("id")?)?, sluicebox.current()?.snapshot().version);
    let mut view = json!({"batch": batch, "delivery": request.number::<u64>("delivery")?, "seen": seen});
    match sluicebox.roll_back(&Rollback { dry_run: true, ..rollback(request)? }) {
        Ok(preview) => view["preview"] = json!(preview),
        Err(error) => view["problems"] = json!(error.problems()),
    }
    Ok(Reply::Page("rollback.html", view))
}

pub(super) fn roll_back(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let (accept_losses, reason) = (request.given("accept_losses").is_some(), request.action().reason);
    let done = if request.required::<u64>("seen")? == sluicebox.current()?.snapshot().version {
        sluicebox.roll_back(&Rollback { accept_losses, reason, ..rollback(request)? })
    } else {
        Err(Problem::new("the lake changed after the preview").hint("this is what a rollback would do now").refused())
    };
    Ok(match done {
        Ok(done) => Reply::Onward(
            Address::of(["batches", &done.batch_id.unwrap_or_default().to_string()]),
            Notice { text: "Rolled back.".into(), ..Notice::default() },
        ),
        Err(error) => {
            let preview = Address::of(["batches", request.text("id"), "rollback"]);
            Reply::Onward(preview.with(request.kept(&["delivery"])), error.into())
        }
    })
}

pub(super) fn lineage(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let mut view = json!({"table": request.given("table"), "condition": request.given("where")});
    match request.given("table").map(|table| sluicebox.lineage(table, request.given("where"), TRACED)).transpose() {
        Ok(lineage) => view["lineage"] = json!(lineage),
        Err(error) => view["problems"] = json!(error.problems()),
    }
    Ok(Reply::Page("lineage.html", view))
}
