//! The published functions and operators. Each family is a table of signatures and binders.

mod arithmetic;
mod array;
mod array_set;
mod bits;
mod compare;
mod conditional;
mod conversion;
mod date;
mod date_arithmetic;
mod date_build;
mod date_text;
mod encoding;
mod hash;
mod json;
mod lambda;
mod library;
mod map;
mod math;
mod number_text;
mod pattern;
mod printf;
mod round;
mod search;
mod signature;
mod statistics;
mod text;
mod url;

use std::fmt::Write;

pub(super) use compare::comparable;
pub(crate) use compare::normalized;
pub(super) use map::cast_map;

use super::RuleError;
use super::call::Call;
use super::node::{Bound, Node, Traits};
use super::time::Zone;

/// A function: its names, its parameters (see [`signature`]) and how it is bound.
struct Function {
    /// Apart by commas.
    names: &'static str,
    parameters: &'static str,
    bind: fn(Call) -> Bound,
}

const fn function(names: &'static str, parameters: &'static str, bind: fn(Call) -> Bound) -> Function {
    Function { names, parameters, bind }
}

const FAMILIES: &[(&str, &[&[Function]])] = &[
    ("Conditions", &[compare::FUNCTIONS, conditional::FUNCTIONS]),
    ("Conversion", &[conversion::FUNCTIONS, number_text::FUNCTIONS, printf::FUNCTIONS]),
    ("Numbers", &[arithmetic::FUNCTIONS, round::FUNCTIONS, math::FUNCTIONS, bits::FUNCTIONS]),
    ("Strings", &[text::FUNCTIONS, search::FUNCTIONS, encoding::FUNCTIONS, url::FUNCTIONS]),
    ("Patterns", &[pattern::FUNCTIONS]),
    ("Dates and times", &[date::FUNCTIONS, date_arithmetic::FUNCTIONS, date_build::FUNCTIONS, date_text::FUNCTIONS]),
    ("Arrays and structs", &[array::FUNCTIONS, array_set::FUNCTIONS, lambda::FUNCTIONS, statistics::FUNCTIONS]),
    ("Maps", &[map::FUNCTIONS]),
    ("JSON", &[json::FUNCTIONS]),
    ("Hashes and random values", &[hash::FUNCTIONS]),
];

/// Functions such as `nullif` evaluate an argument twice, so nesting them multiplies the work.
const MAX_STEPS: usize = 1_000_000;

fn entries(tables: &'static [&'static [Function]]) -> impl Iterator<Item = (&'static str, &'static Function)> {
    tables.iter().copied().flatten().flat_map(|function| function.names.split(',').map(move |name| (name, function)))
}

fn find(name: &str) -> Option<(&'static str, &'static Function)> {
    FAMILIES.iter().flat_map(|(_, tables)| entries(tables)).find(|(known, _)| known.eq_ignore_ascii_case(name))
}

/// Whether a name can be called as `name(..)`, unlike an operator or a literal.
fn is_callable(name: &str) -> bool {
    name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
        && !["and", "or", "in", "case", "between", "div"].contains(&name)
}

pub(super) fn exists(name: &str) -> bool {
    find(name).is_some_and(|(name, _)| is_callable(name))
}

/// The error for a function that is neither listed here nor among `others`.
pub(super) fn unknown<'a>(name: &str, others: impl IntoIterator<Item = &'a str>) -> RuleError {
    let listed = FAMILIES.iter().flat_map(|(_, tables)| entries(tables)).map(|(name, _)| name);
    let error = RuleError::unknown("function", name, listed.filter(|name| is_callable(name)).chain(others));
    if error.hint.is_some() { error } else { error.with_hint("docs/rules.md lists the functions") }
}

/// Checks a call against its signature and binds it.
pub(super) fn bind(name: &str, arguments: Vec<Node>, zone: Zone) -> Bound {
    let (name, function) = find(name).ok_or_else(|| unknown(name, []))?;
    let call = signature::apply(function.parameters, Call { name, arguments, zone, traits: Traits::default() })?;
    let node = (function.bind)(call)?;
    if node.size() > MAX_STEPS {
        return Err(RuleError::new(format!("the rule takes more than {MAX_STEPS} steps for each row")));
    }
    Ok(node)
}

/// The list of functions in Markdown, as the manual prints it.
pub fn function_reference() -> String {
    let mut reference = String::new();
    for (family, tables) in FAMILIES {
        let mut calls: Vec<_> = entries(tables).filter(|(name, _)| is_callable(name)).collect();
        calls.sort_by_key(|(name, _)| *name);
        let _ = writeln!(reference, "### {family}\n\n```text");
        for (name, function) in calls {
            let _ = writeln!(reference, "{name}({})", function.parameters);
        }
        reference.push_str("```\n\n");
    }
    reference
}
