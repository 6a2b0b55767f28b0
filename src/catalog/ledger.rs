//! The schema `ledger`. A table is made only when a query names it.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use async_trait::async_trait;
use datafusion::catalog::{MemTable, SchemaProvider, TableProvider};
use serde::Serialize;

use super::rows::{BatchRow, CheckRow, DeliveryRow, ProcessRow, SourceRow};
use crate::error::Result;
use crate::lake::{BatchKind, Lake, Rows};
use crate::model::Type;

/// Each table's columns. They are text unless marked: `#` a number, `@` a time, `?` a boolean, `*` a list.
const TABLES: [(&str, &str); 5] = [
    (
        "batches",
        "batch_id# kind pipeline step entity source fill status started_at@ finished_at@ model_version# read# \
         filtered# quarantined# accepted# inserted# updated# unchanged# discarded# superseded# created# linked# \
         deleted# inputs* actor reason run_name rolled_back_by# error",
    ),
    (
        "deliveries",
        "delivery_id# batch_id# step entity status path bytes# fingerprint records# position extends# replaces#* \
         extra_columns* input_batches#* loaded_at@ rolled_back_by#",
    ),
    ("checks", "batch_id# delivery_id# step kind name passed? rows# detail"),
    (
        "sources",
        "step entity source locations* order_by expect deliveries# last_delivery_id# last_path last_loaded_at@",
    ),
    ("processes", "pipeline step kind entity status note batches# last_batch_id# last_succeeded_at@ definition"),
];

#[derive(Debug)]
pub(super) struct LedgerSchema {
    lake: Arc<Lake>,
    made: [OnceLock<Arc<MemTable>>; TABLES.len()],
}

/// A row with more columns.
#[derive(Serialize)]
struct Wider<A, B> {
    #[serde(flatten)]
    row: A,
    #[serde(flatten)]
    more: B,
}

#[derive(Serialize)]
struct Inputs {
    input_batches: Option<Vec<u64>>,
}

impl LedgerSchema {
    pub(super) fn of(lake: Arc<Lake>) -> Self {
        Self { lake, made: Default::default() }
    }

    fn rows(&self, name: &str, columns: &str) -> Result<RecordBatch> {
        let (lake, ledger) = (&*self.lake, self.lake.ledger());
        match name {
            "batches" => {
                let flat = |row: BatchRow| Wider::<_, Rows> { more: row.rows.clone(), row };
                let rows = ledger.batches()?.into_iter().map(|batch| BatchRow::of(lake, batch).map(flat));
                table(columns, &rows.collect::<Result<Vec<_>>>()?)
            }
            "deliveries" => {
                let mut rows = Vec::new();
                for batch in ledger.batches()? {
                    for delivery in &batch.deliveries {
                        let inputs =
                            (batch.kind == BatchKind::Aggregate).then(|| ledger.inputs_of(batch)).transpose()?;
                        let input_batches = inputs.map(|inputs| inputs.iter().map(|input| input.id).collect());
                        rows.push(Wider {
                            row: DeliveryRow::of(lake, batch, delivery)?,
                            more: Inputs { input_batches },
                        });
                    }
                }
                table(columns, &rows)
            }
            "checks" => table(columns, &Vec::from_iter(ledger.batches()?.into_iter().flat_map(CheckRow::all_of))),
            "sources" => table(columns, &SourceRow::all(lake)?),
            _ => table(columns, &ProcessRow::all(lake)?),
        }
    }
}

fn table(columns: &str, rows: &[impl Serialize]) -> Result<RecordBatch> {
    let field = |column: &str| {
        let kind = match column.trim_end_matches('*').chars().last() {
            Some('#') => Type::Integer,
            Some('@') => Type::Timestamp,
            Some('?') => Type::Boolean,
            _ => Type::Character,
        };
        let data_type =
            if column.ends_with('*') { DataType::new_list(kind.data_type(), true) } else { kind.data_type() };
        Field::new(column.trim_end_matches(['#', '@', '?', '*']), data_type, true)
    };
    let schema = Arc::new(Schema::new(columns.split_whitespace().map(field).collect::<Vec<_>>()));
    let mut decoder = arrow::json::ReaderBuilder::new(schema.clone()).build_decoder()?;
    decoder.serialize(rows)?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema)))
}

#[async_trait]
impl SchemaProvider for LedgerSchema {
    fn table_names(&self) -> Vec<String> {
        TABLES.map(|(name, _)| name.into()).into()
    }

    fn table_exist(&self, name: &str) -> bool {
        TABLES.iter().any(|(own, _)| *own == name)
    }

    async fn table(&self, name: &str) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        let Some(((_, columns), made)) = TABLES.iter().zip(&self.made).find(|((own, _), _)| *own == name) else {
            return Ok(None);
        };
        if made.get().is_none() {
            let rows = self.rows(name, columns)?;
            let _ = made.set(MemTable::try_new(rows.schema(), vec![vec![rows]])?.into());
        }
        Ok(made.get().map(|table| table.clone() as _))
    }
}
