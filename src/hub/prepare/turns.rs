//! Revising an entity's values at its turn, where they depend on what the hub holds by then.

use std::rc::Rc;

use hashbrown::HashMap;

use super::forecast::Forecasts;
use super::own::{GoldenIds, OwnIds};
use super::unenforced::Unenforced;
use super::{Fault, Prepared, Preparer};
use crate::error::Result;
use crate::exec::Judged;
use crate::hub::incoming::Incoming;
use crate::hub::records::Records;
use crate::hub::store::{Awaiting, Unresolved};

/// Prepares each entity of a sub-batch as its turn comes.
pub(crate) struct Turns<'a> {
    pub(super) preparer: &'a Preparer<'a>,
    pub(super) incoming: &'a Incoming<'a>,
    /// By entity: those that were found before any turn.
    faults: HashMap<u32, Vec<Fault>>,
    pub(super) forecasts: Forecasts<'a>,
    pub(super) ids: OwnIds<'a>,
    /// The fields that are, or whose items have, references to the hub itself.
    pub(super) own_fields: Vec<usize>,
    pub(super) golden_ids: GoldenIds,
    unenforced: Unenforced,
}

/// What an entity's turn has shown.
#[derive(Default)]
pub(crate) struct Turn {
    /// The run in which it was judged again, and its row there.
    pub judged: Option<(Rc<Judged>, usize)>,
    /// In order of field, after a step's.
    pub faults: Vec<Fault>,
}

impl<'a> Turns<'a> {
    pub(in crate::hub) fn new(
        preparer: &'a Preparer<'a>,
        incoming: &'a Incoming<'a>,
        prepared: Prepared,
        awaiting: Vec<Awaiting>,
    ) -> Self {
        let (plan, ids) = (preparer.plan, OwnIds::new(preparer, incoming));
        let own_fields = (0..plan.fields.len()).filter(|field| plan.has_own_references(&plan.fields[*field])).collect();
        Self {
            preparer,
            incoming,
            faults: prepared.faults,
            forecasts: Forecasts::new(preparer, incoming, prepared.dependent),
            ids,
            own_fields,
            golden_ids: GoldenIds::default(),
            unenforced: Unenforced::new(awaiting),
        }
    }

    /// Whether no entity has a fault, or values that its turn could change.
    pub(crate) fn are_uneventful(&self) -> bool {
        self.faults.is_empty()
            && self.forecasts.dependent.is_none()
            && self.own_fields.is_empty()
            && self.unenforced.is_empty()
    }

    /// Gives an entity, in `records`, the values that it has now that its turn has come. It omits the `overtaken` fields.
    pub(in crate::hub) fn begin(&mut self, records: &mut Records, entity: u32, overtaken: &[usize]) -> Result<Turn> {
        let mut turn = Turn::default();
        if let Some((forecast, row)) = self.forecasts.take(records, entity, overtaken)? {
            records.pool.revise(self.preparer.plan, entity, &forecast.values, row);
            let faults = &forecast.faults[forecast.faults.partition_point(|(own, _)| *own < row)..];
            turn.faults = faults.iter().take_while(|(own, _)| *own == row).map(|(_, fault)| fault.clone()).collect();
            turn.judged = Some((forecast.run.clone(), row));
            self.resolve_own(records, entity, (&forecast.values, row), &mut turn)?;
        } else {
            turn.faults = self.faults.get(&entity).cloned().unwrap_or_default();
            self.resolve_own(records, entity, (&self.incoming.values, entity as usize), &mut turn)?;
        }
        Ok(turn)
    }

    /// Notes what an entity that was accepted, in spite of its `faults`, changes about the references that wait.
    pub(in crate::hub) fn end(&mut self, records: &Records, entity: u32, faults: &[Fault]) {
        if faults.is_empty() && self.unenforced.is_empty() {
            return;
        }
        let (identity, is_unlinked) =
            (self.incoming.identities.of_entity[entity as usize], records.link_of(entity).is_none());
        let contributes = self.incoming.operations[entity as usize].contributes();
        let fields = &self.preparer.plan.fields;
        let is_sent = |field: &usize| is_unlinked || contributes && records.speaks_for(entity, *field);
        for field in (0..fields.len()).filter(|field| fields[*field].attribute.entity.is_some()).filter(is_sent) {
            let fault = faults.iter().find(|fault| fault.place == Some((field, None)));
            match fault.and_then(|fault| fault.awaited.clone()) {
                Some(awaited) => self.unenforced.add((identity, field), awaited, entity, records.clock_of(entity)),
                None => self.unenforced.remove((identity, field)),
            }
        }
    }

    /// Fills in the references that have waited for an entity's new link. `changed` is called with each one's live record.
    pub(in crate::hub) fn fill_in(
        &mut self,
        records: &mut Records,
        entity: u32,
        mut changed: impl FnMut(&Records, u32),
    ) {
        let Some(link) = records.link_of(entity).filter(|_| !self.unenforced.is_empty()) else { return };
        let id = records.record(records.link(link).record).id;
        for ((identity, field), sender) in self.unenforced.take(self.incoming.identities.of_entity[entity as usize]) {
            if let Some(link) = records.link_of_identity(identity) {
                records.fill_in(link, field, sender, self.golden_ids.place(id));
                let record = records.link(link).record;
                if records.record(record).live {
                    changed(records, record);
                }
            }
        }
    }

    /// What the turns have changed about the references that wait.
    pub(in crate::hub) fn into_unresolved(self) -> Unresolved {
        self.unenforced.changes
    }
}
