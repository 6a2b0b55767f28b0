//! Looking after a hub: its golden records, and its entries beside them.

use super::{QueryResult, Sluicebox};
use crate::error::Result;
use crate::hub::view::GoldenRecord;
use crate::quarantine::staged::StagingArea;
use crate::steward::{self, Action, ActionReport, AreaSummary, ChangesReport, Choice};
use crate::steward::{EntryView, Explanation, GoldenReport, Reader, Subject};

impl Sluicebox {
    /// Whether the lake has an entity of this name whose model has a `hub`.
    pub(crate) fn is_hub(&mut self, entity: &str) -> Result<bool> {
        Ok(self.hub_id(entity)?.is_some())
    }

    /// For a hub, the attribute that holds the sources' own ids.
    pub(crate) fn hub_id(&mut self, entity: &str) -> Result<Option<String>> {
        self.lake.refresh()?;
        Ok(self.lake.snapshot().model(entity)?.and_then(|model| Some(model.hub?.id)))
    }

    /// The first few of a hub's open entries, each beside the golden records that it might belong to. Sealed text is
    /// read only if `unseal`, with the mask key.
    pub(crate) fn entry_views(
        &mut self,
        entity: &str,
        choice: &Choice,
        most: usize,
        unseal: bool,
    ) -> Result<Vec<EntryView>> {
        self.look(entity, |hub| hub.entries(choice, most, unseal))
    }

    /// The golden id of each of some records or sources' entities.
    pub(crate) fn golden_ids(&mut self, entity: &str, subjects: &[Subject]) -> Result<Vec<i64>> {
        self.look(entity, |hub| hub.golden_ids(subjects))
    }

    /// The first few of some golden records, with their sources and history. A merged id gives its survivor, and an
    /// end-dated record is found only by its id.
    pub(crate) fn golden_records(&mut self, entity: &str, choice: &Choice, most: usize) -> Result<Vec<GoldenRecord>> {
        self.look(entity, |hub| hub.records(&Vec::from_iter(hub.choose(choice)?.into_iter().take(most))))
    }

    /// What each match rule makes of `a`, in the place of an incoming entity, and `b`. The values of a sealed entry are
    /// shown only if `unseal`.
    pub(crate) fn why(&mut self, entity: &str, a: &Subject, b: &Subject, unseal: bool) -> Result<Explanation> {
        self.look(entity, |hub| hub.why(a, b, unseal))
    }

    /// Gives golden records values, as text by attribute. Empty text withdraws an earlier edit.
    pub fn edit_golden(
        &mut self,
        action: &Action,
        choice: &Choice,
        values: &[(String, String)],
    ) -> Result<GoldenReport> {
        self.act(action, |lake, engine| action.edit(lake, engine, choice, values))
    }

    /// Merges golden records into `survivor`, or else into the oldest of them.
    pub fn merge_golden(&mut self, action: &Action, choice: &Choice, survivor: Option<i64>) -> Result<GoldenReport> {
        self.act(action, |lake, engine| action.merge(lake, engine, choice, survivor))
    }

    /// Gives each of some sources' entities a golden record of its own, which nothing but a steward will join to the
    /// one that it leaves. A `condition` reads the columns of `links`.
    pub fn unlink_golden(
        &mut self,
        action: &Action,
        links: &[Subject],
        condition: Option<&str>,
    ) -> Result<GoldenReport> {
        self.act(action, |lake, engine| action.unlink(lake, engine, links, condition))
    }

    /// Makes end-dated golden records live again.
    pub fn restore_golden(&mut self, action: &Action, choice: &Choice) -> Result<GoldenReport> {
        self.act(action, |lake, engine| action.restore(lake, engine, choice))
    }

    /// Hands `deliver` what a source has not seen of the golden records. Once it has read them all and succeeded, they
    /// count as seen. It is called again if another writer changes the hub meanwhile.
    pub fn golden_changes(
        &mut self,
        action: &Action,
        source: &str,
        mut deliver: impl FnMut(QueryResult<'_>) -> Result<()> + Send,
    ) -> Result<ChangesReport> {
        self.act(action, |lake, engine| {
            action.send_changes(lake, engine, source, |schema, batches| deliver(QueryResult { schema, batches }))
        })
    }

    /// The staging areas that hold entities, of every hub.
    pub(crate) fn staging_areas(&mut self) -> Result<Vec<AreaSummary>> {
        self.lake.refresh()?;
        steward::areas(&self.lake)
    }

    /// Some entities of a staging area, in order, each with what it would have done when it was staged.
    pub(crate) fn staged(
        &mut self,
        entity: &str,
        name: &str,
        choice: &Choice,
        limit: Option<usize>,
    ) -> Result<QueryResult<'_>> {
        self.lake.refresh()?;
        let rows = steward::staged_rows(&self.lake, StagingArea { entity, name })?;
        let batches = Box::new(rows.sorted(&self.engine, choice.ids(&self.lake, entity, &rows)?, limit)?);
        Ok(QueryResult { schema: rows.schema, batches })
    }

    /// Takes the entities of a staging area into the hub as it is now, and empties the area.
    pub fn commit_staged(&mut self, action: &Action, area: &str) -> Result<ActionReport> {
        self.act(action, |lake, engine| action.close_area(lake, engine, area, true))
    }

    /// Empties a staging area.
    pub fn drop_staged(&mut self, action: &Action, area: &str) -> Result<ActionReport> {
        self.act(action, |lake, engine| action.close_area(lake, engine, area, false))
    }

    pub(super) fn look<T: Send>(&mut self, entity: &str, work: impl FnOnce(&Reader) -> Result<T> + Send) -> Result<T> {
        let Self { lake, engine } = self;
        lake.refresh()?;
        engine.pool.install(|| work(&Reader::new(lake, engine, entity)?))
    }
}
