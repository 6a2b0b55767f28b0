//! ANSI casts: which exist, and how each is composed from a few kernels.

mod from_text;
mod number;
mod to_text;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray};
use arrow::datatypes::{DataType, Field, IntervalDayTime};

pub(super) use from_text::trim_blanks;
pub(super) use number::OVERFLOW;
pub(super) use to_text::{write_double, write_value};

use super::RuleError;
use super::batch::{Batch, Computed, Fault};
use super::decimal::{self, Rounding, Shape};
use super::evaluate::evaluate;
use super::node::{Bound, Node};
use super::time::{MICROS_PER_DAY, MICROS_PER_SECOND, Zone, day_of, start_of};
use super::types::{BINARY, DAY_TIME, DAYS, LOCAL_TIMESTAMP, TEXT, is_datetime, map_parts, type_name};

/// What a cast to an integer does with a fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fractions {
    Cut,
    Refuse,
}

/// Spark's `CAST`.
pub(super) fn cast(node: Node, to: &DataType, zone: Zone) -> Bound {
    cast_with(node, to, zone, Fractions::Cut)
}

pub(super) fn cast_with(node: Node, to: &DataType, zone: Zone, fractions: Fractions) -> Bound {
    use DataType::*;
    let from = node.data_type().clone();
    let target = to.clone();
    let then = |node: Node| cast_with(node, to, zone, fractions);
    match (&from, to) {
        _ if from == *to => Ok(node),
        (Null, _) if node.is_null() => Ok(Node::null(to)),
        (Null, _) => Ok(node.map(target, arrow_cast)),
        (Utf8View, BinaryView) => Ok(node.map(BINARY, arrow_cast)),
        (_, Utf8View) => Ok(node.map(TEXT, move |batch| to_text::kernel(batch, zone))),
        (Utf8View, _) => from_text::cast(node, to, zone).ok_or_else(|| impossible(&from, to)),
        _ if from.is_numeric() && to.is_numeric() => Ok(number::cast(node, to, fractions)),
        (Boolean, _) if to.is_numeric() => then(node.map(Int64, arrow_cast)),
        (_, Boolean) if from.is_numeric() => Ok(cast(node, &Float64, zone)?.map(Boolean, arrow_cast)),

        (Date32, Timestamp(..)) => then(node.map(LOCAL_TIMESTAMP, |batch| batch.map(start_of))),
        (Timestamp(_, None), Date32) => Ok(node.map(Date32, |batch| batch.map(|local| Ok(day_of(local))))),
        (Timestamp(_, None), Timestamp(..)) => {
            Ok(node.map(target, move |batch| batch.map(|local| zone.instant(local))))
        }
        (Timestamp(_, None), Time64(_)) => {
            Ok(node.map(target, |batch| batch.map(|local: i64| Ok(local.rem_euclid(MICROS_PER_DAY)))))
        }
        (Timestamp(_, Some(_)), _) if is_datetime(to) || matches!(to, Time64(_)) => {
            then(node.map(LOCAL_TIMESTAMP, move |batch| batch.map(|instant| zone.local(instant))))
        }
        (Timestamp(_, Some(_)), _) if to.is_integer() && fractions == Fractions::Cut => {
            then(node.map(Int64, |batch| batch.map(|micros: i64| Ok(micros.div_euclid(MICROS_PER_SECOND)))))
        }
        (Timestamp(_, Some(_)), _) if to.is_numeric() => {
            then(node.map(Decimal128(19, 6), |batch| batch.map(|micros: i64| Ok(i128::from(micros)))))
        }
        (_, Timestamp(_, Some(_))) if from.is_numeric() => seconds_to_timestamp(node, target, zone),

        (&DAYS, &DAY_TIME) => Ok(node.map(target, |batch| batch.map(|span: IntervalDayTime| start_of(span.days)))),
        (&DAYS, _) if to.is_integer() => {
            then(node.map(Int32, |batch| batch.map(|span: IntervalDayTime| Ok(span.days))))
        }
        (_, &DAYS) if from.is_integer() => {
            Ok(cast(node, &Int32, zone)?.map(DAYS, |batch| batch.map(|days| Ok(IntervalDayTime::new(days, 0)))))
        }

        (List(element), List(wanted)) => {
            let each = cast_with(Node::column(0, element.data_type().clone()), wanted.data_type(), zone, fractions)?;
            Ok(node.map(target, move |batch| cast_elements(batch, &each)))
        }
        (Struct(fields), Struct(wanted)) if fields.len() == wanted.len() => {
            let casts = fields.iter().zip(wanted).enumerate().map(|(index, (field, wanted))| {
                cast_with(Node::column(index, field.data_type().clone()), wanted.data_type(), zone, fractions)
            });
            let (casts, wanted) = (casts.collect::<Result<Vec<_>, _>>()?, wanted.clone());
            Ok(node.map(target, move |batch| {
                let input = batch.expanded(0)?;
                let fields =
                    casts.iter().map(|cast| evaluate_fields(batch, cast, input.as_struct().columns())).collect();
                Ok(Arc::new(StructArray::try_new_with_length(wanted.clone(), fields, batch.live.clone(), batch.rows)?))
            }))
        }
        (Map(..), _) if let Some(parts) = map_parts(to) => super::functions::cast_map(node, parts, zone),
        _ => Err(impossible(&from, to)),
    }
}

fn impossible(from: &DataType, to: &DataType) -> RuleError {
    RuleError::new(format!("{} cannot be cast to {}", type_name(from), type_name(to)))
}

/// For the casts that cannot fail, and on which Arrow and Spark agree.
fn arrow_cast(batch: &Batch) -> Computed {
    arrow::compute::cast(&batch.expanded(0)?, batch.output)
}

fn seconds_to_timestamp(seconds: Node, timestamp: DataType, zone: Zone) -> Bound {
    let Some(shape) = Shape::of(seconds.data_type()) else {
        return Ok(cast(seconds, &DataType::Float64, zone)?.map(timestamp, |batch| {
            batch.map(|seconds: f64| number::double_to_integer(seconds * MICROS_PER_SECOND as f64, Fractions::Cut))
        }));
    };
    Ok(cast(seconds, &shape.into(), zone)?.map(timestamp, move |batch| {
        batch.map(|seconds| {
            let micros = decimal::shift(seconds, 6 - shape.scale, Rounding::TowardZero);
            Ok(micros.and_then(|micros| i64::try_from(micros).ok()).ok_or(OVERFLOW)?)
        })
    }))
}

fn evaluate_fields(batch: &Batch, cast: &Node, fields: &[ArrayRef]) -> ArrayRef {
    let evaluated = evaluate(cast, fields, batch.rows);
    let failed = evaluated.errors.into_iter().filter(|error| batch.is_live(error.row));
    failed.for_each(|error| batch.report(error.row, Fault::from(error.message)));
    evaluated.values
}

fn cast_elements(batch: &Batch, each: &Node) -> Computed {
    let input = batch.expanded(0)?;
    let (_, offsets, elements, _) = input.as_list::<i32>().clone().into_parts();
    let evaluated = evaluate(each, std::slice::from_ref(&elements), elements.len());
    for error in evaluated.errors {
        let row = offsets.partition_point(|start| *start as usize <= error.row).wrapping_sub(1);
        if row < batch.rows && batch.is_live(row) {
            batch.report(row, error.message.into());
        }
    }
    let element = Arc::new(Field::new_list_field(each.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(element, offsets, evaluated.values, batch.live.clone())?))
}
