//! The Hive-style folder that a file is published in.

use arrow::datatypes::Schema;
use chrono::{Datelike, NaiveDate};

use super::DataFile;
use crate::model::Partition;

const NOTE: &str = "partition";
/// What Hive calls null in a folder's name.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const SPANS: [Partition; 3] = [Partition::Year, Partition::Month, Partition::Day];
const LEVELS: [&str; 3] = ["year", "month", "day"];
/// In place of a day, for a null date.
pub(crate) const NO_DAY: i32 = i32::MIN;

impl DataFile {
    /// Notes that every row is in the year, month or day that starts on `first_day`, in days since 1970.
    pub(crate) fn in_partition(mut self, span: Partition, first_day: i32) -> Self {
        let depth = SPANS.iter().position(|other| *other == span).unwrap_or_default() as u64 + 1;
        self.notes.insert(NOTE, depth << 32 | u64::from(first_day as u32));
        self
    }

    /// Equal for the files of one folder. `None` if the file is in none.
    pub(crate) fn partition(&self) -> Option<u64> {
        self.notes.get(NOTE).copied()
    }

    /// Its path within the published folder of a table with these columns.
    pub(crate) fn published_name(&self, schema: &Schema) -> String {
        let name = self.path.rsplit('/').next().unwrap_or(&self.path);
        let Some(note) = self.partition() else { return name.into() };
        let levels = || LEVELS.iter().take((note >> 32) as usize);
        // Readers let a folder's value override a column of the same name.
        let is_taken = |prefix: &&str| {
            let names = || schema.fields().iter().map(|field| field.name());
            levels().any(|level| names().any(|name| name.eq_ignore_ascii_case(&format!("{prefix}{level}"))))
        };
        let prefix = ["", "partition_"].into_iter().find(|prefix| !is_taken(prefix)).unwrap_or("sluicebox_");
        let values =
            NaiveDate::from_epoch_days(note as i32).map(|day| [day.year(), day.month() as i32, day.day() as i32]);
        let folder = |(at, level): (usize, &&str)| {
            format!("{prefix}{level}={}/", values.map_or(NULL.into(), |values| values[at].to_string()))
        };
        levels().enumerate().map(folder).chain([name.into()]).collect()
    }
}
