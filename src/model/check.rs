//! The checks of a model that need neither the lake nor the rule compiler.

use std::collections::HashSet;

use super::{Attribute, Impute, Input, Model, Parent, Type};
use crate::error::{Error, Problem, Result};

/// The most attributes that a model, and the most columns that a delivery, may have.
pub(crate) const MAX_COLUMNS: usize = 16_384;

pub(super) fn check(model: &Model) -> Result<()> {
    let mut checker = Checker { model, problems: Vec::new() };
    checker.entity();
    if checker.problems.is_empty() { Ok(()) } else { Err(Error::Invalid(checker.problems)) }
}

impl Input {
    /// Checks settings that are not part of a model yet.
    pub(crate) fn check(&self) -> Result<()> {
        let mut checker = Checker { model: &Model::default(), problems: Vec::new() };
        checker.input("", self);
        if checker.problems.is_empty() { Ok(()) } else { Err(Error::Invalid(checker.problems)) }
    }
}

pub(super) struct Checker<'a> {
    pub model: &'a Model,
    problems: Vec<Problem>,
}

impl<'a> Checker<'a> {
    pub(super) fn report(&mut self, path: &str, problem: Problem) {
        self.problems.push(self.model.origin.locate(path, problem));
    }

    pub(super) fn forbid(&mut self, wrong: bool, path: &str, message: impl Into<String>) {
        if wrong {
            self.report(path, Problem::new(message));
        }
    }

    /// The attribute that the text at `path` names. Reports it if there is none.
    pub(super) fn attribute_named(&mut self, path: &str, name: &str) -> Option<&'a Attribute> {
        let model = self.model;
        let found = model.attribute(name);
        if found.is_none() {
            let names = model.attributes_in_use().map(|attribute| &attribute.name);
            self.report(
                path,
                Problem::new(format!("`{}` has no attribute `{name}`", model.entity)).suggest(name, names),
            );
        }
        found
    }

    /// Checks a name that becomes a folder or a part of a table's name.
    pub(super) fn identifier(&mut self, path: &str, what: &str, name: &str) {
        if let Some(problem) = bad_identifier(what, name) {
            self.report(path, problem);
        }
    }

    fn entity(&mut self) {
        let model = self.model;
        self.identifier("entity", "an entity", &model.entity);
        if model.attributes.len() > MAX_COLUMNS {
            return self
                .report("attributes", Problem::new(format!("a model may have at most {MAX_COLUMNS} attributes")));
        }
        let nothing_to_read = model.attributes_in_use().all(|attribute| attribute.derive.is_some());
        self.forbid(nothing_to_read, "attributes", "a model needs at least one attribute that is read from the source");
        let mut names = HashSet::new();
        for (index, attribute) in model.attributes.iter().enumerate() {
            let (path, name) = (format!("attributes/{index}"), &attribute.name);
            self.forbid(!names.insert(name.to_lowercase()), &path, format!("two attributes are named `{name}`"));
            self.attribute(&path, attribute);
        }
        for (index, name) in model.key.iter().enumerate() {
            let path = format!("key/{index}");
            self.forbid(model.key[..index].contains(name), &path, format!("`{name}` is in the key twice"));
            self.key_attribute(&path, name, "a key");
        }
        self.input("input", &model.input);
        for (index, parent) in model.parents.iter().enumerate() {
            self.parent(&format!("parents/{index}"), parent, &model.parents[..index]);
        }
        model.calendar.iter().for_each(|calendar| self.calendar(calendar));
        model.hub.iter().for_each(|hub| self.hub(hub));
        self.masks();
        self.outputs();
    }

    pub(super) fn attribute(&mut self, path: &str, attribute: &Attribute) {
        let Attribute { name, kind, .. } = attribute;
        if name.trim().is_empty() || name.starts_with('_') {
            let hint =
                "names that start with `_` are reserved; choose another, and give the source's header as `column`";
            self.report(&format!("{path}/name"), Problem::new(format!("`{name}` cannot name an attribute")).hint(hint));
        }
        let mut forbid = |wrong, key, why: String| self.forbid(wrong, &format!("{path}/{key}"), why);
        let temporal = matches!(kind, Type::Date | Type::Time | Type::Timestamp);
        let mut needs = |key, given: bool, fits: bool, what| {
            forbid(given && !fits, key, format!("`{key}` applies to {what}, and `{name}` is {kind}"));
        };
        needs("format", !attribute.format.is_empty(), temporal, "dates and times");
        let averaged = matches!(attribute.impute, Some(Impute::Mean | Impute::Median));
        forbid(
            averaged && !kind.is_number(),
            "impute",
            format!("a mean or median needs numbers, and `{name}` is {kind}"),
        );
        let no_value = attribute.default.is_none() && kind.standard_default().is_none();
        let by_default = attribute.impute == Some(Impute::Default);
        forbid(by_default && no_value, "impute", format!("`{name}` is {kind}, so `impute: default` needs a `default`"));
        let crossed = attribute.min_length.zip(attribute.length).is_some_and(|(least, most)| least > most);
        forbid(crossed, "min_length", format!("`min_length` of `{name}` is greater than its `length`"));
        if attribute.derive.is_some() {
            let given = [("transform", attribute.transform.is_some()), ("column", !attribute.column.is_empty())];
            for (key, given) in given {
                forbid(
                    given,
                    key,
                    format!("`{name}` is derived, so it is not read from the source and has no `{key}`"),
                );
            }
        }
        self.nested(path, attribute);
        let in_hub = self.model.hub.is_some() && attribute.statistic().is_some();
        self.forbid(in_hub, &format!("{path}/impute"), "a hub cannot impute a mean, median or mode: use `default`");
    }

    fn key_attribute(&mut self, path: &str, name: &str, role: &str) {
        let by_statistic = self.attribute_named(path, name).is_some_and(|attribute| attribute.statistic().is_some());
        self.forbid(
            by_statistic,
            path,
            format!("`{name}` is {role}, so it cannot be imputed by a mean, median or mode"),
        );
    }

    pub(super) fn input(&mut self, path: &str, input: &Input) {
        let mut report = |key, given: &Option<String>, valid: bool, hint: &str| {
            if let (Some(given), false) = (given, valid) {
                self.report(
                    &format!("{path}/{key}"),
                    Problem::new(format!("`{given}` is not a valid `{key}`")).hint(hint),
                );
            }
        };
        report(
            "encoding",
            &input.encoding,
            input.encoding().is_some(),
            "use a name such as utf-8, utf-16le or windows-1252",
        );
        report("separator", &input.separator, input.separator().is_some(), "use one ASCII character, or `tab`");
        report("decimal", &input.decimal, matches!(input.decimal.as_deref(), Some("." | ",")), "use \".\" or \",\"");
        let known_zone = input.time_zone.as_ref().is_some_and(|name| name.parse::<chrono_tz::Tz>().is_ok());
        report("time_zone", &input.time_zone, known_zone, "use a name such as UTC or Europe/Paris");
    }

    fn parent(&mut self, path: &str, parent: &Parent, earlier: &[Parent]) {
        self.identifier(&format!("{path}/entity"), "an entity", &parent.entity);
        if self.model.hub.is_some() {
            self.report(path, Problem::new("a hub has no parents").hint("use an attribute of the type `reference`"));
        }
        self.forbid(parent.keys.is_empty(), &format!("{path}/keys"), "a parent needs at least one key");
        if earlier.iter().any(|other| other.prefix() == parent.prefix()) {
            let problem = Problem::new(format!("two parents have the prefix `{}`", parent.prefix()));
            self.report(path, problem.hint("give each its own `as`"));
        }
        for child in parent.keys.keys() {
            self.key_attribute(&format!("{path}/keys/{child}"), child, "a parent key");
        }
    }
}

/// Why a name cannot be that of a table, and so of a folder.
pub(crate) fn bad_identifier(what: &str, name: &str) -> Option<Problem> {
    let valid = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.len() <= 128
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    let hint = "use up to 128 of the letters A to Z, digits, `_` and `-`, and start with a letter or digit";
    (!valid).then(|| Problem::new(format!("`{name}` cannot name {what}")).hint(hint))
}
