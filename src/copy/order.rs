//! Tables in the order in which rules lead through them, and in which they are applied.

use petgraph::algo::{has_path_connecting, kosaraju_scc};
use petgraph::graphmap::DiGraphMap;

use super::plan::Plan;
use super::schema::Schema;

/// Tables in groups that each lie on one cycle, or are alone. Every edge stays in its group or leads to a later one.
pub(super) fn components(
    tables: impl IntoIterator<Item = usize>,
    edges: impl IntoIterator<Item = (usize, usize)>,
) -> Vec<Vec<usize>> {
    let mut groups = kosaraju_scc(&graph(tables, edges));
    groups.reverse();
    groups.iter_mut().for_each(|group| group.sort_unstable());
    groups
}

/// Edges to other tables are left out.
fn graph(
    tables: impl IntoIterator<Item = usize>,
    edges: impl IntoIterator<Item = (usize, usize)>,
) -> DiGraphMap<usize, ()> {
    let mut graph = DiGraphMap::new();
    for table in tables {
        graph.add_node(table);
    }
    for (from, to) in edges {
        if graph.contains_node(from) && graph.contains_node(to) {
            graph.add_edge(from, to, ());
        }
    }
    graph
}

/// For each table, the number of its group among the [`components`].
pub(super) fn ranks(tables: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Vec<usize> {
    let mut ranks = vec![0; tables];
    for (rank, group) in components(0..tables, edges).into_iter().enumerate() {
        group.into_iter().for_each(|table| ranks[table] = rank);
    }
    ranks
}

/// The tables that a step changes: parents first, or for a delete children first, unless `apply` rules say otherwise.
pub(super) fn groups(plan: &Plan<'_>, target: &Schema) -> Vec<Vec<usize>> {
    let in_source = |table: usize| plan.schema.position(&target.tables[table].name);
    let theirs = target.foreign_keys.iter().filter_map(|key| in_source(key.base).zip(in_source(key.referenced)));
    let keys = plan.schema.foreign_keys.iter().map(|key| (key.base, key.referenced)).chain(theirs);
    let keys = keys.map(|(parent, child)| if plan.deletes() { (child, parent) } else { (parent, child) });

    let (all, stated) = (0..plan.schema.tables.len(), plan.applies.iter().map(|rule| (rule.base, rule.referenced)));
    let by_rules = graph(all.clone(), stated.clone());
    let keys =
        keys.filter(|(first, then)| plan.applies.is_empty() || !has_path_connecting(&by_rules, *then, *first, None));
    let mut groups = components(all.filter(|table| plan.changes(*table)), keys.chain(stated.clone()));
    let ranks = ranks(plan.schema.tables.len(), stated);
    groups.iter_mut().for_each(|group| group.sort_by_key(|table| ranks[*table]));
    groups
}
