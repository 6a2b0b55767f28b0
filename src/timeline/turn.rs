//! One journal going into an entity's tables. The result depends on nothing but the two, so a load and a replay of it
//! are the same code.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};

use super::tables::{Tables, reshaped};
use crate::engine::Engine;
use crate::error::Result;
use crate::fill::{Filled, Identifier, Target, columns, holds_deletes, keep_rows};
use crate::impute::impute_again;
use crate::lake::{Area, DELIVERY_ID, DataFile, Imputed, Journal, Resolution, Rows, Staging, Turn};
use crate::model::Fill;
use crate::quarantine::{self, Contest};

/// A journal, ready to take its turn.
pub(super) struct Taking<'a> {
    pub engine: &'a Engine,
    pub staging: &'a Staging,
    pub journal: &'a Journal,
    pub turn: &'a Turn,
    /// The journal whose columns the tables are to have.
    pub shape: &'a Journal,
}

/// A table of rows with these columns, and how a journal tells them apart.
pub(crate) fn target_of<'a>(
    engine: &Engine,
    staging: &'a Staging,
    journal: &Journal,
    schema: &'a SchemaRef,
) -> Result<Target<'a>> {
    let sequence = columns(schema, &journal.feed.sequence_by)?.fields().first().cloned();
    let identifier = Identifier { columns: columns(schema, &journal.identifier)?, is_key: journal.is_key, sequence };
    Ok(Target { staging, schema, identifier, memory: engine.working_memory() })
}

impl Tables {
    /// Stages the turn of a journal of the running batch, and counts what becomes of its accepted rows.
    pub(crate) fn take(
        &mut self,
        engine: &Engine,
        staging: &Staging,
        journal: &Journal,
        counts: &mut Rows,
    ) -> Result<()> {
        Taking { engine, staging, journal, turn: &Turn::of(staging.batch_id()), shape: journal }.take(self, counts)
    }
}

impl Taking<'_> {
    /// The journal with its statistics found again, if they may differ now: some of its deliveries are `gone`, or it
    /// is a retry, whose sample includes the table.
    pub(super) fn imputed_without(&self, gone: &HashSet<u64>, tables: &Tables) -> Result<Option<Journal>> {
        let Self { engine, staging, journal, .. } = *self;
        let (is_retry, has_lost) = (journal.closing.is_some(), journal.deliveries.iter().any(|id| gone.contains(id)));
        let Some(imputed) = journal.imputed.as_ref().filter(|_| is_retry || has_lost) else { return Ok(None) };
        let left = |files| without_deliveries(staging, &journal.table, files, |id| gone.contains(&id));
        let imputed = Imputed { pending: left(&imputed.pending)?, model: imputed.model.clone() };
        let stored = if is_retry { tables.files(&tables.id(Area::Data)) } else { &[] };
        let rows = impute_again(engine, staging, &journal.table, &imputed, &left(&journal.rows)?, stored)?;
        Ok(Some(Journal { rows, ..journal.clone() }))
    }

    pub(super) fn take(&self, tables: &mut Tables, counts: &mut Rows) -> Result<()> {
        let Self { staging, journal, shape, .. } = *self;
        let (target, key_columns) = (target_of(self.engine, staging, journal, &shape.table)?, self.key_columns(tables));
        let entry_columns = self.entry_columns(tables);
        // An aggregate has no quarantine.
        let has_entries = !journal.quarantine.fields().is_empty();
        if has_entries {
            self.prepare_quarantine(tables, [&entry_columns, &key_columns])?;
        }
        if journal.mode != Fill::Replace {
            tables.conform(staging, tables.id(Area::Data), &shape.table)?;
            tables.conform(staging, tables.deletes(), &shape.table)?;
        }
        if matches!(journal.mode, Fill::Merge | Fill::Insert | Fill::Update) {
            tables.join_tiny_files(staging)?;
        }
        if !journal.purges.is_empty() {
            for id in [tables.id(Area::Data), tables.deletes(), tables.id(Area::Quarantine), tables.entry_keys()] {
                tables.keep(staging, id, DELIVERY_ID, |delivery| !journal.purges.contains(&(delivery as u64)))?;
            }
        }
        let rows = self.own(&journal.rows, &journal.table, &shape.table)?;
        if has_entries {
            self.update_quarantine(tables, &target, [&entry_columns, &key_columns], &rows)?;
        }
        self.fill(tables, &target, rows, counts)
    }

    fn prepare_quarantine(&self, tables: &mut Tables, [entry_columns, key_columns]: [&SchemaRef; 2]) -> Result<()> {
        tables.conform_entries(self.staging, entry_columns)?;
        if self.journal.mode != Fill::Replace {
            return tables.conform(self.staging, tables.entry_keys(), key_columns);
        }
        // The old entries belong to rows that are gone.
        let removed = tables.files(&tables.entry_keys()).to_vec();
        tables.change(tables.entry_keys(), key_columns, Filled { added: Vec::new(), removed });
        tables.close_entries(self.staging, |_| true, (Resolution::Superseded, self.turn.batch))
    }

    fn update_quarantine(
        &self,
        tables: &mut Tables,
        target: &Target<'_>,
        [entry_columns, key_columns]: [&SchemaRef; 2],
        rows: &[DataFile],
    ) -> Result<()> {
        let Self { staging, journal, turn, .. } = *self;
        if let Some(closing) = &journal.closing {
            let ids = quarantine::read_ids(staging.store(), &closing.ids)?;
            tables.close_entries(staging, |id| ids.contains(&id), (closing.resolution, turn.batch))?;
        }
        let entries = self.own(&journal.entries, &journal.quarantine, entry_columns)?;
        let opened = self.own(&journal.entry_keys, &journal.entry_key_columns, key_columns)?;
        // Under `append`, a key says nothing about which row is meant.
        let can_supersede = journal.is_key && !matches!(journal.mode, Fill::Append | Fill::None);
        let contest = Contest {
            target,
            key_columns,
            earlier: tables.files(&tables.entry_keys()),
            opened: &opened,
            rows,
            is_retry: journal.closing.is_some(),
            has_one_delivery: journal.deliveries.len() == 1,
        };
        let superseded = if can_supersede { contest.superseded()? } else { Default::default() };
        tables.change(tables.id(Area::Quarantine), entry_columns, Filled { added: entries, removed: Vec::new() });
        if journal.mode != Fill::Append {
            tables.change(tables.entry_keys(), key_columns, Filled { added: opened, removed: Vec::new() });
        }
        if superseded.is_empty() {
            return Ok(());
        }
        tables.close_entries(staging, |id| superseded.contains(&id), (Resolution::Superseded, turn.batch))
    }

    fn fill(&self, tables: &mut Tables, target: &Target<'_>, mut rows: Vec<DataFile>, counts: &mut Rows) -> Result<()> {
        let journal = self.journal;
        let keeps_absent = !journal.absent.is_empty() && matches!(journal.mode, Fill::Update | Fill::Merge);
        let mut deliveries = journal.deliveries.clone();
        deliveries.retain(|id| self.turn.without.binary_search(id).is_err());
        let alike: Vec<_> = deliveries.chunk_by(|a, b| journal.absent.get(a) == journal.absent.get(b)).collect();
        if keeps_absent && !journal.is_distinct && alike.len() > 1 {
            // What one delivery leaves alone may have come in the one before.
            for deliveries in alike {
                let own = without_deliveries(self.staging, target.schema, &rows, |id| !deliveries.contains(&id))?;
                let journal = Journal { deliveries: deliveries.to_vec(), ..journal.clone() };
                Taking { journal: &journal, ..*self }.fill(tables, target, own, counts)?;
            }
            return Ok(());
        }
        if !journal.is_distinct {
            let (winners, losers) = target.deduplicate(&rows)?;
            counts.superseded += losers;
            rows = winners.applied_to(rows);
        }
        let (data, deletes) = (tables.id(Area::Data), tables.deletes());
        let existing = [tables.files(&data), tables.files(&deletes)].concat();
        if keeps_absent && !tables.files(&data).is_empty() {
            let upserts: Vec<_> = rows.extract_if(.., |file| !holds_deletes(file)).collect();
            rows.extend(target.keep_absent_columns(&journal.absent, tables.files(&data), upserts)?);
        }
        if let Some(column) = &journal.generated {
            rows = target.generate_keys(column, &existing, &rows)?;
        }
        let mut filled = target.fill(journal.mode, &existing, rows, counts)?;
        let [added, removed] = [&mut filled.added, &mut filled.removed]
            .map(|files| files.extract_if(.., |file| holds_deletes(file)).collect());
        tables.change(deletes, target.schema, Filled { added, removed });
        tables.change(data, target.schema, filled);
        Ok(())
    }

    /// The columns of the entries. One that only another step's `delete_when` reads stays while entries are open.
    fn entry_columns(&self, tables: &Tables) -> SchemaRef {
        let (own, open) = (&self.shape.quarantine, tables.id(Area::Quarantine));
        let stored =
            tables.schema(&open).filter(|_| self.journal.mode != Fill::Replace && !tables.files(&open).is_empty());
        let others =
            stored.into_iter().flat_map(|stored| stored.fields()).filter(|field| own.index_of(field.name()).is_err());
        Arc::new(Schema::new(own.fields().iter().chain(others).cloned().collect::<Vec<_>>()))
    }

    /// The columns of the entries' keys, in the types that the tables now have. Another step's sequence stays.
    fn key_columns(&self, tables: &Tables) -> SchemaRef {
        let (own, table) = (self.journal.entry_key_columns.fields(), self.shape.table.fields());
        let stored = tables.schema(&tables.entry_keys()).filter(|_| self.journal.mode != Fill::Replace);
        let others =
            stored.into_iter().flat_map(|stored| stored.fields()).filter(|field| own.find(field.name()).is_none());
        let current = |field: &FieldRef| match table.find(field.name()) {
            Some((_, now)) => Some(now.clone()),
            None => field.name().starts_with('_').then(|| field.clone()),
        };
        Arc::new(Schema::new(own.iter().chain(others).filter_map(current).collect::<Vec<_>>()))
    }

    /// The turn's share of some of the journal's files, which were `written` in one schema, in the one `wanted`.
    fn own(&self, files: &[DataFile], written: &SchemaRef, wanted: &SchemaRef) -> Result<Vec<DataFile>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let (mut files, without) = (files.to_vec(), &self.turn.without);
        if !without.is_empty() {
            files = without_deliveries(self.staging, written, &files, |id| without.binary_search(&id).is_ok())?;
        }
        if written == wanted { Ok(files) } else { reshaped(self.staging, &files, wanted) }
    }
}

fn without_deliveries(
    staging: &Staging,
    schema: &SchemaRef,
    files: &[DataFile],
    is_out: impl Fn(u64) -> bool + Sync,
) -> Result<Vec<DataFile>> {
    Ok(keep_rows(staging, schema, files, DELIVERY_ID, |id| !is_out(id as u64))?.applied_to(files.to_vec()))
}
