//! Aggregates that DataFusion lacks, as functions of the array of a group's values.

use arrow::datatypes::DataType;

use super::array::{choose, element_type, gather};
use super::array_set::Keys;
use super::{Function, function};
use crate::rules::batch::{Fault, Outcome, native_values};
use crate::rules::call::Call;
use crate::rules::cast::cast;
use crate::rules::node::{Bound, Node};
use crate::rules::types::array_of;

pub(super) const FUNCTIONS: &[Function] = &[
    function("value at share", "array, any", |call| at_shares(call, false)),
    function("value at share from the top", "array, any", |call| at_shares(call, true)),
    function("commonest value", "array", |call| {
        let result = element_type(call.type_of(0));
        call.returns(result, |batch| {
            let keys = Keys::new(batch, 0)?;
            choose(batch, |row| {
                let mut counts = foldhash::HashMap::default();
                keys.of(row).for_each(|at| counts.entry(keys.key(at)).or_insert((0_usize, at)).0 += 1);
                // Of those that tie, the least.
                let best = counts.into_iter().min_by_key(|(key, (count, _))| (std::cmp::Reverse(*count), *key));
                best.map(|(_, (_, at))| at).ok_or(Fault::Null)
            })
        })
    }),
];

/// For each share, the first value that has at least that share of all the values up to it.
fn at_shares(mut call: Call, from_the_top: bool) -> Bound {
    if !matches!(call.type_of(1), DataType::List(_)) {
        let one = call.apply(call.name, [call.argument(0), call.apply("array", [call.argument(1)])?])?;
        return call.apply("get", [one, Node::int(0)]);
    }
    call.arguments[1] = cast(call.argument(1), &array_of(DataType::Float64), call.zone)?;
    call.returns_same(move |batch| {
        let (keys, shares) = (Keys::new(batch, 0)?, batch.list(1));
        let fractions = native_values::<f64>(shares.elements());
        let mut order = Vec::new();
        gather(batch, |row, out| -> Outcome<()> {
            order.clear();
            order.extend(keys.of(row).map(|at| (keys.key(at), at)));
            let last = order.len().checked_sub(1).ok_or(Fault::Null)?;
            for at in shares.at(row) {
                if shares.elements().is_null(at) || !(0.0..=1.0).contains(&fractions[at]) {
                    return Err("a percentile is from 0 to 1".into());
                }
                let rank = ((fractions[at] * order.len() as f64).ceil() as usize).saturating_sub(1);
                out.push((0, order.select_nth_unstable(if from_the_top { last - rank } else { rank }).1.1));
            }
            Ok(())
        })
    })
}
