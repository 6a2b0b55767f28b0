//! Which page answers which request. Only those behind `post` change anything.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use serde_json::json;

use super::guard::{self, Guard};
use super::request::{Reply, Request};
use super::site::{ASSETS, Page, Site};
use super::{batches, golden, models, quarantine, review, sql, staging};
use crate::api::Sluicebox;
use crate::error::{Problem, Result};
use crate::report;

const MOST_FORM_BYTES: usize = 16 << 20;

pub(super) fn router(site: Arc<Site>, guard: Arc<Guard>) -> Router {
    let pages = Router::new()
        .route("/", get(overview))
        .route("/report", get(download_report))
        .route("/entities/{entity}", get(entity))
        .route("/batches", get(batches::list))
        .route("/batches/{id}", get(batches::show))
        .route("/batches/{id}/rollback", get(batches::preview_rollback).merge(post(batches::roll_back)))
        .route("/lineage", get(batches::lineage))
        .route("/quarantine", get(quarantine::queue))
        .route("/quarantine/{entity}", get(quarantine::queue).merge(post(quarantine::act_on_many)))
        .route("/quarantine/{entity}/{id}", get(quarantine::entry).merge(post(quarantine::act_on_one)))
        .route("/staging", get(staging::areas))
        .route("/staging/{entity}/{area}", get(staging::area).merge(post(staging::close)))
        .route("/review", get(review::queue))
        .route("/review/{entity}", get(review::queue).merge(post(review::decide)))
        .route("/golden", get(golden::search))
        .route("/golden/{entity}", get(golden::search))
        .route("/golden/{entity}/{id}", get(golden::record).merge(post(golden::act)))
        .route("/golden/{entity}/{id}/compare", get(golden::compare))
        .route("/models", get(models::list))
        .route("/models/{entity}", get(models::edit))
        .route("/draft", get(models::start).merge(post(models::submit)))
        .route("/sql", get(sql::ask).merge(post(sql::ask)))
        .route("/assets/{name}", axum::routing::get(asset));
    // A browser's cookie is good only under the root. A program that sends the token needs no root.
    let all = Router::new().nest(&guard.root, pages.clone()).merge(pages).route("/{*unknown}", get(unknown));
    all.with_state(site)
        .layer(DefaultBodyLimit::max(MOST_FORM_BYTES))
        .layer(axum::middleware::from_fn_with_state(guard, guard::admit))
}

fn get(page: Page) -> MethodRouter<Arc<Site>> {
    route(MethodFilter::GET, page)
}

fn post(page: Page) -> MethodRouter<Arc<Site>> {
    route(MethodFilter::POST, page)
}

fn route(method: MethodFilter, page: Page) -> MethodRouter<Arc<Site>> {
    on(method, move |State(site): State<Arc<Site>>, Path(path): Path<HashMap<_, _>>, RawQuery(query), form: Bytes| {
        let query = query.unwrap_or_default();
        let fields = [&form, query.as_bytes()].into_iter().flat_map(url::form_urlencoded::parse);
        // A browser sends each line break as CRLF.
        let fields = fields.map(|(name, value)| (name.into_owned(), value.replace("\r\n", "\n")));
        let request = Request { fields: path.into_iter().chain(fields).collect(), variables: site.variables.clone() };
        site.answer(page, request)
    })
}

async fn asset(Path(name): Path<String>) -> Response {
    let kind = match name.rsplit('.').next() {
        Some("css") => Some("text/css; charset=utf-8"),
        Some("js") => Some("text/javascript; charset=utf-8"),
        Some("svg") => Some("image/svg+xml"),
        _ => None,
    };
    match kind.zip(ASSETS.iter().find_map(|folder| folder.text(&name))) {
        Some((kind, text)) => ([(header::CONTENT_TYPE, kind)], text).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

fn overview(sluicebox: &mut Sluicebox, _: &Request) -> Result<Reply> {
    Ok(Reply::Page("overview.html", json!({"overview": report::overview(sluicebox)?})))
}

fn entity(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    Ok(Reply::Page("entity.html", json!({"entity": report::entity(sluicebox, request.text("entity"))?})))
}

fn download_report(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let batch = request.number("batch")?;
    let name = batch.map_or("report.html".into(), |id| format!("batch-{id}.html"));
    Ok(Reply::Download(name, sluicebox.report(batch)?.into()))
}

fn unknown(_: &mut Sluicebox, _: &Request) -> Result<Reply> {
    Err(Problem::new("there is no such page").invalid())
}
