//! Which entries an action is about.

use arrow::array::{AsArray, BooleanArray, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, SchemaRef};

use crate::error::{Problem, Result};
use crate::exec::sealed::{SEALED, is_source_column};
use crate::fill::columns;
use crate::lake::{Area, Lake};
use crate::quarantine::{self, Ids, Open, QUARANTINE_ID};
use crate::rules::{Rule, Scope};

/// Some of an entity's open entries, or some golden records. With neither part, it is all of them.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Only these, each of which must be there.
    pub ids: Vec<i64>,
    /// Only those for which this Spark SQL condition is true. An entry's source columns are text, as they arrived.
    pub condition: Option<String>,
}

/// A `--where`, ready to test rows of one table.
pub(super) struct Condition {
    schema: SchemaRef,
    rule: Option<Rule>,
}

impl Condition {
    /// With no `sql`, it is true of every row.
    pub(super) fn new(sql: Option<&str>, schema: &SchemaRef) -> Result<Self> {
        let mut scope = Scope::new();
        schema.fields().iter().for_each(|field| _ = scope.add(None, field.name(), field.data_type().clone()));
        let invalid =
            |problem: Problem| Problem { message: format!("in `--where`: {}", problem.message), ..problem }.invalid();
        let rule = sql.map(|sql| Rule::predicate(sql, &scope).map_err(|error| invalid(error.into()))).transpose()?;
        Ok(Self { schema: schema.clone(), rule })
    }

    /// The columns that it reads.
    pub(super) fn columns(&self) -> impl Iterator<Item = &str> {
        self.rule.iter().flat_map(Rule::columns).map(|at| self.schema.field(*at).name().as_str())
    }

    /// The rows for which it is true. Entries have odd values, so a row that it cannot read is just not chosen.
    pub(super) fn test(&self, rows: &RecordBatch) -> BooleanArray {
        let Some(rule) = &self.rule else { return vec![true; rows.num_rows()].into() };
        let unread = new_null_array(&DataType::Null, rows.num_rows());
        let inputs = self.schema.fields().iter().map(|field| rows.column_by_name(field.name()).unwrap_or(&unread));
        let truth = rule.evaluate(&Vec::from_iter(inputs.cloned()), rows.num_rows()).values;
        truth.as_boolean().iter().map(|truth| Some(truth == Some(true))).collect()
    }
}

impl Choice {
    /// Just these, or all if there are none.
    pub fn of(ids: Vec<i64>) -> Self {
        Self { ids, condition: None }
    }

    pub(crate) fn ids(&self, lake: &Lake, entity: &str, open: &Open) -> Result<Ids> {
        let condition = Condition::new(self.condition.as_deref(), &open.schema)?;
        let sealed =
            (open.schema.index_of(SEALED).is_ok() && condition.columns().any(is_source_column)).then_some(SEALED);
        let read = [QUARANTINE_ID].into_iter().chain(condition.columns()).chain(sealed);

        let (named, mut chosen) = (Ids::from_iter(self.ids.iter().copied()), Ids::default());
        let mut missing = named.clone();
        for entries in open.read(&columns(&open.schema, read)?) {
            let entries = quarantine::unseal(entries?)?;
            for (id, is_true) in quarantine::ids_of(&entries).iter().zip(condition.test(&entries).values()) {
                if (named.is_empty() || missing.remove(id)) && is_true {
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
            Problem::new(format!("`{entity}` has no quarantine entry {id}")).invalid()
        })
    }
}
