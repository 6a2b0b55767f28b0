//! Working out the values of entities that depend on their links, for many at once and ahead of their turns.

use std::rc::Rc;

use arrow::array::UInt32Array;
use arrow::buffer::BooleanBuffer;
use hashbrown::{HashMap, HashSet};

use super::own::OwnIds;
use super::{Context, Faults, Preparer};
use crate::error::Result;
use crate::exec::Judged;
use crate::hub::incoming::Incoming;
use crate::hub::records::Records;
use crate::hub::values::{Cell, Values};

/// How far ahead a forecast looks: further while that finds entities to forecast.
const WINDOWS: std::ops::RangeInclusive<usize> = 64..=8192;

/// The values of some linked entities, as they are if nothing that they depend on changes before their turns.
pub(super) struct Forecast {
    pub run: Rc<Judged>,
    pub values: Values,
    pub faults: Faults,
    /// For each entity, the cells that it was made from.
    seen: Vec<Vec<(usize, Cell)>>,
}

/// A forecast, and one entity's row there.
type Row = (Rc<Forecast>, usize);

pub(super) struct Forecasts<'a> {
    preparer: &'a Preparer<'a>,
    incoming: &'a Incoming<'a>,
    /// The entities whose values depend on their links, if they have any. `None` if none can.
    pub dependent: Option<BooleanBuffer>,
    /// By entity.
    made: HashMap<u32, Row>,
    window: usize,
}

impl<'a> Forecasts<'a> {
    pub(super) fn new(
        preparer: &'a Preparer<'a>,
        incoming: &'a Incoming<'a>,
        dependent: Option<BooleanBuffer>,
    ) -> Self {
        Self { preparer, incoming, dependent, made: HashMap::new(), window: *WINDOWS.end() }
    }

    /// An entity's values at its turn, without its `overtaken` fields. `None` if they are as they were prepared.
    pub(super) fn take(&mut self, records: &Records, entity: u32, overtaken: &[usize]) -> Result<Option<Row>> {
        if !overtaken.is_empty() {
            let (run, row) = self.incoming.as_sent(entity);
            let names: Vec<_> = overtaken.iter().map(|field| self.preparer.plan.fields[*field].name()).collect();
            let run = self.preparer.judge.without(&run.take(&vec![row as u32].into())?, &names)?;
            self.forecast_run(records, &run, vec![entity])?;
        } else if self.record_depended_on(records, entity).is_none() {
            return Ok(None);
        } else if !self.is_forecast(records, entity) {
            self.forecast(records, entity)?;
        }
        Ok(self.made.remove(&entity))
    }

    pub(super) fn is_dependent(&self, entity: u32) -> bool {
        self.dependent.as_ref().is_some_and(|dependent| dependent.value(entity as usize))
    }

    /// The live record to which an entity is linked, if its values depend on that.
    fn record_depended_on(&self, records: &Records, entity: u32) -> Option<u32> {
        let link = records.link_of(entity).filter(|_| self.is_dependent(entity));
        link.map(|link| records.link(link).record).filter(|record| records.record(*record).live)
    }

    /// The golden values that steps watch, and then the link's own that the entity may depend on.
    fn cells(&self, records: &Records, entity: u32) -> impl Iterator<Item = (usize, Cell)> {
        let link = records.link_of(entity);
        let golden = move |field: &usize| (*field, link.map(|link| records.golden(records.link(link).record, *field)));
        let held = self.preparer.held_fields().map(move |field| (field, link.map(|link| records.held(link, field))));
        // A cell that is empty may yet be filled in.
        let filled = |(field, cell): (usize, Option<Cell>)| {
            (field, cell.filter(|cell| records.pool.has(field, *cell)).unwrap_or(Cell::EMPTY))
        };
        self.preparer.steps.watched.iter().map(golden).chain(held).map(filled)
    }

    fn is_forecast(&self, records: &Records, entity: u32) -> bool {
        self.made.get(&entity).is_some_and(|(forecast, row)| {
            let mut pairs = forecast.seen[*row].iter().zip(self.cells(records, entity));
            pairs.all(|((field, then), (_, now))| records.pool.same(*field, *then, now))
        })
    }

    /// Makes a forecast for an entity, and for the next entity of each other record in the window after it.
    fn forecast(&mut self, records: &Records, first: u32) -> Result<()> {
        let ((run, first_row), mut met) = (self.incoming.as_sent(first), HashSet::new());
        let is_due = |entity: &u32| {
            self.incoming.operations[*entity as usize].contributes()
                && self.record_depended_on(records, *entity).is_some_and(|record| met.insert(record))
                && (*entity == first || !self.made.contains_key(entity))
        };
        let entities: Vec<u32> = (first..).take(self.window.min(run.len() - first_row)).filter(is_due).collect();
        let window = if entities.len() > 1 { self.window * 2 } else { self.window / 2 };
        self.window = window.clamp(*WINDOWS.start(), *WINDOWS.end());
        let rows: UInt32Array = entities.iter().map(|entity| entity - first + first_row as u32).collect();
        self.forecast_run(records, &run.take(&rows)?, entities)
    }

    /// Makes a forecast for some entities, which are the rows of `run`.
    fn forecast_run(&mut self, records: &Records, run: &Judged, entities: Vec<u32>) -> Result<()> {
        let plan = self.preparer.plan;
        let seen: Vec<Vec<_>> = entities.iter().map(|entity| self.cells(records, *entity).collect()).collect();
        let (mut golden, mut held) = (vec![None; plan.fields.len()], vec![None; plan.fields.len()]);
        for (at, (field, _)) in seen.first().into_iter().flatten().enumerate() {
            let columns = if at < self.preparer.steps.watched.len() { &mut golden } else { &mut held };
            let cells = seen.iter().map(|cells| cells[at].1);
            columns[*field] = Some(records.pool.gather(*field, &plan.fields[*field].data_type(), cells)?);
        }
        let ids = OwnIds::new(self.preparer, self.incoming);
        let context = Context { golden: &golden, held: &held, own: &|id| ids.symbol(id) };
        let mut ready = self.preparer.ready(run, BooleanBuffer::new_set(run.len()), context)?;
        ready.faults.sort_by_key(|(row, _)| *row);
        let values = self.preparer.values(std::slice::from_ref(&ready));
        let forecast = Rc::new(Forecast { run: Rc::new(ready.run), values, faults: ready.faults, seen });
        self.made.extend(entities.into_iter().enumerate().map(|(row, entity)| (entity, (forecast.clone(), row))));
        Ok(())
    }
}
