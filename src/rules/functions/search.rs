//! Finding, replacing and comparing parts of strings.

use arrow::datatypes::DataType;
use datafusion_spark::function::string as spark;
use rapidfuzz::distance::levenshtein;

use super::text::{characters, count_characters};
use super::{Function, function, library};
use crate::rules::batch::{Batch, Computed, Fault, check_length};
use crate::rules::call::Call;
use crate::rules::node::{Bound, Node};
use crate::rules::types::TEXT;

pub(super) const FUNCTIONS: &[Function] = &[
    function("contains", "string|binary, string|binary", |call| {
        affix(call, |whole, part| memchr::memmem::find(whole, part).is_some())
    }),
    function("startswith", "string|binary, string|binary", |call| affix(call, <[u8]>::starts_with)),
    function("endswith", "string|binary, string|binary", |call| affix(call, <[u8]>::ends_with)),
    function("instr", "string, string", |call| call.apply("locate", [call.argument(1), call.argument(0)])),
    function("locate,position", "string, string, int = 1", |call| {
        let found = call.clone().returns(DataType::Int32, locate)?;
        call.apply("if", [call.apply("isnull", [call.argument(2)])?, Node::int(0), found])
    }),
    function("find_in_set", "string, string", |call| {
        call.returns(DataType::Int32, |batch| {
            let (item, list) = (batch.text(0), batch.text(1));
            batch.fill(|row| {
                Ok(list.at(row).split(',').position(|each| each == item.at(row)).map_or(0, |at| at as i32 + 1))
            })
        })
    }),
    function("replace", "string, string, string = ''", |call| call.returns(TEXT, replace)),
    function("translate", "string, string, string", |call| call.returns(TEXT, translate)),
    function("split_part", "string, string, int", |call| call.returns(TEXT, split_part)),
    function("substring_index", "string, string, int", |call| call.returns(TEXT, substring_index)),
    function("mask", "string, string = 'X', string = 'x', string = 'n', string = NULL", mask),
    function("quote", "string", |call| {
        let escaped = call.apply("replace", [call.argument(0), Node::text("'"), Node::text(r"\'")])?;
        call.apply("concat", [Node::text("'"), escaped, Node::text("'")])
    }),
    function("levenshtein", "string, string, int = 2147483647", |call| call.returns(DataType::Int32, edit_distance)),
    function("soundex", "string", |call| library::bind(call, spark::soundex())),
    function("luhn_check", "string", |call| library::bind(call, spark::luhn_check())),
];

fn affix(call: Call, holds: impl Fn(&[u8], &[u8]) -> bool + Send + Sync + 'static) -> Bound {
    call.returns(DataType::Boolean, move |batch| {
        let (whole, part) = (batch.bytes(0), batch.bytes(1));
        batch.test(|row| Ok(holds(whole.at(row), part.at(row))))
    })
}

fn locate(batch: &Batch) -> Computed {
    let (part, text, start) = (batch.text(0), batch.text(1), batch.values::<i32>(2));
    batch.fill(|row| match (part.at(row), start.at(row)) {
        (_, ..=0) => Ok(0),
        ("", _) => Ok(1),
        (part, start) => {
            let rest = characters(text.at(row), start as usize - 1..usize::MAX);
            Ok(rest.find(part).map_or(0, |at| start + count_characters(&rest[..at]) as i32))
        }
    })
}

fn replace(batch: &Batch) -> Computed {
    let (text, old, new) = (batch.text(0), batch.text(1), batch.text(2));
    batch.write(|row, out| {
        let (mut rest, old) = (text.at(row), old.at(row));
        while let Some((before, after)) = rest.split_once(old).filter(|_| !old.is_empty()) {
            out.extend([before, new.at(row)]);
            check_length(out.len())?;
            rest = after;
        }
        out.push_str(rest);
        Ok(())
    })
}

fn translate(batch: &Batch) -> Computed {
    let (text, from, to) = (batch.text(0), batch.text(1), batch.text(2));
    batch.write(|row, out| {
        let (from, to) = (from.at(row), to.at(row));
        out.extend(text.at(row).chars().filter_map(
            |character| match from.chars().position(|each| each == character) {
                Some(at) => to.chars().nth(at),
                None => Some(character),
            },
        ));
        Ok(())
    })
}

fn split_part(batch: &Batch) -> Computed {
    let (text, separator, number) = (batch.text(0), batch.text(1), batch.values::<i32>(2));
    batch.strings(|row| {
        let (text, separator, number) = (text.at(row), separator.at(row), number.at(row));
        let skipped =
            (number.unsigned_abs() as usize).checked_sub(1).ok_or("parts are counted from 1, or back from -1")?;
        let part = match separator {
            "" => Some(text).filter(|_| skipped == 0),
            _ if number > 0 => text.split(separator).nth(skipped),
            // Separators that overlap are found from the left.
            _ => text.matches(separator).count().checked_sub(skipped).and_then(|at| text.split(separator).nth(at)),
        };
        Ok(part.unwrap_or_default())
    })
}

/// Unlike `split_part`, this counts separators that overlap.
fn substring_index(batch: &Batch) -> Computed {
    let (text, separator, count) = (batch.text(0), batch.text(1), batch.values::<i32>(2));
    batch.strings(|row| {
        let (text, separator, count) = (text.at(row), separator.at(row), count.at(row));
        let mut found = (0..text.len()).filter(|at| text.as_bytes()[*at..].starts_with(separator.as_bytes()));
        Ok(match count {
            _ if count == 0 || separator.is_empty() => "",
            1.. => found.nth(count as usize - 1).map_or(text, |at| &text[..at]),
            _ => found.nth_back(count.unsigned_abs() as usize - 1).map_or(text, |at| &text[at + separator.len()..]),
        })
    })
}

/// Replaces capitals, small letters, digits and the rest, each kind unless its replacement is null.
fn mask(call: Call) -> Bound {
    let replacement = |index: usize| match call.arguments[index].is_null() {
        true => Ok(None),
        false => {
            call.constant_text(index)?.parse().map(Some).map_err(|_| call.error("replaces with single characters"))
        }
    };
    let (upper, lower, digit, other): (Option<char>, _, _, _) =
        (replacement(1)?, replacement(2)?, replacement(3)?, replacement(4)?);
    Ok(call.argument(0).map(TEXT, move |batch| {
        let text = batch.text(0);
        batch.write(|row, out| {
            for character in text.at(row).chars() {
                let masked = match character {
                    _ if character.is_uppercase() => upper,
                    _ if character.is_lowercase() => lower,
                    _ if character.is_numeric() => digit,
                    _ => other,
                };
                out.push(masked.unwrap_or(character));
            }
            Ok(())
        })
    }))
}

/// The distance, or -1 if it is over the limit.
fn edit_distance(batch: &Batch) -> Computed {
    let (left, right, limit) = (batch.text(0), batch.text(1), batch.values::<i32>(2));
    batch.fill(|row| {
        let distance = levenshtein::distance(left.at(row).chars(), right.at(row).chars());
        let distance = i32::try_from(distance).map_err(|_| Fault::Null)?;
        Ok(if distance > limit.at(row) { -1 } else { distance })
    })
}
