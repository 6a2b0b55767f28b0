//! References from a hub to itself, whose targets may come and go as a sub-batch is taken.
//!
//! Until its entity's turn, such a reference is a negative *symbol*: for an id that some entity of the sub-batch has,
//! or else for the golden record that the id was linked to when the sub-batch began.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::datatypes::Int64Type;
use hashbrown::HashMap;

use super::{Context, Fault, Preparer, Turn, Turns};
use crate::error::Result;
use crate::exec::Cause;
use crate::exec::judge::DELETES_ITEM;
use crate::hub::column::Part;
use crate::hub::incoming::Incoming;
use crate::hub::items;
use crate::hub::records::Records;
use crate::hub::references::Directory;
use crate::hub::values::{Cell, Values};

/// How many consecutive golden ids share an array.
const ID_RUN: i64 = 256;

#[derive(Clone, Copy)]
pub(super) struct OwnIds<'a> {
    incoming: &'a Incoming<'a>,
    directory: Option<&'a Directory>,
}

impl<'a> OwnIds<'a> {
    pub(super) fn new(preparer: &'a Preparer, incoming: &'a Incoming) -> Self {
        Self { incoming, directory: preparer.own_directory() }
    }

    /// `None` for an id that cannot resolve in this sub-batch.
    pub(super) fn symbol(&self, id: &[u8]) -> Option<i64> {
        let stored = || Some(self.incoming.len() as i64 + self.directory?.find(id)?);
        let identities = &self.incoming.identities;
        Some(-1 - identities.find(id).filter(|found| identities.is_sent(*found)).map(i64::from).or_else(stored)?)
    }

    /// The identity that a symbol stands for, if it stands for one.
    fn identity(&self, symbol: i64) -> Option<u32> {
        u32::try_from(-1 - symbol).ok().filter(|identity| self.incoming.identities.is_sent(*identity))
    }

    /// The id of the live record that a symbol now stands for.
    fn golden_id(&self, symbol: i64, records: &Records) -> Option<i64> {
        if let Some(identity) = self.identity(symbol) {
            let record = records.record(records.link(records.link_of(identity)?).record);
            return record.live.then_some(record.id);
        }
        let id = -1 - symbol - self.incoming.len() as i64;
        let fetched = records.all().binary_search_by_key(&id, |record| record.id);
        (!fetched.is_ok_and(|record| !records.all()[record].live)).then_some(id)
    }
}

/// Every golden id of a run, by its first, so that resolving a reference allocates nothing.
#[derive(Default)]
pub(super) struct GoldenIds(HashMap<i64, Part>);

impl GoldenIds {
    pub(super) fn place(&mut self, id: i64) -> (&Part, usize) {
        let first = id / ID_RUN * ID_RUN;
        let new = || Part::new(Arc::new(Int64Array::from_iter_values(first..first + ID_RUN)));
        (self.0.entry(first).or_insert_with(new), (id - first) as usize)
    }
}

/// A reference to the hub itself that must resolve before its entity is taken again.
pub(crate) struct Need {
    pub field: usize,
    /// That of the id that it has, if the sub-batch has that.
    pub identity: Option<u32>,
    symbol: Option<i64>,
}

impl Turns<'_> {
    /// Resolves the references to the hub itself. `symbols` are the entity's values, and its row among them.
    pub(super) fn resolve_own(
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
                records.pool.revise_field(preparer.plan, Cell(entity), number, Some((&values, 0)));
            } else if field.items.is_empty() && symbols.columns[number].has(at) {
                let (part, at) = symbols.columns[number].locate(at);
                let symbol = part.array.as_primitive::<Int64Type>().value(at);
                let id = ids.golden_id(symbol, records);
                records.pool.revise_field(preparer.plan, Cell(entity), number, id.map(|id| self.golden_ids.place(id)));
                if id.is_none() {
                    let fault = preparer.unknown(number, None, run.value(field.position), row);
                    turn.faults
                        .push(Fault { awaited: fault.awaited.map(|(id, _)| (id, ids.identity(symbol))), ..fault });
                }
            }
        }
        turn.faults.sort_by_key(|fault| fault.place.map(|(field, _)| field));
        Ok(())
    }

    /// The references to the hub itself that an entity sent, and that `cause` requires to resolve.
    pub(crate) fn needs(&self, entity: u32, cause: Cause) -> Result<Vec<Need>> {
        // What steps make of an entity that depends on its link is known only at its turn.
        let (run, row) = if self.forecasts.is_dependent(entity) {
            self.incoming.as_sent(entity)
        } else {
            self.incoming.origin(entity)
        };
        let (plan, mut needs) = (self.preparer.plan, Vec::new());
        let Some(directory) = self.ids.directory else { return Ok(needs) };
        for &number in &self.own_fields {
            let (field, sent) = (&plan.fields[number], run.value(plan.fields[number].position));
            let is_needed = |item: Option<usize>| {
                plan.enforces(number, item) || cause == Cause::MatchReferenceUnknown && plan.rules.reads(number, item)
            };
            let mut texts: Vec<ArrayRef> = Vec::new();
            if let Some((lists, edits)) = sent.as_list_opt().zip(run.edits(field.name())) {
                let own = field.items.iter().filter(|item| plan.refers_to_itself(item.attribute));
                for at in own.map(|item| item.position).filter(|at| is_needed(Some(*at))) {
                    let kept = items::with_edits(lists, edits, row).filter(|(_, edit)| edit & DELETES_ITEM == 0);
                    texts.extend(kept.map(|(item, _)| items::columns(lists)[at].slice(item, 1)));
                }
            } else if is_needed(None) && run.present(field.position).value(row) {
                texts.push(sent.slice(row, 1));
            }
            for text in texts.iter().filter(|text| text.is_valid(0)) {
                let found = directory.resolve(&crate::text::at_rest(text)?, |id| self.ids.symbol(id))?;
                let symbol = found.iter().next().flatten();
                needs.push(Need { field: number, identity: symbol.and_then(|own| self.ids.identity(own)), symbol });
            }
        }
        Ok(needs)
    }

    pub(in crate::hub) fn is_met(&self, need: &Need, records: &Records) -> bool {
        need.symbol.is_some_and(|symbol| self.ids.golden_id(symbol, records).is_some())
    }
}
