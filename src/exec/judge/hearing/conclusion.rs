//! The stages that follow the verdicts, and the columns that the judge passes on.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, StringViewArray, UInt8Array, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::Int64Type;

use super::{Hearing, valid};
use crate::error::{Error, Result};
use crate::exec::Verdict;
use crate::exec::judge::fill_nulls;
use crate::exec::judged::join_reasons;
use crate::lake::DELIVERY_ID;
use crate::model::Impute;
use crate::text;

impl Hearing<'_> {
    /// Imputes, masks, adds the calendar, and returns the judge's own columns.
    pub(in crate::exec::judge) fn conclude(mut self) -> Result<Vec<ArrayRef>> {
        let flags = |bits: BooleanBuffer| Arc::new(BooleanArray::new(bits, None)) as ArrayRef;
        let mut columns = std::mem::take(&mut self.columns);
        columns.truncate(self.spoiled.len());
        for row in self.deletes.iter().filter(|_| !self.judge.is_hub).flat_map(BooleanBuffer::set_indices) {
            self.verdicts[row] = self.verdicts[row].max(Verdict::Delete as u8);
        }
        let mut imputed = Vec::new();
        for (index, attribute) in self.attributes() {
            let Some(imputation) = &attribute.imputation else { continue };
            let mut empty = !&valid(&columns[index]);
            if let Some(present) = self.present.get(index) {
                empty = BooleanBuffer::collect_bool(self.rows, |row| {
                    empty.value(row) && present.value(row) && self.spoiled[index].binary_search(&row).is_err()
                });
            }
            if imputation.method == Impute::Default {
                columns[index] = fill_nulls(&columns[index], &empty, &imputation.default)?;
            }
            imputed.push(flags(empty));
        }
        // Before the calendar and the parents, whose columns would otherwise give a masked value away.
        for (index, attribute) in self.attributes() {
            if let Some(mask) = attribute.mask {
                columns[index] = crate::mask::apply(mask, self.judge.mask_key.as_ref(), &columns[index])?;
            }
        }
        let mut measured = Vec::new();
        for (index, attribute) in self.attributes().filter(|(_, attribute)| attribute.is_measured) {
            let accepted = BooleanBuffer::collect_bool(self.rows, |row| self.verdicts[row] == Verdict::Accepted as u8);
            let deliveries = self.records[DELIVERY_ID].as_primitive::<Int64Type>().values();
            self.findings.totals.count(&attribute.name, &columns[index], deliveries, &accepted)?;
            measured.push(columns[index].clone());
        }
        if let Some(calendar) = &self.judge.calendar {
            columns.extend(calendar.columns(&columns[calendar.attribute].clone()));
        }
        columns.extend(measured);
        columns.extend(imputed);
        columns.extend(self.present.drain(..).map(flags));
        columns.extend(self.edits.drain(..).map(|(_, edits)| edits));
        if self.judge.warns {
            let any = NullBuffer::new(BooleanBuffer::collect_bool(self.rows, |row| self.warnings[row] != 0));
            let keys = UInt32Array::new(std::mem::take(&mut self.warnings).into(), Some(any));
            columns.push(Arc::new(text::from_parts(
                keys,
                Arc::new(StringViewArray::from_iter_values(&self.warning_texts)),
            )));
        }
        let findings = if self.rows == 0 {
            new_null_array(&text::data_type(), 0)
        } else {
            self.findings.delivery_id = self.lineage(DELIVERY_ID, 0) as u64;
            let json = serde_json::to_string(&self.findings).map_err(|error| Error::io("count the rows", error))?;
            Arc::new(text::sparse(self.rows, [(0, json)]))
        };
        let reasons = self.failures.into_iter().map(|failure| (failure.row, failure.reason)).collect();
        let reasons = Arc::new(join_reasons(self.rows, reasons));
        columns.extend([Arc::new(UInt8Array::from(self.verdicts)) as ArrayRef, reasons, findings]);
        Ok(columns)
    }
}
