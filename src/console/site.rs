//! Running pages, and drawing their replies.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use include_dir::{Dir, include_dir};
use minijinja::value::{Kwargs, Rest, ValueOrKwargs, from_args};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::request::{Address, Notice, Reply, Request};
use crate::api::Sluicebox;
use crate::engine::Resources;
use crate::error::{Error, Result};
use crate::model::Variables;
use crate::report::{self, Assets, Templates};

static OWN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/console/web");
pub(super) const ASSETS: [Assets; 2] = [Assets(&OWN), Assets::SHARED];

/// How many pages are worked on at once, so that a long query holds up no other.
const LANES: usize = 4;
/// How many notices wait to be shown.
const NOTICES: usize = 32;

pub(super) type Page = fn(&mut Sluicebox, &Request) -> Result<Reply>;

pub(super) struct Site {
    lake: String,
    resources: Resources,
    pub variables: Variables,
    root: String,
    templates: Templates,
    lanes: Arc<Semaphore>,
    /// By the `notice` field of the address that shows each. No address can then put words on a page.
    notices: Mutex<VecDeque<(u64, Notice)>>,
    /// By hub: the log entry that last changed it, and how many pairs then waited for review.
    reviews: Mutex<HashMap<String, (u64, u64)>>,
}

impl Site {
    pub(super) fn new(lake: &str, resources: Resources, variables: Variables, root: &str) -> Self {
        let (mut templates, base) = (Templates::new(&ASSETS), root.to_owned());
        templates.environment.add_global("live", true);
        templates
            .environment
            .add_function("url", move |arguments: Rest<ValueOrKwargs>| url(&base, &arguments.into_values()));
        Self {
            lake: lake.into(),
            resources: Resources { memory: resources.memory / LANES, ..resources },
            variables,
            root: root.into(),
            templates,
            lanes: Semaphore::new(LANES).into(),
            notices: Mutex::default(),
            reviews: Mutex::default(),
        }
    }

    /// Runs a page on a thread that may block. It runs to its end even if the browser leaves.
    pub(super) async fn answer(self: Arc<Self>, page: Page, request: Request) -> Response {
        let lane = self.lanes.clone().acquire_owned().await;
        let work = tokio::task::spawn_blocking(move || {
            let _lane = lane;
            let response = catch_unwind(AssertUnwindSafe(|| self.run(page, &request)));
            let failed = |error: Error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response();
            response.unwrap_or_else(|panic| Err(Error::bug(&*panic))).unwrap_or_else(failed)
        });
        work.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    }

    fn run(&self, page: Page, request: &Request) -> Result<Response> {
        // Each page opens the lake as a command does. One that was kept open might since have been made anew.
        let mut sluicebox = Sluicebox::open(&self.lake, self.resources)?;
        Ok(match page(&mut sluicebox, request) {
            Ok(Reply::Page(template, view)) => self.draw(&mut sluicebox, request, template, view)?.into_response(),
            Ok(Reply::Onward(address, notice)) => {
                let address = address.with([("notice".into(), self.keep(notice).to_string())]);
                Redirect::to(&address.under(&self.root)).into_response()
            }
            Ok(Reply::Download(name, bytes)) => {
                let name = percent_encoding::utf8_percent_encode(&name, percent_encoding::NON_ALPHANUMERIC);
                ([(header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}"))], bytes).into_response()
            }
            Err(error) => {
                let status = match error {
                    Error::Invalid(_) if request.given("unknown").is_some() => StatusCode::NOT_FOUND,
                    Error::Invalid(_) => StatusCode::BAD_REQUEST,
                    Error::Refused(_) => StatusCode::CONFLICT,
                    _ => StatusCode::INTERNAL_SERVER_ERROR,
                };
                let view = json!({"problems": error.problems()});
                (status, self.draw(&mut sluicebox, request, "error.html", view)?).into_response()
            }
        })
    }

    fn draw(
        &self,
        sluicebox: &mut Sluicebox,
        request: &Request,
        template: &str,
        mut view: Value,
    ) -> Result<Html<String>> {
        let lake = sluicebox.current()?;
        view["lake"] = report::lake_name(lake).into();
        let mut entities = report::entities(lake);
        report::count_reviews(&mut entities, |name| self.pairs_waiting(sluicebox, name))?;
        view["all_entities"] = json!(entities);
        let mut notices = self.notices();
        let place = notices.iter().position(|(number, _)| request.text("notice") == number.to_string());
        view["notice"] = json!(place.and_then(|place| notices.remove(place)).map(|(_, notice)| notice));
        drop(notices);
        self.templates.render(template, &view).map(Html)
    }

    /// Every page shows this, and finding it takes a look at all of a hub's links.
    fn pairs_waiting(&self, sluicebox: &mut Sluicebox, entity: &str) -> Result<u64> {
        let tables = sluicebox.current()?.snapshot().tables().filter(|(id, _)| id.entity() == entity);
        let version = tables.map(|(_, table)| table.changed_at).max().unwrap_or_default();
        let reviews = || self.reviews.lock().unwrap_or_else(PoisonError::into_inner);
        let known = reviews().get(entity).filter(|(then, _)| *then == version).map(|(_, pairs)| *pairs);
        let pairs = known.map_or_else(|| sluicebox.review_count(entity), Ok)?;
        reviews().insert(entity.into(), (version, pairs));
        Ok(pairs)
    }

    fn notices(&self) -> MutexGuard<'_, VecDeque<(u64, Notice)>> {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(&self, notice: Notice) -> u64 {
        let (mut notices, number) = (self.notices(), u64::from(uuid::Uuid::new_v4().as_fields().0));
        notices.truncate(NOTICES - 1);
        notices.push_front((number, notice));
        number
    }
}

/// For templates: `url('batches', 7, page=2)`. A field that is none or empty is left out.
fn url(root: &str, arguments: &[minijinja::Value]) -> Result<minijinja::Value, minijinja::Error> {
    let (parts, fields): (&[minijinja::Value], Kwargs) = from_args(arguments)?;
    let field = |name: &str| {
        let value = fields.peek::<minijinja::Value>(name).ok().filter(minijinja::Value::is_true)?;
        Some((name.to_owned(), value.to_string()))
    };
    let address = Address::of(parts.iter().map(ToString::to_string)).with(fields.args().filter_map(field));
    // All else that it holds is percent-encoded.
    Ok(minijinja::Value::from_safe_string(address.under(root).replace('&', "&amp;")))
}
