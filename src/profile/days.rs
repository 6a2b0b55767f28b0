//! The day that each stored row belongs to.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{FieldRef, Schema};
use chrono_tz::Tz;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;

use crate::convert::local_date;
use crate::error::Result;
use crate::exec::judge::local_dates;
use crate::lake::{FileReader, NO_DAY};

/// A date or timestamp column. Days count from 1970, and a null is [`NO_DAY`].
#[derive(Debug)]
pub(super) struct Days {
    pub field: FieldRef,
    pub zone: Tz,
}

impl Days {
    pub(super) fn of(&self, column: &ArrayRef) -> Vec<i32> {
        let dates = local_dates(column, self.zone);
        let mut days = dates.values().to_vec();
        dates.nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| days[row] = NO_DAY));
        days
    }

    /// Visits each run of rows that have one day, with its length.
    pub(super) fn each_run(&self, reader: FileReader, mut visit: impl FnMut(i32, usize)) -> Result<()> {
        for batch in reader.read(&Arc::new(Schema::new([self.field.clone()])))? {
            self.of(batch?.column(0)).chunk_by(|a, b| a == b).for_each(|run| visit(run[0], run.len()));
        }
        Ok(())
    }

    /// Bounds on the days of a row group, from its statistics.
    pub(super) fn range(&self, group: &RowGroupMetaData) -> RangeInclusive<i32> {
        let known = || {
            let chunk = group.columns().iter().find(|chunk| chunk.column_descr().name() == self.field.name())?;
            let (statistics, nulls) = (chunk.statistics()?, chunk.statistics()?.null_count_opt()?);
            let (least, greatest) = match statistics {
                _ if nulls == group.num_rows() as u64 => (NO_DAY, NO_DAY),
                Statistics::Int32(range) => (*range.min_opt()?, *range.max_opt()?),
                Statistics::Int64(range) => {
                    (local_date(*range.min_opt()?, self.zone)?, local_date(*range.max_opt()?, self.zone)?)
                }
                _ => return None,
            };
            Some(if nulls > 0 { NO_DAY } else { least }..=greatest)
        };
        known().unwrap_or(NO_DAY..=i32::MAX)
    }
}
