//! The columns that a model wants, and finding them among a file's.

use std::collections::{BTreeSet, HashMap};

use super::OPERATION;
use crate::error::{Problem, nearest, quoted_list};
use crate::model::{Input, MAX_COLUMNS, Model, Type};

/// How far down a header may be.
pub(super) const HEADER_LINES: usize = 200;

/// What a model asks of its deliveries.
#[derive(Clone, Debug)]
pub(crate) struct Wanted {
    pub(super) input: Input,
    /// Every attribute that a source has, in the model's order, including those not in use.
    known: Vec<Column>,
    /// In a hub, a null must differ from an omitted field.
    pub(super) nulls_are_empty: bool,
    /// Whether the entity has masks, so that no message may quote the file.
    pub(super) hides_values: bool,
}

#[derive(Clone, Debug)]
struct Column {
    name: String,
    kind: Type,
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

impl Mapping {
    /// Of two readings of a header, the one with the greater fit is right.
    pub(super) fn fit(&self) -> (usize, usize) {
        (self.positions.iter().flatten().count(), self.width)
    }

    /// Whether the file has each of [`Wanted::columns`].
    pub(super) fn present(&self) -> Vec<bool> {
        self.positions.iter().map(Option::is_some).collect()
    }
}

/// Finds the columns of names that are met one at a time, by the rules of [`Wanted::match_names`].
#[derive(Debug)]
pub(super) struct Finder {
    /// For each of [`SPELLINGS`].
    targets: [HashMap<String, Vec<Target>>; 3],
    loose_headers: BTreeSet<String>,
    width: usize,
    pub is_hub: bool,
    pub has_decimal_commas: bool,
}

/// A column that a name fills.
#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    /// Among [`Wanted::columns`].
    pub column: usize,
    /// Of two names in one record, the lower wins.
    pub rank: u32,
    pub is_number: bool,
}

impl Finder {
    pub(super) fn width(&self) -> usize {
        self.width
    }

    /// `None` if the model lacks the name. One that is not in use fills no column.
    pub(super) fn find(&self, name: &str) -> Option<&[Target]> {
        SPELLINGS.iter().zip(&self.targets).find_map(|(spell, targets)| targets.get(&spell(name))).map(Vec::as_slice)
    }

    /// Whether some column's name continues this path. With no model, any may.
    pub(super) fn may_be_inside(&self, path: &str) -> bool {
        let path = loosely(path);
        let mut later = self.loose_headers.range::<String, _>(&path..).filter(|header| **header != path);
        self.loose_headers.is_empty() || later.next().is_some_and(|header| header.starts_with(&path))
    }
}

/// The ways in which names are compared, the strictest first.
const SPELLINGS: [fn(&str) -> String; 3] = [|name| name.trim().to_owned(), |name| name.trim().to_lowercase(), loosely];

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
            kind: attribute.kind,
            headers: attribute.headers().cloned().collect(),
            is_loaded: attribute.is_in_use(),
            is_needed: match &model.hub {
                Some(hub) => hub.id == attribute.name,
                None => attribute.is_in_use() && !attribute.optional,
            },
        });
        let operation = |_| Column {
            name: OPERATION.into(),
            kind: Type::Character,
            headers: vec![OPERATION.into()],
            is_loaded: true,
            is_needed: false,
        };
        let known = columns.chain(model.hub.iter().map(operation)).collect();
        Self {
            input: model.input.clone(),
            known,
            nulls_are_empty: model.hub.is_some(),
            hides_values: model.has_masks(),
        }
    }

    /// No columns, so that all of a file's are extra ones: for learning what a file holds.
    pub(crate) fn open(input: Input) -> Self {
        Self { input, known: Vec::new(), nulls_are_empty: false, hides_values: false }
    }

    /// Whether some attribute reads the column of this name.
    pub(super) fn has(&self, name: &str) -> bool {
        let name = loosely(name);
        self.known.iter().flat_map(|column| &column.headers).any(|known| loosely(known) == name)
    }

    pub(super) fn is_open(&self) -> bool {
        self.known.is_empty()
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
        self.loaded().map(|column| column.name.as_str())
    }

    /// The types of [`Self::columns`].
    pub(super) fn kinds(&self) -> impl Iterator<Item = Type> {
        self.loaded().map(|column| column.kind)
    }

    fn loaded(&self) -> impl Iterator<Item = &Column> {
        self.known.iter().filter(|column| column.is_loaded)
    }

    /// Whether a number that was never text must be given a decimal comma to be read rightly.
    pub(super) fn has_decimal_commas(&self) -> bool {
        self.input.decimal.as_deref() == Some(",")
    }

    pub(super) fn finder(&self) -> Finder {
        let targets = std::array::from_fn(|pass| {
            let mut targets = HashMap::<String, Vec<Target>>::new();
            for explicit in [true, false] {
                let mut loaded = 0..;
                for column in &self.known {
                    let (at, own) = (column.is_loaded.then(|| loaded.next()).flatten(), column.headers.len() - 1);
                    for (index, header) in column.headers.iter().enumerate().filter(|(at, _)| (*at < own) == explicit) {
                        let spelled = SPELLINGS[pass](header);
                        if !spelled.is_empty() && (explicit || own == 0 || !targets.contains_key(&spelled)) {
                            let (rank, is_number) = ((pass << 16 | index) as u32, column.kind.is_number());
                            let found = targets.entry(spelled).or_default();
                            let at = at.filter(|at| found.iter().all(|other| other.column != *at));
                            found.extend(at.map(|column| Target { column, rank, is_number }));
                        }
                    }
                }
            }
            targets
        });
        Finder {
            targets,
            loose_headers: self.known.iter().flat_map(|column| &column.headers).map(|name| loosely(name)).collect(),
            width: self.loaded().count(),
            is_hub: self.nulls_are_empty,
            has_decimal_commas: self.has_decimal_commas(),
        }
    }

    /// Whether reading on could tell nothing more about which columns are absent. A hub's records may omit any.
    pub(super) fn is_content_with(&self, seen: &[bool]) -> bool {
        if self.nulls_are_empty { seen.contains(&true) } else { !self.is_open() && !seen.contains(&false) }
    }

    /// Fails if records that name their own fields never named a needed one. `others` are those the model lacks.
    pub(super) fn check_seen(&self, seen: &[bool], others: &[String]) -> Result<(), Problem> {
        let is_needed = |column: &Column| column.is_needed && !self.nulls_are_empty || !seen.contains(&true);
        let missing = self.loaded().zip(seen).filter(|(column, seen)| !**seen && is_needed(column));
        let found = self.loaded().zip(seen).filter(|(_, seen)| **seen).map(|(column, _)| column.name.clone());
        let all: Vec<_> = found.chain(others.iter().cloned()).collect();
        lacking(
            "every record",
            missing.map(|(column, _)| column),
            others.iter(),
            self.quotable(&all, all.len() - others.len()),
        )
        .map_or(Ok(()), Err)
    }

    /// A file's names, unless they may be a record with masked values: only `found` of them are the model's.
    fn quotable<'a>(&self, names: &'a [String], found: usize) -> Option<&'a [String]> {
        (!self.hides_values || found * 2 > self.known.len()).then_some(names)
    }

    /// The mapping of a file with no header.
    pub(super) fn in_order(&self) -> Mapping {
        let width = self.known.iter().filter(|column| column.name != OPERATION).count();
        self.mapping((0..self.known.len()).map(|position| (position < width).then_some(position)), width, Vec::new())
    }

    /// Matches a file's column names: exactly where it can, and otherwise whatever their case, spacing or punctuation.
    pub(super) fn match_names(&self, names: &[String]) -> Result<Mapping, Mismatch> {
        let names = &self.with_repeats_numbered(names);
        let mut positions = vec![None; self.known.len()];
        let (mut taken, mut twice) = (vec![false; names.len()], None);
        for spell in SPELLINGS {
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
        let refuse = |problem, is_final| Err(Mismatch { found, problem, is_final });
        let others = left().map(|(_, name)| name);
        if let Some(problem) =
            lacking("the header", missing.map(|(column, _)| column), others, self.quotable(names, found))
        {
            return refuse(problem, false);
        }
        if let Some((column, found)) = twice {
            let rivals = quoted_list(found.iter().map(|at| &names[*at]));
            return refuse(
                Problem::new(format!("the columns {rivals} could each be `{}`", column.name))
                    .hint(format!("rename one of them, or give the second an attribute `{}_2`", column.name)),
                true,
            );
        }
        if names.len() > MAX_COLUMNS {
            return refuse(Problem::new(format!("a delivery may have at most {MAX_COLUMNS} columns")), true);
        }
        let label = |(at, name): (usize, &String)| match name.trim() {
            "" => unnamed(at),
            name => name.to_owned(),
        };
        Ok(self.mapping(positions.into_iter(), names.len(), left().map(label).collect()))
    }

    /// The second `amount` as `amount_2`, if the model has such a column or there is no model.
    fn with_repeats_numbered(&self, names: &[String]) -> Vec<String> {
        let mut counts = HashMap::<&str, usize>::new();
        let is_known = |name: &String| self.is_open() || self.has(name);
        let mut numbered = names.to_vec();
        for (name, numbered) in
            names.iter().map(|name| name.trim()).zip(&mut numbered).filter(|(name, _)| !name.is_empty())
        {
            let count = *counts.entry(name).and_modify(|count| *count += 1).or_insert(1);
            if let Some(own) =
                (count > 1).then(|| format!("{name}_{count}")).filter(|own| !names.contains(own) && is_known(own))
            {
                *numbered = own;
            }
        }
        numbered
    }

    fn mapping(&self, positions: impl Iterator<Item = Option<usize>>, width: usize, extra: Vec<String>) -> Mapping {
        let loaded = positions.zip(&self.known).filter(|(_, column)| column.is_loaded);
        Mapping { positions: loaded.map(|(position, _)| position).collect(), width, extra }
    }
}

/// The problem of missing columns, if there are any. `others` are the names that the model lacks, among `all`.
fn lacking<'a>(
    subject: &str,
    missing: impl Iterator<Item = &'a Column>,
    others: impl Iterator<Item = &'a String>,
    all: Option<&[String]>,
) -> Option<Problem> {
    let missing: Vec<&str> = missing.map(|column| column.headers[0].as_str()).collect();
    let (first, plural) = (missing.first()?, if missing.len() == 1 { "" } else { "s" });
    let optional = "mark an attribute `optional: true` if it may be absent";
    let hint = match (all, nearest(first, others.map(|name| name.trim()))) {
        (None, _) => optional.into(),
        (_, Some(near)) => format!("if `{near}` is meant for `{first}`, give it as the attribute's `column`"),
        (Some(all), None) => format!("it has {}; {optional}", quoted_list(all)),
    };
    Some(Problem::new(format!("{subject} lacks the column{plural} {}", quoted_list(&missing))).hint(hint))
}

/// What a column with no header is called.
pub(crate) fn unnamed(position: usize) -> String {
    format!("(unnamed column {})", position + 1)
}

/// With no model to go by: the first row that is as wide as most, and is not a title with empty fields beside it.
pub(super) fn likely_header(rows: &[Vec<String>]) -> Option<usize> {
    let filled = |row: &Vec<String>| row.iter().filter(|field| !field.trim().is_empty()).count();
    let mut counts: Vec<_> = rows.iter().map(filled).collect();
    counts.sort_unstable();
    let usual = *counts.get(counts.len() * 3 / 4)?;
    rows.iter().position(|row| filled(row) >= usual || filled(row) > 1 && 4 * (filled(row) + 1) > 3 * usual)
}

/// A name without case, spacing or punctuation. `_op` keeps its mark, so that it is never taken for a column `op`.
pub(crate) fn loosely(name: &str) -> String {
    match name.trim().to_lowercase() {
        name if name == OPERATION => name,
        name => name.chars().filter(|c| c.is_alphanumeric()).collect(),
    }
}
