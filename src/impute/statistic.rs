//! The mean, median or mode of a written column. Each is exact, so it never depends on how the rows were split up.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, Int64Type, Schema, SchemaRef, i256};
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::{LogicalPlanBuilder, ident, lit};
use serde::{Deserialize, Serialize};

use crate::engine::{Engine, LakeTable};
use crate::error::Result;
use crate::exec::totals::ExactSum;
use crate::fill::for_files;
use crate::lake::{DataFile, by_names, row_groups};
use crate::model::Impute;
use crate::storage::Store;
use crate::task::wire::{Packed, Values};
use crate::task::{Job, Sink};

/// One value, or `None` if the column has only nulls or the method is no statistic.
pub(super) fn statistic(
    engine: &Engine,
    store: &Store,
    files: &[DataFile],
    column: Field,
    method: Impute,
) -> Result<Option<ArrayRef>> {
    let (kind, value) = (column.data_type().clone(), ident(column.name()));
    let schema = Arc::new(Schema::new(vec![column]));
    if method == Impute::Default {
        return Ok(None);
    }
    let sums = for_files(store, &Summing { store: store.clone(), column: schema.clone() }, files)?;
    let sum = sums.into_iter().fold(Sum::default(), |sum, Packed(more)| sum.plus(more));
    if method == Impute::Mean {
        return Ok(sum.mean(&kind));
    }

    let is_finite = || value.clone().between(lit(f64::MIN), lit(f64::MAX));
    let counts = if kind == DataType::Float64 { is_finite() } else { value.clone().is_not_null() };
    // Each distinct value with its count, in order. Unlike a `median` aggregate, this spills.
    let frequencies = LogicalPlanBuilder::scan("rows", provider_as_source(LakeTable::of(store, &schema, files)), None)?
        .filter(counts)?
        .aggregate([value.clone()], [count_all()])?
        .sort([value.sort(true, false)])?;
    let (session, ranking) = (engine.session(store, |config| config)?, Ranking { total: sum.count as i64, method });
    Ok(engine.pour(&session, frequencies.build()?, &ranking)?.pop().flatten().map(|Values(value)| value))
}

/// Counts and adds up the values of one column.
#[derive(Serialize, Deserialize)]
pub(crate) struct Summing {
    store: Store,
    #[serde(with = "by_names")]
    column: SchemaRef,
}

impl Job for Summing {
    type Share = Vec<DataFile>;
    type Output = Packed<Sum>;

    fn run(&self, files: Vec<DataFile>) -> Result<Packed<Sum>> {
        let sums = row_groups(&self.store, &files, |group| {
            group.reader.read(&self.column)?.try_fold(Sum::default(), |sum, batch| Ok(sum.with(batch?.column(0))))
        })?;
        Ok(Packed(sums.into_iter().fold(Sum::default(), Sum::plus)))
    }
}

/// Finds the median or the mode among `total` values, given each distinct one with its count, in order.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ranking {
    total: i64,
    method: Impute,
}

impl Sink for Ranking {
    const IS_WHOLE: bool = true;
    type Output = Option<Values>;

    fn take(&self, frequencies: &mut dyn Iterator<Item = Result<RecordBatch>>) -> Result<Option<Values>> {
        let (total, mut seen, mut middle, mut commonest) = (self.total, 0, Sum::default(), (0, None));
        for batch in frequencies {
            let batch = batch?;
            for (row, count) in batch.column(1).as_primitive::<Int64Type>().values().iter().enumerate() {
                for _ in [(total - 1) / 2, total / 2].into_iter().filter(|place| (seen..seen + count).contains(place)) {
                    middle = middle.with(&batch.column(0).slice(row, 1));
                }
                if *count > commonest.0 {
                    commonest = (*count, Some(batch.column(0).slice(row, 1)));
                }
                seen += count;
            }
        }
        let chosen =
            |mode: ArrayRef| if self.method == Impute::Median { middle.mean(mode.data_type()) } else { Some(mode) };
        Ok(commonest.1.and_then(chosen).map(Values))
    }
}

/// The values that count towards a statistic, and their total. NaN and the infinities do not: they would be all of it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sum {
    count: u64,
    /// A decimal counts without its point.
    total: ExactSum,
}

impl Sum {
    fn with(self, column: &ArrayRef) -> Self {
        let mut count = column.len() - column.null_count();
        let total = match column.data_type() {
            DataType::Int64 => {
                ExactSum::of_integers(column.as_primitive::<Int64Type>().iter().flatten().map(i128::from))
            }
            DataType::Decimal128(..) => ExactSum::of_integers(column.as_primitive::<Decimal128Type>().iter().flatten()),
            DataType::Float64 => {
                let values = column.as_primitive::<Float64Type>().iter().flatten().filter(|value| value.is_finite());
                count = 0;
                ExactSum::of_doubles(values.inspect(|_| count += 1))
            }
            _ => ExactSum::default(),
        };
        self.plus(Self { count: count as u64, total })
    }

    fn plus(mut self, other: Self) -> Self {
        self.total.add(&other.total, 1);
        Self { count: self.count + other.count, ..self }
    }

    /// Integers and decimals round half up.
    fn mean(&self, kind: &DataType) -> Option<ArrayRef> {
        let rounded = || {
            let (whole, count, two) = (self.total.whole(), i256::from_i128(self.count.into()), i256::from(2));
            ((whole * two + count * whole.signum()) / (count * two)).as_i128()
        };
        Some(match kind {
            _ if self.count == 0 => return None,
            DataType::Int64 => Arc::new(Int64Array::from(vec![rounded() as i64])),
            DataType::Float64 => Arc::new(Float64Array::from(vec![self.total.divided_by(self.count)])),
            _ => Arc::new(Decimal128Array::from(vec![rounded()]).with_data_type(kind.clone())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mean_of_doubles_loses_nothing_to_cancellation_or_overflow() {
        let mean = |values: &[f64]| {
            let sum = Sum::default().with(&(Arc::new(Float64Array::from(values.to_vec())) as ArrayRef));
            sum.total.divided_by(sum.count)
        };
        assert_eq!(mean(&[1.0, 2.0, 4.5]), 2.5);
        assert_eq!(mean(&[1e300, 3.0, -1e300]), 1.0);
        assert_eq!(mean(&[f64::MAX, f64::MAX]), f64::MAX);
        assert_eq!(mean(&[5e-324, 5e-324]), 5e-324);
        assert_eq!(mean(&[0.0, -0.0]), 0.0);
        assert_eq!(mean(&[f64::INFINITY, 2.0, f64::NAN]), 2.0);
    }

    #[test]
    fn a_mean_of_integers_rounds_half_away_from_zero() {
        let mean = |values: &[i64]| {
            let sum = Sum::default().with(&(Arc::new(Int64Array::from(values.to_vec())) as ArrayRef));
            sum.mean(&DataType::Int64).map(|mean| mean.as_primitive::<Int64Type>().value(0))
        };
        assert_eq!([mean(&[1, 2]), mean(&[-1, -2]), mean(&[1, 1, 2]), mean(&[])], [Some(2), Some(-2), Some(1), None]);
        assert_eq!(mean(&[i64::MAX, i64::MAX]), Some(i64::MAX));
    }
}
