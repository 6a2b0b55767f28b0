//! The review queue: pairs of golden records that learned matching was not sure of.

use serde_json::json;

use super::golden::side_by_side;
use super::request::{Address, Notice, Reply, Request, pager};
use crate::api::Sluicebox;
use crate::error::{Problem, Result};
use crate::lake::Area;
use crate::report::counted;
use crate::steward::{Choice, ReviewView};

/// Each pair is shown whole, so a page has few.
const PAIRS: usize = 10;

pub(super) fn queue(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let Some(entity) = request.entity_or_fullest(sluicebox.current()?, Area::Review) else {
        return Ok(Reply::Page("review.html", json!({})));
    };
    let page = request.page_of(PAIRS)?;
    let list = sluicebox.review_page(&entity, &Choice::default(), page.clone())?;
    let pair =
        |view: &ReviewView| json!({"pair": view.pair, "records": view.records, "rows": side_by_side(&view.records)});
    let pairs = Vec::from_iter(list.pairs.iter().map(pair));
    Ok(Reply::Page(
        "review.html",
        json!({"entity": entity, "pairs": pairs, "pager": pager(&page, list.total as usize)}),
    ))
}

/// Decides the pair that a button names, or else the ticked ones.
pub(super) fn decide(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let named = ["accept", "reject"].into_iter().find(|verb| request.given(verb).is_some());
    let (verb, choice) = (named.unwrap_or(request.text("do")), Choice::of(request.numbers(named.unwrap_or("pair"))?));
    let action = request.action();
    let done = match verb {
        // A choice of no ids is a choice of all.
        _ if choice.ids.is_empty() => Err(Problem::new("no pair is chosen").invalid()),
        "accept" => sluicebox.accept_pairs(&action, &choice).map(|done| ("Merged", done)),
        "reject" => sluicebox.reject_pairs(&action, &choice).map(|done| ("Kept apart", done)),
        _ => Err(request.unknown_action()),
    };
    let notice = done.map_or_else(Notice::from, |(verb, done)| Notice {
        golden: if let [only] = done.golden_ids[..] { Some((done.entity, only)) } else { None },
        ..Notice::done(format!("{verb} {}.", counted(done.count, "pair", "pairs")), done.batch_id)
    });
    Ok(Reply::Onward(Address::of(["review", &action.entity]).with(request.kept(&["page"])), notice))
}
