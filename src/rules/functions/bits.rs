//! The bits and digits of integers.

use std::fmt::Write;

use arrow::datatypes::DataType;

use super::arithmetic::checked;
use super::{Function, function};
use crate::rules::batch::{Batch, Computed, Fault};
use crate::rules::call::Call;
use crate::rules::cast::cast;
use crate::rules::node::{Bound, Node};
use crate::rules::types::TEXT;

pub(super) const FUNCTIONS: &[Function] = &[
    function("&", "any, any", |call| bitwise(call, |a, b| a & b)),
    function("|", "any, any", |call| bitwise(call, |a, b| a | b)),
    function("^", "any, any", |call| bitwise(call, |a, b| a ^ b)),
    function("~", "integral", |call| {
        call.apply("^", [call.argument(0), cast(Node::int(-1), call.type_of(0), call.zone)?])
    }),
    function("shiftleft", "numeric, int", |call| shift(call, i32::wrapping_shl, i64::wrapping_shl)),
    function("shiftright", "numeric, int", |call| shift(call, i32::wrapping_shr, i64::wrapping_shr)),
    function("shiftrightunsigned", "numeric, int", |call| {
        shift(
            call,
            |value, by| (value as u32).wrapping_shr(by) as i32,
            |value, by| (value as u64).wrapping_shr(by) as i64,
        )
    }),
    function("bit_count", "bigint", |call| {
        call.returns(DataType::Int32, |batch| batch.map(|value: i64| Ok(value.count_ones() as i32)))
    }),
    function("bit_get,getbit", "integral, int", |call| {
        let positions = 0..width(&call);
        call.coerce(0, &DataType::Int64)?.returns(DataType::Int8, move |batch| {
            batch.zip(|value: i64, at: i32| {
                if positions.contains(&at) {
                    Ok((value >> at) as i8 & 1)
                } else {
                    Err("the type has no such bit".into())
                }
            })
        })
    }),
    function("bin", "bigint", |call| {
        call.returns(TEXT, |batch| {
            let values = batch.values::<i64>(0);
            batch.write(|row, out| Ok(write!(out, "{:b}", values.at(row))?))
        })
    }),
    function("conv", "string, int, int", |call| call.returns(TEXT, convert_base)),
];

/// The number of bits in the first argument.
fn width(call: &Call) -> i32 {
    8 * call.type_of(0).primitive_width().unwrap_or(8) as i32
}

fn bitwise(call: Call, combine: impl Fn(i64, i64) -> i64 + Send + Sync + 'static) -> Bound {
    let mismatch = call.mismatch();
    let call = call.unify_all()?;
    let (result, zone) = (call.type_of(0).clone(), call.zone);
    if !result.is_integer() {
        return Err(mismatch);
    }
    let wide = call.coerce_all(&DataType::Int64)?.returns_same(move |batch| batch.zip(|a, b| Ok(combine(a, b))))?;
    cast(wide, &result, zone)
}

/// As in Java, the distance is taken modulo the width.
fn shift(call: Call, of_int: fn(i32, u32) -> i32, of_bigint: fn(i64, u32) -> i64) -> Bound {
    if *call.type_of(0) == DataType::Int64 {
        return call.returns_same(move |batch| batch.zip(|value, by: i32| Ok(of_bigint(value, by as u32))));
    }
    call.coerce(0, &DataType::Int32)?
        .returns_same(move |batch| batch.zip(|value, by: i32| Ok(of_int(value, by as u32))))
}

/// `conv` reads digits up to the first that is not one. Its result is unsigned, unless the new base is negative.
fn convert_base(batch: &Batch) -> Computed {
    let (text, from, to) = (batch.text(0), batch.values::<i32>(1), batch.values::<i32>(2));
    batch.write(|row, out| {
        let (text, from, signed) = (text.at(row).trim_matches(' '), from.at(row) as u32, to.at(row) < 0);
        let to = to.at(row).unsigned_abs();
        if text.is_empty() || !(2..=36).contains(&from) || !(2..=36).contains(&to) {
            return Err(Fault::Null);
        }
        let push = |value: u64, digit: u32| value.checked_mul(from.into())?.checked_add(digit.into());
        let digits = text.strip_prefix('-').unwrap_or(text).chars().map_while(|digit| digit.to_digit(from));
        let (read, negative) = (checked({ digits }.try_fold(0, push))? as i64, text.starts_with('-'));
        let magnitude = match (signed, negative) {
            (true, _) => read.unsigned_abs(),
            (false, true) if read < 0 => u64::MAX,
            (false, true) => read.wrapping_neg() as u64,
            (false, false) => read as u64,
        };
        out.push_str(if signed && (negative || read < 0) { "-" } else { "" });
        let (start, base) = (out.len(), u64::from(to));
        for rest in std::iter::successors(Some(magnitude), |rest| Some(rest / base).filter(|rest| *rest > 0)) {
            out.insert(start, char::from_digit((rest % base) as u32, to).unwrap_or('0').to_ascii_uppercase());
        }
        Ok(())
    })
}
