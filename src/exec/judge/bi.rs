//! The columns of `bi/<entity>`. The judge tries them, so that a row on which one fails is quarantined alone.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::hearing::told;
use crate::rules::{Evaluated, RowError, Rule};

/// One column for analysts.
#[derive(Clone, Debug)]
pub(crate) struct BiColumn {
    pub name: String,
    /// Reads the table's columns.
    pub value: Rule,
    /// Each reads one column: the result of the rule before it.
    pub finishes: Vec<Rule>,
}

impl BiColumn {
    pub(crate) fn data_type(&self) -> &DataType {
        self.finishes.last().unwrap_or(&self.value).data_type()
    }

    /// Its values for some rows of the table, and the rows for which it fails.
    pub(crate) fn evaluate(&self, table: &[ArrayRef], rows: usize) -> Evaluated {
        let mut result = self.value.evaluate(table, rows);
        for finish in &self.finishes {
            let next = finish.evaluate(&[result.values], rows);
            result.values = next.values;
            result.errors.extend(next.errors);
        }
        result
    }

    /// Why a row on which it fails is quarantined.
    pub(crate) fn reason(&self, error: RowError, hides_values: bool) -> String {
        self.complaint() + &told(error, hides_values)
    }

    /// Whether a reason starts with one of its own.
    pub(crate) fn has_given(&self, reason: &str) -> bool {
        reason.starts_with(&self.complaint())
    }

    fn complaint(&self) -> String {
        format!("the BI column {} cannot be made by `{}`: ", self.name, self.value.sql().trim())
    }
}

/// A column that reads only attributes as the judge leaves them.
#[derive(Debug)]
pub(crate) struct BiTrial {
    pub column: BiColumn,
    /// For each of the table's first columns, the attribute that it is.
    pub attributes: Vec<usize>,
}
