//! `aggregate` and `check` steps.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::TableReference;
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;

use super::run::StepRun;
use super::{BatchReport, Status};
use crate::engine::Engine;
use crate::error::{Problem, Result};
use crate::lake::{Area, BatchKind, BatchRecord, BatchStatus, Changes, DeliveryRecord, Lake, Topic};
use crate::model::{Fill, Step};
use crate::{aggregate, catalog, rules};

/// A step's query, and the tables that it names.
pub(super) struct Query<'a> {
    pub step: &'a Step,
    pub sql: &'a str,
    /// Each as its area, if it names one, and its name, in lower case.
    pub tables: Vec<(Option<String>, String)>,
}

impl<'a> Query<'a> {
    pub(super) fn of(step: &'a Step) -> Result<Self> {
        let sql = step.query.as_deref().unwrap_or_default();
        let tables = rules::tables_read(sql).map_err(|error| step.origin.invalid("query", error.into()))?;
        Ok(Self { step, sql, tables })
    }

    /// The entities whose tables it reads, in lower case.
    pub(super) fn entities(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().filter(|table| !is_of_ledger(table)).map(|(_, name)| name.as_str())
    }

    /// Plans it before any step has run. `coming` are the entities that earlier steps write, with their tables'
    /// columns where those are known. If they are not, it is planned only when it runs.
    pub(super) fn rehearse(
        &self,
        lake: &Lake,
        engine: &Engine,
        coming: &HashMap<String, Option<SchemaRef>>,
    ) -> Result<Option<LogicalPlan>> {
        let session = catalog::session(engine, lake)?;
        for (area, name) in self.tables.iter().filter(|table| !is_of_ledger(table)) {
            match coming.get(name) {
                None => {}
                Some(Some(schema)) if area.as_ref().is_none_or(|area| area == Area::Data.name()) => {
                    session.register_table(TableReference::bare(&**name), Arc::new(EmptyTable::new(schema.clone())))?;
                }
                Some(_) => return Ok(None),
            }
        }
        self.plan(&session, engine).map(Some).map_err(Problem::invalid)
    }

    fn plan(&self, session: &SessionContext, engine: &Engine) -> Result<LogicalPlan, Problem> {
        let plan = engine.wait(rules::plan_query(&session.state(), self.sql));
        plan.map_err(|error| self.step.origin.locate("query", error.into()))
    }

    pub(super) fn table_schema(&self, plan: &LogicalPlan) -> Result<SchemaRef> {
        let invalid = |key| move |problem| self.step.origin.invalid(key, problem);
        let schema = aggregate::table_schema(plan.schema().as_arrow()).map_err(invalid("query"))?;
        aggregate::identifier(&self.step.key, &schema).map_err(invalid("key"))?;
        Ok(schema)
    }

    /// The entities that it reads, as the lake spells them.
    fn inputs(&self, lake: &Lake) -> BTreeSet<String> {
        let stored = lake.snapshot().tables().map(|(id, _)| id.entity());
        stored
            .filter(|entity| self.entities().any(|read| read.eq_ignore_ascii_case(entity)))
            .map(String::from)
            .collect()
    }

    /// What it would be computed from. The fingerprint changes with the query, and with any batch that changes an input.
    fn delivery(&self, lake: &Lake, inputs: &BTreeSet<String>) -> Result<DeliveryRecord> {
        let mut identity = format!("{:?} {:?} {}", self.step.fill, &*self.step.key, self.sql);
        for entity in inputs {
            let changes = |batch: &BatchRecord| batch.kind.changes_rows() && batch.changed.contains(entity);
            identity += &format!(" {:?}", lake.ledger().last(Topic::Entity(entity), changes)?.map(|batch| batch.id));
        }
        if self.tables.iter().any(is_of_ledger) {
            identity += &format!(" {}", lake.snapshot().version);
        }
        Ok(DeliveryRecord {
            path: format!("query of {}", Vec::from_iter(inputs.iter().map(String::as_str)).join(", ")),
            fingerprint: format!("{:032x}", twox_hash::XxHash3_128::oneshot(identity.as_bytes())),
            ..DeliveryRecord::default()
        })
    }
}

fn is_of_ledger((area, _): &(Option<String>, String)) -> bool {
    area.as_deref() == Some(catalog::LEDGER)
}

impl StepRun<'_> {
    /// One attempt at an aggregate or a check. `None` if it was overtaken.
    pub(super) fn query(&self, lake: &mut Lake, query: &Query<'_>) -> Result<Option<BatchReport>> {
        let (engine, entity) = (self.engine, &self.planned.entity);
        let mut record = self.record(if entity.is_empty() { BatchKind::Check } else { BatchKind::Aggregate });
        record.inputs = query.inputs(lake);
        record.inputs.remove(entity);
        if record.kind == BatchKind::Aggregate {
            let mut delivery = query.delivery(lake, &record.inputs)?;
            let counts = |batch: &BatchRecord| {
                batch.entity == *entity && batch.has_committed() && batch.rolled_back.is_none_or(|mark| !mark.redo)
            };
            let last = lake.ledger().last(Topic::Step(&record.step), counts)?;
            let is_same =
                |last: &&BatchRecord| last.deliveries.iter().any(|old| old.fingerprint == delivery.fingerprint);
            if let Some(last) = last.filter(is_same).filter(|_| !self.options.reload) {
                let is_out = last.status == BatchStatus::RolledBack;
                let note =
                    "it was rolled back, and stays out until an input or the query changes, or `--reload` is given";
                let notes = Vec::from_iter(is_out.then(|| note.into()));
                return Ok(Some(BatchReport { status: Status::Skipped, notes, ..self.planned.report() }));
            }
            let mode = query.step.fill.unwrap_or(Fill::Replace);
            let again =
                last.filter(is_same).filter(|_| mode != Fill::Replace).into_iter().flat_map(|last| &last.deliveries);
            // The rollback of a delivery brought back the one that it had replaced.
            delivery.replaces = again
                .flat_map(|old| if old.rolled_back.is_some() { old.replaces.clone() } else { vec![old.id] })
                .collect();
            (record.fill, record.deliveries) = (Some(mode), vec![delivery]);
        }
        let ended = lake.transact(record, |lake, record, staging| {
            let session = catalog::session(engine, lake)?;
            let plan = query.plan(&session, engine).map_err(Problem::refused)?;
            if record.kind == BatchKind::Check {
                return aggregate::check(engine.query(&session, plan)?, record).map(|()| Changes::default());
            }
            let schema = query.table_schema(&plan)?;
            let rows = aggregate::write((engine, &session, plan), &schema, record, staging)?;
            aggregate::fill((&schema, rows), &query.step.key, record, (lake, engine, staging))
        })?;
        Ok(self.report(ended))
    }
}
