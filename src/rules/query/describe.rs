//! `DESCRIBE`, with Spark's names for types.

use datafusion::common::Result;
use datafusion::logical_expr::{DescribeTable, LogicalPlan, LogicalPlanBuilder, col, lit};

use crate::rules::types::{canonical, type_name};

pub(super) fn describe(DescribeTable { schema, .. }: &DescribeTable) -> Result<LogicalPlan> {
    let rows = schema.fields().iter().map(|field| {
        let kind = canonical(field.data_type()).unwrap_or_else(|| field.data_type().clone());
        vec![lit(field.name().as_str()), lit(type_name(&kind))]
    });
    let names = [col("column1").alias("col_name"), col("column2").alias("data_type")];
    LogicalPlanBuilder::values(rows.collect())?.project(names)?.build()
}
