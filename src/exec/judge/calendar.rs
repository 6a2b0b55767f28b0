//! Calendar columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Date32Array, Int32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{max, min};
use arrow::datatypes::{DataType, Date32Type, Field, TimestampMicrosecondType};
use chrono::{Datelike, NaiveDate};
use chrono_tz::Tz;

use crate::convert::local_date;
use crate::model::CalendarAttribute;

#[derive(Clone, Debug)]
pub(crate) struct Calendar {
    /// The index of the date or timestamp attribute.
    pub attribute: usize,
    pub parts: Vec<CalendarAttribute>,
    /// From 1 to 12.
    pub fiscal_start: i32,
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

impl Calendar {
    pub(crate) fn fields(&self) -> impl Iterator<Item = Field> {
        let kind = |part| if part == CalendarAttribute::IsWeekend { DataType::Boolean } else { DataType::Int32 };
        self.parts.iter().map(move |part| Field::new(part.column(), kind(*part), true))
    }

    /// The columns for the values of the calendar's key.
    pub(crate) fn columns(&self, key: &ArrayRef) -> Vec<ArrayRef> {
        let dates: Date32Array = match key.as_primitive_opt::<TimestampMicrosecondType>() {
            Some(instants) => instants.unary_opt(|instant| local_date(instant, self.zone)),
            None => key.as_primitive::<Date32Type>().clone(),
        };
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
        let column = |part: &CalendarAttribute| match part {
            CalendarAttribute::Year => numbers(&days, &dates, |day| day.year),
            CalendarAttribute::Quarter => numbers(&days, &dates, |day| day.month.div_ceil(3).into()),
            CalendarAttribute::Month => numbers(&days, &dates, |day| day.month.into()),
            CalendarAttribute::Day => numbers(&days, &dates, |day| day.day.into()),
            CalendarAttribute::DayOfWeek => numbers(&days, &dates, |day| day.weekday.into()),
            CalendarAttribute::IsoWeek => numbers(&days, &dates, |day| day.week.into()),
            CalendarAttribute::FiscalYear => {
                numbers(&days, &dates, |day| day.year + i32::from(start > 1 && i32::from(day.month) >= start))
            }
            CalendarAttribute::FiscalQuarter => {
                numbers(&days, &dates, |day| (i32::from(day.month) + 12 - start) % 12 / 3 + 1)
            }
            CalendarAttribute::IsWeekend => Arc::new(BooleanArray::new(
                BooleanBuffer::collect_bool(days.len(), |row| days[row].weekday > 5),
                dates.nulls().cloned(),
            )),
        };
        self.parts.iter().map(column).collect()
    }
}
