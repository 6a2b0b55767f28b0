//! The columns that a model wants, and finding them among a file's.

use std::collections::HashMap;

use super::OPERATION;
use crate::error::{Problem, nearest, quoted_list};
use crate::model::{Input, MAX_COLUMNS, Model};

/// What a model asks of its deliveries.
#[derive(Clone, Debug)]
pub(crate) struct Wanted {
    pub(super) input: Input,
    /// Every attribute that a source has, in the model's order, including those not in use.
    known: Vec<Column>,
    /// In a hub, a null must differ from an omitted field.
    pub(super) nulls_are_empty: bool,
}

#[derive(Clone, Debug)]
struct Column {
    name: String,
    headers: Vec<String>,
    is_loaded: bool,
    is_needed: bool,
}

/// Where the wanted columns are in one file.
#[derive(Clone, Debug, Default)]
pub(super) struct Mapping {
    /// For each of [`Wanted::columns`].
    pub positions: Vec<Option<usize>>,
    /// How many columns the file has.
    pub width: usize,
    /// The file's columns that the model lacks.
    pub extra: Vec<String>,
}

/// Why some names are not a header for the model.
#[derive(Debug)]
pub(super) struct Mismatch {
    /// How many of the model's columns they do hold.
    pub found: usize,
    pub problem: Problem,
    /// They are the header, but one that cannot be used.
    pub is_final: bool,
}

impl Wanted {
    pub(crate) fn new(model: &Model) -> Self {
        let from_source = model.attributes.iter().filter(|attribute| attribute.derive.is_none());
        let columns = from_source.map(|attribute| Column {
            name: attribute.name.clone(),
            headers: attribute.headers().cloned().collect(),
            is_loaded: attribute.is_in_use(),
            is_needed: match &model.hub {
                Some(hub) => hub.id == attribute.name,
                None => attribute.is_in_use() && !attribute.optional,
            },
        });
        let operation =
            |_| Column { name: OPERATION.into(), headers: vec![OPERATION.into()], is_loaded: true, is_needed: false };
        let known = columns.chain(model.hub.iter().map(operation)).collect();
        Self { input: model.input.clone(), known, nulls_are_empty: model.hub.is_some() }
    }

    /// The same columns, of which any may be absent.
    pub(crate) fn all_optional(mut self) -> Self {
        self.known.iter_mut().for_each(|column| column.is_needed = false);
        self
    }

    /// Whether a delivery fails without this column.
    pub(crate) fn needs(&self, name: &str) -> bool {
        self.known.iter().any(|column| column.name == name && column.is_needed)
    }

    /// The names of the columns that are read.
    pub(crate) fn columns(&self) -> impl Iterator<Item = &str> {
        self.known.iter().filter(|column| column.is_loaded).map(|column| column.name.as_str())
    }

    /// The mapping of a file with no header.
    pub(super) fn in_order(&self) -> Mapping {
        let width = self.known.iter().filter(|column| column.name != OPERATION).count();
        self.mapping((0..self.known.len()).map(|position| (position < width).then_some(position)), width, Vec::new())
    }

    /// Matches a file's column names: exactly where it can, and otherwise whatever their case, spacing or punctuation.
    pub(super) fn match_names(&self, names: &[String]) -> Result<Mapping, Mismatch> {
        let mut positions = vec![None; self.known.len()];
        let (mut taken, mut twice) = (vec![false; names.len()], None);
        let exactly: fn(&str) -> String = |name| name.trim().to_owned();
        for spell in [exactly, |name| name.trim().to_lowercase(), loosely] {
            let mut free = HashMap::<String, Vec<usize>>::new();
            names
                .iter()
                .enumerate()
                .filter(|(at, _)| !taken[*at])
                .for_each(|(at, name)| free.entry(spell(name)).or_default().push(at));
            free.remove("");
            // Names given as `column` come first, since an attribute's own name may be another's header.
            for explicit in [true, false] {
                for (column, position) in self.known.iter().zip(&mut positions).filter(|(_, at)| at.is_none()) {
                    let (own, aliases) = column.headers.split_last().unwrap_or((&column.name, &[]));
                    let headers = if explicit { aliases } else { std::slice::from_ref(own) };
                    let is_free = |found: &&Vec<usize>| explicit || aliases.is_empty() || !taken[found[0]];
                    if let Some(found) = headers.iter().find_map(|header| free.get(&spell(header)).filter(is_free)) {
                        twice = twice.or((found.len() > 1 && column.is_loaded).then(|| (column, found.clone())));
                        found.iter().for_each(|at| taken[*at] = true);
                        *position = Some(found[0]);
                    }
                }
            }
        }

        let found = positions.iter().flatten().count();
        let left = || names.iter().enumerate().filter(|(at, _)| !taken[*at]);
        let missing =
            self.known.iter().zip(&positions).filter(|(column, at)| at.is_none() && (column.is_needed || found == 0));
        let missing: Vec<&str> = missing.map(|(column, _)| column.headers[0].as_str()).collect();
        let refuse = |problem, is_final| Err(Mismatch { found, problem, is_final });
        if let Some(first) = missing.first() {
            let plural = if missing.len() == 1 { "" } else { "s" };
            let problem = Problem::new(format!("the header lacks the column{plural} {}", quoted_list(&missing)));
            let hint = match nearest(first, left().map(|(_, name)| name.trim())) {
                Some(near) => format!("if `{near}` is meant for `{first}`, give it as the attribute's `column`"),
                None => {
                    format!("it has {}; mark an attribute `optional: true` if it may be absent", quoted_list(names))
                }
            };
            return refuse(problem.hint(hint), false);
        }
        if let Some((column, found)) = twice {
            let rivals = quoted_list(found.iter().map(|at| &names[*at]));
            return refuse(
                Problem::new(format!("the columns {rivals} could each be `{}`", column.name))
                    .hint("rename one of them"),
                true,
            );
        }
        if names.len() > MAX_COLUMNS {
            return refuse(Problem::new(format!("a delivery may have at most {MAX_COLUMNS} columns")), true);
        }
        let label = |(at, name): (usize, &String)| match name.trim() {
            "" => format!("(unnamed column {})", at + 1),
            name => name.to_owned(),
        };
        Ok(self.mapping(positions.into_iter(), names.len(), left().map(label).collect()))
    }

    fn mapping(&self, positions: impl Iterator<Item = Option<usize>>, width: usize, extra: Vec<String>) -> Mapping {
        let loaded = positions.zip(&self.known).filter(|(_, column)| column.is_loaded);
        Mapping { positions: loaded.map(|(position, _)| position).collect(), width, extra }
    }
}

/// A name without case, spacing or punctuation. `_op` keeps its mark, so that it is never taken for a column `op`.
fn loosely(name: &str) -> String {
    match name.trim().to_lowercase() {
        name if name == OPERATION => name,
        name => name.chars().filter(|c| c.is_alphanumeric()).collect(),
    }
}
