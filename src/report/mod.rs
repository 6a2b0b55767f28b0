//! The views of a lake, and the report: one page that holds them all. The console shows the same views, live.
//!
//! A view is plain data, which a template in `web/` lays out. Templates escape all that they are given.

mod assets;
mod batch;
mod chart;
mod copy;
mod entity;
mod graph;
mod overview;
mod pipeline;
mod profile;
mod rows;
mod templates;

use serde_json::json;

pub(crate) use assets::Assets;
pub(crate) use batch::{batch, batches};
pub(crate) use entity::entity;
pub(crate) use overview::{count_reviews, entities, lake_name, overview};
pub(crate) use rows::{Grid, records, select, table};
pub(crate) use templates::{Templates, counted};

use crate::api::Sluicebox;
use crate::error::Result;

/// How many batches a lake's report lists.
const BATCHES: usize = 100;

impl Sluicebox {
    /// One HTML page about a batch, or else about the whole lake. It runs no script and loads nothing.
    pub fn report(&mut self, batch_id: Option<u64>) -> Result<String> {
        let mut page = json!({"lake": lake_name(self.current()?), "written_at": chrono::Utc::now()});
        if let Some(id) = batch_id {
            page["batch"] = batch(self, id)?;
        } else {
            let names: Vec<_> = entities(self.current()?).into_iter().map(|entity| entity.name).collect();
            page["overview"] = overview(self)?;
            page["entities"] = names.iter().map(|name| entity(self, name)).collect::<Result<_>>()?;
            page["copies"] = copy::latest(self.current()?)?;
            page["history"] = batches(self.current()?, |_| true, 0..BATCHES)?;
        }
        Templates::new(&[Assets::SHARED]).render("report.html", &page)
    }
}
