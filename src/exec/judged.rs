//! Rows that have been through the judge: their values, their verdicts and their source text, side by side.
//!
//! Nothing is filtered out before the writer, so that any later stage can still quarantine a row as it arrived.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, RecordBatch, StringViewArray, UInt8Array, UInt32Array, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, UInt8Type};

use super::Verdict;
use crate::error::Result;
use crate::lake::{DELIVERY_ID, ROW};
use crate::text::{self, Text};

/// The quality rules that a row broke, with [`WARNING_SEPARATOR`] between them.
pub(crate) const WARNINGS: &str = "_warnings";
pub(super) const WARNING_SEPARATOR: &str = "; ";
pub(super) const VERDICT: &str = "_verdict";
pub(super) const REASON: &str = "_reason";
/// The judge's counts for a whole run of rows, carried by the first of them.
pub(super) const FINDINGS: &str = "_findings";
/// Prefixes of columns that exist once per attribute or source column.
pub(super) const SOURCE: &str = "_source.";
pub(super) const IMPUTED: &str = "_imputed.";
pub(super) const MEASURED: &str = "_measured.";
pub(super) const PRESENT: &str = "_present.";
pub(super) const EDITS: &str = "_edits.";

/// Where the judge's columns are. The attributes in use come first, in the model's order.
#[derive(Debug)]
pub(crate) struct Layout {
    pub(super) verdict: usize,
    pub(super) reason: usize,
    pub(super) findings: usize,
    pub(super) warnings: Option<usize>,
    pub(super) imputed: Vec<(String, usize)>,
    pub(super) measured: Vec<(String, usize)>,
    delivery_id: usize,
    row: usize,
    source: std::collections::HashMap<String, usize>,
    present: Vec<(String, usize)>,
}

impl Layout {
    pub(crate) fn of(schema: &Schema) -> Result<Arc<Self>> {
        let prefixed = |prefix: &'static str| {
            let fields = schema.fields().iter().enumerate();
            fields.filter_map(move |(index, field)| Some((field.name().strip_prefix(prefix)?.to_owned(), index)))
        };
        Ok(Arc::new(Self {
            verdict: schema.index_of(VERDICT)?,
            reason: schema.index_of(REASON)?,
            findings: schema.index_of(FINDINGS)?,
            warnings: schema.index_of(WARNINGS).ok(),
            imputed: prefixed(IMPUTED).collect(),
            measured: prefixed(MEASURED).collect(),
            delivery_id: schema.index_of(DELIVERY_ID)?,
            row: schema.index_of(ROW)?,
            source: prefixed(SOURCE).collect(),
            present: prefixed(PRESENT).collect(),
        }))
    }
}

/// A run of judged rows from one delivery.
#[derive(Clone, Debug)]
pub(crate) struct Judged {
    pub(super) batch: RecordBatch,
    pub(super) layout: Arc<Layout>,
}

impl Judged {
    pub(crate) fn new(batch: RecordBatch, layout: Arc<Layout>) -> Self {
        Self { batch, layout }
    }

    pub(crate) fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub(crate) fn slice(&self, rows: std::ops::Range<usize>) -> Self {
        Self::new(self.batch.slice(rows.start, rows.len()), self.layout.clone())
    }

    /// The memory that the rows hold on to. A buffer that several columns share counts once.
    pub(crate) fn memory_size(&self) -> usize {
        let mut buffers = std::collections::HashMap::new();
        let mut arrays: Vec<_> = self.batch.columns().iter().map(|column| column.to_data()).collect();
        while let Some(array) = arrays.pop() {
            buffers.extend(array.buffers().iter().map(|buffer| (buffer.as_ptr(), buffer.len())));
            arrays.extend_from_slice(array.child_data());
        }
        buffers.into_values().sum()
    }

    /// The values of the model's `attribute`th attribute in use.
    pub(crate) fn value(&self, attribute: usize) -> &ArrayRef {
        self.batch.column(attribute)
    }

    /// Which rows did not omit an attribute. Only a hub's rows can omit one.
    pub(crate) fn present(&self, attribute: usize) -> BooleanBuffer {
        match self.layout.present.get(attribute) {
            Some((_, column)) => self.batch.column(*column).as_boolean().values().clone(),
            None => BooleanBuffer::new_set(self.len()),
        }
    }

    /// An edit for each item of a collection, and null in the rows whose items have no operations.
    pub(crate) fn edits(&self, collection: &str) -> Option<&ListArray> {
        Some(self.batch.column_by_name(&format!("{EDITS}{collection}"))?.as_list())
    }

    /// Some of the rows.
    pub(crate) fn take(&self, rows: &UInt32Array) -> Result<Self> {
        Ok(Self::new(arrow::compute::take_record_batch(&self.batch, rows)?, self.layout.clone()))
    }

    /// The records that these rows were judged from, as if they lacked the `omitted` attributes.
    pub(super) fn records(&self, omitted: &[&str]) -> Result<RecordBatch> {
        let own = |(field, column): (&Arc<Field>, &ArrayRef)| {
            let is_lineage = [DELIVERY_ID, ROW].contains(&field.name().as_str());
            let name = if is_lineage { field.name() } else { field.name().strip_prefix(SOURCE)? };
            let absent = omitted.contains(&name).then(|| new_null_array(&DataType::Utf8View, self.len()));
            let column = absent.unwrap_or_else(|| column.clone());
            Some((Field::clone(field).with_name(name).with_data_type(column.data_type().clone()), column))
        };
        let (mut fields, mut columns): (Vec<_>, Vec<_>) =
            self.batch.schema_ref().fields().iter().zip(self.batch.columns()).filter_map(own).unzip();
        fields.push(Field::new(crate::input::FAULT, text::data_type(), true));
        let whole = self.source(crate::input::RECORD);
        let unsplit = (0..self.len()).filter(|row| whole.is_some_and(|records| records.is_valid(*row)));
        columns.push(Arc::new(text::sparse(self.len(), unsplit.map(|row| (row, self.reason(row))))));
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }

    /// A hub's `_op` column as it arrived: null where the delivery has none.
    pub(crate) fn operations(&self) -> Option<&StringViewArray> {
        self.source(crate::input::OPERATION)?.as_string_view_opt()
    }

    /// The source column of an attribute, `_op` or `_record`, as it arrived.
    pub(crate) fn source(&self, name: &str) -> Option<&ArrayRef> {
        self.layout.source.get(name).map(|column| self.batch.column(*column))
    }

    pub(crate) fn verdict(&self, row: usize) -> Verdict {
        Verdict::from_code(self.verdict_codes()[row])
    }

    pub(super) fn verdict_codes(&self) -> &[u8] {
        self.batch.column(self.layout.verdict).as_primitive::<UInt8Type>().values()
    }

    /// The rows that go to quarantine, in order.
    pub(crate) fn rejected_rows(&self) -> impl Iterator<Item = usize> + use<> {
        let codes = self.verdict_codes();
        let rejected = BooleanBuffer::collect_bool(codes.len(), |row| codes[row] > Verdict::Filtered as u8);
        rejected.set_indices().collect::<Vec<_>>().into_iter()
    }

    /// The columns, with some more failures, each a row and a reason. A delete or a filtered row cannot fail now.
    pub(crate) fn rejecting(&self, verdict: Verdict, failures: impl Iterator<Item = (usize, String)>) -> Vec<ArrayRef> {
        let mut columns = self.batch.columns().to_vec();
        let can_fail = |(row, _): &(usize, String)| !matches!(self.verdict(*row), Verdict::Filtered | Verdict::Delete);
        let mut failures = failures.filter(can_fail).peekable();
        if failures.peek().is_some() {
            let mut verdicts = self.verdict_codes().to_vec();
            let mut reasons: Vec<_> = self.rejected_rows().map(|row| (row, self.reason(row).to_owned())).collect();
            for (row, reason) in failures {
                if self.verdict(row) == Verdict::Accepted {
                    verdicts[row] = verdict as u8;
                }
                reasons.push((row, reason));
            }
            columns[self.layout.reason] = Arc::new(join_reasons(verdicts.len(), reasons));
            columns[self.layout.verdict] = Arc::new(UInt8Array::from(verdicts));
        }
        columns
    }

    /// A sentence for each failure of the row, or nothing.
    pub(crate) fn reason(&self, row: usize) -> &str {
        text::get(self.reasons(), row).unwrap_or_default()
    }

    pub(super) fn reasons(&self) -> &Text {
        self.batch.column(self.layout.reason).as_dictionary()
    }

    /// The `_warnings` column, if the model can give any.
    pub(crate) fn warnings(&self) -> Option<&ArrayRef> {
        self.layout.warnings.map(|column| self.batch.column(column))
    }

    pub(crate) fn delivery_ids(&self) -> &[i64] {
        self.batch.column(self.layout.delivery_id).as_primitive::<Int64Type>().values()
    }

    pub(crate) fn row_numbers(&self) -> &[i64] {
        self.batch.column(self.layout.row).as_primitive::<Int64Type>().values()
    }

    pub(super) fn findings(&self) -> impl Iterator<Item = &str> {
        let column: &Text = self.batch.column(self.layout.findings).as_dictionary();
        let carriers = column.nulls().into_iter().flat_map(|nulls| nulls.valid_indices());
        let everyone = if column.nulls().is_none() { 0..column.len() } else { 0..0 };
        carriers.chain(everyone).filter_map(|row| text::get(column, row))
    }
}

/// The `_reason` column for some failures, which are in the order of their stages.
pub(super) fn join_reasons(rows: usize, mut reasons: Vec<(usize, String)>) -> Text {
    reasons.sort_by_key(|(row, _)| *row);
    reasons.dedup_by(|(row, later), (earlier_row, earlier)| {
        if row == earlier_row {
            earlier.extend(["; ", later]);
        }
        row == earlier_row
    });
    text::sparse(rows, reasons)
}
