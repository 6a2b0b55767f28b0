//! The lake's tables, as `sql` names them.

mod area;
mod hub;
mod ledger;
mod rows;

use std::sync::Arc;

use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider};
use datafusion::prelude::SessionContext;

pub(crate) use rows::{BatchRow, CheckRow, DeliveryRow};

use crate::engine::Engine;
use crate::error::Result;
use crate::history::History;
use crate::lake::{Area, Lake};

const CATALOG: &str = "lake";
/// The schema of the ledger's tables.
pub(crate) const LEDGER: &str = "ledger";

/// A session in which `<area>.<name>` is a table of the lake's snapshot, and `data.` may be left off.
pub(crate) fn session(engine: &Engine, lake: &Lake) -> Result<SessionContext> {
    let session =
        engine.session(lake.store(), |config| config.with_default_catalog_and_schema(CATALOG, Area::Data.name()))?;
    let (catalog, lake) = (MemoryCatalogProvider::new(), Arc::new(lake.clone()));
    for area in Area::PUBLISHED.into_iter().chain([Area::Resolved]) {
        catalog.register_schema(area.name(), Arc::new(area::AreaSchema::of(&lake, area)))?;
    }
    let history = History { lake: lake.clone(), memory: engine.working_memory() };
    catalog.register_schema("history", Arc::new(history))?;
    hub::register(&catalog, &lake, engine.working_memory())?;
    catalog.register_schema(LEDGER, Arc::new(ledger::LedgerSchema::of(lake)))?;
    session.register_catalog(CATALOG, Arc::new(catalog));
    Ok(session)
}
