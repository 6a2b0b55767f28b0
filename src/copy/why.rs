//! Why one row is in a subset, or is not.

use std::collections::HashSet;

use serde::Serialize;

use super::environment::{Columns, Source};
use super::plan::{Plan, Rule};
use super::report::RuleKind;
use super::rows::RowSet;
use super::select::{Selection, select};
use crate::error::{Problem, Result};
use crate::model::Reduction;

/// How many rows back the search for an obstacle goes, and how many rows it looks at in all.
const MOST_DEPTH: usize = 16;
const MOST_VISITS: usize = 64;

/// Why a row is selected, or is not.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Why {
    /// The row, as `table(key = value)`.
    pub row: String,
    /// Whether the step selects it.
    pub selected: bool,
    /// For a selected row, its path from a start row. For another, what stops each way to it.
    pub reasons: Vec<String>,
}

/// A table, and a place in it.
type Row = (usize, u64);

pub(super) fn why(plan: &Plan<'_>, source: &dyn Source, asked: &str) -> Result<Option<Why>> {
    let wrong =
        |message: String| Problem::new(message).hint("write `TABLE:KEY`, such as `line:7,2` or `line:order_id=7`");
    let (name, key) = asked.split_once(':').ok_or_else(|| wrong(format!("`{asked}` names no key")).invalid())?;
    let Ok(index) = plan.schema.table(name) else { return Ok(None) };
    let (table, identifier) = (&plan.schema.tables[index], plan.schema.tables[index].identifier());
    let named = |part| str::split_once(part, '=').and_then(|(name, value)| Some((table.position(name)?, value)));
    let values = key.split(',').map(named).collect::<Option<Vec<_>>>();
    let values = values.unwrap_or_else(|| identifier.iter().copied().zip(key.splitn(identifier.len(), ',')).collect());
    if values.len() < identifier.len() && !key.contains('=') {
        return Err(wrong(format!("a row of `{name}` is known by {}", table.names(&identifier).join(", "))).invalid());
    }
    let equal: Vec<_> =
        values.iter().map(|(column, value)| source.equals(&table.columns[*column].name, value)).collect();
    let found = source.filter(index, Some(&equal.join(" AND ")), None)?;
    let selection = select(plan, source)?;
    let place = found.within(&selection.tables[index].selected).iter().next().or(found.iter().next());
    let row = (index, place.ok_or_else(|| Problem::new(format!("`{name}` has no row `{key}`")).refused())?);
    let mut inquiry = Inquiry { plan, source, selection: &selection, visited: HashSet::from([row]) };
    let selected = selection.tables[index].selected.contains(row.1);
    let reasons = if selected { inquiry.path(row)? } else { inquiry.obstacles(row, 0)? };
    Ok(Some(Why { row: inquiry.show(row)?, selected, reasons }))
}

struct Inquiry<'a> {
    plan: &'a Plan<'a>,
    source: &'a dyn Source,
    selection: &'a Selection,
    visited: HashSet<Row>,
}

impl Inquiry<'_> {
    /// A row by its key. The values of a table that has none may be secret, so they are not shown.
    fn show(&self, (index, place): Row) -> Result<String> {
        let (table, mut values) = (&self.plan.schema.tables[index], Vec::new());
        let Some(key) = table.keys.first() else { return Ok(format!("a row of {}", table.name)) };
        self.source.read(index, Columns::decoded(key), &RowSet::from_iter([place]), &mut |run| {
            let pair = |(name, column)| format!("{name} = {}", crate::text::shown(column, 0));
            values.extend(table.names(key).into_iter().zip(&run.columns).map(pair));
            Ok(())
        })?;
        Ok(format!("{}({})", table.name, values.join(", ")))
    }

    /// The rows from which a rule would lead to this one, were it not for its conditions.
    fn origins(&self, rule: &Rule<'_>, (_, place): Row) -> Result<RowSet> {
        self.source.join(&rule.link, rule.direction().reversed(), &RowSet::from_iter([place]))
    }

    fn path(&self, mut row: Row) -> Result<Vec<String>> {
        let Selection { arrivals, starts, rules, tables } = self.selection;
        let mut arrival = arrivals.iter().find(|arrival| arrival.table == row.0 && arrival.rows.contains(row.1));
        let mut steps = Vec::new();
        while let Some((index, earlier)) = arrival.and_then(|arrival| arrival.via.as_ref()) {
            let rule = &self.plan.rules[*index];
            let how = if rule.kind == RuleKind::Parents { "is needed as a parent by" } else { "is reached by" };
            steps.push(format!("{} {how} {}", self.show(row)?, self.plan.describe(rule)));
            let mut origins = self.origins(rule, row)?.without(&rules[*index].failed_when);
            if rule.kind == RuleKind::Parents {
                origins = origins.within(&tables[rule.ends().0].selected);
            }
            let first = |at: &usize| Some((&arrivals[*at], origins.within(&arrivals[*at].rows).iter().next()?));
            let Some((from, place)) = earlier.iter().find_map(first) else { break };
            (arrival, row) = (Some(from), (from.table, place));
        }
        let start =
            self.plan.starts.iter().zip(starts).find(|((table, _), rows)| *table == row.0 && rows.contains(row.1));
        let conditions = start.map(|((_, start), _)| self.plan.conditions_of(*start)).filter(|text| !text.is_empty());
        steps.push(format!(
            "{} is a start row{}",
            self.show(row)?,
            conditions.map_or(String::new(), |text| format!(" ({text})"))
        ));
        steps.reverse();
        Ok(steps)
    }

    /// What keeps out a row that was not selected on the way down.
    fn obstacles(&mut self, row: Row, depth: usize) -> Result<Vec<String>> {
        let (plan, (table, place), shown) = (self.plan, row, self.show(row)?);
        let known = &self.selection.tables[table];
        if plan.excluded.contains(&table) {
            return Ok(vec![format!("`exclude` leaves out all of {}", plan.name(table))]);
        }
        if known.reduced.contains(place) {
            let reductions = plan.reductions.iter().filter(|(own, _)| *own == table);
            let texts: Vec<_> =
                reductions.map(|(_, Reduction::Where(sql) | Reduction::Query(sql))| sql.trim()).collect();
            return Ok(vec![format!("`reduce` removes {shown}: it keeps {}", texts.join(" and "))]);
        }
        if known.dropped.contains(place) {
            return self.missing_parent(row, depth);
        }
        let starts = plan.starts.iter().filter(|(own, _)| *own == table);
        let mut reasons: Vec<_> = starts
            .map(|(_, start)| format!("{shown} is not a start row ({})", self.plan.conditions_of(*start)))
            .collect();
        for (index, rule) in plan.rules.iter().enumerate().filter(|(_, rule)| rule.ends().1 == table) {
            if rule.kind != RuleKind::Parents {
                reasons.extend(self.obstacles_on(index, rule, row, depth)?);
            } else if depth == 0 && plan.reached.contains(&rule.ends().0) {
                reasons.push(format!("no selected row needs {shown} as a parent by {}", plan.describe(rule)));
            }
        }
        if reasons.is_empty() && depth == 0 {
            reasons.push(format!("no rule leads to {} from the start", plan.name(table)));
        }
        Ok(reasons)
    }

    fn obstacles_on(&mut self, index: usize, rule: &Rule<'_>, row: Row, depth: usize) -> Result<Vec<String>> {
        let (base, name, shown) = (rule.link.base, self.plan.describe(rule), self.show(row)?);
        let (origins, known, tally) =
            (self.origins(rule, row)?, &self.selection.tables[base], &self.selection.rules[index]);
        let first = |rows: &RowSet| rows.iter().next().map(|place| (base, place));
        let reached = origins.within(&known.descended);
        let reason = if let Some(origin) = first(&reached.without(&tally.failed_when)).or(first(&reached)) {
            let from = self.show(origin)?;
            match (rule.when, rule.condition) {
                (Some(when), _) if tally.failed_when.contains(origin.1) => {
                    format!("{from} fails `when: {when}` of {name}")
                }
                (_, Some(condition)) if tally.failed_where.contains(row.1) => {
                    format!("{shown} fails `where: {condition}` of {name}, from {from}")
                }
                _ => format!("every path to {from} has used up `traversal: {}` of {name}", rule.limit.unwrap_or(0)),
            }
        } else if let Some(origin) = first(&origins.within(&known.selected)) {
            format!("{} is selected only as a parent, so {name} is not followed from it", self.show(origin)?)
        } else if let Some(origin) = first(&origins) {
            let mut reasons =
                vec![format!("{name} would lead to {shown} from {}, which is not selected", self.show(origin)?)];
            let is_reached = self.plan.reached.get_index_of(&base).is_some_and(|place| place < self.plan.descended);
            if is_reached && depth < MOST_DEPTH && self.visited.len() < MOST_VISITS && self.visited.insert(origin) {
                reasons.extend(self.obstacles(origin, depth + 1)?);
            }
            return Ok(reasons);
        } else {
            format!("no row of {} matches {shown} by {name}", self.plan.name(base))
        };
        Ok(vec![reason])
    }

    fn missing_parent(&mut self, row: Row, depth: usize) -> Result<Vec<String>> {
        let plan = self.plan;
        for rule in plan.rules.iter().filter(|rule| rule.kind == RuleKind::Parents && rule.link.referenced == row.0) {
            let (parent, known) = (rule.link.base, &self.selection.tables[rule.link.base]);
            let parents = self.source.join(&rule.link, rule.direction(), &RowSet::from_iter([row.1]))?;
            let lost = parents.iter().find(|place| known.reduced.contains(*place) || known.dropped.contains(*place));
            if let Some(lost) = lost.filter(|lost| self.visited.insert((parent, *lost))) {
                let reason = format!("{} is dropped, since it needs {}", self.show(row)?, self.show((parent, lost))?);
                let further = if depth < MOST_DEPTH { self.obstacles((parent, lost), depth + 1)? } else { Vec::new() };
                return Ok([vec![reason], further].concat());
            }
        }
        Ok(Vec::new())
    }
}
