//! What the row stages would make of a file's first records.

use arrow::array::{Array, RecordBatch, StringViewArray};

use crate::compile::Compiled;
use crate::error::Result;
use crate::exec::{Judged, Layout, Stage, Verdict};
use crate::input::Found;
use crate::text;

/// What the row stages would make of some records. Parents, repeated keys and matching are not looked at.
#[derive(Clone, Debug, Default)]
pub(crate) struct Preview {
    /// The attributes in use.
    pub attributes: Vec<String>,
    /// The records, in order.
    pub rows: Vec<PreviewRow>,
    /// The file's columns that the model lacks.
    pub extra_columns: Vec<String>,
}

/// One record, and what would become of it.
#[derive(Clone, Debug, serde::Serialize)]
pub(crate) struct PreviewRow {
    /// Its number in the file, from 1.
    pub record: i64,
    /// `accepted`, `filtered` or `quarantined`.
    pub outcome: &'static str,
    /// Why it would be quarantined, or else its warnings.
    pub note: Option<String>,
    /// Its values as text, masked as they would be stored.
    pub values: Vec<Option<String>>,
}

pub(crate) fn preview(compiled: &Compiled, file: &Found, most: usize) -> Result<Preview> {
    let delivery = file.survey(&compiled.wanted)?.into_delivery(0, 0, &compiled.wanted)?;
    let attributes = compiled.judge.attributes.iter().map(|attribute| attribute.name.clone()).collect();
    let mut preview = Preview { attributes, ..Preview::default() };
    'file: for part in delivery.parts(u64::MAX) {
        for piece in part.pieces()? {
            let records = piece?()?;
            preview.add(compiled, &records.slice(0, records.num_rows().min(most - preview.rows.len())))?;
            if preview.rows.len() == most {
                break 'file;
            }
        }
    }
    Ok(Preview { extra_columns: delivery.extra_columns(), ..preview })
}

impl Preview {
    fn add(&mut self, compiled: &Compiled, records: &RecordBatch) -> Result<()> {
        let schema = compiled.judge.output_schema(records.schema_ref());
        let judged = Judged::new(compiled.judge.judge(records, &schema)?, Layout::of(&schema)?);
        let values = (0..self.attributes.len()).map(|attribute| text::views(judged.value(attribute)));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let warnings = judged.warnings().map(|warnings| text::views(warnings)).transpose()?;
        let at = |column: &StringViewArray, row| column.is_valid(row).then(|| column.value(row).to_owned());
        for row in 0..judged.len() {
            let (outcome, note) = match judged.verdict(row) {
                Verdict::Filtered => ("filtered", None),
                verdict if verdict.cause().is_some() => ("quarantined", Some(judged.reason(row).to_owned())),
                _ => ("accepted", warnings.as_ref().and_then(|warnings| at(warnings, row))),
            };
            // A secret may be in any field of a record that is out of order.
            let is_shown = outcome == "accepted" || !compiled.judge.hides_values;
            let values = values.iter().map(|column| at(column, row).filter(|_| is_shown)).collect();
            self.rows.push(PreviewRow { record: judged.row_numbers()[row], outcome, note, values });
        }
        Ok(())
    }
}
