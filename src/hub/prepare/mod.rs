//! From what an entity sent to the values that it brings: data quality steps, references, and operations on items.
//!
//! Nearly all of that is done for a whole sub-batch, in parallel, as if no entity had a link. An entity that has one at
//! its turn may *depend* on it: a step may look at the golden record, a rule of the row stages may [`recall`] a value
//! that the entity omits, and operations change the link's own items. [`turns`] then revises its values from a
//! [`forecast`], which is made for many entities at once and checked for each.

mod forecast;
mod own;
mod recall;
mod turns;
mod unenforced;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::util::display::array_value_to_string;
use hashbrown::HashMap;
use rayon::prelude::*;

use super::column::Column;
use super::incoming::{self, Incoming};
use super::items;
use super::plan::Plan;
use super::references::Directory;
use super::steps::{Enriched, Steps, View};
use super::store::HubStore;
use super::values::Values;
use crate::error::Result;
use crate::exec::judge::{DELETES_ITEM, Judge, valid};
use crate::exec::{Cause, Judged};
use crate::model::Attribute;
use crate::text;
pub(super) use own::Need;
use own::OwnIds;
pub(super) use recall::Recall;
pub(super) use turns::{Turn, Turns};

/// Something that may keep an entity out, and that the row stages could not know.
#[derive(Clone)]
pub(super) struct Fault {
    pub cause: Cause,
    pub reason: String,
    /// A step's fault has none.
    pub place: Option<Place>,
    /// For a reference: the source's id, and the identity that has it in the hub itself.
    pub awaited: Option<(String, Option<u32>)>,
}

/// A field, and the attribute of its items.
type Place = (usize, Option<usize>);

/// Faults, each after its row.
type Faults = Vec<(usize, Fault)>;

/// What a batch needs to prepare its entities.
pub(super) struct Preparer<'a> {
    plan: &'a Plan<'a>,
    /// The source's row stages.
    judge: Arc<Judge>,
    recall: Recall,
    steps: Steps<'a>,
    /// By entity.
    directories: HashMap<&'a str, Directory>,
}

/// What is known of a sub-batch's entities before any is taken.
#[derive(Default)]
pub(super) struct Prepared {
    /// By entity.
    faults: HashMap<u32, Vec<Fault>>,
    /// The entities whose values depend on their links, if they have any. `None` if none can.
    dependent: Option<BooleanBuffer>,
}

impl Prepared {
    /// About how much memory the entities may take whose values are worked out alone, at their turns.
    pub(super) fn bytes_in_turn(&self, plan: &Plan, incoming: &Incoming) -> usize {
        /// Each has arrays of one row.
        const BYTES: usize = 3 << 10;
        let has_mixtures = plan.expressions.sides.iter().any(|rule| rule.columns().len() > 1);
        let has_own_items =
            plan.fields.iter().flat_map(|field| &field.items).any(|item| plan.refers_to_itself(item.attribute));
        let is_repeat = |entity: &usize| incoming.identities.of_entity[*entity] != *entity as u32;
        let repeats = self.dependent.iter().flat_map(BooleanBuffer::set_indices).filter(is_repeat);
        BYTES * if has_mixtures || has_own_items { incoming.len() - incoming.dormant.len() } else { repeats.count() }
    }
}

/// A run's values, as they would be stored.
struct Ready {
    run: Judged,
    /// By field.
    columns: Vec<ArrayRef>,
    faults: Faults,
}

/// What a run's entities find in the hub. Both lists are by field, and are empty for entities with no links.
#[derive(Clone, Copy)]
struct Context<'a> {
    golden: &'a [Option<ArrayRef>],
    held: &'a [Option<ArrayRef>],
    /// Resolves one of the hub's own ids.
    own: &'a dyn Fn(&[u8]) -> Option<i64>,
}

/// Runs of entities that have no links and take no step, against the hubs as they are.
fn without_steps(store: &HubStore, runs: &[Judged]) -> Result<Vec<Ready>> {
    let plan = store.plan();
    let mut preparer = Preparer::with_steps(plan, Steps::none(plan))?;
    preparer.read_directories(store, runs)?;
    let own = |id: &[u8]| preparer.own_directory()?.find(id);
    let context = Context { golden: &[], held: &[], own: &own };
    runs.iter().map(|run| preparer.ready(run, BooleanBuffer::new_unset(run.len()), context)).collect()
}

/// A column for each field: the values of such entities, as they would be stored.
pub(super) fn stored_form(store: &HubStore, run: &Judged) -> Result<Vec<ArrayRef>> {
    Ok(without_steps(store, std::slice::from_ref(run))?.swap_remove(0).columns)
}

/// The references of such entities that do not resolve, each after its entity's number.
pub(super) fn unknown_references(store: &HubStore, runs: &[Judged]) -> Result<Vec<(usize, Place)>> {
    let (mut unknown, mut first) = (Vec::new(), 0);
    for Ready { run, faults, .. } in without_steps(store, runs)? {
        let faults = faults.into_iter().filter(|(_, fault)| fault.cause == Cause::ReferenceUnknown);
        unknown.extend(faults.filter_map(|(row, fault)| Some((first + row, fault.place?))));
        first += run.len();
    }
    Ok(unknown)
}

impl<'a> Preparer<'a> {
    pub(super) fn new(plan: &'a Plan<'a>, store: &HubStore) -> Result<Self> {
        Self::with_steps(plan, Steps::new(plan, store)?)
    }

    fn with_steps(plan: &'a Plan<'a>, steps: Steps<'a>) -> Result<Self> {
        let judge = plan.row_stages()?.judge;
        Ok(Self { plan, recall: Recall::new(plan, &judge), judge, steps, directories: HashMap::new() })
    }

    /// Whether entities bring just the values that they were judged to have, whatever the hub holds.
    pub(super) fn are_plain(&self) -> bool {
        let Plan { hub, model, .. } = self.plan;
        hub.steps.is_empty() && model.referenced().next().is_none() && self.held_fields().next().is_none()
    }

    /// The fields whose values in its link an entity may depend on.
    fn held_fields(&self) -> impl Iterator<Item = usize> {
        let is_keyed = |field: &usize| !self.plan.fields[*field].attribute.key.is_empty();
        (0..self.plan.fields.len()).filter(move |field| is_keyed(field) || self.recall.fields.contains(field))
    }

    /// About how much memory it holds for the whole batch.
    pub(super) fn bytes(&self) -> usize {
        self.steps.bytes
    }

    /// Reads the ids that a sub-batch refers to.
    pub(super) fn read_directories(&mut self, store: &HubStore, runs: &[Judged]) -> Result<()> {
        let Plan { model, source_name, .. } = *self.plan;
        for entity in model.referenced().collect::<BTreeSet<_>>() {
            if *entity == model.entity || !self.directories.get(entity.as_str()).is_some_and(|read| read.is_whole) {
                let wanted = self.references_to(entity, runs)?;
                let (snapshot, staging) = (&store.snapshot, &store.staging);
                let directory = Directory::read(model, entity, source_name, wanted.as_deref(), snapshot, staging)?;
                self.directories.insert(entity, directory);
            }
        }
        Ok(())
    }

    /// The texts by which some runs refer to a hub, unless a step or a rule may yet give them others.
    fn references_to(&self, entity: &str, runs: &[Judged]) -> Result<Option<Vec<ArrayRef>>> {
        if self.plan.model.steps_may_set_references() {
            return Ok(None);
        }
        let mut texts = Vec::new();
        for field in &self.plan.fields {
            let is_computed = self.judge.attributes[field.position].expression.is_some();
            for own in field.items.iter().chain([field]).filter(|own| own.attribute.entity.as_deref() == Some(entity)) {
                if is_computed || own.attribute.derive.is_some() {
                    return Ok(None);
                }
                for values in runs.iter().map(|run| run.value(field.position)) {
                    texts.push(text::at_rest(
                        values.as_list_opt().map_or(values, |all| &items::columns(all)[own.position]),
                    )?);
                }
            }
        }
        Ok(Some(texts))
    }

    /// That of the hub itself, if it refers to itself.
    pub(super) fn own_directory(&self) -> Option<&Directory> {
        self.directories.get(self.plan.model.entity.as_str())
    }

    /// Gives a sub-batch's entities their values. `linked` are the identities that have a link when it begins.
    pub(super) fn prepare(&self, incoming: &mut Incoming, linked: impl Iterator<Item = u32>) -> Result<Prepared> {
        let plan = self.plan;
        if self.are_plain() {
            return Ok(Prepared::default());
        }
        let mut partial = BooleanBufferBuilder::new(incoming.len());
        incoming.runs.iter().for_each(|run| partial.append_buffer(&self.recall.partial(run)));
        let dependent = &self.steps.dependent(&incoming.present, incoming.len()) | &partial.finish();
        let may_lack_link = incoming.may_lack_link(linked);
        let is_due = |entity: usize| {
            incoming.operations[entity].contributes() && (may_lack_link[entity] || !dependent.value(entity))
        };
        let (due, start) =
            (BooleanBuffer::collect_bool(incoming.len(), is_due), |run| incoming.identities.ids.numbering.start(run));
        let ids = OwnIds::new(self, incoming);
        let ready = |(number, run): (usize, &Judged)| {
            let context = Context { golden: &[], held: &[], own: &|id| ids.symbol(id) };
            self.ready(run, due.slice(start(number) as usize, run.len()), context)
        };
        let ready = incoming.runs.par_iter().enumerate().map(ready).collect::<Result<Vec<_>>>()?;

        let (mut faults, mut dependent) = (HashMap::<_, Vec<_>>::new(), dependent.iter().collect::<Vec<_>>());
        for (number, Ready { run, faults: found, .. }) in ready.iter().enumerate() {
            found
                .iter()
                .for_each(|(row, fault)| faults.entry(start(number) + *row as u32).or_default().push(fault.clone()));
            // A step may have given a part of a rule's inputs, or operations on items.
            let mut partial = self.recall.partial(run);
            for edits in plan.fields.iter().filter_map(|field| run.edits(field.name())) {
                partial = &partial | &valid(edits);
            }
            partial.set_indices().for_each(|row| dependent[start(number) as usize + row] = true);
        }
        let values = self.values(&ready);
        incoming.revise(ready.into_iter().map(|ready| ready.run).collect(), values);
        Ok(Prepared { faults, dependent: dependent.contains(&true).then(|| dependent.into()) })
    }

    fn values(&self, runs: &[Ready]) -> Values {
        let column = |field: usize| Column::new(runs.iter().map(|ready| ready.columns[field].clone()));
        let stated =
            self.plan.fields.iter().map(|field| incoming::presence(field, runs.iter().map(|ready| &ready.run)));
        Values::new(self.plan, (0..self.plan.fields.len()).map(column).collect()).stating(&stated.collect::<Vec<_>>())
    }

    /// Takes the `due` rows of a run through the steps, and gives all its rows their stored form.
    fn ready(&self, run: &Judged, due: BooleanBuffer, context: Context) -> Result<Ready> {
        let stored = |field, run: &Judged| self.stored(field, run, context, &mut Vec::new());
        let judged = |amendments: &[_]| self.judged(run, amendments, context);
        let Enriched { run, rejections } =
            self.steps.take(&due, &View { golden: context.golden, judged: &judged, stored: &stored })?;
        let rejection = |(row, reason)| (row, Fault { cause: Cause::EnrichError, reason, place: None, awaited: None });
        let mut faults: Faults = rejections.into_iter().map(rejection).collect();
        let columns = (0..self.plan.fields.len()).map(|field| self.stored(field, &run, context, &mut faults));
        Ok(Ready { columns: columns.collect::<Result<_>>()?, run, faults })
    }

    /// A field's values with their references resolved and their operations carried out.
    fn stored(&self, number: usize, run: &Judged, context: Context, faults: &mut Faults) -> Result<ArrayRef> {
        let field = &self.plan.fields[number];
        let mut values = incoming::sent_values(field, run)?;
        if field.attribute.entity.is_some() {
            let ids = self.resolve(field.attribute, &values, context)?;
            let unknown = (0..run.len()).filter(|row| ids.is_null(*row) && values.is_valid(*row));
            faults.extend(unknown.map(|row| (row, self.unknown(number, None, &values, row))));
            return Ok(ids);
        }
        let Some(edits) = run.edits(field.name()) else { return Ok(values) };
        for item in field.items.iter().filter(|item| item.attribute.entity.is_some()) {
            let (lists, at) = (values.as_list(), item.position);
            let mut columns = items::columns(lists).to_vec();
            let ids = self.resolve(item.attribute, &columns[at], context)?;
            let is_unknown = |(item, edit): &(usize, u64)| {
                edit & DELETES_ITEM == 0 && ids.is_null(*item) && columns[at].is_valid(*item)
            };
            let unknown =
                (0..run.len()).filter_map(|row| Some((row, items::with_edits(lists, edits, row).find(is_unknown)?.0)));
            faults.extend(unknown.map(|(row, item)| (row, self.unknown(number, Some(at), &columns[at], item))));
            columns[at] = ids;
            values = items::with_columns(lists, columns)?;
        }
        if edits.null_count() == edits.len() {
            return Ok(values);
        }
        let held = context.held.get(number).and_then(Option::as_ref).map(|held| held.as_list());
        let (merged, wrong) = items::merge(field.attribute, values.as_list(), edits, held)?;
        faults.extend(
            wrong
                .into_iter()
                .map(|(row, cause, reason)| (row, Fault { cause, reason, place: Some((number, None)), awaited: None })),
        );
        Ok(merged)
    }

    fn directory(&self, reference: &Attribute) -> &Directory {
        &self.directories[reference.entity.as_deref().unwrap_or_default()]
    }

    fn resolve(&self, reference: &Attribute, texts: &ArrayRef, context: Context) -> Result<ArrayRef> {
        let directory = self.directory(reference);
        Ok(Arc::new(match self.plan.refers_to_itself(reference) {
            true => directory.resolve(texts, context.own)?,
            false => directory.resolve(texts, |id| directory.find(id))?,
        }))
    }

    /// The fault of a reference whose text is in one row of `texts`.
    fn unknown(&self, number: usize, item: Option<usize>, texts: &ArrayRef, row: usize) -> Fault {
        let field = &self.plan.fields[number];
        let reference = item.map_or(field, |item| &field.items[item]);
        let (id, lack) = (self.plan.shown(text::shown(texts, row)), &self.directory(reference.attribute).lack);
        Fault {
            cause: Cause::ReferenceUnknown,
            reason: format!("{} {id} {lack}", reference.path),
            place: Some((number, item)),
            awaited: array_value_to_string(texts, row).ok().map(|id| (id, None)),
        }
    }
}
