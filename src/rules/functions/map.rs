//! Maps. Nearly all their functions are those of arrays, applied to a map's entries.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use foldhash::HashSet;

use super::array::{element_type, gather};
use super::array_set::Keys;
use super::{Function, function};
use crate::rules::batch::{Batch, Computed, Fault, expand};
use crate::rules::call::Call;
use crate::rules::cast::cast;
use crate::rules::node::{Bound, Node};
use crate::rules::time::Zone;
use crate::rules::types::{array_of, entry_fields, map_of, map_parts, struct_of};

pub(super) const FUNCTIONS: &[Function] = &[
    function("map", "any...", |call| {
        if !call.count().is_multiple_of(2) {
            return Err(call.error("takes keys and values in turn"));
        }
        let side = |first| call.apply("array", Vec::from_iter(call.arguments.iter().skip(first).step_by(2).cloned()));
        Ok(from_arrays(side(0)?, side(1)?))
    }),
    function("map_from_arrays", "array, array", |call| Ok(from_arrays(call.argument(0), call.argument(1)))),
    function("map_from_entries", "array", |call| match element_type(call.type_of(0)) {
        DataType::Struct(fields) if fields.len() == 2 => {
            let entry = struct_of([("key", fields[0].data_type().clone()), ("value", fields[1].data_type().clone())]);
            let entries = cast(call.argument(0), &array_of(entry), call.zone)?;
            let has_null = call.apply("exists", [entries.clone(), Node::text("entry -> entry IS NULL")])?;
            let entries = call.apply("if", [has_null, Node::null(&DataType::Null), entries])?;
            let side = |name| call.apply("[]", [entries.clone(), Node::text(name)]);
            Ok(from_arrays(side("key")?, side("value")?))
        }
        _ => Err(call.mismatch()),
    }),
    function("map_concat", "map, map...", |call| {
        call.apply(
            "map_from_entries",
            [call.apply("concat", Vec::from_iter(call.arguments.iter().cloned().map(entries)))?],
        )
    }),
    function("map_entries", "map", |call| Ok(entries(call.argument(0)))),
    function("map_keys", "map", |call| Ok(side(call.argument(0), 0))),
    function("map_values", "map", |call| Ok(side(call.argument(0), 1))),
    function("map_contains_key", "map, any", |call| {
        call.apply("array_contains", [side(call.argument(0), 0), call.argument(1)])
    }),
    function("str_to_map", "string, string = ',', string = ':'", |call| {
        let pairs = call.apply("split", [call.argument(0), call.argument(1)])?;
        let side = |at: usize| {
            let part = Node::text(&format!("pair -> get(split(pair, separator, 2), {at})"));
            call.apply("transform", [pairs.clone(), part, Node::text("separator"), call.argument(2)])
        };
        Ok(from_arrays(side(0)?, side(1)?))
    }),
];

/// The value that a map has for a key, or null.
pub(super) fn value_at(call: Call) -> Bound {
    let position = call.apply("array_position", [side(call.argument(0), 0), call.argument(1)])?;
    call.apply("get", [side(call.argument(0), 1), call.apply("-", [position, Node::int(1)])?])
}

/// A map with the types of another's keys and values.
pub(in crate::rules) fn cast_map(map: Node, [key, value]: [&DataType; 2], zone: Zone) -> Bound {
    let cast_side = |at, to: &DataType| cast(side(map.clone(), at), &array_of(to.clone()), zone);
    Ok(from_arrays(cast_side(0, key)?, cast_side(1, value)?))
}

/// A map's keys (0) or its values (1), as an array.
pub(super) fn side(map: Node, at: usize) -> Node {
    let element = map_parts(map.data_type()).map_or(DataType::Null, |parts| parts[at].clone());
    map.map(array_of(element), move |batch| as_list(batch, |map| map.entries().column(at).clone()))
}

fn entries(map: Node) -> Node {
    let parts = map_parts(map.data_type()).into_iter().flatten().cloned();
    let entry = struct_of(["key", "value"].into_iter().zip(parts));
    map.map(array_of(entry), |batch| {
        let entries = batch.arguments[0].as_map().entries();
        let entries = arrow::compute::cast(entries, &element_type(batch.output))?;
        as_list(batch, |_| entries)
    })
}

fn as_list(batch: &Batch, elements: impl FnOnce(&MapArray) -> ArrayRef) -> Computed {
    let map = batch.arguments[0].as_map();
    let field = Arc::new(Field::new_list_field(element_type(batch.output), true));
    let list = ListArray::try_new(field, map.offsets().clone(), elements(map), map.nulls().cloned())?;
    expand(&(Arc::new(list) as _), batch.rows)
}

fn from_arrays(keys: Node, values: Node) -> Node {
    let result = map_of(element_type(keys.data_type()), element_type(values.data_type()));
    Node::kernel(vec![keys, values], result, |batch| {
        let (keys, mut seen) = (Keys::new(batch, 0)?, HashSet::default());
        let live = batch.for_each(|row| {
            seen.clear();
            if keys.of(row).len() != batch.list(1).at(row).len() {
                return Err(Fault::from("a map takes as many keys as values"));
            }
            keys.of(row).try_for_each(|at| match keys.is_null(at) {
                true => Err("a map cannot have a null key".into()),
                false => seen.insert(keys.key(at)).then_some(()).ok_or("a map cannot have a key twice".into()),
            })
        });
        // Only the rows that are sound leave any entries.
        let compact = |at: usize| {
            let arguments = &batch.arguments[at..=at];
            let own = Batch {
                arguments,
                rows: batch.rows,
                live: live.clone(),
                output: arguments[0].data_type(),
                errors: None,
            };
            gather(&own, |row, out| {
                out.extend(own.list(0).at(row).map(|element| (0, element)));
                Ok(())
            })
        };
        let (keys, values) = (compact(0)?, compact(1)?);
        let (keys, values) = (keys.as_list::<i32>(), values.as_list::<i32>());
        map_array(batch.output, keys.offsets().clone(), [keys, values].map(|side| side.values().clone()), live)
    })
}

/// Maps of a type, from the keys and the values of them all.
pub(super) fn map_array(
    data_type: &DataType,
    offsets: OffsetBuffer<i32>,
    sides: [ArrayRef; 2],
    nulls: Option<NullBuffer>,
) -> Computed {
    let (DataType::Map(entry, _), Some(fields)) = (data_type, entry_fields(data_type)) else {
        return Err(ArrowError::InvalidArgumentError(format!("{data_type} is not a map")));
    };
    let entries = StructArray::try_new(fields.clone(), sides.into(), None)?;
    Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?))
}
