//! From a step's `modify` and `keep` to the change of each column, and whether any secret would get out.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::DataType;
use indexmap::{IndexMap, IndexSet};

use super::masking::Masking;
use super::{Change, Modifier, Own, Place};
use crate::copy::plan::{Plan, patterns_first};
use crate::copy::schema::{Column, Link, Schema, is_pattern};
use crate::error::{Problem, Result, quoted_list};
use crate::mask::MaskKey;
use crate::model::{Fill, ForeignKeys, Mask, Modification};
use crate::rules::Rule;

/// In an expression, the number of the row among its table's selected rows.
const ROW_NUMBER: &str = "_row";

/// Why a column follows another.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tie {
    ForeignKey,
    ApplyRule,
    /// The lake's model nests the parent's column in the child.
    Nesting,
}

struct Resolver<'a> {
    plan: &'a Plan<'a>,
    target: &'a Schema,
    /// What the step says of a column, and under which pattern.
    stated: HashMap<Place, (&'a str, &'a Modification)>,
    kept: HashSet<Place>,
    /// Those that `keep` has by their own names, and not by a pattern.
    named: HashSet<Place>,
    /// Whether the target computes generated columns, and compares keys as the source does.
    is_database: bool,
    renewed: HashSet<Place>,
    /// The links that lead to each column, with the base column.
    incoming: HashMap<Place, Vec<(&'a Link, usize, Tie)>>,
    visited: HashSet<Place>,
    changes: IndexMap<Place, Change>,
    /// The columns whose every value is replaced by a parent's.
    covered: HashSet<Place>,
}

impl Modifier {
    pub(in crate::copy) fn of(plan: &Plan<'_>, target: &Schema, is_database: bool) -> Result<Self> {
        let mut resolver = Resolver::new(plan, target, is_database)?;
        let changed = || plan.reached.iter().copied().filter(|table| plan.changes(*table) && !plan.deletes());
        let places =
            || changed().flat_map(|table| (0..plan.schema.tables[table].columns.len()).map(move |at| (table, at)));
        for table in changed().filter(|table| plan.fills[*table] == Fill::Append) {
            let column = resolver.column_to_renew(table)?;
            resolver.renewed.extend(column.map(|column| (table, column)));
        }
        places().try_for_each(|place| resolver.resolve(place))?;
        let is_mask = |change: &Modification| matches!(change, Modification::Mask(mask) if *mask != Mask::None);
        let has_secrets = plan.step.modify.values().any(is_mask);
        if has_secrets {
            resolver.check_nothing_leaks(places())?;
            places().try_for_each(|place| resolver.check_nothing_is_derived(place))?;
        }
        let (changes, key) = (resolver.changes, MaskKey::from_environment());
        let is_keyed = |change: &Change| matches!(change.own, Own::Masked(masking) if masking.is_keyed());
        if key.is_none() && changes.values().any(is_keyed) {
            return Err(plan.invalid("modify")(MaskKey::missing("this step's masking")));
        }
        Ok(Self {
            schema: plan.schema.clone(),
            changes,
            key,
            has_secrets,
            settled: HashMap::new(),
            indexes: HashMap::new(),
        })
    }
}

impl<'a> Resolver<'a> {
    fn new(plan: &'a Plan<'a>, target: &'a Schema, is_database: bool) -> Result<Self> {
        let (mut stated, mut kept, mut incoming) = (HashMap::new(), HashSet::new(), HashMap::<_, Vec<_>>::new());
        let mut named = HashSet::new();
        for (index, pattern) in plan.step.keep.iter().enumerate() {
            let places = plan.schema.columns_matching(pattern).map_err(plan.invalid(&format!("keep/{index}")))?;
            named.extend(places.iter().filter(|_| !is_pattern(pattern)));
            kept.extend(places);
        }
        for (pattern, change) in patterns_first(&plan.step.modify) {
            for place in plan.schema.columns_matching(pattern).map_err(plan.invalid(&format!("modify/{pattern}")))? {
                stated.insert(place, (pattern.as_str(), change));
            }
        }
        stated.retain(|place, (pattern, _)| !(is_pattern(pattern) && named.contains(place)));
        for (place, (pattern, _)) in stated.extract_if(|_, (_, change)| **change == Modification::Mask(Mask::None)) {
            kept.insert(place);
            named.extend((!is_pattern(pattern)).then_some(place));
        }
        let keys = plan.schema.foreign_keys.iter().map(|link| (link, Tie::ForeignKey));
        for (link, tie) in keys.chain(plan.applies.iter().map(|link| (link, Tie::ApplyRule))) {
            for (base, column) in &link.pairs {
                incoming.entry((link.referenced, *column)).or_default().push((link, *base, tie));
            }
        }
        for (link, base, column) in &plan.schema.nested {
            incoming.entry((link.referenced, *column)).or_default().push((link, *base, Tie::Nesting));
        }
        let (renewed, visited, covered) = Default::default();
        Ok(Self {
            plan,
            target,
            stated,
            kept,
            named,
            is_database,
            renewed,
            incoming,
            visited,
            changes: IndexMap::new(),
            covered,
        })
    }

    fn column(&self, (table, column): Place) -> &'a Column {
        &self.plan.schema.tables[table].columns[column]
    }

    fn existing(&self, place: Place) -> Option<&'a Column> {
        let table = &self.target.tables[self.target.position(self.plan.name(place.0))?];
        Some(&table.columns[table.position(&self.column(place).name)?])
    }

    fn name(&self, place: Place) -> String {
        format!("{}.{}", self.plan.name(place.0), self.column(place).name)
    }

    fn foreign_keys_of(&self, place: Place) -> impl Iterator<Item = (&'a Link, usize)> {
        let incoming = self.incoming.get(&place).into_iter().flatten();
        incoming.filter(|(.., tie)| *tie == Tie::ForeignKey).map(|(link, base, _)| (*link, *base))
    }

    /// The key column that `append` numbers, as a load would choose it. There is none where the step makes the keys
    /// itself, or the key holds a parent's that is new anyway.
    fn column_to_renew(&self, table: usize) -> Result<Option<usize>> {
        let Some(key) = self.plan.schema.tables[table].keys.first() else { return Ok(None) };
        let stated = |column: usize| self.stated.get(&(table, column)).map(|(_, change)| *change);
        let is_new = |(link, _): (&Link, usize)| {
            let is_whole = |own: &Vec<usize>| {
                own.iter().all(|at| link.pairs.iter().any(|pair| pair.0 == *at && key.contains(&pair.1)))
            };
            link.base != table
                && self.plan.changes(link.base)
                && self.plan.fills[link.base] == Fill::Append
                && self.plan.schema.tables[link.base].keys.first().is_some_and(is_whole)
        };
        let is_made = |column: &usize| {
            matches!(stated(*column), Some(Modification::Generate(_) | Modification::Expression(_)))
                || self.foreign_keys_of((table, *column)).any(is_new)
        };
        let omitted = key.iter().copied().find(|column| stated(*column) == Some(&Modification::Omit));
        if omitted.is_some() || key.iter().any(is_made) {
            return Ok(omitted);
        }
        let free = || key.iter().copied().filter(|column| self.foreign_keys_of((table, *column)).next().is_none());
        let kind = |column: &usize| &self.column((table, *column)).kind;
        let number =
            free().rfind(|column| kind(column).is_integer() || matches!(kind(column), DataType::Decimal128(_, 0)));
        number.or_else(|| free().rfind(|column| *kind(column) == DataType::Utf8View)).map(Some).ok_or_else(|| {
            let name = self.plan.name(table);
            let problem =
                Problem::new(format!("`append` generates keys, and the key of `{name}` has no column to number"));
            self.plan.invalid("fill")(problem.hint("give one of its columns a `generate` in `modify`"))
        })
    }

    /// What the step itself asks for a column.
    fn own(&self, place: Place) -> Result<Own> {
        if self.renewed.contains(&place) {
            return Ok(Own::Renewed);
        }
        let Some((pattern, change)) = self.stated.get(&place) else { return Ok(Own::Unchanged) };
        let (column, path) = (self.column(place), format!("modify/{pattern}"));
        match change {
            Modification::Omit => Ok(Own::Omitted),
            Modification::Mask(mask) => {
                Masking::of(*mask, column, self.existing(place)).map(Own::Masked).ok_or_else(|| {
                    let kind = column.declared.clone().unwrap_or_else(|| column.kind.to_string());
                    let problem = Problem::new(format!(
                        "`mask: {mask}` cannot give values for `{}`, which is {kind}",
                        self.name(place)
                    ));
                    self.plan.invalid(&path)(problem.hint("use another mask, `nullify`, or an `expression`"))
                })
            }
            Modification::Expression(sql) | Modification::Generate(sql) => {
                let mut scope = self.plan.schema.tables[place.0].scope();
                scope.add(None, ROW_NUMBER, DataType::Int64);
                let rule = Rule::parse(sql, &scope).map_err(|error| self.plan.invalid(&path)(error.into()))?;
                // A type that rules do not have is left to Arrow's cast.
                Ok(Own::Computed(rule.clone().cast_to(&column.kind).unwrap_or(rule)))
            }
        }
    }

    /// Finds a column's change, after those of the columns that it follows.
    fn resolve(&mut self, place: Place) -> Result<()> {
        if !self.visited.insert(place) {
            return Ok(());
        }
        let mut change = Change { own: self.own(place)?, follows: Vec::new() };
        let is_cut = match change.own {
            Own::Masked(masking) => masking.stated == Mask::Nullify,
            ref other => matches!(other, Own::Omitted | Own::Renewed),
        };
        for (link, column, tie) in self.incoming.get(&place).cloned().filter(|_| !is_cut).unwrap_or_default() {
            let (base, is_key) = ((link.base, column), tie == Tie::ForeignKey);
            let is_respelled = link.has_spellings(&self.plan.schema) && link.holds_for_all();
            if tie == Tie::Nesting && (self.stated.contains_key(&place) || self.named.contains(&place)) {
                continue;
            }
            // On a cycle of columns, the change starts where the step states it.
            if self.stated.contains_key(&place) && self.leads_to(place, base) {
                continue;
            }
            self.resolve(base)?;
            let Some(theirs) = self.changes.get(&base) else {
                self.check_key_survives(place, &change, base, is_key)?;
                // In Parquet keys are equal only if their bytes are, so a child gets its parent's spelling.
                if is_key && is_respelled && !self.is_database && !self.stated.contains_key(&place) {
                    change.follows.push((link.clone(), column));
                }
                continue;
            };
            let takes_their_mask = |masking: Masking| match change.own {
                Own::Unchanged => tie != Tie::ApplyRule || !self.kept.contains(&place),
                Own::Masked(own) => own.stated == masking.stated,
                _ => false,
            };
            match theirs.own {
                Own::Omitted if is_key => {
                    let (parent, child) = (self.name(base), self.name(place));
                    let problem =
                        Problem::new(format!("`{parent}` cannot be left to the target, since `{child}` refers to it"));
                    return Err(self.plan.invalid("modify")(
                        problem.hint("`fill: append` makes new keys, and passes them on"),
                    ));
                }
                Own::Omitted => continue,
                Own::Masked(masking) if takes_their_mask(masking) => {
                    change.own = Own::Masked(masking);
                    if theirs.follows.is_empty() && !is_respelled {
                        continue;
                    }
                }
                Own::Masked(masking) if is_key && self.is_masked_by_name(place) => {
                    let stated = masking.stated;
                    let (parent, child) = (self.name(base), self.name(place));
                    let problem = Problem::new(format!(
                        "`{child}` refers to `{parent}`, so it takes that one's `mask: {stated}`"
                    ));
                    return Err(self.plan.invalid("modify")(problem.hint(format!("leave `{child}` out of `modify`"))));
                }
                _ => {}
            }
            if !link.holds_for_all() {
                let problem = Problem::new(format!(
                    "`{}` refers to single partitions, so only a mask can follow its key",
                    self.name(place)
                ));
                return Err(self.plan.invalid("modify")(problem));
            }
            change.follows.push((link.clone(), column));
            if is_key
                && (!matches!(theirs.own, Own::Unchanged) || self.covered.contains(&base))
                && self.plan.reached.contains(&link.base)
                && self.plan.step.foreign_keys != ForeignKeys::None
            {
                self.covered.insert(place);
            }
        }
        if !matches!(change.own, Own::Unchanged) || !change.follows.is_empty() {
            self.changes.insert(place, change);
        }
        Ok(())
    }

    fn is_masked_by_name(&self, place: Place) -> bool {
        matches!(self.stated.get(&place), Some((pattern, Modification::Mask(_))) if !is_pattern(pattern))
    }

    fn is_masked(&self, place: Place) -> bool {
        self.changes.get(&place).is_some_and(|change| matches!(change.own, Own::Masked(_)))
    }

    /// Whether links pass one column's changes on to another.
    fn leads_to(&self, from: Place, to: Place) -> bool {
        let (mut bases, mut next) = (IndexSet::from([to]), 0);
        while let Some(place) = bases.get_index(next).copied() {
            bases.extend(self.incoming.get(&place).into_iter().flatten().map(|(link, base, _)| (link.base, *base)));
            next += 1;
        }
        bases.contains(&from)
    }

    /// Refuses a mask on a foreign key whose parent is copied as it is.
    fn check_key_survives(&self, place: Place, change: &Change, base: Place, is_key: bool) -> Result<()> {
        let is_untouched = is_key && self.plan.changes(base.0) && !self.stated.contains_key(&base);
        let (Own::Masked(_), Some((pattern, _)), true) = (&change.own, self.stated.get(&place), is_untouched) else {
            return Ok(());
        };
        let (parent, child) = (self.name(base), self.name(place));
        let problem = Problem::new(format!("`{child}` is masked and `{parent}`, which it refers to, is not"));
        Err(self.plan.invalid(&format!("modify/{pattern}"))(
            problem.hint(format!("mask `{parent}`: its children follow")),
        ))
    }

    /// Whether the target computes a column itself.
    fn is_left(&self, place: Place) -> bool {
        self.is_database && self.existing(place).unwrap_or(self.column(place)).is_generated
    }

    /// Refuses a value that is computed from the clear value of a masked column, unless `keep` names it.
    fn check_nothing_is_derived(&self, place: Place) -> Result<()> {
        let (inputs, how) = match self.changes.get(&place).map(|change| &change.own) {
            Some(Own::Computed(rule)) => (rule.columns().iter().copied().filter(|at| *at != place.1).collect(), "is"),
            None if self.column(place).is_generated => {
                (Vec::from_iter(0..self.plan.schema.tables[place.0].columns.len()), "may be")
            }
            _ => return Ok(()),
        };
        let masked = inputs.into_iter().map(|column| (place.0, column)).find(|input| self.is_masked(*input));
        let Some(masked) = masked.filter(|_| !self.named.contains(&place) && !self.is_left(place)) else {
            return Ok(());
        };
        let (name, masked) = (self.name(place), self.name(masked));
        let problem =
            Problem::new(format!("`{name}` {how} computed from the clear values of `{masked}`, which is masked"));
        Err(self.plan.invalid("modify")(
            problem.hint(format!("mask it, or write `{name}` in `keep` if it may be seen")),
        ))
    }

    fn check_nothing_leaks(&self, places: impl Iterator<Item = Place>) -> Result<()> {
        let is_clear = |place: &Place| {
            self.column(*place).is_free_text
                && !self.is_left(*place)
                && !self.kept.contains(place)
                && !self.covered.contains(place)
                && self.changes.get(place).is_none_or(|change| matches!(change.own, Own::Unchanged))
        };
        let clear: Vec<_> = places.filter(is_clear).map(|place| self.name(place)).collect();
        if clear.is_empty() {
            return Ok(());
        }
        let problem = Problem::new(format!("this step masks, and would copy {} in the clear", quoted_list(clear)));
        Err(self.plan.invalid("modify")(problem.hint("put each in `modify`, or in `keep` if it may be seen")))
    }
}
