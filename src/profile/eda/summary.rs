//! The statistics of one metric in one group.

/// The names of [`Summary::statistics`].
pub(super) const STATISTICS: [&str; 8] = ["sum", "mean", "deviation", "minimum", "q1", "median", "q3", "maximum"];
/// What no number is [`ordered`] as.
pub(super) const NULL: i64 = i64::MIN;
/// Below this, sorting is quicker than selecting.
const SORTED: usize = 32;

/// An integer that sorts as Spark sorts the double: NaN comes last.
pub(super) fn ordered(number: f64) -> i64 {
    flipped(if number.is_nan() { f64::NAN.abs() } else { number }.to_bits() as i64)
}

fn number(ordered: i64) -> f64 {
    f64::from_bits(flipped(ordered) as u64)
}

fn flipped(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

pub(super) struct Summary {
    /// The values that are not null.
    pub count: usize,
    pub nulls: usize,
    pub statistics: [Option<f64>; STATISTICS.len()],
}

impl Summary {
    pub(super) fn of_rows(count: usize) -> Self {
        Self { count, nulls: 0, statistics: [None; STATISTICS.len()] }
    }

    /// Of some runs of [`ordered`] numbers, each divided by `scale`. `values` is only a buffer.
    pub(super) fn of<'a>(runs: impl Iterator<Item = &'a [i64]>, scale: f64, values: &mut Vec<i64>) -> Self {
        values.clear();
        runs.for_each(|run| values.extend_from_slice(run));
        let rows = values.len();
        values.retain(|value| *value != NULL);
        let (count, nulls) = (values.len(), rows - values.len());
        let Some((least, greatest)) = values.iter().copied().min().zip(values.iter().copied().max()) else {
            return Self { nulls, ..Self::of_rows(0) };
        };
        let total = sum(values, |value| value);
        let mean = total / count as f64;
        let deviation = (count > 1).then(|| (sum(values, |value| (value - mean).powi(2)) / (count - 1) as f64).sqrt());
        let [q1, median, q3] = quartiles(values).map(Some);
        let statistics =
            [Some(total), Some(mean), deviation, Some(number(least)), q1, median, q3, Some(number(greatest))];
        Self { count, nulls, statistics: statistics.map(|statistic| Some(statistic? / scale)) }
    }
}

/// Keeps what each addition rounds off, so that the order of the rows does not show.
fn sum(values: &[i64], term: impl Fn(f64) -> f64) -> f64 {
    let (sum, lost) = values.iter().map(|value| term(number(*value))).fold((0.0, 0.0), |(sum, lost), term: f64| {
        let next: f64 = sum + term;
        let added = next - sum;
        (next, lost + ((sum - (next - added)) + (term - added)))
    });
    if sum.is_finite() { sum + lost } else { sum }
}

/// Each lies between its two nearest values, as Spark's `percentile` has it.
fn quartiles(values: &mut [i64]) -> [f64; 3] {
    let last = values.len() - 1;
    let [first, middle, third] = [1, 2, 3].map(|quarters| last * quarters / 4);
    let neighbours = if values.len() <= SORTED {
        values.sort_unstable();
        [first, middle, third].map(|rank| (values[rank], values[last.min(rank + 1)]))
    } else {
        let select = |values: &mut [i64], rank: usize| {
            let (_, found, above) = values.select_nth_unstable(rank);
            (*found, above.iter().copied().min().unwrap_or(*found))
        };
        let median = select(values, middle);
        [select(&mut values[..middle], first), median, select(&mut values[middle + 1..], third - middle - 1)]
    };
    std::array::from_fn(|at| {
        let ((low, high), fraction) = (neighbours[at], (last * (at + 1) % 4) as f64 / 4.0);
        if fraction == 0.0 || low == high {
            number(low)
        } else {
            number(low) * (1.0 - fraction) + number(high) * fraction
        }
    })
}
