//! An entity's past as a list of turns, and telling it again without some of them.
//!
//! Each batch of a plain entity leaves a [`Journal`] in the log, and its changes are a pure function of that journal
//! and the tables. So to take work out, as a rollback or a reload does, the tables go back to the last turn that is
//! not affected, which costs nothing since files are immutable, and the later journals take their turns again. The
//! log entry holds the new reading as a [`Revision`].
//!
//! A hub's batches have no journal. They can only be taken off the end.

mod order;
mod tables;
mod turn;

use std::collections::{BTreeSet, HashSet};

use indexmap::IndexMap;
use rayon::prelude::*;
use serde::Deserialize;

pub(crate) use tables::Tables;
use turn::Taking;
pub(crate) use turn::target_of;

use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::lake::{
    Applied, BatchKind, BatchRecord, Changes, DataFile, Journal, Lake, Revision, Rows, Staging, TableId, Topic, Turn,
};
use crate::model::{Fill, Model, diff};

/// The past of one entity.
pub(crate) struct Timeline<'a> {
    lake: &'a Lake,
    entity: &'a str,
    /// Every batch that has had a turn, rolled back or not, in the order in which they committed.
    batches: IndexMap<u64, Original>,
    /// The past as it now reads.
    turns: Vec<Applied>,
    undone: Undone,
}

struct Original {
    /// The number of its log entry.
    version: u64,
    journals: Vec<Journal>,
    /// It changed no row, so it can be left out at will.
    is_upkeep: bool,
}

/// The work that has been rolled back.
#[derive(Default)]
struct Undone {
    batches: HashSet<u64>,
    deliveries: HashSet<u64>,
}

/// The files that one turn took out of a table, and those that it put in.
pub(crate) struct Exchange {
    /// The batch in whose place the turn stands.
    pub batch: u64,
    pub removed: Vec<DataFile>,
    pub added: Vec<DataFile>,
}

impl<'a> Timeline<'a> {
    /// Reads the log entry of each of the entity's batches.
    pub(crate) fn read(lake: &'a Lake, entity: &'a str) -> Result<Self> {
        let mut records = lake.ledger().newest_first(Topic::Entity(entity)).collect::<Result<Vec<_>>>()?;
        records.retain(|record| record.has_committed());
        records.reverse();
        let entries = records.par_iter().map(|record| lake.changes_of(record)).collect::<Result<Vec<_>>>()?;
        let mut timeline =
            Self { lake, entity, batches: IndexMap::new(), turns: Vec::new(), undone: Undone::default() };
        records.into_iter().zip(entries).for_each(|(record, changes)| timeline.add(record, changes));
        Ok(timeline)
    }

    fn add(&mut self, record: &BatchRecord, changes: Changes) {
        let Changes { mut tables, journals, revisions, .. } = changes;
        self.undone.batches.extend(record.rolled_back.map(|_| record.id));
        self.undone.deliveries.extend(record.deliveries.iter().filter(|d| d.rolled_back.is_some()).map(|d| d.id));
        tables.retain(|change| Tables::entity_of(&change.table) == Some(self.entity));
        let journals = if record.entity == self.entity { journals } else { Vec::new() };
        if record.kind != BatchKind::Rollback && !(tables.is_empty() && journals.is_empty()) {
            let is_upkeep = !record.kind.changes_rows();
            self.batches.insert(record.id, Original { version: record.ended_at, journals, is_upkeep });
        }
        match revisions.into_iter().find(|revision| revision.entity == self.entity) {
            Some(Revision { kept, turns, rearranged, .. }) => {
                self.turns.splice(kept.min(self.turns.len()).., turns);
                if let Some(last) = self.turns.last_mut().filter(|_| !rearranged.is_empty()) {
                    let mut whole = Changes { tables: std::mem::take(&mut last.tables), ..Changes::default() };
                    whole.extend(Changes { tables: rearranged, ..Changes::default() });
                    whole.drop_transient_files();
                    last.tables = whole.tables;
                }
            }
            None if self.batches.contains_key(&record.id) => {
                self.turns.push(Applied { turn: Turn::of(record.id), tables })
            }
            None => {}
        }
    }

    /// What a batch gave to the fill. With nothing, it cannot be done again.
    pub(crate) fn journals(&self, batch: u64) -> &[Journal] {
        self.batches.get(&batch).map_or(&[], |original| &original.journals)
    }

    /// Whether a batch changed the entity's tables, or could.
    pub(crate) fn has_turn(&self, batch: u64) -> bool {
        self.batches.contains_key(&batch)
    }

    /// Notes that a batch, or only some of its deliveries, is to be rolled back.
    pub(crate) fn leave_out(&mut self, batch: u64, deliveries: Option<BTreeSet<u64>>) {
        match deliveries {
            Some(deliveries) => self.undone.deliveries.extend(deliveries),
            None => self.undone.batches.extend([batch]),
        }
    }

    /// Whether no work is left. It takes no file to go back to that.
    pub(crate) fn is_emptied(&self) -> bool {
        self.order().is_empty()
    }

    /// Refuses if leaving that work out would need files that a vacuum has removed.
    pub(crate) fn check_horizon(&self) -> Result<()> {
        let Some(batch) = self.first_vacuumed(&self.order()) else { return Ok(()) };
        let problem = Problem::new(format!("a vacuum has dropped the history of `{}` at batch {batch}", self.entity));
        Err(problem.hint("a rollback cannot cross a vacuum").refused())
    }

    /// The changes that leave the tables as if that work had never run.
    pub(crate) fn retold(&self, engine: &Engine, staging: &Staging) -> Result<Changes> {
        self.retell(&self.order(), engine, staging, &mut Rows::default())
    }

    /// The changes of the running batch, whose journal replaces earlier deliveries or has late ones: as if they had
    /// been as they are now, and had come in order.
    fn reload(
        mut self,
        engine: &Engine,
        staging: &Staging,
        mut journal: Journal,
        counts: &mut Rows,
    ) -> Result<Changes> {
        let wanted = self.place(staging.batch_id(), &mut journal)?;
        self.check_recalls(staging.batch_id(), &wanted)?;
        Ok(Changes { journals: vec![journal], ..self.retell(&wanted, engine, staging, counts)? })
    }

    /// Refuses an order in which a batch would meet other stored values than those that its rows were computed from.
    fn check_recalls(&self, running: u64, wanted: &[Turn]) -> Result<()> {
        let mut again = wanted[self.common_start(wanted).1..].iter().map(|turn| turn.batch).collect::<Vec<_>>();
        // The running batch has read the tables as they are before its first turn.
        again.iter().position(|batch| *batch == running).map(|first| again.remove(first));
        let recalls = |batch: &u64| self.journals(*batch).iter().any(|journal| journal.recalls);
        let Some(batch) = again.into_iter().find(recalls) else { return Ok(()) };
        let message = format!(
            "these files would take their turn before rows that batch {batch} computed from stored values of `{}`",
            self.entity
        );
        Err(Problem::new(message)
            .hint("`--reload` them with all the later files, in one batch (`batch: together`)")
            .refused())
    }

    /// Decides where the running batch's journal stands, and returns the past with it.
    fn place(&mut self, batch: u64, journal: &mut Journal) -> Result<Vec<Turn>> {
        // Appended rows that have no key are the same in any order, and so are the newest deliveries in any place.
        journal.is_in_place = journal.is_key || journal.mode != Fill::Append;
        journal.is_in_place &=
            self.order_with(batch, journal).iter().skip_while(|t| t.batch != batch).any(|t| t.batch != batch);
        let mut wanted = self.order_with(batch, journal);
        if let Some(vacuumed) = self.first_vacuumed(&wanted) {
            if !journal.precedes.is_empty() {
                let message = format!(
                    "a file is late, and a vacuum has dropped the history of batch {vacuumed}, which it would precede"
                );
                let hint = "give the step a `sequence_by`, or load the files that are there with `--reload`";
                return Err(Problem::new(message).hint(hint).refused());
            }
            if journal.is_in_place {
                let message = format!(
                    "these files cannot be loaded in their place: a vacuum has dropped the history of batch {vacuumed}"
                );
                return Err(Problem::new(message)
                    .hint("reload the later files with them, in one batch (`batch: together`), or use `fill: replace`")
                    .refused());
            }
            journal.purges = std::mem::take(&mut journal.replaces).into_values().flatten().collect();
            wanted = self.order_with(batch, journal);
        }
        Ok(wanted)
    }

    fn order_with(&mut self, batch: u64, journal: &Journal) -> Vec<Turn> {
        self.batches.insert(batch, Original { version: u64::MAX, journals: vec![journal.clone()], is_upkeep: false });
        self.order()
    }

    /// How many of the turns stand, and how many of `wanted` those are.
    fn common_start(&self, wanted: &[Turn]) -> (usize, usize) {
        let mut matched = 0;
        let stands = |applied: &&Applied| {
            let is_next = wanted.get(matched) == Some(&applied.turn);
            matched += usize::from(is_next);
            is_next || self.batches[&applied.turn.batch].is_upkeep
        };
        (self.turns.iter().take_while(stands).count(), matched)
    }

    /// A batch that would have to be undone or done again, and whose files are gone.
    fn first_vacuumed(&self, wanted: &[Turn]) -> Option<u64> {
        let (kept, matched) = self.common_start(wanted);
        let affected = self.turns[kept..].iter().map(|applied| &applied.turn).chain(&wanted[matched..]);
        affected.map(|turn| turn.batch).find(|batch| self.batches[batch].version <= self.lake.snapshot().horizon())
    }

    /// Stages the turns that differ from the past as it reads. `counts` are of the running batch's own rows.
    fn retell(&self, wanted: &[Turn], engine: &Engine, staging: &Staging, counts: &mut Rows) -> Result<Changes> {
        let ((kept, matched), gone) = (self.common_start(wanted), self.gone());
        let (mut tables, mut turns) = (Tables::empty(self.entity), Vec::new());
        self.turns[..kept].iter().flat_map(|applied| &applied.tables).for_each(|change| tables.follow(change));
        for turn in &wanted[matched..] {
            let journals = self.journals(turn.batch);
            if journals.is_empty() {
                let message = format!("batch {} changed `{}` later, and cannot be done again", turn.batch, self.entity);
                return Err(Problem::new(message).hint("roll it back first").refused());
            }
            let counts = if turn.batch == staging.batch_id() { &mut *counts } else { &mut Rows::default() };
            for journal in journals {
                let shape = self.journals(turn.shape).last().unwrap_or(journal);
                let taking = Taking { engine, staging, journal, turn, shape };
                let refilled = taking.imputed_without(&gone, &tables)?;
                Taking { journal: refilled.as_ref().unwrap_or(journal), ..taking }.take(&mut tables, counts)?;
            }
            turns.push(Applied { turn: turn.clone(), tables: tables.take_changes().tables });
        }
        let revisions = vec![Revision { entity: self.entity.into(), kept, turns, rearranged: Vec::new() }];
        Ok(Changes { revisions, ..tables.changes_from(&Tables::of(self.lake.snapshot(), self.entity)) })
    }

    /// Each turn after log entry `since` that took files out of a table and may have changed rows.
    pub(crate) fn exchanges(&self, table: &TableId, since: u64) -> Vec<Exchange> {
        let (mut files, mut exchanges) = (std::collections::HashMap::<&str, &DataFile>::new(), Vec::new());
        for Applied { turn, tables } in &self.turns {
            for change in tables.iter().filter(|change| change.table == *table) {
                files.extend(change.added.iter().map(|file| (file.path.as_str(), file)));
                let removed: Vec<_> = change.removed.iter().filter_map(|path| files.remove(&**path)).cloned().collect();
                let original = &self.batches[&turn.batch];
                if !removed.is_empty() && !original.is_upkeep && original.version > since {
                    exchanges.push(Exchange { batch: turn.place, removed, added: change.added.clone() });
                }
            }
        }
        exchanges
    }

    /// For each reloaded delivery that stands in an earlier batch's place: its own batch, itself, and that place.
    pub(crate) fn places(&self) -> impl Iterator<Item = (u64, u64, u64)> {
        let moved = self.turns.iter().map(|applied| &applied.turn).filter(|turn| turn.place != turn.batch);
        moved.flat_map(|turn| {
            let deliveries = self.journals(turn.batch).iter().flat_map(|journal| &journal.deliveries);
            deliveries
                .filter(|delivery| !turn.without.contains(delivery))
                .map(|delivery| (turn.batch, *delivery, turn.place))
        })
    }
}

/// The changes of the running batch, whose journal this is. `counts` are of its own rows.
pub(crate) fn add(
    journal: Journal,
    entity: &str,
    (lake, engine, staging): (&Lake, &Engine, &Staging),
    counts: &mut Rows,
) -> Result<Changes> {
    if journal.revises() {
        return Timeline::read(lake, entity)?.reload(engine, staging, journal, counts);
    }
    let mut tables = Tables::of(lake.snapshot(), entity);
    tables.take(engine, staging, &journal, counts)?;
    Ok(Changes { journals: vec![journal], ..tables.take_changes() })
}

/// The tables that the running batch's journal will meet.
pub(crate) fn tables_before(
    journal: &Journal,
    entity: &str,
    (lake, engine, staging): (&Lake, &Engine, &Staging),
) -> Result<Tables> {
    if !journal.revises() {
        return Ok(Tables::of(lake.snapshot(), entity));
    }
    let (mut timeline, batch) = (Timeline::read(lake, entity)?, staging.batch_id());
    let mut earlier = timeline.place(batch, &mut journal.clone())?;
    earlier.truncate(earlier.iter().take_while(|turn| turn.batch != batch).count());
    let back = timeline.retell(&earlier, engine, staging, &mut Rows::default())?;
    Ok(Tables::of(&lake.snapshot().with(&back), entity))
}

/// Of some batches of an entity, in order, those whose models the rows of the one before would not fit.
pub(crate) fn breaking_batches<'a>(lake: &Lake, entity: &str, batches: &[&'a BatchRecord]) -> Vec<&'a BatchRecord> {
    let model = |version| Model::deserialize(lake.snapshot().model_version(entity, version)?).ok();
    let breaks = |old, new| Some(diff(&model(old)?, &model(new)?).iter().any(|change| change.breaking));
    let versions: Vec<_> = batches.iter().filter_map(|batch| Some((*batch.models.get(entity)?, *batch))).collect();
    let changes = versions.windows(2).filter(|pair| pair[0].0 != pair[1].0);
    changes.filter(|pair| breaks(pair[0].0, pair[1].0) == Some(true)).map(|pair| pair[1].1).collect()
}
