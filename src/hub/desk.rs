//! The way in to a hub's records for work that brings no entities: looking at them, merging them, editing them.

use super::plan::Plan;
use super::store::HubStore;
use super::{Request, Ruling};
use crate::error::{Problem, Result};
use crate::lake::{Changes, Snapshot, Staging};
use crate::model::Model;

/// One hub, as of one snapshot.
#[derive(Clone, Copy)]
pub(crate) struct Desk<'a> {
    pub model: &'a Model,
    /// The source that the work is for, if it is for one.
    pub source: Option<&'a str>,
    pub snapshot: &'a Snapshot,
    /// Reading writes nothing, so then any will do.
    pub staging: &'a Staging,
    /// The bytes that the work should stay within.
    pub memory: usize,
}

impl<'a> Desk<'a> {
    /// Calls `work` on the hub's files as they are.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&HubStore) -> Result<T>) -> Result<T> {
        let request = self.request()?;
        work(&HubStore::new(&Plan::new(&request)?, &request)?)
    }

    /// Lets `work` change the hub, and returns what it staged. Nothing is committed.
    pub(crate) fn change<T>(&self, work: impl FnOnce(&mut HubStore) -> Result<T>) -> Result<(Changes, T)> {
        let request = self.request()?;
        let plan = Plan::new(&request)?;
        let mut store = HubStore::open(&plan, &request)?;
        let done = work(&mut store)?;
        Ok((store.into_changes(), done))
    }

    pub(super) fn request(&self) -> Result<Request<'a>> {
        let Self { model, source, snapshot, staging, memory } = *self;
        let first = model.hub.iter().flat_map(|hub| hub.sources.keys()).next().map(String::as_str);
        let no_hub = || Problem::new(format!("`{}` is no hub, so it has no golden records", model.entity)).invalid();
        let source = source.or(first).ok_or_else(no_hub)?;
        Ok(Request { model, source, snapshot, staging, memory, ruling: Ruling::none() })
    }
}
