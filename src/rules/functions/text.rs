//! Measuring, cutting, joining and recasing strings. Positions count characters from 1.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, MAX_INLINE_VIEW_LEN, StringViewArray};
use arrow::datatypes::DataType;

use super::{Function, function};
use crate::rules::batch::{Batch, Computed, check_length};
use crate::rules::call::Call;
use crate::rules::cast::cast;
use crate::rules::node::{Bound, Node};
use crate::rules::types::{BINARY, TEXT, array_of};

pub(super) const FUNCTIONS: &[Function] = &[
    function("upper,ucase", "string", |call| call.returns(TEXT, |batch| recase(batch, true))),
    function("lower,lcase", "string", |call| call.returns(TEXT, |batch| recase(batch, false))),
    function("initcap", "string", |call| call.returns(TEXT, initcap)),
    function("length,len,char_length,character_length", "string|binary", length),
    function("octet_length", "string|binary", |call| byte_length(call, 1)),
    function("bit_length", "string|binary", |call| byte_length(call, 8)),
    function("trim", "string, string?", |call| trim(call, true, true)),
    function("ltrim", "string, string?", |call| trim(call, true, false)),
    function("rtrim", "string, string?", |call| trim(call, false, true)),
    function("btrim", "string, string = ' '", |call| call.apply("trim", [call.argument(1), call.argument(0)])),
    function("substring,substr", "string|binary, int, int = 2147483647", substring),
    function("left", "string|binary, int", |call| {
        call.apply("substring", [call.argument(0), Node::int(1), call.argument(1)])
    }),
    function("right", "string, int", |call| call.returns(TEXT, right)),
    function("overlay", "string|binary, string|binary, int, int = -1", overlay),
    function("concat,||", "any...", concat),
    function("concat_ws", "string, any...", concat_ws),
    function("lpad", "string|binary, int, string|binary?", |call| pad(call, true)),
    function("rpad", "string|binary, int, string|binary?", |call| pad(call, false)),
    function("repeat", "string, int", |call| call.returns(TEXT, repeat)),
    function("space", "int", |call| call.apply("repeat", [Node::text(" "), call.argument(0)])),
];

/// The high bit of each of the 12 bytes that a view holds after its length.
const HIGH_BITS: u128 = 0x8080_8080_8080_8080_8080_8080 << 32;

/// Whether a view holds its whole text, and that text is ASCII.
#[inline]
fn is_inline_ascii(view: u128) -> bool {
    view as u32 <= MAX_INLINE_VIEW_LEN && view & HIGH_BITS == 0
}

fn recase(batch: &Batch, upper: bool) -> Computed {
    let texts = batch.expanded(0)?;
    let texts = texts.as_string_view();
    if texts.views().iter().all(|view| is_inline_ascii(*view)) {
        let (first, last) = if upper { (b'a', b'z') } else { (b'A', b'Z') };
        // Adding to all bytes at once carries into the high bit of those at or above a threshold.
        let at_least = |view: u128, byte: u8| view + (HIGH_BITS >> 7) * u128::from(0x80 - byte);
        let flip = |view: &u128| view ^ ((at_least(*view, first) & !at_least(*view, last + 1) & HIGH_BITS) >> 2);
        let views = texts.views().iter().map(flip).collect();
        // SAFETY: every view is inline, and only ASCII letters changed, into ASCII letters.
        return Ok(Arc::new(unsafe { StringViewArray::new_unchecked(views, Vec::new(), batch.live.clone()) }));
    }
    batch.write(|row, out| {
        let text = texts.value(row);
        if text.is_ascii() {
            out.push_str(text);
            if upper { out.make_ascii_uppercase() } else { out.make_ascii_lowercase() }
        } else {
            *out = if upper { text.to_uppercase() } else { text.to_lowercase() };
        }
        Ok(())
    })
}

fn initcap(batch: &Batch) -> Computed {
    let text = batch.text(0);
    batch.write(|row, out| {
        for word in text.at(row).split_inclusive(' ') {
            let start = out.len();
            if word.is_ascii() {
                out.push_str(word);
                out[start..].make_ascii_lowercase();
                out[start..=start].make_ascii_uppercase();
            } else if let Some(first) = word.chars().next() {
                // Where one letter becomes two, as `ß` does, only the first is a capital.
                let mut capitals = first.to_uppercase();
                out.extend(capitals.next());
                out.extend(capitals.flat_map(char::to_lowercase));
                out.extend(word.to_lowercase().chars().skip(first.to_lowercase().count()));
            }
        }
        Ok(())
    })
}

fn length(call: Call) -> Bound {
    if *call.type_of(0) == BINARY {
        return byte_length(call, 1);
    }
    call.returns(DataType::Int32, |batch| {
        let (views, text) = (batch.values::<i128>(0), batch.text(0));
        batch.fill(|row| match views.at(row) as u128 {
            view if is_inline_ascii(view) => Ok(view as i32),
            _ => Ok(count_characters(text.at(row)) as i32),
        })
    })
}

fn byte_length(call: Call, unit: i32) -> Bound {
    call.returns(DataType::Int32, move |batch| batch.map(|view: i128| Ok((view as i32).wrapping_mul(unit))))
}

#[inline]
pub(super) fn count_characters(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

/// The characters at `range`, as far as the text has them.
#[inline]
pub(super) fn characters(text: &str, range: Range<usize>) -> &str {
    let offset = |text: &str, count: usize| match text.as_bytes().get(..count) {
        None => text.len(),
        Some(prefix) if prefix.is_ascii() => count,
        Some(_) => text.char_indices().nth(count).map_or(text.len(), |(offset, _)| offset),
    };
    let rest = &text[offset(text, range.start)..];
    &rest[..offset(rest, range.len())]
}

/// With two arguments, the characters to drop come first. With one, only spaces are dropped.
fn trim(mut call: Call, start: bool, end: bool) -> Bound {
    if call.count() == 1 {
        call.arguments.insert(0, Node::text(" "));
    }
    call.returns(TEXT, move |batch| {
        let (unwanted, text) = (batch.text(0), batch.text(1));
        batch.strings(|row| {
            let unwanted = unwanted.at(row);
            let drops = |character: char| if unwanted == " " { character == ' ' } else { unwanted.contains(character) };
            let text = if start { text.at(row).trim_start_matches(drops) } else { text.at(row) };
            Ok(if end { text.trim_end_matches(drops) } else { text })
        })
    })
}

/// What `substring` takes, before it is cut to the value's end. A negative position counts from that end.
#[inline]
fn span(position: i32, length: i32, total: impl FnOnce() -> usize) -> Range<usize> {
    let start = if position < 0 { total() as i64 + i64::from(position) } else { i64::from(position.max(1)) - 1 };
    start.max(0) as usize..(start + i64::from(length)).max(start).max(0) as usize
}

fn substring(call: Call) -> Bound {
    call.returns_same(|batch| {
        let (position, length) = (batch.values::<i32>(1), batch.values::<i32>(2));
        if *batch.output == BINARY {
            return batch.write_bytes(|row, out| {
                let bytes = batch.bytes(0).at(row);
                let span = span(position.at(row), length.at(row), || bytes.len());
                out.extend(bytes.iter().skip(span.start).take(span.len()));
                Ok(())
            });
        }
        let text = batch.text(0);
        batch.strings(|row| {
            let text = text.at(row);
            Ok(characters(text, span(position.at(row), length.at(row), || count_characters(text))))
        })
    })
}

fn right(batch: &Batch) -> Computed {
    let (text, length) = (batch.text(0), batch.values::<i32>(1));
    batch.strings(|row| {
        let total = count_characters(text.at(row));
        Ok(characters(text.at(row), total.saturating_sub(length.at(row).max(0) as usize)..total))
    })
}

fn overlay(call: Call) -> Bound {
    let [input, replacement, position, length] = [0, 1, 2, 3].map(|index| call.argument(index));
    let unstated = call.apply("<", [length.clone(), Node::int(0)])?;
    let length = call.apply("if", [unstated, call.apply("length", [replacement.clone()])?, length])?;
    let before = call.apply("left", [input.clone(), call.apply("-", [position.clone(), Node::int(1)])?])?;
    let after = call.apply("substring", [input, call.apply("+", [position, length])?])?;
    call.apply("concat", [before, replacement, after])
}

fn concat(call: Call) -> Bound {
    if call.arguments.iter().any(|argument| matches!(argument.data_type(), DataType::List(_))) {
        return super::array::concat(call);
    }
    if call.count() > 0 && call.arguments.iter().all(|argument| *argument.data_type() == BINARY) {
        return call.returns(BINARY, |batch| {
            batch.write_bytes(|row, out| {
                (0..batch.arguments.len()).for_each(|part| out.extend_from_slice(batch.bytes(part).at(row)));
                Ok(())
            })
        });
    }
    call.coerce_all(&TEXT)?.returns(TEXT, |batch| {
        let parts: Vec<_> = (0..batch.arguments.len()).map(|part| batch.text(part)).collect();
        batch.write(|row, out| {
            parts.iter().for_each(|part| out.push_str(part.at(row)));
            Ok(())
        })
    })
}

/// Joins strings and the elements of arrays, skipping nulls.
fn concat_ws(mut call: Call) -> Bound {
    for index in 1..call.count() {
        let wanted = if call.type_of(index).is_nested() { array_of(TEXT) } else { TEXT };
        call.arguments[index] = cast(call.argument(index), &wanted, call.zone)?;
    }
    call.seeing_nulls_from(1).returns(TEXT, |batch| {
        let separator = batch.text(0);
        batch.write(|row, out| {
            let (separator, mut before) = (separator.at(row), "");
            let mut push = |part: &str| out.extend([std::mem::replace(&mut before, separator), part]);
            for index in 1..batch.arguments.len() {
                if batch.arguments[index].as_string_view_opt().is_some() {
                    batch.text(index).get(row).into_iter().for_each(&mut push);
                } else if !batch.is_null(index, row) {
                    let list = batch.list(index);
                    let (elements, range) = (list.elements().as_string_view(), list.at(row));
                    range.filter(|at| elements.is_valid(*at)).for_each(|at| push(elements.value(at)));
                }
            }
            Ok(())
        })
    })
}

fn pad(mut call: Call, left: bool) -> Bound {
    if *call.type_of(0) == BINARY && (call.count() == 2 || *call.type_of(2) == BINARY) {
        return call.returns(BINARY, move |batch| pad_bytes(batch, left));
    }
    call.arguments.resize(3, Node::text(" "));
    call.coerce(0, &TEXT)?.coerce(2, &TEXT)?.returns(TEXT, move |batch| {
        let (text, length, filler) = (batch.text(0), batch.values::<i32>(1), batch.text(2));
        batch.write(|row, out| {
            let length = length.at(row).max(0) as usize;
            check_length(length)?;
            let text = characters(text.at(row), 0..length);
            out.push_str(if left { "" } else { text });
            out.extend(filler.at(row).chars().cycle().take(length - count_characters(text)));
            out.push_str(if left { text } else { "" });
            Ok(())
        })
    })
}

fn pad_bytes(batch: &Batch, left: bool) -> Computed {
    let length = batch.values::<i32>(1);
    batch.write_bytes(|row, out| {
        let length = length.at(row).max(0) as usize;
        check_length(length)?;
        let filler = if batch.arguments.len() > 2 { batch.bytes(2).at(row) } else { &[0] };
        out.extend(batch.bytes(0).at(row).iter().take(length));
        let kept = out.len();
        out.extend(filler.iter().cycle().take(length - kept));
        out.rotate_left(if left { kept } else { 0 });
        Ok(())
    })
}

fn repeat(batch: &Batch) -> Computed {
    let (text, times) = (batch.text(0), batch.values::<i32>(1));
    batch.write(|row, out| {
        let times = times.at(row).max(0) as usize;
        check_length(text.at(row).len().saturating_mul(times))?;
        *out = text.at(row).repeat(times);
        Ok(())
    })
}
