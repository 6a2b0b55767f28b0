//! Revising an entity's values at its turn, where they depend on what the hub holds by then.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use hashbrown::{HashMap, HashSet};

use super::own::OwnIds;
use super::{Context, Fault, Prepared, Preparer};
use crate::error::Result;
use crate::exec::{Cause, Judged, Verdict};
use crate::hub::column::Part;
use crate::hub::incoming::Incoming;
use crate::hub::items;
use crate::hub::records::Records;
use crate::hub::store::Unresolved;
use crate::hub::values::{Cell, Values};

/// How far ahead a forecast looks: further while that finds entities to forecast.
const WINDOWS: std::ops::RangeInclusive<usize> = 64..=8192;
/// How many consecutive golden ids share an array.
const ID_RUN: i64 = 256;

/// The values of some linked entities, as they are if nothing that they depend on changes before their turns.
struct Forecast {
    run: Rc<Judged>,
    values: Values,
    faults: super::Faults,
    /// For each entity, the cells that it was made from.
    seen: Vec<Vec<(usize, Cell)>>,
}

/// Prepares each entity of a sub-batch as its turn comes.
pub(crate) struct Turns<'a> {
    preparer: &'a Preparer<'a>,
    incoming: &'a Incoming<'a>,
    prepared: Prepared,
    /// By entity, with its row there.
    forecasts: HashMap<u32, (Rc<Forecast>, usize)>,
    window: usize,
    ids: OwnIds<'a>,
    /// The fields that are, or whose items have, references to the hub itself.
    own_fields: Vec<usize>,
    /// Every golden id of a run, by its first, so that resolving a reference allocates nothing.
    id_runs: HashMap<i64, Part>,
    /// By identity and field: the references that are not enforced, and were waiting when the sub-batch began.
    awaiting: HashSet<(u32, usize)>,
    pub(in crate::hub) unresolved: Unresolved,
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
        awaiting: HashSet<(u32, usize)>,
    ) -> Self {
        let (plan, ids) = (preparer.plan, OwnIds::new(preparer, incoming));
        let is_own =
            |field: &usize| plan.fields[*field].attribute.referenced().any(|entity| *entity == plan.model.entity);
        let own_fields = (0..plan.fields.len()).filter(is_own).collect();
        Self {
            preparer,
            incoming,
            prepared,
            forecasts: HashMap::new(),
            window: *WINDOWS.end(),
            ids,
            own_fields,
            awaiting,
            unresolved: Unresolved::new(),
            id_runs: HashMap::new(),
        }
    }

    /// Whether no entity has a fault, or values that its turn could change.
    pub(crate) fn are_uneventful(&self) -> bool {
        self.prepared.faults.is_empty()
            && self.prepared.dependent.is_none()
            && self.own_fields.is_empty()
            && self.awaiting.is_empty()
    }

    /// Gives an entity, in `records`, the values that it has now that its turn has come.
    pub(in crate::hub) fn begin(&mut self, records: &mut Records, entity: u32) -> Result<Turn> {
        let mut turn = Turn::default();
        if let Some(link) = self.link_depended_on(records, entity) {
            if !self.is_forecast(records, entity, link) {
                self.forecast(records, entity)?;
            }
            if let Some((forecast, row)) = self.forecasts.remove(&entity) {
                records.pool.revise(self.preparer.plan, entity, &forecast.values, row);
                let first = forecast.faults.partition_point(|(own, _)| *own < row);
                turn.faults = forecast.faults[first..]
                    .iter()
                    .take_while(|(own, _)| *own == row)
                    .map(|(_, fault)| fault.clone())
                    .collect();
                turn.judged = Some((forecast.run.clone(), row));
                self.resolve_own(records, entity, (&forecast.values, row), &mut turn)?;
            }
        } else {
            turn.faults = self.prepared.faults.get(&entity).cloned().unwrap_or_default();
            self.resolve_own(records, entity, (&self.incoming.values, entity as usize), &mut turn)?;
        }
        Ok(turn)
    }

    /// Notes what an entity that was accepted, in spite of its `faults`, changes about the references that wait.
    pub(in crate::hub) fn end(&mut self, records: &Records, entity: u32, faults: &[Fault]) {
        if faults.is_empty() && self.awaiting.is_empty() && self.unresolved.is_empty() {
            return;
        }
        let (identity, is_unlinked) =
            (self.incoming.identities.of_entity[entity as usize], records.link_of(entity).is_none());
        let contributes = self.incoming.operations[entity as usize].contributes();
        for (field, _) in
            self.preparer.plan.fields.iter().enumerate().filter(|(_, field)| field.attribute.entity.is_some())
        {
            let key = (identity, field);
            let awaited =
                faults.iter().find(|fault| fault.place == Some((field, None))).and_then(|fault| fault.awaited.clone());
            let matters = awaited.is_some() || self.awaiting.contains(&key) || self.unresolved.contains_key(&key);
            if matters && (is_unlinked || contributes && records.speaks_for(entity, field)) {
                self.unresolved.insert(key, awaited.map(|id| (id, records.clock_of(entity))));
            }
        }
    }

    fn link_depended_on(&self, records: &Records, entity: u32) -> Option<u32> {
        self.prepared.dependent.as_ref().filter(|dependent| dependent.value(entity as usize))?;
        records.link_of(entity)
    }

    /// The golden values that steps watch, and then the link's own keyed collections.
    fn cells(&self, records: &Records, link: u32) -> Vec<(usize, Cell)> {
        let golden =
            self.preparer.steps.watched.iter().map(|field| (*field, records.golden(records.link(link).record, *field)));
        let keyed = self.preparer.plan.fields.iter().enumerate().filter(|(_, field)| !field.attribute.key.is_empty());
        golden.chain(keyed.map(|(field, _)| (field, records.held(link, field)))).collect()
    }

    fn is_forecast(&self, records: &Records, entity: u32, link: u32) -> bool {
        self.forecasts.get(&entity).is_some_and(|(forecast, row)| {
            let mut pairs = forecast.seen[*row].iter().zip(self.cells(records, link));
            pairs.all(|((field, then), (_, now))| records.pool.same(*field, *then, now))
        })
    }

    /// Makes a forecast for an entity, and for the next entity of each other record in the window after it.
    fn forecast(&mut self, records: &Records, first: u32) -> Result<()> {
        let (incoming, plan) = (self.incoming, self.preparer.plan);
        let (run, first_row) = incoming.as_sent(first);
        let (mut met, mut entities, mut seen) = (HashSet::new(), Vec::new(), Vec::new());
        for entity in (first..).take(self.window.min(run.len() - first_row)) {
            let is_due = incoming.operations[entity as usize].contributes()
                && run.verdict(first_row + (entity - first) as usize) != Verdict::RuleError;
            let Some(link) = self.link_depended_on(records, entity).filter(|_| is_due) else { continue };
            let record = records.link(link).record;
            if records.record(record).live
                && met.insert(record)
                && (entity == first || !self.forecasts.contains_key(&entity))
            {
                entities.push(entity);
                seen.push(self.cells(records, link));
            }
        }
        if entities.is_empty() {
            return Ok(());
        }
        let window = if entities.len() > 1 { self.window * 2 } else { self.window / 2 };
        self.window = window.clamp(*WINDOWS.start(), *WINDOWS.end());

        let (mut golden, mut held) = (vec![None; plan.fields.len()], vec![None; plan.fields.len()]);
        for (at, (field, _)) in seen.first().into_iter().flatten().enumerate() {
            let columns = if at < self.preparer.steps.watched.len() { &mut golden } else { &mut held };
            columns[*field] = Some(records.pool.gather(
                *field,
                &plan.fields[*field].data_type(),
                seen.iter().map(|cells| cells[at].1),
            )?);
        }
        let run =
            run.take(&entities.iter().map(|entity| entity - first + first_row as u32).collect::<UInt32Array>())?;
        let context = Context { golden: &golden, held: &held, own: &|id| self.ids.symbol(id) };
        let mut ready = self.preparer.ready(&run, BooleanBuffer::new_set(run.len()), context)?;
        ready.faults.sort_by_key(|(row, _)| *row);
        let values = self.preparer.values(std::slice::from_ref(&ready));
        let forecast = Rc::new(Forecast { run: Rc::new(ready.run), values, faults: ready.faults, seen });
        self.forecasts.extend(entities.into_iter().enumerate().map(|(row, entity)| (entity, (forecast.clone(), row))));
        Ok(())
    }

    /// Resolves the references to the hub itself. `symbols` are the entity's values, and its row among them.
    fn resolve_own(
        &mut self,
        records: &mut Records,
        entity: u32,
        (symbols, at): (&Values, usize),
        turn: &mut Turn,
    ) -> Result<()> {
        let (preparer, ids) = (self.preparer, self.ids);
        let (run, row) = turn.judged.as_ref().map_or(self.incoming.origin(entity), |(run, row)| (run, *row));
        for &number in &self.own_fields {
            let field = &preparer.plan.fields[number];
            if !field.items.is_empty() && run.value(field.position).is_valid(row) {
                let mut held = vec![None; number + 1];
                let cell = records.link_of(entity).map_or(Cell::EMPTY, |link| records.held(link, number));
                held[number] = Some(records.pool.gather(number, &field.data_type(), [cell].into_iter())?);
                let context = Context { golden: &[], held: &held, own: &|id| ids.golden_id(ids.symbol(id)?, records) };
                let (alone, mut faults) = (run.take(&UInt32Array::from(vec![row as u32]))?, Vec::new());
                let values = Part::new(preparer.stored(number, &alone, context, &mut faults)?);
                turn.faults.retain(|fault| fault.place.is_none_or(|(own, _)| own != number));
                turn.faults.extend(faults.into_iter().map(|(_, fault)| fault));
                records.pool.revise_field(preparer.plan, entity, number, Some((&values, 0)));
            } else if field.items.is_empty() && symbols.columns[number].has(at) {
                let (part, at) = symbols.columns[number].locate(at);
                let id = ids.golden_id(part.array.as_primitive::<Int64Type>().value(at), records);
                let place = id.map(|id| {
                    let first = id / ID_RUN * ID_RUN;
                    let new = || Part::new(Arc::new(Int64Array::from_iter_values(first..first + ID_RUN)));
                    (&*self.id_runs.entry(first).or_insert_with(new), (id - first) as usize)
                });
                records.pool.revise_field(preparer.plan, entity, number, place);
                turn.faults
                    .extend(id.is_none().then(|| preparer.unknown(number, None, run.value(field.position), row)));
            }
        }
        turn.faults.sort_by_key(|fault| fault.place.map(|(field, _)| field));
        Ok(())
    }

    /// The symbols of the references to the hub itself that an entity sent, and that `cause` requires to resolve.
    /// An id that has none is `None`.
    pub(crate) fn awaited(&self, entity: u32, cause: Cause) -> Result<Vec<Option<i64>>> {
        let (plan, (run, row), mut symbols) = (self.preparer.plan, self.incoming.as_sent(entity), Vec::new());
        let Some(directory) = self.ids.directory else { return Ok(symbols) };
        for &number in &self.own_fields {
            let (field, sent) = (&plan.fields[number], run.value(plan.fields[number].position));
            let is_matched = cause == Cause::MatchReferenceUnknown && plan.rules.reads(number, None);
            let texts: Vec<ArrayRef> = match sent.as_list_opt() {
                None if is_matched || plan.enforces(number, None) => vec![sent.slice(row, 1)],
                None => Vec::new(),
                Some(lists) => {
                    let (own, range) = (
                        field.items.iter().filter(|item| plan.refers_to_itself(item.attribute)),
                        items::range(lists, row),
                    );
                    own.map(|item| items::columns(lists)[item.position].slice(range.start, range.len())).collect()
                }
            };
            for texts in texts {
                let found = directory.resolve(&crate::text::at_rest(&texts)?, |id| self.ids.symbol(id))?;
                symbols
                    .extend(found.iter().enumerate().filter(|(at, _)| texts.is_valid(*at)).map(|(_, symbol)| symbol));
            }
        }
        Ok(symbols)
    }

    /// The identity that a symbol stands for, if it stands for one.
    pub(crate) fn identity(&self, symbol: i64) -> Option<u32> {
        self.ids.identity(symbol)
    }

    pub(in crate::hub) fn resolves(&self, symbol: i64, records: &Records) -> bool {
        self.ids.golden_id(symbol, records).is_some()
    }
}
