//! Calendar columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Date32Array, Int32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{max, min};
use arrow::datatypes::{DataType, Date32Type, Field, TimestampMicrosecondType};
use chrono::{Datelike, NaiveDate};
use chrono_tz::Tz;

use crate::convert::local_date;
use crate::model::{CalendarAttribute, FiscalStart};

#[derive(Clone, Debug)]
pub(crate) struct Calendar {
    /// The index of the date or timestamp attribute.
    pub attribute: usize,
    pub parts: Vec<CalendarAttribute>,
    pub fiscal_start: FiscalStart,
    /// The zone in which a timestamp's day is reckoned.
    pub zone: Tz,
}

#[derive(Clone, Copy, Default)]
struct Day {
    year: i32,
    month: u8,
    day: u8,
    weekday: u8,
    week: u8,
}

impl Day {
    fn of(days: i32) -> Self {
        NaiveDate::from_epoch_days(days).map_or_else(Self::default, |date| Self {
            year: date.year(),
            month: date.month() as u8,
            day: date.day() as u8,
            weekday: date.weekday().number_from_monday() as u8,
            week: date.iso_week().week() as u8,
        })
    }
}

/// The days of a date or timestamp column.
pub(crate) fn local_dates(column: &ArrayRef, zone: Tz) -> Date32Array {
    match column.as_primitive_opt::<TimestampMicrosecondType>() {
        Some(instants) => instants.unary_opt(|instant| local_date(instant, zone)),
        None => column.as_primitive::<Date32Type>().clone(),
    }
}

impl Calendar {
    pub(crate) fn fields(&self) -> impl Iterator<Item = Field> {
        let kind = |part| if part == CalendarAttribute::IsWeekend { DataType::Boolean } else { DataType::Int32 };
        self.parts.iter().map(move |part| Field::new(part.column(), kind(*part), true))
    }

    /// The columns for the values of the calendar's key.
    pub(crate) fn columns(&self, key: &ArrayRef) -> Vec<ArrayRef> {
        let dates = local_dates(key, self.zone);
        let (first, last) = (min(&dates).unwrap_or(0), max(&dates).unwrap_or(0));
        let days: Vec<Day> = if (last.abs_diff(first) as usize) < dates.len() {
            let table: Vec<Day> = (first..=last).map(Day::of).collect();
            dates
                .values()
                .iter()
                .map(|date| table.get(date.wrapping_sub(first) as usize).copied().unwrap_or_default())
                .collect()
        } else {
            dates.values().iter().copied().map(Day::of).collect()
        };
        fn numbers(days: &[Day], dates: &Date32Array, number: impl Fn(&Day) -> i32) -> ArrayRef {
            Arc::new(Int32Array::new(days.iter().map(number).collect(), dates.nulls().cloned()))
        }
        let start = self.fiscal_start;
        let months_in = |day: &Day| i32::from(day.month) - i32::from(start.month) - i32::from(day.day < start.day);
        let ends_next_year = |day: &Day| start != FiscalStart::default() && months_in(day) >= 0;
        let column = |part: &CalendarAttribute| match part {
            CalendarAttribute::Year => numbers(&days, &dates, |day| day.year),
            CalendarAttribute::Quarter => numbers(&days, &dates, |day| day.month.div_ceil(3).into()),
            CalendarAttribute::Month => numbers(&days, &dates, |day| day.month.into()),
            CalendarAttribute::Day => numbers(&days, &dates, |day| day.day.into()),
            CalendarAttribute::DayOfWeek => numbers(&days, &dates, |day| day.weekday.into()),
            CalendarAttribute::IsoWeek => numbers(&days, &dates, |day| day.week.into()),
            CalendarAttribute::FiscalYear => numbers(&days, &dates, |day| day.year + i32::from(ends_next_year(day))),
            CalendarAttribute::FiscalQuarter => numbers(&days, &dates, |day| months_in(day).rem_euclid(12) / 3 + 1),
            CalendarAttribute::FiscalMonth => numbers(&days, &dates, |day| months_in(day).rem_euclid(12) + 1),
            CalendarAttribute::IsWeekend => Arc::new(BooleanArray::new(
                BooleanBuffer::collect_bool(days.len(), |row| days[row].weekday > 5),
                dates.nulls().cloned(),
            )),
        };
        self.parts.iter().map(column).collect()
    }
}
