//! What an orphan gets under `orphans: impute`.

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::FieldRef;

use super::Request;
use crate::compile::imputation;
use crate::error::Result;
use crate::exec::Nesting;
use crate::exec::judge::Imputation;
use crate::impute::filling;
use crate::lake::DataFile;

impl Request<'_> {
    /// For each nested column, what the parent's own rules would put in place of a null. `parents` are its rows.
    pub(super) fn stand_in(&self, nesting: &Nesting, parents: &[DataFile]) -> Result<Vec<ArrayRef>> {
        let value = |field: &FieldRef| match self.parents_rule(&nesting.entity, field.name())? {
            Some(rule) if rule.default.data_type() == field.data_type() => {
                filling(self.engine, self.staging.store(), &rule, field.name(), parents)
            }
            _ => Ok(new_null_array(field.data_type(), 1)),
        };
        nesting.parent_columns.fields()[nesting.child_keys.len()..].iter().map(value).collect()
    }

    /// The rule for a column of an entity, which may itself have been nested from further up.
    fn parents_rule(&self, entity: &str, column: &str) -> Result<Option<Imputation>> {
        let model =
            if entity == self.model.entity { Some(self.model.clone()) } else { self.snapshot().model(entity)? };
        let model = model.unwrap_or_default();
        if let Some(attribute) = model.attribute(column) {
            return Ok(imputation(&model, attribute).ok());
        }
        for (parent, inherited) in model.nested_from(column) {
            if let Some(rule) = self.parents_rule(parent, inherited)? {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }
}
