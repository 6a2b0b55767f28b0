//! Finding the golden records that lack a required value. Only the loss of a link can leave one so.

use arrow::array::Array;

use super::HubStore;
use super::segment::integers;
use crate::error::Result;

impl HubStore<'_> {
    /// For each required field that some of the records with these `ids` lack, its name and those records.
    pub(crate) fn lacking_required(&self, mut ids: Vec<i64>) -> Result<Vec<(&str, Vec<i64>)>> {
        ids.sort_unstable();
        let mut found = Vec::new();
        for (column, field) in (1..).zip(&self.plan.fields).filter(|(_, field)| field.attribute.required) {
            let (table, mut lacking) = (self.tables.golden.project(&[0, column])?, Vec::new());
            for (files, ids) in self.by_segment(&ids) {
                let rows = table.read(&self.staging, &files.golden)?;
                let empty = integers(rows.column(0)).iter().enumerate().filter(|(row, _)| rows.column(1).is_null(*row));
                lacking.extend(empty.map(|(_, id)| *id).filter(|id| ids.binary_search(id).is_ok()));
            }
            found.extend((!lacking.is_empty()).then_some((field.name(), lacking)));
        }
        Ok(found)
    }
}
