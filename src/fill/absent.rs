//! An optional column that a delivery lacks: an update leaves it as it is.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit, when};
use serde::{Deserialize, Serialize};

use super::Target;
use crate::engine::{Engine, LakeTable};
use crate::error::Result;
use crate::lake::{BATCH_ID, DELIVERY_ID, DataFile, Staging, by_names};
use crate::task::Sink;

impl Target<'_> {
    /// Gives each incoming row the table's value of the columns that are `absent` from its delivery.
    pub(crate) fn keep_absent_columns(
        &self,
        engine: &Engine,
        absent: &BTreeMap<u64, Vec<String>>,
        existing: &[DataFile],
        incoming: &[DataFile],
    ) -> Result<Vec<DataFile>> {
        let (store, schema, key) = (self.staging.store(), self.schema, self.identifier.columns.fields());
        let column = |side: &str, name: &str| Column::new(Some(side), name);
        let value = |name: &String| {
            let [new, old] = ["new", "old"].map(|side| Expr::from(column(side, name)));
            let lacking = absent.iter().filter(|(_, columns)| columns.contains(name));
            let lacking: Vec<_> = lacking.map(|(delivery, _)| lit(*delivery as i64)).collect();
            if lacking.is_empty() {
                return Ok(new);
            }
            let is_absent = Expr::from(column("new", DELIVERY_ID)).in_list(lacking, false);
            Ok(when(is_absent.and(Expr::from(column("old", BATCH_ID)).is_not_null()), old).otherwise(new)?.alias(name))
        };
        let values = schema.fields().iter().map(|field| value(field.name())).collect::<Result<Vec<_>>>()?;
        let scan = |side, files| {
            LogicalPlanBuilder::scan(
                side,
                datafusion::datasource::provider_as_source(LakeTable::of(store, schema, files)),
                None,
            )
        };
        let on = ["new", "old"].map(|side| key.iter().map(|field| column(side, field.name())).collect::<Vec<_>>());
        let joined = scan("new", incoming)?.join_detailed(
            scan("old", existing)?.build()?,
            JoinType::Left,
            on.into(),
            None,
            NullEquality::NullEqualsNothing,
        )?;
        // A hash join cannot spill.
        let session =
            engine.session(store, |config| config.set_bool("datafusion.optimizer.prefer_hash_join", false))?;
        let storing = Storing { staging: self.staging.clone(), schema: schema.clone() };
        Ok(engine.pour(&session, joined.project(values)?.build()?, &storing)?.concat())
    }
}

/// Writes a query's rows as they are.
#[derive(Serialize, Deserialize)]
pub(crate) struct Storing {
    staging: Staging,
    #[serde(with = "by_names")]
    schema: SchemaRef,
}

impl Sink for Storing {
    const IS_WHOLE: bool = false;
    type Output = Vec<DataFile>;

    fn take(&self, rows: &mut dyn Iterator<Item = Result<RecordBatch>>) -> Result<Vec<DataFile>> {
        let mut writer = self.staging.writer(self.schema.clone());
        for batch in rows {
            writer.write(batch?.columns(), None)?;
        }
        writer.finish()
    }
}
