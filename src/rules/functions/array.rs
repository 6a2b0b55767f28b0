//! Building arrays and structs, and taking them apart.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StructArray, UInt32Array, new_null_array};
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType, Fields};

use super::arithmetic::checked;
use super::{Function, date_arithmetic, function, map};
use crate::rules::RuleError;
use crate::rules::batch::{Batch, Computed, Fault, Outcome};
use crate::rules::call::Call;
use crate::rules::cast::cast;
use crate::rules::node::{Bound, Node};
use crate::rules::scope::same_name;
use crate::rules::types::{TEXT, array_of, is_datetime, struct_of};

pub(super) const FUNCTIONS: &[Function] = &[
    function("array", "any...", array),
    function("array_repeat", "any, int", repeat),
    function("sequence", "integral|datetime, integral|datetime, any?", sequence),
    function("size,cardinality,array_size", "array|map", |mut call| {
        if is_map(&call) {
            call.arguments[0] = map::side(call.argument(0), 0);
        }
        call.returns(DataType::Int32, |batch| {
            let list = batch.list(0);
            batch.fill(|row| Ok(list.at(row).len() as i32))
        })
    }),
    function("[]", "any, any", subscript),
    function("get", "array, int", |call| call.leniently(|call| element(call, from_zero))),
    function("element_at", "array|map, any", |call| {
        element_at(call, |index, length| from_one(index, length)?.ok_or(NO_ELEMENT.into()))
    }),
    function("try_element_at", "array|map, any", |call| {
        element_at(call, |index, length| from_one(index, length)?.ok_or(Fault::Null))
    }),
    function("slice", "array, int, int", slice),
    function("reverse", "any", reverse),
    function("flatten", "array", flatten),
    function("array_append", "array, any", |call| concat(with_singleton(call)?)),
    function("array_prepend", "array, any", |call| {
        let mut call = with_singleton(call)?;
        call.arguments.reverse();
        concat(call)
    }),
    function("array_join", "array, string, string?", join),
    function("named_struct", "string, any, any...", named_struct),
    function("struct", "any, any...", |call| {
        let fields =
            call.arguments.iter().zip(1..).flat_map(|(value, at)| [Node::text(&format!("col{at}")), value.clone()]);
        call.apply("named_struct", fields.collect::<Vec<_>>())
    }),
];

pub(super) const WRONG_STEP: &str = "the step does not lead from the start to the end";
const NO_ELEMENT: &str = "the array has no element at that index";
/// The longest array that a function makes up from a count.
const MAX_ELEMENTS: i64 = 100_000;

/// An element of a kernel's input: the argument, and the index among that argument's elements.
pub(super) type Pick = (usize, usize);

pub(super) fn element_type(array: &DataType) -> DataType {
    if let DataType::List(element) = array { element.data_type().clone() } else { DataType::Null }
}

/// An array result made of the arguments' elements, or of the arguments themselves where they have the element type.
pub(super) fn gather(batch: &Batch, push: impl FnMut(usize, &mut Vec<Pick>) -> Outcome<()>) -> Computed {
    let wanted = element_type(batch.output);
    let unused = new_null_array(&wanted, 0);
    let sources = batch.arguments.iter().map(|argument| {
        let nested = std::iter::successors(Some(argument), |values| Some(values.as_list_opt::<i32>()?.values()));
        { nested }.find(|values| *values.data_type() == wanted).unwrap_or(&unused).as_ref()
    });
    let sources: Vec<_> = sources.chain([unused.as_ref()]).collect();
    batch.lists(push, |picks| interleave(&sources, &picks))
}

/// A result of one element of the first argument for each row.
pub(super) fn choose(batch: &Batch, mut index: impl FnMut(usize) -> Outcome<usize>) -> Computed {
    let mut indexes = vec![0; batch.rows];
    let nulls = batch.for_each(|row| index(row).map(|index| indexes[row] = index as u32));
    take(batch.list(0).elements(), &UInt32Array::new(indexes.into(), nulls), None)
}

fn array(call: Call) -> Bound {
    let call = call.unify_all()?.seeing_nulls();
    let result = array_of(call.arguments.first().map_or(DataType::Null, |first| first.data_type().clone()));
    call.returns(result, |batch| {
        gather(batch, |row, out| {
            out.extend((0..batch.arguments.len()).map(|index| (index, batch.position(index, row))));
            Ok(())
        })
    })
}

pub(super) fn check_count(count: i64) -> Outcome<usize> {
    if count > MAX_ELEMENTS {
        Err("the array would have over 100,000 elements".into())
    } else {
        Ok(count.max(0) as usize)
    }
}

fn repeat(call: Call) -> Bound {
    let result = array_of(call.type_of(0).clone());
    call.seeing_nulls().returns(result, |batch| {
        let counts = batch.values::<i32>(1);
        gather(batch, |row, out| {
            let count = if batch.is_null(1, row) { Err(Fault::Null) } else { check_count(counts.at(row).into()) }?;
            out.extend(std::iter::repeat_n((0, batch.position(0, row)), count));
            Ok(())
        })
    })
}

fn sequence(call: Call) -> Bound {
    if is_datetime(call.type_of(0)) {
        return date_arithmetic::sequence(call);
    }
    let call = call.unify_all()?;
    if !call.type_of(0).is_integer() {
        return Err(call.mismatch());
    }
    let (result, zone) = (array_of(call.type_of(0).clone()), call.zone);
    let wide = call.coerce_all(&DataType::Int64)?.returns(array_of(DataType::Int64), |batch| {
        let bounds: Vec<_> = (0..batch.arguments.len()).map(|index| batch.values::<i64>(index)).collect();
        let push = |row, out: &mut Vec<i64>| {
            let (start, distance) = (bounds[0].at(row), checked(bounds[1].at(row).checked_sub(bounds[0].at(row)))?);
            let step = bounds.get(2).map_or(distance.signum(), |step| step.at(row));
            if distance != 0 && distance.signum() != step.signum() {
                return Err(WRONG_STEP.into());
            }
            let steps = if distance == 0 { 0 } else { checked(distance.checked_div(step))? };
            out.extend((0..check_count(steps.saturating_add(1))?).map(|index| start + index as i64 * step));
            Ok(())
        };
        batch.lists(push, |values| Ok(Arc::new(Int64Array::from(values))))
    })?;
    cast(wide, &result, zone)
}

fn from_zero(index: i32, length: usize) -> Outcome<usize> {
    usize::try_from(index).ok().filter(|index| *index < length).ok_or(NO_ELEMENT.into())
}

/// The offset of an index that counts from 1, or back from -1, if the array has it.
fn from_one(index: i32, length: usize) -> Outcome<Option<usize>> {
    match index {
        0 => Err("elements are counted from 1, or back from -1".into()),
        1.. => Ok(Some(index as usize - 1).filter(|offset| *offset < length)),
        _ => Ok(length.checked_sub(index.unsigned_abs() as usize)),
    }
}

fn element(call: Call, offset: fn(i32, usize) -> Outcome<usize>) -> Bound {
    let result = element_type(call.type_of(0));
    call.returns(result, move |batch| {
        let (list, index) = (batch.list(0), batch.values::<i32>(1));
        choose(batch, |row| Ok(list.at(row).start + offset(index.at(row), list.at(row).len())?))
    })
}

fn is_map(call: &Call) -> bool {
    matches!(call.type_of(0), DataType::Map(..))
}

fn element_at(call: Call, offset: fn(i32, usize) -> Outcome<usize>) -> Bound {
    if is_map(&call) { map::value_at(call) } else { element(call.coerce(1, &DataType::Int32)?, offset) }
}

/// `array[index]`, `map[key]`, and `struct.field`, which also reads that field from each struct of an array.
fn subscript(call: Call) -> Bound {
    let (container, named) = (call.type_of(0).clone(), *call.type_of(1) == TEXT);
    match (&container, element_type(&container)) {
        (DataType::Struct(fields), _) => {
            let (index, data_type) = find_field(fields, call.constant_text(1)?)?;
            Ok(call.argument(0).map(data_type, move |batch| field(&batch.expanded(0)?, index)))
        }
        (_, DataType::Struct(fields)) if named => {
            let (index, data_type) = find_field(&fields, call.constant_text(1)?)?;
            Ok(call.argument(0).map(array_of(data_type), move |batch| {
                let list = batch.list(0);
                let push = |row, out: &mut Vec<u32>| {
                    out.extend(list.at(row).map(|at| at as u32));
                    Ok(())
                };
                batch.lists(push, |picks| take(&field(list.elements(), index)?, &UInt32Array::from(picks), None))
            }))
        }
        (DataType::List(_), _) => element(call.coerce(1, &DataType::Int32)?, from_zero),
        (DataType::Map(..), _) => map::value_at(call),
        _ => Err(RuleError::new("only an array or a map has elements, and only a struct has fields")),
    }
}

fn find_field(fields: &Fields, name: &str) -> Result<(usize, DataType), RuleError> {
    let index = fields.iter().position(|field| same_name(field.name(), name));
    let index = index.ok_or_else(|| RuleError::unknown("field", name, fields.iter().map(|field| field.name())))?;
    Ok((index, fields[index].data_type().clone()))
}

/// One field of structs, null where the struct is.
fn field(structs: &ArrayRef, index: usize) -> Computed {
    let rows = UInt32Array::new((0..structs.len() as u32).collect(), structs.logical_nulls());
    take(structs.as_struct().column(index), &rows, None)
}

fn slice(call: Call) -> Bound {
    call.returns_same(|batch| {
        let (list, start, length) = (batch.list(0), batch.values::<i32>(1), batch.values::<i32>(2));
        gather(batch, |row, out| {
            let skipped = from_one(start.at(row), list.at(row).len())?.unwrap_or(usize::MAX);
            let length = usize::try_from(length.at(row)).map_err(|_| "the length cannot be negative")?;
            out.extend(list.at(row).skip(skipped).take(length).map(|at| (0, at)));
            Ok(())
        })
    })
}

fn reverse(call: Call) -> Bound {
    if matches!(call.type_of(0), DataType::List(_)) {
        return call.returns_same(|batch| {
            gather(batch, |row, out| {
                out.extend(batch.list(0).at(row).rev().map(|at| (0, at)));
                Ok(())
            })
        });
    }
    call.coerce(0, &TEXT)?.returns(TEXT, |batch| {
        let text = batch.text(0);
        batch.write(|row, out| {
            out.extend(text.at(row).chars().rev());
            Ok(())
        })
    })
}

fn flatten(call: Call) -> Bound {
    let result @ DataType::List(_) = element_type(call.type_of(0)) else { return Err(call.mismatch()) };
    call.returns(result, |batch| {
        let outer = batch.list(0);
        let (inner, offsets) = (outer.elements(), outer.elements().as_list::<i32>().value_offsets());
        gather(batch, |row, out| {
            if outer.at(row).any(|at| inner.is_null(at)) {
                return Err(Fault::Null);
            }
            out.extend((offsets[outer.at(row).start]..offsets[outer.at(row).end]).map(|at| (0, at as usize)));
            Ok(())
        })
    })
}

/// `concat` of arrays.
pub(super) fn concat(call: Call) -> Bound {
    call.unify_all()?.returns_same(|batch| {
        gather(batch, |row, out| {
            (0..batch.arguments.len()).for_each(|part| out.extend(batch.list(part).at(row).map(|at| (part, at))));
            Ok(())
        })
    })
}

/// Wraps the second argument in an array of one.
pub(super) fn with_singleton(mut call: Call) -> Result<Call, RuleError> {
    call.arguments[1] = call.apply("array", [call.argument(1)])?;
    Ok(call)
}

/// Null elements are skipped, unless there is a text to stand for them.
fn join(mut call: Call) -> Bound {
    call.arguments[0] = cast(call.argument(0), &array_of(TEXT), call.zone)?;
    call.returns(TEXT, |batch| {
        let (list, separator) = (batch.list(0), batch.text(1));
        let texts = list.elements().as_string_view();
        batch.write(|row, out| {
            let for_null = (batch.arguments.len() > 2).then(|| batch.text(2).at(row));
            let parts = list.at(row).filter_map(|at| if texts.is_valid(at) { Some(texts.value(at)) } else { for_null });
            for (index, part) in parts.enumerate() {
                out.extend([if index > 0 { separator.at(row) } else { "" }, part]);
            }
            Ok(())
        })
    })
}

fn named_struct(mut call: Call) -> Bound {
    if !call.count().is_multiple_of(2) {
        return Err(call.error("takes names and values in turn"));
    }
    let fields =
        (0..call.count()).step_by(2).map(|name| Ok((call.constant_text(name)?, call.type_of(name + 1).clone())));
    let result = struct_of(fields.collect::<Result<Vec<_>, RuleError>>()?);
    call.arguments = call.arguments.into_iter().skip(1).step_by(2).collect();
    call.seeing_nulls().returns(result, |batch| {
        let DataType::Struct(fields) = batch.output else { return Ok(new_null_array(batch.output, batch.rows)) };
        let values = (0..fields.len()).map(|index| batch.expanded(index)).collect::<Result<_, _>>()?;
        Ok(Arc::new(StructArray::try_new(fields.clone(), values, None)?))
    })
}
