//! The stages of a compiled model, in words.

use serde::Serialize;

use super::Compiled;
use crate::exec::judge::{Condition, Conversion, JudgedAttribute};
use crate::model::Impute;
use crate::text;

/// What one row stage does for an entity.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct StageDescription {
    /// The stage's name.
    pub stage: &'static str,
    /// One line for each thing that it does.
    pub actions: Vec<String>,
}

/// The stages that have anything to do, in order.
pub(crate) fn describe(compiled: &Compiled) -> Vec<StageDescription> {
    let attributes = &compiled.judge.attributes;
    let each =
        |actions: &dyn Fn(&JudgedAttribute) -> Vec<String>| attributes.iter().flat_map(actions).collect::<Vec<_>>();
    let rules =
        |conditions: &[Condition]| conditions.iter().map(|condition| condition.rule.sql().trim().to_owned()).collect();
    let expression = |a: &JudgedAttribute, is_derived| {
        let rule = a.expression.iter().filter(|_| a.source.is_none() == is_derived);
        rule.map(|rule| format!("{} = {}", a.name, rule.sql().trim())).collect()
    };
    let convert = |a: &JudgedAttribute| {
        let converts = a.source.is_some() && !a.kind.is_text() && a.conversion != Conversion::Skip;
        converts.then(|| format!("{} to {}", a.name, a.kind)).into_iter().collect()
    };
    let validate = |a: &JudgedAttribute| {
        let required = a.required.then(|| format!("{} is required", a.name));
        let checks = a.checks.iter().map(|check| format!("reject if {} {check}", a.name));
        required.into_iter().chain(checks).chain::<Vec<_>>(rules(&a.validations)).collect()
    };
    let impute = |a: &JudgedAttribute| {
        let describe = |imputation: &crate::exec::judge::Imputation| match imputation.method {
            Impute::Default => format!("{} with {}", a.name, text::shown(&imputation.default, 0)),
            statistic => format!("{} with the batch's {}", a.name, format!("{statistic:?}").to_lowercase()),
        };
        a.imputation.iter().map(describe).collect()
    };
    let nest = compiled.nestings.iter().map(|nesting| {
        let columns: Vec<_> = nesting.nested.iter().map(|field| field.name().as_str()).collect();
        format!("{} by {}: {}", nesting.entity, nesting.child_keys.join(", "), columns.join(", "))
    });
    let calendar = compiled.judge.calendar.iter().map(|calendar| {
        let columns: Vec<_> = calendar.parts.iter().map(|part| part.column()).collect();
        format!("{}: {}", attributes[calendar.attribute].name, columns.join(", "))
    });
    let stages = [
        ("read", vec![compiled.wanted.columns().collect::<Vec<_>>().join(", ")]),
        ("trim", vec!["white space; empty is null".into()]),
        ("convert", each(&convert)),
        ("transform", each(&|a| expression(a, false))),
        ("derive", each(&|a| expression(a, true))),
        ("filter", each(&|a| rules(&a.filters))),
        ("validate", each(&validate)),
        ("quality", each(&|a| rules(&a.qualities))),
        ("impute", each(&impute)),
        ("mask", each(&|a| a.mask.iter().map(|mask| format!("{} by {mask}", a.name)).collect())),
        ("nest", nest.collect()),
        ("calendar", calendar.collect()),
    ];
    stages
        .into_iter()
        .filter(|(_, actions)| !actions.is_empty())
        .map(|(stage, actions)| StageDescription { stage, actions })
        .collect()
}
