//! The usual reasons why a subset is too large, too small or inconsistent.

use super::environment::TriggerWrite;
use super::order::components;
use super::plan::{Plan, Rule};
use super::report::{CopyFinding, CopyReport, FindingKind, RuleKind};
use super::schema::{Link, Table};
use crate::error::quoted_list;

/// A table's volume has jumped or collapsed when it has changed by this factor.
const VOLUME_FACTOR: u64 = 2;

pub(super) fn findings(
    plan: &Plan<'_>,
    report: &CopyReport,
    last: Option<&CopyReport>,
    groups: &[Vec<usize>],
    triggers: &[TriggerWrite],
) -> Vec<CopyFinding> {
    let relations = || plan.rules.iter().filter(|rule| rule.kind == RuleKind::Relation);
    let found = [
        (FindingKind::Trigger, triggers.iter().filter_map(|trigger| overwritten(plan, groups, trigger)).collect()),
        (FindingKind::Volume, Vec::from_iter(last.and_then(|last| volume(report, last)))),
        (FindingKind::Cycle, cycles(plan)),
        (FindingKind::Reversed, relations().filter_map(|rule| reversed(plan, rule)).collect()),
        (FindingKind::Reversed, plan.applies.iter().filter_map(|rule| applied_backwards(plan, rule)).collect()),
        (FindingKind::PartialKey, relations().filter_map(|rule| partial_key(plan, rule)).collect()),
        (FindingKind::Cut, cuts(report)),
    ];
    found
        .into_iter()
        .flat_map(|(kind, all)| all.into_iter().map(move |message| CopyFinding { kind, message }))
        .collect()
}

fn overwritten(
    plan: &Plan<'_>,
    groups: &[Vec<usize>],
    TriggerWrite { trigger, on, writes }: &TriggerWrite,
) -> Option<String> {
    let place = |name: &str| groups.iter().flatten().position(|table| plan.name(*table) == name);
    (place(on)? < place(writes)?).then(|| match plan.deletes() {
        true => format!("the trigger `{trigger}` on `{on}` writes to `{writes}`, whose rows are deleted after it"),
        false => format!(
            "the trigger `{trigger}` on `{on}` writes to `{writes}`, which is applied after it, so the trigger's work \
             may be overwritten or find no row: have `apply` take `{writes}` as the base and `{on}` as referenced"
        ),
    })
}

fn volume(report: &CopyReport, last: &CopyReport) -> Option<String> {
    let selected = |report: &CopyReport, table: &str| report.tables.get(table).map_or(0, |table| table.selected);
    report.tables.keys().chain(last.tables.keys()).find_map(|table| {
        let (now, then) = (selected(report, table), selected(last, table));
        let has_moved = now != then && now.max(then) >= now.min(then) * VOLUME_FACTOR;
        let verb = if now > then { "jumps" } else { "collapses" };
        has_moved.then(|| {
            format!("`{table}` is the first table where the volume {verb}: {now} rows, and {then} in the last run")
        })
    })
}

fn cycles(plan: &Plan<'_>) -> Vec<String> {
    let unlimited = || plan.rules.iter().filter(|rule| rule.descends() && rule.limit.is_none());
    let groups = components(plan.reached.iter().take(plan.descended).copied(), unlimited().map(Rule::ends));
    let cycle = |group: Vec<usize>| {
        let is_inside = |rule: &&Rule<'_>| group.contains(&rule.link.base) && group.contains(&rule.link.referenced);
        let rules: Vec<_> = unlimited().filter(is_inside).map(|rule| plan.describe(rule)).collect();
        (!rules.is_empty()).then(|| {
            format!(
                "there is a cycle with unlimited traversal through {}: a `traversal` on a relation bounds it",
                quoted_list(rules)
            )
        })
    };
    groups.into_iter().filter_map(cycle).collect()
}

fn reversed(plan: &Plan<'_>, rule: &Rule<'_>) -> Option<String> {
    let descends_to = |table| plan.reached.get_index_of(&table).is_some_and(|place| place < plan.descended);
    let is_cut_off = plan.rules.iter().any(|other| other.limit == Some(0) && other.link.referenced == rule.link.base);
    let (base, referenced) = (plan.name(rule.link.base), plan.name(rule.link.referenced));
    (!descends_to(rule.link.base) && descends_to(rule.link.referenced) && !is_cut_off).then(|| {
        format!(
            "`{}` looks reversed: the selection comes to `{referenced}`, and never to `{base}`",
            plan.describe(rule)
        )
    })
}

fn applied_backwards(plan: &Plan<'_>, rule: &Link) -> Option<String> {
    let is_parent =
        |parent, child| plan.schema.foreign_keys.iter().any(|key| (key.base, key.referenced) == (parent, child));
    let (first, then) = if plan.deletes() { (rule.referenced, rule.base) } else { (rule.base, rule.referenced) };
    let (base, referenced) = (plan.name(rule.base), plan.name(rule.referenced));
    (is_parent(then, first) && !is_parent(first, then)).then(|| {
        format!("the `apply` rule that puts `{base}` before `{referenced}` looks reversed: their foreign key needs the other order")
    })
}

/// A rule that joins on a whole key at either end is complete, as from an order to its numbered lines.
fn partial_key(plan: &Plan<'_>, rule: &Rule<'_>) -> Option<String> {
    let (link, tables) = (&rule.link, &plan.schema.tables);
    let (ours, theirs): (Vec<_>, Vec<_>) = link.pairs.iter().copied().unzip();
    let ends = [(&tables[link.base], ours), (&tables[link.referenced], theirs)];
    let covered = |key: &Vec<usize>, columns: &Vec<usize>| key.iter().filter(|column| columns.contains(column)).count();
    let is_whole = ends.iter().any(|(table, columns)| table.keys.iter().any(|key| covered(key, columns) == key.len()));
    let named = |table: &Table, key: &[usize]| format!("{}({})", table.name, table.names(key).join(", "));
    let foreign = plan.schema.foreign_keys.iter().find(|key| (1..key.pairs.len()).contains(&key.shared_pairs(link)));
    let foreign = foreign.map(|key| named(&tables[key.base], &Vec::from_iter(key.pairs.iter().map(|pair| pair.0))));
    let own = |(table, columns): &(&Table, Vec<usize>)| {
        Some(named(table, table.keys.iter().find(|key| covered(key, columns) > 0)?))
    };
    let key = foreign.or_else(|| ends.iter().find_map(own)).filter(|_| !is_whole && link.on.is_none())?;
    Some(format!("`{}` covers only part of the composite key `{key}`", plan.describe(rule)))
}

fn cuts(report: &CopyReport) -> Vec<String> {
    let mut cuts = Vec::new();
    for rule in &report.rules {
        let (base, referenced) = (rule.base.as_deref().unwrap_or_default(), &rule.referenced);
        for (key, rows, table) in [("when", rule.cut_by_when, base), ("where", rule.cut_by_where, referenced)] {
            cuts.extend((rows > 0).then(|| {
                format!(
                    "the `{key}` of `{base} -> {referenced}` cuts {rows} of the rows of `{table}` ({})",
                    rule.conditions
                )
            }));
        }
    }
    for (name, table) in &report.tables {
        cuts.extend((table.reduced > 0).then(|| format!("`reduce` cuts {} of the rows of `{name}`", table.reduced)));
        cuts.extend(
            (table.dropped > 0).then(|| {
                format!("for want of a parent that `reduce` cuts, `{name}` loses {} of its rows", table.dropped)
            }),
        );
    }
    cuts
}
