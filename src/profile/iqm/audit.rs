//! Checking that what a load wrote is what it had before nesting.

use std::collections::HashMap;

use arrow::array::AsArray;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{FieldRef, Int64Type, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::table::{self, Measurement};
use super::{BATCH_NOTE, COUNT, NULLS, ROWS, TOTAL, measured};
use crate::error::{Problem, Result};
use crate::exec::Written;
use crate::exec::totals::{MAX_CODES, Total, Totals};
use crate::fill::{columns, for_files};
use crate::lake::{Changes, DELIVERY_ID, DataFile, Staging, by_names, row_groups};
use crate::model::Model;
use crate::profile::eda::scale;
use crate::storage::Store;
use crate::task::Job;

/// Follows the totals of a batch's `iqm` attributes. The judge counted them in flight; every other total here is read
/// back from the files. For a model with no such attribute, it does nothing.
pub(crate) struct Audit<'a> {
    entity: &'a str,
    staging: &'a Staging,
    /// The attributes, and then the delivery.
    columns: SchemaRef,
    before_nesting: Totals,
    orphans: Totals,
    duplicates: Totals,
    /// Of the rows that the batch has at present.
    written: Totals,
    by_file: HashMap<String, Totals>,
    is_retry: bool,
}

impl<'a> Audit<'a> {
    /// Fails unless the files of a load's plans hold all that the judge accepted, orphans aside.
    pub(crate) fn of(model: &'a Model, table: &Schema, staging: &'a Staging, written: &Written) -> Result<Self> {
        let names =
            model.attributes_in_use().filter(|attribute| attribute.iqm).map(|attribute| attribute.name.as_str());
        let mut audit = Self {
            entity: &model.entity,
            staging,
            columns: columns(table, names.chain([DELIVERY_ID]))?,
            before_nesting: written.tally.before_nesting.clone(),
            orphans: written.tally.orphans.clone(),
            duplicates: Totals::default(),
            written: Totals::default(),
            by_file: HashMap::new(),
            is_retry: false,
        };
        audit.measure(&[&written.accepted[..], &written.pending].concat())?;
        audit.check()?;
        Ok(audit)
    }

    /// Says that the rows come from quarantine.
    pub(crate) fn of_retry(self) -> Self {
        Self { is_retry: true, ..self }
    }

    /// Notes that only these files are left, now that each key has one row.
    pub(crate) fn deduplicated(&mut self, written: &Written) -> Result<()> {
        let gained = self.measure(&[&written.accepted[..], &written.pending].concat())?;
        self.duplicates.add(&gained, -1);
        Ok(())
    }

    /// Records the batch, whose rows are in `files` with every null imputed that will be.
    pub(crate) fn record(mut self, files: &[DataFile]) -> Result<Changes> {
        let mut changes = Changes::default();
        if self.attributes().is_empty() {
            return Ok(changes);
        }
        // Imputing comes before nesting among the stages, though a statistic is only known now.
        let imputed = self.measure(files)?;
        if let Some((_, name, _)) = each(&imputed).find(|(.., total)| total.rows != 0) {
            return Err(mismatch(name, "imputing changed the number of rows").refused());
        }
        self.before_nesting.add(&imputed, 1);
        let measurements: Vec<_> =
            each(&self.before_nesting).flat_map(|(delivery, name, _)| self.lines(delivery, name)).collect();
        let mut writer = self.staging.writer(table::private_schema());
        table::write_private(&mut writer, &measurements)?;
        let mut files = writer.finish()?;
        files.iter_mut().for_each(|file| file.notes.insert(BATCH_NOTE, self.staging.batch_id()));
        changes.table(measured(self.entity), &table::private_schema()).add(files);
        Ok(changes)
    }

    fn attributes(&self) -> &[FieldRef] {
        self.columns.fields().split_last().map_or(&[], |(_, attributes)| attributes)
    }

    /// Takes these files as the batch's rows, and returns how their totals differ from the last ones.
    fn measure(&mut self, files: &[DataFile]) -> Result<Totals> {
        if self.attributes().is_empty() {
            return Ok(Totals::default());
        }
        let unread: Vec<DataFile> =
            files.iter().filter(|file| !self.by_file.contains_key(&file.path)).cloned().collect();
        let measuring = Measuring { store: self.staging.store().clone(), columns: self.columns.clone() };
        self.by_file.extend(for_files(self.staging.store(), &measuring, &unread)?.into_iter().flatten());
        let mut gained = Totals::default();
        gained.add(&std::mem::take(&mut self.written), -1);
        files.iter().filter_map(|file| self.by_file.get(&file.path)).for_each(|totals| self.written.add(totals, 1));
        gained.add(&self.written, 1);
        Ok(gained)
    }

    fn check(&self) -> Result<()> {
        let mut missing = self.before_nesting.clone();
        [&self.orphans, &self.written].into_iter().for_each(|totals| missing.add(totals, -1));
        let Some((delivery, name, total)) = each(&missing).find(|(.., total)| **total != Total::default()) else {
            return Ok(());
        };
        if total.has_lost_codes {
            let problem = Problem::new(format!(
                "`{name}` has more than {MAX_CODES} different values, too many to count as codes"
            ));
            return Err(problem.hint("remove its `iqm`, which is meant for numbers and categories").refused());
        }
        let what = if total.rows != 0 {
            "the number of rows"
        } else if total.codes.is_empty() {
            "its total or its nulls"
        } else {
            "the counts of its codes"
        };
        Err(mismatch(name, &format!("in delivery {delivery}, {what} before nesting and as written differ")).refused())
    }

    /// One attribute's measurements in one delivery.
    fn lines(&self, delivery: u64, attribute: &str) -> Vec<Measurement> {
        let totals = [&self.before_nesting, &self.orphans, &self.duplicates, &self.written]
            .map(|all| all.get(delivery, attribute));
        let line = |measure: &str, code: Option<&String>, scale, amount: &dyn Fn(&Total) -> f64| Measurement {
            batch: self.staging.batch_id(),
            is_retry: self.is_retry,
            delivery,
            attribute: attribute.into(),
            measure: measure.into(),
            code: code.cloned(),
            amounts: totals.map(|total| total.map_or(0.0, amount)),
            scale,
        };
        let mut lines = vec![
            line(ROWS, None, 1.0, &|total| total.rows as f64),
            line(NULLS, None, 1.0, &|total| total.nulls as f64),
        ];
        let number = self.columns.field_with_name(attribute).ok().filter(|field| field.data_type().is_numeric());
        lines.extend(number.map(|field| line(TOTAL, None, scale(field), &|total| total.sum.value())));
        for code in totals[0].iter().flat_map(|total| total.codes.keys()) {
            lines.push(line(COUNT, Some(code), 1.0, &|total| total.codes.get(code).copied().unwrap_or(0) as f64));
        }
        lines
    }
}

/// Reads the totals of each file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Measuring {
    store: Store,
    /// The attributes, and then the delivery.
    #[serde(with = "by_names")]
    columns: SchemaRef,
}

impl Job for Measuring {
    type Share = Vec<DataFile>;
    type Output = HashMap<String, Totals>;

    fn run(&self, files: Vec<DataFile>) -> Result<Self::Output> {
        let groups = row_groups(&self.store, &files, |group| {
            let (file, mut totals) = (group.file(), Totals::default());
            for batch in group.reader.read(&self.columns)? {
                let batch = batch?;
                let (deliveries, all) =
                    (batch[DELIVERY_ID].as_primitive::<Int64Type>(), BooleanBuffer::new_set(batch.num_rows()));
                for (field, column) in self.columns.fields().iter().zip(batch.columns()).take(batch.num_columns() - 1) {
                    totals.count(field.name(), column, deliveries.values(), &all)?;
                }
            }
            Ok((file, totals))
        })?;
        let mut by_file = Self::Output::new();
        groups
            .into_iter()
            .for_each(|(file, totals)| by_file.entry(files[file].path.clone()).or_default().add(&totals, 1));
        Ok(by_file)
    }
}

fn each(totals: &Totals) -> impl Iterator<Item = (u64, &str, &Total)> {
    totals.0.iter().flat_map(|(delivery, all)| all.iter().map(|(name, total)| (*delivery, name.as_str(), total)))
}

fn mismatch(attribute: &str, how: &str) -> Problem {
    Problem::new(format!("the IQM check of `{attribute}` failed: {how}"))
        .hint("rows were lost or changed on their way to the lake: check its storage, and run again")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Float64Array, Int64Array, StringViewArray};
    use arrow::datatypes::Field;

    use super::*;

    /// Audits a file that holds `written`, when the judge had accepted `judged`.
    fn audit(judged: &[(f64, &str)], written: &[(f64, &str)]) -> Result<(), String> {
        let model =
            "{entity: e, attributes: [{name: n, type: numeric, iqm: true}, {name: c, type: character, iqm: true}]}";
        let model = Model::parse("e.yaml", model).unwrap();
        let columns = |rows: &[(f64, &str)]| -> [ArrayRef; 3] {
            [
                Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.0))),
                Arc::new(StringViewArray::from_iter_values(rows.iter().map(|row| row.1))),
                Arc::new(Int64Array::from_value(1, rows.len())),
            ]
        };
        let (names, mut outcome) = (["n", "c", DELIVERY_ID], Written::default());
        for (name, column) in names[..2].iter().zip(columns(judged)) {
            let all = BooleanBuffer::new_set(judged.len());
            outcome.tally.before_nesting.count(name, &column, &vec![1; judged.len()], &all).unwrap();
        }
        let fields = names
            .iter()
            .zip(columns(written))
            .map(|(name, column)| Field::new(*name, column.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let staging = Staging::new(Store::over(Arc::new(object_store::memory::InMemory::new())), 1);
        let mut writer = staging.writer(schema.clone());
        writer.write(&columns(written), None).unwrap();
        outcome.accepted = writer.finish().unwrap();
        Audit::of(&model, &schema, &staging, &outcome).map(drop).map_err(|error| error.to_string())
    }

    #[test]
    fn any_difference_in_the_files_fails_the_batch() {
        let judged = [(1e17, "a"), (0.1, "b")];
        assert_eq!(audit(&judged, &[(0.1, "b"), (1e17, "a")]), Ok(()));
        assert!(audit(&judged, &[(1e17, "a")]).unwrap_err().contains("number of rows"));
        assert!(audit(&judged, &[(1e17, "a"), (0.2, "b")]).unwrap_err().contains("`n` failed"));
        assert!(audit(&judged, &[(1e17, "a"), (0.1, "a")]).unwrap_err().contains("counts of its codes"));
    }
}
