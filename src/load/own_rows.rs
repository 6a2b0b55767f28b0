//! Row stages that read the entity's own table: for the values of absent columns, and for parents among its rows.
//!
//! They must see it as the fill will, with the batch's earlier deliveries in it. So those are put into a copy of the
//! tables, which is then thrown away.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Schema;

use super::{Entries, Request};
use crate::error::Result;
use crate::exec::Written;
use crate::fill::as_deletes;
use crate::impute::Fillings;
use crate::input::Delivery;
use crate::lake::{Area, DataFile, Journal, Rows};
use crate::model::Fill;
use crate::timeline::{Tables, tables_before};

/// What goes through the row stages.
#[derive(Clone, Copy)]
pub(super) enum Records<'a> {
    Deliveries(&'a [Arc<Delivery>]),
    /// With the tables that they go into.
    Entries(&'a Entries, &'a Tables),
}

/// What the row stages are shown of the entity's own rows.
#[derive(Default)]
pub(super) struct OwnRows {
    /// For each delivery, the attributes whose values come from `stored`.
    pub recalled: BTreeMap<u64, Vec<String>>,
    pub stored: Vec<DataFile>,
    /// The table with these records in it.
    pub parents: Vec<DataFile>,
    /// How many of the records are taken to be accepted there.
    pub drafted: u64,
    /// Whether this reading is only to find `parents`, so that no row is rejected for lack of them.
    pub is_draft: bool,
}

impl Request<'_> {
    /// Takes every record through the row stages, and writes it. Notes in the journal whether stored values were read.
    pub(super) fn write_records(
        &self,
        records: Records<'_>,
        journal: &mut Journal,
        fillings: &Fillings,
    ) -> Result<Written> {
        let recalls = journal.absent.values().any(|absent| !self.wanted_of(absent).is_empty());
        if !recalls && !self.model.is_own_parent() {
            return self.write(records, &OwnRows::default(), fillings);
        }
        let (mut tables, groups) = match records {
            Records::Entries(_, tables) => (tables.clone(), vec![records]),
            Records::Deliveries(all) => {
                let lacking = |delivery: &Delivery| journal.absent.get(&delivery.id).filter(|_| recalls);
                let alike = all.chunk_by(|a, b| lacking(a) == lacking(b)).map(Records::Deliveries).collect();
                (tables_before(journal, &self.model.entity, (self.lake, self.engine, self.staging))?, alike)
            }
        };
        let mut all = Written::default();
        for (number, records) in (1..).zip(&groups) {
            let mut own = self.own_rows(*records, journal, &tables, fillings)?;
            journal.recalls |= !own.recalled.is_empty();
            let mut written = self.write(*records, &own, fillings)?;
            // A row that the draft took for a parent may have failed after all, and then its children must too.
            while written.tally.counts.rows.accepted < own.drafted {
                own = self.among_parents(own, &written, journal, &tables, fillings)?;
                written = self.unwatched().write(*records, &own, fillings)?;
            }
            if number < groups.len() {
                tables = self.with_rows(tables, journal, self.rows_of(&written, fillings)?)?;
            }
            all.absorb(written);
        }
        Ok(all)
    }

    /// What some records see, if they go into these tables.
    pub(super) fn own_rows(
        &self,
        records: Records<'_>,
        journal: &Journal,
        tables: &Tables,
        fillings: &Fillings,
    ) -> Result<OwnRows> {
        let stored =
            if self.mode == Fill::Replace { Vec::new() } else { tables.files(&tables.id(Area::Data)).to_vec() };
        let own = OwnRows { recalled: self.recalled(records, journal, &stored)?, stored, ..OwnRows::default() };
        if !self.model.is_own_parent() {
            return Ok(own);
        }
        let draft = OwnRows { is_draft: true, ..own };
        let written = self.unwatched().write(records, &draft, fillings)?;
        self.among_parents(draft, &written, journal, tables, fillings)
    }

    /// Makes the parents those that the tables would have with the `written` rows.
    fn among_parents(
        &self,
        own: OwnRows,
        written: &Written,
        journal: &Journal,
        tables: &Tables,
        fillings: &Fillings,
    ) -> Result<OwnRows> {
        let rows = self.without_orphans(&self.rows_of(written, fillings)?, &own.stored)?;
        let drafted = rows.iter().map(|file| file.rows).sum();
        let after = self.with_rows(tables.clone(), journal, rows)?;
        Ok(OwnRows { parents: after.files(&after.id(Area::Data)).to_vec(), drafted, is_draft: false, ..own })
    }

    /// The same request, for a reading that shows no progress.
    fn unwatched(&self) -> Self {
        Self { on_records: Arc::new(drop), ..*self }
    }

    /// Whether its rows nest from one another a column that a statistic fills.
    pub(super) fn nests_own_statistic(&self) -> bool {
        let own = self.compiled.nestings.iter().filter(|nesting| nesting.entity == self.model.entity);
        let mut nested = own.flat_map(|nesting| nesting.parent_columns.fields());
        nested.any(|field| self.model.attribute(field.name()).is_some_and(|own| own.statistic().is_some()))
    }

    /// The rows and deletes that were written. A statistic that is not known yet is taken over them alone.
    fn rows_of(&self, written: &Written, fillings: &Fillings) -> Result<Vec<DataFile>> {
        let filled = fillings.clone().impute(self.engine, self.staging, &written.pending, &written.accepted)?;
        let deletes = written.deletes.iter().cloned().map(as_deletes);
        Ok(written.accepted.iter().cloned().chain(filled).chain(deletes).collect())
    }

    fn with_rows(&self, mut tables: Tables, journal: &Journal, rows: Vec<DataFile>) -> Result<Tables> {
        let without_entries = Journal { rows, quarantine: Arc::new(Schema::empty()), ..journal.clone() };
        tables.take(self.engine, self.staging, &without_entries, &mut Rows::default()).map(|()| tables)
    }
}
