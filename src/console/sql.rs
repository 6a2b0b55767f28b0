//! The SQL box.

use std::time::{Duration, Instant};

use serde_json::json;

use super::request::{Reply, Request};
use crate::api::Sluicebox;
use crate::error::Result;
use crate::report::Grid;

const MOST_ROWS: usize = 500;
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn ask(sluicebox: &mut Sluicebox, request: &Request) -> Result<Reply> {
    let mut view = json!({"query": request.text("query"), "as_of": request.text("as_of")});
    if let Some(query) = request.given("query") {
        let started = Instant::now();
        match request.number("as_of").and_then(|batch| sluicebox.first_rows(query, batch, MOST_ROWS + 1, PATIENCE)) {
            Ok(rows) => {
                view["milliseconds"] = json!(started.elapsed().as_millis() as u64);
                view["is_cut"] = (rows.num_rows() > MOST_ROWS).into();
                view["answer"] = json!(Grid::of(&rows.slice(0, rows.num_rows().min(MOST_ROWS)))?);
            }
            Err(error) => view["problems"] = json!(error.problems()),
        }
    }
    Ok(Reply::Page("sql.html", view))
}
