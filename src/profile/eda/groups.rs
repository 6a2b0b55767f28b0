//! Laying one row group's metrics out so that each group's values lie together.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, Schema};
use foldhash::quality::FixedState;
use serde::{Deserialize, Serialize};

use super::summary::{NULL, ordered};
use super::{Study, Touched};
use crate::error::Result;
use crate::exec::keys::Slice;
use crate::lake::{FileReader, NO_DAY};
use crate::text;

/// Rows are grouped this many at a time, which keeps the scattering of their values in cache.
const RUN_ROWS: usize = 256 << 10;
/// In place of the number of a value or of a group.
const NONE: u32 = u32::MAX;

/// A group, in the order in which groups are written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key<'a> {
    pub day: i32,
    pub dimension: usize,
    pub value: Option<&'a str>,
}

impl Key<'_> {
    /// It decides the group's slice.
    pub(super) fn hash(&self) -> u64 {
        hash(self.day, self.value)
    }
}

fn hash(day: i32, value: Option<&str>) -> u64 {
    FixedState::default().hash_one((day, value))
}

/// Some parts, as they travel between executors.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bundle {
    /// Each part's day, dimension and value, and its number of rows.
    groups: Vec<(i32, usize, Option<String>, u32)>,
    metrics: Vec<Vec<i64>>,
}

impl Bundle {
    pub(super) fn of(parts: &[Part<'_>]) -> Self {
        let group = |Part { key, rows, .. }: &Part<'_>| {
            (key.day, key.dimension, key.value.map(String::from), rows.len() as u32)
        };
        let metric = |metric| parts.iter().flat_map(|part| part.values(metric)).copied().collect();
        let metrics = parts.first().map_or(0, |part| part.metrics.len());
        Self { groups: parts.iter().map(group).collect(), metrics: (0..metrics).map(metric).collect() }
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        self.groups.iter().scan(0, |end, (day, dimension, value, rows)| {
            *end += rows;
            let key = Key { day: *day, dimension: *dimension, value: value.as_deref() };
            Some(Part { key, rows: *end - rows..*end, metrics: &self.metrics })
        })
    }
}

/// A run of rows, grouped by their day and one dimension.
pub(super) struct Grouped {
    dimension: usize,
    values: StringViewArray,
    /// Each group's day, the number of its value, and its rows in `metrics`.
    groups: Vec<(i32, u32, Range<u32>)>,
    /// As [`ordered`] gives them. A decimal is without its point, so that its sum is exact.
    metrics: Vec<Vec<i64>>,
}

/// The rows of one group in one run.
pub(super) struct Part<'a> {
    pub key: Key<'a>,
    rows: Range<u32>,
    metrics: &'a [Vec<i64>],
}

impl Part<'_> {
    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn values(&self, metric: usize) -> &[i64] {
        &self.metrics[metric][self.rows.start as usize..self.rows.end as usize]
    }
}

impl Grouped {
    pub(super) fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        self.groups.iter().map(|(day, value, rows)| Part {
            key: Key { day: *day, dimension: self.dimension, value: value_of(&self.values, *value) },
            rows: rows.clone(),
            metrics: &self.metrics,
        })
    }
}

fn value_of(values: &StringViewArray, number: u32) -> Option<&str> {
    (number != NONE).then(|| values.value(number as usize))
}

impl Study {
    /// A row group's rows, but for those of untouched days and of groups outside `slice`.
    pub(super) fn group(&self, reader: FileReader, touched: &Touched, slice: Slice) -> Result<Vec<Grouped>> {
        let fields = self.days.iter().map(|days| &days.field).chain(&self.dimensions).chain(&self.metrics);
        let schema = Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()));
        let is_wanted = |day: i32, value: Option<&str>| {
            touched.as_ref().is_none_or(|touched| touched.contains(&day))
                && (slice == Slice::WHOLE || slice.holds(hash(day, value)))
        };
        let mut grouped = Vec::new();
        for batch in reader.in_runs_of(RUN_ROWS).read(&schema)? {
            let batch = batch?;
            let days =
                self.days.as_ref().map_or_else(|| vec![NO_DAY; batch.num_rows()], |days| days.of(batch.column(0)));
            let metrics: Vec<_> = self.metrics.iter().map(|field| numbers(&batch[field.name()])).collect();
            for dimension in 0..self.dimensions.len().max(1) {
                grouped.push(self.group_by(dimension, &batch, &days, &metrics, is_wanted)?);
            }
        }
        Ok(grouped)
    }

    fn group_by(
        &self,
        dimension: usize,
        batch: &RecordBatch,
        days: &[i32],
        metrics: &[Vec<i64>],
        is_wanted: impl Fn(i32, Option<&str>) -> bool,
    ) -> Result<Grouped> {
        let texts = match self.dimensions.get(dimension) {
            Some(field) => text::interned(&batch[field.name()])?,
            None => text::sparse::<&str>(days.len(), []),
        };
        let values = text::values(&texts).clone();
        // Each row's value, then its group, and last its place.
        let mut places = texts.keys().values().to_vec();
        texts.nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| places[row] = NONE));

        let (mut groups, mut known) = (Vec::<(i32, u32, Range<u32>)>::new(), foldhash::HashMap::<u64, u32>::default());
        for (place, day) in places.iter_mut().zip(days) {
            let value = *place;
            *place = *known.entry(u64::from(*day as u32) << 32 | u64::from(value)).or_insert_with(|| {
                if !is_wanted(*day, value_of(&values, value)) {
                    return NONE;
                }
                groups.push((*day, value, 0..0));
                groups.len() as u32 - 1
            });
            groups.get_mut(*place as usize).into_iter().for_each(|(.., rows)| rows.end += 1);
        }
        let mut kept = 0;
        for (.., rows) in &mut groups {
            (*rows, kept) = (kept..kept, kept + rows.end);
        }
        for place in &mut places {
            if let Some((.., rows)) = groups.get_mut(*place as usize) {
                (*place, rows.end) = (rows.end, rows.end + 1);
            }
        }
        let scatter = |numbers: &Vec<i64>| {
            let mut placed = vec![0; kept as usize];
            for (number, place) in numbers.iter().zip(&places) {
                placed.get_mut(*place as usize).into_iter().for_each(|slot| *slot = *number);
            }
            placed
        };
        Ok(Grouped { dimension, values, groups, metrics: metrics.iter().map(scatter).collect() })
    }
}

fn numbers(column: &ArrayRef) -> Vec<i64> {
    let wide = |value: &i128| i64::try_from(*value).map_or_else(|_| *value as f64, |value| value as f64);
    let mut numbers: Vec<i64> = match column.data_type() {
        DataType::Int64 => column.as_primitive::<Int64Type>().values().iter().map(|n| ordered(*n as f64)).collect(),
        DataType::Decimal128(..) => {
            column.as_primitive::<Decimal128Type>().values().iter().map(wide).map(ordered).collect()
        }
        _ => column.as_primitive::<Float64Type>().values().iter().copied().map(ordered).collect(),
    };
    column.nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| numbers[row] = NULL));
    numbers
}
