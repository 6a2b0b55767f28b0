//! Working out the values of entities that depend on their links, for many at once and ahead of their turns.
//!
//! A forecast supposes that each earlier entity of the same id is accepted. It counts only if the values that it was
//! made from are those that its entity then meets.

use std::rc::Rc;

use arrow::array::UInt32Array;
use arrow::buffer::BooleanBuffer;
use hashbrown::{HashMap, HashSet};

use super::own::OwnIds;
use super::{Context, Faults, Preparer};
use crate::error::Result;
use crate::exec::{Judged, Verdict};
use crate::hub::column::Column;
use crate::hub::incoming::Incoming;
use crate::hub::records::Records;
use crate::hub::values::{Cell, Values};

/// How far ahead a forecast looks: further while that finds entities to forecast.
const WINDOWS: std::ops::RangeInclusive<usize> = 64..=8192;
/// How often an entity is forecast while another of its record is still to come before it.
const GUESSES: u8 = 3;

/// The values of some entities, as they are if they meet what was supposed.
pub(super) struct Forecast {
    pub run: Rc<Judged>,
    pub values: Values,
    pub faults: Faults,
    /// For each [`Input`], the values that it was made from.
    supposed: Vec<Column>,
}

/// A field that entities may depend on.
#[derive(Clone, Copy)]
struct Input {
    field: usize,
    /// Whether that is on its golden value, and not on their link's.
    is_golden: bool,
}

/// Where a value is, unless it is empty.
type Place<'a> = Option<(&'a Column, usize)>;

/// One entity's latest forecast.
struct Made {
    forecast: Rc<Forecast>,
    row: usize,
    attempts: u8,
}

pub(super) struct Forecasts<'a> {
    preparer: &'a Preparer<'a>,
    incoming: &'a Incoming<'a>,
    /// The entities whose values depend on their links, if they have any. `None` if none can.
    pub dependent: Option<BooleanBuffer>,
    inputs: Vec<Input>,
    /// By entity.
    made: HashMap<u32, Made>,
    window: usize,
}

impl Made {
    fn supposes<'p>(&self, places: impl Iterator<Item = Place<'p>>) -> bool {
        self.forecast.supposed.iter().zip(places).all(|(supposed, place)| match place {
            Some((column, row)) => supposed.has(self.row) && supposed.equals(self.row, column, row),
            None => !supposed.has(self.row),
        })
    }
}

impl<'a> Forecasts<'a> {
    pub(super) fn new(
        preparer: &'a Preparer<'a>,
        incoming: &'a Incoming<'a>,
        dependent: Option<BooleanBuffer>,
    ) -> Self {
        let golden = preparer.steps.watched.iter().map(|&field| Input { field, is_golden: true });
        let inputs = golden.chain(preparer.held_fields().map(|field| Input { field, is_golden: false })).collect();
        Self { preparer, incoming, dependent, inputs, made: HashMap::new(), window: *WINDOWS.end() }
    }

    pub(super) fn is_dependent(&self, entity: u32) -> bool {
        self.dependent.as_ref().is_some_and(|dependent| dependent.value(entity as usize))
    }

    /// An entity's values at its turn, without its `overtaken` fields, and its row among them. `None` if they are as
    /// they were prepared.
    pub(super) fn take(
        &mut self,
        records: &Records,
        entity: u32,
        overtaken: &[usize],
    ) -> Result<Option<(Rc<Forecast>, usize)>> {
        if !overtaken.is_empty() {
            let (run, row) = self.incoming.as_sent(entity);
            let names: Vec<_> = overtaken.iter().map(|field| self.preparer.plan.fields[*field].name()).collect();
            let run = self.preparer.judge.without(&run.take(&vec![row as u32].into())?, &names)?;
            self.made.remove(&entity);
            return Ok(Some((self.forecast(&run, &Vec::from_iter(self.places(records, entity)))?, 0)));
        }
        if !self.is_dependent(entity) || live_record(records, entity).is_none() {
            self.made.remove(&entity);
            return Ok(None);
        }
        if !self.made.get(&entity).is_some_and(|made| made.supposes(self.places(records, entity))) {
            self.forecast_window(records, entity)?;
        }
        Ok(self.made.remove(&entity).map(|made| (made.forecast, made.row)))
    }

    /// What an entity would meet now, for each input.
    fn places<'p>(&'p self, records: &'p Records, entity: u32) -> impl Iterator<Item = Place<'p>> {
        let link = records.link_of(entity);
        self.inputs.iter().map(move |&Input { field, is_golden }| {
            let cell = |link| match is_golden {
                true => records.golden(records.link(link).record, field),
                false => records.held(link, field),
            };
            records.pool.place(field, link.map_or(Cell::EMPTY, cell))
        })
    }

    /// Forecasts an entity, and those in the window after it that have no forecast of what they will probably meet.
    fn forecast_window(&mut self, records: &Records, first: u32) -> Result<()> {
        let (incoming, width) = (self.incoming, self.inputs.len());
        let (run, first_row) = incoming.as_sent(first);
        // By identity: where its probable inputs start in `probable`.
        let (mut starts, mut probable) = (HashMap::new(), Vec::new());
        let (mut met, mut entities, mut supposed) = (HashSet::new(), Vec::new(), Vec::new());
        let window = (first..).take(self.window.min(run.len() - first_row));
        for entity in window.filter(|entity| incoming.operations[*entity as usize].contributes()) {
            let (identity, record) = (incoming.identities.of_entity[entity as usize], live_record(records, entity));
            let (is_repeat, is_next) = (starts.contains_key(&identity), record.is_some_and(|own| met.insert(own)));
            let start = *starts.entry(identity).or_insert(probable.len());
            if !is_repeat {
                probable.extend(self.places(records, entity));
            }
            let places = &mut probable[start..start + width];
            let is_due = |made: &Made| (is_next || made.attempts < GUESSES) && !made.supposes(places.iter().copied());
            if self.is_dependent(entity) && (is_repeat || record.is_some()) && self.made.get(&entity).is_none_or(is_due)
            {
                entities.push(entity);
                supposed.extend_from_slice(places);
            }
            self.suppose_taken(entity, places);
        }
        let rows: UInt32Array = entities.iter().map(|entity| entity - first + first_row as u32).collect();
        let forecast = self.forecast(&run.take(&rows)?, &supposed)?;
        let window = if entities.len() > 1 { self.window * 2 } else { self.window / 2 };
        self.window = window.clamp(*WINDOWS.start(), *WINDOWS.end());
        for (row, entity) in entities.into_iter().enumerate() {
            let attempts = self.made.get(&entity).map_or(1, |made| made.attempts.saturating_add(1));
            self.made.insert(entity, Made { forecast: forecast.clone(), row, attempts });
        }
        Ok(())
    }

    /// Moves the `places` of an id's inputs to the values of one of its entities, unless that is likely to be refused.
    fn suppose_taken<'p>(&'p self, entity: u32, places: &mut [Place<'p>]) {
        let (values, row, verdict) = match self.made.get(&entity) {
            Some(Made { forecast, row, .. }) => (&forecast.values, *row, forecast.run.verdict(*row)),
            None => (&self.incoming.values, entity as usize, self.incoming.verdicts[entity as usize]),
        };
        for (Input { field, .. }, place) in self.inputs.iter().zip(places) {
            if verdict == Verdict::Accepted && values.stated[*field].get(row) {
                *place = Some((&values.columns[*field], row)).filter(|(column, row)| column.has(*row));
            }
        }
    }

    /// Forecasts the entities of a run. `places` has each one's inputs in turn.
    fn forecast(&self, run: &Judged, places: &[Place]) -> Result<Rc<Forecast>> {
        let fields = &self.preparer.plan.fields;
        let (mut golden, mut held, mut supposed) = (vec![None; fields.len()], vec![None; fields.len()], Vec::new());
        for (at, &Input { field, is_golden }) in self.inputs.iter().enumerate() {
            let own = places.iter().copied().skip(at).step_by(self.inputs.len());
            let values = Column::gather(&fields[field].data_type(), own)?;
            supposed.push(Column::from(values.clone()));
            (if is_golden { &mut golden } else { &mut held })[field] = Some(values);
        }
        let ids = OwnIds::new(self.preparer, self.incoming);
        let context = Context { golden: &golden, held: &held, own: &|id| ids.symbol(id) };
        let mut ready = self.preparer.ready(run, BooleanBuffer::new_set(run.len()), context)?;
        ready.faults.sort_by_key(|(row, _)| *row);
        let values = self.preparer.values(std::slice::from_ref(&ready));
        Ok(Rc::new(Forecast { run: Rc::new(ready.run), values, faults: ready.faults, supposed }))
    }
}

/// The record to which an entity is linked, unless that is end-dated.
fn live_record(records: &Records, entity: u32) -> Option<u32> {
    records.link_of(entity).map(|link| records.link(link).record).filter(|record| records.record(*record).live)
}
