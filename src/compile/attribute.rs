//! The stages of each attribute: convert, transform or derive, filter, validate, quality and impute.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray, new_null_array};
use arrow::datatypes::DataType;

use crate::convert::{Converter, Format, Moment};
use crate::error::{Problem, quoted_list};
use crate::exec::judge::{Check, Condition, Conversion, Imputation, JudgedAttribute, Pattern};
use crate::exec::keys::{KeyIndex, Keys};
use crate::model::{Attribute, Impute, Model, OnError, Origin, Rules, Type};
use crate::rules::{DatePattern, Rule, RuleError, Scope, java_regex};

/// A hub's limits on text that states no `length`.
const HUB_TEXT: usize = 255;
const HUB_LONG_TEXT: usize = 5000;

pub(super) fn compile_all(model: &Model, scope: &Scope, problems: &mut Vec<Problem>) -> Vec<JudgedAttribute> {
    let in_use: Vec<&Attribute> = model.attributes_in_use().collect();
    let mut sources = 0..;
    let mut compile = |(index, attribute): (usize, &&Attribute)| {
        let source = attribute.derive.is_none().then(|| sources.next()).flatten();
        Compiler { model, in_use: &in_use, index, attribute, origin: model.origin_of(attribute), scope, problems }
            .compile(source)
    };
    let mut attributes: Vec<JudgedAttribute> = in_use.iter().enumerate().map(&mut compile).collect();

    let count = attributes.len();
    let (mut is_read, mut is_read_by_transform) = (vec![false; 2 * count], vec![false; 2 * count]);
    for attribute in &attributes {
        let conditions = attribute.filters.iter().chain(&attribute.validations).chain(&attribute.qualities);
        conditions
            .map(|c| &c.rule)
            .chain(&attribute.expression)
            .flat_map(Rule::columns)
            .for_each(|column| is_read[*column] = true);
        let transform = attribute.expression.iter().filter(|_| attribute.source.is_some());
        transform.flat_map(Rule::columns).for_each(|column| is_read_by_transform[*column] = true);
    }
    for (index, attribute) in attributes.iter_mut().enumerate().filter(|(_, attribute)| attribute.source.is_some()) {
        let checks_spelling = !attribute.kind.is_text() && attribute.checks.iter().any(Check::reads_text);
        attribute.needs_raw = is_read[count + index] || checks_spelling;
        let reads = |column| attribute.expression.as_ref().is_some_and(|rule| rule.columns().contains(&column));
        if reads(count + index) && !reads(index) {
            attribute.conversion = if is_read_by_transform[index] { Conversion::Ignore } else { Conversion::Skip };
        }
    }
    attributes
}

/// How an attribute's nulls would be filled, whether or not it asks for that.
pub(crate) fn imputation(model: &Model, attribute: &Attribute) -> Result<Imputation, Problem> {
    let default = match attribute.default.as_deref().or(attribute.kind.standard_default()) {
        Some(default) => literals(model, attribute, &[default])?,
        None => new_null_array(&attribute.kind.data_type(), 1),
    };
    Ok(Imputation { method: attribute.imputation().unwrap_or(Impute::Default), default })
}

/// Values written in a model, in their attribute's type. Text is taken as it stands.
fn literals<S: AsRef<str>>(model: &Model, attribute: &Attribute, texts: &[S]) -> Result<ArrayRef, Problem> {
    let texts: ArrayRef = Arc::new(StringViewArray::from_iter_values(texts));
    if attribute.kind.is_text() {
        return Ok(texts);
    }
    let converted = Converter::standard(attribute.kind, model.input.time_zone()).convert(&texts);
    let converted = converted.map_err(|error| Problem::new(error.to_string()))?;
    match converted.faults.first() {
        Some(fault) => Err(Problem::new(format!("`{}` is {}, and {}", attribute.name, attribute.kind, fault.message))),
        None if converted.values.null_count() > 0 => {
            Err(Problem::new(format!("a value for `{}` is null", attribute.name)))
        }
        None => Ok(converted.values),
    }
}

struct Compiler<'a> {
    model: &'a Model,
    in_use: &'a [&'a Attribute],
    index: usize,
    attribute: &'a Attribute,
    origin: Origin,
    scope: &'a Scope,
    problems: &'a mut Vec<Problem>,
}

impl Compiler<'_> {
    fn compile(mut self, source: Option<usize>) -> JudgedAttribute {
        let (model, attribute) = (self.model, self.attribute);
        let format = |(at, written): (usize, &String)| self.keep(&format!("format/{at}"), date_format(written));
        let formats = attribute.format.iter().enumerate().filter_map(format).collect();
        JudgedAttribute {
            name: attribute.name.clone(),
            kind: attribute.kind,
            source,
            converter: Converter::new(attribute, &model.input, formats).hiding_values(model.has_masks()),
            conversion: if attribute.on_error == OnError::Nullify { Conversion::Warn } else { Conversion::Quarantine },
            needs_raw: false,
            expression: self.expression(),
            filters: self.conditions("filter", &attribute.filter),
            // A hub judges `required` on the golden record.
            required: model.hub.is_none() && (attribute.required || model.key.contains(&attribute.name)),
            optional: attribute.optional,
            checks: self.checks(),
            validations: self.conditions("validate", &attribute.validate),
            qualities: self.conditions("quality", &attribute.quality),
            imputation: attribute.imputation().and_then(|_| self.keep("default", imputation(model, attribute))),
            mask: attribute.masking(),
            is_measured: attribute.iqm,
            collection: attribute
                .is_collection()
                .then(|| super::collection::compile(model, attribute, self.problems).into()),
        }
    }

    /// The value, or else notes the problem at `path`.
    fn keep<T>(&mut self, path: &str, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.problems.push(self.origin.locate(path, problem))).ok()
    }

    fn expression(&mut self) -> Option<Rule> {
        let Attribute { name, kind, transform, derive, .. } = self.attribute;
        let (key, sql) =
            derive.as_ref().map(|sql| ("derive", sql)).or(transform.as_ref().map(|sql| ("transform", sql)))?;
        let compile = || {
            let rule = self.readable(Rule::parse(sql, self.scope)?, if derive.is_some() { self.index } else { 0 })?;
            if let Some(alias) = rule.alias().filter(|alias| !alias.eq_ignore_ascii_case(name)) {
                return Err(Problem::new(format!("the rule ends in `as {alias}`, but belongs to `{name}`")));
            }
            // Text for another type is read as the source's would be, with the attribute's formats.
            if *rule.data_type() == DataType::Utf8View { Ok(rule) } else { Ok(rule.cast_to(&kind.data_type())?) }
        };
        let rule = compile().map_err(|problem| self.in_rule(key, problem));
        self.keep(key, rule)
    }

    fn conditions(&mut self, key: &str, rules: &Rules) -> Vec<Condition> {
        let condition = |(at, written): (usize, &crate::model::NamedRule)| {
            let rule = Rule::predicate(&written.sql, self.scope).map_err(Problem::from);
            let rule =
                rule.and_then(|rule| self.readable(rule, usize::MAX)).map_err(|problem| self.in_rule(key, problem));
            let path = format!("{key}/{}", written.name.clone().unwrap_or(at.to_string()));
            Some(Condition { label: written.label().into(), rule: self.keep(&path, rule)? })
        };
        rules.iter().enumerate().filter_map(condition).collect()
    }

    fn in_rule(&self, key: &str, problem: Problem) -> Problem {
        Problem { message: format!("in `{key}` of `{}`: {}", self.attribute.name, problem.message), ..problem }
    }

    /// Checks that a rule reads only what exists when it runs: of the derived attributes, those before `derived`.
    fn readable(&self, rule: Rule, derived: usize) -> Result<Rule, Problem> {
        for column in rule.columns() {
            let (index, is_raw) = (column % self.in_use.len(), *column >= self.in_use.len());
            let Attribute { name, derive: Some(_), .. } = self.in_use[index] else { continue };
            if is_raw {
                return Err(Problem::new(format!("`{name}` is derived, so there is no `raw.{name}`")));
            }
            if index >= derived {
                let hint = "a transform reads source attributes; a derivation also reads the derived ones above it";
                return Err(Problem::new(format!("`{name}` has not been derived yet")).hint(hint));
            }
        }
        Ok(rule)
    }

    fn checks(&mut self) -> Vec<Check> {
        let (model, attribute) = (self.model, self.attribute);
        let limit = model.hub.as_ref().and(match attribute.kind {
            Type::Character => Some(HUB_TEXT),
            Type::LongText => Some(HUB_LONG_TEXT),
            _ => None,
        });
        let pattern = attribute.pattern.as_ref().and_then(|written| {
            let pattern = java_regex(written)
                .map_err(Problem::from)
                .and_then(|regex| Pattern::new(written, &regex).map_err(Problem::new));
            self.keep("pattern", pattern.map(|pattern| Check::Pattern(pattern.into())))
        });
        let one_of = || {
            let values = literals(model, attribute, &attribute.values)?;
            let keys = Keys::of(&[values]).map_err(|error| Problem::new(error.to_string()))?;
            Ok(Check::OneOf(KeyIndex::of(keys).0.into(), quoted_list(attribute.values.iter())))
        };
        let values = if attribute.values.is_empty() { None } else { self.keep("values", one_of()) };
        [attribute.length.or(limit).map(Check::MaxLength), attribute.min_length.map(Check::MinLength), pattern, values]
            .into_iter()
            .flatten()
            .collect()
    }
}

impl From<RuleError> for Problem {
    fn from(error: RuleError) -> Self {
        Self { hint: error.hint, ..Self::new(error.message) }
    }
}

/// One of an attribute's `format` patterns.
pub(crate) fn date_format(written: &str) -> Result<Arc<dyn Format>, Problem> {
    Ok(Arc::new(WrittenFormat { written: written.into(), pattern: DatePattern::for_source(written)? }))
}

#[derive(Debug)]
struct WrittenFormat {
    written: String,
    pattern: DatePattern,
}

impl Format for WrittenFormat {
    fn read(&self, text: &str) -> Option<Moment> {
        self.pattern.parse(text).map(|read| Moment {
            date: read.date,
            time: read.time,
            offset_seconds: read.offset_seconds,
        })
    }

    fn fits(&self, text: &str) -> bool {
        self.pattern.fits(text)
    }
}

impl fmt::Display for WrittenFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
