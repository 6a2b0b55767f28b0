//! What a copy tells its caller, and keeps in the ledger.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::environment::Source;
use super::plan::{Plan, Rule};
use super::select::{RuleRows, Selection};
use crate::lake::{BatchRecord, Rows};
use crate::model::is_default;

/// What a `copy` or a `delete` selected, by which rules, and what became of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CopyReport {
    /// The source, without credentials.
    pub from: String,
    /// The target, without credentials.
    pub to: String,
    /// The tables that the rules reach, nearest to the start first.
    pub tables: IndexMap<String, CopiedTable>,
    /// The starts, and then the edges of the relation graph.
    pub(crate) rules: Vec<CopyRule>,
    /// The tables that no rule leads to.
    pub unreached: Vec<String>,
    /// The tables that `exclude` names.
    pub excluded: Vec<String>,
    /// What may not be as the step's author meant it.
    pub(crate) findings: Vec<CopyFinding>,
}

/// What became of one table's rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CopiedTable {
    /// Rows in the subset. The next five counts divide them up.
    pub selected: u64,
    /// Rows added to the target.
    pub inserted: u64,
    /// Rows that changed a row of the target.
    pub updated: u64,
    /// Rows that the fill mode had no use for.
    pub discarded: u64,
    /// Rows that the target had just as they are.
    #[serde(skip_serializing_if = "is_default")]
    pub unchanged: u64,
    /// Rows that a `delete` removed.
    #[serde(skip_serializing_if = "is_default")]
    pub deleted: u64,
    /// Rows that were reached, and that `reduce` removed.
    #[serde(skip_serializing_if = "is_default")]
    pub reduced: u64,
    /// Rows that were reached, and that need a parent which is left out.
    #[serde(skip_serializing_if = "is_default")]
    pub dropped: u64,
}

/// Where a rule comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RuleKind {
    /// The step's `start`.
    #[default]
    Start,
    /// One of its `relations`.
    Relation,
    /// A foreign key, followed down.
    Children,
    /// A foreign key, followed up.
    Parents,
}

/// One rule, and its rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CopyRule {
    /// Where it comes from.
    pub kind: RuleKind,
    /// The table that it leads from. A start has none.
    pub base: Option<String>,
    /// The table that it leads to.
    pub referenced: String,
    /// Each base column, with the referenced column that equals it.
    pub columns: IndexMap<String, String>,
    /// Its conditions and its limit, as one line.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: String,
    /// The rows that it leads to. For `parents`, only those that are not selected on the way down.
    pub rows: u64,
    /// The base rows that its `when` stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub cut_by_when: u64,
    /// The referenced rows that its `where` stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub cut_by_where: u64,
}

/// Something to look at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CopyFinding {
    /// What sort of thing.
    pub kind: FindingKind,
    /// A sentence that names its tables and rules.
    pub message: String,
}

/// The sorts of [`CopyFinding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FindingKind {
    /// A condition or a reduction left rows out.
    Cut,
    /// A table has far more or far fewer rows than in the last run.
    Volume,
    /// Rules with no `traversal` limit form a cycle.
    Cycle,
    /// A rule seems to run the wrong way.
    Reversed,
    /// A rule covers part of a composite key.
    PartialKey,
    /// A trigger writes to a table that is applied after its own.
    Trigger,
    /// The target was not made quite like the source.
    Target,
}

impl CopyReport {
    pub(super) fn of(plan: &Plan<'_>, source: &dyn Source, selection: &Selection) -> Self {
        let name = |table: usize| plan.name(table).to_owned();
        let table = |table: &usize| {
            let rows = &selection.tables[*table];
            let (selected, reduced, dropped) = (rows.selected.len(), rows.reduced.len(), rows.dropped.len());
            (name(*table), CopiedTable { selected, reduced, dropped, ..CopiedTable::default() })
        };
        let starts = plan.starts.iter().zip(&selection.starts).map(|((table, start), rows)| CopyRule {
            referenced: name(*table),
            conditions: plan.conditions_of(*start),
            rows: rows.len(),
            ..CopyRule::default()
        });
        let rule = |(rule, rows): (&Rule<'_>, &RuleRows)| CopyRule {
            kind: rule.kind,
            base: Some(name(rule.ends().0)),
            referenced: name(rule.ends().1),
            columns: plan.columns_of(rule).into_iter().map(|(from, to)| (from.into(), to.into())).collect(),
            conditions: rule.conditions.clone(),
            rows: rows.reached.len(),
            cut_by_when: rows.failed_when.len(),
            cut_by_where: rows.failed_where.len(),
        };
        let is_shown = |rule: &Rule<'_>| match (rule.kind, plan.reached.get_index_of(&rule.ends().0)) {
            (RuleKind::Children, place) => place.is_some_and(|place| place < plan.descended),
            (kind, place) => kind == RuleKind::Relation || place.is_some(),
        };
        let mut rules: Vec<_> = plan.rules.iter().zip(&selection.rules).filter(|(rule, _)| is_shown(rule)).collect();
        rules.sort_by_key(|(rule, _)| (rule.kind == RuleKind::Parents, plan.reached.get_index_of(&rule.ends().0)));
        let is_unreached = |table: &usize| !plan.reached.contains(table) && !plan.excluded.contains(table);
        Self {
            from: source.name(),
            tables: plan.reached.iter().map(table).collect(),
            rules: starts.chain(rules.into_iter().map(rule)).collect(),
            unreached: (0..plan.schema.tables.len()).filter(is_unreached).map(name).collect(),
            excluded: plan.excluded.iter().copied().map(name).collect(),
            ..Self::default()
        }
    }

    /// The report that a batch has in the ledger, if it is a copy that came as far as selecting.
    pub(crate) fn of_batch(batch: &BatchRecord) -> Option<Self> {
        Self::deserialize(batch.details.get(super::DETAILS)?).ok()
    }

    /// The counts of all its tables together, as a load would give them.
    pub fn totals(&self) -> Rows {
        let sum = |count: fn(&CopiedTable) -> u64| self.tables.values().map(count).sum();
        Rows {
            read: sum(|table| table.selected),
            accepted: sum(|table| table.selected),
            inserted: sum(|table| table.inserted),
            updated: sum(|table| table.updated),
            discarded: sum(|table| table.discarded),
            unchanged: sum(|table| table.unchanged),
            deleted: sum(|table| table.deleted),
            ..Rows::default()
        }
    }

    /// Forgets what became of the rows, for a batch that changed nothing after all.
    pub(crate) fn only_selected(&mut self) {
        for table in self.tables.values_mut() {
            let CopiedTable { selected, reduced, dropped, .. } = *table;
            *table = CopiedTable { selected, reduced, dropped, ..CopiedTable::default() };
        }
    }

    /// The tables and rules as a Mermaid flowchart. Rules that go up to parents are dotted.
    pub(crate) fn mermaid(&self) -> String {
        let is_plain = |c: char| c.is_alphanumeric() || " _.,:=()'-".contains(c);
        let text = |text: &str| -> String {
            text.chars().map(|c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
        };
        let ends = self.rules.iter().flat_map(|rule| rule.base.iter().chain([&rule.referenced]));
        let tables: indexmap::IndexSet<_> = self.tables.keys().chain(ends).collect();
        let node = |table: &String| format!("t{}", tables.get_index_of(table).unwrap_or_default());
        let mut lines = vec!["flowchart LR".to_owned(), "  start((start))".to_owned()];
        lines.extend(tables.iter().map(|table| format!("  {}[\"{}\"]", node(table), text(table))));
        for rule in &self.rules {
            let pairs = rule.columns.iter().map(|(from, to)| format!("{from} = {to}"));
            let label: Vec<_> = pairs.chain(Some(rule.conditions.clone())).filter(|part| !part.is_empty()).collect();
            let label = if label.is_empty() { String::new() } else { format!("|\"{}\"|", text(&label.join(", "))) };
            let arrow = if rule.kind == RuleKind::Parents { "-.->" } else { "-->" };
            let from = rule.base.as_ref().map_or("start".into(), node);
            lines.push(format!("  {from} {arrow}{label} {}", node(&rule.referenced)));
        }
        lines.join("\n") + "\n"
    }
}
