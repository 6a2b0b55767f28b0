//! Signatures such as `string, int, int = 1`, which both check calls and document them.
//!
//! A parameter is a type, to which its argument is cast implicitly, or one of the kinds in [`coerce`]. After it comes
//! `= literal` for a default, `?` if it may be left out, or `...` for any number of them.

use arrow::datatypes::DataType;

use crate::rules::call::Call;
use crate::rules::types::{BINARY, TEXT, array_of, is_datetime, timestamp, type_name};
use crate::rules::{RuleError, Scope, rule, syntax};

/// Checks the number of arguments, fills in defaults, and casts each argument to its parameter's type.
pub(super) fn apply(signature: &str, mut call: Call) -> Result<Call, RuleError> {
    let parameters: Vec<_> = signature.split(", ").filter(|parameter| !parameter.is_empty()).collect();
    let required = parameters.iter().filter(|parameter| !parameter.contains(['=', '?', '.'])).count();
    let given = call.count();
    if given < required || (given > parameters.len() && !signature.ends_with("...") && !signature.ends_with("lambda")) {
        let problem = call.error(format_args!("cannot take {given} argument{}", if given == 1 { "" } else { "s" }));
        return Err(problem.with_hint(format!("it is called as {}({signature})", call.name)));
    }
    for (_, default) in parameters.iter().skip(given).map_while(|parameter| parameter.split_once(" = ")) {
        call.arguments.push(syntax::parse_rule(default, |value| rule::bind(value, &Scope::new()))?.0);
    }
    (0..call.count()).try_fold(call, |call, index| {
        let parameter = parameters[index.min(parameters.len() - 1)];
        coerce(call, index, parameter.split([' ', '?', '.']).next().unwrap_or(parameter))
    })
}

fn coerce(call: Call, index: usize, kind: &str) -> Result<Call, RuleError> {
    let found = call.type_of(index);
    let untyped = matches!(found, DataType::Null | DataType::Utf8View);
    let wanted = match kind {
        "any" | "lambda" => return Ok(call),
        "string" => TEXT,
        "bytes" if *found == TEXT => return Ok(call),
        "bytes" => BINARY,
        "string|binary" if *found == BINARY => return Ok(call),
        "string|binary" => TEXT,
        "numeric" if found.is_numeric() => return Ok(call),
        "numeric" => DataType::Float64,
        "integral" if found.is_integer() => return Ok(call),
        "integral" if untyped => DataType::Int32,
        "datetime" | "integral|datetime" if is_datetime(found) => return Ok(call),
        "integral|datetime" => return coerce(call, index, "integral"),
        "datetime" => timestamp(),
        "array" if matches!(found, DataType::List(_)) => return Ok(call),
        "array" if found.is_null() => array_of(DataType::Null),
        "map" | "array|map" if matches!(found, DataType::Map(..)) => return Ok(call),
        "array|map" => return coerce(call, index, "array"),
        "integral" | "array" | "map" => {
            let article = if kind == "map" { "a" } else { "an" };
            return Err(call.error(format_args!(
                "takes {article} {kind} value as argument {}, not {}",
                index + 1,
                type_name(found)
            )));
        }
        _ => syntax::parse_type(kind)?,
    };
    call.coerce(index, &wanted)
}
