//! Staging areas: what their entities would do, and committing or dropping them.

use serde_json::{Value, json};

use super::request::{Address, Notice, Reply, Request, pager};
use crate::api::Sluicebox;
use crate::error::{Problem, Result};
use crate::quarantine::CAUSE;
use crate::quarantine::staged::{RESULT, StagingArea};
use crate::report::{counted, records};
use crate::steward::{Action, AreaSummary};

pub(super) fn areas(sluicebox: &mut Sluicebox, _: &Request) -> Result<Reply> {
    Ok(Reply::Page("areas.html", json!({"areas": sluicebox.staging_areas()?})))
}

/// The area that the path names, unless it is empty.
fn summary(sluicebox: &mut Sluicebox, request: &Request) -> Result<Option<AreaSummary>> {
    let is_named = |own: &AreaSummary| own.entity == request.text("entity") && own.area == request.text("area");
    Ok(sluicebox.staging_areas()?.into_iter().find(is_named))
}

pub(super) fn area(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let Some(summary) = summary(sluicebox, request)? else { return Ok(emptied(request)) };
    let (area, page) = (StagingArea { entity: &summary.entity, name: &summary.area }, request.page()?);
    let found =
        sluicebox.search_staged(area, &request.search(&[("result", RESULT), ("cause", CAUSE)]), page.clone())?;
    let view = json!({
        "summary": summary,
        "filters": Value::from_iter(request.kept(&["result", "cause", "q"])),
        "entities": records(&found.rows)?,
        "pager": pager(&page, found.total),
    });
    Ok(Reply::Page("area.html", view))
}

fn emptied(request: &Request) -> Reply {
    let text = format!("Nothing is staged in `{}` now.", request.text("area"));
    Reply::Onward(Address::of(["staging"]), Notice { text, ..Notice::default() })
}

/// Commits or drops an area, if it has as many entities as were `seen`. A commit is rehearsed until it is `confirmed`.
pub(super) fn close(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let Some(summary) = summary(sluicebox, request)? else { return Ok(emptied(request)) };
    let (action, area) = (request.action(), &summary.area);
    let done = match request.text("do") {
        _ if request.required::<u64>("seen")? != summary.entities => {
            Err(Problem::new("the area has changed since it was shown").hint("this is what it holds now").refused())
        }
        "commit" if request.given("confirmed").is_none() => {
            match sluicebox.commit_staged(&Action { dry_run: true, ..action }, area) {
                Ok(rehearsal) => {
                    let view =
                        json!({"summary": summary, "counts": rehearsal.counts, "reason": request.text("reason")});
                    return Ok(Reply::Page("commit.html", view));
                }
                Err(error) => Err(error),
            }
        }
        "commit" => sluicebox.commit_staged(&action, area).map(|report| ("Committed", report)),
        "drop" => sluicebox.drop_staged(&action, area).map(|report| ("Dropped", report)),
        _ => Err(request.unknown_action()),
    };
    Ok(match done {
        Ok((verb, report)) => {
            let mut text = format!("{verb} {}.", counted(report.entries, "entity", "entities"));
            if report.overtaken > 0 {
                text += &format!(" A later load had overtaken {} of them, and its values stay.", report.overtaken);
            }
            Reply::Onward(Address::of(["staging"]), Notice::taken(text, &report))
        }
        Err(error) => Reply::Onward(Address::of(["staging", &summary.entity, area]), error.into()),
    })
}
