//! Which entries an action is about.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::DataType;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlanBuilder, ident};

use crate::engine::{Engine, Produced};
use crate::error::{Problem, Result};
use crate::exec::sealed::{SEALED, is_source_column};
use crate::fill::columns;
use crate::lake::{Area, Lake};
use crate::quarantine::{self, Ids, Open, QUARANTINE_ID};
use crate::rules::{Rule, Scope};

/// Some of an entity's open entries. With neither part, it is all of them.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Only these, each of which must be open.
    pub ids: Vec<i64>,
    /// Only those for which this Spark SQL condition is true. Source columns are text, as they arrived.
    pub condition: Option<String>,
}

impl Choice {
    pub(crate) fn ids(&self, lake: &Lake, entity: &str, open: &Open) -> Result<Ids> {
        let (fields, mut scope) = (open.schema.fields(), Scope::new());
        fields.iter().for_each(|field| _ = scope.add(None, field.name(), field.data_type().clone()));
        let invalid =
            |problem: Problem| Problem { message: format!("in `--where`: {}", problem.message), ..problem }.invalid();
        let rule = self
            .condition
            .as_ref()
            .map(|sql| Rule::predicate(sql, &scope).map_err(|error| invalid(error.into())))
            .transpose()?;
        let read: Vec<&str> = rule.iter().flat_map(Rule::columns).map(|at| fields[*at].name().as_str()).collect();
        let sealed =
            (fields.find(SEALED).is_some() && read.iter().any(|name| is_source_column(name))).then_some(SEALED);

        let (named, mut chosen) = (Ids::from_iter(self.ids.iter().copied()), Ids::default());
        let mut missing = named.clone();
        for entries in open.read(&columns(&open.schema, [QUARANTINE_ID].into_iter().chain(read).chain(sealed))?) {
            let entries = quarantine::unseal(entries?)?;
            let unread = new_null_array(&DataType::Null, entries.num_rows());
            let inputs: Vec<ArrayRef> =
                fields.iter().map(|f| entries.column_by_name(f.name()).unwrap_or(&unread).clone()).collect();
            // Entries are here because their values are odd, so one that the condition cannot read is just not chosen.
            let truth = rule.as_ref().map(|rule| rule.evaluate(&inputs, entries.num_rows()).values);
            for (row, id) in quarantine::ids_of(&entries).iter().enumerate() {
                let is_named = named.is_empty() || missing.remove(id);
                if is_named && truth.as_ref().is_none_or(|truth| truth.is_valid(row) && truth.as_boolean().value(row)) {
                    chosen.insert(*id);
                }
            }
        }
        let Some(id) = missing.iter().min() else { return Ok(chosen) };
        let resolved = lake.snapshot().files(&Area::Resolved.table(entity));
        Err(if quarantine::read_ids(lake.store(), resolved)?.contains(id) {
            Problem::new(format!("the entry {id} is closed"))
                .hint(format!("`resolved.{entity}` says how and when"))
                .refused()
        } else {
            Problem::new(format!("`{entity}` has no quarantine entry {id}")).refused()
        })
    }
}

/// Every column of some entries as they are stored, in order of id.
pub(crate) fn sorted<'a>(
    engine: &'a Engine,
    lake: &Lake,
    open: &Open,
    ids: Ids,
    limit: Option<usize>,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<'a>> {
    let (entries, ids) = (open.clone(), Arc::new(ids));
    let table = StreamingTable::try_new(
        open.schema.clone(),
        vec![Produced::partition(&open.schema, move || entries.chosen(&ids))],
    )?;
    let plan = LogicalPlanBuilder::scan("entries", provider_as_source(Arc::new(table)), None)?;
    let plan = plan.sort([ident(QUARANTINE_ID).sort(true, true)])?.limit(0, limit)?.build()?;
    engine.query(&engine.session(lake.store(), |config| config)?, plan)
}
