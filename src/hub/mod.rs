//! The master-data hub: links, matching and survivorship.
//!
//! A batch gives the same result as its entities taken one at a time, in order. It is cut into sub-batches that fit
//! memory, and each goes through these stages, all of them parallel but the fourth:
//!
//! 1. [`incoming`] lays the entities out by column, [`prepare`] takes them through the data quality steps and resolves
//!    their references, and [`matching`] groups them by their rules' exact parts.
//! 2. [`store`] fetches the golden records that they are linked to or might match.
//! 3. [`matching`] compares each entity with the fetched records and the earlier entities of its blocks.
//! 4. [`order`] gives each entity its turn, and [`apply`] checks those hits against [`records`] as they are by then.
//! 5. [`store`] rewrites the segments that changed, and [`entries`] opens and closes quarantine entries.

mod apply;
mod approval;
mod bits;
mod column;
mod desk;
mod dormant;
mod entries;
mod explain;
mod incoming;
mod intake;
mod items;
mod matching;
mod order;
mod plan;
mod prepare;
mod preview;
mod reasons;
mod records;
mod references;
mod ruling;
mod steps;
mod store;
#[cfg(test)]
mod tests;
mod values;
pub(crate) mod view;
mod waiting;

use std::borrow::Cow;

use crate::error::Result;
use crate::exec::{Judged, Tally};
use crate::lake::{Changes, Snapshot, Staging};
use crate::model::Model;
pub(crate) use apply::Effect;
use apply::{Hub, Oversight};
use approval::Approvals;
pub(crate) use desk::Desk;
use dormant::Dormant;
pub(crate) use explain::Side;
use incoming::Incoming;
use intake::Intake;
use matching::{Blocks, Matcher};
use plan::Plan;
pub(crate) use plan::STEWARD_RULE;
use prepare::{Preparer, Turns};
pub(crate) use preview::{Objection, Preview, Rehearsal};
use records::Records;
pub(crate) use ruling::{Placement, Ruling};
pub(crate) use store::GOLDEN_ID;
pub use store::Sent;
pub(crate) use store::{HubStore, LinkPlace, MERGED, agreement_schema, integers, printed};

/// How many entities or pairs to prefetch at a time: enough to hide the wait, and few enough to stay in cache.
const GROUP: usize = 64;

/// How many hot keys a batch's counts name.
const HOT_KEYS: usize = 20;

/// In place of the number of a record, link, entity or block.
const NONE: u32 = u32::MAX;

/// One source's batch for one hub.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub model: &'a Model,
    pub source: &'a str,
    pub snapshot: &'a Snapshot,
    pub staging: &'a Staging,
    /// The bytes that the work should stay within.
    pub memory: usize,
    pub ruling: &'a Ruling,
}

/// What a batch staged, and what became of its entities.
pub(crate) struct Outcome {
    pub changes: Changes,
    pub tally: Tally,
    /// For a rehearsal, one for each entity that no filter dropped, in order.
    pub previews: Vec<Preview>,
}

/// Takes a source's entities into its hub, in order. Stages files and commits nothing.
pub(crate) fn incorporate(
    request: Request<'_>,
    entities: impl Iterator<Item = Result<Judged>> + Send,
) -> Result<Outcome> {
    execute(&Plan::new(&request)?, &request, entities)
}

fn execute(plan: &Plan, request: &Request, entities: impl Iterator<Item = Result<Judged>>) -> Result<Outcome> {
    let mut store = HubStore::open(plan, request)?;
    steps::remember_folder(&mut store)?;
    let (mut tally, mut previews) = (Tally::default(), Vec::new());
    let mut counted = Tally::default();
    let mut intake = Intake::new(entities.inspect(|run| run.iter().for_each(|run| counted.count_stages(run))));
    // A batch of no entities, such as a push of the model, needs no table or service that a step names.
    if intake.has_more()? {
        let mut preparer = Preparer::new(plan, &store)?;
        while let Some(runs) = intake.next_sub_batch(plan, preparer.bytes())? {
            match take_sub_batch(plan, &mut store, &mut preparer, &runs, &mut tally, &mut previews)? {
                Taken::Yes => {}
                Taken::WithRoomToSpare => intake.allow_more(),
                Taken::TooManyRecords => intake.put_back(runs),
            }
        }
    }
    drop(intake);
    tally.add(counted);
    let mut hot_keys: Vec<_> = std::mem::take(&mut tally.counts.hot_keys).into_iter().collect();
    hot_keys.sort_by_key(|(_, entities)| std::cmp::Reverse(*entities));
    tally.counts.hot_keys.extend(hot_keys.into_iter().take(HOT_KEYS));
    Ok(Outcome { changes: store.into_changes(), tally, previews })
}

enum Taken {
    Yes,
    /// The records of twice as many entities would probably have fitted memory.
    WithRoomToSpare,
    /// Nothing was done, because the records that the entities need do not fit memory.
    TooManyRecords,
}

fn take_sub_batch(
    plan: &Plan,
    store: &mut HubStore,
    preparer: &mut Preparer,
    runs: &[Judged],
    tally: &mut Tally,
    previews: &mut Vec<Preview>,
) -> Result<Taken> {
    let Dormant { runs: waiting, entries: dormant } = Dormant::of_sub_batch(store)?;
    let runs = &if waiting.is_empty() { Cow::Borrowed(runs) } else { [&waiting, runs].concat().into() };
    let mut incoming = Incoming::new(plan, runs, preparer.are_plain())?;
    incoming.dormant = dormant;
    preparer.read_directories(store, runs)?;
    let awaiting = store.awaiting(&mut incoming.identities, preparer.own_directory())?;
    let known = store.find_links(&incoming)?;
    let entities = incoming.len() as u32;
    let own_links = || known.iter().flatten().filter(|link| link.identity < entities);
    plan.ruling.check_links(&incoming, own_links())?;
    let linked = || own_links().map(|link| link.identity);
    let prepared = preparer.prepare(&mut incoming, linked())?;
    let bytes_in_turn = prepared.bytes_in_turn(plan, &incoming);
    if bytes_in_turn > plan.budget.records && incoming.can_be_halved(plan) {
        return Ok(Taken::TooManyRecords);
    }
    let blocks = Blocks::of_all_clauses(plan, &incoming, linked());
    let Some(selection) = store.select(&incoming, &known, &blocks)? else { return Ok(Taken::TooManyRecords) };
    let (stored, segments) = store.fetch(&incoming, &selection, &known)?;

    let mut records = Records::new(plan, &incoming, stored, store.counters());
    let matcher = Matcher::new(plan, &incoming, &records, blocks, selection.passed_over);
    let approvals = Approvals::new(plan, &incoming, store.base_versions(records.all())?);
    let mut oversight = Oversight { approvals, barred: store.barred(&incoming)?, accepted: Vec::new() };
    let turns = Turns::new(preparer, &incoming, prepared, awaiting);
    let hub = Hub::new(plan, &incoming, &mut records, matcher, &mut oversight, &mut tally.counts);
    let applied = order::take_all(hub, turns)?;

    if plan.ruling.rehearsal.is_some() {
        previews.extend(preview::previews(&incoming, &records, oversight.accepted, &applied.refusals));
        if plan.is_frozen() {
            store.advance(entries::note_staged(store, &incoming)?)?;
        } else {
            store.advance(store.rewrite(&incoming, &records, segments)?)?;
        }
    } else {
        let (quarantined, rewritten) = rayon::join(
            || entries::update(plan, store, &incoming, &applied, tally),
            || store.rewrite(&incoming, &records, segments),
        );
        store.advance(store.write_unresolved(&incoming, &applied.unresolved)?)?;
        store.advance(quarantined?)?;
        store.advance(rewritten?)?;
    }
    let spare_bytes = selection.spare_bytes.saturating_sub(bytes_in_turn);
    Ok(if spare_bytes > plan.budget.records / 3 * 2 { Taken::WithRoomToSpare } else { Taken::Yes })
}
