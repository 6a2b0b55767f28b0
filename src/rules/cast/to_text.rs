//! Values as Spark spells them.

use std::fmt::Write;

use arrow::array::{Array, AsArray};
use arrow::datatypes::*;

use crate::rules::batch::{Batch, Computed, Outcome};
use crate::rules::decimal;
use crate::rules::time::{self, MICROS_PER_DAY, Zone};

pub(super) fn kernel(batch: &Batch, zone: Zone) -> Computed {
    let values = batch.arguments[0].as_ref();
    if let Some(integers) = values.as_primitive_opt::<Int64Type>() {
        let mut digits = itoa::Buffer::new();
        return batch.write(|row, out| Ok(out.write_str(digits.format(integers.value(batch.position(0, row))))?));
    }
    batch.write(|row, out| write_value(values, batch.position(0, row), zone, out))
}

/// Writes one value of an array, as a cast to string does.
pub(in crate::rules) fn write_value(array: &dyn Array, at: usize, zone: Zone, out: &mut String) -> Outcome<()> {
    use DataType::*;
    fn value<T: ArrowPrimitiveType>(array: &dyn Array, at: usize) -> T::Native {
        array.as_primitive::<T>().value(at)
    }
    match array.data_type() {
        _ if array.is_null(at) || array.data_type().is_null() => out.push_str("null"),
        Utf8View => out.push_str(array.as_string_view().value(at)),
        BinaryView => out.push_str(&String::from_utf8_lossy(array.as_binary_view().value(at))),
        Boolean => write!(out, "{}", array.as_boolean().value(at))?,
        Int8 => write!(out, "{}", value::<Int8Type>(array, at))?,
        Int16 => write!(out, "{}", value::<Int16Type>(array, at))?,
        Int32 => write!(out, "{}", value::<Int32Type>(array, at))?,
        Int64 => write!(out, "{}", value::<Int64Type>(array, at))?,
        Float32 => write_double(value::<Float32Type>(array, at), out),
        Float64 => write_double(value::<Float64Type>(array, at), out),
        Decimal128(_, scale) => decimal::write(value::<Decimal128Type>(array, at), i32::from(*scale), out),
        Date32 => time::write_date(time::date_of(value::<Date32Type>(array, at))?, out),
        Time64(_) => time::write_time(value::<Time64MicrosecondType>(array, at), out),
        Timestamp(_, zoned) => {
            let zone = if zoned.is_some() { zone } else { Zone::UTC };
            let local = zone.local(value::<TimestampMicrosecondType>(array, at))?;
            time::write_date(time::date_of(time::day_of(local))?, out);
            out.push(' ');
            time::write_time(local.rem_euclid(MICROS_PER_DAY), out);
        }
        Duration(_) => time::write_day_time(value::<DurationMicrosecondType>(array, at), out)?,
        Interval(IntervalUnit::YearMonth) => time::write_year_month(value::<IntervalYearMonthType>(array, at), out)?,
        Interval(IntervalUnit::DayTime) => {
            write!(out, "INTERVAL '{}' DAY", value::<IntervalDayTimeType>(array, at).days)?
        }
        Interval(IntervalUnit::MonthDayNano) => {
            let interval = value::<IntervalMonthDayNanoType>(array, at);
            time::write_calendar(interval.months, interval.days, interval.nanoseconds / 1000, out)?;
        }
        List(_) => {
            let elements = array.as_list::<i32>().value(at);
            write_items(['[', ']'], (0..elements.len()).map(|at| (elements.as_ref(), at)), zone, out)?;
        }
        Struct(_) => {
            write_items(['{', '}'], array.as_struct().columns().iter().map(|field| (&**field, at)), zone, out)?
        }
        Map(..) => {
            let entries = array.as_map().value(at);
            out.push('{');
            for at in 0..entries.len() {
                out.push_str(if at > 0 { ", " } else { "" });
                write_value(entries.column(0), at, zone, out)?;
                out.push_str(" -> ");
                write_value(entries.column(1), at, zone, out)?;
            }
            out.push('}');
        }
        other => return Err(format!("{other} cannot be written as text").into()),
    }
    Ok(())
}

fn write_items<'a>(
    [open, close]: [char; 2],
    items: impl Iterator<Item = (&'a dyn Array, usize)>,
    zone: Zone,
    out: &mut String,
) -> Outcome<()> {
    out.push(open);
    for (index, (array, at)) in items.enumerate() {
        out.push_str(if index > 0 { ", " } else { "" });
        write_value(array, at, zone, out)?;
    }
    out.push(close);
    Ok(())
}

/// Writes a float or double as Java does: `1.0`, `0.001`, `1.0E7`, `1.5E-4`.
pub(in crate::rules) fn write_double<T: ryu::Float + Into<f64> + std::fmt::LowerExp>(value: T, out: &mut String) {
    let wide: f64 = value.into();
    if wide.is_infinite() {
        out.push_str(if wide < 0.0 { "-Infinity" } else { "Infinity" });
    } else if wide.is_nan() || wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        out.push_str(ryu::Buffer::new().format(value));
    } else {
        let scientific = format!("{value:e}");
        out.push_str(&scientific.replace('e', if scientific.contains('.') { "E" } else { ".0E" }));
    }
}
