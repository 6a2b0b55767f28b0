//! `${name}` in a pipeline.

use std::collections::BTreeMap;

use super::document::{Document, Node, Value};
use crate::error::{Problem, Result};

/// Values for `${name}` that take precedence over a pipeline's `vars` and the environment.
pub(crate) type Variables = BTreeMap<String, String>;

/// Replaces each `${name}` in the values under `node`. This follows parsing, so a variable is only ever text.
pub(super) fn expand(document: &Document, node: &mut Node, variables: &Variables) -> Result<()> {
    match &mut node.value {
        Value::Null(_) => Ok(()),
        Value::Text(text) => {
            *text =
                substitute(text, variables).map_err(|problem| problem.at(document.place(node.position)).invalid())?;
            Ok(())
        }
        Value::List(items) => items.iter_mut().try_for_each(|item| expand(document, item, variables)),
        Value::Map(entries) => entries.iter_mut().try_for_each(|(_, value)| expand(document, value, variables)),
    }
}

pub(super) fn substitute(text: &str, variables: &Variables) -> Result<String, Problem> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        let (name, after) = after.split_once('}').ok_or_else(|| Problem::new("`${` is never closed"))?;
        let value = variables.get(name).cloned().or_else(|| std::env::var(name).ok()).ok_or_else(|| {
            Problem::new(format!("the variable `{name}` has no value"))
                .hint(format!("pass `--var {name}=...`, or set it under `vars:` or in the environment"))
        })?;
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}
