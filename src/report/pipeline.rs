//! The pipeline as the ledger knows it: a graph of sources, entities and checks, with rows on its edges.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::graph::{Edge, Graph, Node};
use super::overview::Entity;
use super::templates::{counted, number};
use crate::error::Result;
use crate::lake::{Area, BatchKind, BatchRecord, BatchStatus, Counts, DeliveryRecord, Lake};
use crate::model::Fill;

/// The sum of some batches.
pub(super) struct Standing {
    pub batches: usize,
    deliveries: usize,
    /// In the shape of [`Counts`].
    pub counts: Value,
}

impl Standing {
    fn sum<'a>(batches: impl IntoIterator<Item = &'a BatchRecord>) -> Self {
        let mut sum = Self { batches: 0, deliveries: 0, counts: json!(Counts::default()) };
        for batch in batches {
            (sum.batches, sum.deliveries) = (sum.batches + 1, sum.deliveries + batch.deliveries.len());
            add_up(&mut sum.counts, json!(batch.counts));
        }
        sum
    }

    /// Of those whose work still stands: none that failed, was rolled back, was replaced or was loaded again.
    pub(super) fn of(oldest_first: &[&BatchRecord]) -> Self {
        let mut batches: Vec<_> =
            oldest_first.iter().copied().filter(|batch| batch.status == BatchStatus::Succeeded).collect();
        batches.drain(..batches.iter().rposition(|batch| batch.fill == Some(Fill::Replace)).unwrap_or(0));
        let deliveries = batches.iter().flat_map(|batch| &batch.deliveries);
        let reloaded: HashSet<_> = deliveries.flat_map(|delivery| &delivery.replaces).collect();
        let stands = |delivery: &DeliveryRecord| delivery.rolled_back.is_none() && !reloaded.contains(&delivery.id);
        Self::sum(
            batches.iter().copied().filter(|batch| batch.deliveries.is_empty() || batch.deliveries.iter().any(stands)),
        )
    }

    fn rows(&self, name: &str) -> u64 {
        self.counts["rows"][name].as_u64().unwrap_or(0)
    }
}

fn add_up(sum: &mut Value, more: Value) {
    match (sum, more) {
        (Value::Object(sum), Value::Object(more)) => {
            more.into_iter().for_each(|(key, more)| add_up(sum.entry(key).or_insert(Value::Null), more));
        }
        (sum, more) => *sum = sum.as_u64().zip(more.as_u64()).map_or(more, |(sum, more)| (sum + more).into()),
    }
}

/// Every step that has run, with the rows of its batches that still stand.
pub(super) fn graph(lake: &Lake, entities: &[Entity]) -> Result<Value> {
    let mut steps = IndexMap::<_, Vec<&BatchRecord>>::new();
    for batch in lake.ledger().batches()?.into_iter().filter(|batch| batch.status != BatchStatus::Overtaken) {
        if matches!(batch.kind, BatchKind::Load | BatchKind::Aggregate | BatchKind::Check | BatchKind::Copy) {
            steps.entry((&batch.step, &batch.entity)).or_default().push(batch);
        }
    }
    let mut graph = Graph::default();
    steps.values().for_each(|batches| add_step(&mut graph, &Standing::of(batches), batches[batches.len() - 1]));
    for entity in entities {
        let (rows, open) =
            (entity.rows_in(Area::Data) + entity.rows_in(Area::Golden), entity.rows_in(Area::Quarantine));
        let key = add_entity(&mut graph, &entity.name);
        let node = &mut graph.nodes[&key];
        (node.kind, node.detail) = match entity.is_hub {
            true => ("hub", counted(rows, "record", "records")),
            false => ("table", counted(rows, "row", "rows")),
        };
        for (_, edge) in graph.edges.iter_mut().filter(|((from, _), edge)| *from == key && edge.kind == "input") {
            edge.rows = Some(rows);
        }
        if entity.rows_in(Area::Review) > 0 {
            let (own, page) = (format!("review {}", entity.name), vec!["review".into(), entity.name.clone()]);
            graph
                .nodes
                .insert(own.clone(), Node { kind: "quarantine", title: "Review".into(), page, ..Node::default() });
            let unsure = Edge { kind: "quarantine", rows: Some(entity.rows_in(Area::Review)), word: "unsure" };
            graph.edges.insert((key, own), unsure);
        }
        if let Some(quarantine) = graph.nodes.get_mut(&format!("quarantine {}", entity.name)) {
            quarantine.detail = format!("{} open", number(open as f64));
        }
    }
    Ok(linked_within(graph, entities))
}

/// One batch, from what it read to where its rows went. Null for a batch that read nothing.
pub(super) fn graph_of_batch(batch: &BatchRecord, entities: &[Entity]) -> Value {
    let (mut graph, standing) = (Graph::default(), Standing::sum([batch]));
    if matches!(batch.kind, BatchKind::Load | BatchKind::Aggregate | BatchKind::Check) {
        add_step(&mut graph, &standing, batch);
    }
    if let Some(node) = graph.nodes.get_mut(&format!("entity {}", batch.entity)) {
        node.kind = if batch.source.is_some() { "hub" } else { "table" };
        node.detail = format!("{} accepted", number(standing.rows("accepted") as f64));
    }
    linked_within(graph, entities)
}

/// An entity whose first load failed is in the ledger alone, and has no page.
fn linked_within(mut graph: Graph, entities: &[Entity]) -> Value {
    for node in graph.nodes.values_mut() {
        if matches!(&node.page[..], [area, name] if area != "batches" && entities.iter().all(|entity| entity.name != *name))
        {
            node.page.clear();
        }
    }
    graph.laid_out()
}

fn add_entity(graph: &mut Graph, name: &str) -> String {
    let (key, page) = (format!("entity {name}"), vec!["entities".into(), name.into()]);
    graph.nodes.entry(key.clone()).or_insert(Node { kind: "table", title: name.into(), page, ..Node::default() });
    key
}

/// A copy starts afresh each time, so only its last batch counts.
fn add_copy(graph: &mut Graph, last: &BatchRecord, step: Node) {
    let (key, report) = (format!("copy {}", last.step), super::copy::report_of(last).unwrap_or_default());
    let detail =
        if step.has_failed { last.status.to_string() } else { counted(report.tables.len() as u64, "table", "tables") };
    graph.nodes.insert(key.clone(), Node { kind: "table", title: last.step.clone(), detail, ..step });
    let rows = report.tables.values().map(|table| table.selected).sum();
    let written = report.tables.values().map(|table| table.inserted + table.updated + table.deleted).sum();
    for (end, place) in [("from", &report.from), ("to", &report.to)].into_iter().filter(|(_, place)| !place.is_empty())
    {
        let (own, detail) = (format!("{key} {end}"), if end == "from" { "copied from" } else { "applied to" }.into());
        graph
            .nodes
            .insert(own.clone(), Node { kind: "source", title: last_part(place).into(), detail, ..Node::default() });
        match end {
            "from" => graph.edges.insert((own, key.clone()), Edge { kind: "read", rows: Some(rows), word: "selected" }),
            _ => graph.edges.insert((key.clone(), own), Edge { kind: "read", rows: Some(written), word: "changed" }),
        };
    }
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').find(|part| !part.is_empty()).unwrap_or(path)
}

fn add_step(graph: &mut Graph, standing: &Standing, last: &BatchRecord) {
    let has_failed = matches!(last.status, BatchStatus::Failed | BatchStatus::Interrupted);
    let step = Node { has_failed, page: vec!["batches".into(), last.id.to_string()], ..Node::default() };
    if last.kind == BatchKind::Copy {
        return add_copy(graph, last, step);
    }
    let target = if last.kind == BatchKind::Check {
        let (key, detail) = (format!("check {}", last.step), if has_failed { "check failed" } else { "check passed" });
        graph.nodes.insert(
            key.clone(),
            Node { kind: "check", title: last.step.clone(), detail: detail.into(), ..step.clone() },
        );
        key
    } else {
        add_entity(graph, &last.entity)
    };
    if last.kind == BatchKind::Load {
        let written = last.definition["from"].as_str().or(last.deliveries.last().map(|file| file.path.as_str()));
        let title = last.source.as_deref().or(written.map(last_part)).unwrap_or(&last.step).into();
        let detail = match has_failed {
            true => format!("batch {} {}", last.id, last.status),
            false => counted(standing.deliveries as u64, "delivery", "deliveries"),
        };
        let key = format!("source {} {}", last.step, last.entity);
        graph.nodes.insert(key.clone(), Node { kind: "source", title, detail, ..step });
        graph
            .edges
            .insert((key, target.clone()), Edge { kind: "read", rows: Some(standing.rows("read")), word: "read" });
    } else {
        graph.nodes[&target].has_failed = has_failed;
    }
    for input in &last.inputs {
        let word = if last.kind == BatchKind::Load { "joined" } else { "queried" };
        let key = add_entity(graph, input);
        graph.edges.insert((key, target.clone()), Edge { kind: "input", rows: None, word });
    }
    let exits = [("quarantine", "quarantined", "Quarantine"), ("filter", "filtered", "Filtered out")];
    for (kind, count, title) in exits.into_iter().filter(|(_, count, _)| standing.rows(count) > 0) {
        let key = format!("{kind} {}", last.entity);
        let page = vec![if kind == "filter" { "entities" } else { kind }.into(), last.entity.clone()];
        graph.nodes.insert(key.clone(), Node { kind, title: title.into(), page, ..Node::default() });
        let edge = graph.edges.entry((target.clone(), key)).or_insert(Edge { kind, ..Edge::default() });
        edge.rows = Some(edge.rows.unwrap_or(0) + standing.rows(count));
    }
}
