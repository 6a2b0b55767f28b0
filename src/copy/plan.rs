//! A step's rules, resolved against its source's tables.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::environment::Source;
use super::report::RuleKind;
use super::rows::RowSet;
use super::schema::{Direction, Link, Schema, is_pattern};
use crate::error::{Error, Problem, Result};
use crate::model::{Fill, ForeignKeys, Reduction, Relation, Step};

pub(super) struct Plan<'a> {
    pub step: &'a Step,
    pub schema: Arc<Schema>,
    /// Each start table, with the number of its start in the step.
    pub starts: Vec<(usize, usize)>,
    pub rules: Vec<Rule<'a>>,
    pub reductions: Vec<(usize, &'a Reduction)>,
    /// The `apply` rules.
    pub applies: Vec<Link>,
    pub excluded: IndexSet<usize>,
    /// The tables that rules lead to from the starts, nearest first.
    pub reached: IndexSet<usize>,
    /// How many of those are reached on the way down. The others are only parents.
    pub descended: usize,
    /// For each table.
    pub fills: Vec<Fill>,
    /// The tables whose every row is a start row, so that no rule need be followed to them.
    pub whole: IndexSet<usize>,
    /// The bytes that a selection may spend to save time.
    pub memory: usize,
}

/// One way from selected rows to others.
pub(super) struct Rule<'a> {
    pub kind: RuleKind,
    pub link: Link,
    pub when: Option<&'a str>,
    pub condition: Option<&'a str>,
    /// How often one path may use it.
    pub limit: Option<u32>,
    /// All of those, for people.
    pub conditions: String,
}

impl Rule<'_> {
    fn of_foreign_key(kind: RuleKind, link: &Link) -> Self {
        Self { kind, link: link.clone(), when: None, condition: None, limit: None, conditions: String::new() }
    }

    pub(super) fn direction(&self) -> Direction {
        if self.kind == RuleKind::Parents { Direction::FromReferenced } else { Direction::FromBase }
    }

    /// The table that it leads from, and the one that it leads to.
    pub(super) fn ends(&self) -> (usize, usize) {
        self.link.ends(self.direction())
    }

    /// Whether it is followed on the way down from the start rows.
    pub(super) fn descends(&self) -> bool {
        self.kind != RuleKind::Parents && self.limit != Some(0)
    }
}

impl<'a> Plan<'a> {
    pub(super) fn of(step: &'a Step, source: &dyn Source, memory: usize) -> Result<Self> {
        let schema = source.schema().clone();
        let mut plan = Self {
            step,
            fills: vec![step.copy_fill(); schema.tables.len()],
            schema,
            starts: Vec::new(),
            rules: Vec::new(),
            reductions: Vec::new(),
            applies: Vec::new(),
            excluded: IndexSet::new(),
            reached: IndexSet::new(),
            descended: 0,
            whole: IndexSet::new(),
            memory,
        };
        for (index, pattern) in step.exclude.iter().enumerate() {
            plan.excluded.extend(plan.tables(&format!("exclude/{index}"), pattern)?);
        }
        for (pattern, fill) in patterns_first(&step.fill_for) {
            plan.tables(&format!("fill_for/{pattern}"), pattern)?
                .into_iter()
                .for_each(|table| plan.fills[table] = *fill);
        }
        plan.add_starts(source)?;
        plan.add_reductions(source)?;
        for (index, relation) in step.relations.iter().enumerate() {
            plan.rules.push(plan.relation(&format!("relations/{index}"), relation, source)?);
        }
        plan.add_foreign_keys();
        plan.rules
            .retain(|rule| !plan.excluded.contains(&rule.link.base) && !plan.excluded.contains(&rule.link.referenced));
        for (index, rule) in step.apply.iter().enumerate() {
            plan.applies.push(plan.link(&format!("apply/{index}"), &rule.base, &rule.referenced, &rule.columns)?);
        }
        plan.reached = plan.starts.iter().map(|(table, _)| *table).collect();
        plan.reach(Rule::descends);
        plan.descended = plan.reached.len();
        plan.reach(|rule| rule.kind == RuleKind::Parents);
        Ok(plan)
    }

    pub(super) fn deletes(&self) -> bool {
        self.step.delete.is_some()
    }

    /// Whether the step changes a table of the target.
    pub(super) fn changes(&self, table: usize) -> bool {
        self.reached.contains(&table) && (self.deletes() || self.fills[table] != Fill::None)
    }

    pub(super) fn name(&self, table: usize) -> &str {
        &self.schema.tables[table].name
    }

    pub(super) fn invalid(&self, path: &str) -> impl FnOnce(Problem) -> Error {
        move |problem| self.step.origin.invalid(path, problem)
    }

    /// What the source refuses in a step's SQL is a mistake in the step.
    fn checked<T>(&self, path: &str, outcome: Result<T>) -> Result<()> {
        match outcome {
            Err(Error::Refused(problem)) if !crate::interrupt::is_requested() => Err(self.invalid(path)(problem)),
            other => other.map(drop),
        }
    }

    fn check_condition(&self, path: &str, table: usize, condition: Option<&str>, source: &dyn Source) -> Result<()> {
        let check = |condition| self.checked(path, source.filter(table, Some(condition), Some(&RowSet::default())));
        condition.map_or(Ok(()), check)
    }

    fn tables(&self, path: &str, pattern: &str) -> Result<Vec<usize>> {
        self.schema.tables_matching(pattern).map_err(self.invalid(path))
    }

    fn add_starts(&mut self, source: &dyn Source) -> Result<()> {
        for (index, start) in self.step.start.0.iter().enumerate() {
            let path = self.step.start.path(index);
            let mut tables = self.tables(&format!("{path}/table"), &start.table)?;
            tables.retain(|table| !self.excluded.contains(table));
            if tables.is_empty() {
                let problem = Problem::new(format!("`{}` is excluded, so nothing can start from it", start.table));
                return Err(self.invalid(&path)(problem.hint("to leave its rows out of the target, use `fill_for`")));
            }
            for table in tables {
                self.check_condition(&format!("{path}/where"), table, start.condition.as_deref(), source)?;
                let check = |query: &String| self.checked(&format!("{path}/query"), source.check_query(table, query));
                start.query.iter().try_for_each(check)?;
                self.starts.push((table, index));
                let is_sampled = start.rows.is_some() || start.percent.is_some();
                self.whole.extend((start.condition.is_none() && start.query.is_none() && !is_sampled).then_some(table));
            }
        }
        Ok(())
    }

    fn add_reductions(&mut self, source: &dyn Source) -> Result<()> {
        for (pattern, reduction) in &self.step.reduce {
            let path = format!("reduce/{pattern}");
            for table in self.tables(&path, pattern)? {
                match reduction {
                    Reduction::Where(condition) => self.check_condition(&path, table, Some(condition), source)?,
                    Reduction::Query(query) => self.checked(&path, source.check_query(table, query))?,
                }
                self.reductions.push((table, reduction));
                self.whole.swap_remove(&table);
            }
        }
        Ok(())
    }

    fn link(&self, path: &str, base: &str, referenced: &str, columns: &IndexMap<String, String>) -> Result<Link> {
        let table = |key, name| self.schema.table(name).map_err(self.invalid(&format!("{path}/{key}")));
        let (base, referenced) = (table("base", base)?, table("referenced", referenced)?);
        let pair = |(from, to): (&String, &String)| {
            let pair = || Ok((self.schema.tables[base].column(from)?, self.schema.tables[referenced].column(to)?));
            pair().map_err(self.invalid(&format!("{path}/columns/{from}")))
        };
        Ok(Link { base, referenced, pairs: columns.iter().map(pair).collect::<Result<_>>()?, ..Link::default() })
    }

    fn relation(&self, path: &str, relation: &'a Relation, source: &dyn Source) -> Result<Rule<'a>> {
        let mut link = self.link(path, &relation.base, &relation.referenced, &relation.columns)?;
        let lookup =
            |(name, (column, _)): (&String, &(usize, usize))| Some((*column, relation.lookup.get(name)?.clone()));
        link.lookups = relation.columns.keys().zip(&link.pairs).filter_map(lookup).collect();
        link.on.clone_from(&relation.on);
        let (when, condition) = (relation.when.as_deref(), relation.condition.as_deref());
        self.check_condition(&format!("{path}/when"), link.base, when, source)?;
        self.check_condition(&format!("{path}/where"), link.referenced, condition, source)?;
        self.checked(path, source.join(&link, Direction::FromBase, &RowSet::default()))?;
        let limit = relation.traversal.and_then(|uses| u32::try_from(uses).ok());
        Ok(Rule { kind: RuleKind::Relation, link, when, condition, limit, conditions: conditions(self.step, path) })
    }

    fn add_foreign_keys(&mut self) {
        let (relations, follows) = (self.rules.len(), self.step.foreign_keys);
        for key in &self.schema.foreign_keys {
            let replaces = |rule: &Rule<'_>| key.shared_pairs(&rule.link) == key.pairs.len();
            if follows == ForeignKeys::Both && !self.rules[..relations].iter().any(replaces) {
                self.rules.push(Rule::of_foreign_key(RuleKind::Children, key));
            }
        }
        if follows != ForeignKeys::None && !self.deletes() {
            self.rules.extend(self.schema.foreign_keys.iter().map(|key| Rule::of_foreign_key(RuleKind::Parents, key)));
        }
    }

    fn reach(&mut self, is_followed: impl Fn(&Rule<'a>) -> bool) {
        let mut next = 0;
        while let Some(table) = self.reached.get_index(next).copied() {
            let ends = self.rules.iter().filter(|rule| is_followed(rule)).map(Rule::ends);
            self.reached.extend(ends.filter(|(from, _)| *from == table).map(|(_, to)| to));
            next += 1;
        }
    }

    /// A start's conditions, for people.
    pub(super) fn conditions_of(&self, start: usize) -> String {
        conditions(self.step, &self.step.start.path(start))
    }

    /// A rule as `orders(id) -> line(order_id)`.
    pub(super) fn describe(&self, rule: &Rule<'_>) -> String {
        let ((from, to), columns) = (rule.ends(), self.columns_of(rule));
        let side = |table, names: Vec<&str>| match names.is_empty() {
            true => self.name(table).to_owned(),
            false => format!("{}({})", self.name(table), names.join(", ")),
        };
        let (ours, theirs) = columns.into_iter().unzip();
        format!("{} -> {}", side(from, ours), side(to, theirs))
    }

    /// The columns that a rule leads from, each with the one that it leads to.
    pub(super) fn columns_of<'p>(&'p self, rule: &Rule<'_>) -> Vec<(&'p str, &'p str)> {
        let name = |table: usize, column: usize| self.schema.tables[table].columns[column].name.as_str();
        let Link { base, referenced, pairs, .. } = &rule.link;
        pairs.iter().map(|pair| rule.direction().orient((name(*base, pair.0), name(*referenced, pair.1)))).collect()
    }
}

/// A map's entries in the order in which they override each other: patterns as written, and then plain names.
pub(super) fn patterns_first<T>(entries: &IndexMap<String, T>) -> impl Iterator<Item = (&String, &T)> {
    let (patterns, names): (Vec<_>, Vec<_>) = entries.iter().partition(|(key, _)| is_pattern(key));
    patterns.into_iter().chain(names)
}

/// The conditions and limits of the start or the relation at a path of the step. They are as written, with no variable
/// expanded, since they go into the ledger.
fn conditions(step: &Step, path: &str) -> String {
    fn text(value: &Value) -> Option<String> {
        match value {
            Value::String(text) => Some(text.split_whitespace().collect::<Vec<_>>().join(" ")),
            Value::Object(lookups) => {
                let lookups = lookups.iter().filter_map(|(column, sql)| Some(format!("{column} = {}", text(sql)?)));
                Some(lookups.collect::<Vec<_>>().join(", "))
            }
            _ => None,
        }
    }
    // A list of one start has the path of a plain one.
    let written = step.definition.pointer(&format!("/{path}")).map(|written| written.get(0).unwrap_or(written));
    let part = |key: &str| Some(format!("{key}: {}", text(written?.get(key)?)?));
    let keys = ["query", "lookup", "on", "when", "where", "percent", "rows", "traversal"];
    keys.into_iter().filter_map(part).collect::<Vec<_>>().join(", ")
}
