//! Totals of numbers and counts of codes, in pieces that add up exactly and in any order.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, i256};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::text;

/// The most codes that one attribute may have in one delivery.
pub(crate) const MAX_CODES: usize = 100_000;

/// A [`Total`] for each delivery and attribute.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals(pub BTreeMap<u64, BTreeMap<String, Total>>);

/// What some rows hold in one column.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Total {
    pub rows: i64,
    pub nulls: i64,
    /// Of a number. A decimal counts without its point.
    pub sum: ExactSum,
    /// Of anything else. No count is 0.
    pub codes: BTreeMap<String, i64>,
    /// Set once there have been more than [`MAX_CODES`].
    pub has_lost_codes: bool,
}

impl Totals {
    /// Adds the `chosen` rows of a column. `deliveries` has each row's delivery.
    pub(crate) fn count(
        &mut self,
        attribute: &str,
        column: &ArrayRef,
        deliveries: &[i64],
        chosen: &BooleanBuffer,
    ) -> Result<()> {
        let mut first = 0;
        for run in deliveries.chunk_by(|a, b| a == b) {
            let total = Total::of(&column.slice(first, run.len()), &chosen.slice(first, run.len()))?;
            self.0.entry(run[0] as u64).or_default().entry(attribute.into()).or_default().add(&total, 1);
            first += run.len();
        }
        Ok(())
    }

    /// Adds others, or takes them away if `sign` is -1.
    pub(crate) fn add(&mut self, others: &Self, sign: i64) {
        for (delivery, attributes) in &others.0 {
            let own = self.0.entry(*delivery).or_default();
            attributes.iter().for_each(|(name, total)| own.entry(name.clone()).or_default().add(total, sign));
        }
    }

    pub(crate) fn get(&self, delivery: u64, attribute: &str) -> Option<&Total> {
        self.0.get(&delivery)?.get(attribute)
    }
}

impl Total {
    fn of(column: &ArrayRef, chosen: &BooleanBuffer) -> Result<Self> {
        let valued = column.nulls().map_or_else(|| chosen.clone(), |nulls| chosen & nulls.inner());
        let rows = chosen.count_set_bits() as i64;
        let mut total = Self { rows, nulls: rows - valued.count_set_bits() as i64, ..Self::default() };
        fn among<'a, T: Copy>(values: &'a [T], rows: &'a BooleanBuffer) -> impl Iterator<Item = T> + 'a {
            rows.set_slices().flat_map(|(start, end)| &values[start..end]).copied()
        }
        match column.data_type() {
            _ if total.nulls == rows => {}
            DataType::Int64 => {
                let values = among(column.as_primitive::<Int64Type>().values(), &valued);
                total.sum = ExactSum::of_integers([values.map(i128::from).sum()].into_iter());
            }
            DataType::Decimal128(..) => {
                total.sum = ExactSum::of_integers(among(column.as_primitive::<Decimal128Type>().values(), &valued));
            }
            DataType::Float64 => {
                total.sum = ExactSum::of_doubles(among(column.as_primitive::<Float64Type>().values(), &valued));
            }
            _ => {
                let codes = text::interned(column)?;
                let mut uses = vec![0; codes.values().len()];
                among(codes.keys().values(), &valued).for_each(|key| uses[key as usize] += 1);
                for (code, uses) in text::values(&codes).iter().zip(uses).filter(|(_, uses)| *uses > 0) {
                    total.count_code(code.unwrap_or_default(), uses);
                }
            }
        }
        Ok(total)
    }

    fn count_code(&mut self, code: &str, uses: i64) {
        let is_full = self.codes.len() == MAX_CODES;
        match self.codes.get_mut(code) {
            Some(count) if *count == -uses => drop(self.codes.remove(code)),
            Some(count) => *count += uses,
            None if is_full => self.has_lost_codes = true,
            None => drop(self.codes.insert(code.into(), uses)),
        }
    }

    fn add(&mut self, other: &Self, sign: i64) {
        self.rows += sign * other.rows;
        self.nulls += sign * other.nulls;
        self.sum.add(&other.sum, sign);
        other.codes.iter().for_each(|(code, uses)| self.count_code(code, sign * uses));
        self.has_lost_codes |= other.has_lost_codes;
    }
}

/// Enough digits of 32 bits for any double, and for what their sum carries.
const DIGITS: usize = 70;
/// The digit that counts ones.
const UNITS: usize = 34;

/// A sum with no rounding, so that two of the same numbers are equal whatever their order.
///
/// It holds the digits that are not 0, each with its place. A digit is from -2^31 up to 2^31.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ExactSum(Vec<(usize, i32)>);

impl ExactSum {
    pub(crate) fn of_integers(values: impl Iterator<Item = i128>) -> Self {
        let mut digits = [0; DIGITS];
        (digits[UNITS], digits[UNITS + 2]) =
            values.fold((0, 0), |(low, high), value| (low + i128::from(value as u64), high + (value >> 64)));
        Self::carried(digits)
    }

    pub(crate) fn of_doubles(values: impl Iterator<Item = f64>) -> Self {
        let mut digits = [0; DIGITS];
        values.for_each(|value| {
            let (exponent, fraction) = ((value.to_bits() >> 52) as usize & 0x7FF, value.to_bits() & ((1 << 52) - 1));
            let mantissa = (fraction | u64::from(exponent > 0) << 52) as i64;
            let lowest_bit = exponent.max(1) + (32 * UNITS - 1075);
            digits[lowest_bit / 32] += i128::from(if value < 0.0 { -mantissa } else { mantissa }) << (lowest_bit % 32);
        });
        Self::carried(digits)
    }

    fn carried(digits: [i128; DIGITS]) -> Self {
        let mut carry = 0;
        let digits = digits.into_iter().map(|digit| {
            let kept = (digit + carry) as i32;
            carry = (digit + carry - i128::from(kept)) >> 32;
            kept
        });
        Self(digits.enumerate().filter(|(_, digit)| *digit != 0).collect())
    }

    pub(crate) fn add(&mut self, other: &Self, sign: i64) {
        let mut digits = [0; DIGITS];
        for (sum, sign) in [(&*self, 1), (other, sign)] {
            sum.0.iter().for_each(|(place, digit)| digits[*place] += i128::from(sign * i64::from(*digit)));
        }
        *self = Self::carried(digits);
    }

    /// The nearest double.
    pub(crate) fn value(&self) -> f64 {
        self.divided_by(1)
    }

    /// A sum of integers.
    pub(crate) fn whole(&self) -> i256 {
        let term = |(place, digit): &(usize, i32)| i256::from(*digit) << (32 * (place - UNITS)) as u8;
        self.0.iter().map(term).fold(i256::ZERO, i256::wrapping_add)
    }

    /// The quotient as a double, even if the sum is too large for one.
    pub(crate) fn divided_by(&self, count: u64) -> f64 {
        let Some((top, _)) = self.0.last() else { return 0.0 };
        let lowest = top.saturating_sub(3);
        let leading = self.0.iter().filter(|(place, _)| *place >= lowest);
        let leading: f64 = leading
            .fold(0_i128, |sum, (place, digit)| sum.saturating_add(i128::from(*digit) << (32 * (place - lowest))))
            as f64;
        // In two steps, since the whole power may be too small for a double when the result is not.
        let half_power = 2_f64.powi(16 * (lowest as i32 - UNITS as i32));
        leading / count as f64 * half_power * half_power
    }
}

#[cfg(test)]
mod tests {
    use super::ExactSum;

    #[test]
    fn sums_lose_nothing() {
        let sum = |values: &[f64]| ExactSum::of_doubles(values.iter().copied());
        assert_eq!(sum(&[1e300, 0.1, -1e300, 5e-324]), sum(&[5e-324, 0.1]));
        assert_ne!(sum(&[1e300, 0.1]), sum(&[1e300]));
        for value in [0.0, -0.1, 5e-324, 123_456.789, f64::MAX, f64::MIN] {
            assert_eq!(sum(&[value]).value(), value);
        }
        assert_eq!(sum(&[0.1; 10]).value(), 1.0);
        assert_eq!(ExactSum::of_integers([i128::MAX, -7, i128::MAX, -i128::MAX, -i128::MAX].into_iter()), sum(&[-7.0]));
    }
}
