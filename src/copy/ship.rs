//! Taking the selected rows to the target. One thread reads and modifies, a bounded way ahead of the one that writes.

use std::sync::mpsc::sync_channel;

use super::environment::{Feed, Shipment, Source, Target};
use super::modify::Modifier;
use super::plan::Plan;
use super::report::{CopiedTable, CopyFinding, FindingKind, RuleKind};
use super::schema::{Direction, Link};
use super::select::Selection;
use super::{Job, Selected, Subset};
use crate::engine::STACK_BYTES;
use crate::error::{Error, Problem, Result};
use crate::lake::{Rows, Staging, lineage_fields};
use crate::model::Fill;
use crate::postgres::Run;

/// How many runs may wait for the target. They let the source go on while the target builds an index.
const RUNS_AHEAD: usize = 32;

/// Takes each shipment's runs, and then a `None`.
type Sink<'a> = dyn FnMut(Option<Run>) -> Result<()> + 'a;

pub(super) fn ship(job: &mut Job<'_>, selected: &mut Selected, staging: &Staging, on_rows: &dyn Fn(u64)) -> Result<()> {
    let Job { subset: Subset { source, plan }, target, modifier, groups } = job;
    let (source, Selected { selection, report }) = (&**source, selected);
    let pack = |table: &usize| shipment(plan, *table, selection, modifier, &**target);
    let groups = groups.iter().map(|group| group.iter().map(pack).collect()).collect::<Result<Vec<Vec<_>>>>()?;
    let shipments: Vec<_> = groups.iter().flatten().collect();
    check_replace(plan, &**target, &shipments)?;
    target.begin(plan, source, &groups, staging)?;
    modifier.settle(source, selection, &|table, column| {
        let shipment = shipments.iter().find(|shipment| shipment.index == table);
        shipment.map(|shipment| target.new_keys(shipment, column)).transpose()
    })?;

    let (modifier, is_one_connection) = (&*modifier, source.is_rehearsed() && source.identity() == target.identity());
    let read = |send: &mut Sink<'_>| read_all(source, modifier, &shipments, send);
    let mut read_first = Vec::new();
    if is_one_connection {
        read(&mut |run| {
            read_first.push(run);
            Ok(())
        })?;
    }
    let (sender, runs) = sync_channel(RUNS_AHEAD);
    let counts = std::thread::scope(|scope| {
        let supply = move || {
            let mut send =
                |run| sender.send(Ok(run)).map_err(|_| Error::io("write the target", "its writer has stopped"));
            let sent = if is_one_connection { read_first.into_iter().try_for_each(send) } else { read(&mut send) };
            sent.unwrap_or_else(|error| drop(sender.send(Err(error))));
        };
        // Expressions are evaluated on the reading thread.
        let reader = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, supply);
        reader.map_err(|error| Error::io("start threads", error))?;
        let feed = Feed { runs, on_rows };
        groups.iter().map(|group| target.apply(group, &feed)).collect::<Result<Vec<_>>>()
    })?;
    let notes = target.finish(&shipments)?;
    report.findings.extend(notes.into_iter().map(|message| CopyFinding { kind: FindingKind::Target, message }));

    report.tables.values_mut().for_each(|table| table.discarded = table.selected);
    for (shipment, Rows { inserted, updated, unchanged, deleted, .. }) in shipments.iter().zip(counts.concat()) {
        let table = &mut report.tables[&shipment.table.name];
        let discarded = table.selected.saturating_sub(inserted + updated + unchanged + deleted);
        *table = CopiedTable { inserted, updated, unchanged, deleted, discarded, ..*table };
    }
    Ok(())
}

fn read_all(source: &dyn Source, modifier: &Modifier, shipments: &[&Shipment<'_>], send: &mut Sink<'_>) -> Result<()> {
    for Shipment { index, passed, decoded, rows, fill, .. } in shipments {
        // Files lose rows by their places.
        if !rows.is_empty() && (fill.is_some() || source.is_database()) {
            modifier.read(source, *index, (passed, decoded), rows, &mut |run| send(Some(run)))?;
        }
        send(None)?;
    }
    Ok(())
}

fn shipment<'a>(
    plan: &'a Plan<'_>,
    index: usize,
    selection: &'a Selection,
    modifier: &Modifier,
    target: &dyn Target,
) -> Result<Shipment<'a>> {
    let (table, is_database) = (&plan.schema.tables[index], target.is_database());
    let fill = (!plan.deletes()).then_some(plan.fills[index]);
    let existing = target.schema().position(&table.name).map(|at| &target.schema().tables[at]);
    let mut columns: Vec<_> = (0..table.columns.len()).collect();
    if fill.is_none() {
        // In a database a trigger may move a row, so it goes by a key that has no null.
        let key = table.keys.iter().find(|key| key.iter().all(|column| !table.columns[*column].is_nullable));
        columns = if is_database { key.cloned().unwrap_or(columns) } else { Vec::new() };
    } else {
        let theirs =
            |column: usize| existing.map(|own| own.position(&table.columns[column].name).map(|at| &own.columns[at]));
        let is_generated = |column: usize| match theirs(column) {
            Some(theirs) => theirs.is_some_and(|theirs| theirs.is_generated),
            None => is_database && table.columns[column].is_generated,
        };
        columns.retain(|column| !modifier.omits(index, *column) && !is_generated(*column));
        let lacks =
            |column: usize| (is_database || fill != Some(Fill::Replace)) && matches!(theirs(column), Some(None));
        let is_lineage = |column: usize| lineage_fields().iter().any(|own| *own.name() == table.columns[column].name);
        columns.retain(|column| !(is_lineage(*column) && lacks(*column)));
        if let Some(column) = columns.iter().find(|column| lacks(**column)) {
            let (table, column) = (&table.name, &table.columns[*column].name);
            let problem = Problem::new(format!("the target's `{table}` has no column `{column}`"));
            return Err(problem.hint(format!("add it there, or put `{table}.{column}: omit` in `modify`")).refused());
        }
        if columns.is_empty() && !(is_database && table.columns.is_empty()) {
            return Err(Problem::new(format!("`{}` has no column to copy", table.name)).hint("`exclude` it").refused());
        }
    }
    let passes =
        |column: &usize| is_database && table.columns[*column].wire.is_some() && !modifier.changes(index, *column);
    let (passed, decoded) = columns.into_iter().partition(passes);
    let modified = (0..table.columns.len()).filter(|column| modifier.changes(index, *column)).collect();
    Ok(Shipment { index, table, rows: &selection.tables[index].selected, fill, passed, decoded, modified })
}

/// Refuses to clear tables for nothing, or while rows of others refer to them.
fn check_replace(plan: &Plan<'_>, target: &dyn Target, shipments: &[&Shipment<'_>]) -> Result<()> {
    let schema = target.schema();
    let is_replaced = |table: usize| {
        shipments.iter().any(|own| own.fill == Some(Fill::Replace) && own.table.name == schema.tables[table].name)
    };
    let is_for_nothing = shipments.iter().all(|shipment| shipment.rows.is_empty()) && !plan.step.allow_empty;
    if is_for_nothing && (0..schema.tables.len()).any(is_replaced) {
        let problem = Problem::new("no row is selected, so `replace` would only empty the target's tables");
        return Err(problem.hint("if that is meant, add `allow_empty: true`").refused());
    }
    for key in schema.foreign_keys.iter().filter(|key| is_replaced(key.base) && !is_replaced(key.referenced)) {
        if target.has_references(key)? {
            let (parent, child) = (&schema.tables[key.base].name, &schema.tables[key.referenced].name);
            let problem = Problem::new(format!(
                "`replace` would clear `{parent}`, and the target's `{child}`, which is not replaced, has rows that refer to it"
            ));
            return Err(problem
                .hint(format!("select `{child}` too, or give `{parent}` `merge` in `fill_for`"))
                .refused());
        }
    }
    Ok(())
}

/// Refuses a delete of rows that unselected rows refer to.
pub(super) fn check_no_orphans(plan: &Plan<'_>, source: &dyn Source, selection: &Selection) -> Result<()> {
    // A key that was followed down has had all its children selected, unless a reduction took some.
    let is_followed = |key: &Link| {
        selection.tables[key.referenced].reduced.is_empty()
            && plan.rules.iter().any(|rule| rule.kind == RuleKind::Children && rule.link == *key)
    };
    let keys = plan.schema.foreign_keys.iter();
    for key in keys.filter(|key| !selection.tables[key.base].selected.is_empty() && !is_followed(key)) {
        let children = source.join(key, Direction::FromBase, &selection.tables[key.base].selected)?;
        let outside = children.without(&selection.tables[key.referenced].selected).len();
        if outside > 0 {
            let (parent, child) = (plan.name(key.base), plan.name(key.referenced));
            let problem = Problem::new(format!(
                "rows of `{parent}` cannot be deleted: `{child}` refers to them in {outside} of its rows outside the selection"
            ));
            return Err(problem.hint("select those rows too, or leave their parents out").refused());
        }
    }
    Ok(())
}
