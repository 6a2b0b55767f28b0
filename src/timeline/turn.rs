//! One journal going into an entity's tables. The result depends on nothing but the two, so a load and a replay of it
//! are the same code.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};

use super::tables::{Tables, reshaped};
use crate::engine::Engine;
use crate::error::Result;
use crate::fill::{Filled, Identifier, Target, columns, holds_deletes, keep_rows};
use crate::lake::{Area, DELIVERY_ID, DataFile, Journal, Resolution, Rows, Staging, Turn};
use crate::model::Fill;
use crate::quarantine::{self, Contest};

/// A journal, ready to take its turn.
pub(crate) struct Taking<'a> {
    pub engine: &'a Engine,
    pub staging: &'a Staging,
    pub journal: &'a Journal,
    pub turn: &'a Turn,
    /// The journal whose columns the tables are to have.
    pub shape: &'a Journal,
}

impl<'a> Taking<'a> {
    /// The table of rows, and how the journal tells them apart.
    pub(crate) fn target(&self) -> Result<Target<'a>> {
        let (journal, schema) = (self.journal, &self.shape.table);
        let sequence =
            journal.feed.sequence_by.as_ref().map(|name| schema.field_with_name(name).cloned()).transpose()?;
        let identifier = Identifier {
            columns: columns(schema, &journal.identifier)?,
            is_key: journal.is_key,
            sequence: sequence.map(Arc::new),
        };
        Ok(Target { staging: self.staging, schema, identifier, memory: self.engine.working_memory() })
    }

    /// Stages the turn's changes, and counts what becomes of the accepted rows.
    pub(crate) fn take(&self, tables: &mut Tables, counts: &mut Rows) -> Result<()> {
        let Self { staging, journal, shape, .. } = *self;
        let (target, key_columns) = (self.target()?, self.key_columns(tables));
        let entry_columns = self.entry_columns(tables);
        tables.conform_entries(staging, &entry_columns)?;
        if journal.mode == Fill::Replace {
            // The old entries belong to rows that are gone.
            let removed = tables.files(&tables.entry_keys()).to_vec();
            tables.change(tables.entry_keys(), &key_columns, Filled { added: Vec::new(), removed });
            tables.close_entries(staging, |_| true, (Resolution::Superseded, self.turn.batch))?;
        } else {
            tables.conform(staging, tables.id(Area::Data), &shape.table)?;
            tables.conform(staging, tables.deletes(), &shape.table)?;
            tables.conform(staging, tables.entry_keys(), &key_columns)?;
        }
        if !journal.purges.is_empty() {
            for id in [tables.id(Area::Data), tables.deletes(), tables.id(Area::Quarantine), tables.entry_keys()] {
                tables.keep(staging, id, DELIVERY_ID, |delivery| !journal.purges.contains(&(delivery as u64)))?;
            }
        }
        let rows = self.own(&journal.rows, &journal.table, &shape.table)?;
        // An aggregate has no quarantine.
        if !journal.quarantine.fields().is_empty() {
            self.update_quarantine(tables, &target, [&entry_columns, &key_columns], &rows)?;
        }
        self.fill(tables, &target, rows, counts)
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
        let deliveries: Vec<_> =
            journal.deliveries.iter().filter(|id| self.turn.without.binary_search(id).is_err()).collect();
        let have_other_columns =
            deliveries.windows(2).any(|two| journal.absent.get(two[0]) != journal.absent.get(two[1]));
        if keeps_absent && !journal.is_distinct && have_other_columns {
            // What one delivery leaves alone may have come in the one before.
            for delivery in deliveries {
                let own = keep_rows(self.staging, target.schema, &rows, DELIVERY_ID, |id| id as u64 == *delivery)?;
                let journal = Journal { deliveries: vec![*delivery], ..journal.clone() };
                Taking { journal: &journal, ..*self }.fill(tables, target, own.applied_to(rows.clone()), counts)?;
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
            rows.extend(target.keep_absent_columns(self.engine, &journal.absent, tables.files(&data), &upserts)?);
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
            let is_kept = |delivery: i64| without.binary_search(&(delivery as u64)).is_err();
            files = keep_rows(self.staging, written, &files, DELIVERY_ID, is_kept)?.applied_to(files);
        }
        if written == wanted { Ok(files) } else { reshaped(self.staging, &files, wanted) }
    }
}
