//! A database as a target: one transaction, with its constraints and triggers left on.

use std::collections::HashSet;
use std::time::Duration;

use super::catalog::{Catalog, StoredTable};
use super::definitions::{Part, Stage};
use super::sequences::generators;
use super::statements::{Destination, all_at_once};
use super::{Definitions, WORKING_MEMORY, triggers};
use crate::copy::environment::{Feed, NewKeys, Shipment, Source, Target, TriggerWrite, ambiguous_rows};
use crate::copy::plan::Plan;
use crate::copy::schema::{Link, Schema, Table};
use crate::error::{Error, Problem, Result, quoted_list};
use crate::lake::{Changes, Rows, Staging};
use crate::model::{Fill, ForeignKeys};
use crate::postgres::{Rehearsal, Session, encode, literal};

pub(in crate::copy) struct Writer<'a> {
    connection: Session,
    identity: String,
    catalog: Catalog,
    /// A dry run does all the work and is rolled back. It leaves sequences alone, which a rollback may not restore.
    rehearsal: Option<&'a Rehearsal>,
    /// The tables that this transaction made, by their places in the source, and what they have yet to get.
    created: HashSet<usize>,
    parts: Vec<Part>,
    /// The names of all the tables that it changes.
    changed: HashSet<String>,
    /// Whether the rows may lack their parents through no fault of the copy.
    tolerates_orphans: bool,
}

/// Says which table the server's refusal is about.
fn in_tables<'a>(shipments: impl IntoIterator<Item = &'a Shipment<'a>>) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Refused(problem) if !crate::interrupt::is_requested() => {
            let tables = quoted_list(shipments.into_iter().map(|shipment| &shipment.table.name));
            Problem { message: format!("{tables}: {}", problem.message), ..problem }.refused()
        }
        other => other,
    }
}

impl<'a> Writer<'a> {
    pub(in crate::copy) fn open(url: &str, rehearsal: Option<&'a Rehearsal>) -> Result<Self> {
        let connection = Session::open(url, rehearsal)?;
        let (identity, catalog) = (connection.identity()?, Catalog::read(&connection)?);
        let (created, parts, changed) = Default::default();
        Ok(Self { connection, identity, catalog, rehearsal, created, parts, changed, tolerates_orphans: false })
    }

    fn table(&self, shipment: &Shipment<'_>) -> Result<(&Table, &StoredTable)> {
        let name = &shipment.table.name;
        self.catalog.find(name).ok_or_else(|| Problem::new(format!("the target has no table `{name}`")).refused())
    }

    fn is_empty(&self, table: &StoredTable) -> Result<bool> {
        Ok(!self.connection.has_rows(&format!("SELECT FROM {}", table.rows()))?)
    }

    /// Empties the tables that are replaced, children first.
    fn clear(&self, groups: &[Vec<Shipment<'_>>]) -> Result<()> {
        let is_replaced = |shipment: &&Shipment<'_>| shipment.fill == Some(Fill::Replace);
        let place = |shipment: &Shipment<'_>| self.catalog.schema.position(&shipment.table.name);
        let mut tables: Vec<usize> = groups.iter().flatten().rev().filter(is_replaced).filter_map(place).collect();
        let deletes: Vec<_> = tables
            .iter()
            .map(|at| Some(format!("DELETE FROM {} RETURNING 1", self.catalog.tables[*at].rows())))
            .collect();
        if tables.is_empty() {
            return Ok(());
        }
        // A delete looks for each row's children, which without an index takes a scan. TRUNCATE does not, but it must
        // name every table that refers to these, and it would pass over delete triggers.
        let (mut next, mut can_truncate) = (0, true);
        while let Some(parent) = tables.get(next).copied() {
            for key in self.catalog.schema.foreign_keys.iter().filter(|key| key.base == parent) {
                if !tables.contains(&key.referenced) {
                    can_truncate &= self.is_empty(&self.catalog.tables[key.referenced])?;
                    tables.push(key.referenced);
                }
            }
            next += 1;
        }
        let stored = || tables.iter().map(|table| &self.catalog.tables[*table]);
        let oids = stored().flat_map(|table| table.leaves.iter().map(|leaf| leaf.0).chain([table.oid]));
        let triggers = format!(
            "SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgtype & (8 | 32) <> 0 AND tgrelid IN ({})",
            Vec::from_iter(oids.map(|oid| oid.to_string())).join(", ")
        );
        if can_truncate && !self.connection.has_rows(&triggers)? {
            let truncate = format!("TRUNCATE {}", Vec::from_iter(stored().map(StoredTable::rows)).join(", "));
            if self.connection.attempt(&truncate)?.is_ok() {
                return Ok(());
            }
        }
        self.connection.execute(&all_at_once(&deletes))
    }

    fn send(&self, shipment: &Shipment<'_>, table: &str, feed: &Feed) -> Result<u64> {
        self.connection.copy_in(table, &mut feed.next_shipment().map(|run| encode(&run?, shipment.passed.len())))
    }

    /// Whether every row can go straight into its table.
    fn is_direct(&self, destination: &Destination<'_>, is_alone: bool) -> Result<bool> {
        let Destination { shipment, stored, .. } = destination;
        Ok(destination.takes_the_bytes()
            && (is_alone || self.created.contains(&shipment.index))
            && match shipment.fill {
                Some(Fill::Replace | Fill::Append) => true,
                Some(Fill::Insert | Fill::Merge) => self.is_empty(stored)?,
                _ => false,
            })
    }

    /// Refuses an update that a referential action would carry into a table which the step does not apply.
    fn check_actions(&self, destination: &Destination<'_>) -> Result<()> {
        let Catalog { schema, tables, acting_on_update } = &self.catalog;
        for key in acting_on_update.iter().filter(|key| tables[key.base].oid == destination.stored.oid) {
            let child = &schema.tables[key.referenced].name;
            let query = destination.children_of_changed(&tables[key.referenced], &key.pairs);
            if let Some(query) = query.filter(|_| !self.changed.contains(child))
                && self.connection.has_rows(&query)?
            {
                let problem =
                    Problem::new(format!("its update would change rows of `{child}`, which is outside the selection"));
                return Err(problem
                    .hint(format!("select `{child}` too, or leave the referenced columns out with `omit`"))
                    .refused());
            }
        }
        Ok(())
    }

    fn apply_group(&self, group: &[Shipment<'_>], feed: &Feed) -> Result<Vec<Rows>> {
        let (mut counts, mut staged) = (vec![Rows::default(); group.len()], Vec::new());
        for (at, shipment) in group.iter().enumerate() {
            let destination = Destination::of(shipment, self.table(shipment)?)?;
            if shipment.rows.is_empty() {
                feed.next_shipment().try_for_each(|run| run.map(drop))?;
            } else if self.is_direct(&destination, group.len() == 1)? {
                counts[at].inserted = self.send(shipment, &destination.with_columns(), feed)?;
            } else {
                self.connection.execute(&destination.create_stage())?;
                self.send(shipment, &destination.stage(), feed)?;
                self.connection.execute(&format!("ANALYZE {}", destination.stage()))?;
                self.check_actions(&destination)?;
                if destination.ambiguous_updates().map(|query| self.connection.has_rows(&query)).transpose()?
                    == Some(true)
                {
                    return Err(ambiguous_rows(&shipment.table.name).refused());
                }
                staged.push((at, destination));
            }
        }
        if !staged.is_empty() {
            let steps: Vec<_> = staged.iter().flat_map(|(_, destination)| destination.steps()).collect();
            let done: Vec<u64> = self.connection.json(&all_at_once(&steps))?;
            for ((at, _), [met, updated, inserted, deleted]) in staged.iter().zip(done.as_chunks().0.iter().copied()) {
                let updated = updated.min(met);
                counts[*at] = Rows { inserted, updated, deleted, unchanged: met - updated, ..Rows::default() };
            }
        }
        let is_due = |part: &&Part| part.stage == Stage::Index && group.iter().any(|own| own.index == part.table);
        self.parts.iter().filter(is_due).try_for_each(|part| self.connection.execute(&part.statement))?;
        Ok(counts)
    }

    /// Gives a new table one of its foreign keys. Returns a note if it is not as in the source.
    fn add_foreign_key(&self, Part { statement, concerns: parent, .. }: &Part, child: &str) -> Result<Option<String>> {
        let key = format!("the foreign key from `{child}` to `{parent}`");
        if self.catalog.find(parent).is_none() {
            return Ok(Some(format!("{key} is left out, since the target has no `{parent}`")));
        }
        if !self.tolerates_orphans {
            return self.connection.execute(statement).map(|()| None);
        }
        let Err(Problem { message, .. }) = self.connection.attempt(statement)? else { return Ok(None) };
        let outcome = self.connection.attempt(&format!("{statement} NOT VALID"))?.map_or("left out", |()| "NOT VALID");
        Ok(Some(format!("{key} is {outcome}: {message}")))
    }
}

impl Target for Writer<'_> {
    fn name(&self) -> String {
        self.connection.settings.name.clone()
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn schema(&self) -> &Schema {
        &self.catalog.schema
    }

    fn is_database(&self) -> bool {
        true
    }

    fn trigger_writes(&self) -> Result<Vec<TriggerWrite>> {
        triggers::writes(&self.connection, &self.catalog)
    }

    fn has_references(&self, key: &Link) -> Result<bool> {
        let child = &self.catalog.tables[key.referenced];
        let set: Vec<_> =
            key.pairs.iter().map(|pair| format!("{} IS NOT NULL", child.columns[pair.1].quoted())).collect();
        self.connection.has_rows(&format!("SELECT FROM {} WHERE {}", child.rows(), set.join(" AND ")))
    }

    fn begin(&mut self, plan: &Plan<'_>, source: &dyn Source, groups: &[Vec<Shipment<'_>>], _: &Staging) -> Result<()> {
        // A delete shares the selection's snapshot, so it fails rather than remove a row that has changed since.
        let begin = match source.snapshot().filter(|_| plan.deletes()) {
            Some(name) => format!("BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT {}", literal(name)),
            // Later steps may select rows within it.
            None if self.rehearsal.is_some() => "BEGIN ISOLATION LEVEL REPEATABLE READ".into(),
            None => "BEGIN ISOLATION LEVEL READ COMMITTED".into(),
        };
        self.connection.begin_writing(&begin)?;
        self.connection
            .execute(&format!("SET CONSTRAINTS ALL DEFERRED; SET check_function_bodies = off; {WORKING_MEMORY}"))?;
        self.clear(groups)?;
        self.changed = groups.iter().flatten().map(|shipment| shipment.table.name.clone()).collect();
        self.tolerates_orphans = plan.step.foreign_keys == ForeignKeys::None || !source.is_database();
        let missing = groups.iter().flatten().filter(|shipment| self.catalog.find(&shipment.table.name).is_none());
        let missing: Vec<_> = missing.map(|shipment| shipment.index).collect();
        if !missing.is_empty() {
            let definitions =
                source.definitions(&missing)?.unwrap_or_else(|| Definitions::of_files(&plan.schema, &missing));
            self.parts = definitions.create(&self.connection)?;
            (self.catalog, self.created) = (Catalog::read(&self.connection)?, missing.into_iter().collect());
        }
        Ok(())
    }

    fn new_keys(&self, shipment: &Shipment<'_>, column: usize) -> Result<NewKeys> {
        let (table, stored) = self.table(shipment)?;
        let column = &stored.columns[table.column(&shipment.table.columns[column].name).map_err(Problem::refused)?];
        let generator =
            generators(&self.connection, [stored].into_iter())?.into_iter().find(|own| own.column == column.name);
        if let Some(generator) = generator.filter(|generator| self.rehearsal.is_none() || !generator.uses_a_sequence())
        {
            return generator.draw(&self.connection, stored, shipment.rows.len());
        }
        // Text that is no number cannot equal one that is.
        let (name, rows) = (column.quoted(), stored.rows());
        let query =
            format!("SELECT coalesce(max({name}::text::numeric), 0) FROM {rows} WHERE {name}::text ~ '^[0-9]+$'");
        Ok(NewKeys::After(
            self.connection.value(&query)?.and_then(|greatest| greatest.parse().ok()).unwrap_or(i64::MAX),
        ))
    }

    fn apply(&mut self, group: &[Shipment<'_>], feed: &Feed) -> Result<Vec<Rows>> {
        self.apply_group(group, feed).map_err(in_tables(group))
    }

    fn finish(&mut self, shipments: &[&Shipment<'_>]) -> Result<Vec<String>> {
        self.connection.execute("SET CONSTRAINTS ALL IMMEDIATE")?;
        let mut notes = indexmap::IndexSet::new();
        for part in self.parts.iter().filter(|part| part.stage != Stage::Index) {
            let child = shipments.iter().find(|shipment| shipment.index == part.table);
            match child.filter(|_| part.stage == Stage::ForeignKey) {
                Some(child) => notes.extend(self.add_foreign_key(part, &child.table.name)?),
                None => self.connection.execute(&part.statement)?,
            }
        }
        let filled = shipments
            .iter()
            .filter(|shipment| shipment.fill.is_some() && !shipment.rows.is_empty() && self.rehearsal.is_none());
        let filled = filled.map(|shipment| Ok(self.table(shipment)?.1)).collect::<Result<Vec<_>>>()?;
        for generator in generators(&self.connection, filled.iter().copied())? {
            for table in filled.iter().filter(|table| table.oid == generator.table) {
                if let Err(problem) = generator.catch_up(&self.connection, table)? {
                    let column = format!("{}.{}", table.quoted(), generator.column);
                    notes
                        .insert(format!("the sequence of {column} was not moved past its values: {}", problem.message));
                }
            }
        }
        Ok(notes.into_iter().collect())
    }

    fn receipt(&self) -> Result<Option<String>> {
        Ok(self.connection.value("SELECT txid_current()")?.map(|id| format!("{} {id}", self.identity)))
    }

    fn has_committed(&self, receipt: &str) -> Result<Option<bool>> {
        let own = receipt.split_once(' ').filter(|(identity, _)| *identity == self.identity);
        let Some(id) = own.and_then(|(_, id)| id.parse::<u64>().ok()) else { return Ok(Some(false)) };
        loop {
            match self.connection.value(&format!("SELECT txid_status({id})"))?.as_deref() {
                // The server has not yet noticed that its client is gone.
                Some("in progress") => std::thread::sleep(Duration::from_millis(50)),
                status => return Ok(status.map(|status| status == "committed")),
            }
        }
    }

    fn commit(&mut self) -> Result<Changes> {
        self.rehearsal.map_or_else(|| self.connection.commit(), |rehearsal| rehearsal.keep(&self.connection))?;
        Ok(Changes::default())
    }
}
