//! The mean, median or mode of a written column. Each is exact, so it never depends on how the rows were split up.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, Int64Type, Schema, SchemaRef, i256};
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::{LogicalPlanBuilder, ident};
use serde::{Deserialize, Serialize};

use crate::engine::{Engine, LakeTable};
use crate::error::Result;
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

    // Each distinct value with its count, in order. Unlike a `median` aggregate, this spills.
    let frequencies = LogicalPlanBuilder::scan("rows", provider_as_source(LakeTable::of(store, &schema, files)), None)?
        .filter(value.clone().is_not_null())?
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

/// A sum with no rounding.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sum {
    count: u64,
    /// Of integers, or of decimals without their scale.
    #[serde(with = "halves")]
    whole: i256,
    /// Of doubles: for each exponent, the sum of the mantissas.
    mantissas: Vec<i128>,
    /// Of infinities and NaNs.
    not_finite: f64,
}

const EXPONENTS: usize = 2048;

mod halves {
    use arrow::datatypes::i256;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(number: &i256, serializer: S) -> Result<S::Ok, S::Error> {
        number.to_parts().serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i256, D::Error> {
        Deserialize::deserialize(deserializer).map(|(low, high)| i256::from_parts(low, high))
    }
}

impl Sum {
    fn with(mut self, column: &ArrayRef) -> Self {
        self.count += (column.len() - column.null_count()) as u64;
        match column.data_type() {
            DataType::Int64 => {
                self.whole += i256::from_i128(column.as_primitive::<Int64Type>().iter().flatten().map(i128::from).sum())
            }
            DataType::Decimal128(..) => column
                .as_primitive::<Decimal128Type>()
                .iter()
                .flatten()
                .for_each(|value| self.whole += i256::from_i128(value)),
            DataType::Float64 => {
                self.mantissas.resize(EXPONENTS, 0);
                for value in column.as_primitive::<Float64Type>().iter().flatten() {
                    let (exponent, fraction) =
                        ((value.to_bits() >> 52) as usize % EXPONENTS, value.to_bits() & ((1 << 52) - 1));
                    let mantissa = (fraction | u64::from(exponent > 0) << 52) as i64;
                    if value.is_finite() {
                        self.mantissas[exponent.max(1)] += i128::from(if value < 0.0 { -mantissa } else { mantissa });
                    } else {
                        self.not_finite += value;
                    }
                }
            }
            _ => {}
        }
        self
    }

    fn plus(mut self, other: Self) -> Self {
        self.mantissas.resize(self.mantissas.len().max(other.mantissas.len()), 0);
        self.mantissas.iter_mut().zip(other.mantissas).for_each(|(sum, more)| *sum += more);
        Self {
            count: self.count + other.count,
            whole: self.whole + other.whole,
            not_finite: self.not_finite + other.not_finite,
            ..self
        }
    }

    /// Integers and decimals round half up.
    fn mean(&self, kind: &DataType) -> Option<ArrayRef> {
        let (count, two) = (i256::from_i128(self.count.into()), i256::from_i128(2));
        let rounded = (self.whole * two + count * self.whole.signum()).checked_div(count * two)?.as_i128();
        Some(match kind {
            DataType::Int64 => Arc::new(Int64Array::from(vec![rounded as i64])),
            DataType::Float64 => Arc::new(Float64Array::from(vec![self.mean_of_doubles()])),
            _ => Arc::new(Decimal128Array::from(vec![rounded]).with_data_type(kind.clone())),
        })
    }

    fn mean_of_doubles(&self) -> f64 {
        // From the greatest exponent down, until the lesser ones can no longer show in a double.
        let (mut sum, mut exponent) = (0_i128, self.mantissas.len());
        while exponent > 1 && sum.unsigned_abs() < 1 << 120 {
            exponent -= 1;
            sum = sum * 2 + self.mantissas[exponent];
        }
        let power = exponent as i32 - 1075;
        sum as f64 / self.count as f64 * 2_f64.powi(power / 2) * 2_f64.powi(power - power / 2) + self.not_finite
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mean_of_doubles_loses_nothing_to_cancellation_or_overflow() {
        let mean = |values: &[f64]| {
            Sum::default().with(&(Arc::new(Float64Array::from(values.to_vec())) as ArrayRef)).mean_of_doubles()
        };
        assert_eq!(mean(&[1.0, 2.0, 4.5]), 2.5);
        assert_eq!(mean(&[1e300, 3.0, -1e300]), 1.0);
        assert_eq!(mean(&[f64::MAX, f64::MAX]), f64::MAX);
        assert_eq!(mean(&[5e-324, 5e-324]), 5e-324);
        assert_eq!(mean(&[0.0, -0.0]), 0.0);
        assert!(mean(&[f64::INFINITY, f64::NEG_INFINITY]).is_nan());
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
