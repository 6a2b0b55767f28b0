//! The judge: every row stage from trim to calendar, in one operator.
//!
//! An optimiser that could see inside would inline conversions twice, reorder guards and drop casts that overflow.
//! No stage fails a batch or removes a row. Each gives verdicts, and reasons for the few rows that need them.

mod bi;
mod calendar;
mod check;
mod collection;
mod hearing;
mod impute;
mod pattern;
mod program;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::StreamExt;

pub(crate) use bi::{BiColumn, BiTrial};
pub(crate) use calendar::{Calendar, local_dates};
pub(crate) use check::Check;
pub(crate) use collection::{Collection, DELETES_ITEM, Items};
pub(crate) use hearing::{Amendment, Held, valid};
use hearing::{Failure, Review};
pub(crate) use impute::fill_nulls;
pub(crate) use pattern::Pattern;
pub(crate) use program::{Condition, Conversion, Deletion, Imputation, Judge, JudgedAttribute};

use super::judged::{EDITS, FINDINGS, IMPUTED, Judged, Layout, MEASURED, PRESENT, REASON, SOURCE, VERDICT, WARNINGS};
use super::stage::{Batches, Stage};
use crate::error::Result;
use crate::input::FAULT;
use crate::lake::{DELIVERY_ID, ROW};
use crate::text;

impl Judge {
    /// Judges one run of a delivery's records. `output` is what [`Stage::output_schema`] gives for their schema.
    pub(crate) fn judge(&self, records: &RecordBatch, output: &SchemaRef) -> Result<RecordBatch> {
        self.conclude(records, output, None)
    }

    /// Judges a hub's entities again from their source text, with what data quality steps have given them and what
    /// their links hold.
    pub(crate) fn again(&self, judged: &Judged, amendments: &[Amendment], held: &[Held]) -> Result<Judged> {
        self.review(&judged.records(&[])?, Review { amendments, held })
    }

    /// Judges a hub's entities again as if they had omitted some attributes.
    pub(crate) fn without(&self, judged: &Judged, omitted: &[&str]) -> Result<Judged> {
        self.review(&judged.records(omitted)?, Review::default())
    }

    fn review(&self, records: &RecordBatch, review: Review) -> Result<Judged> {
        let schema = self.output_schema(records.schema_ref());
        Ok(Judged::new(self.conclude(records, &schema, Some(review))?, Layout::of(&schema)?))
    }

    fn conclude(&self, records: &RecordBatch, output: &SchemaRef, review: Option<Review>) -> Result<RecordBatch> {
        let mut columns = hearing::hear(self, records, review)?.conclude()?;
        let passed_on =
            records.schema_ref().fields().iter().zip(records.columns()).filter(|(field, _)| field.name() != FAULT);
        columns.extend(passed_on.map(|(_, column)| column.clone()));
        Ok(RecordBatch::try_new(output.clone(), columns)?)
    }

    /// Every failure in a run of records, one by one.
    pub(crate) fn failures<'a>(&'a self, records: &'a RecordBatch) -> Result<Vec<Failure<'a>>> {
        Ok(hearing::hear(self, records, None)?.into_heard().failures)
    }
}

impl Stage for Judge {
    fn name(&self) -> &'static str {
        "JudgeExec"
    }

    /// In the order in which a hearing makes the columns, and then the source's own.
    fn output_schema(&self, source: &Schema) -> SchemaRef {
        let attributes = || self.attributes.iter();
        let mut fields: Vec<(String, DataType)> =
            attributes().map(|a| (a.name.clone(), text::in_flight(&a.data_type()))).collect();
        fields
            .extend(self.calendar.iter().flat_map(Calendar::fields).map(|f| (f.name().clone(), f.data_type().clone())));
        let measured = attributes().filter(|a| a.is_measured);
        fields.extend(measured.map(|a| (format!("{MEASURED}{}", a.name), text::in_flight(&a.kind.data_type()))));
        fields.extend(
            attributes()
                .filter(|a| a.imputation.is_some())
                .map(|a| (format!("{IMPUTED}{}", a.name), DataType::Boolean)),
        );
        fields
            .extend(attributes().filter(|_| self.is_hub).map(|a| (format!("{PRESENT}{}", a.name), DataType::Boolean)));
        let collections = attributes().filter(|a| a.collection.is_some());
        fields.extend(collections.map(|a| (format!("{EDITS}{}", a.name), Collection::edits_type())));
        fields.extend(self.warns.then(|| (WARNINGS.into(), text::data_type())));
        fields.extend([
            (VERDICT.into(), DataType::UInt8),
            (REASON.into(), text::data_type()),
            (FINDINGS.into(), text::data_type()),
        ]);
        let passed_on = source.fields().iter().filter(|field| field.name() != FAULT).map(|field| {
            let prefix = if [DELIVERY_ID, ROW].contains(&field.name().as_str()) { "" } else { SOURCE };
            Field::new(format!("{prefix}{}", field.name()), field.data_type().clone(), true)
                .with_metadata(field.metadata().clone())
        });
        let own = fields.into_iter().map(|(name, kind)| Field::new(name, kind, true));
        Arc::new(Schema::new(own.chain(passed_on).collect::<Vec<_>>()))
    }

    fn run(self: Arc<Self>, batches: Batches, _: SchemaRef, output: SchemaRef) -> Result<Batches> {
        Ok(batches.map(move |records| self.judge(&records?, &output)).boxed())
    }
}

impl fmt::Display for Judge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |each: fn(&JudgedAttribute) -> usize| self.attributes.iter().map(each).sum::<usize>();
        write!(
            f,
            "attributes={}, expressions={}, filters={}, checks={}, quality={}",
            self.attributes.len(),
            count(|a| a.expression.iter().len()),
            count(|a| a.filters.len()),
            count(|a| usize::from(a.required) + a.checks.len() + a.validations.len()),
            count(|a| a.qualities.len()),
        )
    }
}
